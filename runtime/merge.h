// Writes a folder that transformers loads: a base model's, with what a run has trained put in.
#pragma once

#include "runtime/failure.h"

bool merge_export(const ampc_exports *exports, Failure *failure);
