"""Factories of data and of fits whose draws have a known distribution, so that no sampler runs."""

import numpy as np
import pandas as pd

import bayesreg as br
from bayesreg.convergence import check_convergence
from bayesreg.draws import Draws, list_sites
from bayesreg.model import coerce_model
from bayesreg.resolve import prepare_model
from bayesreg.settings import Settings

DRAW_COUNT = 4000


def build_fit(formula, data, values, **fields):
    """Return a fit with the draws `values`: for each variable, all draws or one constant.

    Variables that `values` omits are drawn from Uniform(0.4, 0.6). `fields` are those of the model.
    """
    resolved, design = prepare_model(coerce_model(formula, **fields), data)
    model_variables, rng, draws = list_sites(resolved, design.encoder), np.random.default_rng(0), {}
    for variable in model_variables:
        shape = (DRAW_COUNT, *variable.shape)
        value = values[variable.name] if variable.name in values else rng.uniform(0.4, 0.6, shape)
        draws[variable.name] = (
            np.broadcast_to(value, shape).reshape(4, DRAW_COUNT // 4, *variable.shape).copy()
        )
    assert values.keys() <= draws.keys()
    sampled = Draws(draws, {"diverging": np.zeros((4, DRAW_COUNT // 4), dtype=bool)})
    return br.Fit(resolved, design, sampled, check_convergence(model_variables, sampled), Settings(seed=1))


def draw_around(centre, sd=0.05, seed=1):
    """Return Normal draws with mean `centre`, along a new first axis."""
    return np.asarray(centre, dtype=float) + sd * np.random.default_rng(seed).standard_normal(
        (DRAW_COUNT, *np.shape(centre))
    )


def simulate_line(n=30, seed=0):
    """Return `n` rows of y = 1 + 2 x + standard Normal noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, n)
    return pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=n)})


def compute_flat_posterior(x, y, covariance):
    """Return the posterior mean and covariance of (intercept, slope), under flat priors and known noise."""
    X = np.column_stack([np.ones(len(x)), x])
    coef_covariance = np.linalg.inv(X.T @ np.linalg.solve(covariance, X))
    return coef_covariance @ X.T @ np.linalg.solve(covariance, y), coef_covariance


def build_exact_fit(data, covariance=None, formula="y ~ x", y=None, **fields):
    """Return a linear fit with flat priors and sigma = 1, from independent draws of its exact posterior."""
    covariance = np.eye(len(data)) if covariance is None else covariance
    mean, coef_covariance = compute_flat_posterior(data.x, data.y if y is None else y, covariance)
    coef = np.random.default_rng(2).multivariate_normal(mean, coef_covariance, DRAW_COUNT)
    defaults = {"likelihood": {"kind": "normal", "sigma": 1}, "prior": "flat", "intercept_prior": "flat"}
    return build_fit(formula, data, {"coef": coef}, **defaults | fields)


def build_ar1_covariance(time, series, rho):
    time, series = np.asarray(time), np.asarray(series)
    return (series[:, None] == series) * rho ** np.abs(time[:, None] - time) / (1 - rho**2)


def list_likelihood_cases():
    """Return each likelihood's fields, parameter values, and map from eta to a SciPy distribution."""
    from scipy import special, stats

    exp, expit = np.exp, special.expit
    return {
        "normal": ({}, {"sigma": 0.7}, lambda eta: stats.norm(eta, 0.7)),
        "student_t": ({}, {"sigma": 0.7, "nu": 5.0}, lambda eta: stats.t(5, eta, 0.7)),
        "laplace": ({}, {"b": 0.7}, lambda eta: stats.laplace(eta, 0.7)),
        "asymmetric_laplace": ({"q": 0.8}, {"b": 2.0}, lambda eta: stats.laplace_asymmetric(2, eta, 0.5)),
        "log_normal": ({}, {"sigma": 0.4}, lambda eta: stats.lognorm(0.4, scale=exp(eta))),
        "gamma": ({}, {"alpha": 6.0}, lambda eta: stats.gamma(6, scale=exp(eta) / 6)),
        "beta": ({}, {"nu": 30.0}, lambda eta: stats.beta(30 * expit(eta), 30 * expit(-eta))),
        "bernoulli": ({}, {}, lambda eta: stats.bernoulli(expit(eta))),
        "binomial": ({"trials": "n"}, {}, lambda eta: stats.binom(20, expit(eta))),
        "poisson": ({}, {}, lambda eta: stats.poisson(exp(eta))),
        "negative_binomial": ({}, {"alpha": 3.0}, lambda eta: stats.nbinom(3, 3 / (3 + exp(eta)))),
    }


def simulate_fit(kind, n=60):
    """Return a fit with draws close to the true parameters, its data, and its map to a SciPy distribution."""
    fields, values, distribution = list_likelihood_cases()[kind]
    x = np.linspace(-1, 1, n)
    data = pd.DataFrame({"x": x, "n": 20, "y": distribution(1 + 0.5 * x).rvs(random_state=3)})
    fit = build_fit(
        "y ~ x", data, {"coef": draw_around([1, 0.5], 0.03), **values}, likelihood={"kind": kind, **fields}
    )
    return fit, data, distribution
