"""Fitting a listener's memory to people's dialogues."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from pragdiv.games import Game
from pragdiv.listeners.base import Listener
from pragdiv.listeners.memory import MemorySettings, Remembering, is_all_described, logits_of, word_counts

STRENGTHS_AFTER_A_MISS = (0.25, 0.5, 0.75, 1.0)
# The deviations of the priors around the defaults, which keep a fit to a few dialogues near them.
LOG_WEIGHT_DEVIATION, AFTER_MISS_DEVIATION, SHARE_DEVIATION = 0.5, 0.15, 0.5


def fit_memory(base: Listener, games: Sequence[Game], source: str = "fitted") -> MemorySettings:
    """Return the settings under which the games' targets are likeliest, given each game's first reference.

    The games must have their histories, and must not be those that the listener is then scored on.
    """
    texts = [game.references[0] for game in games]
    usual = MemorySettings(texts=len(texts), word_counts=dict(word_counts(texts)), source=source)
    listener, said = Remembering(base, usual), [[text] for text in texts]
    literal = logits_of(base, games, said, keep=True)
    spreads = [np.asarray(spread).item() for spread in listener.spreads(games, literal)]
    unit, sizes = np.mean(spreads), [len(game.referents) for game in games]
    logits = np.concatenate([row[0] - row.max() for row in literal]) / unit
    scale, is_late = np.repeat(spreads, sizes) / unit, np.repeat(list(map(is_all_described, games)), sizes)
    listener.hear_histories(games)
    corrections = np.hstack(list(map(listener.correction, games, said)))[0]
    fits = []
    for after_miss in STRENGTHS_AFTER_A_MISS:
        settings = replace(usual, after_miss=after_miss)
        matches = np.hstack(list(map(Remembering(base, settings).evidence, games, said)))[0]
        parts = scale * np.array([matches * is_late, matches * ~is_late, corrections * is_late])
        loss, fitted = _fit_weights(logits, parts, sizes, settings)
        fits.append((loss + _penalty(after_miss - usual.after_miss, AFTER_MISS_DEVIATION), fitted))
    return min(fits, key=lambda fit: fit[0])[1]


def _fit_weights(
    logits: np.ndarray, parts: np.ndarray, sizes: list[int], usual: MemorySettings
) -> tuple[float, MemorySettings]:
    """Return the least loss and its settings. The arrays hold game after game, each with its target first.

    `parts` holds the match once all options are described, the match until then, and the correction.
    A temperature is fitted too and then dropped, so that a base that is too sure of itself biases nothing.
    """
    starts = np.cumsum([0, *sizes[:-1]])
    prior = np.array([np.log(usual.weight), usual.early, usual.correction])
    deviations = (LOG_WEIGHT_DEVIATION, SHARE_DEVIATION, SHARE_DEVIATION)

    def loss(values: np.ndarray) -> float:
        log_sharpness, log_weight, *shares = values
        scores = np.exp(log_sharpness) * (logits + np.exp(log_weight) * np.array([1, *shares]) @ parts)
        surprise = np.logaddexp.reduceat(scores, starts) - scores[starts]
        return surprise.sum() + sum(map(_penalty, values[1:] - prior, deviations))

    best = minimize(loss, np.array([0, *prior]), bounds=[(-5, 5), (-5, 6), (0, 1), (0, 5)])
    weight, (early, correction) = float(f"{np.exp(best.x[1]):.2g}"), best.x[2:].round(1).tolist()
    return best.fun, replace(usual, weight=weight, early=early, correction=correction)


def _penalty(distance: float, deviation: float) -> float:
    return (distance / deviation) ** 2 / 2
