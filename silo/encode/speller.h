/* Spells out a plain ASCII word in pieces, as WordPiece, BPE or Unigram would.
 *
 * Most unseen words are of that kind, and `tokenizers` takes up to 30 µs for each. Whatever is in doubt is
 * declined, and so left to `tokenizers`. speller.py says which words are plain for a tokenizer.
 */
#include <math.h>

enum { WORDPIECE, BPE, UNIGRAM };
enum { LONGEST_SPELLED = 48, ROOT = 1, DECLINED = -1 };
#define NO_PIECE 0xFFFFFFFFu

/* In the trie: from a node, by a byte. Among the merges: from the left id plus one, by the right id. */
typedef struct {
    uint32_t from, by, id; /* from == 0 in an empty slot */
    float score;           /* a piece's log probability, or a merge's rank */
} Edge;

typedef struct {
    Edge *edges;
    size_t size, filled;
} Edges;

typedef struct {
    int model, prefers_whole_words;
    uint8_t letters[256]; /* what the normalizer makes of each byte; 0 if a word with it is not plain */
    uint32_t byte_ids[256];
    uint32_t inside_word; /* WordPiece's node after "##" */
    Edges trie, merges;
    Edge byte_merges[128][128]; /* half of all look-ups, in few cache lines */
} Speller;

static inline Edge *edge_slot(const Edges *table, uint32_t from, uint32_t by) {
    size_t at = (((uint64_t)from << 32 | by) * 0x9E3779B97F4A7C15u >> 32) * table->size >> 32;
    for (;; at = at + 1 == table->size ? 0 : at + 1) {
        Edge *edge = &table->edges[at];
        if (!edge->from || (edge->from == from && edge->by == by)) return edge;
    }
}

/* Moves `node` on by one byte. NULL if no piece goes on that way. */
static inline const Edge *step(const Speller *speller, uint32_t *node, uint8_t byte) {
    const Edge *edge = edge_slot(&speller->trie, *node, byte);
    *node = (uint32_t)(edge - speller->trie.edges) + ROOT + 1;
    return edge->from ? edge : NULL;
}

static uint32_t piece_id(const Speller *speller, uint32_t *node, const uint8_t *piece, size_t length) {
    const Edge *edge = NULL;
    for (size_t at = 0; at < length; at++)
        if (!(edge = step(speller, node, piece[at]))) return *node = 0, NO_PIECE;
    return edge ? edge->id : NO_PIECE;
}

/* ---- The three models. Each returns the number of ids, or DECLINED. ---- */

static int longest_pieces(const Speller *speller, const uint8_t *word, int length, uint32_t *ids) {
    int count = 0;
    for (int start = 0, end = 0; start < length; start = end, count++) {
        uint32_t node = start ? speller->inside_word : ROOT;
        const Edge *edge;
        for (int at = start; at < length && (edge = step(speller, &node, word[at])); at++)
            if (edge->id != NO_PIECE) ids[count] = edge->id, end = at + 1;
        if (end == start) return DECLINED;
    }
    return count;
}

static int merged_pieces(const Speller *speller, const uint8_t *word, int count, uint32_t *ids) {
    if (speller->prefers_whole_words && (ids[0] = piece_id(speller, &(uint32_t){ROOT}, word, (size_t)count)) != NO_PIECE)
        return 1;
    const Edge *merges[LONGEST_SPELLED]; /* of each piece with the next */
    for (int at = 0; at < count; at++)
        if ((ids[at] = speller->byte_ids[word[at]]) == NO_PIECE) return DECLINED;
    for (int at = 0; at + 1 < count; at++) merges[at] = &speller->byte_merges[word[at]][word[at + 1]];
    for (;;) {
        int best = -1;
        for (int at = 0; at + 1 < count; at++)
            if (merges[at]->from && (best < 0 || merges[at]->score < merges[best]->score)) best = at;
        if (best < 0) return count;
        ids[best] = merges[best]->id, count--;
        for (int at = best + 1; at < count; at++) ids[at] = ids[at + 1];
        for (int at = best + 1; at + 1 < count; at++) merges[at] = merges[at + 1];
        for (int at = best ? best - 1 : 0; at <= best && at + 1 < count; at++)
            merges[at] = edge_slot(&speller->merges, ids[at] + 1, ids[at + 1]);
    }
}

static int likeliest_pieces(const Speller *speller, const uint8_t *word, int length, uint32_t *ids) {
    struct { double best, second; uint32_t id; int start, count; } ending_at[LONGEST_SPELLED + 1];
    for (int at = 0; at <= length; at++) ending_at[at].best = ending_at[at].second = -INFINITY;
    ending_at[0].best = ending_at[0].count = 0;
    for (int start = 0; start < length; start++) {
        if (speller->byte_ids[word[start]] == NO_PIECE) return DECLINED; /* the unknown token comes into play */
        uint32_t node = ROOT;
        const Edge *edge;
        for (int end = start + 1; end <= length && (edge = step(speller, &node, word[end - 1])); end++) {
            if (edge->id == NO_PIECE) continue;
            double score = ending_at[start].best + edge->score, best = ending_at[end].best;
            if (score > best) {
                ending_at[end].best = score, ending_at[end].second = best;
                ending_at[end].id = edge->id, ending_at[end].start = start, ending_at[end].count = ending_at[start].count + 1;
            } else if (score > ending_at[end].second) {
                ending_at[end].second = score;
            }
        }
    }
    for (int end = length; end; end = ending_at[end].start) {
        /* So near a tie, rounding decides. */
        if (ending_at[end].best - ending_at[end].second <= 1e-5 * (1 - ending_at[end].best)) return DECLINED;
        ids[ending_at[end].count - 1] = ending_at[end].id;
    }
    return ending_at[length].count;
}

/* `leads` holds the byte that a word starts with for the model if it starts with a letter, a space or a line
 * feed in the text: 0 for none, and 0xFF to decline such words. `ids` has room for LONGEST_SPELLED. */
static int spell(const Speller *speller, const uint8_t leads[3], const uint8_t *text, size_t size, uint32_t *ids) {
    int lead = text[0] == ' ' ? 1 : text[0] == '\n' ? 2 : 0, length = leads[lead] != 0;
    if (size >= LONGEST_SPELLED || size == (lead != 0) || leads[lead] == 0xFF) return DECLINED;
    uint8_t word[LONGEST_SPELLED] = {leads[lead]};
    for (size_t at = lead != 0; at < size; at++)
        if (!(word[length++] = speller->letters[text[at]])) return DECLINED;
    return (speller->model == WORDPIECE ? longest_pieces : speller->model == BPE ? merged_pieces : likeliest_pieces)(
        speller, word, length, ids);
}

/* ---- Learning a vocabulary. Pieces come one after the other, each ended by a zero byte. ---- */

static int is_ascii(const uint8_t *piece) {
    while (*piece && *piece < 0x80) piece++;
    return !*piece;
}

static inline const uint8_t *next_piece(const uint8_t *piece) { return piece + strlen((const char *)piece) + 1; }

/* The edge, added if it is new. NULL if the table is full. */
static Edge *add_edge(Edges *table, uint32_t from, uint32_t by) {
    Edge *edge = edge_slot(table, from, by);
    if (edge->from) return edge;
    if (++table->filled > table->size * 7 / 8) return NULL;
    *edge = (Edge){from, by, NO_PIECE, 0};
    return edge;
}

/* These return 0 for a vocabulary that is ambiguous or does not fit. */
static int learn_pieces(Speller *speller, const uint8_t *pieces, const uint8_t *end, const uint32_t *ids,
                        const float *scores, size_t count) {
    size_t plain = 0, all = 0;
    for (const uint8_t *piece = pieces; piece < end; piece = next_piece(piece)) plain += is_ascii(piece), all++;
    speller->trie.size = 4 * plain + 1024;
    if (all != count || !(speller->trie.edges = calloc(speller->trie.size, sizeof(Edge)))) return 0;
    for (size_t n = 0; n < count; n++, pieces = next_piece(pieces)) {
        if (!*pieces || !is_ascii(pieces)) continue;
        Edge *edge = NULL;
        for (const uint8_t *byte = pieces; *byte; byte++)
            if (!(edge = add_edge(&speller->trie, edge ? (uint32_t)(edge - speller->trie.edges) + ROOT + 1 : ROOT, *byte)))
                return 0;
        if (edge->id != NO_PIECE || ids[n] >= 1u << 31) return 0;
        edge->id = ids[n], edge->score = scores[n];
    }
    for (int byte = 0; byte < 256; byte++) speller->byte_ids[byte] = piece_id(speller, &(uint32_t){ROOT}, &(uint8_t){byte}, 1);
    speller->inside_word = ROOT;
    piece_id(speller, &speller->inside_word, (const uint8_t *)"##", 2);
    return speller->model != WORDPIECE || speller->inside_word;
}

static int learn_merges(Speller *speller, const uint8_t *pieces, const uint8_t *end) {
    size_t count = 0;
    for (const uint8_t *piece = pieces; piece < end; piece = next_piece(piece)) count++;
    speller->merges.size = count + 16;
    if (count % 2 || count >> 25 || !(speller->merges.edges = calloc(speller->merges.size, sizeof(Edge)))) return 0;
    for (size_t rank = 0; rank < count / 2; rank++) {
        const uint8_t *left = pieces, *right = next_piece(left);
        pieces = next_piece(right);
        /* The pre-tokenizer parts a line feed from the letters after it. */
        if (!is_ascii(left) || !is_ascii(right) || *left == '\n') continue;
        uint32_t node = ROOT, left_id = piece_id(speller, &node, left, (size_t)(right - left - 1));
        uint32_t right_id = piece_id(speller, &(uint32_t){ROOT}, right, (size_t)(pieces - right - 1));
        if (left_id == NO_PIECE || right_id == NO_PIECE) return 0;
        Edge *edge = add_edge(&speller->merges, left_id + 1, right_id);
        if (!edge || edge->id != NO_PIECE) return 0;
        edge->score = (float)rank;
        if ((edge->id = piece_id(speller, &node, right, (size_t)(pieces - right - 1))) == NO_PIECE) return 0;
        if (pieces - left == 4) speller->byte_merges[*left][*right] = *edge;
    }
    return 1;
}

static void free_speller(PyObject *capsule) {
    Speller *speller = PyCapsule_GetPointer(capsule, "speller");
    free(speller->trie.edges), free(speller->merges.edges), free(speller);
}

static PyObject *new_speller(PyObject *module, PyObject *args) {
    (void)module;
    int model, prefers_whole_words;
    const uint8_t *letters, *pieces, *ids, *scores, *merges;
    Py_ssize_t letters_size, pieces_size, ids_size, scores_size, merges_size;
    if (!PyArg_ParseTuple(args, "iy#y#y#y#y#p", &model, &letters, &letters_size, &pieces, &pieces_size, &ids, &ids_size,
                          &scores, &scores_size, &merges, &merges_size, &prefers_whole_words))
        return NULL;
    if (letters_size != 256 || ids_size != scores_size || (pieces_size && pieces[pieces_size - 1]) ||
        (merges_size && merges[merges_size - 1]))
        return PyErr_SetString(PyExc_ValueError, "expected 256 letters, a score for each id, and ended pieces"), NULL;
    Speller *speller = calloc(1, sizeof(Speller));
    PyObject *capsule = speller ? PyCapsule_New(speller, "speller", free_speller) : PyErr_NoMemory();
    if (!capsule) return free(speller), NULL;
    speller->model = model, speller->prefers_whole_words = prefers_whole_words;
    memcpy(speller->letters, letters, 256);
    if (learn_pieces(speller, pieces, pieces + pieces_size, (const uint32_t *)ids, (const float *)scores, (size_t)ids_size / 4) &&
        learn_merges(speller, merges, merges + merges_size))
        return capsule;
    Py_DECREF(capsule);
    Py_RETURN_NONE;
}
