"""Training the bag-of-words listener. It learns from the same games as L0."""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.listeners.bag import BagListener, BagNetwork, BagSizes, bags
from pragdiv.training.l0 import L0DataModule, L0Module

BATCH_WEIGHT = 0.3


class BagDataModule(L0DataModule):
    """L0's batches, with each text as a bag."""

    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return bags(texts)


class BagModule(L0Module):
    """The listener `bag`. It tells a target from its game's options, and from the rest of its batch."""

    name, listener_class = "bag", BagListener
    data_class, network_class, sizes_class = BagDataModule, BagNetwork, BagSizes
    defaults: ClassVar = {"joint": 64, "dropout": 0.5}

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, shown, _, *texts = batch
        logits = self.network.encode_texts(*texts).float() @ self.network.encode_images(inputs).T
        in_game = logits.gather(1, shown.clamp(min=0)).masked_fill(shown < 0, -torch.inf)
        among_options = F.cross_entropy(in_game, torch.zeros_like(shown[:, 0]))
        return among_options + BATCH_WEIGHT * F.cross_entropy(logits, shown[:, 0])
