"""Training the MCN box listener."""

import math
from functools import cached_property
from typing import Any, ClassVar

import torch
from more_itertools import map_reduce
from torch import Tensor
from torchvision.ops import generalized_box_iou_loss

from pragdiv.data.corpus import Item
from pragdiv.games import Referent
from pragdiv.listeners.mcn import McnListener, McnNetwork, McnSizes, cell_centres
from pragdiv.listeners.vse import padded_tokens
from pragdiv.training.data import TrainingDataModule, divided
from pragdiv.training.module import ListenerModule
from pragdiv.vision.features import Pyramids
from pragdiv.vision.images import location, whole_image

BOX_WEIGHT = 3.0
CENTRE_SPREAD = 1 / 6  # of the box's side


class McnDataModule(TrainingDataModule):
    """A batch holds all expressions of each of its images."""

    tasks = ("reg",)
    image_size = 256  # the model sets its own

    @cached_property
    def features(self) -> Pyramids:
        return Pyramids(self.backbone, self.runtime, self.image_size)

    @cached_property
    def examples(self) -> list[list[Item]]:
        return list(map_reduce(self.items, lambda item: item.referent.image_id).values())

    def referents(self) -> list[Referent]:
        return list(dict.fromkeys(map(whole_image, super().referents())))

    def collate(self, examples: list[list[Item]], epoch: int) -> tuple[Tensor, ...]:
        rows = [
            (owner, text, location(item.referent)[:4])
            for owner, items in enumerate(examples)
            for item in items
            for text in item.references
        ]
        owners, texts, boxes = zip(*rows, strict=True)
        pyramids = self.features.read([whole_image(items[0].referent) for items in examples])
        return pyramids, torch.tensor(owners), padded_tokens(texts, self.vocabulary), torch.tensor(boxes)


class McnModule(ListenerModule):
    """The listener `mcn`, which finds the box that a referring expression means."""

    name = "mcn"
    data_class, network_class, sizes_class = McnDataModule, McnNetwork, McnSizes
    defaults: ClassVar = {"image_size": 256, "embedding": 300, "width": 128, "dropout": 0.1}

    def sizes(self, data: McnDataModule, **computed: Any) -> McnSizes:
        shapes = Pyramids(data.backbone, data.runtime, self.hparams["image_size"]).shapes
        return super().sizes(data, channels=tuple(shape[0] for shape in shapes))

    def attach(self, data: Any) -> None:
        super().attach(data)
        if data.image_size != self.network.sizes.image_size:
            data.adopt(image_size=self.network.sizes.image_size)

    def listener(self) -> McnListener:
        return McnListener(self.network, self.vocabulary, self.data.features)

    def parts(self, batch: tuple[Tensor, ...]) -> list[tuple[Tensor, Any]]:
        pyramids, owners, tokens, wanted = batch
        return [
            (rows.float().mean(), (pyramids[at], whose, said, wanted[rows]))
            for at, rows, whose, said in divided(owners, tokens, self.passes)
        ]

    def loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Cells near the box's centre should be the most confident, and should each give the box."""
        pyramids, owners, tokens, wanted = batch
        seen = self.network.encode_images(self.data.features.unpack(pyramids.float()))
        confidences, boxes = self.network(seen.index_select(0, owners), tokens)
        side = math.isqrt(confidences.shape[1])
        centre = (wanted[:, :2] + wanted[:, 2:]) / 2
        extent = (wanted[:, 2:] - wanted[:, :2]).clamp(min=1 / side)
        offsets = (cell_centres(side, self.device) - centre[:, None]) / (CENTRE_SPREAD * extent[:, None])
        nearness = (-0.5 * offsets.square().sum(dim=2)).softmax(dim=1)
        misfit = generalized_box_iou_loss(boxes, wanted[:, None].expand_as(boxes))
        return (nearness * (BOX_WEIGHT * misfit - confidences.log_softmax(dim=1))).sum(dim=1).mean()
