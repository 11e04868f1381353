"""How predictions, effects and figures mark what `find_unidentified` reports."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.analysis.posterior import BoundModel
from bayesreg.resolve import PredictorPrior
from tests.factories import build_fit
from tests.plots.helpers import assert_nothing_is_clipped, build_bimodal_fit, get_figure_text, simulate_data


@pytest.fixture
def data():
    return simulate_data(30).assign(g=["a", "b", "c"] * 10)


@pytest.fixture
def mark_coefficient(monkeypatch):
    """Return a function that puts the coefficient `name` of `result` in every predictor's null space."""

    def patch_coefficient(result, name):
        direction = tuple(float(other == name) for other in result.design.encoder.mean.names)
        monkeypatch.setattr(PredictorPrior, "null_space", property(lambda _: (direction,)), raising=False)

    return patch_coefficient


def assert_marked(actual, unmarked, is_identified):
    assert list(actual["identified"]) == is_identified
    assert actual["identified"].dtype == bool
    assert actual.index.equals(unmarked.index)
    assert actual[~actual["identified"]].select_dtypes(float).isna().all(axis=None)
    pd.testing.assert_frame_equal(actual.drop(columns="identified")[is_identified], unmarked[is_identified])


@pytest.mark.parametrize("method", ["fit", "exact"])
def test_predictions_are_nan_in_unidentified_rows(data, mark_coefficient, method):
    result = (
        br.exact("y ~ x + g", data) if method == "exact" else build_fit("y ~ x + g + (1 | site)", data, {})
    )
    new = data.head(3).set_axis(["r", "r", "s"])
    predictions, draws, band = result.predict(new), result.predict_draws(new), result.band("g")
    mark_coefficient(result, "g[T.b]")
    assert_marked(result.predict(new), predictions, [True, False, True])
    assert_marked(result.predict(new[1:2]), predictions[1:2], [False])
    assert_marked(result.band("g"), band, [True, False, True])
    assert "identified" not in result.predict(new[:1])
    np.testing.assert_allclose(result.predict_draws(new), draws * np.array([1, np.nan, 1]))


def test_a_linear_effect_depends_only_on_the_averaged_difference(data, mark_coefficient):
    fit = build_fit("y ~ x * g + z", data, {})
    slopes, contrasts = fit.slopes(by="g"), fit.contrasts("g")
    mark_coefficient(fit, "x:g[T.b]")
    assert_marked(fit.slopes(by="g"), slopes, [True, False, True, True, True, True])
    assert_marked(fit.contrasts("g"), contrasts, [False, True])
    assert "identified" not in fit.contrasts("g", new=data.head(2).assign(x=[-1, 1]))


@pytest.mark.parametrize(("response", "likelihood"), [("events", "poisson"), ("log(positive)", "normal")])
def test_a_nonlinear_effect_depends_on_every_row(data, mark_coefficient, response, likelihood):
    fit = build_fit(f"{response} ~ x + g", data, {}, likelihood=likelihood)
    slopes, contrasts = fit.slopes(by="g", scale="data"), fit.contrasts("g", scale="data")
    mark_coefficient(fit, "g[T.b]")
    assert_marked(fit.slopes(by="g", scale="data"), slopes, [True, False, True])
    assert_marked(fit.contrasts("g", scale="data"), contrasts, [False, True])
    assert not fit.contrasts("g", ["b", "a", "c"], scale="data")["identified"].any()


@pytest.mark.parametrize("name", ["g[T.b]", "x", "Intercept"])
def test_figures_draw_with_unidentified_rows(data, mark_coefficient, name):
    fit = build_fit("y ~ x + g", data, {})
    mark_coefficient(fit, name)
    for ax in (fit.plot_band("x", by="g"), fit.plot_band("g")):
        assert "do not identify" in get_figure_text(ax)
        assert_nothing_is_clipped(ax)


def test_a_split_band_and_the_report_render_with_unidentified_rows(monkeypatch, tmp_path):
    fit = build_bimodal_fit("spike_slab", [0, 3], 0.5)
    monkeypatch.setattr(BoundModel, "find_unidentified", lambda _, X, name: abs(X[:, 1] - 3) < 0.5)
    band = fit.band("x", grid=[2, 3, 4])
    assert [len(gaps) for gaps in band["hdi_gaps"]] == [1, 0, 1]
    assert_nothing_is_clipped(fit.plot_band("x", grid=(2, 4)))
    monkeypatch.setattr(BoundModel, "find_unidentified", lambda _, X, name: X[:, 1] > 1)
    assert "data:image/png" in fit.report(tmp_path / "report.html").read_text()
