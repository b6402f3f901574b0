"""Several listeners in a cell, listeners beside people, and the items that an analysis needs."""

import csv
import json
import math
import shlex
from pathlib import Path

import pytest

from pragdiv.api import Lab, UserError
from pragdiv.decoding.decoder import Decoder
from pragdiv.decoding.rules import Literal
from pragdiv.decoding.sampling import Sampling
from pragdiv.decoding.truncations import Nucleus
from pragdiv.storage.results import read_cell
from pragdiv.trained import Checkpoint
from tests.commands.conftest import SMALL
from tests.running import refusal, run

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "docs/example"
OWN = {"env": {"PYTHONPATH": str(EXAMPLE)}}
CONF = ("--config-dir", str(EXAMPLE / "conf"))
QUICK = ("logger=csv", "metrics=[overlap,informativity,truthfulness]")


@pytest.fixture
def lab(home, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    return Lab(output_root=home / "outputs", config_dir=EXAMPLE / "conf", metrics=["informativity"])


def test_each_of_several_listeners_scores_as_it_does_alone(lab):
    games = lab.games()
    said = lab.decode(games, "es")
    alone = {name: lab.score(games, said, listener=name)["accuracy"] for name in ("colours", "vse")}
    assert alone["colours"] != alone["vse"]
    for names in (["colours", "vse"], ["vse", "colours"]):
        scores = lab.score(games, said, listener=names)
        assert scores["accuracy"] == alone[names[0]]
        assert {name: scores[f"accuracy_{name}"] for name in names} == alone
    with pytest.raises(UserError, match="mcn is not trained"):
        lab.score(games, said, listener=["mcn", "vse"])


def test_the_report_has_a_column_for_each_listener_and_the_command_that_repeats_it(home):
    arguments = ("decoder=es", "listener=[vse,colours]", *QUICK, *CONF)
    result = run(home, "sweep", *arguments, **OWN)
    folder, [row] = result.path_after("Report:").parent, result.rows
    assert (row["listeners"], row["accuracy"]) == ("vse+colours", row["accuracy_vse"])
    items = read_cell(folder / "0").items
    agreement = 100 * sum(own["correct_vse"] == own["correct_colours"] for own in items) / len(items)
    [line] = [own for own in next(folder.glob("paper/*-listeners.tex")).open() if own.startswith("ES")]
    cells = [cell.split()[0] for cell in line.split("&")]
    assert cells[1:4] == [
        f"{float(own):.1f}" for own in (row["accuracy_vse"], row["accuracy_colours"], agreement)
    ]
    page = (folder / "report.html").read_text()
    assert "under all 2 listeners" in page and "name no absent" in page
    shown = page.partition('<pre class="command"><code>')[2].partition("</code>")[0].replace("&#39;", "'")
    again = run(home, "sweep", *shlex.split(shown)[2:], **OWN)
    assert [own["cell"] for own in again.rows] == [row["cell"]]


def test_a_listener_near_chance_is_marked_wherever_its_numbers_are(home):
    (home / "conf/listener").mkdir(parents=True)
    (home / "conf/listener/deaf.yaml").write_text("_target_: deaf.Deaf")
    (home / "deaf.py").write_text(
        "import numpy as np\n"
        "from pragdiv.listeners.base import RankingListener\n"
        "class Deaf(RankingListener):\n"
        "    def embed_referents(self, referents): return np.array([[r.id * 7 % 11] for r in referents])\n"
        "    def embed_texts(self, texts, keep=True): return np.ones((len(texts), 1))\n"
    )
    arguments = ("decoder=es", "listener=deaf", *QUICK, "--config-dir", "conf")
    result = run(home, "sweep", *arguments, env={"PYTHONPATH": str(home)})
    folder = result.path_after("Report:").parent
    assert result.rows[0]["listener_near_chance"] == "True" and "λ=0.5¶" in result.output
    assert r"Accuracy{\textparagraph}" in next(folder.glob("paper/*-main.tex")).read_text()
    assert "near chance on people" in (folder / "report.html").read_text()


def test_items_have_the_listeners_and_the_speakers_probabilities(lab):
    games = lab.games(limit=20)
    said = lab.decode(games, "nucleus", max_length=4)
    items = lab.items(games, said)
    assert items.truncated.nunique() == 2 and set(items.distractor_count) == {2}
    assert list(items.length) == [len(own.text.split()) for own in said]
    assert all(items.p_target[items.correct] > 1 / 3) and all(items.p_target[~items.correct] < 1 / 2)
    # A sample's score is the literal log-probability, summed on another path.
    drawn = Decoder(Literal(), Sampling(Nucleus(0.9), max_length=4)).propose(lab.speaker, games)
    assert list(items.log_prob) == pytest.approx([own.score for [own] in drawn], abs=1e-4)
    assert "log_prob" not in lab.items(games, [own.text for own in said])


def test_a_listener_is_set_beside_the_people_who_heard_the_same_texts(home, own_data):
    lines = [json.loads(line) for line in (home / "mine.jsonl").read_text().splitlines()][:24]
    with (home / "trials.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "image", "distractors", "text", "Choice"])
        for number, line in enumerate(lines):
            others = [f"{(number + step) % 24}.png" for step in (1, 2)]
            chosen = others[0] if number % 4 == 0 else line["image"]
            writer.writerow([f"t{number}", line["image"], ";".join(others), line["captions"][0], chosen])
    arguments = ("dataset=custom", "dataset.file=trials.csv", "split=all", "decoder=human", "logger=csv")
    listener = ("listener=vse", "listener_checkpoint=outputs/train/shapes")
    result = run(home, "evaluate", *arguments, *listener, "metrics=[informativity]")
    scores, items = result.metrics, read_cell(result.path_after("Results:")).items
    assert (scores["people_accuracy"], scores["chance_log_prob"]) == pytest.approx((75, -math.log(3)))
    for key, right in (("people_if_right", True), ("people_if_wrong", False)):
        heard = [int(own["id"][1:]) % 4 > 0 for own in items if own["correct"] == right]
        assert scores[key] == pytest.approx(100 * sum(heard) / len(heard))
    on_target = sum(math.log(own["p_target"]) for own in items if int(own["id"][1:]) % 4)
    assert scores["choice_log_prob"] < on_target / 24
    report = run(home, "tools", "report", result.path_after("Results:")).path_after("Report:")
    assert "Listeners beside people" in report.read_text() and "python evaluate.py" in report.read_text()
    assert "needs to know what the pictures hold" in refusal(
        home, "evaluate", *arguments, "metrics=[truthfulness]"
    )


def test_the_faithful_experiment_trains_its_guide_and_a_sweep_gives_each_decoder_its_own(home):
    assert "model=detector" in refusal(home, "evaluate", "decoder=faithful", *QUICK)
    small = (*SMALL["shapes"], "models.adaptive.recipe.epochs=3", "models.vse.recipe.epochs=1")
    run(home, "train", "experiment=faithful", *small, "logger=csv", "hydra.run.dir=outputs/train/new")
    assert Checkpoint.load(home / "outputs/train/new/detector.ckpt").backbone.name == "tiny"
    beam, faithful, rerank = run(home, "sweep", "decoder=beam,faithful,rerank", "samples=16", *QUICK).rows
    assert (faithful["guide"], faithful["listener_steered"]) == ("detector", "False")
    assert (rerank["guide"], rerank["listener"], rerank["listener_steered"]) == ("vse", "l0", "False")
    assert float(faithful["true_accuracy"]) > float(beam["true_accuracy"])
