/* Takes texts through the rules of quality, for Python. */
#include "rules.h"

static const char CAPSULE[] = "silo.filters.exceptions";

static void free_exceptions(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, CAPSULE)); }

/* compile_exceptions(lines) gives what the other functions take for English. They take None for any other language. */
PyObject *compile_exceptions(PyObject *module, PyObject *args) {
    (void)module;
    const uint8_t *lines;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &lines, &size)) return NULL;
    Exceptions *table = make_exceptions((Text){lines, lines + size});
    PyObject *capsule = table ? PyCapsule_New(table, CAPSULE, free_exceptions) : PyErr_NoMemory();
    if (!capsule) free(table);
    return capsule;
}

static int as_exceptions(PyObject *given, void *exceptions) {
    *(const Exceptions **)exceptions = given == Py_None ? NULL : PyCapsule_GetPointer(given, CAPSULE);
    return !PyErr_Occurred();
}

/* Splits the first of some texts, which are given as (data, bounds, exceptions). */
static int split_first(PyObject *args, Tokens *tokens) {
    Texts texts;
    const Exceptions *exceptions;
    if (!PyArg_ParseTuple(args, "y*y*O&", &texts.data, &texts.bounds, as_exceptions, &exceptions)) return 0;
    if (!open_texts(&texts)) return 0;
    int is_done = !texts.count || split_words(text_at(&texts, 0), exceptions, tokens);
    close_texts(&texts);
    if (!is_done) PyErr_NoMemory();
    return is_done;
}

PyObject *count_tokens(PyObject *module, PyObject *args) {
    (void)module;
    Tokens tokens = {.only_counts = 1};
    PyObject *count = split_first(args, &tokens) ? PyLong_FromSize_t(tokens.forgotten + tokens.count) : NULL;
    free_tokens(&tokens);
    return count;
}

/* Gives the byte at which each token starts, as uint32. */
PyObject *token_starts(PyObject *module, PyObject *args) {
    (void)module;
    Tokens tokens = {0};
    PyObject *starts =
        split_first(args, &tokens) ? PyBytes_FromStringAndSize(NULL, 4 * (Py_ssize_t)tokens.count) : NULL;
    for (size_t token = 0; starts && token < tokens.count; token++)
        memcpy(PyBytes_AsString(starts) + 4 * token, &tokens.items[token].start, 4);
    free_tokens(&tokens);
    return starts;
}

/* Reads the tuple that quality/judge.py makes. The profile points into it. */
static int read_profile(PyObject *given, Profile *profile) {
    Py_ssize_t limit_bytes, upper_bytes, stop_bytes;
    if (!given || !PyArg_ParseTuple(given, "y#y#O&y#ipiipppp", &profile->limits, &limit_bytes, &profile->are_upper,
                                    &upper_bytes, as_exceptions, &profile->exceptions, &profile->stop_words.start,
                                    &stop_bytes, &profile->short_line, &profile->cleans_lines, &profile->longest_field,
                                    &profile->least_fields, &profile->wants_end_mark, &profile->removes_citations,
                                    &profile->removes_javascript, &profile->removes_policies))
        return 0;
    if (limit_bytes != RULES * sizeof(double) || upper_bytes != RULES || stop_bytes < PADDING)
        return PyErr_SetString(PyExc_ValueError, "a profile is not as the rules need it"), 0;
    profile->stop_words.end = profile->stop_words.start + stop_bytes - PADDING;
    return 1;
}

typedef struct {
    uint8_t *outcomes;
    double *measures;
    uint8_t *data;
    int64_t *bounds;
    int64_t changes[LINE_CHANGES];
} Results;

/* Judges one text. What is left of it goes to the results' data, if there are any. */
static void judge_text(Trial *trial, const Profile *profile, Text text, Py_ssize_t number, Results *results) {
    uint8_t *out = results->data ? results->data + results->bounds[number] : NULL;
    trial->profile = profile;
    trial->text = text;
    trial->measures = results->measures + number * RULES;
    trial->outcome = PASSED;
    trial->is_split = 0;
    memset(trial->changes, 0, sizeof trial->changes);
    for (int rule = 0; rule < RULES; rule++) trial->measures[rule] = NAN;
    int stays = !profile || (passes_repetition(trial) && passes_gopher_quality(trial) && passes_c4(trial, out) &&
                             passes_fineweb_quality(trial));
    results->outcomes[number] = (uint8_t)trial->outcome;
    for (int change = 0; stays && change < LINE_CHANGES; change++) results->changes[change] += trial->changes[change];
    size_t size = stays && out ? size_of(trial->text) : 0;
    if (size && trial->text.start != out) memmove(out, trial->text.start, size);
    results->bounds[number + 1] = results->bounds[number] + (int64_t)size;
}

static int judge_all(const Texts *texts, const Profile *profiles, const int64_t *chosen, Results *results) {
    Trial trial = {0};
    results->bounds[0] = 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t number = 0; number < texts->count && trial.outcome != NO_MEMORY; number++)
        judge_text(&trial, chosen[number] < 0 ? NULL : profiles + chosen[number], text_at(texts, number), number,
                   results);
    Py_END_ALLOW_THREADS
    free_tokens(&trial.tokens);
    free_tokens(&trial.tokens_of_line);
    free(trial.table.items);
    free(trial.grams.items);
    return trial.outcome != NO_MEMORY;
}

static PyObject *results_of(const Texts *texts, const Profile *profiles, const int64_t *chosen, int rewrites) {
    const int64_t *bounds = texts->bounds.buf;
    Py_ssize_t count = texts->count, data_bytes = rewrites ? bounds[count] - bounds[0] + 1 + PADDING : 0;
    Py_ssize_t sizes[] = {count, count * RULES * 8, data_bytes, (count + 1) * 8};
    PyObject *parts[4], *found = NULL;
    int has_all = 1;
    for (int part = 0; part < 4; part++)
        has_all &= (parts[part] = PyBytes_FromStringAndSize(NULL, sizes[part])) != NULL;
    if (has_all) {
        Results results = {(uint8_t *)PyBytes_AsString(parts[0]), (double *)PyBytes_AsString(parts[1]),
                           rewrites ? (uint8_t *)PyBytes_AsString(parts[2]) : NULL,
                           (int64_t *)PyBytes_AsString(parts[3])};
        if (!judge_all(texts, profiles, chosen, &results)) PyErr_NoMemory();
        else
            found = Py_BuildValue("OOOOy#", parts[0], parts[1], parts[2], parts[3], results.changes,
                                  (Py_ssize_t)sizeof results.changes);
        if (found && rewrites) memset(results.data + results.bounds[count], 0, PADDING);
    }
    for (int part = 0; part < 4; part++) Py_XDECREF(parts[part]);
    return found;
}

/* judge(data, bounds, profiles, chosen) takes each text through the rules of the profile that `chosen` gives it in an
 * int64, or through none for -1. It returns each text's outcome, its measures, the data and the bounds of the texts
 * that C4 has left, and the counts of C4's changes in the texts that pass. The data is empty if no profile has C4. */
PyObject *judge(PyObject *module, PyObject *args) {
    (void)module;
    Texts texts;
    PyObject *given, *found = NULL;
    const int64_t *chosen;
    Py_ssize_t chosen_bytes;
    if (!PyArg_ParseTuple(args, "y*y*O!y#", &texts.data, &texts.bounds, &PyTuple_Type, &given, &chosen, &chosen_bytes))
        return NULL;
    if (!open_texts(&texts)) return NULL;
    Py_ssize_t count = PyTuple_Size(given);
    Profile *profiles = calloc((size_t)count + 1, sizeof(Profile));
    int is_sound = profiles && chosen_bytes == 8 * texts.count, rewrites = 0;
    for (Py_ssize_t number = 0; is_sound && number < count; number++) {
        is_sound = read_profile(PyTuple_GetItem(given, number), profiles + number);
        rewrites |= profiles[number].cleans_lines;
    }
    for (Py_ssize_t number = 0; is_sound && number < texts.count; number++) is_sound = chosen[number] < count;
    if (is_sound) found = results_of(&texts, profiles, chosen, rewrites);
    else if (!PyErr_Occurred()) PyErr_SetString(PyExc_ValueError, "expected a profile for each text");
    free(profiles);
    close_texts(&texts);
    return found;
}
