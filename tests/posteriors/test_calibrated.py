"""Simulation-based calibration of every prior and likelihood, paired so that few structures are compiled."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg import likelihoods, priors

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(16, 3)), columns=[*"xzy"]).assign(
    size=lambda rows: np.exp(rows.y / 2),
    share=RNG.uniform(0.3, 0.7, 16),
    count=RNG.poisson(3, 16),
    yes=np.arange(16) % 2,
    n=12,
    t=np.arange(16),
    g=np.arange(16) % 4,
)
MODERATE = priors.LogNormal(mu=2.5, sigma=0.5)
NARROW = priors.Normal(mu=0, sigma=0.4)
BIMODAL = priors.Mixture(weights=[0.4, 0.6], components=[NARROW.replace(mu=-1), priors.Laplace(mu=1, b=0.3)])
# tests/test_calibration.py has the Laplace prior and the Student-t likelihood.
MODELS = {
    "normal, horseshoe": br.Model("y ~ x + z", prior="horseshoe"),
    "normal, r2d2": br.Model("y ~ x + z", prior="r2d2"),
    "normal, spike_slab": br.Model("y ~ x + z", prior="spike_slab"),
    "normal, ard": br.Model("y ~ x + z", prior="ard"),
    "laplace, cauchy": br.Model("y ~ x", likelihood="laplace", prior="cauchy"),
    "asymmetric_laplace, student_t": br.Model(
        "y ~ x", likelihood=likelihoods.AsymmetricLaplace(q=0.8), prior="student_t"
    ),
    "log_normal, lasso": br.Model("size ~ x + z", likelihood="log_normal", prior="lasso"),
    "gamma, normal": br.Model("size ~ x", likelihood=likelihoods.Gamma(alpha=MODERATE)),
    "beta, mv_normal": br.Model(
        "share ~ x",
        likelihood=likelihoods.Beta(nu=MODERATE),
        prior=priors.MvNormal(cov=[[0.1, 0.05], [0.05, 0.1]], coefficients=["x", "Intercept"]),
    ),
    "bernoulli, mixture": br.Model("yes ~ x", likelihood="bernoulli", prior=BIMODAL),
    "binomial, ridge": br.Model("count ~ x + z", likelihood=likelihoods.Binomial(trials="n"), prior="ridge"),
    "poisson": br.Model("count ~ x + offset(z)", likelihood="poisson"),
    "negative_binomial": br.Model("count ~ x", likelihood="negative_binomial"),
    "ar1": br.Model("y ~ x", noise={"kind": "ar1", "time": "t"}),
    "groups": br.Model("y ~ x + (1 | g)"),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_ranks_are_uniform(name):
    calibration = br.calibrate(MODELS[name], DATA, n_simulations=60, draws=200, chains=1, seed=1)
    assert calibration.ok, calibration.table
    assert calibration.n_skipped <= 2
