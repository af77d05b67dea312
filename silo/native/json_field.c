/* One string field out of JSON Lines, and into them, with no Python object for each record.
 *
 * The reader checks all of each line. At anything unusual it declines, and the ordinary parser gives the verdict.
 */
#include "json_string.h"
#include "loops.h"

enum { DEEPEST = 64, LONGEST_NUMBER = 100 };

/* ---- Runs of bytes that stand for themselves in a string ---- */

static inline int needs_escape(uint8_t byte) { return byte < ' ' || byte == '"' || byte == '\\'; }

/* Returns their number, and sets a bit of `is_wide` if one is not ASCII. It may write 32 bytes past them. */
static size_t copy_run_portably(const uint8_t *from, size_t most, uint8_t *to, uint32_t *is_wide) {
    size_t size = 0;
    for (; size < most && !needs_escape(from[size]); size++) *is_wide |= (to[size] = from[size]) & 0x80;
    return size;
}

#ifdef AVX2
AVX2 static size_t copy_run_with_vectors(const uint8_t *from, size_t most, uint8_t *to, uint32_t *is_wide) {
    size_t size = 0;
    for (; size + 32 <= most; size += 32) {
        __m256i bytes = load32(from + size), controls = equal_to(bytes & _mm256_set1_epi8(~0x1F), 0);
        uint32_t stops = high_bits(controls | equal_to(bytes, '"') | equal_to(bytes, '\\'));
        _mm256_storeu_si256((__m256i *)(to + size), bytes);
        *is_wide |= high_bits(bytes) & (stops ^ (stops - 1));
        if (stops) return size + _tzcnt_u32(stops);
    }
    return size + copy_run_portably(from + size, most - size, to + size, is_wide);
}
#endif

#define copy_run CHOOSE(copy_run_with_vectors, copy_run_portably)

/* ---- Reading ---- */

typedef struct {
    const uint8_t *at, *end; /* a zero byte stands at the end */
    uint8_t *out; /* where the next string goes */
    uint8_t *rest; /* where the lines go on without the field's texts, or NULL if they are not wanted */
    const uint8_t *uncopied; /* the first byte that `rest` still lacks */
} Parser;

/* A zero byte must stand at the end. */
static int is_utf8_portably(const uint8_t *at, const uint8_t *end) {
    while (at < end) {
        unsigned size = *at < 0x80 ? 1 : valid_size(at);
        if (!size) return 0;
        at += size;
    }
    return 1;
}

#ifdef AVX2
/* Continuation bytes must stand just where the leads before them call for one. Zeros must follow the end. */
AVX2 static int is_utf8_with_vectors(const uint8_t *at, const uint8_t *end) {
    for (uint64_t called_for = 0; at <= end; at += 32, called_for >>= 32) {
        __m256i bytes = load32(at);
        uint64_t wide = high_bits(bytes), two = wide & high_bits(_mm256_slli_epi16(bytes, 1));
        uint64_t three = two & high_bits(_mm256_slli_epi16(bytes, 2)),
                 four = three & high_bits(_mm256_slli_epi16(bytes, 3));
        called_for |= two << 1 | three << 2 | four << 3;
        if ((uint32_t)called_for != (wide ^ two)) return 0;
        /* Only these leads can start a form that is too long, a surrogate or no character. */
        __m256i odd = equal_to(bytes | _mm256_set1_epi8(1), (char)0xC1) | equal_to(bytes, (char)0xE0) |
                      equal_to(bytes, (char)0xED);
        for (uint64_t rest = four | high_bits(odd); rest; rest &= rest - 1)
            if (!valid_size(at + _tzcnt_u64(rest))) return 0;
    }
    return 1;
}
#endif

/* As Python's `str.isspace`, but also true of no text. */
static int is_blank(const uint8_t *at, const uint8_t *end) {
    while (at < end) {
        uint32_t code = read_character(&at);
        if (!((code >= 9 && code <= 13) || (code >= 28 && code <= 32) || code == 0x85 || code == 0xA0 ||
              code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 || code == 0x2029 ||
              code == 0x202F || code == 0x205F || code == 0x3000))
            return 0;
    }
    return 1;
}

static inline int takes(Parser *parser, uint8_t mark) {
    while (*parser->at == ' ' || *parser->at == '\t' || *parser->at == '\r') parser->at++;
    return *parser->at == mark && ++parser->at;
}

/* After its opening quote. Returns the end of its content, which is at `out`; or NULL. */
static uint8_t *read_string(Parser *parser) {
    const uint8_t *at = parser->at;
    uint8_t *out = parser->out;
    uint32_t is_wide = 0;
    for (;;) {
        size_t size = copy_run(at, (size_t)(parser->end - at), out, &is_wide);
        at += size, out += size;
        if (*at == '"') break;
        if (*at != '\\' || !(at = unescape(at, &out))) return NULL;
    }
    parser->at = at + 1;
    memset(out, 0, 32);
    return !is_wide || CHOOSE(is_utf8_with_vectors, is_utf8_portably)(parser->out, out) ? out : NULL;
}

static int skip_digits(Parser *parser) {
    const uint8_t *start = parser->at;
    while (*parser->at >= '0' && *parser->at <= '9') parser->at++;
    return parser->at > start && parser->at - start <= LONGEST_NUMBER;
}

static int skip_number(Parser *parser) {
    parser->at += *parser->at == '-';
    if (*parser->at == '0') parser->at++;
    else if (!skip_digits(parser)) return 0;
    if (*parser->at == '.' && (parser->at++, !skip_digits(parser))) return 0;
    if ((*parser->at | 0x20) != 'e') return 1;
    parser->at += 1 + (parser->at[1] == '+' || parser->at[1] == '-');
    return skip_digits(parser);
}

static int skip_word(Parser *parser, const char *word) {
    return !strncmp((const char *)parser->at, word, strlen(word)) && (parser->at += strlen(word));
}

static int skip_value(Parser *parser, int depth) {
    if (takes(parser, '"')) return read_string(parser) != NULL;
    int is_object = takes(parser, '{');
    if (!is_object && !takes(parser, '['))
        return skip_word(parser, "null") || skip_word(parser, "true") || skip_word(parser, "false") ||
               skip_number(parser);
    if (takes(parser, is_object ? '}' : ']')) return 1;
    do {
        if (is_object && !(takes(parser, '"') && read_string(parser) && takes(parser, ':'))) return 0;
        if (depth == DEEPEST || !skip_value(parser, depth + 1)) return 0;
    } while (takes(parser, ','));
    return takes(parser, is_object ? '}' : ']');
}

static void copy_to_rest(Parser *parser) {
    size_t size = (size_t)(parser->at - parser->uncopied);
    if (parser->rest) memcpy(parser->rest, parser->uncopied, size), parser->rest += size;
}

/* After its opening quote. */
static int read_text(Parser *parser) {
    copy_to_rest(parser);
    parser->out = read_string(parser);
    parser->uncopied = parser->at - 1;
    return parser->out != NULL;
}

/* Leaves the field's text before `out`. Returns 0 unless the line is an object that has it once. */
static int read_record(Parser *parser, const char *field, size_t field_size) {
    int found = 0;
    if (!takes(parser, '{')) return 0;
    do {
        uint8_t *end = takes(parser, '"') ? read_string(parser) : NULL;
        if (!end || !takes(parser, ':')) return 0;
        if ((size_t)(end - parser->out) != field_size || memcmp(parser->out, field, field_size)) {
            if (!skip_value(parser, 1)) return 0;
        } else if (found++ || !takes(parser, '"') || !read_text(parser)) {
            return 0;
        }
    } while (takes(parser, ','));
    return takes(parser, '}') && found && (takes(parser, '\n') || parser->at == parser->end);
}

PyObject *read_json_field(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *chunk;
    const char *field;
    Py_ssize_t field_size;
    int wants_rest;
    if (!PyArg_ParseTuple(args, "Ss#p", &chunk, &field, &field_size, &wants_rest)) return NULL;
    size_t size = (size_t)PyBytes_Size(chunk), most = size / strlen("{\"\":\"x\"}") + 1, texts = 0;
    PyObject *data = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size + PADDING), *result = NULL;
    int64_t *bounds = malloc((most + 1) * 8), *places = malloc(most * 16), line = 0, records = 0;
    uint8_t *rest = wants_rest ? malloc(size + 1) : NULL;
    if (data && bounds && places && (rest || !wants_rest)) {
        uint8_t *first = (uint8_t *)PyBytes_AsString(data);
        const uint8_t *start = (const uint8_t *)PyBytes_AsString(chunk);
        Parser parser = {start, NULL, first, rest, start};
        int is_plain = 1;
        bounds[0] = 0;
        for (parser.end = parser.at + size; is_plain && parser.at < parser.end; line++) {
            uint8_t *text = parser.out;
            if (takes(&parser, '\n') || parser.at == parser.end) continue;
            if (!(is_plain = read_record(&parser, field, (size_t)field_size))) break;
            if (is_blank(text, parser.out)) parser.out = text;
            else places[2 * texts] = line, places[2 * texts + 1] = records, bounds[++texts] = parser.out - first;
            records++;
        }
        if (is_plain) memset(parser.out, 0, PADDING), copy_to_rest(&parser);
        result = is_plain ? Py_BuildValue("Oy#y#Ly#", data, bounds, (Py_ssize_t)(texts + 1) * 8, places,
                                          (Py_ssize_t)texts * 16, (long long)records, rest,
                                          (Py_ssize_t)(parser.rest - rest))
                          : Py_NewRef(Py_None);
    } else if (data) {
        PyErr_NoMemory();
    }
    Py_XDECREF(data), free(bounds), free(places), free(rest);
    return result;
}

/* ---- Writing, byte for byte as Python's json module does without `ensure_ascii` ---- */

static uint8_t *write_escaped(uint8_t *out, const uint8_t *at, const uint8_t *end) {
    static const uint8_t letters[256] = {
        ['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'};
    for (uint32_t is_wide = 0;; at++) {
        size_t size = copy_run(at, (size_t)(end - at), out, &is_wide);
        at += size, out += size;
        if (at == end) return out;
        *out++ = '\\';
        if (letters[*at]) *out++ = letters[*at];
        else memcpy(out, "u00", 3), out[3] = '0' + *at / 16, out[4] = "0123456789abcdef"[*at % 16], out += 5;
    }
}

/* One field of every line. Its texts lie in `data` between `bounds`, and `chosen` has the number of each line's. */
typedef struct {
    const char *before;
    Py_ssize_t before_size;
    Py_buffer data, bounds, chosen;
    int is_json; /* The texts are copied as they are. */
} Column;

/* The most bytes that a column may take in so many lines, or -1 if its numbers lead outside its buffers. */
static int64_t room_for(const Column *column, Py_ssize_t lines) {
    const int64_t *bounds = column->bounds.buf, *chosen = column->chosen.buf;
    int64_t room = lines * column->before_size;
    if (column->chosen.len != lines * 8) return -1;
    for (Py_ssize_t n = 0; n < lines; n++) {
        if (chosen[n] < 0 || chosen[n] >= column->bounds.len / 8 - 1) return -1;
        int64_t start = bounds[chosen[n]], end = bounds[chosen[n] + 1];
        if (start < 0 || end < start || end > column->data.len) return -1;
        room += 6 * (end - start) + 2;
    }
    return room;
}

static uint8_t *write_value(uint8_t *out, const Column *column, Py_ssize_t line) {
    const int64_t *bounds = (const int64_t *)column->bounds.buf + ((const int64_t *)column->chosen.buf)[line];
    const uint8_t *start = (const uint8_t *)column->data.buf + bounds[0];
    size_t size = (size_t)(bounds[1] - bounds[0]);
    memcpy(out, column->before, (size_t)column->before_size), out += column->before_size;
    if (column->is_json) return (uint8_t *)memcpy(out, start, size) + size;
    *out++ = '"';
    out = write_escaped(out, start, start + size);
    *out++ = '"';
    return out;
}

static PyObject *write_lines(const Column *columns, Py_ssize_t count, Py_ssize_t lines) {
    int64_t room = 2 * lines + PADDING;
    for (Py_ssize_t n = 0; n < count; n++) {
        int64_t own = room_for(&columns[n], lines);
        if (own < 0) return PyErr_SetString(PyExc_ValueError, "a text lies outside its column"), NULL;
        room += own;
    }
    uint8_t *first = malloc((size_t)room), *out = first; /* Only the pages that are written to take memory. */
    if (!first) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t line = 0; line < lines; line++) {
        for (Py_ssize_t n = 0; n < count; n++) out = write_value(out, &columns[n], line);
        memcpy(out, "}\n", 2), out += 2;
    }
    Py_END_ALLOW_THREADS
    PyObject *result = PyBytes_FromStringAndSize((char *)first, out - first);
    free(first);
    return result;
}

PyObject *write_json_lines(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *given, *result = NULL;
    Py_ssize_t lines, parsed = 0;
    if (!PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &given, &lines)) return NULL;
    Py_ssize_t count = PyTuple_Size(given);
    Column *columns = calloc((size_t)count + 1, sizeof(Column));
    if (!columns) return PyErr_NoMemory();
    for (Column *next = columns; parsed < count; next++, parsed++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(given, parsed), "y#y*y*y*p", &next->before, &next->before_size,
                              &next->data, &next->bounds, &next->chosen, &next->is_json))
            break;
    if (parsed == count) result = write_lines(columns, count, lines);
    for (Column *column = columns; column < columns + parsed; column++)
        PyBuffer_Release(&column->data), PyBuffer_Release(&column->bounds), PyBuffer_Release(&column->chosen);
    free(columns);
    return result;
}
