// Checkpoints that know their place in the data, and their numbered copies. All but the first call
// are collective, and fail on all ranks or on none.
#pragma once

#include "fit/train/record.h"
#include "fit/train/validation.h"

typedef struct {
    const Course *course;
    const Validation *validation;
    Record *record;
    bool best_is_saved; // No save of a best has failed since the last that succeeded.
} Saver;

// Checks, before the run, the files that saving would replace or remove.
bool saving_check(Job *job, const ampc_fit_options *options, Failure *failure);
// Writes one checkpoint, and tries twice.
bool save_to(const Saver *saver, const char *path, Failure *failure);
// Does what --save and --keep ask for. Only the first can make it fail.
bool save_and_keep(const Saver *saver, Failure *failure);
// For weights that may be spoiled: saves beside the file of --save, and says so.
bool save_aside(const Saver *saver, Failure *failure);
// For what ampc_salvage is not sure of: saves beside the file of --save, and adds that to `news`.
bool save_remains(const Saver *saver, Error *news, Failure *failure);
// After --save has failed for good: saves among the temporary files, and adds that to the message.
void save_elsewhere(const Saver *saver, Failure *failure);
