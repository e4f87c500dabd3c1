#include "cli/bench/ceilings.h"

#include "cli/bench/launch_times.h"
#include "cli/bench/peak.h"
#include "cli/description.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUNDS = 5,
    LEAST_SIDE = 1024,
    MOST_SIDE = 8192,
};

// A product that is over sooner may not have had the use of all of a GPU.
static const double least_product_seconds = 2e-3;

#define MODEL(first_value, loss)                                         \
    "const batch = 1\ninput x : f32[batch]\nparam w = " first_value "\n" \
    "forward {\n  loss = " loss " * x\n}\n"                              \
    "optimizer (p, g, lr) {\n  return adamw(p, g, lr)\n}\n"              \
    "train {\n  precision = %s\n  loss_scale = 1\n  lr = 1e-6\n}\n"

#define PRODUCT_MODEL MODEL("normal([%d, %d]) / 64", "sum(matmul(w, w) ** 2) / 1024")
// Its update reads four tensors of 64 MiB, which few caches hold, and writes three in place. Memory
// gives more to that than to fewer streams.
#define SWEEP_MODEL MODEL("ones([4096, 4096])", "mean(w)")

// The best rate of any product, and that of the kernel which moves most.
static Ceilings best_rates(const LaunchTimes *times) {
    Ceilings rates = {0};
    double most_bytes = 0;
    for (int32_t i = 0; i < times->kernels.count; i++) {
        const TimedKernel *kernel = &times->kernels.items[i];
        rates.flops = fmax(rates.flops, kernel->flops / kernel->seconds);
        if (kernel->bytes > most_bytes) {
            most_bytes = kernel->bytes;
            rates.bytes = kernel->bytes / kernel->seconds;
        }
    }
    return rates;
}

static ampc_status time_model(const Session *session, const Workload *like, const char *model,
                              Ceilings *rates) {
    const char *device = like->info.device;
    ampc_compile_options options = AMPC_COMPILE_OPTIONS_INIT;
    options.cpu = strcmp(device, "cpu") == 0 ? text_in(workload_target(like), "name") : NULL;
    ampc_program *program;
    TRY(ampc_program_open_text("ceiling.ir", model, &options, &program));
    Workload workload = {0};
    LaunchTimes times = {0};
    ampc_status status = workload_open(&workload, session, program, device);
    status = status == AMPC_OK ? time_launches(&workload, ROUNDS, &times) : status;
    *rates = best_rates(&times);
    workload_close(&workload, status);
    ampc_program_close(program);
    return status;
}

ampc_status measure_ceilings(const Session *session, const Workload *like, Ceilings *ceilings) {
    const char *precision = text_in(like->description, "precision");
    Ceilings rates;
    TRY(time_model(session, like, arena_format(session->arena, SWEEP_MODEL, "f32"), &rates));
    *ceilings = (Ceilings){.bytes = rates.bytes};
    if (strcmp(like->info.device, "cpu") == 0) {
        // Its description begins as "CPU, 2 threads".
        long threads = strtol(like->info.description + strlen("CPU, "), NULL, 10);
        ceilings->flops = measure_peak_flops(session->arena, (int)threads);
        return AMPC_OK;
    }
    double seconds = 0;
    for (int side = LEAST_SIDE; side <= MOST_SIDE && seconds < least_product_seconds; side *= 2) {
        const char *model = arena_format(session->arena, PRODUCT_MODEL, side, side, precision);
        TRY(time_model(session, like, model, &rates));
        ceilings->flops = fmax(ceilings->flops, rates.flops);
        seconds = 2 * pow(side, 3) / rates.flops;
    }
    return AMPC_OK;
}
