/* Gopher's rules on repeated paragraphs, lines and n-grams. */
#include "rules.h"

typedef struct {
    size_t pieces, repeats, characters;
} Repeats;

static const uint8_t *next_feeds(Text text, size_t least) {
    for (const uint8_t *at = text.start; (at = memchr(at, '\n', (size_t)(text.end - at))); at++)
        if (least == 1 || (at + 1 < text.end && at[1] == '\n')) return at;
    return NULL;
}

/* Cuts a text at each run of `least` line feeds or more, and counts the pieces that came before. */
static Repeats count_repeats(Text text, size_t least, Seen *seen) {
    Repeats found = {0};
    for (const uint8_t *feeds = text.start; feeds; found.pieces++) {
        feeds = next_feeds(text, least);
        Text piece = {text.start, feeds ? feeds : text.end};
        if (was_seen(seen, hash_of(piece))) {
            found.repeats++;
            found.characters += count_characters(piece);
        }
        for (text.start = piece.end; text.start < text.end && *text.start == '\n';) text.start++;
    }
    return found;
}

static int passes_pieces(Trial *trial, int rule, Text text, size_t least, size_t characters) {
    Seen seen;
    if (!is_on(trial, rule, rule + 1)) return 1;
    if (!has_memory(trial, start_seen(&seen, &trial->table, count_byte(text, '\n') / least + 1))) return 0;
    Repeats found = count_repeats(text, least, &seen);
    return passes(trial, rule, share(found.repeats, found.pieces)) &&
           passes(trial, rule + 1, share(found.characters, characters));
}

/* The n-grams that may occur twice, in the text's order. An n-gram can only if both of its shorter ones do, so there
 * are far fewer of them with each n. */
typedef struct {
    uint64_t *keys;
    uint32_t *places; /* of their first tokens */
    uint32_t *firsts; /* the first gram here that is equal */
    uint32_t *counts; /* at such a first one */
    size_t count;
} Grams;

static int find_equals(Trial *trial, Grams *grams) {
    size_t slots = 64;
    while (slots < grams->count * (grams->count < 1 << 15 ? 8 : 2)) slots *= 2;
    if (!has_memory(trial, make_room(&trial->table, slots * sizeof(uint32_t)))) return 0;
    uint32_t *table = memset(trial->table.items, 0, slots * sizeof(uint32_t));
    const uint64_t *keys = grams->keys;
    memset(grams->counts, 0, grams->count * sizeof(uint32_t));
    for (uint32_t gram = 0; gram < grams->count; gram++) {
        size_t slot = keys[gram] & (slots - 1);
        uint32_t first;
        /* An empty slot counts as the gram's own, so the loop ends at once for a new gram and for a known one. */
        for (;; slot = (slot + 1) & (slots - 1)) {
            uint32_t held = table[slot];
            first = held + ((gram + 1) & -(uint32_t)!held) - 1;
            if (!UNLIKELY(keys[first] != keys[gram])) break;
        }
        table[slot] = first + 1;
        grams->firsts[gram] = first;
        grams->counts[first]++;
    }
    return 1;
}

/* Turns the grams of n tokens into those of one more. */
static void lengthen(Grams *grams, const Token *tokens, size_t n) {
    size_t kept = 0;
    for (size_t gram = 0; gram + 1 < grams->count; gram++) {
        uint32_t place = grams->places[gram];
        int are_repeated = (grams->counts[grams->firsts[gram]] > 1) & (grams->counts[grams->firsts[gram + 1]] > 1);
        int are_neighbours = grams->places[gram + 1] == place + 1;
        grams->keys[kept] = folded(grams->keys[gram], tokens[place + n].hash);
        grams->places[kept] = place;
        kept += (size_t)(are_repeated & are_neighbours);
    }
    grams->count = kept;
}

static size_t characters_of(const Token *tokens, size_t place, size_t n) {
    return tokens[place + n].characters_before - tokens[place].characters_before;
}

/* The characters in all occurrences of the commonest n-gram, with a space between its tokens. */
static size_t top_characters(const Grams *grams, const Token *tokens, size_t n) {
    size_t most = 1, place = 0;
    for (size_t gram = 0; gram < grams->count; gram++) {
        if (UNLIKELY(grams->counts[gram] > most)) {
            most = grams->counts[gram];
            place = grams->places[gram];
        }
    }
    return most * (characters_of(tokens, place, n) + n - 1);
}

/* The characters of the n-grams that a walk from left to right meets again. It jumps over each that it meets again. */
static size_t repeated_characters(const Grams *grams, const Token *tokens, size_t n, uint8_t *was_met) {
    size_t total = 0, next = 0;
    memset(was_met, 0, grams->count);
    for (size_t gram = 0; gram < grams->count; gram++) {
        size_t place = grams->places[gram];
        if (place < next) continue;
        if (was_met[grams->firsts[gram]]) {
            total += characters_of(tokens, place, n);
            next = place + n;
        }
        was_met[grams->firsts[gram]] = 1;
    }
    return total;
}

static int passes_grams(Trial *trial, size_t characters) {
    const Token *tokens = trial->tokens.items;
    size_t count = trial->tokens.count;
    if (!has_memory(trial, make_room(&trial->grams, 20 * count + 8))) return 0;
    uint32_t *numbers = (uint32_t *)((uint64_t *)trial->grams.items + count);
    Grams grams = {trial->grams.items, numbers, numbers + count, numbers + 2 * count, count ? count - 1 : 0};
    for (uint32_t place = 0; place < grams.count; place++) {
        grams.keys[place] = folded(tokens[place].hash, tokens[place + 1].hash);
        grams.places[place] = place;
    }
    for (size_t n = 2; n <= 10; n++) {
        if (!find_equals(trial, &grams)) return 0;
        size_t found = n > count ? 0
                       : n < 5   ? top_characters(&grams, tokens, n)
                                 : repeated_characters(&grams, tokens, n, trial->table.items);
        if (!passes(trial, TOP_2_GRAM + (int)n - 2, share(found, characters))) return 0;
        lengthen(&grams, tokens, n);
    }
    return 1;
}

int passes_repetition(Trial *trial) {
    if (!is_on(trial, DUP_PARAGRAPHS, FEW_WORDS - 1)) return 1;
    size_t characters = count_characters(trial->text);
    if (!passes_pieces(trial, DUP_PARAGRAPHS, trimmed(trial->text), 2, characters)) return 0;
    if (!passes_pieces(trial, DUP_LINES, trial->text, 1, characters)) return 0;
    return !is_on(trial, TOP_2_GRAM, FEW_WORDS - 1) || (has_tokens(trial) && passes_grams(trial, characters));
}
