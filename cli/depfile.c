#include "cli/depfile.h"

#include "base/file.h"
#include "base/text.h"

#include <string.h>

static bool append_path(Text *text, const char *path, const char *after, Error *error) {
    if (strpbrk(path, "\\\t\r\n")) {
        return FAIL(error, "--depfile cannot name %s: it holds a backslash, tab or line end", path);
    }
    for (const char *at = path; *at; at++) {
        const char *escape = strchr(" #:", *at) ? "\\" : *at == '$' ? "$" : "";
        text_print(text, "%s%c", escape, *at);
    }
    text_print(text, "%s", after);
    return true;
}

bool depfile_write(const Program *program, Error *error) {
    const Options *options = program->options;
    const Strings *imports = &program->imports;
    Text text = {.arena = program->arena};
    bool named = append_path(&text, options->output, ": ", error);
    for (int i = 0; named && i < imports->count; i++) {
        named = append_path(&text, imports->items[i], " ", error);
    }
    named = named && append_path(&text, options->path, "\n", error);
    // With a rule of its own, an import that is gone does not stop Make.
    for (int i = 0; named && i < imports->count; i++) {
        named = append_path(&text, imports->items[i], ":\n", error);
    }
    return named && file_write(options->depfile, text_string(&text), text.length, error);
}
