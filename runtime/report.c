#include "runtime/report.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>

#define ASSERT_SAME_NUMBER(a, b) \
    static_assert((a) - (b) == 0, "the device writes the API's numbers")
ASSERT_SAME_NUMBER(OUTCOME_APPLIED, AMPC_OUTCOME_APPLIED);
ASSERT_SAME_NUMBER(OUTCOME_OVERFLOW, AMPC_OUTCOME_OVERFLOW);
ASSERT_SAME_NUMBER(OUTCOME_NONFINITE_LOSS, AMPC_OUTCOME_NONFINITE_LOSS);
ASSERT_SAME_NUMBER(OUTCOME_EMPTY, AMPC_OUTCOME_EMPTY);
ASSERT_SAME_NUMBER(OUTCOME_BAD_INDEX, AMPC_OUTCOME_BAD_INDEX);

typedef struct {
    const StepSite *site;     // NULL while all is well.
    double value;             // NaN where not known.
    int64_t micro_batch, row; // -1 where not known.
} Fault;

static Fault decode_fault(const StepFile *file, const Layout *layout, const void *copy,
                          const FaultVariables *variables) {
    Fault fault = {.micro_batch = -1, .row = -1};
    int64_t site = layout_read_integer(layout, copy, variables->site);
    if (site < 1 || (size_t)site > file->sites.count) {
        return fault;
    }
    fault.site = &file->sites.items[site - 1];
    fault.value = layout_read(layout, copy, variables->value);
    if (variables->micro) {
        fault.micro_batch = layout_read_integer(layout, copy, variables->micro);
    }
    if (fault.site->row_size) {
        int64_t position = layout_read_integer(layout, copy, variables->position);
        fault.row = position / fault.site->row_size % file->program->batch;
    }
    return fault;
}

static const char *decode_culprit(const StepFile *file, const Layout *layout, const void *copy) {
    double number = layout_read(layout, copy, layout->report.culprit);
    for (size_t i = 0; i < file->variables.count && number >= 0; i++) {
        if (file->variables.items[i].trained && number-- == 0) {
            return step_string(file, file->variables.items[i].name);
        }
    }
    return NULL;
}

void report_decode(const StepFile *file, const Layout *layout, const void *copy, double *metrics,
                   ampc_report *report) {
    *report = (ampc_report){
        .size = report->size,
        .window = layout_read_integer(layout, copy, layout->report.window),
        .step = layout_read_integer(layout, copy, layout->report.step),
        .outcome = (ampc_outcome)layout_read_integer(layout, copy, layout->report.outcome),
        .loss = layout_read(layout, copy, layout->report.loss),
        .grad_norm = layout_read(layout, copy, layout->report.grad_norm),
        .lr = layout_read(layout, copy, layout->report.lr),
        .loss_scale = layout_read(layout, copy, layout->report.loss_scale),
        .culprit = decode_culprit(file, layout, copy),
        .metric_count = layout->metric_count,
        .metrics = metrics,
        .bad_micro_batch = -1,
        .bad_row = -1,
    };
    for (size_t i = 0; metrics && i < layout->metric_count; i++) {
        metrics[i] = layout_read(layout, copy, layout->report.metrics[i]);
    }
    if (report->outcome == AMPC_OUTCOME_BAD_INDEX) {
        Fault fault = decode_fault(file, layout, copy, &layout->report.fault);
        report->bad_micro_batch = fault.micro_batch;
        report->bad_row = fault.row;
    }
}

static void explain_fault(const StepFile *file, Fault fault, Failure *failure) {
    Error *error = &failure->error;
    const char *input = step_string(file, fault.site->input);
    failure->status = AMPC_BAD_INDEX;
    if (isnan(fault.value)) {
        error_set(error, "an index");
    } else {
        error_set(error, "index %.0f", fault.value);
    }
    if (*input) {
        error_append(error, " from input `%s`", input);
    }
    if (fault.row >= 0) {
        error_append(error, " in row %" PRId64, fault.row);
    }
    error_append(error, " is out of range: it must be from 0 to %" PRId64 " (%s)",
                 fault.site->limit - 1, step_string(file, fault.site->location));
}

static void explain_skips(const StepFile *file, const ampc_report *report, Error *error) {
    error_append(error, "%" PRId64 " windows were skipped since the last update (max_skips). ",
                 file->program->max_skips);
    if (report->outcome == AMPC_OUTCOME_OVERFLOW) {
        error_append(error,
                     "The last ended in overflow: the gradient of `%s` was not finite at a loss "
                     "scale of %g, or too large to square. Look for a sqrt, log or division that "
                     "meets 0 or less, even in "
                     "the unchosen branch of a `where` before a matmul; or lower loss_scale or lr",
                     report->culprit ? report->culprit : "a parameter", report->loss_scale);
    } else {
        error_append(error,
                     "The last ended in nonfinite_loss: the loss or a new state was not finite, or "
                     "a weight was negative, which no loss scale can cure. Look for NaN or inf in "
                     "the data; or lower lr");
    }
    if (file->program->precision == DTYPE_F16) {
        error_append(error, "; or, since f16 ends at 65504, try precision = bf16");
    }
}

Divergence report_divergence(const Layout *layout, const void *copy) {
    return (Divergence)layout_read_integer(layout, copy, layout->report.divergence);
}

static void explain_divergence(const StepFile *file, const ampc_report *report, Divergence cause,
                               Failure *failure) {
    failure->status = AMPC_DIVERGED;
    error_set(&failure->error, "training diverged in window %" PRId64 ": ", report->window);
    if (cause == DIVERGENCE_SKIPS) {
        explain_skips(file, report, &failure->error);
        return;
    }
    error_append(
        &failure->error,
        "the update wrote a value that is not finite to `%s` or its optimizer state, though "
        "the gradients were finite. Check lr, which was %g, and the optimizer's rule; or clip the "
        "gradients",
        report->culprit ? report->culprit : "a parameter", report->lr);
}

bool report_check(const StepFile *file, const Layout *layout, const void *copy, Failure *failure) {
    ampc_report report = AMPC_REPORT_INIT;
    report_decode(file, layout, copy, NULL, &report);
    Divergence divergence = report_divergence(layout, copy);
    if (divergence != DIVERGENCE_NONE) {
        explain_divergence(file, &report, divergence, failure);
        return false;
    }
    Fault fault = decode_fault(file, layout, copy, &layout->report.fault);
    if (report.outcome != AMPC_OUTCOME_BAD_INDEX || !fault.site) {
        return true;
    }
    explain_fault(file, fault, failure);
    if (fault.micro_batch < 0) {
        error_context(&failure->error, "in its update");
    } else {
        error_context(&failure->error, "in micro-batch %" PRId64, fault.micro_batch);
    }
    error_context(&failure->error, "window %" PRId64 " was skipped", report.window);
    return false;
}

bool first_values_check(const StepFile *file, const Layout *layout, const void *copy,
                        Failure *failure) {
    Fault fault = decode_fault(file, layout, copy, &layout->report.fault);
    if (fault.site) {
        explain_fault(file, fault, failure);
        error_context(&failure->error, "in an initial value");
    }
    return !fault.site;
}

bool results_check(const StepFile *file, const Layout *layout, const void *copy, Failure *failure) {
    Fault fault = decode_fault(file, layout, copy, &layout->result.fault);
    if (fault.site) {
        explain_fault(file, fault, failure);
        error_context(&failure->error, "in evaluation");
    }
    return !fault.site;
}
