// A hash table in an arena, from runs of bytes to ids.
#pragma once

#include "base/arena.h"

// The id that stands for no node, no variable, no value and so on.
enum {
    NONE = -1
};

// Starts as {0}.
typedef struct {
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

// Returns the key's id, or NONE.
int32_t table_get(const Table *table, const void *key, size_t size);
// Copies the key if it is new, and sets its id.
void table_set(Arena *arena, Table *table, const void *key, size_t size, int32_t id);

// An array of ids that are all NONE.
int32_t *new_id_map(Arena *arena, int64_t count);
