// Windows and their reports.
//
// Reports arrive whenever the device gets to them, but errors must not depend on timing: every rank
// and every rerun has to stop at the same call. So a window's report is checked for errors only
// when the window WINDOWS_AHEAD later closes, or by ampc_wait, however early it was collected.
#include "runtime/trainer.h"

#include "base/integer.h"
#include "runtime/constants.h"
#include "runtime/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static char *kept_report(const ampc_trainer *trainer, int64_t window) {
    return trainer->windows.history +
           window % KEPT_REPORTS * trainer->layout.roles[ROLE_REPORT].bytes;
}

static void keep_report(ampc_trainer *trainer, const void *report) {
    const Layout *layout = &trainer->layout;
    Windows *windows = &trainer->windows;
    if (layout_read(layout, report, layout->report.outcome) == OUTCOME_APPLIED) {
        witness_confirm(&trainer->witness, windows->collected);
        windows->scale_before_skips = 0;
    } else if (windows->scale_before_skips == 0) {
        windows->scale_before_skips = layout_read(layout, report, layout->report.loss_scale);
    }
    memcpy(kept_report(trainer, windows->collected++), report,
           (size_t)layout->roles[ROLE_REPORT].bytes);
    windows->ended = report_divergence(layout, report) != DIVERGENCE_NONE;
}

// Collects reports until there are `count`; without `wait`, only those that have arrived.
static bool collect(ampc_trainer *trainer, int64_t count, bool wait, Failure *failure) {
    Windows *windows = &trainer->windows;
    while (windows->collected < count && !windows->ended) {
        const void *report;
        int slot = (int)(windows->collected % REPORT_SLOTS);
        if (!DEVICE_CALL(trainer, fetch_report, slot, wait, &report, failure)) {
            return false;
        }
        if (!report) {
            break;
        }
        keep_report(trainer, report);
    }
    return true;
}

static bool check_report(const ampc_trainer *trainer, int64_t window, Failure *failure) {
    return report_check(&trainer->file, &trainer->layout, kept_report(trainer, window), failure);
}

// Whether a rate of 0 is the end of a schedule, rather than a late start or the caller's own pause.
static bool follows_schedule(const ampc_trainer *trainer) {
    const Layout *layout = &trainer->layout;
    uint32_t input_readers = 0;
    for (size_t i = 0; i < layout->input_count; i++) {
        input_readers |= layout->tensors[i].variable->readers;
    }
    return (layout->total_steps->readers & 1U << LIST_CLOSE) ||
           (trainer->windows.had_rate && !(input_readers & 1U << LIST_CLOSE));
}

// A schedule that is a table gives a rate of 0 after its last entry.
static bool check_table(const ampc_trainer *trainer, int64_t step, Failure *failure) {
    const char *steps = constants_find(&trainer->file, "schedule_steps");
    return !steps || step <= strtoll(steps, NULL, 10) ||
           FAIL_AS(failure, AMPC_SCHEDULE_ENDED,
                   "the schedule has ended: it covers %s updates, after which lr is 0. Import the "
                   "model with a longer scheduler, or a larger schedule_steps",
                   steps);
}

// A schedule with restarts may touch 0, so it takes two updates in a row. Windows that were in
// flight while the caller raised total_steps are judged by the new value.
static bool check_schedule(ampc_trainer *trainer, int64_t window, Failure *failure) {
    const Layout *layout = &trainer->layout;
    Windows *windows = &trainer->windows;
    ampc_report report = AMPC_REPORT_INIT;
    const char *copy = kept_report(trainer, window);
    report_decode(&trainer->file, layout, copy, NULL, &report);
    if (report.outcome != AMPC_OUTCOME_APPLIED) {
        return true;
    }
    bool was_lost = windows->lost_rate;
    windows->lost_rate = report.lr == 0 && layout_read(layout, copy, layout->report.lr_factor) != 0;
    windows->had_rate |= report.lr != 0;
    if (was_lost && windows->lost_rate && !check_table(trainer, report.step, failure)) {
        return false;
    }
    if (!was_lost || !windows->lost_rate || report.step <= trainer->total_steps ||
        !follows_schedule(trainer)) {
        return true;
    }
    return FAIL_AS(failure, AMPC_SCHEDULE_ENDED,
                   "the schedule has ended: lr was 0 in window %" PRId64
                   ", so nothing is learned any more (step is %" PRId64 " and total_steps %" PRId64
                   "). Raise total_steps with ampc_set_total_steps, or "
                   "give the model an lr that stays above 0",
                   report.window, report.step, trainer->total_steps);
}

// Fails again and again once divergence has been returned.
static bool check_not_stopped(const ampc_trainer *trainer, Failure *failure) {
    const Windows *windows = &trainer->windows;
    if (!windows->ended || windows->checked < windows->collected) {
        return true;
    }
    return check_report(trainer, windows->checked - 1, failure);
}

// Returns the first error of the first `count` windows that has not been returned yet.
static bool check_windows(ampc_trainer *trainer, int64_t count, Failure *failure) {
    Windows *windows = &trainer->windows;
    if (!collect(trainer, count, true, failure)) {
        return false;
    }
    while (windows->checked < min_of(count, windows->collected)) {
        int64_t window = windows->checked++;
        if (!check_report(trainer, window, failure) || !check_schedule(trainer, window, failure)) {
            windows->was_told |= failure->status == AMPC_BAD_INDEX;
            return false;
        }
    }
    return true;
}

static bool end_window(ampc_trainer *trainer, Failure *failure) {
    Windows *windows = &trainer->windows;
    windows->micro_batches = 0;
    int slot = (int)(windows->closed++ % REPORT_SLOTS);
    return DEVICE_CALL(trainer, keep_report, slot, failure) &&
           check_windows(trainer, windows->closed - WINDOWS_AHEAD, failure);
}

static bool check_trainable(const ampc_trainer *trainer, Failure *failure) {
    if (!trainer->file.program->trains) {
        return REFUSE(failure, "this is an inference program: it has no optimizer to train with");
    }
    if (trainer->total_steps == 0 && (trainer->layout.total_steps->readers & TRAINING_LISTS)) {
        return REFUSE(failure,
                      "the model uses total_steps, which is 0; give the windows of the run "
                      "in ampc_options.total_steps or to ampc_set_total_steps");
    }
    return check_not_stopped(trainer, failure);
}

// A rank without rows does not run the launches that would overwrite them.
static bool clear_accumulators(ampc_trainer *trainer, Failure *failure) {
    return DEVICE_CALL(trainer, zero, trainer->layout.roles[ROLE_GRADIENT], failure) &&
           DEVICE_CALL(trainer, zero, trainer->layout.roles[ROLE_TOTAL], failure);
}

bool trainer_queue(ampc_trainer *trainer, bool idle, Failure *failure) {
    Windows *windows = &trainer->windows;
    ListKind list = windows->micro_batches == 0 ? LIST_FIRST : LIST_NEXT;
    bool closes = windows->micro_batches + 1 == trainer->file.program->accumulate;
    if ((idle && list == LIST_FIRST && !clear_accumulators(trainer, failure)) ||
        !trainer_run(trainer, (ListRun){list, closes, .idle = idle}, failure)) {
        return false;
    }
    windows->micro_batches = closes ? 0 : windows->micro_batches + 1;
    return true;
}

bool trainer_train(ampc_trainer *trainer, size_t rows, Failure *failure) {
    if (!check_trainable(trainer, failure) ||
        !adapter_base_demand(&trainer->adapter_base, &trainer->file, &trainer->layout, failure) ||
        !trainer_send_batch(trainer, rows, TRAINING_LISTS, failure) ||
        !trainer_queue(trainer, rows == 0, failure)) {
        return false;
    }
    trainer->windows.was_told = false;
    return trainer->windows.micro_batches > 0 || end_window(trainer, failure);
}

bool trainer_flush(ampc_trainer *trainer, Failure *failure) {
    if (trainer->windows.micro_batches == 0) {
        return check_not_stopped(trainer, failure);
    }
    return check_trainable(trainer, failure) &&
           trainer_run(trainer, (ListRun){LIST_SUM, .closes = true}, failure) &&
           end_window(trainer, failure);
}

bool trainer_wait(ampc_trainer *trainer, Failure *failure) {
    return DEVICE_CALL(trainer, wait, failure) && check_not_stopped(trainer, failure) &&
           check_windows(trainer, trainer->windows.closed, failure);
}

bool trainer_check_weights(ampc_trainer *trainer, Failure *failure) {
    const Windows *windows = &trainer->windows;
    return DEVICE_CALL(trainer, wait, failure) &&
           collect(trainer, windows->closed, true, failure) &&
           (!windows->ended ||
            trainer_forgive_skips(trainer, kept_report(trainer, windows->collected - 1), failure));
}

bool trainer_tell_bad_index(ampc_trainer *trainer, Failure *failure) {
    Windows *windows = &trainer->windows;
    int64_t end = windows->was_told || windows->ended ? 0 : windows->collected;
    for (int64_t window = windows->checked; window < end; window++) {
        if (!check_report(trainer, window, failure)) {
            windows->checked = window + 1;
            windows->was_told = true;
            return false;
        }
    }
    return true;
}

bool trainer_forget_queued(ampc_trainer *trainer, Failure *failure) {
    Windows *windows = &trainer->windows;
    if (!collect(trainer, windows->closed, false, failure)) {
        return false;
    }
    windows->closed = windows->checked = windows->collected;
    windows->ended = false;
    return true;
}

bool trainer_next_report(ampc_trainer *trainer, ampc_report *report, bool *found,
                         Failure *failure) {
    Windows *windows = &trainer->windows;
    if (!collect(trainer, windows->closed, false, failure)) {
        return false;
    }
    windows->taken = max_of(windows->taken, windows->collected - KEPT_REPORTS);
    *found = windows->taken < windows->collected;
    if (*found) {
        report_decode(&trainer->file, &trainer->layout, kept_report(trainer, windows->taken++),
                      windows->metrics, report);
    }
    return true;
}
