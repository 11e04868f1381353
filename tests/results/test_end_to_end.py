"""End-to-end tests of common but error-prone inputs, on fresh and on loaded fits."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesreg as br
from tests.factories import simulate_line


@pytest.fixture(params=["fresh", "loaded"])
def fit_model(request, tmp_path):
    def fit_and_save(formula, data):
        result = br.fit(formula, data, seed=1)
        result.save(tmp_path / "fit.nc")
        return result if request.param == "fresh" else br.load_fit(tmp_path / "fit.nc")

    yield fit_and_save
    pyplot.close("all")


def test_predict_returns_one_row_per_input_row(fit_model):
    fit = fit_model("y ~ x", simulate_line(12))
    before = fit.summary(), fit.predict()
    for count in (0, 1, 5, 12, 30):
        assert fit.predict(pd.DataFrame({"x": np.arange(count)})).shape == (count, 7)
    assert all(map(pd.DataFrame.equals, before, (fit.summary(), fit.predict()), strict=True))


def test_row_draws_are_invariant_to_subset_order_and_dtype(fit_model):
    data = simulate_line(30).assign(z=np.arange(30.0) ** 1.5, g=["1", "2", "3"] * 10)
    fit = fit_model("y ~ scale(x) + poly(z, 2) + g", data)
    expected = fit.predict_draws(data)
    for new in (data.tail(1), data[data.g == "2"], data.iloc[::-1, ::-1], data.astype({"g": int})):
        np.testing.assert_allclose(fit.predict_draws(new), expected.sel(row=new.index), atol=1e-12)


def test_known_groups_match_across_dtypes_and_unseen_rows_share_an_effect(fit_model):
    data = simulate_line(40).assign(g=[308, 309, 310, 330] * 10)
    fit = fit_model("y ~ x + (1 | g)", data.assign(y=data.y + data.g % 4))
    new = pd.DataFrame({"g": ["e", "e", "f", "308"], "x": 1.0})
    assert fit.predict(new, seed=2).equals(fit.predict(new, seed=2))
    assert list(fit.predict(new).new_group) == [True, True, True, False]
    first, second, other, known = fit.predict_draws(new, seed=2).values.reshape(-1, 4).T
    np.testing.assert_allclose(first, second)
    assert np.std(first - other) > 1
    np.testing.assert_allclose(known, fit.predict_draws({"g": [308], "x": [1]}).values.ravel())


def test_a_comparison_applies_the_jacobian_and_needs_the_same_rows(fit_model):
    data = simulate_line(40).assign(y=lambda rows: np.exp(3 + rows.y / 5))
    logged, plain = fit_model("log(y) ~ x", data), fit_model("y ~ x", data)
    table = br.compare({"log": logged, "plain": plain})
    assert table.elpd["log"] == pytest.approx(logged.loo().elpd - np.log(data.y).sum())
    assert table.elpd["plain"] == pytest.approx(plain.loo().elpd)
    with pytest.raises(br.InputError, match="different rows"):
        br.compare({"first": fit_model("y ~ x", data.head(20)), "last": fit_model("y ~ x", data.tail(20))})


def test_the_same_rows_in_another_order_are_compared_row_by_row():
    data = simulate_line(40)
    first, second = (br.fit("y ~ x", rows, seed=1) for rows in (data, data.sort_values("x")))
    table = br.compare({"first": first, "again": second})
    differences = first.loo().elpd_i - second.loo().elpd_i
    assert table.dse.max() == pytest.approx(np.sqrt(40) * differences.std(ddof=1))
    with pytest.raises(br.InputError, match="different rows"):
        br.compare({"first": first, "other": br.fit("y ~ x", simulate_line(40, seed=1)[::-1], seed=1)})


def test_many_rows_are_scored_and_predicted_in_little_memory():
    data = simulate_line(12_000)
    fit = br.fit("y ~ x", data, seed=1, cores=1)
    br.fit("y ~ x", simulate_line(), seed=1).loo()  # imports what scoring needs
    tracemalloc.start()
    scores, table = fit.loo(), fit.predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * fit.n_draws * len(data) * 8
    assert scores.p == pytest.approx(3, abs=0.5)
    assert data.y.between(table.pred_low, table.pred_high).mean() == pytest.approx(0.94, abs=0.01)


def test_single_row_prediction_bounds_function_calls_per_predictor(fit_model):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 101)), columns=["y", *(f"x{k}" for k in range(100))])
    fit, row, calls = fit_model("y ~ .", data), data.head(1), []
    first = fit.predict(row)
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        second = fit.predict(row)
    finally:
        sys.setprofile(None)
    assert second.equals(first)
    assert calls.count("call") < 200 * 100


def test_date_predictor_has_daily_slope_and_date_axis(fit_model):
    data = simulate_line(30).assign(day=pd.date_range("2024-01-01", periods=30, freq="7D"))
    fit = fit_model("y ~ day", data.assign(y=data.x + 0.5 * 7 * np.arange(30)))
    assert fit.summary()["mean"].iloc[1] == pytest.approx(0.5, abs=0.02)
    assert "per day" in repr(fit)
    assert fit.band("day").index[0] == data.day[0]
    assert "2024" in str(fit.plot_band("day").lines[0].get_xdata()[0])


def test_report_escapes_names(fit_model, tmp_path):
    data = (
        simulate_line(24)
        .assign(g=["<b>x</b>", "=1+1", "$a$", "../x"] * 6)
        .rename(columns={"x": "<i>$x^$</i>"})
    )
    fit_model("y ~ `<i>$x^$</i>` + g", data).report(tmp_path / "out" / "report.html")
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>x" not in page
    assert "<i>$" not in page
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["fit.nc", "out", "report.html"]
