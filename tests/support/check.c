#include "tests/support/check.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail_at(Place place, const char *format, ...) {
    char message[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    cr_assert_fail("%s:%d: %s: %s", place.file, place.line, place.expression, message);
    abort();
}

void check_integer(Place place, int64_t actual, int64_t expected) {
    if (actual != expected) {
        fail_at(place, "%" PRId64 ", not %" PRId64, actual, expected);
    }
}

void check_near(Place place, double actual, double expected, double tolerance) {
    bool same = actual == expected || (isnan(actual) && isnan(expected));
    if (!same && !(fabs(actual - expected) <= tolerance)) {
        fail_at(place, "%.17g, not within %g of %.17g", actual, tolerance, expected);
    }
}

void check_contains(Place place, const char *text, const char *part) {
    if (!text || !strstr(text, part)) {
        fail_at(place, "\"%s\" lacks \"%s\"", text ? text : "(NULL)", part);
    }
}

void check_status(Place place, ampc_status actual, ampc_status expected, const char *part) {
    if (actual != expected) {
        fail_at(place, "status %d, not %d; the last error is \"%s\"", actual, expected,
                ampc_last_error());
    }
    if (part) {
        check_contains(place, ampc_last_error(), part);
    }
}
