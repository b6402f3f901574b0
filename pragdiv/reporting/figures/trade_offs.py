"""Accuracy against CIDEr and against diversity."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import Curve, papers_curves
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.matched import HEADLINE_SHARE
from pragdiv.reporting.analysis.sections import grouped
from pragdiv.reporting.figures import canvas
from pragdiv.reporting.figures.canvas import Legend, Picture
from pragdiv.reporting.figures.labels import place_labels
from pragdiv.reporting.figures.styles import BACKGROUND, Style, curve_styles, point_style

MOST_LABELS = 12
PANEL_COLUMNS, CURVES_A_PANEL = 3, 4
PANEL_WIDTH, PANEL_HEIGHT = 2.7, 2.3  # inches
COST_LINE = f"The upright line marks {HEADLINE_SHARE}% of beam's CIDEr."


def trade_off_figures(findings: Findings) -> list[Picture]:
    scores = findings.section.scores
    diversity = findings.section.diversity("ttr1")
    judged = "accuracy" in scores
    pairs = [("cider", "accuracy"), (diversity, "accuracy")] if judged else [(diversity, "cider")]
    pairs = [(x, y) for x, y in pairs if x in scores and y in scores]
    with canvas.plotting():
        pictures = [_overview(findings, x, y) for x, y in pairs]
        if pairs and len(findings.featured) < len(findings.curves):
            pictures.append(_panels(findings, *pairs[0]))
    return pictures


def _overview(findings: Findings, x: str, y: str) -> Picture:
    axes, featured = canvas.new_axes(names.score_title(x), y), findings.featured
    rest = [curve for curve in findings.curves if curve not in featured]
    legend = _draw_curves(axes, findings, featured, x, y, x_bars=not rest)
    for curve in rest:
        axes.plot(*canvas.points(curve.path(x, y), x, y), **BACKGROUND)
    legend |= {"Other curves": Line2D([], [], **BACKGROUND)} if rest else {}
    legend |= _draw_points(axes, findings, x, y)
    caption = f"{names.score_title(y)} against {names.score_title(x)}. {canvas.BARS}"
    if _draw_cost(axes, findings, x):
        caption += f" {COST_LINE}"
    if rest:
        caption += " In colour: the papers' decoders and the leading others."
    else:
        _label_settings(axes, findings, x, y)
    return canvas.finish(axes, legend, f"{findings.section.slug}-{y}-{x}", caption)


def _panels(findings: Findings, x: str, y: str) -> Picture:
    """Every curve, a few at a time on the same scales."""
    families = grouped(findings.curves, lambda curve: curve.decoder if curve.pragmatic else None)
    panels = [own[n : n + CURVES_A_PANEL] for own in families for n in range(0, len(own), CURVES_A_PANEL)]
    rows = -(-len(panels) // PANEL_COLUMNS)
    legend_room = canvas.LEGEND_LINE * max(map(len, panels))
    width, height = PANEL_WIDTH * PANEL_COLUMNS, (PANEL_HEIGHT + legend_room) * rows
    figure, papers, first = Figure(figsize=(width, height)), papers_curves(findings.curves), None
    for number, curves in enumerate(panels):
        row, column = divmod(number, PANEL_COLUMNS)
        left, bottom = column * PANEL_WIDTH + canvas.LEFT, (rows - 1 - row) * height / rows + canvas.AXIS
        size = (PANEL_WIDTH - canvas.LEFT - canvas.RIGHT) / width, (PANEL_HEIGHT - canvas.AXIS - 0.1) / height
        axes = figure.add_axes((left / width, bottom / height, *size), sharex=first, sharey=first)
        first = first or axes
        axes.set(xlabel=names.score_title(x), ylabel="" if column else canvas.axis_title(y))
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
        for curve in papers:
            axes.plot(*canvas.points(curve.path(x, y), x, y), **BACKGROUND)
        legend = _draw_curves(axes, findings, curves, x, y)
        _draw_points(axes, findings, x, y)
        _draw_cost(axes, findings, x)
        titles = [canvas.shortened(title, 38) for title in legend]
        place: Style = {"loc": "lower left", "bbox_to_anchor": (-0.1, 1), "borderaxespad": 0}
        axes.legend(legend.values(), titles, fontsize=7, handlelength=2.8, **place)
    caption = (
        f"{names.score_title(y)} against {names.score_title(x)} for every curve, with baselines as in the "
        f"overview{' and the papers’ decoders in grey' if papers else ''}. {canvas.BARS}"
    )
    titles = [curve.title for curve in findings.curves]
    return canvas.save(figure, f"{findings.section.slug}-{y}-{x}-panels", caption, titles)


def _draw_curves(
    axes: Axes, findings: Findings, curves: Sequence[Curve], x: str, y: str, x_bars: bool = True
) -> Legend:
    styles, legend = curve_styles(findings), {}
    for curve in curves:
        path = curve.path(x, y)
        if rows := [row for row in path if row is not curve.start]:
            legend[curve.title] = canvas.draw(axes, rows, path, x, y, styles[curve], x_bars)
    return legend


def _draw_points(axes: Axes, findings: Findings, x: str, y: str) -> Legend:
    section, legend = findings.section, {}
    on_curves = {row for curve in findings.curves for row in curve.rows}
    for number, row in enumerate(row for row in section.rows if row not in on_curves):
        if row.mean(x) is not None and row.mean(y) is not None:
            legend[row.title] = canvas.draw(axes, [row], [], x, y, point_style(row, section, number))
        elif row.decoder == "human" and row.mean(y) is not None:
            legend[row.title] = canvas.level(axes, row, y, ":")
    return legend


def _draw_cost(axes: Axes, findings: Findings, x: str) -> bool:
    if x != "cider" or not findings.matched:
        return False
    axes.axvline(findings.matched.beam_cider * HEADLINE_SHARE / 100, color="#888888", linewidth=0.6, zorder=1)
    return True


def _label_settings(axes: Axes, findings: Findings, x: str, y: str) -> None:
    styles = curve_styles(findings)
    labels = [
        (names.setting_label(key, row.parameters[key]), (a, b), styles[curve]["color"])
        for curve in findings.featured
        if (key := curve.parameter)
        for row in curve.rows
        if (a := row.mean(x)) is not None and (b := row.mean(y)) is not None
    ]
    if len(labels) <= MOST_LABELS:
        size = canvas.WIDTH - canvas.LEFT - canvas.RIGHT, canvas.PLOT_HEIGHT
        place_labels(axes, labels, (72 * size[0], 72 * size[1]))
