"""The tutorial, the guide for Python users and the API reference are run or rebuilt as they stand."""

import os
import re
import runpy
import shutil
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from tests.running import run, without_figures

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
SWEEP = """
    dataset=shapes logger=csv decoder=rsa,rival alpha=1,2,3 +rivalry=0.2,0.3,0.4 against=rsa
    choose=accuracy choose_within=70 hydra.sweep.dir=command
    metrics=[informativity,overlap,colours] metrics.colours.colours=[big,small]
"""


@pytest.mark.slow
def test_the_tutorial_runs_and_gives_the_command_lines_numbers(demo, tmp_path, monkeypatch):
    shutil.copytree(demo / "outputs", tmp_path / "outputs")
    (tmp_path / "docs").mkdir()
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(DOCS / "example")]))
    notebook = nbformat.read(DOCS / "tutorial.ipynb", 4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    assert not re.search(r"^\s*[!%]|yaml|subprocess", code, re.MULTILINE)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path / "docs"}}).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("<img" in data.get("text/html", "") for data in shown) >= 5
    assert any("image/png" in data for data in shown)

    [folder] = (tmp_path / "outputs/sweep").iterdir()
    run(tmp_path, "sweep", *SWEEP.split(), "--config-dir", DOCS / "example/conf", before=without_figures)
    for file, columns in {
        "validation/results.csv": ["label", "accuracy", "cider", "names_size"],
        "results.csv": ["label", "accuracy", "cider", "names_size"],
        "paper/tests.csv": ["label", "against", "score", "difference", "low", "high", "p_holm"],
    }.items():
        ours, commands = (pd.read_csv(place / file) for place in (folder, tmp_path / "command"))
        commands = commands.rename(columns={"colour_words": "names_size"}).replace(
            "colour_words", "names_size"
        )
        assert ours.label.str.startswith("rival").any()
        pd.testing.assert_frame_equal(ours[columns], commands[columns])


@pytest.mark.slow
def test_the_guides_examples_run(home, monkeypatch):
    monkeypatch.chdir(home)
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL):
        exec(code, names)
    assert [utterance.text for utterance in names["said"]] == ["face", "glasses", "hat"]
    assert names["results"].report.is_file()


def test_the_api_reference_is_current():
    script = runpy.run_path(str(DOCS / "make_api.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "Run python docs/make_api.py"
