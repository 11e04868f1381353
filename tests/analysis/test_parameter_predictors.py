"""Outputs where a likelihood parameter has group terms and offsets, or the likelihood reads a data column."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods
from bayesreg.analysis.held_out import score_held_out
from bayesreg.analysis.sandwich import adjust_draws
from tests.factories import DRAW_COUNT, build_fit, draw_around
from tests.plots.helpers import get_figure_text

SIGMA = "~ x + offset(log(s)) + (1 | g)"
GROUP_SD = 0.3


class ExposedCounts(likelihoods.Likelihood):
    """A count with rate `mu` over `exposure`, which is recorded with probability `psi` and is otherwise 0."""

    kind: ClassVar[str] = "exposed_counts"
    support: ClassVar = likelihoods.Poisson.support
    links: ClassVar = ("log",)
    parameters: ClassVar = ("psi",)
    domains: ClassVar = {"psi": "probability"}
    column_supports: ClassVar = {"exposure": likelihoods.Support("above 0", low=0)}

    exposure: str
    psi: likelihoods.Parameter | None = None

    def distribution(self, mu, psi, exposure):
        return pm.ZeroInflatedPoisson.dist(psi, mu * exposure)

    def mean(self, mu, psi, exposure):
        return psi * mu * exposure

    def variance(self, mu, psi, exposure):
        return psi * mu * exposure * (1 + (1 - psi) * mu * exposure)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    columns = {"x": rng.uniform(-1, 1, 24), "s": rng.uniform(0.5, 1.5, 24), "g": list("abc") * 8}
    return pd.DataFrame(columns).assign(y=rng.lognormal(1, 0.4, 24), k=rng.poisson(2, 24))


def build_grouped_fit(data, likelihood, field, formula="y ~ x"):
    values = {
        "coef": draw_around([1, 0.5]),
        f"{field}_coef": draw_around([-1, 0.4], seed=2),
        f"{field}_g_effect": draw_around([[-0.5], [0.0], [0.5]], seed=3),
        f"{field}_g_sd": GROUP_SD,
    }
    return build_fit(formula, data, values, likelihood=likelihood)


def compute_predictors(fit, rows, field="sigma"):
    """Return the draws (draws, rows) of both linear predictors. An unknown group has the effect 0."""
    X, effects = np.array([np.ones(len(rows)), rows.x]), fit.pooled[f"{field}_g_effect"][..., 0]
    dummies = np.array([rows.g == level for level in "abc"])
    return fit.pooled["coef"] @ X, fit.pooled[f"{field}_coef"] @ X + np.log(rows.s.values) + effects @ dummies


def compute_lognormal_mean(fit, rows):
    eta, log_sigma = compute_predictors(fit, rows)
    return np.exp(eta + np.exp(2 * log_sigma) / 2)


def compute_count_mean(fit, rows):
    eta, logit = compute_predictors(fit, rows, "psi")
    return special.expit(logit) * np.exp(eta) * rows.t.values


@pytest.fixture(scope="module")
def normal_fit(data):
    return build_grouped_fit(data, likelihoods.Normal(sigma=SIGMA), "sigma")


@pytest.fixture(scope="module")
def count_fit(data):
    return build_grouped_fit(
        data.assign(t=1.0 + data.index % 2), ExposedCounts(exposure="t", psi=SIGMA), "psi", "k ~ x"
    )


@pytest.mark.parametrize("case", ["log_normal", "back_transform", "logit"])
def test_predictions_and_effects_follow_every_term_of_a_parameter(data, count_fit, case):
    rows, fit, compute_mean = data.assign(t=1.0 + data.index % 2), count_fit, compute_count_mean
    if case != "logit":
        kind, formula = ("log_normal", "y ~ x") if case == "log_normal" else ("normal", "log(y) ~ x")
        fit = build_grouped_fit(data, {"kind": kind, "sigma": SIGMA}, "sigma", formula)
        compute_mean = compute_lognormal_mean

    def assert_difference(table, changed, reference, step=1.0):
        expected = (compute_mean(fit, changed) - compute_mean(fit, reference)).mean(axis=1) / step
        np.testing.assert_allclose(
            table[["mean", "sd"]].iloc[-1], [expected.mean(), expected.std(ddof=1)], 1e-4
        )

    np.testing.assert_allclose(fit.predict(scale="data")["mean"], compute_mean(fit, rows).mean(axis=0))
    for groups, known in (("fitted", rows), ("population", rows.assign(g="none"))):
        for name in "xs":
            changed = known.assign(**{name: known[name] + 1e-6})
            assert_difference(fit.slopes(name, scale="data", groups=groups), changed, known, 1e-6)
    assert_difference(fit.contrasts("g", scale="data"), rows.assign(g="c"), rows.assign(g="a"))
    assert_difference(fit.contrasts("s", [1, 2], scale="data"), rows.assign(s=2.0), rows.assign(s=1.0))


@pytest.mark.parametrize("source", ["fitted", "unseen", "population", "band"])
def test_a_new_group_varies_in_sigma_and_not_in_the_mean(normal_fit, source):
    row = pd.DataFrame({"x": [0.5], "s": 2.0, "g": "c" if source == "fitted" else "new"})
    eta, log_sigma = compute_predictors(normal_fit, row)
    variances = np.exp(2 * log_sigma) * (1 if source == "fitted" else np.exp(2 * GROUP_SD**2))
    expected_sd, groups = (
        np.sqrt(eta.var() + variances.mean()),
        "population" if source == "population" else "fitted",
    )
    table = (
        normal_fit.band("x", at={"s": 2}, grid=[0.5])
        if source == "band"
        else normal_fit.predict(row, groups=groups)
    )
    np.testing.assert_allclose(table[["mean", "sd"]].iloc[0], [eta.mean(), eta.std(ddof=1)])
    assert table["pred_sd"].item() == pytest.approx(expected_sd, rel=4 * 0.33 / DRAW_COUNT**0.5)
    draws = normal_fit.predict_draws(row, "predictive", groups=groups).values
    assert draws.std() == pytest.approx(expected_sd, rel=4 * 0.91 / DRAW_COUNT**0.5)


def test_group_effects_are_labelled_by_their_predictor(data):
    fit = build_grouped_fit(data, likelihoods.Normal(sigma=SIGMA), "sigma", "y ~ x + (1 | g)")
    effects = fit.group_effects()["mean"]
    np.testing.assert_allclose(effects.loc["sigma[g]", "Intercept"], [-0.5, 0, 0.5], atol=0.01)
    np.testing.assert_allclose(effects.loc["g", "Intercept"], 0.5, atol=0.01)
    assert [ax.get_title() for ax in fit.plot_groups()] == ["Intercept | g", "sigma[Intercept | g]"]
    (ax,) = fit.plot_groups("sigma[g]")
    assert "Effects of sigma are on the log scale" in get_figure_text(ax)
    assert "Coefficients of sigma are on the log" in get_figure_text(fit.plot_coefficients(["x", "sigma[x]"]))


def test_an_unidentified_parameter_marks_only_what_depends_on_it(data):
    rows, sigma = data.assign(z=data.x), "~ x + z"
    normal = build_fit("y ~ x", rows, {}, likelihood=likelihoods.Normal(sigma=sigma))
    lognormal = build_fit("y ~ x", rows, {}, likelihood=likelihoods.LogNormal(sigma=sigma))
    assert list(normal.predict({"x": [1, 1], "z": [1, 0]})["identified"]) == [True, False]
    assert "identified" not in normal.slopes("x")
    assert not lognormal.slopes("x")["identified"].any()


@pytest.mark.parametrize("kind", ["normal", "laplace"])
def test_cross_validation_integrates_over_the_effects_of_a_scale(kind):
    """With all else known, each pair's posterior is one-dimensional, and quadrature gives the scores."""
    rng, grid, field = (
        np.random.default_rng(0),
        np.linspace(-8, 8, 3201),
        "sigma" if kind == "normal" else "b",
    )
    y = rng.normal(size=(20, 2)) * np.exp(rng.normal(size=(20, 1)))
    y[0] = 60.0, 0.1
    densities = (stats.norm if kind == "normal" else stats.laplace).pdf(y[..., None], scale=np.exp(grid))
    prior = stats.norm.pdf(grid) / stats.norm.pdf(grid).sum()

    def build_pair_fit(posteriors):
        effects = np.array([rng.choice(grid, DRAW_COUNT, p=row / row.sum()) for row in posteriors])
        values = {"coef": 0.0, f"{field}_coef": 0.0, f"{field}_g_effect": effects.T[..., None]}
        data = pd.DataFrame({"y": y.ravel(), "g": np.repeat(list("abcdefghijklmnopqrst"), 2)})
        fields = {"likelihood": {"kind": kind, field: "~ (1 | g)"}, "group_priors": {f"{field}[g]": 1.0}}
        return build_fit("y ~ 1", data, values, **fields)

    joint, marginals = densities.prod(axis=1) @ prior, densities @ prior
    loo = build_pair_fit(densities.prod(axis=1) * prior).loo(max_refits=0)
    assert loo.n_bad_k == 0
    np.testing.assert_allclose(loo.elpd_i, np.log(joint[:, None] / marginals[:, ::-1]).ravel(), atol=0.15)
    unseen = build_pair_fit([prior] * 20)
    scores = score_held_out(unseen, unseen.design, np.zeros(40), np.arange(40))
    np.testing.assert_allclose(scores, np.log(marginals).ravel(), atol=0.1)


def test_the_sandwich_adjustment_covers_the_offset_and_effects_of_sigma():
    """Under uniform noise, log(sigma) has 0.4 times the sampling variance that the Normal implies."""
    rng, size = np.random.default_rng(0), 2000
    data = pd.DataFrame({"s": rng.lognormal(1, 0.5, 2 * size), "g": ["a", "b"] * size, "w": 1.0})
    sds = data.s * np.tile([0.5, 2.0], size)
    data["y"] = sds * rng.uniform(-(3**0.5), 3**0.5, 2 * size)
    precision = (sds**-2).sum()
    estimates = np.log(((data.y / data.s) ** 2).groupby(data.g).mean().to_numpy()[:, None]) / 2
    values = {
        "coef": draw_around([(data.y / sds**2).sum() / precision], precision**-0.5),
        "sigma_coef": draw_around([0.0], 1e-6, seed=2),
        "sigma_g_effect": draw_around(estimates, (2 * size) ** -0.5, seed=3),
    }
    likelihood = likelihoods.Normal(sigma="~ offset(log(s)) + (1 | g)")
    fit = build_fit("y ~ 1", data, values, likelihood=likelihood, weights={"column": "w", "kind": "survey"})
    adjusted = adjust_draws(fit.resolved, fit.design, fit.draws).pool_chains()
    for name, ratio in (("coef", 1.0), ("sigma_g_effect", 0.4**0.5)):
        np.testing.assert_allclose(adjusted[name].std(axis=0) / values[name].std(axis=0), ratio, rtol=0.08)


def test_every_output_reads_the_data_column_of_a_custom_likelihood(data, count_fit):
    rows = data.assign(t=1.0 + data.index % 2)
    (eta, logit), mean = compute_predictors(count_fit, rows, "psi"), compute_count_mean(count_fit, rows)
    psi, k = special.expit(logit), rows.k.to_numpy()
    expected = np.log(psi * stats.poisson.pmf(k, np.exp(eta) * rows.t.values) + (1 - psi) * (k == 0))
    tree = count_fit.to_idata(log_likelihood=True, posterior_predictive=True)
    np.testing.assert_allclose(tree.log_likelihood["k"].values.reshape(expected.shape), expected)
    np.testing.assert_array_equal(tree.constant_data["t"], rows.t)
    np.testing.assert_allclose(count_fit.residuals(loo=False)["fitted"], mean.mean(axis=0))
    r2 = mean.var(axis=1) / (mean.var(axis=1) + (k - mean).var(axis=1))
    assert count_fit.r2()["mean"] == pytest.approx(r2.mean())
    band = count_fit.band("x", at={"g": "a", "s": 1}, grid=[0.0])
    held = pd.DataFrame({"x": [0.0], "g": "a", "s": 1.0, "t": band.attrs["held"]["t"]})
    assert band["mean"].item() == pytest.approx(compute_count_mean(count_fit, held).mean())
    for method in (count_fit.predict, lambda new: count_fit.slopes(new=new)):
        with pytest.raises(br.InputError, match="column 't'"):
            method(data)
    assert np.isfinite(count_fit.loo(max_refits=0).elpd)
    assert np.isfinite(count_fit.coverage()).all(axis=None)


def test_a_large_band_follows_the_data_column_of_a_custom_likelihood(data):
    likelihood = ExposedCounts(exposure="t", psi=1 - 1e-9)
    fit = build_fit(
        "k ~ x", data.assign(t=1.0), {"coef": draw_around([0.0, 0.5], 1e-6)}, likelihood=likelihood
    )
    new = pd.DataFrame({"x": np.linspace(0, 0.5, 600), "t": [10.0, 1e4] * 300})
    table, rates = fit.predict(new), new.t * np.exp(new.x / 2)
    coverage = stats.poisson.cdf(table.pred_high, rates) - stats.poisson.cdf(table.pred_low - 1, rates)
    np.testing.assert_allclose(coverage[1::2], 0.94, atol=4 * (0.94 * 0.06 / DRAW_COUNT) ** 0.5)
    assert coverage.min() > 0.92


def test_residuals_against_an_unused_column_explain_that_it_is_not_kept(normal_fit):
    with pytest.raises(br.InputError, match="keeps only the columns that its model uses"):
        normal_fit.plot_residuals("k")
