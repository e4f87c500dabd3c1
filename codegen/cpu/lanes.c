// A function such as exp is one long chain of dependent instructions, and a core does not look far
// enough ahead to overlap many turns of a loop that has one. Two vectors at once make two chains.
#include "codegen/cpu/lanes.h"

int cpu_point_lanes(const Kernel *kernel, const X86 *x86) {
    int wide = 2 * x86->lanes;
    bool has_chain = false;
    for (ValueId id = 0; id < kernel->values.count; id++) {
        const Value *value = &kernel->values.items[id];
        has_chain |= value->kind == VALUE_APPLY && (value->depends & ON_COLUMN) &&
                     op_info(value->op)->form == FORM_FUNCTION && value->op != OP_FLOOR &&
                     value->op != OP_BINADE;
        int64_t stride = 0;
        if (value->kind == VALUE_LOAD && (value->depends & ON_COLUMN) &&
            !(index_stride(&kernel->indices, value->index, LOOP_COLUMN, &stride) && stride == 1)) {
            return x86->lanes;
        }
    }
    return has_chain && kernel->columns >= wide ? wide : x86->lanes;
}
