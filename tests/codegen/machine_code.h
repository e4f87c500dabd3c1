// Runs a unit's code inside the test.
#pragma once

#include "codegen/llvm.h"
#include "runtime/step_format.h"

typedef struct {
    Arena arena;
    Unit unit;
    Strings names;
    uint32_t *offsets;
    void *mapping;
    size_t size;
} MachineCode;

// These fail the test on any error. It is skipped if this machine cannot run code for `cpu`.
void machine_code_open(MachineCode *code, const char *cpu);
// Starts a function with the parameters of a CpuKernel. They are numbered from 0.
LLVMValueRef machine_code_add(MachineCode *code);
// Inside the latest function, reads the address that is its argument `number`.
LLVMValueRef machine_code_address(MachineCode *code, int number);
void machine_code_load(MachineCode *code);
CpuKernel *machine_code_kernel(const MachineCode *code, int number);
void machine_code_close(MachineCode *code);
