#include "cli/json.h"

#include <errno.h>
#include <float.h>
#include <math.h>

json_t *number_to_json(double value) {
    if (!isfinite(value)) {
        return json_null();
    }
    bool is_whole = fabs(value) < 0x1p53 && value == floor(value);
    return is_whole ? json_integer((json_int_t)value) : json_real(value);
}

json_t *metrics_to_json(const char *const *names, const double *values, size_t count) {
    json_t *metrics = json_object();
    for (size_t i = 0; i < count; i++) {
        json_object_set_new(metrics, names[i], number_to_json(values[i]));
    }
    return metrics;
}

bool print_json(FILE *stream, json_t *value) {
    errno = ENOMEM;
    // With DBL_DIG digits, a short decimal such as 0.31 prints as itself.
    bool printed = json_dumpf(value, stream, JSON_COMPACT | JSON_REAL_PRECISION(DBL_DIG)) == 0 &&
                   fputc('\n', stream) != EOF;
    json_decref(value);
    return printed;
}
