import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg.analysis.intervals import compute_hdi, compute_smooth_hdi

PROBS = st.floats(0.01, 0.999)


@given(st.integers(1, 500), PROBS, st.integers(0, 100))
def test_hdi_equals_arviz_and_does_not_modify_draws(count, prob, seed):
    draws = np.random.default_rng(seed).lognormal(size=(count, 3))
    original = draws.copy()
    np.testing.assert_array_equal(
        np.transpose(compute_hdi(draws, prob)), array_stats.hdi(draws, prob, axis=0)
    )
    np.testing.assert_array_equal(draws, original)


@given(st.floats(0.1, 20), PROBS, st.integers(0, 100))
def test_discrete_hdi_is_the_shortest_interval_with_max_mass(rate, prob, seed):
    draws = np.random.default_rng(seed).poisson(rate, 400)

    def count_inside(low, high):
        return np.sum((draws >= low) & (draws <= high))

    values = np.unique(draws)
    best = min(
        (b - a, -count_inside(a, b)) for a in values for b in values if count_inside(a, b) > int(prob * 400)
    )
    low, high = compute_hdi(draws, prob, discrete=True)
    assert (high - low, -count_inside(low, high)) == best


@given(st.integers(1, 500), PROBS, st.integers(0, 100), st.sampled_from([0, 1, 50]))
def test_smooth_hdi_has_equal_mass_and_nearly_minimal_width(count, prob, seed, separation):
    rng = np.random.default_rng(seed)
    draws = rng.normal(size=count) + separation * rng.integers(2, size=count)
    (low, high), (start, stop) = compute_smooth_hdi(draws, prob), compute_hdi(draws, prob)
    assert np.sum((draws >= low) & (draws <= high)) == np.sum((draws >= start) & (draws <= stop))
    assert high - low <= (stop - start) * (1 + 2 / np.sqrt(count))


@pytest.mark.parametrize(
    ("distribution", "max_error_ratio"), [(stats.norm(), 0.85), (stats.t(3), 0.9), (stats.expon(), 1.15)]
)
def test_smooth_hdi_error_is_bounded_by_that_of_the_shortest_interval(distribution, max_error_ratio):
    starts = np.linspace(0, 0.06, 6001)[:-1]
    start = starts[np.argmin(distribution.ppf(starts + 0.94) - distribution.ppf(starts))]
    draws, bounds = distribution.rvs((4000, 300), random_state=0), distribution.ppf([[start], [start + 0.94]])
    smooth, shortest = (
        np.linalg.norm(function(draws, 0.94) - bounds) for function in (compute_smooth_hdi, compute_hdi)
    )
    assert smooth < max_error_ratio * shortest


def test_smooth_hdi_has_small_second_differences():
    noise, slope = np.random.default_rng(0).normal(size=(2, 4000, 1))
    draws = noise + slope * np.linspace(-0.4, 0.4, 101)
    smooth, shortest = (
        np.abs(np.diff(function(draws, 0.94), 2)).mean() for function in (compute_smooth_hdi, compute_hdi)
    )
    assert smooth < shortest / 3
    assert compute_smooth_hdi(np.ones(100), 0.94) == (1, 1)


@pytest.mark.parametrize("prob", [0, 1, 94, -0.5, np.nan, "0.9", None, True])
def test_invalid_prob_is_rejected(prob):
    with pytest.raises(br.InputError, match="between 0 and 1"):
        compute_hdi(np.arange(10.0), prob)
