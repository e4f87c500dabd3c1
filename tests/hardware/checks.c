// Most checks train the same few windows in two ways, and compare the runs.
#include "tests/hardware/checks.h"

#include "codegen/compile.h"
#include "runtime/cuda/libraries.h"
#include "runtime/trainer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    BATCH = 5,
    WIDTH = 24,
    WINDOWS = 7,
    OVERFLOWING_WINDOW = 2, // Counted from 0.
};

// Whatever a graph could freeze changes here: rows, random numbers, the rate and the loss scale.
static const char model[] = "const batch = 5\n"
                            "input x : f32[batch, 24]\n"
                            "input gain : f32[]\n"
                            "forward {\n"
                            "  h = dropout(tanh(linear@fc1(x, 8)), 0.25)\n"
                            "  loss = gain * (linear@fc2(h, 3) - x[:, :3]) ** 2\n"
                            "}\n"
                            "optimizer (p, g, lr) {\n"
                            "  return sgd(p, g, lr * (step + 1), momentum=0.5)\n"
                            "}\n"
                            "train {\n"
                            "  precision = f16\n"
                            "  accumulate = 2\n"
                            "  loss_scale = dynamic(init=256)\n"
                            "  lr = 0.01\n"
                            "}\n";

// The caller's side of a GPU.
typedef struct {
    Cuda cuda;
    cudaStream_t stream;
    void *buffer;
} Caller;

typedef struct {
    const char *device;
    uint64_t avoid;
    const Caller *caller; // NULL for host memory.
    bool rehearses;       // As in Ranks.
    // These are results.
    ampc_report reports[WINDOWS];
    uint32_t weights[WINDOWS]; // A checksum of the first layer's after each window.
} Run;

bool succeeded(ampc_status status, Error *error) {
    return status == AMPC_OK || FAIL(error, "%s", ampc_last_error());
}

static bool compile_text(Arena *arena, const char *text, const char *device, Text *step,
                         Error *error) {
    bool for_cpu = strcmp(device, "cpu") == 0;
    Recipe recipe = {.for_cpu = for_cpu, .for_cuda = !for_cpu};
    source_add(arena, &recipe.sources, "model.ir", text, strlen(text));
    Compilation result;
    bool compiled = compile(arena, &recipe, EMIT_STEP, NULL, &result, error);
    *step = result.bytes;
    return compiled;
}

static ampc_status open_step(const Text *step, const char *device, uint64_t avoid,
                             ampc_trainer **trainer) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = device;
    options.avoid = avoid;
    return ampc_open_memory(step->data, step->length, &options, trainer);
}

static bool copy_block(Device *from, Device *to, Failure *failure) {
    Span block = {0, from->target->header->memory_bytes};
    void *bytes = malloc((size_t)block.bytes);
    bool copied = (bytes || OUT_OF_MEMORY(failure)) &&
                  from->functions->read(from, block, bytes, failure) &&
                  to->functions->write(to, block, bytes, failure);
    free(bytes);
    return copied;
}

// The API never loads NCCL for one rank, so this moves the trainer to a device that does.
static bool start_rehearsal(ampc_trainer *trainer, uint64_t avoid, Error *error) {
    Device *plain = trainer->device;
    if (plain->target->collectives.count == 0) {
        return FAIL(error, "the step has no collectives");
    }
    trainer->ranks.rehearses = true;
    DeviceRequest request = {
        .file = &trainer->file,
        .ranks = &trainer->ranks,
        .batch = trainer->layout.roles[ROLE_BATCH],
        .report = trainer->layout.roles[ROLE_REPORT],
        .gpu = CURRENT_GPU,
        .avoid = avoid,
    };
    Failure failure;
    if (!cuda_device_open(&request, &trainer->device, &failure)) {
        return FAIL(error, "%s", failure.error.message);
    }
    bool copied = copy_block(plain, trainer->device, &failure);
    plain->functions->close(plain);
    return copied || FAIL(error, "%s", failure.error.message);
}

static bool feed(ampc_trainer *trainer, const Caller *caller, const float *x, size_t rows,
                 Error *error) {
    size_t bytes = rows * WIDTH * sizeof *x;
    if (!caller) {
        return succeeded(ampc_set_input(trainer, "x", x, bytes), error);
    }
    Failure failure;
    if (!CUDA_CALL(&caller->cuda, &failure, cudaMemcpyAsync, caller->buffer, x, bytes,
                   cudaMemcpyHostToDevice, caller->stream)) {
        return FAIL(error, "%s", failure.error.message);
    }
    return succeeded(ampc_set_input_device(trainer, "x", caller->buffer, bytes, caller->stream),
                     error);
}

// `data` holds a full micro-batch and one more number.
static bool train_window(ampc_trainer *trainer, Run *run, int window, const float *data,
                         Error *error) {
    float gain = window == OVERFLOWING_WINDOW ? 1e20F : 1;
    float weight[8][WIDTH];
    size_t short_rows = 1 + (size_t)window % BATCH;
    run->reports[window] = (ampc_report)AMPC_REPORT_INIT;
    bool trained =
        succeeded(ampc_set_input(trainer, "gain", &gain, sizeof gain), error) &&
        feed(trainer, run->caller, data, BATCH, error) &&
        succeeded(ampc_train(trainer, BATCH), error) &&
        feed(trainer, run->caller, data + 1, short_rows, error) &&
        succeeded(ampc_train(trainer, short_rows), error) &&
        succeeded(ampc_read_tensor(trainer, "fc1.weight", weight, sizeof weight), error) &&
        succeeded(ampc_wait(trainer), error) &&
        succeeded(ampc_next_report(trainer, &run->reports[window]), error);
    run->weights[window] = trained ? (uint32_t)crc32_z(0, (Bytef *)weight, sizeof weight) : 0;
    return trained;
}

static bool train(Run *run, Error *error) {
    float data[BATCH * WIDTH + WINDOWS];
    for (int i = 0; i < BATCH * WIDTH + WINDOWS; i++) {
        data[i] = (float)(i * 37 % 64) / 32 - 1;
    }
    Arena arena = {0};
    Text step;
    ampc_trainer *trainer = NULL;
    bool trained = compile_text(&arena, model, run->device, &step, error) &&
                   succeeded(open_step(&step, run->device, run->avoid, &trainer), error) &&
                   (!run->rehearses || start_rehearsal(trainer, run->avoid, error));
    for (int window = 0; trained && window < WINDOWS; window++) {
        trained = train_window(trainer, run, window, data + window, error);
    }
    ampc_close(trainer);
    arena_release(&arena);
    return trained;
}

// With no tolerance, the weights must have the same bits too.
static bool runs_agree(Run *first, Run *second, double tolerance, Error *error) {
    if (!train(first, error) || !train(second, error)) {
        return false;
    }
    for (int i = 0; i < WINDOWS; i++) {
        const ampc_report *a = &first->reports[i];
        const ampc_report *b = &second->reports[i];
        if (a->outcome != b->outcome || a->step != b->step || a->loss_scale != b->loss_scale ||
            !(fabs(a->loss - b->loss) <= tolerance * a->loss)) {
            return FAIL(
                error,
                "window %d is %s with loss %.9g and scale %g, and should be %s with %.9g and %g",
                i + 1, ampc_outcome_name(b->outcome), b->loss, b->loss_scale,
                ampc_outcome_name(a->outcome), a->loss, a->loss_scale);
        }
        if (tolerance == 0 && first->weights[i] != second->weights[i]) {
            return FAIL(error, "the weights differ after window %d", i + 1);
        }
    }
    return true;
}

bool check_replay(Error *error) {
    return runs_agree(&(Run){.device = "cuda", .avoid = AMPC_AVOID_GRAPHS},
                      &(Run){.device = "cuda"}, 0, error);
}

bool check_nccl(Error *error) {
    Run plain = {.device = "cuda"};
    return runs_agree(&plain, &(Run){.device = "cuda", .rehearses = true}, 0, error) &&
           runs_agree(&plain, &(Run){"cuda", AMPC_AVOID_GRAPHS, .rehearses = true}, 0, error);
}

bool check_overflow(Error *error) {
    Run run = {.device = "cuda"};
    if (!runs_agree(&(Run){.device = "cpu"}, &run, 1e-2, error)) {
        return false;
    }
    const ampc_report *report = &run.reports[OVERFLOWING_WINDOW];
    const uint32_t *weights = &run.weights[OVERFLOWING_WINDOW];
    if (report->outcome != AMPC_OUTCOME_OVERFLOW ||
        report[1].loss_scale != report->loss_scale / 2) {
        return FAIL(error, "the window is %s, and the scale goes from %g to %g",
                    ampc_outcome_name(report->outcome), report->loss_scale, report[1].loss_scale);
    }
    return (weights[0] == weights[-1] && weights[1] != weights[0]) ||
           FAIL(error,
                "the weights must stay in the window that overflows, and change in the next");
}

bool check_device_memory(Error *error) {
    Caller caller = {0};
    const Cuda *cuda = &caller.cuda;
    Failure failure;
    bool ready = cuda_load_cudart(&caller.cuda, &failure) &&
                 CUDA_CALL(cuda, &failure, cudaStreamCreateWithFlags, &caller.stream,
                           cudaStreamNonBlocking) &&
                 CUDA_CALL(cuda, &failure, cudaMalloc, &caller.buffer, sizeof(float[BATCH][WIDTH]));
    bool agrees = ready ? runs_agree(&(Run){.device = "cuda"},
                                     &(Run){.device = "cuda", .caller = &caller}, 0, error)
                        : FAIL(error, "%s", failure.error.message);
    if (caller.stream) {
        cuda->cudaFree(caller.buffer);
        cuda->cudaStreamDestroy(caller.stream);
    }
    cuda_unload(&caller.cuda);
    return agrees;
}

// By how much sums of 128 terms exceed 128, where TF32 rounds each term to 1.
static bool find_excess(bool allows_tf32, double *excess, bool *has_tf32, Error *error) {
    Arena arena = {0};
    const char *text = arena_format(&arena,
                                    "state a = ones([128, 128]) + 2 ** -12\n"
                                    "param b = ones([128, 128])\n"
                                    "forward {\n  loss = matmul(a, b) - 128\n}\n"
                                    "optimizer (p, g, lr) {\n  return p - lr * g\n}\n"
                                    "train {\n  precision = f32\n  allow_tf32 = %s\n  lr = 1\n}\n",
                                    allows_tf32 ? "true" : "false");
    Text step;
    ampc_trainer *trainer = NULL;
    ampc_info info = AMPC_INFO_INIT;
    ampc_report report = AMPC_REPORT_INIT;
    bool trained = compile_text(&arena, text, "cuda", &step, error) &&
                   succeeded(open_step(&step, "cuda", 0, &trainer), error) &&
                   succeeded(ampc_get_info(trainer, &info), error) &&
                   succeeded(ampc_train(trainer, 1), error) &&
                   succeeded(ampc_wait(trainer), error) &&
                   succeeded(ampc_next_report(trainer, &report), error);
    *excess = report.loss;
    *has_tf32 = trained && !strstr(info.description, "compute capability 7.");
    ampc_close(trainer);
    arena_release(&arena);
    return trained;
}

bool check_tf32(Error *error) {
    for (int allows = 0; allows < 2; allows++) {
        double excess;
        bool has_tf32;
        if (!find_excess(allows, &excess, &has_tf32, error)) {
            return false;
        }
        double expected = allows && has_tf32 ? 0 : 128 * 0x1p-12;
        if (excess != expected) {
            return FAIL(error, "with allow_tf32 = %s, a sum is 128 + %g, and should be 128 + %g",
                        allows ? "true" : "false", excess, expected);
        }
    }
    return true;
}

static bool refuses_bad_ptx(Text *step, Error *error) {
    static const char good[] = "\tret;";
    static const char bad[] = "\tqqq;";
    char *instruction = memmem(step->data, step->length, good, strlen(good));
    if (!instruction) {
        return FAIL(error, "the PTX has no `ret` to damage");
    }
    memcpy(instruction, bad, sizeof bad - 1);
    size_t start = offsetof(StepHeader, version);
    uint32_t checksum = (uint32_t)crc32_z(0, (Bytef *)step->data + start, step->length - start);
    memcpy(step->data + offsetof(StepHeader, checksum), &checksum, sizeof checksum);
    ampc_trainer *trainer;
    if (open_step(step, "cuda", 0, &trainer) == AMPC_OK) {
        ampc_close(trainer);
        return FAIL(error, "the driver took PTX with an unknown instruction");
    }
    printf("      on bad PTX: %s\n", ampc_last_error());
    return strstr(ampc_last_error(), "qqq") ||
           FAIL(error, "the message does not hold the driver's log");
}

bool check_bad_ptx(Error *error) {
    Arena arena = {0};
    Text step;
    bool passed =
        compile_text(&arena, model, "cuda", &step, error) && refuses_bad_ptx(&step, error);
    arena_release(&arena);
    return passed;
}

bool count_gpus(Error *error) {
    Cuda cuda = {0};
    Failure failure;
    int count = 0;
    bool counted =
        cuda_load_cudart(&cuda, &failure) && CUDA_CALL(&cuda, &failure, cudaGetDeviceCount, &count);
    cuda_unload(&cuda);
    printf("      %d GPUs\n", count);
    return counted || FAIL(error, "%s", failure.error.message);
}

bool describe_gpu(Error *error) {
    Arena arena = {0};
    Text step;
    ampc_trainer *trainer = NULL;
    ampc_info info = AMPC_INFO_INIT;
    bool opened = compile_text(&arena, model, "cuda", &step, error) &&
                  succeeded(open_step(&step, "cuda", 0, &trainer), error) &&
                  succeeded(ampc_get_info(trainer, &info), error);
    if (opened) {
        printf("      %s\n", info.description);
    }
    ampc_close(trainer);
    arena_release(&arena);
    return opened;
}
