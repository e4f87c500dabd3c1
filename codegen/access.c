// Works out indices, and reads and writes memory at them.
#include "codegen/access.h"

#include "base/integer.h"
#include "codegen/instructions.h"

#include <assert.h>
#include <string.h>

// An index in all of a point's lanes: first + stride * lane, unless `each` lists them.
typedef struct {
    LLVMValueRef first;
    int64_t stride;
    LLVMValueRef *each;
} Place;

bool is_vector(LLVMValueRef value) {
    return LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMVectorTypeKind;
}

int count_lanes(LLVMValueRef value) {
    return is_vector(value) ? (int)LLVMGetVectorSize(LLVMTypeOf(value)) : 1;
}

static LLVMValueRef lane_number(const Emitter *emitter, int64_t lane) {
    return LLVMConstInt(LLVMInt32TypeInContext(emitter->unit->context), (uint64_t)lane, 0);
}

LLVMValueRef emit_lane(Emitter *emitter, LLVMValueRef value, int lane) {
    if (!is_vector(value)) {
        return value;
    }
    return LLVMBuildExtractElement(emitter->unit->builder, value, lane_number(emitter, lane), "");
}

static LLVMValueRef join_lanes(Emitter *emitter, const LLVMValueRef *each) {
    int lanes = emitter->point.lanes;
    LLVMValueRef vector = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(each[0]), (unsigned)lanes));
    for (int lane = 0; lane < lanes; lane++) {
        vector = LLVMBuildInsertElement(emitter->unit->builder, vector, each[lane],
                                        lane_number(emitter, lane), "");
    }
    return vector;
}

static LLVMValueRef *new_lanes(const Emitter *emitter) {
    return NEW(emitter->arena, LLVMValueRef, emitter->point.lanes);
}

static LLVMValueRef resize(Emitter *emitter, LLVMValueRef integer, LLVMTypeRef type) {
    return LLVMBuildIntCast2(emitter->unit->builder, integer, type, true, "");
}

// ---- Indices ----

static Place place_of(Emitter *emitter, IndexId id);

static bool is_uniform(Place place) {
    return !place.each && !place.stride;
}

static LLVMValueRef place_in_lane(Emitter *emitter, Place place, int lane) {
    return place.each ? place.each[lane] : emit_offset(emitter, place.first, place.stride * lane);
}

static int64_t known_multiple(const Emitter *emitter, IndexId id) {
    const Point *point = &emitter->point;
    return index_alignment(&emitter->kernel->indices, id,
                           point->at[LOOP_COLUMN] ? point->multiple : 1);
}

// Where the dividend passes no multiple of the divisor within the point, a quotient is the same in
// every lane and a remainder keeps the dividend's stride. So loads through a permutation of outer
// axes stay whole vectors.
static Place place_of_division(Emitter *emitter, const Term *term) {
    bool is_quotient = term->kind == TERM_QUOTIENT;
    LLVMValueRef (*divide)(Emitter *, LLVMValueRef, int64_t) =
        is_quotient ? emit_quotient : emit_remainder;
    Place dividend = place_of(emitter, term->operand);
    if (is_uniform(dividend)) {
        return (Place){.first = divide(emitter, dividend.first, term->size)};
    }
    int64_t run = common_divisor(known_multiple(emitter, term->operand), term->size);
    if (dividend.stride > 0 && dividend.stride * (emitter->point.lanes - 1) < run) {
        return (Place){.first = divide(emitter, dividend.first, term->size),
                       .stride = is_quotient ? 0 : dividend.stride};
    }
    Place place = {.each = new_lanes(emitter)};
    for (int lane = 0; lane < emitter->point.lanes; lane++) {
        place.each[lane] = divide(emitter, place_in_lane(emitter, dividend, lane), term->size);
    }
    return place;
}

static Place place_of_value(Emitter *emitter, ValueId id) {
    LLVMValueRef value = emitter_known(emitter, id);
    if (!is_vector(value)) {
        return (Place){.first = resize(emitter, value, emitter->index_type)};
    }
    Place place = {.each = new_lanes(emitter)};
    for (int lane = 0; lane < emitter->point.lanes; lane++) {
        place.each[lane] = resize(emitter, emit_lane(emitter, value, lane), emitter->index_type);
    }
    return place;
}

// Without its coefficient.
static Place place_of_term(Emitter *emitter, const Term *term) {
    switch (term->kind) {
    case TERM_LOOP:
        assert(emitter->point.at[term->operand]);
        return (Place){.first = emitter->point.at[term->operand],
                       .stride = term->operand == LOOP_COLUMN && emitter->point.lanes > 1};
    case TERM_QUOTIENT:
    case TERM_REMAINDER:
        return place_of_division(emitter, term);
    case TERM_GUARDED:
        return place_of(emitter, term->operand);
    case TERM_VALUE:
        break;
    }
    return place_of_value(emitter, term->operand);
}

static Place sum_terms(Emitter *emitter, const Index *index) {
    Place regular = {0};
    LLVMValueRef *each = NULL;
    for (int32_t i = 0; i < index->term_count; i++) {
        int64_t factor = index->terms[i].coefficient;
        Place term = place_of_term(emitter, &index->terms[i]);
        if (!term.each) {
            regular.first = emit_multiply_add(emitter, term.first, factor, regular.first);
            regular.stride += term.stride * factor;
            continue;
        }
        each = each ? each : new_lanes(emitter);
        for (int lane = 0; lane < emitter->point.lanes; lane++) {
            each[lane] = emit_multiply_add(emitter, term.each[lane], factor, each[lane]);
        }
    }
    regular.first = regular.first ? emit_offset(emitter, regular.first, index->constant)
                                  : emit_number(emitter, index->constant);
    if (!each) {
        return regular;
    }
    for (int lane = 0; lane < emitter->point.lanes; lane++) {
        LLVMValueRef rest = place_in_lane(emitter, regular, lane);
        each[lane] = emit_multiply_add(emitter, each[lane], 1, rest);
    }
    return (Place){.each = each};
}

static Place place_of(Emitter *emitter, IndexId id) {
    const Index *index = index_at(&emitter->kernel->indices, id);
    int32_t key = emitter->kernel->values.count + id;
    Place *place = memo_recall(emitter, key, index->depends);
    if (!place) {
        place = NEW(emitter->arena, Place, 1);
        *place = sum_terms(emitter, index);
        memo_keep(emitter, key, place);
    }
    return *place;
}

LLVMValueRef emit_index_value(Emitter *emitter, const Value *value) {
    Unit *unit = emitter->unit;
    LLVMTypeRef type = register_type(unit, value->dtype, 1);
    Place place = place_of(emitter, value->index);
    if (is_uniform(place)) {
        return resize(emitter, place.first, type);
    }
    LLVMValueRef *each = new_lanes(emitter);
    for (int lane = 0; lane < emitter->point.lanes; lane++) {
        LLVMValueRef step = emit_number(emitter, place.stride * lane);
        each[lane] = resize(emitter, place.each ? place.each[lane] : step, type);
    }
    LLVMValueRef vector = join_lanes(emitter, each);
    if (place.each) {
        return vector;
    }
    LLVMValueRef first = emit_splat(unit, resize(emitter, place.first, type), emitter->point.lanes);
    return LLVMBuildAdd(unit->builder, first, vector, "");
}

LLVMValueRef emit_uniform_bound(Emitter *emitter, const Value *value) {
    const Value *values = emitter->kernel->values.items;
    if (value->op != OP_LESS_EQUAL) {
        return NULL;
    }
    bool is_upper = values[value->operands[0]].kind == VALUE_INDEX;
    const Value *index = &values[value->operands[!is_upper]];
    const Value *bound = &values[value->operands[is_upper]];
    if (index->kind != VALUE_INDEX || bound->kind != VALUE_CONSTANT) {
        return NULL;
    }
    Place place = place_of(emitter, index->index);
    // The outcome changes only at a multiple of `run`, and the first lane is at one.
    int64_t run = known_multiple(emitter, index->index);
    run = run ? common_divisor(run, bound->constant.integer % run + is_upper) : 0;
    if (place.stride != 1 || emitter->point.lanes > run) {
        return NULL;
    }
    LLVMValueRef sides[2];
    sides[!is_upper] = resize(emitter, place.first, register_type(emitter->unit, index->dtype, 1));
    sides[is_upper] = emit_constant(emitter->unit, bound->dtype, bound->constant, 1);
    return emit_elementwise(emitter->unit, OP_LESS_EQUAL, sides, index->dtype, DTYPE_BOOL);
}

// ---- Adjacent elements ----

static LLVMTypeRef memory_type(const Emitter *emitter, DType dtype, int lanes) {
    return register_type(emitter->unit, dtype == DTYPE_BOOL ? DTYPE_U8 : dtype, lanes);
}

static LLVMValueRef from_memory(Emitter *emitter, DType dtype, LLVMValueRef value) {
    return dtype == DTYPE_BOOL ? LLVMBuildIsNotNull(emitter->unit->builder, value, "") : value;
}

LLVMValueRef emit_past(const Unit *unit, LLVMValueRef address, LLVMValueRef bytes) {
    return LLVMBuildGEP2(unit->builder, register_type(unit, DTYPE_U8, 1), address, &bytes, 1, "");
}

// A table is read at each use. Hundreds of addresses that were fetched ahead would not fit in
// registers.
LLVMValueRef emit_slot(Emitter *emitter, int32_t slot) {
    if (!emitter->slot_table) {
        return emitter->slots[slot];
    }
    Unit *unit = emitter->unit;
    LLVMValueRef word =
        emit_word(unit, register_type(unit, DTYPE_I64, 1), emitter->slot_table, slot);
    if (!emitter->kernel->slots.items[slot].is_buffer) {
        return word;
    }
    return emit_past(unit, emitter->memory, word);
}

Span slot_span(Emitter *emitter, int32_t slot, LLVMValueRef index, int64_t multiple, int lanes) {
    const Slot *about = &emitter->kernel->slots.items[slot];
    LLVMBuilderRef builder = emitter->unit->builder;
    index = LLVMBuildZExtOrBitCast(builder, index, register_type(emitter->unit, DTYPE_I64, 1), "");
    LLVMTypeRef element = memory_type(emitter, about->dtype, 1);
    // LLVM feels free to read as far as the alignment reaches, so that must not pass the span.
    int64_t aligned_elements = common_divisor(multiple, lanes);
    return (Span){
        .address = LLVMBuildGEP2(builder, element, emit_slot(emitter, slot), &index, 1, ""),
        .dtype = about->dtype,
        .lanes = lanes,
        .alignment = common_divisor(aligned_elements * dtype_size(about->dtype), about->alignment),
        .is_constant = !about->written,
    };
}

Span write_span(Emitter *emitter, int32_t slot, IndexId index, int lanes) {
    Place place = place_of(emitter, index);
    assert(lanes == 1 || place.stride == 1);
    return slot_span(emitter, slot, place.first, known_multiple(emitter, index), lanes);
}

// Lets the load be hoisted past stores, and on the GPU use the read-only cache.
static void mark_constant(const Unit *unit, LLVMValueRef load) {
    const char *mark = "invariant.load";
    LLVMMetadataRef nothing = LLVMMDNodeInContext2(unit->context, NULL, 0);
    LLVMSetMetadata(load, LLVMGetMDKindIDInContext(unit->context, mark, (unsigned)strlen(mark)),
                    LLVMMetadataAsValue(unit->context, nothing));
}

LLVMValueRef emit_word(Unit *unit, LLVMTypeRef type, LLVMValueRef array, int64_t position) {
    LLVMValueRef index = whole_of(register_type(unit, DTYPE_I64, 1), position);
    LLVMValueRef address = LLVMBuildGEP2(unit->builder, type, array, &index, 1, "");
    LLVMValueRef load = LLVMBuildLoad2(unit->builder, type, address, "");
    mark_constant(unit, load);
    return load;
}

// The halves of a split vector need only half of its alignment. So that code for tests faults
// wherever the whole vector might, an address that breaks its promise is made one that none has.
static LLVMValueRef checked_address(Unit *unit, Span span) {
    if (!unit->x86.is_split || span.alignment <= 32) {
        return span.address;
    }
    LLVMValueRef bits =
        convert(unit, LLVMPtrToInt, span.address, register_type(unit, DTYPE_I64, 1));
    LLVMValueRef excess = with_whole(unit, LLVMShl, bits, 64 - __builtin_ctzll(span.alignment));
    return emit_past(unit, span.address, excess);
}

// LLVM would give a GPU two accesses for a vector of 8 bytes, each using half of its sectors.
static bool moves_as_word(const Unit *unit, Span span) {
    return unit->is_gpu && dtype_size(span.dtype) == 1 && span.lanes == 8 && span.alignment >= 8;
}

// Keeps LLVM from folding a cast of the word back into the access.
static LLVMValueRef opaque_word(Unit *unit, LLVMValueRef word) {
    return unit_assembly(unit, "mov.b64 $0, $1;", "=l,l", word);
}

LLVMValueRef span_load(Emitter *emitter, Span span) {
    Unit *unit = emitter->unit;
    LLVMTypeRef type = memory_type(emitter, span.dtype, span.lanes);
    LLVMTypeRef moved = moves_as_word(unit, span) ? register_type(unit, DTYPE_I64, 1) : type;
    LLVMValueRef load = LLVMBuildLoad2(unit->builder, moved, checked_address(unit, span), "");
    LLVMSetAlignment(load, (unsigned)span.alignment);
    if (span.is_constant) {
        mark_constant(emitter->unit, load);
    }
    if (moved != type) {
        load = LLVMBuildBitCast(unit->builder, opaque_word(unit, load), type, "");
    }
    return from_memory(emitter, span.dtype, load);
}

// AVX2 would narrow a vector in four steps. One takes its bits to the integer units instead, which
// have less to do, and a product spreads them over the bytes of a word, from the last to the first.
static LLVMValueRef bytes_of_flags(Emitter *emitter, LLVMValueRef flags, int lanes) {
    Unit *unit = emitter->unit;
    if (lanes != 8 || unit->x86.lanes != 8) {
        return convert(unit, LLVMZExt, flags, memory_type(emitter, DTYPE_BOOL, lanes));
    }
    LLVMValueRef bits = convert(unit, LLVMBitCast, flags, register_type(unit, DTYPE_U8, 1));
    bits = convert(unit, LLVMZExt, bits, register_type(unit, DTYPE_I64, 1));
    bits = with_whole(unit, LLVMMul, bits, (int64_t)0x8040201008040201);
    bits = with_whole(unit, LLVMAnd, with_whole(unit, LLVMLShr, bits, 7), 0x0101010101010101);
    return overloaded(unit, "llvm.bswap", &bits, 1);
}

void span_store(Emitter *emitter, Span span, LLVMValueRef value) {
    LLVMBuilderRef builder = emitter->unit->builder;
    value = emit_splat(emitter->unit, value, span.lanes);
    if (span.dtype == DTYPE_BOOL) {
        value = bytes_of_flags(emitter, value, span.lanes);
    }
    if (moves_as_word(emitter->unit, span)) {
        LLVMTypeRef word = register_type(emitter->unit, DTYPE_I64, 1);
        value = opaque_word(emitter->unit, LLVMBuildBitCast(builder, value, word, ""));
    }
    LLVMValueRef store = LLVMBuildStore(builder, value, checked_address(emitter->unit, span));
    LLVMSetAlignment(store, (unsigned)span.alignment);
}

// ---- Loads ----

// Where the guard fails it reads element 0, which every buffer has, to save a branch.
static LLVMValueRef load_scalar(Emitter *emitter, int32_t slot, LLVMValueRef index,
                                LLVMValueRef guard) {
    if (guard) {
        index = LLVMBuildSelect(emitter->unit->builder, guard, index, emit_number(emitter, 0), "");
    }
    return span_load(emitter, slot_span(emitter, slot, index, 1, 1));
}

static LLVMValueRef zero_unless(Emitter *emitter, LLVMValueRef guard, LLVMValueRef value) {
    if (!guard) {
        return value;
    }
    LLVMValueRef zero = LLVMConstNull(LLVMTypeOf(value));
    return LLVMBuildSelect(emitter->unit->builder, guard, value, zero, "");
}

static LLVMValueRef load_each_lane(Emitter *emitter, int32_t slot, Place place,
                                   LLVMValueRef guard) {
    LLVMValueRef *each = new_lanes(emitter);
    for (int lane = 0; lane < emitter->point.lanes; lane++) {
        LLVMValueRef index = place_in_lane(emitter, place, lane);
        LLVMValueRef holds = guard ? emit_lane(emitter, guard, lane) : NULL;
        each[lane] = load_scalar(emitter, slot, index, holds);
    }
    return zero_unless(emitter, guard, join_lanes(emitter, each));
}

static LLVMValueRef all_lanes_hold(Emitter *emitter, LLVMValueRef guard) {
    if (!is_vector(guard)) {
        return guard;
    }
    if (!emitter->unit->is_gpu) {
        return overloaded(emitter->unit, "llvm.vector.reduce.and", &guard, 1);
    }
    // A GPU keeps each lane in a predicate of its own, and would have to pack them first.
    LLVMValueRef all = emit_lane(emitter, guard, 0);
    for (int lane = 1; lane < emitter->point.lanes; lane++) {
        all = LLVMBuildAnd(emitter->unit->builder, all, emit_lane(emitter, guard, lane), "");
    }
    return all;
}

static LLVMValueRef load_adjacent(Emitter *emitter, const Value *value, Place place,
                                  LLVMValueRef guard) {
    int lanes = emitter->point.lanes;
    int64_t multiple = known_multiple(emitter, value->index);
    Span span = slot_span(emitter, value->slot, place.first, multiple, lanes);
    if (!guard) {
        return span_load(emitter, span);
    }
    Unit *unit = emitter->unit;
    if (!unit->is_gpu && dtype_size(value->dtype) >= unit->x86.masked_bytes) {
        LLVMTypeRef type = memory_type(emitter, value->dtype, lanes);
        LLVMValueRef mask = emit_splat(unit, guard, lanes);
        return from_memory(emitter, value->dtype, unit_masked_load(unit, type, span.address, mask));
    }
    // Guards fail at edges, so most points can still load a whole vector.
    LLVMValueRef loaded = LLVMConstNull(register_type(unit, value->dtype, lanes));
    Branch inside = branch_begin(emitter, all_lanes_hold(emitter, guard), (Carried){&loaded, 1});
    loaded = span_load(emitter, span);
    if (is_vector(guard)) {
        branch_else(emitter, &inside);
        loaded = load_each_lane(emitter, value->slot, place, guard);
    }
    branch_end(emitter, &inside);
    return loaded;
}

// Its elements are adjacent in runs, which are no whole number of points. Few points cross an end.
static LLVMValueRef load_in_run(Emitter *emitter, const Value *value, Place place, int64_t run) {
    int lanes = emitter->point.lanes;
    LLVMValueRef in_run = emit_remainder(emitter, emitter->point.at[LOOP_COLUMN], run);
    LLVMValueRef fits = emit_below(emitter, in_run, emit_number(emitter, run - lanes + 1));
    LLVMValueRef loaded = LLVMGetPoison(register_type(emitter->unit, value->dtype, lanes));
    Branch inside = branch_begin(emitter, fits, (Carried){&loaded, 1});
    loaded = span_load(emitter, slot_span(emitter, value->slot, place.each[0], 1, lanes));
    branch_else(emitter, &inside);
    loaded = load_each_lane(emitter, value->slot, place, NULL);
    branch_end(emitter, &inside);
    return loaded;
}

// As it does inside the branches that have tested its parts.
static bool surely_holds(const Emitter *emitter, ValueId guard) {
    const Value *value = &emitter->kernel->values.items[guard];
    LLVMValueRef known = emitter_known(emitter, guard);
    if (known && LLVMIsAConstantInt(known)) {
        return LLVMConstIntGetZExtValue(known);
    }
    return value->kind == VALUE_APPLY && value->op == OP_AND &&
           surely_holds(emitter, value->operands[0]) && surely_holds(emitter, value->operands[1]);
}

static LLVMValueRef load_copy(Emitter *emitter, DType dtype, LLVMValueRef row) {
    LLVMValueRef address = LLVMBuildGEP2(emitter->unit->builder, memory_type(emitter, dtype, 1),
                                         row, &emitter->point.at[LOOP_COLUMN], 1, "");
    return span_load(emitter,
                     (Span){address, dtype, emitter->point.lanes, .alignment = dtype_size(dtype)});
}

LLVMValueRef emit_load(Emitter *emitter, const Value *value) {
    LLVMValueRef copy = emitter->notes[value - emitter->kernel->values.items].copy;
    if (copy) {
        return load_copy(emitter, value->dtype, copy);
    }
    bool is_guarded = value->operand_count && !surely_holds(emitter, value->operands[0]);
    LLVMValueRef guard = is_guarded ? emitter_known(emitter, value->operands[0]) : NULL;
    Place place = place_of(emitter, value->index);
    if (is_uniform(place) && !(guard && is_vector(guard))) {
        return zero_unless(emitter, guard, load_scalar(emitter, value->slot, place.first, guard));
    }
    if (place.stride == 1) {
        return load_adjacent(emitter, value, place, guard);
    }
    int64_t run = 0;
    if (place.each && !guard && !emitter->unit->is_gpu &&
        index_runs_on(&emitter->kernel->indices, value->index, LOOP_COLUMN, &run) &&
        run >= 2 * (int64_t)emitter->point.lanes) {
        return load_in_run(emitter, value, place, run);
    }
    return load_each_lane(emitter, value->slot, place, guard);
}
