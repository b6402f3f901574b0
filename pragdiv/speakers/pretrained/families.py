"""How each kind of model sees a picture, reads a prompt and takes a step."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from transformers.cache_utils import Cache, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutputWithPooling

from pragdiv.runtime.pretrained import Pretrained
from pragdiv.speakers.pretrained.forward import cached_forward
from pragdiv.speakers.pretrained.prefixes import KeysAndValues, Prompt, SharedPrefixes

Layout = dict[str, list[Any]]  # a processor's output for one picture and prompt, without the pixels


class Family(ABC):
    def __init__(self, model: Pretrained) -> None:
        self.model, self.network, self.processor = model, model.network, model.processor
        self.text_config = self.network.config.get_text_config(decoder=True)

    def begin(self, prompts: list[Prompt]) -> SharedPrefixes:
        # Our masks know nothing of sliding windows, so a text must fit into one.
        limits = [
            getattr(self.text_config, key, None) for key in ("max_position_embeddings", "sliding_window")
        ]
        limit = min(filter(None, limits), default=math.inf)
        room = limit - max(prompt.columns for prompt in prompts)
        return SharedPrefixes(prompts, self.step, room)

    def state_bytes(self, layout: Layout) -> int:
        """Estimate the size of one prompt's keys and values."""
        config = self.text_config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        width = heads * config.hidden_size // config.num_attention_heads
        columns = max(len(layout["input_ids"][0]), self.feature_count(layout))
        return 2 * config.num_hidden_layers * columns * width * self.model.runtime.dtype.itemsize

    @property
    @abstractmethod
    def ends(self) -> list[int]: ...

    @abstractmethod
    def inputs(self, picture: Image, prompt: str) -> dict[str, Tensor]:
        """Return the processor's output for one picture and prompt."""

    @abstractmethod
    def feature_count(self, layout: Layout) -> int: ...

    @abstractmethod
    def encode_images(self, inputs: dict[str, Tensor]) -> Tensor:
        """Return one picture's features as [features, width]."""

    @abstractmethod
    def read(self, layout: dict[str, Tensor], features: Tensor) -> list[Prompt]:
        """Return the states after prompts of one layout. Features are [pictures, features, width]."""

    @abstractmethod
    def step(self, tokens: Tensor, positions: Tensor, mask: Tensor, past: Cache, cross: Cache) -> Tensor: ...


class Chat(Family):
    """A decoder whose prompt holds one placeholder token for each of the picture's features."""

    @property
    def ends(self) -> list[int]:
        ends = self.network.generation_config.eos_token_id
        ends = self.processor.tokenizer.eos_token_id if ends is None else ends
        return [ends] if isinstance(ends, int) else list(ends)

    def inputs(self, picture: Image, prompt: str) -> dict[str, Tensor]:
        content = [{"type": "image", "image": picture}, {"type": "text", "text": prompt}]
        return self.processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )

    def feature_count(self, layout: Layout) -> int:
        return layout["input_ids"][0].count(self.network.config.image_token_id)

    def encode_images(self, inputs: dict[str, Tensor]) -> Tensor:
        pixels = {name: value for name, value in inputs.items() if name.startswith(("pixel_", "image_"))}
        return torch.cat(list(self.network.get_image_features(**pixels, return_dict=True).pooler_output))

    def read(self, layout: dict[str, Tensor], features: Tensor) -> list[Prompt]:
        cache = DynamicCache()
        with self._showing(features) as seen:
            output = cached_forward(self.network, cache, **layout, **seen, logits_to_keep=1)
        # Qwen's models give a picture's features fewer positions than there are features.
        shift = getattr(self.network.base_model, "rope_deltas", None)
        position = layout["input_ids"].shape[1] + (0 if shift is None else int(shift[0]))
        return [
            Prompt(logits[-1].clone(), position, _row(cache, row), [])
            for row, logits in enumerate(output.logits)
        ]

    def step(self, tokens: Tensor, positions: Tensor, mask: Tensor, past: Cache, cross: Cache) -> Tensor:
        return cached_forward(
            self.network, past, input_ids=tokens, position_ids=positions, attention_mask=mask
        ).logits

    @contextmanager
    def _showing(self, features: Tensor) -> Iterator[dict[str, Any]]:
        """Yield the argument that passes the features. A model without one gets them in its embeddings."""
        if "mm_encoder_outputs" in inspect.signature(self.network.forward).parameters:
            yield {"mm_encoder_outputs": {"image": BaseModelOutputWithPooling(pooler_output=list(features))}}
            return

        def placed(_: Any, inputs: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
            is_picture = inputs[0] == self.network.config.image_token_id
            return embedded.masked_scatter(is_picture[..., None], features.to(embedded.dtype))

        with self.network.get_input_embeddings().register_forward_hook(placed):
            yield {}


class Blip(Family):
    """An encoder-decoder whose prompt is the start of the caption."""

    @property
    def ends(self) -> list[int]:
        return [self.text_config.sep_token_id]

    def inputs(self, picture: Image, prompt: str) -> dict[str, Tensor]:
        start = [
            self.text_config.bos_token_id,
            *self.processor.tokenizer.encode(prompt, add_special_tokens=False),
        ]
        return {"input_ids": torch.tensor([start]), **self.processor(images=picture, return_tensors="pt")}

    def feature_count(self, layout: Layout) -> int:
        return self.network.vision_model.embeddings.num_positions

    def encode_images(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.network.vision_model(pixel_values=inputs["pixel_values"]).last_hidden_state[0]

    def read(self, layout: dict[str, Tensor], features: Tensor) -> list[Prompt]:
        past, cross = DynamicCache(), DynamicCache()
        output = self._decode(past, cross, **layout, encoder_hidden_states=features, logits_to_keep=1)
        return [
            Prompt(logits[-1].clone(), past.get_seq_length(), _row(past, row), _row(cross, row))
            for row, logits in enumerate(output)
        ]

    def step(self, tokens: Tensor, positions: Tensor, mask: Tensor, past: Cache, cross: Cache) -> Tensor:
        # Any batch of features turns cross-attention on, which then reads only the cache.
        unread = mask.new_empty(len(tokens), 1, 0)
        if "get_extended_attention_mask" in vars(type(self.network.text_decoder.bert)):
            mask = mask[:, 0] == 0  # in older transformers, it takes what may be seen, and adds the heads
        return self._decode(
            past,
            cross,
            input_ids=tokens,
            position_ids=positions,
            attention_mask=mask,
            encoder_hidden_states=unread,
        )

    def _decode(self, past: Cache, cross: Cache, **inputs: Any) -> Tensor:
        return cached_forward(self.network.text_decoder, EncoderDecoderCache(past, cross), **inputs).logits


def layout_of(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: value for name, value in inputs.items() if not name.startswith("pixel_")}


def _row(cache: Cache, row: int) -> KeysAndValues:
    """Return copies, so that keeping one prompt does not keep its whole batch in memory."""
    return [(layer.keys[row].clone(), layer.values[row].clone()) for layer in cache.layers]
