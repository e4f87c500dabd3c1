// Sends a stream's work to the queue or to its capture, and keeps the rules of open captures.
#include "tests/gpusim/core/stream.h"

#include "base/table.h"

static ARRAY(Capture *) open_captures;

static cudaError_t refuse_legacy_stream(void) {
    for (int32_t i = 0; i < open_captures.count; i++) {
        if (open_captures.items[i]->origin->blocking) {
            return capture_violation(open_captures.items[i], cudaErrorStreamCaptureImplicit,
                                     "the legacy stream was used while a blocking stream captures");
        }
    }
    return violation(cudaErrorInvalidValue,
                     "the legacy stream was used, which non-blocking streams do not wait for");
}

cudaError_t stream_check_handle(Stream *stream) {
    if ((uintptr_t)stream <= 2) { // NULL, cudaStreamLegacy or cudaStreamPerThread.
        return refuse_legacy_stream();
    }
    if (!handle_check(stream, STREAM_KIND)) {
        return cudaErrorInvalidResourceHandle;
    }
    if (stream->capture && stream->capture->invalidated) {
        return violation(cudaErrorStreamCaptureInvalidated, "the stream's capture is invalidated");
    }
    if (stream->is_owed_work) {
        return violation(cudaErrorIllegalState,
                         "NCCL has yet to queue its work in the stream: poll until it is done");
    }
    return cudaSuccess;
}

cudaError_t stream_check(Stream *stream) {
    cudaError_t status = stream_check_handle(stream);
    return status != cudaSuccess ? status : use_current_device();
}

void stream_submit(Stream *stream, Work *work, int64_t *counter) {
    if (stream->capture) {
        Node node = {.work = work};
        node_retain(node);
        capture_add(stream, NONE, node);
    } else {
        ++*counter;
        queue_submit(work, &stream->clock);
    }
    work_release(work);
}

void node_retain(Node node) {
    if (node.work) {
        node.work->references++;
        if (node.work->graph_count) {
            ++*node.work->graph_count;
        }
    }
}

void node_release(Node node) {
    if (node.work && node.work->graph_count) {
        --*node.work->graph_count;
    }
    work_release(node.work);
}

void capture_begin(Stream *stream, enum cudaStreamCaptureMode mode) {
    Capture *capture = handle_create(CAPTURE_KIND, sizeof *capture);
    *capture = (Capture){.origin = stream, .thread = pthread_self(), .mode = mode};
    PUSH(&simulator.arena, open_captures, capture);
    capture_enlist(capture, stream);
}

void capture_enlist(Capture *capture, Stream *stream) {
    stream->capture = capture;
    stream->node = NONE;
    PUSH(&simulator.arena, capture->streams, stream);
}

void capture_add(Stream *stream, int32_t other_parent, Node node) {
    node.parents[0] = stream->node;
    node.parents[1] = other_parent;
    stream->node = stream->capture->nodes.count;
    PUSH(&simulator.arena, stream->capture->nodes, node);
}

Nodes capture_end(Capture *capture) {
    for (int32_t i = 0; i < capture->streams.count; i++) {
        capture->streams.items[i]->capture = NULL;
    }
    int32_t at = 0;
    while (open_captures.items[at] != capture) {
        at++;
    }
    open_captures.items[at] = open_captures.items[--open_captures.count];
    handle_release(capture);
    return capture->nodes;
}

cudaError_t capture_violation(Capture *capture, cudaError_t status, const char *message) {
    capture->invalidated = true;
    return violation(status, "%s", message);
}

cudaError_t capture_forbid(const char *what) {
    for (int32_t i = 0; i < open_captures.count; i++) {
        Capture *capture = open_captures.items[i];
        if (capture->mode == cudaStreamCaptureModeGlobal ||
            pthread_equal(capture->thread, pthread_self())) {
            capture->invalidated = true;
            return violation(cudaErrorStreamCaptureUnsupported, "%s during capture", what);
        }
    }
    return cudaSuccess;
}
