/* The hash of some bytes, as python_hash_ranges in text_loops.py. A stable split depends on its values. */
#pragma once

#include "loops.h"

/* `readable` bytes follow `bytes`, and at least `size`. */
static inline uint64_t hash_bytes(const uint8_t *bytes, int64_t size, int64_t readable) {
    uint64_t hash = (uint64_t)size * BASE, last = 0;
    for (; size > 8; bytes += 8, size -= 8, readable -= 8) hash = mixed(hash ^ load8(bytes));
    if (!UNLIKELY(readable < 8 || !size)) last = load8(bytes) & UINT64_MAX >> (64 - 8 * size);
    else if (size) memcpy(&last, bytes, (size_t)size);
    return mixed(hash ^ last);
}
