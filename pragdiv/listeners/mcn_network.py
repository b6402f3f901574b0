"""A one-stage comprehension network after MCN (Luo et al. 2020), without its segmentation branch.

Shapes: N images, B expressions, and a grid of C cells. Boxes are left, top, right, bottom, from 0 to 1.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_packed_sequence

from pragdiv.listeners.sentences import packed
from pragdiv.vocabulary import PAD

GROUPS = 8
TYPICAL_REACH = 0.3  # from a cell to its box's edge


@dataclass(frozen=True)
class McnSizes:
    vocabulary: int
    channels: tuple[int, ...]  # of the three scales, fine to coarse
    image_size: int
    embedding: int = 300
    width: int = 128


def _block(inputs: int, outputs: int, kernel: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding="same", dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(GROUPS, outputs), nn.LeakyReLU(0.1))


class McnNetwork(nn.Module):
    def __init__(self, sizes: McnSizes, dropout: float = 0.1) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.embedding = nn.Sequential(nn.Embedding(sizes.vocabulary, sizes.embedding), nn.Dropout(dropout))
        self.gru = nn.GRU(sizes.embedding, width, batch_first=True, bidirectional=True)
        self.word_weight = nn.Linear(2 * width, 1)
        self.from_text = nn.Linear(2 * width, 4 * width)
        self.from_scales = nn.ModuleList(_block(channels, width, 1) for channels in sizes.channels)
        self.from_place = nn.Conv2d(4, width, 1)
        self.merge = nn.Sequential(
            nn.Dropout2d(dropout), _block(3 * width, width, 1), _block(width, width, 3)
        )
        self.fuse = _block(width, width, 1)
        self.spread = _block(width, width, 3, dilation=2)
        self.refine = _block(width, width, 1)
        self.head = nn.Conv2d(width, 5, 1)

    def see(self, scales: list[Tensor]) -> Tensor:
        """[N, width, height, width]: all that does not depend on the expression."""
        size = scales[0].shape[-2:]
        levels = [
            F.interpolate(block(scale), size) for block, scale in zip(self.from_scales, scales, strict=True)
        ]
        places = 2 * cell_centres(size[0], scales[0].device).T.reshape(1, 2, *size) - 1
        return self.merge(torch.cat(levels, dim=1)) + self.from_place(torch.cat([places, places**2], dim=1))

    def forward(self, seen: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Confidence logits [B, C] and boxes [B, C, 4], for each expression and its own image's map."""
        gate, shift, collect, diffuse = self.from_text(self._hear(tokens))[:, :, None, None].chunk(4, dim=1)
        fused = self.fuse(seen * gate + shift)
        fused = fused + self.spread(fused)
        # The expression gathers a summary of the whole image and hands it back, for "left" and "bigger".
        scale = self.sizes.width**-0.5
        gathered = (scale * (fused * collect).sum(dim=1)).flatten(1).softmax(dim=1)
        summary = fused.flatten(2) @ gathered[:, :, None]
        fused = fused + summary[..., None] * (scale * (fused * diffuse).sum(dim=1, keepdim=True)).sigmoid()
        output = self.head(self.refine(fused)).flatten(2).transpose(1, 2).float()
        centres, reach = (
            cell_centres(seen.shape[-1], seen.device),
            2 * TYPICAL_REACH * F.softplus(output[..., 1:] - 1),
        )
        return output[..., 0], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)

    def _hear(self, tokens: Tensor) -> Tensor:
        states, _ = pad_packed_sequence(self.gru(packed(self.embedding(tokens), tokens))[0], batch_first=True)
        weights = self.word_weight(states).masked_fill((tokens == PAD)[:, :, None], -torch.inf).softmax(dim=1)
        return (weights * states).sum(dim=1)


def cell_centres(side: int, device: torch.device) -> Tensor:
    """[C, 2] as x and y, row by row."""
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)
