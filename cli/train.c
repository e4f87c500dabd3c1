// ampc train: hands the flags to ampc_fit, and shows how the run goes.
#include "base/shell.h"
#include "cli/commands.h"
#include "cli/interrupt.h"
#include "cli/message.h"
#include "cli/progress.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    const Session *session;
    Progress progress;
} Display;

static void show_message(void *context, int is_warning, const char *message) {
    progress_stop(&((Display *)context)->progress);
    say_for_library(NULL, is_warning, message);
}

static int show_start(void *context, const ampc_progress *progress) {
    Display *display = context;
    const Options *options = display->session->options;
    if (options->save) {
        interrupt_catch();
    }
    // A reader of the log or the messages that goes away must not take the weights with it.
    if (options->save || options->save_best || options->export || options->export_ema ||
        options->export_adapter) {
        signal(SIGPIPE, SIG_IGN);
    }
    progress_start(&display->progress, progress);
    return 0;
}

static int show_window(void *context, const ampc_progress *progress, const ampc_report *report) {
    progress_add(&((Display *)context)->progress, progress, report);
    return 0;
}

static int show_validation(void *context, const ampc_progress *progress,
                           const ampc_evaluation *evaluation, int is_best) {
    progress_show_validation(&((Display *)context)->progress, progress, evaluation, is_best);
    return 0;
}

static uint64_t augment_bits(const char *names) {
    return (names && strstr(names, "crop") ? AMPC_AUGMENT_CROP : 0) |
           (names && strstr(names, "flip") ? AMPC_AUGMENT_FLIP : 0);
}

static ampc_fit_options fit_options(Session *session, Display *display) {
    const Options *flags = session->options;
    return (ampc_fit_options){
        .size = sizeof(ampc_fit_options),
        .data = session->data,
        .val = session->val,
        .weights = session_weights(session),
        .epochs = (int64_t)flags->epochs,
        .windows = (int64_t)flags->windows,
        .no_shuffle = flags->no_shuffle,
        .drop_last = flags->drop_last,
        .augment = augment_bits(flags->augment),
        .threads = (int64_t)flags->threads,
        .val_every = (int64_t)flags->val_every,
        .ema = flags->ema,
        .patience = (int64_t)flags->patience,
        .best_by = flags->best_by,
        .save = flags->save,
        .save_best = flags->save_best,
        .resume = flags->resume,
        .save_every = (int64_t)flags->save_every,
        .keep = (int64_t)flags->keep,
        .overwrite = flags->overwrite,
        .export_weights = flags->export,
        .export_ema = flags->export_ema,
        .export_adapter = flags->export_adapter,
        .log = flags->log,
        .tensorboard = flags->tensorboard,
        .interrupts = interrupt_count(),
        .prober = ampc_program_prober(session->program),
        .context = display,
        .on_message = show_message,
        .on_start = show_start,
        .on_window = show_window,
        .on_validation = show_validation,
    };
}

static void print_best(const Options *options, const ampc_fit_result *result) {
    const char *by = options->best_by ? options->best_by : "loss";
    if (result->best_window) {
        printf("best validation %.*s %.4g, after window %" PRId64 "\n", (int)strcspn(by, ":"), by,
               result->best, result->best_window);
    } else if (options->save_best) {
        say_warning("no validation gave a finite result, so --save-best wrote nothing");
    }
}

ampc_status run_train(Session *session) {
    TRY(session_open_data(session));
    TRY(session_open_program(session));
    TRY(session_start(session, session->program, NULL, &session->trainer, &session->info));
    Display display = {session, progress_create(session->arena, &session->info)};
    ampc_fit_options options = fit_options(session, &display);
    ampc_fit_result result = AMPC_FIT_RESULT_INIT;
    ampc_status status = ampc_fit(session->trainer, &options, &result);
    progress_stop(&display.progress);
    // After a stall, the rank that has saved need not be the first.
    if (result.is_saved && ampc_team_has_stalled() && result.ending == AMPC_ENDING_FAILED) {
        set_silent(false);
    }
    bool is_finished =
        result.ending == AMPC_ENDING_COMPLETE || result.ending == AMPC_ENDING_STOPPED;
    if (is_finished && !is_silent()) {
        progress_print_summary(&display.progress);
        print_best(session->options, &result);
    } else if (!is_finished && result.is_saved) {
        say("stopped after window %" PRId64 " of %" PRId64 ", and saved; to go on, run the same "
            "command with --resume %s",
            result.window, display.progress.windows, shell_word(options.save).text);
    }
    session->is_interrupted = result.ending == AMPC_ENDING_INTERRUPTED && result.is_saved;
    return status;
}
