// A job is handed out through the threads' shares alone, which are empty between jobs. A thread
// reads the job only once it has claimed a chunk, and the job cannot end while it holds one. So the
// owner waits for chunks, never for threads: one that is asleep or has lost its core costs nothing.
#include "runtime/cpu/pool.h"

#include "base/clock.h"
#include "runtime/cpu/processor.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    // Two cache lines, because processors fetch them in pairs.
    APART = 128,
    // Long enough to bridge the last chunk of a long wave, or the gap between two micro-batches.
    SPIN_NANOSECONDS = 1000 * 1000,
    // The same for a short wave.
    HOLD_NANOSECONDS = 30 * 1000,
    PAUSES_PER_CLOCK_READ = 32,
};

typedef struct {
    uint32_t begin, end;
} Chunks;

typedef struct {
    alignas(APART) _Atomic(Chunks) share;
    atomic_bool asleep; // Whoever clears another thread's flag posts its semaphore.
    sem_t wake;
    pthread_t handle;
    Pool *pool;
} Thread;

struct Pool {
    int thread_count;
    atomic_bool stopping;
    PoolTask *task;
    const void *job;
    atomic_int sharers; // The threads that the job was dealt to.
    alignas(APART) atomic_uint chunks_left;
    Thread threads[];
};

typedef bool Condition(Thread *thread);

static bool spin_until(Thread *thread, Condition *condition) {
    for (int64_t start = 0;;) {
        for (int i = 0; i < PAUSES_PER_CLOCK_READ; i++) {
            if (condition(thread)) {
                return true;
            }
            processor_pause();
        }
        int64_t now = clock_nanoseconds();
        start = start ? start : now;
        if (now - start >= SPIN_NANOSECONDS) {
            return false;
        }
        // On a crowded machine a worker had better give up its core now, than lose it while it
        // holds a chunk that the owner waits for.
        if (now - start >= HOLD_NANOSECONDS && thread != &thread->pool->threads[0]) {
            sched_yield();
        }
    }
}

// Whoever makes the condition true calls wake() afterwards.
static void wait_until(Thread *thread, Condition *condition) {
    while (!spin_until(thread, condition)) {
        atomic_store(&thread->asleep, true);
        if (condition(thread) && atomic_exchange(&thread->asleep, false)) {
            return;
        }
        while (sem_wait(&thread->wake) != 0) {
            // A signal interrupted the owner.
        }
    }
}

static void wake(Thread *thread) {
    if (atomic_load(&thread->asleep) && atomic_exchange(&thread->asleep, false)) {
        sem_post(&thread->wake);
    }
}

// Takes part of what is left of a share: its thread two thirds from the front, and others half from
// the back. A product packs an operand anew for each claim, so they should be few. But a core that
// shares its time or its units with other work is a third slower, and must leave enough to take.
static bool claim(Thread *holder, bool is_own, Chunks *claimed) {
    Chunks share = atomic_load(&holder->share);
    while (share.begin < share.end) {
        uint32_t left = share.end - share.begin;
        uint32_t count = left - left / (is_own ? 3 : 2);
        uint32_t cut = is_own ? share.begin + count : share.end - count;
        Chunks front = {share.begin, cut};
        Chunks back = {cut, share.end};
        if (atomic_compare_exchange_weak(&holder->share, &share, is_own ? back : front)) {
            *claimed = is_own ? front : back;
            return true;
        }
    }
    return false;
}

static void work(Pool *pool, int self) {
    int sharers = atomic_load(&pool->sharers);
    for (int turn = 0; turn < sharers; turn++) {
        int holder = (self + turn) % sharers;
        for (Chunks chunks; claim(&pool->threads[holder], holder == self, &chunks);) {
            pool->task(pool->job, chunks.begin, chunks.end, self);
            uint32_t count = chunks.end - chunks.begin;
            if (atomic_fetch_sub(&pool->chunks_left, count) == count) {
                wake(&pool->threads[0]);
            }
        }
    }
}

static bool is_wanted(Thread *thread) {
    Chunks share = atomic_load(&thread->share);
    return share.begin < share.end || atomic_load(&thread->pool->stopping);
}

static bool is_job_done(Thread *thread) {
    return atomic_load(&thread->pool->chunks_left) == 0;
}

static void *serve(void *argument) {
    Thread *thread = argument;
    Pool *pool = thread->pool;
    float_mode_reset();
    while (!atomic_load(&pool->stopping)) {
        wait_until(thread, is_wanted);
        work(pool, (int)(thread - pool->threads));
    }
    return NULL;
}

void pool_run(Pool *pool, PoolTask *task, const void *job, uint32_t chunks, int threads) {
    pool->task = task;
    pool->job = job;
    atomic_store_explicit(&pool->sharers, threads, memory_order_relaxed);
    atomic_store_explicit(&pool->chunks_left, chunks, memory_order_relaxed);
    for (int i = threads - 1; i >= 0; i--) {
        Chunks share = {(uint32_t)((int64_t)chunks * i / threads),
                        (uint32_t)((int64_t)chunks * (i + 1) / threads)};
        atomic_store(&pool->threads[i].share, share);
        wake(&pool->threads[i]);
    }
    work(pool, 0);
    wait_until(&pool->threads[0], is_job_done);
}

static bool add_thread(Pool *pool) {
    Thread *thread = &pool->threads[pool->thread_count];
    thread->pool = pool;
    sem_init(&thread->wake, 0, 0);
    if (pool->thread_count > 0 && pthread_create(&thread->handle, NULL, serve, thread) != 0) {
        sem_destroy(&thread->wake);
        return false;
    }
    pool->thread_count++;
    return true;
}

Pool *pool_create(int threads) {
    size_t size = sizeof(Pool) + (size_t)threads * sizeof(Thread);
    Pool *pool = aligned_alloc(alignof(Pool), size);
    if (!pool) {
        return NULL;
    }
    memset(pool, 0, size);
    // Threads inherit the mask, which keeps the program's signals away from them.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    while (pool->thread_count < threads && add_thread(pool)) {
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return pool;
}

void pool_destroy(Pool *pool) {
    if (!pool) {
        return;
    }
    atomic_store(&pool->stopping, true);
    for (int i = 1; i < pool->thread_count; i++) {
        wake(&pool->threads[i]);
        pthread_join(pool->threads[i].handle, NULL);
    }
    for (int i = 0; i < pool->thread_count; i++) {
        sem_destroy(&pool->threads[i].wake);
    }
    free(pool);
}

int pool_threads(const Pool *pool) {
    return pool->thread_count;
}
