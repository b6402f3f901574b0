"""Training the adaptive-attention speaker, for captions and for referring expressions."""

import logging
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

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
from pragdiv.runtime import Runtime
from pragdiv.speakers.adaptive import AdaptiveSpeaker, Grids
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.training.data import TrainingDataModule, divided
from pragdiv.training.module import TrainingModule
from pragdiv.vision.backbone import Backbone, BackboneNetwork
from pragdiv.vision.images import locations, referent_image
from pragdiv.vocabulary import END, PAD, START

log = logging.getLogger(__name__)

SAMPLES = 8
AVERAGED_REFERENTS = 256
LEAST_CROP = 224 / 256


class SpeakerDataModule(TrainingDataModule):
    """A batch holds all texts of each of its referents, so that an image is projected once.

    It is (features or pixels, locations, each text's referent, tokens), with the longest text first.
    """

    pixels_from: float = math.inf  # the epoch from which a tuned backbone needs augmented images

    @cached_property
    def examples(self) -> list[Item]:
        return self.items

    def build_games(self, split: str) -> list[Game]:
        return [item.game() for item in self.described(split)]

    def collate(self, examples: list[Item], epoch: int) -> tuple[Tensor, ...]:
        referents = [item.referent for item in examples]
        if epoch >= self.pixels_from:
            seen = torch.stack([self.backbone.pixels(self._augmented(r, epoch)) for r in referents])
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

    def _augmented(self, referent: Referent, epoch: int) -> Image.Image:
        rng = random.Random(seed_of("augment", self.seed, epoch, referent.id))
        image = referent_image(referent)
        width, height = (max(round(side * rng.uniform(LEAST_CROP, 1)), 1) for side in image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        image = image.crop((left, top, left + width, top + height))
        # A flip would make "left" false.
        return ImageOps.mirror(image) if self.task == "captioning" and rng.random() < 0.5 else image


class SpeakerModule(TrainingModule):
    """The adaptive-attention speaker, which is validated by `val_cider`, the CIDEr of greedy decoding."""

    name, score_name = "adaptive", "cider"
    data_class, network_class, sizes_class = SpeakerDataModule, AdaptiveNetwork, Sizes
    defaults: ClassVar = {
        "embedding": 256,
        "hidden": 512,
        "attention": 49,
        "dropout": 0.5,
        "allow_unknown": False,
    }
    backbone: BackboneNetwork | None  # only if it is to be tuned
    tuning = False  # whether the backbone has begun to change

    def built(self) -> None:
        self.backbone = None if self.hparams["finetune_after"] is None else self._backbone.network()
        for parameter in self.backbone.tunable_parameters() if self.backbone else ():
            parameter.requires_grad_(True)

    def attach(self, data: Any) -> None:
        super().attach(data)
        data.pixels_from = math.inf if self.backbone is None else self.hparams["finetune_after"]
        data.needs_features &= data.pixels_from > 0

    def trained_backbone(self) -> Backbone:
        if self.backbone is None or not self.tuning:
            return self._backbone
        weights = {
            name: value.to("cpu", copy=True) for name, value in self.backbone.body.state_dict().items()
        }
        return replace(self._backbone, weights=weights, tuned=True)

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        seen, places, owners, tokens = batch
        self.tuning = seen.dtype == torch.uint8
        grids = self.backbone(seen) if self.backbone and self.tuning else seen.float()
        real = tokens[:, 1:] != PAD
        logits = self.network(*self.network.encode(grids, places), owners, tokens[:, :-1], real)
        return F.cross_entropy(logits.float(), tokens[:, 1:].T[real.T])

    def parts(self, batch: tuple[Tensor, ...]) -> list[tuple[Tensor, Any]]:
        seen, places, owners, tokens = batch
        return [
            ((said[:, 1:] != PAD).sum() / (tokens[:, 1:] != PAD).sum(), (seen[at], places[at], whose, said))
            for at, _, whose, said in divided(owners, tokens, self.passes)
        ]

    def on_train_epoch_start(self) -> None:
        if self.current_epoch == self.hparams["finetune_after"] and self.global_rank == 0:
            log.info("Fine-tuning the backbone's last stages, on images.")

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        if self.trainer.state.fn != "fit":
            return
        items = self.data.items
        step = max(len(items) // AVERAGED_REFERENTS, 1)
        referents = [item.referent for item in items[::step][:AVERAGED_REFERENTS]]
        places = torch.tensor(locations(referents, self.data.located), device=self.device)
        values, summaries = self.network.encode(self._grids().read(referents).to(self.device).float(), places)
        self.network.average_values.copy_(values.mean(dim=0))
        self.network.average_summary.copy_(summaries.mean(dim=0))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.tuning = checkpoint["backbone"]["tuned"]

    def play(self, games: Sequence[Game]) -> list[str]:
        speaker = AdaptiveSpeaker(self.network, self.vocabulary, self._grids(), self.runtime)
        greedy = Decoder(Literal(), Beam(width=1), allow_unknown=self.hparams["allow_unknown"])
        return [utterance.text for utterance in greedy.decode(speaker, games)]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        pairs = zip(games[:SAMPLES], outcomes, strict=False)
        rows = [[game.id, text, " | ".join(game.references)] for game, text in pairs]
        for logger in self.loggers if self.global_rank == 0 and not self.trainer.sanity_checking else ():
            if hasattr(logger, "log_table"):
                logger.log_table(
                    "samples", ["id", "text", "references"], rows, step=self.trainer.global_step - 1
                )
        return cider(outcomes, [game.references for game in games])

    def _grids(self) -> Grids:
        if self.backbone and (self.tuning or not self.data.needs_features):
            return _LiveGrids(self.backbone, self._backbone, self.runtime)
        return self.data.features


@dataclass
class _LiveGrids:
    """The features of a backbone that is still changing, rounded as the cache would round them."""

    network: BackboneNetwork
    backbone: Backbone
    runtime: Runtime

    def prepare(self, referents: Sequence[Referent]) -> None:
        pass

    def read(self, referents: Sequence[Referent]) -> Tensor:
        pixels = torch.stack([self.backbone.pixels(referent_image(r)) for r in referents])
        with self.runtime.autocast():
            return torch.cat([self.network(part.to(self.runtime.device)) for part in pixels.split(16)]).half()
