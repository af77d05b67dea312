/* Finds the few lines that Python must look at: for personal identifiers, and for mojibake. */
#include "filters.h"

/* Each gives a place in `rest` that is cause for a look, or NULL. `text` is the whole of which it is the rest. */
typedef const uint8_t *(*Finder)(Text text, Text rest);

static int is_capital(uint32_t byte) { return byte - 'A' < 26u; }

static int is_hexadecimal(uint32_t byte) { return is_digit(byte) || (byte | 0x20) - 'a' < 6u; }

/* Whether the digit at `at` follows a country's letters, and what comes after may be an account. */
static int may_be_iban(Text text, const uint8_t *at) {
    enum { SHORTEST = 13 };
    if (at - text.start < 2 || text.end - at < SHORTEST || !is_capital(at[-1]) || !is_capital(at[-2])) return 0;
    for (int place = 1; place < SHORTEST; place++)
        if (!is_digit(at[place]) && !is_capital(at[place]) && at[place] != ' ' && at[place] < 0x80) return 0;
    return is_digit(at[1]);
}

/* Public addresses start with 2 or 3. */
static int may_be_ipv6(Text rest) {
    const uint8_t *at = rest.start;
    if (size_of(rest) < 7 || (at[0] != '2' && at[0] != '3') || at[4] != ':') return 0;
    return is_hexadecimal(at[1]) && is_hexadecimal(at[2]) && is_hexadecimal(at[3]) &&
           (is_hexadecimal(at[5]) || at[5] == ':');
}

/* Moves past a number and its separators. Tells whether it may be an IPv4 address or a card's number. */
static int may_be_long_number(Text *rest) {
    size_t digits = 0, dots = 0;
    while (rest->start < rest->end && is_digit(*rest->start)) {
        digits++;
        const uint8_t *next = ++rest->start;
        size_t gap = *next == '.' || *next == ' ' || *next == '-' ? 1 : *next == 0xC2 && next[1] == 0xA0 ? 2 : 0;
        if (gap && next + gap < rest->end && is_digit(next[gap])) {
            dots += *next == '.';
            rest->start += gap;
            if (may_be_ipv6(*rest)) return 1;
        }
    }
    return dots >= 3 || digits >= 13;
}

static const uint8_t *find_identifier(Text text, Text rest) {
    while (rest.start < rest.end) {
        Bytes bytes = load16(rest.start);
        unsigned skipped = first_set((Bytes)(((Bytes)(bytes - '0') < 10) | (bytes == '@')));
        const uint8_t *at = rest.start += skipped;
        if (skipped == 16 || at >= rest.end) continue;
        if (*at == '@') {
            if (at > text.start && at[-1] > ' ' && at + 1 < rest.end && at[1] > ' ') return at;
            rest.start++;
        } else if (may_be_iban(text, at) || may_be_ipv6(rest) || may_be_long_number(&rest)) {
            return at;
        }
    }
    return NULL;
}

/* Whether a one-byte encoding reads one of UTF-8's continuation bytes as this character. */
static int may_be_continuation(uint32_t code) {
    int is_of_windows = (code >= 0x152 && code <= 0x2DC && code != 0x17C) || (code >= 0x2013 && code <= 0x2122);
    int is_cyrillic = (code >= 0x401 && code <= 0x40F) || (code >= 0x452 && code <= 0x45F);
    return (code >= 0x80 && code <= 0xBF) || is_of_windows || is_cyrillic;
}

static int may_be_mojibake(uint32_t code, uint32_t next) {
    if (code <= 0x9F) return 1; /* No text has these controls on purpose. */
    if (code == 0xC3 && next == ' ') return 1; /* An à whose second byte has become a plain space. */
    if (code == 0x221A || code == 0x201A) return next >= 0xA1; /* As Mac OS reads UTF-8. */
    int is_lead = (code >= 0xC2 && code <= 0xF4) || code == 0x102 || code == 0x420 || code == 0x421 || code == 0x432;
    return is_lead && may_be_continuation(next);
}

static const uint8_t *find_mojibake(Text text, Text rest) {
    (void)text;
    while (rest.start < rest.end) {
        unsigned skipped = first_set((Bytes)(load16(rest.start) >= 0xC0));
        const uint8_t *at = rest.start += skipped;
        if (skipped == 16 || at >= rest.end) continue;
        uint32_t code = read_character(&rest.start);
        if (may_be_mojibake(code, rest.start < rest.end ? character_at(rest.start) : 0)) return at;
    }
    return NULL;
}

/* Takes (data, bounds). Returns three int64 for each such line: its text's number, and its start and end in the data.
 */
static PyObject *lines_with(PyObject *args, Finder find) {
    Texts texts;
    if (!PyArg_ParseTuple(args, "y*y*", &texts.data, &texts.bounds) || !open_texts(&texts)) return NULL;
    const uint8_t *data = texts.data.buf;
    Room found = {0};
    size_t bytes = 0;
    int has_room = 1;
    for (Py_ssize_t number = 0; has_room && number < texts.count; number++) {
        Text text = text_at(&texts, number), rest = text;
        for (const uint8_t *start; has_room && (start = find(text, rest));) {
            while (start > rest.start && start[-1] != '\n') start--;
            rest = (Text){start, text.end};
            int64_t line[] = {number, start - data, take_line(&rest).end - data};
            if ((has_room = make_room(&found, bytes + sizeof line)))
                memcpy((char *)found.items + bytes, line, sizeof line);
            bytes += sizeof line;
        }
    }
    PyObject *lines = has_room ? PyBytes_FromStringAndSize(found.items, (Py_ssize_t)bytes) : PyErr_NoMemory();
    free(found.items);
    close_texts(&texts);
    return lines;
}

PyObject *lines_with_identifiers(PyObject *module, PyObject *args) {
    (void)module;
    return lines_with(args, find_identifier);
}

PyObject *lines_with_mojibake(PyObject *module, PyObject *args) {
    (void)module;
    return lines_with(args, find_mojibake);
}
