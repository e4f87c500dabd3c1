// Integer, bit and predicate instructions, moves and selections.
//
// Sources are extended to 64 bits as their type says and the result is cut back, so one expression
// serves every width. All lanes are computed, which lets the loops vectorise; so an expression must
// be safe on any bits.
#include "tests/gpusim/ptx/warp.h"

__extension__ typedef __int128 Wide;
__extension__ typedef unsigned __int128 UnsignedWide;

// Defines an instruction whose result, of `result_bits`, is an expression of the
// extended sources a, b and c, or of the plain ones in `raw`.
#define SIZED(name, result_bits, expression)                                                 \
    static void name(Warp *warp, const Instruction *instruction, Mask mask) {                \
        const Width width = width_of(instruction->type);                                     \
        const int bits = type_bits(instruction->type);                                       \
        const uint64_t kept = low_bits(result_bits);                                         \
        const uint64_t *raw[] = {source_of(warp, 0), source_of(warp, 1), source_of(warp, 2), \
                                 source_of(warp, 3)};                                        \
        Lanes result;                                                                        \
        EACH_LANE(lane) {                                                                    \
            uint64_t a = extend(raw[0][lane], width);                                        \
            uint64_t b = extend(raw[1][lane], width);                                        \
            uint64_t c = extend(raw[2][lane], width);                                        \
            (void)a, (void)b, (void)c, (void)bits;                                           \
            uint64_t value = (uint64_t)(expression);                                         \
            result.at[lane] = value & kept;                                                  \
        }                                                                                    \
        warp_write(warp, 0, &result, mask, unwritten_sources(warp));                         \
    }
#define INTEGER(name, expression) SIZED(name, bits, expression)
// A source that is a u32 whatever the instruction's type.
#define WORD(index) ((uint32_t)raw[index][lane])

static inline bool is_less(uint64_t a, uint64_t b, Width width) {
    uint64_t flip = width.sign ? 0 : UINT64_C(1) << 63;
    return (int64_t)(a ^ flip) < (int64_t)(b ^ flip);
}

static inline uint64_t high_product(uint64_t a, uint64_t b, Width width, int bits) {
    if (bits < 64) {
        return a * b >> bits;
    }
    return (uint64_t)((width.sign ? (UnsignedWide)((Wide)(int64_t)a * (int64_t)b)
                                  : (UnsignedWide)a * b) >>
                      64);
}

// The ISA leaves division by zero to the machine; this gives all ones.
static inline uint64_t quotient(uint64_t a, uint64_t b, Width width) {
    if (b == 0) {
        return UINT64_MAX;
    }
    if (!width.sign) {
        return a / b;
    }
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

// Shifts by more than the width are clamped.
static inline uint64_t shifted_right(uint64_t a, uint64_t count, Width width) {
    uint64_t fill = width.sign ? -(a >> 63) : 0;
    return (count < 64 ? (a ^ fill) >> count : 0) ^ fill;
}

static inline uint64_t extracted(uint64_t a, uint32_t position, uint32_t length, Width width) {
    if (length == 0) {
        return 0;
    }
    int kept = (int)(length < 64 ? length : 64);
    Width field = {low_bits(kept), width.sign ? UINT64_C(1) << (kept - 1) : 0};
    return extend(shifted_right(a, position, width), field);
}

static inline uint64_t inserted(uint64_t field, uint64_t base, uint32_t position, uint32_t length) {
    if (position >= 64) {
        return base;
    }
    uint64_t hole = low_bits((int)length) << position;
    return (base & ~hole) | (field << position & hole);
}

static inline uint64_t permuted(uint64_t bytes, uint32_t selectors) {
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = bytes >> 8 * (selectors & 7) & 0xff;
        result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
    }
    return result;
}

static inline uint64_t reversed(uint64_t a, int bits) {
    uint64_t result = 0;
    for (int i = 0; i < bits; i++) {
        result = result << 1 | (a >> i & 1);
    }
    return result;
}

static inline int significant_bits(uint64_t a) {
    return a ? 64 - __builtin_clzll(a) : 0;
}

// The highest bit that differs from the sign, or -1.
static inline int top_bit(uint64_t a, Width width) {
    return significant_bits(width.sign && (int64_t)a < 0 ? ~a : a) - 1;
}

static inline uint64_t looked_up(uint64_t a, uint64_t b, uint64_t c, uint32_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++) {
        result |=
            table >> row & 1 ? (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) : 0;
    }
    return result;
}

// A count of bits in a word, under .clamp or .wrap.
static inline uint32_t bit_count(const Instruction *instruction, uint32_t count) {
    return instruction->modifiers & WITH(CLAMP) ? (count < 32 ? count : 32) : count % 32;
}

// Takes each half from a or from b. The variant says how halves are read: 1 signed, and 2 to keep
// the greater.
static inline uint64_t extreme_halves(uint64_t a, uint64_t b, int variant) {
    const Width half = width_of(variant & 1 ? PTX_S16 : PTX_U16);
    uint64_t result = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        bool less = is_less(extend(a >> shift, half), extend(b >> shift, half), half);
        result |= (less == (variant >= 2) ? b : a) & half.bits << shift;
    }
    return result;
}

INTEGER(move, a)
INTEGER(add, a + b)
INTEGER(subtract, a - b)
INTEGER(multiply, (a * b))
INTEGER(multiply_add, (a * b) + c)
INTEGER(multiply_high, high_product(a, b, width, bits))
INTEGER(multiply_high_add, high_product(a, b, width, bits) + c)
SIZED(multiply_wide, 2 * bits, (a * b))
SIZED(multiply_wide_add, 2 * bits, (a * b) + raw[2][lane])
INTEGER(divide, quotient(a, b, width))
INTEGER(remain, a - quotient(a, b, width) * b)
INTEGER(absolute, (int64_t)a < 0 ? -a : a)
INTEGER(negate, -a)
INTEGER(minimum, is_less(a, b, width) ? a : b)
INTEGER(maximum, is_less(a, b, width) ? b : a)
INTEGER(add_halves, ((a + b) & 0xffff) | ((a >> 16) + (b >> 16)) << 16)
INTEGER(choose_halves, extreme_halves(a, b, instruction->variant))
INTEGER(bit_and, (a & b))
INTEGER(bit_or, a | b)
INTEGER(bit_xor, a ^ b)
INTEGER(bit_not, ~a)
INTEGER(logical_not, a == 0)
INTEGER(logic_table, looked_up(a, b, c, WORD(3)))
INTEGER(shift_left, (uint64_t)WORD(1) < 64 ? a << (uint64_t)WORD(1) : 0)
INTEGER(shift_right, shifted_right(a, WORD(1), width))
INTEGER(funnel_left, (b << 32 | a) << bit_count(instruction, WORD(2)) >> 32)
INTEGER(funnel_right, (b << 32 | a) >> bit_count(instruction, WORD(2)))
INTEGER(extract_field, extracted(a, WORD(1) & 0xff, WORD(2) & 0xff, width))
INTEGER(insert_field, inserted(a, b, WORD(2) & 0xff, WORD(3) & 0xff))
INTEGER(extend_field, extracted(a, 0, bit_count(instruction, WORD(1)), width))
INTEGER(field_mask, low_bits((int)bit_count(instruction, WORD(1)))
                        << bit_count(instruction, WORD(0)))
INTEGER(permute_bytes, permuted(b << 32 | a, WORD(2)))
INTEGER(reverse_bits, reversed(a, bits))
INTEGER(count_ones, __builtin_popcountll(a))
INTEGER(count_leading_zeros, bits - significant_bits(a))
SIZED(find_top_bit, 32, top_bit(a, width))
SIZED(find_top_shift, 32, top_bit(a, width) < 0 ? -1 : bits - 1 - top_bit(a, width))

// A predicate that is known to be false decides `and`, and a true one `or`, whatever the other is.
static void combine_predicates(Warp *warp, const Instruction *instruction, Mask mask) {
    bool is_or = instruction->variant;
    Mask decided = 0;
    Mask unwritten = unwritten_sources(warp);
    for (int i = 0; i < 2 && (unwritten & mask); i++) {
        Slot slot = instruction->sources[i];
        decided |= warp_test(warp, slot, !is_or) & ~warp_unwritten(warp, slot);
    }
    (is_or ? bit_or : bit_and)(warp, instruction, mask);
    warp->unwritten[instruction->results[0]] &= ~(decided & mask);
}

static void select_value(Warp *warp, const Instruction *instruction, Mask mask) {
    const uint64_t *a = source_of(warp, 0);
    const uint64_t *b = source_of(warp, 1);
    const uint64_t *condition = source_of(warp, 2);
    const uint64_t kept = low_bits(type_bits(instruction->type));
    const uint64_t negated = instruction->negated >> 2 & 1;
    Lanes result;
    EACH_LANE(lane) {
        uint64_t first = -((condition[lane] ^ negated) & 1);
        result.at[lane] = ((a[lane] & first) | (b[lane] & ~first)) & kept;
    }
    Mask unwritten = unwritten_sources(warp);
    if (unwritten & mask) {
        Mask first = source_test(warp, 2);
        unwritten = warp_unwritten(warp, instruction->sources[2]) |
                    (warp_unwritten(warp, instruction->sources[0]) & first) |
                    (warp_unwritten(warp, instruction->sources[1]) & ~first);
    }
    warp_write(warp, 0, &result, mask, unwritten);
}

static void pack(Warp *warp, const Instruction *instruction, Mask mask) {
    int bits = type_bits(instruction->type) / instruction->source_count;
    Lanes result = {0};
    for (int i = 0; i < instruction->source_count; i++) {
        const uint64_t *part = source_of(warp, i);
        EACH_LANE(lane) {
            result.at[lane] |= (part[lane] & low_bits(bits)) << bits * i;
        }
    }
    warp_write(warp, 0, &result, mask, unwritten_sources(warp));
}

static void unpack(Warp *warp, const Instruction *instruction, Mask mask) {
    int bits = type_bits(instruction->type) / instruction->result_count;
    const uint64_t *whole = source_of(warp, 0);
    for (int i = 0; i < instruction->result_count; i++) {
        Lanes result;
        EACH_LANE(lane) {
            result.at[lane] = whole[lane] >> bits * i & low_bits(bits);
        }
        warp_write(warp, i, &result, mask, unwritten_sources(warp));
    }
}

// The result fills its register, which may be wider than its type.
static void convert_integer(Warp *warp, const Instruction *instruction, Mask mask) {
    const Width from = width_of(instruction->from);
    const Width to = width_of(instruction->type);
    const uint64_t *source = source_of(warp, 0);
    const uint64_t kept = low_bits(instruction->result_bits);
    const bool saturates = instruction->modifiers & WITH(SAT);
    Lanes result;
    EACH_LANE(lane) {
        result.at[lane] = extend(extend(source[lane], from), to) & kept;
    }
    for (int lane = 0; saturates && lane < WARP_SIZE; lane++) {
        uint64_t value = extend(source[lane], from);
        if (from.sign && (int64_t)value < 0) {
            result.at[lane] =
                (int64_t)value < (int64_t)-to.sign ? -to.sign & kept : result.at[lane];
        } else if (value > to.bits - to.sign) {
            result.at[lane] = to.bits - to.sign;
        }
    }
    warp_write(warp, 0, &result, mask, unwritten_sources(warp));
}

// setp writes a predicate and perhaps its opposite; set writes all ones, or 1.0.
void finish_comparison(Warp *warp, const Lanes *outcomes, Mask mask) {
    const Instruction *instruction = warp->instruction;
    const uint64_t modifiers = instruction->modifiers;
    const uint64_t wanted = (uint64_t)instruction->variant;
    const uint64_t truth = instruction->result_bits == 1  ? 1
                           : instruction->type == PTX_F32 ? 0x3f800000
                                                          : UINT32_MAX;
    const Mask unwritten = unwritten_sources(warp);
    const Mask other = instruction->source_count > 2 ? source_test(warp, 2) : 0;
    for (int i = 0; i < instruction->result_count; i++) {
        const uint64_t chosen = i ? ~wanted : wanted;
        Lanes result;
        EACH_LANE(lane) {
            result.at[lane] = outcomes->at[lane] & chosen ? truth : 0;
        }
        for (int lane = 0; instruction->source_count > 2 && lane < WARP_SIZE; lane++) {
            uint64_t a = result.at[lane];
            uint64_t b = other >> lane & 1 ? truth : 0;
            result.at[lane] = modifiers & WITH(AND) ? a & b : modifiers & WITH(OR) ? a | b : a ^ b;
        }
        warp_write(warp, i, &result, mask, unwritten);
    }
}

static void compare(Warp *warp, const Instruction *instruction, Mask mask) {
    const Width width = width_of(instruction->from);
    const uint64_t *left = source_of(warp, 0);
    const uint64_t *right = source_of(warp, 1);
    Lanes outcomes;
    EACH_LANE(lane) {
        uint64_t a = extend(left[lane], width);
        uint64_t b = extend(right[lane], width);
        outcomes.at[lane] = a == b ? EQUAL : is_less(a, b, width) ? LESS : GREATER;
    }
    finish_comparison(warp, &outcomes, mask);
}

#define SIGNED (OF(S16) | OF(S32) | OF(S64))
#define UNSIGNED (INTEGER_TYPES & ~SIGNED)
#define SHORT_INTEGERS (INTEGER_TYPES & ~(OF(U64) | OF(S64)))
#define COMPARISON(name, types, outcomes) COMPARISON_FORMS(name, compare, types, 0, outcomes)

const Form integer_forms[] = {
    {"mov", move, "=ss", .types = REGISTER_TYPES | OF(PRED)},
    {"mov", pack, "=s2 =s4", .types = BIT_TYPES},
    {"mov", unpack, "=2s =4s", .types = BIT_TYPES},
    {"selp", select_value, "=ssss", .types = REGISTER_TYPES},
    {"cvt", convert_integer, "=ss", ANY_INTEGER, WITH(SAT), .from = ANY_INTEGER},
    {"add", add, "=sss", .types = INTEGER_TYPES},
    {"sub", subtract, "=sss", .types = INTEGER_TYPES},
    {"mul.lo", multiply, "=sss", .types = INTEGER_TYPES},
    {"mul.hi", multiply_high, "=sss", .types = INTEGER_TYPES},
    {"mul.wide", multiply_wide, "=sss", .types = SHORT_INTEGERS},
    {"mad.lo", multiply_add, "=ssss", .types = INTEGER_TYPES},
    {"mad.hi", multiply_high_add, "=ssss", .types = INTEGER_TYPES},
    {"mad.wide", multiply_wide_add, "=ssss", .types = SHORT_INTEGERS},
    {"div", divide, "=sss", .types = INTEGER_TYPES},
    {"rem", remain, "=sss", .types = INTEGER_TYPES},
    {"abs", absolute, "=ss", .types = SIGNED},
    {"neg", negate, "=ss", .types = SIGNED},
    {"min", minimum, "=sss", .types = INTEGER_TYPES},
    {"max", maximum, "=sss", .types = INTEGER_TYPES},
    {"add.s16x2", add_halves, .operands = "=sss"},
    {"add.u16x2", add_halves, .operands = "=sss"},
    {"min.u16x2", choose_halves, "=sss", .variant = 0},
    {"min.s16x2", choose_halves, "=sss", .variant = 1},
    {"max.u16x2", choose_halves, "=sss", .variant = 2},
    {"max.s16x2", choose_halves, "=sss", .variant = 3},
    {"and", combine_predicates, "=sss", OF(PRED), .variant = false},
    {"or", combine_predicates, "=sss", OF(PRED), .variant = true},
    {"and", bit_and, "=sss", .types = BIT_TYPES},
    {"or", bit_or, "=sss", .types = BIT_TYPES},
    {"xor", bit_xor, "=sss", .types = BIT_TYPES | OF(PRED)},
    {"not", bit_not, "=ss", .types = BIT_TYPES | OF(PRED)},
    {"cnot", logical_not, "=ss", .types = BIT_TYPES},
    {"lop3", logic_table, "=sssss", .types = OF(B32)},
    {"shl", shift_left, "=sss", .types = BIT_TYPES},
    {"shr", shift_right, "=sss", .types = BIT_TYPES | INTEGER_TYPES},
    {"shf.l", funnel_left, "=ssss", OF(B32), .modifiers = WITH(CLAMP) | WITH(WRAP)},
    {"shf.r", funnel_right, "=ssss", OF(B32), .modifiers = WITH(CLAMP) | WITH(WRAP)},
    {"bfe", extract_field, "=ssss", .types = LONG_INTEGERS},
    {"bfi", insert_field, "=sssss", .types = LONG_BITS},
    {"szext", extend_field, "=sss", OF(U32) | OF(S32), .modifiers = WITH(CLAMP) | WITH(WRAP)},
    {"bmsk", field_mask, "=sss", OF(B32), .modifiers = WITH(CLAMP) | WITH(WRAP)},
    {"prmt", permute_bytes, "=ssss", .types = OF(B32)},
    {"brev", reverse_bits, "=ss", .types = LONG_BITS},
    {"popc", count_ones, "=ss", .types = LONG_BITS},
    {"clz", count_leading_zeros, "=ss", .types = LONG_BITS},
    {"bfind", find_top_bit, "=ss", .types = LONG_INTEGERS},
    {"bfind.shiftamt", find_top_shift, "=ss", .types = LONG_INTEGERS},
    COMPARISON("eq", BIT_TYPES | INTEGER_TYPES, EQUAL),
    COMPARISON("ne", BIT_TYPES | INTEGER_TYPES, LESS | GREATER),
    COMPARISON("lt", INTEGER_TYPES, LESS),
    COMPARISON("le", INTEGER_TYPES, LESS | EQUAL),
    COMPARISON("gt", INTEGER_TYPES, GREATER),
    COMPARISON("ge", INTEGER_TYPES, GREATER | EQUAL),
    COMPARISON("lo", UNSIGNED, LESS),
    COMPARISON("ls", UNSIGNED, LESS | EQUAL),
    COMPARISON("hi", UNSIGNED, GREATER),
    COMPARISON("hs", UNSIGNED, GREATER | EQUAL),
    {0},
};
