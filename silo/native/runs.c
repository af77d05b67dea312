/* Hashes of runs of ids, and what the search for duplicates makes of them. */
#include "loops.h"

enum { LANES = 32, MOST_FACTORS = 128, SPARSE_BELOW = 4096, PHRASE_IDS = 4, END_IDS = 24 };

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

static int compare_hashes(const void *first, const void *second) {
    uint64_t ours = *(const uint64_t *)first, theirs = *(const uint64_t *)second;
    return (ours > theirs) - (ours < theirs);
}

/* One of two texts, as far as the other does not have it. */
typedef struct {
    const uint32_t *ids;
    size_t count, runs, unshared;
    uint64_t *hashes, *sorted; /* of its runs; `sorted` then takes the ids that are in no shared run */
    uint8_t *is_shared;
} Side;

static int open_side(Side *side, const Py_buffer *ids, Py_ssize_t length) {
    *side = (Side){.ids = ids->buf, .count = (size_t)ids->len / 4, .runs = (size_t)count_runs(ids, length)};
    side->hashes = malloc(16 * side->count + 1), side->is_shared = calloc(side->count + 1, 1);
    if (!side->hashes || !side->is_shared) return 0;
    side->sorted = side->hashes + side->count;
    hash_each_run(ids, length, side->hashes);
    qsort(memcpy(side->sorted, side->hashes, 8 * side->runs), side->runs, 8, compare_hashes);
    return 1;
}

static void mark_shared(Side *side, const Side *other, Py_ssize_t length) {
    for (size_t at = 0; at < side->runs; at++)
        if (bsearch(side->hashes + at, other->sorted, other->runs, 8, compare_hashes))
            memset(side->is_shared + at, 1, (size_t)length);
}

static void sort_unshared(Side *side) {
    for (size_t at = 0; at < side->count; at++)
        if (!side->is_shared[at]) side->sorted[side->unshared++] = side->ids[at];
    qsort(side->sorted, side->unshared, 8, compare_hashes);
}

/* As _Own in run_loops.py. */
typedef struct {
    Py_ssize_t anywhere, near_an_end, at_the_end;
} Own;

static Own own_ids(const Side *side, const Side *other) {
    Own most = {0};
    for (size_t at = 0; at < side->count; at++) {
        uint64_t id = side->ids[at];
        if (side->is_shared[at]) most.at_the_end = 0;
        else most.at_the_end += !bsearch(&id, other->sorted, other->unshared, 8, compare_hashes);
        most.anywhere = Py_MAX(most.anywhere, most.at_the_end);
        if (at < END_IDS || at + END_IDS >= side->count) most.near_an_end = Py_MAX(most.near_an_end, most.at_the_end);
    }
    return most;
}

/* As _differ_in_a_phrase in run_loops.py. It returns -1 if there was no memory. */
int differ_in_a_phrase(const Py_buffer *first, const Py_buffer *second, Py_ssize_t length, int are_answers) {
    Side ours = {0}, theirs = {0};
    int differ = -1;
    if (open_side(&ours, first, length) && open_side(&theirs, second, length)) {
        mark_shared(&ours, &theirs, length), mark_shared(&theirs, &ours, length);
        sort_unshared(&ours), sort_unshared(&theirs);
        Own one = own_ids(&ours, &theirs), other = own_ids(&theirs, &ours);
        differ = Py_MIN(one.anywhere, other.anywhere) >= PHRASE_IDS ||
                 (one.near_an_end && other.near_an_end && one.near_an_end + other.near_an_end >= PHRASE_IDS) ||
                 (are_answers && one.at_the_end && other.at_the_end);
    }
    free(ours.hashes), free(ours.is_shared), free(theirs.hashes), free(theirs.is_shared);
    return differ;
}
