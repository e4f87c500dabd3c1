// The plan for one target: kernels, buffers at fixed offsets in one block of memory, and the
// launch lists that run the kernels on the buffers. planner.h makes one.
#pragma once

#include "passes/plan/kernel/kernel.h"
#include "passes/plan/target.h"
#include "passes/sharding.h"

typedef int32_t BufferId;
typedef int32_t KernelId;

typedef struct {
    int64_t offset, bytes;
    int32_t first_wave, last_wave; // That use it, in the last list that was planned with it.
} Buffer;

// What a call gives for a kernel's slot.
typedef struct {
    BufferId buffer; // NONE for a number.
    int64_t number;  // With a buffer, the bytes into it.
} Argument;

typedef struct {
    KernelId kernel;
    NodeId node; // The first that it computes, in its list's graph.
    int64_t rows;
    Argument *arguments;  // One for each slot.
    int64_t bytes;        // Read and written, counting each element once.
    const Origin *origin; // May be NULL.
} Call;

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

typedef struct {
    ARRAY(Call) calls;             // They may run in any order, or all at once.
    ARRAY(Collective) collectives; // After them.
    // Unless this is 0, the wave is a chain instead. The rows of each call are cut into so many
    // equal parts of whole bands. A part goes through the calls in order, and needs no other part.
    int64_t parts;
} Wave;

typedef ARRAY(Wave) LaunchList;

typedef struct {
    const Program *program;
    TargetDescription target;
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
    uint32_t *readers;        // For each variable, a bit for each list that reads it.
    int64_t variable_bytes;   // Where the temporaries begin in a list that infers.
    int64_t lazy_offset;      // Where they begin in any other, over the lazy outputs.
    int64_t memory_bytes;
} Plan;

// Appends an empty wave to one of its lists.
Wave *plan_add_wave(const Plan *plan, LaunchList *list);
// "list NAME", and the rank where that matters, for a position among a plan's lists.
const char *list_heading(const Program *program, int32_t at);
// The kernels and the lists; with `offsets`, also the place of each buffer. It does not read back.
void plan_print(const Plan *plan, bool offsets, Text *text);
