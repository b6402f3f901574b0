"""A backbone that needs no download: fixed random filters, which are enough for drawn shapes."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

WIDTHS = (3, 48, 96, 192, 384)
IMAGE_SIZE = 56


class TinyNetwork(nn.Module):
    """Has the parts of timm's interface that pragdiv uses."""

    def __init__(self) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.stages = nn.ModuleList()
        for index, (inputs, outputs) in enumerate(itertools.pairwise(WIDTHS)):
            last = outputs == WIDTHS[-1]
            filters = nn.Conv2d(inputs, outputs, 1 if last else 3, padding="same", bias=False)
            nn.init.kaiming_normal_(filters.weight, generator=generator)
            with torch.no_grad():
                # Filters that sum to zero see edges; the rest see colour.
                edges = filters.weight[: outputs // 2] if not last else filters.weight[:0]
                edges -= edges.mean(dim=(2, 3), keepdim=True)
                edges *= 3 if index == 0 else 1
            self.stages.append(nn.Sequential(filters, nn.ReLU(), nn.Identity() if last else nn.AvgPool2d(2)))
        self.feature_info = [{"module": f"stages.{index}"} for index in range(len(self.stages))]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.forward_intermediates(images, indices=1)[0]

    def forward_intermediates(self, images: Tensor, indices: int, **_: Any) -> list[Tensor]:
        outputs = [images]
        for stage in self.stages:
            outputs.append(stage(outputs[-1]))
        return outputs[-indices:]
