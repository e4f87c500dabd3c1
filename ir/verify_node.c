// Checks one node against its row of the op table.
#include "ir/verify_parts.h"

#include "base/nf4.h"
#include "base/padding.h"
#include "ir/attention.h"
#include "ir/convolution.h"
#include "ir/verify.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    const Program *program;
    const Graph *graph;
    const Node *node;
    Error *error;
    bool is_planned; // See verify_list.
} Check;

__attribute__((format(printf, 2, 3))) static void complain(const Check *check, const char *format,
                                                           ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *cause = arena_format_list(check->program->arena, format, arguments);
    va_end(arguments);
    error_at(check->error, check->node->origin, "`%s` %s", op_info(check->node->op)->name, cause);
}

#define REFUSE(check, ...) (complain(check, __VA_ARGS__), false)

static Type operand(const Check *check, int position) {
    return check->graph->items[check->node->operands[position]].type;
}

static bool takes(const Check *check, int position, Type wanted) {
    return type_equal(operand(check, position), wanted) ||
           REFUSE(check, "needs %s as operand %d, not %s", type_name(wanted).text, position + 1,
                  type_name(operand(check, position)).text);
}

static bool takes_scalar(const Check *check, int position, DType dtype) {
    return takes(check, position, type_scalar(dtype));
}

static bool takes_any_shape(const Check *check, int position, DType dtype) {
    return takes(check, position, type_with(operand(check, position), dtype));
}

static bool gives(const Check *check, Type wanted) {
    return type_equal(check->node->type, wanted) ||
           REFUSE(check, "gives %s here, not %s", type_name(wanted).text,
                  type_name(check->node->type).text);
}

static bool gives_any_shape(const Check *check, DType dtype) {
    return gives(check, type_with(check->node->type, dtype));
}

static bool works_in(const Check *check, DType dtype, int allowed) {
    if (allowed & (1 << dtype)) {
        return true;
    }
    const char *names = NULL;
    for (int other = 0; other < DTYPE_COUNT; other++) {
        const char *name = dtype_name((DType)other);
        if (allowed & (1 << other)) {
            const char *separator = allowed >> (other + 1) ? ", " : " or ";
            names = names ? arena_format(check->program->arena, "%s%s%s", names, separator, name)
                          : name;
        }
    }
    return REFUSE(check, "works in %s, not in %s; cast first", names, dtype_name(dtype));
}

static bool works_in_its_types(const Check *check, DType dtype) {
    return works_in(check, dtype, op_info(check->node->op)->types);
}

static bool attribute_within(const Check *check, const char *name, int position, int64_t lowest,
                             int64_t highest) {
    int64_t value = check->node->attributes[position];
    return (value >= lowest && value <= highest) ||
           REFUSE(check, "needs `%s` from %" PRId64 " to %" PRId64 " here, not %" PRId64, name,
                  lowest, highest, value);
}

static bool cannot_reach(const Check *check) {
    return REFUSE(check, "cannot turn %s into %s", type_name(operand(check, 0)).text,
                  type_name(check->node->type).text);
}

static bool has_axis(const Check *check) {
    int rank = operand(check, 0).rank;
    return rank ? attribute_within(check, "axis", ATTRIBUTE_AXIS, 0, rank - 1)
                : REFUSE(check, "needs an operand of rank 1 or more");
}

static int64_t size_along_axis(const Check *check, Type type) {
    return type.sizes[check->node->attributes[ATTRIBUTE_AXIS]];
}

static Type resized_along_axis(const Check *check, Type type, int64_t size) {
    type.sizes[check->node->attributes[ATTRIBUTE_AXIS]] = size;
    return type;
}

// Whether the result is the first operand but for its size along the axis.
static bool resizes_one_axis(const Check *check) {
    if (!has_axis(check)) {
        return false;
    }
    Type type = check->node->type;
    if (type.rank != operand(check, 0).rank) {
        return cannot_reach(check);
    }
    return gives(check, resized_along_axis(check, operand(check, 0), size_along_axis(check, type)));
}

static bool check_constant(const Check *check) {
    DType dtype = check->node->type.dtype;
    Scalar value = check->node->constant;
    Scalar kept = scalar_cast(value, dtype, dtype);
    bool is_nan = dtype_is_real(dtype) && isnan(value.real);
    return is_nan || kept.integer == value.integer ||
           REFUSE(check, "holds a value that %s cannot", dtype_name(dtype));
}

static bool check_iota(const Check *check) {
    int64_t count = type_elements(check->node->type);
    return gives(check, TYPE(DTYPE_I32, count)) &&
           (count <= INT32_MAX || REFUSE(check, "cannot count past the largest i32"));
}

static bool check_elementwise(const Check *check) {
    const Node *node = check->node;
    DType dtype = operand(check, node->op == OP_WHERE).dtype;
    if (!works_in_its_types(check, dtype)) {
        return false;
    }
    Type shape = type_scalar(dtype);
    for (int i = 0; i < node->operand_count; i++) {
        shape = shape.rank ? shape : operand(check, i);
        DType wanted = node->op == OP_WHERE && i == 0 ? DTYPE_BOOL : dtype;
        bool is_scalar = operand(check, i).rank == 0;
        if (!takes(check, i, is_scalar ? type_scalar(wanted) : type_with(shape, wanted))) {
            return false;
        }
    }
    if (op_info(node->op)->form == FORM_COMPARISON) {
        dtype = DTYPE_BOOL;
    }
    return gives(check, type_with(shape, node->op == OP_CAST ? node->type.dtype : dtype));
}

static bool check_reshape(const Check *check) {
    return gives_any_shape(check, operand(check, 0).dtype) &&
           (type_elements(operand(check, 0)) == type_elements(check->node->type) ||
            cannot_reach(check));
}

static bool check_permute(const Check *check) {
    Type from = operand(check, 0);
    Type type = from;
    bool taken[MAX_RANK] = {false};
    for (int axis = 0; axis < from.rank; axis++) {
        if (!attribute_within(check, "axes", axis, 0, from.rank - 1)) {
            return false;
        }
        int64_t source = check->node->attributes[axis];
        if (taken[source]) {
            return REFUSE(check, "names axis %" PRId64 " twice", source);
        }
        taken[source] = true;
        type.sizes[axis] = from.sizes[source];
    }
    return gives(check, type);
}

// Whether the two differ only where `small` has size 1.
static bool check_broadcast(const Check *check, Type small, Type large) {
    bool fits = small.dtype == large.dtype && small.rank == large.rank;
    for (int axis = 0; fits && axis < small.rank; axis++) {
        fits = small.sizes[axis] == 1 || small.sizes[axis] == large.sizes[axis];
    }
    return fits || cannot_reach(check);
}

static bool check_range(const Check *check, Type part, Type whole) {
    if (!resizes_one_axis(check)) {
        return false;
    }
    int64_t size = size_along_axis(check, whole);
    if (!attribute_within(check, "start", ATTRIBUTE_START, 0, size - 1) ||
        !attribute_within(check, "step", ATTRIBUTE_STEP, 1, MAX_ELEMENTS)) {
        return false;
    }
    const int64_t *attributes = check->node->attributes;
    int64_t room = ceil_divide(size - attributes[ATTRIBUTE_START], attributes[ATTRIBUTE_STEP]);
    return size_along_axis(check, part) <= room ||
           REFUSE(check, "runs past the end of %s, where %" PRId64 " fit along the axis",
                  type_name(whole).text, room);
}

static bool check_concat(const Check *check) {
    if (!resizes_one_axis(check)) {
        return false;
    }
    Type first = operand(check, 0);
    int64_t total = 0;
    for (int i = 0; i < check->node->operand_count; i++) {
        int64_t size = max_of(1, size_along_axis(check, operand(check, i)));
        if (!takes(check, i, resized_along_axis(check, first, size))) {
            return false;
        }
        if (!checked_add(total, size, &total)) {
            return cannot_reach(check);
        }
    }
    return gives(check, resized_along_axis(check, first, total));
}

static bool check_unfold(const Check *check) {
    if (!has_axis(check) ||
        !attribute_within(check, "step", ATTRIBUTE_UNFOLD_STEP, 1, MAX_ELEMENTS)) {
        return false;
    }
    Type from = operand(check, 0);
    if (check->node->type.rank != from.rank + 1) {
        return cannot_reach(check);
    }
    int64_t window = check->node->type.sizes[from.rank];
    int64_t slack = size_along_axis(check, from) - window;
    if (slack < 0) {
        return cannot_reach(check);
    }
    int64_t count = slack / check->node->attributes[ATTRIBUTE_UNFOLD_STEP] + 1;
    Type type = resized_along_axis(check, from, count);
    type.sizes[type.rank++] = window;
    return gives(check, type);
}

// Only the shapes of `second` and `result` count.
static bool check_product(const Check *check, Type second, Type result) {
    DType dtype = operand(check, 0).dtype;
    int64_t bits = check->node->attributes[ATTRIBUTE_BITS];
    int64_t width = 8 * dtype_size(dtype);
    return works_in_its_types(check, dtype) && takes(check, 1, type_with(second, dtype)) &&
           gives(check,
                 type_with(result, check->node->type.dtype == DTYPE_F32 ? DTYPE_F32 : dtype)) &&
           (bits == 0 || bits == width ||
            REFUSE(check, "of %s needs bits=%" PRId64, dtype_name(dtype), width));
}

static bool check_matmul(const Check *check) {
    Type left = operand(check, 0);
    if (left.rank != 2 && left.rank != 3) {
        return REFUSE(check, "needs operands of rank 2 or 3, not %s", type_name(left).text);
    }
    int last = left.rank - 1;
    Type right = left;
    right.sizes[last - 1] = left.sizes[last];
    right.sizes[last] = max_of(1, operand(check, 1).sizes[last]);
    Type type = left;
    type.sizes[last] = right.sizes[last];
    return check_product(check, right, type) &&
           (check->node->operand_count == 2 ||
            takes(check, 2, TYPE(check->node->type.dtype, type.sizes[last])));
}

static bool check_convolution(const Check *check) {
    int rank = check->node->type.rank;
    if (rank < 3 || rank > 2 + MAX_SPATIAL || operand(check, 0).rank != rank ||
        operand(check, 1).rank != rank) {
        return REFUSE(check, "needs operands and a result of one rank, from 3 to 5");
    }
    Convolution convolution = convolution_of(check->graph, check->node);
    if (check->is_planned && check->node->op == OP_CONVOLUTION_WEIGHT) {
        convolution_take_parts(&convolution);
    }
    const char *fault = convolution_fault(check->program->arena, &convolution);
    return fault ? REFUSE(check, "%s", fault)
                 : check_product(check, operand(check, 1), check->node->type);
}

static bool check_attention_gradient(const Check *check, AttentionSizes sizes) {
    Type output = operand(check, OPERAND_Q);
    output.sizes[3] = sizes.value_width;
    return attribute_within(check, "of", ATTRIBUTE_OF, OPERAND_Q, OPERAND_BIAS) &&
           takes(check, OPERAND_NORM, TYPE(DTYPE_F32, sizes.count, sizes.heads, sizes.time, 2)) &&
           takes(check, OPERAND_INCOMING, output) &&
           takes(check, OPERAND_DELTA, TYPE(DTYPE_F32, sizes.count, sizes.time, sizes.heads, 1));
}

static bool check_attention(const Check *check) {
    DType dtype = operand(check, OPERAND_Q).dtype;
    if (operand(check, OPERAND_Q).rank != 4 || operand(check, OPERAND_V).rank != 4) {
        return REFUSE(check, "needs q, k and v of rank 4");
    }
    AttentionSizes sizes = attention_sizes(check->graph, check->node);
    if (sizes.heads % sizes.groups) {
        return REFUSE(check, "needs the %" PRId64 " heads of v to divide the %" PRId64 " of q",
                      sizes.groups, sizes.heads);
    }
    Type keys = TYPE(dtype, sizes.count, sizes.keys, sizes.groups, sizes.width);
    Type values = TYPE(dtype, sizes.count, sizes.keys, sizes.groups, sizes.value_width);
    int reach = attention_reach_position(check->node);
    return works_in_its_types(check, dtype) && takes(check, OPERAND_K, keys) &&
           takes(check, OPERAND_V, values) && takes(check, OPERAND_BIAS, attention_square(sizes)) &&
           takes(check, OPERAND_KEPT, attention_square(sizes)) &&
           (reach == NONE || takes(check, reach, attention_reach(sizes))) &&
           attribute_within(check, "causal", ATTRIBUTE_CAUSAL, 0, 1) &&
           (check->node->op != OP_ATTENTION_GRADIENT || check_attention_gradient(check, sizes)) &&
           gives(check, attention_result(check->graph, check->node));
}

// `picked` is the side that has an element for each index.
static bool check_lookup(const Check *check, Type picked) {
    if (!resizes_one_axis(check)) {
        return false;
    }
    Type index = TYPE(DTYPE_I32, size_along_axis(check, picked));
    if (operand(check, 1).rank > 1) {
        index.rank = (int)check->node->attributes[ATTRIBUTE_AXIS] + 1;
        memcpy(index.sizes, picked.sizes, (size_t)index.rank * sizeof *index.sizes);
    }
    return takes(check, 1, index);
}

static bool check_custom(const Check *check) {
    const Node *node = check->node;
    if (node->operand_count % 2 || check->graph->items[node->operands[1]].op != OP_INCOMING) {
        return REFUSE(check, "takes a value, an `incoming`, and arguments with their gradients");
    }
    bool fits = gives(check, operand(check, 0)) && takes(check, 1, node->type);
    for (int i = 0; fits && i < node->operand_count; i += 2) {
        fits = works_in(check, operand(check, i).dtype, TYPES_FACTORS) &&
               takes(check, i + 1, operand(check, i));
    }
    return fits;
}

// A gradient and something to apply to it.
static bool check_adjustment(const Check *check, Type second) {
    return takes_any_shape(check, 0, DTYPE_F32) && takes(check, 1, second) &&
           gives(check, operand(check, 0));
}

static bool check_norm(const Check *check) {
    for (int i = 0; i < check->node->operand_count; i++) {
        if (!takes_any_shape(check, i, DTYPE_F32)) {
            return false;
        }
    }
    int64_t order = check->node->attributes[0];
    return gives(check, type_scalar(DTYPE_F64)) &&
           (order == 0 || order == 2 || REFUSE(check, "needs order=2, or order=0 for the maximum"));
}

static bool check_verdict(const Check *check) {
    for (int i = 0; i < check->node->operand_count; i++) {
        if (!takes_scalar(check, i, DTYPE_BOOL)) {
            return false;
        }
    }
    return gives(check, type_scalar(DTYPE_BOOL));
}

static Type variable_type(const Check *check) {
    return check->program->variables.items[check->node->variable].type;
}

static bool loads_room(const Check *check) {
    Role role = check->program->variables.items[check->node->variable].role;
    return check->is_planned &&
           type_equal(check->node->type, variable_room(role, variable_type(check)));
}

static bool check_types(const Check *check) {
    const Node *node = check->node;
    Type f32 = type_scalar(DTYPE_F32);
    switch (node->op) {
    case OP_CONSTANT:
        return check_constant(check);
    case OP_IOTA:
        return check_iota(check);
    case OP_RANDOM:
        return takes_scalar(check, 0, DTYPE_I64) && takes_scalar(check, 1, DTYPE_I64) &&
               gives_any_shape(check, DTYPE_F32);
    CASE_ELEMENTWISE:
        return check_elementwise(check);
    case OP_RESHAPE:
        return check_reshape(check);
    case OP_PERMUTE:
        return check_permute(check);
    case OP_EXPAND:
        return check_broadcast(check, operand(check, 0), node->type);
    case OP_SLICE:
        return check_range(check, node->type, operand(check, 0));
    case OP_PAD:
        return check_range(check, operand(check, 0), node->type) &&
               takes_scalar(check, 1, node->type.dtype);
    case OP_CONCAT:
        return check_concat(check);
    case OP_UNFOLD:
        return check_unfold(check);
    case OP_SUM:
    case OP_MAX:
    case OP_MIN:
        return works_in_its_types(check, operand(check, 0).dtype) &&
               check_broadcast(check, node->type, operand(check, 0));
    case OP_MATMUL:
        return check_matmul(check);
    CASE_CONVOLUTION:
        return check_convolution(check);
    CASE_ATTENTION:
        return check_attention(check);
    case OP_GATHER:
        return check_lookup(check, node->type);
    case OP_SCATTER_ADD:
        return takes_any_shape(check, 0, DTYPE_F32) && check_lookup(check, operand(check, 0));
    case OP_DECODE_NF4:
        return takes(check, 0, nf4_codes_type(type_elements(node->type))) &&
               takes(check, 1, nf4_scales_type(type_elements(node->type))) &&
               works_in_its_types(check, node->type.dtype);
    case OP_RECALL:
        return gives(check, operand(check, 0));
    case OP_SUM_RANKS:
    case OP_MAX_RANKS:
        return works_in_its_types(check, operand(check, 0).dtype) &&
               gives(check, operand(check, 0));
    case OP_LOAD:
    case OP_GRADIENT:
        return loads_room(check) || gives(check, variable_type(check));
    case OP_STORE:
    case OP_AGREE:
    case OP_CONTRIBUTE:
    case OP_ACCUMULATE:
        return takes(check, 0, variable_type(check)) &&
               (node->operand_count == 1 || takes_scalar(check, 1, DTYPE_BOOL));
    case OP_COMBINE:
        return !node->operand_count || takes_scalar(check, 0, DTYPE_BOOL);
    case OP_CLEAR:
        break;
    case OP_CHECK_INDEX:
        return takes_any_shape(check, 0, DTYPE_I32) && gives(check, operand(check, 0)) &&
               attribute_within(check, "limit", 0, 1, MAX_ELEMENTS);
    case OP_INCOMING:
        return works_in(check, node->type.dtype, TYPES_FACTORS);
    case OP_CUSTOM:
        return check_custom(check);
    case OP_OBJECTIVE:
        return takes_any_shape(check, 0, DTYPE_F32) && takes(check, 1, operand(check, 0));
    case OP_SEED:
        return takes_any_shape(check, 0, DTYPE_F32) && gives(check, operand(check, 0));
    case OP_SCALE:
    case OP_UNSCALE:
    case OP_CLIP_VALUE:
        return check_adjustment(check, f32);
    case OP_CLIP:
        return check_adjustment(check, operand(check, 1).rank ? operand(check, 0) : f32);
    case OP_UNSCALE_FACTOR:
        return takes(check, 0, f32) && takes_scalar(check, 1, DTYPE_F64) &&
               takes_scalar(check, 2, DTYPE_F64) && gives(check, f32);
    case OP_TEST_FINITE:
        return takes_any_shape(check, 0, DTYPE_F32) && takes(check, 1, f32) &&
               gives(check, type_scalar(DTYPE_BOOL));
    case OP_ALL_FINITE:
        return takes_any_shape(check, 0, DTYPE_F32) && gives(check, type_scalar(DTYPE_BOOL));
    case OP_NORM:
        return check_norm(check);
    case OP_VERDICT:
        return check_verdict(check);
    }
    return true;
}

static bool check_operands(const Check *check, NodeId id) {
    const Node *node = check->node;
    const OpInfo *info = op_info(node->op);
    int most = info->most_operands + (check->is_planned && node->op == OP_MATMUL);
    if (node->operand_count < info->fewest_operands || node->operand_count > most) {
        bool too_few = node->operand_count < info->fewest_operands;
        int limit = too_few ? info->fewest_operands : info->most_operands;
        const char *bound = too_few ? "at least " : "at most ";
        return REFUSE(check, "takes %s%d operand%s, not %d",
                      info->fewest_operands == info->most_operands ? "" : bound, limit,
                      limit == 1 ? "" : "s", node->operand_count);
    }
    for (int i = 0; i < node->operand_count; i++) {
        NodeId source = node->operands[i];
        if (source < 0 || source >= id || op_is_effect(check->graph->items[source].op)) {
            return REFUSE(check, "needs an earlier value as operand %d", i + 1);
        }
    }
    return true;
}

static bool check_node(const Check *check, NodeId id) {
    const Node *node = check->node;
    if (!op_is_effect(node->op) && !type_is_valid(node->type)) {
        return REFUSE(check, "needs sizes of 1 or more, and at most 2^40 elements");
    }
    if (op_names_variable(node->op) &&
        (node->variable < 0 || node->variable >= check->program->variables.count)) {
        return REFUSE(check, "names no variable");
    }
    return check_operands(check, id) && check_types(check);
}

bool verify_node(const Program *program, const Graph *graph, NodeId id, Error *error) {
    return check_node(&(Check){program, graph, &graph->items[id], error, .is_planned = false}, id);
}

bool verify_list(const Program *program, const Graph *graph, Error *error) {
    for (NodeId id = 0; id < graph->count; id++) {
        if (!check_node(&(Check){program, graph, &graph->items[id], error, .is_planned = true},
                        id)) {
            return false;
        }
    }
    return true;
}
