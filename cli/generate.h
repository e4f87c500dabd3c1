// ampc --generate: the man page and bash's completion, made of the option table so that they cannot
// drift from it.
#pragma once

// `kind` is "man" or "bash".
void print_generated(const char *kind);
