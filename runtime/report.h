// Turns what the device wrote into reports and messages. Each `copy` holds the span of a role.
#pragma once

#include "runtime/layout.h"

// Fills everything but `size`. `metrics` has room for the layout's, or is NULL.
void report_decode(const StepFile *file, const Layout *layout, const void *copy, double *metrics,
                   ampc_report *report);
Divergence report_divergence(const Layout *layout, const void *copy);
// Fails where the report tells of divergence or of a bad index.
bool report_check(const StepFile *file, const Layout *layout, const void *copy, Failure *failure);
// Fails where the results tell of a bad index.
bool results_check(const StepFile *file, const Layout *layout, const void *copy, Failure *failure);
// Fails where a copy of the report span, made after LIST_INITIALISE or LIST_DERIVE, tells of a bad
// index.
bool first_values_check(const StepFile *file, const Layout *layout, const void *copy,
                        Failure *failure);
