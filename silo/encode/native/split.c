/* The pre-tokenizer's steps. Each known pattern is matched by hand, in linear time; patterns.py spells them out. */
#include "kernel.h"

typedef const uint8_t *Cursor;

enum { MARKS_ARE_LETTERS = 1, CONTRACTIONS = 2, AT_METASPACE = 4, IN_GROUPS = 8, BYTEWISE = 16, IN_RUNS = 32 };
enum {
    NOT_WORD_OR_SPACE = SIGNS | 1 << MARK | 1 << OTHER, /* [^\s\p{L}\p{N}] */
    WORD_LEADS = NOT_WORD_OR_SPACE | 1 << SPACE | 1 << BLANK, /* [^\r\n\p{L}\p{N}] */
    EITHER_CASE = 1 << CASELESS | 1 << MARK,
};

static inline int starts_with(Cursor at, Cursor end, unsigned classes) {
    return at < end && is_among(character_at(at), classes);
}

static inline Cursor after_character(Cursor at) { return read_character(&at), at; }

/* ---- Parts of patterns. Each returns `at` if it does not match. ---- */

/* 's|'t|'re|'ve|'m|'ll|'d */
static Cursor contraction(Cursor at, Cursor end, int in_any_case) {
    if (end - at < 2 || *at != '\'') return at;
    int fold = in_any_case ? 0x20 : 0, first = at[1] | fold, second = end - at > 2 ? at[2] | fold : 0;
    if (first == 's' || first == 't' || first == 'm' || first == 'd') return at + 2;
    if (((first == 'r' || first == 'v') && second == 'e') || (first == 'l' && second == 'l')) return at + 3;
    return in_any_case && character_at(at + 1) == 0x17F ? at + 3 : at; /* the long s */
}

/* One optional character of `leads`, then a run of `classes`. */
static inline Cursor led_run(Cursor at, Cursor end, unsigned leads, unsigned classes) {
    Cursor second = after_character(at);
    int is_led = starts_with(at, end, leads) && starts_with(second, end, classes);
    return skip_classes(is_led ? second : at, end, classes);
}

/* \p{N}{1,most} */
static Cursor digits(const Splitter *step, Cursor at, Cursor end) {
    for (unsigned n = 0; n < step->most_digits && starts_with(at, end, 1 << NUMBER); n++) at = after_character(at);
    return at;
}

/* An optional space, a run of `signs`, and any run of `tail`. */
static Cursor signs_and_tail(Cursor at, Cursor end, unsigned signs, unsigned tail) {
    Cursor stop = led_run(at, end, 1 << SPACE, signs);
    return stop > at ? skip_classes(stop, end, tail) : at;
}

/* \s+(?!\S)|\s+ and, with `by_lines`, \s*[\r\n]+ before them. */
static Cursor white_space(Cursor at, Cursor end, int by_lines) {
    Cursor stop = skip_classes(at, end, WHITE_SPACE);
    for (Cursor last = stop; by_lines && last > at; last--)
        if (last[-1] == '\n' || last[-1] == '\r') return last;
    return stop > at && stop < end && previous_character(stop) > at ? previous_character(stop) : stop;
}

/* The end of a run of characters of these classes, none of which has a property in `excluded`. */
static inline Cursor skip_but(Cursor at, Cursor end, unsigned classes, uint32_t excluded) {
    for (Cursor next = at; at < end; at = next) {
        uint32_t found = properties(read_character(&next));
        if (!(classes >> (found & 15) & 1) || found & excluded) break;
    }
    return at;
}

/* Any capitals, then small letters. Letters without case count as either, so the first run may have to give some back.
 */
static inline Cursor ending_in_small_letters(Cursor at, Cursor end, uint32_t excluded) {
    Cursor capitals = skip_but(at, end, 1 << UPPER | EITHER_CASE, excluded);
    Cursor stop = skip_but(capitals, end, 1 << LOWER | EITHER_CASE, excluded);
    return stop > capitals ? stop : skip_classes_back(at, capitals, 1 << UPPER);
}

static inline Cursor cased_word(Cursor at, Cursor end, uint32_t excluded) {
    Cursor first = starts_with(at, end, WORD_LEADS) ? after_character(at) : at, stop;
    if ((stop = ending_in_small_letters(first, end, excluded)) > first) return stop;
    if (first > at && starts_with(at, end, 1 << MARK)) return first; /* The mark is a word by itself. */
    return (stop = skip_classes(first, end, 1 << UPPER)) > first ? stop : at;
}

/* A run of characters that are not white space, and whose `mask` of properties is `wanted`. */
static Cursor solid_run(Cursor at, Cursor end, uint32_t mask, uint32_t wanted) {
    for (Cursor next = at; at < end; at = next) {
        uint32_t found = properties(read_character(&next));
        if ((found & mask) != wanted || WHITE_SPACE >> (found & 15) & 1) break;
    }
    return at;
}

/* ---- Whole patterns ---- */

static Cursor match_gpt2(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    Cursor stop;
    if ((stop = contraction(at, end, 0)) > at) return stop;
    if ((stop = led_run(at, end, 1 << SPACE, LETTERS)) > at) return stop;
    if ((stop = led_run(at, end, 1 << SPACE, 1 << NUMBER)) > at) return stop;
    if ((stop = led_run(at, end, 1 << SPACE, NOT_WORD_OR_SPACE)) > at) return stop;
    return white_space(at, end, 0);
}

static Cursor match_cl100k(const Splitter *step, Cursor at, Cursor end) {
    unsigned marks = step->flags & MARKS_ARE_LETTERS ? 1 << MARK : 0;
    Cursor stop;
    if ((stop = contraction(at, end, 1)) > at) return stop;
    if ((stop = led_run(at, end, WORD_LEADS, LETTERS | marks)) > at) return stop;
    if ((stop = digits(step, at, end)) > at) return stop;
    if ((stop = signs_and_tail(at, end, NOT_WORD_OR_SPACE & ~marks, 1 << LINE_END)) > at) return stop;
    return white_space(at, end, 1);
}

static Cursor match_o200k(const Splitter *step, Cursor at, Cursor end) {
    Cursor stop;
    if ((stop = cased_word(at, end, 0)) > at) return step->flags & CONTRACTIONS ? contraction(stop, end, 1) : stop;
    if ((stop = digits(step, at, end)) > at) return stop;
    if ((stop = signs_and_tail(at, end, NOT_WORD_OR_SPACE, 1 << LINE_END | 1 << SLASH)) > at) return stop;
    return white_space(at, end, 1);
}

static Cursor match_kimi(const Splitter *step, Cursor at, Cursor end) {
    Cursor stop;
    if ((stop = solid_run(at, end, HAN, HAN)) > at) return stop;
    if ((stop = cased_word(at, end, HAN)) > at) return contraction(stop, end, 1);
    if ((stop = digits(step, at, end)) > at) return stop;
    if ((stop = signs_and_tail(at, end, NOT_WORD_OR_SPACE, 1 << LINE_END)) > at) return stop;
    return white_space(at, end, 1);
}

static Cursor match_deepseek(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    Cursor stop = at + 1;
    if (starts_with(at, end, ASCII_SIGNS)) {
        while (stop < end && (unsigned)(*stop | 0x20) - 'a' < 26) stop++;
        if (stop > at + 1) return stop;
    }
    if ((stop = led_run(at, end, ~(1u << LINE_END | LETTERS | SIGNS), LETTERS | 1 << MARK)) > at) return stop;
    if ((stop = signs_and_tail(at, end, SIGNS, 1 << LINE_END)) > at) return stop;
    return white_space(at, end, 1);
}

static Cursor match_han_and_kana(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    for (Cursor next = at; at < end; at = next) {
        uint32_t code = read_character(&next);
        if ((code < 0x4E00 || code > 0x9FA5) && (code < 0x3040 || code > 0x30FF)) break;
    }
    return at;
}

static Cursor match_numeric(const Splitter *step, Cursor at, Cursor end) {
    return solid_run(at, step->most_digits == 1 ? after_character(at) : end, NUMERIC, NUMERIC);
}

static Cursor match_solid(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    return solid_run(at, end, 0, 0);
}

/* \w+|[^\w\s]+ */
static Cursor match_words_or_signs(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    return solid_run(at, end, WORD, properties(character_at(at)) & WORD);
}

static Cursor match_bert(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    return properties(character_at(at)) & BERT_PUNCTUATION ? after_character(at)
                                                           : solid_run(at, end, BERT_PUNCTUATION, 0);
}

static Cursor match_punctuation(const Splitter *step, Cursor at, Cursor end) {
    return solid_run(at, step->flags & IN_RUNS ? end : after_character(at), BERT_PUNCTUATION, BERT_PUNCTUATION);
}

static Cursor match_decimals(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    return solid_run(at, end, DECIMAL, DECIMAL);
}

/* ---- After ByteLevel, a step sees each byte as a character. These six are then ², ³, ¹, ¼, ½ and ¾. ---- */

static inline int is_digit(uint8_t byte) { return (unsigned)byte - '0' < 10; }

static inline int looks_numeric(uint8_t byte) {
    return is_digit(byte) || byte == 0xB2 || byte == 0xB3 || byte == 0xB9 || (byte >= 0xBC && byte <= 0xBE);
}

static Cursor match_numeric_bytes(const Splitter *step, Cursor at, Cursor end) {
    if (step->most_digits == 1) end = at + 1;
    while (at < end && looks_numeric(*at)) at++;
    return at;
}

static Cursor match_three_digits(const Splitter *step, Cursor at, Cursor end) {
    (void)step;
    return end - at >= 3 && is_digit(at[0]) && is_digit(at[1]) && is_digit(at[2]) ? at + 3 : at;
}

static const struct {
    const char *kind;
    Splitter step;
} kinds[] = {
    {"gpt2", {match_gpt2}},
    {"cl100k", {match_cl100k}},
    {"cl100k_with_marks", {match_cl100k, .flags = MARKS_ARE_LETTERS}},
    {"o200k", {match_o200k, .flags = CONTRACTIONS}},
    {"o200k_without_contractions", {match_o200k}},
    {"kimi", {match_kimi}},
    {"deepseek", {match_deepseek}},
    {"han_and_kana", {match_han_and_kana}},
    {"digits", {digits}},
    {"numeric", {match_numeric}},
    {"thousands", {match_decimals, .flags = IN_GROUPS}},
    {"numeric_bytes", {match_numeric_bytes, .flags = BYTEWISE}},
    {"three_digits", {match_three_digits, .flags = BYTEWISE}},
    {"punctuation", {match_punctuation}},
    {"punctuation_runs", {match_punctuation, .flags = IN_RUNS}},
    {"solid", {match_solid}},
    {"words_or_signs", {match_words_or_signs}},
    {"bert", {match_bert}},
    {"metaspace", {NULL, .flags = AT_METASPACE}},
    {"unsplit_metaspace", {NULL}},
};

/* Returns 0 for a step that it cannot take. */
int add_splitter(Kernel *kernel, const char *kind, unsigned most_digits, int keeps_gaps) {
    for (size_t n = 0; n < sizeof kinds / sizeof *kinds && kernel->splitter_count < MOST_STEPS; n++) {
        if (strcmp(kinds[n].kind, kind)) continue;
        Splitter *step = &kernel->splitters[kernel->splitter_count++];
        *step = kinds[n].step, step->most_digits = most_digits, step->keeps_gaps = keeps_gaps;
        return 1;
    }
    return 0;
}

/* ---- Applying the steps ---- */

static void mark_spaces(Kernel *kernel, size_t step, Text text) {
    Draft *draft = &kernel->marked;
    Cursor at = text.bytes, end = at + text.size;
    int splits = kernel->splitters[step].flags & AT_METASPACE;
    while (at < end) {
        uint32_t first = character_at(at);
        start_draft(draft);
        if (kernel->prefix == PREFIX_PIECES && first != ' ' && first != kernel->metaspace)
            add_character(kernel, draft, kernel->metaspace, origin_at(text, at));
        do {
            Cursor start = at;
            if (*at == ' ') add_character(kernel, draft, kernel->metaspace, origin_at(text, at)), start++;
            for (at = after_character(at); at < end && *at != ' ' && character_at(at) != kernel->metaspace;)
                at = after_character(at);
            copy_to_draft(kernel, draft, text, start, at);
        } while (at < end && !splits);
        split(kernel, step + 1, finish_draft(kernel, draft));
    }
}

/* Passes on a run of digits in groups of three, counted from its end. */
static void split_thousands(Kernel *kernel, size_t step, Text text, Cursor at, Cursor end) {
    size_t left = 0;
    for (Cursor byte = at; byte < end; byte++) left += !is_continuation(*byte);
    for (Cursor stop = at; at < end; at = stop) {
        do stop = after_character(stop);
        while (--left % 3);
        split(kernel, step, part_of(text, at, stop));
    }
}

/* Passes a text that is not empty through the steps from `step` on, and each piece to the model. */
void split(Kernel *kernel, size_t step, Text text) {
    const Splitter *splitter = &kernel->splitters[step];
    if (step == kernel->splitter_count) {
        note_progress(kernel, text.size);
        kernel->piece = text;
        kernel->model.encode(kernel, text);
        return;
    }
    if (!splitter->match) {
        mark_spaces(kernel, step, text);
        return;
    }
    Cursor at = text.bytes, end = at + text.size, gap = at;
    while (at < end) {
        Cursor stop = splitter->match(splitter, at, end);
        if (stop == at) {
            at = splitter->flags & BYTEWISE ? at + 1 : after_character(at);
            continue;
        }
        if (splitter->flags & IN_GROUPS && stop < end && properties(character_at(stop)) & JOINS_DIGITS) {
            at = stop; /* Digits are grouped only at the end of a word. */
            continue;
        }
        if (gap < at && splitter->keeps_gaps) split(kernel, step + 1, part_of(text, gap, at));
        if (splitter->flags & IN_GROUPS) split_thousands(kernel, step + 1, text, at, stop);
        else split(kernel, step + 1, part_of(text, at, stop));
        gap = at = stop;
    }
    if (gap < end && splitter->keeps_gaps) split(kernel, step + 1, part_of(text, gap, end));
}
