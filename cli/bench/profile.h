// ampc bench --profile
#pragma once

#include "cli/program.h"

bool print_profile(Program *program, Error *error);
