// Describes, reads and writes single tensors.
#include "runtime/trainer.h"

#include <assert.h>
#include <inttypes.h>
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

static bool find_kept(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                      int64_t *offset, Failure *failure) {
    unsigned kinds = 1 << AMPC_PARAM | 1 << AMPC_STATE | 1 << AMPC_OPTIMIZER_STATE | 1 << AMPC_EMA;
    const Tensor *tensor =
        layout_find(&trainer->layout, name, kinds, "parameter or state", failure);
    if (!tensor) {
        return false;
    }
    *offset = tensor->variable->offset;
    return tensor_takes_bytes(tensor, memory->bytes, failure) &&
           trainer_check_memory(trainer, memory, failure);
}

bool trainer_read_tensor(ampc_trainer *trainer, const char *name, const CallerMemory *memory,
                         Failure *failure) {
    int64_t offset;
    return find_kept(trainer, name, memory, &offset, failure) &&
           trainer_copy_out(trainer, offset, memory, failure);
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
    int64_t offset;
    return find_kept(trainer, name, memory, &offset, failure) &&
           trainer_allows_writes(trainer, failure) &&
           trainer_copy_in(trainer, offset, memory, failure) &&
           DEVICE_CALL(trainer, run, LIST_REFRESH, false, failure) &&
           (memory->on_device || DEVICE_CALL(trainer, wait, failure));
}
