"""The trained speaker: an adaptive-attention network with its vocabulary and image features."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from pragdiv.games import Referent
from pragdiv.runtime import Runtime
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.speakers.adaptive_step import AdaptivePrefixes, Encodings, StepWeights
from pragdiv.speakers.base import Prefixes, Speaker
from pragdiv.trained import Checkpoint
from pragdiv.vision.features import Features
from pragdiv.vision.images import locations
from pragdiv.vocabulary import Vocabulary

ENCODING_BYTES = 2**30  # holds the 5,000 images of COCO's test split, so a sweep encodes each once
ENCODED_AT_ONCE = 16


class Grids(Protocol):
    def prepare(self, referents: Sequence[Referent]) -> Sequence[str] | None:
        """Compute the grids, and return the key of each referent's pixels if those can change."""

    def read(self, referents: Sequence[Referent]) -> Tensor: ...


class AdaptiveSpeaker(Speaker):
    name = "adaptive"
    digest = ""  # until `load` sets it

    def __init__(
        self,
        network: AdaptiveNetwork,
        vocabulary: Vocabulary,
        features: Grids,
        runtime: Runtime,
        sentinel_reset: bool = False,
    ) -> None:
        self.network = network.to(runtime.device)
        self.vocabulary, self.tokens, self.features = vocabulary, vocabulary.tokens, features
        self.runtime, self.device, self.sentinel_reset = runtime, runtime.device, sentinel_reset
        self.task = "reg" if network.sizes.location else "captioning"
        # On a CPU, a step's [rows × vocabulary] scores should stay in the last-level cache.
        scores_per_batch = 2**22 if self.device.type == "cpu" else 2**27
        self.rows_per_batch = runtime.batch_size or max(64, scores_per_batch // max(len(vocabulary), 2**12))
        self._author = runtime.cache.author
        self._places: dict[Referent, int] = {}
        self._pixels: dict[Referent, str] = {}
        self._encodings: Encodings | None = None

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime, sentinel_reset: bool = False) -> "AdaptiveSpeaker":
        stored = Checkpoint.load(checkpoint, cls.name)
        network = stored.network(AdaptiveNetwork, Sizes)
        features = Features(stored.backbone, runtime)
        speaker = cls(network, Vocabulary(stored.vocabulary), features, runtime, sentinel_reset)
        speaker.digest = runtime.cache.digest(checkpoint)
        speaker.training_images = frozenset(stored.training_images)
        speaker.settings = {
            "speaker": cls.name,
            "backbone": stored.backbone.name,
            "backbone_tuned": stored.backbone.tuned,
            "training_items": stored.training.get("items"),
            "training_seed": stored.training.get("seed"),
            "sentinel_reset": sentinel_reset,
        }
        return speaker

    def prepare(self, referents: Sequence[Referent]) -> None:
        pixels = dict(zip(referents, self.features.prepare(referents) or (), strict=False))
        if any(self._pixels.get(referent, key) != key for referent, key in pixels.items()):
            self._places = {}  # a picture was replaced
        self._pixels |= pixels

    def begin(self, referents: Sequence[Referent]) -> Prefixes:
        if (author := self.runtime.cache.author) != self._author:  # a notebook may have changed the network
            self._author, self._encodings = author, None
            vars(self).pop("weights", None)
        encodings = self._encode(list(dict.fromkeys(referents)))
        places = torch.tensor([self._places[referent] for referent in referents], device=self.device)
        return AdaptivePrefixes.begin(self.weights, encodings, places)

    @cached_property
    def weights(self) -> StepWeights:
        with torch.no_grad():
            return StepWeights(self.network, self.runtime.dtype, self.sentinel_reset)

    def _encode(self, referents: list[Referent]) -> Encodings:
        new = [referent for referent in referents if referent not in self._places]
        if self._encodings is None or len(self._places) + len(new) > len(self._encodings.values):
            self._encodings, self._places, new = self._empty_encodings(len(referents)), {}, referents
        for start in range(0, len(new), ENCODED_AT_ONCE):
            batch, first = new[start : start + ENCODED_AT_ONCE], len(self._places)
            values, summaries = self._project(batch)
            self._encodings.values[first : first + len(batch)] = values
            self._encodings.keys[first : first + len(batch)] = self.weights.value_key(values)
            self._encodings.gates[first : first + len(batch)] = self.weights.image_gates(summaries)
            self._places.update(zip(batch, range(first, first + len(batch)), strict=True))
        return self._encodings

    def _project(self, referents: list[Referent]) -> tuple[Tensor, Tensor]:
        places = torch.tensor(locations(referents, bool(self.network.sizes.location)), device=self.device)
        values, summaries = self.weights.project(self.features.read(referents).to(self.device), places)
        for row, referent in enumerate(referents):
            if not referent.image and self.network.average_summary.any():
                values[row], summaries[row] = self.network.average_values, self.network.average_summary
        return values, summaries

    def _empty_encodings(self, at_least: int) -> Encodings:
        sizes, dtype = self.network.sizes, self.runtime.dtype
        each = 4 * (sizes.cells * (sizes.hidden + sizes.attention) + 5 * sizes.hidden)
        count = max(at_least, ENCODING_BYTES // each)
        return Encodings(
            values=torch.empty(count, sizes.cells, sizes.hidden, dtype=dtype, device=self.device),
            keys=torch.empty(count, sizes.cells, sizes.attention, device=self.device),
            gates=torch.empty(count, 5 * sizes.hidden, dtype=dtype, device=self.device),
        )
