"""Rows, sections, baselines and intervals follow from what a cell is, whatever its keys are called."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.synthetic_sweep import BEAM, PAPER_GRID, write_sweep
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.html.answer import answer
from pragdiv.reporting.html.page import Thumbnails, section_gallery
from pragdiv.reporting.html.warnings import warnings
from pragdiv.reporting.names import cell_label
from pragdiv.reporting.report import build_report
from pragdiv.reporting.summary import print_results, write_results


def changed(cell, **parts):
    """The same output under another identity."""
    records = {name: getattr(cell.identity, name) | more for name, more in parts.items()}
    identity = replace(cell.identity, **records)
    return replace(cell, identity=identity, metrics=cell.metrics | {"cell": identity.key})


def scored(cell, score, value, **columns):
    for name, values in columns.items():
        for item, entry in zip(cell.items, values, strict=True):
            item[name] = entry
    cell.metrics[score] = value
    cell.scores.append(score)
    return cell


def labels(section):
    return [row.label for row in section.rows]


def test_a_label_shows_the_papers_parameters_and_what_was_changed():
    settings = {"lambda": 0.5, "beam_width": 10, "max_length": 20, "plausibility": 0, "guide_sha256": "a"}
    assert cell_label("es", settings, ["beam_width", "guide_sha256"]) == "ES λ=0.5 beam_width=10"
    assert cell_label("mine", {"my.lam": 0.3}, ["my.lam"]) == "mine my.lam=0.3"
    assert cell_label("predictions", {"predictions": "/a/b.json"}, ["predictions"]) == "b.json"


def test_the_key_takes_1_and_1_point_0_alike_and_nothing_else(make_cell):
    cell = make_cell("beam")
    keys = [changed(cell, decoder={"x": value}).identity.key for value in (1, 1.0, True, "1", 1.5)]
    assert keys[0] == keys[1] and len(set(keys)) == 4


@pytest.mark.parametrize(
    "part",
    [
        {"metrics": {"tokeniser": {"tokeniser": "treebank", "unheard_of": 2}}},
        {"listener": {"listener_model": "mine"}},
        {"listener": {"unheard_of": 2}},
        {"speaker": {"unheard_of": 2}},
        {"games": {"data_sha256": "9" * 64}},
    ],
    ids=str,
)
def test_any_difference_in_context_makes_another_section(make_cell, part):
    first, second = build_sections([make_cell("beam"), changed(make_cell("beam"), **part)])
    assert labels(first) == labels(second) == ["Beam"] and first.title != second.title


@pytest.mark.parametrize(
    ("part", "added"),
    [
        ({"decoder": {"rule.deep.weight": 2}}, "rule.deep.weight=2"),
        ({"computation": {"code_sha256": "ab" * 32}}, "code_sha256=abababab"),
        ({"computation": {"device": "cuda"}}, "device=cuda"),
    ],
)
def test_any_difference_in_decoding_makes_another_row(make_cell, part, added):
    cell = make_cell("es", lambda_=0.5)
    [section] = build_sections([cell, changed(cell, **part)])
    assert len(set(labels(section))) == 2 and f"ES λ=0.5 {added}" in labels(section)


def test_cells_with_fewer_metrics_or_no_pixels_join_the_sections_that_fit(make_cell):
    pictured = [
        changed(make_cell("beam"), games={"images_sha256": digest}, metrics={"x": {"n": 1}})
        for digest in "ab"
    ]
    sections = build_sections([make_cell("human"), *pictured])
    assert list(map(labels, sections)) == [["Beam", "Human"]] * 2


@pytest.mark.parametrize("differs", ["text", "score"])
def test_one_identity_with_two_results_shows_both(make_cell, differs):
    first, second = make_cell("beam"), make_cell("beam")
    if differs == "text":
        second.predictions[0]["text"] = "other"
    else:
        second.metrics["types"] += 1
    [section] = build_sections([first, second, make_cell("beam")])
    assert labels(section) == ["Beam attempt=1", "Beam attempt=2"]
    assert "different results" in warnings(section)[0]


def test_each_row_meets_the_beam_search_of_its_own_settings(make_cell):
    def searched(decoder, width, **settings):
        return make_cell(decoder, **BEAM | {"beam_width": width} | settings)

    beams = [searched("beam", 1), searched("beam", 10)]
    cells = [*beams, *(searched("es", width, lambda_=v) for width in (1, 10, 3) for v in (0.7, 0.3))]
    cells += [make_cell("topk", k=10), make_cell("greedy"), make_cell("nucleus", p=0.9, max_length=9)]
    [section] = build_sections(cells)
    findings, narrow, wide = Findings(section), "Beam beam_width=1", "Beam beam_width=10"
    tested = findings.contrasts["cider"]
    assert {row.label: section.beams[row].label for row in tested} == {
        **{f"ES λ={v} beam_width=1": narrow for v in (0.7, 0.3)},
        **{f"ES λ={v} beam_width=10": wide for v in (0.7, 0.3)},
        "Top-k k=10": wide,
        "Greedy": wide,
    }
    [row] = [row for row in tested if row.label == "ES λ=0.7 beam_width=1"]
    assert tested[row].difference == pytest.approx(cells[2].metrics["cider"] - beams[0].metrics["cider"])
    assert {
        matched.beam.label: {curve.title for curve in matched.accuracy} for matched in findings.matches
    } == {
        wide: {"ES beam_width=10", "Top-k"},
        narrow: {"ES beam_width=1"},
    }
    assert f"of {wide}'s CIDEr" in " ".join(answer(findings))
    [untested] = warnings(section)
    assert all(name in untested for name in ("Not tested", "ES λ=0.3 beam_width=3", "Nucleus"))
    assert {row.label for row in section.rows if row not in findings.words} == {
        "Greedy",
        "Nucleus p=0.9 max_length=9",
    }
    rows = section_gallery(findings, Thumbnails())["rows"]
    assert [rows[row["beam"]]["label"] for row in rows if row["label"].endswith("beam_width=1")] == [
        narrow
    ] * 3
    [usual] = build_sections([*cells, searched("beam", 5)])
    assert [beam.label for row, beam in usual.beams.items() if row.decoder == "topk"] == ["Beam"]


def test_a_users_score_gets_an_interval_a_test_and_a_figure(make_cell, tmp_path, read_csv):
    flags = [[n < count for n in range(60)] for count in (20, 45)]
    cells = [make_cell("beam"), make_cell("es", lambda_=0.5)]
    for cell, flagged in zip(cells, flags, strict=True):
        scored(cell, "colour_words", 100 * sum(flagged) / 60, names_colour=flagged)
    build_report([write_sweep(tmp_path, cells)], tmp_path)
    [_, line] = [row for row in read_csv(tmp_path / "paper/intervals.csv") if row["score"] == "colour_words"]
    wilson = 100 * np.array(stats.binomtest(45, 60).proportion_ci(method="wilson"))
    assert [float(line["low"]), float(line["high"])] == pytest.approx(wilson, abs=0.5)
    [test] = [row for row in read_csv(tmp_path / "paper/tests.csv") if row["score"] == "colour_words"]
    assert float(test["difference"]) == pytest.approx(2500 / 60) and float(test["p_holm"]) < 0.001
    assert list(tmp_path.glob("paper/*-colour_words-cider.pdf"))


def test_only_the_score_itself_gets_an_interval(make_cell):
    values = [float(n % 7 - 4) for n in range(60)]
    cell, mean = make_cell("beam"), float(np.mean(values))
    scored(cell, "signed", mean, signed=values)
    scored(cell, "corpus_level", 0.3, corpus_level=[0.5, 0.7] * 30)
    scored(cell, "twins", 2.5, first=[2, 3] * 30, second=[3, 2] * 30)
    scored(cell, "by_chance", cell.metrics["accuracy"])
    scored(cell, "declared", 7.5, third=[7, 8] * 30, fourth=[8, 7] * 30).averages["declared"] = "third"
    [row] = build_sections([cell])[0].rows
    assert set(row.intervals) == {"accuracy", "cider", "signed", "declared"}
    assert row.intervals["signed"] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.slow
def test_holm_reaches_one_in_a_thousand_in_the_papers_grid(make_cell):
    cells = [make_cell(items=300, **settings) for settings in PAPER_GRID]
    contrasts = Findings(build_sections(cells)[0]).contrasts
    assert list(contrasts) == ["accuracy", "cider", "ttr1", "ttr2", "types"]
    assert all(min(gain.p_holm for gain in family.values()) < 0.001 for family in contrasts.values())


def test_cut_texts_are_shown_only_where_there_are_some(make_cell, tmp_path, without_figures, capsys):
    for count in (0, 3):
        cell = scored(make_cell("beam"), "truncated", count / 0.6, truncated=[n < count for n in range(60)])
        page = build_report([write_sweep(tmp_path, [cell])], tmp_path).read_text()
        print_results(tmp_path)
        main = next(tmp_path.glob("paper/*-main.tex")).read_text()
        assert ["Beam (5%)" in page, "Beam (5%)" in capsys.readouterr().out, "truncated" in main] == [
            bool(count)
        ] * 3


def test_every_file_names_the_cell_and_the_listeners_model(sweep, read_csv):
    metrics = json.loads((sweep / "5/metrics.json").read_text())
    key, label, model = metrics["cell"], metrics["label"], metrics["listener_model"]
    for file in [write_results(sweep), *sweep.glob("paper/*.csv")]:
        lines = [line for line in read_csv(file) if key in line["cell"].split()]
        assert lines and all(label in line["label"] and line["listener_model"] == model for line in lines), (
            file
        )
    for file in (sweep / "report.html", *sweep.glob("paper/coco*.tex"), *(sweep / "5").iterdir()):
        assert key in file.read_text(), file
    main = next(sweep.glob("paper/coco*-main.tex")).read_text()
    assert (
        f"% cell {key}: {label}\n" in main and model in main and model in (sweep / "report.html").read_text()
    )
