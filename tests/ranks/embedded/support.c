#include "tests/ranks/embedded/embedded.h"

#include "base/integer.h"

#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FEATURES = 4,
    CLASSES = 3,
    MOST_ROWS = 16,
};

void check(bool holds, const char *file, int line, const char *what) {
    if (!holds) {
        fprintf(stderr, "%s:%d: %s\n", file, line, what);
        _Exit(1);
    }
}

void check_status(ampc_status status, ampc_status expected, const char *part, const char *file,
                  int line) {
    check(status == expected && strstr(ampc_last_error(), part), file, line,
          status == AMPC_OK ? "it succeeded" : ampc_last_error());
}

ampc_options options_for(const World *world) {
    static const MPI_Comm everyone = MPI_COMM_WORLD;
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = world->device;
    options.communicator = &everyone;
    return options;
}

ampc_trainer *open_together(const World *world, const char *path) {
    ampc_options options = options_for(world);
    ampc_trainer *trainer;
    CHECK_OK(ampc_open(path, &options, &trainer));
    CHECK(info_of(trainer).rank == world->rank && info_of(trainer).ranks == world->count);
    return trainer;
}

ampc_trainer *open_alone(const char *path) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = "cpu";
    options.threads = 1;
    ampc_trainer *trainer;
    CHECK_OK(ampc_open(path, &options, &trainer));
    return trainer;
}

ampc_info info_of(const ampc_trainer *trainer) {
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    return info;
}

size_t feed_round(ampc_trainer *trainer, Rows rows, int64_t round) {
    ampc_info info = info_of(trainer);
    int64_t start = round + info.rank * info.batch;
    size_t count = (size_t)max_of(min_of(rows.count - start, info.batch), 0);
    CHECK(count <= MOST_ROWS);
    float x[MOST_ROWS][FEATURES];
    float k[MOST_ROWS];
    int32_t label[MOST_ROWS];
    for (size_t i = 0; i < count; i++) {
        int64_t row = rows.first + start + (int64_t)i;
        for (int j = 0; j < FEATURES; j++) {
            x[i][j] = (float)sin((double)(row * (j + 3) + j));
        }
        int fault = start + (int64_t)i == rows.faulty ? (int)rows.fault : SOUND;
        k[i] = fault == SPOILS_STATE ? INFINITY : (float)(fault != OVERFLOWS);
        label[i] = fault == HAS_BAD_LABEL ? 7 : (int32_t)(row % CLASSES);
    }
    if (count) {
        CHECK_OK(ampc_set_input(trainer, "x", x, count * sizeof *x));
        CHECK_OK(ampc_set_input(trainer, "k", k, count * sizeof *k));
        CHECK_OK(ampc_set_input(trainer, "label", label, count * sizeof *label));
    }
    return count;
}

void train_rows(ampc_trainer *trainer, Rows rows) {
    ampc_info info = info_of(trainer);
    for (int64_t round = 0; round < rows.count; round += info.batch * info.ranks) {
        CHECK_OK(ampc_train(trainer, feed_round(trainer, rows, round)));
    }
}

ampc_report train_window(ampc_trainer *trainer, Rows rows) {
    train_rows(trainer, rows);
    CHECK_OK(ampc_flush(trainer));
    ampc_status status = ampc_wait(trainer);
    ampc_report report = AMPC_REPORT_INIT;
    CHECK_OK(ampc_next_report(trainer, &report));
    if (report.outcome == AMPC_OUTCOME_BAD_INDEX) {
        CHECK_FAILS(status, AMPC_BAD_INDEX, "index 7 from input `label`");
    } else {
        CHECK_OK(status);
    }
    return report;
}

// Gives NULL for an input or an output. The caller frees the values.
static float *read_kept(ampc_trainer *trainer, size_t index, ampc_tensor *tensor, size_t *count) {
    CHECK_OK(ampc_get_tensor(trainer, index, tensor));
    if (tensor->kind == AMPC_INPUT || tensor->kind == AMPC_OUTPUT) {
        return NULL;
    }
    *count = tensor->bytes / (tensor->type == AMPC_F32 ? 4 : 2);
    float *values = calloc(*count, sizeof *values);
    CHECK_OK(ampc_read_tensor(trainer, tensor->name, values, *count * sizeof *values));
    return values;
}

void check_same_bits_on_all_ranks(ampc_trainer *trainer) {
    uint64_t hash = 0;
    for (size_t i = 0; i < info_of(trainer).tensor_count; i++) {
        ampc_tensor tensor = AMPC_TENSOR_INIT;
        size_t count = 0;
        float *values = read_kept(trainer, i, &tensor, &count);
        for (size_t j = 0; j < count * sizeof *values; j++) {
            hash = (hash ^ ((unsigned char *)values)[j]) * 0x100000001b3;
        }
        free(values);
    }
    uint64_t first = hash;
    MPI_Bcast(&first, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    CHECK(hash == first && hash != 0);
}

void check_same_tensors(ampc_trainer *a, ampc_trainer *b, double tolerance) {
    CHECK(info_of(a).tensor_count == info_of(b).tensor_count);
    for (size_t i = 0; i < info_of(a).tensor_count; i++) {
        ampc_tensor tensor = AMPC_TENSOR_INIT;
        size_t count = 0;
        float *mine = read_kept(a, i, &tensor, &count);
        float *theirs = read_kept(b, i, &tensor, &count);
        double largest = 0;
        for (size_t j = 0; j < count; j++) {
            largest = fmax(largest, fabsf(theirs[j]));
        }
        for (size_t j = 0; j < count; j++) {
            check(fabsf(mine[j] - theirs[j]) <= tolerance * largest, __FILE__, __LINE__,
                  tensor.name);
        }
        free(mine);
        free(theirs);
    }
}
