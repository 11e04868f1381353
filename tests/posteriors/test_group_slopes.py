"""Group slopes along a column that is far from zero, such as a year."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import softmax

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.convergence import summarise_chains


def simulate_growth(origin, slope_sd=0.2):
    rng, g, x = np.random.default_rng(0), np.repeat(np.arange(20), 10), np.tile(np.arange(10) - 4.5, 20)
    y = rng.normal(0, 3, 20)[g] + rng.normal(1, slope_sd, 20)[g] * x + rng.normal(size=200)
    return pd.DataFrame({"x": x + origin, "g": g, "y": y})


def test_group_slopes_do_not_depend_on_the_origin():
    plain, shifted = (br.fit("y ~ x + (x | g)", simulate_growth(origin), seed=1) for origin in (0, 2015))
    first, second = (fit.summary().loc[["x", "sigma", "sd(x | g)"]] for fit in (plain, shifted))
    assert (abs(first["mean"] - second["mean"]) < 4 * np.hypot(first.mcse_mean, second.mcse_mean)).all()
    first, second = (
        fit.predict({"x": [origin + 4, origin + 4], "g": [3, 99]})
        for fit, origin in ((plain, 0), (shifted, 2015))
    )
    np.testing.assert_allclose((first["mean"] - second["mean"]) / first["sd"], 0, atol=0.15)
    np.testing.assert_allclose(first["sd"], second["sd"], rtol=0.1)
    assert shifted.prior_table.note["cor(g)"] == "at the predictors' means"
    assert set(shifted.prior_sensitivity().loc[["x", "sigma", "sd(x | g)"], "diagnosis"]) == {"ok"}


def test_the_graph_and_the_prior_draws_report_groups_at_zero():
    data, names = simulate_growth(2015), ["g_sd", "g_cor", "g_effect"]
    graph = br.build("y ~ x + (x | g)", data)
    tree = br.prior_predictive("y ~ x + (x | g)", data, draws=400, seed=0)["prior"]
    for sds, correlation, effects in (
        pm.draw([graph[name] for name in names], 400, random_seed=0, mode="FAST_COMPILE"),
        [tree[name].values[0] for name in names],
    ):
        scale = data.y.std(ddof=0)  # the median of the half-Cauchy prior
        variance = ((sds * [1, 2015]) ** 2).sum(axis=1) + 2 * 2015 * correlation[:, 0] * sds.prod(axis=1)
        assert np.mean(np.sqrt(variance) < scale) == pytest.approx(0.5, abs=3 * 0.5 / np.sqrt(400))
        assert (effects @ [1, 2015] / np.sqrt(variance)[:, None]).std() == pytest.approx(1, rel=0.05)


def compute_slope_sd_probability(data, origin, scales):
    """Return P(slope sd > 0.02) on a grid of the sds and the correlation at the mean of x, marginally."""
    axes = np.exp(np.linspace(-1, 3, 70)), np.exp(np.linspace(-12, 1, 260)), np.linspace(-0.995, 0.995, 120)
    level, slope, correlation = np.meshgrid(*axes, indexing="ij", sparse=True)
    at_zero = np.sqrt(level**2 - 2 * origin * level * slope * correlation + (origin * slope) ** 2)
    log_prior = -((at_zero / scales[0]) ** 2 + (slope / scales[1]) ** 2) / 2
    log_prior += np.log((1 - correlation**2) * (level / at_zero) ** 4 * level * slope)  # LKJ(2) and Jacobians
    x, y = np.arange(10) - 4.5, data.y.to_numpy().reshape(20, 10)
    (aa, ab), (_, bb) = 19 * np.cov(y.mean(axis=1), y @ x / (x @ x))
    first, second, covariance = level**2 + 1 / 10, slope**2 + 1 / (x @ x), level * slope * correlation
    determinant = first * second - covariance**2
    deviance = 19 * np.log(determinant) + (second * aa + first * bb - 2 * covariance * ab) / determinant
    return (softmax(log_prior - deviance / 2) * (slope > 0.02)).sum()


def test_priors_given_at_zero_make_two_modes_and_both_are_sampled():
    data, scales = simulate_growth(2015, slope_sd=0.27), (3000, 2)
    fit = br.fit(
        "y ~ x + (x | g)",
        data,
        likelihood=likelihoods.Normal(sigma=1),
        prior="flat",
        intercept_prior="flat",
        group_priors={
            "1 | g": priors.HalfNormal(sigma=scales[0]),
            "x | g": priors.HalfNormal(sigma=scales[1]),
        },
        seed=1,
    )
    expected = compute_slope_sd_probability(data, 2015, scales)
    actual = summarise_chains(fit.idata["posterior"]["g_sd"].values[..., 1] > 0.02)
    assert 0.1 < expected < 0.9
    assert abs(actual["mean"] - expected) < 4 * actual["mcse_mean"]


def test_an_origin_so_far_that_correlations_would_round_is_refused():
    with pytest.raises(br.InputError, match=r"center\(x\)"):
        br.fit("y ~ x + (x | g)", simulate_growth(1.7e9))
    assert br.fit("y ~ x + (center(x) | g)", simulate_growth(1.7e9), seed=1).diagnostics.ok
