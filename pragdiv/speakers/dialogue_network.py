"""An LSTM that describes a picture, and may copy from what was said about it before (Takmaz et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from pragdiv.vocabulary import END, PAD, START, UNKNOWN

MENTIONS = 3  # the latest ones, which the network reads
COUNTED_MENTIONS = 6  # it knows how many there were, up to this many
SPARE_TOKENS = 64  # after the vocabulary, for words of a dialogue that it lacks
SPARE_SHARE = 1e-4  # of the unknown token's probability, so that no rule divides by zero


@dataclass(frozen=True)
class DialogueSizes:
    vocabulary: int
    channels: int
    location: int
    embedding: int
    hidden: int


class Mention(NamedTuple):
    tokens: Sequence[int]
    was_missed: bool


def padded_mentions(rows: Sequence[Sequence[Mention]]) -> Tensor:
    """Return [rows, places, 2]: each place's token, and a mark of its mention's age and outcome.

    Mentions are given oldest first. The first place is a sentinel, whose mark is their number.
    """

    def places(mentions: Sequence[Mention]) -> Tensor:
        found = [(START, 2 * MENTIONS + min(len(mentions), COUNTED_MENTIONS))]
        for age, mention in enumerate(reversed(mentions[-MENTIONS:])):
            found += [(token, 2 * age + mention.was_missed) for token in (*mention.tokens, END)]
        return torch.tensor(found)

    return pad_sequence(list(map(places, rows)), batch_first=True, padding_value=PAD)


class State(NamedTuple):
    """Each tensor has a row for each text."""

    heard: Tensor  # [rows, places]: the tokens of the earlier mentions
    memory: Tensor  # [rows, places, embedding]
    summary: Tensor  # of the picture and the mentions
    is_said: Tensor  # [rows, places]: whether the text has that place's word already
    hidden: Tensor
    cell: Tensor


class DialogueNetwork(nn.Module):
    """Attention on an earlier word copies it, and attention on the sentinel goes to the vocabulary."""

    centre: Tensor
    scale: Tensor

    def __init__(self, sizes: DialogueSizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes, self.dropout = sizes, nn.Dropout(dropout)
        width, inputs = sizes.embedding, sizes.channels + sizes.location
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("scale", torch.zeros(inputs))
        self.picture = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width))
        self.embedding = nn.Embedding(sizes.vocabulary, width)
        self.marks = nn.Embedding(2 * MENTIONS + COUNTED_MENTIONS + 1, width)
        self.encoder = nn.Conv1d(width, width, 3, padding=1)
        self.summary = nn.Linear(3 * width + 1, width)
        self.lstm = nn.LSTM(width, sizes.hidden, batch_first=True)
        self.query = nn.Linear(sizes.hidden, width)
        self.cue_weights = nn.Linear(sizes.hidden, 3)
        self.mix = nn.Linear(sizes.hidden + 2 * width, sizes.hidden)
        self.narrow = nn.Sequential(nn.GELU(), nn.Linear(sizes.hidden, width), nn.LayerNorm(width))
        self.output = nn.Linear(width, sizes.vocabulary)
        with torch.no_grad():
            self.embedding.weight *= 0.5
            self.marks.weight *= 0.3
            self.cue_weights.bias.copy_(torch.tensor([2.0, 1.0, -1.0]))

    @torch.no_grad()
    def standardise_by(self, inputs: Tensor) -> None:
        deviation = inputs.std(dim=0, correction=0)
        self.centre.copy_(inputs.mean(dim=0))
        self.scale.copy_(1 / deviation.clamp(min=0.1 * float(deviation.mean()) + 1e-6))

    def begin(self, inputs: Tensor, mentions: Tensor) -> State:
        """Encode the pictures' pooled features, and what `padded_mentions` gave."""
        heard, marks = mentions.unbind(dim=2)
        is_real = (heard != PAD)[:, :, None]
        embedded = (self._embed(heard) + self.marks(marks)) * is_real
        memory = (embedded + F.gelu(self.encoder(embedded.mT)).mT) * is_real
        picture = self.picture(self.dropout((inputs - self.centre) * self.scale))
        last_length = (is_real[:, :, 0] & (marks < 2)).sum(dim=1, keepdim=True).log1p()
        gist = [picture, self.marks(marks[:, 0]), memory.sum(dim=1) / is_real.sum(dim=1), last_length]
        zeros = inputs.new_zeros(len(heard), self.sizes.hidden)
        is_said = torch.zeros_like(heard, dtype=torch.bool)
        summary = self.summary(torch.cat(gist, dim=1)) + picture / 2
        return State(heard, memory, summary, is_said, zeros, zeros)

    def forward(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read [rows, steps] tokens. Return each next token's probability, the spare tokens' last."""
        summary = state.summary[:, None].expand(-1, tokens.shape[1], -1)
        with torch.autocast(tokens.device.type, enabled=False):
            read = (self.dropout(self._embed(tokens)) + summary).float()
            said, (hidden, cell) = self.lstm(read, (state.hidden[None], state.cell[None]))
        attention, is_said = self._attend(state, tokens, said)
        features = self.narrow(self.mix(torch.cat([said, attention @ state.memory, summary], dim=2)))
        new = self.output(self.dropout(features)).float().softmax(dim=2) * attention[:, :, :1]
        spare = SPARE_SHARE * new[:, :, UNKNOWN, None].expand(-1, -1, SPARE_TOKENS)
        copied = state.heard[:, None, 1:].expand(-1, tokens.shape[1], -1)
        probabilities = torch.cat([new, spare], dim=2).scatter_add_(2, copied, attention[:, :, 1:])
        return probabilities, state._replace(is_said=is_said, hidden=hidden[0], cell=cell[0])

    def _attend(self, state: State, tokens: Tensor, said: Tensor) -> tuple[Tensor, Tensor]:
        """Three cues join the usual affinity: a place is one or two after the last word, or is used up."""
        is_last = state.heard.masked_fill(state.heard == END, START)[:, None] == tokens[:, :, None]
        is_said = state.is_said[:, None] | ((state.heard[:, None] == tokens[:, :, None]).cumsum(dim=1) > 0)
        cues = F.pad(is_last, (1, 0))[..., :-1], F.pad(is_last, (2, 0))[..., :-2], is_said
        affinity = self.query(said) @ state.memory.mT * self.sizes.embedding**-0.5
        for cue, weight in zip(cues, self.cue_weights(said).float().split(1, dim=2), strict=True):
            affinity = affinity + weight * cue
        return affinity.masked_fill(state.heard[:, None] == PAD, -torch.inf).softmax(dim=2), is_said[:, -1]

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens.masked_fill(tokens >= self.sizes.vocabulary, UNKNOWN))
