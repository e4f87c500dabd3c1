// Finds the sections of a step.bin, and checks them so that no later use needs to.
#include "runtime/step_file.h"

#include "base/padding.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define DAMAGED(error, ...) FAIL(error, "the file is damaged: " __VA_ARGS__)

enum {
    SECTION_ALIGNMENT = 8,
    MAX_BLOCK_THREADS = 1024,
    MAX_SCRATCH_BYTES = 1 << 30,
};

// Far more than any machine has, and small enough that sums of sizes cannot overflow.
#define MAX_MEMORY_BYTES (INT64_C(1) << 56)

static size_t padded(size_t size) {
    return (size_t)round_up((int64_t)size, SECTION_ALIGNMENT);
}

// Returns NULL at the end of the file, and at a section that runs past it.
static const StepSection *next_section(const StepFile *file, size_t *cursor) {
    size_t left = file->whole.count - *cursor;
    const StepSection *section = (const StepSection *)(file->whole.items + *cursor);
    if (left < sizeof *section || section->size > left - sizeof *section ||
        padded(section->size) > left - sizeof *section) {
        return NULL;
    }
    *cursor += sizeof *section + padded(section->size);
    return section;
}

// An absent section reads as an empty one.
static SectionBytes find_section(const StepFile *file, SectionTag tag, size_t target) {
    size_t cursor = sizeof(StepHeader);
    for (const StepSection *section; (section = next_section(file, &cursor));) {
        if (section->tag == tag && section->target == target) {
            return (SectionBytes){(const char *)(section + 1), section->size};
        }
    }
    return (SectionBytes){file->whole.items, 0};
}

bool step_has_magic(const void *data, size_t size) {
    return size >= strlen(STEP_MAGIC) && memcmp(data, STEP_MAGIC, strlen(STEP_MAGIC)) == 0;
}

bool step_next_source(const StepFile *file, size_t *cursor, StepSource *source) {
    if (*cursor + sizeof(StepSourceEntry) > file->source.count) {
        return false;
    }
    const StepSourceEntry *entry = (const StepSourceEntry *)(file->source.items + *cursor);
    size_t left = file->source.count - *cursor - sizeof *entry;
    size_t size = (size_t)entry->name_size + 1 + entry->text_size + 1;
    if (entry->text_size > left || size > left) {
        return false;
    }
    const char *name = (const char *)(entry + 1);
    const char *text = name + entry->name_size + 1;
    if (name[entry->name_size] || text[entry->text_size]) {
        return false;
    }
    *source = (StepSource){entry->kind, name, text, entry->text_size};
    *cursor += sizeof *entry + padded(size);
    return true;
}

static bool check_header(const void *data, size_t size, Error *error) {
    if (!step_has_magic(data, size)) {
        return FAIL(error, "it is not a step.bin; make one with `ampc MODEL.ir -o step.bin`");
    }
    const StepHeader *header = data;
    if (size < sizeof *header) {
        return DAMAGED(error, "it is cut short inside its header");
    }
    if (header->size != size) {
        return DAMAGED(error, "it has %zu bytes, but its header says %" PRIu64, size, header->size);
    }
    size_t start = offsetof(StepHeader, checksum) + sizeof header->checksum;
    if (crc32_z(0, (const Bytef *)data + start, size - start) != header->checksum) {
        return DAMAGED(error, "its checksum is wrong");
    }
    return true;
}

bool step_parse_frame(StepFile *file, const void *data, size_t size, Error *error) {
    assert((uintptr_t)data % SECTION_ALIGNMENT == 0);
    *file = (StepFile){.whole = {data, size}};
    if (!check_header(data, size, error)) {
        return false;
    }
    file->version = ((const StepHeader *)data)->version;
    size_t cursor = sizeof(StepHeader);
    while (cursor < size) {
        if (!next_section(file, &cursor)) {
            return DAMAGED(error, "a section runs past its end");
        }
    }
    file->source = find_section(file, SECTION_SOURCE, 0);
    StepSource source;
    for (cursor = 0; cursor < file->source.count;) {
        if (!step_next_source(file, &cursor, &source)) {
            return DAMAGED(error, "an entry of its source is malformed");
        }
    }
    return true;
}

// Counts a section's items, and clears *whole where bytes are left over.
static const void *find_items(const StepFile *file, SectionTag tag, size_t target, size_t item_size,
                              size_t *count, bool *whole) {
    SectionBytes section = find_section(file, tag, target);
    *count = section.count / item_size;
    *whole = *whole && section.count % item_size == 0;
    return section.items;
}

#define FIND_ARRAY(array, file, tag, target, whole) \
    ((array).items = find_items(file, tag, target, sizeof *(array).items, &(array).count, whole))

// Returns whether each section has a size that its contents could have.
static bool find_sections(StepFile *file) {
    SectionBytes program = find_section(file, SECTION_PROGRAM, 0);
    bool whole = program.count == sizeof(StepProgram);
    file->program = (const StepProgram *)program.items;
    file->strings = find_section(file, SECTION_STRINGS, 0);
    FIND_ARRAY(file->variables, file, SECTION_VARIABLES, 0, &whole);
    FIND_ARRAY(file->sites, file, SECTION_SITES, 0, &whole);
    FIND_ARRAY(file->loras, file, SECTION_LORAS, 0, &whole);
    FIND_ARRAY(file->constants, file, SECTION_CONSTANTS, 0, &whole);
    FIND_ARRAY(file->shares, file, SECTION_SHARES, 0, &whole);
    for (size_t i = 0;; i++) {
        SectionBytes header = find_section(file, SECTION_TARGET, i);
        if (header.count != sizeof(StepTarget) || i == MAX_TARGETS) {
            file->target_count = i;
            return whole && header.count == 0 && i > 0;
        }
        TargetView *target = &file->targets[i];
        target->header = (const StepTarget *)header.items;
        target->code = find_section(file, SECTION_CODE, i);
        target->tables = find_section(file, SECTION_TABLES, i);
        FIND_ARRAY(target->kernels, file, SECTION_KERNELS, i, &whole);
        FIND_ARRAY(target->launches, file, SECTION_LAUNCHES, i, &whole);
        FIND_ARRAY(target->arguments, file, SECTION_ARGUMENTS, i, &whole);
        FIND_ARRAY(target->gemms, file, SECTION_GEMMS, i, &whole);
        FIND_ARRAY(target->collectives, file, SECTION_COLLECTIVES, i, &whole);
        FIND_ARRAY(target->rank_lists, file, SECTION_RANK_LISTS, i, &whole);
    }
}

static bool ends_with_nul(SectionBytes bytes) {
    return bytes.count > 0 && bytes.items[bytes.count - 1] == '\0';
}

static bool is_string(const StepFile *file, StepString string) {
    return string < file->strings.count;
}

static bool is_range(uint32_t first, uint32_t count, size_t limit) {
    return (uint64_t)first + count <= limit;
}

static bool is_in_block(const TargetView *target, int64_t offset, int64_t bytes) {
    int64_t size = target->header->memory_bytes;
    return offset >= 0 && offset <= size && bytes <= size - offset;
}

static bool is_count(int64_t value) {
    return value >= 1 && value <= MAX_ELEMENTS;
}

static bool is_valid_program(const StepFile *file) {
    const StepProgram *program = file->program;
    return is_count(program->batch) && program->batch <= INT32_MAX && program->accumulate >= 1 &&
           program->precision < DTYPE_COUNT && program->trains <= 1 && program->fused <= 1 &&
           is_string(file, program->needs_full_rows) &&
           is_string(file, program->batch_statistics) && program->ranks <= INT32_MAX;
}

static bool is_in_every_block(const StepFile *file, int64_t offset, int64_t count, DType dtype) {
    for (size_t i = 0; i < file->target_count; i++) {
        if (!is_in_block(&file->targets[i], offset, count * dtype_size(dtype))) {
            return false;
        }
    }
    return offset % dtype_size(dtype) == 0;
}

bool step_is_shared_out(const StepFile *file, const StepVariable *variable) {
    return file->program->ranks > 1 && variable->role == ROLE_OPTIMIZER;
}

static bool is_valid_variable(const StepFile *file, const StepVariable *variable) {
    if (!is_string(file, variable->name) || variable->role >= ROLE_COUNT ||
        !type_is_valid(variable->type)) {
        return false;
    }
    if (variable->packing) {
        return variable->packing <= PACKED_NF4_TRANSPOSED && variable->role == ROLE_PARAMETER &&
               !variable->trained && variable->type.rank == 2 &&
               variable->type.dtype == DTYPE_F32 &&
               !step_name_after(file, variable, RESERVED_PREFIX);
    }
    Type room = variable_room((Role)variable->role, variable->type);
    return is_in_every_block(file, variable->offset,
                             step_is_shared_out(file, variable) ? 0 : type_elements(room),
                             room.dtype);
}

static bool is_valid_share(const StepFile *file, const StepShare *share) {
    if (share->variable >= file->variables.count || share->rank >= file->program->ranks) {
        return false;
    }
    const StepVariable *variable = &file->variables.items[share->variable];
    return step_is_shared_out(file, variable) && share->start >= 0 && is_count(share->count) &&
           share->start <= type_elements(variable->type) - share->count &&
           is_in_every_block(file, share->offset, share->count, variable->type.dtype);
}

static bool is_valid_site(const StepFile *file, const StepSite *site) {
    return is_string(file, site->input) && is_string(file, site->location) && site->row_size >= 0;
}

int64_t step_matrix_bytes(const StepMatrix *matrix, int64_t batch, int64_t rows, int64_t columns) {
    int64_t lines = matrix->transposed ? columns : rows;
    int64_t width = matrix->transposed ? rows : columns;
    int64_t last_matrix;
    int64_t last_line;
    if (matrix->leading < width || matrix->batch_stride < 0 ||
        !checked_multiply(batch - 1, matrix->batch_stride, &last_matrix) ||
        !checked_multiply(lines - 1, matrix->leading, &last_line) ||
        max_of(last_matrix, last_line) > MAX_MEMORY_BYTES) {
        return INT64_MAX;
    }
    return (last_matrix + last_line + width) * dtype_size((DType)matrix->dtype);
}

static bool is_valid_matrix(const TargetView *target, const StepMatrix *matrix, int64_t batch,
                            int64_t rows, int64_t columns) {
    return matrix->dtype < DTYPE_COUNT && dtype_is_real((DType)matrix->dtype) &&
           matrix->transposed <= 1 && matrix->offset % dtype_size((DType)matrix->dtype) == 0 &&
           is_in_block(target, matrix->offset, step_matrix_bytes(matrix, batch, rows, columns));
}

static bool is_valid_bias(const TargetView *target, const StepGemm *gemm) {
    StepMatrix row = step_bias(gemm);
    return gemm->bias == NO_BIAS ||
           (!gemm->accumulates && is_valid_matrix(target, &row, 1, 1, gemm->n));
}

static bool is_valid_gemm(const TargetView *target, const StepGemm *gemm) {
    return is_count(gemm->batch) && is_count(gemm->m) && is_count(gemm->n) && is_count(gemm->k) &&
           is_valid_matrix(target, &gemm->left, gemm->batch, gemm->m, gemm->k) &&
           is_valid_matrix(target, &gemm->right, gemm->batch, gemm->k, gemm->n) &&
           is_valid_matrix(target, &gemm->result, gemm->batch, gemm->m, gemm->n) &&
           !gemm->result.transposed && is_valid_bias(target, gemm);
}

static bool is_valid_collective(const StepFile *file, const TargetView *target,
                                const StepCollective *collective) {
    DType dtype = (DType)collective->dtype;
    bool adds =
        dtype == DTYPE_I32 || dtype == DTYPE_I64 || dtype == DTYPE_F32 || dtype == DTYPE_F64;
    return collective->kind <= COLLECTIVE_BROADCAST &&
           (collective->kind == COLLECTIVE_BROADCAST ? dtype == DTYPE_U8 : adds) &&
           collective->root < max_of(file->program->ranks, 1) && collective->is_bucket <= 1 &&
           is_count(collective->count) && collective->offset % dtype_size(dtype) == 0 &&
           is_in_block(target, collective->offset, collective->count * dtype_size(dtype));
}

static bool is_valid_launch(const TargetView *target, const StepLaunch *launch) {
    bool on_cuda = target->header->kind == TARGET_CUDA;
    if (!is_range(launch->first_argument, launch->argument_count, target->arguments.count)) {
        return false;
    }
    if (launch->kind == LAUNCH_LIBRARY) {
        return on_cuda && launch->routine == ROUTINE_GEMM && launch->index < target->gemms.count;
    }
    if (launch->kind == LAUNCH_COLLECTIVE) {
        return launch->index < target->collectives.count;
    }
    bool fits_grid =
        launch->units <= INT32_MAX && launch->threads >= 1 && launch->threads <= MAX_BLOCK_THREADS;
    return launch->kind == LAUNCH_KERNEL && launch->index < target->kernels.count &&
           is_count(launch->units) && launch->work >= 0 && (!on_cuda || fits_grid);
}

static bool is_valid_cost(const StepFile *file, const StepCost *cost) {
    return is_string(file, cost->location) && is_string(file, cost->shape) && cost->bytes >= 0 &&
           cost->flops >= 0;
}

static bool is_valid_kernel(const StepFile *file, const TargetView *target,
                            const StepKernel *kernel) {
    return is_string(file, kernel->name) &&
           (target->header->kind == TARGET_CUDA || kernel->code_offset < target->code.count);
}

const StepList *step_lists(const TargetView *target, int rank) {
    return rank && target->rank_lists.count
               ? &target->rank_lists.items[(size_t)(rank - 1) * LIST_COUNT]
               : target->header->lists;
}

static bool has_valid_lists(const StepFile *file, const TargetView *target) {
    int64_t ranks = max_of(file->program->ranks, 1);
    bool valid = (int64_t)target->rank_lists.count == (ranks - 1) * LIST_COUNT;
    for (int64_t i = 0; valid && i < ranks * LIST_COUNT; i++) {
        StepList range = step_lists(target, (int)(i / LIST_COUNT))[i % LIST_COUNT];
        valid = is_range(range.first, range.count, target->launches.count);
    }
    return valid;
}

static bool is_valid_target(const StepFile *file, const TargetView *target) {
    const StepTarget *header = target->header;
    return has_valid_lists(file, target) && header->kind <= TARGET_CUDA &&
           is_string(file, header->name) &&
           (header->kind == TARGET_CPU || ends_with_nul(target->code)) &&
           header->scratch_bytes <= MAX_SCRATCH_BYTES && header->memory_bytes > 0 &&
           header->memory_bytes <= MAX_MEMORY_BYTES &&
           is_in_block(target, header->tables_offset, (int64_t)target->tables.count);
}

static bool check_target(const StepFile *file, size_t index, Error *error) {
    const TargetView *target = &file->targets[index];
    if (!is_valid_target(file, target)) {
        return DAMAGED(error, "target %zu is malformed", index);
    }
    for (size_t i = 0; i < target->kernels.count; i++) {
        if (!is_valid_kernel(file, target, &target->kernels.items[i])) {
            return DAMAGED(error, "kernel %zu of target %zu is malformed", i, index);
        }
    }
    for (size_t i = 0; i < target->launches.count; i++) {
        const StepLaunch *launch = &target->launches.items[i];
        if (!is_valid_launch(target, launch) || !is_valid_cost(file, &launch->cost)) {
            return DAMAGED(error, "launch %zu of target %zu is malformed", i, index);
        }
    }
    for (size_t i = 0; i < target->collectives.count; i++) {
        if (!is_valid_collective(file, target, &target->collectives.items[i])) {
            return DAMAGED(error, "collective %zu of target %zu is malformed", i, index);
        }
    }
    for (size_t i = 0; i < target->arguments.count; i++) {
        const StepArgument *argument = &target->arguments.items[i];
        if (argument->is_address && !is_in_block(target, argument->value, 0)) {
            return DAMAGED(error, "argument %zu of target %zu is outside its memory", i, index);
        }
    }
    for (size_t i = 0; i < target->gemms.count; i++) {
        if (!is_valid_gemm(target, &target->gemms.items[i])) {
            return DAMAGED(error, "GEMM %zu of target %zu is malformed", i, index);
        }
    }
    return true;
}

static bool check_constants(const StepFile *file, Error *error) {
    for (size_t i = 0; i < file->constants.count; i++) {
        const StepConstant *constant = &file->constants.items[i];
        if (!is_string(file, constant->name) || !is_string(file, constant->value) ||
            !is_string(file, constant->links)) {
            return DAMAGED(error, "const %zu is malformed", i);
        }
    }
    return true;
}

bool step_parse_plan(StepFile *file, Error *error) {
    assert(file->version == STEP_VERSION);
    if (!find_sections(file) || !ends_with_nul(file->strings)) {
        return DAMAGED(error, "a section is missing or has the wrong size");
    }
    if (!is_valid_program(file)) {
        return DAMAGED(error, "its settings are malformed");
    }
    for (size_t i = 0; i < file->target_count; i++) {
        if (!check_target(file, i, error)) {
            return false;
        }
    }
    for (size_t i = 0; i < file->variables.count; i++) {
        if (!is_valid_variable(file, &file->variables.items[i])) {
            return DAMAGED(error, "variable %zu is malformed", i);
        }
    }
    for (size_t i = 0; i < file->shares.count; i++) {
        if (!is_valid_share(file, &file->shares.items[i])) {
            return DAMAGED(error, "share %zu is malformed", i);
        }
    }
    for (size_t i = 0; i < file->loras.count; i++) {
        if (!is_string(file, file->loras.items[i].scope)) {
            return DAMAGED(error, "LoRA layer %zu is malformed", i);
        }
    }
    for (size_t i = 0; i < file->sites.count; i++) {
        if (!is_valid_site(file, &file->sites.items[i])) {
            return DAMAGED(error, "index check %zu is malformed", i);
        }
    }
    return check_constants(file, error);
}

const char *step_string(const StepFile *file, StepString string) {
    return file->strings.items + string;
}

const char *step_name_after(const StepFile *file, const StepVariable *variable,
                            const char *prefix) {
    const char *name = step_string(file, variable->name);
    size_t length = strlen(prefix);
    return strncmp(name, prefix, length) == 0 ? name + length : NULL;
}

const StepVariable *step_find_variable(const StepFile *file, const char *prefix, const char *name,
                                       const char *suffix) {
    size_t length = strlen(name);
    for (size_t i = 0; i < file->variables.count; i++) {
        const char *rest = step_name_after(file, &file->variables.items[i], prefix);
        if (rest && strncmp(rest, name, length) == 0 && strcmp(rest + length, suffix) == 0) {
            return &file->variables.items[i];
        }
    }
    return NULL;
}

int64_t *step_resolve_arguments(const TargetView *target, const void *block) {
    int64_t *values = calloc(target->arguments.count + 1, sizeof *values);
    for (size_t i = 0; values && i < target->arguments.count; i++) {
        const StepArgument *argument = &target->arguments.items[i];
        values[i] = argument->value + (argument->is_address ? (intptr_t)block : 0);
    }
    return values;
}
