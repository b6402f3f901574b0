"""Training the VSE++ listener."""

from collections import defaultdict
from functools import cached_property
from typing import ClassVar

import torch
from more_itertools import map_reduce
from torch import Tensor

from pragdiv.games import Id, Referent
from pragdiv.listeners.vse import VseListener, VseNetwork, VseSizes, padded_tokens
from pragdiv.text import normalise
from pragdiv.training.data import PooledDataModule
from pragdiv.training.module import ListenerModule
from pragdiv.vision.features import pooled_inputs


class VseDataModule(PooledDataModule):
    """Batches of referents with their texts, for `VseModule`."""

    @cached_property
    def examples(self) -> list[tuple[Referent, str]]:
        return [(item.referent, text) for item in self.items for text in item.references]

    @cached_property
    def said(self) -> dict[Referent, list[str]]:
        return map_reduce(self.examples, lambda example: example[0], lambda example: example[1])

    @cached_property
    def neighbours(self) -> dict[Id, list[Referent]]:
        return map_reduce(self.said, lambda referent: referent.image_id)

    def collate(self, examples: list[tuple[Referent, str]], epoch: int) -> tuple[Tensor, ...]:
        """Return the targets and their images' other objects, the texts, and which is true of which."""
        referents = list(dict.fromkeys(r for target, _ in examples for r in self.neighbours[target.image_id]))
        column = {referent: index for index, referent in enumerate(referents)}
        columns_of = defaultdict(list)
        for referent in referents:
            for text in self.said[referent]:
                columns_of[normalise(text)].append(column[referent])
        true = torch.zeros(len(examples), len(referents), dtype=torch.bool)
        for row, (_, text) in enumerate(examples):
            true[row, columns_of[normalise(text)]] = True
        images = [referent.image_id for referent in referents]
        beside = torch.tensor([[image == target.image_id for image in images] for target, _ in examples])
        targets = torch.tensor([column[target] for target, _ in examples])
        tokens = padded_tokens([text for _, text in examples], self.vocabulary)
        return pooled_inputs(self.pooled, referents, self.located), tokens, targets, true, beside


class VseModule(ListenerModule):
    """The listener `vse`, which embeds pictures and texts in one space.

    For the first `warmup` epochs every negative counts, since the hardest ones are mere noise at first.
    """

    name, listener_class = "vse", VseListener
    data_class, network_class, sizes_class = VseDataModule, VseNetwork, VseSizes
    defaults: ClassVar = {"embedding": 300, "joint": 1024, "margin": 0.2, "warmup": 2, "dropout": 0.0}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not self.network.centre.any():  # a trained network keeps its own
            self.network.standardise(self.data.some_inputs())

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, tokens, targets, true, beside = batch
        similarities = (self.network.encode_texts(tokens) @ self.network.encode_images(inputs).T).float()
        hardest = self.current_epoch >= self.hparams["warmup"]
        return hinge_loss(similarities, targets, true, beside, self.hparams["margin"], hardest)


def hinge_loss(
    similarities: Tensor, targets: Tensor, true: Tensor, beside: Tensor, margin: float, hardest: bool
) -> Tensor:
    """Return the loss of [texts, referents] scores. No `true` pair is a negative; `beside` is one image."""
    matching = similarities.gather(1, targets[:, None])
    wrong_referents = (margin + similarities - matching).relu().masked_fill(true, 0)
    wrong_texts = (margin + similarities.T.index_select(0, targets) - matching).relu()
    wrong_texts = wrong_texts.masked_fill(true.T[targets], 0)
    in_context = (wrong_referents * beside).amax(dim=1)
    if hardest:
        return (wrong_referents.amax(dim=1) + wrong_texts.amax(dim=1) + in_context).mean()
    return (_mean_violation(wrong_referents) + _mean_violation(wrong_texts) + in_context).mean()


def _mean_violation(costs: Tensor) -> Tensor:
    return costs.sum(dim=1) / (costs > 0).sum(dim=1).clamp(min=1)
