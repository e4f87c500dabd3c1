// Guards around the files that the options ask a command to write.
#pragma once

#include "cli/options.h"

// Finds, before any work is done, an output that cannot be written or that is named twice.
bool check_outputs(Arena *arena, const Options *options, Error *error);
// Whoever reads a file or a folder calls this. It fails where an output would replace any of it.
bool protect_input(const Options *options, const char *path, Error *error);
// To the file of -o, or else to standard output, whose errors main() finds.
bool write_result(const Options *options, const void *data, size_t size, Error *error);
