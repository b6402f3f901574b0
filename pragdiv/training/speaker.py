"""The LightningModule of the adaptive-attention speaker, for captions and for referring expressions."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.data.corpus import Item
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.search import MAX_LENGTH
from pragdiv.games import Game, Referent, seed_of
from pragdiv.metrics.overlap import cider
from pragdiv.speakers.adaptive import AdaptiveSpeaker, Grids
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.storage.results import Record
from pragdiv.training.learner import Learner, Setting, on_cpu
from pragdiv.training.recipe import Recipe
from pragdiv.vision.backbone import Backbone, BackboneNetwork
from pragdiv.vision.features import Features
from pragdiv.vision.images import LOCATION_FEATURES, locations, referent_image
from pragdiv.vocabulary import END, PAD, START

SAMPLES = 8
AVERAGED_REFERENTS = 256
LEAST_CROP = 224 / 256


class SpeakerLearner(Learner):
    """A batch holds all texts of each of its referents, so that an image is projected once."""

    name, monitor = "adaptive", "val_cider"

    def __init__(
        self,
        setting: Setting,
        recipe: Recipe,
        dropout: float = 0.5,
        allow_unknown: bool = False,
        **sizes: int,
    ) -> None:
        super().__init__(setting, recipe)
        self.located = self.task == "reg"
        self.features = Features(setting.backbone, setting.runtime)
        self.examples = self.items
        self.games = [Game(item.referent, (), item.references) for item in self.described("val")]
        self.greedy = Decoder(Literal(), Beam(width=1), allow_unknown=allow_unknown)
        self.backbone: BackboneNetwork | None = None
        if recipe.stages()[-1][1]:
            setting.backbone.network().tunable_parameters()  # refuses now, rather than after the first stage
        cells, channels = setting.backbone.shape
        self.seed_weights()
        self.network = AdaptiveNetwork(
            Sizes(len(self.vocabulary), cells, channels, LOCATION_FEATURES * self.located, **sizes), dropout
        )

    def begin_tuning(self) -> None:
        if self.backbone is None:
            self.backbone, self.tuning = self.setting.backbone.network(), True
            for parameter in self.backbone.tunable_parameters():
                parameter.requires_grad_(True)

    def trained_backbone(self) -> Backbone:
        if self.backbone is None:
            return self.setting.backbone
        return replace(self.setting.backbone, weights=on_cpu(self.backbone.body), tuned=True)

    def collate(self, examples: list[Item]) -> tuple[Tensor, ...]:
        referents = [item.referent for item in examples]
        if self.tuning:
            seen = torch.stack([self.setting.backbone.pixels(self._augmented(r)) for r in referents])
        else:
            seen = self.features.read(referents)
        texts = [
            (owner, torch.tensor([START, *self.vocabulary.encode(text)[:MAX_LENGTH], END]))
            for owner, item in enumerate(examples)
            for text in item.references
        ]
        owners, tokens = zip(*sorted(texts, key=lambda text: -len(text[1])), strict=True)
        padded = pad_sequence(list(tokens), batch_first=True, padding_value=PAD)
        return seen, torch.tensor(locations(referents, self.located)), torch.tensor(owners), padded

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        seen, places, owners, tokens = batch
        grids = seen.float() if self.backbone is None else self.backbone(seen)
        real = tokens[:, 1:] != PAD
        logits = self.network(*self.network.encode(grids, places), owners, tokens[:, :-1], real)
        return F.cross_entropy(logits.float(), tokens[:, 1:].T[real.T])

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        step = max(len(self.items) // AVERAGED_REFERENTS, 1)
        referents = [item.referent for item in self.items[::step][:AVERAGED_REFERENTS]]
        places = torch.tensor(locations(referents, self.located), device=self.device)
        values, summaries = self.network.encode(self._grids().read(referents).to(self.device).float(), places)
        self.network.average_values.copy_(values.mean(dim=0))
        self.network.average_summary.copy_(summaries.mean(dim=0))

    def validate_games(self, games: Sequence[Game]) -> list[str]:
        speaker = AdaptiveSpeaker(self.network, self.vocabulary, self._grids(), self.setting.runtime)
        return [utterance.text for utterance in self.greedy.decode(speaker, games)]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> tuple[float, list[Record]]:
        samples = [
            {"id": game.id, "text": text, "references": " | ".join(game.references)}
            for game, text in zip(games[:SAMPLES], outcomes, strict=False)
        ]
        return cider(outcomes, [game.references for game in games]), samples

    def _grids(self) -> Grids:
        return self.features if self.backbone is None else _LiveGrids(self.backbone, self.setting)

    def _augmented(self, referent: Referent) -> Image.Image:
        rng = random.Random(seed_of("augment", self.setting.seed, self.current_epoch, referent.id))
        image = referent_image(referent)
        width, height = (max(round(side * rng.uniform(LEAST_CROP, 1)), 1) for side in image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        image = image.crop((left, top, left + width, top + height))
        # A flip would make "left" false.
        return ImageOps.mirror(image) if self.task == "captioning" and rng.random() < 0.5 else image


@dataclass
class _LiveGrids:
    """The features of a backbone that is still changing, rounded as the cache would round them."""

    network: BackboneNetwork
    setting: Setting

    def prepare(self, referents: Sequence[Referent]) -> None:
        pass

    def read(self, referents: Sequence[Referent]) -> Tensor:
        pixels = torch.stack([self.setting.backbone.pixels(referent_image(r)) for r in referents])
        with self.setting.runtime.autocast():
            return torch.cat(
                [self.network(part.to(self.setting.runtime.device)) for part in pixels.split(16)]
            ).half()
