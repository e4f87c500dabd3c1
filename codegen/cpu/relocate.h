// Links an x86-64 ELF object into one flat run of code and constants, which runs at any page
// boundary. So the runtime has only to map it.
#pragma once

#include "base/error.h"
#include "base/text.h"

// Appends to `blob`, and sets offsets[i] to where the function names[i] begins in it. The object is
// LLVM's own. It is an error for it to need writable data, or a symbol that it does not define.
bool relocate_object(const Text *object, const Strings *names, Text *blob, uint32_t *offsets,
                     Error *error);
