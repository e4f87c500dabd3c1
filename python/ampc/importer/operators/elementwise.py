"""Arithmetic, comparisons, logic and activations."""

import math
from functools import partial

from ..expression import Expression, Tensor, call, infix
from .forms import (
    Value,
    aligned,
    cast,
    column,
    converted,
    options,
    product,
    rank,
    reshaped,
    times,
    typed,
    where,
)
from .table import OPERATORS, translates

# The operators that our language has under the same name, on reals.
REAL_FUNCTIONS = """
    exp expm1 log log1p log2 log10 sqrt rsqrt erf erfc sin cos tan asin acos atan atan2 sinh cosh
    tanh asinh acosh atanh frac logaddexp hypot copysign sigmoid silu selu mish hardsigmoid
    hardswish
""".split()
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
LOGIC = {"and": "and", "or": "or", "xor": "!="}


def real_function(name: str, *operands: Value) -> Expression:
    return call(name, *aligned(*(typed(each, "f32") for each in operands)))


def function(name: str, *operands: Value, result: Tensor) -> Expression:
    return call(name, *aligned(*(typed(each, result.dtype) for each in operands)))


def binary(symbol: str, a: Value, b: Value) -> Expression:
    a, b = aligned(a, b)
    return infix(a, symbol, b)


def logical(symbol: str, a: Value, b: Value) -> Expression:
    return binary(symbol, typed(a, "bool"), typed(b, "bool"))


def bitwise(name: str, a: Value, b: Value, *, result: Tensor) -> Expression:
    if result.dtype == "bool":
        return logical(LOGIC[name], a, b)
    return function(f"bitwise_{name}", a, b, result=result)


def rounding(name: str, x: Tensor, *, decimals: int = 0) -> Expression:
    return call(name, x, **options(decimals=(decimals, 0))) if x.dtype == "f32" else x


def classify(name: str, x: Tensor) -> Expression:
    return call(name, converted(x, "f32"))


OPERATORS.update({name: partial(real_function, name) for name in REAL_FUNCTIONS})
OPERATORS.update({name: partial(binary, symbol) for name, symbol in COMPARISONS.items()})
OPERATORS.update({f"logical_{name}": partial(logical, symbol) for name, symbol in LOGIC.items()})
OPERATORS.update({f"bitwise_{name}": partial(bitwise, name) for name in LOGIC})
OPERATORS.update({name: partial(rounding, name) for name in ["floor", "ceil", "round", "trunc"]})
OPERATORS.update({name: partial(classify, name) for name in ["isnan", "isinf", "isfinite"]})
OPERATORS.update({name: partial(function, name) for name in ["relu", "relu6", "fmod"]})
for name, side in [("__lshift__", "left"), ("__rshift__", "right")]:
    translates(name, f"bitwise_{side}_shift")(partial(function, f"bitwise_{side}_shift"))


def arithmetic(a: Value, symbol: str, b: Value, result: Tensor) -> Expression:
    if result.dtype == "bool":
        return logical("or" if symbol == "+" else "and", a, b)
    if result.dtype != "f32":
        a, b = (each if isinstance(each, Tensor) else typed(each, "i32") for each in (a, b))
    return binary(symbol, a, b)


@translates("add")
def add(a: Value, b: Value, alpha: Value = 1, *, result: Tensor) -> Expression:
    if alpha == 1:
        return arithmetic(a, "+", b, result)
    a, b = aligned(a, b)
    return cast(a + b * alpha, "bool") if result.dtype == "bool" else infix(a, "+", b * alpha)


@translates("sub")
def sub(a: Value, b: Value, alpha: Value = 1, *, result: Tensor) -> Expression:
    a, b = aligned(a, b)
    return arithmetic(a, "-", times(b, alpha), result)


@translates("rsub")
def rsub(a: Value, b: Value, alpha: Value = 1, *, result: Tensor) -> Expression:
    return sub(b, a, alpha, result=result)


@translates("mul")
def mul(a: Value, b: Value, *, result: Tensor) -> Expression:
    return arithmetic(a, "*", b, result)


def wide_product(a: Value, b: Value) -> Expression | None:
    """In int64, of an input and a constant. A hash may outgrow 32 bits only after the example."""
    is_input = [isinstance(each, Tensor) and each.has_rows for each in (a, b)]
    is_small = [
        each.dtype == "bool" if isinstance(each, Tensor) else each in (-1, 0, 1) for each in (a, b)
    ]
    if sum(is_input) != 1 or any(is_small):
        return None
    return call("product_in_32_bits", *aligned(typed(a, "i32"), typed(b, "i32")))


@translates("div")
def div(a: Value, b: Value, *, rounding_mode: str | None = None, result: Tensor) -> Expression:
    if rounding_mode is None:
        return binary("/", a, b)
    if rounding_mode == "floor":
        return floor_divide(a, b, result=result)
    if result.dtype == "f32":
        return call("trunc", binary("/", a, b))
    a, b = aligned(a, b)
    return (a - call("fmod", a, b)) // b


@translates("floor_divide")
def floor_divide(a: Value, b: Value, *, result: Tensor) -> Expression:
    return arithmetic(a, "//", b, result)


@translates("remainder")
def remainder(a: Value, b: Value, *, result: Tensor) -> Expression:
    return arithmetic(a, "%", b, result)


@translates("pow")
def power(base: Value, exponent: Value, *, result: Tensor) -> Expression:
    value = binary("**", typed(base, "f32" if result.dtype == "f32" else "i32"), exponent)
    return cast(value, "bool") if result.dtype == "bool" else value


@translates("exp2")
def exp2(x: Tensor) -> Expression:
    return infix(2.0, "**", converted(x, "f32"))


@translates("neg")
def neg(x: Tensor) -> Expression:
    return -x


@translates("reciprocal")
def reciprocal(x: Tensor) -> Expression:
    return 1 / x


@translates("abs")
def absolute(x: Tensor) -> Expression:
    return x if x.dtype == "bool" else call("abs", x)


@translates("sign", "sgn")
def sign(x: Tensor) -> Expression:
    return x if x.dtype == "bool" else call("sign", x)


@translates("maximum")
def maximum(a: Tensor, b: Tensor, *, result: Tensor) -> Expression:
    return logical("or", a, b) if result.dtype == "bool" else call("maximum", *aligned(a, b))


@translates("minimum")
def minimum(a: Tensor, b: Tensor, *, result: Tensor) -> Expression:
    return logical("and", a, b) if result.dtype == "bool" else call("minimum", *aligned(a, b))


def skipping_nan(symbol: str, a: Tensor, b: Tensor, *, result: Tensor) -> Expression:
    first, second = aligned(converted(a, result.dtype), converted(b, result.dtype))
    wins = infix(infix(first, symbol, second), "or", infix(second, "!=", second))
    return where(wins, first, second)


OPERATORS.update({"fmax": partial(skipping_nan, ">="), "fmin": partial(skipping_nan, "<=")})


@translates("clamp", "clamp_min")
def clamp(x: Tensor, low: Value | None, high: Value | None = None, *, result: Tensor) -> Expression:
    given = {name: each for name, each in [("min", low), ("max", high)] if each is not None}
    first, *bounds = aligned(*(typed(each, result.dtype) for each in [x, *given.values()]))
    return call("clamp", first, **dict(zip(given, bounds, strict=True)))


@translates("clamp_max")
def clamp_max(x: Tensor, high: Value, *, result: Tensor) -> Expression:
    return clamp(x, None, high, result=result)


@translates("where.self")
def choose(condition: Tensor, a: Value, b: Value, *, result: Tensor) -> Expression:
    operands = typed(condition, "bool"), typed(a, result.dtype), typed(b, result.dtype)
    return where(*aligned(*operands))


@translates("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Value, *, result: Tensor) -> Expression:
    return choose(mask, value, x, result=result)


@translates("logical_not")
def logical_not(x: Tensor) -> Expression:
    return Expression("not {}", (converted(x, "bool"),))


@translates("bitwise_not")
def bitwise_not(x: Tensor) -> Expression:
    return logical_not(x) if x.dtype == "bool" else call("bitwise_not", x)


@translates("gelu")
def gelu(x: Tensor, *, approximate: str) -> Expression:
    return call("gelu_tanh" if approximate == "tanh" else "gelu", x)


@translates("leaky_relu")
def leaky_relu(x: Tensor, slope: float) -> Expression:
    return call("leaky_relu", x, slope)


@translates("prelu")
def prelu(x: Tensor, weight: Tensor) -> Expression:
    slope = reshaped(weight, []) if product(weight.shape) == 1 else column(weight, rank(x) - 2)
    return where(infix(x, ">", 0), x, x * slope)


@translates("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1:
        return times(call("elu", x, **options(alpha=(alpha, 1))), scale)
    return times(where(infix(x, ">", 0), x, call("elu", x * input_scale, alpha)), scale)


@translates("hardtanh")
def hardtanh(x: Tensor, low: float, high: float) -> Expression:
    return call("hardtanh", x, typed(low, x.dtype), typed(high, x.dtype))


@translates("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Expression:
    inner = times(x, beta)
    value = call("softplus", inner) if beta == 1 else call("softplus", inner) / beta
    # From there on, the function and its slope round to those of x in f32 anyway.
    if threshold >= -math.log(2**-25):
        return value
    return where(infix(inner, ">", threshold), x, value)


@translates("log_sigmoid")
def log_sigmoid(x: Tensor) -> Expression:
    return call("logsigmoid", x)


@translates("glu")
def glu(x: Tensor, dim: int) -> Expression:
    return call("glu", x, dim)
