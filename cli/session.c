#include "cli/session.h"

#include "base/file.h"
#include "cli/message.h"
#include "cli/option_table.h"

#include <inttypes.h>
#include <string.h>

ampc_status status_of(bool succeeded, const Error *error) {
    return succeeded ? AMPC_OK : ampc_fail(AMPC_BAD_FILE, error->message);
}

// Training and evaluation claim their own, and for as long as they last.
ampc_status session_check_outputs(Session *session) {
    const Options *options = session->options;
    session->outputs.arena = session->arena;
    for (const Option *option = option_table; option->name && !is_silent(); option++) {
        // What --merge writes is a folder.
        if (option->kind == VALUE_OUTPUT && !options->merge) {
            const void *field = (const char *)options + option->offset;
            outputs_add(&session->outputs, option->name, *(const char *const *)field);
        }
    }
    Error error;
    bool is_claimed = outputs_claim(&session->outputs, &error);
    if (options->command == COMMAND_TRAIN || options->command == COMMAND_EVAL) {
        outputs_release(&session->outputs);
    }
    return status_of(is_claimed, &error);
}

ampc_status session_spare(const Session *session, const char *input) {
    Error error;
    return status_of(outputs_spare(&session->outputs, input, &error), &error);
}

ampc_status session_write_result(const Session *session, const void *data, size_t size) {
    Error error;
    if (session->options->output) {
        return status_of(file_write(session->options->output, data, size, &error), &error);
    }
    fwrite(data, 1, size, stdout);
    return AMPC_OK;
}

const ampc_weights *session_weights(Session *session) {
    const Options *options = session->options;
    ampc_weights *weights = &session->weights;
    *weights = (ampc_weights)AMPC_WEIGHTS_INIT;
    weights->paths = options->weights.items;
    weights->path_count = (size_t)options->weights.count;
    weights->fresh = options->fresh.items;
    weights->fresh_count = (size_t)options->fresh.count;
    weights->renames = options->renames.items;
    weights->rename_count = (size_t)options->renames.count;
    return weights->path_count || weights->fresh_count ? weights : NULL;
}

ampc_compile_options session_compile_options(Session *session) {
    const Options *options = session->options;
    ampc_compile_options compile = AMPC_COMPILE_OPTIONS_INIT;
    compile.defines = options->defines.items;
    compile.define_count = (size_t)options->defines.count;
    compile.configs = options->configs.items;
    compile.config_count = (size_t)options->configs.count;
    compile.weights = session_weights(session);
    compile.classes = session->classes;
    compile.time = ampc_data_time(session->data);
    compile.packed = ampc_data_is_packed(session->data);
    compile.target = options->target;
    compile.cpu = options->cpu;
    compile.no_fuse = options->no_fuse;
    compile.fit = (int64_t)options->fit;
    compile.no_lazy_outputs = options->command == COMMAND_TRAIN;
    compile.on_message = say_for_library;
    return compile;
}

static ampc_status open_sources(Strings sources, ampc_data **data) {
    TRY(ampc_data_open(NULL, data));
    for (int i = 0; i < sources.count; i++) {
        TRY(ampc_data_add(*data, sources.items[i]));
    }
    return AMPC_OK;
}

// Training learns the data's classes, and evaluation tests those that were learnt.
ampc_status session_open_data(Session *session) {
    const Options *options = session->options;
    TRY(open_sources(options->data, &session->data));
    session->classes = ampc_data_classes(session->data);
    if (!session->classes || options->command == COMMAND_EVAL) {
        int64_t saved = ampc_saved_classes(session_weights(session));
        session->classes = saved ? saved : session->classes;
    }
    ampc_status status = options->val.count ? open_sources(options->val, &session->val) : AMPC_OK;
    return status == AMPC_OK
               ? status
               : ampc_fail(status, arena_format(session->arena, "--val: %s", ampc_last_error()));
}

ampc_status session_open_program(Session *session) {
    ampc_compile_options options = session_compile_options(session);
    TRY(session_spare(session, session->options->path));
    return ampc_program_open(session->options->path, &options, &session->program);
}

ampc_status session_spare_sources(const Session *session) {
    const char *path;
    for (size_t i = 0; (path = ampc_program_file(session->program, i)); i++) {
        TRY(session_spare(session, path));
    }
    return AMPC_OK;
}

double session_stall_limit(const Session *session) {
    uint64_t seconds = session->options->stall_limit;
    return seconds ? (double)seconds : AMPC_DEFAULT_STALL_LIMIT;
}

ampc_status session_start(const Session *session, ampc_program *program, const char *device,
                          ampc_trainer **trainer, ampc_info *info) {
    const Options *options = session->options;
    ampc_options settings = AMPC_OPTIONS_INIT;
    settings.device = device ? device : options->device ? options->device : settings.device;
    settings.seed = options->seed;
    settings.threads = (int64_t)options->threads;
    settings.accept_changes = options->accept_changes;
    settings.stall_limit = session_stall_limit(session);
    settings.communicator = ampc_team_communicator(session->team);
    // A rank that has failed by now waits to leave the team, and would never open its trainer.
    TRY(ampc_team_agree(session->team, AMPC_OK));
    TRY(ampc_program_start(program, &settings, trainer));
    *info = (ampc_info)AMPC_INFO_INIT;
    TRY(ampc_get_info(*trainer, info));
    if (strcmp(settings.device, "auto") == 0 && info->ranks > 1) {
        say("running on %" PRId64 " ranks; rank 0 on %s", info->ranks, info->description);
    } else if (strcmp(settings.device, "auto") == 0) {
        say("running on %s", info->description);
    }
    return session_spare_sources(session);
}

void session_close(Session *session, ampc_status status) {
    ampc_abandon(session->trainer, status == AMPC_OK ? NULL : ampc_last_error());
    ampc_program_close(session->program);
    ampc_data_close(session->val);
    ampc_data_close(session->data);
    outputs_release(&session->outputs);
}
