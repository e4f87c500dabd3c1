// An arena owns everything that one compilation allocates, and frees it at once.
// Not thread-safe. The runtime, which must survive a failed allocation, does not use it.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

// Starts as {0}.
typedef struct Arena {
    struct ArenaBlock *blocks;
    char *next;
    size_t left;
    jmp_buf *exhausted; // Where to jump when memory runs out; with NULL the process aborts.
    struct Arena *parent, *children, *sibling;
} Arena;

// Returns zeroed memory, aligned for any type, and never NULL.
__attribute__((returns_nonnull)) void *arena_allocate(Arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) void *arena_copy(Arena *arena, const void *data, size_t size);
char *arena_string(Arena *arena, const char *text, size_t length);
__attribute__((format(printf, 2, 3))) char *arena_format(Arena *arena, const char *format, ...);
char *arena_format_list(Arena *arena, const char *format, va_list arguments);
// Frees all memory, and leaves the arena ready for use.
void arena_release(Arena *arena);
// An arena that can be released early. It lives as long as its parent's memory, and runs out of
// memory as the parent does.
Arena *arena_child(Arena *parent);
// Returns `size` bytes of an allocation as memory of `to`. A large one changes hands whole, without
// a copy, if `from` has it.
void *arena_move(Arena *to, Arena *from, void *data, size_t size);

#define NEW(arena, Item, count) ((Item *)arena_allocate(arena, (size_t)(count), sizeof(Item)))

// A growable array in an arena, which starts as {0}. Growing moves the items.
#define ARRAY(Item)                                           \
    struct {                                                  \
        Item *items; /* NOLINT(bugprone-macro-parentheses) */ \
        int32_t count, capacity;                              \
    }

// Appends a value, which must not itself push to the same array.
#define PUSH(arena, array, ...)                                                              \
    ((array).items = arena_make_room(arena, (array).items, (array).count, &(array).capacity, \
                                     sizeof *(array).items),                                 \
     (array).items[(array).count] = (__VA_ARGS__), (void)(array).count++)

__attribute__((returns_nonnull)) void *arena_make_room(Arena *arena, void *items, int32_t count,
                                                       int32_t *capacity, size_t size);

typedef ARRAY(const char *) Strings;
typedef ARRAY(int32_t) Ids;
