"""Figures of several results, and the figures of parameters on a closed form."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg import priors
from tests.plots.helpers import (
    assert_nothing_is_clipped,
    build_example_fit,
    find_artists,
    get_figure_text,
    simulate_data,
)

DATA = simulate_data()


@pytest.fixture(scope="module")
def results():
    components = [priors.Normal(mu=mu, sigma=0.05) for mu in (-0.5, 1.2)]
    mixture = priors.Mixture(components=components, weights=[0.5, 0.5])
    return {
        "$mixture$": br.exact("y ~ x", DATA[:4], prior=mixture, likelihood={"kind": "normal", "sigma": 2}),
        "_sampled": build_example_fit("normal"),
        "more terms": br.exact("y ~ x + z + g", DATA),
        "no slope": br.exact("y ~ 1", DATA),
    }


def select_artists(ax, label, artist_class):
    return [artist for artist in find_artists(ax, label) if isinstance(artist, artist_class)]


def get_intervals(ax, label):
    (collection,) = select_artists(ax, label, LineCollection)
    return np.reshape(collection.get_segments(), (-1, 2, 2))[..., 0]


def test_intervals_are_the_hdis(results):
    ax = br.plot_comparison(results, "x", prob=0.9)
    for name in ("$mixture$", "_sampled", "more terms"):
        assert_allclose(get_intervals(ax, name), results[name].hdi("x", 0.9)[["low", "high"]], atol=1e-6)
    assert (len(get_intervals(ax, "$mixture$")), len(get_intervals(ax, "no slope"))) == (2, 0)
    assert len(ax.get_legend().get_texts()) == 4
    assert_nothing_is_clipped(ax)


def test_default_rows_are_the_slopes_of_all_models(results):
    assert len(br.plot_comparison(results).get_yticks()) == 4
    assert [label.get_text() for label in br.plot_comparison(results, top=1).get_yticklabels()] == ["x"]


def test_slopes_in_different_units_are_standardised():
    result = br.exact("y ~ x + I(1000 * z)", DATA)
    expected = result.summary().loc["x", ["hdi_low", "hdi_high"]] * DATA["x"].std(ddof=0)
    assert_allclose(get_intervals(br.plot_comparison({"a": result}), "a")[0], expected)


def test_bands_share_their_rows(results):
    ax = br.plot_comparison(results, x="x", at={"z": 12}, grid=11)
    (line,) = select_artists(ax, "more terms", Line2D)
    assert_allclose(
        line.get_ydata(), results["more terms"].band("x", at={"z": 12}, grid=line.get_xdata())["mean"]
    )
    assert_allclose(line.get_xdata()[[0, -1]], [DATA["x"].min(), DATA["x"].max()])
    assert_allclose(select_artists(ax, "no slope", Line2D)[0].get_ydata(), results["no slope"].mean.item())
    assert_nothing_is_clipped(ax)
    assert_nothing_is_clipped(br.plot_comparison({name: results[name] for name in list(results)[1:]}, x="g"))


def test_gap_between_modes_is_not_shaded(results):
    mixture = results["$mixture$"]
    ax = br.plot_comparison({"a": mixture}, x="x", grid=[19, 20, 21])
    ((low, high),) = mixture.band("x", grid=[20])["hdi_gaps"].item()
    paths = [path for area in select_artists(ax, "a", PolyCollection) for path in area.get_paths()]
    is_shaded = [any(path.contains_point((20, y)) for path in paths) for y in (low - 1, low + 1, high + 1)]
    assert is_shaded == [True, False, True]


def test_caption_names_scales_and_failed_checks():
    fit = build_example_fit("poisson")
    failed = replace(fit, diagnostics=replace(fit.diagnostics, problems=("R-hat is too high.",)))
    with pytest.warns(br.ConvergenceWarning):
        text = get_figure_text(br.plot_comparison({"a": failed, "b": build_example_fit("bernoulli")}))
    assert "Warning: a:" in text
    assert "a: log(events); b: logit(answer)" in text


def test_invalid_arguments_are_refused(results):
    for entries, options, message in [
        ([results["no slope"]], {}, "must map names"),
        ({}, {}, "1 to 12"),
        ({"a": 1}, {}, "`Fit` or an `Exact`"),
        (results, {"names": "w"}, "Unknown parameter"),
        (results, {"x": "w"}, "Unknown predictor"),
        (results, {"x": "x", "at": {"w": 1}}, "Unknown predictor"),
        (results, {"grid": 5}, "only with `x`"),
        (results, {"names": "Intercept", "standardise": True}, "cannot be standardised"),
        (results | {"counts": build_example_fit("poisson")}, {"x": "x"}, "different responses"),
    ]:
        with pytest.raises(br.InputError, match=message):
            br.plot_comparison(entries, **options)


def test_closed_form_plots_its_prior_and_pairs():
    exact = br.exact("y ~ x", DATA.assign(x=DATA["x"] + 2), prior=priors.Normal(mu=0, sigma=1))
    (ax,) = exact.plot_prior_posterior("x")
    x, density = ax.lines[0].get_data()
    assert np.average(x, weights=density) == pytest.approx(
        exact.mean["x"], abs=0.05 * exact.cov["x"]["x"] ** 0.5
    )
    assert "Prior" in get_figure_text(ax)
    (ax,) = exact.plot_pairs(["Intercept", "x"])
    expected = exact.cov.iloc[0, 1] / np.sqrt(np.diag(exact.cov).prod())
    assert abs(np.corrcoef(*ax.lines[0].get_data())[0, 1] - expected) < 4 * (1 - expected**2) / np.sqrt(2000)
