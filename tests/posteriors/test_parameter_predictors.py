"""Terms in the formula of a likelihood's parameter are sampled as accurately and as cheaply as the mean's."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import bayesreg as br
from bayesreg import likelihoods, priors


def assert_moments_match(fit, name, values, log_density):
    """Compare a row of the summary with quadrature on a grid, within four Monte Carlo errors."""
    row, weights = fit.summary().loc[name], softmax(log_density)
    mean = (weights * values).sum()
    assert row["mean"] == pytest.approx(mean, abs=4 * row["mcse_mean"])
    sd = np.sqrt((weights * (values - mean) ** 2).sum())
    assert row["sd"] == pytest.approx(sd, rel=4 / np.sqrt(min(row["ess_bulk"], row["ess_tail"])))


def test_group_terms_and_offsets_in_sigma_match_quadrature():
    rng = np.random.default_rng(3)
    group, exposure = np.repeat(np.arange(8), [1, 2, 3, 5, 8, 13, 21, 34]), rng.uniform(1, 50, 87)
    y = rng.normal(0, exposure * np.exp(rng.normal(0.4, 0.6, 8))[group])
    fit = br.fit(
        "y ~ 0",
        {"y": y, "s": exposure, "g": group},
        likelihood=likelihoods.Normal(sigma="~ offset(log(s)) + (1 | g)"),
        term_priors={"sigma[Intercept]": priors.Normal(mu=0, sigma=1)},
        group_priors={"sigma[g]": priors.HalfNormal(sigma=1)},
        seed=1,
    )

    intercept, sd = np.meshgrid(np.linspace(-1.5, 2, 71), np.arange(0.01, 3, 0.02))
    z = np.linspace(-6, 6, 161)
    log_sigma = intercept[..., None] + sd[..., None] * z
    log_density = stats.norm.logpdf(intercept) + stats.halfnorm.logpdf(sd)
    for count, squares in zip(np.bincount(group), np.bincount(group, (y / exposure) ** 2), strict=True):
        log_density += logsumexp(
            -count * log_sigma - squares / 2 * np.exp(-2 * log_sigma) - z**2 / 2, axis=-1
        )
    assert_moments_match(fit, "sigma[Intercept]", intercept, log_density)
    assert_moments_match(fit, "sigma[sd(Intercept | g)]", sd, log_density)
    assert fit.draws.stats["n_steps"].mean() < 32


@pytest.mark.parametrize(("row_count", "amplitude"), [(200, 1.0), (5000, 1.0), (1000, 0.0)])
def test_a_penalised_spline_in_sigma_takes_few_leapfrog_steps(row_count, amplitude):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=row_count)
    y = 1 + 2 * x + rng.normal(0, np.exp(amplitude * np.sin(6 * x)))
    fit = br.fit(
        "y ~ x",
        {"x": x, "y": y},
        likelihood=likelihoods.Normal(sigma="~ bs(x, df=20)"),
        term_priors={"sigma[bs(x, df=20)]": "ridge"},
        seed=1,
    )
    assert fit.draws.stats["n_steps"].mean() < 16


class ExcessZeroPoisson(likelihoods.Likelihood):
    kind: ClassVar[str] = "excess_zero_poisson"
    support: ClassVar = likelihoods.Poisson.support
    links: ClassVar = ("log",)
    parameters: ClassVar = ("zeros",)
    domains: ClassVar = {"zeros": "probability"}

    zeros: likelihoods.Parameter | None = None

    def distribution(self, mu, zeros):
        return pm.ZeroInflatedPoisson.dist(1 - zeros, mu)

    def mean(self, mu, zeros):
        return mu * (1 - zeros)

    def variance(self, mu, zeros):
        return mu * (1 - zeros) * (1 + mu * zeros)


def test_a_probability_parameter_has_a_logit_link():
    rng = np.random.default_rng(0)
    y, normal = rng.poisson(2, 80) * (rng.random(80) > 0.3), priors.Normal(mu=0, sigma=1.5)
    term_priors = {"Intercept": normal, "zeros[Intercept]": normal}
    fit = br.fit("y ~ 1", {"y": y}, likelihood=ExcessZeroPoisson(), term_priors=term_priors, seed=1)

    log_rate, logit = np.meshgrid(np.linspace(-0.5, 1.6, 106), np.linspace(-8, 2, 201))
    log_density = stats.norm.logpdf([log_rate, logit], scale=1.5).sum(axis=0)
    for value, count in enumerate(np.bincount(y)):
        counted = expit(-logit) * stats.poisson.pmf(value, np.exp(log_rate))
        log_density += count * np.log(counted + expit(logit) * (value == 0))
    assert_moments_match(fit, "Intercept", log_rate, log_density)
    assert_moments_match(fit, "zeros[Intercept]", logit, log_density)
    assert fit.prior_table.loc["zeros[Intercept]", "note"] == "on the logit scale"


@pytest.mark.parametrize(("setting", "message"), [(1.5, "between 0 and 1"), ("gamma", "term_priors")])
def test_a_setting_outside_a_parameters_domain_is_refused(setting, message):
    with pytest.raises(br.InputError, match=message):
        ExcessZeroPoisson(zeros=setting)


def test_group_priors_name_the_terms_of_each_predictor():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=40), "y": rng.normal(size=40), "g": np.arange(40) % 5})
    group_priors = {"g": 2.0, "sigma[sd(x | g)]": 0.3, "sigma[cor(g)]": priors.LKJ(eta=5)}
    likelihood = likelihoods.Normal(sigma="~ (x | g)")
    result = br.prior_table("y ~ (1 | g)", table, likelihood=likelihood, group_priors=group_priors)["prior"]
    assert result["sd(Intercept | g)"] == "fixed at 2"
    assert result["sigma[sd(x | g)]"] == "fixed at 0.3"
    assert result["sigma[sd(Intercept | g)]"].startswith("HalfStudentT")
    assert result["sigma[cor(g)]"] == "LKJ(eta=5)"


def test_a_group_with_constant_responses_has_no_scale_of_its_own():
    table = {"y": [1.0, 2.5, 0.3, 4, 4, 4, 2, 0.5, 3], "g": list("aaabbbccc")}
    with pytest.raises(br.InputError, match="constant in the group 'b'"):
        br.fit("y ~ 1", table, likelihood=likelihoods.Normal(sigma="~ (1 | g)"))
