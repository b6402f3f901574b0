import re
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir

from pragdiv.api import Lab, UserError
from pragdiv.data import scenes
from pragdiv.storage.results import read_cell
from tests.running import run

DOCS = Path(__file__).parents[2] / "docs"
METRICS = ["overlap", "diversity", "informativity"]


@pytest.fixture
def lab(home):
    return Lab(output_root=home / "outputs", metrics=METRICS)


def test_the_api_gives_the_commands_texts_and_scores_in_any_order(home, lab):
    result = run(
        home, "evaluate", "decoder=es", "lambda=0.3", "distractors=4", "logger=csv", "cache_root=own"
    )
    games = lab.games(distractors=4)[::-1]
    said = lab.decode(games, "es", lambda_=0.3)
    assert [utterance.text for utterance in said] == [line["text"] for line in result.predictions][::-1]
    scores = lab.score(games, said)
    assert len(scores) > 10 and scores == pytest.approx({key: result.metrics[key] for key in scores})


def test_mistakes_raise_user_errors(lab):
    games = lab.games(limit=3)
    with pytest.raises(UserError, match="does not use alpha"):
        lab.decode(games, "es", alpha=2)
    with pytest.raises(UserError, match="Did you mean distractors"):
        lab.games(distractor=2)
    with pytest.raises(UserError, match="one text per game"):
        lab.score(games, ["a circle"])
    with pytest.raises(UserError, match="another order"):
        lab.score(games, lab.decode(games)[::-1])


def test_the_manuals_example_runs(home, monkeypatch):
    monkeypatch.chdir(home)
    [code] = re.findall(r"```python\n(.*?)```", (DOCS / "commands.md").read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert 0 < names["scores"]["accuracy"] <= 100


def test_the_example_decoder_and_metric_are_chosen_by_config_alone(home):
    example = DOCS / "example"
    arguments = ("decoder=beam,rival", "+rivalry=0,0.8", "metrics=[informativity,colours]", "logger=csv")
    result = run(
        home, "sweep", *arguments, "--config-dir", example / "conf", env={"PYTHONPATH": str(example)}
    )
    beam, mild, strong = result.rows
    assert (mild["rivalry"], strong["rivalry"]) == ("0", "0.8")
    assert (mild["accuracy"], mild["colour_words"]) == (beam["accuracy"], beam["colour_words"])
    report = result.path_after("Report:")
    literal, _, rival = ([own["text"] for own in read_cell(report.parent / n).predictions] for n in "012")
    assert rival != literal
    named = [bool(set(text.split()) & set(scenes.COLOURS)) for text in rival]
    assert float(strong["colour_words"]) == pytest.approx(100 * sum(named) / len(named))
    assert "colour_words" in report.read_text()


def test_status_says_what_is_present_and_what_is_missing(home):
    (home / "data/coco").mkdir(parents=True)
    (home / "data/coco/dataset_coco.json").write_text("{}")
    output = run(home, "tools", "status", env={"PATH": str(home), "HF_HOME": str(home)}).output
    found = {
        name: state for state, name in re.findall(r"^  (present|missing) +(.{22})", output, re.MULTILINE)
    }
    states = {name.strip(): state for name, state in found.items()}
    assert [states[name] for name in ("coco annotations", "adaptive shapes")] == ["present"] * 2
    assert [states[name] for name in ("refcocog refs", "mcn", "Java")] == ["missing"] * 3
    assert {"resnet152", "siglip", "Tagger", "WordNet 3.0", "GPU", "W&B login"} <= states.keys()


def test_items_are_a_table_in_the_games_order_whose_means_are_the_scores(lab):
    games = lab.games()[::-1]
    said = lab.decode(games, "rsa")
    table, scores = lab.items(games, said), lab.score(games, said)
    assert list(zip(table["id"], table["text"], strict=True)) == [(own.id, own.text) for own in said]
    assert list(table["correct"]) == list(table["choice"] == table["id"])
    means = [100 * table["correct"].mean(), table["cider"].mean(), table["length"].mean()]
    assert means == pytest.approx([scores["accuracy"], scores["cider"], scores["length"]])


def test_typography_does_not_change_a_score(lab):
    games = lab.games()
    texts = [said.text for said in lab.decode(games)]
    texts[0] += " shape"
    assert lab.score(games, [f"“{text}”" for text in texts]) == lab.score(games, texts)


def test_a_lab_leaves_another_programs_hydra_as_it_is(home, tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "conf/evaluate.yaml").write_text("metrics: [overlap]")
    with initialize_config_dir(str(tmp_path / "conf"), version_base=None):
        lab = Lab(output_root=home / "outputs", metrics=compose("evaluate").metrics)
        games = lab.games(limit=5)
        assert "cider" in lab.score(games, lab.decode(games))
        assert compose("evaluate") == {"metrics": ["overlap"]}


def test_the_pictures_that_games_name_exist(home):
    lab = Lab(output_root=home / "outputs", cache_root=home / "empty")
    assert all(Path(referent.image).is_file() for game in lab.games(limit=3) for referent in game.referents)
