"""A one-stage box listener after MCN (Luo et al. 2020), without its segmentation branch.

It sees the whole image, and not the candidates. Shapes: N images, B expressions, and a grid of C cells.
Boxes are left, top, right, bottom, from 0 to 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_packed_sequence

from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Listener, Verdict, box_verdict
from pragdiv.listeners.vse import padded_tokens, run_gru
from pragdiv.runtime import Runtime
from pragdiv.storage.arrays import RowStore, rows_of
from pragdiv.storage.files import fingerprint
from pragdiv.trained import Checkpoint
from pragdiv.vision.features import Pyramids
from pragdiv.vision.images import whole_image
from pragdiv.vocabulary import PAD, Vocabulary

GROUPS = 8
TYPICAL_REACH = 0.3  # from a cell to its box's edge
BATCH_SIZE = 64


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

    def encode_images(self, scales: list[Tensor]) -> Tensor:
        """Return each image's map [N, width, rows, columns], which does not depend on the expression."""
        size = scales[0].shape[-2:]
        pairs = zip(self.from_scales, scales, strict=True)
        levels = [F.interpolate(block(scale), size) for block, scale in pairs]
        places = 2 * cell_centres(size[0], scales[0].device).T.reshape(1, 2, *size) - 1
        return self.merge(torch.cat(levels, dim=1)) + self.from_place(torch.cat([places, places**2], dim=1))

    def forward(self, seen: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return confidence logits [B, C] and boxes [B, C, 4], for each expression and its image's map."""
        said = self.from_text(self._encode_texts(tokens))
        gate, shift, collect, diffuse = said[:, :, None, None].chunk(4, dim=1)
        fused = self.fuse(seen * gate + shift)
        fused = fused + self.spread(fused)
        # The expression gathers a summary of the whole image and hands it back, for "left" and "bigger".
        scale = self.sizes.width**-0.5
        gathered = (scale * (fused * collect).sum(dim=1)).flatten(1).softmax(dim=1)
        summary = fused.flatten(2) @ gathered[:, :, None]
        fused = fused + summary[..., None] * (scale * (fused * diffuse).sum(dim=1, keepdim=True)).sigmoid()
        output = self.head(self.refine(fused)).flatten(2).transpose(1, 2).float()
        centres = cell_centres(seen.shape[-1], seen.device)
        reach = 2 * TYPICAL_REACH * F.softplus(output[..., 1:] - 1)
        return output[..., 0], torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=2)

    def _encode_texts(self, tokens: Tensor) -> Tensor:
        packed, _ = run_gru(self.gru, self.embedding(tokens), tokens)
        states, _ = pad_packed_sequence(packed, batch_first=True)
        weights = self.word_weight(states).masked_fill((tokens == PAD)[:, :, None], -torch.inf).softmax(dim=1)
        return (weights * states).sum(dim=1)


def cell_centres(side: int, device: torch.device) -> Tensor:
    """Return the cells' x and y as [C, 2], row by row."""
    steps = (torch.arange(side, device=device) + 0.5) / side
    return torch.cartesian_prod(steps, steps).flip(1)


class McnListener(Listener):
    name = "mcn"
    task = "reg"
    takes_memory = False

    def __init__(self, network: McnNetwork, vocabulary: Vocabulary, features: Pyramids) -> None:
        self.runtime = features.runtime
        self.network, self.vocabulary, self.features = network.to(self.runtime.device), vocabulary, features
        self._found: RowStore | None = None

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> "McnListener":
        stored = Checkpoint.load(checkpoint, cls.name)
        network = stored.network(McnNetwork, McnSizes)
        features = Pyramids(stored.backbone, runtime, network.sizes.image_size)
        listener = cls(network, Vocabulary(stored.vocabulary), features)
        listener.digest = runtime.cache.digest(checkpoint)
        listener.training_images = frozenset(stored.training_images)
        listener._found = runtime.store("listener-boxes", listener.digest)
        return listener

    def judge(self, games: Sequence[Game], texts: Sequence[str]) -> list[Verdict]:
        verdicts = []
        corners = self._locate([whole_image(game.target) for game in games], texts)
        for game, text, (left, top, right, bottom) in zip(games, texts, corners.tolist(), strict=True):
            assert game.target.size is not None
            width, height = game.target.size
            box = (left * width, top * height, (right - left) * width, (bottom - top) * height)
            verdicts.append(box_verdict(game, text, box))
        return verdicts

    def _locate(self, images: list[Referent], texts: Sequence[str]) -> np.ndarray:
        asked = zip(self.features.prepare(images), images, texts, strict=True)
        keyed = [(fingerprint((pixels, text))[:32], (image, text)) for pixels, image, text in asked]
        batch_size = self.runtime.batch_size or BATCH_SIZE
        return rows_of(self._found or {}, keyed, self._find, batch_size, "Texts for mcn")

    @torch.no_grad()
    def _find(self, pairs: list[tuple[Referent, str]]) -> np.ndarray:
        device, images = self.runtime.device, list(dict.fromkeys(image for image, _ in pairs))
        tokens = padded_tokens([text for _, text in pairs], self.vocabulary).to(device)
        scales = self.features.unpack(self.features.read(images).to(device).float())
        with self.runtime.autocast():
            seen = self.network.encode_images(scales)
            confidences, boxes = self.network(seen[[images.index(image) for image, _ in pairs]], tokens)
        return boxes[range(len(pairs)), confidences.argmax(dim=1)].clamp(0, 1).cpu().numpy()
