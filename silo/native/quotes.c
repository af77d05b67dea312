/* Finds where texts quote a test set. python_find_quotes in text_loops.py describes the index. */
#include "letters.h"

enum { LENGTH_BITS = 28 };

typedef struct {
    Py_buffer filter, anchors, patterns, letters;
    int sizes, place_bits;
} Index;

typedef struct {
    const uint8_t *letters;
    const int64_t *starts; /* of its words, and then its end */
    int64_t words, readable;
} Text;

static inline int may_hold(const Index *index, uint64_t hash) {
    uint64_t one = 1, bits = one << (hash & 63) | one << (hash >> 6 & 63) | one << (hash >> 12 & 63);
    uint64_t slot = (hash >> 32) * (uint64_t)(index->filter.len / 8) >> 32;
    return (((const uint64_t *)index->filter.buf)[slot] & bits) == bits;
}

/* Returns the first entry of a sorted table that is not below `least`, or else the table's end. */
static const uint64_t *first_from(const Py_buffer *table, uint64_t least) {
    const uint64_t *entries = table->buf;
    for (size_t count = (size_t)table->len / 8; count;) {
        size_t half = count / 2;
        if (entries[half] < least) entries += half + 1, count -= half + 1;
        else count = half;
    }
    return entries;
}

static inline int has_hash(const Py_buffer *table, const uint64_t *entry, uint64_t hash, int low_bits) {
    return entry < (const uint64_t *)table->buf + table->len / 8 && *entry >> low_bits == hash >> low_bits;
}

/* Returns where the test set's letters have this pattern, or -1. */
static int64_t place_of(const Index *index, const uint8_t *letters, int64_t size, int64_t readable) {
    int bits = index->place_bits;
    uint64_t hash = hash_bytes(letters, size, readable);
    const uint64_t *entry = first_from(&index->patterns, hash >> bits << bits);
    for (; has_hash(&index->patterns, entry, hash, bits); entry++) {
        int64_t place = (int64_t)(*entry & ((UINT64_C(1) << bits) - 1));
        if (size <= index->letters.len - place && !memcmp(letters, (uint8_t *)index->letters.buf + place, (size_t)size))
            return place;
    }
    return -1;
}

/* Tries each length that a pattern with this anchor has, if a word of the text ends there. */
static int64_t try_lengths(const Index *index, const Text *text, int64_t word, uint64_t anchor) {
    int64_t start = text->starts[word], place = -1;
    const uint64_t *entry = first_from(&index->anchors, anchor >> LENGTH_BITS << LENGTH_BITS);
    for (; place < 0 && has_hash(&index->anchors, entry, anchor, LENGTH_BITS); entry++) {
        int64_t size = (int64_t)(*entry & ((1 << LENGTH_BITS) - 1));
        if (start + size > text->starts[text->words]) break;
        while (text->starts[word] < start + size) word++;
        if (text->starts[word] == start + size)
            place = place_of(index, text->letters + start, size, text->readable - start);
    }
    return place;
}

/* It is inlined for each size of anchor, so that the hash needs no loop. */
static inline __attribute__((always_inline)) int64_t try_anchor(const Index *index, const Text *text, int64_t word,
                                                                int64_t size) {
    int64_t start = text->starts[word];
    if (!(index->sizes & size) || UNLIKELY(start + size > text->starts[text->words])) return -1;
    uint64_t anchor = hash_bytes(text->letters + start, size, size);
    return UNLIKELY(may_hold(index, anchor)) ? try_lengths(index, text, word, anchor) : -1;
}

/* Writes the place of the text's first quote in the test set, and how many bytes the two share from there on. */
static void find_first(const Index *index, const Text *text, int64_t *found) {
    found[0] = found[1] = 0;
    for (int64_t word = 0; word < text->words; word++) {
        int64_t place = -1;
        if (index->sizes & 15) {
            place = try_anchor(index, text, word, 1);
            if (place < 0) place = try_anchor(index, text, word, 4);
            if (place < 0) place = try_anchor(index, text, word, 8);
        }
        if (place < 0) place = try_anchor(index, text, word, 16);
        if (place < 0) place = try_anchor(index, text, word, 32);
        if (!UNLIKELY(place >= 0)) continue;
        const uint8_t *ours = text->letters + text->starts[word], *theirs = (uint8_t *)index->letters.buf + place;
        int64_t most = text->starts[text->words] - text->starts[word];
        if (most > index->letters.len - place) most = index->letters.len - place;
        for (found[0] = place; found[1] < most && ours[found[1]] == theirs[found[1]];) found[1]++;
        return;
    }
}

PyObject *find_quotes(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer letters, starts, firsts;
    Index index;
    if (!PyArg_ParseTuple(args, "y*y*y*(iy*y*y*y*i)", &letters, &starts, &firsts, &index.sizes, &index.filter,
                          &index.anchors, &index.patterns, &index.letters, &index.place_bits))
        return NULL;
    int is_sound = index.filter.len >= 8 && index.place_bits > 0 && index.place_bits < 63;
    if (!is_sound) PyErr_SetString(PyExc_ValueError, "expected the index of a test set");
    is_sound = is_sound && are_bounds(&starts, letters.len) && are_bounds(&firsts, starts.len / 8 - 1);
    PyObject *result = is_sound ? PyBytes_FromStringAndSize(NULL, 16 * (firsts.len / 8 - 1)) : NULL;
    for (Py_ssize_t at = 0; result && at < firsts.len / 8 - 1; at++) {
        const int64_t *first = (int64_t *)firsts.buf + at;
        Text text = {letters.buf, (int64_t *)starts.buf + first[0], first[1] - first[0], letters.len};
        find_first(&index, &text, (int64_t *)PyBytes_AsString(result) + 2 * at);
    }
    PyBuffer_Release(&letters), PyBuffer_Release(&starts), PyBuffer_Release(&firsts), PyBuffer_Release(&index.filter);
    PyBuffer_Release(&index.anchors), PyBuffer_Release(&index.patterns), PyBuffer_Release(&index.letters);
    return result;
}
