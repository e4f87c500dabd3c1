// Capture's state machine, and what a graph keeps.
#include "tests/gpusim/tests/programs/programs.h"

#include <pthread.h>

#define INCREMENT "ld.global.u32 %r0, [%own]; add.u32 %r0, %r0, 1; st.global.u32 [%own], %r0;"

static void begin(cudaStream_t stream) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
}

// Expects the wrong program to get this status, and no graph.
static void end(cudaStream_t stream, cudaError_t status) {
    cudaGraph_t graph = (cudaGraph_t)&graph;
    STATUS(cudaStreamEndCapture(stream, &graph), status);
    EXPECT(!graph == (fixture.wrong && status));
    if (graph) {
        OK(cudaGraphDestroy(graph));
    }
}

static cudaGraphExec_t instantiate(void) {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamEndCapture(fixture.stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphDestroy(graph));
    OK(cudaGraphUpload(executable, fixture.stream));
    return executable;
}

static cudaKernel_t load_now(const char *statements) {
    cudaKernel_t kernel = load_kernel(wrap_kernel("", statements), "k");
    struct cudaFuncAttributes attributes;
    OK(cudaFuncGetAttributes(&attributes, kernel));
    return kernel;
}

typedef enum {
    SYNCHRONIZE,
    SYNCHRONIZE_DEVICE,
    ALLOCATE,
    FIRST_USE,
    SET_ATTRIBUTE,
    LOAD,
    PAGEABLE,
} Forbidden;

static cudaError_t try_forbidden(Forbidden what, cudaKernel_t kernel) {
    static int32_t pageable;
    void *memory = NULL;
    cudaLibrary_t library = NULL;
    cudaError_t status = cudaSuccess;
    switch (what) {
    case SYNCHRONIZE:
        return cudaStreamSynchronize(fixture.stream);
    case SYNCHRONIZE_DEVICE:
        return cudaDeviceSynchronize();
    case ALLOCATE:
        status = cudaMalloc(&memory, 8);
        return status ? status : cudaFree(memory);
    case FIRST_USE:
        return launch(kernel, 1, 1, NULL, NULL);
    case SET_ATTRIBUTE:
        return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 16);
    case LOAD:
        status = cudaLibraryLoadData(&library, wrap_kernel("", ""), NULL, NULL, 0, NULL, NULL, 0);
        return status ? status : cudaLibraryUnload(library);
    case PAGEABLE:
        break;
    }
    return cudaMemcpyAsync(fixture.device, &pageable, 4, cudaMemcpyHostToDevice, fixture.stream);
}

// The correct program makes the call before its capture.
static void forbidden(const Program *program) {
    cudaKernel_t kernel = load_kernel(wrap_kernel("", ""), "k");
    if (fixture.wrong) {
        begin(fixture.stream);
    }
    STATUS(try_forbidden((Forbidden)program->variant, kernel), cudaErrorStreamCaptureUnsupported);
    if (!fixture.wrong) {
        begin(fixture.stream);
    }
    STATUS(cudaMemsetAsync(fixture.device, 0, 4, fixture.stream),
           cudaErrorStreamCaptureInvalidated);
    end(fixture.stream, cudaErrorStreamCaptureInvalidated);
    OK(cudaStreamSynchronize(fixture.stream));
}

static void merge(const Program *program) {
    (void)program;
    begin(fixture.stream);
    begin(fixture.side);
    OK(cudaEventRecord(fixture.event, fixture.wrong ? fixture.side : fixture.stream));
    STATUS(cudaStreamWaitEvent(fixture.stream, fixture.event, 0), cudaErrorStreamCaptureMerge);
    end(fixture.side, cudaErrorStreamCaptureInvalidated);
    end(fixture.stream, cudaErrorStreamCaptureInvalidated);
}

static void unmatched(const Program *program) {
    (void)program;
    begin(fixture.stream);
    order(fixture.stream, fixture.side);
    if (fixture.wrong) {
        end(fixture.side, cudaErrorStreamCaptureUnmatched);
    }
    end(fixture.stream, cudaErrorStreamCaptureInvalidated);
}

static void unjoined(const Program *program) {
    (void)program;
    begin(fixture.stream);
    order(fixture.stream, fixture.side);
    OK(cudaMemsetAsync(fixture.device, 0, 4, fixture.side));
    if (!fixture.wrong) {
        order(fixture.side, fixture.stream);
    }
    end(fixture.stream, cudaErrorStreamCaptureUnjoined);
}

static void isolation(const Program *program) {
    (void)program;
    OK(cudaEventRecord(fixture.event, fixture.side));
    begin(fixture.stream);
    STATUS(cudaStreamWaitEvent(fixture.stream, fixture.event,
                               fixture.wrong ? 0 : cudaEventWaitExternal),
           cudaErrorStreamCaptureIsolation);
    end(fixture.stream, cudaErrorStreamCaptureInvalidated);
}

static void implicit(const Program *program) {
    (void)program;
    cudaStream_t blocking;
    OK(cudaStreamCreate(&blocking));
    begin(blocking);
    STATUS(cudaMemsetAsync(fixture.device, 0, 4, fixture.wrong ? NULL : blocking),
           cudaErrorStreamCaptureImplicit);
    end(blocking, cudaErrorStreamCaptureInvalidated);
    OK(cudaStreamDestroy(blocking));
}

static void captured_event(const Program *program) {
    (void)program;
    begin(fixture.stream);
    OK(cudaEventRecordWithFlags(fixture.event, fixture.stream,
                                fixture.wrong ? 0 : cudaEventRecordExternal));
    cudaGraphExec_t executable = instantiate();
    OK(cudaGraphLaunch(executable, fixture.stream));
    STATUS(cudaEventSynchronize(fixture.event), cudaErrorCapturedEvent);
    OK(cudaGraphExecDestroy(executable));
}

static void *end_in_thread(void *unused) {
    end(fixture.stream, cudaErrorStreamCaptureWrongThread);
    return unused;
}

static void wrong_thread(const Program *program) {
    (void)program;
    pthread_t thread;
    OK(cudaStreamBeginCapture(fixture.stream, fixture.wrong ? cudaStreamCaptureModeThreadLocal
                                                            : cudaStreamCaptureModeRelaxed));
    OK(pthread_create(&thread, NULL, end_in_thread, NULL));
    OK(pthread_join(thread, NULL));
}

static void left_open(const Program *program) {
    (void)program;
    cudaStream_t stream;
    OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    begin(stream);
    if (!fixture.wrong) {
        end(stream, cudaSuccess);
        OK(cudaStreamDestroy(stream));
    }
}

// A graph keeps the arguments of the capture, but reads a copy's source at each launch, and does
// not overlap itself.
static void replay(const Program *program) {
    (void)program;
    cudaKernel_t kernel = load_now(INCREMENT);
    int32_t values[3] = {0};
    upload(fixture.device, values, sizeof values);
    int32_t *argument = fixture.device;
    begin(fixture.stream);
    OK(cudaLaunchKernel(kernel, (dim3){1, 1, 1}, (dim3){1, 1, 1}, (void *[]){&argument}, 0,
                        fixture.stream));
    OK(cudaMemcpyAsync(fixture.device + 2, fixture.pinned, 4, cudaMemcpyHostToDevice,
                       fixture.stream));
    cudaGraphExec_t executable = instantiate();
    argument++;
    fixture.pinned[0] = 7;
    OK(cudaGraphLaunch(executable, fixture.side));
    OK(cudaGraphLaunch(executable, fixture.stream));
    OK(cudaGraphExecDestroy(executable));
    download(values, fixture.device, sizeof values);
    EXPECT(values[0] == 2 && values[1] == 0 && values[2] == 7);
}

static void branch_race(const Program *program) {
    (void)program;
    begin(fixture.stream);
    order(fixture.stream, fixture.side);
    OK(cudaMemsetAsync(fixture.device, 0, 5, fixture.stream));
    OK(cudaMemsetAsync((char *)fixture.device + 5 - fixture.wrong, 0, 4, fixture.side));
    order(fixture.side, fixture.stream);
    OK(cudaMemsetAsync(fixture.device, 0, 16, fixture.stream));
    cudaGraphExec_t executable = instantiate();
    OK(cudaGraphLaunch(executable, fixture.stream));
    OK(cudaGraphExecDestroy(executable));
}

// The variant says what goes before the launch: the buffer, or else the library.
static void dead_resource(const Program *program) {
    void *memory;
    cudaLibrary_t library;
    cudaKernel_t kernel;
    OK(cudaMalloc(&memory, 4));
    OK(cudaLibraryLoadData(&library, wrap_kernel("", "st.global.u32 [%own], 0;"), NULL, NULL, 0,
                           NULL, NULL, 0));
    OK(cudaLibraryGetKernel(&kernel, library, "k"));
    OK(launch(kernel, 1, 1, memory, NULL));
    OK(cudaStreamSynchronize(fixture.stream));
    begin(fixture.stream);
    OK(launch(kernel, 1, 1, memory, NULL));
    cudaGraphExec_t executable = instantiate();
    for (int i = 0; i < 2; i++) {
        if (i == fixture.wrong) {
            OK(cudaGraphLaunch(executable, fixture.stream));
            cudaStreamSynchronize(fixture.stream);
        }
        (void)(i != program->variant ? cudaFree(memory) : cudaLibraryUnload(library));
    }
    cudaGraphExecDestroy(executable);
}

const Program capture_programs[] = {
    {"capture_synchronize", forbidden, "stream is capturing", .variant = SYNCHRONIZE},
    {"capture_device_wait", forbidden, "device during capture", .variant = SYNCHRONIZE_DEVICE},
    {"capture_allocate", forbidden, "allocation during capture", .variant = ALLOCATE},
    {"capture_first_use", forbidden, "first use of a kernel", .variant = FIRST_USE},
    {"capture_attribute", forbidden, "attribute was changed", .variant = SET_ATTRIBUTE},
    {"capture_load", forbidden, "library was loaded", .variant = LOAD},
    {"capture_pageable", forbidden, "pageable memory", .variant = PAGEABLE},
    {"capture_merge", merge, .complaint = "belongs to another capture"},
    {"capture_unmatched", unmatched, .complaint = "another stream began"},
    {"capture_unjoined", unjoined, .complaint = "has not rejoined"},
    {"capture_isolation", isolation, .complaint = "recorded outside the capture"},
    {"capture_implicit", implicit, .complaint = "while a blocking stream captures"},
    {"captured_event", captured_event, .complaint = "last recorded in a capture"},
    {"capture_thread", wrong_thread, .complaint = "another thread began"},
    {"capture_left_open", left_open, .complaint = "leaked the open capture"},
    {"replay", .run = replay},
    {"branch_race", branch_race, .complaint = "races with a write by a memset"},
    {"replay_freed", dead_resource, "has been freed", .variant = 1},
    {"replay_unloaded", dead_resource, .complaint = "after its library was unloaded"},
    {0},
};
