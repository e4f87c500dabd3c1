#include "cli/bench/ceilings.h"

#include "cli/bench/launch_times.h"

#include <math.h>
#include <string.h>

enum {
    ROUNDS = 5,
    LEAST_SIDE = 1024,
    MOST_SIDE = 8192,
};

// A product that is over sooner may not have had the use of every core.
static const double least_product_seconds = 2e-3;

#define MODEL(first_value, loss)                                         \
    "const batch = 1\ninput x : f32[batch]\nparam w = " first_value "\n" \
    "forward {\n  loss = " loss " * x\n}\n"                              \
    "optimizer (p, g, lr) {\n  return p - lr * g\n}\n"                   \
    "train {\n  precision = %s\n  loss_scale = 1\n  lr = 1e-6\n}\n"

#define PRODUCT_MODEL MODEL("normal([%d, %d]) / 64", "sum(matmul(w, w) ** 2) / 1024")
// Its update reads two tensors of 128 MiB, which few caches hold, and writes one in place.
#define SWEEP_MODEL MODEL("ones([8192, 4096])", "mean(w)")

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

static bool time_model(const Program *like, const char *device, const char *model, Ceilings *rates,
                       Error *error) {
    Program program = {
        .arena = like->arena, .options = like->options, .has_compiled = true, .team = like->team};
    Recipe recipe = {.for_cpu = true, .for_cuda = true, .cpu = like->recipe.cpu};
    Source source = {"ceiling.ir", "ceiling.ir", model, strlen(model), .is_library = false};
    PUSH(program.arena, recipe.sources.files, &source);
    Workload workload = {0};
    LaunchTimes times = {0};
    bool timed = workload_open(&workload, &program, recipe, device, error) &&
                 time_launches(&workload, ROUNDS, &times, error);
    *rates = best_rates(&times);
    workload_close(&workload);
    return timed;
}

bool measure_ceilings(const Program *program, const Runner *runner, Ceilings *ceilings,
                      Error *error) {
    const char *device = runner->info.device;
    const char *precision = dtype_name((DType)runner->step.program->precision);
    Ceilings rates;
    if (!time_model(program, device, arena_format(program->arena, SWEEP_MODEL, "f32"), &rates,
                    error)) {
        return false;
    }
    *ceilings = (Ceilings){.bytes = rates.bytes};
    double seconds = 0;
    for (int side = LEAST_SIDE; side <= MOST_SIDE && seconds < least_product_seconds; side *= 2) {
        const char *model = arena_format(program->arena, PRODUCT_MODEL, side, side, precision);
        if (!time_model(program, device, model, &rates, error)) {
            return false;
        }
        ceilings->flops = fmax(ceilings->flops, rates.flops);
        seconds = 2 * pow(side, 3) / rates.flops;
    }
    return true;
}
