"""Reports of repeated games, checked with SciPy's tests on each dialogue's means."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.synthetic_sweep import write_sweep
from pragdiv.metrics.dialogue import divergences
from pragdiv.reporting.analysis.sections import build_sections
from pragdiv.reporting.figures import dialogues as figures
from pragdiv.reporting.results import Results

pytestmark = pytest.mark.usefixtures("without_figures")


def by_dialogue(cell, column, repetition=None):
    items = pd.DataFrame(cell.items)
    items = items[items.by_repetition == repetition] if repetition else items
    return items.astype({column: float}).groupby("dialogue")[column].mean()


@pytest.mark.parametrize(
    ("score", "column", "factor", "first"),
    [("length", "length", 1, "1"), ("accuracy", "correct", 100, "1"), ("reused", "reused", 1, "2")],
)
def test_first_against_last_is_the_paired_test_of_dialogues(
    dialogue_cell, tmp_path, score, column, factor, first
):
    cell = dialogue_cell("beam")
    [found] = Results(write_sweep(tmp_path, [cell])).repetitions.query(f"score == '{score}'").itertuples()
    before, after = (factor * by_dialogue(cell, column, repetition) for repetition in (first, "4"))
    test = stats.ttest_rel(after, before)
    assert (found.first_repetition, found.last_repetition, found.dialogues) == (int(first), 4, 10)
    expected = [before.mean(), after.mean(), *test.confidence_interval(), test.pvalue]
    assert [found.first, found.last, found.low, found.high, found.p] == pytest.approx(expected)


def test_a_repetition_that_few_dialogues_reach_is_not_the_last(dialogue_cell, tmp_path):
    cell = dialogue_cell("beam")
    for item in cell.items:
        item["by_repetition"] = (
            "5" if item["turn"] == 12 and item["dialogue"] < "d3" else item["by_repetition"]
        )
    assert set(Results(write_sweep(tmp_path, [cell])).repetitions.last_repetition) == {4}


def test_peoples_curve_weighs_each_matcher_and_stands_beside_the_models(dialogue_cell, tmp_path, monkeypatch):
    human, drawn = dialogue_cell("human"), {}
    monkeypatch.setattr(
        figures, "_figure", lambda _, name, score, lines, span=None: drawn.update({score: lines})
    )
    results = Results(write_sweep(tmp_path, [human, dialogue_cell("beam")]))
    assert results._report.chapters[0].dialogue_pictures
    assert {score: set(lines) for score, lines in drawn.items()} == {
        **{score: {"Beam", "People"} for score in ("length", "reused")},
        **{
            score: {"Beam", "Model on human text", "People"}
            for score in ("accuracy", "accuracy_without_memory")
        },
    }
    answers = [(i["by_repetition"], right) for i in human.items for _, right in i["people_accuracy_trials"]]
    expected = 100 * pd.DataFrame(answers).groupby(0)[1].mean()
    assert [y for _, y, _ in drawn["accuracy"]["People"][0]] == pytest.approx(list(expected))
    assert not results._report.chapters[0].people_tables  # they are no study's participants


def test_histories_are_sections_whose_rows_are_tested_against_each_other(dialogue_cell, tmp_path):
    cells = {(d, h): dialogue_cell(d, h) for d in ("beam", "convention") for h in ("given", "none", "own")}
    results = Results(write_sweep(tmp_path, list(cells.values())))
    assert [section.title.rpartition(", ")[2] for section in results.sections] == [
        f"history {history}" for history in ("given", "none", "own")
    ]
    usual = results.compare(score="accuracy")
    assert list(usual.against) == ["Beam", "Beam history=none", "Beam history=own"]
    tests = results.compare("history=none", "accuracy").set_index("label")
    ours, theirs = (100 * by_dialogue(cells["convention", history], "correct") for history in ("own", "none"))
    found = tests.loc["Convention history=own"]
    assert found.against == "Convention history=none" and len(tests) == 4
    expected = [(ours - theirs).mean(), *stats.ttest_rel(ours, theirs).confidence_interval()]
    assert list(found[["difference", "low", "high"]]) == pytest.approx(expected)
    table = results.latex("by-history-tests")
    assert "Convention history=given & history=none" in table and "clustered by dialogue." in table


def test_speakers_are_named_by_their_rewards_and_need_one_judge(make_cell, tmp_path):
    def speaker(run, digest, **settings):
        cell = make_cell("beam", checkpoint=f"{run}/adaptive.ckpt", checkpoint_sha256=digest * 64, **settings)
        if run != "plain":
            cell.metrics["tuned_on"] = cell.identity.speaker["tuned_on"] = run.partition("-")[0]
        return cell

    cells = [speaker("cider-1", "a"), speaker("cider-2", "b"), speaker("plain", "c")]
    results = Results(write_sweep(tmp_path / "one", cells))
    titles = [section.title.partition("distractors, ")[2] for section in results.sections]
    assert titles == ["tuned_on cider, run cider-1", "tuned_on cider, run cider-2", "tuned_on none"]
    assert r"Beam tuned\_on=cider run=cider-2 & tuned\_on=none & +0.0" in results.latex("by-speaker-tests")
    cells[:2] = [speaker("cider", "a", listener_sha256="9" * 64)]
    results = Results(write_sweep(tmp_path / "two", cells))
    assert "Accuracy is left out" in results.latex("by-speaker-tests")
    assert "accuracy" not in set(results.compare("checkpoint=plain").score)
    cells[0] = speaker("cider", "a")
    for cell, tokeniser in zip(cells, ("ptb", "nltk"), strict=True):
        cell.identity.metrics["overlap"] = {"tokeniser": tokeniser}
    results = Results(write_sweep(tmp_path / "three", cells))
    assert "their settings differ" in results.latex("by-speaker-tests")
    tested = set(results.compare("checkpoint=plain").score)
    assert "accuracy" in tested and "cider" not in tested


def test_the_interval_of_divergence_is_as_wide_as_a_jackknife_over_dialogues_says(dialogue_cell):
    cell, random = dialogue_cell("beam"), np.random.default_rng(0)
    items = pd.DataFrame(cell.items)
    usual = {name: random.random() for name in items.dialogue}  # how often a pair takes the common name
    items["words"] = [["dog"] if random.random() < usual[name] else [name] for name in items.dialogue]

    def divergence(kept):
        alike = (same for _, same in kept.groupby(["image_id", "by_repetition"]))
        found = [pd.Series(divergences(list(same.words), list(same.dialogue)), same.index) for same in alike]
        return pd.concat(found).sort_index()

    for item, value in zip(cell.items, divergence(items), strict=True):
        item["divergence"] = value
    cell.metrics["divergence"] = divergence(items).mean()
    cell.scores.append("divergence")
    low, _ = build_sections([cell])[0].rows[0].intervals["divergence"]
    without = [divergence(items[items.dialogue != name]).mean() for name in usual]
    error = 3 * np.std(without) * 8 / 9  # the jackknife's, without its factor (n - 1) / (n - 2) for pairs
    assert cell.metrics["divergence"] - low == pytest.approx(stats.t.ppf(0.975, 9) * error)


def test_a_change_that_is_the_same_in_every_dialogue_gets_a_sign_test(dialogue_cell, tmp_path):
    cell = dialogue_cell("beam")
    for item in cell.items:
        item["length"] = 9 - int(item["by_repetition"])
    cell.metrics["length"] = 6.5
    [found] = Results(write_sweep(tmp_path, [cell])).repetitions.query("score == 'length'").itertuples()
    assert (found.difference, found.p) == pytest.approx((-3, stats.binomtest(10, 10).pvalue))
