// What a test that runs under build/gpusim can ask of the simulator. It finds these by name:
//
//     void *library = dlopen(GPUSIM_LIBRARY, RTLD_NOW); // NULL when not under build/gpusim
//     GpusimCounters (*counters)(void) = dlsym(library, "gpusim_counters");
//
// Any thread may call them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GPUSIM_LIBRARY "libgpusim.so"

// The exit status of a run that broke a rule.
enum {
    GPUSIM_VIOLATION_STATUS = 86
};

// What docs/internals/gpusim.md describes under "Counters". They stay 0 without --traffic or a
// watcher.
#define GPUSIM_TRAFFIC(X) \
    X(requests)           \
    X(sectors)            \
    X(sectors_read)       \
    X(sectors_written)    \
    X(bytes)              \
    X(wide_bytes)         \
    X(wavefronts)         \
    X(bank_conflicts)     \
    X(used_bytes)         \
    X(issues)

// All count from the start of the process.
#define GPUSIM_COUNTERS(X)                                                                \
    X(calls)             /* that return a status, and so can be made to fail */           \
    X(injected_failures) /* calls that failed because an option said so */                \
    X(violations)                                                                         \
    X(live_objects) /* allocations and handles that have not been released */             \
    X(allocations)  /* of device or pinned memory */                                      \
    X(graph_launches)                                                                     \
    X(kernel_launches) /* outside graphs */                                               \
    X(matmul_launches) /* outside graphs */                                               \
    X(copies)          /* and memsets, outside graphs */                                  \
    X(synchronizes)    /* of a stream or the device */                                    \
    X(event_waits)     /* by the host */                                                  \
    X(kernels_run)     /* inside graphs or not */                                         \
    X(instructions)    /* counting each thread's */                                       \
    X(bytes_loaded)    /* by kernels, from global memory */                               \
    X(bytes_stored)                                                                       \
    X(collectives) /* that have completed, inside graphs or not */                        \
    X(collective_bytes)                                                                   \
    X(overlaps) /* work that nothing orders after the last collective queued before it */ \
    GPUSIM_TRAFFIC(X)

typedef struct {
#define X(name) int64_t name;
    GPUSIM_COUNTERS(X)
#undef X
} GpusimCounters;

GpusimCounters gpusim_counters(void);

// Hands the watcher each line that --traffic would write, until this is called with NULL.
typedef void GpusimWatcher(void *context, const char *line);
void gpusim_watch(GpusimWatcher *watcher, void *context);

// Sets one of the launcher's options, as in gpusim_set_option("order", "eager"), and returns
// whether it is valid. "fail-call" and "fault-call" count from now, 0 turns them off, and setting
// either clears a sticky error.
bool gpusim_set_option(const char *name, const char *value);

// Declares the tensors of the next device allocation that can hold them, so that an access outside
// its tensor fails. Each "[FIRST..END]" of the text is one, in bytes. Returns whether there are
// any.
bool gpusim_declare_tensors(const char *text);
