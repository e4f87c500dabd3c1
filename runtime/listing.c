#include "runtime/listing.h"

enum {
    LISTED_NAMES = 8
};

bool listing_begin_item(Listing *listing) {
    if (listing->count && listing->count < LISTED_NAMES) {
        error_append(&listing->text, ", ");
    }
    return listing->count++ < LISTED_NAMES;
}

void listing_print(const Listing *listing, const char *heading, Error *message) {
    if (listing->count) {
        error_append(message, "%s%s", heading, listing->text.message);
    }
    if (listing->count > LISTED_NAMES) {
        error_append(message, " and %zu more", listing->count - LISTED_NAMES);
    }
}
