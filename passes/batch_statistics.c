// Finds where training centres values by their mean over the rows, as any batch norm does, whoever
// wrote it. A mean of one value leaves nothing, and ruins the running statistics.
#include "base/integer.h"
#include "ir/rows.h"
#include "passes/passes.h"

// What a node is, up to masks and factors: the mean of `count` elements of `of`, or its square.
typedef struct {
    NodeId of;
    int64_t count;
    int32_t steps; // Its sums and divisions. Of a mean of one element, only the latter is left.
    bool spans_rows, spans_ranks, is_squared;
} Mean;

static Mean follow_product(const Graph *graph, const Node *node, const Mean *means) {
    Mean left = means[node->operands[0]];
    Mean right = means[node->operands[1]];
    if (node->operands[0] == node->operands[1] && left.spans_rows) {
        left.is_squared = true;
        return left;
    }
    const Node *factor = &graph->items[left.of];
    bool is_mask = factor->op == OP_CONSTANT || !dtype_is_real(factor->type.dtype);
    return is_mask || (right.spans_rows && !left.spans_rows) ? right : left;
}

static Mean follow(const Graph *graph, NodeId id, const Rows *rows, const Mean *means) {
    const Node *node = &graph->items[id];
    Op op = node->op;
    if (op == OP_MULTIPLY) {
        return follow_product(graph, node, means);
    }
    if (op == OP_WHERE && graph->items[means[node->operands[2]].of].op == OP_CONSTANT) {
        return means[node->operands[1]];
    }
    if (op == OP_ADD || op == OP_SUBTRACT) {
        // Within a row, a sum may be taken from one of its elements, which is then added back.
        Mean left = means[node->operands[0]];
        bool has_pivot = graph->items[means[node->operands[1]].of].op == OP_SLICE;
        if (has_pivot && !left.spans_rows) {
            return left;
        }
    }
    if (op != OP_RESHAPE && op != OP_PERMUTE && op != OP_EXPAND && op != OP_CAST &&
        op != OP_DETACH && op != OP_DIVIDE && op != OP_SUM && op != OP_SUM_RANKS) {
        return (Mean){.of = id, .count = 1};
    }
    NodeId x = node->operands[0];
    Mean mean = means[x];
    if (op == OP_SUM) {
        int64_t count = type_elements(graph->items[x].type) / type_elements(node->type);
        mean.count = min_of(mean.count, INT32_MAX) * min_of(count, INT32_MAX);
        mean.spans_rows |= rows[id].meets || (rows[x].stride && !rows[id].stride);
        mean.is_squared = false;
    }
    mean.steps += op == OP_SUM || op == OP_DIVIDE;
    mean.spans_ranks |= op == OP_SUM_RANKS;
    return mean;
}

typedef struct {
    bool matters; // To the loss or to a state, and not just to a metric.
    bool is_kept; // In a state, element by element.
} Use;

static Use *find_uses(const Program *program, const Graph *graph) {
    Use *uses = NEW(program->scratch, Use, graph->count);
    VariableId loss = program_find(program, REPORT_LOSS);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        bool moves = op_is_elementwise(node->op) || op_is_view(node->op);
        for (int i = 0; i < node->operand_count; i++) {
            Use *use = &uses[node->operands[i]];
            use->matters |= uses[id].matters || node->op == OP_STORE || node->variable == loss;
            use->is_kept |= node->op == OP_STORE || (moves && uses[id].is_kept);
        }
    }
    return uses;
}

static bool is_kept(const Graph *graph, const Use *uses, NodeId id) {
    while (!uses[id].is_kept && op_is_view(graph->items[id].op)) {
        id = graph->items[id].operands[0];
    }
    return uses[id].is_kept;
}

static void record(Program *program, const Node *centring, Mean mean) {
    BatchStatistics *statistics = &program->batch_statistics;
    int64_t batch = program->settings.batch;
    int64_t least = mean.count == 1 ? batch + 1 : 1 + (mean.spans_rows && mean.count == batch);
    statistics->least_rows_of_rank =
        max_of(statistics->least_rows_of_rank, mean.spans_ranks ? 1 : least);
    if (least > statistics->least_rows) {
        const Origin *origin = centring->origin ? origin_in_model(centring->origin) : NULL;
        statistics->least_rows = least;
        statistics->location = origin ? arena_format(program->arena, "%s:%d", origin->source->name,
                                                     origin_line(origin))
                                      : "the model";
    }
}

void find_batch_statistics(Program *program) {
    const Graph *graph = &program->regions[REGION_MICRO];
    const Rows *rows = trace_rows(program, graph);
    const Use *uses = find_uses(program, graph);
    Mean *means = NEW(program->scratch, Mean, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        means[id] = follow(graph, id, rows, means);
        if (node->op != OP_SUBTRACT || !uses[id].matters) {
            continue;
        }
        NodeId x = node->operands[0];
        Mean mean = means[node->operands[1]];
        // Where no rows can be followed, as with a batch of 1, a running mean gives it away.
        bool is_centred = mean.spans_rows ? rows[x].stride || mean.is_squared
                                          : !rows[x].stride && mean.of == means[x].of &&
                                                mean.steps > means[x].steps &&
                                                is_kept(graph, uses, node->operands[1]);
        if (is_centred) {
            record(program, node, mean);
        }
    }
}
