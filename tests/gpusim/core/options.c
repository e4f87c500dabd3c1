// Reads options by name, from one table.
#include "tests/gpusim/core/options.h"

#include "base/integer.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

static const struct {
    const char *name, *choices, *help;
    size_t offset;
} flags[] = {
#define X(field, flag, first, choices, help) {flag, choices, help, offsetof(Options, field)},
    OPTIONS(X)
#undef X
};

Options options_default(void) {
#define X(field, flag, first, choices, help) .field = (first),
    return (Options){OPTIONS(X)};
#undef X
}

// These two return -1 for a bad value.
static int64_t read_choice(const char *choices, const char *value) {
    for (int64_t index = 0; *choices; index++) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(value) && strncmp(choices, value, length) == 0) {
            return index;
        }
        choices += length + (choices[length] != 0);
    }
    return -1;
}

static int64_t read_number(const char *value) {
    char *end;
    errno = 0;
    int64_t number = strtoll(value, &end, 10);
    return end == value || *end || errno ? -1 : number;
}

bool options_set(Options *options, const char *name, const char *value) {
    for (int i = 0; i < COUNT_OF(flags); i++) {
        if (strcmp(flags[i].name, name) != 0) {
            continue;
        }
        const char *choices = flags[i].choices;
        int64_t number = choices ? read_choice(choices, value) : read_number(value);
        if (number >= 0) {
            memcpy((char *)options + flags[i].offset, &number, sizeof number);
        }
        return number >= 0;
    }
    return false;
}

bool options_read_environment(Options *options) {
    const char *text = getenv(OPTIONS_VARIABLE);
    while (text && *text) {
        char name[32];
        char value[32];
        int used = 0;
        if (sscanf(text, "%31[^=]=%31s %n", name, value, &used) != 2 ||
            !options_set(options, name, value)) {
            return false;
        }
        text += used;
    }
    return true;
}

void options_print_help(FILE *stream) {
    for (int i = 0; i < COUNT_OF(flags); i++) {
        char usage[64];
        snprintf(usage, sizeof usage, "--%s %s", flags[i].name,
                 flags[i].choices ? flags[i].choices : "N");
        fprintf(stream, "  %-45s %s\n", usage, flags[i].help);
    }
}
