import numpy as np
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.graph.unconstrained import UnconstrainedDensity
from bayesreg.resolve import prepare_model
from tests.factories import simulate_line

DATA = simulate_line(2000)


def build_density(prior):
    likelihood = {"kind": "normal", "sigma": {"kind": "half_normal", "sigma": 3}}
    return UnconstrainedDensity(
        *prepare_model(br.Model("y ~ 0 + x", prior=prior, likelihood=likelihood), DATA)
    )


@pytest.fixture(scope="module")
def density():
    return build_density({"kind": "normal", "mu": 0, "sigma": 1})


def test_density_and_gradient_match_scipy_across_blocks(density):
    points = np.random.default_rng(0).normal(size=(70, 2))
    sites = density.compute_sites(points)
    slope, sigma = sites["coef"][:, 0], sites["sigma"]
    expected = stats.norm.logpdf(DATA.y, np.outer(slope, DATA.x), sigma[:, None]).sum(axis=1)
    expected += stats.norm.logpdf(slope) + stats.halfnorm.logpdf(sigma, scale=3) + np.log(sigma)
    log_density, gradient = density.compute_gradient(points)
    np.testing.assert_allclose(log_density, expected, rtol=1e-8)
    for axis, step in enumerate(1e-6 * np.eye(2)):
        difference = density.compute_log_density(points + step) - density.compute_log_density(points - step)
        np.testing.assert_allclose(gradient[:, axis], difference / 2e-6, rtol=1e-4, atol=1e-2)


def test_invalid_point_does_not_affect_its_block(density):
    points = np.zeros((2, 2))
    points[0, density.slices["sigma"]] = -1000  # sigma underflows to 0
    for log_density in density.compute_log_density(points), density.compute_gradient(points)[0]:
        assert np.isfinite(log_density).tolist() == [False, True]


def test_prior_draws_follow_the_prior(density):
    sites = density.compute_sites(density.draw_prior(500, np.random.default_rng(0)))
    assert stats.kstest(sites["sigma"], stats.halfnorm(scale=3).cdf).pvalue > 0.001
    assert stats.kstest(sites["coef"][:, 0], stats.norm.cdf).pvalue > 0.001
    with pytest.raises(br.InputError, match="improper"):
        build_density("flat").draw_prior(1, np.random.default_rng(0))
