"""Expressions of ampc's language, as the operators build them and the writer prints them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, eq=False)
class Expression:
    """A tree. The writer gives a name to each part that is used twice."""

    # Text with a `{}` for each operand, as "{} + {}" or "softmax({}, -1)".
    template: str
    operands: tuple[Operand, ...] = ()

    def __add__(self, other: Operand) -> Expression:
        return infix(self, "+", other)

    def __radd__(self, other: Operand) -> Expression:
        return infix(other, "+", self)

    def __sub__(self, other: Operand) -> Expression:
        return infix(self, "-", other)

    def __rsub__(self, other: Operand) -> Expression:
        return infix(other, "-", self)

    def __mul__(self, other: Operand) -> Expression:
        return infix(self, "*", other)

    def __rmul__(self, other: Operand) -> Expression:
        return infix(other, "*", self)

    def __truediv__(self, other: Operand) -> Expression:
        return infix(self, "/", other)

    def __rtruediv__(self, other: Operand) -> Expression:
        return infix(other, "/", self)

    def __floordiv__(self, other: Operand) -> Expression:
        return infix(self, "//", other)

    def __neg__(self) -> Expression:
        return Expression("-{}", (self,))


@dataclass(frozen=True, eq=False)
class Tensor(Expression):
    """A tensor of the exported graph: what an operator gets."""

    # A size that depends on the batch is an expression in `batch`.
    shape: tuple[Size, ...] = ()
    # As the language has it: "bool", "u8", "i32" or "f32".
    dtype: str = "f32"
    # Whether it depends on an input with rows.
    has_rows: bool = False


@dataclass(frozen=True, eq=False)
class Named(Expression):
    """A part that reads better on a line of its own, though it is used once."""

    label: str = "part"


Size: TypeAlias = int | Expression
Operand: TypeAlias = "Expression | bool | int | float | str | None | Sequence[Operand]"


class Unsupported(Exception):
    """Raised by an operator, with what to try. The importer adds the module and the user's line."""


class Refused(Unsupported):
    """The same, where PyTorch's decomposition is not to be tried, since it computes otherwise."""


def infix(left: Operand, symbol: str, right: Operand) -> Expression:
    """The writer adds what parentheses are needed."""
    return Expression(f"{{}} {symbol} {{}}", (left, right))


def call(function: str, *arguments: Operand, **keywords: Operand) -> Expression:
    holes = ["{}"] * len(arguments) + [f"{name}={{}}" for name in keywords]
    return Expression(f"{function}({', '.join(holes)})", (*arguments, *keywords.values()))
