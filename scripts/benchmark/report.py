"""Results as a table, as JSON and as a bar chart."""

import json
import os
import platform
from dataclasses import asdict
from html import escape
from pathlib import Path

import h5py

from benchmark.measure import Result
from harness import MIB

COLUMNS = "{:<18} {:>8} {:>8}  {:<10} {:>7} {:>7} {:>5} {:>10}{}  {}"
BASELINE_COLUMNS = " {:>9} {:>8}"


def heading(with_baseline: bool) -> str:
    baseline = BASELINE_COLUMNS.format("time/base", "MiB/base") if with_baseline else ""
    titles = ["case", "h5fs s", "other s", "against", "ratio", "target", "aim", "MiB/bound"]
    return COLUMNS.format(*titles, baseline, "met")


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return (
        f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores, "
        f"Linux {platform.release()}, h5py {h5py.__version__}"
    )


def row(result: Result) -> str:
    verdicts = result.verdicts()
    missed = [measure for measure, met in verdicts.items() if not met]
    verdict = f"NO: {', '.join(missed)}" if missed else ", ".join(verdicts) or "-"
    if result.size_ratio:
        verdict += f" (file size {result.size_ratio:.3f}x)"
    memory = (result.peak_memory, result.memory_bound)
    multiples = (result.time_to_baseline, result.memory_to_baseline)
    baseline = BASELINE_COLUMNS.format(*(f"{each:.2f}x" if each else "" for each in multiples))
    return COLUMNS.format(
        result.name,
        f"{result.seconds:.3f}",
        f"{result.their_seconds:.3f}" if result.their_seconds else "",
        result.against,
        f"{result.ratio:.2f}x" if result.ratio else "",
        f"{result.target:g}{'x' if result.ratio else ' s'}" if result.target else "",
        f"{result.aim:g}x" if result.aim else "",
        "/".join(str(size // MIB) for size in memory if size),
        baseline if result.baseline_runs else "",
        verdict,
    )


def as_json(results: list[Result], size: int) -> str:
    cases = [{**asdict(result), "met": result.verdicts()} for result in results]
    return json.dumps({"machine": machine(), "size_mib": size, "cases": cases}, indent=2) + "\n"


def as_chart(results: list[Result]) -> str:
    """An SVG with a bar for each case that was timed against h5py."""
    # A floor is measured without h5fs.
    ours = [each for each in results if not each.name.endswith(("-floor", "-files"))]
    bars = [(each.title, each.ratio) for each in ours if each.ratio and each.against == "h5py"]
    left, top, pitch = 310, 44, 24
    unit = 420 / max([1.0, *(ratio for _, ratio in bars)])
    bottom = top + pitch * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 790 {bottom + 32}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="24" font-weight="bold">Speed of h5fs as a multiple of h5py</text>',
    ]
    parity = left + unit
    for index, (title, ratio) in enumerate(bars):
        y, width = top + pitch * index, ratio * unit
        colour = "#2b6cb0" if ratio >= 1 else "#c05621"
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{left}" y="{y}" width="{width:.1f}" height="18" fill="{colour}"/>',
            f'<text x="{max(left + width, parity) + 6:.1f}" y="{y + 14}">{ratio:.1f}×</text>',
        ]
    parts += [
        f'<path d="M{parity:.1f} {top - 6}V{bottom}" stroke="black" stroke-dasharray="3"/>',
        f'<text x="{parity:.1f}" y="{bottom + 16}" text-anchor="middle">h5py</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
