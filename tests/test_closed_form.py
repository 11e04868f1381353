import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.linear_model import BayesianRidge, Ridge

import bayesreg as br
from bayesreg import likelihoods, priors

UNIT = {"prior": priors.Normal(mu=0, sigma=1), "likelihood": likelihoods.Normal(sigma=1)}
GIVEN = {
    "prior": priors.Normal(mu=0, sigma=2),
    "intercept_prior": priors.Normal(mu=0, sigma=2),
    "likelihood": likelihoods.Normal(sigma=priors.HalfNormal(sigma=2)),
}


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(3, 1, 12)
    columns = {"x": x, "y": 1 + x + rng.normal(size=12), "w": rng.integers(0, 4, 12), "t": np.arange(12)}
    return pd.DataFrame(
        columns | {"se": rng.uniform(0.5, 2, 12), "z": rng.normal(size=12), "g": list("abc") * 4}
    )


def test_more_columns_than_rows():
    exact = br.exact("y ~ 0 + X", {"X": np.array([[1.0, 0.0]]), "y": [1.0]}, **UNIT)
    assert_allclose(exact.mean, [0.5, 0], atol=1e-15)
    assert_allclose(exact.cov, np.diag([0.5, 1]), atol=1e-15)


def test_duplicate_columns():
    data = {"x1": [1, 2, 3, 4], "x2": [1, 2, 3, 4], "y": [2, 4, 6, 8]}
    exact = br.exact("y ~ 0 + x1 + x2", data, **UNIT)
    assert_allclose(exact.mean, 60 / 61)
    assert_allclose(exact.predict({"x1": [1, 1], "x2": [-1, 1]})["sd"] ** 2, [2, 2 / 61])
    with pytest.raises(br.InputError, match=r"'x1', 'x2'"):
        br.exact("y ~ 0 + x1 + x2", data, **UNIT | {"prior": "flat"})


def test_a_weighted_mean():
    data, known = {"y": [0, 10], "w": [9, 1]}, likelihoods.Normal(sigma=1)
    exact = br.exact("y ~ 1", data, weights="w", likelihood=known, intercept_prior="flat")
    assert_allclose(exact.summary().loc["Intercept", ["mean", "sd"]], [1, 0.1**0.5])


@pytest.mark.parametrize("noise", [None, {"kind": "known_se", "column": "se"}])
def test_weights_are_repeated_rows(rows, noise):
    repeated = rows.loc[rows.index.repeat(rows["w"])]
    for fields in ({}, {"prior": "ridge"}, GIVEN):
        weighted = br.exact("y ~ x", rows, weights="w", noise=noise, **fields)
        plain = br.exact("y ~ x", repeated, noise=noise, **fields)
        assert_frame_equal(weighted.summary(), plain.summary(), rtol=1e-6)
    assert weighted.log_evidence == pytest.approx(plain.log_evidence, abs=1e-9)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize("prior", [None, "ridge", "spike_slab"])
def test_default_priors_are_equivariant_to_units(rows, prior, unit):
    expected = br.exact("y ~ x + z", rows, prior=prior).summary().iloc[:4, :4]
    actual = (
        br.exact("y ~ x + z", rows.assign(y=rows.y * unit, x=rows.x / unit), prior=prior)
        .summary()
        .iloc[:4, :4]
    )
    assert_frame_equal(actual.div([unit, unit**2, unit, unit], axis=0), expected, rtol=1e-6)


def test_the_default_intercept_prior_applies_at_the_predictor_means(rows):
    exact = br.exact("y ~ x", rows, likelihood=likelihoods.Normal(sigma=30))
    X, centred = np.column_stack([np.ones(12), rows.x]), np.array([[1, rows.x.mean()], [0, 1]])
    mu, sds = np.array([rows.y.mean(), 0]), 2.5 * 30 / np.array([1, rows.x.std(ddof=0)])
    cov = np.linalg.inv(X.T @ X / 900 + centred.T / sds**2 @ centred)
    assert_allclose(exact.cov, cov)
    assert_allclose(exact.mean, cov @ (X.T @ rows.y / 900 + centred.T @ (mu / sds**2)))


@pytest.mark.parametrize("kind", ["known_se", "covariance", "ar1"])
def test_known_noise_structures_with_an_offset(rows, kind):
    lags = np.abs(np.subtract.outer(rows.t.to_numpy(), rows.t.to_numpy()))
    noise, matrix = {
        "known_se": ({"column": "se"}, np.diag(rows.se**2)),
        "covariance": ({"matrix": np.eye(12) + np.exp(-lags)}, np.eye(12) + np.exp(-lags)),
        "ar1": ({"time": "t", "rho": 0.6}, 0.6**lags / 0.64),
    }[kind]
    fields = GIVEN | {"likelihood": likelihoods.Normal(sigma=0.7), "noise": {"kind": kind, **noise}}
    exact = br.exact("y ~ x + offset(z)", rows, **fields)
    X, y, matrix = np.column_stack([np.ones(12), rows.x]), (rows.y - rows.z).to_numpy(), 0.49 * matrix
    cov = np.linalg.inv(X.T @ np.linalg.solve(matrix, X) + np.eye(2) / 4)
    assert_allclose(exact.cov, cov)
    assert_allclose(exact.mean, cov @ X.T @ np.linalg.solve(matrix, y))
    assert exact.log_evidence == pytest.approx(stats.multivariate_normal(cov=matrix + 4 * X @ X.T).logpdf(y))
    assert_allclose(exact.predict()["noise_var"], np.diag(matrix))


def test_a_forecast_conditions_on_the_last_residual(rows):
    fields = GIVEN | {
        "likelihood": likelihoods.Normal(sigma=1),
        "noise": {"kind": "ar1", "time": "t", "rho": 0.6},
    }
    forecast = br.exact("y ~ x", rows, **fields).predict({"x": [2.0], "t": [13]}).iloc[0]
    X, times = np.column_stack([np.ones(13), [*rows.x, 2]]), np.array([*rows.t, 13])
    joint = 4 * X @ X.T + 0.6 ** np.abs(np.subtract.outer(times, times)) / 0.64
    gain = np.linalg.solve(joint[:12, :12], joint[12, :12])
    assert_allclose(
        forecast[["mean", "pred_sd"]], [gain @ rows.y, np.sqrt(joint[12, 12] - gain @ joint[12, :12])]
    )


def test_log_normal_is_the_regression_of_the_logarithm(rows):
    fields = GIVEN | {"likelihood": likelihoods.Normal(sigma=0.4)}
    logged = br.exact("log(y) ~ x", rows, **fields)
    exact = br.exact("y ~ x", rows, **fields | {"likelihood": likelihoods.LogNormal(sigma=0.4)})
    assert_frame_equal(exact.summary(), logged.summary())
    assert exact.log_evidence == pytest.approx(logged.log_evidence - np.log(rows.y).sum())
    on_logs, actual = logged.predict(), exact.predict()
    new = stats.lognorm(on_logs["pred_sd"], scale=np.exp(on_logs["mean"]))
    assert_allclose(actual[["mean", "pred_sd"]].T, [new.mean(), new.std()])
    assert_allclose(
        actual[["pred_low", "pred_high"]], logged.predict(scale="data")[["pred_low", "pred_high"]]
    )


def test_a_streamed_table_gives_the_same_posterior(rows, tmp_path):
    rows[:8].to_csv(path := tmp_path / "rows.csv", index=False)
    whole, streamed = (
        br.exact("y ~ x + offset(z)", path, weights="w", stream=stream) for stream in (False, True)
    )
    assert streamed.design.streamed
    assert_frame_equal(streamed.summary(), whole.summary())
    assert_frame_equal(streamed.update(rows[8:]).summary(), whole.update(rows[8:]).summary())
    assert streamed.update(rows[8:]).n_rows == 12


def test_degenerate_rows_fit_or_name_the_cause():
    x = np.arange(6.0)
    assert np.isfinite(br.exact("y ~ x", {"x": [1.0], "y": [2.0]}).summary()).all(axis=None)
    constant = br.exact("y ~ x", {"x": x * 0 + 1, "y": x})
    assert constant.mean.isna().all()
    assert_allclose(constant.predict()["mean"], x.mean())
    for y in (x * 0 + 3, 2 * x):
        with pytest.raises(br.InputError, match="exactly"):
            br.exact("y ~ x", {"x": x, "y": y})
        away_from_zero = likelihoods.Normal(sigma=priors.InverseGamma(alpha=2, beta=0.01))
        assert_allclose(
            br.exact("y ~ x", {"x": x, "y": y}, likelihood=away_from_zero).predict()["mean"], y, atol=1e-4
        )
    with pytest.raises(br.InputError, match="no rows"):
        br.exact("y ~ x", {"x": x[:0], "y": x[:0]})


@pytest.mark.parametrize(
    ("fields", "part"),
    [
        ({"likelihood": "student_t"}, "student_t likelihood"),
        ({"likelihood": likelihoods.Normal(link="log")}, "log link"),
        ({"likelihood": likelihoods.Normal(sigma="~ x")}, "formula for `sigma`"),
        ({"formula": "y ~ x + (x + z | g)"}, "learns 6 scales and correlations"),
        ({"prior": "laplace"}, "laplace prior on slopes"),
        ({"prior": "ard"}, "ard prior"),
        ({"term_priors": {"z": "cauchy"}}, "cauchy prior on z"),
        ({"prior": priors.Mixture(components=["normal", "laplace"])}, "laplace component"),
    ],
)
def test_a_refusal_names_the_part_with_no_closed_form(rows, fields, part):
    with pytest.raises(br.NoClosedFormError, match=part):
        br.exact(br.Model("y ~ x + z").replace(**fields), rows)


def test_a_normal_prior_gives_ridge(rows):
    fields = {"likelihood": likelihoods.Normal(sigma=2), "intercept_prior": "flat"}
    exact = br.exact("y ~ x + z", rows, prior=priors.Normal(mu=0, sigma=0.5), **fields)
    ridge = Ridge(alpha=16).fit(rows[["x", "z"]], rows.y)
    assert_allclose(exact.mean, [ridge.intercept_, *ridge.coef_])


@given(st.integers(0, 10_000), st.integers(8, 40), st.integers(1, 12), st.booleans(), st.booleans())
def test_empirical_bayes_is_bayesian_ridge(seed, n, p, intercept, weighted):
    rng = np.random.default_rng(seed)
    X, w = rng.normal(1, 1, (n, p)), rng.uniform(0.5, 2, n) if weighted else np.ones(n)
    y = X @ rng.normal(size=p) + rng.normal(size=n)
    reference = BayesianRidge(
        alpha_1=0.1, alpha_2=0.2, lambda_1=0.3, lambda_2=0.4, alpha_init=1, max_iter=5000
    )
    reference.set_params(fit_intercept=intercept, compute_score=True).fit(X, y, w)
    actual = br.empirical_bayes(
        "y ~ X" if intercept else "y ~ 0 + X",
        {"X": X, "y": y, "w": w},
        weights={"column": "w", "kind": "frequency"},
        **{"noise_shape": 0.1, "noise_rate": 0.2, "coef_shape": 0.3, "coef_rate": 0.4},
        noise_precision_start=1,
        max_iterations=5000,
    )
    assert_allclose(
        [actual.noise_precision, actual.coef_precision], [reference.alpha_, reference.lambda_], rtol=1e-8
    )
    assert_allclose(actual.mean, [reference.intercept_] * intercept + [*reference.coef_], atol=1e-9)
    assert_allclose(actual.cov.iloc[-p:, -p:], reference.sigma_, atol=1e-9)
    # scikit-learn's last score is taken at the coefficients of the iteration before.
    assert_allclose(actual.evidence_trace[:-1], reference.scores_[:-1], rtol=1e-8)
    assert actual.n_iterations == reference.n_iter_


def test_empirical_bayes_keeps_the_uncertainty_of_the_intercept(rows):
    actual = br.empirical_bayes("y ~ x", rows)
    assert actual.noise_precision == pytest.approx(BayesianRidge().fit(rows[["x"]], rows.y).alpha_)
    at_the_mean = actual.predict({"x": [rows.x.mean()]}).iloc[0]
    assert at_the_mean["pred_sd"] ** 2 == pytest.approx((1 + 1 / 12) / actual.noise_precision)
    assert_frame_equal(br.exact(actual.model, rows).summary(), actual.summary())
    assert list(actual.prior_table["source"]) == ["given", *["maximises the evidence"] * 2]
    assert "noise precision" in repr(actual)


def test_empirical_bayes_refuses(rows):
    with pytest.raises(br.ConvergenceError, match="after 2 iterations"):
        br.empirical_bayes("y ~ x + z", rows, max_iterations=2, tolerance=1e-12)
    with pytest.raises(br.InputError, match="sets `prior` itself"):
        br.empirical_bayes("y ~ x", rows, prior="laplace")
    with pytest.raises(br.InputError, match="Did you mean 'tolerance'"):
        br.empirical_bayes("y ~ x", rows, tolerence=1)
    with pytest.raises(br.InputError, match="needs a predictor"):
        br.empirical_bayes("y ~ 1", rows)


def test_empirical_bayes_finds_slopes_that_are_far_above_one(rows):
    plain, large = (br.empirical_bayes("y ~ x", rows.assign(y=rows.y * unit)) for unit in (1, 1e6))
    assert_allclose(large.mean / 1e6, plain.mean, rtol=1e-3)
