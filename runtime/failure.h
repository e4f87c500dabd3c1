// An Error with the status that the API returns for it.
#pragma once

#include "base/error.h"
#include "runtime/ampc.h"

#include <errno.h>

typedef struct {
    ampc_status status;
    Error error;
} Failure;

// For `return FAIL_AS(failure, AMPC_BAD_FILE, "...")`.
#define FAIL_AS(failure, why, ...) ((failure)->status = (why), FAIL(&(failure)->error, __VA_ARGS__))
#define REFUSE(failure, ...) FAIL_AS(failure, AMPC_INVALID_ARGUMENT, __VA_ARGS__)
#define OUT_OF_MEMORY(failure) FAIL_AS(failure, AMPC_OUT_OF_MEMORY, "out of memory")
// Jansson fails alike for text that is not UTF-8 and for want of memory. errno, if it was cleared
// before, tells them apart.
#define REFUSE_TEXT(failure, ...) \
    (errno == ENOMEM ? OUT_OF_MEMORY(failure) : REFUSE(failure, __VA_ARGS__))

static inline void clear_errno(void) {
    errno = 0;
}

static inline bool file_status(bool succeeded, Failure *failure) {
    if (!succeeded) {
        failure->status = errno == ENOMEM ? AMPC_OUT_OF_MEMORY : AMPC_BAD_FILE;
    }
    return succeeded;
}

// Gives a status to a call that reads or writes a file, and that knows only `failure->error`.
#define FILE_CALL(failure, call) (clear_errno(), file_status(call, failure))
