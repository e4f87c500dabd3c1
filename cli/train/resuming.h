// --resume: finds a checkpoint's place in the data, and refuses one that this run cannot continue.
#pragma once

#include "cli/train/course.h"

// Resumes if the options ask for it, and plans the rest of the run.
bool resume_and_plan(Course *course, const Options *options, const Dataset *dataset, Error *error);
