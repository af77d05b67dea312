/* The encoder's state, and the stages that a text passes through:
 *
 *   pipeline.c     finds added tokens (added.c), normalizes (normalize.c, compose.c, charsmap.c), finds them again
 *   cache.c        cuts the rest into words (cuts.c), and copies the ids of those that it knows
 *   split.c        splits any other word into pieces, as the pre-tokenizer does
 *   bpe.c, wordpiece.c, unigram.c
 *                  turn a piece into ids, with the tables that vocabulary.c has compiled
 *
 * When offsets are wanted (offsets.c), each byte carries the character that it came from, and the cache is left out.
 */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <setjmp.h>

#include "../../native/vectors.h"
#include "pair_map.h"
#include "unicode.h"

typedef struct Kernel Kernel;

typedef struct {
    uint8_t *data;
    size_t used, size;
} Buffer;

/* Valid UTF-8, with PADDING after it. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
    const uint32_t *origins; /* for each byte, the number of a character of the input; or NULL */
} Text;

/* A text that is being written. */
typedef struct {
    Buffer bytes, origins;
} Draft;

typedef struct {
    uint8_t starts[0x10000]; /* by two bytes: whether one may start there */
    uint64_t characters[0x10000 / 64];
    int has_printable;
} Suspects;

typedef struct Normalizer Normalizer;
struct Normalizer {
    /* Returns `text`, a part of it, or what it has written into `draft`. */
    Text (*apply)(Kernel *kernel, const Normalizer *step, Text text, Draft *draft);
    int (*may_change)(const Normalizer *step, uint32_t code); /* NULL if it needs no suspects */
    uint32_t flags;
    Text pattern, content;
    Suspects *suspects;
};

typedef struct Splitter Splitter;
struct Splitter {
    /* Where the match that starts at `at` ends; `at` if there is none. NULL for Metaspace. */
    const uint8_t *(*match)(const Splitter *step, const uint8_t *at, const uint8_t *end);
    int keeps_gaps;
    unsigned flags, most_digits;
};

typedef struct {
    uint32_t id;
    int single_word, lstrip, rstrip, special;
} AddedToken;

typedef struct {
    AddedToken *tokens;
    size_t count;
    PairMap trie; /* of bytes, to places in `tokens` */
    uint8_t starts[4][16]; /* by the four halves of two bytes: a token may start there if they share a bit */
} AddedTokens;

/* Text is cut before a character if its class and those of its neighbours share a bit. */
typedef struct {
    uint8_t previous[CLASSES], own[CLASSES], next[CLASSES];
} CutRule;

typedef struct {
    struct Slot *slots;
    size_t slot_count, filled, most_slots;
    uint8_t *arena; /* long words, and ids that do not fit in their slot */
    size_t arena_size, arena_used, most_arena;
} Cache;

enum {
    BYTE_LETTERS = 324, /* byte-level BPE spells bytes with the characters below this */
    LONGEST_UNIGRAM = 4095, /* bytes of a piece */
};

typedef struct {
    void (*encode)(Kernel *kernel, Text piece);
    PairMap pieces, merges;
    const uint32_t *merged; /* by a merge's rank */
    const double *scores; /* by id */
    const uint32_t *blank_ends; /* by id: the spaces that lead its piece, times 65,536, plus those that end it */
    uint8_t *hidden; /* by id: Unigram must not use it. May be NULL. */
    uint32_t unknown, continuation, byte_ids[256], letter_ids[BYTE_LETTERS];
    size_t longest_word;
    double unknown_score;
    int byte_level, byte_fallback, fuses_unknown, whole_words_first;
} Model;

/* A short piece that byte-level BPE has made one token of. Its bytes are inverted, so that none of them is zero. */
typedef struct {
    uint64_t first_bytes;
    uint32_t last_bytes, id;
} WholePiece;
enum { WHOLE_PIECE_BYTES = 12, WHOLE_PIECE_BITS = 14 };

enum { PIECES, MERGES, VALUES, BLANK_ENDS, TABLES };
enum { MOST_STEPS = 16 };
enum { NO_PREFIX, PREFIX_FIRST, PREFIX_SEGMENTS, PREFIX_PIECES }; /* which texts are made to start with a space */
enum { NO_TRIM, TRIM, TRIM_BUT_PREFIX };

struct Kernel {
    PyObject_HEAD
    PyObject *program; /* owns the bytes that steps point to */
    Py_buffer tables[TABLES];
    AddedTokens raw_tokens, normalized_tokens;
    Normalizer normalizers[MOST_STEPS];
    Splitter splitters[MOST_STEPS];
    size_t normalizer_count, splitter_count;
    uint32_t metaspace; /* what stands for a space */
    int prefix, trim, specials_as_text, id_bytes;
    Model model;
    CutRule cut_rule;
    Cache cache;
    WholePiece whole_pieces[1 << WHOLE_PIECE_BITS]; /* stands in for the cache when offsets are wanted */

    /* One call's state. */
    PyObject *checkpoint; /* NULL between calls */
    int wants_offsets;
    jmp_buf failure;
    Text input, piece;
    size_t first_id, unreported;
    union {
        struct {
            Buffer ids, spans, input_origins, letter_origins, cluster, lattice;
            Draft normalized[2], prefixed, marked;
        };
        Buffer buffers[14];
    };
};

/* buffer.c. On failure these set a Python exception and jump to `failure`. */
void grow(Kernel *kernel, Buffer *buffer, size_t extra);
void check_in(Kernel *kernel, size_t extra_bytes);
void release_buffers(Kernel *kernel, size_t above);
void start_draft(Draft *draft);
void copy_to_draft(Kernel *kernel, Draft *draft, Text text, const uint8_t *from, const uint8_t *to);
void add_to_draft(Kernel *kernel, Draft *draft, const uint8_t *bytes, size_t size, const uint32_t *origin);
void add_character(Kernel *kernel, Draft *draft, uint32_t code, const uint32_t *origin);
Text finish_draft(Kernel *kernel, Draft *draft);

/* Returns the end of what is used, after which `extra` bytes and PADDING are free. */
static inline void *reserve(Kernel *kernel, Buffer *buffer, size_t extra) {
    if (UNLIKELY(buffer->used + extra + PADDING > buffer->size)) grow(kernel, buffer, extra);
    return buffer->data + buffer->used;
}

static inline void *append(Kernel *kernel, Buffer *buffer, size_t size) {
    void *place = reserve(kernel, buffer, size);
    buffer->used += size;
    return place;
}

/* Lets Python see now and then that a long text is coming along. */
static inline void note_progress(Kernel *kernel, size_t bytes) {
    if (UNLIKELY((kernel->unreported += bytes) > 1 << 20)) check_in(kernel, 0);
}

static inline const uint32_t *origin_at(Text text, const uint8_t *at) {
    return text.origins ? text.origins + (at - text.bytes) : NULL;
}

static inline Text part_of(Text text, const uint8_t *from, const uint8_t *to) {
    return (Text){from, (size_t)(to - from), origin_at(text, from)};
}

/* pipeline.c */
void encode_text(Kernel *kernel, Text text);

/* added.c */
int learn_tokens(AddedTokens *added, PyObject *listed);
void split_at_tokens(Kernel *kernel, const AddedTokens *added, Text text, void (*encode_rest)(Kernel *, Text));

/* normalize.c, compose.c, charsmap.c */
int add_normalizer(Kernel *kernel, const char *kind, Text pattern, Text content);
Text normalize(Kernel *kernel, Text text);
enum { COMPOSES = 1, COMPATIBLY = 2 };
int form_may_change(const Normalizer *step, uint32_t code);
Text normalize_form(Kernel *kernel, const Normalizer *step, Text text, Draft *draft);
int charsmap_may_change(const Normalizer *step, uint32_t code);
Text apply_charsmap(Kernel *kernel, const Normalizer *step, Text text, Draft *draft);

/* suspects.c */
int list_suspects(Normalizer *step);
const uint8_t *next_suspect(const Suspects *suspects, const uint8_t *at, const uint8_t *end);

/* cuts.c */
enum { CUT_BLOCK = 1024 };
void prepare_cuts(void);
size_t find_cuts(const CutRule *rule, Text text, size_t start, size_t end, uint16_t *cuts);

/* cache.c */
void encode_words(Kernel *kernel, Text text);
void set_cache_budget(Cache *cache, size_t budget);
size_t cache_bytes(const Cache *cache);
void free_cache(Cache *cache);

/* split.c */
int add_splitter(Kernel *kernel, const char *kind, unsigned most_digits, int keeps_gaps);
void split(Kernel *kernel, size_t step, Text text);

/* vocabulary.c */
PyObject *compile_vocabulary(PyObject *module, PyObject *args);
PyObject *find_piece(PyObject *module, PyObject *args);

/* The models. */
void prepare_letters(Model *model);
void encode_bpe(Kernel *kernel, Text piece);
void encode_wordpiece(Kernel *kernel, Text piece);
void encode_unigram(Kernel *kernel, Text piece);

/* Follows some text through the trie of pieces. */
static inline uint32_t follow(PairMap trie, uint32_t node, const uint8_t *at, const uint8_t *end, uint32_t *id) {
    for (*id = NO_VALUE; at < end && node;) node = trie_child(trie, node, read_character(&at), id);
    return node;
}

/* offsets.c */
typedef struct {
    uint32_t leading, trailing;
} BlankEnds;
Text with_origins(Kernel *kernel, Text text);
void note_span(Kernel *kernel, size_t start, size_t end, BlankEnds blank);
BlankEnds count_blank_ends(const uint8_t *start, const uint8_t *end);

static inline void append_id(Kernel *kernel, uint32_t id) {
    memcpy(append(kernel, &kernel->ids, (size_t)kernel->id_bytes), &id, 4);
}

/* A model's token, from byte `start` to byte `end` of `kernel->piece`. */
static inline void emit(Kernel *kernel, uint32_t id, size_t start, size_t end) {
    if (UNLIKELY(kernel->wants_offsets)) {
        uint32_t both = kernel->trim ? kernel->model.blank_ends[id] : 0;
        note_span(kernel, start, end, (BlankEnds){both >> 16, both & 0xFFFF});
    }
    append_id(kernel, id);
}

/* Takes back all ids after the first `id_bytes` bytes of them. */
static inline void take_back(Kernel *kernel, size_t id_bytes) {
    kernel->ids.used = id_bytes;
    if (kernel->wants_offsets) kernel->spans.used = id_bytes / (size_t)kernel->id_bytes * 2 * sizeof(uint32_t);
}
