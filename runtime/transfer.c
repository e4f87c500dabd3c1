#include "runtime/transfer.h"

#include "base/integer.h"
#include "runtime/packed.h"

static Elements piece_at(const StepVariable *variable, int64_t first) {
    return (Elements){variable, first,
                      min_of(type_elements(variable->type) - first, PIECE_ELEMENTS)};
}

bool transfer_in(ampc_trainer *trainer, const StoredTensor *stored, const StepVariable *variable,
                 Piece *piece, Failure *failure) {
    if (variable->packing) {
        return packed_write(trainer, stored, variable, failure);
    }
    for (int64_t first = 0; first < stored->elements; first += PIECE_ELEMENTS) {
        Elements elements = piece_at(variable, first);
        if (!FILE_CALL(failure,
                       stored_tensor_convert(stored, first, elements.count, variable->type.dtype,
                                             piece->on_device, &failure->error)) ||
            !trainer_write_elements(trainer, elements, piece->on_device, failure)) {
            return false;
        }
    }
    return true;
}

static bool write_piece(const ampc_trainer *trainer, Elements elements, DType dtype,
                        SafetensorsWriter *writer, Piece *piece, Error *error) {
    StoredTensor read = {
        .name = step_string(&trainer->file, elements.variable->name),
        .type = (StoredType)elements.variable->type.dtype,
        .elements = elements.count,
        .data = piece->on_device,
    };
    return stored_tensor_convert(&read, 0, read.elements, dtype, piece->in_file, error) &&
           safetensors_write(writer, piece->in_file, (size_t)(read.elements * dtype_size(dtype)),
                             error);
}

bool transfer_out(ampc_trainer *trainer, const StepVariable *variable, int keeper, DType dtype,
                  SafetensorsWriter *writer, Piece *piece, Failure *failure) {
    for (int64_t first = 0; first < type_elements(variable->type); first += PIECE_ELEMENTS) {
        Elements elements = piece_at(variable, first);
        size_t bytes = (size_t)(elements.count * dtype_size(variable->type.dtype));
        if (!trainer_read_elements(trainer, elements, keeper, piece->on_device, failure) ||
            !ranks_move(&trainer->ranks, piece->on_device, bytes, keeper, 0, failure) ||
            (trainer->ranks.rank == 0 &&
             !FILE_CALL(failure,
                        write_piece(trainer, elements, dtype, writer, piece, &failure->error)))) {
            return false;
        }
    }
    return true;
}
