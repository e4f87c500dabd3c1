// Proves that a well-formed program keeps the training protocol, as far as its stage has built it.
// The proof follows protocol ops alone, and infers nothing from arithmetic. An error points at the
// offending node and says how to mend it.
#pragma once

#include "ir/program.h"

// Follows each gradient from its seed to the update.
bool verify_protocol(const Program *program, Error *error);
// Proves that every rank reaches every collective, and that all come to the same bits.
bool verify_ranks(const Program *program, Error *error);
