"""transformers' `generate`, one step at a time and on any tokens. Nothing here knows a family of models."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from more_itertools import always_iterable, map_reduce
from torch import Tensor
from transformers import GenerationMixin, PreTrainedConfig

from pragdiv.runtime.pretrained import quiet_transformers
from pragdiv.speakers.base import MAX_LENGTH, MAX_TOKENS_PER_WORD

MOST_STEPS = MAX_LENGTH * MAX_TOKENS_PER_WORD
ONE_ROW = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
GROWING_CACHE = {"use_cache": True, "cache_implementation": None, "max_new_tokens": MOST_STEPS}
PICTURE_ARGUMENTS = ("pixel_", "mm_encoder_outputs")
# Older transformers count the cache's positions, where newer ones say how many tokens are new.
COUNTS_POSITIONS = (
    "cache_position" in inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
)


@dataclass
class Generation:
    """All that `generate` holds between two steps, for rows of equal length."""

    decoder: Any  # the part of the model that writes
    tokens: Tensor  # [rows, columns]
    arguments: dict[str, Any]  # of the forward pass, with the cache
    noted: dict[tuple[Any, str], Tensor]  # what some models keep on their layers instead of in the cache
    logits: Tensor  # [rows, vocabulary]
    ends: list[int]  # the tokens at which `generate` would stop
    forced: int = 0  # tokens that `generate` writes before it has any choice

    @classmethod
    def after_prompt(cls, network: Any, inputs: Mapping[str, Any]) -> Self:
        """Have `generate` prepare one prompt in the model's own way, and read it."""
        begun = []

        def read(model: Any, input_ids: Tensor, generation_config: Any, **arguments: Any) -> Tensor:
            del arguments["logits_processor"], arguments["stopping_criteria"]
            if COUNTS_POSITIONS:
                read = (
                    input_ids
                    if model.config.is_encoder_decoder
                    else arguments.get("inputs_embeds", input_ids)
                )
                arguments["cache_position"] = torch.arange(read.shape[1], device=input_ids.device)
            ends = list(always_iterable(generation_config.eos_token_id))
            before, state = _notes(model), cls(model, input_ids, arguments, {}, torch.empty(0), ends)
            state._forward(
                model.prepare_inputs_for_generation(input_ids, is_first_iteration=True, **arguments)
            )
            state.noted = {
                place: note for place, note in _notes(model).items() if before.get(place) is not note
            }
            if model.config.is_encoder_decoder and generation_config.forced_bos_token_id is not None:
                state.step(input_ids.new_tensor([generation_config.forced_bos_token_id]))
                state.forced = 1
            begun.append(state)
            return input_ids

        with quiet_transformers():  # it warns of options for sampling and of lengths, which play no part
            network.generate(**inputs, **ONE_ROW, **GROWING_CACHE, custom_generate=read)
        [state] = begun
        read_again = state.next_inputs(state.tokens.new_zeros(1))
        for name in [name for name in state.arguments if name.startswith(PICTURE_ARGUMENTS)]:
            if read_again.get(name) is None:
                del state.arguments[name]
        return state

    @property
    def cache(self) -> Any:
        return self.arguments.get(cache_argument(self.decoder))

    @property
    def tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        self.combined([self], lambda parts, _: found.extend(parts) or parts[0])  # type: ignore[func-returns-value]
        return found

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    def next_inputs(self, tokens: Tensor) -> dict[str, Any]:
        """Return the arguments of the forward pass that reads one more token in each row."""
        for (layer, name), note in self.noted.items():
            setattr(layer, name, note)
        new = {} if COUNTS_POSITIONS else {"next_sequence_length": 1}
        return self.decoder.prepare_inputs_for_generation(self._with(tokens), **new, **self.arguments)

    def step(self, tokens: Tensor) -> Self:
        inputs, self.tokens = self.next_inputs(tokens), self._with(tokens)
        self._forward(inputs)
        self.noted = {place: getattr(*place) for place in self.noted}
        return self

    def copy(self) -> Self:
        return self.combined([self], lambda parts, _: parts[0].clone())

    def select(self, rows: list[int]) -> Self:
        def selected(parts: Sequence[Tensor], axis: int | None) -> Tensor:
            [tensor] = parts
            return tensor if axis is None else tensor.index_select(axis, index.to(tensor.device))

        index = self.tokens.new_tensor(rows)
        return self if rows == list(range(len(self.tokens))) else self.combined([self], selected)

    @classmethod
    def joined(cls, states: Sequence[Self]) -> Self:
        """Return a copy of equally shaped states, as one batch."""
        return cls.combined(
            states, lambda parts, axis: parts[0].clone() if axis is None else torch.cat([*parts], axis)
        )

    @classmethod
    def combined(
        cls, states: Sequence[Self], combine: Callable[[Sequence[Tensor], int | None], Tensor]
    ) -> Self:
        """Return a state of `combine(tensors, the axis of their rows or None)` for each tensor."""
        rows = len(states[0].tokens)

        def walk(parts: Sequence[Any], name: object = "") -> Any:
            first = parts[0]
            if isinstance(first, Tensor):
                # Positions may first have an axis for time, height and width.
                axis = -2 if str(name).endswith("position_ids") else 0
                return combine(parts, axis if first.ndim > 1 and first.shape[axis] == rows else None)
            if isinstance(first, list | tuple):
                return type(first)(map(walk, zip(*parts, strict=True)))
            if isinstance(first, dict):
                made = copy.copy(first)
                for key in first:
                    made[key] = walk([part[key] for part in parts], key)
                return made
            if hasattr(first, "__dict__") and not callable(first) and not isinstance(first, PreTrainedConfig):
                vars(made := copy.copy(first)).update(walk(list(map(vars, parts))))
                return made
            return first

        return walk(states)

    def _with(self, tokens: Tensor) -> Tensor:
        return torch.cat([self.tokens, tokens[:, None].to(self.tokens.device)], dim=1)

    def _forward(self, inputs: dict[str, Any]) -> None:
        outputs = self.decoder(**inputs, return_dict=True)
        self.logits = outputs.logits[:, -1].clone()
        # Despite its name this is one of the hooks that models write for `generate`.
        self.arguments = self.decoder._update_model_kwargs_for_generation(
            outputs, self.arguments, is_encoder_decoder=self.decoder.config.is_encoder_decoder
        )


class SeparatePrefixes:
    """Each row has its own cache and forward pass, exactly as when `generate` writes one text."""

    def __init__(self, prompts: Sequence[Generation]) -> None:
        self._rows = list(prompts)

    def logits(self) -> Tensor:
        return torch.cat([row.logits for row in self._rows])

    def extend(self, parents: Tensor, tokens: Tensor) -> Self:
        steps = zip(parents.tolist(), tokens[:, None], strict=True)
        self._rows = [self._rows[parent].copy().step(token) for parent, token in steps]
        return self


class BatchedPrefixes:
    """Rows whose prompts have equal shapes take their steps together, so nothing is padded."""

    def __init__(self, prompts: Sequence[Generation]) -> None:
        shapes = [tuple(tensor.shape for tensor in prompt.tensors) for prompt in prompts]
        # Each batch comes with the numbers of its rows.
        self._batches = [
            (rows, Generation.joined([prompts[row] for row in rows]))
            for rows in map_reduce(range(len(prompts)), shapes.__getitem__).values()
        ]

    def logits(self) -> Tensor:
        logits = torch.cat([batch.logits for _, batch in self._batches])
        return logits[torch.tensor([row for rows, _ in self._batches for row in rows]).argsort()]

    def extend(self, parents: Tensor, tokens: Tensor) -> Self:
        earlier, self._batches, parent_of = self._batches, [], parents.tolist()
        while earlier:
            rows, batch = earlier.pop()
            place = {row: place for place, row in enumerate(rows)}
            if children := [child for child, parent in enumerate(parent_of) if parent in place]:
                batch = batch.select([place[parent_of[child]] for child in children])
                self._batches.append((children, batch.step(tokens[children])))
        return self


def cache_argument(network: Any) -> str:
    """transformers has renamed the cache's argument, and silently ignores one that it does not know."""
    return "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"


def _notes(model: Any) -> dict[tuple[Any, str], Tensor]:
    attributes = ((layer, name, value) for layer in model.modules() for name, value in vars(layer).items())
    return {(layer, name): value for layer, name, value in attributes if isinstance(value, Tensor)}
