"""The tables of a report, as plain text in every field. HTML and LaTeX both render them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pragdiv.metrics.diversity import WINDOW
from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import SHARES, Curve, Estimates, Matched
from pragdiv.reporting.analysis.findings import LEVEL, Contrast, Findings, WordChange
from pragdiv.reporting.analysis.published import published_note, published_values
from pragdiv.reporting.analysis.rows import Row, cell_keys, in_table_order
from pragdiv.reporting.analysis.sections import Section

MAIN = ("accuracy", "true_accuracy", "chair_s", "mentions", "cider", "ttr1", "ttr2", "types")
LIKELIHOOD = ("bleu1", "bleu4", "rouge_l", "meteor", "cider", "spice")
DIVERSITY = ("ttr1", "ttr2", "novel", "types", "coverage", "type_rank", "token_rank")
LINGUISTIC = ("adj", "noun", "verb", "wordnet_depth")
EXAMPLE_WORDS = 5
REG_TABLES = {
    "likelihood": ("Likelihood and accuracy by split", ("bleu1", "cider", "accuracy")),
    "diversity": ("Diversity by split", ("ttr1", "ttr2", "coverage")),
}
SHORT_NOTE = f"TTR is undefined for under {WINDOW:,} words."
SPREAD_NOTE = "Values with ± are the mean and standard deviation over seeds."
INTERVAL_NOTE = "Brackets hold 95% intervals over the evaluated images."
TRIALS_NOTE = (
    "Accuracy from a file of participants' answers is a mean over trials, and its intervals and tests are "
    "over participants and items instead."
)
NOTES = {
    "true_accuracy": "True accuracy: the listener is right, and the text invents nothing.",
    "chair_s": "CHAIRs: the percentage of texts that mention something absent.",
    "chair_i": "CHAIRi: the percentage of mentions that are of something absent.",
}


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


def result_tables(findings: Findings) -> list[Table]:
    """Ours alone: the published figures stand in the papers' tables."""
    section, main = findings.section, _main_scores(findings.section)
    tables = [table for own in findings.matches for table in _matched_tables(findings, own)]
    tables.append(_scores(section, "main", "Main results", main, interval=True))
    tables.append(_tests(findings, "tests", "Differences from beam search", main))
    return [table for table in tables if table.columns]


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
    return [table for table in tables if table.columns]


def families(sections: Sequence[Section]) -> list[list[Section]]:
    """Sections that stand side by side. Nothing is pooled or paired across them."""

    def shared(section: Section) -> frozenset[tuple[str, str]]:
        own = ["distractors", "games_sha256", "images_sha256"]
        if is_reg(section):  # each data set has a speaker and a listener of its own
            own += ["dataset", "split", "items", "count_restval"]
            own += [key for key in section.context if key.endswith("_sha256") or key.startswith("training_")]
        return frozenset((k, names.setting_text(v)) for k, v in section.context.items() if k not in own)

    return names.grouped(sections, shared)


def is_reg(section: Section) -> bool:
    return section.context.get("task") == "reg"


def family_tables(family: list[Section], name: str) -> list[Table]:
    if is_reg(family[0]):
        tables = [_by_split(family, f"{name}-{kind}-by-split", *rest) for kind, rest in REG_TABLES.items()]
        return [table for table in tables if table.columns]
    counts = [str(section.context["distractors"]) for section in family]
    titles = counts if len(set(counts)) == len(counts) else [section.title for section in family]
    table = Table(
        f"{name}-accuracy-by-distractors",
        "Accuracy by number of distractors",
        [title + section.listener_marks() for title, section in zip(titles, family, strict=True)],
        _family_lines(family, ["accuracy"], interval=True),
        table_notes(family, INTERVAL_NOTE),
        published_note(family[0]),
        groups=[("Distractors", len(family))],
    )
    return [table] if any("accuracy" in section.scores for section in family) else []


def _by_split(family: list[Section], name: str, title: str, wanted: Sequence[str]) -> Table:
    scores = [score for score in wanted if any(score in section.scores for section in family)]
    columns = [section.score_title(score) for section in family for score in scores]
    groups = [(section.title, len(scores)) for section in family]
    lines = _family_lines(family, scores, interval=False)
    return Table(name, title, columns, lines, table_notes(family), published_note(*family), groups)


def _family_lines(family: list[Section], scores: Sequence[str], interval: bool) -> list[Line]:
    own = {section: {row.key: row for row in section.rows} for section in family}
    # A row that is flagged in any section is flagged here.
    every = sorted((row for section in family for row in section.rows), key=lambda row: row.steered)
    rows = in_table_order(list({row.key: row for row in every}.values()))
    labels = names.told_apart([row.title for row in rows], [row.settings for row in rows])
    lines = []
    for label, row in zip(labels, rows, strict=True):
        values = [score_value(s, own[s].get(row.key), score, interval) for s in family for score in scores]
        lines.append(Line(label, values, _block(row), cell_keys(r for r in every if r.key == row.key)))
    return lines


def _main_scores(section: Section) -> list[str]:
    cut = ["truncated"] if any(row.mean("truncated") for row in section.rows) else []
    return [*MAIN, *cut, *section.user_scores]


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
    notes = (
        [INTERVAL_NOTE] * interval
        + [SHORT_NOTE] * short
        + [own for key, own in NOTES.items() if key in scores]
    )
    if "fit" in scores:
        notes.append(f"Fit: CLIPScore under {section.context.get('fit.model')}.")
    note = table_notes([section], *notes)
    published = "" if interval else published_note(section)
    return Table(f"{section.slug}-{name}", title, columns, lines, note, published)


def _tests(findings: Findings, name: str, title: str, wanted: Sequence[str]) -> Table:
    section = findings.section
    contrasts = {score: findings.contrasts[score] for score in wanted if score in findings.contrasts}
    several = len(section.baselines) > 1
    lines = []
    for row, beam in section.beams.items():
        if beam and any(row in tested for tested in contrasts.values()):
            values = [contrast_value(score, tested.get(row)) for score, tested in contrasts.items()]
            lines.append(row_line(row, [Value(beam.label)] * several + values))
    columns = ["Against"] * bool(several and lines) + [
        f"Δ {section.score_title(score)}" for score in contrasts
    ]
    note = (
        "Each row less its beam search on the same games, with 95% intervals. "
        "Two-sided paired randomisation tests that exchange whole images, "
        f"with Holm's correction within each column. Bold: p < {LEVEL}. ≤: no draw was as extreme."
    )
    return Table(f"{section.slug}-{name}", title, columns, lines, table_notes([section], note))


def _matched_tables(findings: Findings, matched: Matched) -> list[Table]:
    section, number = findings.section, findings.matches.index(matched)

    def table(name: str, title: str, lines: list[Line], note: str) -> Table:
        intervals = "Brackets hold 95% bootstrap intervals, not corrected for the number of curves."
        return Table(
            f"{section.slug}-{name}" + (f"-{number + 1}" if number else ""),
            title,
            [f"{share}% ({matched.beam_cider * share / 100:.3f})" for share in SHARES],
            lines,
            table_notes([section], note, intervals),
            groups=[(f"Share of {section.beam_name(matched.beam)}'s CIDEr", len(SHARES))],
        )

    lines = [_estimates([curve], at) for curve, at in matched.accuracy.items()]
    # Every pair is in matched-cider.csv.
    pairs = [own for own in matched.differences if len(matched.differences) == 1 or [*own] == matched.papers]
    lines += [_estimates(pair, matched.differences[pair], "+") for pair in pairs]
    note = (
        "Accuracy where each curve, starting at beam search, first falls to a share of beam's CIDEr, by "
        "linear interpolation. ≥ and ≤: a curve ends above that CIDEr, and its last setting stands in."
    )
    tables = [table("matched-cider", "Accuracy at matched CIDEr", lines, note)]
    if matched.over_papers and len(matched.differences) > 1:
        lines = [_estimates([curve], at, "+") for curve, at in matched.over_papers.items()]
        note = (
            "Points of accuracy at matched CIDEr. ≥: this curve ends above that CIDEr. ≤: its rival does. "
            "A dash: both do."
        )
        tables.append(table("matched-cider-gain", f"Gain over {matched.papers_title}", lines, note))
    return tables


def _linguistic(findings: Findings) -> Table:
    section = findings.section
    scores = [score for score in LINGUISTIC if score in section.scores]
    changes = ("gained", "lost") if findings.words else ()
    lines = [row_line(row, [score_value(section, row, score) for score in scores]) for row in section.rows]
    for line, row in zip(lines, section.rows, strict=True):
        line.values.extend(_words(findings.words.get(row, {}).get(change)) for change in changes)
    columns = [*map(names.score_title, scores), *(f"Words {change}" for change in changes)]
    note = ["Words gained are those that greedy never uses; words lost are those that only greedy uses."]
    title = "Parts of speech, depth and words" if scores else "Words gained and lost"
    caption = table_notes([section], *(note if changes else []))
    return Table(f"{section.slug}-linguistic", title, columns, lines, caption, published_note(section))


def table_notes(sections: list[Section], *own: str, trials: bool = True) -> str:
    """These travel with every table, since a paper takes one table and leaves the report behind."""
    listeners = {own.context.get("listener_model") or own.context.get("listener") for own in sections}
    judged = [f"Listener: {name}." for name in sorted(filter(None, listeners))]
    flags = names.flag_notes([result.cell.metrics for section in sections for result in section.results])
    by_trial = trials and any(section.listens_by_trial for section in sections)
    units = dict.fromkeys(filter(None, (names.UNIT_NOTES.get(own.context["dataset"]) for own in sections)))
    return " ".join([*own, *units, *judged, *[TRIALS_NOTE] * by_trial, *flags])


def _block(row: Row) -> str:
    return "literal" if row.decoder in ("greedy", "beam") else row.decoder


def row_line(row: Row, values: list[Value]) -> Line:
    return Line(row.title, values, _block(row), cell_keys([row]))


def score_value(section: Section, row: Row | None, score: str, interval: bool = False) -> Value:
    if row is None or row.mean(score) is None:
        return Value()
    return Value(
        text=names.score_text(score, row.mean(score)),
        spread="" if row.spread(score) is None else names.score_text(score, row.spread(score)),
        detail=names.interval_text(score, row.intervals.get(score)) if interval else "",
        published=" / ".join(published_values(section, row, score)),
    )


def _words(change: WordChange | None) -> Value:
    if change is None:
        return Value()
    return Value(f"{change.count:.0f}", words=", ".join(word for word, _ in change.words[:EXAMPLE_WORDS]))


def contrast_value(score: str, contrast: Contrast | None) -> Value:
    if contrast is None:
        return Value()
    text = names.score_text(score, contrast.difference, "+")
    sign = "≤" if contrast.at_floor else "="
    p = "p < 0.001" if contrast.p_holm < 0.001 else f"p {sign} {contrast.p_holm:.3f}"
    interval = names.interval_text(score, contrast.interval)
    return Value(text, detail=f"{interval} {p}".strip(), strong=contrast.significant)


def _estimates(curves: Sequence[Curve], at: Estimates, sign: str = "") -> Line:
    values = {}
    for share, own in at.items():
        text = f"{own.bound} {names.score_text('accuracy', own.value, sign)}".strip()
        values[share] = Value(text, detail=names.interval_text("accuracy", own.interval))
    label, cells = " − ".join(own.title for own in curves), cell_keys(r for own in curves for r in own.rows)
    return Line(label, [values.get(share, Value()) for share in SHARES], sign, cells)
