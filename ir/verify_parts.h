// The parts of ir/verify.h, in the order that they run. Each relies on those before it.
#pragma once

#include "ir/program.h"

// The settings, the index sites and the variables.
bool verify_declarations(const Program *program, Error *error);
// A node's operands, attributes and types, given that the nodes before it are sound.
bool verify_node(const Program *program, const Graph *graph, NodeId id, Error *error);
