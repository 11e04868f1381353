import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.analysis.intervals import compute_hdi
from bayesreg.analysis.response import Responses
from tests.factories import (
    DRAW_COUNT,
    build_exact_fit,
    build_fit,
    compute_flat_posterior,
    draw_around,
    list_likelihood_cases,
    simulate_fit,
    simulate_line,
)

COLUMNS = ["mean", "sd", "hdi_low", "hdi_high", "pred_sd", "pred_low", "pred_high"]


def test_bands_of_a_line_match_the_formula():
    data, new = simulate_line(), pd.DataFrame({"x": [-7.0, 0.0, 3.0]}, index=["a", "a", "c"])
    mean, covariance = compute_flat_posterior(data.x, data.y, np.eye(30))
    X = np.column_stack([np.ones(3), new.x])
    centre, sd = X @ mean, np.sqrt(np.diag(X @ covariance @ X.T))
    total, z = np.hypot(sd, 1), stats.norm.ppf(0.97)
    table = build_exact_fit(data).predict(new)
    assert list(table) == COLUMNS
    assert table.index.equals(new.index)
    assert (abs(table["mean"] - centre) < 4 * sd / np.sqrt(DRAW_COUNT)).all()
    np.testing.assert_allclose(table[["sd", "pred_sd"]].T, [sd, total], rtol=4 / np.sqrt(2 * DRAW_COUNT))
    for low, high, scale in [("hdi_low", "hdi_high", sd), ("pred_low", "pred_high", total)]:
        np.testing.assert_allclose(table[high] - table[low], 2 * z * scale, rtol=0.06)
        assert (abs(table[low] - (centre - z * scale)) < 0.2 * scale).all()


@pytest.mark.parametrize("kind", list_likelihood_cases())
def test_every_likelihood_matches_scipy(kind):
    fit, _, distribution = simulate_fit(kind)
    new = pd.DataFrame({"x": [-1.0, 2.0], "n": 20})
    eta = fit.predict_draws(new, "linear").values.reshape(DRAW_COUNT, 2)
    np.testing.assert_allclose(eta, fit.pooled["coef"] @ [[1, 1], [-1, 2]])
    reference, table = distribution(eta), fit.predict(new)
    function = reference.ppf(0.8) if kind == "asymmetric_laplace" else reference.mean()
    np.testing.assert_allclose(fit.predict_draws(new, "mean").values.reshape(DRAW_COUNT, 2), function)
    np.testing.assert_allclose(
        table[["mean", "hdi_low", "hdi_high"]].T, [function.mean(0), *compute_hdi(function)]
    )
    sd = np.sqrt(reference.var().mean(0) + reference.mean().var(0))
    np.testing.assert_allclose(table.pred_sd, sd, rtol=1e-4)

    discrete = fit.resolved.likelihood.support.whole
    coverage = (reference.cdf(table.pred_high.values) - reference.cdf(table.pred_low.values - discrete)).mean(
        0
    )
    error = np.sqrt(0.94 * 0.06 / DRAW_COUNT)
    assert (coverage > 0.94 - 4 * error).all()
    assert (
        (table[["pred_low", "pred_high"]] % 1 == 0).all(axis=None)
        if discrete
        else (coverage < 0.94 + 4 * error).all()
    )

    draws = fit.predict_draws(new, "predictive").values.reshape(DRAW_COUNT, 2)
    assert (abs(draws.mean(0) - reference.mean().mean(0)) < 4 * sd / np.sqrt(DRAW_COUNT)).all()
    assert abs(np.corrcoef((draws - reference.mean()).T)[0, 1]) < 4 / np.sqrt(DRAW_COUNT)
    pd.testing.assert_frame_equal(fit.predict(new.tail(1)), table.tail(1))
    assert fit.predict(new.head(0)).shape == (0, 7)


def test_a_nearly_certain_outcome_has_an_interval_of_one_value():
    table = simulate_fit("bernoulli")[0].predict({"x": [-20, 0, 20]})
    assert table[["pred_low", "pred_high"]].values.tolist() == [[0, 0], [0, 1], [1, 1]]


def test_rows_without_trials_are_refused():
    fit = simulate_fit("binomial")[0]
    for method in (fit.predict, fit.predict_draws):
        with pytest.raises(br.InputError, match="need the column 'n'"):
            method({"x": [0]})


@pytest.mark.parametrize("kind", ["log_normal", "gamma", "beta", "binomial", "poisson", "negative_binomial"])
def test_grid_sampling_preserves_predictive_intervals(kind, monkeypatch):
    fit, _, distribution = simulate_fit(kind)
    new, calls = pd.DataFrame({"x": np.linspace(-1, 4, 800), "n": 20}), []
    draw = Responses.draw_samples
    monkeypatch.setattr(Responses, draw.__name__, lambda *args: calls.append(1) or draw(*args))
    table = fit.predict(new).iloc[::160]
    assert len(calls) <= len(new) / 2

    direct, discrete = fit.predict(new.iloc[::160]), fit.resolved.likelihood.support.whole
    pd.testing.assert_frame_equal(table[COLUMNS[:5]], direct[COLUMNS[:5]])
    reference = distribution(fit.predict_draws(new.iloc[::160], "linear").values.reshape(DRAW_COUNT, -1))
    coverage = (reference.cdf(table.pred_high.values) - reference.cdf(table.pred_low.values - discrete)).mean(
        0
    )
    assert (coverage > 0.94 - 4 * np.sqrt(0.94 * 0.06 / DRAW_COUNT)).all()
    np.testing.assert_allclose(
        table.pred_high - table.pred_low, direct.pred_high - direct.pred_low, rtol=0.08, atol=discrete
    )


def test_grid_sampling_supports_unequal_trials(monkeypatch):
    fit, calls, draw = simulate_fit("binomial")[0], [], Responses.draw_samples
    monkeypatch.setattr(Responses, draw.__name__, lambda *args: calls.append(1) or draw(*args))
    new = pd.DataFrame({"x": np.linspace(-1, 1, 800), "n": np.resize([40, 0, 3, 12], 800)})
    table, new = fit.predict(new).iloc[::37], new.iloc[::37]
    assert len(calls) <= 400
    reference = stats.binom(
        new.n, special.expit(fit.predict_draws(new, "linear").values.reshape(DRAW_COUNT, -1))
    )
    coverage = (reference.cdf(table.pred_high) - reference.cdf(table.pred_low - 1)).mean(0)
    assert (coverage > 0.94 - 4 * np.sqrt(0.94 * 0.06 / DRAW_COUNT)).all()
    np.testing.assert_allclose(table[COLUMNS[5:]], fit.predict(new)[COLUMNS[5:]], atol=1)


@pytest.mark.parametrize("count", [0, 1, 5, 12, 30])
def test_predictions_have_one_entry_per_row(count):
    fit, new = build_exact_fit(simulate_line(12)), pd.DataFrame({"x": np.arange(count)})
    before = fit.summary()
    assert len(fit.predict(new)) == count
    assert dict(fit.predict_draws(new, "predictive").sizes) == {"chain": 4, "draw": 1000, "row": count}
    assert fit.summary().equals(before)
    assert len(fit.predict()) == 12


@pytest.mark.parametrize(
    "index",
    [
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
        pd.CategoricalIndex(["b", "a"]),
        pd.date_range("2020", periods=2, tz="UTC"),
    ],
)
def test_any_index_labels_the_rows(index):
    fit, new = build_exact_fit(simulate_line()), pd.DataFrame({"x": [1.0, 2.0]}, index=index)
    assert fit.predict(new).index.equals(index)
    assert list(fit.predict_draws(new).indexes["row"]) == list(index)


def test_predictive_draws_depend_on_the_seed():
    fit = build_exact_fit(simulate_line())
    first = fit.predict_draws(kind="predictive")
    assert first.equals(fit.predict_draws(kind="predictive", seed=fit.settings.seed))
    assert not first.equals(fit.predict_draws(kind="predictive", seed=2))
    assert fit.predict_draws(draws=50).shape == (1, 50, 30)


@pytest.fixture(scope="module")
def grouped():
    values = {
        "coef": [1.0, 2.0],
        "g_sd": [2.0, 0.5],
        "g_cor": [0.6],
        "g_effect": draw_around(np.arange(8).reshape(4, 2)),
    }
    return build_fit("y ~ x + (x | g)", simulate_line(12).assign(g=["a", "b", "c", "308"] * 3), values)


def test_unseen_groups_each_get_a_draw_from_the_population(grouped):
    new = pd.DataFrame({"g": ["e", "e", "f", "b"], "x": [0.0, 1.0, 0.0, 1.0]})
    assert list(grouped.predict(new).new_group) == [True, True, True, False]
    draws = grouped.predict_draws(new, seed=3)
    assert draws.equals(grouped.predict_draws(new, seed=3))
    e0, e1, f0, b1 = (draws.values.reshape(DRAW_COUNT, 4) - [1, 3, 1, 3]).T
    expected = [[4, 0.6, 0], [0.6, 0.25, 0], [0, 0, 4]]
    assert (
        abs(np.cov([e0, e1 - e0, f0]) - expected)
        < 6 / np.sqrt(DRAW_COUNT) * np.outer([2, 0.5, 2], [2, 0.5, 2])
    ).all()
    np.testing.assert_allclose(
        b1, grouped.idata.posterior["g_effect"].sel(g_level="b").sum("g_term").values.ravel()
    )
    np.testing.assert_allclose(grouped.predict_draws(new.iloc[2:3], seed=3), draws[..., 2:3])


def test_a_known_group_of_another_type_is_not_new(grouped):
    pd.testing.assert_frame_equal(
        grouped.predict({"g": [308], "x": [1]}), grouped.predict({"g": ["308"], "x": [1]})
    )


def test_a_new_observation_of_the_population_comes_from_a_new_group(grouped):
    new = {"x": [0.0, 3.0]}
    group_variance = np.array([4, 4 + 2 * 3 * 0.6 + 9 * 0.25])
    expected_sd = np.sqrt(group_variance + np.mean(grouped.pooled["sigma"] ** 2))
    table = grouped.predict(new, groups="population")
    np.testing.assert_allclose(table[["mean", "sd"]], [[1, 0], [7, 0]], atol=1e-12)
    np.testing.assert_allclose(table.pred_sd, expected_sd, rtol=4 / np.sqrt(2 * DRAW_COUNT))
    np.testing.assert_allclose(table.pred_high - table.pred_low, 2 * 1.881 * expected_sd, rtol=0.06)
    draws = grouped.predict_draws(new, "predictive", groups="population").values.reshape(DRAW_COUNT, 2)
    np.testing.assert_allclose(draws.std(axis=0), expected_sd, rtol=4 / np.sqrt(2 * DRAW_COUNT))
    assert abs(np.corrcoef(draws.T)[0, 1]) < 4 / np.sqrt(DRAW_COUNT)


def test_a_new_group_varies_in_a_slope_that_has_no_fixed_term():
    data = simulate_line(12).assign(g=["a", "b", "c"] * 4)
    fit = build_fit("y ~ 1 + (0 + x | g)", data, {"coef": [0.0], "g_sd": [2.0], "sigma": 1.0})
    pred_sd = fit.predict({"x": [0.0, 3.0]}, groups="population").pred_sd
    np.testing.assert_allclose(pred_sd, [1, np.sqrt(37)], rtol=4 / np.sqrt(2 * DRAW_COUNT))


def test_a_new_group_changes_the_probability_of_a_new_binary_observation():
    data = simulate_line(12).assign(g=["a", "b", "c"] * 4, y=[0, 1] * 6)
    fit = build_fit("y ~ 1 + (1 | g)", data, {"coef": [-4.0], "g_sd": [4.0]}, likelihood="bernoulli")
    row, probability = fit.predict(groups="population").iloc[0], stats.norm(-4, 4).expect(special.expit)
    assert row["mean"] == pytest.approx(special.expit(-4))
    assert (row.pred_low, row.pred_high) == (0, 1)
    assert row.pred_sd == pytest.approx(np.sqrt(probability * (1 - probability)), abs=0.02)


def test_a_new_group_stays_in_the_support_of_the_likelihood():
    data = simulate_line(12).assign(g=["a", "b", "c"] * 4, y=np.arange(12))
    likelihood = {"kind": "poisson", "link": "identity"}
    fit = build_fit("y ~ 1 + (1 | g)", data, {"coef": [5.0], "g_sd": [2.0]}, likelihood=likelihood)
    assert fit.predict(groups="population").pred_sd[0] == pytest.approx(3, rel=0.05)


def test_the_population_needs_no_group_column(grouped):
    assert grouped.predict({"x": [1.0]}, groups="population")["mean"][0] == 3
    np.testing.assert_allclose(grouped.predict(groups="population")["mean"], 1 + 2 * grouped.design.frame.x)


@pytest.mark.parametrize("likelihood", [{"kind": "normal"}, {"kind": "student_t", "nu": 6}])
def test_a_formula_for_the_noise_widens_the_band(likelihood):
    fit = build_fit(
        "y ~ x",
        simulate_line(),
        {"coef": draw_around([0, 0], 1e-9), "sigma_coef": [0.0, 1.0]},
        likelihood=likelihood | {"sigma": "~ x"},
    )
    table = fit.predict({"x": [0.0, 2.0]})
    near, far = np.transpose([table.pred_sd, table.pred_high - table.pred_low])
    np.testing.assert_allclose(far / near, np.exp(2))


def test_a_variance_that_does_not_exist_is_not_estimated():
    fit = build_fit("y ~ x", simulate_line(), {}, likelihood={"kind": "student_t", "nu": 2})
    table = fit.predict({"x": [0.0]})
    assert table.pred_sd[0] == np.inf
    assert np.isfinite(table.drop(columns="pred_sd")).all(axis=None)
    assert np.isfinite(fit.residuals()).all(axis=None)


def test_the_data_scale_transforms_draws_before_summarising():
    fit = build_fit("log(y) ~ x", simulate_line().abs(), {"coef": draw_around([1, 0], 0.2), "sigma": 0.5})
    table, logs = fit.predict({"x": [0.0]}, scale="data").iloc[0], fit.pooled["coef"][:, 0] + 0.5**2 / 2
    np.testing.assert_allclose(
        table[["mean", "hdi_low", "hdi_high"]], [np.exp(logs).mean(), *compute_hdi(np.exp(logs))]
    )
    reference = stats.lognorm(np.hypot(0.5, 0.2), scale=np.e)
    assert table.pred_sd == pytest.approx(reference.std(), rel=0.08)
    assert reference.cdf(table.pred_high) - reference.cdf(table.pred_low) == pytest.approx(0.94, abs=0.012)
    assert reference.cdf(table.pred_low) < 0.015  # an HDI of a skewed variable, and not its central interval
    np.testing.assert_allclose(fit.predict_draws({"x": [0.0]}, scale="data").values.ravel(), np.exp(logs))


@pytest.mark.parametrize(
    ("response", "likelihood", "exists"),
    [
        ("log(y)", {"kind": "student_t", "nu": 30, "sigma": 0.1}, False),
        ("log(y)", {"kind": "laplace", "b": 0.6}, False),
        ("log(y)", {"kind": "laplace", "b": 0.3}, True),
        ("sqrt(y)", {"kind": "student_t", "nu": 4, "sigma": 0.1}, False),
        ("sqrt(y)", {"kind": "student_t", "nu": 5, "sigma": 0.1}, True),
        ("I(1 / y)", {"kind": "normal", "sigma": 1}, False),
    ],
)
def test_heavy_tails_have_no_sd_on_the_data_scale(response, likelihood, exists):
    fit = build_fit(f"{response} ~ x", simulate_line().abs(), {}, likelihood=likelihood)
    assert np.isfinite(fit.predict({"x": [0.0]}, scale="data").pred_sd[0]) == exists


def test_ar1_forecast_follows_its_formula():
    data = simulate_line(10).assign(t=np.arange(2000, 2010))
    values = {"coef": draw_around([1, 2]), "sigma": draw_around(0.7), "rho": draw_around(0.6, seed=5)}
    fit = build_fit("y ~ x", data, values, noise={"kind": "ar1", "time": "t"})
    new, steps = pd.DataFrame({"x": 0.0, "t": [2010, 2013, 2005]}), np.array([1, 4, np.inf])
    (a, b), sigma, rho = values["coef"].T[..., None], values["sigma"][:, None], values["rho"][:, None]
    mean = a + rho**steps * (data.y[9] - a - b * data.x[9])
    variance = sigma**2 * (1 - rho ** (2 * steps)) / (1 - rho**2)

    def get_draws(kind):
        return fit.predict_draws(new, kind).values.reshape(DRAW_COUNT, 3)

    np.testing.assert_allclose(get_draws("mean"), mean)
    np.testing.assert_allclose(get_draws("linear"), a + np.zeros(3))
    table = fit.predict(new)
    np.testing.assert_allclose(
        table[["mean", "pred_sd"]].T, [mean.mean(0), np.sqrt(mean.var(0, ddof=1) + variance.mean(0))]
    )
    noise = get_draws("predictive") - mean
    np.testing.assert_allclose(noise.var(0), variance.mean(0), rtol=4 * np.sqrt(2 / DRAW_COUNT))
    assert np.mean(noise[:, 0] * noise[:, 1]) == pytest.approx(
        np.mean(sigma**2 * rho**3), abs=4 * 0.65 / np.sqrt(DRAW_COUNT)
    )
    np.testing.assert_allclose(fit.predict({"x": [0.0]}).iloc[0], table.iloc[2])


def test_known_standard_errors_set_the_band():
    data = simulate_line(5).assign(se=[1, 1, 2, 5, 9])
    fit = build_fit(
        "y ~ x", data, {"coef": draw_around([0, 0], 1e-6)}, noise={"kind": "known_se", "column": "se"}
    )
    np.testing.assert_allclose(fit.predict().pred_sd, data.se)
    np.testing.assert_allclose(fit.predict({"x": [0]}).pred_high, 2 * stats.norm.ppf(0.97), rtol=0.01)


def test_a_mean_out_of_range_names_the_row():
    data = simulate_fit("poisson")[1]
    fit = build_fit(
        "y ~ x", data, {"coef": draw_around([3, 1])}, likelihood={"kind": "poisson", "link": "identity"}
    )
    with pytest.raises(br.InputError, match=r"row 2 .*outside the range of the poisson"):
        fit.predict({"x": [0, -5]})
    assert (fit.predict_draws({"x": [-5]}, "linear") < 0).all()


@pytest.mark.parametrize(
    "arguments",
    [{"kind": "median"}, {"scale": "log"}, {"groups": None}, {"seed": -1}, {"seed": 1.5}, {"draws": 0}],
)
def test_errors_name_the_invalid_argument(arguments):
    with pytest.raises(br.InputError, match=next(iter(arguments))):
        build_exact_fit(simulate_line()).predict_draws(**arguments)


def test_memory_is_bounded_and_results_do_not_depend_on_threads():
    fit, new = build_exact_fit(simulate_line()), pd.DataFrame({"x": np.linspace(0, 1, 10_000)})
    tracemalloc.start()
    table = replace(fit, settings=fit.settings.replace(cores=2)).predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * DRAW_COUNT * len(new) * 8
    pd.testing.assert_frame_equal(table.iloc[::97], fit.predict(new.iloc[::97]))
    with pytest.raises(br.InputError, match="limit"):
        fit.predict_draws({"x": np.zeros(200_000)})
