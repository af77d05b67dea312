/* C4's rules, which remove lines and judge what is left. */
#include "rules.h"

enum { SAYS_LOREM_IPSUM = 1, SAYS_JAVASCRIPT = 2, SAYS_POLICY = 4 };

/* Whether `phrase` stands in a line, in any case, with its byte at `anchor` at `at`. */
static int stands_at(Text line, const uint8_t *at, const char *phrase, size_t anchor) {
    size_t size = strlen(phrase);
    if ((size_t)(at - line.start) < anchor || (size_t)(line.end - at) < size - anchor) return 0;
    for (at -= anchor; *phrase; at++, phrase++)
        if ((*phrase == ' ' ? *at : *at | 0x20) != *phrase) return 0;
    return 1;
}

/* Finds the phrases that C4 minds, each by a rare pair of its letters. */
static int phrases_in(Text line) {
    int found = 0;
    for (const uint8_t *at = line.start; at < line.end;) {
        Bytes first = load16(at) | 0x20, second = load16(at + 1) | 0x20;
        Bytes pairs =
            (Bytes)(((first == 'j') & (second == 'a')) | ((first == 'k') & (second == 'i')) |
                    ((first == 'c') & (second == 'y')) | (((first == 'p') | (first == 'm')) & (second == 's')));
        unsigned skipped = first_set(pairs);
        at += skipped;
        if (skipped == 16 || at >= line.end) continue;
        if (stands_at(line, at, "lorem ipsum", 7)) found |= SAYS_LOREM_IPSUM;
        if (stands_at(line, at, "javascript", 0)) found |= SAYS_JAVASCRIPT;
        if (stands_at(line, at, "terms of use", 3) || stands_at(line, at, "privacy policy", 5) ||
            stands_at(line, at, "cookie policy", 3) || stands_at(line, at, "uses cookies", 8) ||
            stands_at(line, at, "use of cookies", 10) || stands_at(line, at, "use cookies", 7))
            found |= SAYS_POLICY;
        at++;
    }
    return found;
}

/* Counts the fields between white space, up to `most`. */
static int count_fields(Text line, int most) {
    int count = 0;
    for (int is_in_field = 0; line.start < line.end && count < most;) {
        int is_solid = !(kind_of(read_character(&line.start)) & SPACE);
        count += is_solid && !is_in_field;
        is_in_field = is_solid;
    }
    return count;
}

static int has_long_field(Text line, int longest) {
    if (longest < 0 || size_of(line) <= (size_t)longest) return 0;
    for (int length = 0; line.start < line.end;) {
        length = kind_of(read_character(&line.start)) & SPACE ? 0 : length + 1;
        if (length > longest) return 1;
    }
    return 0;
}

/* The bytes of the citation mark that starts a text, or 0. The text starts with a square bracket. */
static size_t citation_size(Text text) {
    static const char *const notes[] = {"[edit]", "[citation needed]"};
    for (size_t note = 0; note < 2; note++)
        if (size_of(text) >= strlen(notes[note]) && !memcmp(text.start, notes[note], strlen(notes[note])))
            return strlen(notes[note]);
    const uint8_t *at = text.start + 1;
    while (at < text.end && kind_at(at) & DECIMAL) read_character(&at);
    return at < text.end && *at == ']' ? (size_t)(at + 1 - text.start) : 0;
}

/* Copies a line to `out`, perhaps without its citation marks, which it counts. */
static Text copied(Text line, uint8_t *out, int removes_citations, int64_t *citations) {
    uint8_t *end = out;
    while (line.start < line.end) {
        const uint8_t *bracket = removes_citations ? memchr(line.start, '[', size_of(line)) : NULL;
        size_t citation = bracket ? citation_size((Text){bracket, line.end}) : 0;
        size_t size = bracket ? (size_t)(bracket - line.start) + !citation : size_of(line);
        memcpy(end, line.start, size);
        end += size;
        line.start += size + citation;
        *citations += citation > 0;
    }
    return (Text){out, end};
}

static int has_end_mark(Text line) {
    uint8_t last = line.start < line.end ? line.end[-1] : 0;
    return last && strchr(".?!\"'", last) && !ends_with(line, "...");
}

/* A sentence starts at the first token after a terminal mark that is no punctuation. */
static size_t count_sentences(const uint8_t *flags, size_t count) {
    size_t sentences = 1;
    int has_ended = 0;
    for (size_t token = 0; token < count; token++) {
        int is_mark = (flags[token] & (ENDS_SENTENCE | IS_PUNCTUATION)) != 0;
        sentences += (size_t)(has_ended & !is_mark);
        has_ended = (has_ended & is_mark) | ((flags[token] & ENDS_SENTENCE) != 0);
    }
    return sentences;
}

/* The first token from `first` on that starts at a byte or after it. */
static size_t token_from(const Tokens *tokens, size_t first, size_t byte) {
    while (first + 8 < tokens->count && tokens->items[first + 8].start < byte) first += 8;
    while (tokens->items[first].start < byte) first++;
    return first;
}

enum { STAYS = -1, FAILS = -2 };

/* Tells why a line is removed, or else that it stays or that its whole text fails. `line` is its copy. */
static int fate_of(Trial *trial, Text original, Text line) {
    const Profile *profile = trial->profile;
    if (has_long_field(original, profile->longest_field)) return LONG_FIELD;
    if (profile->wants_end_mark && !has_end_mark(line)) return NO_END_MARK;
    if (count_fields(original, profile->least_fields) < profile->least_fields) return FEW_FIELDS;
    int phrases = phrases_in(line);
    if (phrases & SAYS_LOREM_IPSUM && !passes(trial, LOREM_IPSUM, 1)) return FAILS;
    if (phrases & SAYS_JAVASCRIPT && profile->removes_javascript) return JAVASCRIPT;
    if (memchr(line.start, '{', size_of(line)) && !passes(trial, CURLY_BRACKET, 1)) return FAILS;
    return phrases & SAYS_POLICY && profile->removes_policies ? POLICY : STAYS;
}

int passes_c4(Trial *trial, uint8_t *out) {
    const Tokens *tokens = &trial->tokens;
    if (!trial->profile->cleans_lines) return 1;
    if (!has_tokens(trial)) return 0;
    size_t sentences = 0, token_count = 0, last = 0;
    uint8_t *end = out;
    for (Text rest = trial->text; rest.start < rest.end;) {
        Text original = trimmed(take_any_line(&rest));
        int64_t citations = 0;
        Text line = copied(original, end, trial->profile->removes_citations, &citations);
        int fate = fate_of(trial, original, line);
        if (fate == FAILS) return 0;
        if (fate != STAYS) {
            trial->changes[fate] += size_of(original) > 0;
            continue;
        }
        trial->changes[CITATION] += citations;
        size_t first = token_from(tokens, last, (size_t)(original.start - trial->text.start));
        last = token_from(tokens, first, (size_t)(original.end - trial->text.start));
        if (citations && !has_memory(trial, split_words(line, trial->profile->exceptions, &trial->tokens_of_line)))
            return 0;
        size_t count = citations ? trial->tokens_of_line.count : last - first;
        sentences += count_sentences(citations ? trial->tokens_of_line.flags : tokens->flags + first, count);
        token_count += count;
        end += size_of(line);
        *end++ = '\n';
    }
    trial->text = trimmed((Text){out, end});
    trial->token_count = token_count;
    return passes(trial, FEW_SENTENCES, (double)sentences);
}
