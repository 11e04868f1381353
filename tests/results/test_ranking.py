import pickle

import arviz_stats
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesreg as br
from tests.factories import (
    build_ar1_covariance,
    build_exact_fit,
    build_fit,
    draw_around,
    simulate_fit,
    simulate_line,
)


def test_compare_matches_arviz():
    data = simulate_line(60)
    fits = {
        name: build_fit("y ~ x", data, {"coef": draw_around([intercept, 2]), "sigma": 0.8})
        for name, intercept in {"low": 0.5, "high": 1.7, "far": 3}.items()
    }
    table = br.compare(fits)
    expected = arviz_stats.compare(
        {name: fit.to_idata(log_likelihood=True) for name, fit in fits.items()}, round_to="none"
    )
    assert list(table) == ["elpd", "se", "elpd_diff", "dse", "weight", "n_bad_k"]
    assert list(table.index) == list(expected.index)
    assert 0.1 < table.weight["low"] < 0.9
    np.testing.assert_allclose(table.iloc[:, :5], expected[table.columns[:5]].astype(float), atol=1e-3)
    assert br.compare({name: pickle.loads(pickle.dumps(fit.loo())) for name, fit in fits.items()}).equals(
        table
    )


def test_a_transformed_response_gets_its_jacobian():
    data = simulate_line().assign(y=lambda d: np.exp(d.y))
    logged = build_exact_fit(data, formula="log(y) ~ x", y=np.log(data.y))
    direct = build_fit("y ~ x", data, logged.pooled, likelihood={"kind": "log_normal", "sigma": 1})
    table = br.compare({"logged": logged, "direct": direct})
    np.testing.assert_allclose(table.elpd, logged.loo().elpd - np.log(data.y).sum())
    np.testing.assert_allclose(table[["elpd_diff", "dse"]], 0, atol=1e-9)


def test_different_rows_or_responses_are_refused():
    data = simulate_line().assign(w=2.0)
    for other, message in [
        (build_fit("y ~ x", data.head(29), {}), "different rows"),
        (build_fit("y ~ x", simulate_line(seed=1), {}), "different rows"),
        (build_fit("x ~ y", data, {}), "different columns"),
        (build_fit("y ~ x", data.assign(x=data.x + 1).set_axis(range(30, 60)), {}), "different rows"),
        (build_fit("y ~ x", data, {}, weights="w"), "weight the rows"),
    ]:
        with pytest.raises(br.InputError, match=message):
            br.compare({"a": build_exact_fit(data), "b": other})


def test_the_same_rows_under_another_index_are_accepted():
    data = simulate_line()
    assert (
        len(br.compare({"a": build_exact_fit(data), "b": build_exact_fit(data.set_axis(range(30, 60)))})) == 2
    )


def test_probabilities_are_not_compared_with_densities():
    counts, data, _ = simulate_fit("poisson")
    with pytest.raises(br.InputError, match="different units"):
        br.compare({"counts": counts, "normal": build_fit("y ~ x", data, {})})
    with pytest.raises(br.InputError, match="infinitely steep"):
        br.compare({"root": build_fit("sqrt(y) ~ x", data, {}), "normal": build_fit("y ~ x", data, {})})


def test_scores_must_come_from_the_same_folds():
    fit = build_exact_fit(simulate_line())
    folds = fit.kfold(2)
    assert br.compare({"a": folds, "b": folds}).elpd.tolist() == [folds.elpd] * 2
    for other in (fit, fit.kfold(2, seed=1)):
        with pytest.raises(br.InputError, match="same folds"):
            br.compare({"a": folds, "b": other})


@pytest.mark.parametrize("invalid_fits", [{}, [1], {"a": "y ~ x"}])
def test_compare_requires_a_mapping_of_fits(invalid_fits):
    with pytest.raises(br.InputError, match="by name"):
        br.compare(invalid_fits)


def simulate_series(series_count, length):
    rng = np.random.default_rng(6)
    cholesky = np.linalg.cholesky(build_ar1_covariance(np.arange(length), np.zeros(length), 0.8))
    data = pd.DataFrame({"y": (rng.normal(size=(series_count, length)) @ cholesky.T).ravel().round(2)})
    data["series"], data["t"] = np.divmod(data.index, length)
    return data.assign(lag=data.groupby("series").y.shift()).dropna()


@pytest.mark.parametrize(("series_count", "length"), [(1, 100), (3, 60)])
def test_ar1_noise_and_a_lagged_response_score_alike(series_count, length):
    data = simulate_series(series_count, length)
    ar1 = br.fit("y ~ 1", data, noise={"kind": "ar1", "time": "t", "series": "series"}, seed=1)
    lagged = br.fit("y ~ lag", data, seed=1)
    # The models differ only in the first row of each series, which `ar1` predicts with no lag.
    later = data.t > 1
    assert (ar1.loo().elpd_i - lagged.loo().elpd_i)[later].sum() == pytest.approx(0, abs=1.5)
    for scores in ({"ar1": ar1, "lag": lagged}, {"ar1": ar1.kfold(4), "lag": lagged.kfold(4)}):
        worse = br.compare(scores).iloc[1]
        assert -worse.elpd_diff < 2 * worse.dse
    blocks = data.t // 10
    with pytest.raises(br.InputError, match="earlier rows outside its fold"):
        br.compare({"ar1": ar1.kfold(2, by=blocks), "lag": lagged.kfold(2, by=blocks)})


@pytest.mark.parametrize("sort_by", ["series", "t"])
def test_scores_given_later_rows_are_not_ranked_against_forecasts(sort_by):
    data = simulate_series(3, 20).sort_values(sort_by, kind="stable")
    values = {"coef": draw_around([0]), "sigma": 1.0}
    matrix = build_ar1_covariance(data.t, data.series, 0.8)
    covariance = build_fit("y ~ 1", data, values, noise={"kind": "covariance", "matrix": matrix})
    plain = build_fit("y ~ 1", data, values)
    ar1 = build_fit("y ~ 1", data, values, noise={"kind": "ar1", "time": "t", "series": "series", "rho": 0.8})
    lagged, grouped = (
        build_fit("y ~ lag", data, {}),
        build_fit("y ~ 1 + (1 | series)", data, values, group_priors={"series": 0.5}),
    )
    with pytest.raises(br.InputError, match="earlier and later rows"):
        br.compare({"plain": plain, "ar1": ar1, "covariance": covariance, "lag": lagged})
    assert br.compare({"plain": plain, "covariance": covariance}).index[0] == "covariance"
    for other in (plain, lagged):
        assert br.compare({"ar1": ar1, "other": other}).elpd["ar1"] == ar1.loo().elpd
    for other in (covariance, grouped):
        assert br.compare({"ar1": ar1, "other": other}).elpd["ar1"] == pytest.approx(covariance.loo().elpd)


def simulate_binary():
    rng = np.random.default_rng(7)
    data = pd.DataFrame(rng.normal(size=(120, 3)), columns=["x", "z", "v"])
    return data.assign(y=rng.binomial(1, expit(1.5 * data.x + 0.3 * data.z)), dose=rng.integers(0, 2, 120))


def build_logistic_fit(formula, data, sort_by=()):
    data = data.sort_values(list(sort_by)).reset_index(drop=True)
    coef = draw_around([0, 1.5, 0.3][: 2 + formula.count("+")])
    return build_fit(formula, data, {"coef": coef}, likelihood="bernoulli")


@pytest.mark.parametrize(
    ("small", "large", "sort_by"),
    [
        ("y ~ x", "y ~ x + z", ["y", "z"]),
        ("y ~ x", "y ~ x + z", ["v"]),
        ("y ~ x + v", "y ~ x + z", ["y", "z"]),
        ("y ~ C(dose)", "y ~ dose + z", ["y", "z"]),
    ],
)
def test_reindexed_rows_are_paired_by_their_predictors(small, large, sort_by):
    data = simulate_binary()
    expected = br.compare({name: build_logistic_fit(name, data) for name in (small, large)})
    fits = {small: build_logistic_fit(small, data, ["y"]), large: build_logistic_fit(large, data, sort_by)}
    np.testing.assert_allclose(br.compare(fits), expected, atol=1e-6)


def test_reordered_rows_that_cannot_be_paired_are_refused():
    data = simulate_binary()
    for first, second, rows in [
        ("y ~ dose + v", "y ~ dose + z", data),
        ("y ~ x", "y ~ x + z", data.eval("x = 2 * x")),
    ]:
        fits = {
            "a": build_logistic_fit(first, data, ["y"]),
            "b": build_logistic_fit(second, rows, ["y", "z"]),
        }
        with pytest.raises(br.InputError, match="different orders"):
            br.compare(fits)


def test_a_recoded_predictor_is_accepted():
    data = simulate_binary()
    for recoded in (data.eval("x = 2 * x + 1"), data.assign(x=data.x.clip(-1, 1))):
        assert (
            len(
                br.compare(
                    {"a": build_logistic_fit("y ~ x", data), "b": build_logistic_fit("y ~ x", recoded)}
                )
            )
            == 2
        )
