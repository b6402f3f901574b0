"""What the report claims, and what it holds back."""

from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from benchmarks.synthetic_sweep import write_sweep
from pragdiv.reporting.analysis.findings import Contrast, Findings
from pragdiv.reporting.analysis.groups import groupings
from pragdiv.reporting.analysis.people import trial_scores
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.html.answer import answer
from pragdiv.reporting.html.methods import methods_paragraph
from pragdiv.reporting.html.standings import standings
from pragdiv.reporting.html.terms import terms
from pragdiv.reporting.html.warnings import stored_warnings, unknown_flags
from pragdiv.reporting.report import build_report
from pragdiv.reporting.summary import print_cell
from pragdiv.reporting.tables.listeners import listener_tables
from pragdiv.reporting.tables.people import people_records
from pragdiv.reporting.tables.scores import result_tables
from pragdiv.reporting.tables.table import contrast_value


def findings_of(*cells):
    [section] = build_sections(cells)
    return Findings(section)


def scored(cell, score, values):
    for item, value in zip(cell.items, values, strict=True):
        item[score] = value
    cell.metrics[score] = fmean(values) * (100 if isinstance(values[0], bool) else 1)
    cell.scores.append(score)
    return cell


def first(count):
    return [n < count for n in range(100)]


def table_of(findings, name):
    return next(table for table in result_tables(findings) if table.name.endswith(f"-{name}"))


def test_no_interval_leaves_the_range_of_its_score(make_cell):
    cell = make_cell("beam", 100)
    ranges = {"people_accuracy": 100, "rouge_l": 1, "mentions": np.inf, "users_share": 1, "users_grade": 100}
    for score, top in {
        "people_accuracy": 100.0,
        "rouge_l": 1.0,
        "users_share": 1.0,
        "users_grade": 100.0,
    }.items():
        scored(cell, score, [top / 2] + [top] * 99)
    scored(cell, "mentions", [3] + [0] * 99)
    [row] = findings_of(cell).section.rows
    for score, top in ranges.items():
        assert 0 <= row.intervals[score][0] < row.mean(score) < row.intervals[score][1] <= top, score


def test_a_dialogue_is_one_observation_in_intervals_tests_and_groups(point):
    cells = [point("beam", 1, 50), point("es", 1, 80, lambda_=0.5)]
    cells[1].metrics |= {"cluster": "pair", "by": "parity"}
    for n, item in enumerate(cells[1].items):
        item |= {"cluster": f"pair {n // 10}", "by_parity": str(n % 2)}
    findings = findings_of(*cells)
    [gain] = findings.contrasts["accuracy"].values()
    by_pair = stats.ttest_1samp([100] * 3 + [0] * 7, 0)
    assert gain.interval == pytest.approx(by_pair.confidence_interval())
    assert gain.p == pytest.approx(2 / 2**3, abs=0.015)
    [grouping] = groupings(findings.section)
    half, whole = (
        section.rows[0].intervals["accuracy"] for section in (grouping.parts["0"], findings.section)
    )
    assert half == pytest.approx(whole)
    assert "clustered by pair and by image" in table_of(findings, "main").note


def test_a_reading_across_a_wide_gap_is_marked_and_never_leads(point, tmp_path, without_figures, read_csv):
    cells = [point("beam", 1, 50), point("es", 0.59, 99, lambda_=0.5), point("rsa", 0.85, 56, alpha=1)]
    findings = findings_of(*cells)
    es, rsa, _ = (line.values[1] for line in table_of(findings, "matched-cider").lines)
    assert (es.text, es.detail, rsa.text) == ("~ 62.0", "", "54.0") and rsa.detail
    sentences = answer(findings)
    assert "54.0% of games with RSA" in sentences[0] and "62.0" not in " ".join(sentences)
    assert "for ES (between Beam at 100% of the CIDEr and ES λ=0.5 at 59%" in " ".join(sentences)
    assert [standing.label for standing in standings(findings)] == ["RSA", "Beam", "ES"]
    build_report([write_sweep(tmp_path, cells)], tmp_path)
    lines = [line for line in read_csv(tmp_path / "paper/matched-cider.csv") if line["share"] == "90"]
    marks = {
        line["curve"]: (line["mostly_interpolated"], bool(line["low"])) for line in lines if not line["minus"]
    }
    assert marks == {"ES": ("True", False), "RSA": ("False", True)}


def test_without_a_setting_near_the_cost_the_answer_is_a_setting_that_was_run(point):
    headline = answer(findings_of(point("beam", 1, 50), point("es", 0.59, 99, lambda_=0.5)))[0]
    assert "ES λ=0.5, with which the listener finds the target in 99.0%" in headline


@pytest.mark.parametrize(("true", "verdict"), [(70, "survives"), (41, "does not survive")])
def test_the_answer_puts_its_winner_to_the_test_of_truth_at_its_cost(point, true, verdict):
    beam = scored(point("beam", 1, 50), "true_accuracy", first(40))
    es = scored(point("es", 0.8, 80, lambda_=0.7), "true_accuracy", first(true))
    costly = scored(point("rsa", 0.3, 95, alpha=5), "true_accuracy", first(10))
    headline, truth, *_ = answer(findings_of(beam, es, costly))
    assert "65.0% of games with ES. Against beam that is +15.0 points [" in headline
    assert "λ" not in headline  # that setting's own accuracy is 80
    assert truth.startswith(f"That gain {verdict} the test of truth, which asks that a text name no absent")
    assert f"ES at that cost scores {(40 + true) / 2:.1f}% against beam's 40.0%" in truth


def test_without_a_test_of_truth_the_answer_says_so(point):
    assert (
        "unknown whether" in answer(findings_of(point("beam", 1, 50), point("es", 0.8, 80, lambda_=0.7)))[1]
    )


def test_the_judges_of_text_stand_beside_peoples_row(point):
    cells = [point("beam", 1, 50), point("es", 0.8, 80, lambda_=0.7), point("human", 0.9, 90)]
    for cell, count in zip(cells, (20, 40, 8), strict=True):
        scored(scored(cell, "contradicted", first(count)), "surprisal", [3.0, 5.0] * 50)
    findings = findings_of(*cells)
    table = table_of(findings, "main")
    human = dict(zip(table.columns, table.lines[-1].values, strict=True))
    assert (human["% contradicted"].text, human["Surprisal"].text) == (
        "8.0",
        "4.00",
    ) and "even people's texts" in table.note
    [sentence] = [sentence for sentence in answer(findings) if "contradict" in sentence]
    assert "30.0% of its texts, against beam's 20.0%" in sentence and "people's texts get 8.0%" in sentence


def test_stored_warnings_and_unknown_flags_are_shown(make_cell, tmp_path, without_figures):
    cells = [make_cell("beam"), make_cell("es", lambda_=0.5, speaker_saw_split=None), make_cell("human")]
    for cell in cells:
        cell.warnings.append("Everywhere.")
    cells[1].warnings.append("Only <b>here</b>.")
    [section] = build_sections(cells)
    assert stored_warnings(section) == [("all rows", "Everywhere."), ("ES λ=0.5", "Only <b>here</b>.")]
    [unknown] = unknown_flags(section)
    assert "not known whether the speaker was trained" in unknown and unknown.endswith("(ES λ=0.5).")
    page = build_report([write_sweep(tmp_path, cells)], tmp_path).read_text()
    assert "Only &lt;b&gt;here" in page and unknown in page


def test_a_further_listener_that_guided_is_marked_and_is_no_witness(point, capsys):
    cells = [point("beam", 1, 50), point("guided", 0.85, 70, guide_weight=0.9)]
    for cell, count in zip(cells, (50, 99), strict=True):
        cell.metrics |= {"listeners": "siglip+vse", "listener_steered_vse": count == 99}
        scored(cell, "accuracy_siglip", [item["correct"] for item in cell.items])
        scored(cell, "accuracy_vse", first(count))
    findings = findings_of(*cells)
    assert [value.text for value in listener_tables(findings)[0].lines[1].values[:2]] == ["70.0", "99.0†"]
    assert "+49.0 under vse† (inflated)" in " ".join(answer(findings))
    assert "holds under all" not in " ".join(answer(findings))
    assert "vse took part in writing" in methods_paragraph(findings.section)
    print_cell(cells[1])
    assert "99.0†" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("p", "shown", "bold"), [(0.0499, "0.0499", True), (0.049999, "0.0499", True), (0.05, "0.050", False)]
)
def test_rounding_never_takes_a_p_value_across_the_level(p, shown, bold):
    value = contrast_value("accuracy", Contrast(1, None, p, None, p))
    assert (value.detail, value.strong) == (f"p = {shown}", bold)


def test_people_csv_has_the_models_accuracy_on_the_same_trials(point):
    cell = point("beam", 1, 50, listener="vse")
    for n, item in enumerate(cell.items):
        item["accuracy_people_trials"] = [(f"p{n % 4}", n % 2 == 0)] if 40 <= n < 80 else None
    cell.metrics["accuracy_people"] = 50
    cell.scores.append("accuracy_people")
    [section] = build_sections([cell])
    [record] = people_records(*trial_scores(section))
    assert (record["mean"], record["trials"], record["accuracy_vse"]) == (50, 40, 25)
    assert "4 participants gave 40 answers about 40 of the items" in methods_paragraph(section)


def test_the_page_explains_the_terms_that_it_uses(make_cell):
    cells = [make_cell("greedy"), make_cell("topk", k=5), make_cell("nucleus", p=0.9)]
    [section] = build_sections([scored(cell, "mentions", [1, 2] * 30) for cell in cells])
    assert {"Mentions", "Types", "Greedy", "Top-k", "Nucleus"} <= terms(section).keys()
    assert "Min-p" not in terms(section)
