"""Norms whose statistics stay inside one row, or are given."""

import torch

from ..expression import Expression, Tensor, call
from .forms import Shape, column, one_or_each, rank
from .table import translates

Triple = tuple[Expression, Expression, Expression]


def affine(x: Expression, weight: Tensor | None, bias: Tensor | None, after: int = 0) -> Expression:
    x = x if weight is None else x * column(weight, after)
    return x if bias is None else x + column(bias, after)


@translates("layer_norm")
def layer_norm(
    x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Expression:
    return affine(call("standardize", x, one_or_each(range(-len(shape), 0)), eps), weight, bias)


@translates("native_layer_norm")
def native_layer_norm(
    x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Triple:
    mean, scale = statistics(call("detach", x), list(range(-len(shape), 0)), eps, keep=True)
    return layer_norm(x, shape, weight, bias, eps), mean, scale


def statistics(
    x: Expression, axes: list[int], eps: float, keep: bool
) -> tuple[Expression, Expression]:
    variance = call("var", x, axes, keep=keep, correction=0)
    return call("mean", x, axes, keep=keep), call("rsqrt", variance + eps)


@translates("rms_norm")
def rms_norm(x: Tensor, shape: Shape, weight: Tensor | None, eps: float | None) -> Expression:
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    square = call("mean", x * x, one_or_each(range(-len(shape), 0)), keep=True)
    return affine(x * call("rsqrt", square + eps), weight, None)


@translates("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Expression:
    return affine(call("standardize_groups", x, groups, eps), weight, bias, rank(x) - 2)


@translates("native_group_norm")
def native_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    count: int,
    channels: int,
    size: int,
    groups: int,
    eps: float,
) -> Triple:
    mean, scale = statistics(call("reshape", x, [count, groups, -1]), [-1], eps, keep=False)
    return group_norm(x, groups, weight, bias, eps), mean, scale


@translates("_native_batch_norm_legit_no_training")
def frozen_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Expression, None, None]:
    after = rank(x) - 2
    value = (x - column(mean, after)) * call("rsqrt", column(variance, after) + eps)
    return affine(value, weight, bias, after), None, None


@translates("instance_norm")
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    uses_own: bool,
    momentum: float,
    eps: float,
) -> Expression:
    if not uses_own:
        return frozen_batch_norm(x, weight, bias, mean, variance, momentum, eps)[0]
    value = call("standardize", x, one_or_each(range(2, rank(x))), eps)
    return affine(value, weight, bias, rank(x) - 2)


@translates("_weight_norm")
def weight_norm(direction: Tensor, length: Tensor, dim: int) -> Expression:
    # Here -1 means that no axis is kept.
    kept = None if dim == -1 else dim % rank(direction)
    axes = [axis for axis in range(rank(direction)) if axis != kept]
    norm = call("vector_norm", direction, axis=axes, keep=True) if axes else call("abs", direction)
    return direction * (length / norm)
