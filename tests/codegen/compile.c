// What the compiler as a whole gives: the bytes of step.bin, the shape of its code, and its errors.
#include "codegen/compile.h"
#include "base/integer.h"
#include "codegen/gpu/plans.h"
#include "passes/pipeline.h"
#include "passes/plan/rewrite/stages.h"
#include "runtime/step_file.h"
#include "tests/support/model.h"

#include <string.h>
#include <zlib.h>

static const char network[] = "const batch = 8\n"
                              "const width = 32\n"
                              "const layers = 3\n"
                              "input x : f32[batch, width]\n"
                              "input label : i32[batch]\n"
                              "forward {\n"
                              "  h = x\n"
                              "  for i in 0..layers {\n"
                              "    h = relu(linear@layer.{i}(h, width))\n"
                              "  }\n"
                              "  loss = cross_entropy(h, label)\n"
                              "}\n"
                              "optimizer (p, g, lr) {\n"
                              "  return adamw(p, g, lr)\n"
                              "}\n"
                              "train {\n"
                              "  clip = by_norm(1.0)\n"
                              "  lr = 1e-3\n"
                              "}\n";

static const char doubling[] = "const n = 1024\n"
                               "const type = f16\n"
                               "input x : f16[n, n]\n"
                               "forward {\n"
                               "  output y = cast(x + x, type)\n"
                               "}\n";

static Arena arena;

static void release(void) {
    arena_release(&arena);
}

TestSuite(compile, .fini = release);

// For both targets. The define may be NULL.
static Recipe recipe_of(const char *model, const char *define) {
    Recipe recipe = {.for_cpu = true, .for_cuda = true, .cpu = "x86-64-v3"};
    source_add(&arena, &recipe.sources, "model.ir", model, strlen(model));
    if (define) {
        PUSH(&arena, recipe.defines, define);
    }
    return recipe;
}

static Text output_of(Recipe recipe, Emit emit, const char *after) {
    Compilation result;
    Error error;
    if (!compile(&arena, &recipe, emit, after, &result, &error)) {
        fail_at(PLACE(compile), "%s", error.message);
    }
    return result.bytes;
}

static const char *failure_of(Recipe recipe, Emit emit, const char *after) {
    Compilation result;
    Error *error = NEW(&arena, Error, 1);
    CHECK(!compile(&arena, &recipe, emit, after, &result, error));
    return error->message;
}

static StepFile step_of(Recipe recipe) {
    Text bytes = output_of(recipe, EMIT_STEP, NULL);
    StepFile file;
    Error error;
    if (!step_parse_frame(&file, bytes.data, bytes.length, &error) ||
        !step_parse_plan(&file, &error)) {
        fail_at(PLACE(step_parse_plan), "%s", error.message);
    }
    return file;
}

static int count_matches(const char *text, const char *part) {
    int count = 0;
    for (; (text = strstr(text, part)); text++) {
        count++;
    }
    return count;
}

Test(compile, the_same_input_gives_the_same_bytes) {
    Text first = output_of(recipe_of(network, "layers=1"), EMIT_STEP, NULL);
    Text second = output_of(recipe_of(network, "layers=1"), EMIT_STEP, NULL);
    CHECK_INTEGER(second.length, first.length);
    CHECK(memcmp(first.data, second.data, first.length) == 0);
}

Test(compile, a_step_keeps_its_recipe) {
    Recipe recipe = recipe_of(doubling, "n=8");
    recipe.for_cuda = false;
    recipe.cpu = "native";
    recipe.no_fuse = true;
    StepFile file = step_of(recipe);
    Text entries = {.arena = &arena};
    StepSource entry;
    for (size_t cursor = 0; step_next_source(&file, &cursor, &entry);) {
        text_print(&entries, "%u:%s:%s;", entry.kind, entry.name, entry.text);
    }
    const char *expected = arena_format(
        &arena, "1:model.ir:%s;2::n=8;3:target:cpu;3:cpu:native;3:no-fuse:;", doubling);
    CHECK_CONTAINS(entries.data, expected);
    CHECK_INTEGER(entries.length, strlen(expected));
    CHECK_INTEGER(file.target_count, 1);
    CHECK(!file.program->fused && !file.program->trains);
}

static void check_runs_on(StepFile file, const char *level) {
    StepHeader *header = (StepHeader *)file.whole.items;
    size_t start = offsetof(StepHeader, version);
    header->checksum = (uint32_t)crc32_z(0, (Bytef *)header + start, file.whole.count - start);
    ampc_trainer *trainer =
        step_open((Step){(char *)header, file.whole.count}, (Setup){.device = "cpu"});
    ampc_info info = AMPC_INFO_INIT;
    CHECK_OK(ampc_get_info(trainer, &info));
    CHECK_CONTAINS(info.description, level);
    ampc_close(trainer);
}

Test(compile, by_default_a_step_runs_the_best_code_that_the_cpu_has) {
    Recipe recipe = recipe_of(doubling, "n=8");
    recipe.for_cuda = false;
    recipe.cpu = NULL;
    StepFile both = step_of(recipe);
    CHECK_INTEGER(both.target_count, 2);
    for (int i = 0; i < 2; i++) {
        recipe.cpu = i ? "x86-64-v3" : "x86-64-v4";
        SectionBytes code = step_of(recipe).targets[0].code;
        CHECK_INTEGER(both.targets[i].code.count, code.count);
        CHECK(memcmp(both.targets[i].code.items, code.items, code.count) == 0);
    }
    check_runs_on(both, __builtin_cpu_supports("avx512vl") ? "x86-64-v4" : "x86-64-v3");
    // Bit 16 of that word is reserved, so no processor has it.
    ((StepTarget *)both.targets[0].header)->cpuid[CPUID_1_ECX] |= 1 << 16;
    check_runs_on(both, "x86-64-v3");
}

Test(compile, depth_adds_neither_kernels_nor_launches_of_the_update) {
    StepFile shallow = step_of(recipe_of(network, "layers=4"));
    StepFile deep = step_of(recipe_of(network, "layers=12"));
    for (size_t i = 0; i < 2; i++) {
        CHECK(deep.targets[i].launches.count > 2 * shallow.targets[i].launches.count);
        CHECK_INTEGER(deep.targets[i].kernels.count, shallow.targets[i].kernels.count);
    }
    const StepTarget *cuda = deep.targets[1].header;
    CHECK_INTEGER(cuda->kind, TARGET_CUDA);
    CHECK_INTEGER(cuda->lists[LIST_CLOSE].count,
                  shallow.targets[1].header->lists[LIST_CLOSE].count);
}

Test(compile, a_map_moves_whole_vectors) {
    const char *ptx = output_of(recipe_of(doubling, NULL), EMIT_PTX, NULL).data;
    CHECK_INTEGER(count_matches(ptx, "ld.global"), 1);
    CHECK_CONTAINS(ptx, "ld.global.nc.v4.");
    CHECK_CONTAINS(ptx, "st.global.v4.");

    Recipe recipe = recipe_of(doubling, NULL);
    recipe.for_cuda = false;
    CHECK_CONTAINS(output_of(recipe, EMIT_LLVM, NULL).data, "fadd <8 x float>");
    recipe.cpu = "x86-64-v4";
    CHECK_CONTAINS(output_of(recipe, EMIT_LLVM, NULL).data, "fadd <16 x float>");
}

Test(compile, only_a_huge_tensor_has_64_bit_indices_on_the_gpu) {
    Recipe small = recipe_of(doubling, NULL);
    Recipe huge = recipe_of(doubling, "n=65536");
    small.for_cpu = huge.for_cpu = false;
    CHECK(!strstr(output_of(small, EMIT_LLVM, NULL).data, "icmp ult i64"));
    const char *code = output_of(huge, EMIT_LLVM, NULL).data;
    CHECK_CONTAINS(code, "icmp ult i64");
    CHECK(!strstr(strstr(code, "icmp ult i64"), "i32 %"));
}

Test(compile, a_grid_that_cuda_cannot_launch_is_refused) {
    const char *message = failure_of(recipe_of(doubling, "n=1048573"), EMIT_PTX, NULL);
    CHECK_CONTAINS(message, "model.ir:5:");
    CHECK_CONTAINS(message, "--target cpu");
}

Test(compile, only_bf16_asks_for_a_newer_gpu) {
    StepFile half = step_of(recipe_of(doubling, NULL));
    CHECK_INTEGER(half.targets[1].header->compute_capability, 75);
    CHECK_CONTAINS(half.targets[1].code.items, ".version 7.0\n.target sm_75");
    StepFile brain = step_of(recipe_of(doubling, "type=bf16"));
    CHECK_INTEGER(brain.targets[1].header->compute_capability, 80);
    CHECK_CONTAINS(brain.targets[1].code.items, ".target sm_80");
}

static Recipe gpt2_124m(const char *layers) {
    Recipe recipe = {.for_cuda = true};
    Error error;
    CHECK(source_read(&arena, &recipe.sources, SOURCE_DIR "/bench/gpt.ir", "gpt.ir", &error));
    const char *defines[] = {"vocab=50257", "width=768", "heads=12", "time=1024", layers};
    for (int i = 0; i < COUNT_OF(defines); i++) {
        PUSH(&arena, recipe.defines, defines[i]);
    }
    return recipe;
}

// Of GPT-2 124M: the buffers that hold a number for each query and key.
static int count_squares(const Plan *plan) {
    int count = 0;
    for (BufferId id = 0; id < plan->buffers.count; id++) {
        int64_t bytes = plan->buffers.items[id].bytes;
        count += bytes && bytes % (INT64_C(8) * 12 * 1024 * 1024 * dtype_size(DTYPE_F16)) == 0;
    }
    return count;
}

Test(compile, newer_gpus_get_a_plan_that_stores_no_scores) {
    Recipe recipe = gpt2_124m("layers=12");
    Error error;
    Program *program = pipeline_read(&arena, &recipe.sources, &recipe.defines, &error);
    GpuPlans gpus = {0};
    CHECK(program && pipeline_lower(program, STAGE_COUNT - 1, &error) &&
          gpu_make_plans(program, &recipe, MOST_GPU_PLANS, &gpus, &error));
    CHECK(gpus.count == 2 && gpus.capabilities[0] == 80 && gpus.capabilities[1] == 75);
    CHECK_INTEGER(count_squares(gpus.plans[0]), 0);
    CHECK(count_squares(gpus.plans[1]) >= 12);
    CHECK(gpus.plans[0]->memory_bytes <= INT64_C(7) << 30);
    CHECK_CONTAINS(output_of(gpt2_124m("layers=1"), EMIT_PTX, NULL).data,
                   "mma.sync.aligned.m16n8k16");
}

Test(compile, each_pass_can_be_shown) {
    Recipe recipe = recipe_of(network, "layers=1");
    CHECK(!strstr(output_of(recipe, EMIT_IR, "accumulate").data, "= unscale "));
    CHECK_CONTAINS(output_of(recipe, EMIT_IR, "unscale").data, "= unscale ");
    CHECK(!strstr(output_of(recipe, EMIT_IR, "specialise").data, "= unscale "));
    for (int stage = 0; stage <= LAST_LIST_STAGE; stage++) {
        CHECK_CONTAINS(output_of(recipe, EMIT_IR, list_stage_name(stage)).data, "\nlist first {\n");
        CHECK_CONTAINS(output_of(recipe, EMIT_DOT, list_stage_name(stage)).data, "matmul");
    }
    Text kernels = output_of(recipe, EMIT_IR, "fuse");
    CHECK_CONTAINS(kernels.data, "target cpu\n");
    CHECK_CONTAINS(kernels.data, "target cuda\n");
    CHECK(output_of(recipe, EMIT_IR, "memory").length > kernels.length);
}

Test(compile, a_pass_that_cannot_be_shown_gets_those_that_can) {
    const char *message = failure_of(recipe_of(doubling, NULL), EMIT_IR, "autodif");
    CHECK_CONTAINS(message,
                   "no pass 'autodif' (did you mean 'autodiff'?); the passes are expand, ");
    CHECK_CONTAINS(message, ", simplify, shard, specialise, ");
    CHECK_CONTAINS(message, ", isolate_parts, fuse, memory");

    const char *lowered = output_of(recipe_of(network, "layers=1"), EMIT_IR, "scaler").data;
    CHECK_CONTAINS(output_of(recipe_of(lowered, NULL), EMIT_IR, "scaler").data, "= unscale ");
    CHECK_CONTAINS(
        failure_of(recipe_of(lowered, NULL), EMIT_IR, "clip"),
        "model.ir is already lowered past 'clip'; the passes from there on are scaler, ");
}

Test(compile, warnings_outlive_a_failure) {
    const char *model = arena_format(&arena, "param unused = zeros([3])\n%s", network);
    Recipe recipe = recipe_of(model, "layers=1");
    recipe.cpu = "abacus";
    Compilation result;
    Error error;
    CHECK(!compile(&arena, &recipe, EMIT_STEP, NULL, &result, &error));
    CHECK_CONTAINS(error.message, "abacus");
    CHECK_INTEGER(result.warnings.count, 1);
    CHECK_CONTAINS(result.warnings.items[0], "unused");
}
