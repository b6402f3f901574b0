"""A table as plain text in every field, which HTML and LaTeX both render, and the parts that all share."""

from dataclasses import dataclass, field

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import LEVEL, Contrast
from pragdiv.reporting.analysis.published import published_values
from pragdiv.reporting.analysis.rows import Pair, Row, cell_keys
from pragdiv.reporting.analysis.sections import Section
from pragdiv.stats.significance import WINDOW
from pragdiv.storage.cells import Record

SHORT_NOTE = f"TTR is undefined for under {WINDOW:,} words."
SPREAD_NOTE = "Values with ± are the mean and standard deviation over seeds."
INTERVAL_NOTE = "Brackets hold 95% intervals."
CHARACTER_NOTE = "The texts have no spaces between words, so each character counts as a word."
TRIALS_NOTE = (
    "Accuracy from a file of participants' answers is a mean over trials, and its intervals and tests are "
    "over participants and items instead."
)


@dataclass(frozen=True)
class Value:
    text: str = names.MISSING
    spread: str = ""
    detail: str = ""  # an interval or a p-value
    published: str = ""
    strong: bool = False
    words: str = ""  # examples, which only the HTML has room for


@dataclass(frozen=True)
class Line:
    label: str
    values: list[Value]
    block: str = ""  # a rule is drawn where it changes
    cells: str = ""  # their keys


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    title: str
    columns: list[str]
    lines: list[Line]
    note: str = ""
    published_note: str = ""
    groups: list[tuple[str, int]] = field(default_factory=list)  # headings above the columns, and their spans
    heading: str = "Decoder"  # of the labels

    @property
    def values(self) -> list[Value]:
        return [value for line in self.lines for value in line.values]

    @property
    def has_published(self) -> bool:
        return bool(self.published_note) and any(value.published for value in self.values)

    def caption(self, published: bool) -> str:
        notes = [self.note, SPREAD_NOTE if any(value.spread for value in self.values) else ""]
        return " ".join(filter(None, [*notes, self.published_note * (published and self.has_published)]))


def table_notes(sections: list[Section], *notes: str, trials: bool = True) -> str:
    """Add the listener and the flags to `notes`, since a paper takes one table without the report."""
    listeners = {s.context.get("listener_model") or s.context.get("listener") for s in sections}
    judged = [f"Listener: {name}." for name in sorted(filter(None, listeners))]
    flags = names.flag_notes([result.cell.metrics for section in sections for result in section.results])
    by_trial = trials and any(section.listens_by_trial for section in sections)
    counting = dict.fromkeys(note for section in sections for note in counting_notes(section))
    choices = dict.fromkeys(section.choice for section in sections if section.choice)
    return " ".join([*notes, *choices, *counting, *judged, *[TRIALS_NOTE] * by_trial, *flags])


def counting_notes(section: Section) -> list[str]:
    """Say what counts as one observation, and what as one word."""
    unit = "input" if section.is_text else "image"
    units = [*section.clustered_by, *[unit] * (not section.rows[0].is_by_dialogue)]
    ways = names.listed([f"by {name}" for name in units])
    notes = [f"Intervals and tests are clustered {ways}.", names.UNIT_NOTES.get(section.context["dataset"])]
    return [*filter(None, notes), *[CHARACTER_NOTE] * any(result.by_character for result in section.results)]


def listener_mark(row: Row, score: str) -> str:
    """Return the mark of a named listener's inflated accuracy. The first listener's is in the row's title."""
    return names.INFLATED if names.is_named_accuracy(score) and row.inflated(score) else ""


def row_line(row: Row, values: list[Value]) -> Line:
    block = "literal" if row.decoder in ("greedy", "beam") else row.decoder
    return Line(row.title, values, block, cell_keys([row]))


def score_value(section: Section, row: Row | None, score: str, interval: bool = False) -> Value:
    if row is None or row.mean(score) is None:
        return Value()
    places, spread = section.decimals(score), row.spread(score)
    return Value(
        text=names.score_text(score, row.mean(score), places=places) + listener_mark(row, score),
        spread="" if spread is None else names.score_text(score, spread, places=places),
        detail=names.interval_text(score, row.intervals.get(score), places) if interval else "",
        published=" / ".join(published_values(section, row, score)),
    )


def contrast_record(contrast: Contrast) -> Record:
    low, high = contrast.interval or (None, None)
    return {
        "difference": contrast.difference,
        "low": low,
        "high": high,
        "p": contrast.p,
        "p_holm": contrast.p_holm,
    }


def pair_value(section: Section, pair: Pair, score: str, contrast: Contrast | None) -> Value:
    mark = listener_mark(pair.row, score) or listener_mark(pair.against, score)
    return contrast_value(score, contrast, mark, section.decimals(score))


def contrast_value(score: str, contrast: Contrast | None, mark: str = "", places: int | None = None) -> Value:
    if contrast is None:
        return Value()
    text = names.score_text(score, contrast.difference, "+", places) + mark
    sign = "≤" if contrast.at_floor else "="
    p = "p < 0.001" if contrast.p_holm < 0.001 else f"p {sign} {contrast.p_holm:.3f}"
    if contrast.significant and round(contrast.p_holm, 3) >= LEVEL:  # rounding must not cross the level
        p = f"p {sign} {min(contrast.p_holm, LEVEL - 0.0001):.4f}"
    interval = names.interval_text(score, contrast.interval, places)
    return Value(text, detail=f"{interval} {p}".strip(), strong=contrast.significant)
