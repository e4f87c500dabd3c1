"""Groups the values of a graph by the calls of modules that compute them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from .expression import Expression, Named
from .graph import (
    Call,
    Layer,
    Node,
    Replacements,
    Store,
    Variable,
    nodes_under,
    parts_of,
    reachable,
)


def _is_within(path: str, scope: str) -> bool:
    return not scope or path.startswith(scope + ".")


def _is_formula(expression: Expression) -> bool:
    """Whether it is arithmetic on sizes, which needs no name however often it is used."""
    return (
        not isinstance(expression, Node)
        and "(" not in expression.template
        and all(map(_is_formula, parts_of(expression.operands)))
    )


@dataclass(eq=False)
class Value:
    """What may get a name: an expression, or a variable as one frame declares it."""

    expression: Expression
    label: str
    needs: dict[Expression, Value] = field(default_factory=dict)
    uses: int = 0
    # The frames whose statements read it.
    readers: list[Frame] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """A run of values that one call of a module computes."""

    call: Call
    parent: Frame | None
    entries: list[Value | Frame] = field(default_factory=list)
    declared: dict[str, Value] = field(default_factory=dict)

    def lineage(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def values(self) -> Iterator[Value]:
        yield from self.declared.values()
        for entry in self.entries:
            yield from entry.values() if isinstance(entry, Frame) else [entry]


class Layout:
    """Puts each value of a graph in the frame of the call that computes it."""

    def __init__(self, roots: list[Node], replacements: Replacements) -> None:
        self.replacements = replacements
        self.root = self.frame = Frame(Call("", "", ""), None)
        self.values: dict[Expression, Value] = {}
        self.counts = Counter(
            self.resolve(part)
            for expression in reachable(roots, replacements)
            for part in parts_of(expression.operands)
        )
        statements = set(roots)
        for node in nodes_under(roots, replacements):
            if node in statements or (
                self.resolve(node) is node and not isinstance(node, Variable)
            ):
                self._enter(node)
                self._place(node, node.label)
        self._dissolve(self.root)
        self._note_readers(self.root)

    def resolve(self, expression: Expression) -> Expression:
        """Looks through nodes that only pass another on."""
        while True:
            expression = self.replacements.get(expression, expression)
            if type(expression) is not Node:
                return expression
            definition = next(parts_of(expression.operands))
            if not isinstance(self.replacements.get(definition, definition), Node):
                return expression
            expression = definition

    def _enter(self, node: Node) -> None:
        calls = node.origin.calls
        for part in parts_of(node.operands):
            if isinstance(part, Layer) or (isinstance(node, Store) and part is node.operands[0]):
                name = part.scope if isinstance(part, Layer) else node.label
                calls = tuple(each for each in calls if _is_within(name, each.path))
        frames = list(self.frame.lineage())[::-1]
        self.frame = self.root
        for depth, each in enumerate(calls, 1):
            if depth < len(frames) and frames[depth].call == each:
                self.frame = frames[depth]
            else:
                frames = []
                child = Frame(each, self.frame)
                self.frame.entries.append(child)
                self.frame = child

    def _place(self, expression: Expression, label: str) -> Value:
        value = Value(expression, label)
        self._gather(expression, value)
        self.frame.entries.append(value)
        self.values[expression] = value
        return value

    def _gather(self, expression: Expression, reader: Value) -> None:
        for part in map(self.resolve, parts_of(expression.operands)):
            if isinstance(part, Variable):
                value = self._declare(part)
            elif part in self.values:
                value = self.values[part]
            elif isinstance(part, Named):
                value = self._place(part, part.label)
            elif self.counts[part] > 1 and not _is_formula(part):
                value = self._place(part, "part")
            else:
                self._gather(part, reader)
                continue
            reader.needs[part] = value
            value.uses += 1

    def _declare(self, variable: Variable) -> Value:
        """In the nearest frame whose scope holds it. Declaring it again elsewhere shares it."""
        name = "" if variable.role == "input" else variable.label
        frame = next(each for each in self.frame.lineage() if _is_within(name, each.call.path))
        return frame.declared.setdefault(variable.label, Value(variable, variable.label))

    def _dissolve(self, frame: Frame) -> None:
        """A module of one operation, such as nn.ReLU, needs no function."""
        for i, entry in enumerate(frame.entries):
            if isinstance(entry, Frame):
                self._dissolve(entry)
                only = entry.entries[0]
                if len(entry.entries) == 1 and isinstance(only, Value) and not entry.declared:
                    frame.entries[i] = only

    def _note_readers(self, frame: Frame) -> None:
        for entry in frame.entries:
            if isinstance(entry, Frame):
                self._note_readers(entry)
            else:
                for value in entry.needs.values():
                    value.readers.append(frame)
