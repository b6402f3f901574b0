"""Intervals over participants and items. Every answer here is simulated."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from pragdiv.stats.trials import Trial, trial_accuracy, trial_difference

STUDIES = 2000  # so that a coverage has a standard error of 0.5 points
ITEMS, TRIALS, MEANS = 120, 20, np.array([1.0, 1.5])
SPREADS = {"participant": 0.6, "item": 1.0, "text": 0.7, "taste": 0.2}  # in log-odds


def simulated_study(rng, raters):
    """Each decoder's trials, in a Latin square."""
    people = ITEMS // TRIALS * 2 * raters
    who = np.repeat(np.arange(people), TRIALS)
    item = who // 2 * TRIALS % ITEMS + np.tile(np.arange(TRIALS), people)
    decoder = (who + item) % 2
    ease = MEANS[decoder] + rng.normal(0, SPREADS["participant"], people)[who]
    ease += rng.normal(0, SPREADS["item"], ITEMS)[item]
    ease += rng.normal(0, SPREADS["text"], (ITEMS, 2))[item, decoder]
    ease += rng.normal(0, SPREADS["taste"], (people, 2))[who, decoder]
    right = rng.random(len(who)) < expit(ease)
    return [
        list(map(Trial, *(column[decoder == n].tolist() for column in (who, item, right)))) for n in (0, 1)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("raters", [1, 4])
def test_the_intervals_cover_the_truth(raters):
    spread = np.linalg.norm(list(SPREADS.values()))
    truth = [100 * stats.norm(mean, spread).expect(expit) for mean in MEANS]
    rng, covered = np.random.default_rng(raters), []
    for _ in range(STUDIES):
        first, second = simulated_study(rng, raters)
        found = [trial_accuracy(first), trial_accuracy(second), trial_difference(second, first)]
        pairs = zip(found, [*truth, truth[1] - truth[0]], strict=True)
        covered.append([estimate.interval[0] <= true <= estimate.interval[1] for estimate, true in pairs])
    coverage = 100 * np.mean(covered, axis=0)
    print(f"Coverage with {raters} simulated raters: {coverage}")
    assert all(93 <= percent <= 97 for percent in coverage)


def test_a_difference_has_the_sandwich_variance_of_a_regression():
    first, second = simulated_study(np.random.default_rng(0), raters=2)
    who, item, right, _ = map(np.array, zip(*first, *second, strict=True))
    x = np.column_stack([np.ones(len(who)), np.arange(len(who)) < len(first)])
    bread = np.linalg.inv(x.T @ x)
    coefficients = bread @ x.T @ right
    scores = x * (right - x @ coefficients)[:, None]

    def meat(names):
        count = len(set(names))
        return count / (count - 1) * scores.T @ (names[:, None] == names) @ scores

    error = np.sqrt((bread @ (meat(who) + meat(item) - meat(who * ITEMS + item)) @ bread)[1, 1])
    student, found = stats.t(len(set(who)) - 1), trial_difference(first, second)
    assert found.interval == pytest.approx(100 * (coefficients[1] + error * student.ppf([0.025, 0.975])))
    assert found.p == pytest.approx(2 * student.sf(abs(coefficients[1]) / error))


def test_independent_trials_get_wilsons_interval():
    trials = [Trial(n, n, n < 700) for n in range(1000)]
    wilson = stats.binomtest(700, 1000).proportion_ci(method="wilson")
    assert trial_accuracy(trials).interval == pytest.approx([100 * wilson.low, 100 * wilson.high], abs=0.01)


def test_what_cannot_be_known_is_left_out():
    alone = [Trial("only", n, n % 2 == 0) for n in range(10)]
    assert trial_accuracy(alone) == (50, None, None) and trial_difference(alone, alone) == (0, None, None)
    perfect = [Trial(who, n, True) for who in range(5) for n in range(10)]
    assert trial_accuracy(perfect).interval[0] < 90 and trial_difference(perfect, perfect).p is None
