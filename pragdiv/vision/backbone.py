"""An image encoder with its preprocessing, as a checkpoint holds it."""

import hashlib
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from pragdiv.errors import UserError
from pragdiv.storage.files import fingerprint
from pragdiv.vision.colours import FourierNetwork

GRID_SIDE = 7
TUNED_STAGES = 3
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TINY_WIDTHS = (3, 48, 96, 192, 384)
TINY_IMAGE_SIZE = 56


@dataclass
class Backbone:
    name: str  # as results record it
    architecture: str | dict[str, Any]  # "tiny", "fourier", a timm name, or a transformers config
    image_size: int
    mean: list[float]
    std: list[float]
    weights: dict[str, Tensor]
    tuned: bool = False

    @classmethod
    def none(cls) -> "Backbone":
        """Return what the checkpoint of a model that reads text holds in place of a backbone."""
        return cls("none", "none", 0, [], [], {})

    @cached_property
    def digest(self) -> str:
        """A hash of everything that the features depend on."""
        content = hashlib.sha256()
        for key in sorted(self.weights):
            content.update(self.weights[key].contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return fingerprint(content.hexdigest(), self.architecture, self.image_size, self.mean, self.std)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of channels in the feature grid."""
        with torch.no_grad():
            _, cells, channels = self.network()(self.blank_pixels(self.image_size)).shape
        return cells, channels

    def blank_pixels(self, size: int) -> Tensor:
        return torch.zeros(1, size, size, 3, dtype=torch.uint8)

    def pixels(self, image: Image.Image, size: int | None = None) -> Tensor:
        """Return the image resized to a square, as [height, width, 3] bytes."""
        side = size or self.image_size
        return torch.from_numpy(np.array(image.resize((side, side), Image.Resampling.BILINEAR)))

    def network(self) -> "BackboneNetwork":
        body = empty_network(self.architecture)
        try:
            body.load_state_dict(self.weights)
        except RuntimeError as error:
            raise UserError(f"The weights of {self.name} do not fit it. Restore the checkpoint.") from error
        return BackboneNetwork(body, self.mean, self.std).eval().requires_grad_(False)


class BackboneNetwork(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, body: nn.Module, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.body: Any = body
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)

    def train(self, mode: bool = True) -> "BackboneNetwork":
        """Batch norm keeps its statistics: a dozen images cannot estimate them, and ranks would differ."""
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Turn [images, height, width, 3] bytes into [images, cells, channels], with at most 7×7 cells."""
        images = self._normalised(pixels)
        if hasattr(self.body, "forward_features"):
            output = self.body.forward_features(images)
        else:
            output = self.body(pixel_values=images).last_hidden_state
        if output.dim() == 3:
            output = _tokens_as_grid(output)
        elif getattr(self.body, "output_fmt", "NCHW") == "NHWC":
            output = output.permute(0, 3, 1, 2)
        if output.shape[-1] > GRID_SIDE:
            output = pooled(output, (GRID_SIDE, GRID_SIDE))
        return output.flatten(2).transpose(1, 2)

    def last_stages(self, pixels: Tensor) -> list[Tensor]:
        """Return the outputs of the last three stages, each [images, channels, height, width]."""
        self._require("forward_intermediates", "gives no multi-scale features")
        return self.body.forward_intermediates(
            self._normalised(pixels), indices=TUNED_STAGES, intermediates_only=True
        )

    def tunable_parameters(self) -> list[nn.Parameter]:
        """Return the parameters of the last three stages, which are layers 2 to 4 of a ResNet."""
        self._require("feature_info", "has no stages to fine-tune")
        stages = [stage["module"] for stage in self.body.feature_info]
        modules = list(self.body.named_modules())
        frozen = stages[-TUNED_STAGES - 1] if len(stages) > TUNED_STAGES else stages[0]
        end = max(index for index, (name, _) in enumerate(modules) if f"{name}.".startswith(f"{frozen}."))
        return [p for _, module in modules[end + 1 :] for p in module.parameters(recurse=False)]

    def _normalised(self, pixels: Tensor) -> Tensor:
        return ((pixels - self.mean) / self.std).permute(0, 3, 1, 2)

    def _require(self, attribute: str, lack: str) -> None:
        if not hasattr(self.body, attribute):
            raise UserError(f"This backbone {lack}. Choose one of timm's, such as backbone=resnet50.")


def pooled(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Apple's MPS pools only by whole factors, so the CPU does the others for it."""
    uneven = maps.is_mps and (maps.shape[-2] % size[0] or maps.shape[-1] % size[1])
    return F.adaptive_avg_pool2d(maps.cpu() if uneven else maps, size).to(maps.device)


def empty_network(architecture: str | dict[str, Any]) -> nn.Module:
    if architecture == "tiny":
        return TinyNetwork()
    if architecture == "fourier":
        return FourierNetwork()
    if isinstance(architecture, dict):
        from transformers import AutoConfig, AutoModel

        return AutoModel.from_config(AutoConfig.for_model(**architecture), trust_remote_code=False)
    import timm

    return timm.create_model(architecture, pretrained=False, num_classes=0)


def _tokens_as_grid(tokens: Tensor) -> Tensor:
    """A transformer's class token sums up the image better than its patches do, so each cell gets it too."""
    side = math.isqrt(tokens.shape[1])
    patches = tokens[:, -side * side :]
    if patches.shape[1] < tokens.shape[1]:
        patches = torch.cat([patches, tokens[:, :1].expand_as(patches)], dim=2)
    return patches.transpose(1, 2).unflatten(2, (side, side))


class TinyNetwork(nn.Module):
    """Fixed random filters, which need no download and are enough for drawn shapes. It acts like timm's."""

    def __init__(self) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.stages = nn.ModuleList()
        for index, (inputs, outputs) in enumerate(itertools.pairwise(TINY_WIDTHS)):
            last = outputs == TINY_WIDTHS[-1]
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
