#include "tests/fuzz/targets.h"

#include "ir/lowered.h"
#include "passes/pipeline.h"
#include "passes/plan/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static Program *read_text(Arena *arena, const char *text, size_t size, Error *error) {
    SourceSet *sources = NEW(arena, SourceSet, 1);
    sources->sealed = true;
    source_add(arena, sources, "fuzzed.ir", text, size);
    return pipeline_read(arena, sources, &(Strings){0}, error);
}

static void print_and_read_back(const Program *program) {
    Text text = {.arena = program->arena};
    lowered_print(program, &text);
    Error error;
    if (!read_text(program->arena, text.data, text.length, &error)) {
        fprintf(stderr, "the printed program does not read back: %s\n", error.message);
        abort();
    }
}

bool fuzz_program(const uint8_t *data, size_t size) {
    Arena arena = {0};
    Error error;
    error.message[0] = '\0';
    Program *program = read_text(&arena, (const char *)data, size, &error);
    bool accepted = program && pipeline_lower(program, STAGE_COUNT - 1, &error);
    if (accepted) {
        print_and_read_back(program);
        plan_create(program, (PlanOptions){.fuse = size % 4 != 0, .library_gemms = size % 3 == 0});
    } else if (!error.message[0]) {
        abort();
    }
    arena_release(&arena);
    return accepted;
}
