// The layout of step.bin. Numbers are little-endian, and structs have no hidden padding.
//
// A file is a StepHeader and then sections: each a StepSection, its bytes, and zeros up to a
// multiple of 8. The header, the framing of sections and SECTION_SOURCE never change, so that any
// release can recompile any file. All the rest belongs to one STEP_VERSION.
#pragma once

#include "base/protocol.h"
#include "base/type.h"

#include <stdio.h>

#define STEP_MAGIC "ampcstep"

enum {
    STEP_VERSION = 15
};

typedef struct {
    char magic[8];
    uint32_t checksum; // CRC-32, as zlib's, of every byte after this field.
    uint32_t version;
    uint64_t size; // Of the whole file.
} StepHeader;

typedef enum {
    SECTION_SOURCE = 1, // StepSourceEntry records.
    SECTION_STRINGS,    // NUL-terminated strings. A StepString is an offset here, and 0 is "".
    SECTION_PROGRAM,    // One StepProgram.
    SECTION_VARIABLES,  // StepVariable[]
    SECTION_SITES,      // StepSite[]
    // These come once for each target.
    SECTION_TARGET,    // One StepTarget.
    SECTION_CODE,      // CPU code that runs at any page boundary, or PTX and a NUL.
    SECTION_KERNELS,   // StepKernel[]
    SECTION_LAUNCHES,  // StepLaunch[]
    SECTION_ARGUMENTS, // StepArgument[]
    SECTION_GEMMS,     // StepGemm[]
    SECTION_TABLES,    // Constant bytes, to be copied to StepTarget.tables_offset.
    // These come once, and only where they have items.
    SECTION_LORAS,  // StepLora[]
    SECTION_SHARES, // StepShare[]
    // And these for each target, likewise.
    SECTION_COLLECTIVES, // StepCollective[]
    SECTION_RANK_LISTS,  // StepList[LIST_COUNT] for each rank after the first, of a sharded step.
    // And these once, likewise.
    SECTION_CONSTANTS, // StepConstant[]
} SectionTag;

typedef struct {
    uint32_t tag;
    uint32_t target; // Which target, counting from 0, or 0 where the tag has none.
    uint64_t size;
} StepSection;

typedef enum {
    SOURCE_FILE = 1, // A file's name and text. The first is the model.
    SOURCE_DEFINE,   // No name, and "NAME=EXPR".
    SOURCE_OPTION,   // "target" as --target takes it; "cpu" with a name; "no-fuse".
} SourceKind;

// Followed by the name, a NUL, the text, a NUL, and zeros up to a multiple of 8.
typedef struct {
    uint32_t kind;
    uint32_t name_size;
    uint64_t text_size;
} StepSourceEntry;

typedef uint32_t StepString;

typedef struct {
    int64_t batch, accumulate, max_skips;
    uint32_t precision;         // A DType.
    uint32_t trains;            // 0 for an inference program.
    uint32_t fused;             // 0 asks for plain launches instead of CUDA Graphs.
    StepString needs_full_rows; // Why a micro-batch may not be short, or "".
    uint32_t ranks;       // The only number that it runs on, or 0 for any. Above 1, it is sharded.
    uint32_t allows_tf32; // 1 where a library may round the f32 operands of a product to TF32.
    int64_t least_rows, least_rows_of_rank; // For batch statistics, as in ir/program.h; else 0.
    StepString batch_statistics;            // Where they are taken, or "".
    uint32_t padding;
} StepProgram;

// Every target keeps a variable at the same offset of its one block of memory, in the room that
// base/padding.h gives it.
typedef struct {
    StepString name;
    uint32_t role;
    uint16_t trained;
    uint16_t packing; // A WeightPacking.
    uint32_t readers; // A bit for each ListKind that reads it, with LIST_CLOSE for LIST_GATHER.
    Type type;
    int64_t offset;
} StepVariable;

// The elements of a variable that one rank keeps. In a sharded step each optimizer state lies in
// its shares, and not at its own offset. A rank has at most one share of a variable, and the shares
// of a variable are either disjoint or all whole. They are sorted by variable, and then by rank.
typedef struct {
    uint32_t variable, rank;
    int64_t start, count;
    int64_t offset; // In that rank's block.
} StepShare;

// A place where an index is checked, as FAULT_SITE numbers them.
typedef struct {
    StepString input; // The input that the index comes from, or "".
    StepString location;
    int64_t limit;
    int64_t row_size; // Position / row_size is the row, modulo the batch; 0 where that is unknown.
} StepSite;

// A call of the library's `lora`, whose parameters are in that scope.
typedef struct {
    StepString scope;
    uint32_t rslora; // 1 where alpha is divided by the root of the rank, and not by the rank.
    double alpha;    // NaN where it is not one constant.
} StepLora;

// A `const` of the model. Its `links` are a JSON object of three arrays:
//
//   sources   the consts that it is computed from.
//   tensors   the parameters and states whose existence, shape or first value it decides.
//   readings  its calls of `config` and `adapter_config`. Each has the `file`, `has_file`, the
//   `keys`
//             tried, the `key` found, the `value` given, and the arguments `default` and `missing`.
typedef struct {
    StepString name;
    StepString value; // As JSON.
    StepString links;
    // Whether the loss or a state depends on it; or an inference program's outputs.
    uint8_t shapes_training, shapes_evaluation;
    uint8_t is_free;     // A run may go on with another value, as with `batch`.
    uint8_t sizes_input; // It alone gives a size of an input.
} StepConstant;

typedef enum {
    TARGET_CPU,
    TARGET_CUDA,
} TargetKind;

typedef struct {
    uint32_t first, count; // Among the target's launches.
    int64_t bytes_moved;
} StepList;

// The words of CPUID in which a CPU target names the features that its code needs.
enum {
    CPUID_1_ECX,
    CPUID_7_EBX,
    CPUID_7_ECX,
    CPUID_7_EDX,
    CPUID_7_1_EAX,
    CPUID_80000001_ECX,
    CPUID_WORDS
};

typedef struct {
    uint32_t kind;
    StepString name;             // "x86-64-v3", "sm_75"
    uint32_t compute_capability; // CUDA: the least, as in 75. The highest that a GPU has is used.
    uint32_t scratch_bytes;      // CPU: for each thread.
    uint32_t cpuid[CPUID_WORDS]; // CPU: the bits that must be set.
    int64_t memory_bytes;        // With the tables. The block is aligned to 256 bytes.
    int64_t tables_offset;
    StepList lists[LIST_COUNT]; // Of every rank; in a sharded step, of the first.
} StepTarget;

typedef struct {
    StepString name;      // CUDA: its entry in the PTX.
    uint32_t code_offset; // CPU: where its CpuKernel begins.
} StepKernel;

// Runs units begin..end of a launch. Units are independent, so no result depends on the thread
// count. `arguments` holds an address or a number for each StepArgument. `scratch` is the thread's
// own, aligned to 64 bytes.
typedef void CpuKernel(const int64_t *arguments, int64_t begin, int64_t end, void *scratch);

typedef enum {
    LAUNCH_KERNEL,
    LAUNCH_LIBRARY,
    LAUNCH_COLLECTIVE,
} LaunchKind;

// What a LAUNCH_LIBRARY calls. Each has a section that describes its calls.
typedef enum {
    ROUTINE_GEMM,
} Routine;

// What a profile says of a launch. Running it needs none of this.
typedef struct {
    StepString location; // "FILE:LINE", or "".
    StepString shape;    // Its extents, as in "128 x 512", or "".
    int64_t bytes;       // Read and written, counting each element once.
    int64_t flops;       // Of its matrix products.
} StepCost;

typedef struct {
    uint16_t kind, routine;
    uint32_t index; // Among the target's kernels, the routine's calls or the collectives.
    uint32_t first_argument, argument_count;
    union {
        uint32_t threads; // CUDA: in a block.
        // CPU: 0, or the launches that `with_previous` joins are a chain. The units of each are cut
        // into so many equal parts. A part goes through them in order, and needs no other part.
        uint32_t parts;
    };
    // It may run at the same time as the launches before it, back to and including the last one
    // without this mark. They are all collectives, or none is.
    uint32_t with_previous;
    int64_t units; // CUDA: blocks. CPU: pieces of work.
    int64_t work;  // CPU: a rough count of the scalar operations in all its units.
    StepCost cost;
} StepLaunch;

// One 64-bit parameter of a kernel.
typedef struct {
    int64_t is_address; // Whether `value` is an offset into the block, to be passed as an address.
    int64_t value;
} StepArgument;

// Works in place, on the same elements of every rank's block, and so does nothing on one rank. All
// ranks meet the same collectives in the same order and groups.
//
// A bucket holds accumulators. One in LIST_FIRST or LIST_NEXT runs only where that micro-batch
// closes the window, and may run beside the rest of the list, which does not touch it. A rank with
// 0 rows runs only a list's collectives, and zeroes the elements of each one that is no bucket
// first.
typedef struct {
    uint32_t kind;  // A CollectiveKind.
    uint32_t dtype; // A broadcast moves u8; any other i32, i64, f32 or f64.
    uint32_t root;
    uint32_t is_bucket;
    int64_t offset, count;
} StepCollective;

typedef struct {
    uint32_t dtype;
    uint32_t transposed;           // Stored column by column instead of row by row.
    int64_t offset;                // In bytes.
    int64_t leading, batch_stride; // In elements.
} StepMatrix;

enum {
    NO_BIAS = -1
};

// result[m, n] = left[m, k] * right[k, n] + bias[n], summed in f32. The result is never transposed.
typedef struct {
    int64_t batch, m, n, k;
    int64_t accumulates; // Whether it adds to the result. If so it has no bias.
    int64_t bias;        // The offset in bytes of a vector of the result's type, or NO_BIAS.
    StepMatrix left, right, result;
} StepGemm;

// As a matrix of one row.
static inline StepMatrix step_bias(const StepGemm *gemm) {
    return (StepMatrix){.dtype = gemm->result.dtype, .offset = gemm->bias, .leading = gemm->n};
}

// A GEMM that cuBLASLt cannot do is left to the target's kernel of this name.
typedef struct {
    char text[32];
} GemmKernelName;

static inline GemmKernelName gemm_kernel_name(const StepGemm *gemm) {
    GemmKernelName name;
    snprintf(name.text, sizeof name.text, "gemm_%s_%s_%s", dtype_name((DType)gemm->left.dtype),
             dtype_name((DType)gemm->right.dtype), dtype_name((DType)gemm->result.dtype));
    return name;
}

// It is launched with at least a thread for each element of the result, as far as these allow.
enum {
    GEMM_THREADS = 256,
    GEMM_MOST_BLOCKS = 1 << 16,
};

// Its parameters, of 64 bits each. Strides are in elements.
enum {
    MATRIX_ADDRESS,
    MATRIX_BATCH_STRIDE,
    MATRIX_ROW_STRIDE,
    MATRIX_COLUMN_STRIDE,
    MATRIX_PARAMETERS
};

enum {
    GEMM_BATCH = 0,
    GEMM_M = 1,
    GEMM_N = 2,
    GEMM_K = 3,
    GEMM_ACCUMULATES = 4,
    GEMM_BIAS = 5, // An address, or 0.
    GEMM_LEFT = 6,
    GEMM_RIGHT = GEMM_LEFT + MATRIX_PARAMETERS,
    GEMM_RESULT = GEMM_RIGHT + MATRIX_PARAMETERS,
    GEMM_PARAMETERS = GEMM_RESULT + MATRIX_PARAMETERS
};
