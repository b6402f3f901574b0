"""An LSTM that attends to an input's slots or words, and keeps count of what it has attended to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from pragdiv.placeholders import Reading
from pragdiv.vocabulary import PAD


@dataclass(frozen=True)
class Seq2SeqSizes:
    vocabulary: int
    tokens: int
    entries: int
    embedding: int
    hidden: int
    sees_distractors: bool = False


class State(NamedTuple):
    """Each tensor has a row for each text."""

    memory: Tensor  # [rows, units, embedding], zero for padding
    absent: Tensor  # [rows, units]
    summary: Tensor
    covered: Tensor  # [rows, units]: the attention so far
    hidden: Tensor
    cell: Tensor


def padded_units(readings: Sequence[Reading]) -> Tensor:
    return pad_sequence([torch.tensor(each.units) for each in readings], batch_first=True, padding_value=PAD)


class Seq2SeqNetwork(nn.Module):
    """Attention does not feed back into the LSTM, so training runs a whole text in one call."""

    def __init__(self, sizes: Seq2SeqSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, self.dropout, width = sizes, nn.Dropout(dropout), sizes.embedding
        self.entries = nn.Embedding(sizes.entries, width, padding_idx=PAD)
        self.encoder = nn.GRU(width, width // 2, batch_first=True, bidirectional=True)
        self.summary = nn.Linear(width, width)
        self.embedding = nn.Embedding(sizes.tokens, width)
        self.lstm = nn.LSTM(width, sizes.hidden, batch_first=True)
        self.query = nn.Linear(sizes.hidden, width)
        self.mix = nn.Linear(sizes.hidden + 2 * width, sizes.hidden)
        self.narrow = nn.Sequential(nn.GELU(), nn.Linear(sizes.hidden, width), nn.LayerNorm(width))
        self.output = nn.Linear(width, sizes.tokens)
        with torch.no_grad():
            self.entries.weight *= 0.3
            self.embedding.weight *= 0.5
        if sizes.sees_distractors:
            self.see_distractors()

    def see_distractors(self) -> None:
        """Gain a mark for the units that distractors lack. It begins at zero, and so changes nothing yet."""
        self.sizes = replace(self.sizes, sees_distractors=True)
        self.telling = nn.Parameter(torch.zeros_like(self.summary.bias))

    def begin(self, units: Tensor, lacking: Tensor | None = None) -> State:
        """`lacking` is [rows, units], as `shares_lacking` gives it. Without it there are no distractors."""
        absent, embedded = units[:, :, 0] == PAD, self.entries(units).sum(dim=2)
        if self.sizes.sees_distractors:
            embedded = embedded + (0 if lacking is None else lacking[:, :, None]) * self.telling
        packed = pack_padded_sequence(embedded, (~absent).sum(dim=1).cpu(), True, enforce_sorted=False)
        with torch.autocast("cuda", enabled=False):  # under bfloat16 autocast, cuDNN would run in float16
            memory = (
                embedded + pad_packed_sequence(self.encoder(packed)[0], True, total_length=units.shape[1])[0]
            )
        summary = self.summary(memory.sum(dim=1) / (~absent).sum(dim=1, keepdim=True).sqrt())
        zeros = embedded.new_zeros(len(units), self.sizes.hidden)
        return State(memory, absent, summary, embedded.new_zeros(absent.shape), zeros, zeros)

    def forward(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read [rows, steps] tokens. Return what `output` turns into each next token's logits."""
        embedded = self.dropout(self.embedding(tokens)) + state.summary[:, None]
        with torch.autocast(tokens.device.type, enabled=False):
            said, (hidden, cell) = self.lstm(embedded.float(), (state.hidden[None], state.cell[None]))
        affinity = self.query(said) @ state.memory.mT * self.sizes.embedding**-0.5
        attention = affinity.masked_fill(state.absent[:, None], -torch.inf).softmax(dim=2)
        covered = state.covered[:, None] + attention.cumsum(dim=1)
        pending = (attention - covered).exp() @ state.memory
        mixed = self.mix(torch.cat([said, attention @ state.memory, pending], dim=2))
        features = self.dropout(self.narrow(mixed))
        return features, state._replace(covered=covered[:, -1], hidden=hidden[0], cell=cell[0])
