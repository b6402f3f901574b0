"""The report where the targets are attribute lists."""

import numpy as np
import pytest
from sacrebleu.metrics import BLEU

from benchmarks.synthetic_sweep import write_sweep
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.groups import groupings
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.html.answer import answer
from pragdiv.reporting.html.page import description
from pragdiv.reporting.report import build_report


def scores_of(items):
    length, reference, *grams = np.sum([item["sacrebleu_counts"] for item in items], axis=0).tolist()
    errors, slots = (sum(item[key] for item in items) for key in ("slot_errors", "slots"))
    return np.array([BLEU.compute_bleu(grams[:4], grams[4:], length, reference).score, 100 * errors / slots])


def test_corpus_scores_have_the_intervals_of_a_paired_bootstrap(text_cell):
    cells = [text_cell("beam", 40), text_cell("rsa", 25, luck=1, alpha=1)]
    findings = Findings(*build_sections(cells))
    beam, rsa = findings.section.rows
    draws = np.random.default_rng(0).integers(100, size=(1500, 100))
    first, second = (np.array([scores_of([c.items[n] for n in draw]) for draw in draws]) for c in cells)
    for column, score in enumerate(["sacrebleu", "slot_error"]):
        gain = findings.contrasts[score][rsa]
        assert gain.difference == pytest.approx(cells[1].metrics[score] - cells[0].metrics[score])
        for ends, values in ((beam.intervals[score], first), (gain.interval, second - first)):
            low, high = np.quantile(values[:, column], [0.025, 0.975])
            assert ends == pytest.approx((low, high), abs=(high - low) / 10)


def test_a_slot_error_of_zero_is_still_uncertain_and_one_past_100_is_not_cut(text_cell):
    perfect, wild = text_cell("beam", 0), text_cell("rsa", 90, alpha=1)
    for item in wild.items:
        item["slot_errors"] *= 3
    wild.metrics["slot_error"] *= 3
    beam, rsa = build_sections([perfect, wild])[0].rows
    assert beam.intervals["slot_error"] == pytest.approx((0, 3.8), abs=0.1)
    assert 100 < rsa.intervals["slot_error"][0] < rsa.mean("slot_error") < rsa.intervals["slot_error"][1]


def test_a_group_has_the_corpus_scores_of_its_own_items(text_cell):
    cell = text_cell("beam", 40)
    [grouping] = groupings(*build_sections([cell]))
    for size, part in grouping.parts.items():
        expected = scores_of([item for item in cell.items if item["by_size"] == size])
        assert [part.rows[0].mean(s) for s in ("sacrebleu", "slot_error")] == pytest.approx(expected)
        assert {"sacrebleu", "slot_error"} <= part.rows[0].intervals.keys()


def test_the_cost_is_in_sacrebleu_and_truth_is_about_slots(text_cell, tmp_path, read_csv):
    cells = [text_cell("beam", 5), text_cell("es", 35, lambda_=0.5)]
    page = build_report([write_sweep(tmp_path, cells)], tmp_path).read_text()
    assert "At 90% of beam&#39;s SacreBLEU" in page and "a text have no wrong, missing, added" in page
    assert "absent" not in page.split('id="data"')[0] and "clustered by input" in page
    main = next(tmp_path.glob("paper/*-main.tex")).read_text()
    assert "Accuracy, no slot error & Slot error & SacreBLEU" in main
    assert list(tmp_path.glob("paper/*-slot_error-sacrebleu.pdf"))
    line = next(line for line in read_csv(tmp_path / "paper/matched-sacrebleu.csv") if line["share"] == "90")
    (high, literal), (low, es) = ((cell.metrics["sacrebleu"], cell.metrics["accuracy"]) for cell in cells)
    assert float(line["sacrebleu"]) == pytest.approx(0.9 * high)
    assert float(line["accuracy"]) == pytest.approx(np.interp(0.9 * high, [low, high], [es, literal]))


def test_without_a_listener_the_lowest_slot_error_leads(text_cell):
    cells = [text_cell(name, wrong, listens=False) for name, wrong in (("beam", 30), ("reconstruct", 2))]
    headline, baseline, *_ = answer(Findings(*build_sections(cells)))
    assert "lowest slot error is Reconstruct, at 1.00%. Against beam that is -14.04 points [" in headline
    assert "with SacreBLEU +" in headline and baseline.startswith("Beam search has 15.04% slot error and")


def test_without_a_beam_search_the_answer_gives_each_files_scores(text_cell):
    cell = text_cell("predictions", 2, listens=False, predictions="tgen.tsv")
    assert answer(Findings(*build_sections([cell])))[0].startswith(
        "tgen.tsv has 1.00% slot error and SacreBLEU"
    )


@pytest.mark.parametrize(
    ("text", "span", "places"),
    [
        ("a pub, a  pub", [10, 13], [3]),
        ("😀 pub. No", [2, 5], [1]),
        ("**Sure:** a pub", [2, 5], [2]),
        ("inn", None, []),
    ],
)
def test_a_fault_finds_its_words_in_the_text_as_shown(text, span, places):
    [fault] = description(text, None, None, faults=[{"said": "pub", "span": span}])["slots"]
    assert fault["words"] == places
