// Opens a trainer: checks the step, picks a device, and gives the block its first values.
#include "runtime/trainer.h"

#include "base/integer.h"
#include "base/padding.h"
#include "runtime/report.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_THREADS = 1024
};

static bool parse_step(ampc_trainer *trainer, size_t size, Failure *failure) {
    StepFile *file = &trainer->file;
    if (!FILE_CALL(failure, step_parse_frame(file, trainer->bytes, size, &failure->error))) {
        return false;
    }
    if (file->version != STEP_VERSION) {
        return FAIL_AS(failure, AMPC_OTHER_VERSION,
                       "its plan has version %u, and this library runs version %d; recompile it "
                       "with `" RECOMPILE_COMMAND "`",
                       file->version, STEP_VERSION);
    }
    return FILE_CALL(failure, step_parse_plan(file, &failure->error)) &&
           layout_create(&trainer->layout, file, failure);
}

// A step that is made for each kind of device replaces the one before.
static bool load_step(ampc_trainer *trainer, const StepSupply *supply, const char *kind,
                      Failure *failure) {
    size_t size = supply->size;
    if (supply->make) {
        const void *step;
        ampc_status status = supply->make(supply->context, kind, &step, &size);
        if (status != AMPC_OK) {
            Error cause;
            error_set(&cause, "%s", ampc_last_error());
            *failure = (Failure){status, cause};
            return false;
        }
        layout_destroy(&trainer->layout);
        trainer->layout = (Layout){0};
        free(trainer->bytes);
        trainer->bytes = malloc(size + 1);
        if (!trainer->bytes) {
            return OUT_OF_MEMORY(failure);
        }
        memcpy(trainer->bytes, step, size);
    }
    if (!parse_step(trainer, size, failure)) {
        error_context(&failure->error, "%s", supply->name);
        return false;
    }
    return true;
}

static bool allocate_buffers(ampc_trainer *trainer, Failure *failure) {
    const Layout *layout = &trainer->layout;
    Windows *windows = &trainer->windows;
    Evaluation *evaluation = &trainer->evaluation;
    trainer->rows_set = calloc(layout->input_count + 1, sizeof *trainer->rows_set);
    trainer->set_on_device = calloc(layout->input_count + 1, sizeof *trainer->set_on_device);
    windows->history = calloc(KEPT_REPORTS, (size_t)layout->roles[ROLE_REPORT].bytes + 1);
    windows->metrics = calloc(layout->metric_count + 1, sizeof *windows->metrics);
    evaluation->results = calloc(1, (size_t)layout->roles[ROLE_RESULT].bytes + sizeof(int64_t));
    evaluation->metrics = calloc(layout->metric_count + 1, sizeof *evaluation->metrics);
    trainer->witness.candidates = calloc(REPORT_SLOTS, (size_t)layout->roles[ROLE_BATCH].bytes);
    return (trainer->rows_set && trainer->set_on_device && windows->history && windows->metrics &&
            evaluation->results && evaluation->metrics && trainer->witness.candidates) ||
           OUT_OF_MEMORY(failure);
}

// Takes "cuda" and "cuda:N".
static bool parse_gpu(const char *name, int *gpu) {
    static const char prefix[] = "cuda:";
    if (strncmp(name, prefix, strlen(prefix)) != 0) {
        return strcmp(name, "cuda") == 0;
    }
    const char *digits = name + strlen(prefix);
    char *end;
    long number = strtol(digits, &end, 10);
    *gpu = (int)number;
    return isdigit((unsigned char)*digits) && *end == '\0' && number <= INT32_MAX;
}

static bool has_cuda_target(const StepFile *file, Failure *failure) {
    for (size_t i = 0; i < file->target_count; i++) {
        if (file->targets[i].header->kind == TARGET_CUDA) {
            return true;
        }
    }
    return FAIL_AS(failure, AMPC_NO_DEVICE, "the step has no code for CUDA");
}

static bool compare_ranks(ampc_trainer *trainer, const ampc_options *options, const char *device,
                          Failure *failure) {
    Ranks *ranks = &trainer->ranks;
    const StepFile *file = &trainer->file;
    uint32_t wanted = file->program->ranks;
    if (!ranks_compare(ranks, "their kind of device", failure, "%.*s", (int)strcspn(device, ":"),
                       device) ||
        !ranks_compare_bytes(ranks, "their model or its compile options", file->source.items,
                             file->source.count, failure) ||
        !ranks_compare_bytes(ranks, "their compiled code (give all one step.bin)",
                             file->whole.items, file->whole.count, failure) ||
        !ranks_compare(ranks, "their seed", failure, "%" PRIu64, options->seed)) {
        return false;
    }
    if (!wanted || wanted == (uint32_t)ranks->count) {
        return true;
    }
    if (wanted == 1) {
        return REFUSE(failure,
                      "the step comes from lowered text that does not combine ranks, so it cannot "
                      "run on %d; compile it from the model",
                      ranks->count);
    }
    return REFUSE(failure,
                  "the step was compiled for %u ranks, and runs on %d; recompile it with "
                  "`" RECOMPILE_COMMAND " -D optimizer_shards=%d`",
                  wanted, ranks->count, ranks->count);
}

static void advise_fitting(const StepFile *file, Failure *failure) {
    int64_t bytes = 0;
    for (size_t i = 0; i < file->target_count; i++) {
        bytes = max_of(bytes, file->targets[i].header->memory_bytes);
    }
    error_append(&failure->error,
                 ". The step needs %" PRId64 " MiB; `" RECOMPILE_COMMAND " --fit SIZE` makes one "
                 "that needs less, with the same windows",
                 ceil_divide(bytes, 1 << 20));
}

static bool check_options(const ampc_options *options, Failure *failure) {
    if (options->threads < 0 || options->threads > MAX_THREADS) {
        return REFUSE(failure, "threads must be from 0 to %d, not %" PRId64, MAX_THREADS,
                      options->threads);
    }
    uint64_t avoidable = AMPC_AVOID_GRAPHS | AMPC_AVOID_CUBLAS | AMPC_AVOID_BRANCHES;
    return !(options->avoid & ~avoidable) ||
           REFUSE(failure, "avoid is %" PRIu64 ", which has a bit that is no AMPC_AVOID_*",
                  options->avoid);
}

static bool open_device(ampc_trainer *trainer, const ampc_options *options, const char *kind,
                        int gpu, Failure *failure) {
    DeviceRequest request = {
        .file = &trainer->file,
        .ranks = &trainer->ranks,
        .batch = trainer->layout.roles[ROLE_BATCH],
        .report = trainer->layout.roles[ROLE_REPORT],
        .threads = (int)options->threads,
        .gpu = gpu,
        .avoid = options->avoid,
    };
    if (!compare_ranks(trainer, options, kind, failure)) {
        return false;
    }
    bool opened = strcmp(kind, "cpu") == 0 ? cpu_device_open(&request, &trainer->device, failure)
                                           : cuda_device_open(&request, &trainer->device, failure);
    if (!opened && failure->status == AMPC_OUT_OF_MEMORY) {
        advise_fitting(&trainer->file, failure);
    }
    return opened;
}

// Of several ranks, which open their GPUs together, none can try and then fall back. And a GPU that
// is merely too small is no reason to train a hundred times slower.
static bool open_either(ampc_trainer *trainer, const StepSupply *supply,
                        const ampc_options *options, Failure *why_no_gpu, Failure *failure) {
    if ((supply->make || has_cuda_target(&trainer->file, why_no_gpu)) &&
        cuda_find_gpu(why_no_gpu)) {
        if (supply->make && !load_step(trainer, supply, "cuda", failure)) {
            return false;
        }
        if (has_cuda_target(&trainer->file, why_no_gpu)) {
            bool opened = open_device(trainer, options, "cuda", CURRENT_GPU, failure);
            if (opened || trainer->ranks.count > 1 || failure->status == AMPC_OUT_OF_MEMORY) {
                return opened;
            }
            *why_no_gpu = *failure;
        }
    }
    if (supply->make && !load_step(trainer, supply, "cpu", failure)) {
        return false;
    }
    if (open_device(trainer, options, "cpu", CURRENT_GPU, failure)) {
        return true;
    }
    if (failure->status == AMPC_NO_DEVICE || failure->status == AMPC_OUT_OF_MEMORY) {
        error_append(&failure->error, "; and CUDA is not usable: %s", why_no_gpu->error.message);
    }
    return false;
}

static bool open_named(ampc_trainer *trainer, const StepSupply *supply, const ampc_options *options,
                       Failure *failure) {
    int gpu = CURRENT_GPU;
    bool is_gpu = parse_gpu(options->device, &gpu);
    if (!is_gpu && strcmp(options->device, "cpu") != 0) {
        return REFUSE(failure, "unknown device `%s`; use auto, cpu, cuda or cuda:N",
                      options->device);
    }
    const char *kind = is_gpu ? "cuda" : "cpu";
    return (!supply->make ||
            ((!is_gpu || cuda_find_gpu(failure)) && load_step(trainer, supply, kind, failure))) &&
           open_device(trainer, options, kind, gpu, failure);
}

static bool choose_device(ampc_trainer *trainer, const StepSupply *supply,
                          const ampc_options *options, Failure *failure) {
    Failure why_no_gpu = {AMPC_OK, {""}};
    bool is_auto = !options->device || strcmp(options->device, "auto") == 0;
    if (is_auto ? !open_either(trainer, supply, options, &why_no_gpu, failure)
                : !open_named(trainer, supply, options, failure)) {
        return false;
    }
    snprintf(trainer->description, sizeof trainer->description,
             why_no_gpu.status ? "%s (CUDA is not usable: %.700s)" : "%s%s",
             trainer->device->description, why_no_gpu.error.message);
    return true;
}

bool trainer_run(ampc_trainer *trainer, ListRun run, Failure *failure) {
    if (trainer->salvage.ranks.peers) {
        return REFUSE(failure, SALVAGED);
    }
    trainer->last_list = run.list;
    trainer->ranks.runs += run_is_joint(trainer->device->target, &trainer->ranks, run);
    return DEVICE_CALL(trainer, run, run, failure);
}

static bool check_first_values(ampc_trainer *trainer, Failure *failure) {
    Span span = trainer->layout.roles[ROLE_REPORT];
    void *copy = malloc((size_t)span.bytes);
    bool are_good = (copy || OUT_OF_MEMORY(failure)) &&
                    DEVICE_CALL(trainer, read, span, copy, failure) &&
                    first_values_check(&trainer->file, &trainer->layout, copy, failure);
    free(copy);
    return are_good;
}

bool trainer_compute_first_values(ampc_trainer *trainer, ListKind list, Failure *failure) {
    const StepVariable *site = trainer->layout.report.fault.site;
    bool checks = site && site->readers & 1U << list;
    return (!checks || DEVICE_CALL(trainer, zero, variable_span(site), failure)) &&
           trainer_run(trainer, (ListRun){.list = list}, failure) &&
           trainer_run(trainer, (ListRun){.list = LIST_REFRESH}, failure) &&
           DEVICE_CALL(trainer, wait, failure) && (!checks || check_first_values(trainer, failure));
}

static bool write_control(ampc_trainer *trainer, const StepVariable *control, const void *value,
                          Failure *failure) {
    return DEVICE_CALL(trainer, write, variable_span(control), value, failure);
}

bool trainer_set_total_steps(ampc_trainer *trainer, int64_t total_steps, Failure *failure) {
    if (total_steps < 0 || total_steps > INT32_MAX) {
        return REFUSE(failure, "total_steps must be from 0 to %d, not %" PRId64, INT32_MAX,
                      total_steps);
    }
    if (!ranks_compare(&trainer->ranks, "total_steps", failure, "%" PRId64, total_steps)) {
        return false;
    }
    trainer->total_steps = total_steps;
    int32_t value = (int32_t)total_steps;
    return write_control(trainer, trainer->layout.total_steps, &value, failure);
}

bool trainer_set_lr_factor(ampc_trainer *trainer, double factor, Failure *failure) {
    if (!(factor >= 0 && factor <= FLT_MAX)) {
        return REFUSE(failure, "the factor on lr must be finite and 0 or more, not %g", factor);
    }
    float value = (float)factor;
    return ranks_compare(&trainer->ranks, "the factor on lr", failure, "%.9g", value) &&
           write_control(trainer, trainer->layout.lr_factor, &value, failure);
}

static bool zero_spare_rows(ampc_trainer *trainer, Failure *failure) {
    for (size_t i = 0; i < trainer->file.variables.count; i++) {
        const StepVariable *variable = &trainer->file.variables.items[i];
        int64_t bytes = type_bytes(variable->type);
        int64_t spare = type_bytes(variable_room((Role)variable->role, variable->type)) - bytes;
        Span rows = {variable->offset + bytes, spare};
        if (spare && !DEVICE_CALL(trainer, zero, rows, failure)) {
            return false;
        }
    }
    return true;
}

static bool write_rank_control(ampc_trainer *trainer, const char *name, int32_t value,
                               Failure *failure) {
    const StepVariable *control = step_find_variable(&trainer->file, name, "", "");
    return !control || write_control(trainer, control, &value, failure);
}

// Collectives cover the gaps between tensors.
static bool initialise_ranks(ampc_trainer *trainer, Failure *failure) {
    static const Role sent[] = {ROLE_PARAMETER, ROLE_GRADIENT, ROLE_TOTAL};
    for (int i = 0; trainer->ranks.count > 1 && i < COUNT_OF(sent); i++) {
        if (!DEVICE_CALL(trainer, zero, trainer->layout.roles[sent[i]], failure)) {
            return false;
        }
    }
    return write_rank_control(trainer, VARIABLE_RANK, trainer->ranks.rank, failure) &&
           write_rank_control(trainer, VARIABLE_RANKS, trainer->ranks.count, failure);
}

static bool initialise(ampc_trainer *trainer, const ampc_options *options, Failure *failure) {
    // No list gives these a first value, or the host copies them with the gaps between them.
    static const Role zeroed[] = {ROLE_BATCH, ROLE_INPUT, ROLE_CONTROL, ROLE_REPORT, ROLE_RESULT};
    for (int i = 0; i < COUNT_OF(zeroed); i++) {
        if (!DEVICE_CALL(trainer, zero, trainer->layout.roles[zeroed[i]], failure)) {
            return false;
        }
    }
    const TargetView *target = trainer->device->target;
    Span tables = {target->header->tables_offset, (int64_t)target->tables.count};
    return zero_spare_rows(trainer, failure) &&
           DEVICE_CALL(trainer, write, tables, target->tables.items, failure) &&
           write_control(trainer, trainer->layout.seed, &options->seed, failure) &&
           initialise_ranks(trainer, failure) &&
           trainer_set_total_steps(trainer, options->total_steps, failure) &&
           trainer_set_lr_factor(trainer, 1, failure) &&
           trainer_compute_first_values(trainer, LIST_INITIALISE, failure);
}

static bool set_up(ampc_trainer *trainer, const StepSupply *supply, const ampc_options *options,
                   Failure *failure) {
    if ((!supply->make && !load_step(trainer, supply, NULL, failure)) ||
        !check_options(options, failure) ||
        !ranks_agree(&trainer->ranks, choose_device(trainer, supply, options, failure), failure) ||
        !allocate_buffers(trainer, failure) || !DEVICE_CALL(trainer, enter, failure)) {
        return false;
    }
    bool initialised = initialise(trainer, options, failure);
    trainer->device->functions->leave(trainer->device);
    return initialised;
}

ampc_trainer *trainer_open(const StepSupply *supply, const ampc_options *options,
                           Failure *failure) {
    Ranks ranks;
    ampc_trainer *trainer = NULL;
    if (ranks_join(&ranks, options->communicator, options->stall_limit, failure) &&
        (supply->bytes || supply->make)) {
        trainer = calloc(1, sizeof *trainer);
        (void)(trainer || OUT_OF_MEMORY(failure));
    }
    if (!trainer) {
        free(supply->bytes);
        ranks_agree(&ranks, false, failure);
        ranks_leave(&ranks, failure);
        ranks_close(&ranks);
        return NULL;
    }
    trainer->bytes = supply->bytes;
    trainer->ranks = ranks;
    trainer->accepts_changes = options->accept_changes;
    if (!ranks_agree(&trainer->ranks, set_up(trainer, supply, options, failure), failure)) {
        trainer->fatal = *failure;
        trainer_close(trainer, NULL);
        return NULL;
    }
    return trainer;
}

void trainer_close(ampc_trainer *trainer, const char *reason) {
    Failure *why = &trainer->fatal;
    if (reason || !why->status) {
        error_set(&why->error, "%s", reason ? reason : "it has closed its trainer");
    }
    ranks_leave(&trainer->ranks, why);
    if (trainer->device) {
        trainer->device->functions->close(trainer->device);
    }
    ranks_close(&trainer->ranks);
    ranks_close(&trainer->salvage.ranks);
    layout_destroy(&trainer->layout);
    adapter_base_destroy(&trainer->adapter_base);
    provenance_destroy(&trainer->provenance);
    json_decref(trainer->notes);
    free(trainer->rows_set);
    free(trainer->set_on_device);
    free(trainer->windows.history);
    free(trainer->windows.metrics);
    free(trainer->witness.candidates);
    free(trainer->evaluation.results);
    free(trainer->evaluation.metrics);
    free(trainer->launch_times);
    free(trainer->bytes);
    free(trainer);
}
