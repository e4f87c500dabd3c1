// The order of the passes is the training protocol. Each inserts visible nodes, and knows nothing
// of the model or the optimizer; speed comes afterwards, from simplify and from plan/.
#include "passes/pipeline.h"

#include "ir/expand.h"
#include "ir/lowered.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/verify_protocol.h"

static const struct {
    Pass *run;
    bool for_training; // An inference program passes it by.
} passes[STAGE_COUNT] = {
    [STAGE_MASK_ROWS] = {mask_rows, false},         // Padding rows get weight 0.
    [STAGE_CHECK_INDICES] = {check_indices, false}, // A bad index is recorded.
    [STAGE_AUTOCAST] = {autocast, false},           // Products round to the precision.
    [STAGE_LAYOUT] = {keep_layout, false},          // Convolutions stay channels-last.
    [STAGE_AUTODIFF] = {autodiff, false},           // The backward pass...
    [STAGE_RECOMPUTE] = {recompute, true},          // ...which may rebuild activations,
    [STAGE_LOSS_SCALE] = {scale_loss, true},        // and whose seed carries the scale.
    [STAGE_ACCUMULATE] = {accumulate, false},       // Micro-batches add up to a window.
    [STAGE_COMBINE_RANKS] = {combine_ranks, true},  // And so do the ranks, which must agree.
    [STAGE_UNSCALE] = {unscale, true},              // Once, when the window closes.
    [STAGE_CLIP] = {clip, true},                    // On true gradients.
    [STAGE_QUANTIZE] = {quantize, false},           // Frozen weights may be 4 bits.
    [STAGE_NARROW_PARAMETERS] = {narrow_parameters, false}, // Where 16 bits are to do.
    [STAGE_SKIP] = {skip, true},                            // A verdict guards lasting writes.
    [STAGE_EMA] = {keep_averages, true},                    // Once for each applied window.
    [STAGE_SCALER] = {adjust_scale, true},                  // Between windows, never inside one.
    [STAGE_NARROW_COPIES] = {keep_narrow_copies, false},    // Weights round once per update.
    [STAGE_SIMPLIFY] = {simplify, false},
};

static bool verify_and_prune(Program *program, Error *error) {
    if (!verify_program(program, error) || !verify_protocol(program, error) ||
        !verify_ranks(program, error)) {
        return false;
    }
    program_sweep(program, program->regions, REGION_COUNT);
    if (program_count_nodes(program) > MAX_LOWERED_NODES) {
        return FAIL_AT(error, NULL, "the program grows past the limit of %d operations",
                       MAX_LOWERED_NODES);
    }
    return true;
}

Program *pipeline_read(Arena *arena, SourceSet *sources, const Strings *defines, Error *error) {
    source_index_lines(arena, sources);
    const Source *model = sources->files.items[0];
    bool is_lowered = lowered_recognise(model);
    if (is_lowered && (sources->configs.count || (defines && defines->count))) {
        error_set(error, "%s is lowered text, which %s cannot change; edit its settings instead",
                  model->path, sources->configs.count ? "--config" : "-D");
        return NULL;
    }
    Program *program = is_lowered ? lowered_read(arena, model, error)
                                  : expand_model(arena, sources, defines, error);
    return program && verify_and_prune(program, error) ? program : NULL;
}

bool pipeline_lower(Program *program, Stage last, Error *error) {
    while (program->stage < last) {
        Stage stage = ++program->stage;
        if (passes[stage].for_training && !program_trains(program)) {
            continue;
        }
        if (!passes[stage].run(program, error)) {
            return false;
        }
        if (!verify_and_prune(program, error)) {
            error_append(error, "\n  found after the pass %s", stage_name(stage));
            return false;
        }
    }
    return true;
}
