"""One decoding step of the adaptive speaker, with everything precomputed that can be.

Every tanh(x) is taken as 2σ(2x) − 1, since torch's sigmoid is five times as fast on AMD. The factors of 2 are
folded into the weights, and the attention's softmax cancels its −1.
"""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.runtime import FrozenLinear
from pragdiv.speakers.adaptive_network import AdaptiveNetwork
from pragdiv.vocabulary import START


@dataclass(frozen=True)
class Encodings:
    """What the step needs of each of N referents. Rows of any batch point into it, and nothing is copied."""

    values: Tensor  # [N, cells, hidden]
    keys: Tensor  # [N, cells, attention]
    gates: Tensor  # [N, 5 · hidden]: the image's share of the gates, biases included


class StepWeights:
    """The LSTM's and the sentinel's gates side by side: write, keep, show, sentinel, candidate."""

    def __init__(self, network: AdaptiveNetwork, dtype: torch.dtype, sentinel_reset: bool) -> None:
        self.sizes, self.dtype, lstm = network.sizes, dtype, network.lstm
        from_word, from_image = _gates(lstm.weight_ih, network.sentinel_input.weight).chunk(2, dim=1)
        bias = _gates(lstm.bias_ih + lstm.bias_hh, lstm.bias_ih.new_zeros(self.sizes.hidden))
        sentinel_hidden = network.sentinel_hidden.weight * (not sentinel_reset)
        self.word_gates = F.linear(network.embedding.weight, from_word).to(dtype)
        self.image_gates = FrozenLinear(from_image, bias, dtype)
        self.recurrent = FrozenLinear(_gates(lstm.weight_hh, sentinel_hidden), None, dtype)
        self.to_values = FrozenLinear(network.to_values.weight, network.to_values.bias, dtype)
        self.to_summary = FrozenLinear(network.to_summary.weight, network.to_summary.bias, torch.float32)
        self.value_key = FrozenLinear(2 * network.value_key.weight, None, dtype)
        self.query = FrozenLinear(2 * network.query.weight, None, dtype)
        self.sentinel_key = FrozenLinear(2 * network.sentinel_key.weight, None, dtype)
        self.attention_weight = 2 * network.attention_weight.weight[0].detach()
        self.to_logits = FrozenLinear(network.to_logits.weight, network.to_logits.bias, dtype)

    def project(self, grids: Tensor, locations: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `AdaptiveNetwork.encode` does, from the packed weights."""
        grids = grids.float()
        summaries = self.to_summary(torch.cat([grids.mean(dim=1), locations], dim=1)).relu_()
        return self.to_values(grids).relu_(), summaries


@dataclass
class AdaptivePrefixes:
    weights: StepWeights
    encodings: Encodings
    referents: Tensor  # [rows], into `encodings`
    gates: Tensor  # [rows, 5 · hidden], before their sigmoid
    cell: Tensor | None = None  # [rows, hidden]; None at the start
    _hidden: Tensor = field(init=False)
    _attention: Tensor | None = field(default=None, init=False)

    @classmethod
    def begin(cls, weights: StepWeights, encodings: Encodings, referents: Tensor) -> "AdaptivePrefixes":
        return cls(weights, encodings, referents, encodings.gates[referents].add_(weights.word_gates[START]))

    def logits(self) -> Tensor:
        hidden, sentinel = self._recur()
        self._attention = attention = self._attend(hidden, sentinel)
        values, cells = self.encodings.values, self.weights.sizes.cells
        places = self.referents[:, None] * cells + torch.arange(cells, device=values.device)
        shares = attention[:, :-1].to(values.dtype)
        context = F.embedding_bag(places, values.flatten(0, 1), per_sample_weights=shares, mode="sum")
        return self.weights.to_logits(torch.addcmul(hidden, attention[:, -1:], sentinel).add_(context))

    def extend(self, parents: Tensor, tokens: Tensor) -> "AdaptivePrefixes":
        assert self.cell is not None, "logits() comes before extend()"
        # Siblings differ only in their last word, so they share the recurrent product.
        distinct, siblings = parents.unique(return_inverse=True)
        inherited = self.weights.recurrent(self._hidden.index_select(0, distinct))
        inherited += self.encodings.gates.index_select(0, self.referents[distinct])
        gates = inherited.index_select(0, siblings).add_(self.weights.word_gates.index_select(0, tokens))
        cell = self.cell.index_select(0, parents)
        return AdaptivePrefixes(self.weights, self.encodings, self.referents[parents], gates, cell)

    def attention(self) -> Tensor | None:
        """Return the weights behind the next token as [rows, cells + 1], the sentinel's last."""
        return self._attention

    def _recur(self) -> tuple[Tensor, Tensor]:
        write, keep, show, sentinel, candidate = self.gates.float().sigmoid_().chunk(5, dim=1)
        cell = torch.addcmul(-write, write, candidate, value=2)
        self.cell = cell if self.cell is None else cell.addcmul_(keep, self.cell)
        squashed_cell = (2 * self.cell).sigmoid_().mul_(2).sub_(1)
        self._hidden = show * squashed_cell
        return self._hidden, squashed_cell.mul_(sentinel)

    def _attend(self, hidden: Tensor, sentinel: Tensor) -> Tensor:
        query, weight = self.weights.query(hidden).float(), self.weights.attention_weight
        keys = self.encodings.keys.index_select(0, self.referents)
        on_cells = keys.add_(query[:, None]).sigmoid_() @ weight
        on_sentinel = (query + self.weights.sentinel_key(sentinel)).sigmoid_() @ weight
        return torch.cat([on_cells, on_sentinel[:, None]], dim=1).softmax(dim=1)


def _gates(lstm: Tensor, sentinel: Tensor) -> Tensor:
    write, keep, candidate, show = lstm.chunk(4)
    return torch.cat([write, keep, show, sentinel, 2 * candidate])
