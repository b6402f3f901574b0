"""Whatever a user's code reads or does, a warm cache gives what an empty one gives."""

import random
import sys
from types import ModuleType

import numpy as np
import pytest
import torch

from pragdiv.api import Game, Lab, Referent, Turn
from pragdiv.config.hydra_internals import Catalogue
from pragdiv.config.job import Config
from pragdiv.decoding.rules import RationalSpeechActs
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.recording import record_cell
from pragdiv.evaluation.session import Session

SOURCE = """
import logging, os, random, warnings
import numpy as np, torch
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder, Describer
from pragdiv.decoding.rules import Literal, Rule
from pragdiv.games import Utterance
from pragdiv.listeners.base import Listener, Verdict
from pragdiv.listeners.vse import VseListener
from pragdiv.metrics.base import Metric, Scores
from pragdiv.metrics.overlap import Overlap
from pragdiv.speakers.base import Speaker

calls = []
def weight():
    return float(os.environ["WEIGHT"])

class Reading(Rule):
    def score(self, log_probs, evidence):
        calls.append(1)
        return log_probs[:, 0] - weight() * log_probs[:, 1]

class Vouching(Reading):
    digest = property(lambda self: os.environ["WEIGHT"])

class Noisy(Rule):
    def score(self, log_probs, evidence):
        return log_probs[:, 0] + 3 * torch.rand_like(log_probs[:, 0]) * random.random() * np.random.rand()

class Meddling(Describer):
    def decode(self, speaker, games):
        speaker.network.to_logits.bias.data[4] += 50
        speaker.features.backbone.weights["stages.0.0.weight"].neg_()
        return Decoder(Literal(), Beam(2)).decode(speaker, games)

class Scaled(Overlap):
    def measure(self, texts, references):
        return {"cider": weight()}, {}

class Turned(VseListener):
    def _encode_texts(self, texts):
        return super()._encode_texts(texts) * (1 - 2 * weight())

class Worrying(Metric):
    def score(self, submission):
        warnings.warn("first worry")
        logging.getLogger("mine").warning("second worry")
        return Scores({"worry": 1})

class Recalling(Describer):
    def decode(self, speaker, games):
        return [Utterance(g.id, g.history[-1].text if g.history else g.target.text) for g in games]

class Mute(Speaker):
    tokens = ("<end>",)
    def begin(self, referents): ...

class Matching(Listener):
    def judge(self, games, texts):
        return [Verdict(text in game.target.text) for game, text in zip(games, texts)]
"""
FILES = {
    "decoder/meddling": "_target_: users_code.Meddling",
    "decoder/recalling": "_target_: users_code.Recalling",
    "speakers/mute": "_target_: users_code.Mute",
    "listener/matching": "_target_: users_code.Matching",
    "listener/turned": "{_target_: users_code.Turned.load, trained: vse}",
    "metrics/scaled": "scaled: {_target_: users_code.Scaled}",
    "metrics/worrying": "worrying: {_target_: users_code.Worrying}",
}


@pytest.fixture
def code(home, monkeypatch):
    monkeypatch.chdir(home)
    monkeypatch.setitem(sys.modules, "users_code", module := ModuleType("users_code"))
    exec(SOURCE, vars(module))
    for name, text in FILES.items():
        (path := home / f"conf/{name}.yaml").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return module


@pytest.fixture
def cell(code, home):
    """Runs a cell as a command would. Each has new memory, unless it is given one."""
    catalogue = Catalogue.with_folder("conf")

    def run(*arguments, memory=None):
        composed = catalogue.compose("evaluate", ["limit=12", "metrics=[overlap,informativity]", *arguments])
        return record_cell(Session(Config.of(composed, catalogue), memory), home / "cell")

    return run


def results(cell):
    return [line["text"] for line in cell.predictions], {name: cell.metrics[name] for name in cell.scores}


def rule(name):
    return f"decoder.rule._target_=users_code.{name}"


@pytest.mark.parametrize("choice", [rule("Reading"), rule("Vouching"), "metrics=[scaled]", "listener=turned"])
def test_what_a_class_reads_counts_wherever_it_reads_it(cell, monkeypatch, choice):
    monkeypatch.setenv("WEIGHT", "0")
    before = cell(choice)
    monkeypatch.setenv("WEIGHT", "0.9")
    warm, cold = cell(choice), cell(choice, "cache_root=empty")
    assert results(before) != results(warm) == results(cold)
    assert before.metrics["cell"] != warm.metrics["cell"] == cold.metrics["cell"]


@pytest.mark.parametrize(("name", "is_kept"), [("Reading", False), ("Vouching", True)])
def test_only_a_class_that_gives_a_digest_has_its_texts_kept(cell, code, monkeypatch, name, is_kept):
    monkeypatch.setenv("WEIGHT", "0.5")
    cell(rule(name))
    code.calls.clear()
    cell(rule(name))
    assert (not code.calls) == is_kept


def test_the_seed_reaches_a_users_draws_and_leaves_the_callers_generators_alone(cell):
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, other = (results(cell(rule("Noisy"), f"seed={seed}")) for seed in (0, 1))
    assert states[1:] == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
    assert other != first == results(cell(rule("Noisy"), "seed=0", "cache_root=empty"))


def test_a_decoder_that_changes_the_speaker_changes_no_other_cell(cell):
    memory = Memory()
    meddled = results(cell("decoder=meddling", memory=memory))
    assert meddled != results(cell(memory=memory)) == results(cell("cache_root=empty"))


def test_a_replaced_method_takes_effect_and_is_not_kept(cell, monkeypatch):
    before = results(cell("decoder=rsa", "alpha=9"))
    with monkeypatch.context() as patch:
        patch.setattr(RationalSpeechActs, "score", lambda self, log_probs, evidence: log_probs[:, 1].clone())
        assert results(cell("decoder=rsa", "alpha=9")) != before
        cell("decoder=rsa", "alpha=8")
    assert results(cell("decoder=rsa", "alpha=8")) == results(
        cell("decoder=rsa", "alpha=8", "cache_root=empty")
    )


def test_a_changed_speaker_holds_for_its_lab_and_for_nothing_else(cell):
    lab = Lab()
    games = lab.games(limit=12)
    before = [said.text for said in lab.decode(games)]
    lab.speaker.network.to_logits.bias.data[4] += 50
    assert [said.text for said in lab.decode(games)] != before
    lab.speaker.features.backbone.weights["stages.0.0.weight"].neg_()
    lab.decode(lab.games(split="val"))
    assert results(cell())[0] == before
    assert results(cell("split=val")) == results(cell("split=val", "cache_root=empty"))


def test_every_warning_is_stored_with_its_cell_even_when_it_was_said_before(cell):
    for _ in range(2):
        with pytest.warns(UserWarning):
            warnings = cell("metrics=[worrying]", "split=train").warnings
        assert warnings[:2] == ["first worry", "second worry"] and "too good" in warnings[2]


def test_a_game_may_hold_texts_a_history_and_an_id_of_its_own(code):
    pub, cafe = Referent(1, text="name[Blue Spice], eatType[pub]"), Referent(2, text="name[Aromi]")
    history = (Turn(pub, (cafe,), "Aromi", cafe.id),)
    games = [Game(pub, (cafe,), id="first"), Game(pub, (cafe,), id="second", history=history)]
    lab = Lab(config_dir="conf", speaker="mute", listener="matching", metrics=["informativity"])
    items = lab.items(games, lab.decode(games, "recalling"), memory_weight=0)
    assert items[["id", "correct"]].values.tolist() == [["first", True], ["second", False]]
