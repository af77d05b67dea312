/* From ids to text, and from text to the letters of its words. text_loops.py says what each function does. */
#include "letters.h"
#include "utf8.h"

/* What a character becomes, where a space stands for a break between words. It is filled as characters are met. */
typedef struct {
    uint8_t state; /* 0 until it is known, and then its size plus one */
    uint8_t bytes[15];
} Fold;

enum { CHARACTERS = 0x110000, STRIDE = 4096 };

typedef struct {
    uint8_t *letters;
    int64_t *starts, *places;
    size_t size, words, letter_room, word_room;
    int keeps_places;
    size_t is_between; /* 1 unless the last byte was a letter */
} Words;

int are_bounds(const Py_buffer *buffer, int64_t limit) {
    const int64_t *bounds = buffer->buf;
    Py_ssize_t count = buffer->len / 8;
    int is_sound = count > 0 && bounds[0] >= 0 && bounds[count - 1] <= limit;
    for (Py_ssize_t at = 1; is_sound && at < count; at++) is_sound = bounds[at - 1] <= bounds[at];
    if (!is_sound) PyErr_SetString(PyExc_ValueError, "expected bounds in order, inside their array");
    return is_sound;
}

typedef struct {
    const char *bytes;
    const int64_t *bounds;
    int64_t size;
    size_t count;
} Pieces;

/* Returns the size of all texts. It writes them only as far as `room` goes, after which 16 more bytes may be written.
 */
static int64_t write_pieces(const uint32_t *ids, const int64_t *bounds, Py_ssize_t texts, Pieces pieces, char *out,
                            int64_t room, int64_t *ends) {
    int64_t size = ends[0] = 0;
    for (Py_ssize_t text = 0; text < texts; ends[++text] = size)
        for (int64_t at = bounds[text], stop = bounds[text + 1]; at < stop; at++) {
            if (UNLIKELY(ids[at] >= pieces.count)) continue;
            int64_t start = pieces.bounds[ids[at]], length = pieces.bounds[ids[at] + 1] - start;
            if (!UNLIKELY((length > 16) | (start + 16 > pieces.size) | (size > room)))
                memcpy(out + size, pieces.bytes + start, 16);
            else if (size + length <= room) memcpy(out + size, pieces.bytes + start, (size_t)length);
            size += length;
        }
    return size;
}

static PyObject *spelled(const uint32_t *ids, const int64_t *bounds, Py_ssize_t texts, Pieces pieces) {
    PyObject *ends = PyBytes_FromStringAndSize(NULL, 8 * (texts + 1));
    /* The first guess nearly always holds, and otherwise gives the true size. */
    for (int64_t room = 6 * (bounds[texts] - bounds[0]); ends;) {
        PyObject *packed = PyBytes_FromStringAndSize(NULL, room + PADDING);
        if (!packed) break;
        char *out = PyBytes_AsString(packed);
        int64_t size = write_pieces(ids, bounds, texts, pieces, out, room, (int64_t *)PyBytes_AsString(ends));
        if (size <= room) {
            memset(out + size, 0, (size_t)(room + PADDING - size));
            return Py_BuildValue("NN", packed, ends);
        }
        Py_DECREF(packed);
        room = size;
    }
    Py_XDECREF(ends);
    return NULL;
}

PyObject *spell(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer ids, bounds, pieces, piece_bounds;
    if (!PyArg_ParseTuple(args, "y*y*y*y*", &ids, &bounds, &pieces, &piece_bounds)) return NULL;
    PyObject *result = NULL;
    if (are_bounds(&bounds, ids.len / 4) && are_bounds(&piece_bounds, pieces.len))
        result = spelled(ids.buf, bounds.buf, bounds.len / 8 - 1,
                         (Pieces){pieces.buf, piece_bounds.buf, pieces.len, (size_t)piece_bounds.len / 8 - 1});
    PyBuffer_Release(&ids), PyBuffer_Release(&bounds), PyBuffer_Release(&pieces), PyBuffer_Release(&piece_bounds);
    return result;
}

static int grow(void *pointer, size_t size) {
    void *moved = realloc(*(void **)pointer, size);
    if (!moved) return PyErr_NoMemory(), 0;
    *(void **)pointer = moved;
    return 1;
}

/* For `more` bytes, each of which may start a word. */
static inline int make_room(Words *found, size_t more) {
    if (UNLIKELY(found->size + more >= found->letter_room)) {
        found->letter_room = (found->size + more) * 3 / 2 + 1;
        if (!grow(&found->letters, found->letter_room)) return 0;
    }
    if (UNLIKELY(found->words + more >= found->word_room)) {
        found->word_room = (found->words + more) * 3 / 2 + 1;
        if (!grow(&found->starts, 8 * found->word_room)) return 0;
        if (found->keeps_places && !grow(&found->places, 8 * found->word_room)) return 0;
    }
    return 1;
}

/* It has no branch, since the ends of words cannot be predicted: what is written for a break is written over. */
static inline __attribute__((always_inline)) void put(Words *found, uint8_t byte, int64_t place, int keeps_places) {
    size_t is_letter = byte != ' ';
    found->letters[found->size] = byte;
    found->starts[found->words] = (int64_t)found->size;
    if (keeps_places) found->places[found->words] = place;
    found->words += is_letter & found->is_between;
    found->size += is_letter;
    found->is_between = is_letter ^ 1;
}

static int put_all(Words *found, const uint8_t *bytes, size_t size, int64_t place) {
    if (!make_room(found, size)) return 0;
    for (size_t at = 0; at < size; at++) put(found, bytes[at], place, found->keeps_places);
    return 1;
}

static int put_character(Words *found, uint32_t code, int64_t place, Fold *folds, PyObject *fold) {
    Fold *known = &folds[code];
    if (known->state) return put_all(found, known->bytes, (known->state - 1u) % 16, place);
    PyObject *folded = PyObject_CallFunction(fold, "I", code);
    char *bytes;
    Py_ssize_t size;
    int is_sound = folded && !PyBytes_AsStringAndSize(folded, &bytes, &size);
    if (is_sound && size <= (Py_ssize_t)sizeof known->bytes) {
        memcpy(known->bytes, bytes, (size_t)size);
        known->state = (uint8_t)(size + 1);
    }
    is_sound = is_sound && put_all(found, (uint8_t *)bytes, (size_t)size, place);
    Py_XDECREF(folded);
    return is_sound;
}

/* Returns where the ASCII ends. It works on a copy, which the compiler can keep in registers. */
static inline __attribute__((always_inline)) int64_t put_ascii(Words *found, const uint8_t *data, int64_t at,
                                                               int64_t stop, const uint8_t *ascii, int keeps_places) {
    Words own = *found;
    for (; at < stop && data[at] < 0x80; at++) put(&own, ascii[data[at]], at, keeps_places);
    *found = own;
    return at;
}

#ifdef AVX2
AVX2 static inline __m256i in_range(__m256i bytes, char first, char last) {
    return _mm256_and_si256(_mm256_cmpgt_epi8(bytes, _mm256_set1_epi8((char)(first - 1))),
                            _mm256_cmpgt_epi8(_mm256_set1_epi8((char)(last + 1)), bytes));
}

/* Takes 64 bytes at a time, and copies each word among them whole. */
AVX2 static int64_t put_ascii_with_vectors(Words *found, const uint8_t *data, int64_t at, int64_t stop,
                                           const uint8_t *ascii) {
    (void)ascii;
    Words own = *found;
    uint8_t small[128] = {0};
    for (uint64_t size = 64; size == 64 && at < stop; at += (int64_t)size) {
        uint64_t letters = 0, high = 0;
        for (int half = 0; half < 64; half += 32) {
            __m256i bytes = load32(data + at + half), lowered = _mm256_or_si256(bytes, _mm256_set1_epi8(32));
            _mm256_storeu_si256((__m256i *)(small + half), lowered); /* That leaves digits as they are. */
            letters |= (uint64_t)high_bits(_mm256_or_si256(in_range(lowered, 'a', 'z'), in_range(bytes, '0', '9')))
                       << half;
            high |= (uint64_t)high_bits(bytes) << half;
        }
        size = _tzcnt_u64(stop - at < 64 ? high | UINT64_C(1) << (stop - at) : high);
        if (!size) break;
        letters &= UINT64_MAX >> (64 - size);
        uint64_t firsts = letters & ~(letters << 1), lasts = letters & ~(letters >> 1);
        size_t is_new = own.is_between | (~letters & 1);
        for (; firsts; firsts &= firsts - 1, lasts &= lasts - 1, is_new = 1) {
            uint64_t first = _tzcnt_u64(firsts), length = _tzcnt_u64(lasts) + 1 - first;
            own.starts[own.words] = (int64_t)own.size;
            own.words += is_new;
            if (UNLIKELY(length > 16)) memcpy(own.letters + own.size, small + first, 64);
            else memcpy(own.letters + own.size, small + first, 16);
            own.size += length;
        }
        own.is_between = ~letters >> (size - 1) & 1;
    }
    *found = own;
    return at;
}
#endif

static int64_t put_ascii_portably(Words *found, const uint8_t *data, int64_t at, int64_t stop, const uint8_t *ascii) {
    return put_ascii(found, data, at, stop, ascii, 0);
}

static int put_text(Words *found, const uint8_t *data, int64_t at, int64_t end, const uint8_t *ascii, Fold *folds,
                    PyObject *fold) {
    found->is_between = 1;
    while (at < end) {
        if (data[at] < 0x80) {
            int64_t stop = end - at > STRIDE ? at + STRIDE : end;
            if (!make_room(found, STRIDE + 64)) return 0;
            if (found->keeps_places) at = put_ascii(found, data, at, stop, ascii, 1);
            else at = CHOOSE(put_ascii_with_vectors, put_ascii_portably)(found, data, at, stop, ascii);
            continue;
        }
        unsigned size = valid_size(data + at);
        if (!size || at + size > end) found->is_between = 1, size = 1; /* Truncation has cut a character. */
        else if (!put_character(found, character_at(data + at), at, folds, fold)) return 0;
        at += size;
    }
    return 1;
}

static PyObject *folded(const uint8_t *data, const int64_t *bounds, Py_ssize_t texts, Fold *folds, PyObject *fold,
                        int keeps_places) {
    uint8_t ascii[128];
    for (int byte = 0; byte < 128; byte++) {
        int small = byte >= 'A' && byte <= 'Z' ? byte + 32 : byte;
        ascii[byte] = (small >= 'a' && small <= 'z') || (small >= '0' && small <= '9') ? (uint8_t)small : ' ';
    }
    PyObject *packed_firsts = PyBytes_FromStringAndSize(NULL, 8 * (texts + 1)), *result = NULL;
    if (!packed_firsts) return NULL;
    int64_t *firsts = (int64_t *)PyBytes_AsString(packed_firsts);
    Words found = {.keeps_places = keeps_places};
    int is_sound = make_room(&found, (size_t)(bounds[texts] - bounds[0]) / 6);
    firsts[0] = 0;
    for (Py_ssize_t text = 0; is_sound && text < texts; firsts[++text] = (int64_t)found.words)
        is_sound = put_text(&found, data, bounds[text], bounds[text + 1], ascii, folds, fold);
    if (is_sound && make_room(&found, 1)) {
        found.starts[found.words] = (int64_t)found.size;
        result = Py_BuildValue("y#y#Oy#", found.letters, (Py_ssize_t)found.size, found.starts,
                               8 * (Py_ssize_t)(found.words + 1), packed_firsts,
                               keeps_places ? (char *)found.places : "", keeps_places * 8 * (Py_ssize_t)found.words);
    }
    Py_DECREF(packed_firsts);
    free(found.letters), free(found.starts), free(found.places);
    return result;
}

PyObject *fold_words(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer data, bounds, folds;
    PyObject *fold, *result = NULL;
    int keeps_places;
    if (!PyArg_ParseTuple(args, "y*y*Opw*", &data, &bounds, &fold, &keeps_places, &folds)) return NULL;
    if (folds.len < CHARACTERS * (Py_ssize_t)sizeof(Fold))
        PyErr_SetString(PyExc_ValueError, "expected 16 bytes for each character");
    else if (are_bounds(&bounds, data.len - PADDING))
        result = folded(data.buf, bounds.buf, bounds.len / 8 - 1, folds.buf, fold, keeps_places);
    PyBuffer_Release(&data), PyBuffer_Release(&bounds), PyBuffer_Release(&folds);
    return result;
}

PyObject *hash_ranges(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer data, starts, ends;
    if (!PyArg_ParseTuple(args, "y*y*y*", &data, &starts, &ends)) return NULL;
    PyObject *result = PyBytes_FromStringAndSize(NULL, starts.len / 8 * 8);
    uint64_t *hashes = result ? (uint64_t *)PyBytes_AsString(result) : NULL;
    int is_sound = starts.len == ends.len;
    for (Py_ssize_t at = 0; hashes && is_sound && at < starts.len / 8; at++) {
        int64_t start = ((int64_t *)starts.buf)[at], end = ((int64_t *)ends.buf)[at];
        if ((is_sound = start >= 0 && start <= end && end <= data.len))
            hashes[at] = hash_bytes((uint8_t *)data.buf + start, end - start, data.len - start);
    }
    PyBuffer_Release(&data), PyBuffer_Release(&starts), PyBuffer_Release(&ends);
    if (result && !is_sound) {
        Py_CLEAR(result);
        PyErr_SetString(PyExc_ValueError, "expected ranges inside the data");
    }
    return result;
}
