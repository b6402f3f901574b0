"""What the tests against a named baseline found, in a few sentences."""

from pragdiv.reporting import names
from pragdiv.reporting.analysis.findings import Contrast, Findings
from pragdiv.reporting.analysis.rows import Pair

MOST_NAMED = 4


def rival_answer(findings: Findings) -> list[str]:
    """Return a headline about the best row against its best baseline, then the count of wins and losses."""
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
    sentences += [f"Beside that: {'; '.join(changes[1:])}."] if changes[1:] else []
    if len(tested) > 1:
        sentences.append(
            f"This is the pair with the best {_name(findings, score)} of the {len(tested)} that were tested "
            f"against {section.against}. The p-values allow for that number, and the intervals do not."
        )
        for word, direction in (("higher", 1), ("lower", -1)):
            found = [p for p, gain in tested.items() if gain.significant and gain.difference * direction > 0]
            shown = [f"{row.title} than for {other.title}" for row, other in found[:MOST_NAMED]]
            shown += [f"{len(found) - MOST_NAMED} more"] * (len(found) > MOST_NAMED)
            where = f"for {'; for '.join(shown)}" if shown else "in no pair"
            sentences.append(f"{section.score_name(score)} is significantly {word} {where}.")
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
    return f"{' '.join(filter(None, parts))}, {'' if gain.significant else 'not '}significant"
