"""The decoders written straightforwardly: one item at a time, with its hypotheses and referents as a batch.

Each returns its tokens and its narrowest decision, which shows whether another text can be put down to a tie.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pragdiv.speakers.adaptive_network import AdaptiveNetwork
from pragdiv.vocabulary import END, PAD, START, UNKNOWN

WIDTH, MAX_LENGTH = 5, 20
Score = Callable[[Tensor], Tensor]  # log-probabilities [hypotheses, referents, words] to [hypotheses, words]
Outcome = tuple[tuple[int, ...], float]


def literal(log_p: Tensor) -> Tensor:
    return log_p[:, 0]


def es(lam: float, log_p: Tensor) -> Tensor:
    return (log_p[:, :1] - (1 - lam) * log_p[:, 1:]).sum(dim=1)


def rsa(alpha: float, log_p: Tensor) -> Tensor:
    return (log_p[:, 0] + alpha * (log_p[:, 0] - log_p.logsumexp(dim=1))).log_softmax(dim=1)


def top_k(k: int, ordered: Tensor) -> Tensor:
    return torch.arange(len(ordered), device=ordered.device) < k


def nucleus(p: float, ordered: Tensor) -> Tensor:
    return ordered.cumsum(dim=0) - ordered < p


class Item:
    """The state of one item's hypotheses, as [hypotheses, referents, width]."""

    def __init__(self, network: AdaptiveNetwork, grids: Tensor) -> None:
        self.network = network
        grids = grids.to(network.to_values.weight)
        self.values, self.summaries = network.encode(grids, grids.new_empty(len(grids), 0))
        self.keys = network.value_key(self.values)
        self.hidden = self.cell = grids.new_zeros(1, len(grids), network.sizes.hidden)

    def scores(self, score: Score, parents: list[int], words: list[int]) -> Tensor:
        net, previous, cell = self.network, self.hidden[parents], self.cell[parents]
        embedded = net.embedding.weight[words][:, None]
        x = torch.cat(torch.broadcast_tensors(embedded, self.summaries), dim=2)
        state = net.lstm(x.flatten(0, 1), (previous.flatten(0, 1), cell.flatten(0, 1)))
        self.hidden, self.cell = (part.view_as(previous) for part in state)
        sentinel = (net.sentinel_input(x) + net.sentinel_hidden(previous)).sigmoid() * self.cell.tanh()
        keys = torch.cat(
            [self.keys.expand(len(words), -1, -1, -1), net.sentinel_key(sentinel)[:, :, None]], 2
        )
        weights = net.attention_weight((keys + net.query(self.hidden)[:, :, None]).tanh())[..., 0].softmax(2)
        context = torch.einsum("hrc,rcw->hrw", weights[..., :-1], self.values) + weights[..., -1:] * sentinel
        logits = net.to_logits((context + self.hidden).contiguous())  # or it becomes many small products
        scores = score(logits.float().log_softmax(dim=2))
        scores[:, [PAD, START, UNKNOWN, *([END] if words == [START] else [])]] = -math.inf
        return scores


def beam(item: Item, score: Score, width: int = WIDTH) -> Outcome:
    live: list[tuple[float, tuple[int, ...], int]] = [(0.0, (START,), 0)]  # total, tokens, parent
    ended: list[tuple[float, tuple[int, ...], int]] = []
    narrowest = math.inf
    for _ in range(MAX_LENGTH):
        scores = item.scores(score, [parent for *_, parent in live], [tokens[-1] for _, tokens, _ in live])
        gains, words = (part.tolist() for part in scores.topk(width + 1))
        pool = ended + [
            (total + gain, (*tokens, word), row)
            for row, (total, tokens, _) in enumerate(live)
            for gain, word in zip(gains[row], words[row], strict=True)
        ]
        pool.sort(key=lambda hypothesis: -hypothesis[0])
        narrowest = min(narrowest, pool[0][0] - pool[1][0], pool[width - 1][0] - pool[width][0])
        if pool[0][1][-1] == END:
            return pool[0][1][1:-1], narrowest
        live = [hypothesis for hypothesis in pool[:width] if hypothesis[1][-1] != END]
        ended = [hypothesis for hypothesis in pool[:width] if hypothesis[1][-1] == END]
    return live[0][1][1:], narrowest


def sample(item: Item, keep: Callable[[Tensor], Tensor], seed: int) -> Outcome:
    tokens, narrowest = [START], math.inf
    for draw in np.random.default_rng(seed).random(MAX_LENGTH, dtype=np.float32).tolist():
        probabilities = item.scores(literal, [0], tokens[-1:])[0].softmax(dim=0)
        ordered, order = probabilities.sort(descending=True)
        probabilities[order[~keep(ordered)]] = 0
        excess = (probabilities / probabilities.sum()).cumsum(dim=0) - (1 - draw)
        narrowest = min(narrowest, excess.abs().min().item())
        if (word := int((excess < 0).sum())) == END:
            break
        tokens.append(word)
    return tuple(tokens[1:]), narrowest
