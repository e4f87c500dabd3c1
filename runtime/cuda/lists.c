// A graph freezes its kernels' arguments, which here are addresses and sizes alone: whatever
// changes between steps is in the block. Copies stay outside the graphs, since each uses another
// slot.
#include "runtime/cuda/lists.h"

#include "base/integer.h"
#include "runtime/cuda/collectives.h"
#include "runtime/cuda/waiting.h"

#include <stdlib.h>

static bool launch_one(const Lists *lists, const StepLaunch *launch, uint32_t position,
                       Failure *failure) {
    int branch = branches_choose(&lists->branches, launch, position);
    if (launch->kind == LAUNCH_LIBRARY) {
        switch ((Routine)launch->routine) {
        case ROUTINE_GEMM:
            return gemms_launch(&lists->gemms, launch->index, branch, failure);
        }
    }
    dim3 grid = {(unsigned)launch->units, 1, 1};
    dim3 block = {launch->threads, 1, 1};
    return CUDA_CALL(&lists->gpu->cuda, failure, cudaLaunchKernel, lists->kernels[launch->index],
                     grid, block, lists->parameters + launch->first_argument, 0,
                     lists->branches.streams[branch]);
}

static bool mark(const Lists *lists, size_t position, Failure *failure) {
    return !lists->times || CUDA_CALL(&lists->gpu->cuda, failure, cudaEventRecord,
                                      lists->marks[position], lists->gpu->stream);
}

static bool add_times(const Lists *lists, size_t first, size_t end, Failure *failure) {
    const Cuda *cuda = &lists->gpu->cuda;
    if (!await_event(lists->gpu, lists->marks[end], failure)) {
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

// A micro-batch's buckets run beside the rest of it, unless they are being timed.
static bool may_overlap(const Lists *lists, const LaunchGroup *group) {
    return group->are_buckets && (group->list == LIST_FIRST || group->list == LIST_NEXT) &&
           !lists->times;
}

// The driver's queue is finite, and a launch that waits for room there cannot notice that a rank
// has failed. So plain launches never pile up behind a collective.
static bool join(const Gpu *gpu, bool captures, Failure *failure) {
    return collectives_join(gpu, failure) && (captures || await_stream(gpu, failure));
}

static bool launch_collectives(const Lists *lists, const LaunchGroup *group, bool captures,
                               Failure *failure) {
    return collectives_fork(lists->gpu, group, failure) &&
           (may_overlap(lists, group) || join(lists->gpu, captures, failure));
}

// The time of a group of collectives counts as its first one's.
static bool launch_group(const Lists *lists, const LaunchGroup *group, bool captures,
                         Failure *failure) {
    const Gpu *gpu = lists->gpu;
    size_t end = (size_t)group->first + group->count;
    for (size_t i = group->first; i < end; i++) {
        if (!mark(lists, i, failure)) {
            return false;
        }
        bool launched =
            group->are_collectives
                ? i > group->first || launch_collectives(lists, group, captures, failure)
                : launch_one(lists, &gpu->target->launches.items[i], (uint32_t)i - group->first,
                             failure);
        if (!launched) {
            return false;
        }
    }
    return mark(lists, end, failure) &&
           (!lists->times || add_times(lists, group->first, end, failure));
}

// Plain launches stay on one stream: the host could not issue them fast enough to gain.
static bool launch_in_branches(Lists *lists, const LaunchGroup *group, bool captures,
                               Failure *failure) {
    uint32_t side_by_side = captures && !group->are_collectives ? group->count : 1;
    return branches_fork(&lists->branches, side_by_side, failure) &&
           launch_group(lists, group, captures, failure) &&
           branches_join(&lists->branches, failure);
}

static bool launch_all(Lists *lists, ListRun run, bool captures, Failure *failure) {
    const Gpu *gpu = lists->gpu;
    RunWalk walk = run_walk(gpu->target, gpu->ranks, run);
    bool overlaps = false;
    for (LaunchGroup group; run_next(&walk, &group);) {
        bool must_join = overlaps && group.list != run.list;
        if ((must_join && !join(gpu, captures, failure)) ||
            !launch_in_branches(lists, &group, captures, failure)) {
            return false;
        }
        overlaps = (overlaps && !must_join) || may_overlap(lists, &group);
    }
    return !overlaps || join(gpu, captures, failure);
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

static int number_of(ListRun run) {
    return 2 * (int)run.list + run.closes;
}

// NCCL needs all ranks to launch the graph of one capture, or none to. A rank that is idle, or that
// times its launches, cannot.
bool lists_run(Lists *lists, ListRun run, Failure *failure) {
    const Gpu *gpu = lists->gpu;
    if (gpu->collectives && collectives_have_failed(gpu)) {
        return collectives_poll(gpu, failure);
    }
    cudaGraphExec_t graph = lists->graphs[number_of(run)];
    bool is_plain = !graph || run.idle || lists->times;
    if (run_is_joint(gpu->target, gpu->ranks, run) && !ranks_any(gpu->ranks, &is_plain, failure)) {
        return false;
    }
    return is_plain ? launch_all(lists, run, false, failure)
                    : CUDA_CALL(&gpu->cuda, failure, cudaGraphLaunch, graph, gpu->stream);
}

static bool capture(Lists *lists, ListRun run, Failure *failure) {
    const Cuda *cuda = &lists->gpu->cuda;
    cudaStream_t stream = lists->gpu->stream;
    // The other modes would forbid calls on the program's other threads, or hide our own mistakes.
    if (!CUDA_CALL(cuda, failure, cudaStreamBeginCapture, stream,
                   cudaStreamCaptureModeThreadLocal)) {
        return false;
    }
    bool recorded = launch_all(lists, run, true, failure);
    // A capture must end even after a failure, or the stream stays unusable.
    Failure ignored;
    branches_join(&lists->branches, &ignored);
    if (!recorded && lists->gpu->collectives) {
        collectives_join(lists->gpu, &ignored);
    }
    cudaGraph_t graph = NULL;
    cudaError_t ended = cuda->cudaStreamEndCapture(stream, &graph);
    cudaGraphExec_t *executable = &lists->graphs[number_of(run)];
    bool captured = recorded && cuda_check(cuda, ended, "cudaStreamEndCapture", failure) &&
                    CUDA_CALL(cuda, failure, cudaGraphInstantiate, executable, graph, 0) &&
                    CUDA_CALL(cuda, failure, cudaGraphUpload, *executable, stream);
    cudaError_t destroyed = graph ? cuda->cudaGraphDestroy(graph) : cudaSuccess;
    return captured && cuda_check(cuda, destroyed, "cudaGraphDestroy", failure);
}

// Whether stepping can come to run this, and it holds any work.
static bool deserves_graph(const Gpu *gpu, ListRun run) {
    int64_t accumulate = gpu->file->program->accumulate;
    RunWalk walk = run_walk(gpu->target, gpu->ranks, run);
    LaunchGroup first;
    if (!run_next(&walk, &first)) {
        return false;
    }
    switch (run.list) {
    case LIST_INITIALISE:
    case LIST_DERIVE:
    case LIST_REFRESH:
    case LIST_CLOSE:
    case LIST_COMBINE:
    case LIST_GATHER:
        return false;
    case LIST_FIRST:
        return run.closes == (accumulate == 1);
    case LIST_NEXT:
        return accumulate > (run.closes ? 1 : 2);
    case LIST_SUM:
        return run.closes && accumulate > 1;
    case LIST_EVALUATE:
    case LIST_INFER:
    case LIST_EVALUATE_EMA:
    case LIST_INFER_EMA:
        break;
    }
    return !run.closes;
}

static bool capture_graphs(Lists *lists, Failure *failure) {
    for (int number = 0; number < RUN_KINDS; number++) {
        ListRun run = {(ListKind)(number / 2), .closes = number % 2};
        if (deserves_graph(lists->gpu, run) && !capture(lists, run, failure)) {
            return false;
        }
    }
    return true;
}

// Ranks capture only if all do. They need the same target too, whose order of collectives is its
// own.
static bool agree_on_graphs(const Gpu *gpu, bool *uses_graphs, Failure *failure) {
    int32_t capability = (int32_t)gpu->target->header->compute_capability;
    int32_t greatest[] = {!*uses_graphs, capability, -capability};
    StepCollective all = {COLLECTIVE_MAX, DTYPE_I32, .count = COUNT_OF(greatest)};
    if (!ranks_exchange(gpu->ranks, greatest, &all, 1, failure)) {
        return false;
    }
    *uses_graphs = !greatest[0];
    return greatest[1] == -greatest[2] ||
           FAIL_AS(failure, AMPC_NO_DEVICE,
                   "the ranks' GPUs differ too much: one takes the code for sm_%d, and another "
                   "that for sm_%d",
                   -greatest[2], greatest[1]);
}

// So the ranks have connected before any capture. NCCL picks its algorithm, and with it what to
// connect, by the sizes of a whole group.
static bool rehearse_collectives(const Gpu *gpu, Failure *failure) {
    for (int list = 0; list < LIST_COUNT; list++) {
        ListRun run = {(ListKind)list, .closes = true, .idle = true};
        RunWalk walk = run_walk(gpu->target, gpu->ranks, run);
        for (LaunchGroup group; run_next(&walk, &group) && walk.stage == 0;) {
            group.zeroes_first = true;
            if (!collectives_fork(gpu, &group, failure) || !collectives_join(gpu, failure) ||
                !await_stream(gpu, failure)) {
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
    int branches = uses_graphs && !(gpu->avoid & AMPC_AVOID_BRANCHES) ? MOST_BRANCHES : 1;
    return load_kernels(lists, failure) &&
           branches_create(&lists->branches, gpu, branches, failure) &&
           gemms_create(&lists->gemms, gpu, &lists->branches, lists->kernels, failure) &&
           (!ranks_communicate(gpu->ranks) ||
            (agree_on_graphs(gpu, &uses_graphs, failure) && collectives_open(gpu, failure) &&
             rehearse_collectives(gpu, failure))) &&
           (!uses_graphs || capture_graphs(lists, failure));
}

static void destroy_graphs(Lists *lists) {
    for (int number = 0; number < RUN_KINDS; number++) {
        if (lists->graphs[number]) {
            lists->gpu->cuda.cudaGraphExecDestroy(lists->graphs[number]);
            lists->graphs[number] = NULL;
        }
    }
}

void lists_give_up_if_failed(Lists *lists) {
    if (lists->gpu && lists->gpu->collectives && collectives_have_failed(lists->gpu)) {
        destroy_graphs(lists);
        collectives_abort(lists->gpu);
    }
}

void lists_destroy(Lists *lists) {
    if (!lists->gpu) {
        return;
    }
    // The graphs go first: they do not keep alive what they refer to, and NCCL waits for their end.
    destroy_graphs(lists);
    if (lists->gpu->collectives) {
        collectives_close(lists->gpu);
    }
    for (size_t i = 0; lists->gpu && i < lists->mark_count; i++) {
        lists->gpu->cuda.cudaEventDestroy(lists->marks[i]);
    }
    free(lists->marks);
    gemms_destroy(&lists->gemms);
    branches_destroy(&lists->branches);
    if (lists->library) {
        lists->gpu->cuda.cudaLibraryUnload(lists->library);
    }
    free(lists->kernels);
    free(lists->arguments);
    free(lists->parameters);
}
