#include "runtime/ranks.h"

static bool is_alone(const Ranks *ranks, Failure *failure) {
    return ranks->count == 1 || FAIL_AS(failure, AMPC_NO_DEVICE, "this libampc has no MPI");
}

bool ranks_poll(Ranks *ranks, Failure *failure) {
    return is_alone(ranks, failure);
}

bool ranks_agree(Ranks *ranks, bool succeeded, Failure *failure) {
    return succeeded && is_alone(ranks, failure);
}

bool ranks_broadcast(Ranks *ranks, void *data, size_t bytes, int root, Failure *failure) {
    StepCollective whole = {COLLECTIVE_BROADCAST, DTYPE_U8, (uint32_t)root,
                            .count = (int64_t)bytes};
    return ranks_exchange(ranks, data, &whole, 1, failure);
}

bool ranks_exchange(Ranks *ranks, void *block, const StepCollective *collectives, size_t count,
                    Failure *failure) {
    (void)block;
    (void)collectives;
    (void)count;
    return is_alone(ranks, failure);
}
