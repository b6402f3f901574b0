"""Small labels beside points, each on the side where it covers least."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from pragdiv.reporting.figures.styles import Style

SIDES = ((1, 1), (-1, -1), (1, -1), (-1, 1), (1, 0), (-1, 0), (0, 1), (0, -1))
FONT_SIZE, GAP = 6, 3  # in points, like all lengths here
Label = tuple[str, tuple[float, float], str]  # text, place and colour


def place_labels(axes: Axes, labels: Sequence[Label], size: tuple[float, float]) -> None:
    """`size` is that of the plot."""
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
        half, occupied = np.array([0.32 * len(text), 0.55]) * FONT_SIZE, np.concatenate(taken)
        offsets = np.array(SIDES) * (half + GAP)
        centres = on_page(place) + offsets
        covered = (np.abs(occupied - centres[:, None]) < half).all(axis=2).sum(axis=1)
        outside = ((centres < half) | (centres + half > size)).any(axis=1)
        best = int(np.argmin(covered + 1000 * outside))
        taken.append(_filled(centres[best], half))
        style: Style = {"fontsize": FONT_SIZE, "ha": "center", "va": "center", "color": colour}
        axes.annotate(text, place, tuple(offsets[best]), textcoords="offset points", **style)


def _filled(centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    return centre + np.mgrid[-half[0] : half[0], -half[1] : half[1]].reshape(2, -1).T
