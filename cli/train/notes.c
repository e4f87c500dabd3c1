#include "cli/train/notes.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

bool note_set(const Runner *runner, const char *name, double value, Error *error) {
    char text[32];
    snprintf(text, sizeof text, "%.17g", value);
    return succeeded(ampc_set_note(runner->handle, name, text), error);
}

double note_value(const char *text) {
    if (!text || !*text) {
        return NAN;
    }
    char *end;
    double value = strtod(text, &end);
    return *end ? NAN : value;
}

double note_get(const Runner *runner, const char *name) {
    const char *text = NULL;
    ampc_get_note(runner->handle, name, &text);
    return note_value(text);
}
