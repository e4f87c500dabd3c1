// The front end stops at its first error. The arena owns all that it has made, so a jump back to
// expand_model is the only unwinding needed.
#pragma once

#include "ir/source.h"

typedef struct {
    Error *error;
    jmp_buf jump;
} Failure;

// The origin may be NULL.
__attribute__((format(printf, 3, 4))) _Noreturn void stop_at(Failure *failure, const Origin *origin,
                                                             const char *format, ...);
