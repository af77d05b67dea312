/* Splits text into tokens as spaCy's rules for English do, since the published thresholds count those.
 *
 * A text is cut at white space into chunks. Marks are peeled from both ends of a chunk until an exception or nothing
 * more is found. What is left is cut at its inner marks, unless it is a URL. */
#include "filters.h"

enum { EXCEPTION_SLOTS = 4096, LONGEST_EXCEPTION = 16, HINT_BITS = 1 << 17 };

typedef struct {
    uint64_t hash;
    uint8_t ends[4]; /* of its tokens, and then 0 */
} Exception;

struct Exceptions {
    Exception slots[EXCEPTION_SLOTS];
    uint8_t hints[HINT_BITS / 8]; /* A hash whose bit is not set is no exception's. */
};

typedef struct {
    const uint8_t *origin;
    const Exceptions *exceptions;
    Tokens *tokens;
} Splitter;

/* ---- Exceptions ---- */

/* Each line is one exception, with a tab between its tokens. */
Exceptions *make_exceptions(Text lines) {
    Exceptions *table = calloc(1, sizeof *table);
    for (size_t count = 0; table && lines.start < lines.end && count < EXCEPTION_SLOTS / 2; count++) {
        Text line = take_line(&lines);
        uint8_t joined[2 * LONGEST_EXCEPTION] = {0}, size = 0, pieces = 0;
        Exception found = {0};
        for (; line.start < line.end && size < LONGEST_EXCEPTION; line.start++) {
            if (*line.start != '\t') joined[size++] = *line.start;
            else if (pieces < 2) found.ends[pieces++] = size;
        }
        if (line.start < line.end || !size) continue;
        found.ends[pieces] = size;
        found.hash = short_hash(joined, size);
        size_t slot = found.hash % EXCEPTION_SLOTS, hint = (found.hash >> 32) % HINT_BITS;
        while (table->slots[slot].ends[0]) slot = (slot + 1) % EXCEPTION_SLOTS;
        table->slots[slot] = found;
        table->hints[hint / 8] |= (uint8_t)(1 << hint % 8);
    }
    return table;
}

static inline int may_be_exception(const Exceptions *table, uint64_t hash) {
    size_t hint = (hash >> 32) % HINT_BITS;
    return table && table->hints[hint / 8] >> hint % 8 & 1;
}

static const Exception *exception_for(const Splitter *splitter, Text text) {
    if (!splitter->exceptions || size_of(text) - 1 >= LONGEST_EXCEPTION) return NULL;
    uint64_t hash = short_hash(text.start, size_of(text));
    if (!may_be_exception(splitter->exceptions, hash)) return NULL;
    const Exception *slots = splitter->exceptions->slots;
    for (size_t slot = hash % EXCEPTION_SLOTS; slots[slot].ends[0]; slot = (slot + 1) % EXCEPTION_SLOTS)
        if (slots[slot].hash == hash) return slots + slot;
    return NULL;
}

/* ---- Tokens ---- */

static void grow(Tokens *tokens) {
    if (tokens->room && (tokens->only_counts || tokens->is_short_of_memory)) {
        tokens->forgotten += tokens->count;
        tokens->count = 0;
        return;
    }
    size_t room = tokens->room ? 2 * tokens->room : 4096;
    Token *items = realloc(tokens->items, (room + 1) * sizeof(Token));
    if (items) tokens->items = items;
    uint8_t *flags = items ? realloc(tokens->flags, room) : NULL;
    if (flags) {
        tokens->flags = flags;
        tokens->room = room;
    } else {
        tokens->is_short_of_memory = 1;
        tokens->count = 0;
    }
}

void free_tokens(Tokens *tokens) {
    free(tokens->items);
    free(tokens->flags);
    free(tokens->suffixes.items);
}

static inline void push(const Splitter *splitter, const uint8_t *start, uint64_t hash, size_t characters, int flags) {
    Tokens *tokens = splitter->tokens;
    if (UNLIKELY(tokens->count == tokens->room)) grow(tokens);
    tokens->items[tokens->count] = (Token){hash, (uint32_t)(start - splitter->origin), tokens->characters};
    tokens->characters += (uint32_t)characters;
    tokens->flags[tokens->count++] = (uint8_t)flags;
}

static void emit(const Splitter *splitter, const uint8_t *start, const uint8_t *end) {
    unsigned of_any = 0, of_all = ~0u;
    size_t characters = 0;
    for (const uint8_t *at = start; at < end; characters++) {
        unsigned kind = kind_of(read_character(&at));
        of_any |= kind;
        of_all &= kind;
    }
    int flags = (of_all & NO_WORD ? 0 : IS_WORD) | (of_any & LETTER ? HAS_LETTER : 0);
    flags |= (of_all & TERMINAL && characters == 1 ? ENDS_SENTENCE : 0) | (of_all & PUNCTUATION ? IS_PUNCTUATION : 0);
    if (characters) push(splitter, start, hash_of((Text){start, end}), characters, flags);
}

static void emit_exception(const Splitter *splitter, const uint8_t *start, const Exception *found) {
    for (size_t piece = 0; found->ends[piece]; piece++)
        emit(splitter, start + (piece ? found->ends[piece - 1] : 0), start + found->ends[piece]);
}

/* ---- Marks at the ends of a chunk ---- */

static size_t dots_from(const uint8_t *at, const uint8_t *end) {
    const uint8_t *start = at;
    while (at < end && *at == '.') at++;
    return (size_t)(at - start);
}

static int starts_with(Text text, const char *opening) {
    size_t size = strlen(opening);
    return size_of(text) >= size && !memcmp(text.start, opening, size);
}

static size_t prefix_size(Text text) {
    uint32_t code = character_at(text.start);
    if (kind_of(code) & (AFFIX | SYMBOL | CURRENCY) || code == 0xA7 || code == '%' || code == '=')
        return utf8_size(code);
    if (code == '+') return size_of(text) == 1 || !is_digit(text.start[1]);
    if (code == '.') return dots_from(text.start, text.end) > 1 ? dots_from(text.start, text.end) : 0;
    if (code == 'U') return starts_with(text, "US$") ? 3 : 0;
    return (code == 'C' || code == 'A') && size_of(text) > 1 && text.start[1] == '$' ? 2 : 0;
}

static int is_unit(Text text) {
    static const char units[] =
        " km km² km³ m m² m³ dm dm² dm³ cm cm² cm³ mm mm² mm³ ha µm nm yd in ft kg g mg µg t lb oz"
        " m/s km/h kmh mph hPa Pa mbar mb MB kb KB gb GB tb TB T G M K % + US$ C$ A$"
        " км м см мм кг г мг ";
    char spaced[16] = " ";
    memcpy(spaced + 1, text.start, size_of(text));
    spaced[size_of(text) + 1] = ' ';
    int is_currency = kind_at(text.start) & CURRENCY && size_of(text) == utf8_size(character_at(text.start));
    return is_currency || (!memchr(text.start, 0, size_of(text)) && strstr(units, spaced));
}

/* The bytes of a unit or a currency that follows a digit, as in 10km. */
static size_t unit_size(Text text) {
    const uint8_t *at = text.end;
    while (at > text.start && text.end - at < 5 && !is_digit(at[-1])) at--;
    int follows_digit = at > text.start && at < text.end && is_digit(at[-1]);
    return follows_digit && is_unit((Text){at, text.end}) ? (size_t)(text.end - at) : 0;
}

/* Whether the lone period at the end of a text is a token of its own, and no part of an abbreviation. */
static int is_period_apart(Text text) {
    const uint8_t *before = previous_character(text.end - 1);
    uint32_t code = character_at(before);
    int is_dash = code == 0x2013 || code == 0x2014;
    if ((kind_of(code) & (LOWER | AFFIX) && !is_dash) || is_digit(code)) return 1;
    if (code == '%' || code == '-' || code == '+' || code == '|' || code == 0xB2) return 1;
    if (before == text.start || !(kind_of(code) & UPPER)) return 0;
    uint32_t earlier = character_at(previous_character(before));
    return kind_of(earlier) & UPPER || (earlier == 0xB0 && (code == 'C' || code == 'F' || code == 'K'));
}

static size_t suffix_size(Text text) {
    if (text.start == text.end) return 0;
    uint32_t code = character_at(previous_character(text.end));
    if (code == '.') {
        size_t dots = 1;
        while (dots < size_of(text) && text.end[-1 - (ptrdiff_t)dots] == '.') dots++;
        return dots > 1 ? dots : size_of(text) > 1 && is_period_apart(text);
    }
    if (code == 0x2026 && ends_with(text, "……")) return 6;
    if (kind_of(code) & (AFFIX | SYMBOL)) return utf8_size(code);
    if ((code | 0x20) == 's') {
        Text before = {text.start, text.end - 1};
        if (ends_with(before, "'")) return 2;
        if (ends_with(before, "’")) return 4;
    }
    return unit_size(text);
}

/* ---- Marks inside a chunk ---- */

static unsigned kind_before_end(const uint8_t *at, const uint8_t *end) { return at < end ? kind_at(at) : 0; }

/* The bytes of the mark at which a text is cut at `at`, or 0. `before` is the character that precedes it. */
static size_t infix_size(const uint8_t *at, const uint8_t *end, uint32_t before) {
    static const char *const hyphens[] = {"-", "–", "—", "--", "---", "——", "~"};
    const uint8_t *next = at;
    uint32_t code = read_character(&next);
    if (code == '.' && dots_from(at, end) > 1) return dots_from(at, end);
    if (code == 0x2026 || kind_of(code) & SYMBOL) return utf8_size(code);
    if (next == end) return 0;
    unsigned left = kind_of(before), right = kind_at(next), letters = LOWER | UPPER;
    int is_operator = code == '+' || code == '-' || code == '*' || code == '^';
    if (is_operator && is_digit(before) && (is_digit(*next) || *next == '-')) return 1;
    if (code == '.') return left & (LOWER | QUOTE) && right & (UPPER | QUOTE);
    if (code == ',') return left & letters && right & letters;
    if (!(left & letters) && !is_digit(before)) return 0;
    if (code == ':' || code == '<' || code == '>' || code == '=' || code == '/') return (right & letters) != 0;
    if (code != '-' && code != '~' && code != 0x2013 && code != 0x2014) return 0;
    for (size_t number = 0; number < sizeof hyphens / sizeof *hyphens; number++) {
        size_t size = strlen(hyphens[number]);
        if (starts_with((Text){at, end}, hyphens[number]) && kind_before_end(at + size, end) & letters) return size;
    }
    return 0;
}

static void split_middle(const Splitter *splitter, Text text) {
    const uint8_t *token = text.start;
    uint32_t before = 0;
    for (const uint8_t *at = text.start; at < text.end;) {
        size_t size = kind_at(at) & (LETTER | DECIMAL) ? 0 : infix_size(at, text.end, before);
        if (size && token == text.start && memchr(text.start, '.', size_of(text)) && looks_like_url(text)) break;
        if (!size) {
            before = read_character(&at);
            continue;
        }
        if (at > text.start) {
            emit(splitter, token, at);
            emit(splitter, at, at + size);
            token = at + size;
        }
        at += size;
        before = character_at(previous_character(at));
    }
    emit(splitter, token, text.end);
}

/* ---- Chunks ---- */

static void emit_suffixes(const Splitter *splitter, const uint8_t *at, size_t count) {
    const uint32_t *sizes = splitter->tokens->suffixes.items;
    while (count) {
        size_t size = sizes[--count];
        /* Two marks may be an emoticon together, as the last two of "(2020):" are. */
        if (count && exception_for(splitter, (Text){at, at + size + sizes[count - 1]})) size += sizes[--count];
        emit(splitter, at, at + size);
        at += size;
    }
}

static void split_chunk(const Splitter *splitter, Text text) {
    Room *suffixes = &splitter->tokens->suffixes;
    const Exception *found = NULL;
    size_t count = 0;
    while (text.start < text.end && !(found = exception_for(splitter, text))) {
        size_t prefix = prefix_size(text), suffix = 0;
        if (!prefix || !exception_for(splitter, (Text){text.start + prefix, text.end}))
            suffix = suffix_size((Text){text.start + prefix, text.end});
        if (prefix && suffix && exception_for(splitter, (Text){text.start, text.end - suffix})) prefix = 0;
        if (!prefix && !suffix) break;
        if (prefix) emit(splitter, text.start, text.start + prefix);
        if (suffix && !make_room(suffixes, (count + 1) * sizeof(uint32_t))) splitter->tokens->is_short_of_memory = 1;
        else if (suffix) ((uint32_t *)suffixes->items)[count++] = (uint32_t)suffix;
        text = (Text){text.start + prefix, text.end - suffix};
    }
    if (found) emit_exception(splitter, text.start, found);
    else split_middle(splitter, text);
    emit_suffixes(splitter, text.end, count);
}

/* Cuts a run of a script without spaces into pieces as long as its words are on average, and returns the run's end.
 * Whether two characters are parted depends on them alone, so a phrase is cut alike wherever it is repeated. */
static const uint8_t *split_unspaced(const Splitter *splitter, Text text) {
    enum { CUTS_AMONG_SYLLABLES = 154, CUTS_AMONG_LETTERS = 80 }; /* out of 256 */
    const uint8_t *at = text.start;
    uint32_t before = read_character(&at);
    for (const uint8_t *next = at; at < text.end; at = next) {
        uint32_t code = read_character(&next);
        unsigned kind = kind_of(code), cuts = kind & SYLLABLE ? CUTS_AMONG_SYLLABLES : CUTS_AMONG_LETTERS;
        if (!(kind & (SYLLABLE | UNSPACED))) break;
        if (kind & LETTER && (folded(before, code) >> 24 & 255) < cuts) {
            emit(splitter, text.start, at);
            text.start = at;
        }
        before = code;
    }
    emit(splitter, text.start, at);
    return at;
}

/* Splits the chunk that starts a text, or passes over one character of white space. Returns where it has stopped. */
static const uint8_t *split_next(const Splitter *splitter, Text text) {
    unsigned stops = splitter->exceptions ? SPACE : SPACE | SYLLABLE | UNSPACED;
    const uint8_t *end = text.start, *next = end;
    unsigned kind = 0;
    while (end < text.end && !((kind = kind_of(read_character(&next))) & stops)) end = next;
    if (end == text.start) return kind & SPACE ? next : split_unspaced(splitter, text);
    split_chunk(splitter, (Text){text.start, end});
    return end;
}

static inline int is_gap(uint8_t byte) { return byte == ' ' || byte == '\n'; }

int split_words(Text text, const Exceptions *exceptions, Tokens *tokens) {
    const Splitter splitter = {text.start, exceptions, tokens};
    const uint64_t comma = short_hash((const uint8_t[16]){','}, 1), period = short_hash((const uint8_t[16]){'.'}, 1);
    tokens->count = tokens->characters = 0;
    if (!tokens->room) grow(tokens);
    if (!tokens->room) return 0;
    for (const uint8_t *at = text.start; at < text.end;) {
        /* Most chunks are a few ASCII letters, perhaps with a comma or a period. */
        size_t size = first_set((Bytes)((Bytes)((load16(at) | 0x20) - 'a') > 25));
        const uint8_t *end = at + size;
        if (size && end + 1 < text.end && size < 16) {
            uint64_t hash = short_hash(at, size);
            int is_plain = !may_be_exception(exceptions, hash);
            if (is_gap(*end) && is_plain) {
                push(&splitter, at, hash, size, IS_WORD | HAS_LETTER);
                at = end + 1;
                continue;
            }
            int has_mark = (*end == ',' || (*end == '.' && end[-1] >= 'a')) && is_gap(end[1]);
            if (has_mark && is_plain && !may_be_exception(exceptions, short_hash(at, size + 1))) {
                push(&splitter, at, hash, size, IS_WORD | HAS_LETTER);
                push(&splitter, end, *end == ',' ? comma : period, 1,
                     IS_PUNCTUATION | (*end == '.' ? ENDS_SENTENCE : 0));
                at = end + 2;
                continue;
            }
        }
        at = is_gap(*at) ? at + 1 : split_next(&splitter, (Text){at, text.end});
    }
    tokens->items[tokens->count] = (Token){0, (uint32_t)size_of(text), tokens->characters};
    return !tokens->is_short_of_memory;
}
