"""Decoding through transformers' public forward pass and cache, as `generate` does."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.speakers.pretrained.generation import cache_argument

IGNORED = -100  # cross_entropy's mark of a position without a label
Tokens = Sequence[int]


class ForwardPrefixes:
    """Rows that each follow a prompt. A prompt that several rows share is read once.

    `start` is what an encoder-decoder's decoder begins with. It is empty for a model without an encoder.
    """

    _logits: Tensor

    def __init__(self, network: Any, prompts: Sequence[Tokens], start: Tokens) -> None:
        self._network, self._accepted = network, inspect.signature(network.forward).parameters
        places = {prompt: place for place, prompt in enumerate(dict.fromkeys(map(tuple, prompts)))}
        tokens, mask = (
            part.to(network.device) for part in padded(list(places), "right" if start else "left")
        )
        self._mask, self._cache, self._encoded = mask, None, None
        if start:
            self._encoded = network.get_encoder()(input_ids=tokens, attention_mask=mask).last_hidden_state
            tokens = tokens.new_tensor([list(start)] * len(places))
        self._step(tokens)
        self._select(tokens.new_tensor([places[tuple(prompt)] for prompt in prompts]))

    def logits(self) -> Tensor:
        return self._logits

    def extend(self, parents: Tensor, tokens: Tensor) -> "ForwardPrefixes":
        self._select(parents)
        if self._encoded is None:
            self._mask = torch.cat([self._mask, self._mask.new_ones(len(parents), 1)], dim=1)
        if len(parents):
            self._step(tokens[:, None])
        return self

    def _select(self, rows: Tensor) -> None:
        if rows.tolist() != list(range(len(self._mask))):
            self._cache.reorder_cache(rows)  # type: ignore[attr-defined]
            self._mask, self._logits = self._mask[rows], self._logits[rows]
            self._encoded = None if self._encoded is None else self._encoded[rows]

    def _step(self, tokens: Tensor) -> None:
        inputs: dict[str, Any] = {"attention_mask": self._mask}
        if self._encoded is None:
            positions = (self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
            optional = {"position_ids": positions, "logits_to_keep": 1}
            inputs |= {"input_ids": tokens} | {
                key: optional[key] for key in optional if key in self._accepted
            }
        else:
            inputs |= {"decoder_input_ids": tokens, "encoder_outputs": (self._encoded,)}
        output = cached_forward(self._network, self._cache, **inputs)
        self._logits = output.logits[:, -1].contiguous()
        self._cache = output["cache" if "cache" in output else "past_key_values"]


def cached_forward(network: Any, cache: Any, **inputs: Any) -> Any:
    return network(**inputs, **{cache_argument(network): cache}, use_cache=True)


def forced(pairs: Sequence[tuple[Tokens, Tokens]], start: Tokens) -> dict[str, Tensor]:
    """Return the inputs of one pass over prompts and replies, with the `labels` that its logits predict."""
    read = [[*(start or prompt), *reply[:-1]] for prompt, reply in pairs]
    labels = [[IGNORED] * (len(start or prompt) - 1) + list(reply) for prompt, reply in pairs]
    tokens, mask = padded([prompt for prompt, _ in pairs] if start else read)
    inputs = {"input_ids": tokens, "attention_mask": mask, "labels": padded(labels, filler=IGNORED)[0]}
    return inputs | ({"decoder_input_ids": padded(read)[0]} if start else {})


def forced_logits(network: Any, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Return the logits at each token of the replies, as [tokens, vocabulary], and those tokens."""
    inputs = {key: value.to(network.device) for key, value in batch.items()}
    labels = inputs.pop("labels")
    return network(**inputs, use_cache=False).logits[labels != IGNORED].float(), labels[labels != IGNORED]


def padded(rows: Sequence[Tokens], side: str = "right", filler: int = 0) -> tuple[Tensor, Tensor]:
    """Return the rows as one tensor on the CPU, and the mask of their tokens."""
    tensors = [torch.tensor(row, device="cpu") for row in rows]
    ones = list(map(torch.ones_like, tensors))
    return pad_sequence(tensors, True, filler, side), pad_sequence(ones, True, 0, side)
