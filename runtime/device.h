// A device holds the block of memory that a step.bin plans, and replays launch lists on it.
//
// Work takes effect in the order of the calls, but perhaps after they return. No function
// allocates. All but `close` are called between `enter` and `leave`, in the default floating-point
// mode.
#pragma once

#include "runtime/failure.h"
#include "runtime/run.h"

enum {
    // How many closed windows the host may be ahead of the device.
    WINDOWS_AHEAD = 4,
    REPORT_SLOTS = WINDOWS_AHEAD + 1,
    CURRENT_GPU = -1,
};

// Bytes of the block.
typedef struct {
    int64_t offset, bytes;
} Span;

typedef struct {
    void *data;
    size_t bytes;
    bool on_device;
    void *stream; // Then, the caller's CUDA stream that uses it.
} CallerMemory;

typedef struct {
    int64_t calls;
    double seconds;
} LaunchTime;

typedef struct Device Device;

typedef struct {
    // Makes the device this thread's current one, and then restores the caller's.
    bool (*enter)(Device *device, Failure *failure);
    void (*leave)(Device *device);

    bool (*zero)(Device *device, Span span, Failure *failure);
    // Has copied `data` when it returns.
    bool (*write)(Device *device, Span span, const void *data, Failure *failure);
    // Waits for the bytes.
    bool (*read)(Device *device, Span span, void *data, Failure *failure);

    // Gives host memory, laid out as the batch span, for the next micro-batch. It stays the same
    // until `send_batch` has sent the last part.
    bool (*stage_batch)(Device *device, char **staging, Failure *failure);
    bool (*send_batch)(Device *device, Span part, bool is_last, Failure *failure);
    bool (*run)(Device *device, ListRun run, Failure *failure);
    // Makes each `run` add to `times`, one for each of the target's launches, before it returns.
    // NULL ends that. This one function may allocate.
    bool (*time_launches)(Device *device, LaunchTime *times, Failure *failure);

    // These three are NULL where the device has no memory but the host's.
    bool (*check_memory)(Device *device, const CallerMemory *memory, Failure *failure);
    // Copies to or from device memory, as if the caller's stream did it.
    bool (*exchange)(Device *device, int64_t offset, const CallerMemory *memory, bool inward,
                     Failure *failure);
    bool (*copy)(Device *device, Span from, int64_t to, Failure *failure);

    // Copies the report span into a slot.
    bool (*keep_report)(Device *device, int slot, Failure *failure);
    // Gives the slot's bytes; without `wait`, NULL where they have not arrived.
    bool (*fetch_report)(Device *device, int slot, bool wait, const void **report,
                         Failure *failure);

    bool (*wait)(Device *device, Failure *failure);
    // After a stall: lets `read` and `wait` pass by the work that is queued, and tells
    // whether that has finished. NULL where work is never queued.
    bool (*strand)(Device *device, bool *is_idle, Failure *failure);
    // Waits, and frees everything.
    void (*close)(Device *device);
} DeviceFunctions;

// Each kind of device begins with this.
struct Device {
    const DeviceFunctions *functions;
    const TargetView *target;
    char name[16]; // "cpu" or "cuda:N"
    char description[256];
    bool is_simulated;
};

typedef struct {
    const StepFile *file; // Outlives the device.
    Ranks *ranks;         // Likewise.
    Span batch, report;
    int threads;    // CPU: 0 for as many as the process may use.
    int gpu;        // CUDA: its number, or CURRENT_GPU.
    uint64_t avoid; // CUDA: as in ampc_options.
} DeviceRequest;

// These leave the block's contents undefined.
bool cpu_device_open(const DeviceRequest *request, Device **device, Failure *failure);
bool cuda_device_open(const DeviceRequest *request, Device **device, Failure *failure);
// Whether there is any GPU, for a caller that has yet to compile a step.
bool cuda_find_gpu(Failure *failure);

#define SALVAGED "after ampc_salvage, the trainer can only be read and saved"
// How a message tells the user to recompile; an option may follow.
#define RECOMPILE_COMMAND "ampc step.bin -o new.bin"
