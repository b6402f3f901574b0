"""Intervals and tests where items share a picture, a dialogue, or both. All data here is simulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from pragdiv.stats.clusters import cluster_by
from pragdiv.stats.intervals import mean_interval, share_interval, simulated_means
from pragdiv.stats.significance import diversity_p_values, mean_p_values

# 30 pairs each play 4 of 40 pictures three times.
PAIRS = np.arange(30).repeat(12)
PICTURES = np.concatenate([np.tile(np.random.default_rng(n).permutation(40)[:4], 3) for n in range(30)])
CROSSED = cluster_by(PICTURES.tolist(), PAIRS.tolist())


def effects(random, studies):
    """Standard normal scores, of which the pair, the picture and the trial each explain a third."""
    pair, picture, trial = random.normal(size=(3, studies, len(PAIRS)))
    return (pair[:, PAIRS] + picture[:, PICTURES] + trial) / np.sqrt(3)


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


def test_a_way_that_lies_within_another_or_has_one_cluster_adds_nothing():
    pairs, pictures = "aabbcc", [1, 2, 3, 4, 5, 5]
    assert cluster_by(pictures, pairs).tolist() == [[0, 0, 1, 1, 2, 2]]
    assert cluster_by(pictures, "aaaaaa").tolist() == [[0, 1, 2, 3, 4, 4]]
    assert cluster_by([1, 2, 1, 3, 4, 5], pairs).shape == (2, 6)


def test_two_ways_have_the_variance_of_all_pairs_of_items_that_share_either():
    [values] = effects(np.random.default_rng(0), 1)
    errors = (values - values.mean()) / len(values)

    def shared(names):
        count = len(set(names))
        return count / (count - 1) * errors @ (names[:, None] == names) @ errors

    error = np.sqrt(shared(PAIRS) + shared(PICTURES) - shared(PAIRS * 40 + PICTURES))
    assert mean_interval(values, CROSSED) == pytest.approx(stats.t(29, values.mean(), error).interval(0.95))
    draws = simulated_means(values[None], CROSSED, 20_000)
    assert np.quantile(draws, [0.025, 0.975]) == pytest.approx(mean_interval(values, CROSSED), abs=error / 10)


@pytest.mark.slow
def test_intervals_cover_the_truth_only_if_both_ways_count():
    random = np.random.default_rng(1)
    scores = effects(random, 1500)
    right = 1.0 * (random.random(scores.shape) < expit(1.5 + 2 * scores))
    truth = stats.norm(1.5, 2).expect(expit)
    found = {
        "means": coverage((mean_interval(row, CROSSED) for row in scores), 0),
        "shares": coverage((share_interval(row, CROSSED) for row in right), truth),
        "by picture": coverage((mean_interval(row, CROSSED[1]) for row in scores), 0),
    }
    assert 0.93 < found["means"] < 0.97 and 0.93 < found["shares"] < 0.97 and found["by picture"] < 0.91


def test_null_comparisons_keep_their_level_only_if_both_ways_count():
    gaps = effects(np.random.default_rng(2), 1000)
    assert 0.03 < np.mean(mean_p_values(gaps, CROSSED, 999) < 0.05) < 0.07
    assert np.mean(mean_p_values(gaps, CROSSED[0], 999) < 0.05) > 0.09
    assert np.mean(mean_p_values(gaps[:100] + 0.6, CROSSED, 999) < 0.05) > 0.9


@pytest.mark.slow
def test_null_comparisons_of_diversity_keep_their_level_in_crossed_clusters():
    random = np.random.default_rng(3)

    def texts():
        return [f"w{random.integers(10**9)}" if effect > 0 else "dog" for effect in effects(random, 1)[0]]

    p_values = [diversity_p_values([(texts(), texts())], CROSSED, 99, n)["types"] for n in range(150)]
    assert np.mean(np.array(p_values) <= 0.05) < 0.1


@given(st.lists(st.tuples(st.sampled_from([0, 50, 100]), st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_an_interval_holds_its_mean_and_stays_within_the_range(items):
    values, *ways = zip(*items, strict=True)
    values, clusters = np.array(values, dtype=float), cluster_by(*ways)
    for ends in filter(
        None, [share_interval(values, clusters, 100), mean_interval(values, clusters, (0, 100))]
    ):
        assert 0 <= ends[0] <= values.mean() + 1e-9 and values.mean() - 1e-9 <= ends[1] <= 100
