"""Hypotheses that share their prompt's keys and values.

All hypotheses that descend from one prompt form one sequence of the model's batch, and each step appends
their new tokens side by side. A mask lets each token see only the prompt and its own ancestors. So a beam
reorders rows of that mask, and the key-value cache is copied only to grow or to drop a finished prompt.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers.cache_utils import Cache, DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from pragdiv.speakers.pretrained.forward import cached_forward
from pragdiv.speakers.pretrained.generation import MOST_STEPS, Generation

SPARE_COLUMNS = 64


def can_share(prompt: Generation) -> bool:
    """Return whether the cache holds every column's keys and values, and will do so for any text."""
    layers = getattr(prompt.cache, "layers", None) or [None]
    return all(
        isinstance(layer, DynamicLayer)
        and layer.keys is not None
        and layer.keys.shape[2] + MOST_STEPS < getattr(layer, "sliding_window", math.inf)
        for layer in layers
    )


class GrowingLayer(DynamicLayer):
    """A layer's cache that appends in place, where its base would copy all earlier columns at each step."""

    def __init__(self, prompts: Sequence[tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.is_initialized, self.device = True, prompts[0][0].device
        columns = max(keys.shape[1] for keys, _ in prompts)
        self._use([_stacked(parts, columns + SPARE_COLUMNS) for parts in zip(*prompts, strict=True)], columns)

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


class SharedPrefixes:
    def __init__(self, prompts: Sequence[Generation]) -> None:
        self._decoder = prompts[0].decoder
        layers = zip(*(prompt.cache.layers for prompt in prompts), strict=True)
        self._past = Cache(
            layers=[GrowingLayer([(p.keys[0], p.values[0]) for p in layer]) for layer in layers]
        )
        self._logits = torch.cat([prompt.logits for prompt in prompts])
        device = self._logits.device
        lengths = torch.tensor([prompt.cache.layers[0].keys.shape[2] for prompt in prompts], device=device)
        # One entry per row:
        self._sequence = torch.arange(len(prompts), device=device)
        self._position = torch.tensor(list(map(_next_position, prompts)), device=device)
        self._visible = torch.arange(int(lengths.max()), device=device) < lengths[:, None]

    def logits(self) -> Tensor:
        return self._logits

    def extend(self, parents: Tensor, tokens: Tensor) -> "SharedPrefixes":
        if not len(parents):
            self._logits = self._logits[:0]
            return self
        parents, tokens = parents.to(self._sequence.device), tokens.to(self._sequence.device)
        sequence = self._drop_finished(self._sequence[parents])
        slot = _rank_within(sequence)
        shape = (int(sequence.max()) + 1, int(slot.max()) + 1)
        position = self._position[parents]
        visible = torch.cat([self._visible[parents], torch.eye(shape[1], device=slot.device).bool()[slot]], 1)

        def laid_out(rows: Tensor) -> Tensor:
            return rows.new_zeros(*shape, *rows.shape[1:]).index_put_((sequence, slot), rows)

        dtype = self._past.layers[0].keys.dtype
        mask = laid_out(~visible).to(dtype)[:, None] * torch.finfo(dtype).min  # an empty slot sees everything
        inputs = {"input_ids": laid_out(tokens), "position_ids": laid_out(position), "attention_mask": mask}
        with _attending_in_place():
            logits = cached_forward(self._decoder, self._past, **inputs).logits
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
        for layer in self._past.layers:
            layer.move(sources)
        place_of = {source: place for place, source in enumerate(sources)}
        return sequence.new_tensor([place_of[number] for number in sequence.tolist()])


def _next_position(prompt: Generation) -> int:
    """Some models give a picture's features fewer positions than there are features."""
    positions = prompt.next_inputs(prompt.tokens.new_zeros(1)).get("position_ids")
    return prompt.cache.get_seq_length() if positions is None else int(positions.flatten()[-1])


@contextmanager
def _attending_in_place() -> Iterator[None]:
    """Given a mask, transformers would repeat the keys and values for each query head, at every step."""
    usual, ALL_ATTENTION_FUNCTIONS["sdpa"] = ALL_ATTENTION_FUNCTIONS["sdpa"], _attend
    try:
        yield
    finally:
        ALL_ATTENTION_FUNCTIONS["sdpa"] = usual


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    batch, heads, slots, width = query.shape
    shared = heads // key.shape[1]
    if attention_mask is None or shared == 1:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    # Heads that share their keys become further queries of one head.
    output = scaled_dot_product_attention(
        query.reshape(batch, -1, shared * slots, width),
        key,
        value,
        attention_mask.repeat(1, 1, shared, 1),
        scale=options.get("scaling"),
    )
    return output.reshape(batch, heads, slots, -1).transpose(1, 2).contiguous(), None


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
