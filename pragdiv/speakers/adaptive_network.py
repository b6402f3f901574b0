"""The adaptive-attention captioner of Lu et al. (2017), as it is trained.

Shapes: N referents, C grid cells, B utterances, T steps.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EXAGGERATION_PACE = 20  # Adam moves each weight by about lr a step, and this one must get to about 1
SCALES = 8


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    cells: int
    channels: int
    location: int = 0
    embedding: int = 256
    hidden: int = 512
    attention: int = 49
    sees_distractors: bool = False


class Comparison(nn.Module):
    """What the distractors change in the speaker's view of the target. Their order does not matter.

    It moves the target's features away from their mean, and adds to the summary what it finds by comparing
    the target with each one. Both begin at zero, so a trained speaker that gains it says what it said before.
    """

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, inputs = sizes.embedding, 2 * (sizes.channels + sizes.location) + SCALES
        self.pair = nn.Sequential(
            nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width), nn.LayerNorm(width)
        )
        self.output = nn.Linear(2 * width, width, bias=False)
        nn.init.zeros_(self.output.weight)
        self.exaggeration = nn.Parameter(torch.zeros(()))

    def forward(self, grids: Tensor, locations: Tensor, shown: Tensor, present: Tensor) -> tuple[Tensor, ...]:
        """Return the moved grids and locations, and the [N, embedding] to add to the summaries.

        `shown` is [N, 1 + D, inputs] with the target first, and `present` says which of the [N, D] are real.
        """
        target, present = shown[:, :1], present[:, :, None]
        differences, shares = target - shown[:, 1:], present / present.sum(dim=1, keepdim=True).clamp(min=1)
        away = EXAGGERATION_PACE * self.exaggeration * (shares * differences).sum(dim=1)
        # Nearness is given outright, at several scales. People's texts alone were too weak a teacher.
        distances = differences.norm(dim=2, keepdim=True) / target.norm(dim=2, keepdim=True).clamp(min=1e-6)
        nearness = 4 * torch.exp(-distances * torch.arange(1, SCALES + 1, device=shown.device) / 2)
        pairs = self.pair(torch.cat([differences, differences.abs(), nearness], dim=2)) * present
        # The floor keeps padding from counting, so that a game does not depend on its batch.
        strongest = pairs.amax(dim=1).clamp(min=0)
        found = self.output(torch.cat([strongest, (shares * pairs).sum(dim=1)], dim=1))
        channels = grids.shape[2]
        return grids + away[:, None, :channels], locations + away[:, channels:], found


class AdaptiveNetwork(nn.Module):
    average_values: Tensor
    average_summary: Tensor

    def __init__(self, sizes: Sizes, dropout: float = 0.5) -> None:
        super().__init__()
        self.sizes = sizes
        self.dropout = nn.Dropout(dropout)
        self.to_values = nn.Linear(sizes.channels, sizes.hidden)  # W_a
        self.to_summary = nn.Linear(sizes.channels + sizes.location, sizes.embedding)  # W_b
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.lstm = nn.LSTMCell(2 * sizes.embedding, sizes.hidden)
        self.sentinel_input = nn.Linear(2 * sizes.embedding, sizes.hidden, bias=False)  # W_x
        self.sentinel_hidden = nn.Linear(sizes.hidden, sizes.hidden, bias=False)  # W_h
        self.value_key = nn.Linear(sizes.hidden, sizes.attention, bias=False)  # W_v
        self.query = nn.Linear(sizes.hidden, sizes.attention, bias=False)  # W_g
        self.sentinel_key = nn.Linear(sizes.hidden, sizes.attention, bias=False)  # W_s
        self.attention_weight = nn.Linear(sizes.attention, 1, bias=False)  # w
        self.to_logits = nn.Linear(sizes.hidden, sizes.vocabulary)  # W_p
        # The mean encoding of training referents, for the context-free control. Zero if unknown.
        self.register_buffer("average_values", torch.zeros(sizes.cells, sizes.hidden))
        self.register_buffer("average_summary", torch.zeros(sizes.embedding))
        for layer in (self.to_values, self.to_summary):
            nn.init.kaiming_uniform_(layer.weight)
        if sizes.sees_distractors:
            self.see_distractors()

    def see_distractors(self) -> None:
        self.sizes = replace(self.sizes, sees_distractors=True)
        self.comparison = Comparison(self.sizes).to(self.average_summary.device)

    def encode(self, grids: Tensor, locations: Tensor, *context: Tensor) -> tuple[Tensor, Tensor]:
        """Map [N, C, channels] and [N, location] to V as [N, C, hidden] and v as [N, embedding].

        `context` holds the last two arguments of `Comparison`, for a network that sees the distractors.
        """
        if context:
            grids, locations, found = self.comparison(grids, locations, *context)
            values, summaries = self.encode(grids, locations)
            return values, summaries + found
        pooled = torch.cat([self.dropout(grids.mean(dim=1)), locations], dim=1)
        return self.to_values(self.dropout(grids)).relu(), self.to_summary(pooled).relu()

    def forward(
        self, values: Tensor, summaries: Tensor, owners: Tensor, inputs: Tensor, real: Tensor
    ) -> Tensor:
        """Return teacher-forced logits for the `real` places of `inputs`, both [B, T], in time-major order.

        Utterance b describes referent owners[b]. Utterances come longest first.
        """
        steps, utterances = real.T.nonzero(as_tuple=True)
        # index_select, since the gradient of plain indexing with repeats is not deterministic on a CPU.
        referents = owners[utterances]
        words = self.embedding(inputs[utterances, steps])
        x = torch.cat([words, summaries.index_select(0, referents)], dim=1)
        hidden, previous, squashed_cell = self._unroll(x, real.sum(dim=0).tolist())
        gate = self.sentinel_input(self.dropout(x)) + self.sentinel_hidden(self.dropout(previous))
        sentinel = gate.sigmoid() * squashed_cell

        value_keys = self.value_key(self.dropout(values)).index_select(0, referents)
        keys = torch.cat([value_keys, self.sentinel_key(self.dropout(sentinel))[:, None]], dim=1)
        energies = self.attention_weight((keys + self.query(self.dropout(hidden))[:, None]).tanh())
        weights = energies.squeeze(2).softmax(dim=1)
        padded = weights.new_zeros(*real.shape, self.sizes.cells)
        padded = padded.index_put((utterances, steps), weights[:, :-1])
        context = (padded @ values.index_select(0, owners))[utterances, steps]
        return self.to_logits(self.dropout(context + weights[:, -1:] * sentinel + hidden))

    def _unroll(self, x: Tensor, counts: list[int]) -> tuple[Tensor, ...]:
        """Return h_t, h_t-1 and tanh(c_t). nn.LSTM would hide the cell states, which the sentinel needs."""
        hidden = cell = x.new_zeros(counts[0], self.sizes.hidden)
        states = []
        for gates in F.linear(x, self.lstm.weight_ih, self.lstm.bias_ih + self.lstm.bias_hh).split(counts):
            previous = hidden[: len(gates)]
            write, keep, candidate, show = (gates + F.linear(previous, self.lstm.weight_hh)).chunk(4, dim=1)
            cell = keep.sigmoid() * cell[: len(gates)] + write.sigmoid() * candidate.tanh()
            squashed_cell = cell.tanh()
            hidden = show.sigmoid() * squashed_cell
            states.append((hidden, previous, squashed_cell))
        return tuple(torch.cat(state) for state in zip(*states, strict=True))
