#include "passes/plan/kernel/members.h"

#include "base/integer.h"
#include "passes/plan/kernel/convolve.h"

enum {
    // A scatter may have so many parts, or one for so many indices.
    USUAL_PARTS = 256,
    PART_INDICES = 8
};

static int64_t count_parts(const Storage *storage, const Node *scatter, int64_t columns) {
    const TargetDescription *target = storage->target;
    int axis = (int)scatter->attributes[ATTRIBUTE_AXIS];
    int64_t indices = storage->graph.items[scatter->operands[0]].type.sizes[axis];
    int64_t lines =
        type_span(scatter->type, 0, axis) * round_up(columns, max_of(target->scatter_width, 1));
    int64_t most = min_of(scatter->type.sizes[axis], max_of(USUAL_PARTS, indices / PART_INDICES));
    return min_of(ceil_divide(target->scatter_points, lines), most);
}

Domain member_domain(const Storage *storage, NodeId id) {
    const Graph *graph = &storage->graph;
    const Node *node = &graph->items[id];
    Type type = node->op == OP_STORE ? graph->items[node->operands[0]].type : node->type;
    Domain domain = {.kind = KERNEL_MAP, .points = type_elements(type)};
    if (op_is_product(node->op)) {
        domain.kind = KERNEL_PRODUCT;
        domain.columns = type.sizes[type.rank - 1];
    } else if (op_is_attention(node->op)) {
        Type square = attention_square(attention_sizes(graph, node));
        domain.columns = square.sizes[square.rank - 1];
        domain.points = type_elements(square);
    } else if (node->op == OP_SCATTER_ADD) {
        int axis = (int)node->attributes[ATTRIBUTE_AXIS];
        domain.kind = KERNEL_SCATTER;
        domain.columns = type_span(type, axis + 1, type.rank);
        domain.points =
            domain.points / type.sizes[axis] * count_parts(storage, node, domain.columns);
    } else if (op_info(node->op)->form == FORM_REDUCTION && type.sizes[2] == 1) {
        domain.kind = KERNEL_ROW;
        domain.columns = graph->items[node->operands[0]].type.sizes[1];
        domain.points *= domain.columns;
    }
    const Taker *taker = taker_of(storage->target, graph, node);
    domain.kind = !taker ? domain.kind : taker->is_library ? KERNEL_LIBRARY : KERNEL_WHOLE;
    domain.has_map = taker && taker->fuses;
    domain.columns = domain.has_map ? convolve_columns(node) : domain.columns;
    return domain;
}

static ValueId reduce(Scalariser *s, const Node *node) {
    Value value = {VALUE_ROW_REDUCE, op_combiner(node->op), node->type.dtype, .operand_count = 1};
    IndexId position = scalariser_point(s);
    if (node->type.sizes[2] > 1) {
        value.kind = VALUE_SERIAL_REDUCE;
        value.extent = s->extents[LOOP_SERIAL] =
            s->storage->graph.items[node->operands[0]].type.sizes[1];
        Around around = take_apart(&s->kernel->indices, position, node->type, 1);
        around.along = scalariser_loop(s, LOOP_SERIAL);
        position = put_together(&s->kernel->indices, around, value.extent);
    }
    value.operands[0] = scalarise(s, node->operands[0], position);
    return scalariser_add(s, value);
}

// The position in a [.., lines, length] operand, when the kernel's column runs along its lines or,
// if `transposed`, across them.
static IndexId factor_position(Scalariser *s, Type type, bool transposed) {
    Indices *indices = &s->kernel->indices;
    int64_t lines = type.sizes[type.rank - 2];
    int64_t length = type.sizes[type.rank - 1];
    s->extents[LOOP_COLUMN] = transposed ? lines : length;
    s->extents[LOOP_ROW] = type_elements(type) / s->extents[LOOP_COLUMN];
    if (!transposed) {
        return scalariser_point(s);
    }
    Around around = {.along = scalariser_loop(s, LOOP_COLUMN), .inner_size = length};
    around.outer = index_quotient(indices, scalariser_loop(s, LOOP_ROW), length);
    around.inner = index_remainder(indices, scalariser_loop(s, LOOP_ROW), length);
    return put_together(indices, around, lines);
}

static Factor make_factor(Scalariser *s, NodeId id) {
    int axis = contiguous_axis(s->arena, &s->storage->graph, s->storage->stored, id);
    bool transposed = axis == s->storage->graph.items[id].type.rank - 2;
    IndexId position = factor_position(s, s->storage->graph.items[id].type, transposed);
    return (Factor){scalarise(s, id, position), transposed};
}

static ValueId multiply(Scalariser *s, const Node *node) {
    int64_t rows = s->extents[LOOP_ROW];
    Product *product = &s->kernel->product;
    product->m = node->type.sizes[node->type.rank - 2];
    product->n = s->extents[LOOP_COLUMN];
    product->k = s->storage->graph.items[node->operands[0]].type.sizes[node->type.rank - 1];
    product->batch = rows / product->m;
    product->left = make_factor(s, node->operands[0]);
    product->right = make_factor(s, node->operands[1]);
    s->extents[LOOP_ROW] = rows;
    s->extents[LOOP_COLUMN] = product->n;

    ValueId sum = scalariser_add(s, (Value){.kind = VALUE_PRODUCT, .dtype = DTYPE_F32});
    if (node->type.dtype == DTYPE_F32) {
        return sum;
    }
    return scalariser_add(s, (Value){VALUE_APPLY, OP_CAST, node->type.dtype, 1, .operands = {sum}});
}

static void scatter(Scalariser *s, NodeId id) {
    const Node *node = &s->storage->graph.items[id];
    int axis = (int)node->attributes[ATTRIBUTE_AXIS];
    Scatter *scatter = &s->kernel->scatter;
    scatter->size = node->type.sizes[axis];
    scatter->parts = s->extents[LOOP_ROW] / type_span(node->type, 0, axis);
    scatter->count = s->extents[LOOP_SERIAL] =
        s->storage->graph.items[node->operands[0]].type.sizes[axis];
    Around around = {.inner_size = s->extents[LOOP_COLUMN]};
    around.outer =
        index_quotient(&s->kernel->indices, scalariser_loop(s, LOOP_ROW), scatter->parts);
    around.along = scalariser_loop(s, LOOP_SERIAL);
    around.inner = scalariser_loop(s, LOOP_COLUMN);
    scatter->target = scalarise_index(s, (Element){node->operands[1], around.along, NONE},
                                      around.outer, scatter->size);
    scatter->value =
        scalarise(s, node->operands[0], put_together(&s->kernel->indices, around, scatter->count));
    scatter->accumulates = s->storage->places[id].accumulates;
    int64_t lines =
        scatter->accumulates ? 2 * min_of(scatter->count, scatter->size) : scatter->size;
    scatter->slot = scalariser_write(s, home_of(s->storage, id), node->type,
                                     type_elements(node->type) / scatter->size * lines);
}

// With a loop for the heads besides those for queries and keys, no index needs a division at each
// score.
static ValueId scalarise_score(Scalariser *s, NodeId id) {
    const Node *node = &s->storage->graph.items[id];
    Indices *indices = &s->kernel->indices;
    if (node->op == OP_CONSTANT) {
        // Numbering the points could make all indices wide.
        return scalarise(s, id, index_constant(indices, 0));
    }
    int64_t rows = s->extents[LOOP_ROW];
    s->extents[LOOP_SERIAL] = type_span(node->type, 0, 2);
    s->extents[LOOP_ROW] = node->type.sizes[2];
    IndexId head = scalariser_loop(s, LOOP_SERIAL);
    IndexId position =
        index_multiply_add(indices, head, type_span(node->type, 2, 4), scalariser_point(s));
    ValueId value = scalarise(s, id, position);
    s->extents[LOOP_ROW] = rows;
    return value;
}

static WholeTensor read_whole(Scalariser *s, const Node *node, int position) {
    const Node *nodes = s->storage->graph.items;
    WholeTensor tensor = {.slot = NONE};
    NodeId holder = find_operand(s->storage, node, position, &tensor.strided);
    if (holder == NONE) {
        tensor.value = op_is_convolution(node->op) ? convolve_operand(s, node, position)
                                                   : scalarise_score(s, node->operands[position]);
    } else {
        tensor.slot = scalariser_slot(s, home_of(s->storage, holder), nodes[holder].type);
        s->bindings.items[tensor.slot].reads += type_elements(tensor.strided.type);
    }
    return tensor;
}

static void take_whole(Scalariser *s, NodeId id) {
    const Node *nodes = s->storage->graph.items;
    Whole *whole = &s->kernel->whole;
    while (whole->operands.count < nodes[id].operand_count) {
        WholeTensor operand = read_whole(s, &nodes[id], whole->operands.count);
        PUSH(s->arena, whole->operands, operand);
    }
    Place place = s->storage->places[id];
    NodeId holder = place.strided ? node_at_home(s->storage, place.home) : id;
    WholeResult result = {nodes[id], .accumulates = place.accumulates};
    result.node.operands = NULL;
    result.tensor.strided = place.strided ? *place.strided : strided_dense(nodes[id].type);
    result.tensor.slot = scalariser_write(s, home_of(s->storage, holder), nodes[holder].type,
                                          type_elements(nodes[id].type) * (1 + place.accumulates));
    PUSH(s->arena, whole->results, result);
}

ValueId scalarise_member(Scalariser *s, NodeId id) {
    const Node *node = &s->storage->graph.items[id];
    Domain domain = member_domain(s->storage, id);
    ValueId value = NONE;
    if (node->op == OP_SCATTER_ADD) {
        scatter(s, id);
    } else if (domain.has_map) {
        value = convolve_points(s, node);
    } else if (is_whole(domain.kind)) {
        take_whole(s, id);
    } else if (node->op == OP_MATMUL) {
        value = multiply(s, node);
    } else if (op_info(node->op)->form == FORM_REDUCTION) {
        value = reduce(s, node);
    } else {
        value = scalarise_anew(s, (Element){id, scalariser_place(s, node->type), NONE});
    }
    table_set(s->arena, &s->members, &id, sizeof id, value);
    return value;
}
