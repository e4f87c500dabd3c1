// Small CUDA programs that test the simulator. They are linked against the real libraries.
//
// Most are written twice over: correct, and with one mistake that `wrong` switches on. So a test
// shows both that the mistake is caught and that it is what was caught.
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Program Program;

// A table of them ends with {0}.
struct Program {
    const char *name;
    void (*run)(const Program *program);
    const char *complaint; // Part of what the simulator says of the mistake; NULL if there is none.
    int variant;
    const char *options;      // For the launcher, or NULL.
    const char *text, *parts; // PTX, for the programs that take some.
    int ranks;                // Processes to fork, each with a GPU, and all with one NCCL id.
};

extern const Program host_programs[], capture_programs[], kernel_programs[], matmul_programs[],
    result_programs[], collective_programs[], traffic_programs[];

// Set before a program runs. Its stream, event and memory are released after it.
typedef struct {
    bool wrong;
    cudaStream_t stream, side;
    cudaEvent_t event, other_event;
    int32_t *device, *pinned; // Of BUFFER_BYTES each, and unwritten.
} Fixture;

enum {
    BUFFER_BYTES = 1 << 16
};

extern Fixture fixture;

// A failed expectation ends the process with a status of 1, and prints "FAILED".
void expect_at(bool holds, const char *what, int line);
#define EXPECT(condition) expect_at(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == 0)
// Expects success from the correct program, and this status from the wrong one.
#define STATUS(call, status) EXPECT((int)(call) == (fixture.wrong ? (int)(status) : 0))

// Around a program that has ranks. Rank 0 is the first process, and outlives the others.
void start_ranks(const Program *program);
void end_ranks(void);

// Of the simulator.
void *find_symbol(const char *name);
void set_option(const char *name, const char *value);
// Through the fixture's event.
void order(cudaStream_t earlier, cudaStream_t later);
// Allocates device memory with declared tensors.
char *allocate_tensors(const char *tensors, size_t size);
// These two go through the fixture's stream and wait for it.
void upload(void *device, const void *data, size_t size);
void download(void *data, const void *device, size_t size);
// Loads PTX, which stays until the program ends.
cudaKernel_t load_kernel(const char *text, const char *name);
// Wraps statements in a kernel `k`. Its one parameter is in %base, and %own is the address of the
// word for this thread of this block. The text lasts until the next call.
const char *wrap_kernel(const char *tuning, const char *statements);
// Launches a kernel whose parameters are the two pointers, or only the first.
cudaError_t launch(cudaKernel_t kernel, unsigned blocks, unsigned threads, void *first,
                   void *second);
