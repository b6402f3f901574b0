"""A user's data set may have texts as referents, and one target in several games."""

from dataclasses import replace

import pytest

from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.distractors import build_games
from pragdiv.data.module import GameDataModule
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn
from tests.data.files import read_predictions

PUB, CAFE, BAR = (Referent(name, text=f"eatType[{name}]") for name in ("pub", "cafe", "bar"))
FIRST = Turn(PUB, (CAFE,), "a cheap pub", "pub")
ITEMS = [
    Item(PUB, ("a cheap pub",), ("cafe",), id="round-1"),
    Item(PUB, ("the pub",), ("bar",), id="round-2", history=(FIRST,)),
    Item(CAFE, ("a cheap cafe",), ("pub",), id="round-3"),
    Item(BAR, ("a bar",), ("pub",), id="round-4"),
]


class Rounds(GameDataModule):
    def __init__(self, cache, name="rounds"):
        super().__init__(name, cache)

    def read(self):
        return Corpus("text", {"test": ITEMS}, "rounds")


def test_a_game_keeps_its_id_and_history(cache):
    data = Rounds(cache)
    again = Game(PUB, (BAR,), ("the pub",), "round-2", (FIRST,))
    assert build_games(data.corpus, cache)[1] == again
    assert build_games(data.corpus, cache, distractors=0)[1] == replace(again, distractors=())
    assert data.item_property("split") == {item.id: "test" for item in ITEMS}


@pytest.mark.parametrize("source", ["jaccard", "random"])
def test_a_recurring_target_is_never_its_own_distractor(cache, source):
    games = build_games(Rounds(cache).corpus, cache, distractors=2, source=source)
    assert [(game.id, game.history) for game in games] == [(item.id, item.history) for item in ITEMS]
    assert all(set(game.referents) == {PUB, CAFE, BAR} for game in games)


def test_predictions_are_matched_to_the_game(cache, write):
    corpus = Rounds(cache).corpus
    file = write("a.json", {f"round-{n}": f"text {n}" for n in (4, 3, 2, 1)})
    assert read_predictions(file, build_games(corpus, cache)[:2], corpus=corpus) == ["text 1", "text 2"]


def test_a_recurring_target_needs_ids(cache):
    with pytest.raises(UserError, match="give each Item an id="):
        build_games(Corpus("text", {"test": [Item(PUB, ("a",)), Item(PUB, ("b",))]}, ""), cache)


def test_a_lab_scores_such_games(write, tmp_path):
    from pragdiv.api import Lab

    write("conf/dataset/rounds.yaml", f"_target_: {__name__}.Rounds")
    lab = Lab(config_dir=tmp_path / "conf", dataset="rounds", output_root=tmp_path)
    games = lab.games()
    table = lab.items(games, [game.references[0] for game in games], metrics=["diversity"], by="split")
    assert list(table["id"]) == [item.id for item in ITEMS] and list(table["length"]) == [3, 2, 3, 2]
