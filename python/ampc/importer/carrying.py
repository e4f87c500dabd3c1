"""Refuses a model that carries something in Python from one forward to the next.

A step keeps only parameters and buffers, and every forward in it is the one that was traced.
"""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from . import ConversionError
from .borrowing import borrowed, python_random_state, working_copy
from .randomness import Means
from .tracing import Batch, Job, without_checkpoints

TOLERANCE = 1e-4
SAMPLED = 1024
UNUSUAL_SEED = 0x616D7063

# Some elements of each tensor that a module gives, by its path and how many it gave before.
Samples = dict[tuple[str, int], torch.Tensor]


def _numbers(model: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float) and value == value
    }


@contextlib.contextmanager
def refusing_counters(job: Job, batch: Batch) -> Iterator[None]:
    """Around one run of a borrowed model. A number that changes only the first time is a cache."""
    numbers, draws = _numbers(job.model), python_random_state()
    torch.default_generator.manual_seed(UNUSUAL_SEED)
    yield
    if python_random_state() != draws:
        raise ConversionError(
            "the model draws from Python's or NumPy's random numbers, which would be fixed at "
            "import; draw with torch.rand, or switch that part off"
        )
    if torch.initial_seed() != UNUSUAL_SEED:
        raise ConversionError(
            "the model calls torch.manual_seed, but a step would draw anew each time; keep fixed "
            "noise in a buffer"
        )
    once = _numbers(job.model)
    if once != numbers:
        job.run(batch)
        if moving := [name for name, x in _numbers(job.model).items() if once.get(name) != x]:
            raise ConversionError(
                f"each forward changes the Python number {moving[0]}, which would be fixed at "
                "import; keep it in a buffer"
            )


def _sample(job: Job, batch: Batch) -> Samples:
    places = {
        module: f"{path} ({type(module).__name__})" for path, module in job.model.named_modules()
    }
    places |= {job.model: "the model's forward", job: "loss_fn"}
    found: Samples = {}
    counts: Counter[str] = Counter()

    def note(module: torch.nn.Module, _: Any, result: Any) -> None:
        for leaf in tree_leaves(result):
            if (place := places.get(module)) and torch.is_tensor(leaf) and not leaf.is_sparse:
                found[place, counts[place]] = leaf.flatten()[:: leaf.numel() // SAMPLED | 1] * 1.0
                counts[place] += 1

    with torch.nn.modules.module.register_module_forward_hook(note):
        job.run(batch)
    return found


def _differ(one: torch.Tensor, other: torch.Tensor) -> bool:
    margin = TOLERANCE * float(one.nan_to_num(0, 0, 0).abs().median().nan_to_num())
    return one.shape != other.shape or not one.allclose(other, TOLERANCE, margin, equal_nan=True)


def _another(x: torch.Tensor) -> torch.Tensor:
    """An input that the model takes as well. A short micro-batch repeats its first row too."""
    repeated = x[:1].expand_as(x).contiguous()
    return x / 2 if x.is_floating_point() and x.equal(repeated) else repeated


def refuse_memory(job: Job, batch: Batch) -> None:
    """Runs a second forward as PyTorch would, and as a step would: with only the buffers kept."""
    earlier = {name: _another(x) for name, x in batch.items()}
    with torch.no_grad(), without_checkpoints(job.model):
        with borrowed(job.model), Means():
            job.run(earlier)
            kept = {name: working_copy(x) for name, x in job.model.named_buffers()}
            draws = torch.get_rng_state()
            theirs = _sample(job, batch)
        with borrowed(job.model), Means():
            for name, buffer in job.model.named_buffers():
                if name in kept and kept[name].shape == buffer.shape:
                    buffer.data = kept[name]
            torch.set_rng_state(draws)
            ours = _sample(job, batch)
    for key, sample in theirs.items():
        if key in ours and _differ(sample, ours[key]):
            raise ConversionError(
                f"what {key[0]} gives depends on the forward before, through something that Python "
                "holds, such as a hidden state, a list or a counter; keep that in a buffer of a "
                "fixed shape, or reset it in loss_fn"
            )
