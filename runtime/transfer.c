#include "runtime/transfer.h"

#include "base/integer.h"

static int64_t piece_elements(const StepVariable *variable, int64_t first) {
    return min_of(type_elements(variable->type) - first, PIECE_ELEMENTS);
}

static Span piece_span(const StepVariable *variable, int64_t first) {
    int64_t size = dtype_size(variable->type.dtype);
    return (Span){variable->offset + first * size, piece_elements(variable, first) * size};
}

bool transfer_in(ampc_trainer *trainer, const StoredTensor *stored, const StepVariable *variable,
                 Piece *piece, Failure *failure) {
    for (int64_t first = 0; first < stored->elements; first += PIECE_ELEMENTS) {
        if (!FILE_CALL(failure, stored_tensor_convert(
                                    stored, first, piece_elements(variable, first),
                                    variable->type.dtype, piece->on_device, &failure->error)) ||
            !DEVICE_CALL(trainer, write, piece_span(variable, first), piece->on_device, failure)) {
            return false;
        }
    }
    return true;
}

bool transfer_out(ampc_trainer *trainer, const StepVariable *variable, DType dtype,
                  SafetensorsWriter *writer, Piece *piece, Failure *failure) {
    Error *error = &failure->error;
    for (int64_t first = 0; first < type_elements(variable->type); first += PIECE_ELEMENTS) {
        StoredTensor read = {
            .name = step_string(&trainer->file, variable->name),
            .type = (StoredType)variable->type.dtype,
            .elements = piece_elements(variable, first),
            .data = piece->on_device,
        };
        size_t bytes = (size_t)(read.elements * dtype_size(dtype));
        if (!DEVICE_CALL(trainer, read, piece_span(variable, first), piece->on_device, failure) ||
            !FILE_CALL(failure, stored_tensor_convert(&read, 0, read.elements, dtype,
                                                      piece->in_file, error) &&
                                    safetensors_write(writer, piece->in_file, bytes, error))) {
            return false;
        }
    }
    return true;
}
