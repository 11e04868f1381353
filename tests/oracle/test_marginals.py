import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from bayesreg.errors import NoClosedFormError
from bayesreg.oracle.marginals import Marginals, NormalMixtures
from bayesreg.oracle.quadrature import QuadratureWeights, find_grid


def build_mixture(weights, means, sds, transform=None):
    return Marginals(
        NormalMixtures(
            QuadratureWeights(np.array(weights)), np.array([means], float), np.array([sds], float)
        ),
        transform,
    )


@given(st.integers(0, 10_000), st.integers(1, 5), st.sampled_from([0.5, 0.8, 0.94, 0.999]))
def test_intervals_hold_their_probability_and_none_is_shorter(seed, count, prob):
    rng = np.random.default_rng(seed)
    weights, normals = (
        rng.dirichlet(np.ones(count)),
        stats.norm(rng.normal(0, 3, (count, 1)), rng.lognormal(-1, 1.5, (count, 1))),
    )
    marginal = build_mixture(weights, normals.mean()[:, 0], normals.std()[:, 0])
    points = np.sort(normals.ppf(stats.norm.cdf(np.linspace(-6, 6, 2001))), axis=None)
    cdf, levels = weights @ normals.cdf(points), np.array([1e-6, 0.03, 0.5, 0.999])
    assert_allclose(weights @ normals.cdf(marginal.compute_quantiles(levels)[0]), levels, atol=1e-11)

    (ends,) = marginal.compute_hdi(prob)
    assert np.diff(weights @ normals.cdf(ends)) == pytest.approx(prob, abs=1e-8)
    upper_index = np.searchsorted(cdf, cdf + prob)
    widths = (points[upper_index.clip(max=len(points) - 1)] - points)[upper_index < len(points)]
    assert np.diff(ends) <= widths.min() * 1.001

    segments = marginal.compute_segments(prob)
    assert segments[:, 2].sum() == pytest.approx(prob, abs=1e-8)
    densities = weights @ normals.pdf(segments[:, :2].ravel())
    assert_allclose(densities, densities[0], rtol=1e-6)
    assert (weights @ normals.pdf(segments[:, :2].mean(axis=1)) > densities[0]).all()


def test_two_modes_give_two_segments_and_negligible_mass_gives_none():
    half = stats.norm.ppf(0.97)
    expected = [[-10 - half, -10 + half, 0.47], [10 - half, 10 + half, 0.47]]
    assert_allclose(build_mixture([0.5, 0.5], [-10, 10], [1, 1]).compute_segments(0.94), expected, atol=1e-8)
    half = stats.norm.ppf(0.5 + 0.47 / 0.995)
    assert_allclose(
        build_mixture([0.005, 0.995], [0, 10], [1e-3, 1]).compute_segments(0.94),
        [[10 - half, 10 + half, 0.94]],
    )


@pytest.mark.parametrize("sd", [1e-4, 0.5, 2.0])
def test_an_interval_is_shortest_on_the_transformed_scale(sd):
    marginal, expected = build_mixture([1.0], [1], [sd], np.exp), stats.lognorm(sd, scale=np.e)
    (ends,) = marginal.compute_hdi(0.9)
    assert np.diff(expected.cdf(ends)) == pytest.approx(0.9, abs=1e-8)
    assert expected.pdf(ends[0]) == pytest.approx(expected.pdf(ends[1]), rel=1e-5)
    assert_allclose(np.ravel(marginal.compute_moments()), [expected.mean(), expected.var()], rtol=1e-6)


def test_a_reciprocal_that_reaches_its_pole_has_an_interval_but_no_moments():
    marginal = build_mixture([1.0], [3], [1], np.reciprocal)
    assert_allclose(np.ravel(marginal.compute_moments()), [np.nan, np.inf])
    assert -np.diff(stats.norm(3).cdf(1 / marginal.compute_hdi(0.9)[0])) == pytest.approx(0.9)


def test_a_discontinuous_density_is_refused():
    def compute_truncated_log_density(grid):
        return np.where(grid.nodes > 0.3, -1e100, -(grid.nodes**2))[None, None]

    with pytest.raises(NoClosedFormError, match="too rough"):
        find_grid(compute_truncated_log_density, [0.0], 0.5, 20.0)
