// The built-in functions that combine elements: reductions and products.
#include "ir/attention.h"
#include "ir/convolution.h"
#include "ir/language/expander.h"

// Which axes `none`, an axis or a list of axes names, as bits.
static unsigned reduced_axes(Expander *expander, Value value, Type type) {
    if (value.kind == VALUE_NONE) {
        return (1U << type.rank) - 1;
    }
    if (value.kind != VALUE_LIST) {
        return 1U << expect_axis(expander, value, type);
    }
    unsigned axes = 0;
    for (int32_t i = 0; i < value.list->count; i++) {
        int axis = expect_axis(expander, value.list->items[i], type);
        if (axes & 1U << axis) {
            fail_here(expander, "axis %d is named twice", axis);
        }
        axes |= 1U << axis;
    }
    return axes;
}

// The same as a list, in order.
static Value list_axes(Expander *expander, const Value *arguments) {
    unsigned axes =
        reduced_axes(expander, arguments[1], numeric_type(expander, arguments[0], "'x'"));
    Value *items = new_items(expander, MAX_RANK);
    int count = 0;
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (axes & 1U << axis) {
            items[count++] = integer_value(axis);
        }
    }
    return list_value(expander, items, count);
}

static Value reduce(Expander *expander, const Value *arguments) {
    bool has_two_values = arguments[1].kind == VALUE_TENSOR || arguments[1].kind == VALUE_REAL ||
                          (is_number(arguments[0]) && is_number(arguments[1]));
    if (has_two_values && expander->builtin->variant != OP_SUM) {
        fail_here(expander, "the second argument is an axis; to compare two values, write %s(a, b)",
                  expander->builtin->variant == OP_MAX ? "maximum" : "minimum");
    }
    NodeId x = promote_value(expander, arguments[0], "'x'");
    Type kept = type_at(expander, x);
    unsigned axes = reduced_axes(expander, arguments[1], kept);
    Type dropped = {0};
    for (int axis = 0; axis < kept.rank; axis++) {
        if (axes & 1U << axis) {
            kept.sizes[axis] = 1;
        } else {
            dropped.sizes[dropped.rank++] = kept.sizes[axis];
        }
    }
    Builder *builder = builder_of(expander);
    NodeId result = build_reduce(builder, (Op)expander->builtin->variant, x, kept);
    bool keep = expect_bool(expander, arguments[2], "'keep'");
    return tensor_value(keep ? result : build_reshape(builder, result, dropped));
}

static Type leading_axes(Type type) {
    type.rank -= 2;
    type.sizes[type.rank] = type.sizes[type.rank + 1] = 0;
    return type;
}

static Type with_matrix(Expander *expander, Type leading, int64_t rows, int64_t columns) {
    leading.sizes[leading.rank++] = rows;
    leading.sizes[leading.rank++] = columns;
    return checked_type(expander, leading);
}

// Broadcasts the operand's leading axes, and merges them into one.
static NodeId to_batch(Expander *expander, NodeId x, Type leading) {
    Type type = type_at(expander, x);
    int64_t rows = type.sizes[type.rank - 2];
    int64_t columns = type.sizes[type.rank - 1];
    Builder *builder = builder_of(expander);
    x = build_expand(builder, x, with_matrix(expander, leading, rows, columns));
    return build_reshape(builder, x, TYPE(type.dtype, type_elements(leading), rows, columns));
}

static Type product_type(Expander *expander, Type left, Type right) {
    const char *fault = NULL;
    Type leading = {0};
    if (left.rank < 2 || right.rank < 2) {
        fault = "each needs at least two axes";
    } else if (left.sizes[left.rank - 1] != right.sizes[right.rank - 2]) {
        fault = "the inner sizes differ";
    } else if (!common_shape(leading_axes(left), leading_axes(right), &leading)) {
        fault = "the leading axes do not broadcast";
    }
    if (fault) {
        fail_here(expander, "cannot multiply %s by %s: %s", type_name(left).text,
                  type_name(right).text, fault);
    }
    return with_matrix(expander, leading, left.sizes[left.rank - 2], right.sizes[right.rank - 1]);
}

static DType factor_type(Expander *expander, Value precision) {
    return precision.kind == VALUE_NONE ? DTYPE_F32 : expect_precision(expander, precision);
}

// With no precision given, autocast is to choose one.
static NodeId finish_product(Builder *builder, NodeId product, Value precision) {
    if (precision.kind == VALUE_NONE) {
        builder->graph->items[product].attributes[ATTRIBUTE_BITS] = 0;
    }
    return build_cast(builder, product, DTYPE_F32);
}

static Value matmul(Expander *expander, const Value *arguments) {
    Type left = numeric_type(expander, arguments[0], "'a'");
    Type right = numeric_type(expander, arguments[1], "'b'");
    Type type = product_type(expander, left, right);
    DType dtype = factor_type(expander, arguments[2]);
    NodeId a = convert_value(expander, arguments[0], dtype, "'a'");
    NodeId b = convert_value(expander, arguments[1], dtype, "'b'");
    Builder *builder = builder_of(expander);
    if (right.rank == 2) {
        a = build_reshape(builder, a,
                          TYPE(dtype, type_span(left, 0, left.rank - 1), right.sizes[0]));
    } else {
        a = to_batch(expander, a, leading_axes(type));
        b = to_batch(expander, b, leading_axes(type));
    }
    NodeId product = finish_product(builder, build_matmul(builder, a, b, dtype), arguments[2]);
    return tensor_value(build_reshape(builder, product, type));
}

// The library has checked the options, and worked out the result's shape.
static Value convolve(Expander *expander, const Value *arguments) {
    Op op = (Op)expander->builtin->variant;
    DType dtype = factor_type(expander, arguments[6]);
    NodeId x = convert_value(expander, arguments[0], dtype, "'x'");
    NodeId weight = convert_value(expander, arguments[1], dtype, "'weight'");
    Type from = type_at(expander, x);
    Type to = from;
    for (int axis = 0; axis < to.rank; axis++) {
        to.sizes[axis] = expect_integer(expander, arguments[2].list->items[axis], "a size");
    }
    Convolution convolution = {.x = op == OP_CONVOLUTION ? from : checked_type(expander, to),
                               .weight = type_at(expander, weight),
                               .y = op == OP_CONVOLUTION ? checked_type(expander, to) : from,
                               .rank = from.rank - 2};
    int64_t *options[] = {convolution.stride, convolution.padding, convolution.dilation};
    for (int i = 0; i < convolution.rank; i++) {
        for (int option = 0; option < 3; option++) {
            options[option][i] =
                expect_integer(expander, arguments[3 + option].list->items[i], "an option");
        }
    }
    Builder *builder = builder_of(expander);
    NodeId y = build_convolution(builder, op, &convolution, x, weight, dtype);
    return tensor_value(finish_product(builder, y, arguments[6]));
}

// The library has checked the shapes, which are those of the op.
static Value attend(Expander *expander, const Value *arguments) {
    static const char *const names[] = {"'q'", "'k'", "'v'", "'bias'", "'kept'"};
    NodeId operands[ATTENTION_OPERANDS];
    for (int i = 0; i < ATTENTION_OPERANDS; i++) {
        operands[i] = convert_value(expander, arguments[i], DTYPE_F32, names[i]);
    }
    Node node = {.op = OP_ATTENTION, .operand_count = ATTENTION_OPERANDS, .operands = operands};
    node.attributes[ATTRIBUTE_CAUSAL] =
        expect_bool(expander, arguments[ATTENTION_OPERANDS], "'causal'");
    Builder *builder = builder_of(expander);
    node.type = checked_type(expander, attention_result(builder->graph, &node));
    return tensor_value(build_node(builder, node));
}

const Builtin product_builtins[] = {
    {"sum(x, axis=none, keep=false)", reduce, OP_SUM},
    {"max(x, axis=none, keep=false)", reduce, OP_MAX},
    {"min(x, axis=none, keep=false)", reduce, OP_MIN},
    {"_axes(x, axis)", list_axes, 0},
    {"matmul(a, b, precision=none)", matmul, 0},
    {"_convolution(x, weight, shape, stride, padding, dilation, precision)", convolve,
     OP_CONVOLUTION},
    {"_convolution_transpose(x, weight, shape, stride, padding, dilation, precision)", convolve,
     OP_CONVOLUTION_TRANSPOSE},
    {"_attention(q, k, v, bias, kept, causal)", attend, 0},
    {0},
};
