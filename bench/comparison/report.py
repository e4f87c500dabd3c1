"""The results, as they are stored in JSON, shown as tables."""

from statistics import geometric_mean
from typing import Any

from .architectures import ARCHITECTURES
from .peers import PEERS

Results = dict[str, Any]

OURS = {"fused": "ampc", "unfused": "ampc --no-fuse"}
TITLES = OURS | {name: peer.title for name, peer in PEERS.items()}


def title_of(contender: str) -> str:
    program, _, precision = contender.partition(" ")
    return TITLES.get(program, program) + (precision and f", {precision}")


def figure(value: float | None) -> str:
    """Three digits, and no exponent."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def contender_table(workloads: Results, cell: str) -> str:
    names = list(dict.fromkeys(name for w in workloads.values() for name in w["contenders"]))
    rows = [["Workload", *map(title_of, names)]]
    for title, workload in workloads.items():
        rows.append([title])
        for entry in map(workload["contenders"].get, names):
            figures = {k: figure(v) for k, v in (entry or {}).items() if isinstance(v, float)}
            rows[-1].append(cell.format(**figures) if entry else "-")
    return markdown(rows)


def ratio_table(results: Results) -> str:
    rows = [["Workload", "Fastest peer", "ampc is faster by", "In a round", "The ceilings allow"]]
    for name, workload in results["workloads"].items():
        if ratio := workload.get("ratio"):
            rows.append([name, TITLES[ratio["peer"]], figure(ratio["of_medians"])])
            rows[-1].append(f"{figure(ratio['min'])} to {figure(ratio['max'])}")
            rows[-1].append(f"{figure(ratio['allowed'])} ({figure(workload['ceiling_ms'])} ms)")
    return markdown(rows)


def architecture_table(architectures: Results, key: str) -> str:
    rows = [["Architecture", "Batch", "Ours", "Fastest peer", "ampc is faster by", "In a round"]]
    ratios = {name: each[key] for name, each in architectures.items() if key in each}
    for name, ratio in ratios.items():
        rows.append([ARCHITECTURES[name].title, str(architectures[name]["rows"])])
        rows[-1] += [title_of(ratio["ours"]), title_of(ratio["peer"]), figure(ratio["of_medians"])]
        rows[-1].append(f"{figure(ratio['min'])} to {figure(ratio['max'])}")
    mean = geometric_mean(ratio["of_medians"] for ratio in ratios.values())
    return markdown([*rows, ["Geometric mean", "", "", "", figure(mean), ""]])


def setting(results: Results) -> str:
    rounds = results["rounds"]
    return f"{results['machine']}; medians of {rounds} round{'s' * (rounds > 1)}"


def time_tables(workloads: Results) -> list[str]:
    return [
        "Milliseconds for a window: the median (the least to the most)",
        contender_table(workloads, "{median_ms} ({min_ms} to {max_ms})"),
        "Seconds from the start of the process to the end of its first window",
        contender_table(workloads, "{first_window_s}"),
    ]


def tables(results: Results) -> str:
    parts = [setting(results)]
    if architectures := results["architectures"]:
        parts += time_tables(architectures)
    for key, heading in (("ratio", "f32 against f32"), ("fastest_ratio", "Each side's fastest")):
        if any(key in each for each in architectures.values()):
            parts += [heading, architecture_table(architectures, key)]
    if results["workloads"]:
        parts.append(f"The small workloads: ampc in f16, peers in {results['peer_precision']}")
        parts += time_tables(results["workloads"])
    if ceilings := results["ceilings"]:
        rows = [["Ceiling in", "Product, GFLOP/s", "Copy, GB/s"]]
        rows += [
            [n, figure(c["gflops"]), figure(c["gbytes_per_second"])] for n, c in ceilings.items()
        ]
        parts.append(markdown(rows))
    if any("ratio" in workload for workload in results["workloads"].values()):
        parts.append(ratio_table(results))
    return "\n\n".join(parts)
