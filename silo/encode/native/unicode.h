/* What tokenizers 0.23 knows of each character. */
#pragma once

#include "../../native/utf8.h"

/* The classes that patterns and cuts tell apart. cut_rules.py lists them in the same order. */
enum {
    EDGE, /* beyond either end of a text */
    SPACE,
    LINE_END,
    BLANK, /* any other white space */
    UPPER,
    LOWER,
    CASELESS,
    MARK,
    NUMBER,
    APOSTROPHE,
    SLASH,
    ASCII_PUNCTUATION,
    PUNCTUATION,
    SYMBOL,
    METASPACE,
    OTHER,
    CLASSES
};

/* Sets of classes. */
enum {
    WHITE_SPACE = 1 << SPACE | 1 << LINE_END | 1 << BLANK,
    LETTERS = 1 << UPPER | 1 << LOWER | 1 << CASELESS,
    ASCII_SIGNS = 1 << APOSTROPHE | 1 << SLASH | 1 << ASCII_PUNCTUATION,
    SIGNS = ASCII_SIGNS | 1 << PUNCTUATION | 1 << SYMBOL | 1 << METASPACE,
};

/* A character's properties are its class, its class in grapheme clusters, these flags and its combining class. */
enum {
    G_CONTROL = 1 << 4,
    G_JOINER = 2 << 4,
    G_LINKER = 3 << 4,
    G_EXTEND = 4 << 4,
    G_NON_JOINER = 5 << 4,
    G_SPACING_MARK = 6 << 4,
    G_PREPEND = 7 << 4,
    G_CONSONANT = 8 << 4,
    G_PICTOGRAPH = 9 << 4,
    G_HANGUL_L = 10 << 4,
    G_HANGUL_V = 11 << 4,
    G_HANGUL_T = 12 << 4,
    G_HANGUL_LV = 13 << 4,
    G_HANGUL_LVT = 14 << 4,
    GRAPHEME_CLASS = 15 << 4,

    NUMERIC = 1 << 8, /* for the Digits step, which knows a later Unicode than patterns do */
    WORD = 1 << 9,
    BERT_CONTROL = 1 << 10,
    BERT_BLANK = 1 << 11,
    BERT_HAN = 1 << 12,
    BERT_PUNCTUATION = 1 << 13,
    NONSPACING = 1 << 14,
    ACCENT = 1 << 15,
    HAS_LOWERCASE = 1 << 16,
    CANONICAL = 1 << 17, /* NFD changes it */
    COMPATIBLE = 1 << 18, /* NFKD changes it otherwise */
    UNSTABLE = 1 << 19, /* NFC may change it, move it or join it to what comes before */
    HAN = 1 << 20, /* \p{Han} */
    DECIMAL = 1 << 21, /* \d */
    JOINS_DIGITS = 1 << 22, /* there is no \b between a digit and it */
};
#define COMBINING(value) ((uint32_t)(value) << 24)

enum { LONGEST_MAPPING = 18 };

extern uint32_t basic_plane[0x10000];
void load_unicode(void);
uint32_t astral_properties(uint32_t code);

static inline uint32_t properties(uint32_t code) {
    return code < 0x10000 ? basic_plane[code] : astral_properties(code);
}
static inline unsigned class_of(uint32_t code) { return properties(code) & 15; }
static inline unsigned combining_class(uint32_t code) { return properties(code) >> 24; }
static inline int is_among(uint32_t code, unsigned classes) { return classes >> class_of(code) & 1; }

/* These write at most LONGEST_MAPPING codes, and return their number. */
unsigned lowercase_of(uint32_t code, uint32_t *out);
unsigned decomposition_of(uint32_t code, int compatibly, uint32_t *out);

/* 0 if the two do not compose. */
uint32_t composition_of(uint32_t first, uint32_t second);

/* The end of the run of characters of these classes that starts at `at`. */
static inline const uint8_t *skip_classes(const uint8_t *at, const uint8_t *end, unsigned classes) {
    for (const uint8_t *next = at; at < end && is_among(read_character(&next), classes);) at = next;
    return at;
}

/* The start of the run that ends at `at`. */
static inline const uint8_t *skip_classes_back(const uint8_t *start, const uint8_t *at, unsigned classes) {
    while (at > start && is_among(character_at(previous_character(at)), classes)) at = previous_character(at);
    return at;
}
