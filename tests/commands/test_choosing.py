"""A sweep with `choose=`, `against=` and `examples=`, as a command and in one process."""

import json

import pytest

from pragdiv.config.hydra_internals import Catalogue
from pragdiv.errors import UserError
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.sweeping import run_sweep
from pragdiv.reporting.figures import plots
from pragdiv.reporting.results import Results
from pragdiv.storage.results import read_cell
from tests.running import run, without_figures

pytestmark = pytest.mark.slow

QUICK = ("logger=csv", "metrics=[overlap,informativity]")


def test_only_the_settings_chosen_on_validation_reach_the_test_split(home, monkeypatch):
    arguments = ["decoder=es", "lambda=0.9,0.5,0.1", "alpha=1,5", "against=rsa", "choose=accuracy", *QUICK]
    arguments.append("choose_within=50")
    result = run(home, "sweep", *arguments, before=without_figures)
    folder = result.path_after("Report:").parent
    tried, reported = Results(folder / "validation").table, Results(folder).table
    assert set(tried.split) == {"val"} and set(reported.split) == {"test"} and len(tried) == 8
    allowed = tried[~tried.baseline & (tried.cider >= 0.5 * tried.cider[tried.label == "Beam"].item())]
    best = allowed.sort_values(["accuracy", "cider"], ascending=False, kind="stable").drop_duplicates(
        "decoder"
    )
    assert {row["label"] for row in result.rows} == set(best.label) and len(best) == 2
    page = (folder / "report.html").read_text()
    assert "highest accuracy" in page and "50% of beam" in page and "Accuracy at matched" not in page
    assert "chosen on the val split" in next(folder.glob("paper/*-main.tex")).read_text()

    monkeypatch.chdir(home)
    monkeypatch.setattr(plots, "main_figures", lambda findings: [])
    monkeypatch.setattr(plots, "further_figures", lambda findings: [])
    results = run_sweep(arguments, Catalogue(), Memory())
    assert results.table.equals(reported) and results.compare().equals(Results(folder).compare())
    assert set(results.compare().against) == set(best.label[best.decoder == "rsa"])
    assert set(results.choice.label[results.choice.chosen]) == set(best.label)

    cell = read_cell(results.folder / "0")
    items = results.items.query(f"cell == '{cell.metrics['cell']}'").set_index("id")
    assert list(items.distractor_ids) == [said["distractors"] for said in cell.predictions]
    for game in cell.gallery:
        line, paths = items.loc[game["id"]], [referent["image"] for referent in game["referents"]]
        assert [line.target_path, *line.distractor_paths] == paths and line.references == game["references"]
    assert "games" in json.loads((results.folder / "0/games.json").read_text())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["choose=accuracy", "split=[val,test]"], "split val would both choose the settings and judge"),
        (["choose=acuracy"], "Did you mean accuracy"),
        (["choose_within=80"], "Add a score"),
        (["against=rsaa"], "names no row, decoder or listener"),
        (["against=rsa,es"], "several values"),
        (["examples=[nothing]"], "not among these games"),
    ],
)
def test_a_mistake_is_refused_before_any_cell_runs(home, monkeypatch, arguments, message):
    monkeypatch.chdir(home)
    with pytest.raises(UserError, match=message):
        run_sweep(["decoder=es", *arguments, *QUICK], Catalogue(), Memory())
    assert not (home / "outputs/sweep").exists()
