import re
import zipfile

import pytest
import torch

from pragdiv.errors import UserError
from pragdiv.speakers.adaptive_network import AdaptiveNetwork, Sizes
from pragdiv.storage.checkpoints import read_weights
from pragdiv.trained import Checkpoint
from pragdiv.vision.backbone_sources import load_backbone


@pytest.fixture
def sound(tmp_path):
    backbone = load_backbone("tiny")
    sizes = Sizes(6, *backbone.shape, embedding=8, hidden=8)
    weights = AdaptiveNetwork(sizes).state_dict()
    path = tmp_path / "adaptive.ckpt"
    Checkpoint("adaptive", "captioning", vars(sizes), weights, ["a", "b"], backbone, [], {}).save(path)
    return path


def refused(path):
    return pytest.raises(UserError, match=f"{re.escape(str(path))} is damaged")


def test_one_changed_bit_in_any_entry_is_refused(sound):
    whole = sound.read_bytes()
    with zipfile.ZipFile(sound) as archive:
        entries = [(entry.header_offset, archive.read(entry)) for entry in archive.infolist()]
    for offset, content in (entry for entry in entries if len(entry[1]) > 16 and any(entry[1])):
        changed = bytearray(whole)
        changed[whole.index(content, offset) + 8] ^= 1
        sound.write_bytes(changed)
        with refused(sound):
            Checkpoint.load(sound)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused(sound, share):
    sound.write_bytes(sound.read_bytes()[: int(share * sound.stat().st_size)])
    with refused(sound):
        Checkpoint.load(sound)


DAMAGE = {
    "nan": lambda content: content["weights"]["query.weight"][0].fill_(torch.nan),
    "infinite backbone": lambda content: next(iter(content["backbone"]["weights"].values())).fill_(torch.inf),
    "lost tensor": lambda content: content["weights"].pop("query.weight"),
    "other size": lambda content: content["sizes"].update(hidden=9),
    "unknown size": lambda content: content["sizes"].update(depth=2),
    "lost word": lambda content: content["vocabulary"].pop(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_weights_that_are_not_finite_or_do_not_fit_are_refused(sound, damage):
    assert Checkpoint.load(sound).network(AdaptiveNetwork, Sizes).sizes.hidden == 8
    content = torch.load(sound)
    DAMAGE[damage](content)
    torch.save(content, sound)
    with refused(sound):
        Checkpoint.load(sound).network(AdaptiveNetwork, Sizes)


def test_weights_that_are_not_finite_never_replace_sound_ones(sound):
    whole, checkpoint = sound.read_bytes(), Checkpoint.load(sound)
    checkpoint.weights["query.weight"][0, 0] = torch.nan
    with pytest.raises(UserError, match=r"query\.weight is not finite"):
        checkpoint.save(sound)
    assert sound.read_bytes() == whole


def test_a_backbones_file_is_checked_too_and_may_lack_checksums(tmp_path):
    path, weights = tmp_path / "weights.pth", {"w": torch.ones(1000)}
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(weights, path)
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_weights(path)["w"].sum() == 1000
    torch.save(weights, path)
    path.write_bytes(path.read_bytes().replace(weights["w"][:10].numpy().tobytes(), bytes(40), 1))
    with refused(path):
        read_weights(path)
