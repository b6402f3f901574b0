"""The trained box listener: it sees the whole image, and not the candidates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from pragdiv.games import Game, Referent
from pragdiv.listeners.base import Listener, Verdict, box_verdict
from pragdiv.listeners.mcn_network import McnNetwork, McnSizes
from pragdiv.listeners.sentences import padded_tokens
from pragdiv.storage.files import fingerprint
from pragdiv.storage.rows import RowStore
from pragdiv.vision.checkpoint import Checkpoint
from pragdiv.vision.features import Pyramids
from pragdiv.vision.images import pixel_keys
from pragdiv.vision.runtime import Runtime
from pragdiv.vocabulary import Vocabulary

BATCH_SIZE = 64


def whole_image(referent: Referent) -> Referent:
    return Referent(referent.image_id, referent.image, referent.image_id, size=referent.size)


class McnListener(Listener):
    name = "mcn"
    task = "reg"

    def __init__(self, network: McnNetwork, vocabulary: Vocabulary, features: Pyramids) -> None:
        self.runtime = features.runtime
        self.network, self.vocabulary, self.features = network.to(self.runtime.device), vocabulary, features
        self._found: RowStore | None = None

    @classmethod
    def load(cls, checkpoint: Path, runtime: Runtime) -> "McnListener":
        stored = Checkpoint.load(checkpoint, cls.name)
        network = McnNetwork(McnSizes(**stored.sizes))
        network.load_state_dict(stored.weights)
        features = Pyramids(stored.backbone, runtime, network.sizes.image_size)
        listener = cls(network.eval(), Vocabulary(stored.vocabulary), features)
        listener.digest = runtime.cache.digest(checkpoint)
        listener.training_images = frozenset(stored.training_images)
        listener._found = RowStore(runtime.cache, "listener-boxes", [listener.digest, runtime.key])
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
        self.features.prepare(images)
        pairs = list(zip(images, texts, strict=True))
        if self._found is None:
            return np.concatenate(
                [self._find(pairs[at : at + BATCH_SIZE]) for at in range(0, len(pairs), BATCH_SIZE)]
            )
        keys = [
            fingerprint(pair)[:32] for pair in zip(pixel_keys(images, self.runtime.cache), texts, strict=True)
        ]
        self._found.fill(keys, pairs, self._find, BATCH_SIZE, "Reading texts to mcn")
        return self._found.read(keys)

    @torch.no_grad()
    def _find(self, pairs: list[tuple[Referent, str]]) -> np.ndarray:
        device, images = self.runtime.device, list(dict.fromkeys(image for image, _ in pairs))
        tokens = padded_tokens([text for _, text in pairs], self.vocabulary).to(device)
        with self.runtime.autocast():
            seen = self.network.see(self.features.unpack(self.features.read(images).to(device).float()))
            confidences, boxes = self.network(seen[[images.index(image) for image, _ in pairs]], tokens)
        return boxes[range(len(pairs)), confidences.argmax(dim=1)].clamp(0, 1).cpu().numpy()
