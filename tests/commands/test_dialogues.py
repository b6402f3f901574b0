"""What the agents of a dialogue know under each value of history=, and what they never do."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pragdiv.api import Game, Lab, Referent, UserError, Utterance
from pragdiv.config.hydra_internals import Catalogue
from pragdiv.config.job import Config
from pragdiv.data.distractors import build_games
from pragdiv.data.user_files.dataset import read_custom
from pragdiv.evaluation.grid import Grid
from pragdiv.evaluation.histories import as_played, is_self_play, with_history
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.planner import Planner
from pragdiv.evaluation.seen import dialogue_mark, games_seen
from pragdiv.evaluation.self_play import self_play
from pragdiv.evaluation.session import Session
from pragdiv.games import Origin, Turn, seed_of
from pragdiv.listeners.base import Listener, ScoringListener, Verdict
from pragdiv.listeners.memory import Remembering
from pragdiv.trained import Checkpoint
from pragdiv.vision.images import UNKNOWN_TRAINING, image_identities
from tests.dialogues import blob_run, played_rows, rewritten, write_rows  # noqa: F401
from tests.running import read_lines, refusal, run, without_figures

HISTORIES = ("given", "none", "shuffled", "own")
LISTENERS = ["l0", "bag", "vse", "bayes", "pragmatic"]
DECODERS = ("es", "rsa", "nucleus", "convention")
CATALOGUE = Catalogue()


@pytest.fixture(scope="module")
def games_of(tmp_path_factory):
    file = tmp_path_factory.mktemp("dialogues") / "games.csv"

    def read(rows):
        return build_games(read_custom(write_rows(file, rows), columns={"dialogue": "pair"}), None, "all")

    return read


def knowledge(game):
    return seed_of(game, game.place)


def speak_by_hash(games):
    """Says something else as soon as anything that it is given changes."""
    return [Utterance(game.id, f"text {knowledge(game)}", origin=Origin("speaker")) for game in games]


class ChooseByHash(Listener):
    digest = "partner"

    def judge(self, games, texts):
        chosen = [
            game.referents[seed_of(knowledge(game), text) % 4]
            for game, text in zip(games, texts, strict=True)
        ]
        return [Verdict(choice is game.target, choice.id) for game, choice in zip(games, chosen, strict=True)]


@given(history=st.sampled_from(HISTORIES), turn=st.integers(1, 12), seed=st.integers(0, 1000))
def test_no_agent_can_tell_a_change_to_a_turns_own_answer_or_to_a_later_turn(games_of, history, turn, seed):
    def deeds(rows):
        games = with_history(games_of(rows), history, seed)
        blind = [game.blind() for game in games]
        said = (
            self_play(games, speak_by_hash, ChooseByHash()) if is_self_play(games) else speak_by_hash(blind)
        )
        judged = zip(as_played(games, said, human=False), said, strict=True)
        return [(game.place.turn, each.text, each.origin, knowledge(game.blind())) for game, each in judged]

    rows = played_rows(3, seed=seed)
    for before, after in zip(deeds(rows), deeds(rewritten(rows, turn, seed)), strict=True):
        if before[0] <= turn:
            assert before == after
        elif history != "none" and before[0] > turn + 4:  # so the agents do notice what they may know
            assert before != after


def test_shuffled_gives_another_pairs_earlier_turns_and_prefers_the_same_options(games_of):
    rows = played_rows(6)
    for row in rows:  # the even pairs see other pictures
        row["text"] = row["id"]
        if int(row["pair"][1:]) % 2 == 0:
            row.update({key: row[key].replace(".svg", ".png") for key in ("image", "distractors", "choice")})
    games = with_history(games_of(rows), "shuffled", seed=3)
    assert with_history(games, "shuffled", seed=4) == games and with_history(games, "given") == games_of(rows)
    for game in games:
        pairs = {turn.text.partition("-")[0] for turn in game.history}
        assert len(game.history) == game.place.turn - 1 and len(pairs) <= 1 and game.dialogue not in pairs
        assert all(turn.target in game.referents for turn in game.history)
    with pytest.raises(UserError, match="needs two dialogues"):
        with_history(games_of(played_rows(1)), "shuffled")


def test_self_play_takes_one_turn_of_all_dialogues_at_once_and_remembers_its_own():
    dog, cat, fox, owl = (Referent(name, text=name) for name in ("dog", "cat", "fox", "owl"))
    games = [
        Game(dog, (cat, fox, owl), ("a secret",), f"{pair}{n}", dialogue=pair, partner=n // 2)
        for pair, length in (("a", 3), ("b", 2))
        for n in range(length)
    ]
    batches = []

    def speak(batch):
        batches.append(batch)
        return speak_by_hash(batch)

    said = self_play(with_history(games, "own"), speak, ChooseByHash())
    assert [[game.id for game in batch] for batch in batches] == [["a0", "b0"], ["a1", "b1"], ["a2"]]
    [last] = batches[-1]
    assert [(t.text, t.choice) for t in last.history] == [(u.text, u.origin.partner_choice) for u in said[:2]]
    assert (last.shared_history, last.references, said[0].origin.guides) == ((), (), ("partner",))
    with pytest.raises(UserError, match="these games form none"):
        with_history([replace(games[0], dialogue=None)], "own")


def session_of(folder, *arguments):
    composed = CATALOGUE.compose("evaluate", [f"output_root={folder / 'outputs'}", *arguments])
    return Session(Config.of(composed, CATALOGUE))


def test_a_model_of_dialogues_has_seen_only_those_under_whichever_name(cache, caplog):
    dog, cat = (Referent(name, text=name) for name in ("dog", "cat"))

    def played(name, texts):
        turns = [Turn(dog, (cat,), text) for text in texts.split()]
        games = [Game(dog, (cat,), (t.text,), n, tuple(turns[:n]), name) for n, t in enumerate(turns)]
        return with_history(games, "own")

    trained, alike = played("a", "big brown dog dog"), played("b", "big brown pet dog")
    targets = frozenset(image_identities([dog], cache)[0])
    marks = targets.union(map(dialogue_mark, trained))
    assert games_seen("speaker", marks, trained, cache) == [True] * 4
    assert games_seen("speaker", marks, played("c", "big brown dog dog"), cache) == [False, False, True, True]
    assert not caplog.text
    assert games_seen("speaker", marks, alike, cache) == [False] * 4
    assert games_seen("speaker", marks | UNKNOWN_TRAINING, alike, cache) == [None] * 4
    # Where either side has no dialogues, the targets count.
    assert games_seen("speaker", targets, alike, cache) == [True] * 4
    assert games_seen("speaker", marks, [Game(dog), Game(cat)], cache) == [True, False]


class Reader(ScoringListener):
    """Like the pragmatic listener, it has a setting that its digest lacks."""

    name, digest, needs_pixels = "reader", "reader", False

    def __init__(self, sign):
        self.settings_key = sign

    def logits(self, games, texts, keep=False):
        return [
            self.settings_key
            * np.array([[r.id[:-4] in text for r in game.referents] for text in said], float)
            for game, said in zip(games, texts, strict=True)
        ]


def test_each_setting_of_a_listener_gets_its_own_memory_and_none_gets_two(tmp_path):
    splits = ["test"] * 12 + ["val"] * 204
    rows = [row | {"split": split} for row, split in zip(played_rows(18), splits, strict=True)]
    data = "dataset=custom", f"dataset.file={write_rows(tmp_path / 'games.csv', rows)}"
    session = session_of(tmp_path, *data, "columns.dialogue=pair")
    right, wrong = (session.remembering(Reader(sign), session.games).settings for sign in (1, -1))
    assert right.source == "fitted on 204 trials of the val split" and right.weight < wrong.weight
    assert session.remembering(ready := Remembering(Reader(1)), session.games) is ready


def test_the_advice_to_train_names_the_corpora(tmp_path):
    keys = ["dataset=tangrams", "dataset.train=mine", "dataset.test=mine", "dataset.unseen=True"]
    assert set(keys) < set(session_of(tmp_path, *keys).training_command("bag").split())


@pytest.fixture
def home(blob_run, tmp_path):  # noqa: F811
    return shutil.copytree(blob_run, tmp_path / "home")


@pytest.mark.slow
@pytest.mark.parametrize("history", HISTORIES)
def test_pragdivs_agents_do_the_same_whatever_is_said_then_or_later(home, history):
    rows, turn = [row | {"split": "test"} for row in played_rows(2)], 6 + HISTORIES.index(history)
    file = write_rows(home / "scored.csv", rows)
    options = {"dataset.file": file, "columns.dialogue": "pair", "history": history}
    lab = Lab(dataset="custom", output_root=home / "outputs", **options)

    def deeds():
        games = lab.games()
        early = [game.place.turn <= turn for game in games]
        said = [lab.decode(games, decoder) for decoder in DECODERS]
        judged = {"listener": LISTENERS, "metrics": ["informativity"], "self_judging": True}
        judged["listener.literal"] = "l0"
        heard = lab.items(games, said[-1], **judged)[early].filter(regex="^(choice|p_target)_")
        return [[each for each, kept in zip(texts, early, strict=True) if kept] for texts in said], heard

    said, heard = deeds()
    write_rows(file, rewritten(rows, turn, seed=1))
    said_again, heard_again = deeds()
    assert said == said_again and heard.shape == (2 * turn, 2 * len(LISTENERS))
    for name in LISTENERS:
        assert list(heard[f"choice_{name}"]) == list(heard_again[f"choice_{name}"])
        assert list(heard[f"p_target_{name}"]) == pytest.approx(
            list(heard_again[f"p_target_{name}"]), abs=1e-4
        )


@pytest.mark.slow
def test_a_sweep_tells_histories_apart_and_its_self_play_is_scored_again_alike(home):
    keys = ("listener=[l0,vse]", "metrics=[diversity,informativity,dialogue]", "logger=csv")
    swept = run(
        home,
        "sweep",
        "decoder=convention",
        "guide=bag",
        "partner=l0",
        "history=none,own",
        *keys,
        before=without_figures,
    )
    rows = {row["history"]: row for row in swept.rows if row["decoder"] == "convention"}
    none, played = rows["none"], rows["own"]
    assert none["label"].endswith("history=none") and played["label"].endswith("history=own partner=l0")
    assert (none["listener"], played["listener"], played["listener_steered"]) == ("vse", "vse", "False")
    assert (
        float(played["length"]) < float(none["length"])
        and none["accuracy"] == none["accuracy_without_memory"]
    )
    folder = swept.path_after("Results:").parent / played["folder"]
    again = run(home, "evaluate", f"predictions={folder / 'predictions.jsonl'}", *keys)
    assert (again.metrics["history"], again.metrics["listener"], again.metrics["by"]) == (
        "own",
        "vse",
        "repetition",
    )
    columns = (
        "dialogue",
        "turn",
        "cluster",
        "by_repetition",
        "p_target",
        "reused",
        "after_miss",
        "partner_correct",
    )
    first, second = (read_lines(each / "items.jsonl") for each in (folder, again.path_after("Results:")))
    for item, same in zip(first, second, strict=True):
        assert [item[name] for name in columns] == pytest.approx([same[name] for name in columns])
    assert "Add history=own" in refusal(home, "evaluate", "partner=bag", *keys)


def planned(home, *arguments, games=()):
    keys = [f"output_root={home / 'outputs'}", "listener=vse", "metrics=[informativity]"]
    memory = Memory()
    memory.games = games
    planner = Planner(
        lambda more: CATALOGUE.compose("sweep", more), Grid([*keys, *arguments], CATALOGUE), memory, True
    )
    return [job for job in planner.jobs() if job.session.decodes]


@pytest.mark.slow
def test_all_rows_of_a_sweep_play_with_one_partner_that_no_later_training_replaces(home):
    jobs = planned(home, "decoder=beam,convention", "guide=l0", "history=own")
    [file], guide = home.glob("outputs/train/*/l0.ckpt"), jobs[1].description.record["guide_sha256"]
    assert [job.description.record["decoder"] for job in jobs] == ["beam", "convention", "greedy"]
    assert {job.description.identity.search["partner_sha256"] for job in jobs} == {guide}
    assert {job.session.config.partner_checkpoint for job in jobs} == {str(file)}
    with pytest.raises(UserError, match="as with partner=l0"):
        planned(home, "decoder=convention", "guide=l0,bag", "history=own")
    jobs = planned(home, "decoder=greedy", games=session_of(home, "history=own").games)
    assert {(job.description.record["history"], job.session.config.partner) for job in jobs} == {
        ("own", "bag")
    }


@pytest.mark.slow
def test_partner_checkpoint_takes_the_place_of_the_guide_only_as_the_partner(home):
    stored = Checkpoint.load(*home.glob("outputs/train/*/bag.ckpt"))
    stored.weights = {name: -weights for name, weights in stored.weights.items()}
    stored.save(other := home / "bag.ckpt")
    usual = session_of(home, "decoder=convention", "history=own")
    named = session_of(home, "decoder=convention", "history=own", f"partner_checkpoint={other}")
    assert usual.partner.digest == usual.guide.digest == named.guide.digest != named.partner.digest
    with pytest.raises(UserError, match="Add history=own"):
        _ = session_of(home, f"partner_checkpoint={other}").games


@pytest.mark.slow
@pytest.mark.parametrize("history", ["given", "own"])
def test_the_flags_tell_training_dialogues_from_others_about_the_same_pictures(home, history, caplog):
    lab = Lab(output_root=home / "outputs", listener="l0", metrics=["informativity"], history=history)
    for split, is_seen in (("test", False), ("train", True)):
        games = lab.games(split=split, limit=1)
        scores = lab.score(games, lab.decode(games, "greedy"))
        assert (scores["speaker_saw_split"], scores["listener_saw_split"]) == (is_seen, is_seen)
    assert "The listener knows 4 of the 4 targets from other dialogues" in caplog.text
