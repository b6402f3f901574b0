"""Training the bag-of-words listener. It learns from the same games as L0, with the same loss."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from pragdiv.listeners.bag import BagListener, BagNetwork, BagSizes, bags
from pragdiv.training.l0 import L0DataModule, L0Module


class BagDataModule(L0DataModule):
    def text_inputs(self, texts: Sequence[str]) -> tuple[Tensor, ...]:
        return bags(texts)


class BagModule(L0Module):
    name, listener_class = "bag", BagListener
    data_class, network_class, sizes_class = BagDataModule, BagNetwork, BagSizes
    defaults: ClassVar = {"joint": 64, "dropout": 0.3}
