"""A table, as plain text in every field."""

from dataclasses import dataclass, field

from pragdiv.reporting import names
from pragdiv.reporting.analysis.published import published_values
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section

SPREAD_NOTE = "Values with ± are the mean and standard deviation over seeds."
INTERVAL_NOTE = "Brackets hold 95% intervals over the evaluated images."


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


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    title: str
    columns: list[str]
    lines: list[Line]
    note: str = ""
    published_note: str = ""
    groups: list[tuple[str, int]] = field(default_factory=list)  # headings above the columns, and their spans

    @property
    def values(self) -> list[Value]:
        return [value for line in self.lines for value in line.values]

    @property
    def has_published(self) -> bool:
        return any(value.published for value in self.values)

    def caption(self, published: bool) -> str:
        notes = [
            self.note,
            SPREAD_NOTE if any(value.spread for value in self.values) else "",
            self.published_note if published and self.has_published else "",
        ]
        return " ".join(filter(None, notes))


def score_value(section: Section, row: Row | None, score: str, interval: bool = False) -> Value:
    if row is None or row.mean(score) is None:
        return Value()
    spread = row.spread(score)
    return Value(
        text=names.score_text(score, row.mean(score)),
        spread="" if spread is None else names.score_text(score, spread),
        detail=names.interval_text(score, row.interval(score)) if interval else "",
        published=" / ".join(published_values(section, row, score)),
    )


def line(row: Row, values: list[Value]) -> Line:
    return Line(row.title, values, "literal" if row.decoder in ("greedy", "beam") else row.decoder)


def notes(sections: list[Section], *own: str) -> str:
    """The flags travel with every table, since a paper takes one table and leaves the report behind."""
    flags = names.flag_notes([run.metrics for section in sections for run in section.runs])
    return " ".join([*own, *flags])
