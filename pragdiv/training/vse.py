"""The LightningModule of the VSE++ listener."""

from collections import defaultdict

import torch
from torch import Tensor

from pragdiv.games import Id, Referent
from pragdiv.listeners.vse import VseListener, VseNetwork, VseSizes, padded_tokens, vse_inputs
from pragdiv.text import normalise
from pragdiv.training.learner import ListenerLearner, Setting
from pragdiv.training.recipe import Recipe
from pragdiv.vision.features import Features, PooledFeatures
from pragdiv.vision.images import LOCATION_FEATURES

STANDARDISED_ON = 4096


class VseLearner(ListenerLearner):
    """For the first `warmup` epochs every negative counts, since the hardest ones are mere noise at first."""

    name = "vse"

    def __init__(
        self,
        setting: Setting,
        recipe: Recipe,
        margin: float = 0.2,
        warmup: int = 2,
        dropout: float = 0.0,
        **sizes: int,
    ) -> None:
        super().__init__(setting, recipe)
        self.margin, self.warmup, self.located = margin, warmup, self.task == "reg"
        self.features = Features(setting.backbone, setting.runtime)
        self.pooled = PooledFeatures(self.features)
        self.examples = [(item.referent, text) for item in self.items for text in item.references]
        self.said = {item.referent: item.references for item in self.items}
        self.neighbours: dict[Id, list[Referent]] = defaultdict(list)
        for item in self.items:
            self.neighbours[item.referent.image_id].append(item.referent)
        channels = setting.backbone.shape[1]
        self.seed_weights()
        self.network = VseNetwork(
            VseSizes(len(self.vocabulary), channels, LOCATION_FEATURES * self.located, **sizes), dropout
        )

    def prepare(self) -> None:
        self.pooled.prepare(self.referents())
        some = [item.referent for item in self.items[:: max(len(self.items) // STANDARDISED_ON, 1)]]
        self.network.standardise(vse_inputs(self.pooled, some, self.located))

    def listener(self) -> VseListener:
        return VseListener(self.network, self.vocabulary, self.pooled, self.setting.runtime)

    def collate(self, examples: list[tuple[Referent, str]]) -> tuple[Tensor, ...]:
        """The batch's referents with their images' other objects, and which text is true of which."""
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
        return vse_inputs(self.pooled, referents, self.located), tokens, targets, true, beside

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        inputs, tokens, targets, true, beside = batch
        similarities = (self.network.encode_texts(tokens) @ self.network.encode_images(inputs).T).float()
        return hinge_loss(similarities, targets, true, beside, self.margin, self.current_epoch >= self.warmup)


def hinge_loss(
    similarities: Tensor, targets: Tensor, true: Tensor, beside: Tensor, margin: float, hardest: bool
) -> Tensor:
    """All are [texts, referents] but `targets`. No true pair is a negative; `beside` marks the same image."""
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
