"""Follows PyTorch's views and in-place writes, so that the graph needs neither."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from .expression import Unsupported
from .graph import Node

aten = torch.ops.aten
_RESHAPES = frozenset(
    "view reshape _unsafe_view view_as reshape_as squeeze unsqueeze flatten unflatten alias "
    "detach detach_ contiguous to type_as dropout lift_fresh".split()
)


class Builder(Protocol):
    def compute(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The node, or the nodes, of a call on nodes."""


@dataclass(eq=False)
class Slot:
    """A tensor as PyTorch has it: its value changes with each write to its memory."""

    fake: Any
    node: Node
    # A view is result `part` of a call whose first argument is its parent.
    parent: Slot | None = None
    operator: Any = None
    arguments: Mapping[str, Any] | None = None
    part: int | None = None
    # The parent's value when the view's was computed.
    seen: Node | None = None

    def read(self, builder: Builder) -> Node:
        if self.parent and (base := self.parent.read(builder)) is not self.seen:
            result = builder.compute(self.operator, base, **self._options())
            self.node, self.seen = (result if self.part is None else result[self.part]), base
        return self.node

    def write(self, builder: Builder, value: Node) -> None:
        if self.parent:
            self.parent.write(builder, self._merge(builder, self.parent.read(builder), value))
            self.seen = self.parent.node
        self.node = value

    def _options(self) -> dict[str, Any]:
        return dict(list((self.arguments or {}).items())[1:])

    def _merge(self, builder: Builder, base: Node, value: Node) -> Any:
        """The parent's value once the view holds `value`."""
        name, options = self.operator.overloadpacket.__name__, self._options()
        if name == "detach" and "gradient" in base.causes:
            # Autograd does not see the write, so the gradient passes straight through it.
            zero = builder.compute(aten.sub.Tensor, base, builder.compute(self.operator, base))
            return builder.compute(aten.add.Tensor, builder.compute(self.operator, value), zero)
        if name in _RESHAPES:
            return builder.compute(aten.reshape.default, value, list(base.fake.shape))
        if name in ("slice", "select", "diagonal"):
            return builder.compute(getattr(aten, f"{name}_scatter").default, base, value, **options)
        if name == "narrow" and isinstance(options["start"], int) and options["start"] >= 0:
            axis, start, length = options.values()
            scatter = aten.slice_scatter.default
            return builder.compute(scatter, base, value, axis, start, start + length)
        if name in ("t", "transpose"):
            return builder.compute(self.operator, value, **options)
        if name == "permute":
            axes = [axis % len(base.shape) for axis in options["dims"]]
            return builder.compute(self.operator, value, [axes.index(i) for i in range(len(axes))])
        raise Unsupported(f"it writes into a view that {name} made; write it without in-place")


def shares_memory(one: Any, other: Any) -> bool:
    return bool(one.untyped_storage()._cdata == other.untyped_storage()._cdata)


def out_of_place(operator: Any) -> Any:
    """The operator that returns what this one writes into its first argument, or None."""
    name = operator.overloadpacket.__name__
    names = [f"__{name[3:]}"] if name.startswith("__i") else [name[:-1], f"{name[:-1]}_functional"]
    wanted = [(argument.name, str(argument.type)) for argument in operator._schema.arguments]
    for packet in filter(None, (getattr(aten, each, None) for each in names)):
        for overload in (getattr(packet, each) for each in packet.overloads()):
            found = [(argument.name, str(argument.type)) for argument in overload._schema.arguments]
            if found == wanted:
                return overload
    return None
