"""`Lab` takes instances, classes and functions wherever it takes names."""

import logging
import re
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pytest
import torch

from pragdiv.api import (
    Game,
    Lab,
    Listener,
    Metric,
    Referent,
    Rule,
    Scores,
    ScoringListener,
    SpeakerModule,
    UserError,
    Utterance,
    Verdict,
)
from pragdiv.decoding.beam import Beam
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rerank import Reranker
from pragdiv.decoding.rules import Literal, RationalSpeechActs
from pragdiv.decoding.sampling import Sampling
from pragdiv.rewards.listener import ListenerReward
from pragdiv.rewards.word_cost import WordCost

FACES = [Referent(n, text=text) for n, text in enumerate(["face", "face glasses", "face glasses hat"])]
GAMES = [Game(face, tuple(other for other in FACES if other != face), (face.text,)) for face in FACES]


def any_true_word(referent):
    return referent.text.split()


def is_true_of(referent, text):
    """A literal listener who takes a word to mean the simplest face that has it."""
    return -len(referent.text) if text in referent.text.split() else -100


@dataclass
class Suppressor(Rule):
    strength: float = 0.5

    def score(self, log_probs, evidence):
        return log_probs[:, 0] - self.strength * log_probs[:, 1:].mean(dim=1)


def suppressor(log_probs, strength=0.5):
    return log_probs[:, 0] - strength * log_probs[:, 1:].mean(dim=1)


class Simplest(ScoringListener):
    def logits(self, games, texts, keep=False):
        pairs = zip(games, texts, strict=True)
        return [np.array([[is_true_of(r, t) for r in game.referents] for t in said]) for game, said in pairs]


class Letters(Metric):
    def score(self, submission):
        counts = list(map(len, submission.texts))
        return Scores({"letters": np.mean(counts)}, {"letters": counts})


def texts(utterances):
    return [utterance.text for utterance in utterances]


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    """A lab without any trained run."""
    folder = tmp_path_factory.mktemp("faces")
    return Lab(output_root=folder, speaker=any_true_word, listener=is_true_of, metrics=["informativity"])


@pytest.fixture
def lab(home):
    return Lab(output_root=home / "outputs", metrics=["informativity"], limit=12)


@pytest.mark.slow
def test_every_form_of_a_rule_gives_the_texts_of_the_named_decoder(lab):
    games = lab.games()
    expected = texts(lab.decode(games, "es", lambda_=0.25))
    assert expected != texts(lab.decode(games))
    forms = [
        {"decoder": Suppressor(0.75)},
        {"decoder": Suppressor, "strength": 0.75},
        {"decoder": suppressor, "strength": 0.75},
        {"rule": partial(suppressor, strength=0.75)},
        {"decoder": "rsa", "decoder.rule": lambda lp, _: suppressor(lp, 0.75)},
        {"decoder": Decoder(Suppressor(0.75), Beam(5))},
    ]
    for form in forms:
        assert texts(lab.decode(games, **form)) == expected, form
    sampled = lab.decode(games, "nucleus", rule=RationalSpeechActs(3), p=0.8, seed=4)
    assert sampled == lab.decode(games, "rsa_sample", alpha=3, p=0.8, seed=4)


def test_functions_play_the_textbooks_game_of_implicature(faces):
    said = faces.decode(GAMES, "rsa", alpha=3)
    assert texts(said) == ["face", "glasses", "hat"]
    assert faces.score(GAMES, said)["accuracy"] == 100
    # S0(glasses) is 0, 1/2 and 1/3, so the listener's belief in the second face is 3/5.
    [step] = faces.trace(GAMES, texts(said))[1].steps
    assert (step["probability"], step["belief"]) == pytest.approx((1 / 2, 3 / 5))
    bayes = faces.items(GAMES, ["face", "glasses", "glasses"], listener="bayes")
    assert list(bayes.p_target) == pytest.approx([6 / 11, 3 / 5, 2 / 5])


def test_an_object_that_is_changed_is_taken_as_it_is_then(faces):
    rule, offers = Suppressor(0.5), {"face": 1.0}
    assert texts(faces.decode(GAMES, rule))[2] == "hat"
    rule.strength = -0.5
    assert texts(faces.decode(GAMES, rule))[2] == "face"
    for text in ("face", "smile"):
        offers[text] = 2 * max(offers.values())
        assert texts(faces.decode(GAMES, speaker=lambda referent: offers)) == [text] * 3


def test_metrics_and_listeners_mix_with_names_and_keep_apart(faces):
    said = ["face", "face", "hat"]
    metrics = ["informativity", Letters, lambda text: text == "hat", lambda game, text: game.id or None]
    metrics += [
        {"kinds": lambda texts: len(set(texts)), "equal": lambda text, references: text in references}
    ]
    listeners = [Simplest(), lambda referent, text: len(referent.text), lambda game, text: [1, 0, 0]]
    expected = {"letters": 11 / 3, "my_metric": 100 / 3, "my_metric_2": 1.5, "kinds": 2, "equal": 100 / 3}
    expected |= {"accuracy_Simplest": 200 / 3, "accuracy_my_listener": 100 / 3, "accuracy_my_listener_2": 100}
    scores = faces.score(GAMES, said, metrics=metrics, listener=listeners)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert vars(listeners[0]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("guide", [is_true_of, Simplest, Simplest()], ids=["function", "class", "instance"])
def test_a_guide_does_not_judge_the_texts_that_it_chose(faces, guide):
    said = faces.decode(GAMES, "rerank", guide=guide)
    assert texts(said) == ["face", "glasses", "hat"]
    same = guide if guide is is_true_of else Simplest()
    assert faces.score(GAMES, said, listener=same)["accuracy"] is None
    assert (
        faces.score(GAMES, said, listener=lambda referent, text: is_true_of(referent, text))["accuracy"]
        == 100
    )


def test_nor_does_a_guide_within_a_decoder(faces):
    decoder = Reranker(Decoder(Literal(), Sampling(samples=20)), Simplest())
    assert faces.score(GAMES, faces.decode(GAMES, decoder), listener=decoder.guide)["accuracy"] is None


class Helper:
    """A decoder, a speaker and a listener in one, which keeps something deep inside."""

    __slots__ = ("__weakref__", "shelves")

    def __init__(self, kept):
        self.shelves = {"top": [(kept,)]}

    def decode(self, speaker, games):
        return [Utterance(game.id, self.say(game)) for game in games]

    def say(self, game):
        return game.target.text.split()[-1]

    def hear(self, referent, text):
        return -len(referent.text)


class Deaf(Listener):
    def judge(self, games, texts):
        return [Verdict(True)] * len(games)


def holders(kept):
    helper = Helper(kept)

    @cache
    def helping():
        return helper

    return [
        {"decoder": helper},
        {"decoder": lambda log_probs, judge=kept: log_probs[:, 0]},
        {"decoder": lambda game: helping().say(game)},
        {"speaker": helper.say},
        {"decoder": "rerank", "guide": lambda referent, text: len(helper.shelves)},
    ]


@pytest.mark.slow
@pytest.mark.parametrize("listener", [Simplest(), Deaf()], ids=["scoring", "plain"])
def test_nor_does_a_listener_that_the_writers_hold_however_deep(faces, listener):
    for options in holders(listener):
        assert faces.score(GAMES, faces.decode(GAMES, **options), listener=listener)["accuracy"] is None
    assert vars(listener) == {}


@pytest.mark.slow
def test_nor_does_a_function_that_the_decoder_calls_or_a_judge_that_wraps_the_guide(faces):
    def choosing(game):
        return max(any_true_word(game.target), key=lambda text: is_true_of(game.target, text))

    assert faces.score(GAMES, faces.decode(GAMES, choosing))["accuracy"] is None
    both = Helper(None)
    assert faces.score(GAMES, faces.decode(GAMES, both), listener=both.hear)["accuracy"] is None
    guide = Simplest()
    said = faces.decode(GAMES, "rerank", guide=guide)
    scores = faces.score(GAMES, said, listener=lambda game, text: guide.logits([game], [[text]])[0][0])
    assert scores["accuracy"] is None


@pytest.mark.slow
def test_a_decoder_that_holds_the_lab_or_a_logger_does_not_hold_their_listeners(faces):
    logger = logging.Logger("mine")
    logger.judge = is_true_of
    said = faces.decode(GAMES, Helper([faces, logger, np, torch.nn.Linear(1, 1), torch.topk]))
    assert faces.score(GAMES, said)["accuracy"] == 100


@dataclass
class Fixed(Metric):
    result: object

    def score(self, submission):
        return self.result


@dataclass
class Shaped(ScoringListener):
    shape: tuple
    value: float = 1.0

    def logits(self, games, texts, keep=False):
        return [np.full(self.shape, self.value) for _ in games]


class Terse(Listener):
    def judge(self, games, texts):
        return [True] * len(games)


def test_natural_slips_give_the_right_value_or_a_message(faces, caplog):
    def in_place(log_probs):
        scores = log_probs[:, 0]
        scores -= 0.5 * log_probs[:, 1:].mean(dim=1)
        return scores

    expected = faces.decode(GAMES, suppressor, plausibility=0.9, outputs=2)
    assert faces.decode(GAMES, in_place, plausibility=0.9, outputs=2) == expected
    assert faces.decode(GAMES, lambda game: ["a", "b"], outputs=2)[0].texts == ("a", "b")
    metrics = {"exact": lambda text, refs: text in refs, "holed": lambda game, text: game.id or np.nan}
    scores = faces.score(GAMES, iter(["face"] * 3), metrics=metrics)
    assert (scores["exact"], scores["holed"]) == pytest.approx((100 / 3, 1.5))
    assert "holed is None or NaN for 1 of 3 texts" in caplog.text
    with pytest.raises(UserError, match="The texts are a dict"):
        faces.score(GAMES, {str(game.id): "face" for game in GAMES})
    [said] = faces.decode([Game(Referent(np.int64(7), text="face hat"), FACES[0])], "rsa")
    assert (type(said.id), said.text) == (int, "hat")
    with pytest.raises(UserError, match="Leave the target out"):
        faces.score([Game(FACES[0], FACES)], ["face"])
    for target, distractor in (("a.jpg", FACES[0]), (FACES[0], "b.jpg"), (FACES[0], Referent("b.jpg"))):
        with pytest.raises(UserError, match=r"Write Referent\(id, image\)"):
            faces.decode([Game(target, [distractor])])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"decoder": lambda a, b, c, d: a},
            "my_rule(a, b, c, d) has the wrong parameters. Write one of: my_",
        ),
        ({"decoder": lambda log_probs: log_probs}, "must return a tensor of [hypotheses, tokens]"),
        ({"decoder": lambda game: 3}, "It must return one text for each game"),
        ({"decoder": Letters()}, "A Letters is no decoder"),
        ({"decoder": ["rsa", suppressor]}, "For several, use lab.sweep"),
        ({"decoder": lambda log_probs, *, weight: 0}, "needs a value for weight"),
        ({"decoder": suppressor, "strenght": 1}, "Did you mean strength"),
        ({"decoder": suppressor, "strength": object()}, "strength takes a number"),
        ({"metrics": [Suppressor]}, "The class Suppressor is no metric"),
        ({"metrics": [lambda text: text]}, "returned 'face'. It must return a finite number"),
        ({"metrics": [lambda texts: [1]]}, "one for each of the 3 texts"),
        ({"metrics": [lambda text, game: game.id and "a" in text]}, "returned both True and 0"),
        ({"metrics": [Fixed(1.0)]}, "It must return Scores"),
        ({"metrics": [Fixed(Scores({"far": np.inf}))]}, "gave far=inf"),
        ({"listener": Shaped((3, 1))}, "It must be [texts, referents], here [1, 3]"),
        ({"listener": Shaped((1, 2))}, "Shaped.logits gave an array of [1, 2]"),
        ({"listener": Shaped((1, 3), np.nan)}, "gave NaN or infinity"),
        ({"listener": Terse()}, "gave True for item 0. It must give a Verdict"),
        ({"decoder": lambda game: ["a", "b"]}, "or a list of N with outputs=N"),
        ({"decoder": "rsa", "distractors": 4}, "Give it to lab.games()"),
        ({"metrics": "variety"}, "metrics=variety is unknown. Choose from: constructions"),
        ({"limit": 2}, "Give it to lab.games()"),
        ({"listener": lambda text: 1}, "my_listener(referent, text)"),
        ({"listener": lambda game, text: 1}, "a finite number for each referent"),
        ({"listener": ScoringListener}, "ScoringListener lacks: logits"),
        ({"speaker": lambda referent: {"a": -1}}, "a dict of texts' probabilities"),
        ({"speaker": SpeakerModule}, "is no speaker"),
    ],
)
def test_a_wrong_object_gets_a_message(faces, options, message):
    with pytest.raises(UserError, match=re.escape(message)):
        if options.keys() & {"decoder", "speaker"}:
            faces.decode(GAMES, **options)
        else:
            faces.score(GAMES, ["face"] * 3, **options)


def test_keys_that_the_games_already_meet_change_nothing(faces):
    keys = {"split": "test", "distractors": 2, "limit": 3}
    assert faces.decode(GAMES, "rsa", **keys) == faces.decode(GAMES, "rsa")


def test_games_texts_and_traces_show_themselves_and_their_text_stays_text(tmp_path):
    text = "<script>a & b</script>"
    game = Game(Referent("<i>", text=text), (Referent(2, "#ff0000"), Referent(3, "<missing>.png")), (text,))
    lab = Lab(output_root=tmp_path, speaker=lambda referent: text)
    games = [replace(game, distractors=game.distractors[:1])] * 10
    said = lab.decode(games)
    traces = lab.trace(games, said)
    for shown in (game, game.target, said, said[:2], said[0], traces, traces[0]):
        page = shown._repr_html_()
        assert "&lt;script&gt;a &amp; b" in page and not re.search("<script|<i>|<missing", page)
    assert said._repr_html_().count("<img") == 8 and "2 more" in said._repr_html_()


@pytest.mark.slow
def test_games_of_ones_own_borrow_nothing_from_the_newest_run(home, lab):
    theirs = lab.games()[:3]
    colours = [replace(game.target, image=f"#{n}{n}0000") for n, game in enumerate(theirs)]  # with its ids
    games = [Game(colour, tuple(c for c in colours if c != colour), ["dark red"]) for colour in colours]
    said = ["a red circle"] * 3
    plain = Lab(output_root=home / "outputs", metrics=["diversity", "informativity"])
    assert None not in map(plain.score(theirs, said).get, ["accuracy", "novel", "coverage"])
    for options in ({}, {"speaker": lambda referent: "red"}):
        scores = plain.score(games, said, **options)
        assert scores == Lab(output_root=home / "empty").score(
            games, said, metrics=["diversity", "informativity"]
        )
        assert [scores[name] for name in ("accuracy", "novel", "coverage")] == [None] * 3
    with pytest.raises(UserError, match="needs to know what the pictures hold"):
        plain.score(games, said, metrics=["truthfulness"])
    assert list(plain.items(games, said, by=lambda game: game.target.image[1]).by_my_group) == ["0", "1", "2"]
    # A run is related once its speaker or its listener is asked for.
    assert plain.score(games, said, listener="vse")["accuracy"] is not None
    assert None not in map(plain.score(games, plain.decode(games)).get, ["accuracy", "novel"])


@pytest.mark.slow
def test_a_lab_trains_and_then_uses_its_speaker(tmp_path):
    sizes = {"dataset.train": 40, "dataset.val": 5, "dataset.test": 8}
    lab = Lab(dataset="shapes", output_root=tmp_path, logger="csv", metrics=["informativity"], **sizes)
    assert lab.checkpoint is None
    folder = lab.train(**{"trainer.max_epochs": 1})
    assert lab.checkpoint == folder / "adaptive.ckpt" == Lab(output_root=tmp_path).checkpoint
    games = lab.games()
    assert len(games) == 8 and lab.score(games, lab.decode(games))["accuracy"] is not None

    def payer(referent, text):
        return referent.id % len(text + " ")

    rewards = {"rewards": ["listener", lambda text: -len(text)], "rewards.listener.listener": payer}
    tuned = lab.train(ckpt_path=folder, **rewards, **{"trainer.max_epochs": 1})
    assert lab.checkpoint.parent == tuned and lab.speaker.settings["tuned_on"] == "listener+my_reward"
    assert lab.score(games, lab.decode(games), listener=payer)["listener_steered_payer"]

    def asked(referent, text):
        return referent.id % 2

    lab.train(
        ckpt_path=folder, rewards=[lambda game, text: asked(game.target, text)], **{"trainer.max_epochs": 1}
    )
    assert lab.score(games, lab.decode(games), listener=asked)["listener_steered_asked"]


@pytest.mark.slow
def test_a_sweep_of_ones_own_games_keeps_different_objects_in_different_rows(faces):
    twins = [lambda log_probs: log_probs[:, 0], lambda log_probs: log_probs[:, 0]]
    decoders = ["rsa", *twins, Suppressor(0.5), rival := Suppressor(-0.5), suppressor]
    options = {"alpha": 3, "strength": [0, 0.5], "by": lambda game: game.id > 0, "logger": "csv"}
    results = faces.sweep(GAMES, decoder=decoders, against=rival, **options)
    table = results.table.set_index("label")
    expected = {"RSA α=3": 100, "Suppressor strength=0.5": 100, "Suppressor strength=-0.5": 100 / 3}
    assert table.accuracy[[*expected]].to_dict() == pytest.approx(expected)
    assert len(results.sections[0].rows) == len(table) == 10 and set(table.dataset) == {"games"}
    assert table.accuracy["my_rule"] == table.accuracy["my_rule_2"] == table.accuracy["Beam"]
    tests = results.compare(score="accuracy").set_index("label")
    assert set(tests.against) == {"Suppressor strength=-0.5"}
    assert tests.difference["RSA α=3"] == pytest.approx(200 / 3)
    assert set(results.groups.group) == {"False", "True"} and "my\\_rule\\_2" in results.latex()


@pytest.mark.slow
def test_objects_give_several_texts_and_play_a_dialogue(faces):
    [several] = faces.decode(GAMES[2:], suppressor, outputs=2)
    assert list(several.texts) == ["hat", "glasses"]
    assert faces.score(GAMES[2:], [several], metrics=[lambda text: len(text)])["my_metric"] == 3

    def counting(game):
        return f"{game.target.text.split()[-1]} {len(game.history)}"

    games = [replace(game, id=f"{turn}{game.id}", dialogue="pair") for turn in "ab" for game in GAMES]
    said = faces.decode(games, speaker=counting, history="own", partner=lambda referent, text: referent.id)
    assert texts(said) == ["face 0", "glasses 1", "hat 2", "face 3", "glasses 4", "hat 5"]
    choices = [utterance.origin.partner_choice for utterance in said]
    assert choices[:3] == [2] * 3 and choices[4] == 1  # the second time, the partner remembers the glasses
    items = faces.items(
        games, said, metrics=["informativity", {"heard": lambda game, text: len(game.history)}]
    )
    assert list(items.heard) == list(range(6)) and list(items.by_repetition) == list("111222")


def test_rewards_mix_names_objects_and_functions(faces):
    def paid(*arguments, **options):
        return faces.reward(GAMES, *arguments, **options)(completions=["hat hat", "glasses"], id=[2, 1])

    cost, belief = WordCost(3), 1 / (1 + np.exp(-4))  # "glasses" has the logits -100, -12 and -16
    assert paid([cost, "word_cost", lambda game, text: game.id]) == pytest.approx([-4.02, -2.01])
    assert paid({cost: 1, "word_cost": 2, lambda text: len(text): 10}) == pytest.approx([64, 67])
    assert cost.weight == 3
    assert paid(listener=is_true_of) == paid(ListenerReward(Simplest())) == pytest.approx([1 / 3, belief])
