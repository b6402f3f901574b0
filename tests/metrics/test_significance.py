import itertools
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pragdiv.metrics.diversity import ttr
from pragdiv.stats import significance
from pragdiv.stats.clusters import number_clusters
from pragdiv.stats.intervals import mean_interval, share_interval, simulated_means
from pragdiv.stats.significance import Mixer, diversity_p_values, holm, mean_p_values

TRIPLES = np.arange(180) // 3


def correctness(random, trials, share=0.6):
    """The objects of an image are mostly right or wrong together."""
    image = random.random((trials, 60)).repeat(3, axis=1)
    return (np.where(random.random(image.shape) < 0.9, image, random.random(image.shape)) < share) * 1.0


def texts(random, count, exponent=1.5):
    ranks, lengths = random.zipf(exponent, (count, 12)) % 500, random.integers(8, 13, count)
    return [" ".join(f"w{rank}" for rank in row[:n]) for row, n in zip(ranks.tolist(), lengths, strict=True)]


def test_clusters_are_numbered_as_they_first_appear():
    assert number_clusters([7, "7", 7, 3]).tolist() == [0, 1, 0, 2]


def test_without_clusters_the_intervals_are_students_and_wilsons():
    values, alone = np.random.default_rng(0).gamma(2, size=2000), np.arange(2000)
    assert mean_interval(values, alone) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())
    wilson = stats.binomtest(int((values > 4).sum()), 2000).proportion_ci(method="wilson")
    assert share_interval((values > 4) * 1.0, alone) == pytest.approx(wilson, abs=3e-5)


@pytest.mark.parametrize("interval", [mean_interval, share_interval])
def test_repeats_within_an_image_and_unscored_items_add_nothing(interval):
    values = (np.random.default_rng(0).random(60) < 0.7) * 1.0
    alone = interval(values, np.arange(60))
    assert interval(values.repeat(3), TRIPLES) == pytest.approx(alone)
    assert interval(np.append(values, [np.nan] * 20), np.arange(80)) == pytest.approx(alone)
    assert interval(values, np.zeros(60, dtype=int)) is None


def test_a_perfect_score_is_still_uncertain():
    assert share_interval(np.ones(20), np.arange(20)) == pytest.approx((0.82, 1), abs=0.01)


def test_intervals_cover_95_percent_of_clustered_samples():
    intervals = [share_interval(row, TRIPLES) for row in correctness(np.random.default_rng(1), 1500)]
    assert 0.935 < np.mean([low < 0.6 < high for low, high in intervals]) < 0.97


def test_simulated_means_vary_as_images_do_and_keep_series_paired():
    values = np.random.default_rng(0).normal(size=60)
    draws = simulated_means(np.stack([values.repeat(3), values.repeat(3) + 1]), TRIPLES, 2000)
    assert draws[:, 0].std() == pytest.approx(stats.sem(values), rel=0.06)
    assert draws[:, 1] - draws[:, 0] == pytest.approx(1)


def test_null_comparisons_reject_5_percent_only_if_images_are_the_unit():
    random = np.random.default_rng(2)
    gaps = correctness(random, 3000) - correctness(random, 3000)
    assert 0.03 < np.mean(mean_p_values(gaps, TRIPLES, 999) < 0.05) < 0.06
    assert np.mean(mean_p_values(gaps, np.arange(180), 999) < 0.05) > 0.15


def test_null_comparisons_of_a_skewed_score_reject_5_percent():
    first, second = np.random.default_rng(3).gamma(0.8, size=(2, 3000, 180))
    assert 0.04 < np.mean(mean_p_values(first - second, TRIPLES, 999) < 0.05) < 0.06


def test_a_planted_difference_in_accuracy_is_found():
    random = np.random.default_rng(4)
    gaps = correctness(random, 200, share=0.9) - correctness(random, 200)
    assert np.mean(mean_p_values(gaps, TRIPLES, 999) < 0.05) > 0.95
    assert mean_p_values(np.zeros((1, 180)), TRIPLES, 99).tolist() == [1]


def test_p_values_agree_with_scipys_exact_test():
    gaps = np.random.default_rng(5).normal(0.4, size=12)
    exact = stats.permutation_test((gaps,), np.mean, permutation_type="samples").pvalue
    assert mean_p_values(gaps[None], np.arange(12), 50_000)[0] == pytest.approx(exact, abs=0.006)


@pytest.mark.parametrize("seeds", [1, 2])
def test_diversity_p_values_equal_rescoring_every_exchange(seeds, monkeypatch):
    random = np.random.default_rng(6)
    beam, clusters = ["", *texts(random, 239)], random.permutation(240) % 6
    pairs = [(texts(random, 240, 1.47), beam) for _ in range(seeds)]
    swaps = np.array(list(itertools.product([False, True], repeat=6)))
    monkeypatch.setattr(significance, "_swaps", lambda *_: [swaps[:40], swaps[40:]])

    def scores(kept, other, swapped):
        tokens = " ".join(np.where(swapped[clusters], other, kept)).split()
        return np.array([ttr(tokens, 1), ttr(tokens, 2), len(set(tokens))])

    gaps = np.abs([sum(scores(a, b, swap) - scores(b, a, swap) for a, b in pairs) for swap in swaps])
    expected = ((gaps >= gaps[0] - 1e-9).sum(axis=0) + 1) / 65
    assert list(diversity_p_values(pairs, clusters, 64).values()) == pytest.approx(expected)


@pytest.mark.slow
def test_null_comparisons_of_diversity_reject_5_percent():
    random = np.random.default_rng(7)
    found = [
        list(diversity_p_values([(texts(random, 120), texts(random, 120))], np.arange(120), 39, n).values())
        for n in range(500)
    ]
    rates = np.mean(np.array(found) <= 0.05, axis=0)
    assert ((rates > 0.025) & (rates < 0.075)).all(), rates


def test_a_planted_difference_in_diversity_is_found():
    random = np.random.default_rng(8)
    found = diversity_p_values([(texts(random, 300, 1.35), texts(random, 300))], np.arange(300), 199)
    assert list(found) == ["ttr1", "ttr2", "types"] and max(found.values()) < 0.005


@pytest.mark.parametrize("text", ["a dog", ""])
def test_text_shorter_than_a_window_has_no_ttr_test(text):
    assert diversity_p_values([([text] * 4, [text] * 4)], np.arange(4), 19) == {"types": 1}


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6))
def test_holm_is_the_closed_test_of_bonferroni(p_values):
    places = range(len(p_values))
    subsets = [subset for size in places for subset in itertools.combinations(places, size + 1)]
    closed = [
        max(min(1, len(subset) * min(p_values[n] for n in subset)) for subset in subsets if at in subset)
        for at in places
    ]
    assert holm(p_values) == pytest.approx(closed)


def test_the_bound_beyond_the_draws_keeps_the_level():
    random = np.random.default_rng(9)
    pairs = ((texts(random, 120), texts(random, 120)) for _ in range(400))
    found = [diversity_p_values([pair], np.arange(120), 9, seed) for seed, pair in enumerate(pairs)]
    p_values = np.array([list(scores.values()) for scores in found])
    assert (p_values < 0.1).any()
    assert all((np.mean(p_values <= level, axis=0) < 1.3 * level).all() for level in (0.05, 0.1))


@given(
    st.lists(
        st.tuples(*[st.lists(st.sampled_from("abcd"), max_size=4) | st.just(["a", "b"] * 10)] * 2), min_size=1
    )
)
def test_mixtures_are_scored_as_plain_texts_are_even_around_empty_ones(pairs):
    mixer = Mixer(*([" ".join(text) for text in side] for side in zip(*pairs, strict=True)))
    for draw in np.random.default_rng(0).integers(2, size=(8, len(pairs)), dtype=bool):
        with patch.object(significance, "WINDOW", 5):
            found = mixer.diversity(draw)
        tokens = [word for pair, side in zip(pairs, draw.tolist(), strict=True) for word in pair[side]]
        grams = tokens, list(itertools.pairwise(tokens))
        shares = [[len(set(seen[n : n + 5])) / 5 for n in range(0, len(seen) - 4, 5)] for seen in grams]
        expected = [*(np.mean(each) if each else np.nan for each in shares), len(set(tokens))]
        assert found == pytest.approx(expected, nan_ok=True)
