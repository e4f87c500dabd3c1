#include "tests/support/model.h"

#include "base/integer.h"
#include "base/scalar.h"
#include "codegen/compile.h"
#include "tests/support/cpu.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

static void *simulator_function(const char *name) {
    void *library = dlopen(GPUSIM_LIBRARY, RTLD_NOW);
    if (!library) {
        cr_skip_test("it needs build/gpusim, which is built only with a CUDA toolkit");
    }
    void *function = dlsym(library, name);
    CHECK(function);
    return function;
}

void require_simulator(void) {
    simulator_counters();
}

GpusimCounters simulator_counters(void) {
    GpusimCounters (*counters)(void) = simulator_function("gpusim_counters");
    return counters();
}

void simulator_set(const char *option, const char *value) {
    bool (*set_option)(const char *, const char *) = simulator_function("gpusim_set_option");
    CHECK(set_option(option, value));
}

void simulator_watch(GpusimWatcher *watcher, void *context) {
    void (*watch)(GpusimWatcher *, void *) = simulator_function("gpusim_watch");
    watch(watcher, context);
}

void simulator_fail_call(int64_t call) {
    char number[24];
    snprintf(number, sizeof number, "%" PRId64, call);
    simulator_set("fail-call", number);
}

static void *allocate(size_t bytes) {
    void *memory = malloc(bytes + 1);
    CHECK(memory);
    return memory;
}

// A NUL follows the bytes.
static Step compile_to(const char *text, Setup setup, Emit emit, const char *after) {
    Arena arena = {0};
    Recipe recipe = {
        .for_cpu = strncmp(setup.device, "cuda", strlen("cuda")) != 0,
        .for_cuda = strcmp(setup.device, "cpu") != 0,
        .cpu = setup.cpu ? setup.cpu : usual_cpu(),
        .no_fuse = setup.no_fuse,
        .capability = setup.capability,
    };
    source_add(&arena, &recipe.sources, "model.ir", text, strlen(text));
    for (int i = 0; i < COUNT_OF(setup.defines) && setup.defines[i]; i++) {
        PUSH(&arena, recipe.defines, setup.defines[i]);
    }
    Compilation result;
    Error error;
    if (!compile(&arena, &recipe, emit, after, &result, &error)) {
        fail_at(PLACE(compile), "%s", error.message);
    }
    Step step = {allocate(result.bytes.length), result.bytes.length};
    memcpy(step.bytes, result.bytes.data, step.size);
    step.bytes[step.size] = '\0';
    arena_release(&arena);
    return step;
}

Step model_compile(const char *text, Setup setup) {
    return compile_to(text, setup, EMIT_STEP, NULL);
}

ampc_status step_try_open(Step step, Setup setup, ampc_trainer **trainer) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = setup.device;
    options.seed = setup.seed;
    options.avoid = setup.avoid;
    options.total_steps = setup.total_steps;
    options.threads = setup.threads;
    return ampc_open_memory(step.bytes, step.size, &options, trainer);
}

ampc_trainer *step_open(Step step, Setup setup) {
    ampc_trainer *trainer;
    CHECK_OK(step_try_open(step, setup, &trainer));
    return trainer;
}

static void declare_tensors(const char *text, Setup setup) {
    bool (*declare)(const char *) = simulator_function("gpusim_declare_tensors");
    Step plan = compile_to(text, setup, EMIT_IR, "memory");
    CHECK(declare(plan.bytes));
    free(plan.bytes);
}

ampc_trainer *model_open(const char *text, Setup setup) {
    Step step = model_compile(text, setup);
    if (strcmp(setup.device, "cuda") == 0) {
        declare_tensors(text, setup);
    }
    ampc_trainer *trainer = step_open(step, setup);
    free(step.bytes);
    return trainer;
}

static size_t count_tensors(const ampc_trainer *trainer) {
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    return info.tensor_count;
}

ampc_tensor find_tensor(const ampc_trainer *trainer, const char *name, bool is_output) {
    ampc_tensor tensor = AMPC_TENSOR_INIT;
    for (size_t i = 0; i < count_tensors(trainer); i++) {
        CHECK_OK(ampc_get_tensor(trainer, i, &tensor));
        if (strcmp(tensor.name, name) == 0 && (tensor.kind == AMPC_OUTPUT) == is_output) {
            return tensor;
        }
    }
    fail_at(PLACE(find_tensor), "there is no `%s`", name);
}

typedef ampc_status Writer(ampc_trainer *, const char *, const void *, size_t);

static void write_with(Writer *writer, ampc_trainer *trainer, const char *name,
                       const double *values, size_t count) {
    DType dtype = (DType)find_tensor(trainer, name, false).type;
    size_t bytes = count * (size_t)dtype_size(dtype);
    void *data = allocate(bytes);
    for (size_t i = 0; i < count; i++) {
        scalar_write(data, (int64_t)i, dtype, scalar_from_double(values[i], dtype));
    }
    CHECK_OK(writer(trainer, name, data, bytes));
    free(data);
}

void feed(ampc_trainer *trainer, const char *input, const double *values, size_t count) {
    write_with(ampc_set_input, trainer, input, values, count);
}

void write_values(ampc_trainer *trainer, const char *name, const double *values, size_t count) {
    write_with(ampc_write_tensor, trainer, name, values, count);
}

// The caller frees the bytes.
static void *read_whole(ampc_trainer *trainer, ampc_tensor tensor) {
    void *data = allocate(tensor.bytes);
    CHECK_OK((tensor.kind == AMPC_OUTPUT ? ampc_read_output : ampc_read_tensor)(
        trainer, tensor.name, data, tensor.bytes));
    return data;
}

static void read_range(ampc_trainer *trainer, ampc_tensor tensor, size_t first, size_t count,
                       double *values) {
    DType dtype = (DType)tensor.type;
    CHECK((first + count) * (size_t)dtype_size(dtype) <= tensor.bytes);
    void *data = read_whole(trainer, tensor);
    for (size_t i = 0; i < count; i++) {
        values[i] = scalar_to_double(scalar_read(data, (int64_t)(first + i), dtype), dtype);
    }
    free(data);
}

void read_values(ampc_trainer *trainer, const char *name, double *values, size_t count) {
    read_range(trainer, find_tensor(trainer, name, false), 0, count, values);
}

double read_value(ampc_trainer *trainer, const char *name, size_t element) {
    double value;
    read_range(trainer, find_tensor(trainer, name, false), element, 1, &value);
    return value;
}

double read_output(ampc_trainer *trainer, const char *name, size_t element) {
    double value;
    read_range(trainer, find_tensor(trainer, name, true), element, 1, &value);
    return value;
}

ampc_report next_report(ampc_trainer *trainer) {
    ampc_status status = ampc_wait(trainer);
    if (status != AMPC_BAD_INDEX && status != AMPC_DIVERGED) {
        CHECK_OK(status);
    }
    ampc_report report = AMPC_REPORT_INIT;
    CHECK_OK(ampc_next_report(trainer, &report));
    return report;
}

uint32_t checksum_tensors(ampc_trainer *trainer) {
    uLong checksum = 0;
    for (size_t i = 0; i < count_tensors(trainer); i++) {
        ampc_tensor tensor = AMPC_TENSOR_INIT;
        CHECK_OK(ampc_get_tensor(trainer, i, &tensor));
        if (tensor.kind != AMPC_INPUT && tensor.kind != AMPC_OUTPUT) {
            void *data = read_whole(trainer, tensor);
            checksum = crc32_z(checksum, data, tensor.bytes);
            free(data);
        }
    }
    return (uint32_t)checksum;
}
