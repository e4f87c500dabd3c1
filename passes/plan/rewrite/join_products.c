// Products that have the same right side, and do not depend on each other, become one product of
// their stacked left sides: those of a recurrence's inputs, and of its inputs' gradients. What uses
// one of them moves behind the last left side, so cells that take turns in one loop are run one
// after the other.
#include "passes/plan/rewrite/steps.h"

#include <assert.h>
#include <stdlib.h>

enum {
    MOST_FAMILIES = 256 // Each may cost a pass over the graph.
};

typedef struct {
    int64_t rank; // Its left side's place in a concat or in what it is a slice of, if any.
    NodeId id;
} Member;

typedef struct {
    ARRAY(Member) members;
    int32_t ready;  // How many have their left sides.
    bool is_wanted; // Whether they wait for each other.
} Family;

typedef struct {
    Rewrite r;
    ARRAY(Family) families;
    int32_t *family_of; // By old id, or NONE.
    bool *is_ready;     // By old id, of a member.
} Joiner;

static int64_t *find_ranks(Arena *arena, const Graph *graph) {
    int64_t *ranks = NEW(arena, int64_t, graph->count);
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op == OP_SLICE) {
            ranks[id] = node->attributes[ATTRIBUTE_START];
        } else if (node->op == OP_RESHAPE || node->op == OP_CAST) {
            ranks[id] = ranks[node->operands[0]];
        }
    }
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        for (int i = 0; node->op == OP_CONCAT && node->operand_count >= FEWEST_STEPS &&
                        i < node->operand_count;
             i++) {
            NodeId part = graph_skip_reshapes(graph, node->operands[i]);
            ranks[part] = ranks[part] ? ranks[part] : i;
        }
    }
    return ranks;
}

static void find_families(Joiner *joiner, Arena *arena, const Graph *graph) {
    const NodeId *recalls = find_recalls(arena, graph);
    const int64_t *ranks = find_ranks(arena, graph);
    Table keys = {0};
    for (NodeId id = 0; id < graph->count; id++) {
        const Node *node = &graph->items[id];
        if (node->op != OP_MATMUL || node->type.rank != 2 || !is_worth_stacking(graph, id) ||
            !is_worth_stacking(graph, node->operands[0])) {
            continue;
        }
        int64_t key[] = {node->operands[1], node->type.sizes[0], node->type.dtype, recalls[id]};
        int32_t at = table_get(&keys, key, sizeof key);
        if (at == NONE) {
            at = joiner->families.count;
            table_set(arena, &keys, key, sizeof key, at);
            PUSH(arena, joiner->families, (Family){0});
        }
        assert(joiner->families.items);
        joiner->family_of[id] = at;
        PUSH(arena, joiner->families.items[at].members,
             (Member){ranks[graph_skip_reshapes(graph, node->operands[0])], id});
    }
}

// `reached` holds for each node the last family that it was found to depend on.
static bool are_independent(const Joiner *joiner, const Graph *graph, int32_t at,
                            int32_t *reached) {
    const Family *family = &joiner->families.items[at];
    NodeId last = family->members.items[family->members.count - 1].id;
    for (NodeId id = family->members.items[0].id; id <= last; id++) {
        const Node *node = &graph->items[id];
        bool depends = false;
        for (int i = 0; i < node->operand_count; i++) {
            depends |= reached[node->operands[i]] == at;
        }
        if (depends && joiner->family_of[id] == at) {
            return false;
        }
        reached[id] = depends || joiner->family_of[id] == at ? at : NONE;
    }
    return true;
}

static int compare_members(const void *left, const void *right) {
    const Member *a = left;
    const Member *b = right;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : a->id - b->id;
}

static void join_family(Rewrite *r, Family *family) {
    Builder *builder = &r->builder;
    Member *members = family->members.items;
    int32_t count = family->members.count;
    qsort(members, (size_t)count, sizeof *members, compare_members);
    NodeId *lefts = NEW(builder->program->scratch, NodeId, count);
    for (int32_t i = 0; i < count; i++) {
        lefts[i] = r->moved[r->old.items[members[i].id].operands[0]];
    }
    Node product = r->old.items[members->id];
    int64_t rows = product.type.sizes[0];
    builder->origin = product.origin;
    builder->maker = product.maker;
    product.type.sizes[0] *= count;
    product.operands =
        (NodeId[]){build_concat(builder, lefts, count, 0), r->moved[product.operands[1]]};
    NodeId all = build_node(builder, product);
    for (int32_t i = 0; i < count; i++) {
        r->moved[members[i].id] = build_slice(builder, all, (Range){0, i * rows, 1, rows});
    }
}

// Copies the node if it can go now, and returns whether that has completed a family.
static bool try_node(Joiner *joiner, NodeId id, bool others_wait) {
    Rewrite *r = &joiner->r;
    Node node = r->old.items[id];
    if (r->moved[id] != NONE || (others_wait && (op_is_effect(node.op) || node.is_pinned))) {
        return false;
    }
    r->operands.count = 0;
    for (int i = 0; i < node.operand_count; i++) {
        if (r->moved[node.operands[i]] == NONE) {
            return false;
        }
        PUSH(r->builder.program->arena, r->operands, r->moved[node.operands[i]]);
    }
    int32_t at = joiner->family_of[id];
    Family *family = at == NONE ? NULL : &joiner->families.items[at];
    if (!family || !family->is_wanted) {
        node.operands = r->operands.items;
        r->builder.origin = node.origin;
        r->moved[id] = build_node(&r->builder, node);
        return false;
    }
    family->ready += !joiner->is_ready[id];
    joiner->is_ready[id] = true;
    if (family->ready == family->members.count) {
        join_family(r, family);
    }
    return r->moved[id] != NONE;
}

// Keeps the program's order as far as it can. Of families that wait for each other, the first is
// given up.
static void copy_nodes(Joiner *joiner) {
    const NodeId *moved = joiner->r.moved;
    int32_t count = joiner->r.old.count;
    for (NodeId first = 0; first < count;) {
        bool has_joined = false;
        for (NodeId id = first; id < count && !has_joined; id++) {
            has_joined = try_node(joiner, id, id > first);
            first += id == first && moved[id] != NONE;
        }
        if (first < count && !has_joined) {
            joiner->families.items[joiner->family_of[first]].is_wanted = false;
        }
    }
}

bool join_products(Draft *draft) {
    Arena *scratch = draft->program->scratch;
    Graph *graph = &draft->graph;
    Joiner joiner = {.family_of = new_id_map(scratch, graph->count),
                     .is_ready = NEW(scratch, bool, graph->count)};
    find_families(&joiner, scratch, graph);
    int32_t *reached = new_id_map(scratch, graph->count);
    int32_t tried = 0;
    bool joins = false;
    for (int32_t at = 0; at < joiner.families.count && tried < MOST_FAMILIES; at++) {
        Family *family = &joiner.families.items[at];
        if (family->members.count >= FEWEST_STEPS) {
            family->is_wanted = are_independent(&joiner, graph, at, reached);
            joins |= family->is_wanted;
            tried++;
        }
    }
    if (joins) {
        joiner.r = rewrite_begin(draft->program, graph);
        copy_nodes(&joiner);
    }
    return joins;
}
