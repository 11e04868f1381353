"""Priors, likelihoods, groups, weights, noise and parameter formulas together, on default settings."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors

RNG, N = np.random.default_rng(0), 120
ROWS = np.arange(N)
DATA = pd.DataFrame(
    {"x": RNG.normal(size=N), "z": RNG.normal(300, 50, N), "g": ROWS % 6, "h": ROWS % 5, "t": ROWS}
)
ETA = 0.8 * DATA.x + RNG.normal(0, 0.4, 6)[DATA.g]
PROPORTION = special.ndtr(ETA / 2)
DATA = DATA.assign(
    n=12,
    w=1 + (ROWS % 10 == 0),
    se=0.5 + ROWS % 3 / 4,
    y=lambda rows: ETA + rows.se * RNG.normal(size=N),
    yes=RNG.random(N) < stats.gumbel_l.cdf(ETA),
    successes=RNG.binomial(12, special.expit(ETA)),
    share=RNG.beta(30 * PROPORTION, 30 * (1 - PROPORTION)),
)
BIMODAL = priors.Mixture(components=[priors.Normal(mu=-1, sigma=0.3), priors.Laplace(mu=0.5, b=0.3)])
# Each model, and the true slope of x.
MODELS = [
    (
        br.Model(
            "yes ~ x + z + (1 | g)",
            likelihood=likelihoods.Bernoulli(link="cloglog"),
            prior="horseshoe",
            weights="w",
        ),
        0.8,
    ),
    (
        br.Model(
            "successes ~ x + (1 | g) + (1 | h)", likelihood=likelihoods.Binomial(trials="n"), prior=BIMODAL
        ),
        0.8,
    ),
    (
        br.Model(
            "share ~ x + z + (x || g)", likelihood=likelihoods.Beta(link="probit", nu="~ x"), prior="ridge"
        ),
        0.4,
    ),
    (br.Model("y ~ x + z + (1 | g)", noise={"kind": "ar1", "time": "t"}, prior="spike_slab"), 0.8),
    (
        br.Model(
            "y ~ x + z + (1 | g)",
            likelihood="student_t",
            noise={"kind": "known_se", "column": "se"},
            prior="r2d2",
        ),
        0.8,
    ),
]


@pytest.mark.parametrize(("model", "slope"), MODELS, ids=[model.prior.kind for model, _ in MODELS])
def test_the_slope_is_recovered_and_the_model_can_be_simulated(model, slope):
    fit = br.fit(model, DATA, seed=1)
    estimate = fit.summary().loc["x"]
    assert abs(estimate["mean"] - slope) < 3 * estimate["sd"] < slope
    assert np.isfinite(fit.predict(DATA.head(), seed=1)[["mean", "pred_low", "pred_high"]]).all(axis=None)
    (simulated,) = br.prior_predictive(model, DATA, draws=100, seed=1)["prior_predictive"].data_vars.values()
    assert np.isfinite(simulated).all()
