#include "cli/train/diagnose.h"

#include "cli/message.h"
#include "cli/train/resuming.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LONGEST_RERUN_SECONDS = 120
};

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

// The probe runs on one rank, with windows as large as those of all.
static bool open_probe(Arena *arena, const Program *program, const Runner *original, Probe *probe,
                       const char *device, Runner *runner, Error *error) {
    Recipe recipe = program->recipe;
    recipe.for_cpu = strcmp(device, "cpu") == 0;
    recipe.for_cuda = !recipe.for_cpu;
    recipe.cpu = "native";
    recipe.probe = probe;
    const ampc_info *info = &original->info;
    if (info->ranks > 1) {
        PUSH(arena, recipe.defines, "train.optimizer_shards=1");
        PUSH(arena, recipe.defines,
             arena_format(arena, "train.accumulate=%" PRId64, info->accumulate * info->ranks));
    }
    Compilation result;
    return compile(arena, &recipe, EMIT_STEP, NULL, &result, error) &&
           runner_open_step(runner, (SectionBytes){result.bytes.data, result.bytes.length},
                            program->options, device, NULL, error) == AMPC_OK;
}

static Finding explain(const Probe *probe, const ampc_report *report) {
    return probe_explain(probe, report->metrics + report->metric_count - probe->reading_count);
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
        *finding = explain(probe, &report);
        finding->row =
            finding->row < 0 ? -1 : dataset_row_at(dataset, &incident->order, at, finding->row);
    }
    return true;
}

static ExitStatus judge(void *context, ampc_status status, Error *error) {
    (void)context;
    return status == AMPC_DIVERGED ? STATUS_DIVERGED : status_of(succeeded(status, error));
}

// Trains from the run's start, or from its checkpoint, up to the incident.
static bool rerun(const Options *options, const Dataset *dataset, const Probe *probe,
                  const Incident *incident, Finding *finding, Error *error) {
    ampc_trainer *handle = dataset->runner->handle;
    Course course;
    if (!runner_load_weights(dataset->runner, options, error) ||
        !resume_and_plan(&course, options, dataset, error)) {
        return false;
    }
    ExitStatus status = STATUS_OK;
    for (int64_t number = course.origin.window;
         number < incident->report.window && status == STATUS_OK; number++) {
        status = course_queue(&course, course_window(&course, number), judge, NULL, error);
    }
    status = status == STATUS_OK ? judge(NULL, ampc_wait(handle), error) : status;
    ampc_report report = AMPC_REPORT_INIT;
    while (ampc_next_report(handle, &report) == AMPC_OK) {
        *finding = report.culprit && report.outcome == AMPC_OUTCOME_APPLIED
                       ? explain(probe, &report)
                       : *finding;
    }
    return status != STATUS_FAILED;
}

static FaultPlace place_of(ampc_outcome outcome) {
    if (outcome == AMPC_OUTCOME_APPLIED) {
        return FAULT_IN_UPDATE;
    }
    return outcome == AMPC_OUTCOME_OVERFLOW ? FAULT_IN_BACKWARD : FAULT_IN_FORWARD;
}

// One window is replayed on the CPU, since a GPU may have no room for a second program. A rerun
// needs the same bits, and so the same device.
static bool investigate(Arena *arena, const Program *program, const Dataset *dataset,
                        const Incident *incident, Finding *finding, Error *error) {
    const ampc_report *report = &incident->report;
    Probe probe = {.replay = {place_of(report->outcome), report->loss_scale, report->step,
                              incident->first_micro_batch}};
    bool reruns = probe.replay.fault == FAULT_IN_UPDATE;
    if (reruns && incident->seconds * (double)dataset->runner->info.ranks > LONGEST_RERUN_SECONDS) {
        return FAIL(error,
                    "that takes a rerun, and this run has lasted over %d s. --resume from a recent "
                    "checkpoint, and it will be diagnosed",
                    LONGEST_RERUN_SECONDS);
    }
    Runner runner = {.info = AMPC_INFO_INIT};
    Dataset shared;
    bool done = open_probe(arena, program, dataset->runner, &probe,
                           reruns ? dataset->runner->info.device : "cpu", &runner, error) &&
                succeeded(ampc_set_total_steps(runner.handle, incident->total_steps), error) &&
                dataset_share(dataset, &runner, &shared, error) &&
                (reruns ? rerun(program->options, &shared, &probe, incident, finding, error)
                        : copy_weights(dataset->runner, &runner, error) &&
                              replay(&shared, &probe, incident, finding, error));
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
    ampc_outcome outcome = incident->report.outcome;
    say("window %" PRId64 " ended in %s; replaying it to find the cause", incident->report.window,
        outcome == AMPC_OUTCOME_APPLIED ? "a spoiled parameter" : ampc_outcome_name(outcome));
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
