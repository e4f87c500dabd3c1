#include "passes/plan/kernel/scalarise.h"

#include "base/integer.h"
#include "base/nf4.h"

#include <assert.h>

static ValueId element_value(Scalariser *s, Element element);

static const Node *node_of(const Scalariser *s, NodeId id) {
    return &s->storage->graph.items[id];
}

static const Value *value_at(const Scalariser *s, ValueId id) {
    return &s->kernel->values.items[id];
}

Scalariser scalariser_begin(Arena *arena, const Storage *storage, KernelKind kind, int64_t rows,
                            int64_t columns) {
    Kernel *kernel = NEW(arena, Kernel, 1);
    *kernel = (Kernel){.kind = kind, .columns = columns, .sweeps = 1, .indices = {.arena = arena}};
    return (Scalariser){
        .storage = storage, .arena = arena, .kernel = kernel, .extents = {rows, columns, 1}};
}

IndexId scalariser_loop(Scalariser *s, Loop loop) {
    return index_loop(&s->kernel->indices, loop, s->extents[loop]);
}

IndexId scalariser_point(Scalariser *s) {
    IndexId row = scalariser_loop(s, LOOP_ROW);
    return index_multiply_add(&s->kernel->indices, row, s->extents[LOOP_COLUMN],
                              scalariser_loop(s, LOOP_COLUMN));
}

IndexId scalariser_place(Scalariser *s, Type type) {
    return type_elements(type) == s->extents[LOOP_ROW] ? scalariser_loop(s, LOOP_ROW)
                                                       : scalariser_point(s);
}

int32_t scalariser_slot(Scalariser *s, Home home, Type type) {
    int32_t slot = table_get(&s->slots, &home, sizeof home);
    if (slot == NONE) {
        slot = s->kernel->slots.count;
        int64_t alignment = min_of(buffer_alignment(type_bytes(type)), 64);
        NodeId id = node_at_home(s->storage, home);
        Home whole = id < 0 ? home : s->storage->places[id].home;
        if (whole != home && node_at_home(s->storage, whole) >= 0) {
            alignment = common_divisor(alignment, type_bytes(type)); // It follows equal parts.
        }
        PUSH(s->arena, s->kernel->slots,
             (Slot){.is_buffer = true, .dtype = type.dtype, .alignment = alignment});
        PUSH(s->arena, s->bindings, (Binding){.home = home, .elements = type_elements(type)});
        table_set(s->arena, &s->slots, &home, sizeof home, slot);
    }
    return slot;
}

int32_t scalariser_number(Scalariser *s, int64_t number) {
    PUSH(s->arena, s->kernel->slots, (Slot){.dtype = DTYPE_I64});
    PUSH(s->arena, s->bindings, (Binding){.home = NONE, .number = number});
    return s->kernel->slots.count - 1;
}

int32_t scalariser_write(Scalariser *s, Home home, Type type, int64_t elements) {
    int32_t slot = scalariser_slot(s, home, type);
    s->kernel->slots.items[slot].written = true;
    s->bindings.items[slot].writes += elements;
    return slot;
}

// Values

// An index waits for the values that are its terms.
static int32_t index_sweeps(const Scalariser *s, IndexId id) {
    const Index *index = index_at(&s->kernel->indices, id);
    int64_t sweeps = 0;
    for (int i = 0; i < index->term_count; i++) {
        Term term = index->terms[i];
        if (term.kind != TERM_LOOP) {
            sweeps = max_of(sweeps, term.kind == TERM_VALUE ? value_at(s, term.operand)->sweeps
                                                            : index_sweeps(s, term.operand));
        }
    }
    return (int32_t)sweeps;
}

static void work_out_dependence(const Scalariser *s, Value *value) {
    if (value->kind == VALUE_INDEX || value->kind == VALUE_LOAD) {
        value->depends = index_at(&s->kernel->indices, value->index)->depends;
        value->sweeps = index_sweeps(s, value->index);
    }
    for (int i = 0; i < value->operand_count; i++) {
        value->depends |= value_at(s, value->operands[i])->depends;
        value->sweeps = (int32_t)max_of(value->sweeps, value_at(s, value->operands[i])->sweeps);
    }
    if (value->kind == VALUE_ROW_REDUCE) {
        value->depends &= ~(unsigned)ON_COLUMN;
        value->sweeps++;
    } else if (value->kind == VALUE_SERIAL_REDUCE) {
        value->depends &= ~(unsigned)ON_SERIAL;
    } else if (value->kind == VALUE_PRODUCT) {
        value->depends = ON_ROW | ON_COLUMN;
    }
}

ValueId scalariser_add(Scalariser *s, Value value) {
    const ValueId *x = value.operands;
    int64_t key[] = {value.kind,  value.op,   value.dtype,  value.operand_count,
                     x[0],        x[1],       x[2],         x[3],
                     value.index, value.slot, value.extent, value.constant.integer};
    ValueId id = table_get(&s->values, key, sizeof key);
    if (id != NONE) {
        return id;
    }
    work_out_dependence(s, &value);
    if (value.kind == VALUE_LOAD) {
        int64_t reads = 1;
        for (int loop = 0; loop < COUNT_OF(s->extents); loop++) {
            reads *= value.depends & (1U << loop) ? s->extents[loop] : 1;
        }
        s->bindings.items[value.slot].reads += reads;
    }
    PUSH(s->arena, s->kernel->values, value);
    table_set(s->arena, &s->values, key, sizeof key, s->kernel->values.count - 1);
    return s->kernel->values.count - 1;
}

static ValueId add_constant(Scalariser *s, DType dtype, Scalar constant) {
    return scalariser_add(s, (Value){.kind = VALUE_CONSTANT, .dtype = dtype, .constant = constant});
}

// As an i32 where that is wide enough. Its constant is a value of its own, which a call can give.
static ValueId add_index(Scalariser *s, IndexId id) {
    const Index *index = index_at(&s->kernel->indices, id);
    DType dtype = index->min >= INT32_MIN && index->max <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    Scalar start = {.integer = index->constant};
    if (!index->term_count) {
        return add_constant(s, dtype, start);
    }
    id = index_offset(&s->kernel->indices, id, -start.integer);
    ValueId rest = scalariser_add(s, (Value){.kind = VALUE_INDEX, .dtype = dtype, .index = id});
    if (!start.integer) {
        return rest;
    }
    ValueId constant = add_constant(s, dtype, start);
    return scalariser_add(s, (Value){VALUE_APPLY, OP_ADD, dtype, 2, .operands = {rest, constant}});
}

static ValueId compare(Scalariser *s, Op op, ValueId a, ValueId b) {
    return scalariser_add(s, (Value){VALUE_APPLY, op, DTYPE_BOOL, 2, .operands = {a, b}});
}

static ValueId choose(Scalariser *s, ValueId condition, ValueId a, ValueId b) {
    if (condition == NONE) {
        return a;
    }
    return scalariser_add(
        s, (Value){VALUE_APPLY, OP_WHERE, value_at(s, a)->dtype, 3, .operands = {condition, a, b}});
}

// NONE stands for true.
static ValueId both(Scalariser *s, ValueId a, ValueId b) {
    if (a == NONE || b == NONE) {
        return a == NONE ? b : a;
    }
    return compare(s, OP_AND, a, b);
}

// Whether an integer is in first..last, which includes both. `known` holds what is known already.
static ValueId in_range(Scalariser *s, ValueId x, Index known, int64_t first, int64_t last) {
    DType dtype = value_at(s, x)->dtype;
    ValueId holds = NONE;
    if (known.min < first) {
        holds = compare(s, OP_LESS_EQUAL, add_constant(s, dtype, (Scalar){.integer = first}), x);
    }
    if (known.max > last) {
        ValueId below =
            compare(s, OP_LESS_EQUAL, x, add_constant(s, dtype, (Scalar){.integer = last}));
        holds = both(s, holds, below);
    }
    return holds;
}

static ValueId index_in_range(Scalariser *s, IndexId id, int64_t first, int64_t last) {
    Index index = *index_at(&s->kernel->indices, id);
    return index.min >= first && index.max <= last
               ? NONE
               : in_range(s, add_index(s, id), index, first, last);
}

// Nodes that are computed in place

// At position 0 if the operand has rank 0.
static ValueId operand_value(Scalariser *s, Element element, int position) {
    element.id = node_of(s, element.id)->operands[position];
    if (node_of(s, element.id)->type.rank == 0) {
        element.position = index_constant(&s->kernel->indices, 0);
        element.guard = NONE;
    }
    return element_value(s, element);
}

static ValueId apply_elementwise(Scalariser *s, Element element) {
    const Node *node = node_of(s, element.id);
    Value value = {VALUE_APPLY, node->op, node->type.dtype, .operand_count = node->operand_count};
    for (int i = 0; i < node->operand_count; i++) {
        value.operands[i] = operand_value(s, element, i);
    }
    return node->op == OP_DETACH ? value.operands[0] : scalariser_add(s, value);
}

// The stream is given with the call, so that layers which differ only in it share their kernel.
static ValueId draw_random(Scalariser *s, Element element) {
    int64_t key[] = {NONE, node_of(s, element.id)->attributes[0]};
    int32_t slot = table_get(&s->slots, key, sizeof key);
    if (slot == NONE) {
        slot = scalariser_number(s, key[1]);
        table_set(s->arena, &s->slots, key, sizeof key, slot);
    }
    Value value = {.kind = VALUE_RANDOM, .dtype = DTYPE_F32, .operand_count = 4};
    value.operands[0] = operand_value(s, element, 0);
    value.operands[1] =
        scalariser_add(s, (Value){.kind = VALUE_ARGUMENT, .dtype = DTYPE_I64, .slot = slot});
    value.operands[2] = operand_value(s, element, 1);
    value.operands[3] = add_index(s, element.position);
    return scalariser_add(s, value);
}

// The operand at `position` where it covers the element, lying from `start` on and `step` apart
// along the node's axis; and else `otherwise`, which is NONE if there is no other case left.
static ValueId place_operand(Scalariser *s, Element element, int position, int64_t start,
                             int64_t step, ValueId otherwise) {
    Indices *indices = &s->kernel->indices;
    const Node *node = node_of(s, element.id);
    int axis = (int)node->attributes[ATTRIBUTE_AXIS];
    int64_t size = node_of(s, node->operands[position])->type.sizes[axis];
    Around around = take_apart(indices, element.position, node->type, axis);
    int64_t last = start + (size - 1) * step;
    if (index_at(indices, around.along)->max < start ||
        index_at(indices, around.along)->min > last) {
        return otherwise;
    }
    ValueId covers = index_in_range(s, around.along, start, last);
    IndexId offset = index_offset(indices, around.along, -start);
    if (size > 1) {
        covers = both(s, covers, index_in_range(s, index_remainder(indices, offset, step), 0, 0));
    }
    around.along =
        index_guarded(indices, index_quotient(indices, offset, size > 1 ? step : 1), size);
    Element inside = {node->operands[position], put_together(indices, around, size),
                      both(s, element.guard, covers)};
    ValueId value = element_value(s, inside);
    return otherwise == NONE ? value : choose(s, covers, value, otherwise);
}

static ValueId concatenate(Scalariser *s, Element element) {
    const Node *node = node_of(s, element.id);
    ValueId value = NONE;
    int64_t start = 0;
    for (int i = 0; i < node->operand_count; i++) {
        value = place_operand(s, element, i, start, 1, value);
        start += node_of(s, node->operands[i])->type.sizes[node->attributes[ATTRIBUTE_AXIS]];
    }
    return value;
}

ValueId scalarise_index(Scalariser *s, Element element, IndexId outer, int64_t size) {
    Type type = node_of(s, element.id)->type;
    if (type.rank > 1) {
        element.position = index_multiply_add(&s->kernel->indices, outer, type.sizes[type.rank - 1],
                                              element.position);
    }
    ValueId index = element_value(s, element);
    Index anything = {.min = INT32_MIN, .max = INT32_MAX};
    ValueId valid = in_range(s, index, anything, 0, size - 1);
    return choose(s, valid, index, add_constant(s, DTYPE_I32, (Scalar){0}));
}

static ValueId look_up(Scalariser *s, Element element) {
    Indices *indices = &s->kernel->indices;
    const Node *node = node_of(s, element.id);
    int axis = (int)node->attributes[ATTRIBUTE_AXIS];
    int64_t size = node_of(s, node->operands[0])->type.sizes[axis];
    Around around = take_apart(indices, element.position, node->type, axis);
    ValueId index = scalarise_index(s, (Element){node->operands[1], around.along, element.guard},
                                    around.outer, size);
    around.along = index_value(indices, index, value_at(s, index)->depends, size);
    return element_value(
        s, (Element){node->operands[0], put_together(indices, around, size), element.guard});
}

// The operand's element that `count` neighbours share.
static ValueId shared_value(Scalariser *s, Element element, int position, int64_t count) {
    element.position = index_quotient(&s->kernel->indices, element.position, count);
    return operand_value(s, element, position);
}

static ValueId decode_nf4(Scalariser *s, Element element) {
    Value level = {.kind = VALUE_NF4, .dtype = DTYPE_F32, .operand_count = 2};
    // To fusion, which cuts rows where an index divides, a block's codes are one element.
    level.operands[0] = shared_value(s, element, 0, s->reads_gates ? NF4_BLOCK : 2);
    level.operands[1] = add_index(s, element.position);
    Value product = {VALUE_APPLY, OP_MULTIPLY, DTYPE_F32, .operand_count = 2};
    product.operands[0] = scalariser_add(s, level);
    product.operands[1] = shared_value(s, element, 1, NF4_BLOCK);
    Value rounded = {VALUE_APPLY, OP_CAST, node_of(s, element.id)->type.dtype, 1,
                     .operands = {scalariser_add(s, product)}};
    return rounded.dtype == DTYPE_F32 ? rounded.operands[0] : scalariser_add(s, rounded);
}

static ValueId recall(Scalariser *s, Element element) {
    if (s->reads_gates) {
        scalarise(s, node_of(s, element.id)->operands[1], index_constant(&s->kernel->indices, 0));
    }
    return operand_value(s, element, 0);
}

ValueId scalarise_anew(Scalariser *s, Element element) {
    const Node *node = node_of(s, element.id);
    switch (node->op) {
    case OP_CONSTANT:
        return add_constant(s, node->type.dtype, node->constant);
    case OP_IOTA:
        return add_index(s, element.position);
    case OP_RANDOM:
        return draw_random(s, element);
    CASE_ELEMENTWISE:
        return apply_elementwise(s, element);
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_EXPAND:
    case OP_SLICE:
    case OP_UNFOLD:
        element.id = node->operands[0];
        element.position = view_position(&s->kernel->indices, node, node_of(s, element.id)->type,
                                         element.position);
        return element_value(s, element);
    case OP_PAD:
        return place_operand(s, element, 0, node->attributes[ATTRIBUTE_START],
                             node->attributes[ATTRIBUTE_STEP], operand_value(s, element, 1));
    case OP_CONCAT:
        return concatenate(s, element);
    case OP_GATHER:
        return look_up(s, element);
    case OP_DECODE_NF4:
        return decode_nf4(s, element);
    case OP_RECALL:
        return recall(s, element);
    case OP_SUM_RANKS:
    case OP_MAX_RANKS:
        return operand_value(s, element, 0); // The collective follows, in the value's buffer.
    case OP_SUM:
    case OP_MAX:
    case OP_MIN:
    case OP_MATMUL:
    CASE_CONVOLUTION:
    CASE_ATTENTION:
    case OP_SCATTER_ADD:
    case OP_LOAD:
    case OP_STORE:
    CASE_MARKERS:
    CASE_PROTOCOL:
        break;
    }
    assert(!"this op is never computed in place");
    return NONE;
}

static ValueId load(Scalariser *s, Element element, Home home) {
    Type type = node_of(s, element.id)->type;
    Value value = {.kind = VALUE_LOAD, .dtype = type.dtype, .index = element.position};
    value.slot = scalariser_slot(s, home, type);
    if (element.guard != NONE && index_at(&s->kernel->indices, element.position)->is_guarded) {
        value.operands[value.operand_count++] = element.guard;
    }
    return scalariser_add(s, value);
}

static ValueId element_value(Scalariser *s, Element element) {
    ValueId value = table_get(&s->members, &element.id, sizeof element.id);
    if (value == NONE) {
        value = table_get(&s->known, &element, sizeof element);
    }
    if (value == NONE) {
        Home home = home_of(s->storage, element.id);
        value = home == NONE ? scalarise_anew(s, element) : load(s, element, home);
        table_set(s->arena, &s->known, &element, sizeof element, value);
    }
    return value;
}

ValueId scalarise(Scalariser *s, NodeId id, IndexId position) {
    return element_value(s, (Element){id, position, NONE});
}
