// JSON to and from text. Jansson's own calls pass over some failed allocations: json_loadb then
// drops a byte of a token or reads past its buffer, and json_dumps drops part of a key. These
// fail instead, with errno set to ENOMEM.
#pragma once

#include "base/error.h"

#include <jansson.h>

// Refuses duplicate keys.
json_t *json_text_parse(const char *text, size_t size, Error *error);
// The caller frees the text. Gives NULL for NULL, or where memory runs out.
char *json_text_print(const json_t *value, size_t flags);

// The string under a key; or NULL, also where there is no object.
static inline const char *json_text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}
