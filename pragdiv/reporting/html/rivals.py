"""What the tests against a named baseline found, in a few sentences."""

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import Contrast, Findings
from pragdiv.reporting.analysis.rows import Pair

MOST_NAMED = 4


def rival_answer(findings: Findings) -> list[str]:
    """Return a headline about the best row against its best baseline, then the rows that win and lose."""
    section = findings.section
    wanted = ("accuracy", "slot_error", section.likelihood, *section.user_scores)
    if not section.against or not (scores := [score for score in wanted if score in findings.tests]):
        return []
    score, tested = scores[0], findings.tests[scores[0]]
    sign = -1 if score in names.LOWER_IS_BETTER else 1

    def merit(pair: Pair) -> tuple[object, ...]:
        row, other = pair
        means = (sign * (each.mean(score) or 0) for each in (row, other))
        return row.decoder != "human", row.decoder not in names.BASELINES, not row.steered, *means

    best = max(tested, key=merit)
    changes = [
        _change(findings, key, findings.tests[key][best]) for key in scores if best in findings.tests[key]
    ]
    sentences = [f"{best.row.title} against {best.against.title}: {changes[0]}."]
    sentences += [f"For the same two rows: {change}." for change in changes[1:]]
    if len(tested) > 1:
        sentences.append(
            f"That is one of {len(tested)} tests against {section.against}. The p-values allow for their "
            "number, and the intervals do not."
        )
    for word, direction in (("higher", 1), ("lower", -1)) if len(tested) > 1 else ():
        found = [
            pair for pair, gain in tested.items() if gain.significant and gain.difference * direction > 0
        ]
        for alike in names.grouped(found, lambda pair: pair.against.title)[:MOST_NAMED]:
            titles = [pair.row.title for pair in alike[:MOST_NAMED]]
            titles += [f"{len(alike) - MOST_NAMED} more"] * (len(alike) > MOST_NAMED)
            sentences.append(
                f"Compared with {alike[0].against.title}, {_name(findings, score)} is significantly {word} "
                f"for {names.listed(titles)}."
            )
    return sentences


def _name(findings: Findings, score: str) -> str:
    return "accuracy" if score == "accuracy" else findings.section.score_name(score)


def _change(findings: Findings, score: str, gain: Contrast) -> str:
    places = findings.section.decimals(score)
    parts = [_name(findings, score), names.score_text(score, gain.difference, "+", places)]
    parts += [
        "points" * (score in (*names.PERCENTAGES, "slot_error")),
        names.interval_text(score, gain.interval, places),
    ]
    verdict = f"which is {'' if gain.significant else 'not '}significant"
    return f"{' '.join(filter(None, parts))}, {verdict}"
