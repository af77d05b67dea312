/* Gopher's rules on words and symbols, and FineWeb's on lines. */
#include "rules.h"

static size_t count_ellipses(Text text) {
    size_t count = 0;
    for (const uint8_t *at = text.start; at + 3 <= text.end;) {
        Bytes first = load16(at), third = load16(at + 2);
        unsigned skipped = first_set((Bytes)(((first == '.') & (third == '.')) | ((first == 0xE2) & (third == 0xA6))));
        at += skipped;
        if (skipped == 16 || at + 3 > text.end) continue;
        int is_one = !memcmp(at, "...", 3) || !memcmp(at, "…", 3);
        count += (size_t)is_one;
        at += is_one ? 3 : 1;
    }
    return count;
}

static int has_token(const Tokens *tokens, uint64_t hash) {
    for (size_t token = 0; token < tokens->count; token++)
        if (tokens->items[token].hash == hash) return 1;
    return 0;
}

/* Counts the different stop words in a text. One of a script without spaces is sought anywhere, and not as a token. */
static size_t count_stop_words(const Trial *trial) {
    size_t count = 0;
    for (Text rest = trial->profile->stop_words; rest.start < rest.end;) {
        Text word = take_line(&rest);
        if (kind_at(word.start) & (SYLLABLE | UNSPACED))
            count += memmem(trial->text.start, size_of(trial->text), word.start, size_of(word)) != NULL;
        else count += (size_t)has_token(&trial->tokens, hash_of(word));
    }
    return count;
}

static int passes_line_marks(Trial *trial) {
    size_t lines = 0, bullets = 0, ellipses = 0;
    for (Text rest = trial->text; rest.start < rest.end; lines++) {
        Text line = trimmed(take_any_line(&rest));
        uint32_t first = line.start < line.end ? character_at(line.start) : 0;
        bullets += first == '-' || first == 0x2022;
        ellipses += ends_with(line, "...") || ends_with(line, "…");
    }
    return passes(trial, BULLET_LINES, share(bullets, lines)) && passes(trial, ELLIPSIS_LINES, share(ellipses, lines));
}

int passes_gopher_quality(Trial *trial) {
    if (!is_on(trial, FEW_WORDS, FEW_STOP_WORDS)) return 1;
    if (!has_tokens(trial)) return 0;
    const Tokens *tokens = &trial->tokens;
    size_t words = 0, characters = 0, with_letters = 0;
    for (size_t token = 0; token < tokens->count; token++) {
        size_t is_word = tokens->flags[token] & IS_WORD;
        words += is_word;
        characters += is_word * (tokens->items[token + 1].characters_before - tokens->items[token].characters_before);
        with_letters += (tokens->flags[token] & HAS_LETTER) != 0;
    }
    return passes(trial, FEW_WORDS, (double)words) && passes(trial, MANY_WORDS, (double)words) &&
           passes(trial, SHORT_WORDS, share(characters, words)) &&
           passes(trial, LONG_WORDS, share(characters, words)) &&
           passes(trial, HASHES, share(count_byte(trial->text, '#'), tokens->count)) &&
           passes(trial, ELLIPSES, share(count_ellipses(trial->text), tokens->count)) && passes_line_marks(trial) &&
           passes(trial, FEW_LETTERS, share(with_letters, tokens->count)) &&
           passes(trial, FEW_STOP_WORDS, (double)count_stop_words(trial));
}

int passes_fineweb_quality(Trial *trial) {
    Seen seen;
    if (!is_on(trial, FEW_ENDED_LINES, MANY_LINES)) return 1;
    size_t feeds = count_byte(trial->text, '\n'), most_short = (size_t)trial->profile->short_line;
    size_t lines = 0, ended = 0, short_lines = 0, repeated = 0;
    if (!has_memory(trial, start_seen(&seen, &trial->table, feeds + 1))) return 0;
    for (Text rest = trial->text; rest.start < rest.end;) {
        Text line = take_line(&rest);
        if (!size_of(trimmed(line))) continue;
        lines++;
        ended += (kind_at(previous_character(line.end)) & TERMINAL) != 0;
        short_lines += size_of(line) <= 4 * most_short && count_characters(line) <= most_short;
        if (was_seen(&seen, hash_of(line))) repeated += count_characters(line);
    }
    if (!lines) trial->outcome = EMPTY;
    return lines && passes(trial, FEW_ENDED_LINES, share(ended, lines)) &&
           passes(trial, SHORT_LINES, share(short_lines, lines)) &&
           passes(trial, REPEATED_CHARACTERS, share(repeated, count_characters(trial->text) - feeds)) &&
           has_tokens(trial) && passes(trial, MANY_LINES, share(feeds, trial->token_count));
}
