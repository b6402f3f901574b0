from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.data import neighbours
from pragdiv.data.corpus import Corpus, Item
from pragdiv.data.distractors import build_games, resolve_context
from pragdiv.data.shapes import ShapesRegDataModule
from pragdiv.errors import UserError
from pragdiv.games import Referent

WORDS = ["dog", "cat", "two", "red", "sofa", "the", "on"]


def thing(item_id, image, left, category="cup"):
    return Referent(item_id, f"{image}.jpg", image, (left, 0, 5, 5), (99, 99), category)


CAPTIONS = Corpus(
    "captioning",
    {"test": [Item(Referent(n, f"{n}.jpg", n), (f"w{n % 5} v{n % 7}",)) for n in range(30, 0, -1)]},
    "captions",
)
OBJECTS = Corpus(
    "reg",
    {
        # 2 and 3 refer to one object, and 4 is alone among the referred.
        "test": [Item(thing(*f), ("it",)) for f in [(1, "a", 0), (2, "a", 9), (3, "a", 9), (4, "b", 0)]]
        + [Item(thing(5, "c", 0), ("it",))],
        "train": [Item(thing(6, "c", 9, "dog"), ("it",))],
    },
    "objects",
    {"a": [thing("ann1", "a", 20, "dog")], "b": [thing("ann2", "b", 20)]},
)


def contexts(*arguments, **settings):
    return {game.id: [other.id for other in game.distractors] for game in build_games(*arguments, **settings)}


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=5), min_size=2, max_size=60), st.data())
def test_jaccard_equals_brute_force(images, data):
    count = data.draw(st.integers(1, min(len(images) - 1, 9)))
    sets = [set(image) - {"the", "on"} for image in images]

    def nearest(t):
        likeness = {
            o: Fraction(len(sets[t] & s), len(sets[t] | s) or 1) for o, s in enumerate(sets) if o != t
        }
        return sorted(likeness, key=lambda other: (-likeness[other], other))[:count]

    captions = [[f"{word.title()}." for word in image] for image in images]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "PAIRS_PER_BLOCK", 200)
        assert neighbours.most_alike(captions, range(len(sets)), count) == list(
            map(nearest, range(len(sets)))
        )


def test_the_papers_counts_share_one_search(cache):
    two, four, nine = (contexts(CAPTIONS, cache, distractors=count) for count in (None, 4, 9))
    assert list(two) == list(range(1, 31)) and four[1] == [6, 8, 11, 15]
    assert all(two[n] == nine[n][:2] and four[n] == nine[n][:4] for n in two)
    assert len(list((cache.root / "distractors").iterdir())) == 1
    assert len(contexts(CAPTIONS, cache, distractors=29)[1]) == 29


@pytest.mark.parametrize("source", ["jaccard", "random"])
def test_a_limit_changes_no_game(cache, source):
    whole, some = (contexts(CAPTIONS, cache, source=source, limit=limit) for limit in (None, 5))
    assert len(some) == 5 and some.items() <= whole.items()
    assert contexts(CAPTIONS, cache, source=source, limit=5, seed=1).keys() == some.keys()


def test_random_distractors_are_distinct_and_follow_the_seed(cache):
    first, other = (contexts(CAPTIONS, cache, distractors=29, source="random", seed=seed) for seed in (0, 1))
    assert first != other
    assert all(sorted([target, *others]) == list(range(1, 31)) for target, others in first.items())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {1: [2], 2: [1], 3: [1], 5: [6]}),
        ({"distractors": 0}, {1: [], 2: [], 3: [], 5: []}),
        ({"keep_single": True}, {1: [2], 2: [1], 3: [1], 4: [], 5: [6]}),
        ({"source": "annotated"}, {1: [2, "ann1"], 2: [1, "ann1"], 3: [1, "ann1"], 5: [6]}),
        ({"source": "category"}, {1: [2], 2: [1], 3: [1]}),
        ({"source": "category", "keep_single": True}, {1: [2], 2: [1], 3: [1], 4: ["ann2"], 5: []}),
    ],
)
def test_reg_contexts(cache, settings, expected):
    assert contexts(OBJECTS, cache, **settings) == expected


def test_the_controls_differ_on_the_built_in_scenes(cache):
    data = ShapesRegDataModule("shapes_reg", cache, train=1, val=1, test=40)
    referred, annotated, category = (
        {game.id: game for game in build_games(data.corpus, cache, source=source)}
        for source in ("referred", "annotated", "category")
    )
    assert referred.keys() == annotated.keys() and 0 < len(category) < len(referred)
    for item, game in annotated.items():
        drawn = {tuple(figure.box) for figure in data.drawings.scene(game.target.image_id).figures}
        assert {referent.box for referent in game.referents} == drawn
        assert set(referred[item].distractors) < set(game.distractors)
        alike = tuple(other for other in game.distractors if other.category == game.target.category)
        assert (category[item].distractors if item in category else ()) == alike


def test_left_out_targets_are_counted_once(cache, caplog):
    for _ in range(2):
        build_games(OBJECTS, cache, source="category")
    assert [message[:15] for message in caplog.messages] == ["Left out 1 of 5", "Left out 1 of 4"]


def test_recorded_settings(cache):
    assert resolve_context(CAPTIONS, "test", None, None) == (2, "jaccard")
    assert resolve_context(OBJECTS, "test", None, None) == ("all", "referred")
    assert not any(contexts(CAPTIONS, cache, distractors=0).values())


@pytest.mark.parametrize(
    ("corpus", "settings", "cause"),
    [
        (CAPTIONS, {"distractors": 30}, "at most 29"),
        (CAPTIONS, {"distractors": "all"}, "give a count"),
        *((CAPTIONS, {"distractors": bad}, "whole number") for bad in (-1, 2.5, True, "two")),
        (CAPTIONS, {"source": "category"}, "jaccard, random"),
        (CAPTIONS, {"source": "given"}, "lists no distractors"),
        (CAPTIONS, {"split": "tset"}, "no split 'tset'. Choose from: test"),
        (CAPTIONS, {"split": []}, "empty list"),
        (CAPTIONS, {"limit": 0}, "limit must"),
        (OBJECTS, {"distractors": 2}, "distractors=all"),
        (OBJECTS, {"split": "train", "source": "category"}, "No item"),
    ],
)
def test_bad_settings_are_refused(cache, corpus, settings, cause):
    with pytest.raises(UserError, match=cause):
        build_games(corpus, cache, **settings)


def test_training_items_fill_a_small_splits_pool_and_are_never_targets(cache):
    spare = [Item(Referent(n, f"{n}.jpg", n), (f"w{n % 5} v{n % 7}",)) for n in range(36, 76)]
    corpus = Corpus("captioning", CAPTIONS.splits | {"train": spare}, "both")
    usual, pooled = build_games(corpus, cache), build_games(corpus, cache, split="all")
    filled = build_games(corpus, cache, pool_size=70)
    assert filled == pooled[:30] != usual == build_games(corpus, cache, pool_size=30)
    assert (
        len({d.id for g in build_games(corpus, cache, distractors=9, pool_size=35) for d in g.distractors})
        == 35
    )
    with pytest.raises(UserError, match="at most 70"):
        build_games(corpus, cache, pool_size=71)
    with pytest.raises(UserError, match="does not fit distractor_source=referred"):
        build_games(OBJECTS, cache, pool_size=9)
