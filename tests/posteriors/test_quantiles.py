"""Quantile regression's intervals, against the estimator's asymptotic covariance under the true noise."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg.likelihoods import AsymmetricLaplace

REPLICATE_COUNT = 12


def simulate_heteroscedastic(seed, row_count=2000):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, row_count)
    return pd.DataFrame({"x": x, "y": 1 + x + (0.3 + x) * rng.normal(size=row_count)})


@pytest.mark.parametrize("q", [0.5, 0.9])
def test_sds_match_the_sampling_distribution_of_the_estimate(q):
    log_ratios = []
    for seed in range(REPLICATE_COUNT):
        table = simulate_heteroscedastic(seed)
        X, densities = (
            np.c_[np.ones(len(table)), table.x],
            stats.norm.pdf(stats.norm.ppf(q)) / (0.3 + table.x.values),
        )
        bread = np.linalg.inv(X.T * densities @ X)
        expected = np.sqrt(q * (1 - q) * np.diag(bread @ X.T @ X @ bread))
        sds = br.fit("y ~ x", table, likelihood=AsymmetricLaplace(q=q), seed=seed).summary()["sd"]
        log_ratios.append(np.log(sds.values[:2] / expected))
    errors = np.std(log_ratios, axis=0, ddof=1) / np.sqrt(REPLICATE_COUNT)
    np.testing.assert_array_less(np.abs(np.mean(log_ratios, axis=0)), 3 * errors)
    assert errors.max() < 0.1  # the unadjusted sds of the 0.9 quantile are 0.5 too low on this scale


def test_a_tight_prior_keeps_its_width():
    prior = br.priors.Normal(mu=2.3, sigma=0.002)
    fit = br.fit(
        "y ~ x", simulate_heteroscedastic(0, 300), likelihood=AsymmetricLaplace(q=0.9), prior=prior, seed=1
    )
    assert fit.summary().loc["x", "sd"] == pytest.approx(0.002, rel=0.07)


def test_scores_come_from_the_samplers_own_draws():
    adjusted, plain = (
        br.fit(
            "y ~ x",
            simulate_heteroscedastic(0, 300),
            likelihood=AsymmetricLaplace(q=0.9, sandwich=sandwich),
            seed=1,
            draws=2000,
        )
        for sandwich in (True, False)
    )
    assert adjusted.summary().loc["x", "sd"] > 1.2 * plain.summary().loc["x", "sd"]
    assert adjusted.loo().elpd == pytest.approx(plain.loo().elpd, abs=0.02)
    pd.testing.assert_frame_equal(adjusted.prior_sensitivity(), plain.prior_sensitivity())


def test_group_effects_have_the_asymptotic_sd():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(60), 200)
    table = {"g": g, "y": rng.normal(0, 2, 60)[g] + rng.normal(size=len(g))}
    fit = br.fit("y ~ 1 + (1 | g)", table, likelihood=AsymmetricLaplace(q=0.8), seed=1)
    expected = np.sqrt(0.8 * 0.2 / 200) / stats.norm.pdf(stats.norm.ppf(0.8))
    log_ratios = np.log(fit.predict({"g": np.arange(60)})["sd"] / expected)
    assert abs(log_ratios.mean()) < 3 * log_ratios.sem() < 0.2  # unadjusted, they are 0.35 too low
