// Runs the emitted arithmetic on the CPU, against the interpreter's definitions and libm in f64.
#include "codegen/arithmetic.h"

#include "base/integer.h"
#include "base/random.h"
#include "codegen/math.h"
#include "ir/evaluate.h"
#include "tests/codegen/machine_code.h"

#include <criterion/criterion.h>
#include <float.h>
#include <math.h>
#include <string.h>

enum {
    MOST_LANES = 16
};

typedef struct {
    Op op;
    DType from, to;
    int lanes;
} Case;

typedef ARRAY(Case) Cases;
typedef ARRAY(Scalar) Scalars;

static DType operand_type(Case test, int operand) {
    return test.op == OP_WHERE && operand == 0 ? DTYPE_BOOL : test.from;
}

static LLVMValueRef load_lanes(MachineCode *code, int argument, DType dtype, int lanes) {
    LLVMTypeRef type = register_type(&code->unit, dtype == DTYPE_BOOL ? DTYPE_U8 : dtype, lanes);
    LLVMValueRef address = machine_code_address(code, argument);
    LLVMValueRef value = LLVMBuildLoad2(code->unit.builder, type, address, "");
    LLVMSetAlignment(value, 1);
    return dtype == DTYPE_BOOL ? LLVMBuildIsNotNull(code->unit.builder, value, "") : value;
}

static void return_lanes(MachineCode *code, LLVMValueRef value, DType dtype, int lanes) {
    LLVMBuilderRef builder = code->unit.builder;
    if (dtype == DTYPE_BOOL) {
        value = LLVMBuildZExt(builder, value, register_type(&code->unit, DTYPE_U8, lanes), "");
    }
    LLVMSetAlignment(LLVMBuildStore(builder, value, machine_code_address(code, 0)), 1);
    LLVMBuildRetVoid(builder);
}

// Its arguments are the result and then the operands, of one vector each.
static void add_function(MachineCode *code, Case test) {
    machine_code_add(code);
    LLVMValueRef operands[3];
    for (int i = 0; i < op_info(test.op)->fewest_operands; i++) {
        operands[i] = load_lanes(code, i + 1, operand_type(test, i), test.lanes);
    }
    LLVMValueRef result = emit_elementwise(&code->unit, test.op, operands, test.from, test.to);
    return_lanes(code, result, test.to, test.lanes);
}

// `operands` holds three for each lane.
static void run(CpuKernel *kernel, Case test, Scalar (*operands)[3], Scalar *results) {
    Scalar memory[4][MOST_LANES];
    for (int lane = 0; lane < test.lanes; lane++) {
        for (int i = 0; i < op_info(test.op)->fewest_operands; i++) {
            scalar_write(memory[i + 1], lane, operand_type(test, i), operands[lane][i]);
        }
    }
    int64_t arguments[4];
    for (int i = 0; i < 4; i++) {
        arguments[i] = (intptr_t)memory[i];
    }
    kernel(arguments, 0, 0, NULL);
    for (int lane = 0; lane < test.lanes; lane++) {
        results[lane] = scalar_read(memory[0], lane, test.to);
    }
}

static double true_value(Op op, double x, double y) {
    static const struct {
        Op op;
        double (*function)(double);
    } functions[] = {{OP_EXP, exp}, {OP_LOG, log}, {OP_TANH, tanh},
                     {OP_ERF, erf}, {OP_SIN, sin}, {OP_COS, cos}};
    for (int i = 0; i < COUNT_OF(functions); i++) {
        if (functions[i].op == op) {
            return functions[i].function(x);
        }
    }
    return pow(x, y);
}

static bool is_approximate(Op op) {
    return op_info(op)->form == FORM_FUNCTION && op != OP_FLOOR;
}

static bool is_right(Case test, const Scalar *operands, Scalar result, Scalar expected) {
    if (!dtype_is_real(test.to)) {
        return result.integer == expected.integer;
    }
    if (isnan(expected.real) || isnan(result.real)) {
        return isnan(expected.real) && isnan(result.real);
    }
    if (result.integer == expected.integer) {
        return true;
    }
    if (!is_approximate(test.op) || !signbit(result.real) != !signbit(expected.real)) {
        return false;
    }
    double truth = true_value(test.op, operands[0].real, operands[1].real);
    double ulp = ldexp(FLT_EPSILON, ilogb(fmax(fabs(truth), FLT_MIN)));
    return truth != 0 && isfinite(truth) && fabs(result.real - truth) <= 2 * ulp;
}

static void check_lanes(CpuKernel *kernel, Case test, Scalar (*operands)[3]) {
    Scalar results[MOST_LANES];
    run(kernel, test, operands, results);
    for (int lane = 0; lane < test.lanes; lane++) {
        Scalar expected = evaluate_elementwise(test.op, operands[lane], test.from, test.to);
        if (!is_right(test, operands[lane], results[lane], expected)) {
            cr_assert_fail("%s from %s to %s in %d lanes, of %a and %a, gave %a for %a",
                           op_info(test.op)->name, dtype_name(test.from), dtype_name(test.to),
                           test.lanes, scalar_to_double(operands[lane][0], operand_type(test, 0)),
                           scalar_to_double(operands[lane][1], test.from),
                           scalar_to_double(results[lane], test.to),
                           scalar_to_double(expected, test.to));
        }
    }
}

// The values at which a type, a rounding or a function's method changes, with both signs.
static Scalars edge_values(Arena *arena, DType dtype) {
    static const double edges[] = {
        0,          0x1p-149,   0x1p-127,     0x1p-126,   0x1p-25,       0x1.8p-25,
        0x1p-24,    0x1p-14,    0.1,          0.5,        0.625,         1,
        0x1.002p0,  0x1.006p0,  0x1.01p0,     0x1.03p0,   0x1.0020001p0, 1.5,
        M_PI_2,     2,          2.5,          3,          M_PI,          4,
        7,          10,         88.72,        88.73,      103.9,         104.5,
        255,        255.5,      256,          65504,      65519.99,      65520,
        0x1p23 + 1, 0x1p24 + 1, 0x1p31 - 128, 0x1p31 - 1, 0x1p31,        0x1p32 + 5,
        0x1p60,     0x1p63,     1e30,         0x1.ffp127, FLT_MAX,       1e300,
        INFINITY,   NAN};
    Scalars values = {0};
    for (int i = 0; i < 2 * COUNT_OF(edges); i++) {
        PUSH(arena, values, scalar_from_double(i % 2 ? -edges[i / 2] : edges[i / 2], dtype));
    }
    return values;
}

static void check_edges(Arena *arena, CpuKernel *kernel, Case test) {
    Scalars values = edge_values(arena, test.from);
    int count = values.count * (op_info(test.op)->fewest_operands > 1 ? values.count : 1);
    for (int first = 0; first < count; first += test.lanes) {
        Scalar operands[MOST_LANES][3];
        for (int lane = 0; lane < test.lanes; lane++) {
            int at = first + lane;
            operands[lane][0] = operands[lane][2] = values.items[at % values.count];
            operands[lane][1] = values.items[at / values.count % values.count];
            if (test.op == OP_WHERE) {
                operands[lane][0].integer = at % 3 == 0;
            }
        }
        check_lanes(kernel, test, operands);
    }
}

static Scalar any_value(uint64_t bits, DType dtype) {
    return scalar_read(&bits, 0, dtype);
}

// Every other vector has operands of any bits. The rest lie where functions change fastest.
static void check_sample(CpuKernel *kernel, Case test, int count) {
    uint64_t state = 0;
    for (int turn = 0; turn < count / test.lanes; turn++) {
        Scalar operands[MOST_LANES][3];
        for (int i = 0; i < 3 * test.lanes; i++) {
            DType dtype = operand_type(test, i % 3);
            uint64_t bits = mix64(state++);
            double moderate = ldexp((int32_t)bits, (int)(bits >> 61) - 31);
            operands[i / 3][i % 3] =
                turn % 2 ? any_value(bits, dtype) : scalar_from_double(moderate, dtype);
        }
        check_lanes(kernel, test, operands);
    }
}

static bool takes(Op op, DType dtype) {
    bool is_number = dtype_size(dtype) >= 4;
    switch (op_info(op)->form) {
    case FORM_ARITHMETIC:
        return op_info(op)->types >> dtype & 1;
    case FORM_FUNCTION:
        return dtype == DTYPE_F32;
    case FORM_COMPARISON:
        return is_number || dtype == DTYPE_BOOL;
    case FORM_LOGIC:
        return dtype == DTYPE_BOOL;
    default:
        return op_is_elementwise(op);
    }
}

static Cases all_cases(Arena *arena, int lanes) {
    Cases cases = {0};
    for (int op = 0; op < OP_COUNT; op++) {
        for (int from = 0; from < DTYPE_COUNT; from++) {
            int usual = op_info(op)->form == FORM_COMPARISON ? DTYPE_BOOL : from;
            for (int to = 0; to < DTYPE_COUNT; to++) {
                if (takes(op, from) && (to == usual || op == OP_CAST)) {
                    PUSH(arena, cases, (Case){op, from, to, lanes});
                }
            }
        }
    }
    return cases;
}

static void check_all_ops(const char *cpu, int lanes) {
    MachineCode code;
    machine_code_open(&code, cpu);
    Cases cases = all_cases(&code.arena, lanes);
    for (int i = 0; i < cases.count; i++) {
        add_function(&code, cases.items[i]);
    }
    machine_code_load(&code);
    for (int i = 0; i < cases.count; i++) {
        Case test = cases.items[i];
        check_edges(&code.arena, machine_code_kernel(&code, i), test);
        check_sample(machine_code_kernel(&code, i), test, is_approximate(test.op) ? 50000 : 2000);
    }
    machine_code_close(&code);
}

Test(arithmetic, ops_on_scalars) {
    check_all_ops("x86-64-v3", 1);
}

Test(arithmetic, ops_on_avx2_vectors) {
    check_all_ops("x86-64-v3", 8);
}

Test(arithmetic, ops_on_avx512_vectors) {
    check_all_ops("x86-64-v4", 16);
}

Test(arithmetic, ops_on_part_of_a_vector) {
    check_all_ops("x86-64-v3", 3);
    check_all_ops("native", 13);
}

Test(arithmetic, the_shortcut_to_one_plus_exp_keeps_its_bits) {
    MachineCode code;
    machine_code_open(&code, "x86-64-v3");
    Case test = {OP_EXP, DTYPE_F32, DTYPE_F32, 1};
    add_function(&code, test);
    machine_code_add(&code);
    LLVMValueRef x = load_lanes(&code, 1, DTYPE_F32, 1);
    return_lanes(&code, emit_one_plus_exp(&code.unit, x), DTYPE_F32, 1);
    machine_code_load(&code);
    Scalars values = edge_values(&code.arena, DTYPE_F32);
    for (int i = -12000; i < 12000; i++) {
        PUSH(&code.arena, values, scalar_from_double(i * 0.01, DTYPE_F32));
    }
    for (int i = 0; i < values.count; i++) {
        Scalar results[2];
        for (int j = 0; j < 2; j++) {
            run(machine_code_kernel(&code, j), test, &(Scalar[3]){values.items[i]}, &results[j]);
        }
        double wanted = 1 + (float)results[0].real;
        if (isnan(wanted) ? !isnan(results[1].real) : results[1].real != wanted) {
            cr_assert_fail("%a gave %a for %a", values.items[i].real, results[1].real, wanted);
        }
    }
    machine_code_close(&code);
}

Test(arithmetic, every_16_bit_real_survives_widening_and_narrowing_at_any_lane_count) {
    MachineCode code;
    machine_code_open(&code, "x86-64-v3");
    Cases cases = {0};
    for (int lanes = 1; lanes <= MOST_LANES; lanes++) {
        for (DType narrow = DTYPE_F16; narrow <= DTYPE_BF16; narrow++) {
            PUSH(&code.arena, cases, (Case){OP_CAST, narrow, DTYPE_F32, lanes});
            PUSH(&code.arena, cases, (Case){OP_CAST, DTYPE_F32, narrow, lanes});
        }
    }
    for (int i = 0; i < cases.count; i++) {
        add_function(&code, cases.items[i]);
    }
    machine_code_load(&code);
    for (int i = 0; i < cases.count; i++) {
        Case test = cases.items[i];
        DType narrow = dtype_is_narrow(test.from) ? test.from : test.to;
        for (int first = 0; first <= UINT16_MAX; first += test.lanes) {
            Scalar operands[MOST_LANES][3] = {0};
            for (int lane = 0; lane < test.lanes; lane++) {
                operands[lane][0] = any_value((uint64_t)first + (uint64_t)lane, narrow);
            }
            check_lanes(machine_code_kernel(&code, i), test, operands);
        }
    }
    machine_code_close(&code);
}

// Rounding by adding would carry such a NaN's bits into an infinity or a zero.
Test(arithmetic, any_nan_narrows_to_a_bf16_nan) {
    MachineCode code;
    machine_code_open(&code, NULL);
    add_function(&code, (Case){OP_CAST, DTYPE_F32, DTYPE_BF16, 4});
    machine_code_load(&code);
    uint32_t nans[] = {0x7f800001, 0x7fffffff, 0xff800001, 0xffffffff};
    uint16_t results[4];
    machine_code_kernel(&code, 0)((int64_t[]){(intptr_t)results, (intptr_t)nans}, 0, 0, NULL);
    for (int i = 0; i < 4; i++) {
        cr_assert(isnan(float_from_bf16(results[i])), "%x gave %x", nans[i], results[i]);
    }
    machine_code_close(&code);
}

static void check_random(DType dtype, int lanes, int64_t step) {
    MachineCode code;
    machine_code_open(&code, "native");
    LLVMValueRef function = machine_code_add(&code);
    LLVMValueRef stream = emit_constant(&code.unit, DTYPE_I64, (Scalar){.integer = 5}, 1);
    LLVMValueRef element = load_lanes(&code, 1, dtype, lanes);
    LLVMValueRef uniform = emit_random(&code.unit, LLVMGetParam(function, 1), stream,
                                       LLVMGetParam(function, 2), element);
    return_lanes(&code, uniform, DTYPE_F32, lanes);
    machine_code_load(&code);

    int64_t elements[MOST_LANES];
    float results[MOST_LANES];
    for (int lane = 0; lane < lanes; lane++) {
        scalar_write(elements, lane, dtype, (Scalar){.integer = (lane + 1) * step});
    }
    int64_t arguments[] = {(intptr_t)results, (intptr_t)elements};
    machine_code_kernel(&code, 0)(arguments, -3, 1000, NULL);
    for (int lane = 0; lane < lanes; lane++) {
        uint64_t key = random_key((uint64_t)-3, 5, 1000);
        cr_assert(results[lane] == random_uniform(key, (uint64_t)((lane + 1) * step)));
    }
    machine_code_close(&code);
}

Test(arithmetic, random_numbers_are_the_interpreters) {
    check_random(DTYPE_I32, 1, 7);
    check_random(DTYPE_I32, 16, 123456789);
    check_random(DTYPE_I64, 1, INT64_C(1) << 35);
    check_random(DTYPE_I64, 8, 3456789012);
}
