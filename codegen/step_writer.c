// Writes the sections of step.bin, and then its header.
#include "codegen/step_writer.h"

#include "base/integer.h"
#include "passes/plan/launch/launch.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    SECTION_ALIGNMENT = 8
};

typedef struct {
    Text *file;
    Text strings;
    Table string_offsets;
    uint32_t target; // That the next sections belong to.
} Writer;

static void pad(Text *text) {
    static const char zeros[SECTION_ALIGNMENT] = {0};
    text_append(text, zeros, -text->length % SECTION_ALIGNMENT);
}

static void add_section(Writer *writer, SectionTag tag, const void *bytes, size_t size) {
    StepSection section = {tag, writer->target, size};
    text_append(writer->file, &section, sizeof section);
    if (size) {
        text_append(writer->file, bytes, size);
        pad(writer->file);
    }
}

#define ADD_ITEMS(writer, tag, items, count) \
    add_section(writer, tag, items, (size_t)(count) * sizeof *(items))

static StepString add_string(Writer *writer, const char *string) {
    if (!string || !*string) {
        return 0;
    }
    size_t length = strlen(string);
    int32_t offset = table_get(&writer->string_offsets, string, length);
    if (offset == NONE) {
        offset = (int32_t)writer->strings.length;
        table_set(writer->file->arena, &writer->string_offsets, string, length, offset);
        text_append(&writer->strings, string, length + 1);
    }
    return (StepString)offset;
}

// A NUL follows the text.
static void add_entry(Text *section, SourceKind kind, const char *name, const char *text,
                      size_t size) {
    StepSourceEntry entry = {kind, (uint32_t)strlen(name), size};
    text_append(section, &entry, sizeof entry);
    text_append(section, name, entry.name_size + 1);
    text_append(section, text, size + 1);
    pad(section);
}

static void add_option(Text *section, const char *name, const char *value) {
    add_entry(section, SOURCE_OPTION, name, value, strlen(value));
}

// As --target takes them.
static const char *name_targets(Arena *arena, const Recipe *recipe) {
    if (!recipe->for_cuda) {
        return "cpu";
    }
    const char *gpu =
        recipe->capability ? arena_format(arena, "sm_%d", recipe->capability) : "cuda";
    return recipe->for_cpu ? arena_format(arena, "cpu,%s", gpu) : gpu;
}

static void add_source(Writer *writer, const Recipe *recipe) {
    Text section = {.arena = writer->file->arena};
    for (int32_t i = 0; i < recipe->sources.files.count; i++) {
        const Source *source = recipe->sources.files.items[i];
        if (!source->is_library) {
            add_entry(&section, SOURCE_FILE, source->name, source->text, source->size);
        }
    }
    for (int32_t i = 0; i < recipe->sources.implied_defines.count; i++) {
        const char *define = recipe->sources.implied_defines.items[i];
        add_entry(&section, SOURCE_DEFINE, "", define, strlen(define));
    }
    for (int32_t i = 0; i < recipe->defines.count; i++) {
        const char *define = recipe->defines.items[i];
        add_entry(&section, SOURCE_DEFINE, "", define, strlen(define));
    }
    add_option(&section, "target", name_targets(section.arena, recipe));
    if (recipe->cpu) {
        add_option(&section, "cpu", recipe->cpu);
    }
    if (recipe->no_fuse) {
        add_option(&section, "no-fuse", "");
    }
    add_section(writer, SECTION_SOURCE, section.data, section.length);
}

// Lowered text that trains without combining the ranks is right only on one.
static uint32_t count_ranks(const Program *program) {
    bool is_alone = program_trains(program) && program_find(program, VARIABLE_RANKS) == NONE;
    return is_alone || program_shards(program) > 1 ? (uint32_t)program_shards(program) : 0;
}

static void add_program(Writer *writer, const Plan *plan) {
    const Program *program = plan->program;
    StepProgram record = {
        .batch = program->settings.batch,
        .accumulate = program->settings.accumulate,
        .max_skips = program->settings.max_skips,
        .precision = program->settings.precision,
        .trains = program_trains(program),
        .fused = (plan->target.prefers & PREFERS_FUSION) != 0,
        .ranks = count_ranks(program),
        .allows_tf32 = program->settings.allows_tf32,
        .needs_full_rows = add_string(writer, program->needs_full_rows),
        .least_rows = program->batch_statistics.least_rows,
        .least_rows_of_rank = program->batch_statistics.least_rows_of_rank,
    };
    record.batch_statistics = add_string(writer, program->batch_statistics.location);
    ADD_ITEMS(writer, SECTION_PROGRAM, &record, 1);
}

static void add_variables(Writer *writer, const Target *targets, int count) {
    const Plan *plan = targets->plan;
    const Program *program = plan->program;
    StepVariable *records = NEW(program->arena, StepVariable, program->variables.count);
    for (VariableId id = 0; id < program->variables.count; id++) {
        const Variable *variable = &program->variables.items[id];
        records[id] = (StepVariable){
            .name = add_string(writer, variable->name),
            .role = variable->role,
            .trained = variable->trained,
            .packing = (uint16_t)variable->packing,
            .type = variable->type,
            .offset = plan->buffers.items[id].offset,
        };
        for (int i = 0; i < count; i++) {
            records[id].readers |= targets[i].plan->readers[id];
        }
    }
    ADD_ITEMS(writer, SECTION_VARIABLES, records, program->variables.count);
}

static void add_sites(Writer *writer, const Program *program) {
    StepSite *records = NEW(program->arena, StepSite, program->sites.count);
    for (int32_t i = 0; i < program->sites.count; i++) {
        const IndexSite *site = &program->sites.items[i];
        records[i] = (StepSite){.limit = site->limit, .row_size = site->row_size};
        records[i].input = add_string(writer, site->input);
        records[i].location = add_string(writer, site->location);
    }
    ADD_ITEMS(writer, SECTION_SITES, records, program->sites.count);
}

static void add_loras(Writer *writer, const Program *program) {
    StepLora *records = NEW(program->arena, StepLora, program->loras.count);
    for (int32_t i = 0; i < program->loras.count; i++) {
        const Lora *lora = &program->loras.items[i];
        records[i] = (StepLora){add_string(writer, lora->scope), lora->rslora, lora->alpha};
    }
    if (program->loras.count) {
        ADD_ITEMS(writer, SECTION_LORAS, records, program->loras.count);
    }
}

static void add_constants(Writer *writer, const Program *program) {
    StepConstant *records = NEW(program->arena, StepConstant, program->constants.count);
    for (int32_t i = 0; i < program->constants.count; i++) {
        const Constant *constant = &program->constants.items[i];
        records[i] = (StepConstant){.shapes_training = constant->shapes_training,
                                    .shapes_evaluation = constant->shapes_evaluation,
                                    .is_free = constant->is_free,
                                    .sizes_input = constant->sizes_input};
        records[i].name = add_string(writer, constant->name);
        records[i].value = add_string(writer, constant->value);
        records[i].links = add_string(writer, constant->links);
    }
    if (program->constants.count) {
        ADD_ITEMS(writer, SECTION_CONSTANTS, records, program->constants.count);
    }
}

static void add_launches(Writer *writer, const Target *target) {
    StepLaunch *launches = NEW(target->arena, StepLaunch, target->launches.count);
    for (int32_t i = 0; i < target->launches.count; i++) {
        launches[i] = target->launches.items[i];
        StepCost *cost = &launches[i].cost;
        cost->location = add_string(writer, target->labels.items[cost->location]);
        cost->shape = add_string(writer, target->labels.items[cost->shape]);
    }
    ADD_ITEMS(writer, SECTION_LAUNCHES, launches, target->launches.count);
}

static int compare_shares(const void *left, const void *right) {
    const StepShare *a = left;
    const StepShare *b = right;
    return a->variable != b->variable ? (int)a->variable - (int)b->variable
                                      : (int)a->rank - (int)b->rank;
}

static void add_shares(Writer *writer, const Plan *plan) {
    const Program *program = plan->program;
    int64_t *starts = NEW(program->arena, int64_t, program->variables.count);
    ARRAY(StepShare) records = {0};
    for (int32_t rank = 0; plan->sharding && rank < program_shards(program); rank++) {
        pack_shares(plan->sharding, rank, starts);
        for (VariableId id = 0; id < program->variables.count; id++) {
            const Variable *variable = &program->variables.items[id];
            Range share = share_of(plan->sharding, id, rank);
            int64_t offset =
                plan->buffers.items[id].offset + starts[id] * dtype_size(variable->type.dtype);
            if (variable->role == ROLE_OPTIMIZER && share.count) {
                PUSH(program->arena, records,
                     (StepShare){(uint32_t)id, (uint32_t)rank, share.start, share.count, offset});
            }
        }
    }
    if (records.count) {
        qsort(records.items, (size_t)records.count, sizeof *records.items, compare_shares);
        ADD_ITEMS(writer, SECTION_SHARES, records.items, records.count);
    }
}

static void add_target(Writer *writer, const Target *target) {
    StepTarget header = target->header;
    header.name = add_string(writer, target->name);
    memcpy(header.lists, target->lists, sizeof header.lists);
    ADD_ITEMS(writer, SECTION_TARGET, &header, 1);
    size_t closing_nul = header.kind == TARGET_CUDA;
    add_section(writer, SECTION_CODE, target->code.data, target->code.length + closing_nul);
    StepKernel *kernels = NEW(target->arena, StepKernel, target->kernel_names.count);
    for (int32_t i = 0; i < target->kernel_names.count; i++) {
        kernels[i].name = add_string(writer, target->kernel_names.items[i]);
        kernels[i].code_offset = target->code_offsets ? target->code_offsets[i] : 0;
    }
    ADD_ITEMS(writer, SECTION_KERNELS, kernels, target->kernel_names.count);
    add_launches(writer, target);
    ADD_ITEMS(writer, SECTION_ARGUMENTS, target->arguments.items, target->arguments.count);
    ADD_ITEMS(writer, SECTION_GEMMS, target->gemms.items, target->gemms.count);
    add_section(writer, SECTION_TABLES, target->tables.data, target->tables.length);
    if (target->collectives.count) {
        ADD_ITEMS(writer, SECTION_COLLECTIVES, target->collectives.items,
                  target->collectives.count);
    }
    if (target->plan->sharding) {
        ADD_ITEMS(writer, SECTION_RANK_LISTS, target->lists + LIST_COUNT,
                  target->plan->list_count - LIST_COUNT);
    }
}

static void fill_header(Text *file) {
    StepHeader header = {.version = STEP_VERSION, .size = file->length};
    memcpy(header.magic, STEP_MAGIC, sizeof header.magic);
    memcpy(file->data, &header, sizeof header);
    size_t start = offsetof(StepHeader, checksum) + sizeof header.checksum;
    header.checksum = (uint32_t)crc32_z(0, (const Bytef *)file->data + start, file->length - start);
    memcpy(file->data, &header, sizeof header);
}

void step_write(const Recipe *recipe, const Target *targets, int count, Text *file) {
    Writer writer = {.file = file, .strings.arena = file->arena};
    text_append(&writer.strings, "", 1);
    text_append(file, &(StepHeader){0}, sizeof(StepHeader));
    add_source(&writer, recipe);
    add_program(&writer, targets->plan);
    add_variables(&writer, targets, count);
    add_sites(&writer, targets->plan->program);
    add_loras(&writer, targets->plan->program);
    add_constants(&writer, targets->plan->program);
    add_shares(&writer, targets->plan);
    for (int i = 0; i < count; i++) {
        writer.target = (uint32_t)i;
        add_target(&writer, &targets[i]);
    }
    writer.target = 0;
    add_section(&writer, SECTION_STRINGS, writer.strings.data, writer.strings.length);
    fill_header(file);
}
