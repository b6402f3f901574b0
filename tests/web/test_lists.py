"""Which items a study takes, and how they are dealt into lists."""

import random
from dataclasses import replace

import pytest

from pragdiv.errors import UserError
from pragdiv.games import Game, Referent
from pragdiv.web.study.design import read_design
from pragdiv.web.study.lists import Plan, Wishes, candidates


def games_among(count, distractors):
    """Every picture is a target once, and its distractors are among its neighbours, as similar ones are."""
    rng, pictures = random.Random(0), [Referent(n, f"{n}.jpg") for n in range(count)]
    near = [[(n + step) % count for step in rng.sample(range(1, 12), distractors)] for n in range(count)]
    return [Game(pictures[n], tuple(pictures[other] for other in near[n]), ("text",)) for n in range(count)]


def test_a_scene_comes_up_once():
    objects = [Referent(n, f"{n // 3}.jpg", n // 3, (n, 0, 1, 1)) for n in range(30)]
    games = [Game(target, (objects[0],)) for target in objects[1:]]
    assert sorted(game.target.image_id for game in candidates(games, seed=0)) == list(range(10))


@pytest.mark.parametrize(("count", "distractors"), [(500, 2), (500, 9), (40, 2), (5000, 9)])
def test_no_participant_sees_a_picture_twice(count, distractors):
    plan = Plan(games_among(count, distractors), 3, Wishes())
    assert len({game.id for game in plan.tested}) == len(plan.tested) >= 0.6 * min(count, 240)
    for start in range(0, len(plan.tested), plan.trials):
        games = [*plan.practice, *plan.tested[start : start + plan.trials]]
        shown = [referent.image for game in games for referent in game.referents]
        assert len(set(shown)) == len(shown)


def test_the_items_stay_close_to_a_plain_random_sample():
    games = games_among(500, 2)
    assert len(set(Plan(games, 3, Wishes()).tested) & set(candidates(games, 0)[:240])) >= 220


def test_a_closed_set_of_pictures_is_refused_unless_repeats_are_asked_for(study):
    games = games_among(12, 11)
    with pytest.raises(UserError, match="--repeat-pictures"):
        Plan(games, 2, Wishes())
    assert len(Plan(games, 2, Wishes(repeat_pictures=True)).tested) == 12
    design = read_design(study)
    assert not design.repeats_pictures and replace(design, practice=design.items[-1:]).repeats_pictures


@pytest.mark.parametrize(
    ("cells", "wishes", "expected"),
    [
        (3, {}, (240, 30)),
        (3, {"items": 48}, (48, 24)),
        (2, {"items": 100}, (100, 20)),
        (2, {"items": 202}, (196, 28)),
        (3, {"items": 101}, (90, 30)),
        (3, {"trials": 21}, (231, 21)),
        (3, {"trials": 20}, "multiple of 3, such as 18"),
        (3, {"items": 100, "trials": 30}, "multiple of 30, such as 90"),
        (3, {"items": 600}, "--items=600 is out of range"),
        (3, {"items": 300, "trials": 300}, "no picture twice"),
        (3, {"catch": 1}, "lets everyone pass"),
    ],
)
def test_sizes_fit_or_are_refused(cells, wishes, expected):
    games = games_among(500, 2)
    if isinstance(expected, tuple):
        plan = Plan(games, cells, Wishes(**wishes))
        assert (len(plan.tested), plan.trials) == expected
    else:
        with pytest.raises(UserError, match=expected):
            Plan(games, cells, Wishes(**wishes))
