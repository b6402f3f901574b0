import numpy as np
import pytest

from pragdiv.games import Game, Referent
from pragdiv.listeners.base import RankingListener
from pragdiv.metrics.base import Submission
from pragdiv.metrics.informativity import Informativity

COLOURS = ["red", "blue"]
RED, BLUE, ALSO_RED = (Referent(n, colour, n) for n, colour in enumerate([*COLOURS, "red"]))


class ColourListener(RankingListener):
    def embed_referents(self, referents):
        return self.embed_texts([referent.image for referent in referents])

    def embed_texts(self, texts, keep=True):
        return np.array([[1 + text.count("red"), text.count("blue")] for text in texts]) * [1, 3]


def score(games, texts, listener):
    return Informativity().score(Submission(games, texts, None, None, listener=listener))


def test_ties_and_empty_texts_are_wrong_and_single_objects_do_not_count():
    games = [Game(RED), Game(BLUE, (RED,)), Game(RED, (BLUE,)), Game(RED, (ALSO_RED,)), Game(RED, (BLUE,))]
    scores = score(games, ["red", "blue", "blue", "red", "..."], ColourListener())
    assert (scores.values, scores.settings) == ({"accuracy": 25}, {"accuracy_items": 4})
    assert scores.per_item["correct"] == [None, True, False, False, False]
    assert scores.per_item["choice"] == [None, 1, 1, None, None]


@pytest.mark.parametrize(("game", "listener"), [(Game(RED, (BLUE,)), None), (Game(RED), ColourListener())])
def test_without_a_listener_or_a_distractor_there_is_no_accuracy(game, listener):
    assert score([game], ["red"], listener).values == {"accuracy": None}
