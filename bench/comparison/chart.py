"""The results as a chart: for each workload, bars on a scale of its own."""

from html import escape

from .architectures import ARCHITECTURES
from .report import Results, figure, setting, title_of

COLOURS = {
    "ampc": "#0b62b8",
    "fused": "#0b62b8",
    "unfused": "#9cc3ea",
    "eager": "#f0b46c",
    "compile": "#d9762b",
    "graphs": "#8f4a14",
    "jax": "#5aa880",
}
WIDTH, NAME_LEFT, BAR_LEFT, BAR_WIDTH, ROW, GAP, TOP = 800, 20, 330, 390, 17, 18, 70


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
        parts.append(text(NAME_LEFT, top + 52, f"as {title_of(ratio['peer'])}", 'fill="#59636e"'))
    for row, (contender, entry) in enumerate(contenders.items()):
        y = top + ROW * (row + 0.5)
        least, median, most = (
            BAR_LEFT + scale * entry[k + "_ms"] for k in ("min", "median", "max")
        )
        program = contender.partition(" ")[0]
        weight = 'font-weight="bold"' if program in ("ampc", "fused") else ""
        parts += [
            text(BAR_LEFT - 8, y + 4, title_of(contender), f'text-anchor="end" {weight}'),
            line(BAR_LEFT, y, median, y, f'stroke="{COLOURS[program]}" stroke-width="{ROW - 4}"'),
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
    real = {ARCHITECTURES[name].title: each for name, each in results["architectures"].items()}
    for name, workload in (real | results["workloads"]).items():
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
