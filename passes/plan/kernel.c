#include "passes/plan/kernel.h"

#include <inttypes.h>

static void print_access(const Kernel *kernel, int32_t slot, IndexId index, Text *text) {
    text_print(text, "s%d[", slot);
    index_print(&kernel->indices, index, text);
    text_print(text, "]");
}

static void print_constant(Scalar constant, DType dtype, Text *text) {
    if (dtype_is_real(dtype)) {
        text_print(text, "%.*g", dtype == DTYPE_F64 ? 17 : 9, constant.real);
    } else {
        text_print(text, "%" PRId64, constant.integer);
    }
}

static void print_value(const Kernel *kernel, const Value *value, Text *text) {
    switch (value->kind) {
    case VALUE_CONSTANT:
        print_constant(value->constant, value->dtype, text);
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
    static const char *const kinds[] = {"map", "row", "scatter", "product", "attention"};
    text_print(text, "%s of %" PRId64 " columns%s\n", kinds[kernel->kind], kernel->columns,
               kernel->wide ? ", wide" : "");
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

static void print_heads(const char *name, Heads heads, Text *text) {
    if (heads.slot != NONE) {
        text_print(text,
                   "  %s: s%d from %" PRId64 ", strides %" PRId64 ", %" PRId64 ", %" PRId64 "\n",
                   name, heads.slot, heads.start, heads.count_stride, heads.head_stride,
                   heads.position_stride);
    }
}

static void print_if_given(const char *name, int32_t number, Text *text) {
    if (number != NONE) {
        text_print(text, "  %s%d\n", name, number);
    }
}

static void print_attention(const Attention *a, Text *text) {
    static const char *const parts[] = {"forward", "query gradient", "key gradients",
                                        "all gradients"};
    text_print(text,
               "  %s%s: count %" PRId64 ", heads %" PRId64 ", groups %" PRId64 ", time %" PRId64
               ", width %" PRId64 ", value width %" PRId64 "\n",
               parts[a->part], a->causal ? ", causal" : "", a->count, a->heads, a->groups, a->time,
               a->width, a->value_width);
    print_if_given("bias: v", a->bias, text);
    print_if_given("kept: v", a->kept, text);
    print_heads("q", a->q, text);
    print_heads("k", a->k, text);
    print_heads("v", a->v, text);
    print_heads("output", a->output, text);
    print_heads("output gradient", a->output_gradient, text);
    print_heads("q gradient", a->q_gradient, text);
    print_heads("k gradient", a->k_gradient, text);
    print_heads("v gradient", a->v_gradient, text);
    print_if_given("norm: s", a->norm, text);
    print_if_given("delta: s", a->delta, text);
}

static void print_structure(const Kernel *kernel, Text *text) {
    if (kernel->kind == KERNEL_ATTENTION) {
        print_attention(&kernel->attention, text);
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
