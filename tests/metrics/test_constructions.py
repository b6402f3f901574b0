import pytest

from pragdiv.games import Game, Referent
from pragdiv.metrics.base import Submission
from pragdiv.metrics.constructions import Constructions


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("The DARKER one", "comparative"),
        ("bluer/redder", "comparative"),
        ("muddier, more grey", "comparative"),
        ("palest", "superlative"),
        ("the least blue ~ isn’t the brightest", "negative superlative"),
        ("not greener", "comparative negative"),
        ("non-pink", "negative"),
        ("the other lavender, copper or forest water", ""),
        ("a soldier with a notebook on a pier", ""),
        ("", ""),
    ],
)
def test_each_kind_is_found_and_no_lookalike(text, kinds, cache):
    games = [Game(Referent(n, "", n)) for n in range(4)]
    scores = Constructions().score(Submission(games, [text, *["blue"] * 3], cache, None))
    assert scores.values == {
        kind: 25 * (kind in kinds) for kind in ("comparative", "negative", "superlative")
    }
