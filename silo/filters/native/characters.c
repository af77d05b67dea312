/* The kind of each character. */
#include "filters.h"

#include "characters_data.h"

uint16_t basic_kinds[0x10000];
enum { RUNS = sizeof run_starts / sizeof *run_starts };

void load_kinds(void) {
    for (size_t run = 0; run_starts[run] < 0x10000; run++)
        for (uint32_t code = run_starts[run]; code < run_starts[run + 1] && code < 0x10000; code++)
            basic_kinds[code] = run_kinds[run];
}

unsigned astral_kind(uint32_t code) {
    size_t low = 0, high = RUNS;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (run_starts[middle] <= code) low = middle;
        else high = middle;
    }
    return run_kinds[low];
}
