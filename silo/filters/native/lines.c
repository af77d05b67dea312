/* Lines, counts and sets, as several rules need them. */
#include "filters.h"

/* Counts the bytes that have `wanted` in the bits of `mask`. */
static size_t count_masked(Text text, uint8_t mask, uint8_t wanted) {
    size_t count = 0;
    while (size_of(text) >= 16) {
        Bytes sums = {0};
        for (int round = 0; round < 255 && size_of(text) >= 16; round++, text.start += 16)
            sums -= (Bytes)((load16(text.start) & mask) == wanted);
        for (int lane = 0; lane < 16; lane++) count += sums[lane];
    }
    for (; text.start < text.end; text.start++) count += (*text.start & mask) == wanted;
    return count;
}

size_t count_characters(Text text) { return size_of(text) - count_masked(text, 0xC0, 0x80); }

size_t count_byte(Text text, uint8_t byte) { return count_masked(text, 0xFF, byte); }

Text trimmed(Text text) {
    while (text.start < text.end && kind_at(text.start) & SPACE) read_character(&text.start);
    while (text.start < text.end && kind_at(previous_character(text.end)) & SPACE)
        text.end = previous_character(text.end);
    return text;
}

int ends_with(Text text, const char *ending) {
    size_t size = strlen(ending);
    return size_of(text) >= size && !memcmp(text.end - size, ending, size);
}

/* The bytes of the line break at `at`, or 0. */
static unsigned break_size(const uint8_t *at, const uint8_t *end) {
    if (at[0] == '\r') return at + 1 < end && at[1] == '\n' ? 2 : 1;
    if ((at[0] >= '\n' && at[0] <= '\f') || (at[0] >= 0x1C && at[0] <= 0x1E)) return 1;
    if (at[0] == 0xC2) return at[1] == 0x85 ? 2 : 0;
    return at[0] == 0xE2 && at[1] == 0x80 && (at[2] == 0xA8 || at[2] == 0xA9) ? 3 : 0;
}

Text take_any_line(Text *rest) {
    Text line = *rest;
    for (const uint8_t *at = rest->start; at < rest->end;) {
        Bytes bytes = load16(at);
        Bytes is_wide = (Bytes)((bytes == 0xC2) & (load16(at + 1) == 0x85));
        is_wide |= (Bytes)((bytes == 0xE2) & ((load16(at + 2) | 1) == 0xA9));
        unsigned skipped = first_set(is_wide | (Bytes)((Bytes)(bytes - '\n') < 0x1F - '\n'));
        at += skipped;
        if (skipped == 16 || at >= rest->end) continue;
        unsigned size = break_size(at, rest->end);
        if (size) {
            rest->start = at + size;
            return (Text){line.start, at};
        }
        at++;
    }
    rest->start = rest->end;
    return line;
}

Text take_line(Text *rest) {
    const uint8_t *feed = memchr(rest->start, '\n', size_of(*rest));
    Text line = {rest->start, feed ? feed : rest->end};
    rest->start = feed ? feed + 1 : rest->end;
    return line;
}

int make_room(Room *room, size_t bytes) {
    if (bytes <= room->bytes) return 1;
    bytes += bytes / 2; /* Only the pages that are written to take memory. */
    void *items = realloc(room->items, bytes);
    if (items) *room = (Room){items, bytes};
    return items != NULL;
}

int start_seen(Seen *seen, Room *room, size_t most) {
    size_t slots = 16;
    while (slots < 2 * most) slots *= 2;
    if (!make_room(room, slots * sizeof(uint64_t))) return 0;
    *seen = (Seen){memset(room->items, 0, slots * sizeof(uint64_t)), slots - 1};
    return 1;
}

int was_seen(Seen *seen, uint64_t hash) {
    size_t slot = (hash >> 1) & seen->mask;
    for (hash |= 1; seen->slots[slot]; slot = (slot + 1) & seen->mask)
        if (seen->slots[slot] == hash) return 1;
    seen->slots[slot] = hash;
    return 0;
}
