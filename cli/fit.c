// --fit SIZE.
#include "cli/message.h"
#include "cli/program.h"

#include <inttypes.h>

#if !HAVE_COMPILER
bool fit_recipe(Arena *arena, Recipe *recipe, int64_t bytes, Fit *fit, Error *error) {
    (void)bytes, (void)fit;
    return compile(arena, recipe, EMIT_STEP, NULL, NULL, error);
}
#endif

bool program_fit(Program *program, Error *error) {
    int64_t bytes = (int64_t)program->options->fit;
    Fit fit = {0};
    if (!fit_recipe(program->arena, &program->recipe, bytes, &fit, error)) {
        return false;
    }
    if (fit.bytes > bytes) {
        return FAIL(
            error,
            "nothing fits in %s: even with batch = 1 the plan takes %s. Try `recompute` for "
            "the activations; or `trainable`, LoRA or `master_weights = false` for the weights "
            "and the optimizer's state",
            bytes_in_words(bytes).text, bytes_in_words(fit.bytes).text);
    }
    say("--fit %s batch = %" PRId64 " and accumulate = %" PRId64 ", which take %s of %s",
        fit.is_changed ? "chose" : "keeps", fit.batch, fit.accumulate,
        bytes_in_words(fit.bytes).text, bytes_in_words(bytes).text);
    if (fit.difference) {
        say_warning(arena_format(program->arena, "the fitted run cannot equal the unfitted one: %s",
                                 fit.difference));
    }
    return true;
}
