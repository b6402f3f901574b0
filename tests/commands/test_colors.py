"""Colors in Context from training to the pages, on made-up rounds."""

import csv
import io
import json
import shutil
from statistics import fmean

import pytest
import requests
from PIL import Image

from pragdiv.api import Lab, UserError
from pragdiv.storage.results import read_cell
from tests.colour_games import write_colours
from tests.running import run
from tests.web.studies import serving
from tests.web.test_explorer import assert_repeated, call, columns, describe

pytestmark = pytest.mark.slow

SMALL = ("models.adaptive.hidden=32", "models.l0.hidden=16", "models.l0.recipe.batch_size=16")


@pytest.fixture
def colours(session_folder, session_cache, tmp_path):
    """A working folder after `train.py dataset=colors`, with a second speaker."""
    folder = session_folder / "colours"
    with session_cache.lock("colours"):
        if not (folder / "done").exists():
            write_colours(folder / "data")
            usual = ("dataset=colors", "logger=csv", SMALL[0])
            run(folder, "train", *usual, "model=adaptive", "seed=1", "hydra.run.dir=outputs/train/other")
            run(folder, "train", *usual, *SMALL[1:], "hydra.run.dir=outputs/train/usual")
            (folder / "done").touch()
    shutil.copytree(folder / "outputs", tmp_path / "outputs")
    return tmp_path


def read_csv(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_sweep_is_split_by_condition_and_a_study_draws_its_patches(colours):
    result = run(colours, "sweep", "logger=csv", "alpha=2", "lambda=0.5")
    folder, human = result.path_after("Report:").parent, result.rows[-1]
    assert (human["decoder"], human["listener"], human["listener_saw_split"]) == ("human", "l0", "False")
    assert float(human["accuracy"]) > 90 and float(human["people_accuracy"]) == pytest.approx(500 / 6)
    groups = {
        (row["label"], row["group"], row["score"]): row for row in read_csv(folder / "paper/groups.csv")
    }
    for score, means in {
        "negative": [0, 0, 100],
        "length": [1, 1, 3],
        "people_accuracy": [100, 50, 100],
    }.items():
        assert [float(groups["Human", group, score]["mean"]) for group in ("far", "split", "close")] == means
    page = (folder / "report.html").read_text()
    assert page.index("Human, far") < page.index("Human, split") < page.index("Human, close")
    assert '"source":null' not in page and "data:image/jpeg" in page

    run(colours, "tools", "study", "build", folder, "study", "--cells", "beam", "human", "--items", "2")
    [first, *_] = json.loads((colours / "study/study.json").read_text())["items"]
    shown = [
        Image.open(colours / "study/images" / option["image"]).getcolors() for option in first["options"]
    ]
    assert [len(found) for found in shown] == [1, 1, 1] and len({found[0] for found in shown}) == 3


def test_every_decoder_without_a_guide_works_and_l0_can_guide(colours):
    lab = Lab(output_root=colours / "outputs")
    games = lab.games(limit=6)
    for name in ["topk", "minp", "typical", "es_sample", "rsa_sample", "es_control"]:
        assert all(said.text for said in lab.decode(games, name))
    said = lab.decode(games, "rerank", guide="l0")
    assert lab.score(games, said, metrics=["informativity"], self_judging=True)["accuracy"] > 80


def test_listeners_that_reason_are_marked_when_their_own_speaker_wrote_the_text(colours):
    def scored(*arguments):
        usual = ("logger=csv", "metrics=[informativity]", "listener=[l0,bayes,pragmatic]")
        result = run(colours, "evaluate", *usual, *arguments)
        return result, [result.metrics[f"listener_steered_{name}"] for name in ("l0", "bayes", "pragmatic")]

    assert scored("decoder=rsa")[1] == [False, True, True]
    assert scored("decoder=rsa", "listener.speaker=outputs/train/other")[1] == [False, False, True]
    result, marks = scored("decoder=human", "export=sheet")
    assert marks == [False] * 3 and result.metrics["accuracy_pragmatic"] > 90
    assert result.metrics["choice_log_prob_bayes"] < 0 and any((colours / "sheet/blind/images").iterdir())
    items = read_cell(result.path_after("Results:")).items
    close = fmean(100 * row["correct_bayes"] for row in items if row["by_condition"] == "close")
    records = read_csv(result.path_after("Results:") / "groups.csv")
    [record] = [row for row in records if (row["group"], row["score"]) == ("close", "accuracy_bayes")]
    assert float(record["mean"]) == pytest.approx(close)
    lab = Lab(output_root=colours / "outputs", metrics=["informativity"], listener="pragmatic")
    with pytest.raises(UserError, match="must rank referents"):
        lab.score(lab.games(limit=2), ["red", "blue"], **{"listener.literal": "bayes"})


def test_the_explorer_draws_patches_and_its_command_repeats_them(colours):
    with serving(colours, "explore") as server:
        referents = call(server, "GET", "games/0").json()["referents"]
        shown = requests.get(f"{server.address}pictures/{referents[0]['picture']}").content
        assert len(Image.open(io.BytesIO(shown)).getcolors()) == 1
        assert_repeated(colours, columns(describe(server, referents))[1])
