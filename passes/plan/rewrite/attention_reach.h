// Works out from an attention's bias which scores its kernels can skip.
#pragma once

#include "ir/build.h"

// The reach that ir/attention.h describes, or NONE where none would pay.
NodeId build_reach(Builder *builder, NodeId bias);
