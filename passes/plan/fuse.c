// Merges the stored nodes and the stores into groups, each of which becomes one kernel.
//
// Nodes are taken in order. One may join a group that runs over the same points if it reads that
// group's values only at its own point, or in its own row. It tries the groups that make its
// operands first, and then groups that read the same tensors. Every group has a level above those
// of the groups that it must follow, and a level rises only while nothing follows the group, so no
// cycle can arise. Groups of one level are independent, and make a wave.
#include "base/integer.h"
#include "passes/plan/scalarise.h"
#include "passes/plan/whole_attention.h"

enum {
    MOST_MEMBERS = 48,   // More would not fit in registers.
    MOST_SCALARS = 128,  // Which take one register each, and seldom for long.
    MOST_SIBLINGS = 4,   // Of the groups that read a tensor, how many of the latest are tried.
    MOST_COLUMNS = 4096, // Of a map, whose rows are shared among threads.
};

typedef int32_t GroupId;

typedef struct {
    Home home;
    bool aligned;  // Whether each point reads only the element of that point, or of its row.
    bool is_swept; // Whether the points reduce the tensor's columns, and so read it all once.
    bool is_large; // Whether the tensor has an element for each point.
} Read;

// A stored node or a store, before it has a group.
typedef struct {
    NodeId id;
    Group domain;
    bool is_serial;
    int64_t period; // A row of a divisor of this length is free of divisions.
    ARRAY(Read) reads;
    Ids follows; // The groups that it must follow, or be in.
} Candidate;

typedef struct {
    GroupId group;
    bool aligned, is_swept;
} Reader;

typedef ARRAY(Reader) Readers;

// What matters of a group only while it grows.
typedef struct {
    bool is_followed, has_serial;
    int64_t period;
} Growth;

typedef struct {
    const Fusion *fusion;
    Arena *arena;
    Arena *scratch;
    Groups groups;
    Growth *growth;         // By group.
    GroupId *makers;        // By Home.
    Readers *readers;       // By Home.
    NodeId *gates;          // By node; see find_gates.
    GroupId *scalar_groups; // By level, which cannot pass the count of nodes.
} Fuser;

// The work that leads up to a conditional store waits for the condition, if that is known first.
// Otherwise an update would join the sweep that computes its own verdict, and need buffers to wait
// in. For a scalar that buffer costs nothing.
static NodeId *find_gates(Arena *arena, const Graph *graph) {
    NodeId *gates = new_id_map(arena, graph->count);
    for (NodeId id = graph->count - 1; id >= 0; id--) {
        const Node *node = &graph->items[id];
        if (node->op == OP_STORE && node->operand_count == 2 &&
            type_elements(graph->items[node->operands[0]].type) > 1) {
            gates[id] = graph_skip_reshapes(graph, node->operands[1]);
        }
        for (int i = 0; i < node->operand_count && gates[id] != NONE; i++) {
            NodeId operand = node->operands[i];
            if (operand > gates[id]) {
                gates[operand] = (NodeId)max_of(gates[operand], gates[id]);
            }
        }
    }
    return gates;
}

// What a node reads

// Narrows `period` to the divisors that an index applies to the point itself.
static int64_t narrow_period(const Indices *indices, IndexId id, int64_t period) {
    const Index *index = index_at(indices, id);
    for (int i = 0; i < index->term_count; i++) {
        Term term = index->terms[i];
        if (term.kind == TERM_LOOP || term.kind == TERM_VALUE) {
            continue;
        }
        int64_t stride;
        if (term.kind != TERM_GUARDED && index_stride(indices, term.operand, LOOP_ROW, &stride) &&
            stride) {
            period = common_divisor(period, term.size);
        }
        period = narrow_period(indices, term.operand, period);
    }
    return period;
}

// Writes the node out as a kernel of its own, and looks at the loads.
static void find_reads(Fuser *fuser, Candidate *candidate) {
    Group domain = candidate->domain;
    int64_t columns = max_of(domain.columns, 1);
    Scalariser s = scalariser_begin(fuser->scratch, fuser->fusion, domain.kind,
                                    domain.points / columns, columns);
    s.reads_gates = true;
    scalarise_member(&s, candidate->id);
    Indices *indices = &s.kernel->indices;
    IndexId point = scalariser_point(&s);
    bool is_pointwise = domain.kind == KERNEL_MAP || domain.kind == KERNEL_ROW;
    for (ValueId id = 0; id < s.kernel->values.count; id++) {
        Value value = s.kernel->values.items[id];
        if (value.kind == VALUE_LOAD || value.kind == VALUE_INDEX) {
            candidate->period = narrow_period(indices, value.index, candidate->period);
        }
        if (value.kind == VALUE_LOAD) {
            Binding binding = s.bindings.items[value.slot];
            bool aligned =
                is_pointwise && domain.points % binding.elements == 0 &&
                value.index == index_quotient(indices, point, domain.points / binding.elements);
            bool is_swept = domain.kind == KERNEL_MAP && (value.depends & ON_SERIAL) &&
                            binding.elements == domain.points * s.extents[LOOP_SERIAL];
            PUSH(fuser->arena, candidate->reads,
                 (Read){binding.home, aligned, is_swept, binding.elements == domain.points});
        }
        candidate->is_serial |= value.kind == VALUE_SERIAL_REDUCE;
    }
    for (int i = 0; domain.kind == KERNEL_ATTENTION && i < s.bindings.count; i++) {
        if (s.bindings.items[i].reads) {
            PUSH(fuser->arena, candidate->reads, (Read){.home = s.bindings.items[i].home});
        }
    }
    arena_release(fuser->scratch);
}

static Home home_behind(const Fuser *fuser, NodeId id) {
    return home_of(fuser->fusion, graph_skip_reshapes(&fuser->fusion->graph, id));
}

static void add_read(Fuser *fuser, Candidate *candidate, NodeId id) {
    PUSH(fuser->arena, candidate->reads, (Read){.home = home_behind(fuser, id), .aligned = true});
}

// Such a value is complete only after its wave.
static bool crosses_ranks(const Fusion *fusion, Home home) {
    NodeId id = home - fusion->program->variables.count;
    return id >= 0 && op_is_collective(fusion->graph.items[id].op);
}

static Candidate examine(Fuser *fuser, NodeId id) {
    const Fusion *fusion = fuser->fusion;
    const Node *node = &fusion->graph.items[id];
    Candidate candidate = {.id = id, .domain = member_domain(fusion, id)};
    candidate.period = candidate.domain.points;
    if (node->op == OP_STORE || is_stack(fusion, id)) {
        for (int i = 0; i < node->operand_count; i++) {
            add_read(fuser, &candidate, node->operands[i]);
        }
        Readers readers = node->op == OP_STORE ? fuser->readers[node->variable] : (Readers){0};
        for (int i = 0; i < readers.count; i++) {
            PUSH(fuser->arena, candidate.follows, readers.items[i].group);
        }
    } else if (node->op == OP_MATMUL && fusion->options.library_gemms) {
        Gemm gemm = describe_gemm(fusion, id);
        PUSH(fuser->arena, candidate.reads, (Read){.home = gemm.left.buffer});
        PUSH(fuser->arena, candidate.reads, (Read){.home = gemm.right.buffer});
        if (gemm.bias != NONE) {
            PUSH(fuser->arena, candidate.reads, (Read){.home = gemm.bias});
        }
    } else {
        find_reads(fuser, &candidate);
    }
    if (node->op != OP_STORE && fuser->gates[id] != NONE && candidate.domain.points > 1 &&
        !op_is_attention(node->op)) {
        add_read(fuser, &candidate, fuser->gates[id]);
    }
    if (fusion->goes_into[id] != NONE && fuser->makers[fusion->goes_into[id]] != NONE) {
        PUSH(fuser->arena, candidate.follows, fuser->makers[fusion->goes_into[id]]);
    }
    for (int i = 0; i < candidate.reads.count; i++) {
        Read *read = &candidate.reads.items[i];
        read->aligned &= !crosses_ranks(fusion, read->home);
        GroupId maker = fuser->makers[read->home];
        if (maker != NONE) {
            PUSH(fuser->arena, candidate.follows, maker);
        }
    }
    return candidate;
}

// Which group it may join

static bool fits_domain(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    const Group *group = &fuser->groups.all[id];
    Group domain = candidate->domain;
    if (is_stack(fuser->fusion, candidate->id) ||
        is_stack(fuser->fusion, group->members.items[0]) ||
        group->members.count >= (domain.points == 1 ? MOST_SCALARS : MOST_MEMBERS) ||
        domain.kind == KERNEL_PRODUCT || domain.kind == KERNEL_SCATTER) {
        return false;
    }
    bool same_points = domain.points == group->points;
    bool is_plain = domain.kind == KERNEL_MAP && !candidate->is_serial;
    switch (group->kind) {
    case KERNEL_MAP:
        return same_points && !(domain.kind == KERNEL_ROW && fuser->growth[id].has_serial);
    case KERNEL_ROW:
        return is_plain ? same_points || domain.points * group->columns == group->points
                        : same_points && domain.columns == group->columns;
    case KERNEL_PRODUCT:
        return same_points && is_plain && !fuser->fusion->options.library_gemms;
    case KERNEL_SCATTER:
    case KERNEL_ATTENTION:
        break;
    }
    return false;
}

// No point may depend on another: neither read its values, nor overwrite what it has yet to read.
static bool keeps_points_apart(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    for (int i = 0; i < candidate->reads.count; i++) {
        Read read = candidate->reads.items[i];
        if (fuser->makers[read.home] == id && !read.aligned) {
            return false;
        }
    }
    const Node *node = &fuser->fusion->graph.items[candidate->id];
    Readers readers = node->op == OP_STORE ? fuser->readers[node->variable] : (Readers){0};
    for (int i = 0; i < readers.count; i++) {
        if (readers.items[i].group == id && !readers.items[i].aligned) {
            return false;
        }
    }
    return true;
}

// The least level at which the candidate can be in this group, or with NONE in a new one.
static int32_t least_level(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    int64_t level = 0;
    for (int i = 0; i < candidate->follows.count; i++) {
        GroupId other = candidate->follows.items[i];
        level = other == id ? level : max_of(level, fuser->groups.all[other].level + 1);
    }
    return (int32_t)level;
}

static bool may_join(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    if (id == NONE || !fits_domain(fuser, candidate, id) ||
        !keeps_points_apart(fuser, candidate, id)) {
        return false;
    }
    // A scalar saves no traffic, and is not worth holding a group back for.
    bool may_rise = !fuser->growth[id].is_followed && candidate->domain.points > 1;
    return may_rise || least_level(fuser, candidate, id) <= fuser->groups.all[id].level;
}

static GroupId find_maker(const Fuser *fuser, const Candidate *candidate) {
    GroupId best = NONE;
    for (int i = 0; i < candidate->reads.count; i++) {
        GroupId id = fuser->makers[candidate->reads.items[i].home];
        if (id != best && may_join(fuser, candidate, id) &&
            (best == NONE || fuser->groups.all[id].level > fuser->groups.all[best].level)) {
            best = id;
        }
    }
    return best;
}

static bool is_sibling(const Fuser *fuser, const Candidate *candidate, Read read, Reader reader) {
    if (!read.is_swept) {
        return reader.aligned;
    }
    // Column reductions share a loop, which is not worth holding either of them back for.
    return reader.is_swept &&
           fuser->groups.all[reader.group].level == least_level(fuser, candidate, NONE);
}

static GroupId find_sibling(const Fuser *fuser, const Candidate *candidate) {
    if (candidate->domain.points == 1) {
        GroupId id = fuser->scalar_groups[least_level(fuser, candidate, NONE)];
        return may_join(fuser, candidate, id) ? id : NONE;
    }
    for (int i = 0; i < candidate->reads.count; i++) {
        Read read = candidate->reads.items[i];
        bool is_whole = read.is_swept || (read.aligned && read.is_large);
        Readers readers = is_whole ? fuser->readers[read.home] : (Readers){0};
        for (int j = readers.count - 1; j >= max_of(0, readers.count - MOST_SIBLINGS); j--) {
            if (is_sibling(fuser, candidate, read, readers.items[j]) &&
                may_join(fuser, candidate, readers.items[j].group)) {
                return readers.items[j].group;
            }
        }
    }
    return NONE;
}

// The ops of one attention read the same tensors, so joining never raises the group's level.
static GroupId find_attention(const Fuser *fuser, const Candidate *candidate) {
    Readers readers = fuser->readers[candidate->reads.items[0].home];
    for (int i = readers.count - 1; i >= 0; i--) {
        GroupId id = readers.items[i].group;
        NodeId member = fuser->groups.all[id].members.items[0];
        if (attention_shares_kernel(fuser->fusion, member, candidate->id)) {
            return id;
        }
    }
    return NONE;
}

static GroupId find_group(const Fuser *fuser, const Candidate *candidate) {
    if (candidate->domain.kind == KERNEL_ATTENTION) {
        return find_attention(fuser, candidate);
    }
    if (!fuser->fusion->options.fuse) {
        // Even so, an op may write its result straight to a variable.
        const Node *node = &fuser->fusion->graph.items[candidate->id];
        GroupId maker =
            node->op == OP_STORE ? fuser->makers[home_behind(fuser, node->operands[0])] : NONE;
        return may_join(fuser, candidate, maker) ? maker : NONE;
    }
    GroupId maker = find_maker(fuser, candidate);
    return maker == NONE ? find_sibling(fuser, candidate) : maker;
}

// Joining it

static GroupId start_group(Fuser *fuser, const Candidate *candidate) {
    GroupId id = fuser->groups.count++;
    Group group = candidate->domain;
    group.level = fuser->fusion->options.fuse ? 0 : id; // Unfused, it keeps the program's order.
    fuser->groups.all[id] = group;
    fuser->growth[id] = (Growth){.period = group.points};
    if (fuser->fusion->options.fuse && group.points == 1 && group.kind == KERNEL_MAP) {
        fuser->scalar_groups[least_level(fuser, candidate, NONE)] = id;
    }
    return id;
}

static void note_read(Fuser *fuser, Read read, GroupId id) {
    Readers *readers = &fuser->readers[read.home];
    if (readers->count && readers->items[readers->count - 1].group == id) {
        readers->items[readers->count - 1].aligned &= read.aligned;
    } else {
        PUSH(fuser->arena, *readers, (Reader){id, read.aligned, read.is_swept});
    }
    if (fuser->makers[read.home] != NONE && fuser->makers[read.home] != id) {
        fuser->groups.escapes[read.home - fuser->fusion->program->variables.count] = true;
    }
}

static void join(Fuser *fuser, const Candidate *candidate, GroupId id) {
    Group *group = &fuser->groups.all[id];
    PUSH(fuser->arena, group->members, candidate->id);
    // A stack is complete as soon as its last element is.
    int32_t level = least_level(fuser, candidate, id) - is_stack(fuser->fusion, candidate->id);
    group->level = (int32_t)max_of(group->level, level);
    if (candidate->domain.kind == KERNEL_ROW) {
        group->kind = KERNEL_ROW;
        group->columns = candidate->domain.columns;
    }
    Growth *growth = &fuser->growth[id];
    growth->has_serial |= candidate->is_serial;
    growth->period = common_divisor(growth->period, candidate->period);
    for (int i = 0; i < candidate->follows.count; i++) {
        if (candidate->follows.items[i] != id) {
            fuser->growth[candidate->follows.items[i]].is_followed = true;
            PUSH(fuser->arena, group->follows, candidate->follows.items[i]);
        }
    }
    for (int i = 0; i < candidate->reads.count; i++) {
        note_read(fuser, candidate->reads.items[i], id);
    }
    if (fuser->fusion->stored[candidate->id]) {
        fuser->makers[home_of(fuser->fusion, candidate->id)] = id;
    }
    // Nothing reads such a variable, but its next term must wait for this one.
    if (fuser->fusion->goes_into[candidate->id] != NONE) {
        fuser->makers[fuser->fusion->goes_into[candidate->id]] = id;
    }
}

// Writing in place

// The group that reads a node after all others, if it reads only each point's own element.
static GroupId find_last_reader(const Fuser *fuser, NodeId id) {
    const Group *groups = fuser->groups.all;
    Readers readers = fuser->readers[home_of(fuser->fusion, id)];
    GroupId last = NONE;
    for (int i = 0; i < readers.count; i++) {
        GroupId other = readers.items[i].group;
        last = last == NONE || groups[other].level > groups[last].level ? other : last;
    }
    for (int i = 0; i < readers.count; i++) {
        Reader reader = readers.items[i];
        if (reader.group == last ? !reader.aligned
                                 : groups[reader.group].level == groups[last].level) {
            return NONE;
        }
    }
    return last;
}

static bool has_own_buffer(const Fuser *fuser, NodeId id) {
    const Fusion *fusion = fuser->fusion;
    return fuser->groups.escapes[id] && !fusion->stackings[id].is_stacked && !is_stack(fusion, id);
}

// Gives a node's buffer to a result of its last reader: a cross-entropy's gradient overwrites the
// logits.
static void pass_buffer_on(Fuser *fuser, NodeId id) {
    const Node *nodes = fuser->fusion->graph.items;
    GroupId last = has_own_buffer(fuser, id) ? find_last_reader(fuser, id) : NONE;
    if (last == NONE) {
        return;
    }
    const Group *group = &fuser->groups.all[last];
    if ((group->kind != KERNEL_MAP && group->kind != KERNEL_ROW) || group->points == 1 ||
        group->points != type_elements(nodes[id].type)) {
        return;
    }
    for (int i = 0; i < group->members.count; i++) {
        NodeId member = group->members.items[i];
        if (has_own_buffer(fuser, member) && fuser->groups.overwrites[member] == NONE &&
            nodes[member].type.dtype == nodes[id].type.dtype &&
            type_elements(nodes[member].type) == group->points) {
            fuser->groups.overwrites[member] = id;
            return;
        }
    }
}

Groups fuse(const Fusion *fusion) {
    Arena *arena = fusion->program->arena;
    const Graph *graph = &fusion->graph;
    int32_t homes = fusion->program->variables.count + graph->count;
    Fuser fuser = {
        .fusion = fusion,
        .arena = arena,
        .scratch = arena_child(arena),
        .groups = {.all = NEW(arena, Group, graph->count),
                   .escapes = NEW(arena, bool, graph->count),
                   .overwrites = new_id_map(arena, graph->count)},
        .growth = NEW(arena, Growth, graph->count),
        .makers = new_id_map(arena, homes),
        .readers = NEW(arena, Readers, homes),
        .gates = find_gates(arena, graph),
        .scalar_groups = new_id_map(arena, graph->count + 1),
    };
    // Stores go last, when all readers of their variables are known.
    for (int stores = 0; stores <= 1; stores++) {
        for (NodeId id = 0; id < graph->count; id++) {
            if (stores ? graph->items[id].op == OP_STORE && !fusion->absorbed[id]
                       : fusion->stored[id]) {
                Candidate candidate = examine(&fuser, id);
                GroupId group = find_group(&fuser, &candidate);
                join(&fuser, &candidate, group == NONE ? start_group(&fuser, &candidate) : group);
            }
        }
    }
    for (GroupId id = 0; id < fuser.groups.count; id++) {
        int64_t period = fuser.growth[id].period;
        if (fuser.groups.all[id].kind == KERNEL_MAP) {
            fuser.groups.all[id].columns =
                period > MOST_COLUMNS ? choose_chunk(period, MOST_COLUMNS) : period;
        }
    }
    if (is_fused_for_gpu(fusion->options)) {
        share_launches(fusion, &fuser.groups);
        for (NodeId id = 0; id < graph->count; id++) {
            pass_buffer_on(&fuser, id);
        }
    }
    return fuser.groups;
}
