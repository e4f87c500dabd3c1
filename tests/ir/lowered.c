// Lowered text reads back as it was printed, and a mistake in it is pointed at.
#include "ir/lowered.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/random.h"
#include "ir/build.h"
#include "ir/lowered_syntax.h"
#include "ir/verify.h"
#include "tests/ir/sketch.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Has every form of line, as the printer writes it.
static const char sample[] =
    "ampc lowered " AMPC_RELEASE " after autodiff\n"
    "\n"
    "settings precision=bf16 batch=4 accumulate=2 max_skips=50\n"
    "loss_scale dynamic init=65536 growth=2 backoff=0.5 interval=2000 hysteresis=1 min=0.001 "
    "max=4294967296\n"
    "clip by_ratio limit=0.1 eps=1e-05\n"
    "needs_full_rows \"rows \\\"meet\\\"\\x0a\"\n"
    "site input=\"label\" location=\"a\\\\b.ir:3\" limit=10 row_size=1\n"
    "\n"
    "batch @ampc.rows : i32[]\n"
    "control @ampc.seed : i64[]\n"
    "control @ampc.total_steps : i32[]\n"
    "control @ampc.lr_factor : f32[]\n"
    "step @ampc.step : i32[]\n"
    "counter @ampc.micro : i64[]\n"
    "param @w : f32[2,3] trained\n"
    "state @\"größe #1\" : bool[]\n"
    "gradient @ampc.gradient.w : f32[2,3] of @w\n"
    "\n"
    "init {\n"
    "  %0 = constant -0 : f32[2,3]\n"
    "  store @w, %0\n"
    "  %2 = constant true : bool[]\n"
    "  store @\"größe #1\", %2\n"
    "  %4 = constant -9223372036854775808 : i64[]\n"
    "}\n"
    "\n"
    "micro {\n"
    "  %0 = load @w : f32[2,3]\n"
    "  %1 = permute %0 axes=[1,0] : f32[3,2]\n"
    "  %2 = slice %1 axis=0 start=0 step=2 : f32[2,2]\n"
    "  %3 = matmul %2, %0 bits=32 : f32[2,3] recompute=7\n"
    "  accumulate @ampc.gradient.w, %3\n"
    "}\n"
    "\n"
    "close {\n"
    "  %0 = load @ampc.gradient.w : f32[2,3]\n"
    "  %factor = constant 0.1 : f32[]\n"
    "  %ok = test_finite %0, %factor : bool[]\n"
    "  %3 = unscale %0, %factor : f32[2,3]\n"
    "  store @w, %3 if %ok\n"
    "  clear @ampc.gradient.w\n"
    "}\n"
    "\n"
    "eval {\n"
    "}\n";

static const char *printed(const Program *program) {
    Text text = {.arena = program->arena};
    lowered_print(program, &text);
    return text_string(&text);
}

// The text as it prints after being read, or the error.
static const char *reprinted(Arena *arena, const char *text) {
    Error error;
    const Program *program = read_verified(arena, text, &error);
    return program ? printed(program) : arena_format(arena, "%s", error.message);
}

Test(lowered, prints_what_it_read) {
    Arena arena = {0};
    cr_expect_str_eq(reprinted(&arena, sample), sample);
    arena_release(&arena);
}

Test(lowered, keeps_the_lines_of_one_word) {
    Arena arena = {0};
    const char *edited = replaced(&arena, sample, "needs_full_rows",
                                  "no_master_weights\nallow_tf32\nneeds_full_rows");
    cr_expect_str_eq(reprinted(&arena, edited), edited);
    arena_release(&arena);
}

Test(lowered, takes_any_spacing_comments_and_line_ends) {
    Arena arena = {0};
    const char *edited = replaced(&arena, sample, "%3 = unscale %0, %factor : f32[2,3]\n",
                                  "\n%99=unscale\t%0 ,%factor:f32 [ 2, 3 ] # mine\r");
    edited = replaced(&arena, edited, "%3 if", "%99 if");
    Text text = {.arena = &arena};
    text_print(&text, "\xef\xbb\xbf# A note.\r\n\r\n");
    for (const char *at = edited; at[1]; at++) {
        text_print(&text, "%s%c", *at == '\n' ? "\r" : "", *at);
    }
    cr_expect(lowered_recognise(&(Source){.text = text.data, .size = text.length}));
    cr_expect_not(lowered_recognise(&(Source){.text = "const ampc = 1", .size = 14}));
    cr_expect_str_eq(reprinted(&arena, text.data), sample);
    arena_release(&arena);
}

Test(lowered, makes_labels_unique_and_remarks_on_model_lines) {
    Arena arena = {0};
    Error error;
    Program *program = read_verified(&arena, sketch_text(&arena, (Sketch){0}), &error);
    const Source model = {.name = "model.ir", .text = "a b\nc\n", .size = 6};
    const Origin origins[] = {{.source = &model}, {&model, .offset = 2}, {&model, .offset = 4}};
    const char *labels[] = {"ok", "ok", "ok.2", "ok", "7", "not plain"};
    Builder builder = {.program = program, .graph = &program->regions[REGION_EVAL]};
    for (int i = 0; i < COUNT_OF(labels); i++) {
        builder.origin = &origins[min_of(i, 2)];
        build_label(&builder, build_iota(&builder, 1), labels[i]);
    }
    const char *text = printed(program);
    cr_expect_str_eq(strstr(text, "eval {"), "eval {\n"
                                             "  %ok = iota : i32[1]  # model.ir:1\n"
                                             "  %ok.2 = iota : i32[1]\n"
                                             "  %ok.2.2 = iota : i32[1]  # model.ir:2\n"
                                             "  %ok.3 = iota : i32[1]\n"
                                             "  %4 = iota : i32[1]\n"
                                             "  %5 = iota : i32[1]\n"
                                             "}\n");
    const char *bare = replaced(&arena, text, "  # model.ir:1", "");
    cr_expect_str_eq(reprinted(&arena, text), replaced(&arena, bare, "  # model.ir:2", ""));
    arena_release(&arena);
}

Test(lowered, writes_reals_in_their_shortest_form) {
    static const struct {
        double value;
        DType dtype;
        const char *text;
    } cases[] = {
        {0.1, DTYPE_F32, "0.1"},          {0.1, DTYPE_F16, "0.1"},
        {1.0 / 3, DTYPE_BF16, "0.334"},   {1.0 / 3, DTYPE_F32, "0.33333334"},
        {2000, DTYPE_F32, "2000"},        {1e30, DTYPE_F32, "1e+30"},
        {0x1p-149, DTYPE_F32, "1e-45"},   {0.1 + 0.2, DTYPE_F64, "0.30000000000000004"},
        {-INFINITY, DTYPE_F16, "-inf"},   {-NAN, DTYPE_F32, "nan"},
        {0x1p-1074, DTYPE_F64, "5e-324"}, {-0.0, DTYPE_F64, "-0"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        double value = scalar_from_double(cases[i].value, cases[i].dtype).real;
        RealText real = real_to_text(value, cases[i].dtype);
        cr_expect_str_eq(real.text, cases[i].text);
    }
}

Test(lowered, keeps_every_bit_of_a_real) {
    for (uint64_t i = 0; i < 8000; i++) {
        DType dtype = (DType)(DTYPE_F16 + i % 4);
        uint64_t bits = mix64(i);
        Scalar value = scalar_read(&bits, 0, dtype);
        RealText real = real_to_text(value.real, dtype);
        double read = 0;
        bool parsed = real_from_text(real.text, &read);
        bool same = scalar_from_double(read, dtype).integer == value.integer;
        cr_assert(parsed && (same || (isnan(value.real) && isnan(read))), "%a: %s", value.real,
                  real.text);
    }
}

Test(lowered, points_at_mistakes) {
    static const struct {
        const char *old, *edit, *message;
    } cases[] = {
        {AMPC_RELEASE, "0.0.9",
         "1:14: error: ampc 0.0.9 printed this text, and ampc " AMPC_RELEASE},
        {"autodiff", "clap", "there is no pass `clap`; did you mean `clip`?"},
        {"batch=4", "batch=4.5", "3:31: error: expected a whole number"},
        {"batch=4 ", "", "3:25: error: expected `batch`"},
        {"dynamic", "static", "4:12: error: expected `dynamic` or `fixed`"},
        {"growth=2", "growth=2x", "4:38: error: expected a number"},
        {"\\x0a\"", "", "6:17: error: this string is never closed"},
        {"\\x0a", "\\x00", "6:31: error: a string holds no NUL"},
        {"\\x0a", "\\n", "6:31: error: a string holds no NUL, and no escape but"},
        {"param @w", "parm @w", "15:1: error: there is no role `parm`; did you mean `param`?"},
        {"@ampc.gradient.w :", "@w :", "17:10: error: @w is declared twice"},
        {"of @w", "of @v", "17:41: error: there is no variable `v`"},
        {"true", "1", "22:17: error: expected `true` or `false`"},
        {"808", "809", "24:17: error: expected a whole number of at most 64 bits"},
        {"%0 = load @w", "load @w", "28:3: error: `load` needs `%NAME =` before it"},
        {"%0 = load @w : f32[2,3]", "%0 = load @w", "28:15: error: expected `:`"},
        {"[1,0]", "[1]", "29:19: error: f32[3,2] has 2 axes, not 1"},
        {"f32[3,2]", "f32[1,1,1,1,1,1,1,3,2]", "29:52: error: a tensor has at most 8 axes"},
        {"f32[3,2]", "f32[3 2]", "29:38: error: expected `,` or `]`"},
        {"f32[3,2]", "float[3,2]", "29:32: error: there is no type `float`"},
        {"%2 = slice", "%1 = slice", "30:3: error: %1 is defined twice in `micro`"},
        {" step=2", "", "30:32: error: expected `step`"},
        {"matmul", "matmull", "31:8: error: there is no op `matmull`; did you mean `matmul`?"},
        {"%2, %0", "%3, %0", "31:15: error: %3 is not defined above this line of `micro`"},
        {"%2, %0", "%2,", "31:19: error: expected `%`"},
        {"recompute=7", "recompute=0", "31:41: error: `recompute` takes a number from 1"},
        {"autodiff", "recompute", "31:3: error: `recompute=` counts only in `micro`, and before"},
        {"recompute=7", "minds_rows", "31:3: error: `minds_rows` counts only in"},
        {"  accumulate", "  %4 = accumulate", "32:3: error: `accumulate` has no result to name"},
        {"%3 if %ok", "%1 if %ok", "40:13: error: %1 is not defined above this line of `close`"},
        {"%3 if %ok", "%3, %ok", "40:15: error: expected the end of the line"},
        {"eval {\n}\n", "eval {\n", "44:6: error: `eval` is never closed"},
        {"eval {\n}\n", "", "44:1: error: expected `eval`"},
        {"eval {\n}\n", "eval {\n}\nmore", "46:1: error: nothing may follow `eval`"},
    };
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const char *message =
            reprinted(&arena, replaced(&arena, sample, cases[i].old, cases[i].edit));
        cr_expect(strstr(message, cases[i].message) && strchr(message, '^'), "wanted %s\ngot %s",
                  cases[i].message, message);
    }
    arena_release(&arena);
}

// Whatever is accepted must also print and read back.
static bool is_refused_or_stable(const char *text, size_t size) {
    Arena arena = {0};
    SourceSet sources = {0};
    Error error = {""};
    const Program *program =
        lowered_read(&arena, source_add(&arena, &sources, "test.ir", text, size), &error);
    bool sound = program && verify_program(program, &error)
                     ? strcmp(reprinted(&arena, printed(program)), printed(program)) == 0
                     : strstr(error.message, "error: ") != NULL;
    arena_release(&arena);
    return sound;
}

Test(lowered, survives_damage_at_every_byte) {
    static const char bytes[] = "\0\n\"\\9-%@#\xff";
    for (size_t at = 0; at < sizeof sample - 1; at++) {
        bool sound = is_refused_or_stable(sample, at);
        for (size_t i = 0; i < sizeof bytes - 1; i++) {
            char damaged[sizeof sample];
            memcpy(damaged, sample, sizeof sample);
            damaged[at] = bytes[i];
            sound = sound && is_refused_or_stable(damaged, sizeof sample - 1);
        }
        cr_assert(sound, "at byte %zu", at);
    }
}

Test(lowered, the_manual_names_every_op_role_and_pass) {
    char *manual;
    size_t size;
    Error error;
    cr_assert(file_read(SOURCE_DIR "/docs/internals/lowered.md", MAX_SOURCE_BYTES, &manual, &size,
                        &error));
    Arena arena = {0};
    Strings names = {0};
    for (int op = 0; op < OP_COUNT; op++) {
        PUSH(&arena, names, op_info((Op)op)->name);
    }
    for (int role = 0; role < ROLE_COUNT; role++) {
        PUSH(&arena, names, role_name((Role)role));
    }
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        PUSH(&arena, names, stage_name((Stage)stage));
    }
    for (int i = 0; i < names.count; i++) {
        const char *quoted = arena_format(&arena, "`%s`", names.items[i]);
        cr_expect(strstr(manual, quoted), "%s is missing", quoted);
    }
    free(manual);
    arena_release(&arena);
}
