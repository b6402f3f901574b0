"""train.py with rewards: its stages, what its checkpoints know, and going on from them."""

import signal
from pathlib import Path

import pytest
import torch

from pragdiv.api import Lab
from pragdiv.trained import Checkpoint
from tests.colour_games import write_colours
from tests.running import Running, refusal, run

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
AMORTISED = ("dataset=colors", "experiment=amortised", "logger=csv", "tuning.recipe.batch_size=24")
TINY = ("models.adaptive.recipe.epochs=2", "models.l0.recipe.epochs=2", "models.l0.hidden=8")


def last_weights(folder):
    return torch.load(folder / "adaptive.last.ckpt")["state_dict"]


@pytest.fixture(scope="session")
def colours(session_folder, session_cache):
    folder = session_folder / "amortised"
    with session_cache.lock("amortised"):
        if not (folder / "done").exists():
            write_colours(folder / "data")
            run(folder, "train", *AMORTISED, *TINY, "tuning.recipe.epochs=2", "hydra.run.dir=outputs/run")
            (folder / "done").touch()
    return folder


def places(colours):
    return f"data_root={colours / 'data'}", f"cache_root={colours / 'outputs/cache'}"


def test_the_tuned_speaker_is_the_newest_and_only_the_listener_that_paid_it_took_part(colours):
    lab, folder = Lab(output_root=colours / "outputs", metrics=["informativity"]), colours / "outputs/run"
    games = lab.games()
    assert lab.speaker.sees_context and lab.speaker.settings["tuned_on"] == "listener+word_cost"
    said = lab.decode(games, "greedy")
    apart = lab.score(games, said)
    assert apart["accuracy"] is not None and apart["listener_steered"] is False
    payer = {"listener_checkpoint": folder / "l0-paying.ckpt"}
    assert lab.score(games, said, **payer)["accuracy"] is None
    assert lab.score(games, said, self_judging=True, **payer)["listener_steered"] is True
    assert len(lab.decode(games, "rsa")) == len(lab.decode(games, "es_control")) == len(games)
    before = Lab(checkpoint=folder / "adaptive-untuned.ckpt", output_root=colours / "outputs")
    assert before.speaker.part_digests == () and len(lab.speaker.part_digests) == 1
    logged = {line.split(",")[1] for line in (folder / "adaptive/training.csv").read_text().splitlines()}
    assert {"reward", "reward_listener", "divergence", "val_reward", "greedy_distinct"} <= logged


def test_a_killed_run_and_a_continued_one_end_with_the_weights_of_an_unbroken_one(colours, tmp_path):
    arguments = (*AMORTISED, *TINY, *places(colours), "tuning.recipe.epochs=1", "save_seconds=0")
    running = Running(tmp_path, "train", *arguments, "hydra.run.dir=killed")
    assert running.wait_until(
        lambda: len(list(tmp_path.glob("outputs/unfinished/adaptive-*/last.ckpt"))) == 2
    )
    running.process.kill()
    assert running.result().status == -signal.SIGKILL
    output = run(tmp_path, "train", *arguments, "hydra.run.dir=resumed").output
    assert output.count("Resuming adaptive") == 2 and output.count("Epoch") <= 1
    # Its rewards, its settings and the speaker that anchors it all come from the run.
    more = ("ckpt_path=resumed", "trainer.max_epochs=2", "logger=csv", "hydra.run.dir=more")
    assert "Continuing adaptive after epoch 1" in run(tmp_path, "train", *more, *places(colours)).output
    expected = last_weights(colours / "outputs/run")
    torch.testing.assert_close(last_weights(tmp_path / "more"), expected, rtol=0, atol=0)
    assert (tmp_path / "more/l0.ckpt").read_bytes() == (tmp_path / "resumed/l0.ckpt").read_bytes()


def test_further_training_on_peoples_texts_remembers_who_paid(colours, tmp_path):
    start = colours / "outputs/run/adaptive.ckpt"
    arguments = (
        f"ckpt_path={start}",
        "rewards=[]",
        "trainer.max_epochs=1",
        "logger=csv",
        "hydra.run.dir=run",
    )
    assert "val_cider" in run(tmp_path, "train", *arguments, *places(colours)).output
    paid_by = [Checkpoint.load(path).training["paid_by"] for path in (start, tmp_path / "run/adaptive.ckpt")]
    assert paid_by[0] == paid_by[1]


def test_two_ranks_train_and_tune_and_stay_equal(colours, tmp_path):
    recorded = "trainer.callbacks=[{_target_:tests.rank_recorder.RankRecorder}]"
    arguments = (
        *AMORTISED,
        "model=adaptive",
        "limit=48",
        "trainer.max_epochs=1",
        "trainer.devices=2",
        recorded,
    )
    run(tmp_path, "train", *arguments, *places(colours), "hydra.run.dir=run", env={"PYTHONPATH": str(ROOT)})
    first, second = (torch.load(tmp_path / f"adaptive-{rank}.state")["weights"] for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, last_weights(tmp_path / "run"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("data", "experiment"),
    [
        ("shapes", "self_critical"),
        ("shapes_reg", "amortised"),
        ("e2e", "discriminative"),
    ],
)
def test_each_experiment_trains_all_that_it_needs_for_each_task(data, experiment, tmp_path, session_cache):
    (tmp_path / "data/e2e").mkdir(parents=True)
    rows = [f'"name[N{n}], food[{food}]","N{n} is {food}."' for n in range(12) for food in ("thai", "greek")]
    for name in ("trainset", "devset", "testset_w_refs"):
        (tmp_path / f"data/e2e/{name}.csv").write_text("\n".join(["mr,ref", *rows]))
    small = (
        ()
        if data == "e2e"
        else ("dataset.train=12", "dataset.val=4", "dataset.test=4", "dataset.min_count=1")
    )
    brief = ("trainer.max_epochs=1", "trainer.limit_train_batches=2", "tuning.max_length=6", "logger=csv")
    run(tmp_path, "train", f"dataset={data}", f"experiment={experiment}", *small, *brief)
    lab = Lab(output_root=tmp_path / "outputs", metrics=["informativity"])
    scores = lab.score(games := lab.games(), lab.decode(games, "beam", max_length=6))
    assert scores["accuracy"] is not None and scores["listener_steered"] is False
    assert lab.speaker.sees_context == (experiment != "self_critical")
    assert len(lab.speaker.part_digests) == (experiment != "self_critical")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("tuning.anchor=1",), "tuning.anchor has no effect"),
        (("experiment=amortised", "tuning.samples=1"), "samples=1 is out of range"),
        (("rewards=[cider]", "rewards.cider.weight=0"), "No reward has a weight"),
        (("rewards=[listener]", "rewards.listener.listener=bayes"), "cannot pay it"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_trained(arguments, message, colours, tmp_path):
    output = refusal(tmp_path, "train", "dataset=colors", "logger=csv", *places(colours), *arguments)
    assert message in output and "Training on" not in output
