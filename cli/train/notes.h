// What `ampc train` keeps in a checkpoint beside the library's own state, as notes that hold
// numbers. Their names and meanings are part of the format: see docs/formats.md.
#pragma once

#include "cli/runner.h"

#define NOTE_EPOCH "train.epoch"
#define NOTE_ROW "train.row"
#define NOTE_ROWS "train.rows"
#define NOTE_SHUFFLE "train.shuffle"
#define NOTE_VAL_DUE "val.due"
#define NOTE_VAL_ROWS "val.rows"
#define NOTE_VAL_EMA "val.ema"
#define NOTE_BEST_LOSS "val.best_loss"
#define NOTE_BEST_WINDOW "val.best_window"

bool note_set(const Runner *runner, const char *name, double value, Error *error);
// These give NaN for a note that is missing or no number.
double note_get(const Runner *runner, const char *name);
double note_value(const char *text);
