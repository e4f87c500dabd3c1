// The corners of the elementwise ops, against values worked out by hand.
#include "ir/evaluate.h"

#include "base/integer.h"

#include <criterion/criterion.h>
#include <inttypes.h>
#include <math.h>

Test(evaluate, integers_wrap_and_divide_as_python_does) {
    static const struct {
        Op op;
        DType dtype;
        int64_t a, b, expected;
    } cases[] = {
        {OP_ADD, DTYPE_I32, INT32_MAX, 1, INT32_MIN},
        {OP_ADD, DTYPE_I64, INT32_MAX, 1, INT64_C(2147483648)},
        {OP_ADD, DTYPE_I64, INT64_MAX, 1, INT64_MIN},
        {OP_SUBTRACT, DTYPE_I32, INT32_MIN, 1, INT32_MAX},
        {OP_MULTIPLY, DTYPE_I32, 65536, 65537, 65536},
        {OP_DIVIDE, DTYPE_I32, -7, 2, -4},
        {OP_DIVIDE, DTYPE_I32, 7, -2, -4},
        {OP_DIVIDE, DTYPE_I32, -7, -2, 3},
        {OP_DIVIDE, DTYPE_I32, 7, 0, 0},
        {OP_DIVIDE, DTYPE_I32, INT32_MIN, -1, INT32_MIN},
        {OP_DIVIDE, DTYPE_I64, INT64_MIN, -1, INT64_MIN},
        {OP_REMAINDER, DTYPE_I32, -7, 3, 2},
        {OP_REMAINDER, DTYPE_I32, 7, -3, -2},
        {OP_REMAINDER, DTYPE_I32, 7, 0, 0},
        {OP_REMAINDER, DTYPE_I64, INT64_MIN, -1, 0},
        {OP_ABS, DTYPE_I32, -5, 0, 5},
        {OP_ABS, DTYPE_I32, INT32_MIN, 0, INT32_MIN},
        {OP_MAXIMUM, DTYPE_I32, -5, 3, 3},
        {OP_MINIMUM, DTYPE_I32, -5, 3, -5},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Scalar operands[] = {{.integer = cases[i].a}, {.integer = cases[i].b}};
        Scalar result = evaluate_elementwise(cases[i].op, operands, cases[i].dtype, cases[i].dtype);
        cr_expect(result.integer == cases[i].expected, "case %d gave %" PRId64, i, result.integer);
    }
}

Test(evaluate, reals_round_once_and_keep_nan) {
    static const struct {
        Op op;
        DType to;
        double a, b, expected;
    } cases[] = {
        {OP_ADD, DTYPE_F32, 1, 0x1p-24, 1},
        {OP_ADD, DTYPE_F64, 1, 0x1p-24, 1 + 0x1p-24},
        {OP_MULTIPLY, DTYPE_F32, 0x1p100, 0x1p100, INFINITY},
        {OP_MULTIPLY, DTYPE_F32, 0, INFINITY, NAN},
        {OP_DIVIDE, DTYPE_F32, -1, 0, -INFINITY},
        {OP_REMAINDER, DTYPE_F32, -7.5, 2, 0.5},
        {OP_REMAINDER, DTYPE_F32, 7.5, -2, -0.5},
        {OP_REMAINDER, DTYPE_F32, 4, -2, -0.0},
        {OP_REMAINDER, DTYPE_F32, 4, 0, NAN},
        {OP_MAXIMUM, DTYPE_F32, NAN, 1, NAN},
        {OP_MAXIMUM, DTYPE_F32, 1, NAN, NAN},
        {OP_MINIMUM, DTYPE_F32, NAN, 1, NAN},
        {OP_MINIMUM, DTYPE_F32, 1, NAN, NAN},
        {OP_ABS, DTYPE_F32, -0.0, 0, 0},
        {OP_FLOOR, DTYPE_F32, -0.5, 0, -1},
        {OP_SQRT, DTYPE_F32, -1, 0, NAN},
        {OP_LOG, DTYPE_F32, 0, 0, -INFINITY},
        {OP_POWER, DTYPE_F32, -2, 3, -8},
        {OP_POWER, DTYPE_F32, -2, 0.5, NAN},
        {OP_LESS, DTYPE_BOOL, NAN, 1, 0},
        {OP_LESS_EQUAL, DTYPE_BOOL, 1, NAN, 0},
        {OP_EQUAL, DTYPE_BOOL, NAN, NAN, 0},
        {OP_EQUAL, DTYPE_BOOL, 0, -0.0, 1},
        {OP_CAST, DTYPE_F16, 65520, 0, INFINITY},
        {OP_CAST, DTYPE_I32, -2.9, 0, -2},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Scalar operands[] = {{.real = cases[i].a}, {.real = cases[i].b}};
        Scalar result = evaluate_elementwise(cases[i].op, operands, DTYPE_F32, cases[i].to);
        double actual = scalar_to_double(result, cases[i].to);
        double expected = cases[i].expected;
        bool same = actual == expected && !signbit(actual) == !signbit(expected);
        cr_expect(isnan(expected) ? isnan(actual) : same, "case %d gave %g", i, actual);
    }
}
