"""The curves of a dialogue's scores by repetition, beside people's."""

from collections.abc import Mapping, Sequence

from matplotlib import rc_context

from pragdiv.reporting import names
from pragdiv.reporting.analysis.dialogues import Repetitions
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.analysis.siblings import Siblings
from pragdiv.reporting.figures import by_group, canvas, plots
from pragdiv.reporting.figures.by_group import Point
from pragdiv.reporting.figures.canvas import Picture, Style
from pragdiv.reporting.tables.siblings import sibling_label

Lines = dict[str, tuple[Sequence[Point], Style]]

PEOPLE = "People"
PEOPLE_STYLE = by_group.BASELINE_STYLES["human"]
# People's texts as a model hears them, which is not what people achieve with them.
HEARD_STYLE: Style = {"color": "black", "marker": "o", "markerfacecolor": "white", "linestyle": "-"}
CAPTIONS = {
    "length": "Words in a text, by repetition.",
    "accuracy": "How often the listener finds the target, by repetition.",
    "accuracy_without_memory": "The same listener on the same texts, but without any history.",
    "people_accuracy": "How often people's partners found the target, by repetition.",
    "partner_accuracy": "How often the partner of self-play finds the target. It took part in the texts.",
    "reused": "The share of a text's words that its dialogue has used for this target before.",
    "divergence": "How far different pairs' texts for one target differ, from 0 to 100 (no shared word).",
}
BESIDE_PEOPLE = "The stars show how often people found the target on hearing people's texts."


@rc_context(canvas.SETTINGS)
def figures(findings: Findings, repetitions: Repetitions) -> list[Picture]:
    section, styles = findings.section, by_group.line_styles(by_group.shown_rows(findings))
    pictures, limits = [], None
    # People's accuracy is drawn beside the listener's, and has a figure to itself only without one.
    for score in (
        s for s in repetitions.scores if s != "people_accuracy" or "accuracy" not in repetitions.scores
    ):
        lines: Lines = {
            _title(row, row.title, score): (_points(repetitions, row, score), _style(row, score, style))
            for row, style in styles.items()
        }
        lines |= _people(repetitions, score)
        if score == "accuracy":  # with and without memory are read side by side, so they share a scale
            rest = [_points(repetitions, row, "accuracy_without_memory") for row in styles]
            limits = [
                end
                for found in (*rest, *(line for line, _ in lines.values()))
                for p in found
                for end in p[2] or p[1:2]
            ]
        shared = limits if score.startswith("accuracy") else None
        pictures.append(_figure(section, f"{section.slug}-{score}-by-repetition", score, lines, shared))
    return pictures


@rc_context(canvas.SETTINGS)
def history_figures(family: Siblings, repetitions: Mapping[Section, Repetitions]) -> list[Picture]:
    """Draw length and accuracy under each history, for as many decoders as a figure holds."""
    if not (sections := [section for section in family.sections if section in repetitions]):
        return []
    labels = names.grouped(((s, row) for s in sections for row in s.rows), lambda pair: _decoding(pair[1]))
    ranked = sorted(
        labels, key=lambda alike: (alike[0][1].decoder != "convention", alike[0][1].decoder != "beam")
    )
    decoded = [alike for alike in ranked if alike[0][1].decoder != "human"] or ranked
    pictures = []
    for score in ("length", "accuracy"):
        lines: Lines = {}
        for number, alike in enumerate(decoded[: max(by_group.MOST_LINES // len(sections) - 1, 1)]):
            for section, row in alike:
                style = plots.numbered_style(sections.index(section))
                style |= {"color": plots.COLOURS[number]} if len(decoded) > 1 else {}
                title = _title(row, sibling_label(family, section, row), score)
                lines[title] = _points(repetitions[section], row, score), style
        if score == "length" and decoded[0][0][1].decoder == "human":
            continue  # people said what they said, whatever the listener is told
        last = repetitions[sections[-1]]
        lines |= _people(last, score)
        if score == "length" and (human := last.section.human):
            lines[PEOPLE] = _points(last, human, score), PEOPLE_STYLE
        if any(found for title, (found, _) in lines.items() if title != PEOPLE):
            pictures.append(_figure(sections[0], f"{family.name}-{score}-by-history", score, lines))
    return pictures


def _decoding(row: Row) -> str:
    return row.label.partition(" history=")[0]


def _title(row: Row, title: str, score: str) -> str:
    if row.decoder != "human":
        return title
    return title.replace("Human", "Model on human text", 1) if score.startswith("accuracy") else PEOPLE


def _style(row: Row, score: str, style: Style) -> Style:
    return HEARD_STYLE if row.decoder == "human" and score.startswith("accuracy") else style


def _people(repetitions: Repetitions, score: str) -> Lines:
    """Return the curve of people's own accuracy, for a figure of some model's."""
    human = repetitions.section.human
    return (
        {PEOPLE: (_points(repetitions, human, "people_accuracy"), PEOPLE_STYLE)}
        if human and "accuracy" in score
        else {}
    )


def _points(repetitions: Repetitions, row: Row, score: str) -> list[Point]:
    parts = {int(group): repetitions.grouping.part_of(row, group) for group in repetitions.drawn}
    return by_group.points(parts, score)


def _figure(
    section: Section, name: str, score: str, lines: Lines, span: Sequence[float] | None = None
) -> Picture:
    axes = canvas.new_axes("Repetition", plots.axis_title(score, section))
    legend = by_group.draw_lines(axes, lines, joined=True)
    if span:
        axes.update_datalim([(axes.dataLim.x0, height) for height in span])
        axes.autoscale_view()
    if score == "length":
        axes.set_ylim(bottom=0)
    beside = PEOPLE in legend and "accuracy" in score and score != "people_accuracy"
    caption = " ".join([CAPTIONS[score], *[BESIDE_PEOPLE] * beside, canvas.BARS])
    return canvas.finish(axes, legend, name, caption)
