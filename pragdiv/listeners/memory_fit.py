"""Fitting a listener's memory to people's dialogues."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.listeners.memory import MemorySettings, Remembering, logits_of, word_counts

STRENGTHS_AFTER_A_MISS = (0.25, 0.5, 0.75, 1.0)
# The deviations of the priors around the defaults, which keep a fit to a few dialogues near them.
LOG_WEIGHT_DEVIATION, AFTER_MISS_DEVIATION = 0.5, 0.15


def fit_memory(base: Listener, games: Sequence[Game], source: str = "fitted") -> MemorySettings:
    """Return the settings under which the games' targets are likeliest, given each game's first reference.

    The games must have their histories, and must not be those that the listener is then scored on.
    """
    texts = [game.references[0] for game in games]
    usual = MemorySettings(texts=len(texts), word_counts=dict(word_counts(texts)), source=source)
    literal = logits_of(base, games, [[text] for text in texts], keep=True)
    spreads = [np.asarray(spread).item() for spread in Remembering(base).spreads(games, literal)]
    unit, sizes = np.mean(spreads), [len(game.referents) for game in games]
    logits = np.concatenate([row[0] - row.max() for row in literal]) / unit
    fits = []
    for after_miss in STRENGTHS_AFTER_A_MISS:
        listener = Remembering(base, replace(usual, after_miss=after_miss))
        evidence = [listener.evidence(game, [text])[0] for game, text in zip(games, texts, strict=True)]
        memory = np.concatenate(evidence) * np.repeat(spreads, sizes) / unit
        loss, weight = _fit_weight(logits, memory, sizes, usual.weight)
        fits.append(
            (loss + _penalty(after_miss - usual.after_miss, AFTER_MISS_DEVIATION), weight, after_miss)
        )
    _, weight, after_miss = min(fits)
    return replace(usual, weight=float(f"{weight:.2g}"), after_miss=after_miss)


def _fit_weight(
    logits: np.ndarray, memory: np.ndarray, sizes: list[int], usual: float
) -> tuple[float, float]:
    """Return the least loss and its weight. The arrays hold game after game, each with its target first.

    A temperature is fitted too and then dropped, so that a base that is too sure of itself does not bias it.
    """
    starts = np.cumsum([0, *sizes[:-1]])

    def loss(logs: np.ndarray) -> float:
        scores = np.exp(logs[0]) * (logits + usual * np.exp(logs[1]) * memory)
        surprise = np.logaddexp.reduceat(scores, starts) - scores[starts]
        return surprise.sum() + _penalty(logs[1], LOG_WEIGHT_DEVIATION)

    best = minimize(loss, np.zeros(2), bounds=[(-5, 5), (-5, 5)])
    return best.fun, usual * np.exp(best.x[1])


def _penalty(distance: float, deviation: float) -> float:
    return (distance / deviation) ** 2 / 2
