"""A listener that a user's code asks has taken part, however the code came by it."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from pragdiv.api import Lab, UserError
from tests.commands.test_objects import GAMES, Simplest, any_true_word, is_true_of

CELL = """
import numpy as np, torch
from pragdiv.api import ScoringListener

def fits(referent, text):
    return -len(referent.text) if text in referent.text.split() else -100

class Weighted(ScoringListener):
    def __init__(self, scale=1.0):
        self.scale = torch.nn.Parameter(torch.tensor([scale]))

    def logits(self, games, texts, keep=False):
        pairs, scale = zip(games, texts), self.scale.item()
        return [scale * np.array([[fits(r, t) for r in g.referents] for t in s]) for g, s in pairs]
"""


def run_cell(source, file):
    """A notebook compiles each version of a cell under another file name."""
    exec(compile(source, file, "exec"), names := {"__name__": "__main__"})
    return names


def best_word(listener, game):
    words = any_true_word(game.target)
    logits = listener.logits([game], [words])[0]
    return words[(logits[:, 0] - logits[:, 1:].max(axis=1)).argmax()]


@pytest.fixture
def lab(tmp_path):
    options = {"metrics": ["informativity"], "logger": "csv"}
    return Lab(output_root=tmp_path, speaker=any_true_word, listener=Simplest, **options)


def asking(lab):
    @cache
    def through_the_lab(game):
        words = any_true_word(game.target)
        return max(words, key=lambda word: lab.items([game], [word]).p_target[0])

    return through_the_lab


def test_a_listener_that_is_built_while_decoding_does_not_judge(lab):
    def in_a_thread(speaker, games):
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(lambda game: best_word(Simplest(), game), games))

    def rule(log_probs):
        best_word(Simplest(), GAMES[0])
        return log_probs[:, 0]

    for options in (
        {"decoder": in_a_thread},
        {"rule": rule},
        {"speaker": lambda game: best_word(Simplest(), game)},
    ):
        scores = lab.score(GAMES, lab.decode(GAMES, **options))
        assert (scores["accuracy"], scores["listener_steered_Simplest"]) == (None, True)
    assert lab.score(GAMES, lab.decode(GAMES, "rsa"))["listener_steered"] is False


def test_nor_does_one_that_is_asked_through_a_lab_even_if_the_function_remembers_its_answers(lab):
    decoder = asking(lab)
    for _ in range(2):
        said = lab.decode(GAMES, decoder)
        assert lab.score(GAMES, said)["accuracy"] is None
    assert lab.score(GAMES, said, listener=is_true_of)["accuracy"] == 100


def test_nor_does_the_guide_of_texts_that_a_decoder_passes_on(lab):
    said = {each.id: each for each in lab.decode(GAMES, "rerank", guide=Simplest)}
    assert lab.score(GAMES, lab.decode(GAMES, lambda game: said[game.id]))["accuracy"] is None


def test_a_judge_that_turns_out_to_ask_the_guide_is_refused(lab):
    said = lab.decode(GAMES, "rerank", guide=Simplest)
    with pytest.raises(UserError, match="my_listener took part in writing the texts"):
        lab.score(GAMES, said, listener=lambda game, text: Simplest().logits([game], [[text]])[0][0])


@pytest.mark.slow
def test_a_sweep_refuses_a_judge_that_its_cells_turn_out_to_ask(lab):
    with pytest.raises(UserError, match=r"Simplest took part in writing the texts.*listener="):
        lab.sweep(GAMES, decoder=lambda game: best_word(Simplest(), game))
    table = lab.sweep(
        GAMES, speaker=lambda game: best_word(Simplest(), game), decoder="rsa", self_judging=True
    ).table
    assert set(table.listener_steered[table.decoder != "human"]) == {True}


def test_a_listener_is_known_again_after_its_cell_was_edited_and_run_again(lab):
    first, again = run_cell(CELL, "first.py"), run_cell(f"\n\nunrelated = 1\n{CELL}", "again.py")
    for name in ("fits", "Weighted"):
        said = lab.decode(GAMES, "rerank", guide=first[name])
        assert lab.score(GAMES, said, listener=again[name])["accuracy"] is None
    assert lab.score(GAMES, said, listener=again["Weighted"](2.0))["accuracy"] == 100
    said = lab.decode(GAMES, "rerank", guide=first["fits"])
    other = run_cell(CELL.replace("-100", "-99"), "first.py")
    assert lab.score(GAMES, said, listener=other["fits"])["accuracy"] == 100
