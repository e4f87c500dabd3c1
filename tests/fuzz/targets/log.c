// A run's log, which is read and drawn as `ampc plot` does, and then cut back for resuming.
#include "fit/train/log.h"
#include "fit/plot/figure.h"
#include "tests/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

FUZZ_TARGET(log, 300) {
    Arena arena = {0};
    History history;
    Path path = fuzz_write("log", data, size);
    bool accepted = history_read(&arena, path.text, &history, error);
    Text svg = {.arena = &arena};
    if (accepted) {
        draw_figure(&history, "log", &svg);
    }
    // A name must not end the picture early.
    if (accepted && strstr(svg.data, "</svg>\n") != svg.data + svg.length - strlen("</svg>\n")) {
        abort();
    }
    arena_release(&arena);
    Log log;
    if (!log_resume(&log, path.text, 2, size % 2, (Voice){0}, &(Error){0})) {
        abort();
    }
    log_close(&log);
    return accepted;
}
