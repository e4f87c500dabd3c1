#include "cli/bench/counters.h"

#include "base/json.h"
#include "cli/description.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

enum {
    SECTOR_BYTES = 32,
    LINE_SECTORS = 4, // Which the first-level cache passes in a cycle, as it does a wavefront.
    SCHEDULERS = 4    // Of a multiprocessor. Each issues one instruction of a warp in a cycle.
};

// The peaks of an H100 SXM.
static const struct {
    double multiprocessors, cycles, bytes, narrow_flops, f32_flops;
} h100 = {132, 1.98e9, 3.35e12, 989e12, 67e12};

typedef void Watcher(void *context, const char *line);

static void keep_line(void *lines, const char *line) {
    json_array_append_new(lines, json_loads(line, 0, NULL));
}

void counters_watch(json_t *lines) {
    void *simulator = dlopen("libgpusim.so", RTLD_NOW | RTLD_NOLOAD);
    if (simulator) {
        void (*watch)(Watcher *, void *);
        *(void **)&watch = dlsym(simulator, "gpusim_watch");
        watch(lines ? keep_line : NULL, lines);
        dlclose(simulator);
    }
}

void counters_add(Counters *sum, const Counters *term, double weight) {
#define X(name) sum->name += weight * term->name;
    SUMMED_COUNTERS(X)
#undef X
#define X(name) sum->name = term->name;
    KEPT_COUNTERS(X)
#undef X
}

// Lists repeat, so the search goes round from the last launch that was found.
void counters_deal_out(const json_t *lines, const ampc_launch *launches, size_t count,
                       Counters *counters) {
    size_t next = 0;
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        const char *kernel = text_in(line, "kernel");
        for (size_t step = 0; kernel && step < count; step++) {
            size_t at = (next + step) % count;
            if (launches[at].calls && strcmp(launches[at].name, kernel) == 0) {
#define X(name) .name = json_number_value(json_object_get(line, #name)),
                counters_add(&counters[at], &(Counters){SUMMED_COUNTERS(X) KEPT_COUNTERS(X)}, 1);
#undef X
                next = at + 1;
                break;
            }
        }
    }
}

double estimate_seconds(const ampc_launch *launch, const Counters *counters, bool is_f32) {
    double calls = (double)launch->calls;
    double moving = calls * (double)launch->bytes / h100.bytes;
    double multiplying =
        calls * (double)launch->flops / (is_f32 ? h100.f32_flops : h100.narrow_flops);
    double cycles = fmax(counters->issues / SCHEDULERS,
                         counters->wavefronts + counters->sectors / LINE_SECTORS);
    double busy = fmax(fmin(counters->blocks / calls, h100.multiprocessors), 1);
    return fmax(fmax(moving, multiplying), cycles / busy / h100.cycles);
}

double sector_use(const Counters *counters) {
    return counters->used_bytes / (SECTOR_BYTES * counters->sectors);
}

json_t *counters_to_json(const Counters *counters) {
    if (counters->blocks == 0) {
        return json_null();
    }
    json_t *object = json_pack("{so}", "sector_use", number_to_json(sector_use(counters)));
#define X(name) json_object_set_new(object, #name, number_to_json(counters->name));
    SUMMED_COUNTERS(X)
    X(threads)
    if (counters->registers > 0) {
        KEPT_COUNTERS(X)
    }
#undef X
    return object;
}
