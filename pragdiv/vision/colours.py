"""The encoder of colours of Monroe et al. (2017)."""

import math

import torch
from torch import Tensor, nn

FREQUENCIES = 3


class FourierNetwork(nn.Module):
    """54 Fourier features of each pixel's HSV. It has no weights, and acts like timm's networks."""

    def forward_features(self, images: Tensor) -> Tensor:
        """Turn [images, 3, height, width] in RGB from 0 to 1 into [images, 54, height, width]."""
        hue, saturation, value = _hsv(images)
        # Only the hue goes round, so the others take half a period.
        places = torch.stack([hue, saturation / 2, value / 2], dim=1)
        waves = torch.cartesian_prod(*[torch.arange(FREQUENCIES, device=images.device)] * 3)
        phases = -2 * math.pi * (waves[:, :, None, None] * places[:, None]).sum(dim=2)
        return torch.cat([phases.cos(), phases.sin()], dim=1)


def _hsv(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    value, strongest = images.max(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    lean = (images.roll(-1, dims=1) - images.roll(1, dims=1)).gather(1, strongest) / chroma.clamp(min=1e-9)
    return ((2 * strongest + lean) / 6 % 1)[:, 0], (chroma / value.clamp(min=1e-9))[:, 0], value[:, 0]
