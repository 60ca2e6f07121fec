import numpy as np
import pytest
from scipy import stats

from pipeline.analysis.intervals import Estimate, bootstrap_mean, bootstrap_percentage


def compute_scipy_interval(samples, statistic):
    estimate = stats.bootstrap(samples, statistic, paired=True, method="percentile", n_resamples=20000, rng=1)
    return pytest.approx(tuple(estimate.confidence_interval), abs=0.15 * estimate.standard_error)


def test_independent_goals_match_scipy():
    values = np.random.default_rng(0).beta(0.5, 1.5, 100)
    estimate = bootstrap_mean(values, range(100))
    assert (estimate.low, estimate.high) == compute_scipy_interval((values,), np.mean)


def test_unequal_groups_match_scipy_on_group_totals():
    rng = np.random.default_rng(1)
    groups = np.repeat(range(40), rng.integers(1, 9, 40))
    values = rng.normal(size=40)[groups] + rng.normal(size=len(groups))
    estimate = bootstrap_mean(values, groups)
    totals = np.bincount(groups, values), np.bincount(groups)
    assert (estimate.low, estimate.high) == compute_scipy_interval(
        totals, lambda sums, sizes, axis: sums.sum(axis) / sizes.sum(axis)
    )


def simulate_coverage(product_count, goals_per_product, by_product, trials=1000):
    """Return the fraction of intervals of a paired success difference that contain the true value, 0.1."""
    rng = np.random.default_rng(2)
    groups = np.repeat(range(product_count), goals_per_product)
    hit_count = 0
    for _ in range(trials):
        base, treated = (
            rng.random(len(groups)) < rng.beta(a, 1 - a, product_count)[groups] for a in (0.4, 0.5)
        )
        estimate = bootstrap_mean(treated * 1.0 - base, groups if by_product else range(len(groups)))
        hit_count += estimate.low <= 0.1 <= estimate.high
    return hit_count / trials


@pytest.mark.parametrize(
    ("product_count", "goals_per_product", "min_coverage"), [(100, 1, 0.93), (40, 5, 0.92), (10, 4, 0.87)]
)
def test_simulated_coverage_is_near_95_percent(product_count, goals_per_product, min_coverage):
    assert min_coverage <= simulate_coverage(product_count, goals_per_product, by_product=True) <= 0.97


def test_resampling_correlated_goals_singly_lowers_coverage():
    assert simulate_coverage(40, 5, by_product=False, trials=300) < 0.82


def test_estimate_is_invariant_to_row_order():
    rng = np.random.default_rng(3)
    values, groups, order = rng.integers(0, 5, 60), rng.integers(0, 20, 60), rng.permutation(60)
    assert bootstrap_mean(values, groups) == bootstrap_mean(values[order], groups[order])


def test_missing_values_are_dropped_and_one_group_has_no_interval():
    assert bootstrap_mean([1, np.nan, 3], ["a", "b", "a"]) == Estimate(
        2, None, None, goal_count=2, group_count=1
    )
    assert bootstrap_mean([np.nan], ["a"]) == Estimate()


@pytest.mark.parametrize("successes", [0, 30])
def test_constant_success_uses_exact_binomial_interval(successes):
    estimate = bootstrap_percentage([100 * successes / 30] * 30, range(30))
    exact = stats.binomtest(successes, 30).proportion_ci()
    assert (estimate.low, estimate.high) == pytest.approx((100 * exact.low, 100 * exact.high))
