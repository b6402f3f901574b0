"""The tables of one section."""

from collections.abc import Sequence

from pragdiv.reporting import names
from pragdiv.reporting.analysis.contrasts import LEVEL, Contrast
from pragdiv.reporting.analysis.curves import SHARES, Estimate
from pragdiv.reporting.analysis.findings import Findings, WordChange
from pragdiv.reporting.analysis.published import published_note
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables.model import INTERVAL_NOTE, Line, Table, Value, line, notes, score_value

MAIN = ("accuracy", "cider", "ttr1", "ttr2", "types")
LIKELIHOOD = ("bleu1", "bleu4", "rouge_l", "meteor", "cider", "spice")
DIVERSITY = ("ttr1", "ttr2", "novel", "types", "coverage", "type_rank", "token_rank")
LINGUISTIC = ("adj", "noun", "verb", "wordnet_depth")
EXAMPLE_WORDS = 5


def main_table(section: Section) -> Table | None:
    return _scores(section, "main", "Main results", MAIN, interval=True)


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
        f"Holm's correction within each column. Bold: p < {LEVEL}."
    )
    lines = [line(row, [_contrast(score, own.get(row)) for score, own in contrasts.items()]) for row in rows]
    columns = [f"Δ {names.score_title(score)}" for score in contrasts]
    return Table(
        f"{section.slug}-tests", "Differences from beam search", columns, lines, notes([section], note)
    )


def matched_table(findings: Findings) -> Table | None:
    matched = findings.matched
    if not matched or not matched.accuracy:
        return None
    lines = [Line(curve.title, _estimates(at), "accuracy") for curve, at in matched.accuracy.items()]
    # Every pair is in matched-cider.csv. With many decoders the table keeps those with ES or RSA.
    lines += [
        Line(f"{a.title} − {b.title}", _estimates(at, "+"), "difference")
        for (a, b), at in matched.differences.items()
        if len(matched.differences) <= 3 or a.decoder in ("es", "rsa")
    ]
    note = (
        "Accuracy where each decoder's curve first falls to a share of beam's CIDEr, by linear interpolation. "
        "A dash: the settings tried do not reach that far. Brackets hold 95% bootstrap intervals, "
        "uncorrected, and are left out where the curve ends too near."
    )
    if frontiers := [curve.title for curve in matched.accuracy if curve.is_frontier]:
        note += f" Read on a frontier that these same items chose, and so optimistic: {', '.join(frontiers)}."
    columns = [f"{share}% ({matched.beam_cider * share / 100:.3f})" for share in SHARES]
    return Table(
        f"{findings.section.slug}-matched-cider",
        "Accuracy at matched CIDEr",
        columns,
        lines,
        notes([findings.section], note),
        groups=[("Share of beam's CIDEr", len(SHARES))],
    )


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
    note = notes([section], *([INTERVAL_NOTE] if interval else []))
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
    p = "p < 0.001" if contrast.p_holm < 0.001 else f"p = {contrast.p_holm:.3f}"
    return Value(text, detail=p, strong=contrast.significant)


def _estimates(at: dict[int, Estimate], sign: str = "") -> list[Value]:
    return [
        Value(
            names.score_text("accuracy", at[share].value, sign),
            detail=names.interval_text("accuracy", at[share].interval),
        )
        if share in at
        else Value()
        for share in SHARES
    ]
