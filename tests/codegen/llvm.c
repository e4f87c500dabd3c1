// Tests the choice of a CPU, the making of code for both targets, and its linking.
#include "base/integer.h"
#include "codegen/arithmetic.h"
#include "codegen/cpu/relocate.h"
#include "tests/codegen/machine_code.h"

#include <cpuid.h>
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <string.h>

static void expect_text(const char *text, const char *part) {
    cr_assert(strstr(text, part), "no '%s' in: %s", part, text);
}

// *address = tanh(*address), with a barrier between on the GPU.
static void add_tanh(Unit *unit, int lanes) {
    LLVMTypeRef pointer = LLVMPointerTypeInContext(unit->context, unit->is_gpu);
    LLVMValueRef address = LLVMGetParam(unit_add_entry(unit, "apply", &pointer, 1, 128), 0);
    LLVMTypeRef type = register_type(unit, DTYPE_F32, lanes);
    LLVMValueRef value = LLVMBuildLoad2(unit->builder, type, address, "");
    if (unit->is_gpu) {
        unit_barrier(unit);
    }
    value = emit_elementwise(unit, OP_TANH, &value, DTYPE_F32, DTYPE_F32);
    LLVMBuildStore(unit->builder, value, address);
    LLVMBuildRetVoid(unit->builder);
}

static const char *cpu_assembly(Arena *arena, const char *cpu, int *lanes) {
    Unit unit;
    Error error;
    cr_assert(unit_open_cpu(&unit, cpu, &error), "%s", error.message);
    *lanes = unit.x86.lanes;
    add_tanh(&unit, *lanes);
    cr_assert(unit_optimise(&unit, &error), "%s", error.message);
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    cr_assert(!LLVMTargetMachineEmitToMemoryBuffer(unit.machine, unit.module, LLVMAssemblyFile,
                                                   &message, &buffer));
    const char *text = arena_string(arena, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    LLVMDisposeMemoryBuffer(buffer);
    unit_close(&unit);
    return text;
}

// LLVM prints a warning for a name that it does not know.
Test(llvm, every_cpu_on_offer_compiles_to_whole_vectors, .init = cr_redirect_stderr) {
    X86 x86;
    Error error;
    cr_assert(!x86_describe("?", &x86, &error));
    Arena arena = {0};
    int count = 0;
    char *rest = strstr(error.message, "native");
    for (char *cpu; (cpu = strtok_r(rest, ", ", &rest)); count++) {
        int lanes = 0;
        const char *assembly = cpu_assembly(&arena, cpu, &lanes);
        expect_text(assembly, lanes == 16 ? "%zmm" : "%ymm");
        cr_assert(!strstr(assembly, lanes == 16 ? "%ymm" : "%zmm"), "%s: %s", cpu, assembly);
    }
    cr_assert(count > 30);
    cr_assert_stderr_eq_str("");
    arena_release(&arena);
}

Test(llvm, unknown_and_old_cpus_are_refused) {
    const char *names[] = {"", "pentium4", "x86-64-v2", "sandybridge", "znver33", "sm_80"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Unit unit;
        Error error;
        cr_assert(!unit_open_cpu(&unit, names[i], &error));
        expect_text(error.message, names[i]);
        expect_text(error.message, "is unknown, or older than x86-64-v3");
        unit_close(&unit);
    }
}

Test(llvm, a_cpu_names_the_features_that_its_code_needs) {
    X86 x86;
    Error error;
    cr_assert(x86_describe(NULL, &x86, &error) && !strcmp(x86.name, "x86-64-v3"));
    cr_assert((x86.cpuid[CPUID_7_EBX] & (bit_AVX2 | bit_AVX512F)) == bit_AVX2);
    cr_assert(x86_describe("skylake-avx512", &x86, &error));
    cr_assert(x86.cpuid[CPUID_7_EBX] & bit_AVX512F && x86.cpuid[CPUID_1_ECX] & bit_F16C);
    cr_assert(x86_describe("native", &x86, &error));
    cr_assert(x86.lanes == (__builtin_cpu_supports("avx512vl") ? 16 : 8));
}

Test(llvm, ptx_has_its_version_target_block_size_and_barrier) {
    for (int capability = 75; capability <= 80; capability += 5) {
        Arena arena = {0};
        Text ptx = {.arena = &arena};
        Unit unit;
        Error error;
        cr_assert(unit_open_gpu(&unit, capability, &error), "%s", error.message);
        add_tanh(&unit, 4);
        bool made = unit_optimise(&unit, &error) && unit_emit(&unit, &ptx, &error);
        cr_assert(made, "%s", error.message);
        expect_text(ptx.data, ".version 7.0");
        expect_text(ptx.data, arena_format(&arena, ".target sm_%d", capability));
        expect_text(ptx.data, ".entry apply");
        expect_text(ptx.data, ".maxntid 128");
        expect_text(ptx.data, "bar.sync");
        cr_assert(!strstr(ptx.data, "call"), "%s", ptx.data);
        unit_close(&unit);
        arena_release(&arena);
    }
}

Test(llvm, a_broken_module_is_an_error) {
    MachineCode code;
    machine_code_open(&code, NULL);
    machine_code_add(&code);
    Error error;
    cr_assert(!unit_optimise(&code.unit, &error));
    expect_text(error.message, "does not have terminator");
    machine_code_close(&code);
}

// Returns from the function at hand, and closes the code.
static void expect_link_error(MachineCode *code, const char *message) {
    LLVMBuildRetVoid(code->unit.builder);
    Text object = {.arena = &code->arena};
    Text blob = {.arena = &code->arena};
    uint32_t offsets[2];
    Error error;
    cr_assert(unit_emit(&code->unit, &object, &error), "%s", error.message);
    cr_assert(!relocate_object(&object, &code->names, &blob, offsets, &error));
    expect_text(error.message, message);
    machine_code_close(code);
}

Test(llvm, code_that_cannot_stand_alone_does_not_link) {
    MachineCode code;
    machine_code_open(&code, NULL);
    machine_code_add(&code);
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(code.unit.context), NULL, 0, 0);
    LLVMValueRef outside = LLVMAddFunction(code.unit.module, "elsewhere", type);
    LLVMBuildCall2(code.unit.builder, type, outside, NULL, 0, "");
    expect_link_error(&code, "needs the outside symbol 'elsewhere'");

    machine_code_open(&code, NULL);
    machine_code_add(&code);
    LLVMTypeRef word = register_type(&code.unit, DTYPE_I32, 1);
    LLVMSetInitializer(LLVMAddGlobal(code.unit.module, word, "counter"), LLVMConstNull(word));
    expect_link_error(&code, "needs writable data");

    machine_code_open(&code, NULL);
    machine_code_add(&code);
    PUSH(&code.arena, code.names, "absent");
    expect_link_error(&code, "has no function 'absent'");
}
