// Moves a tensor between a safetensors file and the device a piece at a time, converting its type.
#pragma once

#include "runtime/files/safetensors.h"
#include "runtime/trainer.h"

enum {
    PIECE_ELEMENTS = 1 << 18
};

// Scratch memory, too large for the stack.
typedef struct {
    char on_device[PIECE_ELEMENTS * sizeof(double)];
    char in_file[PIECE_ELEMENTS * sizeof(double)];
} Piece;

// The two have equally many elements.
bool transfer_in(ampc_trainer *trainer, const StoredTensor *stored, const StepVariable *variable,
                 Piece *piece, Failure *failure);
// Rank 0 writes the variable as rank `keeper` has it. Collective, unless that is rank 0 itself and
// the variable is whole.
bool transfer_out(ampc_trainer *trainer, const StepVariable *variable, int keeper, DType dtype,
                  SafetensorsWriter *writer, Piece *piece, Failure *failure);
