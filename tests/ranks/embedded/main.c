// ranks_embedded DEVICE CHECK...
//
//     alone STEP SINGLE       equals SINGLE on one rank
//     together STEP OTHER     equals OTHER on the same ranks, to within a rounding in 16 bits
//     checkpoints STEP SINGLE
//     faults STEP -
#include "tests/ranks/embedded/embedded.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>

static void run_check(const World *world, const char *name, const char *path, const char *other) {
    if (strcmp(name, "alone") == 0) {
        check_equal_runs(open_together(world, path), open_alone(other), 2e-4);
    } else if (strcmp(name, "together") == 0) {
        ampc_trainer *first = open_together(world, path);
        check_equal_runs(first, open_together(world, other), 0x1p-7);
    } else if (strcmp(name, "checkpoints") == 0) {
        check_checkpoints(world, path, other);
    } else {
        CHECK(strcmp(name, "faults") == 0);
        check_faults(world, path);
    }
}

int main(int count, char **words) {
    World world = {.device = words[1]};
    ampc_options options = options_for(&world);
    ampc_trainer *trainer;
    CHECK_FAILS(ampc_open(words[3], &options, &trainer), AMPC_INVALID_ARGUMENT, "not initialised");

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world.count);
    for (int i = 2; i + 2 < count; i += 3) {
        run_check(&world, words[i], words[i + 1], words[i + 2]);
        if (world.rank == 0) {
            printf("passed %s %s\n", words[i], words[i + 1]);
            fflush(stdout);
        }
    }
    MPI_Finalize();
    return 0;
}
