"""The peers, each a worker process that stays warm, and is stopped while another is timed."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .job import Job, RealJob
from .ours import BENCH, Failure


def find_missing(packages: tuple[str, ...]) -> list[str]:
    return [name for name in ("numpy", *packages) if not find_spec(name)]


@dataclass(frozen=True)
class Peer:
    title: str
    module: str
    packages: tuple[str, ...]
    needs_gpu: bool = False

    def missing(self) -> list[str]:
        return find_missing(self.packages)


PEERS = {
    "eager": Peer("PyTorch eager", "torch_peer", ("torch",)),
    "compile": Peer("torch.compile", "torch_peer", ("torch",)),
    "graphs": Peer("torch.compile, graphs", "torch_peer", ("torch",), needs_gpu=True),
    "jax": Peer("JAX", "jax_peer", ("jax", "optax")),
}


class CannotRun(Exception):
    """The peer is installed without support for the device, or the CPU lacks its precision."""


def environment(cache: Path) -> dict[str, str]:
    return {
        "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0))),
        # glibc would hand large tensors back to the kernel, to be faulted in again in each window.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
        "MALLOC_TOP_PAD_": str(1 << 28),
        "TORCHINDUCTOR_CACHE_DIR": str(cache),
        # The contenders share one GPU.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(BENCH.parent / "python"), *sys.path[1:]]),
    }


class Worker:
    def __init__(self, module: str, name: str, job: Job | RealJob, cache: Path) -> None:
        self.job, self.has_request = job, False
        self.started = time.monotonic()
        # In a process group of its own, its helpers stop with it, and it is hung up on if we die.
        self.process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.{module}", name, json.dumps(asdict(job))],
            cwd=BENCH,
            env=environment(cache),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            preexec_fn=os.setpgrp,
        )

    def send(self, request: str) -> None:
        """Has it begin on what the next `ask` is to ask."""
        assert self.process.stdin
        self.has_request = True
        with suppress(BrokenPipeError, ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGCONT)
            self.process.stdin.write(f"{request}\n".encode())

    def ask(self, request: str) -> Any:
        assert self.process.stdout
        if not self.has_request:
            self.send(request)
        self.has_request = False
        if not (answer := self.process.stdout.readline()):
            raise Failure(f"its process ended with status {self.process.wait()}")
        os.killpg(self.process.pid, signal.SIGSTOP)
        return json.loads(answer)

    def start(self) -> dict[str, Any]:
        """Runs the first window, and says how long that took from the start of the process."""
        facts: dict[str, Any] | None = self.ask("start")
        if not facts:
            raise CannotRun(f"it cannot use {self.job.precision} on the device {self.job.device}")
        facts["import_s"] = facts.pop("imported_at") - self.started
        facts["first_window_s"] = facts.pop("trained_at") - self.started
        return facts

    def check(self, parameters: int, records: list[dict[str, Any]]) -> dict[str, float]:
        """Fails unless the peer trains as ampc does. Returns the relative differences."""
        theirs = self.ask("check")
        if theirs["parameters"] != parameters:
            raise Failure(f"it has {theirs['parameters']} parameters, and ampc has {parameters}")
        apart = {"loss": 0.0, "grad_norm": 0.0}
        for ours, window in zip(records, theirs["windows"], strict=True):
            # After an overflow in 16 bits, the peer is a step behind.
            overflowed = self.job.precision == "f16" and not math.isfinite(window["grad_norm"])
            for key in ["loss"] if overflowed else apart:
                apart[key] = max(abs(window[key] / ours[key] - 1), apart[key])
                if not apart[key] <= (0.005 if self.job.precision == "f32" else 0.05):
                    raise Failure(f"its {key} is {window[key]}, and ampc's is {ours[key]}")
            if overflowed:
                break
        # Adam takes whole steps by gradients that are mere rounding, so 16 bits go their own way.
        if self.job.precision == "f32":
            apart["update"] = theirs["update"]
            if not apart["update"] <= 0.05:
                raise Failure(f"its change of the weights is {apart['update']:.1%} from ampc's")
        return apart

    def close(self) -> None:
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
