"""All of the adaptive speaker's step but its matrix products, compiled by Numba. See adaptive_step.py."""

import numpy as np
from numba import prange
from numpy import float32, ndarray

from pragdiv.kernels import FARTHEST, ONE, ZERO, exp, parallel, vectorised

TWO = float32(2)


@parallel
def recur(parts: tuple[ndarray, ...], places: ndarray, states: ndarray) -> None:
    """Fills in each row's cell, hidden state and sentinel [3, rows, hidden].

    `places` [4, rows] points into `parts`: the three shares of the gates, and the last cells.
    """
    for row in prange(places.shape[1]):
        gates = parts[0][places[0, row]], parts[1][places[1, row]], parts[2][places[2, row]]
        _recur(gates, parts[3][places[3, row]], states[0, row], states[1, row], states[2, row])


@parallel
def attend(
    encodings: tuple[ndarray, ndarray],
    referents: ndarray,
    queries: tuple[ndarray, ndarray, ndarray],
    states: ndarray,
    attention: ndarray,
    outputs: ndarray,
) -> None:
    """`queries` are each row's own, its sentinel's key, and the weights of their sum."""
    for row in prange(len(referents)):
        _weigh(encodings[0][referents[row]], queries[0][row], queries[1][row], queries[2], attention[row])
        _blend(encodings[1][referents[row]], attention[row], states[1, row], states[2, row], outputs[row])


@vectorised
def _sigmoid(x: float32) -> float32:
    return ONE / (ONE + exp(-min(max(x, -FARTHEST), FARTHEST)))


@vectorised
def _recur(
    shares: tuple[ndarray, ...], last: ndarray, cell: ndarray, hidden: ndarray, sentinel: ndarray
) -> None:
    """A loop over many arrays would not be vectorised, as they might overlap."""
    first, second, third = shares
    gates = np.empty_like(first)
    for at in range(len(gates)):
        gates[at] = _sigmoid(first[at] + second[at] + third[at])
    write, keep, show, watch, candidate = gates.reshape(5, len(cell))
    for at in range(len(cell)):
        cell[at] = write[at] * (TWO * candidate[at] - ONE) + keep[at] * last[at]
    for at in range(len(cell)):
        sentinel[at] = TWO * _sigmoid(TWO * cell[at]) - ONE
    for at in range(len(cell)):
        hidden[at] = show[at] * sentinel[at]
    for at in range(len(cell)):
        sentinel[at] *= watch[at]


@vectorised
def _weigh(
    keys: ndarray, query: ndarray, sentinel_key: ndarray, weights: ndarray, attention: ndarray
) -> None:
    """The sigmoids are taken in one run, as a row of keys is too short for vectors."""
    cells, width = keys.shape
    sums = np.empty((cells + 1, width), float32)
    for cell in range(cells):
        for at in range(width):
            sums[cell, at] = keys[cell, at] + query[at]
    for at in range(width):
        sums[cells, at] = sentinel_key[at] + query[at]
    flat = sums.reshape(sums.size)
    for at in range(len(flat)):
        flat[at] = _sigmoid(flat[at])
    peak, total = -float32(1e30), ZERO
    for cell in range(cells + 1):
        score = ZERO
        for at in range(width):
            score += sums[cell, at] * weights[at]
        attention[cell], peak = score, max(peak, score)
    for cell in range(cells + 1):
        attention[cell] = exp(max(attention[cell] - peak, -FARTHEST))
        total += attention[cell]
    for cell in range(cells + 1):
        attention[cell] /= total


@vectorised
def _blend(values: ndarray, attention: ndarray, hidden: ndarray, sentinel: ndarray, output: ndarray) -> None:
    """Four cells at a time, so that the output is loaded and stored less often."""
    cells, share = len(values), attention[-1]
    for at in range(len(output)):
        output[at] = hidden[at] + share * sentinel[at]
    for cell in range(cells % 4):
        share = attention[cell]
        for at in range(len(output)):
            output[at] += share * values[cell, at]
    for cell in range(cells % 4, cells, 4):
        a, b, c, d = attention[cell], attention[cell + 1], attention[cell + 2], attention[cell + 3]
        for at in range(len(output)):
            output[at] += (
                a * values[cell, at]
                + b * values[cell + 1, at]
                + c * values[cell + 2, at]
                + d * values[cell + 3, at]
            )
