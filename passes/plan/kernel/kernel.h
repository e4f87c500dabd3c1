// The kernel form: what fusion makes and the emitter reads.
//
// A kernel runs over rows x columns points. It is a graph of scalar values in dependency order, in
// which layout has become index arithmetic, and a list of writes. The number of rows is given with
// each call, and tensors are numbered slots, so one kernel serves every layer that has its form.
//
// A kernel may update a slot in place, reading only the element that the same point or row writes.
// So a point's values are all computed before its first write, a row's points are written in its
// last sweep over the columns, and its own writes come after that.
#pragma once

#include "passes/views.h"

typedef int32_t ValueId;

typedef enum {
    VALUE_CONSTANT,   // `constant`
    VALUE_ARGUMENT,   // The i64 that the call gives for `slot`.
    VALUE_INDEX,      // `index`, as an i32 or i64.
    VALUE_LOAD,       // `slot` at `index`. With an operand, a bool guard: where that is false,
                      // nothing is read and the value is 0.
    VALUE_APPLY,      // The elementwise `op` of the operands.
    VALUE_RANDOM,     // (seed, stream, counter, element), as base/random.h defines.
    VALUE_NF4,        // (byte, position): the f32 level of that element's code, as in base/nf4.h.
    VALUE_ROW_REDUCE, // Combines its operand by the elementwise `op` over the row's columns.
    VALUE_SERIAL_REDUCE, // The same over LOOP_SERIAL in 0..extent, for each point. They do not
                         // nest.
    VALUE_PRODUCT,       // The f32 element of the kernel's matrix product at this point.
} ValueKind;

typedef struct {
    ValueKind kind;
    Op op;
    DType dtype;
    int32_t operand_count;
    ValueId operands[4];
    IndexId index;
    int32_t slot;
    int64_t extent;
    Scalar constant;
    unsigned depends; // The loops that it varies with.
    // How many sweeps over the row must end before it is known. A row reduction is gathered
    // during sweep `sweeps - 1`.
    int32_t sweeps;
} Value;

typedef struct {
    int32_t slot;
    IndexId index; // row * columns + column; or, if `per_row`, row.
    ValueId value;
    ValueId condition; // NONE, or a bool that is the same at every point.
    bool per_row;
} Write;

typedef struct {
    bool is_buffer; // Otherwise a number, for VALUE_ARGUMENT.
    bool written;   // Otherwise nothing in the kernel's wave writes the buffer.
    DType dtype;
    int64_t alignment; // In bytes, at most 64.
} Slot;

// One side of a matrix product. Its value has loops of its own: the column runs along the axis that
// is contiguous in memory, and the row along the other one, through all the batches.
typedef struct {
    ValueId value;   // Of type f16, bf16 or f32.
    bool transposed; // Whether the left side is walked as [k, m], or the right side as [n, k].
} Factor;

typedef struct {
    int64_t batch, m, n, k;
    Factor left, right;
} Product;

// Deterministic, since each output element has one owner. The output is f32[outer, size, columns],
// and the kernel has outer * parts rows. The point (o * parts + p, column) owns the elements
// [o, t, column] with t % parts == p. It zeroes them unless it `accumulates`; then, for
// LOOP_SERIAL in 0..count, it adds `value` to element t = `target` if that is its own.
typedef struct {
    int32_t slot;
    int64_t size, parts, count;
    ValueId target; // An i32 in 0..size that does not depend on the column.
    ValueId value;
    bool accumulates;
} Scatter;

// An operand or a result of a whole op.
typedef struct {
    int32_t slot; // Several may share one. With NONE, the operand is `value` at each point.
    ValueId value;
    Strided strided;
} WholeTensor;

typedef struct {
    Node node; // Without its operands.
    WholeTensor tensor;
    bool accumulates;
} WholeResult;

// Ops that the target takes whole, and that have the same operands. Its points are those of the
// result, or an attention's scores.
typedef struct {
    ARRAY(WholeTensor) operands;
    ARRAY(WholeResult) results;
} Whole;

typedef enum {
    KERNEL_MAP,     // Points are independent. Column reductions are of this kind.
    KERNEL_ROW,     // Has row reductions, and perhaps per-row writes.
    KERNEL_SCATTER, // Has `scatter`, and no writes.
    KERNEL_PRODUCT, // Has `product`, and is a map over its batch * m rows and n columns.
    KERNEL_WHOLE,   // Has `whole`, and no writes. The target has code of its own for it.
    KERNEL_LIBRARY, // The same, but it is a call of a library.
} KernelKind;

typedef struct {
    KernelKind kind;
    int64_t columns;
    int32_t sweeps; // Over each row's columns; 1 but in a row kernel.
    bool wide;      // Whether indices need more than a signed 32 bits.
    ARRAY(Slot) slots;
    Indices indices;
    ARRAY(Value) values;
    ARRAY(Write) writes;
    Product product;
    Scatter scatter;
    Whole whole;
} Kernel;

static inline bool is_whole(KernelKind kind) {
    return kind == KERNEL_WHOLE || kind == KERNEL_LIBRARY;
}

enum {
    LARGEST_ALIGNMENT = 256, // What cuBLASLt would like.
    BAND_ROWS = 4,           // The fewest that a thread takes through a chain.
};

// Whether threads can share so many rows in bands.
bool divides_in_bands(int64_t rows);
// Whether its units must be bands, in order. Each thread can afford to pack all of its right side.
bool is_small_product(const Kernel *kernel);

int64_t buffer_alignment(int64_t bytes);
const char *kernel_kind_name(KernelKind kind);
// Kernels with the same text are the same kernel.
void kernel_print(const Kernel *kernel, Text *text);
