"""What a section found, in a few sentences and one ranking."""

from dataclasses import dataclass
from statistics import fmean

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE, Estimate, Matched
from pragdiv.reporting.analysis.findings import Contrast, Findings
from pragdiv.reporting.analysis.people import TrialScore
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section


@dataclass(frozen=True)
class Standing:
    label: str
    estimate: Estimate
    kind: str  # pragmatic, steered, sampler or baseline

    @property
    def span(self) -> tuple[float, float]:
        return self.estimate.interval or (self.estimate.value, self.estimate.value)


def answer(findings: Findings) -> list[str]:
    costs = [part for at in findings.matches for part in (_at_equal_cost(findings.section, at), _lead(at))]
    diversity = findings.section.diversity("ttr2")
    accurate = _tally(findings, "accuracy", "more accurate than beam")
    diverse = _tally(findings, diversity, f"more diverse than beam, by {names.score_title(diversity)}")
    best = [_best(findings), _truthfulness(findings), _under_all_listeners(findings)]
    context = [_baselines(findings.section), accurate, diverse, _method(findings)]
    return list(filter(None, costs + best + context))


def people_answer(people: TrialScore) -> list[str]:
    shares = [f"{row.mean(people.score):.1f}% with {row.label}" for row in people.rows]
    return [f"{people.who} reach {names.listed(shares)}."] + [
        f"{row.label} minus {people.against[row].label} is {_gain(gain)}{', significant' * gain.significant}."
        for row, gain in people.contrasts.items()
    ]


def standings(findings: Findings) -> list[Standing]:
    """Rank every curve at the headline's cost, among beam search and human text."""
    if (matched := findings.matched) is None:
        return []
    found = []
    for curve, at in matched.accuracy.items():
        kind = "steered" if curve.steered else "pragmatic" if curve.pragmatic else "sampler"
        found.append(Standing(curve.title, at[HEADLINE_SHARE], kind))
    for row in filter(None, (matched.beam, findings.section.human)):
        if (accuracy := row.mean("accuracy")) is not None:
            found.append(Standing(row.title, Estimate(accuracy, row.intervals.get("accuracy")), "baseline"))
    return sorted(found, key=lambda standing: -standing.estimate.value)


def warnings(section: Section) -> list[str]:
    notes = names.flag_notes([result.cell.metrics for result in section.results])
    notes += names.truncation_notes((row.label, row.mean("truncated")) for row in section.rows)
    checkpoints = {frozenset(result.checkpoint for result in row.results) for row in section.rows}
    if len(checkpoints - {frozenset([None])}) > 1:
        notes.append("Not every row was run with every training seed, so means are of different speakers.")
    if again := [row.cell_label for row in section.rows if row.attempt == 2]:
        notes.append(f"The same settings gave different results, so each has a row: {names.listed(again)}.")
    if len(section.rows) > 1 and (alone := [row.label for row, beam in section.beams.items() if not beam]):
        notes.append(
            f"Not tested, since no beam search here has the same search settings: {names.listed(alone)}."
        )
    return notes


def _at_equal_cost(section: Section, matched: Matched) -> str:
    leaders = [curve for curve in matched.ranking if curve.pragmatic][:2] or matched.ranking[:2]
    parts = []
    for curve in leaders:
        reached, gain = matched.accuracy[curve][HEADLINE_SHARE], matched.gain[curve][HEADLINE_SHARE]
        at_least = "at least " if reached.bound else ""
        parts.append(f"{curve.title} reaches {at_least}{reached.value:.1f}% ({gain.value:+z.1f} over beam)")
    return f"At {HEADLINE_SHARE}% of {section.beam_name(matched.beam)}'s CIDEr, {names.listed(parts)}."


def _lead(matched: Matched) -> str | None:
    ranking = [curve for curve in matched.ranking if curve.pragmatic]
    if challenger := next((curve for curve in ranking if curve in matched.over_papers), None):
        first, second, at = challenger.title, matched.papers_title, matched.over_papers[challenger]
        chosen = len(matched.over_papers)
    elif len(ranking) > 1:
        pair = next(pair for pair in matched.differences if set(pair) == set(ranking[:2]))
        first, second, at = pair[0].title, pair[1].title, matched.differences[pair]
        chosen = len(ranking) - 1
    else:
        return None
    gap = at.get(HEADLINE_SHARE)
    if gap is None or gap.interval is None:
        return None
    inside = gap.interval[0] <= 0 <= gap.interval[1]
    verdict = "" if gap.bound else ", within chance" if inside else ", beyond chance"
    caveat = " These same items picked the leader, which flatters it." if chosen > 1 else ""
    return f"At that cost, {first} minus {second} is {_points(gap)}{verdict}.{caveat}"


def _leader(findings: Findings, score: str) -> Row | None:
    """Return the row with the highest score. One that the listener steered leads only if all were."""
    rows = [row for row in findings.contrasts.get(score, {}) if row.decoder not in names.BASELINES]
    return max(rows, key=lambda row: (not row.steered, row.mean(score)), default=None)


def _best(findings: Findings) -> str | None:
    if (best := _leader(findings, "accuracy")) is None:
        return None
    rows = findings.contrasts["accuracy"]
    passed_over = any(row.steered for row in rows) and not best.steered
    changes = [
        f"{names.score_title(score)} {names.score_text(score, tested[best].difference, '+')}"
        for score in ("cider", "ttr2", "types")
        if best in (tested := findings.contrasts.get(score, {}))
    ]
    beam = findings.section.beam_name(findings.section.beams[best])
    return (
        f"The most accurate setting{' that the listener did not steer' if passed_over else ''} is "
        f"{best.title}, at {best.mean('accuracy'):.1f}%. Against {beam} that is {_gain(rows[best])}"
        f"{', with ' + names.listed(changes) if changes else ''}."
    )


def _truthfulness(findings: Findings) -> str | None:
    accurate, true = _leader(findings, "accuracy"), _leader(findings, "true_accuracy")
    if accurate is None or true is None or accurate not in findings.contrasts.get("chair_s", {}):
        return None
    beam, gain = findings.section.beams[accurate], findings.contrasts["true_accuracy"][true]
    assert beam is not None
    return (
        f"That setting invents something in {accurate.mean('chair_s'):.1f}% of its texts, and "
        f"{findings.section.beam_name(beam)} in {beam.mean('chair_s'):.1f}%. If a text must also be true, "
        f"the best is {true.title}, at {true.mean('true_accuracy'):.1f}%, which is {_gain(gain)}."
    )


def _under_all_listeners(findings: Findings) -> str | None:
    if (best := _leader(findings, "accuracy")) is None or not (each := findings.gains(best)):
        return None
    parts = [
        f"{gain.difference:+z.1f} under {name}{findings.section.listener_marks(name)}"
        + ("" if gain.significant else " (not significant)")
        for name, gain in each.items()
    ]
    verdict = "holds under" if all(gain.is_gain for gain in each.values()) else "does not hold under"
    return f"The gain of {best.title} {verdict} all {len(each)} listeners: {names.listed(parts)}."


def _method(findings: Findings) -> str | None:
    interpolated = " Accuracy at a share of CIDEr is interpolated between the settings that were run."
    paired = "Differences are paired, game by game, and brackets hold their 95% intervals."
    return paired + interpolated * bool(findings.matches) if findings.contrasts else None


def _baselines(section: Section) -> str:
    parts = []
    for row in filter(None, (*section.baselines, section.human)):
        name = {"Beam": "Beam search", "Human": "Human text"}.get(row.label, row.label)
        accuracy, cider = row.mean("accuracy"), row.mean("cider")
        scores = [f"{accuracy:.1f}% accuracy"] if accuracy is not None else []
        scores += [f"CIDEr {cider:.3f}"] if cider is not None else []
        parts += [f"{name} has {names.listed(scores)}."] if scores else []
    cell = section.results[0].cell
    sizes = [len(said["distractors"]) + 1 for said in cell.predictions if said["distractors"]]
    ranks = any(item.get("choice") is not None for item in cell.items)
    if sizes and "accuracy" in section.scores and ranks and not any(item.get("box") for item in cell.items):
        parts.append(f"Guessing would give {fmean(100 / size for size in sizes):.1f}%.")
    return " ".join(parts)


def _tally(findings: Findings, score: str, claim: str) -> str:
    tested = findings.contrasts.get(score, {})
    rows = [row for curve in findings.curves for row in curve.rows if row in tested]
    counts = [
        f"{names.cell_label(alike[0].decoder, {})}{alike[0].mark} ({above} of {len(alike)})"
        for alike in names.grouped(rows, lambda row: (row.decoder, row.steered))
        if (above := sum(tested[row].is_gain for row in alike))
    ]
    return f"Settings significantly {claim}: {names.listed(counts) if counts else 'none'}." if rows else ""


def _gain(gain: Contrast) -> str:
    return _points(Estimate(gain.difference, gain.interval)) + ", not significant" * (not gain.significant)


def _points(estimate: Estimate) -> str:
    bound = {"≥": "at least ", "≤": "at most ", "": ""}[estimate.bound]
    interval = names.interval_text("accuracy", estimate.interval)
    return f"{bound}{estimate.value:+z.1f} points {interval}".strip()
