// Merges the stored nodes and the stores into groups, each of which becomes one kernel.
//
// Nodes are taken in order. One may join a group that runs over the same points if it reads that
// group's values only at its own point, or in its own row. It tries the groups that make its
// operands first, and then groups that read the same tensors. Every group is deeper than those that
// it must follow, and it deepens only while nothing follows it, so no cycle can arise.
#include "base/integer.h"
#include "passes/plan/kernel/spread.h"
#include "passes/plan/schedule/schedule.h"

#include <string.h>

enum {
    MOST_MEMBERS = 48,   // More would not fit in registers.
    MOST_SCALARS = 128,  // Which take one register each, and seldom for long.
    MOST_SIBLINGS = 4,   // Of the groups that read a tensor, how many of the latest are tried.
    MOST_WAITERS = 8,    // Of the groups that read a concat, how many follow each of its parts.
    MOST_COLUMNS = 4096, // Of a map, whose rows are shared among threads.
};

typedef struct {
    Home home;
    bool aligned, is_swept; // As for a Reader.
    bool is_large;          // Whether the tensor has an element for each point.
} Read;

// A stored node or a store, before it has a group.
typedef struct {
    NodeId id;
    Domain domain;
    bool is_serial, reads_parts;
    int64_t period, line; // As for a Group.
    ARRAY(Read) reads;
    Ids follows; // The groups that it must follow, or be in.
} Candidate;

typedef struct {
    const Storage *storage;
    Arena *arena;
    Arena *scratch;
    Groups groups;
    NodeId last_pinned;
    NodeId *gates;        // By node; see find_gates.
    GroupId *bookkeepers; // Two for each depth, which cannot pass the count of nodes.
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

// A value that crosses ranks is complete only after its wave, and a concat after all its parts.
static void add_read(Fuser *fuser, Candidate *candidate, Read read) {
    const Storage *storage = fuser->storage;
    NodeId id = node_at_home(storage, read.home);
    read.aligned &= id < 0 || !op_is_collective(storage->graph.items[id].op);
    // Two decodings of a weight are apart on purpose.
    read.is_large &= id >= 0 || !is_frozen(&storage->program->variables.items[read.home]) ||
                     storage->program->variables.items[read.home].type.dtype == DTYPE_F32;
    PUSH(fuser->arena, candidate->reads, read);
    candidate->reads_parts |= id >= 0 && storage->parts[id].count;
    // Where each step of a recurrence reads the states of all, the first reader waits for them.
    Readers readers = fuser->groups.readers[read.home];
    bool is_complete = id >= 0 && storage->parts[id].count && readers.count >= MOST_WAITERS;
    if (is_complete) {
        PUSH(fuser->arena, candidate->follows, readers.items[0].group);
    }
    for (int i = 0; id >= 0 && i < (is_complete ? 1 : storage->parts[id].count); i++) {
        PUSH(fuser->arena, candidate->reads,
             (Read){.home = home_of(storage, storage->parts[id].items[i])});
    }
}

// Writes the node out as a kernel of its own, and looks at the loads.
static void find_reads(Fuser *fuser, Candidate *candidate) {
    Domain domain = candidate->domain;
    int64_t columns = max_of(domain.columns, 1);
    Scalariser s = scalariser_begin(fuser->scratch, fuser->storage, domain.kind,
                                    domain.points / columns, columns);
    s.reads_gates = true;
    int parts = candidate->line ? fuser->storage->graph.items[candidate->id].operand_count : 0;
    for (int i = 0; i < parts; i++) {
        spread_part(&s, candidate->id, i);
    }
    if (!parts) {
        scalarise_member(&s, candidate->id);
    }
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
            add_read(fuser, candidate,
                     (Read){binding.home, aligned, is_swept, binding.elements == domain.points});
        }
        candidate->is_serial |= value.kind == VALUE_SERIAL_REDUCE;
    }
    for (int i = 0; is_whole(domain.kind) && i < s.bindings.count; i++) {
        if (s.bindings.items[i].reads) {
            add_read(fuser, candidate, (Read){.home = s.bindings.items[i].home});
        }
    }
    arena_release(fuser->scratch);
}

static Home home_behind(const Fuser *fuser, NodeId id) {
    return home_of(fuser->storage, graph_skip_reshapes(&fuser->storage->graph, id));
}

static Candidate examine(Fuser *fuser, NodeId id) {
    const Storage *storage = fuser->storage;
    const Node *node = &storage->graph.items[id];
    Candidate candidate = {id, member_domain(storage, id), .line = spread_line(storage, id)};
    candidate.domain.points /= candidate.line ? node->operand_count : 1;
    candidate.period = common_divisor(candidate.domain.points, candidate.line);
    if (node->op == OP_STORE) {
        for (int i = 0; i < node->operand_count; i++) {
            add_read(fuser, &candidate,
                     (Read){home_behind(fuser, node->operands[i]), .aligned = true});
        }
        Readers readers = fuser->groups.readers[node->variable];
        for (int i = 0; i < readers.count; i++) {
            PUSH(fuser->arena, candidate.follows, readers.items[i].group);
        }
    } else {
        find_reads(fuser, &candidate);
    }
    if (node->op != OP_STORE && fuser->gates[id] != NONE && candidate.domain.points > 1 &&
        !op_is_attention(node->op)) {
        add_read(fuser, &candidate, (Read){home_behind(fuser, fuser->gates[id]), .aligned = true});
    }
    if (node->is_pinned && fuser->last_pinned != NONE) {
        add_read(fuser, &candidate, (Read){.home = home_of(storage, fuser->last_pinned)});
    }
    // Nothing reads a variable that terms go straight to, but each must wait for the one before.
    if (storage->places[id].accumulates && fuser->groups.makers[storage->places[id].home] != NONE) {
        PUSH(fuser->arena, candidate.follows, fuser->groups.makers[storage->places[id].home]);
    }
    for (int i = 0; i < candidate.reads.count; i++) {
        GroupId maker = fuser->groups.makers[candidate.reads.items[i].home];
        if (maker != NONE) {
            PUSH(fuser->arena, candidate.follows, maker);
        }
    }
    return candidate;
}

// Which group it may join

static bool fits_domain(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    const Group *group = &fuser->groups.all[id];
    Domain domain = candidate->domain;
    if (group->members.count >= (domain.points == 1 ? MOST_SCALARS : MOST_MEMBERS) ||
        domain.kind == KERNEL_PRODUCT || domain.kind == KERNEL_SCATTER) {
        return false;
    }
    bool same_points = domain.points == group->domain.points;
    bool is_plain = domain.kind == KERNEL_MAP && !candidate->is_serial;
    switch (group->domain.kind) {
    case KERNEL_MAP:
        return same_points && !(domain.kind == KERNEL_ROW && group->has_serial);
    case KERNEL_ROW:
        return is_plain
                   ? same_points || domain.points * group->domain.columns == group->domain.points
                   : same_points && domain.columns == group->domain.columns;
    case KERNEL_PRODUCT:
        return same_points && is_plain;
    case KERNEL_WHOLE:
        return same_points && is_plain && group->domain.has_map;
    case KERNEL_SCATTER:
    case KERNEL_LIBRARY:
        break;
    }
    return false;
}

// Whether each row would lie within one line of every concat that the group spreads.
static bool fits_lines(const Candidate *candidate, const Group *group) {
    if (group->domain.kind == KERNEL_MAP) {
        return candidate->domain.kind != KERNEL_ROW || group->line % candidate->domain.columns == 0;
    }
    return !candidate->line ||
           (!is_whole(group->domain.kind) && candidate->domain.points == group->domain.points &&
            candidate->line % group->domain.columns == 0);
}

// No point may depend on another: neither read its values, nor overwrite what it has yet to read.
static bool keeps_points_apart(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    for (int i = 0; i < candidate->reads.count; i++) {
        Read read = candidate->reads.items[i];
        if (fuser->groups.makers[read.home] == id && !read.aligned) {
            return false;
        }
    }
    const Node *node = &fuser->storage->graph.items[candidate->id];
    Readers readers = node->op == OP_STORE ? fuser->groups.readers[node->variable] : (Readers){0};
    for (int i = 0; i < readers.count; i++) {
        if (readers.items[i].group == id && !readers.items[i].aligned) {
            return false;
        }
    }
    return true;
}

// The least depth at which the candidate can be in this group, or with NONE in a new one.
static int32_t least_depth(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    int64_t depth = 0;
    for (int i = 0; i < candidate->follows.count; i++) {
        GroupId other = candidate->follows.items[i];
        depth = other == id ? depth : max_of(depth, fuser->groups.all[other].depth + 1);
    }
    return (int32_t)depth;
}

static bool may_join(const Fuser *fuser, const Candidate *candidate, GroupId id) {
    if (id == NONE || !fits_domain(fuser, candidate, id) ||
        !fits_lines(candidate, &fuser->groups.all[id]) ||
        !keeps_points_apart(fuser, candidate, id)) {
        return false;
    }
    // A scalar saves no traffic, and is not worth holding a group back for.
    bool may_rise = !fuser->groups.all[id].is_followed && candidate->domain.points > 1;
    return may_rise || least_depth(fuser, candidate, id) <= fuser->groups.all[id].depth;
}

static GroupId find_maker(const Fuser *fuser, const Candidate *candidate) {
    GroupId best = NONE;
    for (int i = 0; i < candidate->reads.count; i++) {
        GroupId id = fuser->groups.makers[candidate->reads.items[i].home];
        if (id != best && may_join(fuser, candidate, id) &&
            (best == NONE || fuser->groups.all[id].depth > fuser->groups.all[best].depth)) {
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
           fuser->groups.all[reader.group].depth == least_depth(fuser, candidate, NONE);
}

// Where the latest group of its depth is noted that is like it: of scalars, or of one row that sums
// up a concat of them. NULL for any other candidate.
static GroupId *find_bookkeeper(const Fuser *fuser, const Candidate *candidate) {
    Domain domain = candidate->domain;
    bool is_row =
        domain.kind == KERNEL_ROW && domain.points == domain.columns && candidate->reads_parts;
    return is_row || (domain.kind == KERNEL_MAP && domain.points == 1)
               ? &fuser->bookkeepers[2 * least_depth(fuser, candidate, NONE) + is_row]
               : NULL;
}

static GroupId find_sibling(const Fuser *fuser, const Candidate *candidate) {
    const GroupId *bookkeeper = find_bookkeeper(fuser, candidate);
    if (bookkeeper) {
        return may_join(fuser, candidate, *bookkeeper) ? *bookkeeper : NONE;
    }
    for (int i = 0; i < candidate->reads.count; i++) {
        Read read = candidate->reads.items[i];
        bool reads_all = read.is_swept || (read.aligned && read.is_large);
        Readers readers = reads_all ? fuser->groups.readers[read.home] : (Readers){0};
        for (int j = readers.count - 1; j >= max_of(0, readers.count - MOST_SIBLINGS); j--) {
            if (is_sibling(fuser, candidate, read, readers.items[j]) &&
                may_join(fuser, candidate, readers.items[j].group)) {
                return readers.items[j].group;
            }
        }
    }
    return NONE;
}

// Maps over slices of one temporary, as the gates of a recurrent cell are, share a kernel if that
// holds neither back. Then what combines them can join it too.
static GroupId find_neighbour(const Fuser *fuser, const Candidate *candidate) {
    const Storage *storage = fuser->storage;
    int32_t depth = least_depth(fuser, candidate, NONE);
    for (int i = 0; i < candidate->reads.count && !candidate->is_serial; i++) {
        Home home = candidate->reads.items[i].home;
        NodeId id = node_at_home(storage, home);
        Readers readers = fuser->groups.readers[home];
        if (id < 0 || !readers.count || candidate->domain.kind != KERNEL_MAP ||
            type_elements(storage->graph.items[id].type) <= candidate->domain.points) {
            continue;
        }
        GroupId last = readers.items[readers.count - 1].group;
        const Group *group = &fuser->groups.all[last];
        if (group->depth == depth && group->domain.kind == KERNEL_MAP && !group->has_serial &&
            group->period == candidate->period && may_join(fuser, candidate, last)) {
            return last;
        }
    }
    return NONE;
}

// Whole ops that share a call read the same tensors, so joining never deepens the group.
static GroupId find_call(const Fuser *fuser, const Candidate *candidate) {
    const Graph *graph = &fuser->storage->graph;
    const Node *node = &graph->items[candidate->id];
    const Taker *taker = taker_of(fuser->storage->target, graph, node);
    Readers readers = fuser->groups.readers[candidate->reads.items[0].home];
    for (int i = readers.count - 1; taker->joins && i >= 0; i--) {
        const Node *other =
            &graph->items[fuser->groups.all[readers.items[i].group].members.items[0]];
        if (other->operand_count == node->operand_count &&
            !memcmp(other->operands, node->operands,
                    (size_t)node->operand_count * sizeof(NodeId)) &&
            taker->joins(graph, other, node)) {
            return readers.items[i].group;
        }
    }
    return NONE;
}

static GroupId find_group(const Fuser *fuser, const Candidate *candidate) {
    if (is_whole(candidate->domain.kind)) {
        return candidate->domain.has_map ? NONE : find_call(fuser, candidate);
    }
    if (!(fuser->storage->target->prefers & PREFERS_FUSION)) {
        // Even so, an op may write its result straight to a variable.
        const Node *node = &fuser->storage->graph.items[candidate->id];
        GroupId maker = node->op == OP_STORE
                            ? fuser->groups.makers[home_behind(fuser, node->operands[0])]
                            : NONE;
        return may_join(fuser, candidate, maker) ? maker : NONE;
    }
    GroupId group = find_maker(fuser, candidate);
    group = group == NONE ? find_sibling(fuser, candidate) : group;
    return group == NONE ? find_neighbour(fuser, candidate) : group;
}

// Joining it

static GroupId start_group(Fuser *fuser, const Candidate *candidate) {
    GroupId id = fuser->groups.count++;
    fuser->groups.all[id].domain = candidate->domain;
    fuser->groups.all[id].period = candidate->domain.points;
    GroupId *bookkeeper = find_bookkeeper(fuser, candidate);
    if (bookkeeper) {
        *bookkeeper = id;
    }
    return id;
}

static void note_read(Fuser *fuser, Read read, GroupId id) {
    Readers *readers = &fuser->groups.readers[read.home];
    if (readers->count && readers->items[readers->count - 1].group == id) {
        readers->items[readers->count - 1].aligned &= read.aligned;
    } else {
        PUSH(fuser->arena, *readers, (Reader){id, read.aligned, read.is_swept});
    }
    if (fuser->groups.makers[read.home] != NONE && fuser->groups.makers[read.home] != id) {
        fuser->groups.escapes[node_at_home(fuser->storage, read.home)] = true;
    }
}

static void join(Fuser *fuser, const Candidate *candidate, GroupId id) {
    Group *group = &fuser->groups.all[id];
    PUSH(fuser->arena, group->members, candidate->id);
    group->depth = (int32_t)max_of(group->depth, least_depth(fuser, candidate, id));
    if (candidate->domain.kind == KERNEL_ROW) {
        group->domain.kind = KERNEL_ROW;
        group->domain.columns = candidate->domain.columns;
    }
    group->has_serial |= candidate->is_serial;
    group->period = common_divisor(group->period, candidate->period);
    group->line = common_divisor(group->line, candidate->line);
    for (int i = 0; i < candidate->follows.count; i++) {
        if (candidate->follows.items[i] != id) {
            fuser->groups.all[candidate->follows.items[i]].is_followed = true;
            PUSH(fuser->arena, group->follows, candidate->follows.items[i]);
        }
    }
    for (int i = 0; i < candidate->reads.count; i++) {
        note_read(fuser, candidate->reads.items[i], id);
    }
    if (fuser->storage->stored[candidate->id]) {
        fuser->groups.makers[home_of(fuser->storage, candidate->id)] = id;
    }
    Home home = fuser->storage->places[candidate->id].home;
    if (node_at_home(fuser->storage, home) < 0) {
        fuser->groups.makers[home] = id;
    }
    if (fuser->storage->graph.items[candidate->id].is_pinned) {
        fuser->groups.escapes[candidate->id] = true; // Even if this rank has no use for it.
        fuser->last_pinned = candidate->id;
    }
}

Groups fuse(const Storage *storage) {
    Arena *arena = storage->program->arena;
    const Graph *graph = &storage->graph;
    int32_t homes = storage->program->variables.count + graph->count;
    Fuser fuser = {
        .storage = storage,
        .arena = arena,
        .scratch = arena_child(arena),
        .groups = {.storage = storage,
                   .makers = new_id_map(arena, homes),
                   .readers = NEW(arena, Readers, homes),
                   .all = NEW(arena, Group, graph->count),
                   .escapes = NEW(arena, bool, graph->count),
                   .overwrites = new_id_map(arena, graph->count)},
        .last_pinned = NONE,
        .gates = find_gates(arena, graph),
        .bookkeepers = new_id_map(arena, 2 * ((int64_t)graph->count + 1)),
    };
    // Stores go last, when all readers of their variables are known.
    for (int stores = 0; stores <= 1; stores++) {
        for (NodeId id = 0; id < graph->count; id++) {
            if ((stores ? graph->items[id].op == OP_STORE : storage->stored[id]) &&
                !storage->absorbed[id]) {
                Candidate candidate = examine(&fuser, id);
                GroupId group = find_group(&fuser, &candidate);
                join(&fuser, &candidate, group == NONE ? start_group(&fuser, &candidate) : group);
            }
        }
    }
    for (GroupId id = 0; id < fuser.groups.count; id++) {
        int64_t period = fuser.groups.all[id].period;
        if (fuser.groups.all[id].domain.kind == KERNEL_MAP) {
            fuser.groups.all[id].domain.columns =
                period > MOST_COLUMNS ? choose_chunk(period, MOST_COLUMNS) : period;
        }
    }
    return fuser.groups;
}
