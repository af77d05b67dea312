/* Tells a URL or an e-mail address, which the splitter leaves whole. */
#include "filters.h"

enum { LONGEST_LABEL = 64 };

static int is_alphanumeric(uint32_t code) {
    return is_digit(code) || (code | 0x20) - 'a' < 26 || (code >= 0xA1 && code <= 0xFFFF);
}

/* Whether what follows a host may: nothing, or a path, each perhaps after a port. */
static int is_port_or_path(Text text) {
    if (text.start < text.end && *text.start == ':') {
        const uint8_t *port = ++text.start;
        while (text.start < text.end && is_digit(*text.start)) text.start++;
        if (text.start - port < 2 || text.start - port > 5) return 0;
    }
    return text.start == text.end || *text.start == '/' || *text.start == '?' || *text.start == '#';
}

static int starts_with_host(Text text) {
    int labels = 0, numbers = 0;
    for (;; text.start++) {
        uint32_t first = 0, last = 0, size = 0, lower = 0, digits = 0;
        for (const uint8_t *next = text.start; text.start < text.end; text.start = next) {
            uint32_t code = read_character(&next);
            if (!is_alphanumeric(code) && code != '-' && code != '_') break;
            if (!size++) first = code;
            last = code;
            lower += (kind_of(code) & LOWER) != 0;
            digits += is_digit(code);
        }
        if (!is_alphanumeric(first) || !is_alphanumeric(last) || size > LONGEST_LABEL) return 0;
        labels++;
        numbers += digits == size && size <= 3;
        if (text.start < text.end && *text.start == '.') continue;
        int is_name = labels > 1 && lower == size && size >= 2;
        return (is_name || (labels == 4 && numbers == 4)) && is_port_or_path(text);
    }
}

int looks_like_url(Text text) {
    if (starts_with_host(text)) return 1;
    const uint8_t *scheme = text.start;
    while (scheme < text.end && (kind_at(scheme) & (LETTER | DECIMAL) || (*scheme && strchr("_+-.", *scheme))))
        read_character(&scheme);
    if (count_characters((Text){text.start, scheme}) >= 2 && text.end - scheme > 3 && !memcmp(scheme, "://", 3) &&
        starts_with_host((Text){scheme + 3, text.end}))
        return 1;
    for (const uint8_t *at = text.start + 1; at < text.end; at++)
        if (*at == '@' && starts_with_host((Text){at + 1, text.end})) return 1;
    return 0;
}
