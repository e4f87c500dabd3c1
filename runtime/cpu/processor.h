// What the runtime needs from the instruction set.
#pragma once

#include "runtime/step_format.h"

// Whether the processor and the operating system offer every feature that the target needs.
bool processor_runs(const StepTarget *target);

typedef uint32_t FloatMode;

// Rounds to nearest, keeps subnormals and masks exceptions on this thread. Returns the old mode.
FloatMode float_mode_reset(void);
void float_mode_restore(FloatMode mode);

// For the body of a loop that waits for another thread.
void processor_pause(void);
