import arviz_stats
import numpy as np
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.analysis.adequacy import compute_pit
from bayesreg.analysis.joint_likelihood import compute_joint_loglik
from tests.factories import (
    DRAW_COUNT,
    build_ar1_covariance,
    build_exact_fit,
    build_fit,
    draw_around,
    simulate_fit,
    simulate_line,
)


def test_r2_matches_its_definition_when_the_mean_is_large():
    data = simulate_line().assign(y=lambda d: d.y + 1e8)
    fit = build_exact_fit(data)
    fitted = fit.predict_draws().values.reshape(DRAW_COUNT, -1)
    explained = fitted.var(axis=1)
    expected = explained / (explained + (data.y.to_numpy() - fitted).var(axis=1))
    np.testing.assert_allclose(fit.r2()[["mean", "sd"]], [expected.mean(), expected.std(ddof=1)], rtol=1e-5)


@pytest.mark.parametrize("formula", ["{} ~ 1", "{} ~ x"])
def test_binomial_r2_equals_that_of_the_bernoulli_rows(formula):
    rng = np.random.default_rng(0)
    data = simulate_line(12).assign(n=rng.integers(0, 40, 12), w=rng.integers(1, 3, 12))
    data["k"] = rng.binomial(data.n, special.expit(data.x))
    trials = data.loc[data.index.repeat(data.n)]
    trials = trials.assign(success=trials.groupby(level=0).cumcount() < trials.k)
    values = {"coef": draw_around([0, 1] if "x" in formula else [0])}
    binomial = build_fit(
        formula.format("k"), data, values, likelihood={"kind": "binomial", "trials": "n"}, weights="w"
    )
    bernoulli = build_fit(formula.format("success"), trials, values, likelihood="bernoulli", weights="w")
    np.testing.assert_allclose(binomial.r2(), bernoulli.r2(), atol=1e-12)
    assert (binomial.r2()["mean"] > 0.1) == ("x" in formula)


def test_leave_one_out_residuals_are_the_deleted_residuals():
    data = simulate_line(20)
    fit = build_exact_fit(data)
    hat = fit.design.X @ np.linalg.pinv(fit.design.X)
    residuals, complement = data.y - hat @ data.y, 1 - np.diag(hat)
    table = fit.residuals(loo=True)
    np.testing.assert_allclose(table.residual, residuals / complement, atol=4 / np.sqrt(DRAW_COUNT))
    np.testing.assert_allclose(
        table.standardised, residuals / np.sqrt(complement), atol=4 / np.sqrt(DRAW_COUNT)
    )
    with pytest.raises(br.InputError, match="`loo`"):
        fit.residuals(loo="yes")


def test_a_hierarchical_prior_gets_leave_one_out_residuals():
    fit = build_fit("y ~ x", simulate_line(), {"coef": draw_around([1, 2])}, prior="horseshoe")
    assert fit.residuals().equals(fit.residuals(loo=True))


def test_residuals_are_standardised_by_the_noise():
    fit, data, _ = simulate_fit("poisson")
    table, fitted = fit.residuals(), fit.predict()["mean"]
    np.testing.assert_allclose(
        table.T, [data.y, fitted, data.y - fitted, (data.y - fitted) / np.sqrt(fitted)]
    )


def test_intervals_cover_held_out_rows():
    """Average over training sets, because the coverage given one training set is not nominal."""
    coverages = []
    for seed in range(40):
        new = simulate_line(100, seed=1000 + seed)
        table = br.fit("y ~ x", simulate_line(15, seed), seed=seed).predict(new)
        coverages.append(new.y.between(table.pred_low, table.pred_high).mean())
    assert np.mean(coverages) == pytest.approx(0.94, abs=3 * stats.sem(coverages))


@pytest.mark.parametrize("kind", ["normal", "gamma", "bernoulli", "poisson"])
def test_a_well_specified_model_is_calibrated(kind):
    fit, data, _ = simulate_fit(kind, n=400)
    for table in (fit.coverage(), fit.coverage(data)):
        nominal = table.index.to_numpy()
        assert (abs(table.observed - nominal) < 4 * np.sqrt(nominal * (1 - nominal) / 400)).all()
    assert table.loc[0.5, "high"] == pytest.approx(0.5 + 1.88 * 0.025, abs=0.003)


def test_underestimated_sigma_gives_low_coverage():
    table = build_fit(
        "y ~ x", simulate_line(300), {"coef": draw_around([1, 2], 0.01), "sigma": 0.5}
    ).coverage()
    assert (table.observed < table.low)[0.4:].all()


def test_training_rows_are_left_out_of_their_own_coverage():
    data = simulate_line(12)
    fit = build_exact_fit(data)
    hat = fit.design.X @ np.linalg.pinv(fit.design.X)
    expected = stats.norm.cdf((data.y - hat @ data.y) / np.sqrt(1 - np.diag(hat)))
    np.testing.assert_allclose(
        compute_pit(fit, fit.design, np.arange(12), 1), expected, atol=2 / np.sqrt(DRAW_COUNT)
    )


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # raised inside ArviZ
def test_sensitivity_equals_arviz_and_finds_a_conflict():
    data, noise = simulate_line(), {"kind": "normal", "sigma": 1}
    fit = br.fit("y ~ x", data, likelihood=noise, prior={"kind": "normal", "mu": 0, "sigma": 0.2}, seed=1)
    table, tree = fit.prior_sensitivity(), fit.to_idata(log_likelihood=True, log_prior=True)
    for group in ("prior", "likelihood"):
        np.testing.assert_allclose(
            table[group], arviz_stats.psense(tree, group=group)["coef"], rtol=0.05, atol=0.005
        )
    assert table.diagnosis["x"] == "prior and data conflict"
    narrow_fit = br.fit(
        "y ~ x", data, likelihood=noise, prior={"kind": "normal", "mu": 2, "sigma": 0.01}, seed=1
    )
    assert narrow_fit.prior_sensitivity().diagnosis["x"] == "strong prior, weak data"
    assert list(build_exact_fit(data).prior_sensitivity().diagnosis) == ["ok", "ok"]


def test_joint_likelihood_under_ar1_noise_matches_scipy():
    data = simulate_line(100).assign(t=np.arange(100))
    fit = build_fit("y ~ x", data, {}, noise={"kind": "ar1", "time": "t"})
    expected = [
        stats.multivariate_normal(
            fit.design.X @ coef, sigma**2 * build_ar1_covariance(data.t, np.zeros(100), rho)
        ).logpdf(data.y)
        for coef, sigma, rho in zip(
            *(fit.pooled[name][::1000] for name in ("coef", "sigma", "rho")), strict=True
        )
    ]
    np.testing.assert_allclose(np.diff(compute_joint_loglik(fit)[::1000]), np.diff(expected))
