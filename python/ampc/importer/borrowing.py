"""Lets the importer run the user's model, and leaves no trace of that."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def working_copy(tensor: torch.Tensor) -> torch.Tensor:
    """On the CPU, and with reals in f32."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True)


def python_random_state() -> Any:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), rest


def _contents(container: Any) -> list[Any]:
    if isinstance(container, dict):
        return [each for item in container.items() for each in item]
    return list(container)


def _containers(model: torch.nn.Module) -> list[tuple[Any, list[Any]]]:
    """Each with its contents: the modules' attributes, and the dicts, lists and sets among them."""
    found: dict[int, tuple[Any, list[Any]]] = {}
    waiting: list[Any] = [vars(module) for module in model.modules()]
    while waiting:
        each = waiting.pop()
        if isinstance(each, dict | list | set) and id(each) not in found:
            found[id(each)] = each, _contents(each)
            waiting += found[id(each)][1]
    return list(found.values())


def _restore(container: Any, contents: list[Any]) -> None:
    """One that has not changed may be frozen."""
    if list(map(id, _contents(container))) == list(map(id, contents)):
        return
    container.clear()
    if isinstance(container, dict):
        container.update(zip(contents[::2], contents[1::2], strict=True))
    elif isinstance(container, list):
        container.extend(contents)
    else:
        container.update(contents)


@contextlib.contextmanager
def attributes_restored(model: torch.nn.Module) -> Iterator[None]:
    """Undoes all that a run sets up. A hook that outlived the flag which records it would be added
    again by the next run."""
    containers = _containers(model)
    try:
        yield
    finally:
        for container, contents in containers:
            _restore(container, contents)


@contextlib.contextmanager
def borrowed(model: torch.nn.Module) -> Iterator[None]:
    """Each tensor holds a working copy meanwhile. It stays the object that the optimizer knows."""
    tensors = [(tensor, tensor.data) for tensor in [*model.parameters(), *model.buffers()]]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        for tensor, data in tensors:
            tensor.data = working_copy(data)
        with attributes_restored(model), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for tensor, data in tensors:
            tensor.data = data
        random.setstate(python_state)
        np.random.set_state(numpy_state)
