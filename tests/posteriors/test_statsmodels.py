"""On real data and default priors, the posterior agrees with statsmodels' estimates."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import bayesreg as br
from bayesreg import likelihoods

VISITS = "visits ~ log_coinsurance + deductible + limitation + chronic_diseases"
ENGEL = br.datasets.load("engel")


def assert_agree(fit, reference, max_z=0.25, sd_rtol=0.1):
    """Assert means within `max_z` posterior sds of the estimates, and sds within `sd_rtol` of their SEs."""
    actual = fit.summary().loc[list(fit.design.encoder.mean.names)]
    np.testing.assert_array_less(
        np.abs(actual["mean"] - reference.params[actual.index]) / actual["sd"], max_z
    )
    if sd_rtol:
        np.testing.assert_allclose(actual["sd"], reference.bse[actual.index], rtol=sd_rtol)


def test_poisson_with_an_offset():
    data = sm.datasets.cancer.load_pandas().data
    reference = smf.glm(
        "cancer ~ np.log(population)", data, offset=np.log(data.population), family=sm.families.Poisson()
    )
    fit = br.fit("cancer ~ np.log(population) + offset(log(population))", data, likelihood="poisson", seed=1)
    assert_agree(fit, reference.fit())


def test_negative_binomial():
    data = br.datasets.load("doctor_visits").iloc[::2]
    fit, reference = (
        br.fit(VISITS, data, likelihood="negative_binomial", seed=1),
        smf.negativebinomial(VISITS, data).fit(disp=0),
    )
    assert_agree(fit, reference)
    assert fit.summary().loc["alpha", "mean"] == pytest.approx(1 / reference.params["alpha"], rel=0.03)


def test_logistic_with_weights():
    data = sm.datasets.fair.load_pandas().data.eval("any = affairs > 0").astype({"any": int})
    cells = data.value_counts(["any", "rate_marriage", "religious"]).reset_index()
    formula = "any ~ rate_marriage + religious"
    fit = br.fit(
        formula, cells, likelihood="bernoulli", weights={"column": "count", "kind": "frequency"}, seed=1
    )
    assert_agree(fit, smf.logit(formula, data).fit(disp=0))


def test_binomial_with_a_probit_link():
    data = sm.datasets.star98.load_pandas().data.eval("n = NABOVE + NBELOW")
    family = sm.families.Binomial(sm.families.links.Probit())
    fit = br.fit(
        "NABOVE ~ LOWINC + PERASIAN", data, likelihood=likelihoods.Binomial(trials="n", link="probit"), seed=1
    )
    assert_agree(fit, smf.glm("NABOVE + NBELOW ~ LOWINC + PERASIAN", data, family=family).fit())


def test_gamma():
    formula, family = "foodexp ~ np.log(income)", sm.families.Gamma(sm.families.links.Log())
    assert_agree(
        br.fit(formula, ENGEL, likelihood="gamma", seed=1), smf.glm(formula, ENGEL, family=family).fit()
    )


def test_generalised_least_squares():
    data = sm.datasets.macrodata.load_pandas().data
    matrix = 0.8 ** np.abs(np.subtract.outer(np.arange(len(data)), np.arange(len(data))))
    fit = br.fit("tbilrate ~ infl + unemp", data, noise={"kind": "covariance", "matrix": matrix}, seed=1)
    assert_agree(fit, smf.gls("tbilrate ~ infl + unemp", data, sigma=matrix).fit())


@pytest.mark.parametrize("q", [0.25, 0.9])
def test_quantile_regression(q):
    data = ENGEL * 50  # incomes in the tens of thousands
    fit = br.fit("foodexp ~ income", data, likelihood=likelihoods.AsymmetricLaplace(q=q), seed=1)
    estimates = smf.quantreg("foodexp ~ income", ENGEL).fit(q).params * [50, 1]
    assert_agree(fit, SimpleNamespace(params=estimates), max_z=1, sd_rtol=None)
    assert (data.foodexp < fit.predict(data)["mean"]).mean() == pytest.approx(q, abs=0.02)


def test_a_mixed_model_with_slopes():
    data = br.datasets.load("grunfeld").eval("log_invest = log(invest)").eval("decade = (year - 1945) / 10")
    with warnings.catch_warnings(action="ignore"):  # statsmodels warns about small variances
        reference = smf.mixedlm("log_invest ~ decade", data, groups="firm", re_formula="~ decade").fit()
    fit = br.fit("log_invest ~ decade + (decade | firm)", data, seed=1)
    # With 11 firms the sds are uncertain, which widens the posterior and not the standard errors.
    assert_agree(fit, reference, sd_rtol=0.35)
    summary = fit.summary()
    estimates = np.sqrt([*np.diag(reference.cov_re), reference.scale])
    actual = summary.loc[["sd(Intercept | firm)", "sd(decade | firm)", "sigma"]]
    np.testing.assert_array_less(np.abs(actual["mean"] - estimates), actual["sd"])
