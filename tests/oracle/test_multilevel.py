"""Group terms, several learned scales and a learned rho, against dense algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.oracle import multilevel
from bayesreg.oracle.marginals import Marginals
from bayesreg.oracle.rows import reduce_dense_rows
from bayesreg.oracle.solution import solve_posterior
from tests.factories import build_ar1_covariance
from tests.oracle.dense_reference import (
    build_correlation_rule,
    build_dummies,
    build_scale_rule,
    build_slope_covariance,
    describe_linear_model,
    integrate_dense,
    stack_blocks,
)

TOLERANCE = 0.003  # in posterior sds
BAND, PREDICTIVE = ["mean", "sd", "hdi_low", "hdi_high"], ["mean", "pred_sd", "pred_low", "pred_high"]
SD_PRIOR, LOG_SD_PRIOR = priors.HalfNormal(sigma=1.5), stats.halfnorm(scale=1.5).logpdf
FIELDS = {
    "prior": priors.Normal(mu=0, sigma=3),
    "intercept_prior": priors.Normal(mu=0, sigma=3),
    "likelihood": likelihoods.Normal(sigma=SD_PRIOR),
}


def simulate_table(level_count, size, seed=0, sd=1.0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(level_count), size)
    t = np.tile(np.arange(size), level_count)
    x = rng.normal(size=len(g))
    effects = sd * rng.normal(size=(3, max(level_count, 3)))
    y = x + effects[0, g] + effects[1, g] * x / 2 + effects[2, t % 3] / 2 + rng.normal(size=len(g))
    return pd.DataFrame({"g": g, "h": t % 3, "t": t, "x": x, "y": y})


def build_design(table, *group_columns):
    """Return the columns of `y ~ x` with the intercept at the mean of x, then `group_columns`."""
    return np.column_stack([np.ones(len(table)), table.x - table.x.mean(), *group_columns])


def assert_tables_agree(actual, expected):
    assert_allclose(
        np.asarray(actual) / expected[:, 1:2], expected / expected[:, 1:2], atol=TOLERANCE, rtol=0
    )


def assert_scales_agree(exact, dense, rows):
    expected = np.array([dense.compute_moments(values) for values in rows.values()])
    assert_tables_agree(exact.summary().loc[list(rows), ["mean", "sd"]], expected)


@pytest.fixture
def centred_table():
    """A table whose x has mean 0, so that the intercept's prior is the same at zero and at the mean."""
    table = simulate_table(4, 6)
    return table.assign(x=table.x - table.x.mean())


@pytest.mark.parametrize("second", ["h", "g:h"], ids=["crossed", "nested"])
def test_two_factors(centred_table, second):
    table = centred_table
    labels = table.h if second == "h" else 3 * table.g + table.h
    priors_by_factor = {"g": SD_PRIOR, second: SD_PRIOR}
    exact = br.exact(f"y ~ x + (1 | g) + (1 | {second})", table, group_priors=priors_by_factor, **FIELDS)
    design = build_design(table, build_dummies(table.g), build_dummies(labels))

    def build_model(first_sd, second_sd, sigma):
        covariance = stack_blocks(
            9 * np.eye(2), first_sd**2 * np.eye(4), second_sd**2 * np.eye(labels.nunique())
        )
        targets = np.eye(design.shape[1])
        return describe_linear_model(design, table.y.to_numpy(), covariance, sigma**2 * np.eye(24), targets)

    rules = {
        name: build_scale_rule(0, 6, count, LOG_SD_PRIOR)
        for name, count in [("first_sd", 18), ("second_sd", 36)]
    }
    dense = integrate_dense(rules | {"sigma": build_scale_rule(0.4, 4, 18, LOG_SD_PRIOR)}, build_model)
    assert_tables_agree(pd.concat([exact.summary()[:2], exact.group_effects()]), dense.summarise_targets())
    names = ["sd(Intercept | g)", f"sd(Intercept | {second})", "sigma"]
    assert_scales_agree(exact, dense, dict(zip(names, dense.values.values(), strict=True)))
    assert exact.log_evidence == pytest.approx(dense.log_evidence, abs=1e-3)


@pytest.mark.parametrize("at_means", [True, False])
def test_correlated_slopes(at_means, monkeypatch):
    table = simulate_table(4, 5, seed=1).assign(x=lambda table: table.x + 1)
    group_priors = {"g": "half_normal"} if at_means else {"g": SD_PRIOR, "cor(g)": priors.LKJ(eta=2)}
    exact = br.exact("y ~ x + (x | g)", table, group_priors=group_priors, **FIELDS)
    (group,) = exact.resolved.groups
    assert bool(group.centre) == at_means
    centre = table.x.mean() * at_means
    coefficient_centre = exact.resolved.mean.centre_point[1]
    columns = [
        np.ones(20),
        table.x - coefficient_centre,
        build_dummies(table.g, 1, table.x.to_numpy() - centre),
    ]
    design, targets = np.column_stack(columns), np.eye(10)
    targets[0, 1], targets[range(2, 6), range(6, 10)] = -coefficient_centre, -centre

    def build_model(first_sd, second_sd, correlation, sigma):
        covariance = stack_blocks(9 * np.eye(2), build_slope_covariance(first_sd, second_sd, correlation, 4))
        return describe_linear_model(design, table.y.to_numpy(), covariance, sigma**2 * np.eye(20), targets)

    counts = [14, 26] if at_means else [20, 17]  # more for the sd that is nearer to zero
    rules = {
        name: build_scale_rule(0, 4.2 * sd.sigma, count, stats.halfnorm(scale=sd.sigma).logpdf)
        for name, sd, count in zip(["first_sd", "second_sd"], group.sds, counts, strict=True)
    }
    rules |= {
        "correlation": build_correlation_rule(9, 2),
        "sigma": build_scale_rule(0.35, 3.2, 16, LOG_SD_PRIOR),
    }
    dense = integrate_dense(rules, build_model)
    first, second, correlation, sigma = dense.values.values()
    at_zero = np.sqrt(first**2 - 2 * centre * correlation * first * second + (centre * second) ** 2)
    rows = {"sd(Intercept | g)": at_zero, "sd(x | g)": second, "sigma": sigma}
    rows["cor(Intercept, x | g)"] = (correlation * first - centre * second) / at_zero
    results, expected = [exact], dense.summarise_targets()
    if not at_means:  # in the elliptic coordinates that a column far from zero gets
        monkeypatch.setattr(multilevel, "_DISTANT_SDS", 0)
        results.append(br.exact(exact.model, table))
    for result in results:
        assert_tables_agree(pd.concat([result.summary()[:2], result.group_effects()]), expected)
        assert_scales_agree(result, dense, rows)
        assert result.solution.log_evidence == pytest.approx(dense.log_evidence, abs=1e-3)


@pytest.mark.parametrize("level_count", [3, 6])
def test_the_hdi_of_a_skewed_heavy_tailed_sd(level_count):
    rng = np.random.default_rng(level_count)
    y, se = 3 * rng.normal(size=level_count), rng.uniform(0.5, 1, level_count)
    model = br.Model("y ~ 1 + (1 | g)", noise=br.noise.KnownSE(column="se"), intercept_prior="flat")
    exact = br.exact(
        model, {"y": y, "se": se, "g": range(level_count)}, group_priors={"g": priors.HalfCauchy(beta=2)}
    )
    sds = np.exp(np.linspace(-15, 15, 60_001))
    precisions = 1 / (sds[:, None] ** 2 + se**2)
    residuals = y - (precisions @ y / precisions.sum(axis=1))[:, None]
    log_density = (np.log(precisions) - precisions * residuals**2).sum(axis=1) - np.log(
        precisions.sum(axis=1)
    )
    log_density = log_density / 2 + stats.halfcauchy.logpdf(sds, scale=2)
    weights = special.softmax(log_density + np.log(sds))
    inside = sds[(order := np.argsort(-log_density))[weights[order].cumsum() < 0.94]]
    mean = weights @ sds
    expected = [mean, np.sqrt(weights @ (sds - mean) ** 2), inside.min(), inside.max()]
    assert_tables_agree(exact.summary().loc[["sd(Intercept | g)"]], np.array([expected]))


def test_moments_that_do_not_exist_are_infinite():
    table = br.exact("y ~ x + (1 | g)", simulate_table(2, 5), intercept_prior="flat").summary()
    assert np.isinf(table["sd"]).tolist() == [True, False, False, True]  # the sd's density decays as sd**-3
    assert np.isfinite(table.drop(columns="sd")).all(axis=None)


def test_both_modes_are_found_where_the_prior_and_the_data_conflict():
    """Either the intercept is far from its prior mean, or the group effects are large."""
    table = simulate_table(8, 4).assign(y=lambda table: table.y + 1000)
    fields = {"intercept_prior": priors.Normal(mu=0, sigma=97.5), "likelihood": likelihoods.Normal(sigma=1)}
    exact = br.exact("y ~ 1 + (1 | g)", table, group_priors={"g": priors.LogNormal(mu=0, sigma=4)}, **fields)
    design = np.column_stack([np.ones(32), build_dummies(table.g)])

    def build_model(sd):
        covariance = stack_blocks(97.5**2 * np.eye(1), sd**2 * np.eye(8))
        return describe_linear_model(design, table.y.to_numpy(), covariance, np.eye(32), np.eye(9))

    logs = np.linspace(-25, 10, 1401)
    dense = integrate_dense(
        {"sd": (np.exp(logs), stats.norm.logpdf(logs, 0, 4) + np.log(0.025))}, build_model
    )
    assert 0.05 < (expected := dense.weights[logs > 4].sum()) < 0.95
    assert exact.probability("sd(Intercept | g)", low=np.exp(4)) == pytest.approx(expected, abs=1e-4)
    assert exact.mean["Intercept"] == pytest.approx(dense.weights @ dense.means[:, 0], rel=1e-4)
    assert exact.log_evidence == pytest.approx(dense.log_evidence, abs=1e-4)


@pytest.mark.parametrize("factor", [None, "g", "h"], ids=["no groups", "a group per series", "across series"])
def test_a_learned_rho_with_forecasts(factor):
    table = simulate_table(3, 7).drop(index=[2, 10, 11]).sample(frac=1, random_state=0)
    table["x"] -= table.x.mean()
    new = pd.DataFrame({"g": [0, 1, 7], "h": [1, 9, 0], "t": [7, 9, 7], "x": [0.5, -1, 2]})
    formula, groups = (f"y ~ x + (1 | {factor})", {factor: SD_PRIOR}) if factor else ("y ~ x", {})
    exact = br.exact(formula, table, noise=br.noise.AR1(time="t", series="g"), group_priors=groups, **FIELDS)
    both, n = pd.concat([table, new]), len(table)
    X, lags = np.column_stack([np.ones(n + 3), both.x]), np.abs(np.subtract.outer(*[both.t.to_numpy()] * 2))
    same_series, same_level = (np.equal.outer(*[both[name].to_numpy()] * 2) for name in ("g", factor or "g"))

    def build_model(rho, sigma, sd=0.0):
        joint = 9 * X @ X.T + sd**2 * same_level + sigma**2 * same_series * rho**lags / (1 - rho**2)
        return joint[:, :n, :n], table.y.to_numpy(), joint[:, n:, :n], 0.0, np.linalg.diagonal(joint)[:, n:]

    rules = {"rho": build_correlation_rule(30), "sigma": build_scale_rule(0.35, 4, 20, LOG_SD_PRIOR)}
    dense = integrate_dense(
        rules | ({"sd": build_scale_rule(0, 7, 18, LOG_SD_PRIOR)} if factor else {}), build_model
    )
    assert_scales_agree(exact, dense, {"rho": dense.values["rho"], "sigma": dense.values["sigma"]})
    assert exact.log_evidence == pytest.approx(dense.log_evidence, abs=1e-3)
    assert_tables_agree(exact.predict(new)[PREDICTIVE][:2], dense.summarise_targets()[:2])
    assert exact.predict(new)["mean"].iloc[2] == pytest.approx(dense.weights @ dense.means[:, 2], abs=1e-3)


def test_two_learned_prior_scales(centred_table):
    table, learned = centred_table, priors.Normal(mu=0, sigma=SD_PRIOR, unit=1)
    table["t"] -= table.t.mean()
    exact = br.exact("y ~ x + t", table, **FIELDS | {"prior": None}, term_priors={"x": learned, "t": learned})
    design = build_design(table, table.t)

    def build_model(first, second, sigma):
        covariance = stack_blocks(9 * np.eye(1), first**2, second**2)
        return describe_linear_model(design, table.y.to_numpy(), covariance, sigma**2 * np.eye(24), np.eye(3))

    rules = dict.fromkeys(["first", "second"], build_scale_rule(0, 7, 26, LOG_SD_PRIOR))
    dense = integrate_dense(rules | {"sigma": build_scale_rule(0.5, 4, 16, LOG_SD_PRIOR)}, build_model)
    assert_tables_agree(exact.summary()[:3], dense.summarise_targets())
    assert exact.solution.log_evidence == pytest.approx(dense.log_evidence, abs=1e-3)


@settings(max_examples=16)
@given(st.integers(0, 10_000), st.sampled_from(["weights", "known_se", "covariance", "ar1"]))
def test_fixed_scales_under_any_noise_with_an_offset(seed, kind):
    rng = np.random.default_rng(seed)
    table = simulate_table(rng.integers(2, 6), rng.integers(3, 6), seed)
    n = len(table)
    table = table.assign(x=table.x - table.x.mean(), o=rng.normal(size=n), w=rng.integers(1, 4, n))
    matrix = build_ar1_covariance(table.t.to_numpy(), table.g.to_numpy(), 0.6)
    fields, noise = {
        "weights": ({"weights": {"kind": "precision", "column": "w"}}, np.diag(1 / table.w)),
        "known_se": ({"noise": br.noise.KnownSE(column="w")}, np.diag(table.w**2)),
        "covariance": ({"noise": br.noise.Covariance(matrix=matrix + 0.2)}, matrix + 0.2),
        "ar1": ({"noise": br.noise.AR1(time="t", series="g", rho=0.6)}, matrix),
    }[kind]
    fields |= FIELDS | {"likelihood": likelihoods.Normal(sigma=0.7), "group_priors": {"g": 2.0, "h": 0.5}}
    exact = br.exact("y ~ x + offset(o) + (x || g) + (x || h)", table, **fields)
    by_g, by_h = (build_dummies(table[name], 1, table.x.to_numpy()) for name in "gh")
    design = build_design(table, by_g, by_h)
    covariance = np.diag(np.repeat([9, 4, 0.25], [2, by_g.shape[1], by_h.shape[1]]))
    total, y = design @ covariance @ design.T + 0.49 * noise, table.y - table.o
    gain = np.linalg.solve(total, design @ covariance).T
    actual = pd.concat([exact.summary(), exact.group_effects()])
    assert_allclose(actual["mean"], gain @ y, atol=1e-9)
    assert_allclose(actual["sd"] ** 2, np.diag(covariance - gain @ design @ covariance))
    assert_allclose(exact.cov, (covariance - gain @ design @ covariance)[:2, :2], atol=1e-9)
    assert_allclose(exact.predict()["mean"], design @ gain @ y + table.o, atol=1e-9)
    assert exact.log_evidence == pytest.approx(stats.multivariate_normal.logpdf(y, cov=total))


def test_frequency_weights_repeat_rows_and_updates_add_them():
    table = simulate_table(5, 4).assign(w=[1, 2, 3, 1] * 5)
    model = br.Model("y ~ x + (1 | g)", group_priors={"g": SD_PRIOR}, **FIELDS)
    repeated = table.loc[table.index.repeat(table.w)]
    expected = br.exact(model, repeated)
    updated = br.exact(model, repeated[:17]).update(repeated[17:])  # which adds two levels
    for exact in br.exact(model, table, weights="w"), updated:
        assert_tables_agree(exact.group_effects(), expected.group_effects().to_numpy())
        assert_tables_agree(exact.summary(), expected.summary().to_numpy())
        assert_allclose(exact.predict(table)["mean"], expected.predict(table)["mean"], atol=1e-5)
        assert exact.log_evidence == pytest.approx(expected.log_evidence, abs=1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        {"prior": "ridge"},
        {"prior": "spike_slab"},
        {"prior": priors.Normal(mu=1, sigma=0.5, times_noise=True)},
        {"likelihood": likelihoods.Normal(tau=priors.Gamma(alpha=2, beta=1, shift=0.1))},
    ],
    ids=["ridge", "spike_slab", "times_noise", "shifted tau"],
)
def test_the_lattice_agrees_with_the_diagonalised_solution(fields):
    exact = br.exact("y ~ x + t", simulate_table(3, 5), **fields)
    solution = solve_posterior(exact.resolved, reduce_dense_rows(exact.model, exact.design).to_level_rows())
    general = br.Exact(exact.resolved, exact.design, solution)
    assert_tables_agree(general.summary()[BAND], exact.summary()[BAND].to_numpy())
    assert solution.log_evidence == pytest.approx(exact.solution.log_evidence, abs=1e-5)


@pytest.fixture(scope="module")
def slopes():
    return br.exact("y ~ x + (x | g)", simulate_table(8, 5).assign(x=lambda table: table.x + 2))


def assert_draws_follow(draws, marginal: Marginals):
    assert stats.kstest(np.ravel(draws), lambda points: marginal.compute_cdf(points[None])[0]).pvalue > 1e-3


def test_draws_follow_the_marginals(slopes):
    posterior, marginals = slopes.to_idata(draws=1000)["posterior"], slopes.build_marginals()
    assert_draws_follow(posterior["sigma"], marginals["sigma"])
    assert_draws_follow(posterior["g_sd"][..., 0], marginals["sd(Intercept | g)"])
    assert_draws_follow(posterior["g_cor"], marginals["cor(Intercept, x | g)"])
    assert_draws_follow(posterior["coef"][..., 0], marginals["Intercept"].merge_components())
    effects = slopes.group_effects()
    errors = (posterior["g_effect"].mean(["chain", "draw"]).to_numpy().T.ravel() - effects["mean"]) / effects[
        "sd"
    ]
    assert (errors.abs() < 4 / np.sqrt(4000)).all()


@pytest.mark.parametrize("groups", ["fitted", "population"])
def test_predictions_match_their_draws(slopes, groups):
    new = {"x": [0.0, 3.0, 3.0]} | ({"g": [1, 2, 99]} if groups == "fitted" else {})
    table = slopes.predict(new, groups=groups)
    assert groups == "population" or table["new_group"].tolist() == [False, False, True]
    assert_allclose(table["parameter_var"] + table["noise_var"], table["pred_sd"] ** 2)
    for kind, (mean, sd, low, high) in {"mean": BAND, "predictive": PREDICTIVE}.items():
        draws = slopes.predict_draws(new, kind, groups=groups).to_numpy().reshape(4000, 3)
        assert (np.abs(draws.mean(axis=0) - table[mean]) < 4 * table[sd] / np.sqrt(4000)).all()
        coverage = ((draws > table[low].to_numpy()) & (draws < table[high].to_numpy())).mean(axis=0)
        assert_allclose(coverage, 0.94, atol=4 * np.sqrt(0.94 * 0.06 / 4000))


def test_bands_and_pickling(slopes):
    restored = pickle.loads(pickle.dumps((slopes.summary(), slopes)))[1]
    population = slopes.predict({"x": [1.0]}, groups="population")
    assert_allclose(restored.band("x", grid=[1.0])[BAND + PREDICTIVE], population[BAND + PREDICTIVE])
    fitted = slopes.predict({"x": [1.0], "g": [3]})
    assert_allclose(restored.band("x", at={"g": 3}, grid=[1.0])[PREDICTIVE], fitted[PREDICTIVE])


def test_limits_and_improper_priors_are_refused():
    with pytest.raises(br.NoClosedFormError, match=r"learns 6 scales and correlations.*over 4"):
        br.exact("y ~ x + (x + t | g)", simulate_table(6, 5))
    wide = simulate_table(600, 2).assign(h=np.arange(1200) % 599)
    with pytest.raises(br.NoClosedFormError, match="601 coefficients and group effects"):
        br.exact("y ~ x + (1 | g) + (1 | h)", wide)
    with pytest.raises(br.NoClosedFormError, match="too large"):
        br.exact("y ~ x + (x || g) + (x || h)", wide.assign(h=wide.h % 240))
    with pytest.raises(br.InputError, match="improper"):
        _ = br.exact(
            "y ~ x + (1 | g)", simulate_table(8, 3), group_priors={"g": "half_flat"}, **FIELDS
        ).log_evidence
    with pytest.raises(br.InputError, match="no group term"):
        br.exact("y ~ x", simulate_table(3, 3)).group_effects()


@pytest.mark.parametrize("formula", ["y ~ 0", "y ~ 0 + (1 | g)"])
def test_a_mean_with_no_coefficients(formula):
    table, groups = simulate_table(4, 5), {"g": 0.5} if "g" in formula else {}
    exact = br.exact(formula, table, likelihood=FIELDS["likelihood"], group_priors=groups)
    shared = 0.25 * len(groups) * np.equal.outer(*[table.g.to_numpy()] * 2)

    def build_model(sigma):
        return shared + sigma**2 * np.eye(20), table.y.to_numpy(), np.zeros((1, 20)), 0.0, 1.0

    dense = integrate_dense({"sigma": build_scale_rule(0.2, 8, 80, LOG_SD_PRIOR)}, build_model)
    assert exact.log_evidence == pytest.approx(dense.log_evidence, abs=1e-6)
    assert_scales_agree(exact, dense, {"sigma": dense.values["sigma"]})
    assert exact.mean.empty and exact.cov.empty
    assert_allclose(exact.predict(table[:2], groups="population")["mean"], 0)
    assert exact.to_idata(draws=5)["posterior"]["coef"].shape == (4, 5, 0)
