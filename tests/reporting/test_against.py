"""`against=`, and the comparison of groups, checked with SciPy's tests."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks.synthetic_sweep import BEAM, write_sweep
from pragdiv.commands.tools import main
from pragdiv.errors import UserError
from pragdiv.reporting import names
from pragdiv.reporting.results import Results
from pragdiv.stats.intervals import group_difference
from pragdiv.storage.migrations import identified

pytestmark = pytest.mark.usefixtures("without_figures")


def column(cell, name, factor=1):
    return factor * np.array([item[name] for item in cell.items], dtype=float)


def scored(cell, score, values, name=None, **settings):
    for item, value in zip(cell.items, values, strict=True):
        item[name or score] = value
    factor = 100 if isinstance(values[0], bool) else 1
    cell.metrics |= {score: factor * float(np.mean(values))} | settings
    cell.scores.append(score)
    cell.averages[score] = name or score
    return cell


def paired(ours, theirs):
    return [np.mean(ours - theirs), *stats.ttest_rel(ours, theirs).confidence_interval()]


@pytest.fixture
def cells(make_cell):
    found = {f"rsa{alpha}": make_cell("rsa", alpha=alpha, **BEAM) for alpha in (1, 5)}
    found["masked"] = make_cell("rsa", alpha=5, **BEAM | {"plausibility": 0.1})
    found["mine"] = make_cell("mine", lambda_=0.5, **BEAM)
    return found | {"beam": make_cell("beam", **BEAM), "human": make_cell("human")}


def test_a_row_a_decoder_or_a_setting_is_the_baseline(cells, tmp_path):
    results = Results(write_sweep(tmp_path, list(cells.values())))
    assert set(results.compare().against) == set(results.compare("beam").against) == {"Beam"}
    for name in ("RSA α=5", "rsa alpha=5.0", "decoder=rsa α=5", cells["rsa5"].metrics["cell"]):
        tests = results.compare(name, "accuracy").set_index("label")
        assert set(tests.against) == {"RSA α=5"} and len(tests) == 5
    expected = paired(*(column(cells[name], "correct", 100) for name in ("mine", "rsa5")))
    assert list(tests.loc["mine λ=0.5", ["difference", "low", "high"]]) == pytest.approx(expected)
    every = results.compare("RSA", "cider")
    assert set(every.label) == {"mine λ=0.5", "Beam"} and len(every) == 6
    assert every.p_holm.min() == pytest.approx(6 * every.p.min())
    twins = results.compare("mask=0", "accuracy")
    assert twins[["label", "against"]].to_numpy().tolist() == [["RSA α=5 mask=0.1", "RSA α=5"]]
    assert r"RSA \ensuremath{\alpha}=1" in results.latex("tests", against="rsa")
    with pytest.raises(UserError, match=r"against=rsa alpha=2 names no row.*RSA α=1;.*siglip"):
        results.compare("rsa alpha=2")


def test_the_command_takes_it_and_a_rebuild_keeps_the_sweeps(cells, tmp_path, read_csv):
    for cell in cells.values():
        cell.config["against"] = "mine"
    folder = write_sweep(tmp_path, list(cells.values()))
    for arguments, label in [
        ([], "mine λ=0.5"),
        (["against=human"], "Human"),
        (["--against", "beam"], "Beam"),
    ]:
        main(["report", str(folder), *arguments])
        assert {line["against"] for line in read_csv(folder / "paper/tests.csv")} == {label}
    (folder / "3/metrics.json").unlink()
    assert "mine has no results here" in Results(folder).report.read_text()


def test_listeners_are_compared_on_the_same_texts(make_cell, tmp_path):
    random, cells = np.random.default_rng(0), [make_cell("beam"), make_cell("rsa", alpha=5)]
    for cell in cells:
        scored(cell, "accuracy_siglip", [item["correct"] for item in cell.items], "correct_siglip")
        scored(
            cell, "accuracy_vse", (random.random(60) < 0.4).tolist(), "correct_vse", listeners="siglip+vse"
        )
    tests = Results(write_sweep(tmp_path / "a", cells)).compare("vse")
    assert list(tests.against) == ["Beam listener=vse", "RSA α=5 listener=vse"]
    expected = paired(*(column(cells[1], f"correct_{name}", 100) for name in ("siglip", "vse")))
    assert list(tests.loc[1, ["difference", "low", "high"]]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("other", "against"),
    [
        ({"listener": "vse", "listener_sha256": "9" * 64}, "vse"),
        ({"checkpoint": "runs/tuned/speaker.ckpt", "checkpoint_sha256": "9" * 64}, "checkpoint=tuned"),
    ],
)
def test_each_row_meets_its_twin_in_another_section(make_cell, tmp_path, other, against):
    ours = [make_cell("beam"), make_cell("rsa", alpha=5)]
    theirs = [make_cell("beam", **other), make_cell("rsa", alpha=5, **other)]
    for item in theirs[1].items[:30]:
        item["correct"] = False
    theirs[1].metrics["accuracy"] = column(theirs[1], "correct", 100).mean()
    tests = Results(write_sweep(tmp_path, ours + theirs)).compare(against, "accuracy")
    assert list(tests.against_cell) == [cell.metrics["cell"] for cell in theirs]
    assert list(tests.difference) == pytest.approx(
        [0, ours[1].metrics["accuracy"] - theirs[1].metrics["accuracy"]]
    )
    assert tests.against[1].startswith("RSA α=5 ")


def test_without_a_beam_search_greedy_is_the_baseline(make_cell, tmp_path):
    cells = [make_cell("greedy"), make_cell("rerank", guide_weight=0.9)]
    assert set(Results(write_sweep(tmp_path, cells)).compare().against) == {"Greedy"}


@pytest.mark.parametrize("seed", range(5))
def test_a_difference_of_groups_is_welchs_or_the_paired_one(seed):
    random = np.random.default_rng(seed)
    values, first = random.normal(size=40) * random.integers(1, 4, 40), np.arange(40) < 12
    found = group_difference(values, np.arange(40), first, ~first)
    welch = stats.ttest_ind(values[first], values[~first], equal_var=False)
    assert found.mean / found.variance**0.5 == pytest.approx(welch.statistic) and found.p >= welch.pvalue
    half = np.arange(40) < 20
    found = group_difference(values, np.arange(40) % 20, half, ~half)
    assert found.p == pytest.approx(stats.ttest_rel(values[half], values[~half]).pvalue)
    assert group_difference(values, np.arange(40) // 12, first, ~first) is None


def test_groups_are_compared_in_scores_and_in_gains(cells, tmp_path):
    cells = [identified(replace(cells[name], identity=None)) for name in ("mine", "rsa5", "beam")]
    for cell in cells:
        cell.metrics["by"] = "condition"
        for item in cell.items:
            item["by_condition"] = ("far", "split", "close")[item["id"] % 3]
    results = Results(write_sweep(tmp_path, cells), against="rsa")
    mine, rsa = (column(cell, "correct", 100) for cell in cells[:2])
    tests = results.group_tests.query("label == 'mine λ=0.5' and score == 'accuracy' and minus == 'far'")
    found = tests[tests.group == "close"].fillna("").set_index("gain_over").difference.to_dict()
    gain = mine - rsa
    assert found == pytest.approx(
        {"": mine[2::3].mean() - mine[::3].mean(), "RSA α=5": gain[2::3].mean() - gain[::3].mean()}
    )
    [within] = results.groups.query(
        "label == 'mine λ=0.5' and score == 'accuracy' and group == 'far'"
    ).itertuples()
    assert (within.against, within.difference) == ("RSA α=5", pytest.approx(gain[::3].mean()))
    assert "close" in results.latex("by-condition-between") and "RSA" in results.latex("by-condition-tests")


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([0.123456, 0.5], ["0.123", "0.500"]),
        ([45.678, 3.0], ["45.7", "3.0"]),
        ([0.00012345, 0.00002], ["0.000123", "0.000020"]),
        ([0.99912, 0.99941], ["0.9991", "0.9994"]),
        ([12345.678, 7.0], ["12346", "7"]),
        ([3, 40], ["3", "40"]),
        ([-2.3456, 1e-17], ["-2.35", "0.00"]),
        ([1.234e-9], ["1.23e-09"]),
    ],
)
def test_a_users_score_has_one_rounding_in_its_column(values, texts):
    assert [
        names.score_text("mine", value, places=names.decimals("mine", values)) for value in values
    ] == texts


def test_a_small_group_that_wins_every_game_by_luck_is_no_finding():
    values, clusters = 100.0 * (np.arange(600) % 5 > 0), np.arange(600)
    for size, is_real in ((6, False), (12, False), (100, True)):
        first = clusters < size
        values[first] = 100
        found = group_difference(values, clusters, first, ~first)
        table = [[np.sum(values[side] == value) for value in (0, 100)] for side in (first, ~first)]
        assert (found.p < 0.05) == (stats.fisher_exact(table).pvalue < 0.05) == is_real


@pytest.mark.parametrize("score", ["slot_error", "sacrebleu"])
def test_groups_differ_in_a_corpus_score_as_their_own_scores_do(text_cell, tmp_path, score):
    cells = [text_cell("beam", 40), text_cell("rsa", 11, luck=1, alpha=5)]
    for cell in cells:
        for number, item in enumerate(cell.items):
            item["by_size"] = "long" if number % 4 == 3 or number % 3 == 2 else "short"
    results = Results(write_sweep(tmp_path, cells))
    means = results.groups.query("score == @score").pivot(index="label", columns="group", values="mean")
    beam, rsa = means["short"] - means["long"]
    assert list(results.group_tests.query("score == @score").difference) == pytest.approx(
        [beam, rsa, rsa - beam]
    )


def test_gains_between_groups_need_one_judge(make_cell, tmp_path):
    other = {"checkpoint": "runs/tuned/speaker.ckpt", "checkpoint_sha256": "9" * 64}
    cells = [make_cell("beam"), make_cell("beam", **other, listener_sha256="8" * 64)]
    for cell in cells:
        cell.metrics["by"] = "parity"
        for item in cell.items:
            item["by_parity"] = str(item["id"] % 2)
    results = Results(write_sweep(tmp_path, cells), against="checkpoint=tuned")
    gains = set(results.group_tests.dropna(subset="gain_over").score)
    assert "cider" in gains and "accuracy" not in gains
    assert results.items.groupby(["label", "checkpoint"], dropna=False).size().tolist() == [60, 60]


def test_sets_of_texts_are_tested_only_against_sets_of_their_size(make_cell, tmp_path):
    def several(decoder, sizes, **settings):
        cell = make_cell(decoder, outputs=max(sizes), **settings)
        for said, size in zip(cell.predictions, sizes, strict=True):
            said["texts"] = [said["text"]] * size
        return scored(cell, "div1", [1 / size + 0.1 * (decoder == "rsa") for size in sizes])

    cells = [make_cell("beam"), several("beam", [5] * 60), several("rsa", [5, 5, 2] * 20, alpha=5)]
    results = Results(write_sweep(tmp_path, [*cells, several("topk", [3] * 60, k=5)]))
    [test] = results.compare(score="div1").itertuples()
    assert (test.against_cell, test.difference) == (cells[1].metrics["cell"], pytest.approx(0.1))


def test_a_baseline_keeps_its_hyphen_and_an_object_is_refused_with_the_labels(make_cell, tmp_path):
    results = Results(write_sweep(tmp_path, [make_cell("beam"), make_cell("topk", k=5)]))
    assert "& Top-k k=5 &" in results.latex("tests", against="topk")
    with pytest.raises(UserError, match="The rows are: Beam; Top-k"):
        results.compare(against=[1])
    ids = [game["id"] for game in results.sections[0].results[0].cell.gallery]
    shown = re.findall(r"Game (\d+)", results.latex("examples"))
    assert len(shown) == 4 and shown != list(map(str, ids[:4]))
