// The --log file: JSON Lines. It is written in place, so that it can be followed during a run.
#pragma once

#include "base/error.h"
#include "runtime/ampc.h"

#include <stdio.h>

// With a NULL path, and as {0}, every call does nothing.
typedef struct {
    FILE *stream;
    const char *path;
} Log;

bool log_open(Log *log, const char *path, Error *error);
bool log_window(Log *log, const ampc_info *info, const ampc_report *report, int64_t epoch,
                Error *error);
void log_close(Log *log);
