"""Walks an exported program, and gives its graph without views, writes or nested graphs."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils._pytree import tree_leaves, tree_map_only

from . import ConversionError
from .builder import Builder, building
from .expression import Expression, call
from .graph import (
    Call,
    Graph,
    Node,
    Origin,
    Store,
    Variable,
    nodes_under,
    operands_of,
    parts_of,
)
from .memory import Slot
from .problems import report, user_line
from .text import spelled
from .variables import Variables

# The exported module holds the user's under this name.
ROOT = "model"


def _origin(node: torch.fx.Node) -> Origin:
    calls: list[Call] = []
    for key, (path, kind) in node.meta.get("nn_module_stack", {}).items():
        path = spelled(path.removeprefix(f"{ROOT}.")) if path.startswith(f"{ROOT}.") else ""
        # A module that is called from outside its owner has no scope of its own there.
        if path and (not calls or path.startswith(f"{calls[-1].path}.")):
            calls.append(Call(key, path, str(kind).rpartition(".")[2]))
    return Origin(tuple(calls), user_line(node.meta.get("stack_trace") or ""))


class _Walk:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.problems: list[Node] = []

    def run(self, module: Any, arguments: Sequence[Any]) -> Any:
        values: dict[torch.fx.Node, Any] = {}
        remaining = iter(arguments)
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = getattr(module, node.target)
            elif node.target is operator.getitem:
                values[node] = args[0][args[1]]
            else:
                self.builder.origin = _origin(node)
                values[node] = self._call(node, _plain(args), _plain(kwargs))
        return None

    def _call(self, node: torch.fx.Node, args: Any, kwargs: Any) -> Any:
        builder, fake, name = self.builder, node.meta.get("val"), str(node.target)
        if name == "wrap_with_set_grad_enabled":
            before, builder.grad_enabled = builder.grad_enabled, args[0]
            results = self.run(args[1], args[2:])
            builder.grad_enabled = before
            return results
        if node.target is torch._C._set_grad_enabled:
            builder.grad_enabled = args[0]
        elif isinstance(node.target, torch._ops.OpOverload):
            has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(fake))
            if has_tensors or node.target._schema.is_mutable:
                return builder.apply(node.target, args, kwargs, fake)
        elif any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(fake)):
            self._refuse(f"{name}: ampc has no control flow at run time; use torch.where")
            return tree_map_only(torch.Tensor, self._stand_in, fake)
        return fake

    def _stand_in(self, fake: Any) -> Slot:
        return Slot(fake, self.builder.node(call("lacking"), fake, []))

    def _refuse(self, problem: str) -> None:
        self.problems.append(Node("", origin=self.builder.origin, problem=problem))


def _plain(value: Any) -> Any:
    """Without fx's immutable containers."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _first_slots(
    program: ExportedProgram, example: Mapping[str, torch.Tensor], variables: Variables
) -> list[Slot]:
    held = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    inputs = iter(example.items())
    tied: dict[int, Slot] = {}
    slots = []
    for spec, placeholder in zip(program.graph_signature.input_specs, placeholders, strict=True):
        fake = placeholder.meta["val"]
        if spec.kind == InputKind.USER_INPUT:
            slots.append(Slot(fake, variables.input(*next(inputs), fake)))
            continue
        data: Any = held[str(spec.target)]
        if not torch.is_tensor(data):
            raise ConversionError(
                f"the model gives an operator a {type(data).__name__}, which a step cannot hold; "
                "leave that argument out"
            )
        if id(data) not in tied:
            users = list(placeholder.users)
            origin = _origin(users[0]) if users else Origin()
            tied[id(data)] = Slot(
                fake, variables.held(data, fake) or variables.constant(data, fake, origin)
            )
        slots.append(tied[id(data)])
    return slots


def _last_readers(roots: list[Node]) -> dict[Node, Node]:
    """Of each variable. A copy of one is written as the variable itself, so its readers count."""
    sources: dict[Expression, Node] = {}
    readers: dict[Node, Node] = {}
    for node in nodes_under(roots, {}):
        if isinstance(node, Variable):
            sources[node] = node
        elif (definition := next(parts_of(node.operands), node)) in sources:
            sources[node] = sources[definition]
        else:
            readers |= {sources[each]: node for each in operands_of(node) if each in sources}
    return readers


def _stores(firsts: Mapping[Slot, Node], results: list[Node], walk: _Walk) -> list[Store]:
    """Each comes straight after its value, or after the last read of the old one."""
    changed = {
        first: slot.node
        for slot, first in firsts.items()
        if slot.node is not first and getattr(first, "role", "") != "input"
    }
    readers = _last_readers([*results, *changed.values()])
    stores = []
    for first, new in changed.items():
        last = max(new, readers.get(first, new), key=lambda node: node.serial)
        scope = first.label.rpartition(".")[0]
        origin = last.origin
        if scope and scope != origin.path:
            outer = (each for each in origin.calls if scope.startswith(f"{each.path}."))
            origin = Origin((*outer, Call(scope, scope, "Update")))
        if "state" in first.causes:
            stores.append(
                Store(
                    "{} <- {}",
                    (first, new),
                    origin=origin,
                    label=first.label,
                    serial=last.serial,
                )
            )
        else:
            problem = f"forward changes {first.label}; make it a buffer, or leave it as it is"
            walk.problems.append(Node("", origin=new.origin, problem=problem))
    return stores


def flatten(
    program: ExportedProgram,
    example: Mapping[str, torch.Tensor],
    names: Sequence[str],
    builder: Builder,
    problems: Sequence[Node] = (),
) -> Graph:
    """`names` are those of the program's results, and `problems` those that tracing met."""
    slots = _first_slots(program, example, builder.variables)
    firsts = {slot: slot.node for slot in slots}
    inputs = [n for n in firsts.values() if isinstance(n, Variable) and n.role == "input"]
    walk = _Walk(builder)
    with building(inputs[0].fake.fake_mode):
        results = builder.read(list(walk.run(program.graph_module, slots)))
    stores = _stores(firsts, results, walk)
    report([*problems, *walk.problems, *nodes_under([*results, *stores], {})])
    is_free = isinstance(inputs[0].fake.shape[0], torch.SymInt) if inputs[0].shape else False
    named = dict(zip(names, results, strict=True))
    return Graph(inputs, named, stores, builder.means, builder.masks, is_free)
