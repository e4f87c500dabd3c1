// --save and --keep: checkpoints that know their place in the data.
#pragma once

#include "cli/train/course.h"

// Checks, before the run, the files that saving would replace or remove.
bool saving_check(Arena *arena, const Options *options, Error *error);
// Writes one checkpoint. The runner has come exactly to `place`.
bool save_to(const Course *course, Place place, const char *path, Error *error);
// Does what --save and --keep ask for.
bool save_and_keep(const Course *course, Place place, Error *error);
