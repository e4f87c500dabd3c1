// PTX, decoded once into instructions whose operands are numbered registers.
#pragma once

#include "base/error.h"
#include "tests/gpusim/core/shadow.h"
#include "tests/gpusim/core/traffic.h"

enum {
    WARP_SIZE = 32,
    MAX_RESULTS = 8,
    MAX_SOURCES = 12
};

// X(id, name, bits, signed). Reals come last, and pairs of them after those.
#define PTX_TYPES(X)               \
    X(PRED, "pred", 1, false)      \
    X(B8, "b8", 8, false)          \
    X(B16, "b16", 16, false)       \
    X(B32, "b32", 32, false)       \
    X(B64, "b64", 64, false)       \
    X(U8, "u8", 8, false)          \
    X(U16, "u16", 16, false)       \
    X(U32, "u32", 32, false)       \
    X(U64, "u64", 64, false)       \
    X(S8, "s8", 8, true)           \
    X(S16, "s16", 16, true)        \
    X(S32, "s32", 32, true)        \
    X(S64, "s64", 64, true)        \
    X(F16, "f16", 16, false)       \
    X(BF16, "bf16", 16, false)     \
    X(TF32, "tf32", 32, false)     \
    X(F32, "f32", 32, false)       \
    X(F64, "f64", 64, false)       \
    X(F16X2, "f16x2", 32, false)   \
    X(BF16X2, "bf16x2", 32, false) \
    X(F32X2, "f32x2", 64, false)

typedef enum {
#define X(id, name, bits, is_signed) PTX_##id,
    PTX_TYPES(X)
#undef X
} PtxType;

static inline int type_bits(PtxType type) {
#define X(id, name, bits, is_signed) bits,
    static const uint8_t widths[] = {PTX_TYPES(X)};
#undef X
    return widths[type];
}

static inline bool type_is_signed(PtxType type) {
#define X(id, name, bits, is_signed) is_signed,
    static const bool signs[] = {PTX_TYPES(X)};
#undef X
    return signs[type];
}

// The words of an instruction's name that are neither its opcode nor its types.
// clang-format off
#define PTX_MODIFIERS(X)                                                                          \
    X(RN, "rn") X(RZ, "rz") X(RM, "rm") X(RP, "rp") X(RNA, "rna")                                 \
    X(RNI, "rni") X(RZI, "rzi") X(RMI, "rmi") X(RPI, "rpi")                                       \
    X(FTZ, "ftz") X(NOFTZ, "noftz") X(SAT, "sat") X(RELU, "relu") X(NAN, "NaN")                   \
    X(AND, "and") X(OR, "or") X(XOR, "xor") X(CLAMP, "clamp") X(WRAP, "wrap")                     \
    X(GLOBAL, "global") X(CONST, "const") X(SHARED, "shared") X(LOCAL, "local")                   \
    X(V2, "v2") X(V4, "v4") X(V8, "v8") X(NC, "nc")                                               \
    X(VOLATILE, "volatile") X(RELAXED, "relaxed") X(ACQUIRE, "acquire") X(RELEASE, "release")     \
    X(ACQ_REL, "acq_rel") X(SC, "sc") X(CTA, "cta") X(GPU, "gpu") X(SYS, "sys") X(GL, "gl")       \
    X(CA, "ca") X(CG, "cg") X(CS, "cs") X(LU, "lu") X(CV, "cv") X(WB, "wb") X(WT, "wt")           \
    X(HINT, "hint") X(UNI, "uni") X(ALIGNED, "aligned") X(TRANS, "trans")
// clang-format on

enum {
#define X(id, name) MODIFIER_##id,
    PTX_MODIFIERS(X)
#undef X
};

// Sets of modifiers and of types.
#define WITH(id) (UINT64_C(1) << MODIFIER_##id)
#define OF(id) (1U << PTX_##id)

// A bit for each lane of a warp.
typedef uint32_t Mask;

// A register of a warp. Narrow values are zero-extended.
typedef struct {
    uint64_t at[WARP_SIZE];
} Lanes;

// A register's number or, if negative, the complement of a constant's.
typedef int32_t Slot;

// Every kernel's first registers.
enum {
    SLOT_ZERO = ~0,
    SLOT_SINK = 0,
    SLOT_TID,
    SLOT_NTID = SLOT_TID + 3,
    SLOT_CTAID = SLOT_NTID + 3,
    SLOT_NCTAID = SLOT_CTAID + 3,
    SLOT_LANEID = SLOT_NCTAID + 3,
    SLOT_DYNAMIC_SHARED_SIZE,
    SPECIAL_SLOTS
};

typedef struct Warp Warp;
typedef struct Instruction Instruction;

// Executes an instruction for the lanes of the mask, of which there is at least one.
typedef void Execute(Warp *warp, const Instruction *instruction, Mask mask);

// One form of an instruction. Each file of the interpreter has a table of them, which ends with
// {0}.
typedef struct {
    const char *name; // Dotted words that must all be there, in this order.
    Execute *execute;
    // Shapes, any of which will do. "=" starts with results; "s" is a scalar, "|" a scalar and a
    // predicate, a digit that many in braces, "v" as many as .v2 or .v4 says, "a" an address and
    // "l" a label.
    const char *operands;
    uint32_t types;     // What the first type may be; 0 for none.
    uint64_t modifiers; // Those allowed.
    int variant;        // For `execute`, where forms share one.
    uint32_t from;      // What the second type must be; 0 for none.
} Form;

extern const Form integer_forms[], real_forms[], access_forms[], control_forms[], matrix_forms[];

// What an instruction does with pointers. Those that access memory through one come last.
typedef enum {
    LINEAGE_OTHER,
    LINEAGE_SUM,
    LINEAGE_DIFFERENCE,
    LINEAGE_ADDEND,
    LINEAGE_CHOICE,
    LINEAGE_INDEX,
    LINEAGE_PARAMETER,
    LINEAGE_LOAD,
    LINEAGE_STORE,
    LINEAGE_ATOMIC,
    LINEAGE_COPY,
} Lineage;

Lineage lineage_of(const char *name);

struct Instruction {
    Execute *execute;
    uint64_t modifiers;
    PtxType type, from; // The same, where there is one.
    int variant;
    Lineage lineage;
    Slot guard; // SLOT_SINK for none.
    bool guard_negated;
    uint8_t result_count, source_count;
    uint8_t result_bits; // Of the first result's register, which may be wider than the type.
    uint16_t negated;    // A bit for each source.
    Slot results[MAX_RESULTS];
    Slot sources[MAX_SOURCES]; // Addresses too. The unused ones are SLOT_ZERO.
    int64_t offsets[2];        // Of its addresses.
    int32_t target;            // An instruction's number.
    int32_t line;
    const char *name;
};

// A variable of a kernel's shared or local space. Each has a stretch of addresses to itself, so
// that an index out of bounds cannot reach another.
typedef struct {
    uint64_t address, size;
} Variable;

enum {
    VARIABLE_SPACING = 1 << 20
};

typedef ARRAY(Variable) Variables;

typedef struct {
    const char *name;
    Variables parameters; // Their addresses are offsets.
    uint64_t parameter_bytes;
    Variables shared; // The first is the dynamic one, whose size each launch gives.
    Variables local;
    uint64_t shared_bytes, local_bytes;
    uint64_t max_threads;         // .maxntid, or 0.
    uint64_t required_threads[3]; // .reqntid, or zeros.
    ARRAY(Instruction) code;      // Its last instruction is `ret`.
    Ids jump_tables;              // For brx.idx: each is a count and as many targets.
    ARRAY(Lanes) constants;
    int32_t register_count;
    bool has_barrier;
} Entry;

typedef struct {
    Arena arena;
    int version, target; // As in 70 for 7.0, and 75 for sm_75.
    bool exact_target;   // As sm_90a is.
    ARRAY(Entry *) entries;
    ARRAY(Region *) globals;
} Module;

// Fills a module that starts as {0}; release it after a failure too. Errors give the line.
bool module_parse(Module *module, const char *text, Error *error);
void module_release(Module *module);

// The counts of a launch of so many blocks, from a sample of them.
typedef struct {
    int64_t blocks, blocks_run;
    int64_t steering; // How many of the first ones work on scalars.
    Counts counts;
} Sample;

// What is known of a kernel beside its PTX.
typedef struct {
    int registers, spilled_bytes; // For each thread, as ptxas says; 0 without it.
    ARRAY(Sample) samples;
} KernelFacts;

typedef struct {
    const Entry *entry;
    uint32_t grid[3], block[3];
    uint64_t dynamic_shared_bytes;
    const uint8_t *parameters;
    KernelFacts *facts;
} Launch;

// How many warps of so many registers for each thread fit on a multiprocessor.
int64_t warps_for_registers(int registers);
// Runs all blocks or the sample, or up to a device fault.
void launch_run(const Launch *launch, Observer *observer);
