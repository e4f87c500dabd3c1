"""The results, as they are stored in JSON, shown as tables and as a chart."""

from html import escape
from typing import Any

from .peers import PEERS

Results = dict[str, Any]

OURS = {"fused": "ampc", "unfused": "ampc --no-fuse"}
TITLES = OURS | {name: peer.title for name, peer in PEERS.items()}
COLOURS = {
    "fused": "#0b62b8",
    "unfused": "#9cc3ea",
    "eager": "#f0b46c",
    "compile": "#d9762b",
    "graphs": "#8f4a14",
    "jax": "#5aa880",
}


def figure(value: float | None) -> str:
    """Three digits, and no exponent."""
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def contender_table(results: Results, cell: str) -> str:
    workloads = results["workloads"]
    names = [name for name in TITLES if any(name in w["contenders"] for w in workloads.values())]
    rows = [["Workload", *(TITLES[name] for name in names)]]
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


def setting(results: Results) -> str:
    return (
        f"{results['machine']}; ampc in f16, peers in {results['peer_precision']}; "
        f"medians of {results['rounds']} round{'s' * (results['rounds'] > 1)}"
    )


def tables(results: Results) -> str:
    parts = [
        setting(results),
        "Milliseconds for a window: the median (the least to the most)",
        contender_table(results, "{median_ms} ({min_ms} to {max_ms})"),
        "Seconds from the start of the process to the end of its first window",
        contender_table(results, "{first_window_s}"),
    ]
    if ceilings := results["ceilings"]:
        rows = [["Ceiling in", "Product, GFLOP/s", "Copy, GB/s"]]
        rows += [
            [n, figure(c["gflops"]), figure(c["gbytes_per_second"])] for n, c in ceilings.items()
        ]
        parts.append(markdown(rows))
    if any("ratio" in workload for workload in results["workloads"].values()):
        parts.append(ratio_table(results))
    return "\n\n".join(parts)


# The chart: for each workload, bars on a scale of its own.

WIDTH, NAME_LEFT, BAR_LEFT, BAR_WIDTH, ROW, GAP, TOP = 760, 20, 290, 390, 17, 18, 70


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" {style}/>'


def draw_workload(name: str, workload: Results, top: float) -> list[str]:
    contenders, ceiling = workload["contenders"], workload.get("ceiling_ms")
    scale = BAR_WIDTH / max(ceiling or 0, *(entry["max_ms"] for entry in contenders.values()))
    parts = [
        line(NAME_LEFT, top - GAP / 2, WIDTH - NAME_LEFT, top - GAP / 2, 'stroke="#e3e6ea"'),
        text(NAME_LEFT, top + 15, name, 'font-size="15" font-weight="bold"'),
    ]
    if ratio := workload.get("ratio"):
        style = f'font-size="14" font-weight="bold" fill="{COLOURS["fused"]}"'
        parts.append(text(NAME_LEFT, top + 36, f"{figure(ratio['of_medians'])}× as fast", style))
        parts.append(text(NAME_LEFT, top + 52, f"as {TITLES[ratio['peer']]}", 'fill="#59636e"'))
    for row, (contender, entry) in enumerate(contenders.items()):
        y = top + ROW * (row + 0.5)
        least, median, most = (
            BAR_LEFT + scale * entry[k + "_ms"] for k in ("min", "median", "max")
        )
        weight = 'font-weight="bold"' if contender == "fused" else ""
        parts += [
            text(BAR_LEFT - 8, y + 4, TITLES[contender], f'text-anchor="end" {weight}'),
            line(BAR_LEFT, y, median, y, f'stroke="{COLOURS[contender]}" stroke-width="{ROW - 4}"'),
            line(least, y, most, y, 'stroke="#1f2328"'),
            text(most + 6, y + 4, f"{figure(entry['median_ms'])} ms", weight),
        ]
    if ceiling:
        x, style = BAR_LEFT + scale * ceiling, 'stroke="#1f2328" stroke-dasharray="2 2"'
        parts.append(line(x, top - 3, x, top + ROW * len(contenders) + 3, style))
    return parts


def chart(results: Results) -> str:
    parts = [
        text(NAME_LEFT, 28, "Time for one training window", 'font-size="17" font-weight="bold"'),
        text(NAME_LEFT, 47, setting(results), 'fill="#59636e"'),
    ]
    top = TOP
    for name, workload in results["workloads"].items():
        parts += draw_workload(name, workload, top)
        top += ROW * max(len(workload["contenders"]), 3) + GAP
    key = (
        "Shorter is faster. Thin line: all rounds. Dashed line: the time at the machine's ceilings."
    )
    parts.append(text(NAME_LEFT, top + 4, key, 'fill="#59636e"'))
    size = f'width="{WIDTH}" height="{top + 20}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {top + 20}"'
            ' font-family="Helvetica, Arial, sans-serif" font-size="12" fill="#1f2328">',
            f'<rect {size} fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )
