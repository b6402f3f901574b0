"""Fine-tuning a pretrained language model on a data set whose inputs are text."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.games import Game
from pragdiv.metrics.overlap import cider
from pragdiv.speakers.base import MAX_LENGTH
from pragdiv.speakers.pretrained.forward import IGNORED, Tokens, forced, forced_logits
from pragdiv.speakers.pretrained.language import LanguageSpeaker, PretrainedLanguageSpeaker
from pragdiv.speakers.pretrained.tuned import LanguageNetwork
from pragdiv.storage.migrations import UNKNOWN_IMAGES
from pragdiv.text import words
from pragdiv.trained import Checkpoint
from pragdiv.training.data import TrainingDataModule
from pragdiv.training.speaking import SpeakingModule
from pragdiv.vision.backbone import Backbone
from pragdiv.vocabulary import Vocabulary

Batch = dict[str, Tensor]


class LanguageModelDataModule(TrainingDataModule):
    """A batch holds the arguments of the model's forward pass, and the labels of its logits."""

    tasks = ("text",)
    examples: list[tuple[Tokens, Tokens]]  # a prompt and a reply, in the tokens of the module's model
    start: Tokens

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.needs_features = False
        self.adopt(backbone=Backbone.none(), vocabulary=Vocabulary([]))

    def tokenise(self, speaker: LanguageSpeaker) -> None:
        """Make the examples. Whatever is beyond the model's context is refused before training begins."""
        wording = speaker.wording
        self.examples, self.start = [], wording.start
        for item in self.items:
            prompt = wording.prompt(item.referent)
            for reply in (speaker.spell(text.strip()) for text in item.references):
                wording.check_room(item.referent, len(prompt), len(reply))
                self.examples.append((prompt, [*reply, wording.ends[0]]))
        speaker.check_referents([game.target for game in self.games("val")])

    def build_games(self, split: str) -> list[Game]:
        return [item.game() for item in self.described(split)]

    def collate(self, examples: list[tuple[Tokens, Tokens]], epoch: int) -> Batch:
        return forced(examples, self.start)


class LanguageModelModule(SpeakingModule):
    """All the weights of the model that `base` names are tuned. It is validated by greedy `val_cider`.

    Example:
        data = Lab(dataset="e2e").datamodule("language_model", batch_size=16)
        Trainer(max_epochs=2).fit(LanguageModelModule(base="google/flan-t5-small", lr=5e-4), data)
    """

    name, score_name = "language_model", "cider"
    data_class, network_class = LanguageModelDataModule, LanguageNetwork
    defaults: ClassVar = {"base": "google/flan-t5-small", "prompt": None}

    def new_network(self, data: Any) -> LanguageNetwork:
        runtime = replace(data.runtime, device=torch.device("cpu"), precision="fp32")
        base = PretrainedLanguageSpeaker(self.hparams["base"], runtime, self.hparams["prompt"])
        return LanguageNetwork.of(base.network.requires_grad_(True), base.wording, self.hparams["prompt"])

    def stored_network(self, stored: Checkpoint) -> LanguageNetwork:
        return LanguageNetwork.stored_in(stored)

    def attach(self, data: Any) -> None:
        is_new = data is not self.data
        super().attach(data)
        self._images.add(UNKNOWN_IMAGES)  # whatever the model read before
        if is_new:
            data.tokenise(self.speaker())

    def speaker(self) -> LanguageSpeaker:
        return LanguageSpeaker(self.network.body, self.network.wording, self.runtime)

    def forced_logits(self, games: Sequence[Game], replies: Sequence[Sequence[int]]) -> Tensor:
        wording = self.network.wording
        pairs = [(wording.prompt(game.target), reply) for game, reply in zip(games, replies, strict=True)]
        return forced_logits(self.network.body, forced(pairs, wording.start))[0]

    def loss(self, batch: Batch) -> Tensor:
        return F.cross_entropy(*forced_logits(self.network.body, batch))

    def parts(self, batch: Batch) -> list[tuple[Tensor, Batch]]:
        chunks = zip(*(whole.chunk(self.passes) for whole in batch.values()), strict=True)
        parts = [dict(zip(batch, chunk, strict=True)) for chunk in chunks]
        return [
            ((part["labels"] != IGNORED).sum() / (batch["labels"] != IGNORED).sum(), part) for part in parts
        ]

    @cached_property
    def _greedy(self) -> Decoder:
        longest = max(len(words(text)) for game in self.data.games("val") for text in game.references)
        return Decoder(Literal(), Beam(width=1, max_length=min(longest + 1, MAX_LENGTH)))

    def play(self, games: Sequence[Game]) -> list[str]:
        with self.runtime.autocast():
            return [utterance.text for utterance in self._greedy.decode(self.speaker(), games)]

    def summarise(self, games: Sequence[Game], outcomes: list[Any]) -> float:
        return cider(outcomes, [game.references for game in games])
