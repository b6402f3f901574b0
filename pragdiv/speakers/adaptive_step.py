"""One decoding step of the adaptive speaker, with everything precomputed that can be."""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.speakers.adaptive_network import AdaptiveNetwork
from pragdiv.vision.linear import FrozenLinear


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
        self.value_key = FrozenLinear(network.value_key.weight, None, dtype)
        self.query = FrozenLinear(network.query.weight, None, dtype)
        self.sentinel_key = FrozenLinear(network.sentinel_key.weight, None, dtype)
        self.attention_weight = network.attention_weight.weight[0].detach()
        self.to_logits = FrozenLinear(network.to_logits.weight, network.to_logits.bias, dtype)

    def project(self, grids: Tensor, locations: Tensor) -> tuple[Tensor, Tensor]:
        """As `AdaptiveNetwork.encode`."""
        grids = grids.float()
        summaries = self.to_summary(torch.cat([grids.mean(dim=1), locations], dim=1)).relu_()
        return self.to_values(grids).relu_(), summaries


@dataclass
class AdaptivePrefixes:
    weights: StepWeights
    encodings: Encodings
    referents: Tensor  # [rows], into `encodings`
    tokens: Tensor  # [rows], the last of each prefix
    hidden: Tensor | None = None  # [rows, hidden], before that token; None at the start
    cell: Tensor | None = None
    _attention: Tensor | None = field(default=None, init=False)

    def logits(self) -> Tensor:
        hidden, sentinel = self._recur()
        self._attention = attention = self._attend(hidden, sentinel)
        values, cells = self.encodings.values, self.weights.sizes.cells
        places = self.referents[:, None] * cells + torch.arange(cells, device=values.device)
        shares = attention[:, :-1].to(values.dtype)
        context = F.embedding_bag(places, values.flatten(0, 1), per_sample_weights=shares, mode="sum")
        return self.weights.to_logits(torch.addcmul(hidden, attention[:, -1:], sentinel).add_(context))

    def extend(self, parents: Tensor, tokens: Tensor) -> "AdaptivePrefixes":
        assert self.hidden is not None and self.cell is not None, "logits() comes before extend()"
        state = (part.index_select(0, parents) for part in (self.hidden, self.cell))
        return AdaptivePrefixes(self.weights, self.encodings, self.referents[parents], tokens, *state)

    def attention(self) -> Tensor | None:
        return self._attention

    def _recur(self) -> tuple[Tensor, Tensor]:
        gates = self.weights.word_gates.index_select(0, self.tokens)
        gates += self.encodings.gates.index_select(0, self.referents)
        if self.hidden is not None:
            gates += self.weights.recurrent(self.hidden)
        gates, width = gates.float(), self.weights.sizes.hidden
        write, keep, show, sentinel = gates[:, :-width].sigmoid_().chunk(4, dim=1)
        cell = _tanh(gates[:, -width:]).mul_(write)
        self.cell = cell if self.cell is None else cell.addcmul_(keep, self.cell)
        squashed_cell = _tanh(self.cell)
        self.hidden = show * squashed_cell
        return self.hidden, squashed_cell.mul_(sentinel)

    def _attend(self, hidden: Tensor, sentinel: Tensor) -> Tensor:
        query, weight = self.weights.query(hidden).float(), self.weights.attention_weight
        on_cells = _tanh(self.encodings.keys.index_select(0, self.referents).add_(query[:, None])) @ weight
        on_sentinel = _tanh(query + self.weights.sentinel_key(sentinel)) @ weight
        return torch.cat([on_cells, on_sentinel[:, None]], dim=1).softmax(dim=1)


def _tanh(values: Tensor) -> Tensor:
    return values.tanh()


def _gates(lstm: Tensor, sentinel: Tensor) -> Tensor:
    write, keep, candidate, show = lstm.chunk(4)
    return torch.cat([write, keep, show, sentinel, candidate])
