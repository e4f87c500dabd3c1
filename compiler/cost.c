#include "compiler/cost.h"

#include "base/scalar.h"

#include <string.h>

typedef struct {
    // Of one rank alone. On the CPU, kernels that run side by side count as one launch.
    int64_t launches;
    int64_t bytes_moved;
} ListCost;

static ListCost list_cost(const TargetView *target, ListKind kind) {
    StepList list = target->header->lists[kind];
    ListCost cost = {.bytes_moved = list.bytes_moved};
    for (uint32_t i = 0; i < list.count; i++) {
        const StepLaunch *launch = &target->launches.items[list.first + i];
        bool is_shared = target->header->kind == TARGET_CPU && launch->with_previous;
        cost.launches += launch->kind != LAUNCH_COLLECTIVE && !is_shared;
    }
    return cost;
}

// Around a ring, a sum that all ranks get passes each of them twice, and any other collective once.
static double count_sent(const TargetView *target, ListKind kind) {
    StepList list = target->header->lists[kind];
    double bytes = 0;
    for (uint32_t i = 0; i < list.count; i++) {
        const StepLaunch *launch = &target->launches.items[list.first + i];
        if (launch->kind != LAUNCH_COLLECTIVE) {
            continue;
        }
        const StepCollective *sent = &target->collectives.items[launch->index];
        int passes = sent->kind == COLLECTIVE_SUM || sent->kind == COLLECTIVE_MAX ? 2 : 1;
        if (!sent->is_bucket || kind == LIST_SUM) {
            bytes += (double)(sent->count * dtype_size((DType)sent->dtype) * passes);
        }
    }
    return bytes;
}

int64_t bytes_sent_per_window(const StepFile *step) {
    const TargetView *target = step->targets;
    double bytes = (double)step->program->accumulate * count_sent(target, LIST_FIRST) +
                   count_sent(target, LIST_SUM) + count_sent(target, LIST_COMBINE) +
                   count_sent(target, LIST_CLOSE) + count_sent(target, LIST_GATHER);
    return scalar_from_double(bytes, DTYPE_I64).integer;
}

static json_t *pair_to_json(json_int_t micro, json_int_t update) {
    return json_pack("{sI sI}", "micro", micro, "update", update);
}

json_t *cost_to_json(const TargetView *target) {
    ListCost micro =
        list_cost(target, target->header->lists[LIST_NEXT].count ? LIST_NEXT : LIST_FIRST);
    ListCost update = list_cost(target, LIST_CLOSE);
    ListCost rest = list_cost(target, LIST_GATHER);
    update.launches += rest.launches;
    update.bytes_moved += rest.bytes_moved;
    return json_pack("{sI so so}", "memory_bytes", (json_int_t)target->header->memory_bytes,
                     "launches", pair_to_json(micro.launches, update.launches), "bytes_moved",
                     pair_to_json(micro.bytes_moved, update.bytes_moved));
}
