"""ampc's side: it is run as a user runs it, through its command."""

import json
import random
import subprocess
import time
from array import array
from math import prod
from pathlib import Path
from typing import Any

from .job import CHECKED_WINDOWS, Job
from .workloads import MICRO_BATCHES, UPDATE_BYTES_PER_PARAMETER, Workload

BENCH = Path(__file__).resolve().parent.parent


class Failure(Exception):
    """A contender could not run, or did other work than ampc's."""


def write_safetensors(path: Path, tensors: dict[str, tuple[str, list[int], bytes]]) -> None:
    header, start = {}, 0
    for name, (kind, shape, data) in tensors.items():
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, start + len(data)]}
        start += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    contents = b"".join(data for _, _, data in tensors.values())
    path.write_bytes(len(text).to_bytes(8, "little") + text + contents)


def random_input(kind: str, count: int, classes: int, source: random.Random) -> bytes:
    if kind == "u8":
        return source.randbytes(count)
    if kind == "i32":
        return array("i", source.choices(range(classes), k=count)).tobytes()
    return array("f", (source.random() for _ in range(count))).tobytes()


class Ours:
    def __init__(self, ampc: Path, workload: Workload, device: str, folder: Path) -> None:
        self.ampc, self.workload, self.device, self.folder = ampc, workload, device, folder
        self.program = [str(BENCH / workload.source)]
        self.program += [f"-D{name}={value}" for name, value in workload.defines.items()]
        self.plan = json.loads(self.run("inspect", "--json", "--target", device))
        self.shapes = {tensor["name"]: tensor["shape"] for tensor in self.plan["tensors"]}
        self.data = folder / "data.safetensors"
        self.write_data()

    def run(self, command: str, *words: object) -> str:
        line = [str(word) for word in (self.ampc, command, *self.program, *words)]
        done = subprocess.run(line, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{' '.join(line)}\n{done.stderr}")
        return done.stdout

    def write_data(self) -> None:
        weights = [shape for shape in self.shapes.values() if len(shape) == 2]
        classes = self.shapes.get("wte.weight", weights[-1])[0]
        source, tensors = random.Random(0), {}
        for tensor in self.plan["tensors"]:
            if tensor["kind"] == "input":
                shape = [MICRO_BATCHES * tensor["shape"][0], *tensor["shape"][1:]]
                data = random_input(tensor["type"], prod(shape), classes, source)
                tensors[tensor["name"]] = (tensor["type"].upper(), shape, data)
        write_safetensors(self.data, tensors)

    def train(self, windows: int, *words: object) -> None:
        usual = ("--device", self.device, "--data", self.data, "--no-shuffle")
        self.run("train", *usual, "--windows", windows, *words)

    def seconds_to_first_window(self, *words: str) -> float:
        start = time.perf_counter()
        self.train(1, *words)
        return time.perf_counter() - start

    def make_job(self, precision: str) -> tuple[Job, list[dict[str, Any]]]:
        """Also returns the log of the windows that a peer must repeat, in f32."""
        initial, trained, log = (self.folder / name for name in ("initial", "trained", "log"))
        self.train(1, "-Dprecision=f32", "-Dlr=0", "--export", initial)
        start = ("-Dprecision=f32", "--weights", initial)
        self.train(CHECKED_WINDOWS, *start, "--export", trained, "--log", log)
        records = [json.loads(line) for line in log.read_text().splitlines()]
        job = Job(
            model=self.workload.model,
            heads=self.workload.heads,
            batch=self.plan["batch"],
            accumulate=self.plan["accumulate"],
            lr=records[0]["lr"],
            device=self.device,
            precision=precision,
            data=str(self.data),
            initial=str(initial),
            trained=str(trained),
        )
        return job, records

    def bench(self, *words: str) -> Any:
        return json.loads(self.run("bench", "--device", self.device, "--json", *words))

    def least_work(self) -> dict[str, int]:
        return {
            "flops": self.plan["accumulate"] * self.workload.micro_batch_flops(self.shapes),
            "bytes": UPDATE_BYTES_PER_PARAMETER * self.plan["trainable"],
        }
