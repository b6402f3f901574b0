"""A speaker's probability of a given text."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from pragdiv.errors import UserError
from pragdiv.games import Game
from pragdiv.progress import in_batches
from pragdiv.speakers.base import Speaker
from pragdiv.text import words


def text_encoder(speaker: Any) -> Callable[[str], Sequence[int]]:
    """The speaker's `encode`, or else its `tokens`. Other words are its unknown token, or drop out."""
    if hasattr(speaker, "encode"):
        return speaker.encode
    if not hasattr(speaker, "tokens"):
        raise UserError(f"{type(speaker).__name__} cannot read a text. Give it `encode` or `tokens`.")
    ids, unknown = {token: number for number, token in enumerate(speaker.tokens)}, speaker.lexicon.unknown
    return lambda text: [token for word in words(text) if (token := ids.get(word, unknown)) is not None]


@torch.inference_mode()
def log_probabilities(
    speaker: Speaker, games: Sequence[Game], said: Sequence[tuple[Sequence[int], bool]]
) -> list[float]:
    """Of each text's tokens and, unless it was cut, of its end. `said` has both for each target."""
    targets = [game.target for game in games]
    speaker.prepare(list(dict.fromkeys(targets)))
    ends = list(speaker.lexicon.ends)

    def follow(positions: list[int]) -> list[float]:
        texts = [[*said[at][0], *([] if said[at][1] else ends[:1])] for at in positions]
        prefixes, totals = speaker.begin([targets[at] for at in positions]), torch.zeros(len(positions))
        alive = list(range(len(positions)))
        for step in range(max(map(len, texts))):
            log_probs = prefixes.logits().float().log_softmax(dim=1)
            log_probs[:, ends[0]] = log_probs[:, ends].logsumexp(dim=1)  # any of them ends a text
            tokens = torch.tensor([texts[own][step] for own in alive], device=speaker.device)
            totals[alive] += log_probs.gather(1, tokens[:, None]).squeeze(1).cpu()
            if rows := [row for row, own in enumerate(alive) if step + 1 < len(texts[own])]:
                parents = torch.tensor(rows, device=speaker.device)
                prefixes, alive = prefixes.extend(parents, tokens[parents]), [alive[row] for row in rows]
        return totals.tolist()

    batches = in_batches(range(len(targets)), follow, speaker.rows_per_batch)
    return [total for totals in batches for total in totals]
