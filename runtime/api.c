// The boundary of the library. It refuses NULL, adapts structs of other releases' sizes, and keeps
// the caller's floating-point mode and CUDA device apart from the trainer's.
#include "runtime/constants.h"
#include "runtime/trainer.h"

#include "base/file.h"
#include "runtime/boundary.h"
#include "runtime/export.h"
#include "runtime/merge.h"

#include <stdlib.h>
#include <string.h>

// Written only by a call that fails.
static _Thread_local Failure last;

static ampc_status status_of(bool succeeded) {
    return succeeded ? AMPC_OK : last.status;
}

static bool is_given(const void *argument, const char *function, const char *name) {
    return argument || REFUSE(&last, "%s: `%s` is NULL", function, name);
}

#define GIVEN(argument) is_given(argument, __func__, #argument)

static bool is_sized(const void *callers, const char *function, const char *name) {
    return is_given(callers, function, name) &&
           (has_valid_size(callers) ||
            REFUSE(&last, "%s: `%s` has no valid size; start it from its _INIT value", function,
                   name));
}

#define SIZED(argument) is_sized(argument, __func__, #argument)

static bool enter(ampc_trainer *trainer, const char *call) {
    if (trainer->fatal.status != AMPC_OK) {
        last = trainer->fatal;
        return false;
    }
    ranks_begin_call(&trainer->ranks, call);
    trainer->callers_mode = float_mode_reset();
    if (DEVICE_CALL(trainer, enter, &last)) {
        return true;
    }
    float_mode_restore(trainer->callers_mode);
    trainer->fatal = last;
    return false;
}

static bool leave(ampc_trainer *trainer, bool succeeded) {
    trainer->device->functions->leave(trainer->device);
    float_mode_restore(trainer->callers_mode);
    if (!succeeded && (last.status == AMPC_DEVICE_FAILED || last.status == AMPC_RANK_FAILED)) {
        trainer->fatal = last;
    }
    return succeeded;
}

// Calls a function of trainer.h with the device entered.
#define ENTERED(call) (GIVEN(trainer) && enter(trainer, __func__) && leave(trainer, call))
#define CALL(function, ...) ENTERED(function(__VA_ARGS__, &last))
// The same, where a failure on one rank is to be one on all.
#define JOINT_CALL(function, ...) \
    ENTERED(ranks_agree(&trainer->ranks, function(__VA_ARGS__, &last), &last))

// For functions with parameters of these names. Memory that is only read is never written through.
#define ON_HOST (&(CallerMemory){(void *)data, bytes, false, NULL})
#define ON_DEVICE (&(CallerMemory){(void *)data, bytes, true, stream})

const char *ampc_version(void) {
    return AMPC_RELEASE;
}

const char *ampc_last_error(void) {
    return last.error.message;
}

ampc_status ampc_fail(ampc_status status, const char *message) {
    Failure failure = {.status = status};
    error_set(&failure.error, "%s", message ? message : "");
    last = failure;
    return status;
}

static bool open_step(StepSupply supply, const ampc_options *callers, ampc_trainer **trainer) {
    ampc_options options = AMPC_OPTIONS_INIT;
    if (callers) {
        copy_members(&options, callers);
    }
    FloatMode mode = float_mode_reset();
    *trainer = trainer_open(&supply, &options, &last);
    float_mode_restore(mode);
    return *trainer;
}

ampc_status ampc_open(const char *path, const ampc_options *options, ampc_trainer **trainer) {
    if (!GIVEN(trainer)) {
        return last.status;
    }
    *trainer = NULL;
    if (!GIVEN(path) || (options && !SIZED(options))) {
        return last.status;
    }
    char *bytes;
    size_t size = 0;
    bool is_read = FILE_CALL(&last, file_read(path, MAX_STEP_BYTES, &bytes, &size, &last.error));
    StepSupply supply = {.bytes = is_read ? bytes : NULL, .size = size, .name = path};
    return status_of(open_step(supply, options, trainer));
}

ampc_status ampc_open_memory(const void *step, size_t bytes, const ampc_options *options,
                             ampc_trainer **trainer) {
    if (!GIVEN(trainer)) {
        return last.status;
    }
    *trainer = NULL;
    if (!GIVEN(step) || (options && !SIZED(options))) {
        return last.status;
    }
    char *copy = malloc(bytes ? bytes : 1);
    if (copy) {
        memcpy(copy, step, bytes);
    } else {
        (void)OUT_OF_MEMORY(&last);
    }
    StepSupply supply = {.bytes = copy, .size = bytes, .name = "the step in memory"};
    return status_of(open_step(supply, options, trainer));
}

ampc_status ampc_open_made(ampc_step_maker *make, void *context, const ampc_options *options,
                           ampc_trainer **trainer) {
    if (!GIVEN(trainer)) {
        return last.status;
    }
    *trainer = NULL;
    return status_of((make || is_given(NULL, __func__, "make")) && (!options || SIZED(options)) &&
                     open_step((StepSupply){make, context, .name = "the step"}, options, trainer));
}

void ampc_abandon(ampc_trainer *trainer, const char *reason) {
    if (trainer) {
        FloatMode mode = float_mode_reset();
        trainer_close(trainer, reason);
        float_mode_restore(mode);
    }
}

void ampc_close(ampc_trainer *trainer) {
    ampc_abandon(trainer, NULL);
}

ampc_status ampc_get_info(const ampc_trainer *trainer, ampc_info *info) {
    if (!GIVEN(trainer) || !SIZED(info)) {
        return last.status;
    }
    const StepProgram *program = trainer->file.program;
    const char *why_full = step_string(&trainer->file, program->needs_full_rows);
    ampc_info own = {
        .size = sizeof own,
        .device = trainer->device->name,
        .description = trainer->description,
        .batch = program->batch,
        .accumulate = program->accumulate,
        .trains = program->trains,
        .needs_full_rows = *why_full ? why_full : NULL,
        .tensor_count = trainer->layout.tensor_count,
        .metric_count = trainer->layout.metric_count,
        .metric_names = trainer->layout.metric_names,
        .has_ema = trainer->layout.has_ema,
        .rank = trainer->ranks.rank,
        .ranks = trainer->ranks.count,
        .has_loss = step_find_variable(&trainer->file, RESULT_PREFIX, "loss", SUM_SUFFIX) != NULL,
        .uses_total_steps = trainer->layout.total_steps->readers != 0,
        .accept_changes = trainer->accepts_changes,
        .has_batch_statistics = program->least_rows > 0,
        .least_rows = trainer_least_rows(trainer),
    };
    copy_members(info, &own);
    return AMPC_OK;
}

ampc_status ampc_get_tensor(const ampc_trainer *trainer, size_t index, ampc_tensor *tensor) {
    if (!GIVEN(trainer) || !SIZED(tensor)) {
        return last.status;
    }
    if (index >= trainer->layout.tensor_count) {
        return status_of(REFUSE(&last, "there is no tensor %zu: the step has %zu, counted from 0",
                                index, trainer->layout.tensor_count));
    }
    ampc_tensor own = AMPC_TENSOR_INIT;
    trainer_describe_tensor(trainer, index, &own);
    for (int axis = own.flags & AMPC_HAS_ROWS ? 1 : 0; own.kind == AMPC_INPUT && axis < own.rank;
         axis++) {
        own.size_constants[axis] = constants_find_size(&trainer->file, own.shape[axis]);
    }
    copy_members(tensor, &own);
    return AMPC_OK;
}

ampc_status ampc_set_input(ampc_trainer *trainer, const char *name, const void *data,
                           size_t bytes) {
    return status_of(GIVEN(name) && GIVEN(data) && CALL(trainer_set_input, trainer, name, ON_HOST));
}

ampc_status ampc_train(ampc_trainer *trainer, size_t rows) {
    return status_of(CALL(trainer_train, trainer, rows));
}

ampc_status ampc_flush(ampc_trainer *trainer) {
    return status_of(CALL(trainer_flush, trainer));
}

ampc_status ampc_wait(ampc_trainer *trainer) {
    return status_of(CALL(trainer_wait, trainer));
}

ampc_status ampc_recover(ampc_trainer *trainer) {
    return status_of(JOINT_CALL(trainer_recover, trainer));
}

ampc_status ampc_salvage(ampc_trainer *trainer, int *is_exact) {
    if (!GIVEN(trainer) || !GIVEN(is_exact) || !trainer_go_alone(trainer, &last)) {
        return last.status;
    }
    return status_of(CALL(trainer_salvage, trainer, is_exact));
}

ampc_status ampc_set_lr_factor(ampc_trainer *trainer, double factor) {
    return status_of(JOINT_CALL(trainer_set_lr_factor, trainer, factor));
}

ampc_status ampc_set_total_steps(ampc_trainer *trainer, int64_t total_steps) {
    return status_of(JOINT_CALL(trainer_set_total_steps, trainer, total_steps));
}

const char *ampc_outcome_name(ampc_outcome outcome) {
    switch (outcome) {
    case AMPC_OUTCOME_APPLIED:
        return "applied";
    case AMPC_OUTCOME_OVERFLOW:
        return "overflow";
    case AMPC_OUTCOME_NONFINITE_LOSS:
        return "nonfinite_loss";
    case AMPC_OUTCOME_EMPTY:
        return "empty";
    case AMPC_OUTCOME_BAD_INDEX:
        return "bad_index";
    }
    return "unknown";
}

ampc_status ampc_next_report(ampc_trainer *trainer, ampc_report *report) {
    ampc_report own = AMPC_REPORT_INIT;
    bool found = false;
    if (!SIZED(report) || !CALL(trainer_next_report, trainer, &own, &found)) {
        return last.status;
    }
    if (!found) {
        return AMPC_NO_REPORT;
    }
    copy_members(report, &own);
    return AMPC_OK;
}

ampc_status ampc_eval(ampc_trainer *trainer, size_t rows, unsigned wanted) {
    return status_of(CALL(trainer_eval, trainer, rows, wanted));
}

ampc_status ampc_finish_eval(ampc_trainer *trainer, ampc_evaluation *evaluation) {
    ampc_evaluation own = AMPC_EVALUATION_INIT;
    if (!SIZED(evaluation) || !JOINT_CALL(trainer_finish_eval, trainer, &own)) {
        return last.status;
    }
    copy_members(evaluation, &own);
    return AMPC_OK;
}

ampc_status ampc_read_output(ampc_trainer *trainer, const char *name, void *data, size_t bytes) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     CALL(trainer_read_output, trainer, name, ON_HOST));
}

ampc_status ampc_read_tensor(ampc_trainer *trainer, const char *name, void *data, size_t bytes) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     CALL(trainer_read_tensor, trainer, name, ON_HOST));
}

ampc_status ampc_write_tensor(ampc_trainer *trainer, const char *name, const void *data,
                              size_t bytes) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     JOINT_CALL(trainer_write_tensor, trainer, name, ON_HOST));
}

ampc_status ampc_set_input_device(ampc_trainer *trainer, const char *name, const void *data,
                                  size_t bytes, void *stream) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     CALL(trainer_set_input, trainer, name, ON_DEVICE));
}

ampc_status ampc_read_output_device(ampc_trainer *trainer, const char *name, void *data,
                                    size_t bytes, void *stream) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     CALL(trainer_read_output, trainer, name, ON_DEVICE));
}

ampc_status ampc_read_tensor_device(ampc_trainer *trainer, const char *name, void *data,
                                    size_t bytes, void *stream) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     CALL(trainer_read_tensor, trainer, name, ON_DEVICE));
}

ampc_status ampc_write_tensor_device(ampc_trainer *trainer, const char *name, const void *data,
                                     size_t bytes, void *stream) {
    return status_of(GIVEN(name) && GIVEN(data) &&
                     JOINT_CALL(trainer_write_tensor, trainer, name, ON_DEVICE));
}

ampc_status ampc_save(ampc_trainer *trainer, const char *path) {
    return status_of(GIVEN(path) && JOINT_CALL(trainer_save, trainer, path));
}

ampc_status ampc_resume(ampc_trainer *trainer, const char *path) {
    return status_of(GIVEN(path) && JOINT_CALL(trainer_resume, trainer, path));
}

ampc_status ampc_get_position(ampc_trainer *trainer, ampc_position *position) {
    ampc_position own = AMPC_POSITION_INIT;
    if (!SIZED(position) || !CALL(trainer_get_position, trainer, &own)) {
        return last.status;
    }
    copy_members(position, &own);
    return AMPC_OK;
}

ampc_status ampc_start_profile(ampc_trainer *trainer, ampc_profile *profile) {
    ampc_profile own = AMPC_PROFILE_INIT;
    if (!SIZED(profile) || !CALL(trainer_start_profile, trainer, &own)) {
        return last.status;
    }
    copy_members(profile, &own);
    return AMPC_OK;
}

ampc_status ampc_stop_profile(ampc_trainer *trainer) {
    return status_of(CALL(trainer_stop_profile, trainer));
}

ampc_status ampc_get_launch(const ampc_trainer *trainer, size_t index, ampc_launch *launch) {
    ampc_launch own = AMPC_LAUNCH_INIT;
    if (!GIVEN(trainer) || !SIZED(launch) ||
        !trainer_describe_launch(trainer, index, &own, &last)) {
        return last.status;
    }
    copy_members(launch, &own);
    return AMPC_OK;
}

ampc_status ampc_set_note(ampc_trainer *trainer, const char *name, const char *text) {
    return status_of(GIVEN(trainer) && GIVEN(name) && trainer_set_note(trainer, name, text, &last));
}

ampc_status ampc_get_constant(const ampc_trainer *trainer, const char *name, const char **json) {
    if (!GIVEN(trainer) || !GIVEN(name) || !GIVEN(json)) {
        return last.status;
    }
    *json = constants_find(&trainer->file, name);
    return AMPC_OK;
}

ampc_status ampc_get_note(const ampc_trainer *trainer, const char *name, const char **text) {
    return status_of(GIVEN(trainer) && GIVEN(name) && GIVEN(text) &&
                     trainer_get_note(trainer, name, text, &last));
}

ampc_status ampc_load_weights(ampc_trainer *trainer, ampc_weights *weights) {
    if (!SIZED(weights)) {
        return last.status;
    }
    ampc_weights own = AMPC_WEIGHTS_INIT;
    copy_members(&own, weights);
    bool loaded = JOINT_CALL(trainer_load_weights, trainer, &own);
    copy_members(weights, &own);
    return status_of(loaded);
}

ampc_status ampc_export(ampc_trainer *trainer, const char *path) {
    return status_of(GIVEN(path) && JOINT_CALL(trainer_export, trainer, path, false));
}

ampc_status ampc_export_ema(ampc_trainer *trainer, const char *path) {
    return status_of(GIVEN(path) && JOINT_CALL(trainer_export, trainer, path, true));
}

ampc_status ampc_export_adapter(ampc_trainer *trainer, const char *folder) {
    return status_of(GIVEN(folder) && JOINT_CALL(trainer_export_adapter, trainer, folder));
}

ampc_status ampc_check_adapter(ampc_trainer *trainer) {
    return status_of(GIVEN(trainer) && trainer_export_adapter(trainer, NULL, &last));
}

ampc_status ampc_export_checkpoint(const ampc_exports *exports) {
    if (!SIZED(exports)) {
        return last.status;
    }
    ampc_exports own = AMPC_EXPORTS_INIT;
    copy_members(&own, exports);
    FloatMode mode = float_mode_reset();
    bool written = is_given(own.checkpoint, __func__, "exports->checkpoint") &&
                   (own.merged ? merge_export(&own, &last) : checkpoint_export(&own, &last));
    float_mode_restore(mode);
    return status_of(written);
}
