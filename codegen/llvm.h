// Every use of LLVM that differs between its versions or its targets: setting up a module,
// optimising it, and turning it into code.
#pragma once

#include "base/error.h"
#include "base/text.h"
#include "codegen/cpu/x86.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

// One module under construction. It owns its LLVM objects until unit_close.
typedef struct {
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMTargetMachineRef machine;
    bool is_gpu;
    int capability; // Of a GPU; else 0.
    X86 x86;        // Unless it is for a GPU.
} Unit;

// `cpu` is as for x86_describe. A unit that fails to open holds nothing, and may still be closed.
bool unit_open_cpu(Unit *unit, const char *cpu, Error *error);
// `capability` is 75 or 80.
bool unit_open_gpu(Unit *unit, int capability, Error *error);
void unit_close(Unit *unit);

// Adds an externally visible function that returns nothing, and starts its first block. On the GPU
// it is a kernel for blocks of `threads` threads.
LLVMValueRef unit_add_entry(Unit *unit, const char *name, LLVMTypeRef *parameters, unsigned count,
                            int threads);
// Adds a variable in a GPU block's shared memory.
LLVMValueRef unit_add_shared(Unit *unit, const char *name, LLVMTypeRef type, unsigned alignment);
// Has the function compiled as it stands, in time that is linear in its size.
void unit_skip_optimising(const Unit *unit, LLVMValueRef function);
// Calls an intrinsic, such as "llvm.fma", that is overloaded on `types`.
LLVMValueRef unit_intrinsic(Unit *unit, const char *name, LLVMTypeRef *types, unsigned type_count,
                            LLVMValueRef *arguments, unsigned count);
// Inline assembly without effects, from `x` to a value of its type.
LLVMValueRef unit_assembly(Unit *unit, const char *text, const char *constraints, LLVMValueRef x);
// Reads the lanes of a vector where `mask` holds, and gives 0 in the others.
LLVMValueRef unit_masked_load(Unit *unit, LLVMTypeRef type, LLVMValueRef address,
                              LLVMValueRef mask);
// Forbids copying a call into paths that would divide the threads of a warp.
void unit_keep_convergent(const Unit *unit, LLVMValueRef call);
// Takes the branch that goes back to the top of a loop.
void unit_forbid_unrolling(const Unit *unit, LLVMValueRef branch);
// Makes the threads of a GPU block wait for each other.
void unit_barrier(Unit *unit);

// Verifies the module, and runs the few passes that code which is already vectorised needs.
bool unit_optimise(Unit *unit, Error *error);
void unit_print(const Unit *unit, Text *text);
// Appends PTX, or an ELF object.
bool unit_emit(Unit *unit, Text *code, Error *error);
