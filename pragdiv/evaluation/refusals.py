"""Items about which a server gave no text. They are counted, and left out of every score."""

import logging
from collections.abc import Callable, Sequence

from pragdiv.games import Game, Utterance
from pragdiv.metrics.base import Scores
from pragdiv.metrics.diversity import percent
from pragdiv.progress import examples

log = logging.getLogger(__name__)


def score_answered(
    score: Callable[[Sequence[Game], Sequence[Utterance]], Scores],
    games: Sequence[Game],
    utterances: Sequence[Utterance],
) -> Scores:
    """Return the scores of the items that have a text. A refused item has None in every column."""
    if all(utterance.refused is None for utterance in utterances):
        return score(games, utterances)
    refused = [bool(utterance.refused) for utterance in utterances]
    answered = [position for position, is_refused in enumerate(refused) if not is_refused]
    scored = answered or [0]  # with no text at all, one item shows which scores there would be
    scores = score([games[at] for at in scored], [utterances[at] for at in scored])
    values = scores.values if answered else dict.fromkeys(scores.values)
    placed = {name: dict(zip(answered, column, strict=False)) for name, column in scores.per_item.items()}
    if ids := [utterance.id for utterance in utterances if utterance.refused]:
        items = f"{len(ids):,} of {len(games):,} items ({examples(ids)})"
        log.warning(f"The speaker refused or gave no text for {items}. The scores leave them out.")
    return Scores(
        values | {"refused": percent(refused)},
        {name: list(map(column.get, range(len(games)))) for name, column in placed.items()}
        | {"refused": refused},
        (scores.settings if answered else {}) | {"refused_items": len(ids)},
        scores.averages | {"refused": "refused"},
    )
