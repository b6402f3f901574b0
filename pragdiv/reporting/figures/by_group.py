"""Figures of scores across the groups of `by=`, with a line for each row."""

from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.groups import Grouping
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.figures import canvas, plots
from pragdiv.reporting.figures.canvas import Legend, Picture, Style
from pragdiv.stats.intervals import Interval

MOST_LINES, MOST_GROUPS, MOST_LETTERS = 8, 12, 60
Point = tuple[float, float, Interval | None]  # x, y and the interval of y
BASELINE_STYLES: dict[str, Style] = {
    "human": {"color": "black", "marker": "*", "markersize": 8, "linestyle": ":"},
    "beam": {"color": "#555555", "marker": "D", "linestyle": "-"},
    "greedy": {"color": "#555555", "marker": "D", "markerfacecolor": "white", "linestyle": "--"},
}


@rc_context(canvas.SETTINGS)
def figures(findings: Findings, grouping: Grouping) -> list[Picture]:
    """Draw each compared score by group. Of many groups the largest are shown, and of many rows a few."""
    section, rows = findings.section, shown_rows(findings)
    largest = sorted(grouping.parts, key=lambda group: -len(grouping.members[group]))[:MOST_GROUPS]
    groups = [group for group in grouping.parts if group in largest]
    pictures = []
    for score in grouping.compared_scores if len(groups) > 1 else ():
        axes = canvas.new_axes(grouping.key, plots.axis_title(score, section))
        lines = {
            row.title: (
                points({x: grouping.part_of(row, group) for x, group in enumerate(groups)}, score),
                style,
            )
            for row, style in line_styles(rows).items()
        }
        legend = draw_lines(axes, lines, joined=grouping.is_ordered)
        room = max(MOST_LETTERS // len(groups), 5)
        axes.set_xticks(range(len(groups)), [canvas.shortened(group, room) for group in groups])
        axes.grid(False, axis="x")
        caption = f"{section.score_name(score)} by {grouping.key}. {canvas.BARS}"
        caption += f" The {MOST_GROUPS} largest groups are shown." * (len(groups) < len(grouping.parts))
        caption += " The tables hold the other settings." * (len(rows) < len(section.rows))
        name = f"{section.slug}-{plots.file_name(score)}{grouping.name.removeprefix(section.slug)}"
        pictures.append(canvas.finish(axes, legend, name, caption))
    return pictures


def shown_rows(findings: Findings) -> list[Row]:
    """Return as many rows as a figure holds: the baselines, people, and a setting of each curve."""
    section = findings.section
    if len(section.rows) <= MOST_LINES:
        return section.rows
    conventions = [row for row in section.rows if row.decoder == "convention"]
    middles = [curve.rows[len(curve.rows) // 2] for curve in findings.featured]
    named = [pair.against for pair in section.pairs if pair.against in section.rows]
    wanted = [
        *section.baselines[:1],
        section.human,
        *named[:1],
        *conventions[:1],
        *(findings.leading or middles or section.rows),
    ]
    kept = [row for row in dict.fromkeys(wanted) if row][:MOST_LINES]
    return [row for row in section.rows if row in kept]


def line_styles(rows: Sequence[Row]) -> dict[Row, Style]:
    """Draw the first row of each baseline without colour."""
    firsts = [alike[0] for alike in names.grouped(rows, lambda row: row.decoder)]
    plain = {row: BASELINE_STYLES[row.decoder] for row in firsts if row.decoder in BASELINE_STYLES}
    coloured = {row: plots.numbered_style(n) for n, row in enumerate(row for row in rows if row not in plain)}
    return {row: (plain | coloured)[row] for row in rows}


def points(rows: Mapping[int, Row], score: str) -> list[Point]:
    means = ((x, row, row.mean(score)) for x, row in rows.items())
    return [(x, mean, row.intervals.get(score)) for x, row, mean in means if mean is not None]


def draw_lines(axes: Axes, lines: Mapping[str, tuple[Sequence[Point], Style]], joined: bool) -> Legend:
    """Draw each line a little to the side of the one before, so that their bars do not hide each other."""
    legend: Legend = {}
    drawn = {title: line for title, line in lines.items() if line[0]}
    step = (0.2 if joined else 0.6) / max(len(drawn), 2)
    for number, (title, (found, style)) in enumerate(drawn.items()):
        shift = step * (number - (len(drawn) - 1) / 2)
        across, heights = [x + shift for x, _, _ in found], [y for _, y, _ in found]
        [line] = axes.plot(across, heights, **style)
        line.set_linestyle(style["linestyle"] if joined else "")
        legend[title] = line
        if bars := [(x + shift, *interval) for x, _, interval in found if interval]:
            axes.vlines(*zip(*bars, strict=True), color=style["color"], linewidth=0.7, alpha=0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend
