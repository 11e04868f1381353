"""The mean of a transformed response on the data's scale, against SciPy's integrals."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.analysis.intervals import compute_hdi
from bayesreg.analysis.posterior import thin_draws
from tests.factories import build_fit, draw_around, simulate_line

NORMAL = {"kind": "normal", "sigma": 0.7}
STUDENT_T = {"kind": "student_t", "sigma": 0.7, "nu": 3}


def build_constant_fit(response, likelihood, y=(0.3, 0.4, 0.6, 0.7)):
    values = {"coef": draw_around([1, 0], 1e-12)}
    return thin_draws(
        build_fit(f"{response} ~ x", simulate_line(4).assign(y=y), values, likelihood=likelihood), 8
    )


def square_positive_part(z):
    return np.maximum(z, 0) ** 2


@pytest.mark.parametrize(
    ("response", "inverse", "likelihood", "distribution"),
    [
        ("log(y)", np.exp, NORMAL, stats.norm(1, 0.7)),
        ("I(2 - 3 * log10(4 * y + 1))", lambda z: (10 ** ((2 - z) / 3) - 1) / 4, NORMAL, stats.norm(1, 0.7)),
        ("log1p(y)", np.expm1, {"kind": "normal", "sigma": 4}, stats.norm(1, 4)),
        ("sqrt(y)", square_positive_part, NORMAL, stats.norm(1, 0.7)),
        ("logit(y)", special.expit, NORMAL, stats.norm(1, 0.7)),
        ("arcsinh(y)", np.sinh, NORMAL, stats.norm(1, 0.7)),
        ("log(sqrt(y) + 1)", lambda z: square_positive_part(np.expm1(z)), NORMAL, stats.norm(1, 0.7)),
        ("log(y)", np.exp, {"kind": "laplace", "b": 0.6}, stats.laplace(1, 0.6)),
        ("logit(y)", special.expit, STUDENT_T, stats.t(3, 1, 0.7)),
        ("sqrt(y)", square_positive_part, STUDENT_T | {"nu": 6}, stats.t(6, 1, 0.7)),
        ("I(y / 100)", lambda z: 100 * z, STUDENT_T | {"nu": 6}, stats.t(6, 1, 0.7)),
        ("sqrt(y)", np.square, {"kind": "gamma", "alpha": 0.8}, stats.gamma(0.8, scale=np.e / 0.8)),
        ("sqrt(y)", np.square, {"kind": "log_normal", "sigma": 0.3}, stats.lognorm(0.3, scale=np.e)),
        ("sqrt(y)", np.square, {"kind": "beta", "nu": 5}, stats.beta(*5 * special.expit([1, -1]))),
    ],
)
def test_the_mean_is_the_expectation_of_the_data(response, inverse, likelihood, distribution):
    expected = distribution.expect(
        inverse,
        lb=max(distribution.support()[0], -60),
        ub=min(distribution.support()[1], 60),
        points=[0.5, 1],
    )
    table = build_constant_fit(response, likelihood).predict({"x": [0]}, scale="data")
    np.testing.assert_allclose(table[["mean", "hdi_low", "hdi_high"]], expected, rtol=1e-3)


def test_mean_of_a_transformed_count_matches_its_formula():
    table = build_constant_fit("log2(y)", "poisson", y=[1, 2, 4, 8]).predict({"x": [0]}, scale="data")
    assert table["mean"].item() == pytest.approx(np.exp(np.e))


@pytest.mark.parametrize(
    ("response", "likelihood", "expected"),
    [
        ("log(y)", STUDENT_T, np.e),
        ("log(y)", {"kind": "laplace", "b": 1.1}, np.e),
        ("cbrt(y)", STUDENT_T, 1),
        ("I(2 / y)", NORMAL, 2),
        ("I((y**-0.5 - 1) / -0.5)", NORMAL, 4),
        ("log1p(y)", {"kind": "gamma", "alpha": 2}, np.expm1(stats.gamma(2, scale=np.e / 2).median())),
        ("log1p(y)", {"kind": "log_normal", "sigma": 0.5}, np.expm1(np.e)),
    ],
)
def test_without_a_mean_the_column_is_the_median(response, likelihood, expected):
    fit = build_constant_fit(response, likelihood)
    table = fit.predict({"x": [0]}, scale="data")
    assert table["median"].item() == pytest.approx(expected, rel=5e-3)
    assert fit.predict_draws(scale="data").name == "median"
    for other in (table, fit.band(), fit.slopes(scale="data"), fit.contrasts("x", scale="data")):
        assert other.columns[0] == "median"
        assert "mean" not in other
    assert "mean" in fit.predict()


def test_a_quantile_is_back_transformed_without_correction():
    fit = build_constant_fit("log(y)", {"kind": "asymmetric_laplace", "q": 0.9})
    assert fit.predict({"x": [0]}, scale="data")["mean"].item() == pytest.approx(np.e)


def test_a_logged_response_matches_the_log_normal_likelihood():
    data, values = (
        simulate_line().abs(),
        {"coef": draw_around([1, 0.5]), "sigma_coef": draw_around([-1, 0.4], seed=2)},
    )
    logged = build_fit("log(y) ~ x", data, values, likelihood={"kind": "normal", "sigma": "~ x"})
    direct = build_fit("y ~ x", data, values, likelihood={"kind": "log_normal", "sigma": "~ x"})
    pd.testing.assert_frame_equal(logged.predict(scale="data").iloc[:, :4], direct.predict().iloc[:, :4])
    pd.testing.assert_frame_equal(logged.slopes(scale="data"), direct.slopes())


@pytest.mark.parametrize(
    ("noise", "variances"),
    [
        ({"kind": "known_se", "column": "se"}, [1, 4, 0.25]),
        ({"kind": "covariance", "matrix": np.diag([1, 4, 0.25])}, [1, 4, 0.25]),
        ({"kind": "ar1", "time": "t", "rho": 0.6}, [1 / 0.64] * 3),
    ],
)
def test_the_mean_uses_the_noise_of_each_row(noise, variances):
    data = pd.DataFrame({"x": [0, 2, 3], "y": [1, 2, 5], "se": [1, 2, 0.5], "t": range(3)})
    fit = build_fit(
        "log(y) ~ x",
        data,
        {"coef": draw_around([0, 1], 1e-12)},
        noise=noise,
        likelihood=NORMAL | {"sigma": 1},
    )
    expected = np.exp(data.x + np.divide(variances, 2))
    np.testing.assert_allclose(fit.predict(scale="data")["mean"], expected)
    assert fit.slopes(scale="data")["mean"].item() == pytest.approx(expected.mean())


@pytest.mark.parametrize(
    ("response", "likelihood", "compute_mean"),
    [
        ("log(y)", "normal", lambda mu, sd: np.exp(mu + sd**2 / 2)),
        ("cbrt(y)", "normal", lambda mu, sd: mu**3 + 3 * mu * sd**2),
        ("sqrt(y)", "log_normal", lambda mu, sd: np.exp(2 * mu + 2 * sd**2)),
        (
            "sqrt(y)",
            "normal",
            lambda mu, sd: (mu**2 + sd**2) * special.ndtr(mu / sd) + mu * sd * stats.norm.pdf(mu / sd),
        ),
    ],
)
def test_the_closed_form_gives_the_distribution_of_the_mean(response, likelihood, compute_mean):
    data, count = simulate_line(40), 100_000
    exact = br.exact(f"{response} ~ x", data.assign(y=np.exp(data.y / 2)), likelihood=likelihood)
    posterior, x = exact.to_idata(draws=count, chains=1).posterior, np.array([-2.5, 0.0, 2.0])
    draws = compute_mean(posterior["coef"].values[0] @ [np.ones(3), x], posterior["sigma"].values.T)
    table, sd = exact.predict({"x": x}, scale="data"), draws.std(axis=0)
    assert (abs(table["mean"] - draws.mean(axis=0)) < 4 * sd / np.sqrt(count)).all()
    np.testing.assert_allclose(table["sd"], sd, rtol=0.02)
    coverage = ((draws > table.hdi_low.values) & (draws < table.hdi_high.values)).mean(axis=0)
    np.testing.assert_allclose(coverage, 0.94, atol=4 * np.sqrt(0.94 * 0.06 / count))
    np.testing.assert_allclose(
        table.hdi_high - table.hdi_low, np.diff(compute_hdi(draws), axis=0)[0], rtol=0.015
    )
    assert exact.predict({"x": []}, scale="data").shape == (0, 9)


def test_the_closed_form_gives_the_median_where_there_is_no_mean():
    data = simulate_line().assign(y=lambda rows: 1 / (rows.y + 10))
    exact = br.exact("I(1 / y) ~ x", data, likelihood=NORMAL)
    np.testing.assert_allclose(exact.predict(scale="data")["median"], 1 / exact.predict()["mean"])


def test_the_closed_form_gives_the_median_where_few_rows_leave_the_mean_infinite():
    exact = br.exact("log(y) ~ x", simulate_line(5).abs(), prior="flat", intercept_prior="flat")
    np.testing.assert_allclose(exact.predict(scale="data")["median"], np.exp(exact.predict()["mean"]))
    assert exact.predict_draws(scale="data").name == "median"
