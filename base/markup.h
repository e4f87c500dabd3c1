// Users' names in XML, as SVG and Graphviz's labels are.
#pragma once

#include "base/text.h"

// Returns text that any XML reader takes as mere characters. A control character, or a byte that is
// not UTF-8, becomes U+FFFD. Past `most` characters, an ellipsis stands for the rest.
const char *markup_escape(Arena *arena, const char *name, int most);
