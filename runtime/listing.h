// The start of a list that may be long, for a message.
#pragma once

#include "base/error.h"

#include <stddef.h>

// Starts as {0}.
typedef struct {
    Error text;
    size_t count;
} Listing;

// Returns whether the next item is shown, and so is to be appended to `text`.
bool listing_begin_item(Listing *listing);
// Appends nothing where the list is empty.
void listing_print(const Listing *listing, const char *heading, Error *message);
