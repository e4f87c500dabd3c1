// Random programs, for the combinations that nobody thought of listing.
#pragma once

#include "tests/ops/cases.h"

// One case that mixes layout, arithmetic, reductions, products, lookups and state. It depends on
// the seed alone.
Group random_group(Arena *arena, uint64_t seed);
