import csv
import shutil

import pytest

from pragdiv.config.hydra_internals import CONF, Catalogue
from pragdiv.config.job import Config
from pragdiv.evaluation.memory import Memory
from pragdiv.evaluation.recording import plan_cell, record_cell
from pragdiv.evaluation.session import Session
from pragdiv.storage.results import read_cell, read_plan
from tests import tiny_models
from tests.running import read_lines, run

pytestmark = pytest.mark.slow

MINE = """# @package _global_
my: {lam: 0.5}
decoder:
  _target_: pragdiv.decoding.decoder.Decoder
  rule: {_target_: pragdiv.decoding.rules.EmitterSuppressor, lam: "${my.lam}"}
  search: {_target_: pragdiv.decoding.beam.Beam, width: 3}
"""
QUICK = ("metrics=[overlap,informativity]", "logger=csv")


@pytest.fixture
def session(home, monkeypatch):
    monkeypatch.chdir(home)
    (home / "conf/decoder").mkdir(parents=True)
    (home / "conf/decoder/mine.yaml").write_text(MINE)
    catalogue, memory = Catalogue([f"file://{CONF}", f"file://{home / 'conf'}"]), Memory()

    def make(arguments=""):
        composed = catalogue.compose("evaluate", [*QUICK, *arguments.split()])
        return Session(Config.of(composed, catalogue), memory)

    return make


def test_cells_that_differ_have_different_keys(session, home):
    (home / "outputs/other").mkdir()
    shutil.copy(home / "outputs/train/shapes/adaptive.ckpt", home / "outputs/other")
    different = [
        *("", "decoder=es", "decoder=es lambda=0.3", "decoder=es decoder.rule.lam=0.4", "decoder=mine"),
        *("decoder=mine my.lam=0.3", "+decoder.search.finish_all=true", "seed=1", "limit=9", "split=val"),
        *("metrics.overlap.tokeniser=NLTK", "sentinel_reset=true", "dataset=shapes dataset.min_count=1"),
    ]
    assert len({plan_cell(session(arguments)).record["cell"] for arguments in different}) == len(different)
    same = [
        "decoder=rsa alpha=2",
        "decoder=rsa alpha=2.0 cache_root=elsewhere",
        "decoder=rsa decoder.rule.alpha=2",
    ]
    same.append("decoder=rsa alpha=2 checkpoint=outputs/other")
    assert len({(own["cell"], own["label"]) for own in (plan_cell(session(a)).record for a in same)}) == 1


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("decoder=es decoder.rule.lam=0.3", {"label": "ES λ=0.3", "lambda": 0.3, "decoder.rule.lam": 0.3}),
        ("decoder=mine my.lam=1", {"label": "mine my.lam=1", "my.lam": 1}),
        ("decoder.search.width=2", {"label": "Beam beam_width=2", "beam_width": 2}),
    ],
)
def test_a_parameter_is_recorded_as_the_decoder_got_it(session, arguments, expected):
    assert expected.items() <= plan_cell(session(arguments)).record.items()


def test_the_listeners_model_is_named_and_a_part_of_the_key(session, home):
    folders = [tiny_models.saved(home / name, getattr(tiny_models, name))[0] for name in ("clip", "siglip")]
    records = [plan_cell(session(f"listener=siglip listener.model={folder}")).record for folder in folders]
    assert [record["listener_model"] for record in records] == list(map(str, folders))
    assert records[0]["cell"] != records[1]["cell"]


def test_each_width_gets_its_own_baseline_and_every_file_has_the_same_key_and_label(home):
    result = run(home, "sweep", "decoder=es", "lambda=1", "decoder.search.width=1,10", *QUICK)
    folder = result.path_after("Report:").parent
    plan = read_plan(folder)
    baselines = [own["settings"]["label"] for own in plan if own["baseline"]]
    assert baselines == ["Greedy", "Beam beam_width=1", "Beam beam_width=10", "Human"]
    for row, planned in zip(result.rows, plan, strict=False):
        cell = read_cell(folder / row["folder"])
        records = [row, planned["settings"], cell.metrics, *cell.predictions, *cell.items]
        assert len({(record["cell"], record["label"]) for record in records}) == 1
    with (folder / "paper/tests.csv").open(encoding="utf-8-sig") as file:
        tests = [row for row in csv.DictReader(file) if (row["decoder"], row["score"]) == ("es", "cider")]
    assert [(row["against"], float(row["difference"])) for row in tests] == [
        (own, 0) for own in baselines[1:3]
    ]


def test_cut_texts_are_counted_marked_and_announced(session, home, caplog):
    whole = record_cell(session("decoder=greedy"), home / "whole")
    assert whole.metrics["truncated"] == 0 and "cut" not in caplog.text
    lengths = [len(said["text"].split()) for said in whole.predictions]
    cut = [length >= max(lengths) for length in lengths]
    short = record_cell(session(f"decoder=greedy max_length={max(lengths)}"), home / "short")
    assert short.metrics["truncated"] == pytest.approx(100 * sum(cut) / 40)
    for name in ("predictions.jsonl", "items.jsonl"):
        assert [line["truncated"] for line in read_lines(home / "short" / name)] == cut
    assert f"{sum(cut)} of 40 texts were cut" in caplog.text
    assert record_cell(session("decoder=human"), home / "human").metrics["truncated"] is None
