"""Recurrent layers, as loops.

PyTorch's decompositions would be written out step by step, and lose the dropout between layers.
"""

from collections.abc import Callable, Sequence

from ..expression import Expression, Named, Tensor, call
from .table import translates

# Takes one direction's input, first states and parameters, and gives a list: all its states along
# time, and then the last of each kind.
Direction = Callable[[Expression, list[Expression], Sequence[Tensor], bool], Expression]


def _item(value: Expression, index: int) -> Expression:
    return Expression("{}[{}]", (value, index))


def _projected(x: Expression, weight: Tensor, *biases: Tensor) -> Expression:
    product = call("matmul", x, call("transpose", weight))
    return Named("{}", (product + sum(biases[1:], biases[0]) if biases else product,), "inputs")


def _layers(
    direction: Direction,
    x: Expression,
    first: Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Expression]:
    sides = 2 if bidirectional else 1
    each = len(parameters) // (layers * sides)
    x = call("transpose", x, 0, 1) if batch_first else x
    results: list[Expression] = []
    for layer in range(layers):
        x = call("dropout", x, dropout) if layer and train and dropout else x
        for at in range(layer * sides, (layer + 1) * sides):
            inputs = call("flip", x, 0) if at % sides else x
            states = [_item(state, at) for state in first]
            own = parameters[at * each : (at + 1) * each]
            results.append(Named("{}", (direction(inputs, states, own, has_biases),), "layer"))
        x = _item(results[-sides], 0)
        if bidirectional:
            x = call("concat", [x, call("flip", _item(results[-1], 0), 0)], 2)
    last = [call("stack", [_item(one, 1 + i) for one in results]) for i in range(len(first))]
    return [call("transpose", x, 0, 1) if batch_first else x, *last]


def _lstm(x: Expression, states: list[Expression], own: Sequence[Tensor], bias: bool) -> Expression:
    biases = own[2:4] if bias else []
    projection = next(iter(own[2 + len(biases) :]), None)
    return call("lstm_steps", _projected(x, own[0], *biases), *states, own[1], projection)


def _gru(x: Expression, states: list[Expression], own: Sequence[Tensor], bias: bool) -> Expression:
    inputs = _projected(x, own[0], *own[2:3])
    return call("gru_steps", inputs, *states, own[1], own[3] if bias else 0)


def _rnn(rectifies: bool) -> Direction:
    return lambda x, states, own, bias: call(
        "rnn_steps", _projected(x, own[0], *own[2:]), *states, own[1], rectifies
    )


translates("lstm.input")(lambda x, first, *rest: _layers(_lstm, x, first, *rest))
translates("gru.input")(lambda x, first, *rest: _layers(_gru, x, [first], *rest))
translates("rnn_tanh.input")(lambda x, first, *rest: _layers(_rnn(False), x, [first], *rest))
translates("rnn_relu.input")(lambda x, first, *rest: _layers(_rnn(True), x, [first], *rest))
