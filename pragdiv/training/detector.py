"""Training the word detector on the references alone."""

from collections import Counter
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pragdiv.data.corpus import Item
from pragdiv.listeners.detector import Detector, DetectorNetwork, DetectorSizes
from pragdiv.training.data import PooledDataModule
from pragdiv.training.module import ListenerModule
from pragdiv.vision.features import pooled_inputs

DOUBTED_USES = 2  # so that two people's agreement on a rare word counts for little


class DetectorDataModule(PooledDataModule):
    """Batches of referents with the words that people used for them, for `DetectorModule`."""

    @cached_property
    def examples(self) -> list[Item]:
        return self.items

    def collate(self, examples: list[Item], epoch: int) -> tuple[Tensor, Tensor]:
        """Return the features, and the share of each referent's texts that use each word."""
        shares = np.zeros((len(examples), len(self.vocabulary)), dtype=np.float32)
        for row, item in zip(shares, examples, strict=True):
            words, uses = self._uses(item)
            row[words] = uses / len(item.references)
        referents = [item.referent for item in examples]
        return pooled_inputs(self.pooled, referents, self.located), torch.from_numpy(shares)

    def word_statistics(self) -> tuple[Tensor, Tensor]:
        """Return each word's prior and agreement. Only a referent with several texts shows agreement."""
        used, paired, repeated = np.zeros((3, len(self.vocabulary)))
        for item in self.items:
            (words, uses), texts = self._uses(item), len(item.references)
            used[words] += uses / texts
            if texts > 1:
                paired[words] += uses / texts
                repeated[words] += uses / texts * (uses - 1) / (texts - 1)
        return torch.from_numpy(used / len(self.items)), torch.from_numpy(repeated / (paired + DOUBTED_USES))

    def _uses(self, item: Item) -> tuple[list[int], np.ndarray]:
        counts = Counter(word for text in item.references for word in set(self.vocabulary.encode(text)))
        return list(counts), np.array(list(counts.values()))


class DetectorModule(ListenerModule):
    """The listener `detector`, which predicts the words that people would use for a picture."""

    name, listener_class = "detector", Detector
    data_class, network_class, sizes_class = DetectorDataModule, DetectorNetwork, DetectorSizes
    defaults: ClassVar = {"width": 512, "dropout": 0.3}

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if not self.network.prior.any():  # a trained network keeps its own
            self.network.begin_at(self.data.some_inputs(), *self.data.word_statistics())

    def loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, shares = batch
        return F.binary_cross_entropy_with_logits(self.network(inputs), shares, reduction="sum") / len(shares)
