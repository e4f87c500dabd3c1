// A function that can meet bad input returns false, and says why in an Error.
// Reporting allocates nothing; a message that is too long is cut.
#pragma once

#include <stdbool.h>

typedef struct {
    char message[4096];
} Error;

__attribute__((format(printf, 2, 3))) void error_set(Error *error, const char *format, ...);
// Adds to the end of the message.
__attribute__((format(printf, 2, 3))) void error_append(Error *error, const char *format, ...);
// Puts "CONTEXT: " before the message, as an error travels up.
__attribute__((format(printf, 2, 3))) void error_context(Error *error, const char *format, ...);

// For `return FAIL(error, "...")`.
#define FAIL(error, ...) (error_set(error, __VA_ARGS__), false)
