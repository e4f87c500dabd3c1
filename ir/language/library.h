// The files of ir/library/, which the build turns into C.
#pragma once

#include "ir/source.h"

// The last has no name.
extern const Source library_sources[];
