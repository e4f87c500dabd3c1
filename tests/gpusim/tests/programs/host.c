// Memory, streams, events and failing calls.
#include "tests/gpusim/gpusim.h"
#include "tests/gpusim/tests/programs/programs.h"

static GpusimCounters counters(void) {
    return ((GpusimCounters(*)(void))find_symbol("gpusim_counters"))();
}

static void fill(int value, cudaStream_t stream) {
    OK(cudaMemsetAsync(fixture.device, value, 64, stream));
}

static void fetch(cudaStream_t stream) {
    OK(cudaMemcpyAsync(fixture.pinned, fixture.device, 64, cudaMemcpyDeviceToHost, stream));
}

static void dereference(const Program *program) {
    (void)program;
    EXPECT((uintptr_t)fixture.device % 512 == 256);
    *(volatile int32_t *)(fixture.wrong ? fixture.device : fixture.pinned) = 1;
}

static void copy_bounds(const Program *program) {
    (void)program;
    STATUS(cudaMemcpyAsync(fixture.device + fixture.wrong, fixture.pinned, BUFFER_BYTES,
                           cudaMemcpyHostToDevice, fixture.stream),
           cudaErrorInvalidValue);
}

static void copy_direction(const Program *program) {
    (void)program;
    STATUS(cudaMemcpyAsync(fixture.device, fixture.pinned, 4,
                           fixture.wrong ? cudaMemcpyDeviceToHost : cudaMemcpyDefault,
                           fixture.stream),
           cudaErrorInvalidMemcpyDirection);
}

static void double_free(const Program *program) {
    (void)program;
    void *memory;
    OK(cudaMalloc(&memory, 8));
    OK(cudaFree(memory));
    STATUS(cudaFree(fixture.wrong ? memory : NULL), cudaErrorInvalidValue);
}

static void stale_handle(const Program *program) {
    (void)program;
    cudaEvent_t event;
    OK(cudaEventCreate(&event));
    OK(cudaEventDestroy(event));
    STATUS(cudaEventRecord(fixture.wrong ? event : fixture.event, fixture.stream),
           cudaErrorInvalidResourceHandle);
}

static void leak(const Program *program) {
    (void)program;
    void *memory;
    OK(cudaMalloc(&memory, 8));
    OK(cudaFree(fixture.wrong ? NULL : memory));
}

// Bytes that were never written may travel with others, and show as poison.
static void unwritten_copy(const Program *program) {
    (void)program;
    OK(cudaMemsetAsync(fixture.device, 0, fixture.wrong ? 0 : 4, fixture.stream));
    fetch(fixture.stream);
    STATUS(cudaStreamSynchronize(fixture.stream), cudaErrorLaunchFailure);
    EXPECT(fixture.wrong || (fixture.pinned[0] == 0 && fixture.pinned[1] == -1));
}

// The variant's bits say whether the first and the second access write.
static void stream_race(const Program *program) {
    fill(1, fixture.stream);
    OK(cudaStreamSynchronize(fixture.stream));
    for (int i = 0; i < 2; i++) {
        cudaStream_t stream = i ? fixture.side : fixture.stream;
        if (i && !fixture.wrong) {
            order(fixture.stream, fixture.side);
        }
        if (program->variant >> i & 1) {
            fill(2, stream);
        } else {
            fetch(stream);
        }
    }
    // The later one ends, and is waited for, before the earlier one has run.
    cudaStreamSynchronize(fixture.side);
}

// Batch i holds only i, and goes through a ring of two slots.
static void staging(const Program *program) {
    (void)program;
    enum {
        STEPS = 6
    };
    cudaEvent_t events[] = {fixture.event, fixture.other_event};
    for (int step = 0; step < STEPS; step++) {
        if (step >= 2 && !fixture.wrong) {
            OK(cudaEventSynchronize(events[step % 2]));
        }
        fixture.pinned[step % 2] = step;
        OK(cudaMemcpyAsync(fixture.device + step, fixture.pinned + step % 2, 4,
                           cudaMemcpyHostToDevice, fixture.stream));
        OK(cudaEventRecord(events[step % 2], fixture.stream));
    }
    int32_t seen[STEPS];
    download(seen, fixture.device, sizeof seen);
    for (int step = 0; step < STEPS && !fixture.wrong; step++) {
        EXPECT(seen[step] == step);
    }
}

static void early_read(const Program *program) {
    (void)program;
    fill(0, fixture.stream);
    fetch(fixture.stream);
    OK(cudaEventRecord(fixture.event, fixture.stream));
    while (!fixture.wrong && cudaEventQuery(fixture.event) == cudaErrorNotReady) {
    }
    EXPECT(*(volatile int32_t *)fixture.pinned == 0 || fixture.wrong);
}

static void legacy_stream(const Program *program) {
    if (program->variant && fixture.wrong) {
        cudaMemcpy(fixture.device, fixture.pinned, 4, cudaMemcpyHostToDevice);
    } else {
        cudaMemsetAsync(fixture.device, 0, 4, fixture.wrong ? NULL : fixture.stream);
    }
}

static void unrecorded_event(const Program *program) {
    (void)program;
    OK(cudaEventRecord(fixture.event, fixture.side));
    cudaStreamWaitEvent(fixture.stream, fixture.wrong ? fixture.other_event : fixture.event, 0);
}

static void deferral(const Program *program) {
    (void)program;
    static const char *const orders[] = {"eager", "lazy"};
    cudaKernel_t kernel = load_kernel(wrap_kernel("", "st.global.u32 [%own], %t;"), "k");
    for (int lazy = 0; lazy < 2; lazy++) {
        set_option("order", orders[lazy]);
        GpusimCounters before = counters();
        OK(launch(kernel, 2, 32, fixture.device, NULL));
        EXPECT(counters().kernels_run == before.kernels_run + !lazy);
        OK(cudaStreamSynchronize(fixture.side));
        EXPECT(counters().kernels_run == before.kernels_run + !lazy);
        OK(cudaStreamSynchronize(fixture.stream));
        GpusimCounters after = counters();
        EXPECT(after.kernels_run == before.kernels_run + 1 &&
               after.kernel_launches == before.kernel_launches + 1);
        EXPECT(after.synchronizes == before.synchronizes + 2 &&
               after.bytes_stored == before.bytes_stored + 256);
    }
}

static void failing_calls(const Program *program) {
    (void)program;
    void *memory = &memory;
    int device;
    GpusimCounters before = counters();
    set_option("fail-call", "2");
    OK(cudaGetDevice(&device));
    EXPECT(cudaMalloc(&memory, 8) == cudaErrorUnknown && memory == &memory);
    EXPECT(cudaGetLastError() == cudaErrorUnknown);
    OK(cudaGetLastError());
    EXPECT(counters().injected_failures == 1 && counters().live_objects == before.live_objects);
    EXPECT(cudaMalloc(&memory, (size_t)1 << 40) == cudaErrorMemoryAllocation);
    set_option("fault-call", "1");
    for (int i = 0; i < 2; i++) {
        EXPECT(cudaGetDevice(&device) == cudaErrorIllegalAddress);
        EXPECT(cudaGetLastError() == cudaErrorIllegalAddress);
    }
    set_option("fault-call", "0");
    set_option("devices", "0");
    EXPECT(cudaGetDeviceCount(&device) == cudaErrorNoDevice);
    set_option("devices", "1");
    set_option("driver", "11080");
    EXPECT(cudaGetDeviceCount(&device) == cudaErrorInsufficientDriver);
    set_option("driver", "0");
}

// A fault shows only at the wait, and then in every call.
static void sticky_fault(const Program *program) {
    (void)program;
    cudaKernel_t kernel = load_kernel(wrap_kernel("", "st.global.u32 [%own], %t;"), "k");
    int device;
    OK(launch(kernel, 1, 1, fixture.wrong ? NULL : fixture.device, NULL));
    OK(cudaGetDevice(&device));
    STATUS(cudaStreamSynchronize(fixture.stream), cudaErrorIllegalAddress);
    STATUS(cudaGetLastError(), cudaErrorIllegalAddress);
    STATUS(cudaGetDevice(&device), cudaErrorIllegalAddress);
}

const Program host_programs[] = {
    {"dereference", dereference, .complaint = "device memory was dereferenced"},
    {"copy_bounds", copy_bounds, .complaint = "at offset 4 are out of bounds"},
    {"copy_direction", copy_direction, .complaint = "direction does not fit"},
    {"double_free", double_free, .complaint = "not a live allocation"},
    {"stale_handle", stale_handle, .complaint = "not a live event"},
    {"leak", leak, .complaint = "leaked the device memory of cudaMalloc"},
    {"unwritten_copy", unwritten_copy, .complaint = "never written"},
    {"write_read_streams", stream_race, "no stream, event or graph edge", .variant = 1},
    {"read_write_streams", stream_race, "no stream, event or graph edge", .variant = 2},
    {"write_write_streams", stream_race, "races with a write by a memset", .variant = 3},
    {"staging", staging, .complaint = "source of a copy before a wait"},
    {"early_read", early_read, .complaint = "destination of a copy was touched"},
    {"legacy_stream", legacy_stream, .complaint = "legacy stream"},
    {"synchronous_copy", legacy_stream, "cudaMemcpy: the legacy stream", .variant = 1},
    {"unrecorded_event", unrecorded_event, .complaint = "never recorded"},
    {"deferral", .run = deferral},
    {"failing_calls", .run = failing_calls},
    {"sticky_fault", sticky_fault, .complaint = "address 0x0 is in no allocation"},
    {0},
};
