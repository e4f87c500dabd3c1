// Assertions that are plain calls, which compile and lint far faster than Criterion's macros.
// Each ends the test where it fails.
#pragma once

#include "runtime/ampc.h"

#include <criterion/criterion.h>

typedef struct {
    const char *file;
    int line;
    const char *expression;
} Place;

#define PLACE(expression) ((Place){__FILE__, __LINE__, #expression})

__attribute__((noreturn, format(printf, 2, 3))) void fail_at(Place place, const char *format, ...);
void check_integer(Place place, int64_t actual, int64_t expected);
void check_near(Place place, double actual, double expected, double tolerance);
void check_contains(Place place, const char *text, const char *part);
void check_status(Place place, ampc_status actual, ampc_status expected, const char *part);

#define CHECK(condition) ((condition) ? (void)0 : fail_at(PLACE(condition), "it is false"))
#define CHECK_INTEGER(actual, expected) \
    check_integer(PLACE(actual), (int64_t)(actual), (int64_t)(expected))
// The tolerance is absolute. NaN is near only to NaN.
#define CHECK_NEAR(actual, expected, tolerance) \
    check_near(PLACE(actual), actual, expected, tolerance)
#define CHECK_CONTAINS(text, part) check_contains(PLACE(text), text, part)
#define CHECK_OK(call) check_status(PLACE(call), call, AMPC_OK, NULL)
// The call returns that status, and ampc_last_error() contains `part`.
#define CHECK_FAILS(call, status, part) check_status(PLACE(call), call, status, part)
