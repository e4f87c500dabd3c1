#include "base/table.h"

#include <string.h>

struct TableEntry {
    const void *key; // NULL while the entry is free.
    size_t size;
    uint32_t hash;
    int32_t id;
};

static uint32_t hash_bytes(const char *bytes, size_t size) {
    uint64_t hash = size;
    for (size_t at = 0; at < size; at += sizeof hash) {
        uint64_t word = 0;
        if (size - at >= sizeof word) {
            memcpy(&word, bytes + at, sizeof word); // One load, where the other is a call.
        } else {
            memcpy(&word, bytes + at, size - at);
        }
        hash = (hash ^ word ^ (hash >> 29)) * 0x9e3779b97f4a7c15U;
    }
    return (uint32_t)(((hash ^ (hash >> 32)) * 0x9e3779b97f4a7c15U) >> 32);
}

// The entry that holds the key, or else the free one where it belongs.
static struct TableEntry *probe(const Table *table, const void *key, size_t size, uint32_t hash) {
    for (size_t at = hash;; at++) {
        struct TableEntry *entry = &table->entries[at & (table->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0)) {
            return entry;
        }
    }
}

static void grow(Arena *arena, Table *table) {
    Table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : 16;
    table->entries = NEW(arena, struct TableEntry, table->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        struct TableEntry entry = old.entries[i];
        if (entry.key) {
            *probe(table, entry.key, entry.size, entry.hash) = entry;
        }
    }
}

int32_t table_get(const Table *table, const void *key, size_t size) {
    if (!table->count) {
        return NONE;
    }
    const struct TableEntry *entry = probe(table, key, size, hash_bytes(key, size));
    return entry->key ? entry->id : NONE;
}

void table_set(Arena *arena, Table *table, const void *key, size_t size, int32_t id) {
    if (2 * table->count >= table->capacity) {
        grow(arena, table);
    }
    uint32_t hash = hash_bytes(key, size);
    struct TableEntry *entry = probe(table, key, size, hash);
    if (!entry->key) {
        *entry =
            (struct TableEntry){.key = arena_copy(arena, key, size), .size = size, .hash = hash};
        table->count++;
    }
    entry->id = id;
}

int32_t *new_id_map(Arena *arena, int64_t count) {
    int32_t *map = NEW(arena, int32_t, count);
    for (int64_t i = 0; i < count; i++) {
        map[i] = NONE;
    }
    return map;
}
