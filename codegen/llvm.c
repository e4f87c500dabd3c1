// Sets up LLVM modules, optimises them and turns them into code. Different threads may each work on
// a unit of their own.
#include "codegen/llvm.h"

#include "base/integer.h"
#include "codegen/exhaustion.h"

#include <assert.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/DebugInfo.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

// Kernels arrive vectorised and unrolled, so what is left is to share and hoist what repeats, and
// to tidy up. No pass here makes a call to memset or memcpy, which the code could not link.
// Instcombine is left out: it turns f32 operations on widened f16 into f16 ones, which x86 does
// lane by lane.
static const char pipeline[] = "function(sroa,early-cse,simplifycfg,loop-mssa(licm),"
                               "early-cse<memssa>,instsimplify,adce,simplifycfg)";

static void register_targets(void) {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
}

static bool open_unit(Unit *unit, const char *triple, const char *cpu, const char *features,
                      Error *error) {
    // LLVM's registry of targets belongs to the process.
    static pthread_once_t registered = PTHREAD_ONCE_INIT;
    exhaustion_check_room();
    pthread_once(&registered, register_targets);

    LLVMTargetRef target = NULL;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(triple, &target, &message)) {
        error_set(error, "LLVM has no target %s: %s", triple, message);
        LLVMDisposeMessage(message);
        return false;
    }
    unit->machine = LLVMCreateTargetMachine(target, triple, cpu, features, LLVMCodeGenLevelDefault,
                                            LLVMRelocPIC, LLVMCodeModelSmall);
    unit->context = LLVMContextCreate();
    unit->module = LLVMModuleCreateWithNameInContext("ampc", unit->context);
    unit->builder = LLVMCreateBuilderInContext(unit->context);
    LLVMSetTarget(unit->module, triple);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(unit->machine);
    LLVMSetModuleDataLayout(unit->module, layout);
    LLVMDisposeTargetData(layout);
    return true;
}

bool unit_open_cpu(Unit *unit, const char *cpu, Error *error) {
    *unit = (Unit){0};
    return x86_describe(cpu, &unit->x86, error) &&
           open_unit(unit, "x86_64-unknown-linux-gnu", unit->x86.level, "", error);
}

bool unit_open_gpu(Unit *unit, int capability, Error *error) {
    assert(capability == 75 || capability == 80);
    *unit = (Unit){.is_gpu = true, .capability = capability};
    return open_unit(unit, "nvptx64-nvidia-cuda", capability == 75 ? "sm_75" : "sm_80", "+ptx70",
                     error);
}

void unit_close(Unit *unit) {
    if (unit->context) {
        LLVMDisposeBuilder(unit->builder);
        LLVMDisposeModule(unit->module);
        LLVMContextDispose(unit->context);
        LLVMDisposeTargetMachine(unit->machine);
    }
    *unit = (Unit){0};
}

static void set_attribute(const Unit *unit, LLVMValueRef function, const char *key,
                          const char *value) {
    LLVMAttributeRef attribute = LLVMCreateStringAttribute(
        unit->context, key, (unsigned)strlen(key), value, (unsigned)strlen(value));
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, attribute);
}

static LLVMAttributeRef find_flag(const Unit *unit, const char *name) {
    unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
    return LLVMCreateEnumAttribute(unit->context, kind, 0);
}

static void set_flag(const Unit *unit, LLVMValueRef function, const char *name) {
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                            find_flag(unit, name));
}

void unit_keep_convergent(const Unit *unit, LLVMValueRef call) {
    LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                             find_flag(unit, "convergent"));
}

void unit_forbid_unrolling(const Unit *unit, LLVMValueRef branch) {
    LLVMContextRef context = unit->context;
    const char *kind = "llvm.loop";
    const char *hint = "llvm.loop.unroll.disable";
    LLVMMetadataRef text = LLVMMDStringInContext2(context, hint, strlen(hint));
    // A loop's node begins with itself.
    LLVMMetadataRef parts[2] = {LLVMTemporaryMDNode(context, NULL, 0)};
    parts[1] = LLVMMDNodeInContext2(context, &text, 1);
    LLVMMetadataRef loop = LLVMMDNodeInContext2(context, parts, 2);
    LLVMMetadataReplaceAllUsesWith(parts[0], loop);
    LLVMSetMetadata(branch, LLVMGetMDKindIDInContext(context, kind, (unsigned)strlen(kind)),
                    LLVMMetadataAsValue(context, loop));
}

void unit_skip_optimising(const Unit *unit, LLVMValueRef function) {
    set_flag(unit, function, "noinline");
    set_flag(unit, function, "optnone");
}

// LLVM 19 reads the annotation and LLVM 22 the attribute. Each ignores the other.
static void annotate(const Unit *unit, LLVMValueRef kernel, const char *key, const char *attribute,
                     int value) {
    LLVMValueRef count = LLVMConstInt(LLVMInt32TypeInContext(unit->context), (unsigned)value, 0);
    LLVMMetadataRef parts[] = {
        LLVMValueAsMetadata(kernel),
        LLVMMDStringInContext2(unit->context, key, strlen(key)),
        LLVMValueAsMetadata(count),
    };
    LLVMMetadataRef annotation = LLVMMDNodeInContext2(unit->context, parts, COUNT_OF(parts));
    LLVMAddNamedMetadataOperand(unit->module, "nvvm.annotations",
                                LLVMMetadataAsValue(unit->context, annotation));
    char digits[16];
    snprintf(digits, sizeof digits, "%d", value);
    set_attribute(unit, kernel, attribute, digits);
}

LLVMValueRef unit_add_entry(Unit *unit, const char *name, LLVMTypeRef *parameters, unsigned count,
                            int threads) {
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(unit->context), parameters, count, 0);
    LLVMValueRef function = LLVMAddFunction(unit->module, name, type);
    if (unit->is_gpu) {
        LLVMSetFunctionCallConv(function, LLVMPTXKernelCallConv);
        annotate(unit, function, "maxntidx", "nvvm.maxntid", threads);
        // Left to guess, ptxas spills a few registers to fit one more block on a processor. It
        // would use them all to unroll long loops, so the emitter does that itself.
        annotate(unit, function, "minctasm", "nvvm.minctasm", 1);
    }
    LLVMPositionBuilderAtEnd(unit->builder,
                             LLVMAppendBasicBlockInContext(unit->context, function, "entry"));
    return function;
}

LLVMValueRef unit_add_shared(Unit *unit, const char *name, LLVMTypeRef type, unsigned alignment) {
    const unsigned shared_space = 3;
    LLVMValueRef shared = LLVMAddGlobalInAddressSpace(unit->module, type, name, shared_space);
    LLVMSetInitializer(shared, LLVMGetUndef(type));
    LLVMSetLinkage(shared, LLVMInternalLinkage);
    LLVMSetAlignment(shared, alignment);
    return shared;
}

static unsigned intrinsic_id(const char *name) {
    return LLVMLookupIntrinsicID(name, strlen(name));
}

LLVMValueRef unit_intrinsic(Unit *unit, const char *name, LLVMTypeRef *types, unsigned type_count,
                            LLVMValueRef *arguments, unsigned count) {
    unsigned id = intrinsic_id(name);
    assert(id);
    LLVMValueRef function = LLVMGetIntrinsicDeclaration(unit->module, id, types, type_count);
    return LLVMBuildCall2(unit->builder, LLVMGlobalGetValueType(function), function, arguments,
                          count, "");
}

LLVMValueRef unit_masked_load(Unit *unit, LLVMTypeRef type, LLVMValueRef address,
                              LLVMValueRef mask) {
    const char *name = "llvm.masked.load";
    LLVMTypeRef types[] = {type, LLVMTypeOf(address)};
    LLVMValueRef zero = LLVMConstNull(type);
    // Not every version takes the alignment as an argument.
    if (LLVMCountParamTypes(LLVMIntrinsicGetType(unit->context, intrinsic_id(name), types, 2)) ==
        3) {
        return unit_intrinsic(unit, name, types, 2, (LLVMValueRef[]){address, mask, zero}, 3);
    }
    LLVMValueRef alignment = LLVMConstInt(LLVMInt32TypeInContext(unit->context), 1, 0);
    return unit_intrinsic(unit, name, types, 2, (LLVMValueRef[]){address, alignment, mask, zero},
                          4);
}

LLVMValueRef unit_assembly(Unit *unit, const char *text, const char *constraints, LLVMValueRef x) {
    LLVMTypeRef own = LLVMTypeOf(x);
    LLVMTypeRef type = LLVMFunctionType(own, &own, 1, false);
    LLVMValueRef code = LLVMGetInlineAsm(type, text, strlen(text), constraints, strlen(constraints),
                                         false, false, LLVMInlineAsmDialectATT, false);
    LLVMValueRef call = LLVMBuildCall2(unit->builder, type, code, &x, 1, "");
    // These say that it has no effects, so that LLVM drops a result which nothing uses.
    static const char *const promises[] = {"memory", "nounwind", "willreturn"};
    for (int i = 0; i < COUNT_OF(promises); i++) {
        unsigned kind = LLVMGetEnumAttributeKindForName(promises[i], strlen(promises[i]));
        LLVMAddCallSiteAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                                 LLVMCreateEnumAttribute(unit->context, kind, 0));
    }
    return call;
}

void unit_barrier(Unit *unit) {
    const char *older = "llvm.nvvm.barrier0";
    if (intrinsic_id(older)) {
        unit_intrinsic(unit, older, NULL, 0, NULL, 0);
        return;
    }
    LLVMValueRef number = LLVMConstNull(LLVMInt32TypeInContext(unit->context));
    unit_intrinsic(unit, "llvm.nvvm.barrier.cta.sync.aligned.all", NULL, 0, &number, 1);
}

static void configure_function(const Unit *unit, LLVMValueRef function) {
    set_flag(unit, function, "nounwind");
    set_attribute(unit, function, "no-builtins", "");
    set_attribute(unit, function, "no-jump-tables", "true");
    if (!unit->is_gpu) {
        // Without the widths, LLVM splits 512-bit vectors in two for most Intel CPUs.
        const char *width = unit->x86.lanes == 16 ? "512" : "256";
        set_attribute(unit, function, "min-legal-vector-width", width);
        set_attribute(unit, function, "prefer-vector-width", width);
        set_attribute(unit, function, "tune-cpu", unit->x86.name);
    }
}

typedef struct {
    Error *error;
    bool failed;
} Listener;

static void report(Listener *listener, const char *message) {
    if (!listener->failed) {
        error_set(listener->error, "internal error in code generation: %s", message);
    }
    listener->failed = true;
}

// Without a handler LLVM prints its diagnostics, and exits on an error.
static void hear_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *listener) {
    if (LLVMGetDiagInfoSeverity(diagnostic) == LLVMDSError) {
        char *message = LLVMGetDiagInfoDescription(diagnostic);
        report(listener, message);
        LLVMDisposeMessage(message);
    }
}

static void run_passes(Unit *unit, Listener *listener) {
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMContextSetDiagnosticHandler(unit->context, hear_diagnostic, listener);
    LLVMErrorRef failure = LLVMRunPasses(unit->module, pipeline, unit->machine, options);
    LLVMContextSetDiagnosticHandler(unit->context, NULL, NULL);
    LLVMDisposePassBuilderOptions(options);
    if (failure) {
        char *message = LLVMGetErrorMessage(failure);
        report(listener, message);
        LLVMDisposeErrorMessage(message);
    }
}

bool unit_optimise(Unit *unit, Error *error) {
    exhaustion_check_room();
    for (LLVMValueRef function = LLVMGetFirstFunction(unit->module); function;
         function = LLVMGetNextFunction(function)) {
        if (!LLVMIsDeclaration(function)) {
            configure_function(unit, function);
        }
    }
    Listener listener = {.error = error};
    char *message = NULL;
    if (LLVMVerifyModule(unit->module, LLVMReturnStatusAction, &message)) {
        report(&listener, message);
    } else {
        run_passes(unit, &listener);
    }
    LLVMDisposeMessage(message);
    return !listener.failed;
}

void unit_print(const Unit *unit, Text *text) {
    char *printed = LLVMPrintModuleToString(unit->module);
    text_append(text, printed, strlen(printed));
    LLVMDisposeMessage(printed);
}

bool unit_emit(Unit *unit, Text *code, Error *error) {
    exhaustion_check_room();
    Listener listener = {.error = error};
    LLVMCodeGenFileType kind = unit->is_gpu ? LLVMAssemblyFile : LLVMObjectFile;
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    LLVMContextSetDiagnosticHandler(unit->context, hear_diagnostic, &listener);
    if (LLVMTargetMachineEmitToMemoryBuffer(unit->machine, unit->module, kind, &message, &buffer)) {
        report(&listener, message);
    }
    LLVMContextSetDiagnosticHandler(unit->context, NULL, NULL);
    if (!listener.failed) {
        text_append(code, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer));
    }
    LLVMDisposeMessage(message);
    LLVMDisposeMemoryBuffer(buffer);
    return !listener.failed;
}
