// Proves that a well-formed program keeps the training protocol, as far as its stage has built it.
// The proof follows protocol ops alone, and infers nothing from arithmetic. An error points at the
// offending node and says how to mend it.
#pragma once

#include "ir/program.h"

bool verify_protocol(const Program *program, Error *error);
