// The sides of all `where`s form a tree. A value belongs to the innermost side that has all its
// users.
#include "codegen/cpu/choices.h"

#include "base/integer.h"

enum {
    FEWEST_SKIPPED = 4 // Vector operations that are worth a branch.
};

// Twice the id of a `where`, plus 0 or 1. So an outer side has a larger number.
typedef int32_t Side;

enum {
    OUTSIDE = INT32_MAX
};

static Side common_side(const Side *sides, Side a, Side b) {
    while (a != b && a != NONE) {
        if (a < b) {
            a = sides[a / 2];
        } else {
            b = sides[b / 2];
        }
    }
    return b;
}

static const Side *find_sides(const Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    Side *sides = new_id_map(emitter->arena, kernel->values.count);
    // These must be computed before the first write, which may change what they read.
    for (int32_t i = 0; i < kernel->writes.count; i++) {
        const Write *write = &kernel->writes.items[i];
        sides[write->value] = OUTSIDE;
        sides[write->condition == NONE ? write->value : write->condition] = OUTSIDE;
    }
    for (ValueId id = kernel->values.count - 1; id >= 0; id--) {
        const Value *value = &kernel->values.items[id];
        bool reduces = value->kind == VALUE_ROW_REDUCE || value->kind == VALUE_SERIAL_REDUCE;
        bool chooses = value->kind == VALUE_APPLY && value->op == OP_WHERE;
        sides[id] = reduces || sides[id] == NONE ? OUTSIDE : sides[id];
        Ids inputs = emitter->notes[id].inputs;
        for (int32_t i = 0; i < inputs.count; i++) {
            Side side = chooses && i > 0 ? 2 * id + i - 1 : sides[id];
            sides[inputs.items[i]] = common_side(sides, sides[inputs.items[i]], side);
        }
    }
    return sides;
}

// What a `where` has on its two sides.
typedef struct {
    int64_t cost;
    bool has_guard;
} Work;

void note_choices(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    const Side *sides = find_sides(emitter);
    Work *works = NEW(emitter->arena, Work, kernel->values.count);
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        Work own = works[id];
        emitter->notes[id].branches = own.has_guard && own.cost >= FEWEST_SKIPPED;
        if (sides[id] != OUTSIDE) {
            Work *outer = &works[sides[id] / 2];
            outer->cost += own.cost + !!(value->depends & ON_COLUMN);
            outer->has_guard |=
                own.has_guard || (value->kind == VALUE_LOAD && value->operand_count);
        }
    }
    for (ValueId id = kernel->values.count - 1; id >= 0; id--) {
        ValueId where = sides[id] == OUTSIDE ? NONE : sides[id] / 2;
        bool is_choice = where == NONE || emitter->notes[where].branches;
        emitter->notes[id].choice = is_choice ? where : emitter->notes[where].choice;
    }
}
