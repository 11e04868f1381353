import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from bayesreg.analysis import psis


@given(st.integers(100, 3000), st.floats(0.1, 2), st.floats(0.01, 3), st.integers(0, 100))
def test_equals_arviz(count, efficiency, scale, seed):
    log_likelihood = -((1 + scale * np.random.default_rng(seed).standard_normal((3, count))) ** 2) / 2
    elpd, k, in_sample = psis.compute_loo(
        log_likelihood, np.ones(3), psis.compute_tail_length(count, efficiency)
    )
    expected = array_stats.loo(log_likelihood[None], chain_axis=0, draw_axis=2, r_eff=efficiency)
    np.testing.assert_allclose([elpd, k, in_sample - elpd], expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("scale", [0.5, 10, 90])
def test_loo_equals_the_weighted_average_for_any_range_and_removed_weight(scale):
    log_likelihood = -scale * np.random.default_rng(0).exponential(size=(4, 2000))
    removed, tail = np.array([1, 0.3, 1, 2]), psis.compute_tail_length(2000, 1)
    _, expected_k = array_stats.psislw(log_likelihood[::2], axis=-1)
    elpd, k, _ = psis.compute_loo(log_likelihood, removed, tail)
    weights, weights_k = psis.compute_weights(-log_likelihood * removed[:, None], tail)
    np.testing.assert_allclose(k[::2], expected_k, rtol=1e-7)
    np.testing.assert_allclose(k, weights_k, rtol=1e-9)
    np.testing.assert_allclose(elpd, logsumexp(log_likelihood, b=weights, axis=1), rtol=1e-9)


def test_pareto_k_is_zero_for_equal_weights_and_infinite_for_degenerate_ones():
    log_likelihood = np.array([np.full(1000, -2.0), -1e3 * np.arange(1000)])
    elpd, k, _ = psis.compute_loo(log_likelihood, np.ones(2), psis.compute_tail_length(1000, 1))
    np.testing.assert_allclose(elpd, [-2, -999e3])
    assert list(k) == [0, np.inf]
