"""The tables of one section."""

from collections.abc import Sequence
from dataclasses import replace

from pragdiv.metrics.diversity import WINDOW
from pragdiv.reporting import names
from pragdiv.reporting.analysis.contrasts import LEVEL, Contrast
from pragdiv.reporting.analysis.findings import Findings, WordChange
from pragdiv.reporting.analysis.matched import SHARES, Estimate, Estimates
from pragdiv.reporting.analysis.published import published_note
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables.model import INTERVAL_NOTE, Line, Table, Value, line, notes, score_value

MAIN = ("accuracy", "cider", "ttr1", "ttr2", "types")
LIKELIHOOD = ("bleu1", "bleu4", "rouge_l", "meteor", "cider", "spice")
DIVERSITY = ("ttr1", "ttr2", "novel", "types", "coverage", "type_rank", "token_rank")
LINGUISTIC = ("adj", "noun", "verb", "wordnet_depth")
EXAMPLE_WORDS = 5
SHORT_NOTE = f"TTR is undefined for under {WINDOW:,} words."


def main_table(section: Section) -> Table | None:
    """Ours alone: the published figures stand in the papers' tables."""
    table = _scores(section, "main", "Main results", MAIN, interval=True)
    for own in table.lines if table else []:
        own.values[:] = [replace(value, published="") for value in own.values]
    return table


def paper_tables(findings: Findings) -> list[Table | None]:
    section = findings.section
    rest = [score for score in section.scores if score not in (*MAIN, *LIKELIHOOD, *DIVERSITY, *LINGUISTIC)]
    return [
        _scores(section, "likelihood-diversity", "Likelihood and diversity", (*LIKELIHOOD, *DIVERSITY)),
        _linguistic(findings),
        _scores(section, "further-scores", "Further scores", rest),
    ]


def tests_table(findings: Findings) -> Table | None:
    section, contrasts = findings.section, findings.contrasts
    rows = [row for row in section.rows if any(row in tested for tested in contrasts.values())]
    beam = section.baseline("beam")
    if not rows or not beam:
        return None
    note = (
        f"Each row less {beam.label}. Two-sided paired randomisation tests that exchange whole images, with "
        f"Holm's correction within each column. Bold: p < {LEVEL}. ≤: no draw was as extreme."
    )
    lines = [line(row, [_contrast(score, own.get(row)) for score, own in contrasts.items()]) for row in rows]
    columns = [f"Δ {names.score_title(score)}" for score in contrasts]
    return Table(
        f"{section.slug}-tests", "Differences from beam search", columns, lines, notes([section], note)
    )


def matched_tables(findings: Findings) -> list[Table]:
    if (matched := findings.matched) is None:
        return []

    def table(name: str, title: str, lines: list[Line], note: str) -> Table:
        intervals = "Brackets hold 95% bootstrap intervals, not corrected for the number of curves."
        return Table(
            f"{findings.section.slug}-{name}",
            title,
            [f"{share}% ({matched.beam_cider * share / 100:.3f})" for share in SHARES],
            lines,
            notes([findings.section], note, intervals),
            groups=[("Share of beam's CIDEr", len(SHARES))],
        )

    lines = [Line(curve.title, _estimates(at), "accuracy") for curve, at in matched.accuracy.items()]
    # Every pair is in matched-cider.csv.
    lines += [
        Line(f"{a.title} − {b.title}", _estimates(at, "+"), "difference")
        for (a, b), at in matched.differences.items()
        if len(matched.differences) == 1 or [a, b] == matched.papers
    ]
    note = (
        "Accuracy where each curve, starting at beam search, first falls to a share of beam's CIDEr, by "
        "linear interpolation. ≥ and ≤: a curve ends above that CIDEr, and its last setting stands in."
    )
    tables = [table("matched-cider", "Accuracy at matched CIDEr", lines, note)]
    if matched.over_papers and len(matched.differences) > 1:
        lines = [Line(curve.title, _estimates(at, "+")) for curve, at in matched.over_papers.items()]
        note = (
            "Points of accuracy at matched CIDEr. ≥: this curve ends above that CIDEr. ≤: its rival does. "
            "A dash: both do."
        )
        tables.append(table("matched-cider-gain", f"Gain over {matched.papers_title}", lines, note))
    return tables


def _scores(
    section: Section, name: str, title: str, wanted: Sequence[str], interval: bool = False
) -> Table | None:
    scores = [score for score in wanted if score in section.scores]
    if not scores:
        return None
    lines = [
        line(row, [score_value(section, row, score, interval) for score in scores]) for row in section.rows
    ]
    columns = [names.score_title(score) for score in scores]
    if interval and any(len(row.runs) > 1 for row in section.rows):
        columns.append("Runs")
        for own, row in zip(lines, section.rows, strict=True):
            own.values.append(Value(str(len(row.runs))))
    short = "ttr1" in wanted and section.diversity("ttr1") != "ttr1"
    note = notes([section], *[INTERVAL_NOTE] * interval, *[SHORT_NOTE] * short)
    return Table(f"{section.slug}-{name}", title, columns, lines, note, published_note(section))


def _linguistic(findings: Findings) -> Table | None:
    section = findings.section
    scores = [score for score in LINGUISTIC if score in section.scores]
    changes = ("gained", "lost") if findings.words else ()
    if not scores and not changes:
        return None
    lines = [
        line(
            row,
            [score_value(section, row, score) for score in scores]
            + [_words(findings.words.get(row, {}).get(change)) for change in changes],
        )
        for row in section.rows
    ]
    columns = [*map(names.score_title, scores), *(f"Words {change}" for change in changes)]
    note = ["Words gained are those that greedy never uses; words lost are those that only greedy uses."]
    title = "Parts of speech, depth and words" if scores else "Words gained and lost"
    caption = notes([section], *(note if changes else []))
    return Table(f"{section.slug}-linguistic", title, columns, lines, caption, published_note(section))


def _words(change: WordChange | None) -> Value:
    if change is None:
        return Value()
    return Value(f"{change.count:.0f}", words=", ".join(word for word, _ in change.words[:EXAMPLE_WORDS]))


def _contrast(score: str, contrast: Contrast | None) -> Value:
    if contrast is None:
        return Value()
    text = names.score_text(score, contrast.difference, "+")
    sign = "≤" if contrast.at_floor else "="
    p = "p < 0.001" if contrast.p_holm < 0.001 else f"p {sign} {contrast.p_holm:.3f}"
    return Value(text, detail=p, strong=contrast.significant)


def _estimates(at: Estimates, sign: str = "") -> list[Value]:
    def value(own: Estimate) -> Value:
        text = f"{own.bound} {names.score_text('accuracy', own.value, sign)}".strip()
        return Value(text, detail=names.interval_text("accuracy", own.interval))

    return [value(at[share]) if share in at else Value() for share in SHARES]
