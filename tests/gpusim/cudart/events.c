// Streams and events, inside captures and outside.
#include "base/table.h"
#include "tests/gpusim/cudart/call.h"

static cudaError_t create_stream(cudaStream_t *result, unsigned int flags) {
    REQUIRE(result && flags <= cudaStreamNonBlocking);
    TRY(use_current_device());
    TRY(capture_forbid("a stream was created"));
    *result = handle_create(STREAM_KIND, sizeof(Stream));
    (*result)->blocking = flags != cudaStreamNonBlocking;
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream) {
    ENTER();
    return create_stream(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned int flags) {
    ENTER();
    return create_stream(pStream, flags);
}

static cudaError_t check_not_capturing(Stream *stream) {
    TRY(stream_check_handle(stream));
    if (stream->capture) {
        return capture_violation(stream->capture, cudaErrorStreamCaptureUnsupported,
                                 "the stream is capturing");
    }
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    LOCK();
    cudaError_t status = simulator_admit();
    TRY(check_not_capturing(stream));
    handle_release(stream);
    return status;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCK();
    cudaError_t status = simulator_admit();
    TRY(check_not_capturing(stream));
    simulator.counters.synchronizes++;
    return first_error(status, queue_wait(&stream->clock));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    LOCK();
    TRY(simulator_admit_poll());
    TRY(check_not_capturing(stream));
    return queue_poll(&stream->clock);
}

static cudaError_t create_event(cudaEvent_t *result, unsigned int flags) {
    REQUIRE(result && flags <= (cudaEventBlockingSync | cudaEventDisableTiming));
    TRY(use_current_device());
    TRY(capture_forbid("an event was created"));
    *result = handle_create(EVENT_KIND, sizeof(Event));
    (*result)->timed = !(flags & cudaEventDisableTiming);
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    ENTER();
    return create_event(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    ENTER();
    return create_event(event, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    LOCK();
    cudaError_t status = simulator_admit();
    REQUIRE_HANDLE(event, EVENT_KIND);
    handle_release(event);
    return status;
}

typedef struct {
    Work work;
    Event *event;
} Timestamp;

// The time is the host's, and says nothing about a GPU.
static void run_timestamp(const Work *work, Observer *observer) {
    (void)observer;
    ((const Timestamp *)work)->event->milliseconds = simulator_milliseconds();
}

void event_record(Event *event, Clock *clock) {
    Timestamp *timestamp = work_create(sizeof *timestamp, "an event", run_timestamp);
    timestamp->event = event;
    queue_submit(&timestamp->work, clock);
    work_release(&timestamp->work);
    event->clock = *clock;
    event->recorded = true;
    event->capture = NULL;
}

static cudaError_t record(Event *event, Stream *stream, unsigned int flags) {
    REQUIRE_HANDLE(event, EVENT_KIND);
    TRY(stream_check(stream));
    REQUIRE(flags == cudaEventRecordDefault ||
            (flags == cudaEventRecordExternal && stream->capture));
    if (!stream->capture) {
        event_record(event, &stream->clock);
    } else if (flags == cudaEventRecordExternal) {
        capture_add(stream, NONE, (Node){.records = event});
    } else {
        event->capture = stream->capture;
        event->node = stream->node;
        event->recorded = false;
    }
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ENTER();
    return record(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned int flags) {
    ENTER();
    return record(event, stream, flags);
}

static cudaError_t check_recorded(Event *event) {
    REQUIRE_HANDLE(event, EVENT_KIND);
    if (event->capture) {
        return capture_violation(event->capture, cudaErrorCapturedEvent,
                                 "the event was last recorded in a capture");
    }
    if (!event->recorded) {
        return violation(cudaErrorInvalidResourceHandle,
                         "the event was never recorded, so a wait for it orders nothing");
    }
    return cudaSuccess;
}

// The stream joins the capture, if it is not part of it yet.
static cudaError_t wait_in_capture(Stream *stream, const Event *event) {
    if (!stream->capture) {
        capture_enlist(event->capture, stream);
    } else if (stream->capture != event->capture) {
        event->capture->invalidated = true;
        return capture_violation(stream->capture, cudaErrorStreamCaptureMerge,
                                 "the event belongs to another capture");
    }
    if (stream->node == NONE) {
        stream->node = event->node;
    } else {
        capture_add(stream, event->node, (Node){0});
    }
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    ENTER();
    TRY(stream_check(stream));
    REQUIRE_HANDLE(event, EVENT_KIND);
    REQUIRE(flags == cudaEventWaitDefault || (flags == cudaEventWaitExternal && stream->capture));
    if (flags == cudaEventWaitExternal) {
        capture_add(stream, NONE, (Node){.awaits = event});
        return cudaSuccess;
    }
    if (handle_is_live(event->capture, CAPTURE_KIND)) {
        return wait_in_capture(stream, event);
    }
    TRY(check_recorded(event));
    if (stream->capture) {
        return capture_violation(stream->capture, cudaErrorStreamCaptureIsolation,
                                 "the event was recorded outside the capture");
    }
    clock_join(&stream->clock, &event->clock);
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    LOCK();
    cudaError_t status = simulator_admit();
    TRY(check_recorded(event));
    simulator.counters.event_waits++;
    return first_error(status, queue_wait(&event->clock));
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    LOCK();
    TRY(simulator_admit_poll());
    TRY(check_recorded(event));
    return queue_poll(&event->clock);
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    ENTER();
    TRY(check_recorded(start));
    TRY(check_recorded(end));
    REQUIRE(ms && start->timed && end->timed);
    TRY(queue_poll(&end->clock));
    TRY(queue_poll(&start->clock));
    *ms = (float)(end->milliseconds - start->milliseconds);
    return cudaSuccess;
}
