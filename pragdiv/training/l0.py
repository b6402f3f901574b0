"""Training the literal listener L0 to pick each game's target."""

from functools import cached_property
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pragdiv.games import Game, Referent
from pragdiv.listeners.l0 import L0Listener, L0Network, L0Sizes, spelt_tokens
from pragdiv.listeners.pooled import pooled_inputs
from pragdiv.training.data import PooledDataModule
from pragdiv.training.module import ListenerModule


class L0DataModule(PooledDataModule):
    @cached_property
    def examples(self) -> list[tuple[Game, str]]:
        return [(game, text) for game in self.games("train") for text in game.references]

    def referents(self) -> list[Referent]:
        shown = (referent for game in self.games("train") for referent in game.referents)
        return list(dict.fromkeys([*super().referents(), *shown]))

    def collate(self, examples: list[tuple[Game, str]], epoch: int) -> tuple[Tensor, ...]:
        """Return features [games, referents, channels] with the target first, game sizes, and the texts."""
        sizes = [len(game.referents) for game, _ in examples]
        referents = [referent for game, _ in examples for referent in game.referents]
        inputs = pooled_inputs(self.pooled, referents, self.located).split(sizes)
        texts = spelt_tokens([text for _, text in examples], self.vocabulary)
        return pad_sequence(list(inputs), batch_first=True), torch.tensor(sizes), *texts


class L0Module(ListenerModule):
    name, listener_class = "l0", L0Listener
    data_class, network_class, sizes_class = L0DataModule, L0Network, L0Sizes
    defaults: ClassVar = {"embedding": 64, "hidden": 96, "width": 128, "joint": 64, "dropout": 0.3}

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, sizes, *texts = batch
        seen, said = self.network.encode_images(inputs), self.network.encode_texts(*texts)
        logits = (seen.float() * said.float()[:, None]).sum(dim=2)
        absent = torch.arange(logits.shape[1], device=logits.device) >= sizes[:, None]
        return F.cross_entropy(logits.masked_fill(absent, -torch.inf), torch.zeros_like(sizes))
