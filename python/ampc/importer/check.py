"""Compares ampc's f32 results on the example with PyTorch's. Each random draw gives its mean."""

import contextlib
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ..native import Error
from ..step import Step
from ..trainer import Trainer
from . import ConversionError
from .borrowing import borrowed, working_copy
from .culprit import first_difference
from .graph import Variable, nodes_under
from .modes import evaluating
from .program import Program, settings, spelling
from .randomness import Means
from .text import variable_name
from .tracing import COUNT, Batch, Job, without_checkpoints

LOSS_TOLERANCE = 1e-4
TENSOR_TOLERANCE = 2e-3
# Beyond those, a difference may be this many times PyTorch's own rounding. That is measured as the
# change of its results when the parameters move by 4 to 16 units in the last place.
ROUNDING_FACTOR = 4
# A scale changes no true gradient, but sets off a hook that clips one, however small the example's.
# A model that computes in f16 overflows with it.
LOSS_SCALES = [2.0**20, 1.0]
NUDGE = 2.0**-21
# Each seed is run both ways, since a ReLU that rounding tips over is tipped by only one of them.
NUDGES = [(seed, sign * size * NUDGE) for seed, size in enumerate([1, 4, 4]) for sign in (1, -1)]

# By kind and name. The kinds are "loss", "metric", "gradient" and "state".
Results = dict[tuple[str, str], torch.Tensor]


def _theirs(
    job: Job, example: Batch, trained: list[str], seed: int = 0, nudge: float = 0
) -> Results:
    model = job.model
    with borrowed(model), without_checkpoints(model), torch.compiler.set_stance("force_eager"):
        if nudge:
            generator = torch.Generator().manual_seed(seed)
            for parameter in model.parameters():
                noise = torch.randn(parameter.shape, generator=generator)
                parameter.data.copy_(parameter.data * (1 + nudge * noise))
        with borrowed(model), evaluating(model), torch.no_grad(), Means():
            results = {("loss", "evaluation"): job.run(example)["loss"]}
        with torch.enable_grad(), Means():
            named = job.run(example)
        loss = results["loss", "training"] = named.pop("loss")
        results |= {
            ("metric", spelling(k)): v for k, v in named.items() if k != COUNT and v.numel() == 1
        }
        parameters = [model.get_parameter(name) for name in trained]
        for scale in LOSS_SCALES:
            scaled = torch.autograd.grad(
                loss * scale, parameters, retain_graph=True, materialize_grads=True
            )
            gradients = [each.to_dense() / scale for each in scaled]
            if all(each.isfinite().all() for each in gradients):
                break
        results |= {("gradient", k): v for k, v in zip(trained, gradients, strict=True)}
        results |= {("state", name): working_copy(value) for name, value in model.named_buffers()}
    return {key: value.detach().float() for key, value in results.items()}


def _distance(one: torch.Tensor, other: torch.Tensor) -> float:
    """Equal infinities, as in a mask, and NaNs on both sides are no difference."""
    if math.isfinite(distance := float((one - other).norm())):
        return distance
    is_same = (one == other) | (one.isnan() & other.isnan())
    return float(torch.where(is_same, 0, one - other).double().norm().nan_to_num(math.inf))


def _size(tensor: torch.Tensor) -> float:
    size = float(tensor.norm())
    return size if math.isfinite(size) else float(tensor.nan_to_num(0, 0, 0).double().norm())


def _is_rounding(key: tuple[str, str], distance: float, theirs: Results, whole: float) -> bool:
    """Of what is 0, or nearly, in exact arithmetic. A gradient may be the rounding of the others,
    whose norm is `whole`. A running mean has the rounding of values that spread far wider."""
    kind, name = key
    if kind == "gradient":
        return max(distance, _size(theirs[key])) <= NUDGE * whole
    variance = theirs.get((kind, name.replace("running_mean", "running_var")))
    if not name.endswith("running_mean") or variance is None:
        return False
    return distance <= NUDGE * _size(variance.sqrt())


def _mismatches(
    job: Job, example: Batch, trained: list[str], ours: Results, theirs: Results
) -> dict[tuple[str, str], float]:
    """Each with its distance, relative to PyTorch's result."""
    distances = {}
    whole = math.hypot(*(_size(x) for (kind, _), x in theirs.items() if kind == "gradient"))
    for key, expected in theirs.items():
        # A state is judged by how far it moves. What ampc lacks stays where it starts.
        start = (
            working_copy(job.model.get_buffer(key[1])).float()
            if key[0] == "state"
            else torch.zeros(())
        )
        distance = _distance(ours.get(key, start), expected)
        tolerance = LOSS_TOLERANCE if key[0] == "loss" else TENSOR_TOLERANCE
        if _is_rounding(key, distance, theirs, whole):
            continue
        if distance > tolerance * _size(expected - start) + NUDGE * _size(expected):
            distances[key] = distance
    for seed, nudge in NUDGES:
        if distances:
            nudged = _theirs(job, example, trained, seed, nudge)
            distances = {
                key: distance
                for key, distance in distances.items()
                if distance > ROUNDING_FACTOR * _distance(nudged[key], theirs[key])
            }
    return {key: distance / (_size(theirs[key]) or 1) for key, distance in distances.items()}


class Check(contextlib.AbstractContextManager["Check"]):
    """Holds a compiled step whose update leaves the gradient in each parameter."""

    def __init__(
        self, job: Job, program: Program, example: Batch, weights: Mapping[str, Any], trainable: str
    ) -> None:
        self.job, self.program, self.example = job, program, example
        self.weights, self.trainable = weights, trainable
        self.trainer = self._compile(program)

    def __exit__(self, kind: Any, error: Any, trace: Any) -> None:
        self.trainer.close()
        if isinstance(error, Error):
            raise ConversionError(f"ampc cannot run this model on the example: {error}") from error

    def _compile(self, program: Program) -> Trainer:
        rest = settings({"precision": "f32", "lr": 1, "trainable": self.trainable})
        text = program.forward(with_means=True)[0]
        source = f"{text}\n\noptimizer (p, g, lr) {{ return g }}\n{rest}"
        step = Step(source, {name: self.weights[name] for name in program.variables})
        defines = {"batch": len(next(iter(self.example.values())))}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return Trainer(step, defines=defines, device="cpu", threads=torch.get_num_threads())
        except Error as error:
            raise ConversionError(f"ampc cannot compile this model: {error}") from error

    def _ours(self) -> Results:
        results: dict[tuple[str, str], Any] = {
            ("loss", "evaluation"): self.trainer.evaluate([self.example]).loss
        }
        report = self.trainer.train_window(self.example)
        results["loss", "training"] = report.loss
        results |= {("metric", name): value for name, value in report.metrics.items()}
        for name, _ in [*self.job.model.named_parameters(), *self.job.model.named_buffers()]:
            tensor = self.trainer.tensors.get(variable_name(name))
            if tensor and (tensor.kind == "state" or tensor.is_trained):
                value = self.trainer.read(tensor.name) if report.outcome == "applied" else math.nan
                results["state" if tensor.kind == "state" else "gradient", name] = value
        return {key: torch.as_tensor(value, dtype=torch.float32) for key, value in results.items()}

    def compare(self, trained: list[str]) -> None:
        """`trained` names the parameters whose gradients count."""
        theirs = _theirs(self.job, self.example, trained)
        for (kind, name), value in theirs.items():
            if (kind == "gradient" or name == "training") and not value.isfinite().all():
                raise ConversionError(
                    f"PyTorch's own {kind} ({name}) is not finite on the example; give real data"
                )
        ours = self._ours()
        mismatches = _mismatches(self.job, self.example, trained, ours, theirs)
        if not mismatches:
            return
        kind, name = key = min(mismatches, key=self._order())
        if kind == "loss":
            found = f"the loss in {name} is {float(ours[key]):.7g}, not {float(theirs[key]):.7g}. "
            found += self._forward_culprit(name == "training")
        elif kind == "state" and key not in ours:
            found = (
                f"forward updates {name}, in a layer that no result depends on; remove that "
                "layer, or put it in eval()"
            )
        else:
            found = f"the {kind} of {name} differs by {mismatches[key]:.2g} of its size"
            found += self._backward_culprit(name) if kind == "gradient" else ""
        raise ConversionError(f"the imported model differs from PyTorch's: {found}")

    def _order(self) -> Callable[[tuple[str, str]], Any]:
        """The loss, and then the parameters as the backward pass reaches them."""
        kinds = ["loss", "gradient", "state", "metric"]
        places = {
            operand.label: -node.serial
            for node in nodes_under([self.program.modes[0].graph.results["loss"]], {})
            for operand in tree_leaves(node.arguments)
            if isinstance(operand, Variable)
        }
        return lambda key: (
            kinds.index(key[0]),
            key[1] != "training",
            places.get(variable_name(key[1]), 1),
        )

    def _forward_culprit(self, training: bool) -> str:
        def measure(program: Program) -> Any:
            with self._compile(program) as trainer:
                run = (
                    trainer.train_window(self.example)
                    if training
                    else trainer.evaluate([self.example])
                )
                return run.metrics

        return first_difference(self.job, self.program, self.example, training, measure)

    def _backward_culprit(self, name: str) -> str:
        path = name.rpartition(".")[0]
        return (
            f". Going backward, the first module that differs is {path or 'the model'} "
            f"({type(self.job.model.get_submodule(path)).__name__}). torch.export does not keep "
            "the backward of an autograd.Function or a hook; write such a gradient with detach(), "
            "and clip with clip="
        )
