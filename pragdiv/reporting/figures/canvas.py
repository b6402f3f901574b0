"""Axes, the marks on them, and their files. Margins are fixed, as a layout engine doubles the time."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.reporting.analysis.rows import Row
from pragdiv.storage.files import write_bytes

Style = dict[str, Any]
Legend = dict[str, Artist]
Label = tuple[str, tuple[float, float], str]  # text, place and colour

SETTINGS: Any = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0.07,
    "axes.ymargin": 0.07,
    "font.size": 8,
    "grid.color": "#ececec",
    "grid.linewidth": 0.6,
    "legend.borderaxespad": 0.1,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,
    "text.usetex": False,
}
# In inches.
WIDTH, PLOT_HEIGHT, LEFT, RIGHT, TOP, AXIS, LEGEND_LINE = 4.2, 2.6, 0.55, 0.12, 0.08, 0.48, 0.17
DPI = 250
LONGEST_TITLE = 50
BARS = "Bars are 95% intervals."
SIDES = ((1, 1), (-1, -1), (1, -1), (-1, 1), (1, 0), (-1, 0), (0, 1), (0, -1))
LABEL_SIZE, LABEL_GAP = 6, 3  # in points


@dataclass(frozen=True)
class Picture:
    """A figure of the report. It shows itself in a notebook."""

    name: str
    caption: str
    png: bytes = field(repr=False)
    pdf: bytes = field(repr=False)
    wide: bool = False

    def save(self, path: Path | str) -> Path:
        """Write the figure to a .pdf or .png file, and return the path."""
        path, kinds = Path(path).expanduser(), {".pdf": self.pdf, ".png": self.png}
        if path.suffix.lower() not in kinds:
            raise UserError(f"A figure is saved as PDF or PNG. Let {path.name} end in .pdf or .png.")
        write_bytes(path, kinds[path.suffix.lower()])
        return path

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.png, {"width": 900 if self.wide else 500}


def new_axes(x_title: str, y_title: str) -> Axes:
    axes = Figure().add_subplot(xlabel=x_title, ylabel=y_title)
    axes.locator_params(nbins=7, steps=[1, 2, 5, 10])
    return axes


def points(rows: Sequence[Row], x: str, y: str) -> tuple[list[Any], list[Any]]:
    across = [row.parameters.get(x, row.mean(x)) for row in rows]
    return across, [row.mean(y) for row in rows]


def draw(axes: Axes, rows: Sequence[Row], x: str, y: str, style: Style, x_bars: bool = True) -> Artist:
    """Draw markers and intervals for `rows`. Return the legend's sample."""
    bars = {"color": style["color"], "linewidth": 0.7, "alpha": 0.4}
    directions: list[Any] = [axes.vlines, axes.hlines]
    for lines, at, key in zip(directions, points(rows, x, y), (y, x), strict=True):
        known = [(p, *row.intervals[key]) for p, row in zip(at, rows, strict=True) if key in row.intervals]
        if known and (x_bars or key == y):
            lines(*zip(*known, strict=True), **bars)
    axes.plot(*points(rows, x, y), **style)[0].set(linestyle="", zorder=3)
    return Line2D([], [], **style)


def join(axes: Axes, path: Sequence[Row], x: str, y: str, style: Style, faint: bool = False) -> None:
    axes.plot(*points(path, x, y), **style)[0].set(marker="", alpha=0.25 if faint else 1)


def level(axes: Axes, row: Row, score: str, dash: Any) -> Artist:
    axes.use_sticky_edges = False
    if interval := row.intervals.get(score):
        axes.axhspan(*interval, color="black", alpha=0.05, linewidth=0)
    return axes.axhline(row.mean(score) or 0, color="black", linestyle=dash, linewidth=1)


def place_labels(axes: Axes, labels: Sequence[Label]) -> None:
    """Set each label beside its point, on the side where it covers least."""
    size = 72 * np.array([WIDTH - LEFT - RIGHT, PLOT_HEIGHT])
    limits = np.array([axes.get_xlim(), axes.get_ylim()])

    def on_page(places: object) -> np.ndarray:
        return (np.asarray(places) - limits[:, 0]) / (limits[:, 1] - limits[:, 0]) * size

    taken = [np.empty((0, 2))]
    for line in (line for line in axes.lines if line.get_transform() is axes.transData):
        corners = on_page(line.get_xydata())
        if line.get_linestyle() == "None":
            taken += [_filled(corner, np.array([3, 3])) for corner in corners]
        else:
            taken += [np.linspace(a, b, int(np.hypot(*(b - a))) + 2) for a, b in pairwise(corners)]
    for text, place, colour in labels:
        half, occupied = np.array([0.32 * len(text), 0.55]) * LABEL_SIZE, np.concatenate(taken)
        offsets = np.array(SIDES) * (half + LABEL_GAP)
        centres = on_page(place) + offsets
        covered = (np.abs(occupied - centres[:, None]) < half).all(axis=2).sum(axis=1)
        outside = ((centres < half) | (centres + half > size)).any(axis=1)
        best = int(np.argmin(covered + 1000 * outside))
        taken.append(_filled(centres[best], half))
        style: Style = {"fontsize": LABEL_SIZE, "ha": "center", "va": "center", "color": colour}
        axes.annotate(text, place, tuple(offsets[best]), textcoords="offset points", **style)


def _filled(centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    return centre + np.mgrid[-half[0] : half[0], -half[1] : half[1]].reshape(2, -1).T


def shortened(title: str, most: int = LONGEST_TITLE) -> str:
    return title if len(title) <= most else f"{title[: most // 2 - 1]}…{title[-(most // 2) :]}"


def finish(axes: Axes, legend: Legend, name: str, caption: str) -> Picture:
    """Set the legend below a single plot, and save it."""
    figure: Any = axes.figure
    titles = [shortened(title) for title in legend]
    columns = max(1, min(4, 66 // (max(map(len, titles), default=0) + 8)))
    below = AXIS + 0.05 + LEGEND_LINE * -(-len(titles) // columns)
    height = below + PLOT_HEIGHT + TOP
    figure.set_size_inches(WIDTH, height)
    figure.subplots_adjust(LEFT / WIDTH, below / height, 1 - RIGHT / WIDTH, 1 - TOP / height)
    figure.legend(legend.values(), titles, loc="lower center", ncols=columns)
    return save(figure, name, caption, titles)


def save(figure: Figure, name: str, caption: str, titles: Sequence[str]) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(png, format="png", dpi=DPI)
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    mark, note = names.FLAGS["listener_steered"]
    flag = f" {mark} {note}" if any(mark in title for title in titles) else ""
    return Picture(name, caption + flag, png.getvalue(), pdf.getvalue(), wide=figure.get_figwidth() > WIDTH)
