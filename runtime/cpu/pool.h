// Threads that help their owner through one job at a time. The owner is thread 0.
#pragma once

#include <stdint.h>

typedef struct Pool Pool;

// Does chunks begin..end of a job.
typedef void PoolTask(const void *job, uint32_t begin, uint32_t end, int thread);

// Returns NULL where memory runs out. It has fewer threads where the system refuses some.
Pool *pool_create(int threads);
// NULL is allowed.
void pool_destroy(Pool *pool);
int pool_threads(const Pool *pool);

// Returns when all chunks are done, by threads 0..threads. Each starts on a share that depends only
// on the two counts, so that it meets the same data as last time, and then takes from the others'.
void pool_run(Pool *pool, PoolTask *task, const void *job, uint32_t chunks, int threads);
