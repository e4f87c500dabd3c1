// Upper bounds on the CPU's plans of the five workloads in bench/.
#include "base/integer.h"
#include "codegen/descriptions.h"
#include "passes/pipeline.h"
#include "passes/plan/planner.h"
#include "tests/support/check.h"

typedef struct {
    int64_t waves, calls, kibibytes;
} ListSize;

static const Plan *plan_workload(Arena *arena, const char *name) {
    SourceSet sources = {0};
    Error error;
    const char *path = arena_format(arena, SOURCE_DIR "/bench/%s.ir", name);
    CHECK(source_read(arena, &sources, path, name, &error));
    Program *program = pipeline_read(arena, &sources, NULL, &error);
    CHECK(program && pipeline_lower(program, STAGE_COUNT - 1, &error));
    const Plan *plan = plan_create(program, target_describe(TARGET_CPU, 0, true), &error);
    CHECK(plan);
    return plan;
}

static ListSize measure(const LaunchList *list) {
    ListSize size = {.waves = list->count};
    int64_t bytes = 0;
    for (const Wave *wave = list->items; wave < list->items + list->count; wave++) {
        size.calls += wave->calls.count;
        for (int i = 0; i < wave->calls.count; i++) {
            bytes += wave->calls.items[i].bytes;
        }
    }
    size.kibibytes = ceil_divide(bytes, 1024);
    return size;
}

static void expect_within(const char *name, const char *what, ListSize size, ListSize most) {
    cr_expect(size.waves <= most.waves && size.calls <= most.calls &&
                  size.kibibytes <= most.kibibytes,
              "%s: %s has %ld waves and %ld calls, and moves %ld KiB", name, what, size.waves,
              size.calls, size.kibibytes);
}

Test(workloads, cpu_plans_stay_within_their_counts_and_bytes) {
    static const struct {
        const char *name;
        int64_t kernels, memory_kibibytes;
        ListSize micro, update;
    } bounds[] = {
        {"tiny", 55, 205, {4, 19, 200}, {4, 19, 305}},
        {"mlp", 69, 13100, {8, 20, 10300}, {6, 25, 22700}},
        {"wide", 50, 452000, {16, 35, 194000}, {6, 49, 853000}},
        {"gpt", 113, 105500, {68, 155, 440000}, {6, 147, 63500}},
        {"convnet", 126, 16200, {36, 58, 107000}, {6, 37, 1710}},
    };
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        Arena arena = {0};
        const char *name = bounds[i].name;
        const Plan *plan = plan_workload(&arena, name);
        int64_t memory = ceil_divide(plan->memory_bytes, 1024);
        cr_expect(plan->kernels.count <= bounds[i].kernels && memory <= bounds[i].memory_kibibytes,
                  "%s: there are %d kernels, and the memory is %ld KiB", name, plan->kernels.count,
                  memory);
        ListKind micro = plan->lists[LIST_NEXT].count ? LIST_NEXT : LIST_FIRST;
        expect_within(name, "a micro-batch", measure(&plan->lists[micro]), bounds[i].micro);
        expect_within(name, "the update", measure(&plan->lists[LIST_CLOSE]), bounds[i].update);
        arena_release(&arena);
    }
}
