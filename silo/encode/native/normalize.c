/* The normalizer's steps, but for Unicode's normal forms and SentencePiece's map. */
#include "kernel.h"

/* ---- Steps that look at one character at a time. `flags` are the properties that they act on. ---- */

static void rewrite_character(Kernel *kernel, uint32_t flags, uint32_t code, const uint32_t *origin, Draft *draft) {
    uint32_t found = properties(code) & flags, codes[LONGEST_MAPPING] = {found & BERT_BLANK ? ' ' : code};
    if (found & (BERT_CONTROL | NONSPACING | ACCENT)) return;
    unsigned count = found & HAS_LOWERCASE ? lowercase_of(code, codes) : 1;
    if (found & BERT_HAN) add_character(kernel, draft, ' ', origin);
    for (unsigned n = 0; n < count; n++) add_character(kernel, draft, codes[n], origin);
    if (found & BERT_HAN) add_character(kernel, draft, ' ', origin);
}

/* ASCII capitals are lowered afterwards, all at once. */
static int has_flags(const Normalizer *step, uint32_t code) {
    return (properties(code) & step->flags) != 0 && !(code >= 'A' && code <= 'Z');
}

static void lowercase_ascii(uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t group = load8(bytes + at);
        group |= (at_least(group, 'A') ^ at_least(group, 'Z' + 1)) >> 2;
        memcpy(bytes + at, &group, 8);
    }
}

static Text map_characters(Kernel *kernel, const Normalizer *step, Text text, Draft *draft) {
    const uint8_t *at = text.bytes, *end = at + text.size;
    while (at < end) {
        const uint8_t *odd = next_suspect(step->suspects, at, end);
        if (odd == end && at == text.bytes && !(step->flags & HAS_LOWERCASE)) return text;
        if (at < odd) copy_to_draft(kernel, draft, text, at, odd);
        if ((at = odd) < end) rewrite_character(kernel, step->flags, read_character(&at), origin_at(text, odd), draft);
    }
    if (step->flags & HAS_LOWERCASE) lowercase_ascii(draft->bytes.data, draft->bytes.used);
    return finish_draft(kernel, draft);
}

/* ---- The others ---- */

enum { LEFT = 1, RIGHT = 2, ONLY_SPACES = 4, RUNS = 1, AT_START = 2 };

static Text strip(Kernel *kernel, const Normalizer *step, Text text, Draft *draft) {
    (void)kernel, (void)draft;
    const uint8_t *start = text.bytes, *end = start + text.size;
    unsigned classes = step->flags & ONLY_SPACES ? 1 << SPACE : WHITE_SPACE;
    if (step->flags & LEFT) start = skip_classes(start, end, classes);
    if (step->flags & RIGHT) end = skip_classes_back(start, end, classes);
    return part_of(text, start, end);
}

static Text prepend(Kernel *kernel, const Normalizer *step, Text text, Draft *draft) {
    add_to_draft(kernel, draft, step->content.bytes, step->content.size, text.origins);
    copy_to_draft(kernel, draft, text, text.bytes, text.bytes + text.size);
    return finish_draft(kernel, draft);
}

/* With RUNS, a match goes on for as long as the pattern's last byte repeats. */
static Text replace(Kernel *kernel, const Normalizer *step, Text text, Draft *draft) {
    const uint8_t *at = text.bytes, *end = at + text.size, *match;
    const uint8_t *last = step->flags & AT_START && text.size > step->pattern.size ? at + step->pattern.size : end;
    while (at < last && (match = memmem(at, (size_t)(last - at), step->pattern.bytes, step->pattern.size))) {
        copy_to_draft(kernel, draft, text, at, match);
        for (at = match + step->pattern.size; step->flags & RUNS && at < end && *at == at[-1];) at++;
        add_to_draft(kernel, draft, step->content.bytes, step->content.size, origin_at(text, at - 1));
    }
    if (at == text.bytes) return text;
    copy_to_draft(kernel, draft, text, at, end);
    return finish_draft(kernel, draft);
}

/* \s{2,}|[\n\r\t] */
static Text replace_white_space(Kernel *kernel, const Normalizer *step, Text text, Draft *draft) {
    const uint8_t *copied = text.bytes, *end = copied + text.size;
    for (const uint8_t *at = copied, *next; at < end; at = next) {
        next = at;
        if (!is_among(read_character(&next), WHITE_SPACE)) continue;
        const uint8_t *stop = skip_classes(next, end, WHITE_SPACE);
        if (stop == next && *at != '\n' && *at != '\r' && *at != '\t') continue;
        copy_to_draft(kernel, draft, text, copied, at);
        add_to_draft(kernel, draft, step->content.bytes, step->content.size, origin_at(text, stop - 1));
        copied = next = stop;
    }
    if (copied == text.bytes) return text;
    copy_to_draft(kernel, draft, text, copied, end);
    return finish_draft(kernel, draft);
}

static const struct {
    const char *kind;
    Normalizer step;
} kinds[] = {
    {"clean", {map_characters, has_flags, BERT_CONTROL | BERT_BLANK}},
    {"space_han", {map_characters, has_flags, BERT_HAN}},
    {"drop_nonspacing", {map_characters, has_flags, NONSPACING}},
    {"drop_accents", {map_characters, has_flags, ACCENT}},
    {"lowercase", {map_characters, has_flags, HAS_LOWERCASE}},
    {"NFD", {normalize_form, form_may_change, 0}},
    {"NFC", {normalize_form, form_may_change, COMPOSES}},
    {"NFKD", {normalize_form, form_may_change, COMPATIBLY}},
    {"NFKC", {normalize_form, form_may_change, COMPOSES | COMPATIBLY}},
    {"charsmap", {apply_charsmap, charsmap_may_change}},
    {"strip_left", {strip, NULL, LEFT}},
    {"strip_right", {strip, NULL, RIGHT}},
    {"strip_spaces", {strip, NULL, LEFT | RIGHT | ONLY_SPACES}},
    {"prepend", {prepend}},
    {"replace", {replace}},
    {"replace_runs", {replace, NULL, RUNS}},
    {"replace_at_start", {replace, NULL, AT_START}},
    {"replace_white_space", {replace_white_space}},
};

/* Returns 0 for a step that it cannot take. */
int add_normalizer(Kernel *kernel, const char *kind, Text pattern, Text content) {
    for (size_t n = 0; n < sizeof kinds / sizeof *kinds && kernel->normalizer_count < MOST_STEPS; n++) {
        if (strcmp(kinds[n].kind, kind)) continue;
        Normalizer step = kinds[n].step, *next = kernel->normalizers + kernel->normalizer_count;
        if (step.apply == replace && !pattern.size) return 0;
        step.pattern = pattern, step.content = content;
        /* Steps for single characters share a pass if they come in the order of their flags. */
        if (kernel->normalizer_count && step.apply == map_characters && next[-1].apply == map_characters &&
            next[-1].flags < (step.flags & -step.flags))
            next[-1].flags |= step.flags;
        else *next = step, kernel->normalizer_count++;
        return 1;
    }
    return 0;
}

Text normalize(Kernel *kernel, Text text) {
    int turn = 0;
    for (size_t n = 0; n < kernel->normalizer_count && text.size; n++) {
        Draft *draft = &kernel->normalized[turn];
        start_draft(draft);
        text = kernel->normalizers[n].apply(kernel, &kernel->normalizers[n], text, draft);
        turn ^= text.bytes == draft->bytes.data;
    }
    return text;
}
