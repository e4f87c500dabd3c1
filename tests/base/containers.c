// The arena, and the table and the text that live in one.
#include "base/table.h"
#include "base/text.h"

#include <criterion/criterion.h>
#include <stdalign.h>
#include <string.h>

Test(arena, gives_zeroed_aligned_memory_of_any_size) {
    Arena arena = {0};
    bool sound = true;
    for (size_t size = 0; size < 200000; size = size * 3 / 2 + 1) {
        char *memory = NEW(&arena, char, size);
        sound = sound && (uintptr_t)memory % alignof(max_align_t) == 0;
        sound = sound && !memchr(memory, 1, size);
        memset(memory, 1, size);
    }
    cr_expect(sound);
    arena_release(&arena);
}

Test(arena, jumps_out_when_a_size_is_impossible) {
    jmp_buf exhausted;
    Arena arena = {.exhausted = &exhausted};
    if (!setjmp(exhausted)) {
        arena_allocate(&arena, SIZE_MAX / 2, 4);
        cr_assert_fail("the allocation returned");
    }
}

Test(arena, what_moves_out_of_a_child_outlives_it) {
    jmp_buf exhausted;
    Arena arena = {.exhausted = &exhausted};
    Arena *first = arena_child(&arena);
    Arena *second = arena_child(&arena);
    char *large = memset(NEW(first, char, 1 << 20), 'l', 1 << 20);
    char *small = arena_move(second, first, arena_format(first, "small"), sizeof "small");
    cr_expect(arena_move(second, first, large, 1 << 20) == large);
    arena_release(first);
    cr_expect(large[(1 << 20) - 1] == 'l' && strcmp(small, "small") == 0);
    if (!setjmp(exhausted)) {
        arena_allocate(arena_child(second), SIZE_MAX / 2, 4);
        cr_assert_fail("the allocation returned");
    }
    arena_release(&arena);
}

Test(arena, arrays_keep_their_items_as_they_grow) {
    Arena arena = {0};
    Ids ids = {0};
    for (int32_t i = 0; i < 1000; i++) {
        PUSH(&arena, ids, 3 * i);
    }
    int kept = 0;
    for (int32_t i = 0; i < ids.count; i++) {
        kept += ids.items[i] == 3 * i;
    }
    cr_expect(kept == 1000);
    arena_release(&arena);
}

Test(table, finds_what_was_set_and_nothing_else) {
    Arena arena = {0};
    Table table = {0};
    cr_expect(table_get(&table, "", 0) == NONE);
    for (int32_t key = 0; key < 10000; key += 2) {
        table_set(&arena, &table, &key, sizeof key, 0);
        table_set(&arena, &table, &key, sizeof key, key);
    }
    // These differ from each other, and from the key 0, only in their length.
    table_set(&arena, &table, "", 0, 1);
    table_set(&arena, &table, "", 1, 3);
    int wrong = (table_get(&table, "", 0) != 1) + (table_get(&table, "", 1) != 3);
    for (int32_t key = 0; key < 10000; key++) {
        wrong += table_get(&table, &key, sizeof key) != (key % 2 ? NONE : key);
    }
    cr_expect(wrong == 0 && table.count == 5002);
    arena_release(&arena);
}

Test(text, grows_and_stays_terminated) {
    Arena arena = {0};
    Text text = {.arena = &arena};
    cr_expect_str_eq(text_string(&text), "");
    for (int i = 0; i < 1000; i++) {
        text_print(&text, "%03d", i);
        text_append(&text, ", and more", 1);
    }
    cr_expect(text.length == 4000 && strlen(text.data) == 4000);
    cr_expect_str_eq(text.data + 3992, "998,999,");
    arena_release(&arena);
}
