// Copies between the block and the caller's memory, wherever that is.
#include "runtime/trainer.h"

bool trainer_check_memory(ampc_trainer *trainer, const CallerMemory *memory, Failure *failure) {
    if (trainer->device->functions->check_memory) {
        return DEVICE_CALL(trainer, check_memory, memory, failure);
    }
    return !memory->on_device ||
           REFUSE(failure, "device memory needs a trainer on a GPU, and this one runs on %s",
                  trainer->description);
}

bool trainer_copy_in(ampc_trainer *trainer, int64_t offset, const CallerMemory *memory,
                     Failure *failure) {
    Span span = {offset, (int64_t)memory->bytes};
    return memory->on_device ? DEVICE_CALL(trainer, exchange, offset, memory, true, failure)
                             : DEVICE_CALL(trainer, write, span, memory->data, failure);
}

bool trainer_copy_out(ampc_trainer *trainer, int64_t offset, const CallerMemory *memory,
                      Failure *failure) {
    Span span = {offset, (int64_t)memory->bytes};
    return memory->on_device ? DEVICE_CALL(trainer, exchange, offset, memory, false, failure)
                             : DEVICE_CALL(trainer, read, span, memory->data, failure);
}
