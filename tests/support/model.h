// Compiles a model from a string, and trains it through the API. Any failure ends the test.
//
//     TEST_ON_DEVICES(suite, name) {
//         ampc_trainer *trainer = model_open(text, (Setup){device, .defines = {"lr=0.1"}});
//         FEED(trainer, "x", 1, 2, 3);
//         CHECK_OK(ampc_train(trainer, 3));
//         CHECK_NEAR(next_report(trainer).loss, 2, 0);
//         ampc_close(trainer);
//     }
#pragma once

#include "tests/gpusim/gpusim.h"
#include "tests/support/check.h"

// Makes the tests NAME_on_cpu and NAME_on_cuda from one body, which is given `device`.
#define TEST_ON_DEVICES(suite, name)                \
    static void suite##_##name(const char *device); \
    Test(suite, name##_on_cpu) {                    \
        suite##_##name("cpu");                      \
    }                                               \
    Test(suite, name##_on_cuda) {                   \
        require_simulator();                        \
        suite##_##name("cuda");                     \
    }                                               \
    static void suite##_##name(const char *device)

// Skips the test aloud unless it runs under build/gpusim.
void require_simulator(void);
GpusimCounters simulator_counters(void);
void simulator_set(const char *option, const char *value);
void simulator_watch(GpusimWatcher *watcher, void *context);
// Counts from now, and 0 turns it off.
void simulator_fail_call(int64_t call);

typedef struct {
    const char *device; // The step is compiled for it alone; "auto" compiles for both.
    const char *defines[16];
    bool no_fuse;
    uint64_t seed, avoid;
    int64_t total_steps, threads;
    int capability;  // As in a Recipe.
    const char *cpu; // The same, but NULL means usual_cpu().
} Setup;

// The bytes of a step.bin, which the caller frees.
typedef struct {
    char *bytes;
    size_t size;
} Step;

// The model's file is named "model.ir".
Step model_compile(const char *text, Setup setup);
ampc_status step_try_open(Step step, Setup setup, ampc_trainer **trainer);
ampc_trainer *step_open(Step step, Setup setup);
// On a GPU it also has the simulator hold each access to the bounds of its tensor.
ampc_trainer *model_open(const char *text, Setup setup);

ampc_tensor find_tensor(const ampc_trainer *trainer, const char *name, bool is_output);

// Values travel as doubles, and are cast to and from the tensor's type.
#define VALUES(...) (const double[]){__VA_ARGS__}, sizeof((double[]){__VA_ARGS__}) / sizeof(double)
#define FEED(trainer, name, ...) feed(trainer, name, VALUES(__VA_ARGS__))
#define WRITE(trainer, name, ...) write_values(trainer, name, VALUES(__VA_ARGS__))

void feed(ampc_trainer *trainer, const char *input, const double *values, size_t count);
void write_values(ampc_trainer *trainer, const char *name, const double *values, size_t count);
// The first `count` elements of a parameter, a state or an optimizer state.
void read_values(ampc_trainer *trainer, const char *name, double *values, size_t count);
double read_value(ampc_trainer *trainer, const char *name, size_t element);
double read_output(ampc_trainer *trainer, const char *name, size_t element);

// Waits, letting errors of training pass, and takes the oldest report, which must exist.
ampc_report next_report(ampc_trainer *trainer);
// A checksum over the bits of every parameter, state and optimizer state.
uint32_t checksum_tensors(ampc_trainer *trainer);
