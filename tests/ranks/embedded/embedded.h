// A program that trains tests/ranks/model.ir through ampc.h on the ranks of an mpirun, and checks
// the outcome. The first check that fails ends all ranks.
#pragma once

#include <ampc.h>
#include <stdbool.h>

typedef struct {
    const char *device;
    int rank, count;
} World;

void check(bool holds, const char *file, int line, const char *what);
void check_status(ampc_status status, ampc_status expected, const char *part, const char *file,
                  int line);
#define CHECK(condition) check(condition, __FILE__, __LINE__, #condition)
#define CHECK_OK(call) check_status(call, AMPC_OK, "", __FILE__, __LINE__)
// The call returns that status, and ampc_last_error() contains `part`.
#define CHECK_FAILS(call, status, part) check_status(call, status, part, __FILE__, __LINE__)

ampc_options options_for(const World *world);
ampc_trainer *open_together(const World *world, const char *path);
// On the CPU.
ampc_trainer *open_alone(const char *path);
ampc_info info_of(const ampc_trainer *trainer);

// Rows of endless data, each a function of its number. One of them may be spoiled.
typedef struct {
    int64_t first, count;
    enum {
        SOUND,
        OVERFLOWS,
        SPOILS_STATE,
        HAS_BAD_LABEL,
    } fault;
    int64_t faulty; // Counted from `first`.
} Rows;

// Sets the inputs to this rank's micro-batch of a round, and gives its rows.
size_t feed_round(ampc_trainer *trainer, Rows rows, int64_t round);
// Queues those rows, and leaves the window open if they do not fill it.
void train_rows(ampc_trainer *trainer, Rows rows);
// Makes a window of them, and gives its report.
ampc_report train_window(ampc_trainer *trainer, Rows rows);

// Of every parameter, state, optimizer state and average.
void check_same_bits_on_all_ranks(ampc_trainer *trainer);
// Each element may differ by that part of the tensor's largest.
void check_same_tensors(ampc_trainer *a, ampc_trainer *b, double tolerance);

// Trains both through windows of every kind, and compares them. It closes both.
void check_equal_runs(ampc_trainer *together, ampc_trainer *reference, double tolerance);
// These take a step whose `accumulate` is 2.
void check_checkpoints(const World *world, const char *path, const char *single_path);
void check_faults(const World *world, const char *path);
