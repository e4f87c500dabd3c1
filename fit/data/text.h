// Rows of tokens that hold several examples each, which `segments` number.
#pragma once

#include "fit/data/data.h"
#include "fit/job.h"

// Refuses packed data for a model that would let the examples of a row see each other.
bool text_check_packing(const ampc_data *data, Job *job, Error *error);
