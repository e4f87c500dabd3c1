// The lock, injected failures, violations, handles, and the checks at exit.
#include "tests/gpusim/core/simulator.h"

#include "base/table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    COUNTED_POLLS = 2,
    MAX_MESSAGES = 10 // One mistake tends to repeat with every step.
};

typedef struct {
    const char *kind, *creator;
    bool live;
} Handle;

Simulator simulator;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local cudaError_t last_error;
static ARRAY(Handle) handles;
static Table handle_ids;
static uint64_t draws;
static pid_t process;

const Chip simulator_chips[] = {
    {75, 40, 64 << 10, 32, 16},
    {80, 108, 163 << 10, 64, 32},
    {86, 82, 99 << 10, 48, 16},
    {90, 132, 227 << 10, 64, 32},
    {100, 148, 227 << 10, 64, 32},
    {120, 170, 99 << 10, 48, 32},
    {0},
};

const Chip *simulator_chip(void) {
    return &simulator_chips[simulator.options.chip];
}

int simulator_driver_version(void) {
    return simulator.options.driver ? (int)simulator.options.driver : CUDART_VERSION;
}

uint64_t hash_bits(uint64_t bits) {
    bits = (bits + 1) * UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ (bits >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    return bits ^ (bits >> 32);
}

uint64_t simulator_random(void) {
    return hash_bits(hash_bits((uint64_t)simulator.options.seed) + draws++);
}

void *allocate_zeroed(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) {
        fprintf(stderr, "gpusim: out of host memory\n");
        abort();
    }
    return memory;
}

int simulator_lock(const char *call) {
    pthread_mutex_lock(&lock);
    simulator.call = call;
    return 0;
}

void simulator_unlock(const int *locked) {
    (void)locked;
    pthread_mutex_unlock(&lock);
}

cudaError_t note_status(cudaError_t status) {
    if (status != cudaSuccess) {
        last_error = status;
    }
    return status;
}

cudaError_t take_last_error(bool clear) {
    cudaError_t status = simulator.sticky ? simulator.sticky : last_error;
    if (clear) {
        last_error = cudaSuccess;
    }
    return status;
}

cudaError_t simulator_admit(void) {
    int64_t number = ++simulator.counters.calls;
    simulator.polls = 0;
    if (simulator_driver_version() / 1000 < CUDART_VERSION / 1000) {
        return note_status(cudaErrorInsufficientDriver);
    }
    if (simulator.options.devices == 0) {
        return note_status(cudaErrorNoDevice);
    }
    if (number == simulator.options.fault_call) {
        simulator.counters.injected_failures++;
        simulator.fault = simulator.sticky = cudaErrorIllegalAddress;
    }
    if (number == simulator.options.fail_call) {
        simulator.counters.injected_failures++;
        return note_status(cudaErrorUnknown);
    }
    return note_status(simulator.sticky);
}

cudaError_t simulator_admit_poll(void) {
    int polls = simulator.polls;
    if (polls == COUNTED_POLLS) {
        return note_status(simulator.sticky);
    }
    cudaError_t status = simulator_admit();
    simulator.polls = polls + 1;
    return status;
}

int *current_device(void) {
    static _Thread_local int device;
    return &device;
}

uint64_t context_bit(int device) {
    return UINT64_C(1) << device % 64;
}

cudaError_t use_current_device(void) {
    if (simulator.counters.live_objects > 0 && simulator.device != *current_device()) {
        return violation(cudaErrorInvalidDevice, "GPU %d is current, and the process uses GPU %d",
                         *current_device(), simulator.device);
    }
    simulator.contexts |= context_bit(*current_device());
    return cudaSuccess;
}

void simulator_pause(void) {
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}

double simulator_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

static void tell_launcher(void) {
    const char *path = getenv(VERDICT_VARIABLE);
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (file >= 0) {
        if (write(file, "!", 1) != 1) {
            perror("gpusim: cannot reach the launcher");
        }
        close(file);
    }
}

static void report(const char *place, const char *format, va_list arguments) {
    if (simulator.counters.violations++ >= MAX_MESSAGES) {
        return;
    }
    char message[2048];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "gpusim: %s: %s\n", place, message);
    tell_launcher();
}

cudaError_t violation(cudaError_t status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report(simulator.call, format, arguments);
    va_end(arguments);
    return note_status(status);
}

void device_fault(cudaError_t status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    report("on the device", format, arguments);
    va_end(arguments);
    if (!simulator.fault) {
        simulator.fault = status;
    }
}

void *handle_create(const char *kind, size_t size) {
    if (simulator.counters.live_objects == 0) {
        simulator.device = *current_device();
    }
    void *handle = arena_allocate(&simulator.arena, 1, size);
    table_set(&simulator.arena, &handle_ids, &handle, sizeof handle, handles.count);
    PUSH(&simulator.arena, handles, (Handle){kind, simulator.call, true});
    simulator.counters.live_objects++;
    return handle;
}

bool handle_is_live(const void *handle, const char *kind) {
    int32_t id = table_get(&handle_ids, &handle, sizeof handle);
    return id != NONE && handles.items[id].live && strcmp(handles.items[id].kind, kind) == 0;
}

bool handle_check(const void *handle, const char *kind) {
    if (handle_is_live(handle, kind)) {
        return true;
    }
    violation(cudaErrorInvalidResourceHandle, "%p is not a live %s", handle, kind);
    return false;
}

void handle_release(const void *handle) {
    handles.items[table_get(&handle_ids, &handle, sizeof handle)].live = false;
    simulator.counters.live_objects--;
}

GpusimCounters gpusim_counters(void) {
    LOCK();
    return simulator.counters;
}

bool gpusim_set_option(const char *name, const char *value) {
    LOCK();
    Options *options = &simulator.options;
    if (!options_set(options, name, value)) {
        return false;
    }
    int64_t *number = strcmp(name, "fail-call") == 0    ? &options->fail_call
                      : strcmp(name, "fault-call") == 0 ? &options->fault_call
                                                        : NULL;
    if (number) {
        *number += simulator.counters.calls;
        simulator.fault = simulator.sticky = cudaSuccess;
    }
    return true;
}

__attribute__((constructor)) static void start(void) {
    process = getpid();
    simulator.options = options_default();
    if (!options_read_environment(&simulator.options)) {
        fprintf(stderr, "gpusim: cannot read %s\n", OPTIONS_VARIABLE);
        _exit(GPUSIM_VIOLATION_STATUS);
    }
}

static void print_counters(void) {
    fprintf(stderr, "gpusim:");
#define X(name) fprintf(stderr, " " #name "=%" PRId64, simulator.counters.name);
    GPUSIM_COUNTERS(X)
#undef X
    fprintf(stderr, "\n");
}

// The library is never unloaded, so this runs at exit. A forked child answers for nothing.
__attribute__((destructor)) static void finish(void) {
    if (getpid() != process) {
        return;
    }
    LOCK();
    simulator.call = "at exit";
    for (int32_t i = 0; i < handles.count; i++) {
        const Handle *handle = &handles.items[i];
        if (handle->live) {
            violation(cudaSuccess, "leaked the %s of %s", handle->kind, handle->creator);
        }
    }
    if (simulator.options.counters) {
        print_counters();
    }
    if (simulator.counters.violations) {
        fflush(NULL);
        _exit(GPUSIM_VIOLATION_STATUS);
    }
}
