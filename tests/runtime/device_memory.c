// Inputs, outputs and tensors in the caller's device memory. The simulator fails any access that
// the streams do not order, so the tests reuse one buffer and never wait before the end.
#include "tests/runtime/fixtures.h"

#include <stdlib.h>
#include <string.h>

Test(device_memory, is_refused_on_the_cpu) {
    ampc_trainer *trainer = model_open(classifier_model, (Setup){.device = "cpu"});
    const char *cause = "needs a trainer on a GPU";
    float x[8];
    CHECK_FAILS(ampc_set_input_device(trainer, "x", x, 32, NULL), AMPC_INVALID_ARGUMENT, cause);
    CHECK_FAILS(ampc_read_output_device(trainer, "logits", x, 4, NULL), AMPC_INVALID_ARGUMENT,
                cause);
    CHECK_FAILS(ampc_read_tensor_device(trainer, "fc1.bias", x, 32, NULL), AMPC_INVALID_ARGUMENT,
                cause);
    CHECK_FAILS(ampc_write_tensor_device(trainer, "fc1.bias", x, 32, NULL), AMPC_INVALID_ARGUMENT,
                cause);
    ampc_close(trainer);
}

#if HAVE_GPUSIM
#include "runtime/cuda/libraries.h"

enum {
    BATCH = 7,
    ROUNDS = 9,
    BUFFER_BYTES = 256,
};

// The logarithm and the index are harmful in a row that is not a copy of a real one.
static const char model[] = "const batch = 7\n"
                            "input x : f32[batch, 3]\n"
                            "input label : i32[batch]\n"
                            "input gain : f32[3]\n"
                            "forward {\n"
                            "  output y = linear@fc(log(x) * gain, 2)\n"
                            "  loss = cross_entropy(y, label - 1)\n"
                            "}\n" PLAIN_SGD "train {\n"
                            "  loss_scale = 8\n"
                            "  lr = 0.25\n"
                            "}\n";

// The program that has a stream of its own, or that uses host memory while it has none.
typedef struct {
    ampc_trainer *trainer;
    Cuda cuda;
    cudaStream_t stream;
    void *buffer;
} Caller;

typedef ampc_status Give(ampc_trainer *, const char *, const void *, size_t, void *);
typedef ampc_status Take(ampc_trainer *, const char *, void *, size_t, void *);

static Caller start_caller(ampc_trainer *trainer) {
    Caller caller = {.trainer = trainer};
    Failure failure;
    CHECK(cuda_load_cudart(&caller.cuda, &failure));
    CHECK(!caller.cuda.cudaStreamCreateWithFlags(&caller.stream, cudaStreamNonBlocking));
    CHECK(!caller.cuda.cudaMalloc(&caller.buffer, BUFFER_BYTES));
    CHECK(!caller.cuda.cudaMemsetAsync(caller.buffer, 0, BUFFER_BYTES, caller.stream));
    return caller;
}

static void end_caller(Caller *caller) {
    CHECK(!caller->cuda.cudaStreamSynchronize(caller->stream));
    CHECK(!caller->cuda.cudaFree(caller->buffer) &&
          !caller->cuda.cudaStreamDestroy(caller->stream));
    cuda_unload(&caller->cuda);
}

static void give(const Caller *caller, Give *call, const char *name, const void *data,
                 size_t bytes) {
    CHECK(!caller->cuda.cudaMemcpyAsync(caller->buffer, data, bytes, cudaMemcpyHostToDevice,
                                        caller->stream));
    CHECK_OK(call(caller->trainer, name, caller->buffer, bytes, caller->stream));
}

static void take(const Caller *caller, Take *call, const char *name, void *data, size_t bytes) {
    CHECK_OK(call(caller->trainer, name, caller->buffer, bytes, caller->stream));
    CHECK(!caller->cuda.cudaMemcpyAsync(data, caller->buffer, bytes, cudaMemcpyDeviceToHost,
                                        caller->stream));
}

static void set(const Caller *caller, bool on_device, const char *name, const void *data,
                size_t bytes) {
    if (on_device && caller->stream) {
        give(caller, ampc_set_input_device, name, data, bytes);
    } else {
        CHECK_OK(ampc_set_input(caller->trainer, name, data, bytes));
    }
}

// As bits.
typedef struct {
    uint32_t y[ROUNDS][BATCH][2];
    uint32_t weight[2][3];
} Results;

static void train_and_infer(const Caller *caller, Results *results) {
    static const float x[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 3, 5, 7, 9, 2,
                              4, 6, 8, 9, 8, 7, 6, 5, 4, 3, 2, 1, 2, 3, 5};
    static const int32_t labels[] = {1, 2, 2, 1, 2, 1, 1, 1, 2, 2, 1, 2, 1, 2, 2, 1};
    ampc_trainer *trainer = caller->trainer;
    if (caller->stream) {
        give(caller, ampc_write_tensor_device, "fc.weight", x, sizeof results->weight);
    } else {
        CHECK_OK(ampc_write_tensor(trainer, "fc.weight", x, sizeof results->weight));
    }
    set(caller, true, "gain", x, 3 * sizeof *x);
    for (size_t round = 0; round < ROUNDS; round++) {
        size_t rows = 1 + round % BATCH;
        // Every mixture of host and device comes up, and so does replacing one by the other.
        set(caller, !(round & 1), "x", x, 3 * sizeof *x);
        set(caller, round & 1, "x", x + round, rows * 3 * sizeof *x);
        set(caller, round & 2, "label", labels + round, rows * sizeof *labels);
        CHECK_OK(ampc_train(trainer, rows));
        set(caller, true, "x", x + round + 1, rows * 3 * sizeof *x);
        CHECK_OK(ampc_eval(trainer, rows, AMPC_EVAL_OUTPUTS));
        size_t bytes = find_tensor(trainer, "y", true).bytes;
        if (caller->stream) {
            take(caller, ampc_read_output_device, "y", results->y[round], bytes);
        } else {
            CHECK_OK(ampc_read_output(trainer, "y", results->y[round], bytes));
        }
    }
    if (caller->stream) {
        take(caller, ampc_read_tensor_device, "fc.weight", results->weight, sizeof results->weight);
    } else {
        CHECK_OK(ampc_read_tensor(trainer, "fc.weight", results->weight, sizeof results->weight));
    }
}

Test(device_memory, gives_the_bits_of_host_memory_in_any_order, .init = require_simulator) {
    Step step = model_compile(model, (Setup){.device = "cuda"});
    Results expected = {0};
    Caller caller = {.trainer = step_open(step, (Setup){.device = "cuda"})};
    train_and_infer(&caller, &expected);
    CHECK_INTEGER(next_report(caller.trainer).outcome, AMPC_OUTCOME_APPLIED);
    ampc_close(caller.trainer);
    const char *orders[] = {"eager", "random", "lazy"};
    for (int i = 0; i < COUNT_OF(orders); i++) {
        simulator_set("order", orders[i]);
        Results actual = {0};
        caller = start_caller(step_open(step, (Setup){.device = "cuda"}));
        GpusimCounters before = simulator_counters();
        train_and_infer(&caller, &actual);
        CHECK_INTEGER(simulator_counters().synchronizes, before.synchronizes);
        CHECK_INTEGER(simulator_counters().allocations, before.allocations);
        end_caller(&caller);
        CHECK(memcmp(&actual, &expected, sizeof actual) == 0);
        CHECK_OK(ampc_wait(caller.trainer));
        ampc_close(caller.trainer);
    }
    free(step.bytes);
}

static ampc_status infer_on_zeros(const Caller *caller) {
    ampc_trainer *trainer = caller->trainer;
    void *zeros = caller->buffer;
    ampc_status status = ampc_write_tensor_device(trainer, "fc.bias", zeros, 8, caller->stream);
    status = status ? status : ampc_set_input_device(trainer, "gain", zeros, 12, caller->stream);
    status = status ? status : ampc_set_input_device(trainer, "x", zeros, 12, caller->stream);
    status = status ? status : ampc_eval(trainer, 1, AMPC_EVAL_OUTPUTS);
    return status ? status : ampc_read_output_device(trainer, "y", zeros, 4, caller->stream);
}

Test(device_memory, the_host_does_not_wait_and_any_call_may_fail, .init = require_simulator) {
    Step step = model_compile(model, (Setup){.device = "cuda"});
    Caller caller = start_caller(step_open(step, (Setup){.device = "cuda"}));
    GpusimCounters before = simulator_counters();
    CHECK_OK(infer_on_zeros(&caller));
    GpusimCounters after = simulator_counters();
    CHECK(after.kernels_run == before.kernels_run && after.event_waits == before.event_waits);
    for (int64_t call = 1; call <= after.calls - before.calls; call++) {
        ampc_close(caller.trainer);
        caller.trainer = step_open(step, (Setup){.device = "cuda"});
        simulator_fail_call(call);
        CHECK_FAILS(infer_on_zeros(&caller), AMPC_DEVICE_FAILED, " failed: ");
    }
    ampc_close(caller.trainer);
    end_caller(&caller);
    CHECK_INTEGER(simulator_counters().live_objects, 0);
    free(step.bytes);
}

Test(device_memory, mistakes_are_named, .init = require_simulator) {
    ampc_trainer *trainer = model_open(model, (Setup){.device = "cuda"});
    Caller caller = start_caller(trainer);
    char *buffer = caller.buffer;
    const float host[3] = {0};
    const ampc_status refused = AMPC_INVALID_ARGUMENT;
    CHECK_FAILS(ampc_set_input_device(trainer, "x", host, 12, caller.stream), refused,
                "not device memory");
    CHECK_FAILS(ampc_set_input(trainer, "x", buffer, 12), refused, "is device memory");
    CHECK_FAILS(ampc_read_tensor(trainer, "fc.bias", buffer, 8), refused, "is device memory");
    CHECK_FAILS(ampc_set_input_device(trainer, "x", buffer + BUFFER_BYTES - 8, 12, caller.stream),
                refused, "fewer than 12 bytes");
    CHECK_FAILS(ampc_set_input_device(trainer, "x", buffer, 13, caller.stream), refused, "rows");
    CHECK_FAILS(ampc_read_output_device(trainer, "y", buffer, 4, caller.stream), refused,
                "no outputs");

    cudaGraph_t graph;
    CHECK(!caller.cuda.cudaStreamBeginCapture(caller.stream, cudaStreamCaptureModeThreadLocal));
    CHECK_FAILS(ampc_set_input_device(trainer, "x", buffer, 12, caller.stream), refused,
                "capturing");
    CHECK(!caller.cuda.cudaStreamEndCapture(caller.stream, &graph));
    CHECK(!caller.cuda.cudaGraphDestroy(graph));

    // A label of 0 is out of range, which only a call that waits can tell.
    CHECK_OK(infer_on_zeros(&caller));
    CHECK_OK(ampc_set_input_device(trainer, "x", buffer + 16, 12, caller.stream));
    CHECK_OK(ampc_set_input_device(trainer, "label", buffer + 16, 4, caller.stream));
    CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_LOSS | AMPC_EVAL_OUTPUTS));
    CHECK_OK(ampc_read_output_device(trainer, "y", buffer, 4, caller.stream));
    CHECK_FAILS(ampc_finish_eval(trainer, &(ampc_evaluation)AMPC_EVALUATION_INIT), AMPC_BAD_INDEX,
                "out of range");
    end_caller(&caller);
    ampc_close(trainer);
}
#endif
