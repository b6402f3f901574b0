"""Hypotheses that share their prompt's keys and values.

All hypotheses that descend from one prompt form one sequence of the model's batch, and each step appends
their new tokens side by side. A mask lets each token see only the prompt and its own ancestors. So a beam
reorders rows of that mask, and the key-value cache is copied only to grow or to drop a finished prompt.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers.cache_utils import Cache, DynamicLayer

from pragdiv.errors import UserError

SPARE_COLUMNS = 64
KeysAndValues = list[tuple[Tensor, Tensor]]  # per layer, each [heads, columns, head width]


@dataclass(frozen=True)
class Prompt:
    """A model's state after it has seen one picture and read its prompt."""

    logits: Tensor
    position: int  # of the first token that follows
    past: KeysAndValues  # of self-attention
    cross: KeysAndValues  # of the picture, in an encoder-decoder

    @property
    def columns(self) -> int:
        return self.past[0][0].shape[1]

    @property
    def nbytes(self) -> int:
        return self.logits.nbytes + sum(part.nbytes for layer in self.past + self.cross for part in layer)


class GrowingLayer(DynamicLayer):
    """A layer's cache that appends in place, where its base would copy all earlier columns at each step."""

    def __init__(self, prompts: Sequence[tuple[Tensor, Tensor]], spare: int) -> None:
        super().__init__()
        self.is_initialized, self.device = True, prompts[0][0].device
        columns = max(keys.shape[1] for keys, _ in prompts)
        self._use([_stacked(parts, columns + spare) for parts in zip(*prompts, strict=True)], columns)

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, end = self._columns, self._columns + keys.shape[2]
        buffers = self._buffers
        if end > buffers[0].shape[2]:
            buffers = [pad(buffer, (0, 0, 0, end + end // 2 - buffer.shape[2])) for buffer in buffers]
        buffers[0][:, :, start:end], buffers[1][:, :, start:end] = keys, values
        self._use(buffers, end)
        return self.keys, self.values

    def move(self, sources: list[int]) -> None:
        """Keep these sequences. Only those that change their place are copied."""
        for buffer in self._buffers:
            for place, source in enumerate(sources):
                if place != source:
                    buffer[place] = buffer[source]
        self._use([buffer[: len(sources)] for buffer in self._buffers], self._columns)

    def _use(self, buffers: list[Tensor], columns: int) -> None:
        self._buffers, self._columns = buffers, columns
        self.keys, self.values = (buffer[:, :, :columns] for buffer in buffers)


# Tokens [sequences, slots], positions, an additive mask and two caches, to [sequences, slots, vocabulary]
Step = Callable[[Tensor, Tensor, Tensor, Cache, Cache], Tensor]


class SharedPrefixes:
    def __init__(self, prompts: Sequence[Prompt], step: Step, room: float) -> None:
        self._step, self._room = step, room
        self._past = _cache([prompt.past for prompt in prompts], SPARE_COLUMNS)
        self._cross = _cache([prompt.cross for prompt in prompts], 0)
        self._logits = torch.stack([prompt.logits for prompt in prompts])
        device = self._logits.device
        lengths = torch.tensor([prompt.columns for prompt in prompts], device=device)
        # One entry per row:
        self._sequence = torch.arange(len(prompts), device=device)
        self._position = torch.tensor([prompt.position for prompt in prompts], device=device)
        self._visible = torch.arange(int(lengths.max()), device=device) < lengths[:, None]

    def logits(self) -> Tensor:
        return self._logits

    def extend(self, parents: Tensor, tokens: Tensor) -> "SharedPrefixes":
        if not len(parents):
            self._logits = self._logits[:0]
            return self
        self._room -= 1
        if self._room < 0:
            raise UserError(
                "The prompt and the utterance have outgrown the model's context or attention window. "
                "Shorten the prompt, lower max_length, or have pretrained.processor make smaller images."
            )
        sequence = self._drop_finished(self._sequence[parents])
        slot = _rank_within(sequence)
        shape = (int(sequence.max()) + 1, int(slot.max()) + 1)
        position = self._position[parents]
        visible = torch.cat([self._visible[parents], torch.eye(shape[1], device=slot.device).bool()[slot]], 1)

        def laid_out(rows: Tensor) -> Tensor:
            return rows.new_zeros(*shape, *rows.shape[1:]).index_put_((sequence, slot), rows)

        dtype = self._past.layers[0].keys.dtype
        mask = laid_out(~visible).to(dtype)[:, None] * torch.finfo(dtype).min  # an empty slot sees everything
        logits = self._step(laid_out(tokens), laid_out(position), mask, self._past, self._cross)
        self._logits = logits[sequence, slot]
        self._sequence, self._position, self._visible = sequence, position + 1, visible
        return self

    def _drop_finished(self, sequence: Tensor) -> Tensor:
        """Fill the places of sequences that no row needs with the last ones, and renumber the rows."""
        alive = set(sequence.tolist())
        if len(alive) == len(self._past.layers[0].keys):
            return sequence
        beyond = sorted(number for number in alive if number >= len(alive))
        sources = [place if place in alive else beyond.pop() for place in range(len(alive))]
        for layer in self._past.layers + self._cross.layers:
            layer.move(sources)
        place_of = {source: place for place, source in enumerate(sources)}
        return sequence.new_tensor([place_of[number] for number in sequence.tolist()])


def _cache(prompts: list[KeysAndValues], spare: int) -> Cache:
    return Cache(layers=[GrowingLayer(layer, spare) for layer in zip(*prompts, strict=True)])


def _stacked(parts: Sequence[Tensor], columns: int) -> Tensor:
    heads, _, width = parts[0].shape
    buffer = parts[0].new_zeros(len(parts), heads, columns, width)
    for row, part in zip(buffer, parts, strict=True):
        row[:, : part.shape[1]] = part
    return buffer


def _rank_within(groups: Tensor) -> Tensor:
    """Return, for each entry, how many earlier entries are equal to it."""
    ordered, order = groups.sort(stable=True)
    ranks = torch.arange(len(groups), device=groups.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)
