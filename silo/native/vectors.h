/* AVX2 code is chosen at run time. Each use of it has a portable twin with the same results. */
#pragma once

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "silo's C code needs a little-endian processor"
#endif

#include <stdint.h>
#include <string.h>

#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

enum { PADDING = 128 }; /* readable bytes after every text, so that no loop needs a separate tail */

extern int uses_vectors;

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,bmi,popcnt")))
#define HAS_VECTORS (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi"))
#define CHOOSE(vectors, portable) (uses_vectors ? vectors : portable)

AVX2 static inline __m256i load32(const void *bytes) { return _mm256_loadu_si256((const __m256i *)bytes); }
AVX2 static inline __m256i load_table(const void *bytes) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)bytes));
}
AVX2 static inline __m256i equal_to(__m256i bytes, char wanted) {
    return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(wanted));
}
AVX2 static inline uint32_t high_bits(__m256i bytes) { return (uint32_t)_mm256_movemask_epi8(bytes); }
#else
#define HAS_VECTORS 0
#define CHOOSE(vectors, portable) portable
#endif

#define EACH_BYTE(value) (UINT64_C(0x0101010101010101) * (value))

static inline uint64_t load8(const void *bytes) {
    uint64_t value;
    memcpy(&value, bytes, 8);
    return value;
}

/* The high bit of each ASCII byte that is `least` or more. */
static inline uint64_t at_least(uint64_t bytes, uint8_t least) {
    return ((bytes & EACH_BYTE(0x7F)) + EACH_BYTE(0x80 - least)) & ~bytes & EACH_BYTE(0x80);
}

/* The high bit of each byte that is not printable ASCII. */
static inline uint64_t unprintable(uint64_t bytes) {
    return (at_least(bytes, ' ') ^ at_least(bytes, 0x7F)) ^ EACH_BYTE(0x80);
}
