"""Training the adaptive-attention speaker, for captions and for referring expressions."""

import logging
import math
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.data.corpus import Item
from pragdiv.data.distractors import COUNTED, build_games, resolve_context
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.errors import UserError, check_switch
from pragdiv.games import Game, Id, Referent, seed_of
from pragdiv.metrics.overlap import cider
from pragdiv.runtime import Runtime
from pragdiv.speakers.adaptive import AdaptiveSpeaker, Grids, contexts, network_inputs
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.speakers.base import MAX_LENGTH
from pragdiv.training.data import TrainingDataModule, divided
from pragdiv.training.speaking import SpeakingModule
from pragdiv.vision.backbone import Backbone, BackboneNetwork
from pragdiv.vision.images import locations, referent_image
from pragdiv.vocabulary import END, PAD, START

log = logging.getLogger(__name__)

AVERAGED_REFERENTS = 256
LEAST_CROP = 224 / 256


class SpeakerDataModule(TrainingDataModule):
    """A batch holds all texts of each of its referents, so that an image is projected once.

    It is (features or pixels, locations, each text's referent, tokens), with the longest text first. For a
    speaker that sees the distractors, the two arguments of its `Comparison` follow.
    """

    pixels_from: float = math.inf  # the epoch from which a tuned backbone needs augmented images
    shows_distractors = False

    @cached_property
    def examples(self) -> list[Item]:
        return self.items

    def build_games(self, split: str) -> list[Game]:
        """Only distractors that the person saw are shown. Searched ones would give the references away."""
        items, corpus = self.described(split), self.dataset.corpus
        if not self.shows_distractors or resolve_context(corpus, split)[1] in COUNTED:
            return [item.game() for item in items]
        return build_games(corpus, self.runtime.cache, split, keep_single=True, only={i.id for i in items})

    @cached_property
    def _game_of(self) -> dict[Id, Game]:
        return {game.id: game for game in self.games("train")}

    def show_distractors(self) -> None:
        if not self.shows_distractors:
            self.adopt(shows_distractors=True, _games={})

    def referents(self) -> list[Referent]:
        games = self.games("train") if self.shows_distractors else []
        return list(dict.fromkeys([*super().referents(), *(r for game in games for r in game.distractors)]))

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
        batch = seen, torch.tensor(locations(referents, self.located)), torch.tensor(owners), padded
        if not self.shows_distractors:
            return batch
        return *batch, *contexts(self.features, [self._game_of[item.id] for item in examples], self.located)

    def _augmented(self, referent: Referent, epoch: int) -> Image.Image:
        rng = random.Random(seed_of("augment", self.seed, epoch, referent.id))
        image = referent_image(referent)
        width, height = (max(round(side * rng.uniform(LEAST_CROP, 1)), 1) for side in image.size)
        left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
        image = image.crop((left, top, left + width, top + height))
        # A flip would make "left" false.
        return ImageOps.mirror(image) if self.task == "captioning" and rng.random() < 0.5 else image


class SpeakerModule(SpeakingModule):
    """The adaptive-attention speaker, which is validated by `val_cider`, the CIDEr of greedy decoding."""

    name, score_name = "adaptive", "cider"
    data_class, network_class, sizes_class = SpeakerDataModule, AdaptiveNetwork, Sizes
    defaults: ClassVar = {
        "embedding": 256,
        "hidden": 512,
        "attention": 49,
        "dropout": 0.5,
        "allow_unknown": False,
        "sees_distractors": False,
    }
    backbone: BackboneNetwork | None  # only if it is to be tuned
    tuning = False  # whether the backbone has begun to change
    _channel_scales: Tensor | None = None

    def built(self) -> None:
        check_switch("sees_distractors", self.hparams["sees_distractors"])
        if self.network.sizes.sees_distractors and self.hparams["finetune_after"] is not None:
            raise UserError(
                "A speaker that sees the distractors needs frozen features. Set finetune_after=null."
            )
        self.backbone = None if self.hparams["finetune_after"] is None else self._backbone.network()
        for parameter in self.backbone.tunable_parameters() if self.backbone else ():
            parameter.requires_grad_(True)

    def attach(self, data: Any) -> None:
        super().attach(data)
        data.pixels_from = math.inf if self.backbone is None else self.hparams["finetune_after"]
        data.needs_features &= data.pixels_from > 0
        if self.network.sizes.sees_distractors:
            data.show_distractors()

    def speaker(self) -> AdaptiveSpeaker:
        return AdaptiveSpeaker(self.network, self.vocabulary, self._grids(), self.runtime)

    def see_distractors(self) -> bool:
        if not self.network.sizes.sees_distractors:
            self.network.see_distractors()
            self.hparams["sees_distractors"] = True
        return True

    @contextmanager
    def dropping_features(self, share: float, seed: int) -> Iterator[None]:
        draws = torch.rand(self.network.sizes.channels, generator=torch.Generator().manual_seed(seed))
        self._channel_scales = (draws >= share) / (1 - share) if share else None
        try:
            yield
        finally:
            self._channel_scales = None

    def forced_logits(self, games: Sequence[Game], replies: Sequence[Sequence[int]]) -> Tensor:
        places = {game: place for place, game in enumerate(dict.fromkeys(games))}
        inputs = network_inputs(self._grids(), list(places), self.network.sizes)
        encoded = self.network.encode(*(part.to(self.device) for part in inputs))
        # The network takes the longest text first, and gives its logits step by step.
        lengths = torch.tensor(list(map(len, replies)), device=self.device)
        order = lengths.argsort(descending=True, stable=True)
        read = pad_sequence([torch.tensor([START, *reply[:-1]]) for reply in replies], True, PAD)
        real = torch.arange(read.shape[1], device=self.device) < lengths[order, None]
        owners = torch.tensor([places[game] for game in games], device=self.device)
        logits = self.network(*encoded, owners[order], read.to(self.device)[order], real)
        return logits.index_select(0, order[real.T.nonzero()[:, 1]].argsort(stable=True))

    def trained_backbone(self) -> Backbone:
        if self.backbone is None or not self.tuning:
            return self._backbone
        weights = {
            name: value.to("cpu", copy=True) for name, value in self.backbone.body.state_dict().items()
        }
        return replace(self._backbone, weights=weights, tuned=True)

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        seen, places, owners, tokens, *context = batch
        self.tuning = seen.dtype == torch.uint8
        grids = self.backbone(seen) if self.backbone and self.tuning else seen.float()
        real = tokens[:, 1:] != PAD
        logits = self.network(*self.network.encode(grids, places, *context), owners, tokens[:, :-1], real)
        return F.cross_entropy(logits.float(), tokens[:, 1:].T[real.T])

    def parts(self, batch: tuple[Tensor, ...]) -> list[tuple[Tensor, Any]]:
        seen, places, owners, tokens, *context = batch
        return [
            (
                (said[:, 1:] != PAD).sum() / (tokens[:, 1:] != PAD).sum(),
                (seen[at], places[at], whose, said, *(part[at] for part in context)),
            )
            for at, _, whose, said in divided(owners, tokens, self.passes)
        ]

    def on_train_epoch_start(self) -> None:
        if self.current_epoch == self.hparams["finetune_after"] and self.global_rank == 0:
            log.info("Fine-tuning the backbone's last stages, on images.")

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        if self.trainer.state.fn == "fit":
            self.follow_weights()

    def follow_weights(self) -> None:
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
        greedy = Decoder(Literal(), Beam(width=1), allow_unknown=self.hparams["allow_unknown"])
        return [utterance.text for utterance in greedy.decode(self.speaker(), games)]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        self.log_samples(games, outcomes)
        return cider(outcomes, [game.references for game in games])

    def _grids(self) -> Grids:
        if self.backbone and (self.tuning or not self.data.needs_features):
            grids: Grids = _LiveGrids(self.backbone, self._backbone, self.runtime)
        else:
            grids = self.data.features
        return grids if self._channel_scales is None else _ScaledGrids(grids, self._channel_scales)


@dataclass
class _ScaledGrids:
    grids: Grids
    scales: Tensor  # one for each channel

    def prepare(self, referents: Sequence[Referent]) -> Sequence[str] | None:
        return self.grids.prepare(referents)

    def read(self, referents: Sequence[Referent]) -> Tensor:
        grids = self.grids.read(referents)
        return grids.float() * self.scales.to(grids.device)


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
