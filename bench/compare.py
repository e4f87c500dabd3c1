#!/usr/bin/env python3
"""Times real architectures and this folder's workloads in ampc and its peers, by turns.

Run it with a Python that has the peers. It prints tables, and writes JSON and a chart. The exit
status is 1 if a contender failed, or did other work than ampc. docs/reference/performance.md has
the method.
"""

import argparse
import itertools
import json
import os
import re
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from comparison.architectures import ARCHITECTURES
from comparison.chart import chart
from comparison.job import RealJob
from comparison.ours import BENCH, Failure, Ours
from comparison.peers import PEERS, CannotRun, Worker, find_missing
from comparison.ratios import summarise, summarise_architecture
from comparison.report import OURS, Results, tables
from comparison.workloads import WORKLOADS

# The contenders of an architecture start alike, but for dropout's draws and the precision.
FIRST_LOSSES_APART = 0.02
PRECISIONS = ("f32", "f16", "bf16")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Comparison:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder, self.cache = args, folder, args.cache or folder / "cache"
        self.results: Results = {
            "device": args.device,
            "machine": describe_machine(args.device),
            "rounds": args.rounds,
            "peer_precision": args.peer_precision,
            "skipped": {},
            "failures": [],
            "ceilings": {},
            "workloads": {},
            "architectures": {},
        }
        for name in args.peers:
            if missing := PEERS[name].missing():
                self.skip(name, f"{sys.executable} lacks {', '.join(missing)}")

    def skip(self, what: str, reason: str) -> None:
        say(f"SKIP  {PEERS[what].title if what in PEERS else what}: {reason}")
        self.results["skipped"][what] = reason

    def fail(self, what: str, failure: Failure) -> None:
        say(f"FAIL  {what}: {failure}")
        self.results["failures"].append(f"{what}: {failure}")

    def raise_ceilings(self, library: str, rates: Results) -> None:
        """A shared machine is slow for seconds at a time, so each workload measures them anew."""
        best = self.results["ceilings"].setdefault(library, rates)
        for name, rate in rates.items():
            best[name] = max(best[name] or 0, rate or 0) or None

    def enter_peers(self, ours: Ours, contenders: Results, stack: ExitStack) -> dict[str, Worker]:
        names = [name for name in self.args.peers if name not in self.results["skipped"]]
        workers: dict[str, Worker] = {}
        if not names:
            return workers
        job, records = ours.make_job(self.args.peer_precision)
        self.raise_ceilings("ampc", ours.bench("--profile")["ceilings"])
        for name in names:
            worker = Worker(PEERS[name].module, name, job, self.cache)
            stack.callback(worker.close)
            try:
                entry = worker.start()
                entry["apart"] = worker.check(ours.plan["trainable"], records)
                self.raise_ceilings(PEERS[name].packages[0], worker.ask("ceilings"))
                worker.ask("warm_up")
                workers[name], contenders[name] = worker, entry | {"rounds_ms": []}
            except CannotRun as reason:
                self.skip(name, str(reason))
            except Failure as failure:
                self.fail(f"{PEERS[name].title} on {ours.workload.source}", failure)
        return workers

    def time_ours(self, ours: Ours, contenders: Results) -> None:
        timed = ours.bench()
        self.results["machine"] = describe_machine(timed["device"])
        for name in OURS:
            contenders[name]["rounds_ms"].append(timed[name]["ms_per_window"])
            for key in ("windows", "skipped"):
                contenders[name][key] = contenders[name].get(key, 0) + timed[name][key]

    def race(self, name: str) -> Results:
        ours = Ours(self.args.ampc, WORKLOADS[name], self.args.device, self.folder)
        contenders: Results = {
            "fused": {"first_window_s": ours.seconds_to_first_window(), "rounds_ms": []},
            "unfused": {
                "first_window_s": ours.seconds_to_first_window("--no-fuse"),
                "rounds_ms": [],
            },
        }
        with ExitStack() as stack:
            workers = self.enter_peers(ours, contenders, stack)
            order: list[str | None] = [None, *workers]
            for _ in range(self.args.rounds):
                for peer in order:
                    if peer:
                        contenders[peer]["rounds_ms"].append(workers[peer].ask("turn"))
                    else:
                        self.time_ours(ours, contenders)
                order = order[1:] + order[:1]
        if skipped := contenders["fused"]["skipped"]:
            say(f"note: ampc skipped {skipped} of {contenders['fused']['windows']} timed windows")
        return {
            "parameters": ours.plan["parameters"],
            **ours.least_work(),
            "contenders": contenders,
        }

    def launch(self, name: str, program: str, precision: str, stack: ExitStack) -> Worker:
        job = RealJob(name, self.args.device, precision, str(self.cache / name))
        worker = Worker("real_worker", program, job, self.cache)
        stack.callback(worker.close)
        worker.send("start")
        return worker

    def enter_architecture(self, name: str, stack: ExitStack) -> dict[str, tuple[Worker, Results]]:
        peers = [peer for peer in self.args.peers if PEERS[peer].module == "torch_peer"]
        programs, early = ["ampc", *peers], {}
        if self.args.device == "cuda":
            # The host has cores to spare, so the model is imported while the peers compile.
            programs, precision = [*peers, "ampc"], self.args.precisions[0]
            early[f"ampc {precision}"] = self.launch(name, "ampc", precision, stack)
        entered: dict[str, tuple[Worker, Results]] = {}
        for program, precision in itertools.product(programs, self.args.precisions):
            contender = f"{program} {precision}"
            if contender in self.results["skipped"]:
                continue
            worker = early.get(contender) or self.launch(name, program, precision, stack)
            try:
                entry = worker.start()
                first = next(iter(entered.values()), (worker, entry))[1]
                if not abs(entry["first_loss"] / first["first_loss"] - 1) <= FIRST_LOSSES_APART:
                    raise Failure(f"its loss is {entry['first_loss']}, not {first['first_loss']}")
                worker.ask("warm_up")
                entered[contender] = worker, entry | {"rounds_ms": []}
            except CannotRun as reason:
                self.skip(contender, str(reason))
            except Failure as failure:
                self.fail(f"{contender} on {name}", failure)
        return entered

    def profile(self, name: str, entered: dict[str, tuple[Worker, Results]]) -> None:
        for contender, (worker, entry) in entered.items():
            say(f"{contender} takes {min(entry['rounds_ms']):.4g} ms for a window of {name}")
            try:
                say(worker.ask("profile"))
            except Failure as failure:
                self.fail(f"the profile of {contender} on {name}", failure)

    def race_architecture(self, name: str) -> None:
        if missing := find_missing(("torch", *ARCHITECTURES[name].packages)):
            self.skip(name, f"{sys.executable} lacks {', '.join(missing)}")
            return
        with ExitStack() as stack:
            entered = self.enter_architecture(name, stack)
            order = list(entered.values())
            for _ in range(self.args.rounds):
                for worker, entry in order:
                    entry["rounds_ms"].append(worker.ask("turn"))
                order = order[1:] + order[:1]
            if self.args.profile:
                self.profile(name, entered)
        if contenders := {contender: entry for contender, (_, entry) in entered.items()}:
            rows = ARCHITECTURES[name].rows(self.args.device)
            self.results["architectures"][name] = summarise_architecture(contenders) | {
                "rows": rows
            }

    def run(self) -> Results:
        for name in self.args.workloads:
            say(f"timing {name}")
            try:
                if name in ARCHITECTURES:
                    self.race_architecture(name)
                else:
                    self.results["workloads"][name] = self.race(name)
            except Failure as failure:
                self.fail(name, failure)
        for workload in self.results["workloads"].values():
            summarise(workload, self.results["ceilings"])
        return self.results


def describe_machine(device: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(os.sched_getaffinity(0))
    return f"{model[1]}, {cores} cores" if model and device == "cpu" else device


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ampc", type=Path, default=BENCH.parent / "build/ampc", help="default: build/ampc")
    names = [*ARCHITECTURES, *WORKLOADS]
    add("--workloads", nargs="+", choices=names, help="default: all, but gpt2 only on cuda")
    add("--peers", nargs="*", choices=PEERS, help="default: all, but graphs only on cuda")
    add("--rounds", type=int, default=5, help="default: 5")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="of architectures")
    add("--peer-precision", choices=PRECISIONS, help="of the others; default: f32, f16 on cuda")
    add("--profile", action="store_true", help="also print where an architecture's time goes")
    add("--cache", type=Path, help="keep imported models and torch.compile's work here")
    add("-o", "--output", type=Path, default=Path("comparison"), help="gains .json and .svg")
    args = parser.parse_args()
    on_gpu = args.device == "cuda"

    def suitable(table: dict[str, Any]) -> list[str]:
        return [name for name, row in table.items() if on_gpu or not row.needs_gpu]

    args.workloads = args.workloads or [*ARCHITECTURES, *suitable(WORKLOADS)]
    args.peers = suitable(PEERS) if args.peers is None else list(dict.fromkeys(args.peers))
    args.peer_precision = args.peer_precision or ("f16" if on_gpu else "f32")
    args.ampc, args.cache = args.ampc.absolute(), args.cache and args.cache.absolute()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not args.ampc.is_file():
        parser.error(f"there is no {args.ampc}; run scripts/build, or give --ampc")
    if not os.access(args.output.parent, os.W_OK):
        parser.error(f"cannot write to {args.output.parent}")
    return args


def main() -> int:
    args = parse_arguments()
    # So that the workers are ended, and the files removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as folder:
        results = Comparison(args, Path(folder)).run()
    Path(f"{args.output}.json").write_text(json.dumps(results, indent=1) + "\n")
    if results["workloads"] or results["architectures"]:
        print(tables(results))
        Path(f"{args.output}.svg").write_text(chart(results))
        say(f"wrote {args.output}.json and {args.output}.svg")
    return 1 if results["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
