/* Hashes of runs of ids, and what the search for duplicates makes of them. */
#include "loops.h"

enum { LANES = 32, MOST_FACTORS = 128, SPARSE_BELOW = 4096 };

static Py_ssize_t count_runs(const Py_buffer *ids, Py_ssize_t length) {
    return length > 0 && ids->len / 4 >= length ? ids->len / 4 - length + 1 : 0;
}

static void hash_each_run(const Py_buffer *buffer, Py_ssize_t length, uint64_t *hashes) {
    const uint32_t *ids = buffer->buf;
    uint64_t sum = 0, power = 1;
    Py_ssize_t count = count_runs(buffer, length);
    for (Py_ssize_t at = 0; count && at < length - 1; at++) sum = (sum + ids[at] + 1) * BASE, power *= BASE;
    for (Py_ssize_t at = 0; at < count; at++) {
        sum += (uint64_t)ids[at + length - 1] + 1;
        hashes[at] = mixed(sum * BASE);
        sum = (sum - ((uint64_t)ids[at] + 1) * power) * BASE;
    }
}

PyObject *hash_runs(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer ids;
    Py_ssize_t length;
    if (!PyArg_ParseTuple(args, "y*n", &ids, &length)) return NULL;
    PyObject *hashes = PyBytes_FromStringAndSize(NULL, 8 * count_runs(&ids, length));
    if (hashes) hash_each_run(&ids, length, (uint64_t *)PyBytes_AsString(hashes));
    PyBuffer_Release(&ids);
    return hashes;
}

/* The compiler makes vector code of the inner loop. */
static inline __attribute__((always_inline)) void find_least(const uint64_t *hashes, int64_t count,
                                                             const uint32_t *factors, uint32_t *found) {
    uint32_t least[LANES];
    memset(least, 0xFF, sizeof least);
    for (int64_t at = 0; at < count; at++)
        for (int lane = 0; lane < LANES; lane++) {
            uint32_t product = (uint32_t)hashes[at] * factors[lane];
            least[lane] = product < least[lane] ? product : least[lane];
        }
    memcpy(found, least, sizeof least);
}

static void least_portably(const uint64_t *hashes, int64_t count, const uint32_t *factors, uint32_t *found) {
    find_least(hashes, count, factors, found);
}

#ifdef AVX2
AVX2 static void least_with_vectors(const uint64_t *hashes, int64_t count, const uint32_t *factors, uint32_t *found) {
    find_least(hashes, count, factors, found);
}
#endif

PyObject *band_keys(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer hashes, starts, counts, given;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(args, "y*y*y*y*n", &hashes, &starts, &counts, &given, &rows)) return NULL;
    uint32_t factors[MOST_FACTORS] = {0}, least[MOST_FACTORS];
    int is_sound = rows > 0 && starts.len == counts.len && given.len <= (Py_ssize_t)sizeof factors;
    Py_ssize_t bands = is_sound ? given.len / 4 / rows : 0, records = counts.len / 8;
    if (is_sound) memcpy(factors, given.buf, (size_t)given.len);
    PyObject *result = PyBytes_FromStringAndSize(NULL, 8 * bands * records);
    uint64_t *keys = result ? (uint64_t *)PyBytes_AsString(result) : NULL;
    for (Py_ssize_t record = 0; keys && is_sound && record < records; record++) {
        int64_t start = ((int64_t *)starts.buf)[record], count = ((int64_t *)counts.buf)[record];
        if (!(is_sound = start >= 0 && count >= 0 && count <= hashes.len / 8 - start)) break;
        const uint64_t *own = (uint64_t *)hashes.buf + start;
        for (Py_ssize_t at = 0; at < bands * rows; at += LANES)
            CHOOSE(least_with_vectors, least_portably)(own, count, factors + at, least + at);
        for (Py_ssize_t band = 0; band < bands; band++) {
            uint64_t key = (uint64_t)band;
            for (Py_ssize_t row = 0; row < rows; row++) key = key * BASE + least[band * rows + row];
            *keys++ = mixed(key * BASE);
        }
    }
    PyBuffer_Release(&hashes), PyBuffer_Release(&starts), PyBuffer_Release(&counts), PyBuffer_Release(&given);
    if (result && !is_sound) {
        Py_CLEAR(result);
        PyErr_SetString(PyExc_ValueError, "expected records inside the hashes, and 128 factors at most");
    }
    return result;
}

Overlap overlap_of(const Py_buffer *first, const Py_buffer *second, Py_ssize_t length) {
    size_t own = (size_t)count_runs(first, length), count = own + (size_t)count_runs(second, length), size = 16;
    while (size < (count < SPARSE_BELOW ? 8 : 2) * count) size *= 2;
    uint64_t *hashes = malloc(8 * count + 8);
    uint32_t *slots = calloc(size, 4); /* one more than the place of the last run that had this hash */
    Overlap found = {0, hashes && slots && count < UINT32_MAX ? 0 : -1};
    if (!found.either) hash_each_run(first, length, hashes), hash_each_run(second, length, hashes + own);
    for (size_t at = 0; found.either >= 0 && at < count; at++) {
        size_t slot = hashes[at] & (size - 1);
        while (slots[slot] && hashes[slots[slot] - 1] != hashes[at]) slot = (slot + 1) & (size - 1);
        found.either += !slots[slot];
        found.shared += at >= own && slots[slot] && slots[slot] <= own;
        slots[slot] = (uint32_t)at + 1;
    }
    free(hashes), free(slots);
    return found;
}
