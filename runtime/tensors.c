// Describes, reads and writes single tensors.
#include "runtime/trainer.h"

#include "base/integer.h"
#include "base/scalar.h"
#include "runtime/packed.h"

#include <assert.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

#define X(id, name, size) static_assert((int)DTYPE_##id == (int)AMPC_##id, "orders differ");
DTYPES(X)
#undef X

static uint32_t input_flags(const ampc_trainer *trainer, const StepVariable *input) {
    uint32_t for_loss = 1U << trainer_eval_list(trainer, AMPC_EVAL_LOSS);
    return (input->role == ROLE_BATCH ? AMPC_HAS_ROWS : 0) |
           (input->readers & TRAINING_LISTS ? AMPC_NEEDED_TO_TRAIN : 0) |
           (input->readers & for_loss ? AMPC_NEEDED_FOR_LOSS : 0) |
           (input->readers & 1U << LIST_INFER ? AMPC_NEEDED_FOR_OUTPUTS : 0);
}

void trainer_describe_tensor(const ampc_trainer *trainer, size_t index, ampc_tensor *tensor) {
    const Tensor *listed = &trainer->layout.tensors[index];
    const StepVariable *variable = listed->variable;
    *tensor = (ampc_tensor){
        .size = tensor->size,
        .name = listed->name,
        .kind = listed->kind,
        .type = (ampc_type)variable->type.dtype,
        .flags = variable->trained ? AMPC_TRAINED : 0,
        .rank = variable->type.rank,
        .bytes = (size_t)type_bytes(variable->type),
    };
    if (listed->kind == AMPC_INPUT) {
        tensor->flags = input_flags(trainer, variable);
    }
    memcpy(tensor->shape, variable->type.sizes, (size_t)tensor->rank * sizeof *tensor->shape);
}

// Whether a tensor is kept in 16 bits is the compiler's choice, so a caller may use f32 regardless.
static bool is_widened(const StepVariable *variable, const CallerMemory *memory) {
    return dtype_is_narrow(variable->type.dtype) && !memory->on_device &&
           memory->bytes == 2 * (size_t)type_bytes(variable->type);
}

static bool copy_widened(ampc_trainer *trainer, const StepVariable *variable, void *singles,
                         bool writes, Failure *failure) {
    DType dtype = variable->type.dtype;
    uint16_t piece[1 << 13];
    for (int64_t first = 0; first < type_elements(variable->type); first += COUNT_OF(piece)) {
        int64_t count = min_of(type_elements(variable->type) - first, COUNT_OF(piece));
        Elements elements = {variable, first, count};
        for (int64_t i = 0; writes && i < count; i++) {
            scalar_write(piece, i, dtype, scalar_read(singles, first + i, DTYPE_F32));
        }
        if (!(writes ? trainer_write_elements(trainer, elements, piece, failure)
                     : trainer_read_elements(trainer, elements, ALL_RANKS, piece, failure))) {
            return false;
        }
        for (int64_t i = 0; !writes && i < count; i++) {
            scalar_write(singles, first + i, DTYPE_F32, scalar_read(piece, i, dtype));
        }
    }
    return true;
}

static const StepVariable *find_kept(ampc_trainer *trainer, const char *name,
                                     const CallerMemory *memory, Failure *failure) {
    unsigned kinds = 1 << AMPC_PARAM | 1 << AMPC_STATE | 1 << AMPC_OPTIMIZER_STATE | 1 << AMPC_EMA;
    const Tensor *tensor =
        layout_find(&trainer->layout, name, kinds, "parameter or state", failure);
    bool fits = tensor && (is_widened(tensor->variable, memory) ||
                           tensor_takes_bytes(tensor, memory->bytes, failure));
    if (fits && memory->on_device &&
        (tensor->variable->packing || step_is_shared_out(&trainer->file, tensor->variable))) {
        fits = REFUSE(failure, "`%s` is %s, and is read and written through host memory only", name,
                      tensor->variable->packing ? "kept as nf4" : "sharded");
    }
    return fits && trainer_check_memory(trainer, memory, failure) ? tensor->variable : NULL;
}

static bool copy_whole(ampc_trainer *trainer, const StepVariable *variable,
                       const CallerMemory *memory, bool writes, Failure *failure) {
    if (is_widened(variable, memory)) {
        return copy_widened(trainer, variable, memory->data, writes, failure);
    }
    if (memory->on_device) {
        return (writes ? trainer_copy_in : trainer_copy_out)(trainer, variable->offset, memory,
                                                             failure);
    }
    Elements all = {variable, 0, type_elements(variable->type)};
    if (writes && variable->packing) {
        const int64_t *sizes = variable->type.sizes;
        StoredTensor given = {"",        STORED_F32,          2, {sizes[0], sizes[1]},
                              all.count, .data = memory->data};
        return packed_write(trainer, &given, variable, failure);
    }
    return writes ? trainer_write_elements(trainer, all, memory->data, failure)
                  : trainer_read_elements(trainer, all, ALL_RANKS, memory->data, failure);
}

bool trainer_read_tensor(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                         Failure *failure) {
    const StepVariable *variable = find_kept(trainer, name, memory, failure);
    return variable && copy_whole(trainer, variable, memory, false, failure);
}

// The window's gradients would belong to two sets of weights.
bool trainer_allows_writes(const ampc_trainer *trainer, Failure *failure) {
    return trainer->windows.micro_batches == 0 ||
           REFUSE(failure,
                  "weights cannot change while a window is open (%" PRId64 " of %" PRId64
                  " micro-batches); call ampc_flush first",
                  trainer->windows.micro_batches, trainer->file.program->accumulate);
}

bool trainer_write_tensor(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                          Failure *failure) {
    const StepVariable *variable = find_kept(trainer, name, memory, failure);
    bool written = variable && trainer_allows_writes(trainer, failure) &&
                   ranks_compare_bytes(&trainer->ranks, "the name of the tensor", name,
                                       strlen(name), failure) &&
                   ranks_compare_bytes(&trainer->ranks, name, memory->data,
                                       memory->on_device ? 0 : memory->bytes, failure) &&
                   copy_whole(trainer, variable, memory, true, failure) &&
                   trainer_run(trainer, (ListRun){.list = LIST_REFRESH}, failure) &&
                   (memory->on_device || DEVICE_CALL(trainer, wait, failure));
    if (written) {
        json_object_del(trainer->provenance.frozen, name);
    }
    trainer->adapter_base.is_given |=
        written && variable->role == ROLE_PARAMETER && !variable->trained;
    return written;
}
