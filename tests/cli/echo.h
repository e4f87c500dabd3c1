// A program that shows what it was given as data.
#pragma once

#include "tests/cli/harness.h"

#define WRITE(path, bytes) write_bytes(path, bytes, sizeof(bytes) - 1)

// Makes echo.bin, whose output `y` is its input `x`.
static inline void compile_echo(const char *type) {
    run(0, "printf 'const batch = 2\\ninput x : %s\\nforward {\\n output y = x\\n}\\n' >echo.ir",
        type);
    run(0, "ampc echo.ir -o echo.bin --target cpu");
}

static inline const char *echo(const char *data) {
    run(0, "ampc eval echo.bin --data %s --outputs echoed", data);
    return read_tensor("echoed", "y");
}

#define ECHO "ampc eval echo.bin --outputs echoed --data "
