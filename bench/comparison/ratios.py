"""From each round's times to medians, and to ratios against the fastest peer."""

import statistics

from .peers import PEERS
from .report import Results


def add_medians(contenders: Results) -> None:
    for entry in contenders.values():
        times = entry["rounds_ms"]
        entry.update(median_ms=statistics.median(times), min_ms=min(times), max_ms=max(times))


def compare_fastest(contenders: Results, our_names: list[str], peers: list[str]) -> Results:
    ours, peer = (
        min(n, key=lambda name: contenders[name]["median_ms"]) for n in (our_names, peers)
    )
    pairs = zip(contenders[peer]["rounds_ms"], contenders[ours]["rounds_ms"], strict=True)
    ratios = [a / b for a, b in pairs]
    return {
        "ours": ours,
        "peer": peer,
        "of_medians": contenders[peer]["median_ms"] / contenders[ours]["median_ms"],
        "min": min(ratios),
        "max": max(ratios),
    }


def summarise(workload: Results, ceilings: Results) -> None:
    contenders = workload["contenders"]
    add_medians(contenders)
    peers = [name for name in contenders if name in PEERS]
    if not peers:
        return
    gflops, gbytes = (
        max(c[k] or 0 for c in ceilings.values()) for k in ("gflops", "gbytes_per_second")
    )
    workload["ceiling_ms"] = 1e-6 * (workload["flops"] / gflops + workload["bytes"] / gbytes)
    ratio = workload["ratio"] = compare_fastest(contenders, ["fused"], peers)
    ratio["allowed"] = contenders[ratio["peer"]]["median_ms"] / workload["ceiling_ms"]


def summarise_architecture(contenders: Results) -> Results:
    """A contender's name is that of its program, a space, and its precision."""
    add_medians(contenders)
    summary: Results = {"contenders": contenders}
    for key, ending in (("ratio", " f32"), ("fastest_ratio", "")):
        names = [name for name in contenders if name.endswith(ending)]
        ours = [name for name in names if name.startswith("ampc ")]
        if ours and (peers := [name for name in names if name not in ours]):
            summary[key] = compare_fastest(contenders, ours, peers)
    return summary
