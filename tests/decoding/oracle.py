"""The speaker, rules and searches from their formulas: float64, one prefix at a time, no shared code."""

import itertools
import math
from functools import cache

import numpy as np
from scipy.special import expit, log_softmax, softmax

PAD, START, END, UNKNOWN = range(4)


class Speaker:
    def __init__(self, state_dict, grid_of, location_of=None, sentinel_reset=False):
        self.w = {name: value.double().numpy() for name, value in state_dict.items()}
        self.grid_of, self.location_of, self.sentinel_reset = grid_of, location_of, sentinel_reset
        self.state = cache(self._state)

    def _state(self, referent, prefix):
        """The logits, attention, h and c after the start token and `prefix`."""
        w, grid = self.w, self.grid_of(referent).double().numpy()
        location = self.location_of(referent) if self.location_of else []
        cells = np.maximum(grid @ w["to_values.weight"].T + w["to_values.bias"], 0)
        v = np.maximum(w["to_summary.weight"] @ [*grid.mean(axis=0), *location] + w["to_summary.bias"], 0)
        before, c = self.state(referent, prefix[:-1])[2:] if prefix else np.zeros((2, cells.shape[1]))
        x = np.concatenate([w["embedding.weight"][prefix[-1] if prefix else START], v])
        gates = w["lstm.weight_ih"] @ x + w["lstm.bias_ih"] + w["lstm.weight_hh"] @ before + w["lstm.bias_hh"]
        i, f, g, o = np.split(gates, 4)
        c = expit(f) * c + expit(i) * np.tanh(g)
        h = expit(o) * np.tanh(c)
        remembered = 0 if self.sentinel_reset else w["sentinel_hidden.weight"] @ before
        s = expit(w["sentinel_input.weight"] @ x + remembered) * np.tanh(c)
        keys = [*(w["value_key.weight"] @ cell for cell in cells), w["sentinel_key.weight"] @ s]
        a = softmax([w["attention_weight.weight"][0] @ np.tanh(key + w["query.weight"] @ h) for key in keys])
        return w["to_logits.weight"] @ (a[:-1] @ cells + a[-1] * s + h) + w["to_logits.bias"], a, h, c

    def p(self, referent, prefix):
        return softmax(self.state(referent, prefix)[0])

    def likelihood(self, referent, tokens):
        return math.prod(self.p(referent, tokens[:place])[token] for place, token in enumerate(tokens))


def literal(speaker, referents, prefix):
    return np.log(speaker.p(referents[0], prefix))


def es(lam):
    """The paper's sum, divided by the number of distractors."""

    def rule(speaker, referents, prefix):
        target, *others = (np.log(speaker.p(referent, prefix)) for referent in referents)
        return sum(target - (1 - lam) * other for other in others) / len(others) if others else target

    return rule


def rsa(alpha, carry_belief=False, softmax_of_probabilities=False):
    def rule(speaker, referents, prefix):
        p = np.array([speaker.p(referent, prefix) for referent in referents])
        p = softmax(p, axis=1) if softmax_of_probabilities else p
        b = np.array([speaker.likelihood(r, prefix) if carry_belief else 1 for r in referents])
        return log_softmax(np.log(p[0]) + alpha * np.log(b[0] * p[0] / (b @ p)))

    return rule


def scorer(speaker, rule, referents, plausibility=0, allow_unknown=False):
    """From a prefix to {allowed token: score}."""

    @cache
    def scores(prefix):
        banned = {PAD, START} | (set() if allow_unknown else {UNKNOWN}) | (set() if prefix else {END})
        p = {token: p for token, p in enumerate(speaker.p(referents[0], prefix)) if token not in banned}
        ruled, bar = rule(speaker, referents, prefix), plausibility * max(p.values())
        return {token: ruled[token] for token in p if p[token] >= bar}

    return scores


def without_end(tokens):
    return tuple(token for token in tokens if token != END)


def beam(scores, width, max_length, finish_all=False, merit=None, candidates=None):
    """[(tokens, total)], best first. `merit(tokens, total)` reorders each step's best `candidates`."""
    kept = [((), 0.0)]
    for _ in range(max_length):
        pool = [(tokens, total) for tokens, total in kept if END in tokens]
        for tokens, total in kept:
            if END not in tokens:
                pool += [((*tokens, token), total + score) for token, score in scores(tokens).items()]
        pool.sort(key=lambda hypothesis: -hypothesis[1])
        if merit:
            pool = sorted(pool[:candidates], key=lambda one: -merit(without_end(one[0]), one[1]))
        kept = pool[:width]
        if END in kept[0][0] and not finish_all:
            break
    return [(without_end(tokens), total) for tokens, total in kept]


def every_utterance(scores, words, max_length):
    """{tokens: total} of all that end within the limit or are cut off by it."""
    totals = {}
    for length in range(1, max_length + 1):
        for tokens in itertools.product(words, repeat=length):
            said = (*tokens, END)[:max_length]
            totals[tokens] = sum(scores(said[:place])[token] for place, token in enumerate(said))
    return totals
