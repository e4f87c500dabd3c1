"""Random draws, each with its mean. The check puts the mean in its place, on both sides.

With that, dropout and stochastic depth pass their input on unchanged. For a permutation, it takes
the reversed order.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .calling import bind
from .expression import Expression, Operand, call
from .graph import cast


def _mean(name: str, given: Mapping[str, Any]) -> Any:
    """Of a draw, from its arguments. None for any other operator."""
    name = name.removesuffix("_").removesuffix("_like").removesuffix("_functional")
    if name == "bernoulli":
        return given.get("p", given["self"])
    if name == "rand":
        return 0.5
    if name == "randn":
        return 0.0
    if name == "uniform":
        return (given["from"] + given["to"]) / 2
    if name == "normal":
        return given["mean"]
    if name == "exponential":
        return 1 / given["lambd"]
    if name == "randint":
        return (given.get("low", 0) + given["high"] - 1) // 2
    return None


def draw(
    name: str, given: Mapping[str, Any], shape: Operand, dtype: str
) -> tuple[Expression, Expression] | None:
    """A draw and its mean, if the operator is one."""
    uniform, normal = call("uniform", shape), call("normal", shape)
    if name == "randperm":
        backwards = given["n"] - 1 - call("arange", given["n"])
        return cast(call("argsort", uniform), dtype), cast(backwards, dtype)
    mean = _mean(name, given)
    if mean is None:
        return None
    drawn = normal if name.startswith("randn") else uniform
    if name == "bernoulli":
        drawn = cast(Expression("{} < {}", (uniform, mean)), "f32")
    elif name == "uniform":
        drawn = given["from"] + (given["to"] - given["from"]) * uniform
    elif name.startswith("normal"):
        drawn = mean + given["std"] * normal
    elif name == "exponential":
        # Neither 0 nor infinite, since Gumbel noise is its logarithm.
        drawn = call("log", call("maximum", uniform, 2.0**-25)) * -mean
    elif name.startswith("randint"):
        low = given.get("low", 0)
        drawn = low + call("floor", (given["high"] - low) * uniform)
    calm = call("zeros", shape) + mean
    return (drawn, calm) if dtype == "f32" else (cast(drawn, dtype), cast(calm, dtype))


class Means(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """While it is on, each of PyTorch's draws gives its mean."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket is torch.ops.aten.randperm:
            result.copy_(torch.arange(len(result)).flip(0))
        elif torch.Tag.nondeterministic_seeded in func.tags:
            mean = _mean(func.overloadpacket.__name__, bind(func, args, kwargs or {}))
            if mean is not None:
                result.copy_(torch.as_tensor(mean, dtype=torch.float64))
        return result
