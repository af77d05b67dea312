/* Byte loops that NumPy cannot do quickly. loops.py has the same functions in Python. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    int64_t *data;
    size_t used, size;
    int failed;
} Offsets;

static void push(Offsets *offsets, int64_t offset) {
    if (offsets->used == offsets->size) {
        int64_t *data = realloc(offsets->data, (offsets->size * 2 + 64) * 8);
        if (!data) {
            offsets->failed = 1;
            return;
        }
        offsets->data = data, offsets->size = offsets->size * 2 + 64;
    }
    offsets->data[offsets->used++] = offset;
}

static PyObject *to_bytes(Offsets *offsets) {
    PyObject *bytes = offsets->failed ? PyErr_NoMemory()
                                      : PyBytes_FromStringAndSize((char *)offsets->data, (Py_ssize_t)offsets->used * 8);
    free(offsets->data);
    return bytes;
}

#ifdef __SSE2__
#include <emmintrin.h>

/* A bit for each of 64 bytes that equals `wanted` once the bits of `ignored` are set in it. */
static inline uint64_t matches(const char *bytes, char wanted, char ignored) {
    uint64_t found = 0;
    for (int part = 0; part < 4; part++) {
        __m128i vector = _mm_loadu_si128((const __m128i *)bytes + part) | _mm_set1_epi8(ignored);
        found |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(vector, _mm_set1_epi8(wanted))) << 16 * part;
    }
    return found;
}

/* Passes 64 bytes in one step, unless an element may end in them or they hold something odd. */
static inline int skip_nested(const char *bytes, Py_ssize_t *depth, int *in_string, int *escaped) {
    uint64_t backslashes = matches(bytes, '\\', 0), escapes = 0;
    for (uint64_t rest = backslashes; rest; rest &= ~(3 * (rest & -rest))) escapes |= rest & -rest;
    uint64_t inside = matches(bytes, '"', 0) & ~(escapes << 1);
    for (int shift = 1; shift < 64; shift *= 2) inside ^= inside << shift;
    inside ^= -(uint64_t)*in_string;
    if (backslashes & ~inside) return 0;
    uint64_t opens = matches(bytes, '{', 0x20) & ~inside, closes = matches(bytes, '}', 0x20) & ~inside; /* or [ ] */
    Py_ssize_t after = *depth;
    for (; closes; closes &= closes - 1) after--;
    if (after <= 0) return 0;
    for (; opens; opens &= opens - 1) after++;
    *depth = after, *in_string = (int)(inside >> 63), *escaped = (int)(escapes >> 63);
    return 1;
}
#else
#define skip_nested(...) 0
#endif

static PyObject *scan_json(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer block;
    Py_ssize_t depth, at = 0, next_try = 0, closed = -1;
    int in_string, escaped;
    if (!PyArg_ParseTuple(args, "y*npp", &block, &depth, &in_string, &escaped)) return NULL;
    const char *bytes = block.buf;
    Offsets ends = {0};
    Py_BEGIN_ALLOW_THREADS
    while (at < block.len && closed < 0) {
        if (escaped) {
            escaped = 0, at++;
        } else if (at >= next_try && at + 64 <= block.len && depth > 0) {
            if (skip_nested(bytes + at, &depth, &in_string, &escaped)) at += 64;
            else next_try = at + 64;
        } else if (in_string) {
            /* A quote ends the string unless an odd run of backslashes stands before it. */
            const char *quote = memchr(bytes + at, '"', (size_t)(block.len - at));
            Py_ssize_t stop = quote ? quote - bytes : block.len, run = stop;
            while (run > at && bytes[run - 1] == '\\') run--;
            if (quote) in_string = (stop - run) & 1;
            else escaped = (stop - run) & 1;
            at = stop + 1;
        } else {
            char byte = bytes[at++];
            while (byte == ' ' && at + 4 < block.len && !memcmp(bytes + at, "    ", 4)) at += 4;
            if (byte == '"') in_string = 1;
            else if (byte == '{' || byte == '[') depth++;
            else if (byte == ',' && !depth) push(&ends, at);
            else if ((byte == '}' || byte == ']') && --depth < 0) closed = at - 1;
        }
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&block);
    return Py_BuildValue("NnnNN", to_bytes(&ends), closed, depth, PyBool_FromLong(in_string), PyBool_FromLong(escaped));
}

enum { CELL_START, IN_PLAIN_CELL, IN_QUOTES, AFTER_QUOTE };

static PyObject *scan_csv(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer block;
    char delimiter;
    int state;
    if (!PyArg_ParseTuple(args, "y*ci", &block, &delimiter, &state)) return NULL;
    const char *bytes = block.buf;
    Offsets ends = {0};
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t at = 0; at < block.len; at++) {
        if (state == IN_QUOTES) {
            const char *quote = memchr(bytes + at, '"', (size_t)(block.len - at));
            if (!quote) break;
            at = quote - bytes, state = AFTER_QUOTE;
        } else if (bytes[at] == '\n') {
            push(&ends, at + 1), state = CELL_START;
        } else if (bytes[at] == delimiter) {
            state = CELL_START;
        } else {
            state = bytes[at] == '"' && state != IN_PLAIN_CELL ? IN_QUOTES : IN_PLAIN_CELL;
        }
    }
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&block);
    return Py_BuildValue("Ni", to_bytes(&ends), state);
}

static PyObject *count_lines(PyObject *module, PyObject *data) {
    (void)module;
    char *bytes;
    Py_ssize_t size, count = 0;
    if (PyBytes_AsStringAndSize(data, &bytes, &size) < 0) return NULL;
    for (Py_ssize_t start = 0; start < size; start += 224) { /* A count of one byte lets the compiler use vectors. */
        uint8_t found = 0;
        Py_ssize_t stop = size - start < 224 ? size : start + 224;
        for (Py_ssize_t at = start; at < stop; at++) found += bytes[at] == '\n';
        count += found;
    }
    return PyLong_FromSsize_t(count);
}

/* A bit for each of 64 bytes that is above the space. */
static inline uint64_t solid_bytes(const uint8_t *bytes) {
    uint64_t solid = 0;
#ifdef __SSE2__
    for (int at = 0; at < 64; at += 16) {
        __m128i raised = _mm_adds_epu8(_mm_loadu_si128((const __m128i *)(bytes + at)), _mm_set1_epi8(0x7F - ' '));
        solid |= (uint64_t)_mm_movemask_epi8(raised) << at;
    }
#else
    for (int at = 0; at < 64; at++) solid |= (uint64_t)(bytes[at] > ' ') << at;
#endif
    return solid;
}

/* The same for the last `count` bytes of a text of `size`. */
static inline uint64_t solid_tail(const uint8_t *text, Py_ssize_t size, Py_ssize_t count) {
    if (size >= 64) return solid_bytes(text + size - 64) >> (64 - count);
    uint8_t padded[64] = {0};
    return solid_bytes(memcpy(padded, text, (size_t)size));
}

/* Where a run of 8 + `more` bits starts. */
static inline uint64_t long_runs(uint64_t bits, int more) {
    bits &= bits >> 1, bits &= bits >> 2, bits &= bits >> 4;
    return bits & bits >> more;
}

static inline int count_bits(uint64_t bits) { /* The builtin is a call, unless the processor is known. */
    bits -= bits >> 1 & 0x5555555555555555u;
    bits = (bits & 0x3333333333333333u) + (bits >> 2 & 0x3333333333333333u);
    return (int)(((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56);
}

static int note_word(PyObject *found, const uint8_t *word, Py_ssize_t size, Py_ssize_t text) {
    for (Py_ssize_t at = 0; at < size; at++)
        if ((word[at] >= 0xE3 && word[at] <= 0xE9) || (word[at] == 0xE0 && at + 1 < size && word[at + 1] >= 0xB8)) return 0;
    PyObject *key = PyBytes_FromStringAndSize((const char *)word, size), *number = PyLong_FromSsize_t(text);
    int failed = !key || !number || (!PyDict_GetItem(found, key) && PyDict_SetItem(found, key, number) < 0);
    Py_XDECREF(key), Py_XDECREF(number);
    return -failed;
}

static PyObject *find_words(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *texts, *found;
    Py_ssize_t least, most, count = 0;
    if (!PyArg_ParseTuple(args, "O!nn", &PyList_Type, &texts, &least, &most)) return NULL;
    if (least < 8 || most < 0) return PyErr_SetString(PyExc_ValueError, "expected words of 8 bytes or more"), NULL;
    if (!(found = PyDict_New())) return NULL;
    const int more = least >= 16 ? 8 : (int)least - 8;
    for (Py_ssize_t text = 0; text < PyList_Size(texts); text++) {
        Py_ssize_t size, done = 0; /* the end of the last word looked at */
        uint64_t earlier = 0;
        const uint8_t *bytes = (const uint8_t *)PyUnicode_AsUTF8AndSize(PyList_GetItem(texts, text), &size);
        if (!bytes) goto failed;
        /* Texts are too short for the processor to see what comes. ASCII ones follow their object's header. */
        uintptr_t next = text + 1 < PyList_Size(texts) ? (uintptr_t)PyList_GetItem(texts, text + 1) : 0;
        for (Py_ssize_t at = 0; at < size; at += 64) {
            __builtin_prefetch((const void *)(next + (uintptr_t)at));
            __builtin_prefetch((const void *)((uintptr_t)bytes + (uintptr_t)at + 512));
            uint64_t solid = size - at >= 64 ? solid_bytes(bytes + at) : solid_tail(bytes, size, size - at);
            count += count_bits(solid & ~(solid << 1 | earlier >> 63));
            /* A run that began in the block before is looked at from this one's first byte. */
            uint64_t runs = long_runs(solid, more) | (solid & (long_runs(earlier >> 49 | solid << 15, more) & 0x7FFF ? 1 : 0));
            earlier = solid;
            for (; runs; runs &= runs - 1) {
                Py_ssize_t start = at + __builtin_ctzll(runs), end = start;
                if (start < done) continue;
                while (start && bytes[start - 1] > ' ') start--;
                while (end < size && bytes[end] > ' ') end++;
                done = end;
                if (end - start < least) continue;
                Py_ssize_t before = PyDict_Size(found);
                if (note_word(found, bytes + start, end - start < most ? end - start : most, text) < 0) goto failed;
                if (PyDict_Size(found) > before && (before + 1) % 512 == 0) least += 1 + least / 16;
            }
        }
    }
    return Py_BuildValue("nN", count, found);
failed:
    Py_DECREF(found);
    return NULL;
}

static PyObject *copy_segments(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer target, places, source, starts, lengths;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "w*y*y*y*y*n", &target, &places, &source, &starts, &lengths, &width)) return NULL;
    int sound = width > 0 && places.len == lengths.len && starts.len == lengths.len;
    for (Py_ssize_t n = 0; sound && n < lengths.len / 8; n++) {
        int64_t place = ((int64_t *)places.buf)[n], start = ((int64_t *)starts.buf)[n];
        int64_t length = ((int64_t *)lengths.buf)[n];
        sound = place >= 0 && start >= 0 && length >= 0 && length <= target.len / width - place &&
                length <= source.len / width - start;
        if (sound && length)
            memmove((char *)target.buf + place * width, (char *)source.buf + start * width, (size_t)(length * width));
    }
    PyBuffer_Release(&target), PyBuffer_Release(&places), PyBuffer_Release(&source);
    PyBuffer_Release(&starts), PyBuffer_Release(&lengths);
    if (!sound) return PyErr_SetString(PyExc_IndexError, "a segment lies outside its array"), NULL;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"scan_json", scan_json, METH_VARARGS, NULL},
    {"scan_csv", scan_csv, METH_VARARGS, NULL},
    {"count_lines", count_lines, METH_O, NULL},
    {"find_words", find_words, METH_VARARGS, NULL},
    {"copy_segments", copy_segments, METH_VARARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "silo._loops", .m_methods = functions};

PyMODINIT_FUNC PyInit__loops(void) { return PyModule_Create(&definition); }
