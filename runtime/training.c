// Windows and their reports.
//
// Reports arrive whenever the device gets to them, but errors must not depend on timing: every rank
// and every rerun has to stop at the same call. So a window's report is checked for errors only
// when the window WINDOWS_AHEAD later closes, or by ampc_wait, however early it was collected.
#include "runtime/trainer.h"

#include "base/integer.h"
#include "runtime/report.h"

#include <string.h>

static char *kept_report(const ampc_trainer *trainer, int64_t window) {
    return trainer->windows.history +
           window % KEPT_REPORTS * trainer->layout.roles[ROLE_REPORT].bytes;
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
        memcpy(kept_report(trainer, windows->collected++), report,
               (size_t)trainer->layout.roles[ROLE_REPORT].bytes);
        windows->ended = report_has_diverged(&trainer->layout, report);
    }
    return true;
}

static bool check_report(const ampc_trainer *trainer, int64_t window, Failure *failure) {
    return report_check(&trainer->file, &trainer->layout, kept_report(trainer, window), failure);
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
        if (!check_report(trainer, windows->checked++, failure)) {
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

bool trainer_train(ampc_trainer *trainer, size_t rows, Failure *failure) {
    Windows *windows = &trainer->windows;
    ListKind list = windows->micro_batches == 0 ? LIST_FIRST : LIST_NEXT;
    bool closes = windows->micro_batches + 1 == trainer->file.program->accumulate;
    if (!check_trainable(trainer, failure) ||
        !trainer_send_batch(trainer, rows, TRAINING_LISTS, failure) ||
        (rows == 0 && list == LIST_FIRST && !clear_accumulators(trainer, failure)) ||
        !trainer_run(trainer, (ListRun){list, closes, .idle = rows == 0}, failure)) {
        return false;
    }
    windows->micro_batches++;
    return !closes || end_window(trainer, failure);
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
