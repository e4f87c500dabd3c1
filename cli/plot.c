// ampc plot: draws a run's log as SVG. It needs no program, and so no compiler.
#include "cli/commands.h"
#include "cli/message.h"
#include "cli/outputs.h"
#include "cli/plot/figure.h"

#include <string.h>

ExitStatus run_plot(Arena *arena, const Options *options, Error *error) {
    History history;
    if (!check_outputs(arena, options, error) || !protect_input(options, options->path, error) ||
        !history_read(arena, options->path, &history, error)) {
        return STATUS_FAILED;
    }
    if (history.has_more_names) {
        say("%s has more metrics or outcomes than fit, so the later ones are left out",
            options->path);
    }
    Text svg = {.arena = arena};
    draw_figure(&history, basename(options->path), &svg);
    return status_of(write_result(options, svg.data, svg.length, error));
}
