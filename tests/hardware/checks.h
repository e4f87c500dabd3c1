// The checks of a GPU that run a model through the API.
#pragma once

#include "base/error.h"
#include "runtime/ampc.h"

// Passes on the message of a call that failed.
bool succeeded(ampc_status status, Error *error);

// The driver's log on bad PTX reaches the message.
bool check_bad_ptx(Error *error);
// A graph gives the same bits as plain launches of its kernels.
bool check_replay(Error *error);
// An overflow skips its window and halves the loss scale, as it does on the CPU.
bool check_overflow(Error *error);
// Inputs from a reused buffer in the caller's stream give the same bits as those from the host.
bool check_device_memory(Error *error);
// Running the collectives through NCCL, on one rank and in graphs or not, changes no bit.
bool check_nccl(Error *error);
// A large f32 matmul is exact, and rounded to TF32 where that is allowed and the GPU has it.
bool check_tf32(Error *error);

// These train a step.bin on random inputs. This one for a window, which must be applied.
bool check_window(const char *path, Error *error);
// Branches in the graph change no bit.
bool check_branches(const char *path, Error *error);
// Likewise over more windows, and prints their times.
bool time_branches(const char *path, Error *error);
// The folder holds one model three times: truth.bin in f32, and cpu.bin and gpu.bin, which round.
// The gradients on the GPU are about as near to the truth as those on the CPU.
bool check_rounding(const char *folder, Error *error);

// Prints how many GPUs CUDA sees.
bool count_gpus(Error *error);
// Loads good PTX, and says on which GPU.
bool describe_gpu(Error *error);
