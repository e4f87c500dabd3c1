// Describes products to a GEMM library, which reads its operands by strides instead of index maps.
#include "base/padding.h"
#include "passes/plan/planning.h"
#include "passes/views.h"

#include <assert.h>

// The batch, rows and columns of a tensor of rank 2 or 3.
static Type as_batch(Type type) {
    return type.rank == 3 ? type : TYPE(type.dtype, 1, type.sizes[0], type.sizes[1]);
}

// Rows may not overlap, and neither may the matrices of a batch: some GPUs read out of bounds then.
static bool as_matrix(const Indices *indices, IndexId position, Type shape, Matrix *matrix) {
    const Index *index = index_at(indices, position);
    int64_t strides[] = {[LOOP_ROW] = 0, [LOOP_COLUMN] = 0, [LOOP_SERIAL] = 0};
    for (int i = 0; i < index->term_count; i++) {
        if (index->terms[i].kind != TERM_LOOP) {
            return false;
        }
        strides[index->terms[i].operand] = index->terms[i].coefficient;
    }
    bool transposed = shape.sizes[2] > 1 && strides[LOOP_COLUMN] != 1;
    int64_t lines = shape.sizes[transposed ? 2 : 1];
    int64_t length = shape.sizes[transposed ? 1 : 2];
    int64_t leading = lines == 1 ? length : strides[transposed ? LOOP_COLUMN : LOOP_ROW];
    int64_t batch_stride = shape.sizes[0] == 1 ? lines * leading : strides[LOOP_SERIAL];
    *matrix = (Matrix){NONE, shape.dtype, transposed, index->constant, leading, batch_stride};
    return (!transposed || length == 1 || strides[LOOP_ROW] == 1) && leading >= length &&
           batch_stride >= (lines - 1) * leading + length;
}

static bool is_aligned(Matrix matrix, Type shape) {
    int64_t length = shape.sizes[matrix.transposed ? 1 : 2];
    return (matrix.start | matrix.leading | matrix.batch_stride | length) % PRODUCT_MULTIPLE == 0;
}

// Where a copy is needed it is of the deepest view that will do and is no larger. The products of a
// layer differ in the views above that, and so they share it.
NodeId find_strides(const Fusion *fusion, NodeId product, NodeId operand, Matrix *matrix) {
    const Node *nodes = fusion->graph.items;
    bool aligns = fusion->options.fuse && is_worth_aligning(&fusion->graph, &nodes[product]);
    Indices indices = {.arena = fusion->program->arena};
    Type shape = as_batch(nodes[operand].type);
    IndexId position = index_loop(&indices, LOOP_SERIAL, shape.sizes[0]);
    IndexId row = index_loop(&indices, LOOP_ROW, shape.sizes[1]);
    IndexId column = index_loop(&indices, LOOP_COLUMN, shape.sizes[2]);
    position = index_multiply_add(&indices, position, shape.sizes[1], row);
    position = index_multiply_add(&indices, position, shape.sizes[2], column);
    as_matrix(&indices, position, shape, matrix);
    NodeId best = graph_skip_reshapes(&fusion->graph, operand);
    for (NodeId id = operand;; id = nodes[id].operands[0]) {
        bool is_free = fusion->stored[id] || !op_is_view(nodes[id].op);
        Matrix here;
        if ((is_free || type_elements(nodes[id].type) <= type_elements(shape)) &&
            as_matrix(&indices, position, shape, &here) && (!aligns || is_aligned(here, shape))) {
            *matrix = here;
            best = id;
        }
        if ((is_free && best == id) || !op_is_view(nodes[id].op)) {
            return best;
        }
        position = view_position(&indices, &nodes[id], nodes[nodes[id].operands[0]].type, position);
    }
}

static Matrix describe_operand(const Fusion *fusion, NodeId product, NodeId operand) {
    Matrix matrix;
    NodeId base = find_strides(fusion, product, operand, &matrix);
    matrix.buffer = home_of(fusion, base);
    assert(matrix.buffer != NONE);
    return matrix;
}

Gemm describe_gemm(const Fusion *fusion, NodeId product) {
    const Node *node = &fusion->graph.items[product];
    Type left = fusion->graph.items[node->operands[0]].type;
    Type right = fusion->graph.items[node->operands[1]].type;
    Type result = as_batch(node->type);
    Gemm gemm = {
        .batch = result.sizes[0],
        .m = result.sizes[1],
        .n = result.sizes[2],
        .k = left.sizes[left.rank - 1],
        .left = describe_operand(fusion, product, node->operands[0]),
        .right = describe_operand(fusion, product, node->operands[1]),
        .bias = NONE,
        .accumulates = fusion->accumulates[product],
        .origin = node->origin,
    };
    Home home = fusion->goes_into[product];
    gemm.result = (Matrix){.buffer = home == NONE ? home_of(fusion, product) : home,
                           .dtype = result.dtype,
                           .leading = gemm.n,
                           .batch_stride = gemm.m * gemm.n};
    gemm.bytes = type_bytes(left) + type_bytes(right) + type_bytes(result) * (1 + gemm.accumulates);
    if (node->operand_count == 3) {
        gemm.bias = home_of(fusion, graph_skip_reshapes(&fusion->graph, node->operands[2]));
        gemm.bytes += gemm.n * dtype_size(result.dtype);
    }
    return gemm;
}
