// Beginning and ending captures, and launching what they recorded.
#include "base/table.h"
#include "tests/gpusim/cudart/call.h"

#include <stdlib.h>

#define GRAPH_KIND "graph"
#define EXECUTABLE_KIND "executable graph"

// Both hold a reference to the work of each node.
typedef struct CUgraph_st {
    Nodes nodes;
} Graph;

typedef struct CUgraphExec_st {
    Nodes nodes;
    Clock last_launch;
} Executable;

static void release_nodes(Nodes nodes) {
    for (int32_t i = 0; i < nodes.count; i++) {
        node_release(nodes.items[i]);
    }
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    ENTER();
    TRY(stream_check(stream));
    REQUIRE((unsigned)mode <= cudaStreamCaptureModeRelaxed);
    if (stream->capture) {
        return violation(cudaErrorIllegalState, "the stream is capturing already");
    }
    capture_begin(stream, mode);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    ENTER();
    REQUIRE_HANDLE(stream, STREAM_KIND);
    REQUIRE(pCaptureStatus);
    *pCaptureStatus = !stream->capture               ? cudaStreamCaptureStatusNone
                      : stream->capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                                     : cudaStreamCaptureStatusActive;
    return cudaSuccess;
}

// Whether every node lies before the origin's last one.
static bool is_joined(const Capture *capture) {
    bool *marks = allocate_zeroed((size_t)capture->nodes.count + 1, sizeof *marks);
    bool *reached = marks - NONE;
    bool joined = true;
    reached[capture->origin->node] = true;
    for (int32_t i = capture->nodes.count - 1; i >= 0; i--) {
        const Node *node = &capture->nodes.items[i];
        joined &= reached[i] || !(node->work || node->records || node->awaits);
        reached[node->parents[0]] |= reached[i];
        reached[node->parents[1]] |= reached[i];
    }
    free(marks);
    return joined;
}

static cudaError_t check_ending(const Capture *capture) {
    if (capture->mode != cudaStreamCaptureModeRelaxed &&
        !pthread_equal(capture->thread, pthread_self())) {
        return violation(cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    }
    if (capture->invalidated) {
        return note_status(cudaErrorStreamCaptureInvalidated);
    }
    if (!is_joined(capture)) {
        return violation(cudaErrorStreamCaptureUnjoined, "a forked stream has not rejoined");
    }
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    LOCK();
    cudaError_t status = simulator_admit();
    REQUIRE_HANDLE(stream, STREAM_KIND);
    REQUIRE(pGraph);
    *pGraph = NULL;
    Capture *capture = stream->capture;
    if (!capture) {
        return violation(cudaErrorIllegalState, "the stream is not capturing");
    }
    if (capture->origin != stream) {
        return capture_violation(capture, cudaErrorStreamCaptureUnmatched,
                                 "another stream began the capture");
    }
    status = status ? status : check_ending(capture);
    Nodes nodes = capture_end(capture);
    if (status != cudaSuccess) {
        release_nodes(nodes);
        return status;
    }
    *pGraph = handle_create(GRAPH_KIND, sizeof(Graph));
    (*pGraph)->nodes = nodes;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                 unsigned long long flags) {
    ENTER();
    REQUIRE_HANDLE(graph, GRAPH_KIND);
    REQUIRE(pGraphExec && flags == 0);
    TRY(capture_forbid("a graph was instantiated"));
    *pGraphExec = handle_create(EXECUTABLE_KIND, sizeof(Executable));
    (*pGraphExec)->nodes = graph->nodes;
    for (int32_t i = 0; i < graph->nodes.count; i++) {
        node_retain(graph->nodes.items[i]);
    }
    return cudaSuccess;
}

static cudaError_t check_launch(const Executable *executable, Stream *stream) {
    REQUIRE_HANDLE(executable, EXECUTABLE_KIND);
    TRY(stream_check(stream));
    if (stream->capture) {
        return capture_violation(stream->capture, cudaErrorStreamCaptureUnsupported,
                                 "a graph was launched during capture");
    }
    for (int32_t i = 0; i < executable->nodes.count; i++) {
        const Node *node = &executable->nodes.items[i];
        if (node->records || node->awaits) {
            REQUIRE_HANDLE(node->records ? node->records : node->awaits, EVENT_KIND);
        }
    }
    return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    return check_launch(graphExec, stream);
}

// Each launch follows the stream's work and the executable's own earlier launches.
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    ENTER();
    TRY(check_launch(graphExec, stream));
    simulator.counters.graph_launches++;
    clock_join(&stream->clock, &graphExec->last_launch);
    Clock *clocks = allocate_zeroed((size_t)graphExec->nodes.count + 1, sizeof *clocks);
    Clock *after = clocks - NONE;
    after[NONE] = stream->clock;
    for (int32_t i = 0; i < graphExec->nodes.count; i++) {
        const Node *node = &graphExec->nodes.items[i];
        after[i] = after[node->parents[0]];
        clock_join(&after[i], &after[node->parents[1]]);
        if (node->work) {
            queue_submit(node->work, &after[i]);
        } else if (node->records) {
            event_record(node->records, &after[i]);
        } else if (node->awaits) {
            clock_join(&after[i], &node->awaits->clock);
        }
        clock_join(&stream->clock, &after[i]);
    }
    graphExec->last_launch = stream->clock;
    free(clocks);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    LOCK();
    cudaError_t status = simulator_admit();
    REQUIRE_HANDLE(graphExec, EXECUTABLE_KIND);
    release_nodes(graphExec->nodes);
    handle_release(graphExec);
    return status;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    LOCK();
    cudaError_t status = simulator_admit();
    REQUIRE_HANDLE(graph, GRAPH_KIND);
    release_nodes(graph->nodes);
    handle_release(graph);
    return status;
}
