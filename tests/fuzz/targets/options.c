// A command line, with a word on each line. It is only parsed.
#include "cli/parse.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

FUZZ_TARGET(options, 500) {
    char *text = fuzz_copy(data, size, true);
    Arena arena = {0};
    ARRAY(char *) words = {0};
    for (char *rest = text; rest && *rest;) {
        const char *word = strsep(&rest, "\n");
        PUSH(&arena, words, fuzz_copy(word, strlen(word), true));
    }
    PUSH(&arena, words, NULL);
    Options options;
    bool accepted = options_parse(&arena, words.items, &options, error);
    for (int i = 0; i < words.count; i++) {
        free(words.items[i]);
    }
    arena_release(&arena);
    free(text);
    return accepted;
}
