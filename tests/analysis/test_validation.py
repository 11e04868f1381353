import tracemalloc

import arviz_stats
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import bayesreg as br
from tests.factories import (
    DRAW_COUNT,
    build_ar1_covariance,
    build_exact_fit,
    build_fit,
    compute_flat_posterior,
    list_likelihood_cases,
    simulate_fit,
    simulate_line,
)


def compute_held_out_logp(data, row, known, covariance=None):
    """Return the exact log density of `row` given the `known` rows, for a line under flat priors."""
    C = np.eye(len(data)) if covariance is None else covariance
    X, y, inner = np.column_stack([np.ones(len(data)), data.x]), data.y.to_numpy(), C[np.ix_(known, known)]
    mean, coef_covariance = compute_flat_posterior(data.x[known], y[known], inner)
    gain = np.linalg.solve(inner, C[known, row])
    adjusted_x = X[row] - gain @ X[known]
    variance = C[row, row] - gain @ C[known, row] + adjusted_x @ coef_covariance @ adjusted_x
    return stats.norm.logpdf(y[row], adjusted_x @ mean + gain @ y[known], np.sqrt(variance))


def compute_exact_loo(data, covariance=None):
    rows = np.arange(len(data))
    return np.array([compute_held_out_logp(data, row, rows != row, covariance) for row in rows])


@pytest.mark.parametrize("kind", list_likelihood_cases())
def test_equals_arviz_on_scipys_log_likelihood(kind):
    fit, data, distribution = simulate_fit(kind, n=70)
    reference = distribution(fit.predict_draws(kind="linear").values)
    tree = fit.to_idata(log_likelihood=True)
    density = reference.logpmf if fit.resolved.likelihood.support.whole else reference.logpdf
    np.testing.assert_allclose(tree.log_likelihood["y"], density(data.y.to_numpy()), atol=1e-9)
    actual, expected = fit.loo(), arviz_stats.loo(tree)
    np.testing.assert_allclose(
        [actual.elpd, actual.se, actual.p], [expected.elpd, expected.se, expected.p], rtol=1e-6
    )
    np.testing.assert_allclose(
        [actual.elpd_i, actual.pareto_k], [expected.elpd_i, expected.pareto_k], atol=1e-6
    )


def test_equals_exact_leave_one_out():
    data = simulate_line()
    loo = build_exact_fit(data).loo()
    np.testing.assert_allclose(loo.elpd_i, compute_exact_loo(data), atol=4 / np.sqrt(DRAW_COUNT))
    assert (loo.n_bad_k, loo.refitted.sum()) == (0, 0)


@pytest.mark.parametrize("kind", ["known_se", "covariance"])
def test_loo_conditions_on_all_other_rows(kind):
    data = simulate_line().assign(t=np.random.default_rng(1).permutation(40)[:30], se=np.linspace(1, 3, 30))
    covariance = (
        np.diag(data.se**2) if kind == "known_se" else build_ar1_covariance(data.t, np.zeros(30), 0.5)
    )
    fields = {"known_se": {"column": "se"}, "covariance": {"matrix": covariance}}
    loo = build_exact_fit(data, covariance, noise={"kind": kind, **fields[kind]}).loo()
    np.testing.assert_allclose(loo.elpd_i, compute_exact_loo(data, covariance), atol=4 / np.sqrt(DRAW_COUNT))


def test_ar1_scores_are_conditional_on_earlier_rows():
    data = simulate_line().assign(t=np.random.default_rng(1).permutation(40)[:30]).sort_values("t")
    covariance = build_ar1_covariance(data.t, np.zeros(30), 0.5)
    cholesky = np.linalg.cholesky(covariance)
    X, y = (np.linalg.solve(cholesky, values) for values in (np.c_[np.ones(30), data.x], data.y))
    hat = X @ np.linalg.pinv(X)
    sd = (1 - np.diag(hat)) ** -0.5
    expected = stats.norm.logpdf((y - hat @ y) * sd**2, scale=sd) - np.log(np.diag(cholesky))
    shuffled = data.sort_index()
    fit = build_exact_fit(
        shuffled,
        build_ar1_covariance(shuffled.t, np.zeros(30), 0.5),
        noise={"kind": "ar1", "time": "t", "rho": 0.5},
    )
    np.testing.assert_allclose(fit.loo().elpd_i[data.index], expected, atol=4 / np.sqrt(DRAW_COUNT))


def test_log_likelihood_under_ar1_noise_with_a_formula_for_sigma():
    data = simulate_line(12).assign(t=np.arange(12) // 2, g=["a", "b"] * 6)
    noise = {"kind": "ar1", "time": "t", "series": "g"}
    fit = build_fit("y ~ x", data, {}, noise=noise, likelihood={"kind": "normal", "sigma": "~ x"})
    sds = np.exp(fit.pooled["sigma_coef"][0] @ fit.design.X.T)
    cholesky = np.linalg.cholesky(
        np.outer(sds, sds) * build_ar1_covariance(data.t, data.g, fit.pooled["rho"][0])
    )
    innovations = np.linalg.solve(cholesky, data.y - fit.predict_draws(kind="linear").values[0, 0])
    exported = fit.to_idata(log_likelihood=True).log_likelihood["y"][0, 0]
    np.testing.assert_allclose(exported, stats.norm.logpdf(innovations) - np.log(np.diag(cholesky)))


def test_known_standard_errors_under_heavy_tails_and_a_log_link():
    data = simulate_line(12).abs().assign(se=np.arange(1, 13))
    likelihood, noise = {"kind": "student_t", "nu": 4, "link": "log"}, {"kind": "known_se", "column": "se"}
    fit = build_fit("y ~ x", data, {}, likelihood=likelihood, noise=noise)
    reference = stats.t(4, np.exp(fit.predict_draws(kind="linear").values), data.se.to_numpy())
    tree = fit.to_idata(log_likelihood=True, posterior_predictive=True)
    np.testing.assert_allclose(tree.log_likelihood["y"], reference.logpdf(data.y.to_numpy()))
    assert stats.kstest(reference.cdf(tree.posterior_predictive["y"]).ravel(), "uniform").pvalue > 0.001


def test_weights_count_as_repeated_rows():
    data = simulate_line().assign(w=np.arange(30) % 4)
    repeated = build_exact_fit(data.loc[data.index.repeat(data.w)])
    fields = repeated.model.get_non_defaults() | {"weights": "w"}
    weighted = build_fit(fields.pop("formula"), data, repeated.pooled, **fields)
    actual, expected = weighted.loo(), repeated.loo()
    np.testing.assert_allclose([actual.elpd, actual.se, actual.p], [expected.elpd, expected.se, expected.p])
    np.testing.assert_allclose(weighted.r2(), repeated.r2())
    np.testing.assert_allclose(
        weighted.prior_sensitivity().likelihood, repeated.prior_sensitivity().likelihood, rtol=1e-5
    )


def simulate_outlier_data():
    data = simulate_line()
    data.loc[7] = [15.0, 27.0]
    return data


def test_a_row_with_a_high_k_is_refitted():
    data = simulate_outlier_data()
    fit = build_exact_fit(data)
    with pytest.warns(UserWarning, match="unreliable for 1 of 30 rows"):
        approximate = fit.loo(max_refits=0)
    loo, exact = fit.loo(), compute_exact_loo(data)
    assert (approximate.n_bad_k, loo.n_bad_k) == (1, 0)
    assert list(loo.refitted[loo.refitted].index) == [7]
    assert abs(loo.elpd_i[7] - exact[7]) < 0.15 < abs(approximate.elpd_i[7] - exact[7])
    assert "rows refitted: 1" in repr(loo)


def test_a_refit_leaves_out_one_copy_of_a_weighted_row():
    data = simulate_outlier_data().assign(w=1.0)
    data.loc[7, "w"] = 1.01
    loo = build_exact_fit(data, np.diag(1 / data.w), weights={"column": "w", "kind": "frequency"}).loo()
    mean, coef_covariance = compute_flat_posterior(data.x, data.y, np.diag(1 / data.w.replace(1.01, 0.01)))
    x = np.array([1, 15])
    assert loo.refitted[7]
    assert loo.elpd_i[7] == pytest.approx(
        stats.norm.logpdf(27, x @ mean, np.sqrt(1 + x @ coef_covariance @ x)), abs=0.15
    )


def build_survey_fit(data, factor=1.0):
    weights = data.w * data.w.sum() / (data.w**2).sum()
    survey = {"column": "w", "kind": "survey"}
    return build_exact_fit(data.assign(w=data.w * factor), np.diag(1 / weights), weights=survey), weights


def test_survey_weights_leave_out_whole_rows():
    data = simulate_line(40).assign(w=np.random.default_rng(3).lognormal(7, 0.8, 40))
    data.loc[7, ["x", "y", "w"]] = [9.0, 18.5, data.w.max()]
    fit, weights = build_survey_fit(data)
    expected = []
    for row in range(40):
        others = data.drop(row)
        mean, covariance = compute_flat_posterior(others.x, others.y, np.diag(1 / weights.drop(row)))
        x = np.array([1, data.x[row]])
        expected.append(stats.norm.logpdf(data.y[row], x @ mean, np.sqrt(1 + x @ covariance @ x)))
    loo = fit.loo()
    assert loo.refitted[7]
    np.testing.assert_allclose(loo.elpd_i, expected, atol=6 / np.sqrt(DRAW_COUNT))


def test_survey_errors_are_design_based_and_scale_invariant():
    data = simulate_line(60).assign(w=np.random.default_rng(3).uniform(500, 5000, 60))
    (fit, weights), (scaled, _) = build_survey_fit(data), build_survey_fit(data, factor=1e-4 / 3)
    loo = fit.loo()
    # The sandwich standard error of a weighted mean, times the sum of the weights.
    regression = sm.WLS(loo.elpd_i, np.ones(60), weights).fit(cov_type="HC1")
    np.testing.assert_allclose([loo.elpd, loo.se], weights.sum() * np.r_[regression.params, regression.bse])
    table = br.compare({"original": fit, "scaled": scaled})
    np.testing.assert_allclose(table[["elpd", "se"]], [[loo.elpd, loo.se]] * 2)
    for method in ("r2", "coverage", "residuals"):
        np.testing.assert_allclose(getattr(fit, method)(), getattr(scaled, method)(), rtol=1e-6)


def test_precision_weights_are_scored_as_standard_errors():
    data = simulate_line().assign(w=np.linspace(0.2, 3, 30))
    fit = build_exact_fit(data, np.diag(1 / data.w), weights={"column": "w", "kind": "precision"})
    np.testing.assert_allclose(
        fit.loo().elpd_i, compute_exact_loo(data, np.diag(1 / data.w)), atol=4 / np.sqrt(DRAW_COUNT)
    )
    assert br.compare({"weighted": fit, "plain": build_exact_fit(data)}).elpd["weighted"] == fit.loo().elpd


@pytest.mark.parametrize("sizes", [[20] * 9, [4, 30, 9, 50, 2, 21, 14, 40, 10]])
def test_kfold_errors_are_over_the_units_left_out(sizes):
    rng, site = np.random.default_rng(4), np.repeat(np.arange(9), sizes)
    data = simulate_line(180).assign(z=rng.normal(size=9)[site])
    data["y"] += data.z + rng.normal(size=9)[site]
    scores = {
        "x": build_exact_fit(data).kfold(3, by=site),
        "z": build_exact_fit(data, formula="y ~ z").kfold(3, by=site),
    }

    def compute_clustered_error(pointwise):
        return (
            180
            * sm.OLS(pointwise.values, np.ones(180)).fit(cov_type="cluster", cov_kwds={"groups": site}).bse[0]
        )

    assert scores["x"].se == pytest.approx(compute_clustered_error(scores["x"].elpd_i))
    differences = scores["x"].elpd_i - scores["z"].elpd_i
    assert br.compare(scores).dse.max() == pytest.approx(compute_clustered_error(differences))


def test_a_row_that_alone_identifies_a_flat_coefficient_stays_unreliable():
    data = simulate_line().assign(x=np.arange(30) == 0).astype(float)
    with pytest.warns(UserWarning, match="unreliable for 1 of 30"):
        assert build_exact_fit(data).loo().n_bad_k == 1
    with pytest.raises(br.InputError, match=r"Without fold \d: The data cannot tell apart"):
        build_exact_fit(data).kfold(2)


@pytest.mark.parametrize("correlated", [False, True])
def test_kfold_equals_the_exact_held_out_densities(correlated):
    data = simulate_line().assign(t=np.arange(30))
    covariance = build_ar1_covariance(data.t, np.zeros(30), 0.5) if correlated else None
    result = build_exact_fit(
        data, covariance, noise={"kind": "covariance", "matrix": covariance} if correlated else None
    ).kfold(3)
    assert list(result.folds.value_counts()) == [10, 10, 10]
    expected = [
        compute_held_out_logp(data, row, (result.folds != result.folds[row]).to_numpy(), covariance)
        for row in range(30)
    ]
    np.testing.assert_allclose(result.elpd_i, expected, atol=4 / np.sqrt(DRAW_COUNT / 2))


def test_kfold_by_group_predicts_each_group_as_a_new_one():
    rng = np.random.default_rng(5)
    data = simulate_line(24).assign(g=np.arange(24) % 6)
    data["y"] += rng.normal(size=6)[data.g]
    known = {"likelihood": {"kind": "normal", "sigma": 1}, "prior": "flat", "intercept_prior": "flat"}
    fit = br.fit("y ~ x + (1 | g)", data, group_priors={"g": 1.0}, seed=1, **known)
    result = fit.kfold(3, by="g")
    assert (result.folds.groupby(data.g).nunique() == 1).all()
    covariance = np.eye(24) + np.equal.outer(data.g.values, data.g.values)
    expected = [
        compute_held_out_logp(data, row, (result.folds != result.folds[row]).to_numpy(), covariance)
        for row in range(24)
    ]
    np.testing.assert_allclose(result.elpd_i, expected, atol=0.15)
    assert result.folds.equals(fit.kfold(3, by=data.g).folds)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 1}, "`k`"),
        ({"by": "site"}, "site"),
        ({"by": [1, 2]}, "30 rows"),
        ({"by": np.ones(30)}, "two values"),
    ],
)
def test_kfold_rejects_invalid_arguments(arguments, message):
    with pytest.raises(br.InputError, match=message):
        build_exact_fit(simulate_line()).kfold(**arguments)


def test_loo_memory_is_bounded():
    build_exact_fit(simulate_line()).loo()  # imports what it needs
    fit = build_fit(
        "y ~ x",
        simulate_line(10_000),
        {"coef": build_exact_fit(simulate_line()).pooled["coef"] / 100 + [1, 2], "sigma": 1.0},
    )
    fit = br.Fit(fit.resolved, fit.design, fit.draws, fit.diagnostics, fit.settings.replace(cores=2))
    tracemalloc.start()
    loo = fit.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * DRAW_COUNT * 10_000 * 8
    assert loo.elpd == pytest.approx(-10_000 * stats.norm.entropy(), abs=4 * loo.se)
