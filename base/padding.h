// What the compiler and the runtime agree on so that products can have padded extents.
#pragma once

#include "base/integer.h"
#include "base/protocol.h"
#include "base/type.h"

enum {
    // The fast kernels of tensor cores move 16 bytes at once: this many 16-bit elements.
    PRODUCT_MULTIPLE = 8,
    // Below this, spare rows would be a noticeable part of a matrix.
    FEWEST_ROWS_WITH_SPARES = 64,
};

// The room that a variable has. Spare rows follow a matrix that products may read or write, so that
// they can do so where it lies. The runtime zeroes them once, and only a gradient's are written.
static inline Type variable_room(Role role, Type type) {
    bool meets_products = role == ROLE_GRADIENT || role == ROLE_COPY ||
                          (role == ROLE_PARAMETER && dtype_is_narrow(type.dtype));
    if (meets_products && type.rank == 2 && type.sizes[0] >= FEWEST_ROWS_WITH_SPARES) {
        type.sizes[0] = round_up(type.sizes[0], PRODUCT_MULTIPLE);
    }
    return type;
}
