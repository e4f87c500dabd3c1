#!/usr/bin/env python3
"""Holds the GPU code of ResNet-18, GPT-2 and Swin to limits that need no GPU to check.

The counts come from the plans for sm_80, and from a sample of each launch on the simulator, with
the registers that ptxas gives for an H100. Nothing is timed. With --quick it checks only sectors
and blocks, in windows of one micro-batch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
MULTIPROCESSORS = 132
GB, GIB = 1e9, 2**30

Kernel = dict[str, Any]


class Checker:
    def __init__(self, build: Path, work: Path) -> None:
        self.build, self.step = build, work / "step.bin"
        self.failed = False

    def run(self, program: str, *arguments: str | Path) -> str:
        done = subprocess.run([self.build / program, *arguments], capture_output=True, text=True)
        # A window that is skipped does less work, so its counts would flatter.
        if done.returncode or "skipped" in done.stderr:
            sys.exit(f"counters.py: {program} said: {done.stderr}")
        return done.stdout

    def compile(self, model: str, *defines: str) -> None:
        source = ROOT / "models" / f"{model}.ir"
        flags = [f"-D{define}" for define in defines]
        self.run("ampc", source, *flags, "--target", "sm_80", "-o", self.step)

    def inspect(self) -> dict[str, Any]:
        return dict(json.loads(self.run("ampc", "inspect", self.step, "--json"))["targets"]["cuda"])

    def profile(self, ptxas: str = "chip", sample: int = 16) -> list[Kernel]:
        simulator = ["--chip", "sm_90", "--sample", str(sample), "--ptxas", ptxas]
        bench = ["bench", str(self.step), "--device", "cuda", "--profile", "--json"]
        printed = self.run("gpusim", *simulator, self.build / "ampc", *bench)
        return list(json.loads(printed)["kernels"])

    def hold(self, what: str, figure: float, least: float = 0, most: float = float("inf")) -> None:
        passes = least <= figure <= most
        self.failed |= not passes
        limit = f"at least {least:g}" if least else f"at most {most:g}"
        print(f"{'ok' if passes else 'FAIL':6}{what}: {figure:.4g}, {limit}", flush=True)

    def hold_kernels(self, model: str, kernels: list[Kernel]) -> None:
        """Of the kernels that move over 1% of the bytes, prints the worst and all that fail."""
        moved: defaultdict[str, float] = defaultdict(float)
        for kernel in kernels:
            moved[kernel["name"]] += kernel["bytes"]
        own = [kernel for kernel in kernels if kernel["counters"]]
        large = [kernel for kernel in own if moved[kernel["name"]] > sum(moved.values()) / 100]
        for what, least, figure in (
            ("sectors used, %", 90, lambda kernel: 100 * kernel["counters"]["sector_use"]),
            (
                "blocks",
                MULTIPROCESSORS,
                lambda kernel: kernel["counters"]["blocks"] / kernel["calls"],
            ),
        ):
            for rank, kernel in enumerate(sorted(large, key=figure)):
                if rank == 0 or figure(kernel) < least:
                    place = f"{kernel['name']}, {kernel['shape']}, {kernel['location']}"
                    self.hold(f"{model}: {what} ({place})", figure(kernel), least=least)

    def hold_step(self, model: str) -> None:
        kernels = self.profile()
        self.hold_kernels(model, kernels)
        own = [kernel for kernel in kernels if kernel["counters"]]
        spills = {kernel["name"] for kernel in own if kernel["counters"]["spilled_bytes"]}
        self.hold(" ".join([f"{model}: kernels that spill", *sorted(spills)]), len(spills), most=0)


def count_instructions(kernels: list[Kernel], word: str, field: str) -> float:
    """Those of a window's kernels that have the word in that field."""
    chosen = [kernel for kernel in kernels if kernel["counters"] and word in kernel[field]]
    return float(sum(kernel["counters"]["instructions"] for kernel in chosen))


def check_resnet(checker: Checker) -> None:
    checker.compile("resnet18")
    plan = checker.inspect()
    checker.hold("resnet18: GB in a micro-batch", plan["bytes_moved"]["micro"] / GB, most=6.5)
    checker.hold("resnet18: GiB of memory", plan["memory_bytes"] / GIB, most=1.3)
    checker.hold_step("resnet18")


def check_gpt2(checker: Checker) -> None:
    checker.compile("gpt2")
    plan = checker.inspect()
    checker.hold("gpt2: GB in a micro-batch", plan["bytes_moved"]["micro"] / GB, most=4.5)
    checker.hold("gpt2: GiB of memory", plan["memory_bytes"] / GIB, most=2.51)
    checker.hold("gpt2: launches in a micro-batch", plan["launches"]["micro"], most=272)
    checker.hold_step("gpt2")

    profiles = []
    for drop in (0.1, 0):
        checker.compile("gpt2", "layers=1", "accumulate=1", f"drop={drop}")
        profiles.append(checker.profile(ptxas="off"))
    dropped, plain = (count_instructions(kernels, "attention", "name") for kernels in profiles)
    checker.hold("gpt2: attention's instructions with dropout, times", dropped / plain, most=1.7)
    loss = count_instructions(profiles[0], "1024 x 50264", "shape")
    checker.hold(
        "gpt2: instructions for each logit", loss / (1024 * 50257) or float("nan"), most=30
    )


def check_swin(checker: Checker) -> None:
    checker.compile("swin_simmim")
    checker.hold_step("swin_simmim")


def check_quickly(checker: Checker, model: str) -> None:
    checker.compile(model, "accumulate=1")
    checker.hold_kernels(model, checker.profile(ptxas="off", sample=4))


def main() -> int:
    checks = {"resnet18": check_resnet, "gpt2": check_gpt2, "swin_simmim": check_swin}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--only", choices=checks)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        checker = Checker(options.build, Path(work))
        for name in [options.only] if options.only else checks:
            if options.quick:
                check_quickly(checker, name)
            else:
                checks[name](checker)
    return checker.failed


if __name__ == "__main__":
    sys.exit(main())
