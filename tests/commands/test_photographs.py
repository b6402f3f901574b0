"""The commands on the reference data's photographs, cut down to a few items."""

import pytest

from pragdiv.storage.results import read_cell
from tests.offline_runs import offline_runs
from tests.running import run

pytestmark = pytest.mark.external

SCORED = "metrics=[overlap,diversity,informativity]"


def test_training_and_then_a_sweep_need_no_more_arguments(tmp_path, sample_root):
    small = ("backbone=resnet18", "limit=24", "trainer.max_epochs=1", "logger=csv")
    run(tmp_path, "train", "dataset=refcocog", f"data_root={sample_root}", *small)
    rows = run(tmp_path, "sweep", "-m", "decoder=rsa", "alpha=0.5,1,5", "limit=6").rows
    assert {(row["dataset"], row["listener"], row["items"]) for row in rows} == {("refcocog", "vse", "6")}
    logged = {own.config.get("alpha"): own.logged for own in offline_runs(tmp_path / "outputs")}
    assert [logged[alpha]["accuracy"] for alpha in (0.5, 1, 5)] == [float(row["accuracy"]) for row in rows]


@pytest.mark.parametrize(
    ("experiment", "listener", "cells", "splits"),
    [("paper_coco", "vse", 51, {"test"}), ("paper_reg", "mcn", 2 * 15, {"testA", "testB"})],
)
def test_the_papers_experiments_run_through_fine_tuning(
    tmp_path, sample_root, experiment, listener, cells, splits
):
    common = (f"experiment={experiment}", f"data_root={sample_root}", "backbone=resnet18", "logger=csv")
    stages = ("trainer.max_epochs=2", "models.adaptive.recipe.finetune_after=1")
    output = run(tmp_path, "train", *common, *stages, "limit=12").output
    assert output.index("Epoch 1") < output.index("Fine-tuning") < output.index("Epoch 2")
    result = run(tmp_path, "sweep", *common, "limit=3", "max_length=4", SCORED)
    assert len(result.rows) == cells and {row["split"] for row in result.rows} == splits
    metrics = read_cell(result.path_after("Report:").parent / "0").metrics
    assert (metrics["listener"], metrics["backbone"]) == (listener, "resnet18.a1_in1k")
    assert "Not comparable" in result.path_after("Report:").read_text()
