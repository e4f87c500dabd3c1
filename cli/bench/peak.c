// All threads multiply in registers for a while, and count what they get done in each stretch of
// it. The best stretch is the one in which other programs took the least.
#include "cli/bench/peak.h"

#include "base/clock.h"
#include "base/integer.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    STRETCHES = 64,
    STRETCH_NANOSECONDS = 2 * 1000 * 1000,
    TURNS = 5000, // Between two looks at the clock.
    CHAINS = 12,
};

typedef struct {
    int64_t start;
    _Atomic int64_t flops[STRETCHES];
} Tally;

// In assembly, so that the rate does not depend on how this file is compiled.
#define MULTIPLY_IN(registers, turns)                                                             \
    __asm__ volatile("vzeroall\n"                                                                 \
                     "1:\n"                                                                       \
                     ".irp chain, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11\n"                         \
                     "vfmadd231ps %%" registers "12, %%" registers "12, %%" registers "\\chain\n" \
                     ".endr\n"                                                                    \
                     "dec %0\n"                                                                   \
                     "jnz 1b\n"                                                                   \
                     "vzeroupper"                                                                 \
                     : "+r"(turns)                                                                \
                     :                                                                            \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",      \
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

// Returns how many operations it has done.
static int64_t multiply(void) {
    int turns = TURNS;
    int64_t lanes = __builtin_cpu_supports("avx512f") ? 16 : 8;
    if (lanes == 16) {
        MULTIPLY_IN("zmm", turns);
    } else {
        MULTIPLY_IN("ymm", turns);
    }
    return 2 * lanes * CHAINS * TURNS;
}

static void *keep_multiplying(void *argument) {
    Tally *tally = argument;
    for (;;) {
        int64_t flops = multiply();
        int64_t stretch = (clock_nanoseconds() - tally->start) / STRETCH_NANOSECONDS;
        if (stretch >= STRETCHES) {
            return NULL;
        }
        tally->flops[stretch] += flops;
    }
}

double measure_peak_flops(Arena *arena, int threads) {
    Tally tally = {.start = clock_nanoseconds()};
    pthread_t *helpers = NEW(arena, pthread_t, threads);
    int count = 0;
    while (count < threads - 1 &&
           !pthread_create(&helpers[count], NULL, keep_multiplying, &tally)) {
        count++;
    }
    keep_multiplying(&tally);
    while (count) {
        pthread_join(helpers[--count], NULL);
    }
    int64_t most = 0;
    for (int i = 0; i < STRETCHES; i++) {
        most = max_of(most, tally.flops[i]);
    }
    return 1e9 * (double)most / STRETCH_NANOSECONDS;
}
