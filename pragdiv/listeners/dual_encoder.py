"""A zero-shot listener that compares a text with each image or crop: SigLIP, CLIP and their like."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.listeners.base import RankingListener
from pragdiv.pictures import PICTURES_VERSION
from pragdiv.runtime import FrozenLinear, Runtime
from pragdiv.runtime.pretrained import Pretrained
from pragdiv.storage.arrays import rows_of
from pragdiv.storage.files import fingerprint
from pragdiv.text import readable
from pragdiv.vision.images import content_keys, referent_image

# These read the text's last position and were trained with every text in lower case and padded to
# the full length. SigLIP 2's tokeniser does not lower the case itself.
FULLY_PADDED = ("siglip", "siglip2")


class DualEncoder(RankingListener):
    def __init__(self, name: str, model: str, runtime: Runtime) -> None:
        self._model = Pretrained(model, runtime, "AutoModelForZeroShotImageClassification")
        if not {"text_config", "vision_config"} <= set(self._model.config):
            raise UserError(
                f"listener.model={model} is a {self._model.kind} model, which has no pair of text and image "
                "encoders. Choose one like google/siglip-base-patch16-224."
            )
        self.name, self.digest = name, self._model.digest
        self._cache = runtime.cache
        self._key = self._model.key
        self._images = runtime.store("listener-images", [PICTURES_VERSION, self._key], survives_edits=True)
        self._texts = runtime.store("listener-texts", self._key)
        self._batch = runtime.batch_size or (16 if runtime.device.type == "cpu" else 128)

    @cached_property
    def logit_scale(self) -> float:  # type: ignore[override]
        return self._cache.get(
            "logit-scale", self._key, lambda: math.exp(getattr(self._network, "logit_scale", 0.0))
        )

    def embed_referents(self, referents: Sequence[Referent]) -> np.ndarray:
        keyed = list(zip(content_keys(referents, self._cache), referents, strict=True))
        return rows_of(self._images, keyed, self._encode_images, self._batch, f"Images for {self.name}")

    def embed_texts(self, texts: Sequence[str], keep: bool = True) -> np.ndarray:
        texts = list(map(readable, texts))
        order = np.argsort(list(map(len, texts)), kind="stable")  # so that a batch needs little padding
        keyed, title = [(fingerprint(texts[at])[:32], texts[at]) for at in order], f"Texts for {self.name}"
        rows = rows_of(self._texts if keep else {}, keyed, self._encode_texts, self._batch, title)
        return rows[order.argsort()]

    @cached_property
    def _network(self) -> Any:
        network = self._model.network
        for name, layer in list(network.named_modules()):
            if type(layer) is torch.nn.Linear:
                frozen = FrozenLinear(layer.weight, layer.bias, layer.weight.dtype)
                network.set_submodule(name, frozen)
                frozen.weight, frozen.bias = layer.weight, layer.bias  # some models look at them
        if self._model.kind in FULLY_PADDED:
            # Only the last position is read, so the last feed-forward block can skip the others.
            last_block = network.text_model.encoder.layers[-1].mlp
            last_block.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])
        return network

    @torch.inference_mode()
    def _encode_images(self, referents: list[Referent]) -> np.ndarray:
        inputs = self._model.processor(images=[referent_image(r) for r in referents], return_tensors="pt")
        return _unit_rows(self._network.get_image_features(**self._model.placed(inputs)))

    @torch.inference_mode()
    def _encode_texts(self, texts: list[str]) -> np.ndarray:
        tokenizer = self._model.processor.tokenizer
        inputs = tokenizer(
            [text.lower() for text in texts] if self._model.kind in FULLY_PADDED else texts,
            padding="max_length" if self._model.kind in FULLY_PADDED else "longest",
            truncation=True,
            max_length=min(
                self._network.config.text_config.max_position_embeddings, tokenizer.model_max_length
            ),
            return_tensors="pt",
        )
        return _unit_rows(self._network.get_text_features(**self._model.placed(inputs)))


def _unit_rows(outputs: Any) -> np.ndarray:
    return torch.nn.functional.normalize(outputs.pooler_output.float(), dim=-1).cpu().numpy()
