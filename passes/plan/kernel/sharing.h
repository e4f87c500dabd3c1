// Moves numbers out of a kernel and into its call, so that the steps of a recurrence share their
// code although each reads another slice and may know its own time.
#pragma once

#include "passes/plan/kernel/scalarise.h"

// Lets each buffer that is only read begin at the first element that the kernel reads of it.
void pass_offsets(Scalariser *scalariser);
// Kernels with the same text differ only in constants that a call could give.
void print_without_constants(const Scalariser *scalariser, Text *text);
// Lets the call give the constants in which the kernel differs from another such one.
void pass_constants(Scalariser *scalariser, const Kernel *other);
