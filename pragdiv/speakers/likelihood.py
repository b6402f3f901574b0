from collections.abc import Callable
from typing import Any


def text_encoder(speaker: Any) -> Callable[[str], list[int]]:
    return speaker.encode


def log_probabilities(speaker: Any, games: Any, said: Any) -> list[float]:
    return speaker.token_log_likelihoods(games, said)
