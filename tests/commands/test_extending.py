import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
from PIL import Image

from pragdiv.api import Game, Lab, Referent, UserError

EXAMPLE = Path(__file__).parents[2] / "docs/example"
SOURCE = """
import torch
from my_models import ColourListener, ColourSpeaker
from pragdiv.decoding.decoder import Describer
from pragdiv.decoding.rules import Rule
from pragdiv.games import Utterance
from pragdiv.listeners.base import RankingListener
from pragdiv.speakers.base import Speaker

class Bare(Speaker): pass
class Deaf(RankingListener): pass
class Idle(Rule): pass

class Shouting(ColourSpeaker):
    tokens = ("RED", "BLUE", "GREEN", "YELLOW", "<end>")

class Loaded(ColourSpeaker):
    def __init__(self):
        self.bias = torch.load(WEIGHTS)
    def begin(self, referents):
        prefixes = super().begin(referents)
        prefixes.scores += self.bias
        return prefixes

class Remembering(ColourListener):
    def __init__(self):
        self.seen = {}
    def embed_referents(self, referents):
        return [self.seen.setdefault(r, row) for r, row in zip(referents, super().embed_referents(referents))]

class Counting(Describer):
    def decode(self, speaker, games):
        return [Utterance(game.id, str(len(game.distractors))) for game in games]
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setitem(sys.modules, "own_code", module := ModuleType("own_code"))
    exec(SOURCE.replace("WEIGHTS", repr(str(tmp_path / "bias.pt"))), vars(module))
    conf = shutil.copytree(EXAMPLE / "conf", tmp_path / "conf")
    groups = {"speakers": "Bare Shouting Loaded", "listener": "Deaf Remembering", "decoder": "Counting"}
    for group, names in groups.items():
        for name in names.split():
            (conf / group / f"{name.lower()}.yaml").write_text(f"_target_: own_code.{name}")
    usual = {"speaker": "colours", "listener": "colours", "metrics": ["informativity"]}
    return lambda **options: Lab(config_dir=conf, output_root=tmp_path, **usual | options)


@pytest.fixture
def games(tmp_path):
    pictures = [Referent(name, str(tmp_path / f"{name}.png"), name) for name in ("a", "b")]
    for picture, colour in zip(pictures, [(220, 40, 40), (40, 90, 230)], strict=True):
        Image.new("RGB", (8, 8), colour).save(picture.image)
    return [Game(pictures[0], (pictures[1],)), Game(pictures[1], (pictures[0],))]


def texts(lab, games, *arguments, **parameters):
    return [said.text for said in lab.decode(games, *arguments, **parameters)]


def test_the_example_speaker_listener_and_rule_play_together(lab, games):
    lab = lab()
    assert texts(lab, games, "rsa") == texts(lab, games, "rival", rivalry=0.5) == ["red", "blue"]
    assert lab.score(games, lab.decode(games)).items() >= {"accuracy": 100, "truncated": 0}.items()
    assert lab.score(games, ["blue", "blue"])["accuracy"] == 50


def test_speakers_that_give_no_digest_share_no_predictions(lab, games, tmp_path):
    import torch

    assert texts(lab(), games) == ["red", "blue"]
    assert texts(lab(speaker="shouting"), games) == ["RED", "BLUE"]
    for favourite, word in [(2, "green"), (3, "yellow")]:
        torch.save(50 * torch.eye(5)[favourite], tmp_path / "bias.pt")
        assert texts(lab(speaker="loaded"), games) == [word, word]


def test_a_listener_that_remembers_pictures_by_path_sees_a_replaced_one(lab, games):
    lab = lab(listener="remembering")
    assert lab.score(games, ["red", "blue"])["accuracy"] == 100
    first, second = (Path(game.target.image) for game in games)
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert lab.score(games, ["red", "blue"])["accuracy"] == 0


def test_a_decoder_sees_the_distractors_unless_it_says_otherwise(lab, games):
    assert texts(lab(), games, "counting") == ["1", "1"]


def test_all_that_a_class_lacks_is_named_at_once(lab, games):
    with pytest.raises(UserError, match="Bare lacks: begin, tokens"):
        lab(speaker="bare").decode(games)
    with pytest.raises(UserError, match="Deaf lacks: embed_referents, embed_texts"):
        lab(listener="deaf").score(games, ["red", "blue"])
    with pytest.raises(UserError, match="Idle lacks: score"):
        lab().decode(games, **{"decoder.rule._target_": "own_code.Idle"})
