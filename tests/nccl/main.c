// The CUDA device on several ranks: `gpusim mpirun -n 2 test_nccl SCENARIO STEP`.
#include "base/integer.h"
#include "runtime/trainer.h"
#include "runtime/transport.h"
#include "tests/gpusim/gpusim.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    WIDTH = 4,
    WEIGHTS = WIDTH * WIDTH,
};

typedef struct {
    const char *step;
    const void *communicator;
    double stall_limit;
    Ranks ranks; // For the test's own talk.
    GpusimCounters (*counters)(void);
    bool (*set_option)(const char *name, const char *value);
} World;

static void check_at(bool holds, const char *what, int line) {
    if (!holds) {
        fprintf(stderr, "FAILED at line %d: %s\n%s\n", line, what, ampc_last_error());
        world_abort(1);
    }
}

#define CHECK(condition) check_at(condition, #condition, __LINE__)
#define CHECK_OK(call) CHECK((call) == AMPC_OK)

static ampc_status open_on(const World *world, const char *device, uint64_t avoid,
                           ampc_trainer **trainer) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = device;
    options.threads = 1;
    options.avoid = avoid;
    options.communicator = world->communicator;
    options.stall_limit = world->stall_limit;
    return ampc_open(world->step, &options, trainer);
}

static ampc_status train(const World *world, ampc_trainer *trainer, size_t rows, int variety) {
    float x[2 * WIDTH];
    for (int i = 0; i < COUNT_OF(x); i++) {
        x[i] = (float)((i * 7 + variety * 5 + world->ranks.rank * 3) % 11) / 4 - 1;
    }
    ampc_status status = rows ? ampc_set_input(trainer, "x", x, rows * WIDTH * sizeof *x) : AMPC_OK;
    return status ? status : ampc_train(trainer, rows);
}

// The last rank is idle in each place of a window, and the last window is flushed.
static void train_unevenly(World *world, const char *device, uint64_t avoid, float *weights) {
    static const size_t last_rows[] = {2, 1, 0, 2, 2, 0, 0, 0, 0};
    ampc_trainer *trainer;
    CHECK_OK(open_on(world, device, avoid, &trainer));
    bool is_last = world->ranks.rank == world->ranks.count - 1;
    GpusimCounters before = world->counters();
    for (int i = 0; i < COUNT_OF(last_rows); i++) {
        CHECK_OK(train(world, trainer, is_last ? last_rows[i] : 2, i));
    }
    CHECK_OK(ampc_flush(trainer));
    // For the flush, and for the four micro-batches in which no rank is idle.
    int64_t graphs = world->counters().graph_launches - before.graph_launches;
    CHECK(graphs == 0 || graphs == 5);
    CHECK_OK(ampc_read_tensor(trainer, "fc.weight", weights, WEIGHTS * sizeof *weights));
    ampc_close(trainer);
    Failure failure;
    CHECK(ranks_compare_bytes(&world->ranks, "weights", weights, WEIGHTS * sizeof *weights,
                              &failure));
}

static void idle(World *world) {
    float expected[WEIGHTS];
    float captured[WEIGHTS];
    float plain[WEIGHTS];
    train_unevenly(world, "cpu", 0, expected);
    train_unevenly(world, "cuda", 0, captured);
    int64_t graph_launches = world->counters().graph_launches;
    // One rank's wish holds for all.
    train_unevenly(world, "cuda", world->ranks.rank == 1 ? AMPC_AVOID_GRAPHS : 0, plain);
    CHECK(graph_launches > 0 && world->counters().graph_launches == graph_launches);
    for (int i = 0; i < WEIGHTS; i++) {
        CHECK(captured[i] == plain[i] && fabsf(captured[i] - expected[i]) < 1e-4F);
    }
}

static void overlap(World *world) {
    ampc_trainer *trainer;
    ampc_info info = AMPC_INFO_INIT;
    char own_gpu[16];
    CHECK_OK(open_on(world, "cuda", 0, &trainer));
    CHECK_OK(ampc_get_info(trainer, &info));
    snprintf(own_gpu, sizeof own_gpu, "cuda:%d", world->ranks.rank);
    CHECK(strcmp(info.device, own_gpu) == 0);

    GpusimCounters before = world->counters();
    CHECK_OK(train(world, trainer, 1, 0));
    CHECK_OK(ampc_wait(trainer));
    CHECK(world->counters().collectives == before.collectives);
    CHECK_OK(train(world, trainer, 1, 1));
    CHECK_OK(ampc_wait(trainer));
    GpusimCounters after = world->counters();
    CHECK(after.graph_launches - before.graph_launches == 2);
    CHECK(after.overlaps > before.overlaps);
    // The gradients, once, and a few scalars.
    int64_t bytes = after.collective_bytes - before.collective_bytes;
    CHECK(bytes > 1 << 20 && bytes < (1 << 20) + 16384);
    ampc_close(trainer);
}

// Rank 0's GPU waits in a collective that rank 1 never comes to.
static void abandon(World *world) {
    for (int avoids = 0; avoids < 2; avoids++) {
        ampc_trainer *trainer;
        CHECK_OK(open_on(world, "cuda", avoids ? AMPC_AVOID_GRAPHS : 0, &trainer));
        CHECK_OK(train(world, trainer, 2, 0));
        if (world->ranks.rank == 1) {
            ampc_abandon(trainer, "its disk is full");
            continue;
        }
        ampc_status status = AMPC_OK;
        for (int i = 0; i < 100 && status == AMPC_OK; i++) {
            status = train(world, trainer, 2, i);
        }
        CHECK(status == AMPC_RANK_FAILED && strstr(ampc_last_error(), "rank 1: its disk is full"));
        ampc_close(trainer);
    }
}

// Rank 1 comes to the hosts' meeting and launches nothing, so that the others wait in NCCL.
static void stall(World *world) {
    ampc_trainer *trainer;
    Failure failure;
    world->stall_limit = 2;
    CHECK_OK(open_on(world, "cuda", 0, &trainer));
    float before[WEIGHTS];
    float after[WEIGHTS];
    CHECK_OK(ampc_read_tensor(trainer, "fc.weight", before, sizeof before));
    if (world->ranks.rank == 1) {
        trainer->ranks.runs++;
        ranks_begin_call(&trainer->ranks, "ampc_train");
        CHECK(ranks_any(&trainer->ranks, &(bool){false}, &failure));
        pause();
    }
    CHECK_OK(train(world, trainer, 2, 0));
    CHECK(ampc_wait(trainer) == AMPC_RANK_FAILED && ampc_team_has_stalled());
    CHECK(strstr(ampc_last_error(), "rank 1 has stalled: "));
    int is_exact;
    CHECK_OK(ampc_salvage(trainer, &is_exact));
    CHECK_OK(ampc_read_tensor(trainer, "fc.weight", after, sizeof after));
    for (int i = 0; i < WEIGHTS; i++) {
        CHECK(after[i] == before[i]);
    }
    CHECK(!is_exact && world->counters().violations == 0);
    ampc_close(trainer);
    CHECK(world->counters().live_objects == 0 && world->counters().violations == 0);
    puts("the stall was found");
    fflush(stdout);
    ampc_team_abort(1);
}

// Rank 1 stops between windows, and rank 0 runs a micro-batch more before it has to wait.
static void absence(World *world) {
    ampc_trainer *trainer;
    world->stall_limit = 2;
    CHECK_OK(open_on(world, "cuda", 0, &trainer));
    for (int i = 0; i < 3; i++) {
        CHECK_OK(train(world, trainer, 2, i));
    }
    CHECK_OK(ampc_wait(trainer));
    if (world->ranks.rank == 1) {
        pause();
    }
    CHECK(train(world, trainer, 2, 0) == AMPC_RANK_FAILED);
    int is_exact;
    ampc_position position = AMPC_POSITION_INIT;
    CHECK_OK(ampc_salvage(trainer, &is_exact));
    CHECK_OK(ampc_get_position(trainer, &position));
    CHECK(is_exact && position.window == 1 && position.micro_batches == 4 && !position.pending);
    CHECK(train(world, trainer, 2, 0) == AMPC_INVALID_ARGUMENT);
    ampc_close(trainer);
    CHECK(world->counters().live_objects == 0 && world->counters().violations == 0);
    puts("the stall was found");
    fflush(stdout);
    ampc_team_abort(1);
}

static ampc_status live_one_window(const World *world, char *message, size_t size) {
    ampc_trainer *trainer;
    ampc_status status = open_on(world, "cuda", 0, &trainer);
    for (int i = 0; i < 2; i++) {
        status = status ? status : train(world, trainer, 2, i);
    }
    status = status ? status : ampc_wait(trainer);
    // A wait ends with this rank's own work. Here it meets the others, and hears how theirs went.
    status = status ? status : ampc_set_lr_factor(trainer, 1);
    snprintf(message, size, "%s", status ? ampc_last_error() : "");
    ampc_close(trainer);
    return status;
}

// Returns whether the victim made that many calls. Polls count too, so their number varies.
static bool fail_one_call(World *world, const char *option, int victim, int call) {
    char number[16];
    char message[1024];
    snprintf(number, sizeof number, "%d", world->ranks.rank == victim ? call : 0);
    int64_t injected = world->counters().injected_failures;
    CHECK(world->set_option(option, number));
    ampc_status status = live_one_window(world, message, sizeof message);
    CHECK(world->set_option(option, "0"));
    CHECK(world->counters().live_objects == 0);

    int32_t greatest[] = {world->counters().injected_failures > injected, status != AMPC_OK};
    StepCollective all = {COLLECTIVE_MAX, DTYPE_I32, .count = COUNT_OF(greatest)};
    Failure failure;
    CHECK(ranks_exchange(&world->ranks, greatest, &all, 1, &failure));
    // Only a failure while closing goes untold.
    CHECK(!greatest[1] || (greatest[0] && strstr(message, " failed: ")));
    return greatest[0];
}

static void some_failures(World *world) {
    int call = 1;
    while (fail_one_call(world, call % 3 ? "fail-call" : "fault-call", call % 2, call)) {
        call += 67;
    }
    CHECK(call > 100);
}

// It takes minutes, and so is no part of CTest.
static void all_failures(World *world) {
    int call = 1;
    while (fail_one_call(world, "fail-call", 0, call)) {
        call++;
    }
    CHECK(call > 100);
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        void (*run)(World *world);
    } scenarios[] = {
        {"idle", idle},
        {"overlap", overlap},
        {"abandon", abandon},
        {"stall", stall},
        {"absence", absence},
        {"some_failures", some_failures},
        {"all_failures", all_failures},
    };
    int chosen = 0;
    while (count == 3 && chosen < COUNT_OF(scenarios) &&
           strcmp(scenarios[chosen].name, arguments[1]) != 0) {
        chosen++;
    }
    void *simulator = dlopen(GPUSIM_LIBRARY, RTLD_NOW);
    if (count != 3 || chosen == COUNT_OF(scenarios) || !simulator) {
        fprintf(stderr, "usage: gpusim mpirun -n 2 test_nccl SCENARIO STEP\n");
        return 2;
    }
    World world = {
        .step = arguments[2],
        .counters = dlsym(simulator, "gpusim_counters"),
        .set_option = dlsym(simulator, "gpusim_set_option"),
    };
    Failure failure;
    if (!world_start(&world.communicator, &failure) ||
        !ranks_join(&world.ranks, world.communicator, 0, &failure)) {
        fprintf(stderr, "%s\n", failure.error.message);
        return 1;
    }
    CHECK(world.ranks.count > 1);
    scenarios[chosen].run(&world);
    ranks_close(&world.ranks);
    world_finish();
    return 0;
}
