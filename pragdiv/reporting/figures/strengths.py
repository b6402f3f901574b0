"""Accuracy against λ, α and the guide's weight."""

from collections.abc import Sequence

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import STRENGTHS, Curve, papers_curves
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.figures import canvas
from pragdiv.reporting.figures.canvas import Picture
from pragdiv.reporting.figures.styles import curve_styles, numbered_style


def strength_figures(findings: Findings) -> list[Picture]:
    with canvas.plotting():
        return [picture for key in STRENGTHS if (picture := _strength(findings, key))]


def lambda_by_split(family: Sequence[Findings], name: str) -> Picture | None:
    """The REG paper's Figure 2."""
    paths = {
        findings.section.title: rows
        for findings in family
        for curve in papers_curves(findings.curves)
        if (rows := _along(curve, "lambda"))
    }
    if len(paths) < 2:
        return None
    with canvas.plotting():
        axes, legend = canvas.new_axes(_title("lambda"), "accuracy"), {}
        for number, (title, rows) in enumerate(paths.items()):
            legend[title] = canvas.draw(axes, rows, rows, "lambda", "accuracy", numbered_style(number))
            best = max(rows, key=lambda row: row.mean("accuracy") or 0)
            axes.plot(*canvas.points([best], "lambda", "accuracy"), "kx", markersize=10, zorder=5)
        caption = f"Accuracy of ES against λ on each split. Crosses mark the highest. {canvas.BARS}"
        return canvas.finish(axes, legend, f"{name}-lambda-by-split", caption)


def _strength(findings: Findings, key: str) -> Picture | None:
    paths = {curve: rows for curve in findings.curves if (rows := _along(curve, key))}
    if not paths:
        return None
    axes, styles = canvas.new_axes(_title(key), "accuracy"), curve_styles(findings)
    legend = {
        curve.title: canvas.draw(axes, rows, rows, key, "accuracy", styles[curve])
        for curve, rows in paths.items()
    }
    for decoder, dash in (("beam", "-."), ("human", ":")):
        if (row := findings.section.baseline(decoder)) and row.mean("accuracy") is not None:
            legend[row.title] = canvas.level(axes, row, "accuracy", dash)
    caption = f"Accuracy against {names.SYMBOLS[key]}. Bars and bands are 95% intervals."
    return canvas.finish(axes, legend, f"{findings.section.slug}-accuracy-{key.replace('_', '-')}", caption)


def _along(curve: Curve, key: str) -> list[Row]:
    return [row for row in curve.rows if row.mean("accuracy") is not None] if curve.parameter == key else []


def _title(key: str) -> str:
    return f"{names.SYMBOLS[key]} ({'higher' if STRENGTHS[key] > 0 else 'lower'} is more pragmatic)"
