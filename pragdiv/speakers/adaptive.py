"""The trained speaker: an adaptive-attention network with its vocabulary and image features."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Protocol

import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game, Referent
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
POOLED_AT_ONCE = 512


class Grids(Protocol):
    def prepare(self, referents: Sequence[Referent]) -> Sequence[str] | None:
        """Compute the grids, and return the key of each referent's pixels if those can change."""

    def read(self, referents: Sequence[Referent]) -> Tensor: ...


def contexts(features: Grids, games: Sequence[Game], located: bool) -> tuple[Tensor, Tensor]:
    """Return each game's pooled referents and which distractors are real, as `Comparison` takes them."""
    referents = list(dict.fromkeys(referent for game in games for referent in game.referents))
    means = [features.read(some).float().mean(dim=1).cpu() for some in chunked(referents, POOLED_AT_ONCE)]
    pooled = torch.cat([torch.cat(means), torch.tensor(locations(referents, located))], dim=1)
    places = {referent: place for place, referent in enumerate(referents)}
    # Every game ends in a spare place, so that one without distractors has something to pool over.
    rows = [torch.tensor([*map(places.__getitem__, game.referents), -1]) for game in games]
    shown = pad_sequence(rows, batch_first=True, padding_value=-1)[:, : max(2, max(map(len, rows)) - 1)]
    return pooled[shown], shown[:, 1:] >= 0


def network_inputs(features: Grids, games: Sequence[Game], sizes: Sizes) -> tuple[Tensor, ...]:
    """Return the arguments of `AdaptiveNetwork.encode` for the games' targets."""
    targets, located = [game.target for game in games], bool(sizes.location)
    context = contexts(features, games, located) if sizes.sees_distractors else ()
    return features.read(targets).float(), torch.tensor(locations(targets, located)), *context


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
        self._follow_edits()
        encodings = self._encode(list(dict.fromkeys(referents)))
        places = torch.tensor([self._places[referent] for referent in referents], device=self.device)
        return AdaptivePrefixes.begin(self.weights, encodings, places)

    @property
    def sees_context(self) -> bool:
        return (
            self.network.sizes.sees_distractors or type(self).begin_games is not AdaptiveSpeaker.begin_games
        )

    @torch.no_grad()
    def begin_games(self, games: Sequence[Game]) -> Prefixes:
        if not self.network.sizes.sees_distractors:
            return self.begin([game.target for game in games])
        # A target looks different in each game, so its encodings are not kept.
        self._follow_edits()
        inputs = network_inputs(self.features, games, self.network.sizes)
        grids, places, found = self.network.comparison(*(part.to(self.device) for part in inputs))
        values, summaries = self.weights.project(grids, places)
        summaries += found
        self._use_average([game.target for game in games], values, summaries)
        keys, gates = self.weights.value_key(values).float(), self.weights.image_gates(summaries)
        encodings = Encodings(values.to(self.runtime.dtype), keys, gates)
        return AdaptivePrefixes.begin(self.weights, encodings, torch.arange(len(games), device=self.device))

    def _follow_edits(self) -> None:
        if (author := self.runtime.cache.author) != self._author:  # a notebook may have changed the network
            self._author, self._encodings = author, None
            vars(self).pop("weights", None)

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
        self._use_average(referents, values, summaries)
        return values, summaries

    def _use_average(self, referents: Sequence[Referent], values: Tensor, summaries: Tensor) -> None:
        """Encode the neutral referent, which has no picture, as the mean of the training referents."""
        for row, referent in enumerate(referents):
            if not referent.image and self.network.average_summary.any():
                values[row], summaries[row] = self.network.average_values, self.network.average_summary

    def _empty_encodings(self, at_least: int) -> Encodings:
        sizes, dtype = self.network.sizes, self.runtime.dtype
        each = 4 * (sizes.cells * (sizes.hidden + sizes.attention) + 5 * sizes.hidden)
        count = max(at_least, ENCODING_BYTES // each)
        return Encodings(
            values=torch.empty(count, sizes.cells, sizes.hidden, dtype=dtype, device=self.device),
            keys=torch.empty(count, sizes.cells, sizes.attention, device=self.device),
            gates=torch.empty(count, 5 * sizes.hidden, dtype=dtype, device=self.device),
        )
