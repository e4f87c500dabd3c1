// ampc export: weights, their averages, an adapter or a merged model from a checkpoint.
#include "cli/commands.h"

static ampc_status compile_model(Session *session, ampc_exports *exports) {
    ampc_compile_options compile = session_compile_options(session);
    compile.target = "cpu";
    TRY(session_spare(session, session->options->model));
    TRY(ampc_program_open(session->options->model, &compile, &session->program));
    TRY(ampc_program_emit(session->program, NULL, NULL, &exports->step, &exports->step_bytes));
    return session_spare_sources(session);
}

ampc_status run_export(Session *session) {
    const Options *options = session->options;
    const char *output = options->output ? options->output : options->export;
    ampc_exports exports = AMPC_EXPORTS_INIT;
    exports.checkpoint = options->path;
    exports.base = options->weights.count ? options->weights.items[0] : NULL;
    exports.accept_changes = options->accept_changes;
    if (options->merge) {
        exports.merged = output;
        output = NULL;
    }
    exports.weights = options->ema ? NULL : output;
    exports.averages = options->ema && output ? output : options->export_ema;
    exports.adapter = options->export_adapter;
    exports.adapter_of_averages = options->ema;
    if (options->model) {
        TRY(compile_model(session, &exports));
    }
    return ampc_export_checkpoint(&exports);
}
