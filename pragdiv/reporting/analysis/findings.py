"""Everything worked out for one section, and its answer in a few sentences."""

from dataclasses import dataclass
from statistics import fmean

from pragdiv.metrics.diversity import words_gained_and_lost
from pragdiv.reporting import names
from pragdiv.reporting.analysis.contrasts import Contrasts, Tester
from pragdiv.reporting.analysis.curves import Curve, Estimate, Matched, build_curves, match_cider
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section

HEADLINE_SHARES = (90, 80, 95, 70)


@dataclass(frozen=True)
class WordChange:
    """Against greedy: the mean number of words for a row's runs, and the first run's words and counts."""

    count: float
    words: list[tuple[str, int]]


@dataclass(frozen=True)
class Findings:
    section: Section
    contrasts: Contrasts
    curves: list[Curve]
    matched: Matched | None
    words: dict[Row, dict[str, WordChange]]  # "gained" and "lost"


def analyse(section: Section, tester: Tester) -> Findings:
    curves = build_curves(section)
    return Findings(
        section, tester.against_beam(section), curves, match_cider(section, curves), _words(section)
    )


def answer(findings: Findings) -> list[str]:
    sentences = [_at_equal_cost(findings), _best(findings), _baselines(findings.section), _tally(findings)]
    return [sentence for sentence in sentences if sentence]


def warnings(section: Section) -> list[str]:
    notes = names.flag_notes([run.metrics for run in section.runs])
    checkpoints = {frozenset(run.checkpoint for run in row.runs) for row in section.rows} - {
        frozenset([None])
    }
    if len(checkpoints) > 1:
        notes.append(
            "Not every row was run with every training seed, so their means are of different speakers."
        )
    return notes


def _words(section: Section) -> dict[Row, dict[str, WordChange]]:
    greedy, changes = section.baseline("greedy"), {}
    for row in section.rows:
        pairs = [(run, other) for run in row.runs for other in greedy.partners(run)] if greedy else []
        if pairs and row is not greedy:
            sides = zip(*(words_gained_and_lost(a.texts, b.texts) for a, b in pairs), strict=True)
            changes[row] = {
                name: WordChange(fmean(map(len, counters)), counters[0].most_common())
                for name, counters in zip(("gained", "lost"), sides, strict=True)
            }
    return changes


def _at_equal_cost(findings: Findings) -> str | None:
    matched = findings.matched
    for share in HEADLINE_SHARES if matched else ():
        assert matched
        reached = {curve: at[share] for curve, at in matched.accuracy.items() if share in at and curve.start}
        # A decoder that its own listener scored comes last, however high its figure.
        leaders = sorted(reached, key=lambda curve: (curve.rows[0].steered, -reached[curve].value))[:3]
        if leaders:
            parts = [
                f"{curve.title} reaches {reached[curve].value:.1f}% ({matched.gain[curve][share].value:+.1f} over beam)"
                for curve in leaders
            ]
            return f"At {share}% of beam's CIDEr, {_listed(parts)}.{_lead(matched, leaders, share)}"
    return None


def _lead(matched: Matched, leaders: list[Curve], share: int) -> str:
    for (first, second), at in matched.differences.items():
        if {first, second} == set(leaders[:2]) and (interval := at[share].interval):
            sign = 1 if first is leaders[0] else -1
            low, high = sorted(sign * end for end in interval)
            verdict = "is within chance" if low <= 0 <= high else "is beyond chance"
            gap = _points(Estimate(sign * at[share].value, (low, high)))
            return f" The gap from {leaders[0].title} to {leaders[1].title}, {gap}, {verdict}."
    return ""


def _best(findings: Findings) -> str | None:
    contrasts = findings.contrasts.get("accuracy", {})
    rows = [row for row in contrasts if row.decoder not in names.BASELINES]
    if not rows:
        return None
    best = max(rows, key=lambda row: (not row.steered, row.mean("accuracy")))
    gain = contrasts[best]
    kind = (
        " of those that the listener did not steer"
        if any(r.steered for r in rows) and not best.steered
        else ""
    )
    changes = [
        f"{names.score_title(score)} {names.score_text(score, findings.contrasts[score][best].difference, '+')}"
        for score in ("cider", "ttr2", "types")
        if best in findings.contrasts.get(score, {})
    ]
    return (
        f"The most accurate setting{kind} is {best.title}, at {best.mean('accuracy'):.1f}%. Against beam that is "
        f"{_points(Estimate(gain.difference, gain.interval))}{'' if gain.significant else ', not significant'}"
        f"{', with ' + _listed(changes) if changes else ''}."
    )


def _baselines(section: Section) -> str | None:
    parts = []
    for decoder, name in (("beam", "Beam search"), ("human", "Human text")):
        row = section.baseline(decoder)
        accuracy, cider = (row.mean(score) if row else None for score in ("accuracy", "cider"))
        scores = [f"{accuracy:.1f}% accuracy"] if accuracy is not None else []
        scores += [f"CIDEr {cider:.3f}"] if cider is not None else []
        parts += [f"{name} has {_listed(scores)}."] if scores else []
    cell = section.runs[0].cell
    sizes = [len(said["distractors"]) + 1 for said in cell.predictions if said["distractors"]]
    if sizes and "accuracy" in section.scores and any(item.get("choice") is not None for item in cell.items):
        parts.append(f"Guessing would give {fmean(100 / size for size in sizes):.1f}%.")
    return " ".join(parts)


def _tally(findings: Findings) -> str | None:
    diversity = "ttr2" if findings.contrasts.get("ttr2") else "types"
    parts = []
    for score, name in (("accuracy", "Accuracy"), (diversity, names.score_title(diversity))):
        tested = findings.contrasts.get(score, {})
        counts = [
            f"{sum(c.significant and c.difference > 0 for c in own)} of {len(own)} for {curve.title}"
            for curve in findings.curves
            if (own := [tested[row] for row in curve.rows if row in tested])
        ]
        parts += [f"{name}: {', '.join(counts)}."] if counts else []
    return " ".join(["Settings significantly above beam.", *parts]) if parts else None


def _points(estimate: Estimate) -> str:
    interval = estimate.interval
    return f"{estimate.value:+.1f} points" + (
        f" {names.interval_text('accuracy', interval)}" if interval else ""
    )


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
