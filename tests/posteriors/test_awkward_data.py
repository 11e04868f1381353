"""Ordinary inputs that are easy to get wrong, on default settings. A convergence warning fails a test."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.convergence import summarise_chains

X = np.arange(1.0, 21)
LINE = pd.DataFrame({"x": X, "y": 1 + 2 * X + 0.5 * (-1) ** X})
KNOWN_NOISE = {"likelihood": likelihoods.Normal(sigma=1), "seed": 1}
STANDARD = priors.Normal(mu=0, sigma=1)
QUANTILE = likelihoods.AsymmetricLaplace(q=0.7)


def assert_moments(draws, mean, sd):
    """Assert that the mean and the sd of `draws` are within 4 MCSE of `mean` and `sd`."""
    actual = summarise_chains(draws)
    np.testing.assert_array_less(np.abs(actual["mean"] - mean), 4 * actual["mcse_mean"])
    np.testing.assert_array_less(np.abs(actual["sd"] - sd), 4 * actual["mcse_sd"])


def get_coefficients(fit):
    return fit.idata["posterior"]["coef"].values


@pytest.mark.parametrize(
    "likelihood", ["normal", "student_t", "laplace", QUANTILE, likelihoods.Normal(sigma="~ x")], ids=str
)
def test_the_posterior_is_equivariant_to_units(likelihood):
    plain = br.fit("y ~ x", LINE, likelihood=likelihood, seed=1).summary().iloc[:2]
    for y_unit, x_unit in [(1e6, 1), (1e-6, 1), (1, 1e-6)]:
        other = br.fit("y ~ x", LINE * [x_unit, y_unit], likelihood=likelihood, seed=2).summary().iloc[:2]
        other = other.div([y_unit, y_unit / x_unit], axis=0)
        errors = np.hypot(plain.mcse_mean, other.mcse_mean)
        np.testing.assert_array_less(np.abs(other["mean"] - plain["mean"]), 4 * errors)
        np.testing.assert_allclose(other["sd"], plain["sd"], rtol=0.15)


def test_more_columns_than_rows():
    fit = br.fit("y ~ 0 + X", {"X": np.array([[1.0, 0]]), "y": [1.0]}, prior=STANDARD, **KNOWN_NOISE)
    assert_moments(get_coefficients(fit), [0.5, 0], np.sqrt([0.5, 1]))


def test_identical_columns():
    fit = br.fit("y ~ 0 + a + b", {"a": X[:4], "b": X[:4], "y": 2 * X[:4]}, prior=STANDARD, **KNOWN_NOISE)
    assert_moments(get_coefficients(fit) @ [[1, 1], [1, -1]], [120 / 61, 0], np.sqrt([2 / 61, 2]))


def test_weights_count_as_rows():
    fit = br.fit("y ~ 1", {"y": [0, 10], "w": [9, 1]}, weights="w", intercept_prior="flat", **KNOWN_NOISE)
    assert_moments(get_coefficients(fit), 1, 0.1**0.5)


@pytest.mark.parametrize(
    ("data", "likelihood"),
    [
        (LINE.assign(y=0), "bernoulli"),
        (LINE.assign(y=0), "negative_binomial"),
        (LINE.head(3).assign(y=[0.0, 1.0, 2.0]), "poisson"),
        (LINE.head(1), "normal"),
        (LINE.head(2), "normal"),
    ],
    ids=["no success", "no event", "counts as floats", "one row", "two rows"],
)
def test_minimal_data_give_a_finite_posterior(data, likelihood):
    assert np.isfinite(br.fit("y ~ x", data, likelihood=likelihood, seed=1).summary()).all(axis=None)


def test_perfect_separation_matches_a_grid():
    data = LINE.assign(y=X > 10)
    fit = br.fit("y ~ x", data, likelihood="bernoulli", seed=1)
    level, slope = np.meshgrid(np.sinh(np.linspace(-7, 7, 500)), np.geomspace(0.01, 1000, 500))
    coefficients_prior = fit.resolved.mean
    eta = level[..., None] + slope[..., None] * (X - coefficients_prior.centre[1])
    weights = special.expit(np.where(data.y, eta, -eta)).prod(axis=-1)
    cholesky = coefficients_prior.blocks[0].prior.chol.cholesky
    weights *= stats.multivariate_t(shape=cholesky @ cholesky.T, df=4).pdf(np.dstack([level, slope]))
    weights *= np.hypot(1, level) * slope  # the grid's Jacobian
    mean = np.average(np.log(slope), weights=weights)
    sd = np.sqrt(np.average((np.log(slope) - mean) ** 2, weights=weights))
    assert_moments(np.log(get_coefficients(fit)[..., 1]), mean, sd)


CURVE = np.linspace(0, 100, 200)
ETA = 1 - 2 * (CURVE / 50 - 1) ** 2
# For each likelihood, a response whose regression function is the second entry at ETA.
RESPONSES = {
    "normal": (lambda rng: rng.normal(ETA, 0.3), ETA),
    "student_t": (lambda rng: ETA + 0.3 * rng.standard_t(4, 200), ETA),
    "laplace": (lambda rng: rng.laplace(ETA, 0.3), ETA),
    QUANTILE: (lambda rng: stats.laplace_asymmetric(np.sqrt(7 / 3), ETA, 0.3).rvs(random_state=rng), ETA),
    "log_normal": (lambda rng: rng.lognormal(ETA, 0.3), np.exp(ETA + 0.045)),
    "gamma": (lambda rng: rng.gamma(5, np.exp(ETA) / 5), np.exp(ETA)),
    "beta": (lambda rng: rng.beta(20 * special.expit(ETA), 20 * special.expit(-ETA)), special.expit(ETA)),
    "bernoulli": (lambda rng: rng.binomial(1, special.expit(ETA)), special.expit(ETA)),
    likelihoods.Binomial(trials="n", link="probit"): (
        lambda rng: rng.binomial(9, special.ndtr(ETA)),
        9 * special.ndtr(ETA),
    ),
    "poisson": (lambda rng: rng.poisson(np.exp(ETA)), np.exp(ETA)),
    "negative_binomial": (lambda rng: rng.poisson(rng.gamma(3, np.exp(ETA) / 3)), np.exp(ETA)),
}


@pytest.mark.parametrize("likelihood", RESPONSES, ids=str)
def test_a_polynomial_is_recovered(likelihood):
    simulate, truth = RESPONSES[likelihood]
    data = pd.DataFrame({"x": CURVE, "n": 9, "y": simulate(np.random.default_rng(0))})
    predicted = br.fit("y ~ poly(x, 2)", data, likelihood=likelihood, seed=1).predict(data.iloc[::20])
    np.testing.assert_array_less(np.abs(predicted["mean"] - truth[::20]), 4 * predicted["sd"])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_groups", "size", "sd"), [(3, 10, 0), (5, 4, 0), (8, 50, 0), (100, 50, 3)])
def test_groups_do_not_diverge(n_groups, size, sd, seed):
    rng = np.random.default_rng(seed)
    g, x = np.repeat(np.arange(n_groups), size), rng.normal(size=n_groups * size)
    data = {"g": g, "x": x, "y": rng.normal(x + rng.normal(0, sd, n_groups)[g])}
    fit = br.fit("y ~ x + (1 | g)", data, seed=seed)
    assert fit.diagnostics.divergences == 0
    actual = fit.summary().loc["sd(Intercept | g)"]
    assert abs(actual["mean"] - sd) < 4 * actual["sd"]
