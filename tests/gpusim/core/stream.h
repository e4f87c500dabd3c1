// Streams, and the capture of their work into graphs.
#pragma once

#include "tests/gpusim/core/queue.h"

#include <pthread.h>

#define STREAM_KIND "stream"
#define EVENT_KIND "event"
#define CAPTURE_KIND "open capture"

typedef struct CUstream_st Stream;
typedef struct CUevent_st Event;

// Follows up to two earlier nodes, or NONE. With neither work nor event, it only joins them.
typedef struct {
    int32_t parents[2];
    Work *work;
    Event *records, *awaits; // External events.
} Node;

typedef ARRAY(Node) Nodes;

// A handle, which is live until the capture ends.
typedef struct {
    Stream *origin;
    ARRAY(Stream *) streams;
    pthread_t thread;
    enum cudaStreamCaptureMode mode;
    bool invalidated;
    Nodes nodes;
} Capture;

struct CUstream_st {
    Clock clock;
    bool blocking;
    bool is_owed_work; // By an NCCL call that is still in progress.
    Capture *capture;  // Or NULL.
    int32_t node;      // The last one that it captured, or NONE.
};

struct CUevent_st {
    Clock clock;
    bool recorded, timed;
    double milliseconds;
    Capture *capture; // In which it was last recorded, or NULL.
    int32_t node;
};

// Whether a stream is one that the program made, and can be used.
cudaError_t stream_check_handle(Stream *stream);
// The same for a call that gives it work, which needs its GPU to be current.
cudaError_t stream_check(Stream *stream);
// Queues or captures work for a checked stream, and takes the reference. `counter` counts it if it
// is queued.
void stream_submit(Stream *stream, Work *work, int64_t *counter);

// For each capture, graph or executable that holds the node.
void node_retain(Node node);
void node_release(Node node);

void capture_begin(Stream *stream, enum cudaStreamCaptureMode mode);
void capture_enlist(Capture *capture, Stream *stream);
// Makes a node, after the stream's last one, its new last one.
void capture_add(Stream *stream, int32_t other_parent, Node node);
// Frees the streams. The nodes and their references are the caller's now.
Nodes capture_end(Capture *capture);
// A violation that also invalidates a capture.
cudaError_t capture_violation(Capture *capture, cudaError_t status, const char *message);
// For what is not allowed while a capture is open in this thread, or a global one in any.
cudaError_t capture_forbid(const char *what);
