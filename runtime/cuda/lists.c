// A graph freezes its kernels' arguments, which here are addresses and sizes alone: whatever
// changes between steps is in the block. Copies stay outside the graphs, since each uses another
// slot.
#include "runtime/cuda/lists.h"

#include <stdlib.h>

static bool launch_one(const Lists *lists, const StepLaunch *launch, Failure *failure) {
    if (launch->kind == LAUNCH_GEMM) {
        return gemms_launch(&lists->gemms, launch->index, failure);
    }
    dim3 grid = {(unsigned)launch->units, 1, 1};
    dim3 block = {launch->threads, 1, 1};
    return CUDA_CALL(&lists->gpu->cuda, failure, cudaLaunchKernel, lists->kernels[launch->index],
                     grid, block, lists->parameters + launch->first_argument, 0,
                     lists->gpu->stream);
}

static bool mark(const Lists *lists, size_t position, Failure *failure) {
    return !lists->times || CUDA_CALL(&lists->gpu->cuda, failure, cudaEventRecord,
                                      lists->marks[position], lists->gpu->stream);
}

static bool add_times(const Lists *lists, size_t first, size_t end, Failure *failure) {
    const Cuda *cuda = &lists->gpu->cuda;
    if (!CUDA_CALL(cuda, failure, cudaEventSynchronize, lists->marks[end])) {
        return false;
    }
    for (size_t i = first; i < end; i++) {
        float milliseconds;
        if (!CUDA_CALL(cuda, failure, cudaEventElapsedTime, &milliseconds, lists->marks[i],
                       lists->marks[i + 1])) {
            return false;
        }
        lists->times[i].calls++;
        lists->times[i].seconds += 1e-3 * milliseconds;
    }
    return true;
}

static bool launch_group(const Lists *lists, const LaunchGroup *group, Failure *failure) {
    if (group->are_collectives) {
        return FAIL_AS(failure, AMPC_NO_DEVICE, "the CUDA device runs on one rank only");
    }
    const StepLaunch *launches = lists->gpu->target->launches.items;
    size_t end = (size_t)group->first + group->count;
    for (size_t i = group->first; i < end; i++) {
        if (!mark(lists, i, failure) || !launch_one(lists, &launches[i], failure)) {
            return false;
        }
    }
    return mark(lists, end, failure) &&
           (!lists->times || add_times(lists, group->first, end, failure));
}

static bool launch_all(const Lists *lists, ListRun run, Failure *failure) {
    RunWalk walk = run_walk(lists->gpu->target, lists->gpu->ranks, run);
    for (LaunchGroup group; run_next(&walk, &group);) {
        if (!launch_group(lists, &group, failure)) {
            return false;
        }
    }
    return true;
}

bool lists_time(Lists *lists, LaunchTime *times, Failure *failure) {
    size_t wanted = times ? lists->gpu->target->launches.count + 1 : 0;
    if (wanted && !lists->marks) {
        lists->marks = calloc(wanted, sizeof(cudaEvent_t));
        if (!lists->marks) {
            return OUT_OF_MEMORY(failure);
        }
    }
    for (; lists->mark_count < wanted; lists->mark_count++) {
        if (!CUDA_CALL(&lists->gpu->cuda, failure, cudaEventCreateWithFlags,
                       &lists->marks[lists->mark_count], cudaEventDefault)) {
            return false;
        }
    }
    lists->times = times;
    return true;
}

bool lists_run(const Lists *lists, ListRun run, Failure *failure) {
    cudaGraphExec_t graph = run.idle || lists->times ? NULL : lists->graphs[run.list][run.closes];
    return graph ? CUDA_CALL(&lists->gpu->cuda, failure, cudaGraphLaunch, graph, lists->gpu->stream)
                 : launch_all(lists, run, failure);
}

static bool capture(Lists *lists, ListKind list, bool then_close, Failure *failure) {
    const Cuda *cuda = &lists->gpu->cuda;
    cudaStream_t stream = lists->gpu->stream;
    // The other modes would forbid calls on the program's other threads, or hide our own mistakes.
    if (!CUDA_CALL(cuda, failure, cudaStreamBeginCapture, stream,
                   cudaStreamCaptureModeThreadLocal)) {
        return false;
    }
    bool recorded = launch_all(lists, (ListRun){list, .closes = then_close}, failure);
    // A capture must end even after a failure, or the stream stays unusable.
    cudaGraph_t graph = NULL;
    cudaError_t ended = cuda->cudaStreamEndCapture(stream, &graph);
    cudaGraphExec_t *executable = &lists->graphs[list][then_close];
    bool captured = recorded && cuda_check(cuda, ended, "cudaStreamEndCapture", failure) &&
                    CUDA_CALL(cuda, failure, cudaGraphInstantiate, executable, graph, 0) &&
                    CUDA_CALL(cuda, failure, cudaGraphUpload, *executable, stream);
    cudaError_t destroyed = graph ? cuda->cudaGraphDestroy(graph) : cudaSuccess;
    return captured && cuda_check(cuda, destroyed, "cudaGraphDestroy", failure);
}

// Whether stepping can come to run this, and it holds any work.
static bool deserves_graph(const Gpu *gpu, ListKind list, bool then_close) {
    const StepList *ranges = step_lists(gpu->target, gpu->ranks->rank);
    int64_t accumulate = gpu->file->program->accumulate;
    if (ranges[list].count == 0 && (!then_close || ranges[LIST_CLOSE].count == 0)) {
        return false;
    }
    switch (list) {
    case LIST_INITIALISE:
    case LIST_DERIVE:
    case LIST_REFRESH:
    case LIST_CLOSE:
    case LIST_COMBINE:
        return false;
    case LIST_FIRST:
        return then_close == (accumulate == 1);
    case LIST_NEXT:
        return accumulate > (then_close ? 1 : 2);
    case LIST_SUM:
        return then_close && accumulate > 1;
    case LIST_EVALUATE:
    case LIST_INFER:
    case LIST_EVALUATE_EMA:
    case LIST_INFER_EMA:
        break;
    }
    return !then_close;
}

static bool capture_graphs(Lists *lists, Failure *failure) {
    for (int list = 0; list < LIST_COUNT; list++) {
        for (int then_close = 0; then_close < 2; then_close++) {
            if (deserves_graph(lists->gpu, (ListKind)list, then_close) &&
                !capture(lists, (ListKind)list, then_close, failure)) {
                return false;
            }
        }
    }
    return true;
}

// Asking for the attributes makes a lazy driver compile and load the kernel now.
static bool load_kernel(Lists *lists, size_t index, Failure *failure) {
    const Gpu *gpu = lists->gpu;
    const char *name = step_string(gpu->file, gpu->target->kernels.items[index].name);
    cudaKernel_t *kernel = &lists->kernels[index];
    struct cudaFuncAttributes attributes;
    if (!CUDA_CALL(&gpu->cuda, failure, cudaLibraryGetKernel, kernel, lists->library, name) ||
        !CUDA_CALL(&gpu->cuda, failure, cudaFuncGetAttributes, &attributes, *kernel)) {
        error_context(&failure->error, "kernel %s", name);
        return false;
    }
    for (size_t i = 0; i < gpu->target->launches.count; i++) {
        const StepLaunch *launch = &gpu->target->launches.items[i];
        if (launch->kind == LAUNCH_KERNEL && launch->index == index &&
            (int)launch->threads > attributes.maxThreadsPerBlock) {
            return FAIL_AS(failure, AMPC_NO_DEVICE,
                           "kernel %s needs %u threads in a block, and this GPU allows it %d", name,
                           launch->threads, attributes.maxThreadsPerBlock);
        }
    }
    return true;
}

static bool load_kernels(Lists *lists, Failure *failure) {
    const Gpu *gpu = lists->gpu;
    lists->jit_options[0] = cudaJitErrorLogBuffer;
    lists->jit_values[0] = lists->jit_log;
    lists->jit_options[1] = cudaJitErrorLogBufferSizeBytes;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA takes the size in place of a pointer.
    lists->jit_values[1] = (void *)(sizeof lists->jit_log - 1);
    bool loaded = CUDA_CALL(&gpu->cuda, failure, cudaLibraryLoadData, &lists->library,
                            gpu->target->code.items, lists->jit_options, lists->jit_values,
                            JIT_OPTIONS, NULL, NULL, 0);
    for (size_t i = 0; loaded && i < gpu->target->kernels.count; i++) {
        loaded = load_kernel(lists, i, failure);
    }
    if (!loaded && lists->jit_log[0]) {
        error_append(&failure->error, "\n%s", lists->jit_log);
    }
    return loaded;
}

bool lists_create(Lists *lists, Gpu *gpu, Failure *failure) {
    const TargetView *target = gpu->target;
    lists->gpu = gpu;
    lists->kernels = calloc(target->kernels.count + 1, sizeof *lists->kernels);
    lists->arguments = step_resolve_arguments(target, gpu->block);
    lists->parameters = calloc(target->arguments.count + 1, sizeof *lists->parameters);
    if (!lists->kernels || !lists->arguments || !lists->parameters) {
        return OUT_OF_MEMORY(failure);
    }
    for (size_t i = 0; i < target->arguments.count; i++) {
        lists->parameters[i] = &lists->arguments[i];
    }
    bool uses_graphs = gpu->file->program->fused && !(gpu->avoid & AMPC_AVOID_GRAPHS);
    return load_kernels(lists, failure) &&
           gemms_create(&lists->gemms, gpu, lists->kernels, failure) &&
           (!uses_graphs || capture_graphs(lists, failure));
}

void lists_destroy(Lists *lists) {
    // The graphs go first, since they do not keep alive what they refer to.
    for (int list = 0; list < LIST_COUNT; list++) {
        for (int then_close = 0; then_close < 2; then_close++) {
            if (lists->graphs[list][then_close]) {
                lists->gpu->cuda.cudaGraphExecDestroy(lists->graphs[list][then_close]);
            }
        }
    }
    for (size_t i = 0; i < lists->mark_count; i++) {
        lists->gpu->cuda.cudaEventDestroy(lists->marks[i]);
    }
    free(lists->marks);
    gemms_destroy(&lists->gemms);
    if (lists->library) {
        lists->gpu->cuda.cudaLibraryUnload(lists->library);
    }
    free(lists->kernels);
    free(lists->arguments);
    free(lists->parameters);
}
