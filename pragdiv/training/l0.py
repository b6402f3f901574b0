"""Training the literal listener L0 to pick each game's target."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from more_itertools import map_reduce
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game, Referent
from pragdiv.listeners.l0 import L0Listener, L0Network, L0Sizes, spelt_tokens
from pragdiv.training.data import PooledDataModule
from pragdiv.training.module import ListenerModule
from pragdiv.vision.features import pooled_inputs


class L0DataModule(PooledDataModule):
    """A text that was said among fixed distractors is told from those.

    Any other is told from the other objects of its picture, and from the other targets of its batch.
    """

    @cached_property
    def examples(self) -> list[tuple[Game, str]]:
        return [(game, text) for game in self.games("train") for text in game.references]

    def build_games(self, split: str) -> list[Game]:
        if split != "train" or self.dataset.corpus.fixed_contexts:
            return super().build_games(split)
        boxes = dict.fromkeys(item.referent for item in self.items if item.referent.box)
        beside = map_reduce(boxes, lambda box: box.image_id)
        return [
            item.game(box for box in beside.get(item.referent.image_id, ()) if box != item.referent)
            for item in self.items
        ]

    def referents(self) -> list[Referent]:
        shown = (referent for game in self.games("train") for referent in game.referents)
        return list(dict.fromkeys([*super().referents(), *shown]))

    def collate(self, examples: list[tuple[Game, str]], epoch: int) -> tuple[Tensor, ...]:
        """Return the distinct referents' features, each game's rows of them, rivals, and texts.

        A game's rows start with its target's, and end with -1 if it is smaller than others.
        `rivals` is [games, games], and says which other games' targets count as distractors.
        """
        rows: dict[Referent, int] = {}
        shown = [
            torch.tensor([rows.setdefault(r, len(rows)) for r in game.referents]) for game, _ in examples
        ]
        inputs = pooled_inputs(self.pooled, list(rows), self.located)
        texts = self.text_inputs([text for _, text in examples])
        numbers = {game.target.image_id: number for number, (game, _) in enumerate(examples)}
        images = torch.tensor([numbers[game.target.image_id] for game, _ in examples])
        rivals = (images != images[:, None]) & (not self.dataset.corpus.fixed_contexts)
        return inputs, pad_sequence(shown, batch_first=True, padding_value=-1), rivals, *texts

    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return spelt_tokens(texts, self.vocabulary)


class L0Module(ListenerModule):
    """The listener `l0`, which learns to pick the target of a text among its distractors."""

    name = "l0"
    listener_class: ClassVar[Any] = L0Listener
    data_class = L0DataModule
    network_class: ClassVar[Any] = L0Network
    sizes_class: ClassVar[Any] = L0Sizes
    defaults: ClassVar = {"embedding": 64, "hidden": 96, "width": 128, "joint": 64, "dropout": 0.3}

    def sizes(self, data: Any, **computed: Any) -> L0Sizes:
        return super().sizes(data, standardised=data.backbone.name != "fourier")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if hasattr(self.network, "centre") and not self.network.centre.any():  # a trained one keeps its own
            self.network.standardise(self.data.some_inputs())

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, shown, rivals, *texts = batch
        seen = F.embedding(shown.clamp(min=0), self.network.encode_images(inputs))
        said = self.network.encode_texts(*texts)
        logits = (seen.float() * said.float()[:, None]).sum(dim=2).masked_fill(shown < 0, -torch.inf)
        if rivals.any():
            others = (said.float() @ seen[:, 0].float().T).masked_fill(~rivals, -torch.inf)
            logits = torch.cat([logits, others], dim=1)
        return F.cross_entropy(logits, torch.zeros_like(shown[:, 0]))
