/* Byte-pair encoding: always the merge of the lowest rank, and of equal ones the leftmost.
 *
 * A long piece is merged in windows, which bounds the memory. That is exact: tokens are the encoding of their text if
 * and only if each two neighbours are the encoding of theirs. So a window starts with the last token that is taken from
 * the one before, and must begin with that token again. If it does not, the piece is done over in larger windows.
 */
#include "kernel.h"
#include "merges.h"

#include <stdio.h>

enum { FIRST_WINDOW = 512, FEW_SYMBOLS = 48 };
#define NO_MERGE ((uint64_t)NO_VALUE << 32) /* or more */

typedef struct {
    uint32_t first_id, size; /* as it was read; the size is in bytes of its spelling */
    uint32_t id, previous, next;
} Symbol;

typedef struct {
    const uint8_t *at, *end;
    size_t unknown_size; /* of an unknown token that is not yet put down */
} Reader;

static uint16_t letter_of_byte[256];

void prepare_letters(Model *model) {
    for (uint32_t byte = 0, spare = 256; byte < 256; byte++) {
        int is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        letter_of_byte[byte] = (uint16_t)(is_visible ? byte : spare++);
        uint8_t name[8];
        follow(model->pieces, ROOT, name, name + sprintf((char *)name, "<0x%02X>", byte), &model->byte_ids[byte]);
    }
    for (uint32_t code = 0; code < BYTE_LETTERS; code++)
        trie_child(model->pieces, ROOT, code, &model->letter_ids[code]);
}

static inline uint32_t read_letter(const Model *model, const uint8_t **at) {
    return model->byte_level ? letter_of_byte[*(*at)++] : read_character(at);
}

/* ---- Letters to symbols ---- */

static inline Symbol *put_down_unknown(const Model *model, Reader *reader, Symbol *out) {
    if (reader->unknown_size) *out++ = (Symbol){model->unknown, (uint32_t)reader->unknown_size};
    reader->unknown_size = 0;
    return out;
}

/* As in tokenizers, bytes overtake an unknown token that waits, and with no such token the letter is dropped. */
static Symbol *read_missing_letter(const Model *model, Reader *reader, uint32_t code, Symbol *out) {
    uint8_t bytes[4];
    unsigned size = (unsigned)(write_character(bytes, code) - bytes), has_bytes = (unsigned)model->byte_fallback;
    for (unsigned n = 0; n < size; n++) has_bytes &= model->byte_ids[bytes[n]] != NO_VALUE;
    for (unsigned n = 0; has_bytes && n < size; n++) *out++ = (Symbol){model->byte_ids[bytes[n]], 1};
    if (has_bytes || model->unknown == NO_VALUE) return out;
    if (!model->fuses_unknown) out = put_down_unknown(model, reader, out);
    reader->unknown_size += size;
    return out;
}

enum { READ_AHEAD = 5 }; /* symbols past `full` that may be written */

static Symbol *read_symbols(const Model *model, Reader *reader, Symbol *out, const Symbol *full) {
    while (reader->at < reader->end && out < full) {
        uint32_t code = read_letter(model, &reader->at), id;
        if (code < BYTE_LETTERS) id = model->letter_ids[code];
        else trie_child(model->pieces, ROOT, code, &id);
        if (id == NO_VALUE) {
            out = read_missing_letter(model, reader, code, out);
            continue;
        }
        out = put_down_unknown(model, reader, out);
        out->first_id = id, out->size = utf8_size(code), out++;
    }
    return reader->at < reader->end ? out : put_down_unknown(model, reader, out);
}

/* ---- Merging ---- */

/* A merge's rank and then its place, so that the least is the next. */
static inline uint64_t merge_at(const Model *model, uint32_t place, uint32_t left, uint32_t right) {
    uint32_t rank = merge_rank(model->merges, left, right);
    __builtin_prefetch(&model->merged[rank & -(uint32_t)(rank != NO_VALUE)]);
    return (uint64_t)rank << 32 | place;
}

static inline uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static inline void take_least(uint64_t *tree, size_t node) { tree[node] = least(tree[2 * node], tree[2 * node + 1]); }

/* Reads up to three past `count`. */
static inline uint64_t least_of(const uint64_t *merges, uint32_t count) {
    uint64_t found = NO_MERGE;
    for (const uint64_t *four = merges; four < merges + count; four += 4)
        found = least(found, least(least(four[0], four[1]), least(four[2], four[3])));
    return found;
}

/* Symbols count from 1, between two that never merge. The leaves of `tree` are the merges that start at each symbol.
 * Among many symbols each other node holds the least below it; among few it is quicker to look at all. */
static void merge(const Model *model, Symbol *symbols, uint32_t end, uint64_t *tree) {
    size_t leaves = 4;
    while (leaves < end) leaves *= 2;
    const int has_tree = end > FEW_SYMBOLS;
    uint64_t *merges = tree + leaves;
    symbols[0].id = symbols[end].id = symbols[end].first_id = NO_VALUE;
    merges[0] = NO_MERGE;
    for (uint32_t n = 1; n < end; n++) {
        symbols[n].id = symbols[n].first_id, symbols[n].previous = n - 1, symbols[n].next = n + 1;
        merges[n] = merge_at(model, n, symbols[n].first_id, symbols[n + 1].first_id);
    }
    for (size_t n = end; n < leaves; n++) merges[n] = NO_MERGE;
    for (size_t node = leaves; has_tree && --node;) take_least(tree, node);

    for (uint64_t next; (next = has_tree ? tree[1] : least_of(merges, end)) < NO_MERGE;) {
        uint32_t own = (uint32_t)next, id = model->merged[next >> 32];
        uint32_t before = symbols[own].previous, gone = symbols[own].next, after = symbols[gone].next;
        symbols[own].id = id, symbols[own].next = after, symbols[after].previous = own;
        merges[before] = merge_at(model, before, symbols[before].id, id);
        merges[own] = merge_at(model, own, id, symbols[after].id);
        merges[gone] = NO_MERGE;
        for (size_t a = leaves + before, b = leaves + own, c = leaves + gone; has_tree && a > 1;)
            take_least(tree, a /= 2), take_least(tree, b /= 2), take_least(tree, c /= 2);
    }
}

/* Returns 0 if the windows are too small for this piece. */
static int merge_in_windows(Kernel *kernel, Text piece, size_t window) {
    const Model *model = &kernel->model;
    size_t position = 0;
    kernel->lattice.used = 0;
    uint64_t *tree = append(kernel, &kernel->lattice, (window + 1) * (2 * sizeof(uint64_t) + sizeof(Symbol)));
    Symbol *symbols = (Symbol *)(tree + 2 * window);
    Reader reader = {piece.bytes, piece.bytes + piece.size, 0};
    for (uint32_t end = 1, anchor = NO_VALUE;;) {
        end = (uint32_t)(read_symbols(model, &reader, symbols + end, symbols + window - READ_AHEAD) - symbols);
        merge(model, symbols, end, tree);
        if (anchor != NO_VALUE && symbols[1].id != anchor) return 0;
        int is_last = reader.at == reader.end;
        uint32_t at = 1, settled = end - (uint32_t)window / 8; /* What follows the window may change its end. */
        while (is_last ? at < end : symbols[at].next < settled && symbols[symbols[at].next].next <= settled) {
            size_t start = position;
            for (uint32_t n = at; kernel->wants_offsets && n < symbols[at].next; n++) position += symbols[n].size;
            emit(kernel, symbols[at].id, start, position);
            at = symbols[at].next;
        }
        if (is_last || at < end / 4) return is_last;
        anchor = symbols[at].id;
        memmove(symbols + 1, symbols + at, (end - at) * sizeof(Symbol));
        end -= at - 1;
        note_progress(kernel, window);
    }
}

/* Offsets count the bytes of the letters, of which a byte of the text takes one or two. */
static void spell_origins(Kernel *kernel, Text piece) {
    kernel->letter_origins.used = 0;
    for (size_t at = 0; at < piece.size; at++) {
        uint32_t *origins = append(kernel, &kernel->letter_origins, utf8_size(letter_of_byte[piece.bytes[at]]) * 4);
        origins[0] = origins[1] = piece.origins[at];
    }
    kernel->piece.origins = (uint32_t *)kernel->letter_origins.data,
    kernel->piece.size = kernel->letter_origins.used / 4;
}

static uint32_t whole_word(const Model *model, Text piece) {
    uint32_t node = ROOT, id = NO_VALUE;
    for (const uint8_t *at = piece.bytes; node && at < piece.bytes + piece.size;)
        node = trie_child(model->pieces, node, read_letter(model, &at), &id);
    return id;
}

static void encode_anew(Kernel *kernel, Text piece) {
    const Model *model = &kernel->model;
    if (kernel->wants_offsets && model->byte_level) spell_origins(kernel, piece);
    uint32_t id = model->whole_words_first ? whole_word(model, piece) : NO_VALUE;
    if (id != NO_VALUE) {
        emit(kernel, id, 0, kernel->piece.size);
        return;
    }
    size_t before = kernel->ids.used;
    for (size_t window = FIRST_WINDOW; !merge_in_windows(kernel, piece, window); window *= 2) take_back(kernel, before);
}

static int knows_every_byte(const Model *model, Text piece) {
    for (size_t at = 0; at < piece.size; at++)
        if (model->letter_ids[letter_of_byte[piece.bytes[at]]] == NO_VALUE) return 0;
    return 1;
}

/* Most pieces are one token, whose offsets are the piece's own. */
static void encode_or_recall(Kernel *kernel, Text piece) {
    static const uint64_t masks[4] = {UINT64_MAX, UINT64_MAX};
    const uint8_t *mask = (const uint8_t *)masks + 16 - piece.size;
    WholePiece own = {~load8(piece.bytes) & load8(mask), (uint32_t)(~load8(piece.bytes + 8) & load8(mask + 8)), 0};
    uint64_t hash = (own.first_bytes + own.last_bytes) * UINT64_C(0x9E3779B97F4A7C15);
    WholePiece *known = &kernel->whole_pieces[hash >> (64 - WHOLE_PIECE_BITS)];
    if (known->first_bytes == own.first_bytes && known->last_bytes == own.last_bytes) {
        emit(kernel, known->id, 0, piece.size);
        return;
    }
    size_t before = kernel->ids.used;
    encode_anew(kernel, piece);
    if (kernel->ids.used - before != (size_t)kernel->id_bytes || !knows_every_byte(&kernel->model, piece)) return;
    memcpy(&own.id, kernel->ids.data + before, (size_t)kernel->id_bytes);
    *known = own;
}

void encode_bpe(Kernel *kernel, Text piece) {
    int may_be_known = kernel->wants_offsets && kernel->model.byte_level && piece.size <= WHOLE_PIECE_BYTES;
    (may_be_known ? encode_or_recall : encode_anew)(kernel, piece);
}
