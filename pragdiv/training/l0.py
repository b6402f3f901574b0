"""Training the literal listener L0 to pick each game's target."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game, Referent
from pragdiv.listeners.l0 import L0Listener, L0Network, L0Sizes, spelt_tokens
from pragdiv.listeners.pooled import pooled_inputs
from pragdiv.training.data import PooledDataModule
from pragdiv.training.module import ListenerModule
from pragdiv.training.recipe import Recipe
from pragdiv.vision.images import LOCATION_FEATURES


class L0DataModule(PooledDataModule):
    @cached_property
    def examples(self) -> list[tuple[Game, str]]:
        return [(game, text) for game in self.games("train") for text in game.references]

    def referents(self) -> list[Referent]:
        shown = (referent for game in self.games("train") for referent in game.referents)
        return list(dict.fromkeys([*super().referents(), *shown]))

    def collate(self, examples: list[tuple[Game, str]], epoch: int) -> tuple[Tensor, ...]:
        """Features as [games, referents, channels], with the target first, and each game's size."""
        sizes = [len(game.referents) for game, _ in examples]
        referents = [referent for game, _ in examples for referent in game.referents]
        inputs = pooled_inputs(self.pooled, referents, self.located).split(sizes)
        texts = spelt_tokens([text for _, text in examples], self.vocabulary)
        return pad_sequence(list(inputs), batch_first=True), torch.tensor(sizes), *texts


class L0Module(ListenerModule):
    name = "l0"
    data_class, network_class, sizes_class = L0DataModule, L0Network, L0Sizes

    def __init__(
        self,
        data: L0DataModule | None = None,
        embedding: int = 64,
        hidden: int = 96,
        width: int = 128,
        joint: int = 64,
        dropout: float = 0.3,
        recipe: Recipe | None = None,
        **options: Any,
    ) -> None:
        own = {"embedding": embedding, "hidden": hidden, "width": width, "joint": joint, "dropout": dropout}
        super().__init__(data, own, recipe, **options)

    def sizes(self, data: L0DataModule) -> L0Sizes:
        own = {key: self.hparams[key] for key in ("embedding", "hidden", "width", "joint")}
        return L0Sizes(len(data.vocabulary), data.backbone.shape[1], LOCATION_FEATURES * data.located, **own)

    def listener(self) -> L0Listener:
        return L0Listener(self.network, self.vocabulary, self.data.pooled, self.runtime)

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, sizes, *texts = batch
        seen, said = self.network.encode_images(inputs), self.network.encode_texts(*texts)
        logits = (seen.float() * said.float()[:, None]).sum(dim=2)
        absent = torch.arange(logits.shape[1], device=logits.device) >= sizes[:, None]
        return F.cross_entropy(logits.masked_fill(absent, -torch.inf), torch.zeros_like(sizes))
