/* Finds the places where a rule cuts some bytes: with AVX2 where the processor has it, else a byte at a time. */

typedef struct {
    uint8_t classes[256]; /* text is cut between bytes a and b if classes[a] >> 4 & classes[b] */
    uint8_t drops_space;  /* " word" and "word" have the same ids */
} Rule;

enum { SCAN_SLACK = 64 }; /* entries that a scan may write past its last cut */

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2,bmi,popcnt")))

/* A shuffle looks up 16 bytes' classes, and gives 0 for an index with its high bit set. */
AVX2 static inline __m256i classes_in_rows(const Rule *rule, __m256i bytes, int first_row) {
    __m256i classes = _mm256_setzero_si256();
    for (int row = first_row; row < first_row + 8; row++) {
        __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(rule->classes + 16 * row)));
        __m256i index = _mm256_adds_epu8(bytes ^ _mm256_set1_epi8((char)(16 * row)), _mm256_set1_epi8(0x70));
        classes |= _mm256_shuffle_epi8(table, index);
    }
    return classes;
}

/* `size` is a multiple of 32. */
AVX2 static size_t scan_vectors(const Rule *rule, const uint8_t *bytes, size_t size, uint8_t before, uint32_t *cuts) {
    __m256i earlier = _mm256_set1_epi8((char)before);
    size_t count = 0;
    for (uint32_t at = 0; at < size; at += 32) {
        __m256i vector = _mm256_loadu_si256((const __m256i *)(bytes + at)), classes = classes_in_rows(rule, vector, 0);
        if (_mm256_movemask_epi8(vector)) classes |= classes_in_rows(rule, vector, 8);
        __m256i moved = _mm256_alignr_epi8(classes, _mm256_permute2x128_si256(earlier, classes, 0x21), 15);
        __m256i both = _mm256_srli_epi16(moved, 4) & classes & _mm256_set1_epi8(0x0F);
        uint32_t found = ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(both, _mm256_setzero_si256()));
        uint32_t *next = cuts + count;
        count += (size_t)__builtin_popcount(found), earlier = classes;
        do /* twelve at a time, so that the number of turns is easy to predict */
            for (int n = 0; n < 12; n++) *next++ = at + _tzcnt_u32(found), found &= found - 1;
        while (found);
    }
    return count;
}
#endif

/* Rules see single bytes, so a cut beside a character of several is checked here. */
static int wide_cut_is_safe(const uint8_t *cut) {
    if (cut[0] == 0xE4) return cut[1] >= 0xB8; /* Han starts at U+4E00 */
    if (cut[0] >= 0x80 || cut[-1] < 0x80) return 1;
    uint32_t before = cut[-1] & 0x3F;
    if (cut[-2] >= 0xC0) before |= (cut[-2] & 0x1Fu) << 6;
    else if (cut[-3] >= 0xE0) before |= (cut[-2] & 0x3Fu) << 6 | (cut[-3] & 0x0Fu) << 12;
    else return 1;
    return !(before == 0x85 || before == 0xA0 || before == 0x1680 || before == 0x180E || before == 0x3000 ||
             (before >= 0x2000 && before <= 0x200A) || before == 0x2028 || before == 0x2029 || before == 0x202F ||
             before == 0x205F);
}

/* `is_start` says that no byte comes before these. Returns the number of cuts. */
static inline size_t scan(const Rule *rule, const uint8_t *bytes, size_t size, int is_start, uint32_t *cuts) {
    size_t count = 0, at = 0;
    uint8_t before = is_start ? 0 : rule->classes[bytes[-1]], any_bits = is_start ? 0 : bytes[-1];
#ifdef AVX2
    if (size >= 32 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi")) {
        count = scan_vectors(rule, bytes, at = size & ~(size_t)31, before, cuts);
        before = rule->classes[bytes[at - 1]];
    }
#endif
    for (; at < size; at++) {
        uint8_t class = rule->classes[bytes[at]];
        cuts[count] = (uint32_t)at;
        count += (before >> 4 & class) != 0;
        before = class;
    }
    for (at = 0; at < size; at++) any_bits |= bytes[at];
    if (any_bits < 0x80) return count;
    size_t safe = 0;
    for (size_t n = 0; n < count; n++) {
        const uint8_t *cut = bytes + cuts[n];
        if ((cut[0] | cut[-1]) < 0x80 || wide_cut_is_safe(cut)) cuts[safe++] = cuts[n];
    }
    return safe;
}
