// Lowered text may be edited in any way at any stage. Whatever the verifiers let through must reach
// the end of the compiler, or an error; a crash fails the test.
#include "base/integer.h"
#include "base/random.h"
#include "codegen/compile.h"
#include "ir/lowered.h"
#include "tests/ops/cases.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

enum {
    EDITS_PER_STAGE = 150
};

static const char model[] =
    "const batch = 2\n"
    "input x : f32[batch, 2]\n"
    "input label : i32[batch]\n"
    "fn twice(x) {\n"
    "  return 2 * x\n"
    "}\n"
    "backward twice(x, grad) {\n"
    "  return 2 * grad\n"
    "}\n"
    "forward {\n"
    "  param w = uniform([2, 2])\n"
    "  state s = w[0]\n"
    "  h = twice@t(matmul(x, w)) + take(w, label)\n"
    "  s <- s + h[0]\n"
    "  loss = max(pad(h, 1, 1, 0), 1)\n"
    "  metric m = concat([h, x], 1)\n"
    "  output y = unfold(h, 1, 2)\n"
    "  metric c = conv_transpose(conv(h[:, none], w[:, none], 2, 1), w[:, none])\n"
    "}\n"
    "optimizer (p, g, lr) {\n"
    "  return sgd(p, g, lr, momentum=0.5)\n"
    "}\n"
    "train {\n"
    "  lr = 1\n"
    "  accumulate = 2\n"
    "  ema = 0.5\n"
    "  recompute = [\"t\"]\n"
    "  clip = by_ratio(1)\n"
    "}\n";

// A part of the text.
typedef struct {
    const char *start;
    int length;
} Piece;

// The word around a random place; or with other `stops`, the line.
static Piece any_piece(const Text *text, uint64_t *state, const char *stops) {
    *state = mix64(*state);
    const char *start = text->data + *state % text->length;
    while (start > text->data && !strchr(stops, start[-1])) {
        start--;
    }
    return (Piece){start, (int)strcspn(start, stops)};
}

static int kind_of(Piece word) {
    char first = *word.start;
    return first >= 'a' && first <= 'z' ? 'a' : first >= '0' && first <= '9' ? '0' : first;
}

static const char *with(Arena *arena, const Text *text, Piece old, Piece replacement) {
    return arena_format(arena, "%.*s%.*s%s", (int)(old.start - text->data), text->data,
                        replacement.length, replacement.start, old.start + old.length);
}

// Deletes a line, puts another in its place, or changes a word to another of its kind.
static const char *edited(Arena *arena, const Text *text, uint64_t state) {
    int how = (int)(state % 8);
    const char *stops = how < 2 ? "\n" : "\n ,=[]";
    Piece old = any_piece(text, &state, stops);
    Piece replacement = any_piece(text, &state, stops);
    while (how >= 2 && kind_of(replacement) != kind_of(old)) {
        replacement = any_piece(text, &state, stops);
    }
    return with(arena, text, old, how ? replacement : (Piece){"", 0});
}

// Returns whether the text was accepted.
static bool survives(Arena *arena, const char *text) {
    Recipe recipe = {.for_cpu = true, .for_cuda = true, .cpu = "x86-64-v3"};
    source_add(arena, &recipe.sources, "edited.ir", text, strlen(text));
    Compilation result;
    Error error = {""};
    bool accepted = compile(arena, &recipe, EMIT_IR, "memory", &result, &error);
    if (!accepted && !error.message[0]) {
        cr_expect_fail("refused without a word:\n%s", text);
    }
    arena_release(arena);
    return accepted;
}

Test(ops, edited_text_never_crashes_the_compiler) {
    Arena arena = {0};
    Arena scratch = {0};
    int accepted = 0;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        Error error;
        const Program *program = lower_model(&arena, model, (Stage)stage, &error);
        cr_assert(program, "%s", error.message);
        Text text = {.arena = &arena};
        lowered_print(program, &text);
        cr_assert(survives(&scratch, text.data), "after %s", stage_name((Stage)stage));
        const char *own = stage_name((Stage)stage);
        Piece claim = {strstr(text.data, own), (int)strlen(own)};
        for (int other = 0; other < STAGE_COUNT; other++) {
            const char *name = stage_name((Stage)other);
            survives(&scratch, with(&scratch, &text, claim, (Piece){name, (int)strlen(name)}));
        }
        for (uint64_t i = 0; i < EDITS_PER_STAGE; i++) {
            accepted += survives(&scratch, edited(&scratch, &text, random_key(3, stage, i)));
        }
    }
    cr_expect(accepted > EDITS_PER_STAGE, "only %d edits got past the verifiers", accepted);
    arena_release(&arena);
}
