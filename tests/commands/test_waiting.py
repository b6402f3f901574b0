"""What a command leaves undone to be quick must change none of its results."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pragdiv.commands.forecast import Forecast, Work, time_left
from tests.running import run

ROOT = Path(__file__).parents[2]
CELL_FILES = ("metrics.json", "details.json", "items.jsonl", "predictions.jsonl")


def test_a_repeated_sweep_computes_nothing_and_gives_the_same_files_and_warnings(home):
    arguments = (
        "sweep",
        "decoder=es",
        "lambda=0.3",
        "split=train",
        "limit=30",
        "metrics=[overlap,informativity]",
    )
    first = run(home, *arguments, "logger=csv", "hydra.sweep.dir=a")
    for kind in (parts := ("predictions", "traces", "log-probabilities", "listener-texts")):
        shutil.rmtree(home / "outputs/cache" / kind)
    [report] = ((file, file.stat().st_ino) for file in (home / "outputs/cache/reports").iterdir())
    again = run(home, *arguments, "logger=csv", "hydra.sweep.dir=b")
    assert not any((home / "outputs/cache" / kind).exists() for kind in parts)
    assert [(file, file.stat().st_ino) for file in (home / "outputs/cache/reports").iterdir()] == [report]
    assert " left" in first.output and " left" not in again.output
    assert again.output.count("scores are too good") == first.output.count("scores are too good") == 2
    files = [*(home / "a/paper").glob("*.p[nd][gf]"), home / "a/paper/tests.csv", home / "a/results.csv"]
    assert len(files) > 2
    for file in [*files, *(home / "a/0" / name for name in CELL_FILES)]:
        assert file.read_bytes() == (home / "b" / file.relative_to(home / "a")).read_bytes(), file


def test_a_cell_with_a_users_code_is_never_recalled_whole(home):
    example = ROOT / "docs/example"
    arguments = ("metrics=[colours]", "logger=csv", "--config-dir", example / "conf")
    assert "colour_words" in run(home, "evaluate", *arguments, env={"PYTHONPATH": str(example)}).metrics
    assert not (home / "outputs/cache/cells").exists()


def test_scoring_a_file_imports_no_framework(own_data, tmp_path):
    (tmp_path / "said.csv").write_text("id,text\n" + "".join(f"{n},A red shape.\n" for n in range(36, 56)))
    arguments = [
        *own_data,
        "predictions=said.csv",
        "metrics=[overlap,diversity]",
        "logger=csv",
        "distractors=0",
    ]
    command = [sys.executable, "-X", "importtime", ROOT / "evaluate.py", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "cider" in done.stdout and "pragdiv.metrics.referenced" in imported
    assert not imported & {"torch", "pytorch_lightning", "numba", "pandas", "matplotlib", "wandb"}


def test_the_forecast_learns_the_cost_of_texts_and_rows():
    cells = [Work(100, rows) for rows in (100, 500, 100, 100, 1500, 5000)]
    costs, now = [0.5 * own.texts + 0.02 * own.rows for own in cells], [0]
    forecast, found = Forecast(cells, lambda: now[0]), []
    for number, spent in enumerate([900, costs[1], 0.1, costs[3]]):
        now[0] += spent
        found.append(forecast.seconds_left(number, was_computed=number != 2))
    assert found == [None, pytest.approx(4 * costs[1]), None, pytest.approx(sum(costs[4:]))]
    assert list(map(time_left, (None, 0.2, 200, 9100))) == [
        "",
        *(f", about {own} left" for own in ("1 s", "3 min", "3 h")),
    ]
