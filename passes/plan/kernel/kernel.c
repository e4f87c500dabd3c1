#include "passes/plan/kernel/kernel.h"

#include "base/integer.h"
#include "ir/lowered.h"

#include <inttypes.h>

enum {
    FEWEST_BANDS = 6,
    SMALL_RIGHT_SIDE = 1 << 14, // In elements, as is the next.
    SMALL_MATRIX = 1 << 16,
};

// Any two counts of bands are even, so a chain has at least two parts.
bool divides_in_bands(int64_t rows) {
    return rows % (2 * (int64_t)BAND_ROWS) == 0 && rows / BAND_ROWS >= FEWEST_BANDS;
}

bool is_small_product(const Kernel *kernel) {
    const Product *product = &kernel->product;
    return kernel->kind == KERNEL_PRODUCT && product->batch == 1 && !product->left.transposed &&
           divides_in_bands(product->m) && product->k * product->n <= SMALL_RIGHT_SIDE &&
           product->m * max_of(product->k, product->n) <= SMALL_MATRIX;
}

int64_t buffer_alignment(int64_t bytes) {
    int64_t alignment = 1;
    while (alignment < bytes && alignment < LARGEST_ALIGNMENT) {
        alignment *= 2;
    }
    return alignment;
}

const char *kernel_kind_name(KernelKind kind) {
    return (const char *[]){"map", "row", "scatter", "product", "whole", "library"}[kind];
}

static void print_access(const Kernel *kernel, int32_t slot, IndexId index, Text *text) {
    text_print(text, "s%d[", slot);
    index_print(&kernel->indices, index, text);
    text_print(text, "]");
}

static void print_value(const Kernel *kernel, const Value *value, Text *text) {
    switch (value->kind) {
    case VALUE_CONSTANT:
        text_print(text, "constant");
        lowered_print_constant(text, value->constant, value->dtype);
        break;
    case VALUE_ARGUMENT:
        text_print(text, "s%d", value->slot);
        break;
    case VALUE_INDEX:
        index_print(&kernel->indices, value->index, text);
        break;
    case VALUE_LOAD:
        print_access(kernel, value->slot, value->index, text);
        text_print(text, "%s", value->operand_count ? " if" : "");
        break;
    case VALUE_APPLY:
        text_print(text, "%s", op_info(value->op)->name);
        break;
    case VALUE_NF4:
        text_print(text, "nf4");
        break;
    case VALUE_RANDOM:
        text_print(text, "random");
        break;
    case VALUE_ROW_REDUCE:
        text_print(text, "over columns %s", op_info(value->op)->name);
        break;
    case VALUE_SERIAL_REDUCE:
        text_print(text, "over serial in 0..%" PRId64 " %s", value->extent,
                   op_info(value->op)->name);
        break;
    case VALUE_PRODUCT:
        text_print(text, "product");
        break;
    }
    for (int i = 0; i < value->operand_count; i++) {
        text_print(text, "%s v%d", i ? "," : "", value->operands[i]);
    }
    text_print(text, " : %s\n", dtype_name(value->dtype));
}

static void print_heading(const Kernel *kernel, Text *text) {
    text_print(text, "%s of %" PRId64 " columns%s\n", kernel_kind_name(kernel->kind),
               kernel->columns, kernel->wide ? ", wide" : "");
    for (int i = 0; i < kernel->slots.count; i++) {
        Slot slot = kernel->slots.items[i];
        if (slot.is_buffer) {
            text_print(text, "  s%d: %s, aligned to %" PRId64 "%s\n", i, dtype_name(slot.dtype),
                       slot.alignment, slot.written ? ", written" : "");
        } else {
            text_print(text, "  s%d: number\n", i);
        }
    }
}

static void print_tensor(const WholeTensor *tensor, Text *text) {
    Strided strided = tensor->strided;
    if (tensor->slot == NONE) {
        text_print(text, "v%d", tensor->value);
    } else {
        text_print(text, "s%d from %" PRId64 " by", tensor->slot, strided.start);
    }
    for (int axis = 0; tensor->slot != NONE && axis < strided.type.rank; axis++) {
        text_print(text, " %" PRId64, strided.strides[axis]);
    }
    text_print(text, " : %s\n", type_name(strided.type).text);
}

static void print_structure(const Kernel *kernel, Text *text) {
    for (int i = 0; i < kernel->whole.operands.count; i++) {
        text_print(text, "  operand ");
        print_tensor(&kernel->whole.operands.items[i], text);
    }
    for (int i = 0; i < kernel->whole.results.count; i++) {
        const WholeResult *result = &kernel->whole.results.items[i];
        text_print(text, "  %s", op_info(result->node.op)->name);
        lowered_print_attributes(text, &result->node);
        text_print(text, result->accumulates ? " adds to " : " writes ");
        print_tensor(&result->tensor, text);
    }
    if (kernel->kind == KERNEL_PRODUCT) {
        Product product = kernel->product;
        text_print(text,
                   "  product of v%d%s and v%d%s: batch %" PRId64 ", m %" PRId64 ", n %" PRId64
                   ", k %" PRId64 "\n",
                   product.left.value, product.left.transposed ? "'" : "", product.right.value,
                   product.right.transposed ? "'" : "", product.batch, product.m, product.n,
                   product.k);
    }
    if (kernel->kind == KERNEL_SCATTER) {
        Scatter scatter = kernel->scatter;
        text_print(
            text, "  s%d at v%d += v%d: size %" PRId64 ", parts %" PRId64 ", count %" PRId64 "%s\n",
            scatter.slot, scatter.target, scatter.value, scatter.size, scatter.parts, scatter.count,
            scatter.accumulates ? ", onto its old value" : "");
    }
}

void kernel_print(const Kernel *kernel, Text *text) {
    print_heading(kernel, text);
    for (ValueId id = 0; id < kernel->values.count; id++) {
        text_print(text, "  v%d = ", id);
        print_value(kernel, &kernel->values.items[id], text);
    }
    print_structure(kernel, text);
    for (int i = 0; i < kernel->writes.count; i++) {
        Write write = kernel->writes.items[i];
        text_print(text, "  %s", write.per_row ? "per row " : "");
        print_access(kernel, write.slot, write.index, text);
        text_print(text, " = v%d", write.value);
        if (write.condition != NONE) {
            text_print(text, " if v%d", write.condition);
        }
        text_print(text, "\n");
    }
}
