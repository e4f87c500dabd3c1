#include "tests/codegen/machine_code.h"

#include "base/integer.h"
#include "codegen/cpu/relocate.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>

void machine_code_open(MachineCode *code, const char *cpu) {
    *code = (MachineCode){0};
    Error error;
    X86 host;
    X86 wanted;
    cr_assert(x86_describe("native", &host, &error), "%s", error.message);
    cr_assert(x86_describe(cpu, &wanted, &error), "%s", error.message);
    if (wanted.lanes > host.lanes && !wanted.is_split) {
        cr_skip_test("this CPU cannot run code for %s", cpu);
    }
    cr_assert(unit_open_cpu(&code->unit, cpu, &error), "%s", error.message);
}

LLVMValueRef machine_code_add(MachineCode *code) {
    LLVMTypeRef pointer = LLVMPointerTypeInContext(code->unit.context, 0);
    LLVMTypeRef number = LLVMInt64TypeInContext(code->unit.context);
    LLVMTypeRef parameters[] = {pointer, number, number, pointer};
    const char *name = arena_format(&code->arena, "kernel%d", code->names.count);
    PUSH(&code->arena, code->names, name);
    return unit_add_entry(&code->unit, name, parameters, COUNT_OF(parameters), 0);
}

LLVMValueRef machine_code_address(MachineCode *code, int number) {
    Unit *unit = &code->unit;
    LLVMValueRef function = LLVMGetBasicBlockParent(LLVMGetInsertBlock(unit->builder));
    LLVMTypeRef pointer = LLVMPointerTypeInContext(unit->context, 0);
    LLVMValueRef index = LLVMConstInt(LLVMInt64TypeInContext(unit->context), (unsigned)number, 0);
    LLVMValueRef place =
        LLVMBuildGEP2(unit->builder, pointer, LLVMGetParam(function, 0), &index, 1, "");
    return LLVMBuildLoad2(unit->builder, pointer, place, "");
}

void machine_code_load(MachineCode *code) {
    Text object = {.arena = &code->arena};
    Text blob = {.arena = &code->arena};
    code->offsets = NEW(&code->arena, uint32_t, code->names.count);
    Error error;
    bool made = unit_optimise(&code->unit, &error) && unit_emit(&code->unit, &object, &error) &&
                relocate_object(&object, &code->names, &blob, code->offsets, &error);
    cr_assert(made, "%s", error.message);
    code->size = blob.length;
    code->mapping =
        mmap(NULL, code->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    cr_assert(code->mapping != MAP_FAILED);
    memcpy(code->mapping, blob.data, blob.length);
    cr_assert(!mprotect(code->mapping, code->size, PROT_READ | PROT_EXEC));
}

CpuKernel *machine_code_kernel(const MachineCode *code, int number) {
    return (CpuKernel *)((char *)code->mapping + code->offsets[number]);
}

void machine_code_close(MachineCode *code) {
    if (code->mapping) {
        munmap(code->mapping, code->size);
    }
    unit_close(&code->unit);
    arena_release(&code->arena);
}
