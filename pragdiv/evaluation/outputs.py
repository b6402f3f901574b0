"""Several texts for each item, which `outputs=N` asks for."""

import logging
from collections.abc import Sequence
from typing import Any

from pragdiv.config.job import Config
from pragdiv.errors import UserError
from pragdiv.games import Utterance
from pragdiv.progress import examples

log = logging.getLogger(__name__)


def outputs_of(config: Config) -> int | None:
    """Return how many texts are asked for. In a sweep, greedy search stays a baseline with its one text."""
    is_baseline = config.command == "sweep" and config.choices.get("decoder") == "greedy"
    return None if is_baseline else config.outputs


def with_outputs(decoder: Any, config: Config) -> Any:
    """Return the decoder that gives as many texts as are asked for, or refuse one that cannot."""
    if (count := outputs_of(config) or 1) == 1:
        return decoder
    if not hasattr(decoder, "with_outputs"):
        raise UserError(
            f"{type(decoder).__name__} gives one text for each item. Remove outputs=, or choose a sampler, "
            "beam, diverse_beam or rerank. A class of your own needs with_outputs: see docs/extending.md."
        )
    return decoder.with_outputs(count)


def notice_fewer(utterances: Sequence[Utterance], config: Config) -> None:
    asked = outputs_of(config) or max(len(utterance.texts) for utterance in utterances)
    if short := [utterance.id for utterance in utterances if len(utterance.texts) < asked]:
        items = f"{len(short):,} of {len(utterances):,} items ({examples(short)})"
        log.warning(f"{items} have fewer than {asked} texts, and are scored on those that they have.")
