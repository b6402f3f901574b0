"""How many participants it takes to detect a difference between two decoders."""

import math
from dataclasses import dataclass

from scipy.special import stdtrit

LEVEL, POWER = 0.05, 0.8
MOST_PARTICIPANTS = 10_000
PARTICIPANT_SD = 5  # points by which the difference varies between participants


@dataclass(frozen=True)
class Expectation:
    """What a study is expected to find. The baseline is in percent, and the rest in points."""

    difference: float
    baseline: float
    item_sd: float  # by how much the difference varies between items


def participants_needed(expected: Expectation, conditions: int, items: int, trials: int) -> int | None:
    """Return the number in whole rounds of the lists, or None if no number suffices for so few items.

    The level is divided among the comparisons with the baseline, as the first step of Holm's correction does.
    """
    lists = items // trials * conditions
    shares = (expected.baseline / 100, (expected.baseline + expected.difference) / 100)
    between_items = (expected.item_sd / 100) ** 2
    # Items that differ so much in their gain differ at least half as much in their accuracies.
    within_items = max(sum(share * (1 - share) for share in shares) - between_items / 2, 0)
    level = LEVEL / max(conditions - 1, 1)
    for participants in range(lists, MOST_PARTICIPANTS + 1, lists):
        variance = between_items / items + (PARTICIPANT_SD / 100) ** 2 / participants
        variance += within_items / (participants * trials / conditions)
        freedom = min(participants, items) - 1
        errors = stdtrit(freedom, 1 - level / 2) + stdtrit(freedom, POWER)
        if errors * math.sqrt(variance) <= expected.difference / 100:
            return participants
    return None


def advice(expected: Expectation, conditions: int, items: int, trials: int) -> str:
    aim = f"To detect a gain of {expected.difference:g} points with {POWER:.0%} power"
    assumed = (
        f"This assumes a baseline of {expected.baseline:g}%, and a gain whose standard deviation is "
        f"{expected.item_sd:g} points between items and {PARTICIPANT_SD} between participants."
    )
    if (needed := participants_needed(expected, conditions, items, trials)) is None:
        return f"{aim}, {items:,} items are too few for any number of participants. Raise --items.\n{assumed}"
    raters = needed * trials // (items * conditions)
    return f"{aim}, you need {needed:,} participants who count, or {raters} for each list.\n{assumed}"
