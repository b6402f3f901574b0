import random
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn, seed_of
from pragdiv.listeners.base import Listener, ScoringListener, Verdict
from pragdiv.listeners.memory import MemorySettings, Remembering
from pragdiv.listeners.memory_fit import fit_memory

SHAPES = tuple(map(Referent, "abcd"))
NAMES = dict(zip("abcd", ["skater", "rabbit", "monk", "zombie"], strict=True))
FILLERS = ["the", "one", "looks", "like", "facing", "left", "right", "head", "arms", "square"]
CORRECTING = MemorySettings(correction=1)


class Guessing(ScoringListener):
    """Its logits are noise that follows from the text and the referent."""

    def __init__(self, scale=1.0, shift=0.0):
        self.scale, self.shift = scale, shift

    def logits(self, games, texts, keep=False):
        noise = [
            [[random.Random(seed_of(text, r.id)).gauss(0, 1) for r in game.referents] for text in said]
            for game, said in zip(games, texts, strict=True)
        ]
        return [self.scale * np.array(rows) + self.shift for rows in noise]


class Knowing(Guessing):
    def logits(self, games, texts, keep=False):
        return [logits + np.eye(len(logits.T))[0] for logits in super().logits(games, texts)]


class Misled(Guessing):
    """It takes each name for the next shape's."""

    def logits(self, games, texts, keep=False):
        heard = dict(zip("bcda", NAMES.values(), strict=True))
        return [
            noise + 3 * np.array([[heard[r.id] in text for r in game.referents] for text in said])
            for game, said, noise in zip(games, texts, super().logits(games, texts), strict=True)
        ]


class Stubborn(Listener):
    def __init__(self):
        self.heard = []

    def judge(self, games, texts):
        self.heard += texts
        return [Verdict(game.target.id == "a", "a") for game in games]


def turn(target, text, **options):
    return Turn(target, tuple(shape for shape in SHAPES if shape != target), text, **options)


def game(target, *history, **options):
    return Game(target, tuple(shape for shape in SHAPES if shape != target), history=history, **options)


def dialogues(count, keeping, seed=0):
    """Return games of four repetitions, in which a shape has its own name with the probability `keeping`."""
    rng, games = random.Random(seed), []
    for _ in range(count):
        history = []
        for target in (shape for _ in range(4) for shape in rng.sample(SHAPES, 4)):
            name = NAMES[target.id if rng.random() < keeping else rng.choice("abcd")]
            text = " ".join([name, *rng.sample(FILLERS, 2)])
            games.append(game(target, *history, references=(text,), id=len(games)))
            history.append(turn(target, text, choice=target.id))
    return games


def said(games):
    return [each.references[0] for each in games]


@pytest.mark.parametrize("base", [Guessing(), Stubborn()])
def test_without_a_history_it_is_its_base(base):
    games = [replace(each, history=()) for each in dialogues(1, 1)]
    assert Remembering(base).judge(games, said(games)) == base.judge(games, said(games))


@pytest.mark.parametrize("base", [Guessing(), Guessing(scale=0), Stubborn()])
def test_a_name_that_the_base_does_not_know_is_understood_the_second_time(base):
    for target in SHAPES:
        again = game(target, turn(target, "the blicket"))
        assert Remembering(base).judge([again], ["blicket"])[0].correct


def test_recall_is_the_squared_cosine_and_grows_with_use():
    first, second = turn(SHAPES[0], "skater rabbit monk zombie"), turn(SHAPES[0], "skater rabbit")
    recall = Remembering(Guessing()).recall
    assert recall(game(SHAPES[0], first), ["skater", "ghost"]) == pytest.approx(np.diag([1 / 4, 0, 0, 0])[:2])
    assert recall(game(SHAPES[0], first, second), ["skater"])[0, 0] == pytest.approx(1 - 3 / 4 * 1 / 2)
    missed = replace(first, choice="b")
    assert recall(game(SHAPES[0], missed), ["skater"])[0, 0] == pytest.approx(MemorySettings.after_miss / 4)


def test_once_every_option_has_been_described_a_kept_word_is_enough():
    history = [turn(shape, f"{NAMES[shape.id]} leaning forward holding something") for shape in SHAPES]
    evidence, played = Remembering(Guessing()).evidence, game(SHAPES[0], *history)
    assert evidence(played, ["skater", "skater ghost"]) == pytest.approx(np.outer([1, 0.5], np.eye(4)[0]))
    assert evidence(played, ["leaning"])[0] == pytest.approx([0.5] * 4)
    assert Remembering(Guessing()).coverage(game(SHAPES[0], *history, turn(SHAPES[0], "dancer")), ["skater"])[
        0, 0
    ] == pytest.approx(0.5**0.5)
    assert evidence(game(SHAPES[0], *history[:3]), ["skater"])[0, 0] == pytest.approx(1 / 5)


@pytest.mark.parametrize("correction", [0, 1])
def test_unrelated_turns_leave_a_listener_at_chance_even_at_the_end_of_a_repetition(correction):
    games = [each for each in dialogues(150, 0) if len(each.history) % 4 == 3]
    verdicts = Remembering(Guessing(), MemorySettings(weight=20, correction=correction)).judge(
        games, said(games)
    )
    assert np.mean([verdict.correct for verdict in verdicts]) < 0.28


def test_no_option_is_found_by_elimination():
    base = Guessing()
    games = [each for each in dialogues(10, 0.7) if all(t.target != each.target for t in each.history)]
    texts = [[text] for text in said(games)]
    for plain, remembered in zip(
        base.logits(games, texts), Remembering(base, CORRECTING).logits(games, texts), strict=True
    ):
        assert remembered[0, 0] == plain[0, 0] and (remembered >= plain).all()


def test_turns_without_a_shared_word_change_nothing():
    base, history = Guessing(), [turn(shape, NAMES[shape.id]) for shape in SHAPES[:2]]
    games, texts = [game(shape, *history) for shape in SHAPES], [["ghost"]] * 4
    assert np.array_equal(Remembering(base).logits(games, texts), base.logits(games, texts))


def test_a_new_partner_remembers_nothing():
    heard = turn(SHAPES[0], "skater", partner="ann")
    recall = Remembering(Guessing()).recall
    assert recall(game(SHAPES[0], heard, partner="ann"), ["skater"]).any()
    assert not recall(game(SHAPES[0], heard, partner="bob"), ["skater"]).any()


def test_which_option_is_the_target_changes_no_logit():
    listener = Remembering(Guessing(), CORRECTING)
    for each in dialogues(1, 0.7):
        views = [each.about(shape) for shape in SHAPES]
        scored = zip(views, listener.logits(views, [each.references] * 4), strict=True)
        by_id = [dict(zip((r.id for r in view.referents), logits[0], strict=True)) for view, logits in scored]
        assert all(logits == pytest.approx(by_id[0]) for logits in by_id)


def test_verdicts_follow_the_logits_in_any_batch():
    games, listener = dialogues(2, 0.7), Remembering(Guessing(), CORRECTING)
    for each, verdict in zip(games, listener.judge(games, said(games)), strict=True):
        alone = Remembering(Guessing(), CORRECTING).logits([each], [["ghost", *each.references]])[0][1]
        assert verdict.log_probs == pytest.approx(log_softmax(alone))


@pytest.mark.parametrize("scale", [0.001, 100])
def test_choices_and_fits_do_not_depend_on_the_scale_of_the_logits(scale):
    games, plain, scaled = dialogues(5, 0.7), Guessing(), Guessing(scale, shift=7)
    verdicts = [Remembering(base, CORRECTING).judge(games, said(games)) for base in (plain, scaled)]
    assert verdicts[0] == verdicts[1]
    assert fit_memory(scaled, games) == fit_memory(plain, games)


def test_a_costly_listener_is_asked_nothing_more():
    games, base = dialogues(1, 1), Stubborn()
    Remembering(base).judge(games[-1:], ["monk"])
    assert base.heard == ["monk"]


def test_the_fit_trusts_memory_as_far_as_pairs_keep_their_names():
    faithful, fickle = (fit_memory(Knowing(), dialogues(20, keeping)) for keeping in (1, 0))
    assert fickle.weight < MemorySettings.weight / 2 and faithful.weight > MemorySettings.weight
    assert faithful.after_miss == MemorySettings.after_miss  # these dialogues have no miss
    assert Remembering(Knowing(), faithful).digest != Remembering(Knowing(), fickle).digest


def test_a_negative_weight_is_refused():
    with pytest.raises(UserError, match="memory_weight=-1"):
        MemorySettings(weight=-1)


def test_a_pair_that_keeps_its_words_is_trusted_more():
    def consistency(*texts):
        return Remembering(Guessing()).consistency(
            game(SHAPES[0], *(turn(SHAPES[1], text) for text in texts))
        )

    assert (
        consistency("monk", "ghost") < consistency() == consistency("monk") == 1 < consistency("monk", "monk")
    )


def test_the_correction_undoes_what_the_base_made_of_a_name():
    played = game(SHAPES[0], *(turn(shape, NAMES[shape.id]) for shape in SHAPES))
    known, unknown = Remembering(Misled(scale=0)).correction(played, ["skater", "ghost"])
    believed = softmax(2 * np.array([0, 3, 0, 0]) / np.std([0, 3, 0, 0]))
    assert known == pytest.approx((np.eye(4)[0] - believed) / 1.3) and not unknown.any()


def test_the_fit_corrects_a_base_as_far_as_its_mistakes_recur():
    games = dialogues(20, 0.8)
    assert fit_memory(Misled(), games).correction > 0.5 > fit_memory(Knowing(), games).correction


def test_memory_waits_for_all_options_only_where_pairs_do_not_go_back_sooner():
    games = dialogues(40, 0.7)
    with_a_stranger = [replace(each, distractors=(*each.distractors, Referent("e"))) for each in games]
    assert fit_memory(Knowing(), games).early == 0 and fit_memory(Knowing(), with_a_stranger).early > 0.7
