// A concat or a pad is a `where` between guarded loads, with all that is fused after each of them.
// Mostly all lanes of a point choose alike, and then a CPU can branch past the other side's work.
#pragma once

#include "codegen/emitter.h"

// Sets `branches` and `choice` in the emitter's notes.
void note_choices(Emitter *emitter);
