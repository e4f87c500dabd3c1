// What a launch's line says beside its traffic: its size, and how much of a multiprocessor it
// fills.
#include "base/integer.h"
#include "tests/gpusim/ptx/warp.h"

#include <inttypes.h>

enum {
    REGISTER_UNIT = 256, // In which a warp gets them.
    SCHEDULERS = 4,      // Of a multiprocessor, each with its part of the registers.
    SHARED_UNIT = 128,
    SHARED_RESERVE = 1024 // For each block, from sm_80 on.
};

int64_t warps_for_registers(int registers) {
    int64_t warps = MAX_BLOCK_REGISTERS / round_up((int64_t)registers * WARP_SIZE, REGISTER_UNIT);
    return warps / SCHEDULERS * SCHEDULERS;
}

// The share of a multiprocessor's warps that the launch's blocks can take.
static double find_occupancy(const Launch *launch, int64_t threads) {
    const Chip *chip = simulator_chip();
    int64_t warps = ceil_divide(threads, WARP_SIZE);
    int64_t reserve = chip->capability >= 80 ? SHARED_RESERVE : 0;
    int64_t shared = (int64_t)(launch->entry->shared_bytes + launch->dynamic_shared_bytes);
    int64_t blocks =
        min_of(chip->resident_warps, warps_for_registers(launch->facts->registers)) / warps;
    blocks = min_of(blocks, chip->resident_blocks);
    blocks = min_of(blocks, (chip->shared_opt_in + reserve) /
                                max_of(round_up(shared + reserve, SHARED_UNIT), 1));
    return (double)(blocks * warps) / chip->resident_warps;
}

void launch_report(const Launch *launch, Traffic *traffic, int64_t blocks, int64_t blocks_run) {
    const KernelFacts *facts = launch->facts;
    int64_t threads = (int64_t)launch->block[0] * launch->block[1] * launch->block[2];
    const char *assembled = "";
    if (facts->registers) {
        assembled =
            arena_format(&traffic->arena, ",\"registers\":%d,\"spilled_bytes\":%d,\"occupancy\":%g",
                         facts->registers, facts->spilled_bytes, find_occupancy(launch, threads));
    }
    traffic_finish(traffic,
                   "\"kernel\":\"%s\",\"blocks\":%" PRId64 ",\"blocks_run\":%" PRId64
                   ",\"threads\":%" PRId64 "%s,\"instructions\":%" PRId64,
                   launch->entry->name, blocks, blocks_run, threads, assembled,
                   traffic->counts.instructions);
}
