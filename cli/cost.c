#include "cli/cost.h"

#include "base/scalar.h"
#include "cli/message.h"

#include <inttypes.h>
#include <string.h>

static ListCost list_cost(const TargetView *target, ListKind kind) {
    StepList list = target->header->lists[kind];
    ListCost cost = {.bytes_moved = list.bytes_moved};
    for (uint32_t i = 0; i < list.count; i++) {
        const StepLaunch *launch = &target->launches.items[list.first + i];
        cost.launches += launch->kind != LAUNCH_COLLECTIVE && !launch->with_previous;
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
                   count_sent(target, LIST_CLOSE);
    return scalar_from_double(bytes, DTYPE_I64).integer;
}

Cost cost_of(const TargetView *target) {
    ListKind micro = target->header->lists[LIST_NEXT].count ? LIST_NEXT : LIST_FIRST;
    return (Cost){target->header->memory_bytes, list_cost(target, micro),
                  list_cost(target, LIST_CLOSE)};
}

const char *target_kind_name(const TargetView *target) {
    return target->header->kind == TARGET_CPU ? "cpu" : "cuda";
}

const TargetView *newest_target(const StepFile *step, const char *device) {
    const TargetView *newest = NULL;
    for (const TargetView *target = step->targets; target < step->targets + step->target_count;
         target++) {
        if (strstr(device, target_kind_name(target)) &&
            (!newest || target->header->compute_capability > newest->header->compute_capability)) {
            newest = target;
        }
    }
    return newest;
}

static json_t *pair_to_json(json_int_t micro, json_int_t update) {
    return json_pack("{sI sI}", "micro", micro, "update", update);
}

json_t *cost_to_json(Cost cost) {
    return json_pack("{sI so so}", "memory_bytes", (json_int_t)cost.memory_bytes, "launches",
                     pair_to_json(cost.micro.launches, cost.update.launches), "bytes_moved",
                     pair_to_json(cost.micro.bytes_moved, cost.update.bytes_moved));
}

void print_cost_heading(void) {
    printf("%11s%27s%27s", "memory", "each micro-batch", "each update");
}

static void print_list_cost(ListCost cost) {
    printf("%7" PRId64 " %-8s%11s", cost.launches, cost.launches == 1 ? "launch" : "launches",
           bytes_in_words(cost.bytes_moved).text);
}

void print_cost(Cost cost) {
    printf("%11s", bytes_in_words(cost.memory_bytes).text);
    print_list_cost(cost.micro);
    print_list_cost(cost.update);
}
