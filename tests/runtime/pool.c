// The CPU's thread pool.
#include "runtime/cpu/pool.h"

#include "runtime/cpu/cores.h"
#include "tests/runtime/fixtures.h"

#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    THREADS = 4,
    MOST_CHUNKS = 37
};

static void count_runs(const void *job, uint32_t begin, uint32_t end, int thread) {
    (void)thread;
    for (uint32_t chunk = begin; chunk < end; chunk++) {
        ((int *)job)[chunk]++;
    }
}

Test(pool, runs_each_chunk_once, .timeout = 60) {
    Pool *pool = pool_create(THREADS);
    CHECK_INTEGER(pool_threads(pool), THREADS);
    for (uint32_t round = 0; round < 20000; round++) {
        int runs[MOST_CHUNKS] = {0};
        uint32_t chunks = 1 + round % MOST_CHUNKS;
        pool_run(pool, count_runs, runs, chunks, 1 + (int)(round % THREADS));
        for (uint32_t chunk = 0; chunk < MOST_CHUNKS; chunk++) {
            CHECK_INTEGER(runs[chunk], chunk < chunks);
        }
        if (round % 1000 == 0) {
            usleep(1000);
        }
    }
    pool_destroy(pool);
}

typedef struct {
    atomic_int arrived, deaf_to_signals;
    int chunk_of[THREADS];
} Meeting;

// No thread leaves before all have come, and the workers leave after the owner has gone to sleep.
static void meet(const void *job, uint32_t begin, uint32_t end, int thread) {
    (void)end;
    Meeting *meeting = (Meeting *)job;
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    meeting->deaf_to_signals += sigismember(&mask, SIGINT);
    meeting->arrived++;
    while (meeting->arrived < THREADS) {
        usleep(100);
    }
    usleep(thread ? 5000 : 0);
    meeting->chunk_of[thread] = (int)begin;
}

Test(pool, wakes_sleepers_who_start_on_their_own_share, .timeout = 60) {
    Pool *pool = pool_create(THREADS);
    for (int round = 0; round < 5; round++) {
        usleep(5000);
        Meeting meeting = {0};
        pool_run(pool, meet, &meeting, THREADS, THREADS);
        CHECK_INTEGER(meeting.deaf_to_signals, THREADS - 1);
        for (int thread = 0; thread < THREADS; thread++) {
            CHECK_INTEGER(meeting.chunk_of[thread], thread);
        }
    }
    pool_destroy(pool);
}

// The thread that has chunk 0 stays there until the other has done all that is left.
static void hold_up(const void *job, uint32_t begin, uint32_t end, int thread) {
    (void)thread;
    atomic_uint *done = (atomic_uint *)job;
    *done += end - begin;
    while (begin == 0 && *done < MOST_CHUNKS) {
        usleep(100);
    }
}

Test(pool, takes_over_the_share_of_a_thread_that_is_held_up, .timeout = 60) {
    Pool *pool = pool_create(2);
    atomic_uint done = 0;
    pool_run(pool, hold_up, &done, MOST_CHUNKS, 2);
    CHECK_INTEGER(done, MOST_CHUNKS);
    pool_destroy(pool);
}

Test(pool, counts_only_the_cores_that_it_may_use) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    CHECK_INTEGER(usable_cores(), 1);
}

Test(pool, keeps_to_the_tightest_quota, .init = enter_folder, .fini = leave_folder) {
    // Each row adds or replaces a file. Only the hierarchies' roots exist, as in a container.
    static const struct {
        const char *name, *text;
        int cores;
    } steps[] = {
        {"membership", "0::/pod/container\n", 64},
        {"cpu.max", "max 100000\n", 64},
        {"cpu.max", "850000 100000\n", 9},
        {"membership", "4:memory:/\n1:cpu,cpuacct:/docker/hidden\n", 64},
        {"cpu.cfs_period_us", "100000\n", 64},
        {"cpu.cfs_quota_us", "-1\n", 64},
        {"cpu.cfs_quota_us", "50000\n", 1},
    };
    CHECK(symlink(".", "cpu") == 0 && cores_within_quota(64, "membership", ".") == 64);
    for (int i = 0; i < COUNT_OF(steps); i++) {
        Error error;
        CHECK(file_write(steps[i].name, steps[i].text, strlen(steps[i].text), &error));
        CHECK_INTEGER(cores_within_quota(64, "membership", "."), steps[i].cores);
    }
}
