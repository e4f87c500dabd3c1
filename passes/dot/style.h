// What the drawings of programs and plans share. All labels are in Graphviz's subset of HTML.
#pragma once

#include "base/text.h"
#include "ir/program.h"

// The model's own nodes, or those of one part of the protocol.
typedef enum {
    PART_MODEL,
    PART_CHECKS,
    PART_PRECISION,
    PART_BACKWARD,
    PART_LOSS_SCALE,
    PART_ACCUMULATE,
    PART_RANKS,
    PART_UNSCALE,
    PART_CLIP,
    PART_SKIP,
    PART_EMA,
    PART_OTHER,
    PART_COUNT
} Part;

#define FAINT_FONT "<font color=\"#59636e\" point-size=\"9\">"

typedef struct {
    const Program *program;
    Text *text;
    bool shows[PART_COUNT];
} Drawing;

void drawing_begin(Drawing *drawing);
// Opens a box that a line with "}" closes.
void drawing_open_region(Drawing *drawing, Region region);
// Adds the title, and a key to the parts that were shown.
void drawing_end(Drawing *drawing, const char *title);

Part part_of(const Node *node);
// Also puts the part in the key.
const char *drawing_colour(Drawing *drawing, Part part);
const char *drawing_escape(const Drawing *drawing, const char *name);
// "model.ir:12", escaped; or NULL where no line of the user's made it.
const char *drawing_place(const Drawing *drawing, const Origin *origin);
