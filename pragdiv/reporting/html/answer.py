"""What a section found, in a few sentences."""

from collections.abc import Iterator
from statistics import fmean

from pragdiv.reporting import names
from pragdiv.reporting.analysis.curves import HEADLINE_SHARE, Curve, Estimate, Matched
from pragdiv.reporting.analysis.findings import Contrast, Findings
from pragdiv.reporting.analysis.people import TrialScore
from pragdiv.reporting.analysis.rows import Row
from pragdiv.reporting.analysis.sections import Section
from pragdiv.reporting.tables.table import listener_mark

TEST_OF_TRUTH = "the test of truth, which asks that a text {}"
NO_TEST_OF_TRUTH = f"These runs lack {TEST_OF_TRUTH}, so it is unknown whether the gain survives it."


def answer(findings: Findings) -> list[str]:
    """Return the headline, then the sentences that qualify it.

    The headline is the best decoder at a fixed cost in likelihood. If no setting was run near that cost, it
    is the most accurate setting, at whatever that costs. Without a listener, it is the lowest slot error.
    """
    section, matched = findings.section, findings.matched
    at_cost = [sentence for each in findings.matches for sentence in _at_equal_cost(findings, each)]
    best = [_best(findings), *_truth_of_best(findings), _under_all_listeners(findings)]
    diversity = section.diversity("ttr2")
    varied = _tally(findings, "div2", "more varied within an item than beam, by Div-2")
    accurate = _tally(findings, "accuracy", "more accurate than beam")
    diverse = _tally(findings, diversity, f"more diverse than beam, by {names.score_title(diversity)}")
    method = "Each difference compares two rows on the same games, and brackets hold its 95% interval."
    found = at_cost + best if matched and matched.contenders else best + at_cost
    found += [
        _fewest_slot_errors(findings),
        _baselines(section),
        accurate,
        diverse,
        varied,
        method * bool(findings.contrasts),
    ]
    return list(filter(None, found))


def people_answer(people: TrialScore) -> list[str]:
    shares = [f"{row.mean(people.score):.1f}% with {row.label}" for row in people.rows]
    return [f"{people.who} reach {names.listed(shares)}."] + [
        f"{row.label} minus {people.against[row].label} is {_gain(gain)}{', significant' * gain.significant}."
        for row, gain in people.contrasts.items()
    ]


def _at_equal_cost(findings: Findings, matched: Matched) -> Iterator[str | None]:
    beam = findings.section.beam_name(matched.beam)
    cost = f"{HEADLINE_SHARE}% of {beam}'s {names.score_title(matched.likelihood)}"
    if matched.contenders:
        winner, *others = matched.contenders
        reached, gain = matched.accuracy[winner][HEADLINE_SHARE], matched.gain[winner][HEADLINE_SHARE]
        yield (
            f"At {cost}, the listener finds the target in {_percent(reached)} "
            f"of games with {winner.title}{_inflated(winner.rows[0])}. Against {beam} that is {_points(gain)}"
            f"{', which could be chance' * _may_be_zero(gain)}."
        )
        yield from _truth_at_cost(findings, matched, winner) if matched is findings.matched else ()
        yield _source(matched, winner)
        yield _lead(matched, winner, others[0]) if others else None
    if rough := [c for c in matched.ranking if c.pragmatic and matched.accuracy[c][HEADLINE_SHARE].rough]:
        gaps = [f"{curve.title} (between {_neighbours(matched, curve)})" for curve in rough]
        yield (
            f"No setting lies near {cost} for {names.listed(gaps)}. "
            "A figure there would be mostly interpolation, so run a setting in that gap."
        )


def _source(matched: Matched, curve: Curve) -> str:
    settings = _neighbours(matched, curve)
    if matched.accuracy[curve][HEADLINE_SHARE].bound:
        return f"No setting of {curve.title} costs that much, so these figures are those of {settings}."
    return f"The figures at that cost are interpolated between {settings}."


def _neighbours(matched: Matched, curve: Curve) -> str:
    rows = matched.between[curve][HEADLINE_SHARE]
    measure = names.score_title(matched.likelihood)
    return names.listed([f"{row.title} at {matched.share(row):.0f}% of the {measure}" for row in rows])


def _truth_at_cost(findings: Findings, matched: Matched, winner: Curve) -> Iterator[str]:
    """Say how true the winner's texts are, by the scores that the same two settings have."""
    between, beam = matched.between[winner][HEADLINE_SHARE], findings.section.beam_name(matched.beam)
    readings = {
        score: (found.accuracy[winner][HEADLINE_SHARE].value, found.gain[winner][HEADLINE_SHARE])
        for score, found in findings.matched_truth.items()
        if found.between.get(winner, {}).get(HEADLINE_SHARE) == between
    }
    ours = {score: f"{names.score_text(score, value)}%" for score, (value, _) in readings.items()}
    theirs = {score: f"{beam}'s {_share(matched.beam, score)}" for score in readings}
    changes = {s: _points(Estimate(gain.value, gain.interval), s) for s, (_, gain) in readings.items()}
    has_gain, demand = matched.gain[winner][HEADLINE_SHARE].value > 0, findings.section.truth.demand
    if "true_accuracy" in readings:
        _, gain = readings["true_accuracy"]
        survives = gain.value > 0 and not _may_be_zero(gain)
        yield (
            f"{_verdict(demand, has_gain, survives)} Under it, {winner.title} "
            f"at that cost scores {ours['true_accuracy']} against {theirs['true_accuracy']}: "
            f"{changes['true_accuracy']}{', which could be chance' * _may_be_zero(gain)}."
        )
    elif has_gain:
        yield NO_TEST_OF_TRUTH.format(demand)
    if "slot_error" in readings:
        yield "Its slot error is {}, against {}: {}.".format(
            *(d["slot_error"] for d in (ours, theirs, changes))
        )
    if "chair_s" in readings:
        yield f"Of its texts, {ours['chair_s']} name an absent object, against {theirs['chair_s']}."
    if "contradicted" in readings:
        yield (
            f"The references contradict {ours['contradicted']} of its texts, against "
            f"{theirs['contradicted']}: {changes['contradicted']}.{_floor(findings.section)}"
        )


def _truth_of_best(findings: Findings) -> Iterator[str]:
    if (best := _leader(findings, "accuracy")) is None or (beam := findings.section.beams[best]) is None:
        return
    tested = {score: gains[best] for score, gains in findings.contrasts.items() if best in gains}
    has_gain, demand = tested["accuracy"].difference > 0, findings.section.truth.demand
    leads = not (findings.matched and findings.matched.contenders)

    def beside_beam(score: str) -> str:
        return f"{_share(best, score)} against {findings.section.beam_name(beam)}'s {_share(beam, score)}"

    if gain := tested.get("true_accuracy"):
        opening = (
            f"{_verdict(demand, has_gain, gain.is_gain)} Under it" if leads else "Under the test of truth"
        )
        yield f"{opening}, that setting scores {beside_beam('true_accuracy')}: {_gain(gain)}."
    elif leads and has_gain:
        yield NO_TEST_OF_TRUTH.format(demand)
    if leads and "slot_error" in tested:
        yield f"Its slot error is {beside_beam('slot_error')}."
    if leads and "chair_s" in tested:
        yield f"Its share of texts that name an absent object is {beside_beam('chair_s')}."
    if leads and "contradicted" in tested:
        yield f"Its share of contradicted texts is {beside_beam('contradicted')}.{_floor(findings.section)}"


def _verdict(demand: str, has_gain: bool, survives: bool) -> str:
    if not has_gain:
        return f"There is no gain that could survive {TEST_OF_TRUTH.format(demand)}."
    return f"That gain {'survives' if survives else 'does not survive'} {TEST_OF_TRUTH.format(demand)}."


def _fewest_slot_errors(findings: Findings) -> str | None:
    tested = findings.contrasts.get("slot_error", {})
    if not (rows := [row for row in tested if row.decoder not in names.BASELINES]):
        return None
    best = min(rows, key=lambda row: fmean(row.values("slot_error")))
    beam = findings.section.beam_name(findings.section.beams[best])
    return (
        f"The setting with the lowest slot error is {best.label}, at {_share(best, 'slot_error')}. "
        f"Against {beam} that is {_gain(tested[best], 'slot_error')}{_costs(findings, best)}."
    )


def _costs(findings: Findings, row: Row) -> str:
    changes = [
        f"{names.score_title(score)} {names.score_text(score, tested[row].difference, '+')}"
        for score in (findings.section.likelihood, "ttr2", "types")
        if row in (tested := findings.contrasts.get(score, {}))
    ]
    return f", with {names.listed(changes)}" if changes else ""


def _floor(section: Section) -> str:
    floor = section.human.mean("contradicted") if section.human else None
    return "" if floor is None else f" The judge errs too: even people's texts get {floor:.1f}%."


def _lead(matched: Matched, winner: Curve, second: Curve) -> str:
    """Compare the best new decoder with the papers' two, or else the first two with each other."""
    opening = f"At that cost {second.title} reaches {_percent(matched.accuracy[second][HEADLINE_SHARE])}."
    challengers = [curve for curve in matched.contenders if curve in matched.over_papers]
    if challengers and set(matched.papers) <= set(matched.contenders):
        first, other, at = challengers[0].title, matched.papers_title, matched.over_papers[challengers[0]]
        rivals = len(challengers)
    elif pair := next((pair for pair in matched.differences if set(pair) == {winner, second}), None):
        first, other, at = pair[0].title, pair[1].title, matched.differences[pair]
        rivals = len(matched.contenders) - 1
    else:
        return opening
    if (gap := at.get(HEADLINE_SHARE)) is None or gap.interval is None:
        return opening
    verdict = (
        ""
        if gap.bound
        else ", which could be chance"
        if _may_be_zero(gap)
        else ", which is unlikely to be chance"
    )
    caveat = " The leader was picked on these same items, so its lead may be overstated." * (rivals > 1)
    return f"{opening} {first} minus {other} is {_points(gap)}{verdict}.{caveat}"


def _leader(findings: Findings, score: str) -> Row | None:
    """Return the row with the highest score. One that the listener steered leads only if all were."""
    rows = [row for row in findings.contrasts.get(score, {}) if row.decoder not in names.BASELINES]
    return max(rows, key=lambda row: (not row.steered, row.mean(score)), default=None)


def _best(findings: Findings) -> str | None:
    if (best := _leader(findings, "accuracy")) is None:
        return None
    rows = findings.contrasts["accuracy"]
    passed_over = any(row.steered for row in rows) and not best.steered
    beam = findings.section.beam_name(findings.section.beams[best])
    return (
        f"The most accurate setting{' that the listener did not steer' if passed_over else ''} is "
        f"{best.title}, with which the listener finds the target in "
        f"{best.mean('accuracy'):.1f}% of games{_inflated(best)}. "
        f"Against {beam} that is {_gain(rows[best])}{_costs(findings, best)}."
    )


def _under_all_listeners(findings: Findings) -> str | None:
    """Say whether the best setting's gain holds. A listener that took part in its texts is no witness."""
    if (best := _leader(findings, "accuracy")) is None or not (gains := findings.gains(best)):
        return None
    marks = {name: listener_mark(best, f"accuracy_{name}") for name in gains}
    parts = [
        f"{gain.difference:+z.1f} under {name}{marks[name]}{findings.section.listener_marks(name)}"
        + (" (inflated)" if marks[name] else "" if gain.significant else " (not significant)")
        for name, gain in gains.items()
    ]
    if len(fair := [gain for name, gain in gains.items() if not marks[name]]) < 2:
        return f"The gain of {best.title} is {names.listed(parts)}."
    verdict = "holds under" if all(gain.is_gain for gain in fair) else "does not hold under"
    listeners = f"all {len(fair)} listeners{' that took no part' * any(marks.values())}"
    return f"The gain of {best.title} {verdict} {listeners}: {names.listed(parts)}."


def _baselines(section: Section) -> str:
    """Give the scores of beam search and people. Without a beam search, give those of every row."""
    parts = []
    for row in filter(None, (*section.baselines, section.human) if section.baselines else section.rows):
        name = {"Beam": "Beam search", "Human": "Human text"}.get(row.label, row.label)
        likelihood = names.score_text(section.likelihood, row.mean(section.likelihood))
        phrases = {
            "accuracy": f"{_share(row, 'accuracy')} accuracy{row.mark}",
            "slot_error": f"{_share(row, 'slot_error')} slot error",
            section.likelihood: f"{names.score_title(section.likelihood)} {likelihood}",
        }
        scores = [phrase for score, phrase in phrases.items() if row.values(score)]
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


def _inflated(row: Row) -> str:
    return " (inflated, since this listener took part in writing the texts)" * row.steered


def _may_be_zero(estimate: Estimate) -> bool:
    return estimate.interval is None or estimate.interval[0] <= 0 <= estimate.interval[1]


def _percent(estimate: Estimate) -> str:
    return f"{'at least ' * bool(estimate.bound)}{estimate.value:.1f}%"


def _share(row: Row, score: str) -> str:
    return f"{names.score_text(score, row.mean(score))}%"


def _gain(gain: Contrast, score: str = "accuracy") -> str:
    verdict = "" if gain.significant else ", not significant"
    return _points(Estimate(gain.difference, gain.interval), score) + verdict


def _points(estimate: Estimate, score: str = "accuracy") -> str:
    bound = {"≥": "at least ", "≤": "at most ", "": ""}[estimate.bound]
    interval = names.interval_text(score, estimate.interval)
    return f"{bound}{names.score_text(score, estimate.value, '+')} points {interval}".strip()
