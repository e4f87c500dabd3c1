#include "base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    BLOCK_BYTES = 1 << 16,
    LARGEST_SHARED_BYTES = BLOCK_BYTES / 4, // A larger allocation has a block of its own.
    HUGE_PAGE_BYTES = 2 << 20,
};

struct ArenaBlock {
    struct ArenaBlock *previous;
    max_align_t data[];
};

static _Noreturn void give_up(const Arena *arena) {
    while (arena->parent) {
        arena = arena->parent;
    }
    if (arena->exhausted) {
        longjmp(*arena->exhausted, 1);
    }
    abort();
}

static char *add_block(Arena *arena, size_t bytes) {
    struct ArenaBlock *block = calloc(1, sizeof *block + bytes);
    if (!block) {
        give_up(arena);
    }
    // Each pass over a long graph fills a fresh block, and small pages would fault all the time.
    size_t skipped = -(uintptr_t)block % HUGE_PAGE_BYTES;
    if (bytes >= skipped + HUGE_PAGE_BYTES) {
        madvise((char *)block + skipped, (bytes - skipped) & -(size_t)HUGE_PAGE_BYTES,
                MADV_HUGEPAGE);
    }
    block->previous = arena->blocks;
    arena->blocks = block;
    return (char *)block->data;
}

void *arena_allocate(Arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) {
        give_up(arena);
    }
    bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
    if (bytes > LARGEST_SHARED_BYTES) {
        return add_block(arena, bytes);
    }
    if (!arena->next || bytes > arena->left) {
        arena->next = add_block(arena, BLOCK_BYTES);
        arena->left = BLOCK_BYTES;
    }
    char *memory = arena->next;
    arena->next += bytes;
    arena->left -= bytes;
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t size) {
    void *copy = arena_allocate(arena, size, 1);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_string(Arena *arena, const char *text, size_t length) {
    char *copy = arena_allocate(arena, length + 1, 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_format_list(Arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = arena_allocate(arena, size, 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_format_list(arena, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_make_room(Arena *arena, void *items, int32_t count, int32_t *capacity, size_t size) {
    if (count < *capacity) {
        return items;
    }
    if (count > INT32_MAX / 2) {
        give_up(arena);
    }
    *capacity = count ? 2 * count : 4;
    void *grown = arena_allocate(arena, (size_t)*capacity, size);
    return count ? memcpy(grown, items, (size_t)count * size) : grown;
}

void arena_release(Arena *arena) {
    for (Arena *child = arena->children; child; child = child->sibling) {
        arena_release(child);
    }
    while (arena->blocks) {
        struct ArenaBlock *block = arena->blocks;
        arena->blocks = block->previous;
        free(block);
    }
    *arena =
        (Arena){.exhausted = arena->exhausted, .parent = arena->parent, .sibling = arena->sibling};
}

Arena *arena_child(Arena *parent) {
    Arena *child = NEW(parent, Arena, 1);
    *child = (Arena){.parent = parent, .sibling = parent->children};
    parent->children = child;
    return child;
}

void *arena_move(Arena *to, Arena *from, void *data, size_t size) {
    for (struct ArenaBlock **link = &from->blocks; size > LARGEST_SHARED_BYTES && *link;
         link = &(*link)->previous) {
        struct ArenaBlock *block = *link;
        if ((void *)block->data == data) {
            *link = block->previous;
            block->previous = to->blocks;
            to->blocks = block;
            return data;
        }
    }
    return arena_copy(to, data, size);
}
