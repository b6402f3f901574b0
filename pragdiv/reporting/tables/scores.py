"""The tables of scores, of their differences from beam search, and of accuracy at matched likelihood."""

from collections.abc import Sequence
from dataclasses import replace

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import SHARES, WIDEST_GAP, Curve, Estimates, Matched
from pragdiv.reporting.analysis.findings import LEVEL, Findings, WordChange
from pragdiv.reporting.analysis.published import published_note
from pragdiv.reporting.analysis.rows import cell_keys, in_table_order
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables import table
from pragdiv.reporting.tables.table import Line, Table, Value, row_line, score_value, table_notes

TRUTH = ("true_accuracy", "slot_error", "chair_s", "mentions", "contradicted")
MAIN = ("accuracy", *TRUTH, "surprisal", "sacrebleu", "cider", "ttr1", "ttr2", "types")
LIKELIHOOD = ("sacrebleu", "bleu1", "bleu4", "rouge_l", "meteor", "cider", "spice")
DIVERSITY = ("ttr1", "ttr2", "novel", "types", "coverage", "type_rank", "token_rank")
LINGUISTIC = ("adj", "noun", "verb", "wordnet_depth")
EXAMPLE_WORDS = 5
REG_TABLES = {
    "likelihood": ("Likelihood and accuracy by split", ("bleu1", "cider", "accuracy")),
    "diversity": ("Diversity by split", ("ttr1", "ttr2", "coverage")),
}
ROUGH_NOTE = (
    f"{names.INTERPOLATED}: mostly interpolation, since the nearest settings on either side are more than "
    f"{WIDEST_GAP}% of beam's score apart. Do not quote it: run a setting between them."
)
WITHIN_AN_ITEM = ("mean_cider", "best_cider", "self_bleu", "div1", "div2", "distinct_texts")
NOTES = {
    "self_bleu": "Each item has several texts. Mean and best CIDEr, Self-BLEU, Div-n and the distinct texts "
    "are about them all, and every other score is about the first. All but the mean CIDEr change with "
    "the number of texts, so two rows are tested only on the items for which they have equally many.",
    "slot_error": "Slot error: wrong, missing, added and repeated slots, in percent of the inputs' slots.",
    "chair_s": "CHAIRs: the percentage of texts that mention something absent.",
    "chair_i": "CHAIRi: the percentage of mentions that are of something absent.",
    "contradicted": "Contradicted: the percentage of texts that a model finds the references to contradict. "
    "That model errs too, so even people's texts score above 0.",
    "surprisal": "Surprisal: nats per token under a language model. Compare it with people's row, since a "
    "low value is no goal in itself.",
}


def result_tables(findings: Findings) -> list[Table]:
    """Return the main tables. They hold no published figures, which stand in the papers' tables."""
    section, main = findings.section, _main_scores(findings.section)
    tables = [found for matched in findings.matches for found in _matched_tables(findings, matched)]
    tables.append(_scores(section, "main", "Main results", main, interval=True))
    tables.append(_tests(findings, "tests", f"Differences from {section.against or 'beam search'}", main))
    return [found for found in tables if found.columns]


def paper_tables(findings: Findings) -> list[Table]:
    section, main = findings.section, _main_scores(findings.section)
    shown = (*LIKELIHOOD, *DIVERSITY, *LINGUISTIC)
    rest = [s for s in section.general_scores if s not in main and (s in section.averaged or s not in shown)]
    tables = [
        _scores(section, "likelihood-diversity", "Likelihood and diversity", (*LIKELIHOOD, *DIVERSITY)),
        _linguistic(findings),
        _scores(section, "further-scores", "Further scores", rest, interval=True),
        _tests(findings, "further-tests", "Further differences", list(filter(section.varies, rest))),
    ]
    return [found for found in tables if found.columns]


def family_tables(family: list[Section], name: str) -> list[Table]:
    if family[0].is_reg:
        tables = [_by_split(family, f"{name}-{kind}-by-split", *rest) for kind, rest in REG_TABLES.items()]
        return [found for found in tables if found.columns]
    counts = [str(section.context["distractors"]) for section in family]
    titles = counts if len(set(counts)) == len(counts) else [section.title for section in family]
    by_count = Table(
        f"{name}-accuracy-by-distractors",
        "Accuracy by number of distractors",
        [title + section.listener_marks() for title, section in zip(titles, family, strict=True)],
        _family_lines(family, ["accuracy"], interval=True),
        table_notes(family, table.INTERVAL_NOTE),
        published_note(family[0]),
        groups=[("Distractors", len(family))],
    )
    return [by_count] if any("accuracy" in section.scores for section in family) else []


def _by_split(family: list[Section], name: str, title: str, wanted: Sequence[str]) -> Table:
    scores = [score for score in wanted if any(score in section.scores for section in family)]
    columns = [section.score_title(score) for section in family for score in scores]
    groups = [(section.title, len(scores)) for section in family]
    lines = _family_lines(family, scores, interval=False)
    return Table(name, title, columns, lines, table_notes(family), published_note(*family), groups)


def _family_lines(family: list[Section], scores: Sequence[str], interval: bool) -> list[Line]:
    keyed = {section: {row.key: row for row in section.rows} for section in family}
    # A row that is flagged in any section is flagged here.
    every = sorted((row for section in family for row in section.rows), key=lambda row: row.steered)
    rows = in_table_order(list({row.key: row for row in every}.values()))
    labels = names.told_apart([row.title for row in rows], [row.settings for row in rows])
    lines = []
    for label, row in zip(labels, rows, strict=True):
        values = [score_value(s, keyed[s].get(row.key), score, interval) for s in family for score in scores]
        cells = cell_keys(other for other in every if other.key == row.key)
        lines.append(replace(row_line(row, values), label=label, cells=cells))
    return lines


def _main_scores(section: Section) -> list[str]:
    cut = [score for score in ("truncated", "refused") if any(row.mean(score) for row in section.rows)]
    cut += ["accuracy_without_memory", "length", "reused", "divergence"] * ("history" in section.context)
    return [*MAIN, *WITHIN_AN_ITEM, *cut, *section.user_scores]


def _scores(section: Section, name: str, title: str, wanted: Sequence[str], interval: bool = False) -> Table:
    scores = [score for score in wanted if score in section.scores]
    columns = [section.score_title(score) for score in scores]
    lines = [
        row_line(row, [score_value(section, row, score, interval) for score in scores])
        for row in section.rows
    ]
    if scores and interval and any(len(row.results) > 1 for row in section.rows):
        columns.append("Runs")
        for line, row in zip(lines, section.rows, strict=True):
            line.values.append(Value(str(len(row.results))))
    short = "ttr1" in wanted and section.diversity("ttr1") != "ttr1"
    notes = [table.INTERVAL_NOTE] * interval + [table.SHORT_NOTE] * short
    notes += [_truth_note(section)] * ("true_accuracy" in scores)
    notes += [note for score, note in NOTES.items() if score in scores]
    if "fit" in scores:
        notes.append(f"Fit: CLIPScore under {section.context.get('fit.model')}.")
    note = table_notes([section], *notes)
    published = "" if interval else published_note(section)
    return Table(f"{section.slug}-{name}", title, columns, lines, note, published)


def _truth_note(section: Section) -> str:
    return (
        f"{section.score_name('true_accuracy')} (true_accuracy): the listener must be right, and the text "
        f"must {section.truth.demand}. It may still be false in other ways."
    )


def _tests(findings: Findings, name: str, title: str, wanted: Sequence[str]) -> Table:
    section = findings.section
    tests = {score: findings.tests[score] for score in wanted if score in findings.tests}
    several = bool(section.against) or len(section.baselines) > 1
    lines = []
    for pair in section.pairs:
        if any(pair in tested for tested in tests.values()):
            values = [table.pair_value(section, pair, score, tests[score].get(pair)) for score in tests]
            lines.append(row_line(pair.row, [Value(pair.against.title)] * several + values))
    columns = ["Against"] * bool(several and lines) + [f"Δ {section.score_title(score)}" for score in tests]
    note = (
        f"Each row minus {'the one named under Against' if several else 'beam search'} on the same items, "
        "with 95% intervals. The tests are two-sided paired randomisation tests that exchange whole "
        f"clusters, with Holm's correction within each column. Bold: p < {LEVEL}. "
        "Where it says p ≤, no random exchange gave so large a difference."
    )
    if any(test.draws is None for tested in tests.values() for test in tested.values()):
        note += " A mean over people's trials has a t-test over participants and items instead."
    return Table(f"{section.slug}-{name}", title, columns, lines, table_notes([section], note))


def _matched_tables(findings: Findings, matched: Matched) -> list[Table]:
    section, number = findings.section, findings.matches.index(matched)
    key, measure = section.likelihood, names.score_title(section.likelihood)

    def by_share(name: str, title: str, lines: list[Line], note: str) -> Table:
        intervals = "Brackets hold 95% intervals, not corrected for the number of curves."
        rough = any(names.INTERPOLATED in value.text for line in lines for value in line.values)
        return Table(
            f"{section.slug}-matched-{key}{name}" + (f"-{number + 1}" if number else ""),
            title,
            [
                f"{share}% ({names.score_text(key, matched.beam_likelihood * share / 100)})"
                for share in SHARES
            ],
            lines,
            table_notes([section], note, *[ROUGH_NOTE] * rough, intervals),
            groups=[(f"Share of {section.beam_name(matched.beam)}'s {measure}", len(SHARES))],
        )

    lines = [_estimates([curve], at) for curve, at in matched.accuracy.items()]
    # Every pair is in the CSV file.
    pairs = [two for two in matched.differences if len(matched.differences) == 1 or [*two] == matched.papers]
    lines += [_estimates(pair, matched.differences[pair], "+") for pair in pairs]
    note = (
        f"Each decoder's accuracy where its {measure} has fallen to a share of beam search's, interpolated "
        "linearly between the two nearest settings. ≥ and ≤ mark a bound: no setting of a decoder costs that "
        "much, so its strongest setting is used."
    )
    tables = [by_share("", f"Accuracy at matched {measure}", lines, note)]
    if matched.over_papers and len(matched.differences) > 1:
        lines = [_estimates([curve], at, "+") for curve, at in matched.over_papers.items()]
        note = (
            f"The difference in points of accuracy at equal {measure}. Where no setting costs that much, the "
            "strongest is used. ≥ says so of this decoder, ≤ of its rival, and a dash of both."
        )
        tables.append(by_share("-gain", f"Gain over {matched.papers_title}", lines, note))
    if not number and (truth := findings.matched_truth.get("true_accuracy")):
        lines = [_estimates([curve], at, "+") for curve, at in truth.gain.items()]
        note = (
            "The gain over beam search, in points. ≥: no setting costs that much, so the strongest is used."
        )
        title = f"Gain at matched {measure} if a text must {section.truth.demand}"
        tables.append(by_share("-true", title, lines, f"{_truth_note(section)} {note}"))
    return tables


def _linguistic(findings: Findings) -> Table:
    section = findings.section
    scores = [score for score in LINGUISTIC if score in section.scores]
    changes = ("gained", "lost") if findings.words else ()
    lines = [row_line(row, [score_value(section, row, score) for score in scores]) for row in section.rows]
    for line, row in zip(lines, section.rows, strict=True):
        line.values.extend(_words(findings.words.get(row, {}).get(change)) for change in changes)
    columns = [*map(names.score_title, scores), *(f"Words {change}" for change in changes)]
    note = [
        "A row gains the words that greedy search never uses, and loses those that only greedy search uses."
    ]
    title = "Parts of speech, depth and words" if scores else "Words gained and lost"
    caption = table_notes([section], *(note if changes else []))
    return Table(f"{section.slug}-linguistic", title, columns, lines, caption, published_note(section))


def _words(change: WordChange | None) -> Value:
    if change is None:
        return Value()
    return Value(f"{change.count:.0f}", words=", ".join(word for word, _ in change.words[:EXAMPLE_WORDS]))


def _estimates(curves: Sequence[Curve], at: Estimates, sign: str = "") -> Line:
    values = {}
    for share, estimate in at.items():
        text = f"{estimate.mark} {names.score_text('accuracy', estimate.value, sign)}".strip()
        values[share] = Value(text, detail=names.interval_text("accuracy", estimate.interval))
    label, cells = " − ".join(c.title for c in curves), cell_keys(row for c in curves for row in c.rows)
    return Line(label, [values.get(share, Value()) for share in SHARES], sign, cells)
