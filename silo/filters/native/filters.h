/* What the files of the filters' extension share. Every text is valid UTF-8, and is followed by PADDING bytes. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "../../native/utf8.h"
#include "../../native/vectors.h"

typedef struct {
    const uint8_t *start, *end;
} Text;

static inline size_t size_of(Text text) { return (size_t)(text.end - text.start); }

/* Sixteen bytes. The compiler turns operations on them into the processor's vector code, whichever that is. */
typedef uint8_t Bytes __attribute__((vector_size(16)));

static inline Bytes load16(const uint8_t *at) {
    Bytes bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

/* The place of the first byte of a comparison's result that is set, or 16. */
static inline unsigned first_set(Bytes found) {
#ifdef __SSE2__
    return (unsigned)__builtin_ctz((unsigned)_mm_movemask_epi8((__m128i)found) | 1u << 16);
#else
    uint64_t low = load8(&found), high = load8((const uint8_t *)&found + 8);
    return low ? (unsigned)__builtin_ctzll(low) / 8 : high ? 8 + (unsigned)__builtin_ctzll(high) / 8 : 16;
#endif
}

static inline int is_digit(uint32_t code) { return code - '0' < 10; }

/* ---- Hashes. Texts with the same 64 bits are taken for equal. ---- */

static inline uint64_t folded(uint64_t first, uint64_t second) {
    unsigned __int128 product =
        (unsigned __int128)(first ^ UINT64_C(0x9E3779B97F4A7C15)) * (second ^ UINT64_C(0xD6E8FEB86659FD93));
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Hashes 1 to 16 bytes, without a branch on their number. */
static inline uint64_t short_hash(const uint8_t *at, size_t size) {
    static const uint8_t masks[32] = {255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255, 255};
    const uint8_t *mask = masks + 16 - size;
    return folded(load8(at) & load8(mask), (load8(at + 8) & load8(mask + 8)) + (size << 59));
}

static inline uint64_t hash_of(Text text) {
    uint64_t hash = 0;
    for (; size_of(text) > 16; text.start += 16) hash = folded(load8(text.start) + hash, load8(text.start + 8));
    uint64_t last = short_hash(text.start, size_of(text));
    return hash ? folded(hash, last) : last;
}

/* ---- characters.c ---- */

enum {
    SPACE = 1 << 0,
    LETTER = 1 << 1,
    LOWER = 1 << 2, /* A letter or a mark of a script without case is both this and UPPER. */
    UPPER = 1 << 3,
    DECIMAL = 1 << 4,
    PUNCTUATION = 1 << 5, /* of Unicode's categories P */
    NO_WORD = 1 << 6, /* A token of only these is no word. */
    TERMINAL = 1 << 7, /* It ends a sentence. */
    AFFIX = 1 << 8, /* It is peeled from either end of a word. */
    QUOTE = 1 << 9,
    SYMBOL = 1 << 10, /* of the category So */
    CURRENCY = 1 << 11,
    SYLLABLE = 1 << 12, /* Han, kana and Hangul, whose words have one or two characters */
    UNSPACED = 1 << 13, /* Thai and the other alphabets that are written without spaces */
};

extern uint16_t basic_kinds[0x10000];
void load_kinds(void);
unsigned astral_kind(uint32_t code);

static inline unsigned kind_of(uint32_t code) { return code < 0x10000 ? basic_kinds[code] : astral_kind(code); }
static inline unsigned kind_at(const uint8_t *at) { return kind_of(character_at(at)); }

/* ---- lines.c ---- */

size_t count_characters(Text text);
size_t count_byte(Text text, uint8_t byte);
Text trimmed(Text text);
int ends_with(Text text, const char *ending);
/* Each takes the next line from the front of `rest`. The first ends it at any of Unicode's line breaks. */
Text take_any_line(Text *rest);
Text take_line(Text *rest);

/* An array that grows. `make_room` gives 0 if it cannot. */
typedef struct {
    void *items;
    size_t bytes;
} Room;
int make_room(Room *room, size_t bytes);

/* A set of hashes. */
typedef struct {
    uint64_t *slots;
    size_t mask;
} Seen;
int start_seen(Seen *seen, Room *room, size_t most);
int was_seen(Seen *seen, uint64_t hash); /* It adds the hash too. */

/* ---- words.c ---- */

enum { IS_WORD = 1, HAS_LETTER = 2, ENDS_SENTENCE = 4, IS_PUNCTUATION = 8 };

typedef struct {
    uint64_t hash;
    uint32_t start; /* in its text's bytes */
    uint32_t characters_before; /* of all earlier tokens */
} Token;

typedef struct {
    Token *items; /* One more follows the last, for its `characters_before`. */
    uint8_t *flags;
    size_t count, room;
    uint32_t characters;
    Room suffixes;
    int is_short_of_memory;
    int only_counts; /* It forgets its tokens whenever it is full, and adds their number to `forgotten`. */
    size_t forgotten;
} Tokens;

typedef struct Exceptions Exceptions;
Exceptions *make_exceptions(Text lines);
/* Without `exceptions`, the text is not English, and what is written without spaces is cut into word-sized pieces. */
int split_words(Text text, const Exceptions *exceptions, Tokens *tokens);
void free_tokens(Tokens *tokens);

/* ---- urls.c ---- */

int looks_like_url(Text text);

/* ---- What Python calls ---- */

/* The texts of a `Texts`. `open_texts` sets an error if it gives 0, and releases the buffers then. */
typedef struct {
    Py_buffer data, bounds;
    Py_ssize_t count;
} Texts;
int open_texts(Texts *texts);
void close_texts(Texts *texts);

static inline Text text_at(const Texts *texts, Py_ssize_t number) {
    const int64_t *bounds = texts->bounds.buf;
    const uint8_t *data = texts->data.buf;
    return (Text){data + bounds[number], data + bounds[number + 1]};
}

PyObject *compile_exceptions(PyObject *module, PyObject *args);
PyObject *count_tokens(PyObject *module, PyObject *args);
PyObject *token_starts(PyObject *module, PyObject *args);
PyObject *judge(PyObject *module, PyObject *args);
PyObject *lines_with_identifiers(PyObject *module, PyObject *args);
PyObject *lines_with_mojibake(PyObject *module, PyObject *args);
PyObject *index_words(PyObject *module, PyObject *args);
PyObject *average_rows(PyObject *module, PyObject *args);
