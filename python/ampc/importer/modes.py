"""Finds whether a model evaluates otherwise than the library's layers do by themselves."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from .borrowing import borrowed
from .carrying import refusing_counters
from .tracing import Batch, Job, without_checkpoints


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


class _Calls(TorchFunctionMode):
    """Lists the calls of a run and where their tensors come from.

    Of a run in training it lists what the written source does in evaluation.
    """

    def __init__(self, job: Job, batch: Batch, training: bool) -> None:
        super().__init__()
        self.training = training
        self.calls: list[Any] = []
        self.numbers: Any = torch.utils.weak.WeakTensorKeyDictionary()
        self.counters = {
            id(x) for name, x in job.named_buffers() if name.endswith("batches_tracked")
        }
        for tensor in [*job.parameters(), *job.buffers(), *batch.values()]:
            self.numbers[tensor] = -len(self.numbers) - 1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is F.dropout and (self.training or not kwargs["training"]):
            self.numbers[result] = self.numbers.get(args[0])
            return result
        if func is F.batch_norm and self.training and args[1] is not None:
            kwargs = {**kwargs, "training": False}
        if func is F.scaled_dot_product_attention and self.training and "dropout_p" in kwargs:
            kwargs = {**kwargs, "dropout_p": 0.0}
        made = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        is_needless = func is torch.rand and result.dim() == 0 or id(result) in self.counters
        if (made or func is torch.Tensor.__setitem__) and not is_needless:
            self.calls.append((func, [self._key(leaf) for leaf in tree_leaves((args, kwargs))]))
            for position, tensor in enumerate(made):
                self.numbers[tensor] = (len(self.calls), position)
        return result

    def _key(self, leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return self.numbers.get(leaf, id(leaf))
        return leaf if isinstance(leaf, int | float) else repr(leaf)


def survey(job: Job, batch: Batch) -> tuple[bool, set[str]]:
    """Whether evaluation needs a graph of its own, and the modules that are checkpointed."""
    with borrowed(job.model), torch.no_grad(), without_checkpoints(job.model) as checkpointed:
        with refusing_counters(job, batch), _Calls(job, batch, True) as trained:
            job.run(batch)
        with evaluating(job.model), _Calls(job, batch, False) as evaluated:
            job.run(batch)
    return trained.calls != evaluated.calls, checkpointed
