// Works on 8 lanes at a time, whose codes are one word where they are adjacent. A CPU keeps the
// levels in two registers. On a GPU they are one line of the cache.
#include "codegen/nf4.h"

#include "base/nf4.h"
#include "codegen/access.h"
#include "codegen/instructions.h"
#include "codegen/shuffle.h"

enum {
    CODE_BITS = 4,
    WORD_LANES = 8,
    GLOBAL_SPACE = 1,
};

static LLVMValueRef constant_word(const Unit *unit, int64_t number) {
    return whole_of(register_type(unit, DTYPE_I32, 1), number);
}

// ---- Codes. Each is in the low bits of its lane, under any others ----

// Whether the point's codes fill whole bytes that one load of each word can fetch.
static bool find_first_byte(Emitter *emitter, const Value *value, Span *first) {
    const Kernel *kernel = emitter->kernel;
    const Value *byte = &kernel->values.items[value->operands[0]];
    const Value *position = &kernel->values.items[value->operands[1]];
    Point point = emitter->point;
    if (byte->kind != VALUE_LOAD || byte->operand_count || position->kind != VALUE_INDEX ||
        (point.lanes % WORD_LANES && point.lanes != 2 && point.lanes != 4)) {
        return false;
    }
    int64_t multiple = index_alignment(&kernel->indices, position->index, point.multiple);
    int64_t stride = 0;
    if (multiple % 2 || !index_stride(&kernel->indices, position->index, LOOP_COLUMN, &stride) ||
        stride != 1) {
        return false;
    }
    Scope scope = emitter_enter(emitter);
    emitter_set_column(emitter, point.at[LOOP_COLUMN], 1, 1);
    *first = write_span(emitter, byte->slot, byte->index, 1);
    emitter_leave(emitter, &scope);
    first->dtype = point.lanes == 2 ? DTYPE_U8 : point.lanes == 4 ? DTYPE_F16 : DTYPE_I32;
    first->alignment = common_divisor(common_divisor(multiple / 2, dtype_size(first->dtype)),
                                      kernel->slots.items[byte->slot].alignment);
    return true;
}

static LLVMValueRef load_codes(Emitter *emitter, Span bytes, int first_lane) {
    Unit *unit = emitter->unit;
    LLVMValueRef offset = constant_word(unit, first_lane / 2);
    bytes.address = emit_past(unit, bytes.address, offset);
    LLVMValueRef word =
        LLVMBuildZExtOrBitCast(unit->builder, span_load(emitter, bytes), LLVMTypeOf(offset), "");
    LLVMValueRef shifts[WORD_LANES];
    for (int lane = 0; lane < WORD_LANES; lane++) {
        shifts[lane] = constant_word(unit, (int64_t)CODE_BITS * (lane ^ 1));
    }
    return binary(unit, LLVMLShr, emit_splat(unit, word, WORD_LANES),
                  LLVMConstVector(shifts, WORD_LANES));
}

static LLVMValueRef word_of_operand(Emitter *emitter, ValueId id, int first_lane) {
    Unit *unit = emitter->unit;
    LLVMValueRef all = emit_splat(unit, emitter_known(emitter, id), emitter->point.lanes);
    return LLVMBuildIntCast2(unit->builder, shuffle_slice(unit, all, first_lane, WORD_LANES),
                             register_type(unit, DTYPE_I32, WORD_LANES), false, "");
}

static LLVMValueRef pick_codes(Emitter *emitter, const Value *value, int first_lane) {
    Unit *unit = emitter->unit;
    LLVMValueRef bytes = word_of_operand(emitter, value->operands[0], first_lane);
    LLVMValueRef positions = word_of_operand(emitter, value->operands[1], first_lane);
    LLVMValueRef is_odd = whole_is(unit, with_whole(unit, LLVMAnd, positions, 1), LLVMIntNE, 0);
    return choose(unit, is_odd, bytes, with_whole(unit, LLVMLShr, bytes, CODE_BITS));
}

// ---- Levels ----

static void list_levels(const Unit *unit, LLVMValueRef *levels) {
    for (int code = 0; code < NF4_LEVELS; code++) {
        levels[code] = real_of(register_type(unit, DTYPE_F32, 1), nf4_levels[code]);
    }
}

static LLVMValueRef permute_levels(Unit *unit, LLVMValueRef codes) {
    LLVMValueRef levels[NF4_LEVELS];
    list_levels(unit, levels);
    LLVMValueRef halves[2];
    for (int64_t i = 0; i < 2; i++) {
        LLVMValueRef arguments[] = {LLVMConstVector(&levels[i * WORD_LANES], WORD_LANES), codes};
        halves[i] = unit_intrinsic(unit, "llvm.x86.avx2.permps", NULL, 0, arguments, 2);
    }
    LLVMValueRef top_bit_as_sign = with_whole(unit, LLVMShl, codes, 32 - CODE_BITS);
    return choose(unit, whole_is(unit, top_bit_as_sign, LLVMIntSLT, 0), halves[1], halves[0]);
}

static LLVMValueRef table_of_levels(Unit *unit) {
    const char *name = "nf4_levels";
    LLVMValueRef table = LLVMGetNamedGlobal(unit->module, name);
    if (!table) {
        LLVMValueRef levels[NF4_LEVELS];
        list_levels(unit, levels);
        LLVMValueRef array = LLVMConstArray2(LLVMTypeOf(levels[0]), levels, NF4_LEVELS);
        table = LLVMAddGlobalInAddressSpace(unit->module, LLVMTypeOf(array), name, GLOBAL_SPACE);
        LLVMSetInitializer(table, array);
        LLVMSetGlobalConstant(table, true);
        LLVMSetLinkage(table, LLVMInternalLinkage);
        LLVMSetAlignment(table, sizeof nf4_levels);
    }
    return table;
}

static LLVMValueRef load_level(Emitter *emitter, LLVMValueRef code) {
    Unit *unit = emitter->unit;
    code = with_whole(unit, LLVMAnd, code, NF4_LEVELS - 1);
    LLVMValueRef address = LLVMBuildGEP2(unit->builder, register_type(unit, DTYPE_F32, 1),
                                         table_of_levels(unit), &code, 1, "");
    return span_load(emitter, (Span){address, DTYPE_F32, 1, sizeof(float), .is_constant = true});
}

LLVMValueRef emit_nf4(Emitter *emitter, const Value *value) {
    Unit *unit = emitter->unit;
    int lanes = (int)max_of(count_lanes(emitter_known(emitter, value->operands[0])),
                            count_lanes(emitter_known(emitter, value->operands[1])));
    Span bytes;
    bool are_adjacent = lanes > 1 && find_first_byte(emitter, value, &bytes);
    LLVMValueRef result = LLVMGetPoison(register_type(unit, DTYPE_F32, lanes));
    for (int first = 0; first < lanes; first += WORD_LANES) {
        LLVMValueRef codes =
            are_adjacent ? load_codes(emitter, bytes, first) : pick_codes(emitter, value, first);
        LLVMValueRef levels = unit->is_gpu ? NULL : permute_levels(unit, codes);
        for (int lane = 0; lane < min_of(lanes - first, WORD_LANES); lane++) {
            LLVMValueRef level = levels ? emit_lane(emitter, levels, lane)
                                        : load_level(emitter, emit_lane(emitter, codes, lane));
            result = lanes == 1 ? level
                                : LLVMBuildInsertElement(unit->builder, result, level,
                                                         constant_word(unit, first + lane), "");
        }
    }
    return result;
}
