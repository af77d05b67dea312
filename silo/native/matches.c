/* Finds for each record the first of its candidates that is similar enough. */
#include "loops.h"

enum { RUN_LENGTH = 5, COMPARED_IN_A_BAND = 32, MOST_BANDS = 128, OF_AN_ANSWER = 0x80 };
enum { NO_MEMORY = -1, ANOTHER_PHRASE = -2 };
static const uint32_t FIRST_SEPARATOR = 0xFFFFFF00;

/* As entry_type in run_loops.py. Entries are numbered from 1, so that 0 stands for none. */
typedef struct {
    int64_t start, size, origin, label, label_start, label_size, matched, conflict;
    double similarity;
    int64_t previous[];
} Entry;

typedef struct {
    int descriptor;
    char *entries;
    Py_ssize_t bands;
    double threshold;
    int heeds_phrases;
} Shelf;

static Entry *entry_at(const Shelf *shelf, int64_t number) {
    return (Entry *)(shelf->entries + (size_t)number * (sizeof(Entry) + 8 * (size_t)shelf->bands));
}

static int ascending(const void *first, const void *second) {
    int64_t difference = *(const int64_t *)first - *(const int64_t *)second;
    return (difference > 0) - (difference < 0);
}

/* Also links the entry past those that were removed, so that many copies of one record make no long chain. */
static Py_ssize_t find_candidates(const Shelf *shelf, int64_t number, int64_t *found) {
    Py_ssize_t count = 0;
    for (Py_ssize_t band = 0; band < shelf->bands; band++) {
        int64_t *link = &entry_at(shelf, number)->previous[band];
        if (*link < 0 || *link >= number) return PyErr_SetString(PyExc_ValueError, "expected an earlier entry"), -1;
        if (*link && entry_at(shelf, *link)->matched) *link = entry_at(shelf, *link)->previous[band];
        int64_t other = *link;
        for (int step = 0; other && step < COMPARED_IN_A_BAND; step++) {
            if (!count || found[count - 1] != other) found[count++] = other;
            other = entry_at(shelf, other)->previous[band];
        }
    }
    qsort(found, (size_t)count, sizeof *found, ascending);
    return count;
}

static int read_ids(const Shelf *shelf, const Entry *entry, Py_buffer *ids) {
    free(ids->buf);
    if (!(ids->buf = malloc((size_t)(ids->len = entry->size) + 1))) return PyErr_NoMemory(), 0;
    return read_whole(shelf->descriptor, ids->buf, entry->start, entry->size) || PyErr_SetFromErrno(PyExc_OSError);
}

/* Moves `text` on to the next one of a record. Returns the separator that ends it, or 0 if there is none left. */
static uint32_t next_text(const Py_buffer *record, Py_buffer *text) {
    uint32_t *start = text->buf ? (uint32_t *)text->buf + text->len / 4 + 1 : record->buf, *end = start;
    const uint32_t *stop = (uint32_t *)record->buf + record->len / 4;
    while (end < stop && *end < FIRST_SEPARATOR) end++;
    text->buf = start, text->len = 4 * (end - start);
    return end < stop ? *end : 0;
}

static int are_equal(const Py_buffer *first, const Py_buffer *second) {
    return first->len == second->len && !memcmp(first->buf, second->buf, (size_t)first->len);
}

/* As _least_similarity in run_loops.py. It may also return NO_MEMORY. */
static double least_similarity(const Shelf *shelf, const Py_buffer *first, const Py_buffer *second) {
    Py_buffer ours = {0}, theirs = {0};
    for (double least = 1;;) {
        uint32_t part = next_text(first, &ours);
        if (part != next_text(second, &theirs)) return 0;
        if (!part) return least;
        if (are_equal(&ours, &theirs)) continue;
        Overlap found = overlap_of(&ours, &theirs, RUN_LENGTH);
        if (found.either <= 0) return found.either ? NO_MEMORY : 0;
        double similarity = (double)found.shared / (double)found.either;
        if (similarity < shelf->threshold) return 0;
        int differ = shelf->heeds_phrases ? differ_in_a_phrase(&ours, &theirs, RUN_LENGTH, part & OF_AN_ANSWER) : 0;
        if (differ) return differ < 0 ? NO_MEMORY : ANOTHER_PHRASE;
        if (similarity < least) least = similarity;
    }
}

static int match(const Shelf *shelf, int64_t number) {
    int64_t candidates[COMPARED_IN_A_BAND * MOST_BANDS];
    Py_ssize_t count = find_candidates(shelf, number, candidates);
    Entry *entry = entry_at(shelf, number);
    Py_buffer own = {0}, other = {0};
    int is_sound = count == 0 || (count > 0 && read_ids(shelf, entry, &own));
    int must_be_equal = shelf->threshold == 0;
    for (Py_ssize_t at = 0; is_sound && at < count; at++) {
        const Entry *candidate = entry_at(shelf, candidates[at]);
        if ((at && candidates[at] == candidates[at - 1]) || (must_be_equal && candidate->size != entry->size)) continue;
        if (!(is_sound = read_ids(shelf, candidate, &other))) break;
        int has_same_label = entry->label == candidate->label;
        if (are_equal(&own, &other)) {
            if (has_same_label) {
                entry->matched = candidates[at], entry->similarity = 1;
                break;
            }
            if (!entry->conflict) entry->conflict = candidates[at];
        } else if (!must_be_equal) {
            double similarity = least_similarity(shelf, &own, &other);
            if (similarity == NO_MEMORY) PyErr_NoMemory(), is_sound = 0;
            if (similarity == ANOTHER_PHRASE) must_be_equal = 1, entry->matched = 0, entry->similarity = 0;
            if (similarity > 0 && has_same_label && !entry->matched)
                entry->matched = candidates[at], entry->similarity = similarity;
            if (entry->matched && !shelf->heeds_phrases) break;
        }
    }
    free(own.buf), free(other.buf);
    return is_sound;
}

PyObject *match_records(PyObject *module, PyObject *args) {
    (void)module;
    Shelf shelf;
    Py_buffer entries;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(args, "iw*nndp", &shelf.descriptor, &entries, &shelf.bands, &first, &shelf.threshold,
                          &shelf.heeds_phrases))
        return NULL;
    shelf.entries = entries.buf;
    int is_sound = shelf.bands > 0 && shelf.bands <= MOST_BANDS && first > 0;
    if (!is_sound) PyErr_SetString(PyExc_ValueError, "expected 1 to 128 bands, and entries from 1 on");
    Py_ssize_t count = is_sound ? entries.len / ((Py_ssize_t)sizeof(Entry) + 8 * shelf.bands) : 0;
    for (Py_ssize_t number = first; is_sound && number < count; number++)
        is_sound = match(&shelf, number) && !PyErr_CheckSignals();
    PyBuffer_Release(&entries);
    return is_sound ? Py_NewRef(Py_None) : NULL;
}
