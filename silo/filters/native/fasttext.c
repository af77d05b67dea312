/* The part of a fastText classifier that reads the text: it averages the rows of its words and n-grams. */
#include "filters.h"

enum { MOST_NGRAM_WORDS = 32, WORDS_AT_ONCE = 64 };

/* A slot of the dictionary, and the head of one in the cache. Both are read from memory that need not be aligned. */
typedef struct __attribute__((packed)) {
    uint64_t key; /* odd, or 0 in an empty slot */
    uint32_t row;
} Entry;

typedef struct __attribute__((packed)) {
    uint64_t key;
    uint32_t hash, rows; /* The sum of those rows follows. */
} Cached;

typedef struct {
    Py_buffer matrix, dictionary, kept_buckets, cache;
    int width, words, buckets, shortest, longest, ngram_words, is_pruned;
} Model;

static const uint8_t END_OF_TEXT[32] = "</s>";

static uint64_t key_of(Text word) { return hash_of(word) | 1; }

/* index_words(buffer, start, count) reads so many of a file's words. Returns their table and where they end. */
PyObject *index_words(PyObject *module, PyObject *args) {
    (void)module;
    enum { AFTER_A_WORD = 10 }; /* its zero byte, its count and its kind */
    Py_buffer file;
    Py_ssize_t at, count;
    if (!PyArg_ParseTuple(args, "y*nn", &file, &at, &count)) return NULL;
    int is_sound = at >= 0 && at <= file.len && count >= 0 && count <= file.len / AFTER_A_WORD;
    size_t slots = is_sound ? (size_t)(count + count / 2 + 1) : 0;
    PyObject *table = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(slots * sizeof(Entry)));
    Entry *entries = table ? memset(PyBytes_AsString(table), 0, slots * sizeof(Entry)) : NULL;
    for (uint32_t row = 0; entries && is_sound && row < count; row++) {
        const uint8_t *start = (const uint8_t *)file.buf + at, *end = memchr(start, 0, (size_t)(file.len - at));
        at += (end ? end - start : 0) + AFTER_A_WORD;
        if (!(is_sound = end && at + 16 <= file.len)) break;
        uint64_t key = key_of((Text){start, end});
        size_t slot = key % slots;
        while (entries[slot].key && entries[slot].key != key) slot = (slot + 1) % slots;
        entries[slot] = (Entry){key, row};
    }
    PyBuffer_Release(&file);
    if (table && !is_sound) PyErr_SetString(PyExc_ValueError, "its dictionary is cut off");
    PyObject *found = table && is_sound ? Py_BuildValue("On", table, at) : NULL;
    Py_XDECREF(table);
    return found;
}

/* One step of FNV-1a as fastText has it, with the byte's sign extended. */
static inline uint32_t with_byte(uint32_t hash, uint8_t byte) { return (hash ^ (uint32_t)(int8_t)byte) * 16777619u; }
static const uint32_t FNV_START = 2166136261u;

static inline void add_floats(float *restrict sum, const void *restrict row, int width) {
    typedef float Unaligned __attribute__((aligned(1)));
    const Unaligned *values = row;
    if (width == 2) sum[0] += values[0], sum[1] += values[1]; /* Most classifiers have two labels. */
    else
        for (int column = 0; column < width; column++) sum[column] += values[column];
}

/* Each of these gives where a row's floats are, or NULL if the model has no such row. */

static inline const void *row_at(const Model *model, size_t row) {
    size_t bytes = 4 * (size_t)model->width;
    return (row + 1) * bytes <= (size_t)model->matrix.len ? (const char *)model->matrix.buf + row * bytes : NULL;
}

static inline const void *row_of_bucket(const Model *model, uint64_t hash) {
    if (!model->buckets) return NULL;
    int32_t bucket = (int32_t)(hash % (uint64_t)model->buckets);
    if (model->is_pruned) memcpy(&bucket, (const char *)model->kept_buckets.buf + 4 * (size_t)bucket, 4);
    return bucket < 0 ? NULL : row_at(model, (size_t)model->words + (size_t)bucket);
}

static const void *row_of_word(const Model *model, uint64_t key) {
    const Entry *entries = model->dictionary.buf;
    size_t slots = (size_t)model->dictionary.len / sizeof(Entry), slot = key % slots;
    for (size_t tried = 0; tried < slots && entries[slot].key; tried++, slot = (slot + 1) % slots)
        if (entries[slot].key == key) return row_at(model, entries[slot].row);
    return NULL;
}

/* Rows that are on their way from memory. Fetching many at once takes hardly longer than fetching one. */
typedef struct {
    const void *rows[WORDS_AT_ONCE];
    size_t waiting, added;
    float *sum;
    int width;
} Adder;

static inline void add_waiting(Adder *adder) {
    for (size_t row = 0; row < adder->waiting; row++) add_floats(adder->sum, adder->rows[row], adder->width);
    adder->added += adder->waiting;
    adder->waiting = 0;
}

static inline void add_soon(Adder *adder, const void *row) {
    if (!row) return;
    if (adder->waiting == WORDS_AT_ONCE) add_waiting(adder);
    __builtin_prefetch(row);
    adder->rows[adder->waiting++] = row;
}

static void add_character_ngrams(const Model *model, Text word, Adder *adder) {
    size_t size = size_of(word) + 2; /* It is wrapped in angle brackets. */
    for (size_t start = 0; start < size; start++) {
        if (start && start < size - 1 && is_continuation(word.start[start - 1])) continue;
        uint32_t hash = FNV_START;
        size_t at = start;
        for (int n = 1; at < size && n <= model->longest; n++) {
            do hash = with_byte(hash, at == 0 ? '<' : at == size - 1 ? '>' : word.start[at - 1]);
            while (++at < size - 1 && is_continuation(word.start[at - 1]));
            int is_lone_bracket = n == 1 && (start == 0 || at == size);
            if (n >= model->shortest && !is_lone_bracket) add_soon(adder, row_of_bucket(model, hash));
        }
    }
}

/* A word of a text, with its place in the cache. */
typedef struct {
    Text text;
    uint64_t key;
    Cached *entry;
} Word;

static inline int ends_text(Text word) {
    return *word.start == '<' && size_of(word) == 4 && !memcmp(word.start, END_OF_TEXT, 4);
}

/* Puts a word's hash and the sum of its rows into the cache. */
static void fill(const Model *model, const Word *word) {
    Adder adder;
    adder.waiting = adder.added = 0;
    adder.width = model->width;
    adder.sum = memset((char *)word->entry + sizeof(Cached), 0, 4 * (size_t)model->width);
    add_soon(&adder, row_of_word(model, word->key));
    if (model->longest && !ends_text(word->text)) add_character_ngrams(model, word->text, &adder);
    uint32_t hash = FNV_START;
    for (const uint8_t *at = word->text.start; at < word->text.end; at++) hash = with_byte(hash, *at);
    add_waiting(&adder);
    *word->entry = (Cached){word->key, hash, (uint32_t)adder.added};
}

static inline int is_separator(uint8_t byte) { return byte == ' ' || byte == 0 || (byte >= '\t' && byte <= '\r'); }

/* Takes the next word that is no label. After the last comes the word that ends a text. */
static inline Text take_word(Text *rest) {
    for (;;) {
        while (rest->start < rest->end && is_separator(*rest->start)) rest->start++;
        if (rest->start == rest->end) return (Text){END_OF_TEXT, END_OF_TEXT + 4};
        const uint8_t *start = rest->start, *end = start;
        for (unsigned skipped = 16; end < rest->end && (skipped == 16 || !is_separator(*end));) {
            end += skipped < 16; /* A control character that separates nothing. */
            end += skipped = first_set((Bytes)(load16(end) <= ' '));
        }
        Text word = {start, end < rest->end ? end : rest->end};
        rest->start = word.end + (word.end < rest->end);
        if (*start != '_' || size_of(word) < 9 || memcmp(start, "__label__", 9)) return word;
    }
}

/* Takes the next words, up to the one that ends the text, and starts to fetch their places in the cache. */
static size_t take_words(const Model *model, Text *rest, Word *words, int *has_ended) {
    size_t entry_bytes = sizeof(Cached) + 4 * (size_t)model->width, count = 0;
    size_t slots = (size_t)model->cache.len / entry_bytes;
    for (; count < WORDS_AT_ONCE && !*has_ended; count++) {
        Text text = take_word(rest);
        uint64_t key = key_of(text);
        char *entry = (char *)model->cache.buf + (size_t)((unsigned __int128)key * slots >> 64) * entry_bytes;
        __builtin_prefetch(entry);
        __builtin_prefetch(entry + entry_bytes - 1);
        words[count] = (Word){text, key, (Cached *)entry};
        *has_ended = ends_text(text);
    }
    return count;
}

static void average(const Model *model, Text text, float *sum, double *mean) {
    uint64_t ngrams[MOST_NGRAM_WORDS] = {0}; /* the hashes of the last word, of the last two, and so on */
    int width = model->width, longest = 0;
    Adder adder = {.sum = sum, .width = width};
    Word words[WORDS_AT_ONCE];
    for (int has_ended = 0; !has_ended;) {
        size_t count = take_words(model, &text, words, &has_ended);
        add_waiting(&adder);
        for (const Word *word = words; word < words + count; word++) {
            if (UNLIKELY(word->entry->key != word->key)) fill(model, word);
            add_floats(sum, word->entry + 1, width);
            adder.added += word->entry->rows;
            uint64_t hash = (uint64_t)(int64_t)(int32_t)word->entry->hash;
            for (int n = longest; n > 0; n--) {
                ngrams[n] = ngrams[n - 1] * 116049371 + hash;
                add_soon(&adder, row_of_bucket(model, ngrams[n]));
            }
            ngrams[0] = hash;
            longest += longest + 1 < model->ngram_words;
        }
        if (has_ended) add_waiting(&adder);
        for (int column = 0; column < width; column++) mean[column] += sum[column]; /* Floats alone would drift. */
        memset(sum, 0, 4 * (size_t)width);
    }
    for (int column = 0; adder.added && column < width; column++) mean[column] /= (double)adder.added;
}

static int is_sound(const Model *model) {
    return model->width > 0 && model->words >= 0 && model->buckets >= 0 && model->ngram_words <= MOST_NGRAM_WORDS &&
           (size_t)model->dictionary.len >= sizeof(Entry) &&
           (size_t)model->cache.len >= sizeof(Cached) + 4 * (size_t)model->width &&
           (!model->is_pruned || model->kept_buckets.len >= 4 * (Py_ssize_t)model->buckets);
}

/* average_rows(data, bounds, model) returns each text's mean row in doubles. fasttext.py makes the model's tuple. */
PyObject *average_rows(PyObject *module, PyObject *args) {
    (void)module;
    Texts texts;
    Model model;
    if (!PyArg_ParseTuple(args, "y*y*(y*y*y*w*iiiiiip)", &texts.data, &texts.bounds, &model.matrix, &model.dictionary,
                          &model.kept_buckets, &model.cache, &model.width, &model.words, &model.buckets,
                          &model.shortest, &model.longest, &model.ngram_words, &model.is_pruned))
        return NULL;
    PyObject *means = NULL;
    if (open_texts(&texts)) {
        Py_ssize_t bytes = 8 * texts.count * model.width;
        float *sum = is_sound(&model) ? calloc((size_t)model.width, sizeof(float)) : NULL;
        if (sum) means = PyBytes_FromStringAndSize(NULL, bytes);
        else PyErr_SetString(PyExc_ValueError, "the model's parts do not fit each other");
        double *mean = means ? memset(PyBytes_AsString(means), 0, (size_t)bytes) : NULL;
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t number = 0; mean && number < texts.count; number++)
            average(&model, text_at(&texts, number), sum, mean + number * model.width);
        Py_END_ALLOW_THREADS
        free(sum);
        close_texts(&texts);
    }
    PyBuffer_Release(&model.matrix);
    PyBuffer_Release(&model.dictionary);
    PyBuffer_Release(&model.kept_buckets);
    PyBuffer_Release(&model.cache);
    return means;
}
