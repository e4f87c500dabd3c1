// Chooses the parameters that the setting `quantize` applies to. As in transformers, they are the
// matrices of the linear layers. That leaves out embeddings, norms, adapters and the head.
#include "ir/language/expander.h"

#include <string.h>

typedef struct {
    WeightPacking packing; // That puts the blocks along the axis which its last matmul sums over.
    bool has_other_use;
    bool feeds_product; // Which a head does not.
} Usage;

// A node that is a parameter, perhaps rounded or transposed.
typedef struct {
    Usage *usage;
    bool is_transposed;
} Alias;

static bool *find_feeders(Arena *arena, const Graph *graph) {
    bool *feeds = NEW(arena, bool, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        for (int i = 0; i < node->operand_count; i++) {
            feeds[node->operands[i]] |=
                feeds[id] || op_is_product(node->op) || op_is_attention(node->op);
        }
    }
    return feeds;
}

static void find_usages(Arena *arena, const Graph *graph, Usage *usages) {
    const bool *feeds = find_feeders(arena, graph);
    Alias *aliases = NEW(arena, Alias, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_LOAD && node->type.rank == 2) {
            aliases[id].usage = &usages[node->variable];
        }
        for (int i = 0; i < node->operand_count; i++) {
            Alias alias = aliases[node->operands[i]];
            if (!alias.usage) {
                continue;
            }
            if (node->op == OP_CAST || node->op == OP_DETACH || node->op == OP_PERMUTE) {
                alias.is_transposed ^= node->op == OP_PERMUTE && node->attributes[0] == 1;
                aliases[id] = alias;
            } else if (node->op == OP_MATMUL) {
                bool sums_along_rows = alias.is_transposed == (i == 1);
                alias.usage->packing = sums_along_rows ? PACKED_NF4 : PACKED_NF4_TRANSPOSED;
                alias.usage->feeds_product |= feeds[id];
            } else {
                alias.usage->has_other_use = true;
            }
        }
    }
}

static bool is_exempt(Expander *expander, const Variable *variable, Usage usage) {
    if (variable->role != ROLE_PARAMETER || variable->trained || usage.has_other_use ||
        strstr(variable->name, "lora_A.") || strstr(variable->name, "lora_B.")) {
        return true;
    }
    const List *globs = expander->unquantized;
    for (int32_t i = 0; globs && i < globs->count; i++) {
        if (glob_fits(expander, globs->items[i].string, variable->name)) {
            return true;
        }
    }
    return !globs && !usage.feeds_product;
}

void choose_quantized(Expander *expander) {
    Program *program = expander->program;
    if (!expander->quantizes) {
        return;
    }
    Usage *usages = NEW(program->scratch, Usage, program->variables.count);
    find_usages(program->scratch, &program->regions[REGION_MICRO], usages);
    find_usages(program->scratch, &program->regions[REGION_EVAL], usages);
    bool is_any = false;
    for (VariableId id = 0; id < program->variables.count; id++) {
        Variable *variable = &program->variables.items[id];
        if (usages[id].packing && !is_exempt(expander, variable, usages[id])) {
            variable->packing = usages[id].packing;
            is_any = true;
        }
    }
    if (!is_any) {
        FAIL_ON(expander, expander->model.settings[SETTING_QUANTIZE],
                "'quantize' finds nothing to keep as nf4. It takes the frozen matrices that only "
                "matmuls use, except %s; freeze some with LoRA or 'trainable'",
                expander->unquantized ? "those in 'unquantized'" : "the head");
    }
}
