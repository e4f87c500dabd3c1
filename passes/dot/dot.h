// Programs and plans in Graphviz's language, with what each part of the protocol added in colour.
#pragma once

#include "base/text.h"
#include "passes/plan/planning.h"

// A box for each region, and in it one for each node.
void draw_program(const Program *program, Text *text);
// A box for each region, and in it one for each kernel, which lists the nodes that it computes.
// Fails as plan_check_size does.
bool draw_plan(const Program *program, PlanOptions options, Text *text, Error *error);
// For the planner, in the order of launching. The kernel is NONE for a product of the library's.
void draw_launch(PlanDrawing *plan, ListKind list, const Fusion *fusion, const Group *group,
                 KernelId kernel);
