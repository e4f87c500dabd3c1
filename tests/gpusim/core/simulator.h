// What the stand-in libraries share: options, counters, handles, and the verdict on the run.
//
// Like the libraries it stands for, the simulator keeps its state in globals. One lock guards it
// all, and simulated work runs on the thread of whichever call has to wait for it.
#pragma once

#include "base/arena.h"
#include "tests/gpusim/core/options.h"
#include "tests/gpusim/gpusim.h"

#include <cuda_runtime_api.h>

typedef struct {
    int capability; // As in 75.
    int multiprocessors;
    int shared_opt_in; // The most bytes of shared memory that a block can ask for.
    int resident_warps, resident_blocks; // The most on one multiprocessor.
} Chip;

enum {
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_DEPTH = 64,
    MAX_BLOCK_REGISTERS = 65536,
    DEFAULT_SHARED_BYTES = 49152
};

typedef struct {
    Options options;
    GpusimCounters counters;
    Arena arena;        // For what lives as long as the process.
    const char *call;   // The name of the call in progress.
    int device;         // The GPU that all live objects are on.
    uint64_t contexts;  // A bit for each GPU that has one.
    int polls;          // Since the last other call, or the end of a wait.
    cudaError_t fault;  // What the device has met; it runs nothing after that.
    cudaError_t sticky; // The same, once the host has waited.
} Simulator;

extern Simulator simulator;
// In the order of the option's choices, and then {0}.
extern const Chip simulator_chips[];

const Chip *simulator_chip(void);
int simulator_driver_version(void);
// Seeded by the options.
uint64_t simulator_random(void);
uint64_t hash_bits(uint64_t bits);
// Zeroed memory for free(). The process ends where there is none.
__attribute__((returns_nonnull)) void *allocate_zeroed(size_t count, size_t size);

// Holds the lock until the end of the enclosing block.
#define LOCK() \
    __attribute__((cleanup(simulator_unlock), unused)) int locked = simulator_lock(__func__)
int simulator_lock(const char *call);
void simulator_unlock(const int *locked);

// Counts a call, and returns the error that the options or an earlier fault hold for it.
cudaError_t simulator_admit(void);
// The same for a call that is repeated while the host waits. Only the first few of a wait count, so
// that the number of a call depends little on timing.
cudaError_t simulator_admit_poll(void);
// Notes the status, if it is an error, for cudaGetLastError, and returns it.
cudaError_t note_status(cudaError_t status);
cudaError_t take_last_error(bool clear);

// This thread's, as cudaSetDevice leaves it.
int *current_device(void);
uint64_t context_bit(int device);
// For a call that works on the current GPU. A process uses one at a time.
cudaError_t use_current_device(void);
// Gives other processes a moment.
void simulator_pause(void);
double simulator_milliseconds(void);

// The call in progress broke a rule: says so, fails the run, and returns `status` for the caller.
__attribute__((format(printf, 2, 3))) cudaError_t violation(cudaError_t status, const char *format,
                                                            ...);
// Queued work broke a rule. The host sees `status`, unless that is success, when it next waits.
__attribute__((format(printf, 2, 3))) void device_fault(cudaError_t status, const char *format,
                                                        ...);

// Handles are never reused or freed, so a stale one is always recognised. `kind` is for messages,
// and must be the same text each time. The memory is zeroed.
void *handle_create(const char *kind, size_t size);
bool handle_is_live(const void *handle, const char *kind);
// The same, but false is a violation.
bool handle_check(const void *handle, const char *kind);
void handle_release(const void *handle);
