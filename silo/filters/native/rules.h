/* The rules of quality. quality/rules.py lists them in the same order. */
#pragma once

#include "filters.h"

#include <math.h>

enum {
    DUP_PARAGRAPHS,
    DUP_PARAGRAPH_CHARACTERS,
    DUP_LINES,
    DUP_LINE_CHARACTERS,
    TOP_2_GRAM, /* and those of 3 and 4 tokens */
    DUP_5_GRAMS = TOP_2_GRAM + 3, /* and those of up to 10 */
    FEW_WORDS = DUP_5_GRAMS + 6,
    MANY_WORDS,
    SHORT_WORDS,
    LONG_WORDS,
    HASHES,
    ELLIPSES,
    BULLET_LINES,
    ELLIPSIS_LINES,
    FEW_LETTERS,
    FEW_STOP_WORDS,
    LOREM_IPSUM,
    CURLY_BRACKET,
    FEW_SENTENCES,
    FEW_ENDED_LINES,
    SHORT_LINES,
    REPEATED_CHARACTERS,
    MANY_LINES,
    RULES,
    /* The other outcomes. */
    EMPTY = RULES,
    PASSED,
    NO_MEMORY,
};

/* Why C4 removes a line, and last what it removes from one. */
enum { LONG_FIELD, NO_END_MARK, FEW_FIELDS, JAVASCRIPT, POLICY, CITATION, LINE_CHANGES };

/* How the texts of one language are judged. */
typedef struct {
    const double *limits; /* NaN for a rule that is off */
    const uint8_t *are_upper;
    const Exceptions *exceptions;
    Text stop_words; /* one on each line */
    int short_line;
    int cleans_lines; /* C4's settings follow. */
    int longest_field, least_fields, wants_end_mark, removes_citations, removes_javascript, removes_policies;
} Profile;

/* One text on its way through the rules, and the memory that serves them all. */
typedef struct {
    const Profile *profile;
    Text text;
    double *measures;
    int outcome;
    int is_split;
    size_t token_count; /* of `text`, which C4 changes while `tokens` stay those of the first */
    int64_t changes[LINE_CHANGES];
    Tokens tokens, tokens_of_line;
    Room table, grams;
} Trial;

static inline int is_on(const Trial *trial, int first, int last) {
    for (int rule = first; rule <= last; rule++)
        if (!isnan(trial->profile->limits[rule])) return 1;
    return 0;
}

/* Notes a rule's measure, and tells whether the text passes. */
static inline int passes(Trial *trial, int rule, double measure) {
    double limit = trial->profile->limits[rule];
    trial->measures[rule] = measure;
    if (trial->profile->are_upper[rule] ? measure > limit : measure < limit) trial->outcome = rule;
    return trial->outcome == PASSED;
}

static inline double share(size_t part, size_t whole) { return whole ? (double)part / (double)whole : 0; }

static inline int has_memory(Trial *trial, int had_it) {
    if (!had_it) trial->outcome = NO_MEMORY;
    return had_it;
}

/* Splits the text, unless an earlier rule has. */
static inline int has_tokens(Trial *trial) {
    if (trial->is_split) return 1;
    trial->is_split = has_memory(trial, split_words(trial->text, trial->profile->exceptions, &trial->tokens));
    trial->token_count = trial->tokens.count;
    return trial->is_split;
}

/* Each tells whether the text passes. */
int passes_repetition(Trial *trial);
int passes_gopher_quality(Trial *trial);
int passes_c4(Trial *trial, uint8_t *out); /* The text is then what it has written to `out`. */
int passes_fineweb_quality(Trial *trial);
