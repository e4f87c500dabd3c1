#include "cli/data/gatherer.h"

#include "base/clock.h"

#include <assert.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

// Several times what it costs to wake a thread.
#define SLOW_SECONDS 100e-6

typedef struct {
    const StoredTensor *tensor;
    int64_t row_elements;
    DType dtype;
    char *sides[2]; // One is the caller's, and the thread fills the other.
} Lane;

// From a post of `asked` until the wait for `answered`, the thread owns the fields that follow.
struct Gatherer {
    Arena *arena;
    int64_t batch;
    ARRAY(Lane) lanes;
    int side;
    bool has_thread, is_expecting;
    pthread_t thread;
    sem_t asked, answered;

    int64_t *order;
    int64_t rows; // 0 tells the thread to end.
    bool succeeded;
    double seconds; // A running mean.
};

Gatherer *gatherer_create(Arena *arena, int64_t batch) {
    Gatherer *gatherer = NEW(arena, Gatherer, 1);
    *gatherer = (Gatherer){.arena = arena, .batch = batch, .order = NEW(arena, int64_t, batch)};
    sem_init(&gatherer->asked, 0, 0);
    sem_init(&gatherer->answered, 0, 0);
    return gatherer;
}

int gatherer_add(Gatherer *gatherer, const StoredTensor *tensor, int64_t row_elements,
                 DType dtype) {
    Lane lane = {tensor, row_elements, dtype, {NULL, NULL}};
    for (int side = 0; side < 2; side++) {
        lane.sides[side] = arena_allocate(gatherer->arena, (size_t)(gatherer->batch * row_elements),
                                          (size_t)dtype_size(dtype));
    }
    PUSH(gatherer->arena, gatherer->lanes, lane);
    return gatherer->lanes.count - 1;
}

static bool gather_lane(const Lane *lane, const int64_t *order, int64_t rows, char *result,
                        Error *error) {
    int64_t elements = lane->row_elements;
    // Rows that follow each other in the file are converted together.
    for (int64_t first = 0, end = 1; first < rows; first = end++) {
        while (end < rows && order[end] == order[end - 1] + 1) {
            end++;
        }
        if (!stored_tensor_convert(lane->tensor, order[first] * elements, (end - first) * elements,
                                   lane->dtype, result + first * elements * dtype_size(lane->dtype),
                                   error)) {
            return false;
        }
    }
    return true;
}

static bool gather(Gatherer *gatherer, int side, const int64_t *order, int64_t rows, Error *error) {
    double start = clock_seconds();
    for (int i = 0; i < gatherer->lanes.count; i++) {
        const Lane *lane = &gatherer->lanes.items[i];
        if (!gather_lane(lane, order, rows, lane->sides[side], error)) {
            return false;
        }
    }
    gatherer->seconds += (clock_seconds() - start - gatherer->seconds) / 4;
    return true;
}

// A signal interrupts the wait.
static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) {
    }
}

static void *serve(void *argument) {
    Gatherer *gatherer = argument;
    for (wait_for(&gatherer->asked); gatherer->rows; wait_for(&gatherer->asked)) {
        // The caller tries again after a failure, and so gets the message.
        Error unseen;
        gatherer->succeeded =
            gather(gatherer, !gatherer->side, gatherer->order, gatherer->rows, &unseen);
        sem_post(&gatherer->answered);
    }
    return NULL;
}

// Returns whether the other side holds the expected rows.
static bool await_expected(Gatherer *gatherer) {
    if (!gatherer->is_expecting) {
        return false;
    }
    wait_for(&gatherer->answered);
    gatherer->is_expecting = false;
    return gatherer->succeeded;
}

bool gatherer_take(Gatherer *gatherer, const int64_t *order, int64_t rows, Error *error) {
    if (await_expected(gatherer) && gatherer->rows == rows &&
        memcmp(gatherer->order, order, (size_t)rows * sizeof *order) == 0) {
        gatherer->side = !gatherer->side;
        return true;
    }
    return gather(gatherer, gatherer->side, order, rows, error);
}

const char *gatherer_rows(const Gatherer *gatherer, int tensor) {
    return gatherer->lanes.items[tensor].sides[gatherer->side];
}

bool gatherer_is_slow(const Gatherer *gatherer) {
    assert(!gatherer->is_expecting);
    return gatherer->seconds > SLOW_SECONDS;
}

void gatherer_expect(Gatherer *gatherer, const int64_t *order, int64_t rows) {
    assert(!gatherer->is_expecting && rows > 0);
    if (!gatherer->has_thread) {
        gatherer->has_thread = pthread_create(&gatherer->thread, NULL, serve, gatherer) == 0;
    }
    if (gatherer->has_thread) {
        memcpy(gatherer->order, order, (size_t)rows * sizeof *order);
        gatherer->rows = rows;
        gatherer->is_expecting = true;
        sem_post(&gatherer->asked);
    }
}

void gatherer_close(Gatherer *gatherer) {
    if (!gatherer) {
        return;
    }
    if (gatherer->has_thread) {
        await_expected(gatherer);
        gatherer->rows = 0;
        sem_post(&gatherer->asked);
        pthread_join(gatherer->thread, NULL);
    }
    sem_destroy(&gatherer->asked);
    sem_destroy(&gatherer->answered);
}
