"""The independent estimate against closed forms and numerical integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.resolve import prepare_model
from bayesreg.verification.estimate import compute_batch_variance
from bayesreg.verification.estimation import estimate_posterior
from bayesreg.verification.hamiltonian import HamiltonianKernel, Population
from bayesreg.verification.target import Target

UNIT_NOISE = {"kind": "normal", "sigma": 1}


def estimate_model(model, data):
    estimate = estimate_posterior(*prepare_model(model, data), np.random.default_rng(0))
    assert estimate.problem is None
    return estimate


def assert_means_match(estimate, features, expected):
    errors = np.sqrt(compute_batch_variance(features, estimate.weights))
    np.testing.assert_array_less(abs(np.tensordot(estimate.weights, features, 2) - expected), 4.5 * errors)


def test_flat_priors_on_badly_scaled_collinear_columns():
    z = np.random.default_rng(1).normal(size=(3, 40))
    data = pd.DataFrame({"a": 1e7 + 1e5 * z[0], "b": 1e-6 * (z[0] + 1e-3 * z[1]), "y": 1e5 + z[0] + z[2]})
    model = br.Model("y ~ a + b", likelihood=UNIT_NOISE, prior="flat", intercept_prior="flat")
    estimate, exact = estimate_model(model, data), br.exact(model, data).summary()
    scores = (estimate.values["coef"] - exact["mean"].to_numpy()) / exact["sd"].to_numpy()
    assert "importance sampling" in estimate.method
    assert_means_match(estimate, np.dstack([scores, scores**2]), [0, 0, 0, 1, 1, 1])


def test_spike_and_slab_on_collinear_columns():
    z = np.random.default_rng(2).normal(size=(4, 50))
    data = pd.DataFrame({"a": z[0], "b": z[0] + 0.05 * z[1], "c": z[2], "y": z[0] + z[3]})
    model = br.Model("y ~ a + b + c", likelihood=UNIT_NOISE, prior={"kind": "spike_slab", "inclusion": 0.3})
    estimate, exact = estimate_model(model, data), br.exact(model, data)
    assert_means_match(estimate, estimate.values["coef"], exact.summary()["mean"])
    assert_means_match(estimate, estimate.values["component"], exact.modes().components["slab"])


@pytest.mark.parametrize("sd", [0.05, 30], ids=["weakly informed", "strongly informed"])
def test_group_sd_matches_its_integral(sd):
    rng, index = np.random.default_rng(3), np.arange(120) % 40
    data = pd.DataFrame({"g": index.astype(str), "y": sd * rng.normal(size=40)[index] + rng.normal(size=120)})
    model = br.Model(
        "y ~ 1 + (1 | g)",
        likelihood=UNIT_NOISE,
        intercept_prior="flat",
        group_priors={"g": {"kind": "half_normal", "sigma": 20}},
    )
    estimate, grid = estimate_model(model, data), np.linspace(0, 80, 80_001)
    variances, squares = grid**2 + 1 / 3, 39 * data.groupby("g")["y"].mean().var()
    weights = special.softmax(
        stats.norm.logpdf(grid, 0, 20) - 19.5 * np.log(variances) - squares / 2 / variances
    )
    sds = estimate.values["g_sd"]
    assert estimate.method == "sequential Monte Carlo"
    assert_means_match(estimate, np.dstack([sds, sds**2]), [weights @ grid, weights @ grid**2])


def test_centring_of_correlated_effects_preserves_the_density():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({"x": rng.normal(size=30), "g": list("abc") * 10, "y": rng.poisson(5, 30)})
    target = Target(*prepare_model(br.Model("y ~ (x | g)", likelihood="poisson"), data))
    points = 0.3 * rng.normal(size=(20, target.size))
    target.update_information(points, np.full(points.shape, 5.0))
    plain, steps = target.convert_to_plain(points), 1e-6 * np.eye(target.size)
    assert abs(plain - points).max() > 0.1
    np.testing.assert_allclose(target.convert_from_plain(plain), points, atol=1e-12)
    jacobian = (
        target.convert_to_plain(points[0] + steps) - target.convert_to_plain(points[0] - steps)
    ) / 2e-6
    expected = target.plain.compute_log_density(plain[:1]) + np.linalg.slogdet(jacobian)[1]
    np.testing.assert_allclose(target.compute_log_density(points[:1]), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_metric_converges_to_a_gaussian_covariance(seed):
    rng = np.random.default_rng(seed)
    factor = rng.normal(size=(4, 4)) * 10 ** rng.uniform(-2, 2, (4, 1))
    points, kernel = rng.normal(size=(2000, 4)) @ factor.T, HamiltonianKernel(np.ones(4), rng)
    for _ in range(4):
        kernel.update_metric(Population(points, np.zeros(2000), -points @ np.linalg.inv(factor @ factor.T)))
    np.testing.assert_allclose(np.linalg.svdvals(np.linalg.solve(factor, kernel.factor)), 1, atol=0.01)
