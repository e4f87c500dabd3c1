// A program has one plan for all GPUs that know its types, unless a kernel of its own uses tensor
// cores. Then newer GPUs get a plan of their own, for the instructions that came with them.
#include "codegen/gpu/plans.h"

#include "codegen/descriptions.h"
#include "codegen/gpu/attention.h"
#include "codegen/gpu/whole.h"
#include "passes/plan/planner.h"

// The least that the program's types allow.
static int least_capability(const Program *program) {
    bool has_bf16 = false;
    for (VariableId id = 0; id < program->variables.count; id++) {
        has_bf16 |= program->variables.items[id].type.dtype == DTYPE_BF16;
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        for (NodeId id = 0; id < program->regions[region].count; id++) {
            has_bf16 |= program->regions[region].items[id].type.dtype == DTYPE_BF16;
        }
    }
    return has_bf16 ? 80 : 75;
}

static bool needs_tensor_cores(const Plan *plan) {
    bool needs = false;
    for (KernelId id = 0; id < plan->kernels.count; id++) {
        needs |= uses_tensor_cores(plan->kernels.items[id]);
    }
    return needs;
}

static bool add_plan(const Program *program, const Recipe *recipe, int capability, GpuPlans *made,
                     Error *error) {
    const Plan *plan =
        plan_create(program, target_describe(TARGET_CUDA, capability, !recipe->no_fuse), error);
    made->plans[made->count] = plan;
    made->capabilities[made->count++] = capability;
    return plan;
}

bool gpu_make_plans(const Program *program, const Recipe *recipe, int most, GpuPlans *made,
                    Error *error) {
    *made = (GpuPlans){0};
    int least = least_capability(program);
    if (recipe->capability && recipe->capability < least) {
        return FAIL(error, "the program uses bf16, which needs sm_%d and not sm_%d", least,
                    recipe->capability);
    }
    if (recipe->capability) {
        return add_plan(program, recipe, recipe->capability, made, error);
    }
    if (!add_plan(program, recipe, ATTENTION_CAPABILITY, made, error)) {
        return false;
    }
    if (!needs_tensor_cores(made->plans[0])) {
        made->capabilities[0] = least;
    }
    return made->capabilities[0] == least || most == 1 ||
           add_plan(program, recipe, least, made, error);
}
