// The checks that a group of cases must pass, whether it is from the table or random.
#pragma once

#include "tests/ops/cases.h"

// Each parameter's gradient, against central differences of the loss.
bool gradients_agree(const Group *group, Error *error);

// The interpreter on the unsimplified program, against itself on the final one, and against the
// device, fused and unfused. The device is "cpu" or "cuda", whose PTX must also assemble.
bool device_agrees(const Group *group, const char *device, Error *error);
// The same in f32 and only fused, with the CPU's usual vectors and with wide ones.
bool fused_cpus_agree(const Case *cases, int count, Error *error);
// The same on "cuda", with ampc_options.avoid.
bool gpu_agrees(const Group *group, uint64_t avoid, Error *error);

// Whether ptxas takes the text for sm_80 and, where the text allows, for sm_75.
bool ptxas_accepts(const char *ptx, Error *error);
