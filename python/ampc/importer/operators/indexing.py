"""Lookups and stores at places that tensors give."""

from collections.abc import Sequence
from typing import Any

from ..expression import Expression, Refused, Tensor, Unsupported, call, infix
from .forms import (
    Value,
    axis_of,
    cast,
    column,
    converted,
    expanded,
    lifted,
    options,
    product,
    rank,
    reshaped,
    subscript,
    typed,
    view,
    where,
    with_axis,
)
from .table import translates

MASK_ADVICE = (
    "a mask selects a number of elements that depends on data; use torch.where(mask, x, 0)"
)

_MEAN, _MAX = 1, 2  # Modes of a bag.


@translates("embedding")
def embedding(
    weight: Tensor, index: Tensor, padding: int, by_frequency: bool = False, sparse: bool = False
) -> Expression:
    if by_frequency:
        raise Refused("scale_grad_by_freq counts within a micro-batch; turn it off")
    value = call("take", weight, index)
    if padding < 0:
        return value
    return where(
        infix(subscript(index, ["...", "none"]), "==", padding), call("detach", value), value
    )


@translates("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    weight: Tensor,
    index: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    factors: Tensor | None,
    has_last_offset: bool,
    padding: int = -1,
    *,
    result: Sequence[Tensor],
) -> tuple[Expression | None, ...]:
    count, width = result[0].shape
    values = embedding(weight, index, -1, by_frequency)
    values = values if factors is None else values * subscript(factors, [":", "none"])
    starts = call(
        "index_add",
        call("zeros", [index.shape[0] + 1]),
        0,
        offsets,
        call("ones", list(offsets.shape)),
    )
    bag = call("cumsum", cast(subscript(starts, [":-1"]), "i32"), 0) - 1
    # Padding goes to one more bag, which is dropped.
    if padding != -1:
        bag = where(infix(index, "==", padding), count, bag)
    total = call("zeros", [count + 1, width])
    if mode == _MAX:
        bags = call("expand", subscript(bag, [":", "none"]), [index.shape[0], width])
        total = call("scatter_reduce", total, 0, bags, values, "amax", include_self=False)
    else:
        total = call("index_add", total, 0, bag, values)
    if mode == _MEAN:
        ones = call("ones", [index.shape[0], 1])
        sizes = call("index_add", call("zeros", [count + 1, 1]), 0, bag, ones)
        total = total / call("maximum", sizes, 1)
    return subscript(total, [":-1"]), None, None, None


@translates("embedding_bag")
def public_embedding_bag(weight: Tensor, *rest: Any, result: Sequence[Tensor]) -> Any:
    """Here a negative padding_idx counts from the end, and None stands for none."""
    padding = rest[7] if len(rest) > 7 else None
    if padding is not None and padding < 0:
        padding = weight.shape[0] + padding
    arguments = [*rest[:7], -1 if padding is None else padding]
    return embedding_bag(weight, *arguments, result=result)


def as_result(value: Expression, x: Tensor) -> Expression:
    """Undoes `with_axis`."""
    return value if x.shape else call("reshape", value, [])


@translates("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Expression:
    return as_result(call("take", with_axis(x), with_axis(index), **options(axis=(dim, 0))), x)


@translates("take")
def take(x: Tensor, index: Tensor) -> Expression:
    return call("index", call("reshape", x, [-1]), [index])


@translates("gather")
def gather(x: Tensor, dim: int, index: Tensor) -> Expression:
    return as_result(call("gather", with_axis(x), dim, with_axis(index)), index)


@translates("scatter")
def scatter(
    x: Tensor, dim: int, index: Tensor, source: Value, *, reduce: str | None = None
) -> Expression:
    if reduce is not None:
        source = (
            source
            if isinstance(source, Tensor)
            else view(call("expand", typed(source, x.dtype), list(index.shape)), index.shape, x)
        )
        return scatter_reduce(x, dim, index, source, "sum" if reduce == "add" else "prod")
    source = with_axis(source) if isinstance(source, Tensor) else typed(source, x.dtype)
    return as_result(call("scatter", with_axis(x), dim, with_axis(index), source), x)


def widened(x: Tensor) -> Tensor:
    """The library would saturate a sum of bytes."""
    return converted(x, "i32") if x.dtype == "u8" else x


def combined(
    name: str,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    *how: str,
    **keywords: bool,
) -> Expression:
    x, source = widened(x), widened(source)
    value = as_result(
        call(name, with_axis(x), dim, with_axis(index), with_axis(source), *how, **keywords), x
    )
    return cast(value, "bool") if x.dtype == "bool" else value


@translates("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Expression:
    return combined("scatter_add", x, dim, index, source)


@translates("scatter_reduce")
def scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Expression:
    return combined("scatter_reduce", x, dim, index, source, how, include_self=include_self)


@translates("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Value) -> Expression:
    source = widened(source)
    source = source if alpha == 1 else view(source * typed(alpha, x.dtype), source.shape, source)
    return combined("index_add", x, dim, index, source)


@translates("index_reduce")
def index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool
) -> Expression:
    source = with_axis(source)
    shape = [source.shape[axis] if axis == axis_of(x, dim) else 1 for axis in range(rank(source))]
    index = expanded(reshaped(index, shape), source.shape)
    return scatter_reduce(x, dim, index, source, how, include_self=include_self)


@translates("index_fill")
def index_fill(x: Tensor, dim: int, index: Tensor, value: Value) -> Expression:
    size = with_axis(x).shape[dim]
    places = call("check_index", where(infix(index, "<", 0), index + size, index), size)
    matches = infix(call("reshape", places, [-1, 1]), "==", call("arange", size))
    is_named = view(call("any", matches, 0), [size], index)
    chosen = column(is_named, rank(with_axis(x)) - 1 - axis_of(x, dim))
    return as_result(where(chosen, typed(value, x.dtype), x), x)


def is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in ("bool", "u8")


@translates("index.Tensor", "_unsafe_index.Tensor")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Expression:
    if any(map(is_mask, indices)):
        raise Unsupported(MASK_ADVICE)
    return call("index", x, broadcastable(indices))


def broadcastable(indices: Sequence[Tensor | None]) -> list[Value | None]:
    count = max(map(rank, indices))
    return [each and lifted(each, count) for each in indices]


@translates("index_put", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Expression:
    x = widened(x) if accumulate else x
    values = converted(values, x.dtype)
    if any(map(is_mask, indices)):
        value = masked_put(x, indices, values, accumulate)
    else:
        value = call(
            "index_put",
            x,
            broadcastable(indices),
            values,
            **options(accumulate=(accumulate, False)),
        )
    return cast(value, "bool") if x.dtype == "bool" and accumulate else value


def masked_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool
) -> Expression:
    """x[mask] = values, where all the selected places get the same."""
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    axis, mask = given[0]
    after = rank(x) - axis - rank(mask)
    if len(given) > 1 or product(values.shape[: max(0, rank(values) - after)]) != 1:
        raise Unsupported(MASK_ADVICE)
    mask = reshaped(converted(mask, "bool"), [*[1] * axis, *mask.shape, *[1] * after])
    values = reshaped(values, values.shape[max(0, rank(values) - after) :])
    return where(mask, x + lifted(values, rank(x)) if accumulate else lifted(values, rank(x)), x)


@translates("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor, *, result: Tensor) -> Expression:
    mask = expanded(mask, result.shape)
    order = call("reshape", call("cumsum", call("reshape", mask, [-1]), 0) - 1, list(result.shape))
    values = call("take", call("reshape", source, [-1]), where(mask, order, 0))
    return where(mask, values, expanded(x, result.shape))


@translates("one_hot")
def one_hot(x: Tensor, classes: int) -> Expression:
    if classes < 0:
        raise Unsupported("the number of classes would depend on data; pass num_classes")
    checked = subscript(call("check_index", x, classes), ["...", "none"])
    return cast(infix(checked, "==", call("arange", classes)), "i32")


@translates("searchsorted")
def searchsorted(
    bounds: Tensor,
    x: Value,
    *,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Expression:
    """Counts the bounds before each value, for which their order does not matter."""
    table = bounds if rank(bounds) == 1 else subscript(bounds, ["...", "none", ":"])
    x = subscript(x, ["...", "none"]) if isinstance(x, Tensor) else x
    is_after = infix(table, ">" if right or side == "right" else ">=", x)
    return call("sum", Expression("not {}", (is_after,)), -1)


@translates("bucketize")
def bucketize(x: Value, bounds: Tensor, *, out_int32: bool, right: bool) -> Expression:
    return searchsorted(bounds, x, out_int32=out_int32, right=right)
