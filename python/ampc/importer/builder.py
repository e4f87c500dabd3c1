"""Turns one call of an ATen operator into nodes.

An operator of the table stays whole. Any other is decomposed by PyTorch, one level at a time, and
one of constants alone is computed now. What cannot be written becomes a node with a `problem`.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .calling import bind, invoke
from .composites import COMPOSITES
from .expression import Expression, Refused, Tensor, Unsupported, call
from .graph import Layer, Node, Origin, cast, size_of, type_name
from .layers import as_layer
from .memory import Slot, out_of_place, shares_memory
from .operators import is_translated, translate
from .operators.elementwise import wide_product
from .randomness import draw
from .variables import Variables, evaluate

_CORE = _core_aten_decompositions_post_autograd()
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)
# The arguments that make an operator of the table random unless they are 0.
_RATES = {"dropout": "p", "scaled_dot_product_attention": "dropout_p"} | dict.fromkeys(
    ["lstm", "gru", "rnn_tanh", "rnn_relu"], "dropout"
)
_LACKING = (
    "ampc lacks this operator; write it with simpler ones, or compute it outside the model and "
    "pass the result as an input"
)


def _decomposition(operator: Any) -> Callable[..., Any] | None:
    if operator.namespace == "prims":
        return getattr(operator, "impl_aten", None)
    if operator in _CORE:
        return _CORE[operator]
    return operator.decompose if operator._can_decompose() else decomposition_table.get(operator)


def _nodes(arguments: Any) -> list[Node]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Node)]


def _described(fake: Any) -> Tensor:
    if fake.dim() > 8:
        raise Unsupported("a tensor of ampc has at most 8 axes; merge some with reshape")
    return Tensor("", (), tuple(size_of(size) for size in fake.shape), type_name(fake.dtype))


@contextlib.contextmanager
def building(fake_mode: Any) -> Iterator[None]:
    """Below autograd, a composite operator reaches the builder whole."""
    with fake_mode, enable_python_dispatcher(), torch.no_grad():
        # nn.LSTM would otherwise be decomposed into a call of oneDNN.
        with (
            torch._C._AutoDispatchBelowADInplaceOrView(),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        ):
            yield


class Builder:
    """Its methods run inside `building`."""

    def __init__(self, variables: Variables, training: bool) -> None:
        self.variables, self.training = variables, training
        self.origin = Origin()
        self.grad_enabled = True
        self.means: dict[Expression, Expression] = {}
        self.masks: dict[Node, Node] = {}
        # The operators that are being decomposed, outermost first.
        self._outer: list[Any] = []

    def compute(self, operator: Any, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map_only(Node, lambda node: Slot(node.fake, node), (args, kwargs))
        return self.read(self.apply(operator, args, kwargs))

    def read(self, tree: Any) -> Any:
        return tree_map_only(Slot, lambda slot: slot.read(self), tree)

    def apply(self, operator: Any, args: Any, kwargs: Mapping[str, Any], fake: Any = None) -> Any:
        """Takes and gives slots. `fake` is the result, where it is known."""
        bound = bind(operator, args, kwargs)
        if operator._schema.is_mutable and operator._schema.arguments[0].is_write:
            return self._write(operator, bound)
        if fake is None:
            fake = self._run(operator, operator, bound)
        if not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(fake)):
            return fake
        try:
            return self._whole(operator, bound, fake)
        except Refused as error:
            return self._give_up(operator, self.read(bound), fake, str(error))
        except Unsupported as error:
            problem = str(error)
        decomposed = self._decompose(operator, bound)
        if decomposed is not None and not any(n.problem for n in _nodes(self.read(decomposed))):
            return decomposed
        return self._give_up(operator, self.read(bound), fake, problem)

    @staticmethod
    def _run(function: Any, operator: Any, bound: Mapping[str, Any]) -> Any:
        return invoke(function, operator, tree_map_only(Slot, lambda slot: slot.fake, dict(bound)))

    def _write(self, operator: Any, bound: dict[str, Any]) -> Any:
        target = next(iter(bound.values()))
        twin = out_of_place(operator)
        if twin and torch.Tag.inplace_view in operator.tags:
            return self.apply(twin, (), bound)
        problem = "ampc lacks this in-place operator; write it without"
        try:
            if twin:
                value = self.compute(twin, **self.read(bound))
                if value.dtype != target.node.dtype:
                    value = self.node(cast(value, target.node.dtype), target.fake, [value])
                target.write(self, value)
                return target
            if self._decompose(operator, bound) is not None:
                return target
        except Unsupported as error:
            problem = str(error)
        # Every view of that memory is spoiled.
        root = target
        while root.parent:
            root = root.parent
        root.node = self._refused(
            operator, _nodes([self.read(bound), root.node]), root.fake, problem
        )
        return target

    def _whole(self, operator: Any, bound: dict[str, Any], fake: Any) -> Any:
        name = operator.overloadpacket.__name__
        given = self.read(bound)
        if operator.namespace == "aten":
            if layer := as_layer(name, self._sized(given), self.origin):
                return Slot(fake, self._result(layer, fake, operator, given))
            composite = COMPOSITES.get(name) or ("reduction" in given and COMPOSITES["reduction"])
            if composite and (node := composite(self, operator, bound, fake)):
                return Slot(fake, node)
        written = self._translate(operator, self._sized(given), fake)
        if isinstance(fake, torch.Tensor):
            return self._slot(written, fake, operator, bound, given, None)
        return [
            self._slot(written[i], each, operator, bound, given, i) for i, each in enumerate(fake)
        ]

    @staticmethod
    def _sized(given: dict[str, Any]) -> Any:
        return tree_map_only(_SYMBOLS, size_of, given)

    def _translate(self, operator: Any, given: dict[str, Any], fake: Any) -> Any:
        name = operator.overloadpacket.__name__
        is_seeded = torch.Tag.nondeterministic_seeded in operator.tags
        if is_seeded and isinstance(fake, torch.Tensor):
            result = _described(fake)
            if drawn := draw(name, given, result.shape, result.dtype):
                self.means[drawn[0]] = drawn[1]
                return drawn[0]
        if name == "mul" and fake.dtype == torch.int64 and (wide := wide_product(*given.values())):
            return wide
        rate = _RATES.get(name)
        is_random = bool(rate and given[rate] and given.get("train", True))
        # The library's dropout is off in evaluation, so there it is spelt out.
        if not is_translated(operator) or (is_random and not self.training):
            raise Unsupported(_LACKING)
        written = translate(operator, given, fake)
        if is_random:
            calm = translate(operator, {**given, str(rate): 0.0}, fake)
            pairs = zip(tree_leaves(written), tree_leaves(calm), strict=True)
            self.means.update({one: other for one, other in pairs if one is not other})
        return written

    def _slot(
        self, written: Any, fake: Any, operator: Any, bound: Any, given: Any, part: Any
    ) -> Slot:
        first = next(iter(bound.values()), None)
        if written is None:
            return Slot(fake, self._refused(operator, _nodes(given), fake, _LACKING))
        node = self._result(written, fake, operator, given, part)
        if isinstance(first, Slot) and shares_memory(fake, first.fake):
            return Slot(fake, node, first, operator, given, part, first.node)
        return Slot(fake, node)

    def _result(
        self, written: Expression, fake: Any, operator: Any, given: Any, part: Any = None
    ) -> Node:
        name = operator.overloadpacket.__name__
        node = self.node(written, fake, _nodes(given), name)
        causes = set(node.causes)
        if torch.Tag.nondeterministic_seeded in operator.tags:
            causes.add("random")
        if name == "detach":
            causes.discard("gradient")
        for argument in operator._schema.arguments:
            is_size = "SymInt" in str(argument.real_type) or name == "arange"
            if isinstance(given[argument.name], _SYMBOLS) and not is_size:
                causes.add("batch")
        return dataclasses.replace(
            node, operator=operator, arguments=given, part=part, causes=frozenset(causes)
        )

    def node(self, written: Expression, fake: Any, operands: list[Node], label: str = "x") -> Node:
        """Stops the gradient where PyTorch would."""
        causes = frozenset().union(*(operand.causes for operand in operands))
        kind = _described(fake)

        def node(definition: Expression) -> Node:
            return Node(
                "{}",
                (definition,),
                kind.shape,
                kind.dtype,
                False,
                self.origin,
                label,
                fake,
                causes=causes,
            )

        if "gradient" in causes and (kind.dtype != "f32" or not self.grad_enabled):
            causes -= {"gradient"}
            if kind.dtype == "f32":
                written = call("detach", node(written) if isinstance(written, Layer) else written)
        return node(written)

    def _decompose(self, operator: Any, bound: dict[str, Any]) -> Any:
        function = _decomposition(operator)
        if not function or operator in self._outer:
            return None
        recorder = Recorder(self, bound)
        self._outer.append(operator)
        try:
            with recorder:
                result = self._run(function, operator, bound)
            return None if result is NotImplemented else tree_map(recorder.slot_of, result)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError, Unsupported):
            return None  # The caller reports the operator as lacking.
        finally:
            self._outer.pop()

    def _give_up(self, operator: Any, given: dict[str, Any], fake: Any, problem: str) -> Any:
        operands = _nodes(given)
        is_constant = not any(operand.causes for operand in operands) and not (
            torch.Tag.nondeterministic_seeded in operator.tags
            or any(isinstance(leaf, _SYMBOLS) for leaf in tree_leaves(given))
        )

        def slot(each: Any, part: int | None) -> Slot:
            node = self._refused(operator, operands, each, problem)
            node = dataclasses.replace(node, operator=operator, arguments=given, part=part)
            if is_constant and not each.is_complex():
                data = evaluate([node], {}).get(node)
                node = node if data is None else self.variables.constant(data, each, self.origin)
            return Slot(each, node)

        if isinstance(fake, torch.Tensor):
            return slot(fake, None)
        return [slot(each, part) if each is not None else None for part, each in enumerate(fake)]

    def _refused(self, operator: Any, operands: list[Node], fake: Any, problem: str) -> Node:
        """Later operators still get a tensor, so that every problem is found in one run."""
        causes = frozenset().union(*(operand.causes for operand in operands))
        try:
            kind = _described(fake)
        except Unsupported as error:
            kind, problem = Tensor("", (), (1,) * fake.dim()), str(error)
        problem = f"{(self._outer or [operator])[0]}: {problem}"
        written = call("lacking", operands)
        return Node(
            "{}",
            (written,),
            kind.shape,
            kind.dtype,
            origin=self.origin,
            fake=fake,
            causes=causes,
            problem=problem,
        )


class Recorder(TorchDispatchMode):
    """Hands the builder each operator that a decomposition calls."""

    def __init__(self, builder: Builder, bound: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.builder = builder
        self.slots = {id(each.fake): each for each in tree_leaves(bound) if isinstance(each, Slot)}
        self.kept: list[Slot] = []  # So that no id is used twice.

    def slot_of(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self.slots:
            data = getattr(value, "constant", value)
            if data is None:
                raise Unsupported(_LACKING)
            fake = torch.empty(value.shape, dtype=value.dtype)
            return Slot(fake, self.builder.variables.constant(data, fake, self.builder.origin))
        return self.slots[id(value)]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not any("Tensor" in str(result.type) for result in func._schema.returns):
            return func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in ("squeeze_", "unsqueeze_", "transpose_", "t_"):
            raise Unsupported(_LACKING)  # The caller would go on with the old shape.
        result = self.builder.apply(func, *tree_map(self.slot_of, (args, kwargs or {})))
        for slot in tree_leaves(result):
            if isinstance(slot, Slot):
                self.kept.append(slot)
                self.slots[id(slot.fake)] = slot
        return tree_map_only(Slot, lambda slot: slot.fake, result)
