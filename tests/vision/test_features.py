import shutil
from types import SimpleNamespace

import pytest
from PIL import Image

from pragdiv.errors import UserError
from pragdiv.games import Referent
from pragdiv.runtime import Runtime
from pragdiv.storage.cache import Cache
from pragdiv.vision.backbone_sources import load_backbone
from pragdiv.vision.features import Features


def test_stored_features_spare_disk_space_only_if_they_pass_their_check(runtime, tmp_path, monkeypatch):
    referents = [Referent(number, str(tmp_path / f"{number}.png")) for number in range(4)]
    for referent in referents:
        Image.new("RGB", (8, 8), (60 * referent.id, 0, 0)).save(referent.image)

    def features():
        return Features(load_backbone("tiny"), Runtime(Cache(runtime.cache.root, True), runtime.device))

    (first := features()).prepare(referents)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * first.row_bytes))
    features().prepare(referents)
    monkeypatch.setattr(Features, "_encode", lambda self, network, pixels: 2 * network(pixels))
    with pytest.raises(UserError, match="Not enough disk space for the feature cache"):
        features().prepare(referents)
