"""Posteriors with several modes, on default settings, against enumeration and grids."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import bayesreg as br
from bayesreg import priors

TOLERANCE = 0.02  # four times the Monte Carlo error at which the runner stops


def build_bimodal_prior(location=1.0, sigma=0.2):
    components = [priors.Normal(mu=-location, sigma=sigma), priors.Normal(mu=location, sigma=sigma)]
    return priors.Mixture(weights=[0.5, 0.5], components=components)


def simulate_collinear(seed, size, n=25):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 1)) + 0.3 * rng.normal(size=(n, size))
    X[:, 1] = X[:, 0]
    return {"X": X, "y": 3 + X @ rng.choice([-1, 0, 1], size) + 2 * rng.normal(size=n)}


def assert_matches_enumeration(formula, data, **fields):
    fit, exact = br.fit(formula, data, seed=1, **fields), br.exact(formula, data, **fields)
    np.testing.assert_allclose(fit.modes().components, exact.modes().components, atol=TOLERANCE)
    assert br.compare_exact(fit).ok
    return exact.modes().components.to_numpy()


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("prior", [build_bimodal_prior(), "spike_slab"], ids=["two modes", "spike and slab"])
def test_collinear_columns(prior, size):
    assert_matches_enumeration("y ~ X", simulate_collinear(size, size), prior=prior)


def test_too_many_assignments_for_global_jumps():
    assert_matches_enumeration("y ~ X", simulate_collinear(0, 13, n=40), prior=build_bimodal_prior())


def test_modes_that_differ_in_every_indicator():
    rng = np.random.default_rng(3)
    X = rng.normal(size=(60, 8))
    X[:, 0] = X[:, 1:].sum(axis=1)  # so that changing the sign of every coefficient changes nothing
    data = {"X": X, "y": rng.normal(size=60)}
    X[:, 1:] *= -1
    assert (
        np.abs(assert_matches_enumeration("y ~ X", data, prior=build_bimodal_prior(sigma=0.01)) - 0.5).max()
        < 0.2
    )


def test_predictors_that_are_only_jointly_informative():
    rng = np.random.default_rng(5)
    shared, difference = rng.normal(size=(2, 40))
    data = {"a": shared + 0.1 * difference, "b": shared, "y": difference + 0.75 * rng.normal(size=40)}
    prior = priors.SpikeSlab(spike=0.001, slab=10, inclusion=0.0007)
    inclusion = assert_matches_enumeration("y ~ a + b", data, prior=prior)[:, 1]
    assert ((inclusion > 0.15) & (inclusion < 0.85)).all()


def integrate_on_grid(log_likelihood, components, weights):
    """Return each component's probability for two coefficients. `log_likelihood` takes an array (2, ...)."""
    points = np.linspace(-5, 5, 401)
    terms = np.array(
        [
            np.log(weight) + component.logpdf(points)
            for component, weight in zip(components, weights, strict=True)
        ]
    )
    prior = logsumexp(terms, axis=0)
    posterior = log_likelihood(np.array(np.meshgrid(points, points, indexing="ij"))) + prior + prior[:, None]
    posterior = np.exp(posterior - logsumexp(posterior))
    return np.array([np.exp(terms - prior) @ posterior.sum(axis=other) for other in (1, 0)])


def test_student_t_noise_whose_outliers_differ_between_modes():
    rng = np.random.default_rng(2)
    X = rng.normal(size=(12, 2)) * [1, 0.3]
    y = 2 * X[:, 0] * np.resize([1, -1], 12) + 0.3 * rng.normal(size=12)
    # Each x appears twice, with responses of opposite signs.
    X[:, 0], y = np.r_[X[:6, 0], X[:6, 0]], np.r_[y[:6], -y[:6] + 0.2]
    likelihood = {"kind": "student_t", "nu": 2, "sigma": 0.5}
    fit = br.fit("y ~ 0 + X", {"X": X, "y": y}, likelihood=likelihood, prior=build_bimodal_prior(2), seed=1)
    expected = integrate_on_grid(
        lambda b: stats.t.logpdf(y - np.tensordot(b, X, (0, 1)), 2, scale=0.5).sum(axis=-1),
        [stats.norm(-2, 0.2), stats.norm(2, 0.2)],
        [0.5, 0.5],
    )
    assert expected.min() > 0.03
    np.testing.assert_allclose(fit.modes().components, expected, atol=TOLERANCE)


def test_logistic_with_three_components_of_three_kinds():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(20, 1)) + 0.3 * rng.normal(size=(20, 2))
    y = rng.random(20) < expit(X[:, 0])
    components = [
        priors.Laplace(mu=-2, b=0.2),
        priors.Normal(mu=0, sigma=0.1),
        priors.StudentT(mu=2, sigma=0.2, nu=5),
    ]
    prior = priors.Mixture(weights=[0.3, 0.2, 0.5], components=components)
    fit = br.fit("y ~ 0 + X", {"X": X, "y": y}, likelihood="bernoulli", prior=prior, seed=1)
    expected = integrate_on_grid(
        lambda b: -np.logaddexp(0, np.tensordot(b, X, (0, 1)) * np.where(y, -1, 1)).sum(axis=-1),
        [stats.laplace(-2, 0.2), stats.norm(0, 0.1), stats.t(5, 2, 0.2)],
        prior.weights,
    )
    np.testing.assert_allclose(fit.modes().components, expected, atol=TOLERANCE)


@pytest.mark.parametrize("prior_sd", [0.01, 0.19])
def test_a_prior_that_contradicts_the_data(prior_sd):
    """The slope is near least squares with a small sigma, or near the prior mean with a large one."""
    x = np.arange(1.0, 21)
    data = {"x": x, "y": 1 + 2 * x + 0.5 * (-1) ** x}
    fit = br.fit("y ~ x", data, prior=priors.Normal(mu=0, sigma=prior_sd), seed=1)
    exact = br.exact(fit.model, data)
    assert fit.probability("sigma", high=2) == pytest.approx(
        exact.probability("sigma", high=2), abs=TOLERANCE
    )
    assert br.compare_exact(fit).ok


def test_a_narrow_cauchy_prior_far_from_the_likelihood_mode():
    data = {"x": np.full(100, 0.1), "y": np.full(100, 0.35)}  # the estimate is 3.5, with standard error 1
    fit = br.fit(
        "y ~ 0 + x", data, likelihood={"kind": "normal", "sigma": 1}, prior=priors.Cauchy(beta=0.02), seed=1
    )
    points = 0.02 * np.sinh(np.linspace(-10, 10, 20001))
    weights = np.gradient(points) * stats.cauchy.pdf(points, scale=0.02) * stats.norm.pdf(points, 3.5)
    row = fit.summary().loc["x"]
    assert abs(row["mean"] - np.average(points, weights=weights)) < 4 * row["mcse_mean"]


@pytest.mark.parametrize("prior", ["spike_slab", "horseshoe", "r2d2", "laplace", "normal"])
def test_twice_as_many_columns_as_rows(prior):
    rng = np.random.default_rng(0)
    X = (
        rng.normal(size=(100, 200))
        @ np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(200), range(200)))).T
    )
    coefficients = np.r_[2, 2, -2, 2, 2, np.zeros(195)]
    fit = br.fit("y ~ X", {"X": X, "y": X @ coefficients + rng.normal(size=100)}, prior=prior, seed=1)
    assert fit.diagnostics.ok
    if prior in ("spike_slab", "horseshoe", "r2d2"):
        np.testing.assert_allclose(fit.draws.values["coef"].mean(axis=(0, 1))[1:], coefficients, atol=0.5)


@pytest.mark.parametrize(("n_outliers", "low", "high"), [(8, 0.999, 1), (12, 0.05, 0.95)])
def test_an_outlier_cluster_that_creates_a_second_mode(n_outliers, low, high):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=40), rng.normal(2.5, 0.1, n_outliers)]
    y = np.r_[2 * x[:40], -2 * x[40:]] + 0.3 * rng.normal(size=len(x))
    likelihood = br.likelihoods.StudentT(nu=2, sigma=priors.HalfNormal(sigma=5))
    fit = br.fit("y ~ 0 + x", {"x": x, "y": y}, likelihood=likelihood, prior=priors.Normal(sigma=5), seed=1)

    slope, sigma = np.meshgrid(np.linspace(-3, 3, 601), np.geomspace(0.05, 10, 120), indexing="ij")
    density = stats.t.logpdf(y - slope[..., None] * x, 2, scale=sigma[..., None]).sum(axis=-1)
    density += stats.norm.logpdf(slope, scale=5) + stats.norm.logpdf(sigma, scale=5) + np.log(sigma)
    expected = np.exp(logsumexp(density[slope > 0.5]) - logsumexp(density))
    assert low <= expected <= high
    assert fit.probability("x", low=0.5) == pytest.approx(expected, abs=4 * 0.5 / np.sqrt(4000))


def test_far_more_columns_than_rows_match_the_closed_form():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 250))
    assert br.compare_exact(br.fit("y ~ X", {"X": X, "y": X[:, 0] + rng.normal(size=20)}, seed=1)).ok


def test_too_many_coefficients_for_a_mixture_are_refused():
    with pytest.raises(br.InputError, match="at most 1,000 coefficients"):
        br.fit("y ~ X", {"X": np.eye(5, 1200), "y": np.arange(5.0)}, prior="spike_slab")


def test_a_chain_recovers_when_a_huge_effect_starts_in_the_spike():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 30))
    data = {"X": X, "y": X[:, 0] + 1e-6 * (X[:, 1] + rng.normal(size=100))}
    fit = br.fit("y ~ X", data, prior="spike_slab", seed=1)
    assert fit.diagnostics.ok
    assert list(fit.inclusion > 0.5) == [True] * 2 + [False] * 28
