"""How curves and points look. Marker and dash tell them apart, so that colour is never needed."""

from typing import Any

from pragdiv.reporting.analysis.curves import Curve, papers_curves
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section

Style = dict[str, Any]

# Okabe and Ito's colours. The lengths share no factor, so that combinations do not repeat.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B07A00", "#3D9BD1", "#555555")
MARKERS = ("o", "s", "^", "v", "P", "X", "<", ">", "p", "h", "d")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
BASELINE_MARKERS = {"greedy": ("D", "white", 5), "beam": ("D", "black", 5), "human": ("*", "black", 10)}
BACKGROUND: Style = {"color": "#cfcfcf", "linewidth": 0.7, "zorder": 1.8}
PAPERS = ("es", "rsa")


def numbered_style(number: int) -> Style:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[number % len(DASHES)],
    }


def curve_styles(findings: Findings) -> dict[Curve, Style]:
    """ES and RSA look the same in every report, and no two featured curves share a colour."""
    numbers = {curve: PAPERS.index(curve.decoder) for curve in papers_curves(findings.curves)}
    others = [curve for curve in dict.fromkeys(findings.featured + findings.curves) if curve not in numbers]
    numbers |= {curve: number for number, curve in enumerate(others, len(PAPERS))}
    return {
        curve: numbered_style(number) | ({"markerfacecolor": "white"} if curve.steered else {})
        for curve, number in numbers.items()
    }


def point_style(row: Row, section: Section, number: int) -> Style:
    is_baseline = row.decoder in BASELINE_MARKERS and row is section.baseline(row.decoder)
    other = MARKERS[number % len(MARKERS)], "#bbbbbb", 5
    marker, fill, size = BASELINE_MARKERS[row.decoder] if is_baseline else other
    return {"color": "black", "linestyle": "", "marker": marker, "markerfacecolor": fill, "markersize": size}
