"""Tables that set sections side by side. Nothing is pooled or paired across their columns."""

from collections.abc import Sequence

from pragdiv.reporting import names
from pragdiv.reporting.analysis.published import published_note
from pragdiv.reporting.analysis.rows import in_table_order
from pragdiv.reporting.analysis.sections import RECIPE, SCORING, Section, grouped
from pragdiv.reporting.tables.model import INTERVAL_NOTE, Line, Table, line, notes, score_value

SAME_BUT_DISTRACTORS = (
    *RECIPE,
    *SCORING,
    "dataset",
    "split",
    "items",
    "distractor_source",
    "checkpoint_sha256",
)
# Each REG data set has a speaker and a listener of its own.
SAME_BUT_SPLIT = (
    *("speaker", "backbone", "backbone_tuned", "sentinel_reset", "precision"),
    *("reg_prompt", "region", "listener", "distractor_source"),
)
REG_TABLES = {
    "likelihood": ("Likelihood and accuracy by split", ("bleu1", "cider", "accuracy")),
    "diversity": ("Diversity by split", ("ttr1", "ttr2", "coverage")),
}


def families(sections: Sequence[Section]) -> list[list[Section]]:
    def key(section: Section) -> tuple[object, ...]:
        same = SAME_BUT_SPLIT if is_reg(section) else SAME_BUT_DISTRACTORS
        return tuple(section.context.get(key) for key in ("task", "tokeniser", *same))

    return grouped(sections, key)


def is_reg(section: Section) -> bool:
    return section.context["task"] == "reg"


def family_tables(family: list[Section], name: str) -> list[Table]:
    if is_reg(family[0]):
        tables = [_by_split(family, f"{name}-{kind}-by-split", *rest) for kind, rest in REG_TABLES.items()]
        return [table for table in tables if table.columns]
    return [_by_distractors(family, name)] if any("accuracy" in section.scores for section in family) else []


def _by_distractors(family: list[Section], name: str) -> Table:
    counts = [str(section.context["distractors"]) for section in family]
    return Table(
        f"{name}-accuracy-by-distractors",
        "Accuracy by number of distractors",
        counts if len(set(counts)) == len(counts) else [section.title for section in family],
        _lines(family, ["accuracy"], interval=True),
        notes(family, INTERVAL_NOTE),
        published_note(family[0]),
        groups=[("Distractors", len(family))],
    )


def _by_split(family: list[Section], name: str, title: str, wanted: Sequence[str]) -> Table:
    scores = [score for score in wanted if any(score in section.scores for section in family)]
    return Table(
        name,
        title,
        [names.score_title(score) for _ in family for score in scores],
        _lines(family, scores, interval=False),
        notes(family),
        published_note(*family),
        groups=[(section.title, len(scores)) for section in family],
    )


def _lines(family: list[Section], scores: Sequence[str], interval: bool) -> list[Line]:
    own = {section: {row.key: row for row in section.rows} for section in family}
    # A row that is flagged in any section is flagged here.
    rows = sorted((row for section in family for row in section.rows), key=lambda row: row.steered)
    return [
        line(row, [score_value(s, own[s].get(row.key), score, interval) for s in family for score in scores])
        for row in in_table_order(list({row.key: row for row in rows}.values()))
    ]
