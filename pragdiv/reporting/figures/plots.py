"""The report's figures: scores against likelihood, diversity and each decoder's strength."""

import re
from collections.abc import Sequence
from itertools import cycle, pairwise

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from more_itertools import chunked

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE, STRENGTHS, WIDEST_GAP, Curve, papers_curves
from pragdiv.reporting.analysis.dialogues import CURVES
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section, slug
from pragdiv.reporting.figures import canvas
from pragdiv.reporting.figures.canvas import Legend, Picture, Style
from pragdiv.storage.files import fingerprint

MOST_LABELS = 12
PANEL_COLUMNS, CURVES_A_PANEL = 3, 4
PANEL_WIDTH, PANEL_HEIGHT = 2.7, 2.3  # inches
COST_LINE = f"The upright line marks {HEADLINE_SHARE}% of beam's score."
GAP_LINE = f"A faint line spans more than {WIDEST_GAP}% of beam's score without a setting, and is a guess."
# Marker and dash tell curves apart, so that colour is never needed.
# Okabe and Ito's colours. The lengths share no factor, so that combinations do not repeat.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B07A00", "#3D9BD1", "#555555")
MARKERS = ("o", "s", "^", "v", "P", "X", "<", ">", "p", "h", "d")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
BASELINE_MARKERS = {"greedy": ("D", "white", 5), "beam": ("D", "black", 5), "human": ("*", "black", 10)}
BACKGROUND: Style = {"color": "#cfcfcf", "linewidth": 0.7, "zorder": 1.8}
AXIS_TITLES = {"accuracy": "Listener accuracy (%)", "chair_s": "Texts that name an absent object (CHAIRs, %)"}
AXIS_TITLES |= {"slot_error": "Slot error (%)", "surprisal": "Surprisal (nats per token)"}
AXIS_TITLES |= {"length": "Length (words)", "accuracy_without_memory": "Listener accuracy without memory (%)"}
AXIS_TITLES |= {"reused": "Words used before (%)", "people_accuracy": "People's accuracy (%)"}
PAPERS = ("es", "rsa")


@rc_context(canvas.SETTINGS)
def main_figures(findings: Findings) -> list[Picture]:
    section = findings.section
    scores, likelihood, diversity = section.scores, section.likelihood, section.diversity("ttr1")
    pairs = [(likelihood, "accuracy"), (likelihood, "slot_error"), ("chair_s", "accuracy")]
    pairs.append((diversity, "accuracy" if "accuracy" in scores else likelihood))
    pairs = [(x, y) for x, y in pairs if x in scores and y in scores]
    pictures = [_overview(findings, x, y) for x, y in pairs]
    if pairs and len(findings.featured) < len(findings.curves):
        pictures.append(_panels(findings, *pairs[0]))
    return pictures + _strengths(findings, "accuracy")


@rc_context(canvas.SETTINGS)
def further_figures(findings: Findings) -> list[Picture]:
    """Plot every other per-item score against likelihood, or else accuracy, or else the strengths."""
    section, usual = findings.section, (findings.section.likelihood, "accuracy")
    scores = [y for y in section.averaged if y not in usual and (section.varies(y) or y not in names.SCORES)]
    by_repetition = CURVES if "history" in section.context else ()
    scores = [y for y in scores if y in section.general_scores and y not in by_repetition]
    plotted = ["slot_error"] * (section.likelihood in section.scores)  # among the main figures
    if x := next((x for x in usual if x in section.scores), None):
        return [_overview(findings, x, y) for y in scores if y not in plotted]
    return [picture for y in scores for picture in _strengths(findings, y)]


@rc_context(canvas.SETTINGS)
def lambda_by_split(family: Sequence[Findings], name: str) -> list[Picture]:
    """Plot the accuracy of ES against λ on each split, as in the REG paper's Figure 2."""
    curves = [(split.section.title, curve) for split in family for curve in papers_curves(split.curves)]
    paths = {title: rows for title, curve in curves if (rows := _along(curve, "lambda", "accuracy"))}
    if len(paths) < 2:
        return []
    sections = [split.section for split in family]
    axes, legend = canvas.new_axes(_strength_title("lambda"), axis_title("accuracy", *sections)), {}
    for number, (title, rows) in enumerate(paths.items()):
        legend[title + rows[0].mark] = _draw_line(axes, rows, "lambda", "accuracy", numbered_style(number))
        best = max(rows, key=lambda row: row.mean("accuracy") or 0)
        axes.plot(*canvas.points([best], "lambda", "accuracy"), "kx", markersize=10, zorder=5)
    caption = f"Accuracy of ES against λ on each split. Crosses mark the highest. {canvas.BARS}"
    return [canvas.finish(axes, legend, f"{name}-lambda-by-split", caption)]


def _strengths(findings: Findings, y: str) -> list[Picture]:
    section, styles, pictures = findings.section, _curve_styles(findings), []
    for key in STRENGTHS:
        if not (paths := {curve: rows for curve in findings.curves if (rows := _along(curve, key, y))}):
            continue
        axes = canvas.new_axes(_strength_title(key), axis_title(y, section))
        legend = {c.legend: _draw_line(axes, rows, key, y, styles[c]) for c, rows in paths.items()}
        beams = dict.fromkeys(curve.start for curve in paths if curve.start)
        for row, dash in [*zip(beams, cycle(DASHES[3:])), (section.human, ":")]:
            if row and row.mean(y) is not None:
                legend[row.title] = canvas.level(axes, row, y, dash)
        caption = f"{names.score_title(y)} against {names.SYMBOLS[key]}. Bars and bands are 95% intervals."
        name = f"{section.slug}-{file_name(y)}-{key.replace('_', '-')}"
        pictures.append(canvas.finish(axes, legend, name, caption))
    return pictures


def _along(curve: Curve, key: str, y: str) -> list[Row]:
    return [row for row in curve.rows if row.mean(y) is not None] if curve.parameter == key else []


def axis_title(score: str, *sections: Section) -> str:
    """Return a title that puts any doubt in words, since a paper takes the figure without its notes."""
    title = AXIS_TITLES.get(score) or (sections[0].score_name if sections else names.score_title)(score)
    mark = names.FLAGS["listener_near_chance"][0]
    doubted = any(mark in section.score_title(score) for section in sections)
    return f"{title}; listener near chance" if doubted else title


def _strength_title(key: str) -> str:
    return f"{names.SYMBOLS[key]} ({'higher' if STRENGTHS[key] > 0 else 'lower'} is more pragmatic)"


def file_name(score: str) -> str:
    return score if re.fullmatch(r"[a-z0-9_]{1,60}", score) else f"{slug(score)}-{fingerprint(score)[:6]}"


def _overview(findings: Findings, x: str, y: str) -> Picture:
    axes, featured = canvas.new_axes(axis_title(x), axis_title(y, findings.section)), findings.featured
    rest = [curve for curve in findings.curves if curve not in featured]
    legend = _draw_curves(axes, findings, featured, x, y, x_bars=not rest)
    for curve in rest:
        axes.plot(*canvas.points(curve.path(x, y), x, y), **BACKGROUND)
    legend |= {"Other curves": Line2D([], [], **BACKGROUND)} if rest else {}
    legend |= _draw_points(axes, findings, x, y)
    caption = f"{findings.section.score_name(y)} against {names.score_title(x)}. {canvas.BARS}"
    caption += f" {COST_LINE}" if _draw_cost(axes, findings, x) else ""
    caption += _gap_note(featured, x, y)
    if rest:
        caption += " ES, RSA and the leading other decoders are in colour."
    else:
        _label_settings(axes, findings, x, y)
    return canvas.finish(axes, legend, f"{findings.section.slug}-{file_name(y)}-{x}", caption)


def _panels(findings: Findings, x: str, y: str) -> Picture:
    """Plot every curve, a few at a time on the same scales."""
    families = names.grouped(findings.curves, lambda curve: curve.decoder if curve.pragmatic else None)
    panels = [panel for family in families for panel in chunked(family, CURVES_A_PANEL)]
    rows, papers = -(-len(panels) // PANEL_COLUMNS), papers_curves(findings.curves)
    height = (PANEL_HEIGHT + canvas.LEGEND_LINE * max(map(len, panels))) * rows
    figure, axes = Figure(figsize=(PANEL_WIDTH * PANEL_COLUMNS, height), layout="constrained"), None
    figure.supylabel(axis_title(y, findings.section), fontsize="medium")
    for number, curves in enumerate(panels, 1):
        axes = figure.add_subplot(rows, PANEL_COLUMNS, number, sharex=axes, sharey=axes, xlabel=axis_title(x))
        for curve in papers:
            axes.plot(*canvas.points(curve.path(x, y), x, y), **BACKGROUND)
        legend = _draw_curves(axes, findings, curves, x, y, x_bars=True)
        _draw_points(axes, findings, x, y)
        _draw_cost(axes, findings, x)
        titles = [canvas.shortened(title, 38) for title in legend]
        axes.legend(legend.values(), titles, fontsize=7, loc="lower left", bbox_to_anchor=(-0.1, 1))
    caption = (
        f"{names.score_title(y)} against {names.score_title(x)} for every curve, with baselines as in the "
        f"overview{' and the papers’ decoders in grey' if papers else ''}. {canvas.BARS}"
    )
    caption, titles = caption + _gap_note(findings.curves, x, y), [c.legend for c in findings.curves]
    return canvas.save(figure, f"{findings.section.slug}-{y}-{x}-panels", caption, titles)


def _draw_line(axes: Axes, rows: Sequence[Row], x: str, y: str, style: Style) -> Artist:
    canvas.join(axes, rows, x, y, style)
    return canvas.draw(axes, rows, x, y, style)


def _gap_note(curves: Sequence[Curve], x: str, y: str) -> str:
    has_gap = any(x == c.likelihood and c.is_gap(*ends) for c in curves for ends in pairwise(c.path(x, y)))
    return f" {GAP_LINE}" if has_gap else ""


def _draw_curves(axes: Axes, findings: Findings, curves: list[Curve], x: str, y: str, x_bars: bool) -> Legend:
    styles, legend = _curve_styles(findings), {}
    for curve in curves:
        path = curve.path(x, y)
        if rows := [row for row in path if row is not curve.start]:
            for ends in pairwise(path):
                faint = x == curve.likelihood and curve.is_gap(*ends)
                canvas.join(axes, ends, x, y, styles[curve], faint)
            legend[curve.legend] = canvas.draw(axes, rows, x, y, styles[curve], x_bars)
    return legend


def _draw_points(axes: Axes, findings: Findings, x: str, y: str) -> Legend:
    section, legend = findings.section, {}
    on_curves = {row for curve in findings.curves for row in curve.rows}
    for number, row in enumerate(row for row in section.rows if row not in on_curves):
        if row.mean(x) is not None and row.mean(y) is not None:
            legend[row.title] = canvas.draw(axes, [row], x, y, _point_style(row, section, number))
        elif row.decoder == "human" and row.mean(y) is not None:
            legend[row.title] = canvas.level(axes, row, y, ":")
    return legend


def _draw_cost(axes: Axes, findings: Findings, x: str) -> bool:
    matches = [matched for matched in findings.matches if x == matched.likelihood]
    for matched in matches:
        axes.axvline(matched.beam_likelihood * HEADLINE_SHARE / 100, color="#888888", linewidth=0.6, zorder=1)
    return bool(matches)


def _label_settings(axes: Axes, findings: Findings, x: str, y: str) -> None:
    styles = _curve_styles(findings)
    labels = [
        (names.setting_label(key, row.parameters[key]), (a, b), styles[curve]["color"])
        for curve in findings.featured
        if (key := curve.parameter)
        for row in curve.rows
        if (a := row.mean(x)) is not None and (b := row.mean(y)) is not None
    ]
    if len(labels) <= MOST_LABELS:
        canvas.place_labels(axes, labels)


def numbered_style(number: int) -> Style:
    kinds: dict[str, Sequence[object]] = {"color": COLOURS, "marker": MARKERS, "linestyle": DASHES}
    return {kind: values[number % len(values)] for kind, values in kinds.items()}


def _curve_styles(findings: Findings) -> dict[Curve, Style]:
    """Style ES and RSA the same in every report, and give no two featured curves one colour."""
    numbers = {curve: PAPERS.index(curve.decoder) for curve in papers_curves(findings.curves)}
    others = [curve for curve in dict.fromkeys(findings.featured + findings.curves) if curve not in numbers]
    numbers |= {curve: number for number, curve in enumerate(others, len(PAPERS))}
    return {
        curve: numbered_style(number) | ({"markerfacecolor": "white"} if curve.steered else {})
        for curve, number in numbers.items()
    }


def _point_style(row: Row, section: Section, number: int) -> Style:
    is_baseline = row in (*section.baselines[:1], section.greedy[row], section.human)
    other = MARKERS[number % len(MARKERS)], "#bbbbbb", 5
    marker, fill, size = BASELINE_MARKERS[row.decoder] if is_baseline else other
    return {"color": "black", "linestyle": "", "marker": marker, "markerfacecolor": fill, "markersize": size}
