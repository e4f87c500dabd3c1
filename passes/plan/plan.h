// The plan for one target: kernels, buffers at fixed offsets in one block of memory, and the
// launch lists that run the kernels on the buffers.
#pragma once

#include "passes/plan/kernel.h"
#include "passes/sharding.h"

typedef int32_t BufferId;
typedef int32_t KernelId;

typedef struct {
    int64_t offset, bytes;
} Buffer;

// What a call gives for a kernel's slot.
typedef struct {
    BufferId buffer; // NONE for a number.
    int64_t number;  // With a buffer, the bytes into it.
} Argument;

typedef struct {
    KernelId kernel;
    int64_t rows;
    Argument *arguments;  // One for each slot.
    int64_t bytes;        // Read and written, counting each element once.
    int64_t work;         // A rough count of scalar operations.
    const Origin *origin; // May be NULL.
} Call;

// A matrix, or a batch of them, inside a buffer. All four numbers count elements.
typedef struct {
    BufferId buffer;
    DType dtype;
    bool transposed; // Whether it is stored column by column.
    int64_t start, leading, batch_stride;
} Matrix;

// result = left * right + bias, or result += left * right, by the target's library.
typedef struct {
    int64_t batch, m, n, k;
    Matrix left, right, result; // The result is dense and not transposed.
    BufferId bias; // NONE, or n elements of the result's type that are added to each of its rows.
    bool accumulates;
    int64_t bytes;
    const Origin *origin; // May be NULL.
} Gemm;

// In place, on `count` elements that begin `start` bytes into a buffer and may run on into the
// next. See StepCollective.
typedef struct {
    CollectiveKind kind;
    DType dtype;
    int32_t root;
    bool is_bucket;
    BufferId buffer;
    int64_t start, count;
} Collective;

// Work that may run in any order or all at once. Its calls are one launch, so that the update costs
// the same launches for any number of tensors.
typedef struct {
    ARRAY(Call) calls;
    ARRAY(Gemm) gemms;
    ARRAY(Collective) collectives; // After all the rest.
} Wave;

typedef ARRAY(Wave) LaunchList;

typedef struct PlanDrawing PlanDrawing;

typedef struct {
    bool fuse;                       // Otherwise each op is a kernel, and each kernel a wave.
    bool library_gemms;              // Products become Gemms instead of kernels.
    TakesAttention *takes_attention; // Any other, or with NULL each, becomes primitives.
    PlanDrawing *drawing;            // If not NULL, each launch is drawn in it.
} PlanOptions;

// The part of an optimizer state that one rank keeps, `start` bytes into the state's buffer.
typedef struct {
    VariableId variable;
    int32_t rank;
    Range elements;
    int64_t start;
} Share;

typedef struct {
    const Program *program;
    PlanOptions options;
    ARRAY(const Kernel *) kernels;
    Table kernel_texts;
    int64_t kernel_values; // Of all kernels together.
    // The variables' buffers come first, under their VariableIds, and have the same offsets in
    // every plan of the program. Temporaries do not outlive their list.
    ARRAY(Buffer) buffers;
    // LIST_COUNT for each rank of a sharded optimizer, and else once. Past the first rank's, a list
    // is empty unless list_differs_by_rank.
    LaunchList *lists;
    int32_t list_count;
    const Sharding *sharding; // Or NULL.
    ARRAY(Share) shares;      // By variable, and then by rank.
    uint32_t *readers;        // For each variable, a bit for each list that reads it.
    int64_t variable_bytes;   // Where the temporaries begin.
    int64_t memory_bytes;
} Plan;

// The program is at its last stage.
Plan *plan_create(const Program *program, PlanOptions options);
bool list_differs_by_rank(ListKind list);
// Fails where the kernels pass their limit, at which plan_create stops and leaves the plan
// unusable.
bool plan_check_size(const Plan *plan, Error *error);
// The kernels and the lists; with `offsets`, also the place of each buffer.
void plan_print(const Plan *plan, bool offsets, Text *text);
