"""The LightningModule of the MCN box listener."""

import math
from collections import defaultdict

import torch
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from pragdiv.data.corpus import Item
from pragdiv.games import Id, Referent
from pragdiv.listeners.mcn import McnListener, McnNetwork, McnSizes, cell_centres, whole_image
from pragdiv.listeners.vse import padded_tokens
from pragdiv.training.learner import ListenerLearner, Setting
from pragdiv.training.recipe import Recipe
from pragdiv.vision.features import Pyramids
from pragdiv.vision.images import location

BOX_WEIGHT = 3.0
CENTRE_SPREAD = 1 / 6  # of the box's side


class McnLearner(ListenerLearner):
    """A batch holds all expressions of each of its images."""

    name, tasks = "mcn", ("reg",)
    features: Pyramids

    def __init__(
        self, setting: Setting, recipe: Recipe, image_size: int = 256, dropout: float = 0.1, **sizes: int
    ) -> None:
        super().__init__(setting, recipe)
        self.features = Pyramids(setting.backbone, setting.runtime, image_size)
        by_image: dict[Id, list[Item]] = defaultdict(list)
        for item in self.items:
            by_image[item.referent.image_id].append(item)
        self.examples = list(by_image.values())
        channels = tuple(shape[0] for shape in self.features.shapes)
        self.seed_weights()
        self.network = McnNetwork(McnSizes(len(self.vocabulary), channels, image_size, **sizes), dropout)

    def referents(self) -> list[Referent]:
        return list(dict.fromkeys(map(whole_image, super().referents())))

    def listener(self) -> McnListener:
        return McnListener(self.network, self.vocabulary, self.features)

    def collate(self, examples: list[list[Item]]) -> tuple[Tensor, ...]:
        rows = [
            (owner, text, location(item.referent)[:4])
            for owner, items in enumerate(examples)
            for item in items
            for text in item.references
        ]
        owners, texts, boxes = zip(*rows, strict=True)
        pyramids = self.features.read([whole_image(items[0].referent) for items in examples])
        return pyramids, torch.tensor(owners), padded_tokens(texts, self.vocabulary), torch.tensor(boxes)

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Cells near the box's centre should be the most confident, and should each give the box."""
        pyramids, owners, tokens, wanted = batch
        seen = self.network.encode_images(self.features.unpack(pyramids.float()))
        confidences, boxes = self.network(seen.index_select(0, owners), tokens)
        side = math.isqrt(confidences.shape[1])
        centre = (wanted[:, :2] + wanted[:, 2:]) / 2
        extent = (wanted[:, 2:] - wanted[:, :2]).clamp(min=1 / side)
        offsets = (cell_centres(side, self.device) - centre[:, None]) / (CENTRE_SPREAD * extent[:, None])
        nearness = (-0.5 * offsets.square().sum(dim=2)).softmax(dim=1)
        misfit = generalized_box_iou_loss(boxes, wanted[:, None].expand_as(boxes))
        return (nearness * (BOX_WEIGHT * misfit - confidences.log_softmax(dim=1))).sum(dim=1).mean()
