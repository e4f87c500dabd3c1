"""Runs torch.export on a model with its loss, and notes what the exported graph would lose."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
import torch.utils.checkpoint
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.proxy import TracerBase
from torch.overrides import TorchFunctionMode

from . import ConversionError
from .borrowing import attributes_restored
from .branches import CONTROL_FLOW, Branches
from .graph import Node
from .problems import origin_of, refusal, users_frame
from .text import spelled

Batch = Mapping[str, torch.Tensor]
LossFunction = Callable[[Any, dict[str, torch.Tensor]], Any]
# Among the results, what the loss is a mean over, where the user says so.
COUNT = "ampc.count"


@dataclass
class _User:
    """Apart from the module, since torch.export restores that one's attributes."""

    loss_fn: LossFunction
    count: Any
    branches: Branches
    names: list[str] = field(default_factory=list)


class Job(torch.nn.Module):
    """A model with its loss. It gives the loss and the metrics, and keeps their names."""

    def __init__(self, model: torch.nn.Module, loss_fn: LossFunction, count: Any = None) -> None:
        super().__init__()
        self.model = model
        self.user = _User(loss_fn, count, Branches(model))

    def names(self) -> list[str]:
        return self.user.names

    def run(self, batch: Batch) -> dict[str, torch.Tensor]:
        """On a copy of the batch, which the model may write into."""
        results = self({name: tensor.clone() for name, tensor in batch.items()})
        return dict(zip(self.names(), results, strict=True))

    def forward(self, batch: Batch) -> list[torch.Tensor]:
        self.user.branches = Branches(self.model)
        with (
            _assignments_as_writes(self.model),
            _without_autocast(),
            _WithoutData() if torch.compiler.is_exporting() else contextlib.nullcontext(),
            self.user.branches,
        ):
            named = _checked(self.user.loss_fn(self.model, dict(batch)))
        if self.user.count:
            named[COUNT] = torch.ones(()) * self.user.count(dict(batch))
        self.user.names = list(named)
        return list(named.values())


@contextlib.contextmanager
def _assignments_as_writes(model: torch.nn.Module) -> Iterator[None]:
    """torch.export would forget `self.buffer = value`, but keeps a write into the buffer."""
    modules = model.modules() if torch.compiler.is_exporting() else ()
    buffers = [(each._buffers, *item) for each in modules for item in each._buffers.items()]
    yield
    for table, name, old in buffers:
        new = table.get(name)
        if old is not None and new is not None and new is not old and new.shape == old.shape:
            table[name] = old.copy_(new.detach())


class _WithoutData(TorchFunctionMode):
    """torch.export loses track of `x.data`. That is x.detach(), and setting it is a write."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            return func(*args, **(kwargs or {}))
        if func.__name__ == "__get__":
            return args[0].detach()
        if args[0].shape != args[1].shape:
            raise ConversionError("forward gives a tensor's .data another shape; keep shapes fixed")
        args[0].detach().copy_(args[1].detach())
        return None


@contextlib.contextmanager
def _without_autocast() -> Iterator[None]:
    """The step's `precision` takes its place."""
    with mock.patch.multiple(torch.autocast, __enter__=_nothing, __exit__=_nothing):
        yield


def _nothing(*_: object) -> None:
    pass


def _checked(result: Any) -> dict[str, torch.Tensor]:
    named = dict(result) if isinstance(result, Mapping) else {"loss": result}
    if "loss" not in named:
        raise ConversionError(f"loss_fn gave a dict without 'loss'; it has {list(named)}")
    for name, value in named.items():
        if not isinstance(value, torch.Tensor):
            raise ConversionError(
                f"loss_fn must give {name!r} as a tensor, not a {type(value).__name__}; leave out "
                "item(), and of a transformers model return output.loss"
            )
    if named["loss"].numel() != 1:
        shape = list(named["loss"].shape)
        raise ConversionError(
            f"the loss must be one number, but has the shape {shape}; take its mean"
        )
    return named


@contextlib.contextmanager
def without_checkpoints(model: torch.nn.Module) -> Iterator[set[str]]:
    """Makes torch.utils.checkpoint a plain call, and collects the modules that it is put around."""
    paths = {module: spelled(path) for path, module in model.named_modules()}
    found: set[str] = set()
    # For each checkpoint and module in progress, whether it is a checkpoint.
    active: list[bool] = []

    def enter(module: torch.nn.Module, _: Any) -> None:
        if active and active[-1] and module in paths:
            found.add(paths[module])
        active.append(False)

    def leave(*_: Any) -> None:
        active.pop()

    def reentrant(function: Any, preserve: bool, *args: Any) -> Any:
        active.append(True)
        result = function(*args)
        active.pop()
        return result

    def steps(*_: Any, **__: Any) -> Iterator[None]:
        active.append(True)
        yield
        active.pop()

    hooks, checkpoint = torch.nn.modules.module, torch.utils.checkpoint
    with (
        hooks.register_module_forward_pre_hook(enter),
        hooks.register_module_forward_hook(leave),
        mock.patch.object(checkpoint.CheckpointFunction, "apply", reentrant),
        mock.patch.object(checkpoint, "_checkpoint_without_reentrant_generator", steps),
    ):
        yield found


@contextlib.contextmanager
def _symbolic_len(job: Job) -> Iterator[None]:
    """Python's len() would fix the batch, so the user's code gets one that reads the shape."""
    functions = [job.user.loss_fn, job.user.count, *(each.forward for each in job.model.modules())]
    scopes = {id(f.__globals__): f.__globals__ for f in functions if hasattr(f, "__globals__")}
    lacking = [scope for scope in scopes.values() if "len" not in scope]
    for scope in lacking:
        scope["len"] = lambda x: x.shape[0] if isinstance(x, torch.Tensor) and x.dim() else len(x)
    try:
        yield
    finally:
        for scope in lacking:
            del scope["len"]


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """PyTorch's advice here is about its own options, and it prints the graph when it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def _export(job: Job, example: Batch, has_free_batch: bool) -> ExportedProgram:
    batch = Dim("batch")
    shapes = ({name: {0: batch} for name in example},) if has_free_batch else None
    with (
        _quiet(),
        torch.enable_grad(),
        attributes_restored(job.model),
        without_checkpoints(job),
        _symbolic_len(job),
    ):
        # It would keep only the frames of functions that are named forward.
        with mock.patch.object(TracerBase, "_filter_traceback_frames", staticmethod(users_frame)):
            return torch.export.export(job, (dict(example),), dynamic_shapes=shapes)


def export(job: Job, example: Batch, wants_free_batch: bool) -> ExportedProgram:
    """With a free batch if the model holds for every size, and otherwise with the example's."""
    if wants_free_batch:
        with contextlib.suppress(Exception):
            return _export(job, example, True)
    try:
        return _export(job, example, False)
    except ConversionError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        reason = CONTROL_FLOW if isinstance(error, GuardOnDataDependentSymNode) else reason
        origin = origin_of(job.model, list(traceback.walk_tb(error.__traceback__)))
        last = Node("", origin=origin, problem=f"torch.export cannot trace this: {reason}")
        raise refusal([*job.user.branches.problems, last]) from error
