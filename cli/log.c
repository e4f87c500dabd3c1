#include "cli/log.h"

#include "cli/json.h"

#include <errno.h>
#include <float.h>
#include <string.h>

static bool fail_to_write(const Log *log, Error *error) {
    return FAIL(error, "cannot write %s: %s", log->path, strerror(errno));
}

bool log_open(Log *log, const char *path, Error *error) {
    *log = (Log){path ? fopen(path, "we") : NULL, path};
    return !path || log->stream || fail_to_write(log, error);
}

// The f32 nearest to 0.01 is 0.009999999776..., and should be logged as the user wrote it.
static double short_decimal(double single) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", FLT_DIG, single);
    double decimal = strtod(text, NULL);
    return (float)decimal == single ? decimal : single;
}

bool log_window(Log *log, const ampc_info *info, const ampc_report *report, int64_t epoch,
                Error *error) {
    if (!log->stream) {
        return true;
    }
    json_t *record = json_object();
    json_object_set_new(record, "window", json_integer(report->window));
    json_object_set_new(record, "epoch", json_integer(epoch));
    json_object_set_new(record, "step", json_integer(report->step));
    json_object_set_new(record, "outcome", json_string(ampc_outcome_name(report->outcome)));
    json_object_set_new(record, "loss", number_to_json(report->loss));
    json_object_set_new(record, "grad_norm", number_to_json(report->grad_norm));
    json_object_set_new(record, "lr", number_to_json(short_decimal(report->lr)));
    json_object_set_new(record, "loss_scale", number_to_json(report->loss_scale));
    json_object_set_new(record, "culprit", text_to_json(report->culprit));
    json_object_set_new(record, "metrics",
                        metrics_to_json(info->metric_names, report->metrics, report->metric_count));
    return (print_json(log->stream, record) && fflush(log->stream) == 0) ||
           fail_to_write(log, error);
}

void log_close(Log *log) {
    if (log->stream) {
        fclose(log->stream);
    }
    *log = (Log){0};
}
