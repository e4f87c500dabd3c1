"""Functions of the language that an imported model may need. It gets those that it calls.

Each that reads `rows` is a function of its own, because the compiler trusts such a function to
leave out the copies that fill a short micro-batch.
"""

import re

_HELPERS = {
    "statistics": """\
# The mean and the variance along the axes, and their count of elements.
fn statistics(x, axes) {
  centre = mean(x, axes, keep=true)
  return centre, mean((x - centre) ** 2, axes, keep=true), sum(ones(shape(x)), axes, keep=true)
}""",
    "statistics_of_rows": """\
# The mean and the variance along the axes, and their count of elements, over the real rows.
fn statistics_of_rows(x, axes) {
  real = expand(reshape(arange(batch) < rows, [batch] + [1] * (len(shape(x)) - 1)), shape(x))
  count = sum(cast(real, f32), axes, keep=true)
  centre = sum(where(real, x, 0.0), axes, keep=true) / count
  return centre, sum(where(real, (x - centre) ** 2, 0.0), axes, keep=true) / count, count
}""",
    "each_row": """\
# The sum of each row's elements.
fn each_row(x) {
  return sum(reshape(cast(x, f32), [batch, -1]), 1)
}""",
    "sum_of_rows": """\
# The sum of one number for each row, without the copies that fill a short micro-batch.
fn sum_of_rows(x) {
  return sum(where(arange(batch) < rows, x, 0.0))
}""",
    "real_rows": """\
fn real_rows() {
  return cast(rows, f32)
}""",
    "in_each_row": """\
# One number for the micro-batch, shared among the rows of the input x so that it may be short.
fn in_each_row(value, weight, x) {
  one = cast(each_row(x == x) >= 0, f32)
  return value * one, weight / rows * one
}""",
    "ratio": """\
# Values and weights whose weighted mean over a window is sum(above) / sum(below).
fn ratio(above, below, scale) {
  below = maximum(detach(below), 1e-12)
  return above / below, below * scale
}""",
    "product_in_32_bits": """\
fn product_in_32_bits(a, b) {
  overflows = cast(abs(cast(a, f32) * cast(b, f32)) >= 2.0 ** 31, i32)
  return a * b + check_index(overflows, 1)  # An error here: PyTorch's product needs 64 bits.
}""",
    "lstm_steps": """\
# `inputs` is what each step's input and the biases add to its gates: [time, batch, 4 * width].
fn lstm_steps(inputs, h, c, weight, projection) {
  n = shape(c)[1]
  states = []
  for t in 0..shape(inputs)[0] {
    gates = inputs[t] + matmul(h, transpose(weight))
    c = sigmoid(gates[:, n:2 * n]) * c + sigmoid(gates[:, :n]) * tanh(gates[:, 2 * n:3 * n])
    h = sigmoid(gates[:, 3 * n:]) * tanh(c)
    if projection != none {
      h = matmul(h, transpose(projection))
    }
    states = states + [h]
  }
  return stack(states), h, c
}""",
    "gru_steps": """\
# `inputs` is what each step's input adds to its gates: [time, batch, 3 * width].
fn gru_steps(inputs, h, weight, bias) {
  n = shape(h)[1]
  states = []
  for t in 0..shape(inputs)[0] {
    a = inputs[t]
    b = matmul(h, transpose(weight)) + bias
    new = tanh(a[:, 2 * n:] + sigmoid(a[:, :n] + b[:, :n]) * b[:, 2 * n:])
    h = new + sigmoid(a[:, n:2 * n] + b[:, n:2 * n]) * (h - new)
    states = states + [h]
  }
  return stack(states), h
}""",
    "rnn_steps": """\
# `inputs` is what each step's input and the biases add to its state: [time, batch, width].
fn rnn_steps(inputs, h, weight, rectifies) {
  states = []
  for t in 0..shape(inputs)[0] {
    h = inputs[t] + matmul(h, transpose(weight))
    if rectifies {
      h = relu(h)
    } else {
      h = tanh(h)
    }
    states = states + [h]
  }
  return stack(states), h
}""",
}


def helpers_for(text: str) -> list[str]:
    """A helper calls only those before it."""
    found: list[str] = []
    for name, helper in reversed(_HELPERS.items()):
        if re.search(rf"\b{name}\(", "".join([text, *found])):
            found.insert(0, helper)
    return found
