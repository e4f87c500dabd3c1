"""What the workers' processes share: each line on standard input gets one line of JSON."""

# mypy: disable-error-code="import-not-found"

import json
import math
import os
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from .job import CHECKED_WINDOWS, Job, RealJob
from .workloads import MICRO_BATCHES

Tensors = dict[str, Any]

# A turn is the median of short stretches, as `ampc bench` gives it. A slow step gets fewer.
STRETCH_SECONDS = 0.05
MOST_STRETCHES, TURN_SECONDS = 11, 1.5
# Windows that may overflow while a loss scale finds its level.
MOST_WARM_UP_WINDOWS = 32
PRODUCT_SIZE = {"cpu": 2048, "cuda": 8192}
COPY_BYTES = 1 << 28


def read_safetensors(path: str) -> Tensors:
    types = {"F32": "<f4", "I32": "<i4", "U8": "u1"}
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        contents = np.fromfile(file, np.uint8)
    header.pop("__metadata__", None)
    return {
        name: contents[slice(*entry["data_offsets"])]
        .view(types[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in header.items()
    }


def is_state(name: str) -> bool:
    return ".running_" in name


def dense_layers(names: Tensors) -> list[str]:
    """In the order of their names, in which the dense workloads number them, and the head last."""
    layers = {name.rpartition(".")[0] for name in names}
    return sorted(layers, key=lambda layer: (layer == "head", layer))


def count_blocks(names: Tensors) -> int:
    return sum(name.endswith("qkv.weight") for name in names)


def split_windows(job: Job) -> list[list[Tensors]]:
    data = read_safetensors(job.data)
    batches = [
        {name: rows[i * job.batch : (i + 1) * job.batch] for name, rows in data.items()}
        for i in range(MICRO_BATCHES)
    ]
    return [batches[i : i + job.accumulate] for i in range(0, MICRO_BATCHES, job.accumulate)]


def least_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


class Stepper(ABC):
    """Trains a job from its first weights. It waits for the device only when it is told to."""

    version: str

    @abstractmethod
    def __init__(self, name: str, job: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def can_run(device: str, precision: str) -> bool: ...

    @abstractmethod
    def window(self, number: int) -> tuple[list[Any], Any]:
        """Returns each micro-batch's share of the loss, and the norm before clipping."""

    @abstractmethod
    def wait(self) -> None: ...


class Trainer(Stepper):
    """The peer of a small workload, which is checked against ampc and measures the ceilings."""

    @abstractmethod
    def parameters(self) -> Tensors:
        """As NumPy's arrays, in ampc's layouts."""

    @abstractmethod
    def products(self, size: int) -> list[Callable[[], object]]:
        """The library's ways to multiply two square matrices, and wait for that."""

    @abstractmethod
    def copy(self, size: int) -> Callable[[], object]:
        """Likewise for one pass that reads `size` bytes, and writes as many."""


class Server:
    def __init__(self, kind: type[Stepper], name: str, job: Job | RealJob) -> None:
        self.kind, self.name, self.job = kind, name, job
        self.done = 0
        self.stretch = 0

    def read_window(self) -> dict[str, float]:
        losses, norm = self.trainer.window(self.done)
        self.done += 1
        self.trainer.wait()
        return {"loss": sum(map(float, losses)), "grad_norm": float(norm)}

    def time_windows(self, count: int) -> float:
        start = time.perf_counter()
        for number in range(self.done, self.done + count):
            self.trainer.window(number)
        self.trainer.wait()
        self.done += count
        return time.perf_counter() - start

    def start(self) -> dict[str, Any] | None:
        """Gives nothing where it cannot run. All processes share the monotonic clock."""
        if not self.kind.can_run(self.job.device, self.job.precision):
            return None
        imported = time.monotonic()
        self.trainer = self.kind(self.name, self.job)
        self.first = self.read_window()
        facts = {"version": self.trainer.version, "first_loss": self.first["loss"]}
        return facts | {"imported_at": imported, "trained_at": time.monotonic()}

    def warm_up(self) -> None:
        window = self.first
        while not math.isfinite(window["grad_norm"]) and self.done < MOST_WARM_UP_WINDOWS:
            window = self.read_window()
        count = 1
        while (seconds := self.time_windows(count)) < STRETCH_SECONDS:
            count *= 2
        self.stretch = int(STRETCH_SECONDS * count / seconds) + 1

    def turn(self) -> float:
        """Milliseconds for a window."""
        times: list[float] = []
        while len(times) < MOST_STRETCHES and sum(times) < TURN_SECONDS:
            times.append(self.time_windows(self.stretch))
        return 1000 * statistics.median(times) / self.stretch


class PeerServer(Server):
    trainer: Trainer
    job: Job

    def check(self) -> dict[str, Any]:
        windows = [self.first] + [self.read_window() for _ in range(CHECKED_WINDOWS - 1)]
        initial, trained = read_safetensors(self.job.initial), read_safetensors(self.job.trained)
        parameters = self.trainer.parameters()

        def distance(tensors: Tensors) -> float:
            return math.hypot(*(np.linalg.norm(tensors[n] - trained[n]) for n in parameters))

        return {
            "windows": windows,
            "parameters": sum(tensor.size for tensor in parameters.values()),
            "update": distance(parameters) / distance(initial),
        }

    def ceilings(self) -> dict[str, float]:
        size = PRODUCT_SIZE[self.job.device]
        seconds = min(map(least_seconds, self.trainer.products(size)))
        return {
            "gflops": 2e-9 * size**3 / seconds,
            "gbytes_per_second": 2e-9 * COPY_BYTES / least_seconds(self.trainer.copy(COPY_BYTES)),
        }


def serve(make_server: Callable[[str, dict[str, Any]], Server]) -> None:
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    server = make_server(sys.argv[1], json.loads(sys.argv[2]))
    for request in sys.stdin:
        print(json.dumps(getattr(server, request.strip())()), file=answers, flush=True)
