// Stands for MPI in a build that has none.
#include "runtime/transport.h"

bool world_start(const void **communicator, Failure *failure) {
    (void)communicator;
    return FAIL_AS(failure, AMPC_NO_DEVICE,
                   "this ampc was built without MPI; rebuild it where MPICH's headers are "
                   "installed (on Debian: libmpich-dev)");
}

void world_finish(void) {
}

void world_abort(int status) {
    (void)status;
}

bool transport_open(const void *communicator, Ranks *ranks, Transport **transport,
                    Failure *failure) {
    (void)ranks;
    (void)transport;
    return world_start(&communicator, failure);
}
