"""Constants, ranges and random numbers."""

from ..expression import Expression, Tensor, call
from .forms import Value, cast, times, typed
from .table import translates


def filled(value: Value, result: Tensor) -> Expression:
    if result.dtype == "f32" and value in (0, 1):
        return call("ones" if value else "zeros", list(result.shape))
    return call("expand", typed(value, result.dtype), list(result.shape))


@translates("full", "full_like", "fill", "new_full")
def full(*arguments: Value, result: Tensor) -> Expression:
    return filled(arguments[-1], result)


@translates("scalar_tensor")
def scalar_tensor(value: Value, *, result: Tensor) -> Expression:
    return filled(value, result)


@translates("zeros", "zeros_like", "new_zeros", "zero")
@translates("empty", "empty_like", "new_empty", "empty_strided", "empty_permuted")
def zeros(*_: object, result: Tensor) -> Expression:
    return filled(0, result)


@translates("ones", "ones_like", "new_ones")
def ones(*_: object, result: Tensor) -> Expression:
    return filled(1, result)


@translates("arange.default")
def arange(end: Value, *, result: Tensor) -> Value:
    return arange_from(0, end, result=result)


@translates("arange.start", "arange.start_step")
def arange_from(start: Value, end: Value, step: Value = 1, *, result: Tensor) -> Value:
    value: Value = call("arange", result.shape[0])
    value = cast(value, "f32") if result.dtype == "f32" else value
    value = times(value, typed(step, result.dtype))
    return value if start == 0 else value + typed(start, result.dtype)


@translates("dropout")
def dropout(x: Tensor, p: float, train: bool) -> Expression:
    return call("dropout", x, p) if train and p else x
