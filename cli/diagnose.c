#include "cli/diagnose.h"

#include "cli/message.h"

#include <inttypes.h>
#include <stdlib.h>

#if HAVE_COMPILER
static bool copy_tensor(const Runner *from, const Runner *to, ampc_tensor tensor, Error *error) {
    void *data = malloc(tensor.bytes);
    bool copied =
        (data || FAIL(error, "out of memory")) &&
        succeeded(ampc_read_tensor(from->handle, tensor.name, data, tensor.bytes), error) &&
        succeeded(ampc_write_tensor(to->handle, tensor.name, data, tensor.bytes), error);
    free(data);
    return copied;
}

static bool copy_weights(const Runner *from, const Runner *to, Error *error) {
    for (size_t i = 0; i < from->info.tensor_count; i++) {
        ampc_tensor tensor = runner_tensor(from, i);
        if ((tensor.kind == AMPC_PARAM || tensor.kind == AMPC_STATE) &&
            !copy_tensor(from, to, tensor, error)) {
            return false;
        }
    }
    return true;
}

// On the CPU, since a GPU may have no room for a second program.
static bool open_probe(Arena *arena, const Program *program, Probe *probe, const Incident *incident,
                       Runner *runner, Error *error) {
    Recipe recipe = program->recipe;
    recipe.for_cpu = true;
    recipe.for_cuda = false;
    recipe.cpu = "native";
    recipe.probe = probe;
    Compilation result;
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = "cpu";
    options.seed = program->options->seed;
    options.threads = (int64_t)program->options->threads;
    options.total_steps = incident->total_steps;
    return compile(arena, &recipe, EMIT_STEP, NULL, &result, error) &&
           succeeded(
               ampc_open_memory(result.bytes.data, result.bytes.length, &options, &runner->handle),
               error) &&
           succeeded(ampc_get_info(runner->handle, &runner->info), error);
}

// Stops at the first micro-batch that has a finding, and turns its row into one of the data.
static bool replay(const Dataset *dataset, const Probe *probe, const Incident *incident,
                   Finding *finding, Error *error) {
    const Runner *runner = dataset->runner;
    for (int64_t at = incident->first; at < incident->end && !finding->message;
         at += runner->info.batch) {
        ampc_report report = AMPC_REPORT_INIT;
        if (!dataset_feed(dataset, &incident->order, at, error) ||
            !succeeded(ampc_train(runner->handle, (size_t)dataset_rows_from(dataset, at)), error) ||
            !succeeded(ampc_wait(runner->handle), error) ||
            !succeeded(ampc_next_report(runner->handle, &report), error)) {
            return false;
        }
        *finding =
            probe_explain(probe, report.metrics + report.metric_count - probe->reading_count);
        finding->row =
            finding->row < 0 ? -1 : dataset_row_at(dataset, &incident->order, at, finding->row);
    }
    return true;
}

static bool investigate(Arena *arena, const Program *program, const Dataset *dataset,
                        const Incident *incident, Finding *finding, Error *error) {
    const ampc_report *report = &incident->report;
    Probe probe = {.replay = {report->outcome == AMPC_OUTCOME_OVERFLOW, report->loss_scale,
                              report->step, incident->first_micro_batch}};
    Runner runner = {.info = AMPC_INFO_INIT};
    Dataset shared;
    bool done = open_probe(arena, program, &probe, incident, &runner, error) &&
                copy_weights(dataset->runner, &runner, error) &&
                dataset_share(dataset, &runner, &shared, error) &&
                replay(&shared, &probe, incident, finding, error);
    runner_close(&runner);
    return done;
}
#else
static bool investigate(Arena *arena, const Program *program, const Dataset *dataset,
                        const Incident *incident, Finding *finding, Error *error) {
    (void)arena, (void)program, (void)dataset, (void)incident, (void)finding;
    return FAIL(error, "this ampc was built without its compiler");
}
#endif

void diagnose(Program *program, const Dataset *dataset, const Incident *incident) {
    say("window %" PRId64 " ended in %s; replaying it to find the cause", incident->report.window,
        ampc_outcome_name(incident->report.outcome));
    Arena arena = {.exhausted = program->arena->exhausted};
    Finding finding = {.row = -1};
    Error error;
    if (!investigate(&arena, program, dataset, incident, &finding, &error)) {
        say("cannot replay it: %s", error.message);
    } else if (!finding.message) {
        say("every op is finite in the replay: either the sum over the window overflowed, or the "
            "weights have moved on since");
    } else {
        say_warning(finding.message);
    }
    if (finding.row >= 0) {
        say("the value is in row %" PRId64 " of the data, counting from 0", finding.row);
    }
    arena_release(&arena);
}
