#include "tests/ir/sketch.h"

#include "ir/verify.h"

#include <assert.h>
#include <string.h>

static const char *or_else(const char *text, const char *otherwise) {
    return text ? text : otherwise;
}

const char *sketch_text(Arena *arena, Sketch sketch) {
    const char *idle = "  %0 = load @ampc.step : i32[]\n";
    return arena_format(arena,
                        "ampc lowered " AMPC_RELEASE " after %s\n\n"
                        "settings precision=f16 batch=4 accumulate=2 max_skips=50\n"
                        "loss_scale fixed init=1\n"
                        "clip none\n\n"
                        "batch @ampc.rows : i32[]\n"
                        "control @ampc.seed : i64[]\n"
                        "control @ampc.total_steps : i32[]\n"
                        "control @ampc.lr_factor : f32[]\n"
                        "step @ampc.step : i32[]\n"
                        "counter @ampc.micro : i64[]\n"
                        "%s\ninit {\n%s}\n\nmicro {\n%s}\n\nclose {\n%s}\n\neval {\n%s}\n",
                        or_else(sketch.stage, "expand"), or_else(sketch.variables, ""),
                        or_else(sketch.init, ""), or_else(sketch.micro, idle),
                        or_else(sketch.close, idle), or_else(sketch.eval, ""));
}

Program *read_verified(Arena *arena, const char *text, Error *error) {
    SourceSet sources = {0};
    const Source *source = source_add(arena, &sources, "test.ir", text, strlen(text));
    Program *program = lowered_read(arena, source, error);
    return program && verify_program(program, error) ? program : NULL;
}

const char *replaced(Arena *arena, const char *text, const char *old, const char *replacement) {
    const char *place = strstr(text, old);
    assert(place);
    return arena_format(arena, "%.*s%s%s", (int)(place - text), text, replacement,
                        place + strlen(old));
}
