/* The word cache: cuts text into words, and copies each word's ids from a bounded table.
 *
 * Python says where cuts are safe (cuts.py). A word that the table lacks goes to the speller. One that the
 * speller declines leaves a hole in the output; all holes of a call are filled at its end, from one bulk
 * request to Python.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "scan.h"
#include "speller.h"

#define PREFETCH(address) __builtin_prefetch(address)
#define LIKELY(condition) __builtin_expect(condition, 1)

enum {
    SHORT_WORD = 15,    /* bytes that fit in a key, beside their count */
    LONGEST_WORD = 250, /* longer ones seldom come again, and are not remembered */
    INLINE_IDS = 3,
    BLOCK = 512,        /* bytes cut at a time: enough words for their slots to arrive from memory */
    PADDING = 16,       /* keys are read 16 bytes at a time */
    FIRST_SLOTS = 1 << 12,
    LEVELS = 3,         /* a text's level picks its rule */
};
#define HOLE 0x80000000u    /* in the output and in Slot.count, with the number of an unseen word */
#define FORGOTTEN 0xFFFFFFFFu
#define NO_KEY ((Key){1, 0}) /* equals that of no slot, full or empty */
#define BLOCK_ID_BYTES ((BLOCK + 1) * INLINE_IDS * 4)

typedef struct {
    uint64_t low, high; /* a short word's bytes and length; or a long word's hash, length and place in the arena */
} Key;

typedef struct {
    Key key;                  /* high == 0 in an empty slot */
    uint32_t count;
    uint32_t ids[INLINE_IDS]; /* when there are more, ids[0] is their place in the arena */
} Slot;

typedef struct {
    char *data;
    size_t used, size;
} Buffer;

typedef struct {
    PyObject_HEAD
    Rule rules[LEVELS];
    Slot *slots;
    size_t slot_count, filled, budget;
    Buffer arena;
    int overflowed;
    PyObject *speller_owner;
    const Speller *speller;
    uint8_t leads[3];
    int most_spelled; /* a word of more ids must reach Python */
} Cache;

/* One call of encode(). */
typedef struct {
    Buffer text, ids;
    PyObject *unseen;
    size_t unseen_count, hole_count;
} Call;

static Key first_bytes[SHORT_WORD + 1]; /* masks that keep a word's first n bytes, in either byte order */
#define LAST_BYTE load((const uint8_t[8]){[7] = 1}) /* 1 in the byte that no short word reaches */

static int reserve(Buffer *buffer, size_t extra) {
    if (buffer->data && buffer->used + extra <= buffer->size) return 0;
    size_t size = (buffer->used + extra) * 3 / 2 + 64;
    char *data = realloc(buffer->data, size);
    if (!data) return PyErr_NoMemory(), -1;
    buffer->data = data, buffer->size = size;
    return 0;
}

/* ---- The table ---- */

static inline uint64_t load(const void *bytes) {
    uint64_t value;
    memcpy(&value, bytes, 8);
    return value;
}

static inline uint64_t mix(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)(a ^ 0xD6E8FEB86659FD93u) * (b ^ 0x9E3779B97F4A7C15u);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline int is_long(Key key) { return (key.high & LAST_BYTE * 0xFF) == LAST_BYTE * 0xFF; }

/* A long word's key holds its length and arena place in the middle bytes, clear of `LAST_BYTE`. */
static inline Key long_key(uint64_t hash, size_t length, size_t place) {
    return (Key){hash, LAST_BYTE * 0xFF | (uint64_t)length << 8 | (uint64_t)place << 16};
}

/* Reads up to PADDING bytes past the word. */
static inline Key key_of(const uint8_t *word, size_t length) {
    if (LIKELY(length <= SHORT_WORD)) {
        const Key *mask = &first_bytes[length];
        return (Key){load(word) & mask->low, (load(word + 8) & mask->high) | LAST_BYTE * length};
    }
    if (length > LONGEST_WORD) return (Key){0, 0};
    uint64_t hash = load(word + length - 8);
    for (size_t at = 0; at + 8 < length; at += 8) hash = mix(hash, load(word + at));
    return long_key(hash, length, 0);
}

static inline size_t home(const Cache *cache, Key key) {
    return (mix(key.low, is_long(key) ? 0 : key.high) >> 32) * cache->slot_count >> 32;
}

static inline int same(Key a, Key b) { return ((a.low ^ b.low) | (a.high ^ b.high)) == 0; }

/* The word's slot, or the empty one where it belongs. The search starts at `at`. */
static inline Slot *find(const Cache *cache, size_t at, Key key, const uint8_t *word, size_t length) {
    for (;; at = at + 1 == cache->slot_count ? 0 : at + 1) {
        Slot *slot = &cache->slots[at];
        if (slot->key.low == key.low) {
            if (length <= SHORT_WORD ? slot->key.high == key.high
                                     : is_long(slot->key) && (uint8_t)(slot->key.high >> 8) == length &&
                                           !memcmp(cache->arena.data + (uint32_t)(slot->key.high >> 16), word, length))
                return slot;
        }
        if (!slot->key.high) return slot;
    }
}

static void move_in(Cache *cache, const Slot *slot) {
    size_t at = home(cache, slot->key);
    while (cache->slots[at].key.high) at = at + 1 == cache->slot_count ? 0 : at + 1;
    cache->slots[at] = *slot;
    cache->filled++;
}

/* Half of the budget is the table's; a quarter is the arena's, and a quarter the old table's while it grows. */
static size_t most_slots(const Cache *cache) {
    size_t slots = cache->budget / 2 / sizeof(Slot);
    return slots < 16 ? 16 : slots;
}

/* A mapping is zeroed, keeps each slot within one cache line, and can have huge pages. */
static Slot *map_slots(size_t count) {
    void *slots = mmap(NULL, count * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slots == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(slots, count * sizeof(Slot), MADV_HUGEPAGE);
#endif
    return slots;
}

static void unmap_slots(Slot *slots, size_t count) {
    if (slots) munmap(slots, count * sizeof(Slot));
}

static int grow(Cache *cache) {
    size_t most = most_slots(cache), old_count = cache->slot_count, count = most;
    while (count / 2 > old_count && count / 2 >= FIRST_SLOTS) count /= 2;
    Slot *old = cache->slots, *slots = map_slots(count);
    if (!slots) return PyErr_NoMemory(), -1;
    cache->slots = slots, cache->slot_count = count, cache->filled = 0;
    for (size_t at = 0; at < old_count; at++)
        if (old[at].key.high) move_in(cache, &old[at]);
    unmap_slots(old, old_count);
    return 0;
}

static void forget_all(Cache *cache) {
    unmap_slots(cache->slots, cache->slot_count), free(cache->arena.data);
    cache->slots = NULL, cache->arena = (Buffer){0};
    cache->slot_count = cache->filled = 0, cache->overflowed = 0;
}

/* Keeps the short words with the fewest ids: they are the frequent ones, and need no count of hits. */
static void evict(Cache *cache) {
    size_t with_count[INLINE_IDS + 1] = {0}, kept = 0;
    for (Slot *slot = cache->slots; slot < cache->slots + cache->slot_count; slot++)
        if (slot->key.high && !is_long(slot->key) && slot->count <= INLINE_IDS) with_count[slot->count]++;
    uint32_t below = 0;
    while (below <= INLINE_IDS && kept + with_count[below] <= cache->slot_count * 2 / 5) kept += with_count[below++];
    Slot *survivors = malloc((kept + 1) * sizeof(Slot)), *next = survivors;
    if (!survivors) {
        forget_all(cache);
        return;
    }
    for (Slot *slot = cache->slots; slot < cache->slots + cache->slot_count; slot++)
        if (slot->key.high && !is_long(slot->key) && slot->count < below) *next++ = *slot;
    memset(cache->slots, 0, cache->slot_count * sizeof(Slot));
    cache->filled = cache->arena.used = 0, cache->overflowed = 0;
    while (next > survivors) move_in(cache, --next);
    free(survivors);
}

/* Copies bytes into the arena. Returns their place, or -1 if the budget is spent. */
static int64_t store(Cache *cache, const void *bytes, size_t count) {
    if (cache->arena.used + count > cache->budget / 4 || reserve(&cache->arena, count) < 0) {
        PyErr_Clear();
        cache->overflowed = 1;
        return -1;
    }
    memcpy(cache->arena.data + cache->arena.used, bytes, count);
    cache->arena.used += count;
    return (int64_t)(cache->arena.used - count);
}

/* ---- Cutting and looking up ---- */

/* Whether `slot` is the word's now. An empty one is taken while there is room. */
static int claim(Cache *cache, Slot *slot, Key key, const uint8_t *word, size_t length) {
    if (!slot || slot->key.high) return slot != NULL;
    if (cache->filled + 1 >= cache->slot_count * 3 / 4) return cache->overflowed = 1, 0;
    int64_t place = length > SHORT_WORD ? store(cache, word, length) : 0;
    if (place < 0) return 0;
    slot->key = length > SHORT_WORD ? long_key(key.low, length, (size_t)place) : key;
    cache->filled++;
    return 1;
}

static void keep_ids(Cache *cache, Slot *slot, const uint32_t *ids, size_t count) {
    int64_t place = count > INLINE_IDS ? store(cache, ids, count * 4) : 0;
    slot->count = place >= 0 ? (uint32_t)count : FORGOTTEN;
    if (count <= INLINE_IDS) memcpy(slot->ids, ids, count * 4);
    else slot->ids[0] = (uint32_t)place;
}

/* Writes the ids of a word that the table lacks, or a hole. Returns their number, or -1 with an exception set. */
static int add_unseen(Cache *cache, Call *call, Slot *slot, Key key, const uint8_t *word, size_t length, uint32_t *out) {
    int count = cache->speller ? spell(cache->speller, cache->leads, word, length, out) : DECLINED;
    if (count != DECLINED && count <= cache->most_spelled) {
        if (claim(cache, slot, key, word, length)) keep_ids(cache, slot, out, (size_t)count);
        return count;
    }
    if (call->unseen_count >= HOLE - 1) return PyErr_NoMemory(), -1;
    PyObject *text = PyUnicode_DecodeUTF8((const char *)word, (Py_ssize_t)length, NULL);
    int failed = !text || PyList_Append(call->unseen, text) < 0;
    Py_XDECREF(text);
    if (failed) return -1;
    *out = HOLE | (uint32_t)call->unseen_count++;
    call->hole_count++;
    if (claim(cache, slot, key, word, length)) slot->count = *out;
    return 1;
}

/* For any word but a short one of few ids that is where it was expected. NULL with an exception set on failure. */
__attribute__((noinline)) /* to leave the registers to the loop that calls it */
static uint32_t *append_word(Cache *cache, Call *call, const uint8_t *word, size_t length, uint32_t *out) {
    Key key = key_of(word, length);
    Slot *first = &cache->slots[home(cache, key)];
    Slot *slot = length > LONGEST_WORD ? NULL : find(cache, home(cache, key), key, word, length);
    int known = slot && slot->key.high && slot->count != FORGOTTEN;
    if (known && slot != first) { /* Frequent words end up where the search starts. */
        Slot displaced = *first;
        *first = *slot, *slot = displaced, slot = first;
    }
    if (known && slot->count <= INLINE_IDS) return (uint32_t *)memcpy(out, slot->ids, sizeof slot->ids) + slot->count;
    if (known && slot->count & HOLE) return call->hole_count++, *out = slot->count, out + 1;
    call->ids.used = (size_t)((char *)out - call->ids.data);
    if (reserve(&call->ids, (known ? slot->count : LONGEST_SPELLED) * 4 + BLOCK_ID_BYTES) < 0) return NULL;
    out = (uint32_t *)(call->ids.data + call->ids.used);
    if (known) return (uint32_t *)memcpy(out, cache->arena.data + slot->ids[0], slot->count * 4) + slot->count;
    int count = add_unseen(cache, call, slot, key, word, length, out);
    return count < 0 ? NULL : out + count;
}

static inline const uint8_t *past_space(const uint8_t *word, const uint8_t *end) {
    return word + ((*word == ' ') & (end - word > 1));
}

/* Appends the ids or holes of one text, which is followed by PADDING readable bytes. */
static int encode_text(Cache *cache, Call *call, const Rule *rule, const uint8_t *text, size_t size) {
    struct { Key key; const Slot *slot; const uint8_t *end; } words[BLOCK + 1];
    uint32_t cuts[BLOCK + SCAN_SLACK];
    const uint8_t *word = text, *first_word, drops_space = rule->drops_space;
    for (size_t block = 0; block < size; block += BLOCK) {
        if (cache->filled * 2 >= cache->slot_count && cache->slot_count < most_slots(cache) && grow(cache) < 0)
            return -1;
        const uint8_t *bytes = text + block;
        size_t end = size - block < BLOCK ? size - block : BLOCK;
        size_t word_count = scan(rule, bytes, end, !block, cuts);
        if (block + end == size) cuts[word_count++] = (uint32_t)end;

        const Slot *slots = cache->slots;
        const size_t slot_count = cache->slot_count;
        first_word = word;
        for (size_t n = 0; n < word_count; n++) {
            const uint8_t *cut = bytes + cuts[n];
            if (drops_space) word = past_space(word, cut);
            Key key = LIKELY(cut - word <= SHORT_WORD) ? key_of(word, (size_t)(cut - word)) : NO_KEY;
            PREFETCH(words[n].slot = &slots[(mix(key.low, key.high) >> 32) * slot_count >> 32]);
            words[n].key = key, words[n].end = word = cut;
        }

        if (reserve(&call->ids, BLOCK_ID_BYTES) < 0) return -1;
        uint32_t *out = (uint32_t *)(call->ids.data + call->ids.used);
        for (size_t n = 0; n < word_count; n++) {
            const Slot *slot = words[n].slot;
            if (LIKELY(same(slot->key, words[n].key) && slot->count <= INLINE_IDS)) {
                memcpy(out, slot->ids, sizeof slot->ids);
                out += slot->count;
                continue;
            }
            const uint8_t *start = n ? words[n - 1].end : first_word;
            if (drops_space) start = past_space(start, words[n].end);
            if (!(out = append_word(cache, call, start, (size_t)(words[n].end - start), out))) return -1;
        }
        call->ids.used = (size_t)((char *)out - call->ids.data);
    }
    return 0;
}

/* ---- Filling the holes ---- */

static int remember(Cache *cache, PyObject *unseen, const uint32_t *ids, const int64_t *offsets, const char *wanted) {
    for (Py_ssize_t n = 0; n < PyList_Size(unseen); n++) {
        Py_ssize_t size;
        const char *utf8 = PyUnicode_AsUTF8AndSize(PyList_GetItem(unseen, n), &size);
        if (!utf8) return -1;
        if (size > LONGEST_WORD) continue;
        uint8_t word[LONGEST_WORD + PADDING] = {0};
        size_t length = (size_t)size, count = (size_t)(offsets[n + 1] - offsets[n]);
        Key key = key_of(memcpy(word, utf8, length), length);
        Slot *slot = find(cache, home(cache, key), key, word, length);
        if (!slot->key.high) continue;
        if (wanted[n]) keep_ids(cache, slot, ids + offsets[n], count);
        else slot->count = FORGOTTEN;
    }
    return 0;
}

static char *copy_ids(char *out, const uint32_t *ids, size_t count, int width) {
    if (width == 4) memcpy(out, ids, count * 4);
    else for (size_t n = 0; n < count; n++) ((uint16_t *)out)[n] = (uint16_t)ids[n];
    return out + count * (size_t)width;
}

static size_t next_hole(const uint32_t *ids, size_t at, size_t end) {
    const uint64_t either = (uint64_t)HOLE << 32 | HOLE;
    while (at + 4 <= end && !((load(ids + at) | load(ids + at + 2)) & either)) at += 4;
    while (at < end && !(ids[at] & HOLE)) at++;
    return at;
}

/* Returns (ids, holes), and turns `ends` from places among the holes into places among the ids. */
static PyObject *fill(const Call *call, int64_t *ends, Py_ssize_t texts, const uint32_t *new_ids,
                      const int64_t *offsets, int width) {
    const uint32_t *ids = (const uint32_t *)call->ids.data;
    size_t count = call->ids.used / 4, total = count;
    for (size_t at = 0; call->hole_count && (at = next_hole(ids, at, count)) < count; at++)
        total += (size_t)(offsets[(ids[at] ^ HOLE) + 1] - offsets[ids[at] ^ HOLE]) - 1;
    PyObject *result = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)total * width);
    PyObject *holes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)call->hole_count * 8);
    if (!result || !holes) {
        Py_XDECREF(result), Py_XDECREF(holes);
        return NULL;
    }
    char *first = PyBytes_AsString(result), *out = first;
    uint32_t *hole = (uint32_t *)PyBytes_AsString(holes);
    size_t at = 0;
    for (Py_ssize_t text = 0; text < texts; text++) {
        for (size_t end = (size_t)ends[text]; at < end;) {
            size_t stop = next_hole(ids, at, end);
            out = copy_ids(out, ids + at, stop - at, width);
            if ((at = stop) == end) break;
            uint32_t word = ids[at++] ^ HOLE;
            out = copy_ids(out, new_ids + offsets[word], (size_t)(offsets[word + 1] - offsets[word]), width);
            *hole++ = (uint32_t)text, *hole++ = word;
        }
        ends[text] = (out - first) / width;
    }
    return Py_BuildValue("NN", result, holes);
}

static int answer_is_sound(size_t words, const uint32_t *ids, size_t ids_size, const int64_t *offsets,
                           size_t offsets_size, size_t wanted_size) {
    int sound = offsets_size == (words + 1) * 8 && wanted_size == words && offsets[0] == 0 &&
                (uint64_t)offsets[words] == ids_size / 4;
    for (size_t n = 0; sound && n < words; n++) sound = offsets[n] <= offsets[n + 1];
    for (size_t n = 0; sound && n < ids_size / 4; n++) sound = !(ids[n] & HOLE);
    if (!sound) PyErr_SetString(PyExc_ValueError, "the ids do not match the unseen words");
    return sound;
}

/* ---- Python ---- */

static PyObject *cache_encode(PyObject *self, PyObject *args) {
    Cache *cache = (Cache *)self;
    PyObject *texts, *resolve, *answer = NULL, *filled = NULL, *result = NULL;
    const uint8_t *levels;
    Py_ssize_t count;
    int width;
    if (!PyArg_ParseTuple(args, "O!y#Oi", &PyList_Type, &texts, &levels, &count, &resolve, &width)) return NULL;
    if (count != PyList_Size(texts) || (width != 2 && width != 4))
        return PyErr_SetString(PyExc_ValueError, "expected a level for each text, and a width of 2 or 4"), NULL;
    if (cache->overflowed) evict(cache);

    Call call = {.unseen = PyList_New(0)};
    PyObject *offsets = PyBytes_FromStringAndSize(NULL, (count + 1) * 8), *words = NULL;
    if (!call.unseen || !offsets || reserve(&call.ids, 0) < 0) goto done;
    int64_t *ends = (int64_t *)PyBytes_AsString(offsets);
    *ends++ = 0;
    for (Py_ssize_t n = 0; n < count; n++) {
        Py_ssize_t size;
        const char *utf8 = PyUnicode_AsUTF8AndSize(PyList_GetItem(texts, n), &size);
        if (!utf8 || reserve(&call.text, (size_t)size + PADDING) < 0) goto done;
        memcpy(call.text.data, utf8, (size_t)size);
        memset(call.text.data + size, 0, PADDING);
        const Rule *rule = &cache->rules[levels[n] % LEVELS];
        if (encode_text(cache, &call, rule, (const uint8_t *)call.text.data, (size_t)size) < 0) goto done;
        ends[n] = (int64_t)(call.ids.used / 4);
    }

    const char *new_ids, *new_offsets, *wanted;
    Py_ssize_t ids_size, offsets_size, wanted_size;
    /* A copy, so that nothing `resolve` does to its list can matter here. */
    if (!(words = PyList_GetSlice(call.unseen, 0, PY_SSIZE_T_MAX))) goto done;
    if (!(answer = PyObject_CallFunctionObjArgs(resolve, words, NULL))) goto done;
    if (!PyArg_ParseTuple(answer, "y#y#y#", &new_ids, &ids_size, &new_offsets, &offsets_size, &wanted, &wanted_size) ||
        !answer_is_sound(call.unseen_count, (const uint32_t *)new_ids, (size_t)ids_size, (const int64_t *)new_offsets,
                         (size_t)offsets_size, (size_t)wanted_size))
        goto done;
    if (cache->slots && remember(cache, call.unseen, (const uint32_t *)new_ids, (const int64_t *)new_offsets, wanted) < 0)
        goto done;
    if ((filled = fill(&call, ends, count, (const uint32_t *)new_ids, (const int64_t *)new_offsets, width)))
        result = PyTuple_Pack(3, PyTuple_GetItem(filled, 0), offsets, PyTuple_GetItem(filled, 1));
done:
    if (!result) forget_all(cache); /* slots may still name this call's holes */
    free(call.text.data), free(call.ids.data);
    Py_XDECREF(call.unseen), Py_XDECREF(words), Py_XDECREF(offsets), Py_XDECREF(answer), Py_XDECREF(filled);
    return result;
}

static PyObject *cache_set_budget(PyObject *self, PyObject *budget) {
    Cache *cache = (Cache *)self;
    size_t bytes = PyLong_AsSize_t(budget);
    if (PyErr_Occurred()) return NULL;
    cache->budget = bytes < UINT32_MAX ? bytes : UINT32_MAX;
    if (cache->slot_count > most_slots(cache) || cache->arena.used > cache->budget / 4) forget_all(cache);
    Py_RETURN_NONE;
}

static PyObject *cache_use_speller(PyObject *self, PyObject *args) {
    Cache *cache = (Cache *)self;
    PyObject *capsule;
    const char *leads;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "Oy#i", &capsule, &leads, &size, &cache->most_spelled)) return NULL;
    if (size != sizeof cache->leads) return PyErr_SetString(PyExc_ValueError, "expected three leads"), NULL;
    if (!(cache->speller = PyCapsule_GetPointer(capsule, "speller"))) return NULL;
    memcpy(cache->leads, leads, sizeof cache->leads);
    Py_INCREF(capsule), Py_XDECREF(cache->speller_owner);
    cache->speller_owner = capsule;
    forget_all(cache);
    Py_RETURN_NONE;
}

static PyObject *cache_held_bytes(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyLong_FromSize_t(((Cache *)self)->slot_count * sizeof(Slot) + ((Cache *)self)->arena.used);
}

static int cache_init(PyObject *self, PyObject *args, PyObject *keywords) {
    (void)keywords;
    Cache *cache = (Cache *)self;
    const char *rules;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &rules, &size)) return -1;
    if (size != sizeof cache->rules) return PyErr_SetString(PyExc_ValueError, "expected three rules"), -1;
    memcpy(cache->rules, rules, sizeof cache->rules);
    for (int level = 0; level < LEVELS; level++) /* never inside a character */
        for (int byte = 0x80; byte < 0xC0; byte++) cache->rules[level].classes[byte] &= 0xF0;
    forget_all(cache);
    return 0;
}

static void cache_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    forget_all((Cache *)self);
    Py_XDECREF(((Cache *)self)->speller_owner);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"encode", cache_encode, METH_VARARGS, NULL},
    {"set_budget", cache_set_budget, METH_O, NULL},
    {"use_speller", cache_use_speller, METH_VARARGS, NULL},
    {"held_bytes", cache_held_bytes, METH_NOARGS, NULL},
    {0},
};
static PyType_Slot type_slots[] = {{Py_tp_init, cache_init}, {Py_tp_dealloc, cache_dealloc}, {Py_tp_methods, methods}, {0}};
static PyType_Spec type_spec = {"silo.encode._kernel.Cache", sizeof(Cache), 0, Py_TPFLAGS_DEFAULT, type_slots};
static PyMethodDef functions[] = {{"new_speller", new_speller, METH_VARARGS, NULL}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "silo.encode._kernel", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernel(void) {
    for (size_t count = 0; count <= SHORT_WORD; count++) memset(&first_bytes[count], 0xFF, count);
    PyObject *module = PyModule_Create(&definition), *type = PyType_FromSpec(&type_spec);
    if (!module || !type || PyModule_AddObjectRef(module, "Cache", type) < 0) Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
