"""`from_torch`: export, flatten, find the window, check, write."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import torch

from ..step import Step
from . import ConversionError
from .borrowing import borrowed, working_copy
from .builder import Builder
from .carrying import refuse_memory
from .check import Check
from .flatten import flatten
from .graph import Graph
from .modes import evaluating, survey
from .optimizers import write_optimizer
from .program import Program, globs, read_mode, settings
from .text import RESERVED, is_name, show, variable_name
from .tracing import Batch, Job, LossFunction, export
from .variables import Variables, array_of

MeanOver = Literal["micro_batches"] | Callable[[dict[str, torch.Tensor]], Any] | None


def from_torch(
    model: torch.nn.Module,
    example: Batch,
    loss_fn: LossFunction,
    optimizer: torch.optim.Optimizer,
    *,
    precision: Literal["f16", "bf16", "f32"] = "f16",
    accumulate: int = 1,
    clip: float | None = None,
    scheduler: Any = None,
    schedule_steps: int | None = None,
    mean_over: MeanOver = None,
    check: bool = True,
) -> Step:
    """Writes a model, its loss and its optimizer as a training step, and changes none of them.

    `example` is a micro-batch: tensors whose first axis is the batch. `loss_fn(model, batch)` gives
    the loss, or a dict with "loss", scalar metrics and larger outputs. `clip` limits the gradient's
    2-norm. `check` compares the f32 loss and gradients on the example with PyTorch's.
    The step allows TF32 on a GPU if PyTorch's matmuls do at the time of this call.

    A window of `accumulate` micro-batches gives the gradient of one batch of all their rows. Where
    that cannot be proved, `mean_over` says how to weigh each micro-batch's loss: "micro_batches"
    for equally, or a function of the batch that gives its weight, such as its count of tokens.
    """
    _validate(precision, accumulate, clip, mean_over)
    _validate_tensors(model, example, optimizer)
    job = Job(model, loss_fn, mean_over if callable(mean_over) else None)
    with borrowed(model), torch.compiler.set_stance("force_eager"):
        program, sample, checkpointed = _trace(job, example, mean_over == "micro_batches")
        if accumulate > 1 and program.modes[0].doubt:
            raise _unproved(program.modes[0].doubt)
        variables = program.variables
        weights = {name: array_of(name, each.data) for name, each in variables.items()}
    names = {each.data: name for name, each in variables.items() if each.role == "param"}
    rule = write_optimizer(optimizer, scheduler, names, schedule_steps)
    frozen = set(names.values()) - set(rule.trained)
    trainable = globs(rule.trained, frozen) if frozen else '["*"]'

    if check:
        with torch.compiler.set_stance("force_eager"):
            refuse_memory(job, sample)
    must_prove = accumulate > 1 and mean_over is None
    if check or must_prove:
        with Check(job, program, sample, weights, trainable) as checking:
            if must_prove and checking.trainer.needs_full_rows:
                raise _unproved(checking.trainer.needs_full_rows)
            if check:
                held = {p for group in optimizer.param_groups for p in group["params"]}
                checking.compare(
                    [k for k, p in model.named_parameters() if p in held and p.requires_grad]
                )

    text, scopes = program.forward()
    values = {"precision": precision, "accumulate": accumulate, "lr": rule.lr}
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        values["allow_tf32"] = "true"
    if clip is not None:
        values["clip"] = f"by_norm({float(clip)!r})"
    if frozen:
        values["trainable"] = trainable
    if checkpointed & scopes:
        values["recompute"] = show(sorted(checkpointed & scopes)).text
    source = "\n\n".join([text, rule.text.strip(), settings(values)])
    own = [name for name, _ in [*model.named_parameters(), *model.named_buffers()]]
    respelled = {variable_name(name): name for name in own if variable_name(name) != name}
    return Step(source, weights | rule.weights, rule.state, rule.updates, respelled)


def _trace(job: Job, example: Batch, weighs_micro_batches: bool) -> tuple[Program, Batch, set[str]]:
    """The program, the batch that it was traced with, and the modules that are checkpointed."""
    rows = len(next(iter(example.values())))
    given = {name: working_copy(tensor).contiguous() for name, tensor in example.items()}
    # torch.export takes a size of 1 for a constant.
    sample = given if rows > 1 else {name: torch.cat([x, x]) for name, x in given.items()}
    differs, checkpointed = survey(job, sample)
    variables = Variables(job.model)
    graphs = [_graph(job, sample, Builder(variables, training=True), is_free=True)]
    if rows == 1 and not graphs[0].has_free_batch:
        sample = given
        graphs = [_graph(job, sample, Builder(variables, training=True), is_free=False)]
    if differs:
        with borrowed(job.model), evaluating(job.model):
            graphs.append(
                _graph(job, sample, Builder(variables, training=False), graphs[0].has_free_batch)
            )
    if "gradient" not in graphs[0].results["loss"].causes:
        raise ConversionError("the loss depends on no parameter of the model")
    traced_rows = len(next(iter(sample.values())))
    modes = [read_mode(graph, traced_rows, weighs_micro_batches) for graph in graphs]
    return Program(type(job.model).__name__, rows, modes), sample, checkpointed


def _graph(job: Job, sample: Batch, builder: Builder, is_free: bool) -> Graph:
    program = export(job, sample, is_free)
    try:
        return flatten(program, sample, job.names(), builder, job.user.branches.problems)
    except ConversionError:
        # Some operators work along the batch, and can be written for a fixed one alone.
        if not is_free:
            raise
    return _graph(job, sample, builder, is_free=False)


def _unproved(reason: str) -> ConversionError:
    return ConversionError(
        "ampc cannot prove that a window gives the gradient of one batch of all its rows: "
        f"{reason}. "
        'Pass accumulate=1; or mean_over="micro_batches" to average the losses of the '
        "micro-batches, as PyTorch's loss / accumulate does; or mean_over=lambda batch: COUNT to "
        "weigh each by a count"
    )


def _validate(precision: str, accumulate: int, clip: float | None, mean_over: MeanOver) -> None:
    if precision not in ("f16", "bf16", "f32"):
        raise ValueError(f'precision must be "f16", "bf16" or "f32", not {precision!r}')
    if not isinstance(accumulate, int) or isinstance(accumulate, bool) or accumulate < 1:
        raise ValueError(f"accumulate must be an integer of at least 1, not {accumulate!r}")
    if clip is not None and not (isinstance(clip, int | float) and 0 < clip < math.inf):
        raise ValueError(f"clip must be a number above 0 or None, not {clip!r}")
    if not (mean_over is None or mean_over == "micro_batches" or callable(mean_over)):
        raise ValueError(f'mean_over must be "micro_batches" or a function, not {mean_over!r}')


def _validate_tensors(
    model: torch.nn.Module, example: Batch, optimizer: torch.optim.Optimizer
) -> None:
    if not isinstance(example, Mapping) or not example:
        raise TypeError('the example must be a dict of tensors, such as {"image": x, "label": y}')
    for name, tensor in example.items():
        if not (isinstance(name, str) and is_name(name)):
            raise ValueError(
                f"{name!r} cannot name an input; use ASCII letters, digits and '_', and none of "
                f"{', '.join(sorted(RESERVED))}"
            )
        if not isinstance(tensor, torch.Tensor) or not tensor.dim() or not tensor.numel():
            raise TypeError(f"example[{name!r}] must be a tensor whose first axis is the batch")
    rows = {name: len(tensor) for name, tensor in example.items()}
    if len(set(rows.values())) > 1:
        raise ValueError(f"the first axis is the batch, but the example's differ: {rows}")
    for name, parameter in model.named_parameters():
        if parameter._post_accumulate_grad_hooks:
            raise ConversionError(f"{name} has a hook on its accumulated gradient; remove it")
    own = set(model.parameters())
    if any(p not in own for group in optimizer.param_groups for p in group["params"]):
        raise ValueError(
            "the optimizer holds a parameter that is not the model's; make it or its module an "
            "attribute of the model"
        )
