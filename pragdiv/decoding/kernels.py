"""A step's softmax, rule, bans and choice, compiled by Numba. A hypothesis stays in the cache throughout.

rules.py and truncations.py hold the plain formulas, and tests hold these equal to them.
"""

import math

import numpy as np
from numba import prange
from numpy import float32, int32

from pragdiv.decoding.fused import MIN_P, RSA, TOP_K, TYPICAL, WHOLE, Cut, Step
from pragdiv.kernels import FARTHEST, ONE, ZERO, bits_of, compiled, exp, float_of, log, parallel, vectorised

LARGEST = float32(1e30)  # of a logit. Beyond it, the plain formulas take over.
BANNED = float32(-1e36)
MAGNITUDE = 2**31 - 1  # the bits of a float32 but its sign
LANES = 128


@parallel
def best(step: Step, threads: int, scores: np.ndarray, tokens: np.ndarray) -> bool:
    done = 0
    for thread in prange(threads):
        done += _best(step, np.int64(thread), threads, scores, tokens)
    return done == threads


@parallel
def sample(
    step: Step, threads: int, scores: np.ndarray, tokens: np.ndarray, cut: Cut, draws: np.ndarray
) -> bool:
    done = 0
    for thread in prange(threads):
        done += _sample(step, np.int64(thread), threads, scores, tokens, cut, draws)
    return done == threads


@compiled
def _best(step: Step, part: int, parts: int, scores: np.ndarray, tokens: np.ndarray) -> bool:
    """Fills in each hypothesis's highest scores, and of equal ones the first. False for extreme logits."""
    own, spare = np.empty(step.logits.shape[2], float32), np.empty(step.logits.shape[2], float32)
    for row in range(part * len(scores) // parts, (part + 1) * len(scores) // parts):
        offset = _score(step, row, own, spare)
        if math.isnan(offset):
            return False
        _highest(own, scores[row], tokens[row])
        for place in range(scores.shape[1]):
            scores[row, place] = scores[row, place] + offset if scores[row, place] > BANNED else -np.inf
    return True


@compiled
def _sample(
    step: Step, part: int, parts: int, scores: np.ndarray, tokens: np.ndarray, cut: Cut, draws: np.ndarray
) -> bool:
    """As `best`, with the token at which the cumulative distribution reaches 1 less each draw."""
    size = step.logits.shape[2]
    own, distances, masses = np.empty(size, float32), np.empty(size, float32), np.empty(size, float32)
    kept, reached = np.empty(size, np.uint32), np.empty(size)
    for row in range(part * len(scores) // parts, (part + 1) * len(scores) // parts):
        offset, peak = _score(step, row, own, distances), _range(own)[1]
        if math.isnan(offset) or peak <= BANNED:
            return False
        total = _temper(own, peak, cut, distances, masses)
        count = _truncate(distances, masses, total, cut, kept)
        so_far = 0.0
        for at in range(count):
            reached[at] = so_far = so_far + masses[at]
        for place in range(draws.shape[1]):
            point, chosen = (1.0 - draws[row, place]) * so_far, 0
            while reached[chosen] < point:
                chosen += 1
            tokens[row, place], scores[row, place] = kept[chosen], own[kept[chosen]] + offset
    return True


@compiled
def _range(values: np.ndarray) -> tuple[float32, float32]:
    """The bits are made to sort as whole numbers, whose extremes are vectorised. A NaN sorts outermost."""
    bits, least, most = values.view(int32), int32(2**31 - 1), int32(-(2**31))
    for at in range(len(bits)):
        own = int32(bits[at] ^ (bits[at] >> 31 & MAGNITUDE))
        least, most = min(least, own), max(most, own)
    return float_of(least ^ (least >> 31 & MAGNITUDE)), float_of(most ^ (most >> 31 & MAGNITUDE))


@vectorised
def _log_sum_exp(values: np.ndarray, peak: float32) -> float32:
    total = ZERO
    for at in range(len(values)):
        total += exp(max(values[at] - peak, -FARTHEST))
    return peak + log(total)


@compiled
def _score(step: Step, row: int, scores: np.ndarray, spare: np.ndarray) -> float:
    """Fills in the scores but for a constant, and gives that. It is NaN for extreme logits."""
    logits, normalisers = step.logits[row], step.normalisers[row]
    for referent in range(len(logits)):
        least, most = _range(logits[referent])
        if not -LARGEST <= least <= most <= LARGEST:
            return math.nan
        normalisers[referent] = _log_sum_exp(logits[referent], most)
    if step.rule == RSA and len(logits) > 1:
        _utilities(logits, normalisers, float32(step.strength), scores)
        offset = -_log_sum_exp(scores, _range(scores)[1])
    else:
        offset = _suppress(logits, normalisers, float32(step.strength / max(len(logits) - 1, 1)), scores)
    _ban(step, row, scores)
    if step.plausibility:
        _suppress(logits[:1], normalisers, ZERO, spare)
        _ban(step, row, spare)
        bar = _range(spare)[1] + float32(math.log(step.plausibility))
        for token in range(len(scores)):
            scores[token] = scores[token] if spare[token] >= bar else BANNED
    return float(offset)


@vectorised
def _suppress(logits: np.ndarray, normalisers: np.ndarray, weight: float32, scores: np.ndarray) -> float32:
    target, offset = logits[0], -normalisers[0]
    for token in range(len(scores)):
        scores[token] = target[token]
    for referent in range(1, len(logits)):
        distractor, offset = logits[referent], offset + weight * normalisers[referent]
        for token in range(len(scores)):
            scores[token] -= weight * distractor[token]
    return offset


@vectorised
def _utilities(logits: np.ndarray, normalisers: np.ndarray, alpha: float32, scores: np.ndarray) -> None:
    target, normaliser = logits[0], normalisers[0]
    most = float32(80)  # so that thousands of odds can be added
    scores[:] = ONE
    for referent in range(1, len(logits)):
        distractor, shift = logits[referent], normaliser - normalisers[referent]
        for token in range(len(scores)):
            scores[token] += exp(min(max(distractor[token] - target[token] + shift, -most), most))
    for token in range(len(scores)):
        scores[token] = target[token] - normaliser - alpha * log(scores[token])


@compiled
def _ban(step: Step, row: int, scores: np.ndarray) -> None:
    for token in step.banned:
        scores[token] = BANNED
    for at in range(0 if step.lengths[row] else len(step.ends)):
        scores[step.ends[at]] = BANNED


@compiled
def _highest(values: np.ndarray, scores: np.ndarray, tokens: np.ndarray) -> None:
    """The highest k are no lower than the kth highest peak of any k or more parts, which is quick to find."""
    peaks = values[:LANES].copy()
    table = values[: len(values) // LANES * LANES].reshape(-1, LANES)
    for row in range(len(table)):
        for lane in range(LANES):
            peaks[lane] = max(peaks[lane], table[row, lane])
    scores[:], tokens[:] = BANNED, 0
    for lane in range(LANES):
        if peaks[lane] > scores[-1]:
            _insert(peaks[lane], 0, scores, tokens)
    bar, scores[:] = max(scores[-1], BANNED / float32(2)), BANNED
    for lane in range(LANES):
        for token in range(lane if peaks[lane] >= bar else table.size + lane, len(values), LANES):
            if values[token] >= bar:
                _insert(values[token], token, scores, tokens)


@compiled
def _insert(score: float32, token: int, scores: np.ndarray, tokens: np.ndarray) -> None:
    for place in range(len(scores)):
        if score > scores[place] or (score == scores[place] and token < tokens[place]):
            score, token, scores[place], tokens[place] = scores[place], tokens[place], score, token


@vectorised
def _temper(
    scores: np.ndarray, peak: float32, cut: Cut, distances: np.ndarray, masses: np.ndarray
) -> float32:
    """Each token's mass, and its distance from what the truncation prefers. Gives the whole mass."""
    sharpness, widest = float32(1 / cut.temperature), float32(cut.temperature * 100)
    total = weighted = ZERO
    for token in range(len(scores)):
        distance = min(peak - scores[token], widest) * sharpness
        mass = exp(-min(distance, FARTHEST)) * float32(distance < FARTHEST)
        distances[token], masses[token] = distance, mass
        total += mass
        weighted += mass * distance
    for token in range(len(scores) if cut.kind == TYPICAL else 0):
        distances[token] = abs(distances[token] - weighted / total)
    return total


@compiled
def _truncate(distances: np.ndarray, masses: np.ndarray, total: float32, cut: Cut, kept: np.ndarray) -> int:
    """Moves the kept tokens to the front, in their order, and counts them. Nothing is sorted."""
    counts = cut.kind == TOP_K
    wanted = float32(cut.size if counts else cut.size * total)
    limit = float32(np.inf if cut.kind == WHOLE else -math.log(cut.size) if cut.kind == MIN_P else 2)
    while (
        cut.kind not in (WHOLE, MIN_P) and limit < 200 and _within(distances, masses, limit, counts) < wanted
    ):
        limit *= float32(1.5)
    count = 0
    for token in range(len(kept)):
        if distances[token] <= limit and masses[token]:
            kept[count], distances[count], masses[count] = token, distances[token], masses[token]
            count += 1
    if cut.kind in (WHOLE, MIN_P):
        return count
    # Bisects the bits of the distance at which enough is reached. Of tokens at it, the first ones are kept.
    distances, masses, short, enough = distances[:count], masses[:count], -1, int(bits_of(limit))
    reached = ZERO
    while enough - short > 1:
        middle = (short + enough) // 2
        within = _within(distances, masses, float_of(middle), counts)
        short, enough, reached = (short, middle, reached) if within >= wanted else (middle, enough, within)
    limit, count = float_of(enough), 0
    for at in range(len(distances)):
        if distances[at] < limit or (distances[at] == limit and reached < wanted):
            reached += ZERO if distances[at] < limit else ONE if counts else masses[at]
            kept[count], masses[count] = kept[at], masses[at]
            count += 1
    return count


@vectorised
def _within(distances: np.ndarray, masses: np.ndarray, limit: float32, counts: bool) -> float32:
    """The number or the mass of the tokens."""
    total = ZERO
    for at in range(len(distances)):
        total += (ONE if counts else masses[at]) * float32(distances[at] <= limit)
    return total
