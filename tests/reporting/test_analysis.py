import numpy as np
import pytest

from benchmarks.synthetic_sweep import FRONTIER_GRID
from pragdiv.reporting.analysis.curves import build_curves, match_likelihood
from pragdiv.reporting.analysis.findings import Findings
from pragdiv.reporting.analysis.published import published_note, published_values
from pragdiv.reporting.analysis.sections import build_sections, families
from pragdiv.reporting.html.answer import answer
from pragdiv.reporting.html.warnings import warnings
from pragdiv.reporting.tables.scores import family_tables, result_tables


def findings_of(cells):
    [section] = build_sections(cells)
    return Findings(section)


def readings(estimates):
    return {share: (round(estimate.value, 6), estimate.bound) for share, estimate in estimates.items()}


def test_each_method_of_the_frontier_is_a_curve_of_its_own(make_cell):
    [section] = build_sections([make_cell(**settings) for settings in FRONTIER_GRID])
    curves = build_curves(section)
    assert {curve.title: len(curve.rows) for curve in curves} == {
        **dict.fromkeys(["ES", "ES mask=0.1", "RSA", "RSA mask=0.1", "RSA carry_belief", "Guided"], 3),
        **dict.fromkeys(["ES control", "ES sampling", "RSA sampling", "Min-p", "Typical"], 2),
        **dict.fromkeys(["Rerank samples=10", "Rerank samples=50"], 2),
        "Frontier mask=0.1": 1,
    }
    assert len({row.label for row in section.rows}) == len(FRONTIER_GRID)
    matched = match_likelihood(section.baselines[0], curves)
    assert all(at[90].interval or at[90].rough for at in map(matched.accuracy.get, curves))
    assert [curve.title for curve in matched.papers] == ["ES", "RSA"]


def test_a_swept_mask_is_one_curve_apart_from_the_plain_one(point):
    cells = [point("es", 0.4 + mask, 70, lambda_=0.3, plausibility=mask) for mask in (0, 0.01, 0.1, 0.3)]
    plain, masked = build_curves(build_sections(cells)[0])
    assert (plain.title, masked.title) == ("ES", "ES mask=…")
    assert [row.parameters["plausibility"] for row in masked.rows] == [0.3, 0.1, 0.01]


def test_guides_are_told_apart_by_name_and_only_then_by_hash(make_cell):
    def labels(*guides):
        cells = [make_cell("guided", guide=name, guide_sha256=digest * 64) for name, digest in guides]
        return {row.label for row in build_sections(cells)[0].rows}

    assert labels(("vse", "a"), ("clip", "b")) == {"Guided", "Guided guide=clip"}
    assert labels(("vse", "a"), ("vse", "b")) == {f"Guided guide_sha256={digest * 8}" for digest in "ab"}


def test_matched_accuracy_is_interpolated_from_beam_along_each_curve(point):
    findings = findings_of(
        [
            point("beam", 1.0, 50),
            point("es", 0.6, 80, lambda_=0.3),
            point("es", 0.8, 70, lambda_=0.7),
            point("rsa", 0.85, 68, alpha=1),
            point("guided", 0.92, 75, guide_weight=0.9),
        ]
    )
    matched, (es, rsa, guided) = findings.matched, findings.curves
    assert readings(matched.accuracy[es]) == {95: (55, ""), 90: (60, ""), 80: (70, ""), 70: (75, "")}
    assert readings(matched.accuracy[rsa]) == {95: (56, ""), 90: (62, ""), 80: (68, "≥"), 70: (68, "≥")}
    assert readings(matched.differences[es, rsa]) == {95: (-1, ""), 90: (-2, ""), 80: (2, "≤"), 70: (7, "≤")}
    assert readings(matched.over_papers[guided]) == {95: (9.625, ""), 90: (13, "≥")}
    headline, *rest = answer(findings)
    assert "at least 75.0% of games with Guided. Against beam that is at least +25.0 points [" in headline
    assert "Guided minus the better of ES and RSA is at least +13.0 points" in " ".join(rest)


@pytest.mark.slow
def test_matched_intervals_cover_the_true_accuracy(point):
    random, covered = np.random.default_rng(0), []
    truths = [("beam", 1.0, 50, {}), ("es", 0.85, 65, {"lambda_": 0.7}), ("es", 0.75, 80, {"lambda_": 0.3})]
    cells = [point(decoder, cider, accuracy, **settings) for decoder, cider, accuracy, settings in truths]
    for _ in range(150):
        ease, luck = random.gamma(4, 0.25, 100), random.random(100)
        for cell, (_, cider, accuracy, _) in zip(cells, truths, strict=True):
            scores = cider * ease * random.uniform(0.6, 1.4, 100)
            for item, score, chance in zip(cell.items, scores, luck, strict=True):
                item |= {"cider": score, "correct": 100 * chance < accuracy}
            cell.metrics |= {"cider": scores.mean(), "accuracy": 100 * np.mean(100 * luck < accuracy)}
        [section] = build_sections(cells)
        [at] = match_likelihood(section.baselines[0], build_curves(section)).accuracy.values()
        covered += [] if at[90].rough else [at[90].interval[0] < 60 < at[90].interval[1]]
    assert len(covered) > 140 and 0.9 < np.mean(covered) < 0.99


def test_a_steered_decoder_is_flagged_and_never_leads(point):
    steered = point("guided", 0.8, 99, guide_weight=0.9, listener_steered=True)
    findings = findings_of([point("beam", 1, 50), point("es", 0.8, 70, lambda_=0.5), steered])
    assert "in 60.0% of games with ES." in answer(findings)[0]
    [table] = [table for table in result_tables(findings) if table.name.endswith("-main")]
    assert table.lines[-1].label == "Guided w=0.9†" and "inflated" in table.note


def test_a_speaker_without_any_cider_has_no_matched_accuracy(point):
    assert findings_of([point("beam", 0, 30), point("es", 0, 35, lambda_=0.5)]).matched is None


def test_holm_corrects_within_a_score_over_the_rows(point):
    cells = [point("beam", 1, 50), point("es", 1, 56, lambda_=0.7), point("es", 1, 51, lambda_=0.9)]
    mild, strong = findings_of(cells).contrasts["accuracy"].values()
    assert (strong.difference, strong.p) == pytest.approx((6, 2 / 2**6), abs=0.005)
    assert (strong.p_holm, mild.p_holm) == (2 * strong.p, 1) and not strong.significant


def test_objects_of_one_image_are_one_observation(point):
    def p_value(task):
        cells = [point("beam", 1, 48, task=task), point("es", 1, 57, lambda_=0.5, task=task)]
        [contrast] = findings_of(cells).contrasts["accuracy"].values()
        return contrast.p

    assert p_value("captioning") == pytest.approx(2 / 2**9, abs=0.002)
    assert p_value("reg") == pytest.approx(2 / 2**3, abs=0.015)


def test_seeds_fold_and_repeats_of_one_text_count_once(make_cell):
    sampled = [make_cell("topk", k=10, temperature=1, seed=seed) for seed in (0, 1, 2, 2)]
    [section] = build_sections([*sampled, make_cell("beam", seed=0), make_cell("beam", seed=1)])
    beam, topk = section.rows
    values = [cell.metrics["cider"] for cell in sampled[:3]]
    assert (topk.mean("cider"), topk.spread("cider")) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1))
    )
    assert len(beam.results) == 1 and beam.spread("cider") is None


def test_training_seeds_fold_and_pair_with_their_own_beam(point):
    def trained(seed, decoder, accuracy, **settings):
        return point(decoder, 1, accuracy, training_seed=seed, checkpoint_sha256=str(seed), **settings)

    cells = [trained(0, "beam", 40), trained(1, "beam", 60), trained(1, "es", 65, lambda_=0.5)]
    findings = findings_of(cells)
    assert findings.section.rows[0].mean("accuracy") == 50
    assert [gain.difference for gain in findings.contrasts["accuracy"].values()] == [5]
    assert "every training seed" in warnings(findings.section)[0]


@pytest.mark.parametrize(
    "other",
    [
        {"sentinel_reset": True},
        {"checkpoint_sha256": "9" * 64},
        {"listener_sha256": "9" * 64},
        {"precision": "bf16"},
        {"tokeniser": "ptb"},
        {"prompt": "Describe it."},
        {"speaker_settings_sha256": "9" * 64},
        {"count_restval": False},
        {"distractors": 4},
        {"items": 50},
    ],
    ids=str,
)
def test_cells_that_cannot_be_compared_are_kept_apart(make_cell, other):
    first, second = build_sections([make_cell("beam"), make_cell("beam", **other)])
    assert first.title != second.title and first.slug != second.slug


def test_rows_without_a_speaker_join_every_speakers_section(make_cell):
    cells = [make_cell("beam", backbone=name) for name in "ab"] + [make_cell("human", speaker=None)]
    assert [[row.label for row in section.rows] for section in build_sections(cells)] == [
        ["Beam", "Human"]
    ] * 2


def test_published_figures_stand_only_beside_the_papers_decoders(make_cell):
    cells = [make_cell("es", lambda_=0.3, plausibility=mask) for mask in (0, 0.1)]
    [section] = build_sections(cells)
    assert [published_values(section, row, "cider") for row in section.rows] == [["0.371"], []]
    for reason in ("Not comparable", "60 items", "resnet50", "5,071 training items", "listener"):
        assert reason in published_note(section)


def test_reg_splits_stand_side_by_side_with_their_published_figures(make_cell):
    reg = {"task": "reg", "dataset": "refcoco+", "distractors": "all", "distractor_source": "referred"}
    [family] = families(
        build_sections([make_cell("human", split=name, **reg) for name in ("testA", "testB")])
    )
    table = family_tables(family, "refcoco")[0]
    assert [title for title, _ in table.groups] == ["refcoco+ testA", "refcoco+ testB"]
    assert [value.published for value in table.values] == ["72.6", "57.9"]


@pytest.mark.external
def test_the_shipped_published_figures_are_the_reference_ones(reference_data):
    from importlib.resources import files

    shipped = files("pragdiv.reporting").joinpath("assets/published.csv").read_text()
    assert shipped == (reference_data / "published" / "tables.csv").read_text()
