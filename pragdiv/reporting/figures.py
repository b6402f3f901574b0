"""Trade-off figures. Marker and dash tell decoders apart, so that colour is never needed."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import Curve
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section, grouped

# Okabe and Ito's colours. The lengths share no factor, so that combinations do not repeat.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#B07A00", "#3D9BD1", "#555555")
MARKERS = ("o", "s", "^", "v", "P", "<", ">", "p", "h", "d", "X")
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
BASELINE_MARKERS = {"greedy": ("D", "white", 5), "beam": ("D", "black", 5), "human": ("*", "black", 10)}
STYLE: Any = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 8,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
    "text.usetex": False,
}
Style = dict[str, Any]
BARS = "Bars are 95% intervals."


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


def decoder_styles(sections: Sequence[Section]) -> dict[str, Style]:
    """One style for each decoder, the same in every figure."""
    found = [
        row.decoder for section in sections for row in section.rows if row.decoder not in names.BASELINES
    ]
    return dict(zip(dict.fromkeys(["es", "rsa", *found]), map(_style, count()), strict=False))


def section_figures(findings: Findings, styles: dict[str, Style]) -> list[Picture]:
    scores = findings.section.scores
    diversity = "ttr1" if "ttr1" in scores else "types"
    pairs = (
        [("cider", "accuracy"), (diversity, "accuracy")] if "accuracy" in scores else [(diversity, "cider")]
    )
    with mpl.rc_context(STYLE):
        pictures = [_trade_off(findings, styles, x, y) for x, y in pairs if x in scores and y in scores]
        strengths = [_strength(findings, styles, key) for key in ("lambda", "alpha")]
    return pictures + [picture for picture in strengths if picture]


def lambda_by_split(family: Sequence[Section], name: str) -> Picture | None:
    """The REG paper's Figure 2."""
    own = {
        section: _with_accuracy([r for r in section.rows if r.decoder == "es"], "lambda")
        for section in family
    }
    curves = {section: _best_at_each(rows, "lambda") for section, rows in own.items() if len(rows) > 1}
    if not curves:
        return None
    with mpl.rc_context(STYLE):
        axes, legend = _axes("λ (lower is more pragmatic)", "accuracy"), {}
        for number, (section, path) in enumerate(curves.items()):
            legend[section.title] = _draw(axes, path, path, "lambda", "accuracy", _style(number))
            best = max(path, key=lambda row: row.mean("accuracy") or 0)
            axes.plot(*_points([best], "lambda", "accuracy"), "kx", markersize=10, zorder=5)
        caption = f"Accuracy of ES against λ on each split. Crosses mark the highest. {BARS}"
        return _picture(axes, legend, f"{name}-lambda-by-split", caption)


def _trade_off(findings: Findings, styles: dict[str, Style], x: str, y: str) -> Picture:
    axes, legend = _axes(names.score_title(x), y), {}
    for curve in findings.curves:
        if rows := [row for row in curve.rows if None not in (row.mean(x), row.mean(y))]:
            legend[curve.title] = _draw(axes, rows, curve.path(x, y), x, y, _curve_style(curve, styles))
            if curve.parameter and len(findings.curves) <= 5:
                _annotate(axes, rows, curve.parameter, x, y)
    on_curves = {row for curve in findings.curves for row in curve.rows}
    for number, row in enumerate(row for row in findings.section.rows if row not in on_curves):
        if row.mean(x) is not None and row.mean(y) is not None:
            legend[row.title] = _draw(axes, [row], [], x, y, _point_style(row, findings.section, number))
        elif row.decoder == "human" and row.mean(y) is not None:
            legend[row.title] = _level(axes, row, y, ":")
    caption = f"{names.score_title(y)} against {names.score_title(x)}. {BARS}"
    if frontiers := [curve.title for curve in findings.curves if curve.is_frontier]:
        caption += f" Several parameters vary in {', '.join(frontiers)}: a line joins the best settings."
    return _picture(axes, legend, f"{findings.section.slug}-{y}-{x}", caption)


def _strength(findings: Findings, styles: dict[str, Style], key: str) -> Picture | None:
    curves = {curve: rows for curve in findings.curves if (rows := _with_accuracy(curve.rows, key))}
    if not curves:
        return None
    symbol = names.SYMBOLS[key]
    axes, legend = (
        _axes(f"{symbol} ({'lower' if key == 'lambda' else 'higher'} is more pragmatic)", "accuracy"),
        {},
    )
    for curve, rows in curves.items():
        legend[curve.title] = _draw(
            axes, rows, _best_at_each(rows, key), key, "accuracy", _curve_style(curve, styles)
        )
    for decoder, dash in (("beam", "-."), ("human", ":")):
        if (row := findings.section.baseline(decoder)) and row.mean("accuracy") is not None:
            legend[row.title] = _level(axes, row, "accuracy", dash)
    caption = f"Accuracy against {symbol}. Bars and bands are 95% intervals."
    return _picture(axes, legend, f"{findings.section.slug}-accuracy-{key}", caption)


def _with_accuracy(rows: Sequence[Row], key: str) -> list[Row]:
    return [
        r for r in rows if isinstance(r.parameters.get(key), int | float) and r.mean("accuracy") is not None
    ]


def _best_at_each(rows: Sequence[Row], key: str) -> list[Row]:
    alike = grouped(sorted(rows, key=lambda row: row.parameters[key]), lambda row: row.parameters[key])
    return [max(own, key=lambda row: row.mean("accuracy") or 0) for own in alike]


def _style(number: int) -> Style:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[number % len(DASHES)],
    }


def _curve_style(curve: Curve, styles: dict[str, Style]) -> Style:
    return styles[curve.decoder] | ({"markerfacecolor": "white"} if curve.rows[0].steered else {})


def _point_style(row: Row, section: Section, number: int) -> Style:
    if row.decoder not in BASELINE_MARKERS or row is not section.baseline(row.decoder):
        return _style(number) | {"color": "black", "markerfacecolor": "#bbbbbb", "linestyle": "none"}
    marker, fill, size = BASELINE_MARKERS[row.decoder]
    return {
        "color": "black",
        "marker": marker,
        "markerfacecolor": fill,
        "markersize": size,
        "linestyle": "none",
    }


def _axes(x_title: str, y: str) -> Axes:
    y_title = "Listener accuracy (%)" if y == "accuracy" else names.score_title(y)
    return Figure(figsize=(4.2, 3.4), layout="constrained").add_subplot(xlabel=x_title, ylabel=y_title)


def _points(rows: Sequence[Row], x: str, y: str) -> tuple[list[Any], list[Any]]:
    return [row.parameters[x] if x in names.SYMBOLS else row.mean(x) for row in rows], [
        r.mean(y) for r in rows
    ]


def _draw(axes: Axes, rows: Sequence[Row], path: Sequence[Row], x: str, y: str, style: Style) -> Any:
    bars = {"color": style["color"], "linewidth": 0.7, "alpha": 0.45}
    for draw, at, score in zip((axes.vlines, axes.hlines), _points(rows, x, y), (y, x), strict=True):
        known = [(place, *span) for place, row in zip(at, rows, strict=True) if (span := row.interval(score))]
        if known:
            draw(*zip(*known, strict=True), **bars)
    axes.plot(*_points(path, x, y), **style | {"marker": "none"})
    axes.plot(*_points(rows, x, y), **style | {"linestyle": "none"}, zorder=3)
    return axes.plot([], [], **style)[0]


def _annotate(axes: Axes, rows: Sequence[Row], key: str, x: str, y: str) -> None:
    for row, point in zip(rows, zip(*_points(rows, x, y), strict=True), strict=True):
        text = f"{names.SYMBOLS.get(key, key)}={names.setting_text(row.parameters[key])}"
        # ES and RSA often run close together, so their labels take opposite sides.
        above = row.decoder == "es"
        offset, side = ((3, 3), "bottom") if above else ((3, -3), "top")
        axes.annotate(text, point, offset, textcoords="offset points", fontsize=6, va=side, color="#444444")


def _level(axes: Axes, row: Row, score: str, dash: str) -> Any:
    if interval := row.interval(score):
        axes.axhspan(*interval, color="black", alpha=0.06, linewidth=0)
    return axes.axhline(row.mean(score) or 0, color="black", linestyle=dash, linewidth=1)


def _picture(axes: Axes, legend: dict[str, Any], name: str, caption: str) -> Picture:
    figure = axes.get_figure(root=True)
    assert figure is not None
    axes.use_sticky_edges = False
    axes.margins(0.07)
    titles = [title if len(title) <= 50 else f"{title[:24]}…{title[-25:]}" for title in legend]
    columns = max(1, min(4, 64 // (max(map(len, titles), default=0) + 7)))
    figure.set_figheight(3.1 + 0.18 * -(-len(titles) // columns))
    figure.legend(legend.values(), titles, loc="outside lower center", ncols=columns, handlelength=2.8)
    png, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(png, format="png", dpi=250)
        figure.set_layout_engine("none")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    flagged = any("†" in title for title in legend)
    note = " " + " ".join(names.FLAGS["listener_steered"]) if flagged else ""
    return Picture(name, caption + note, png.getvalue(), pdf.getvalue())
