from functools import partial

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from scipy.special import expit

import bayesreg as br
from tests.factories import build_fit, draw_around
from tests.plots.helpers import (
    MODEL_KINDS,
    SPECIAL_NAMES,
    assert_nothing_is_clipped,
    build_example_fit,
    find_artists,
    get_figure_text,
    simulate_data,
)

MEAN_LABEL, PREDICTIVE_LABEL = "94% HDI of the mean", "94% HDI of a new observation"


@pytest.fixture(scope="module")
def multi_fit():
    return build_fit("y ~ x * g + z", simulate_data(), {})


def get_band_bounds(filled):
    """Return the lowest and highest y of a filled band at each x."""
    vertices = pd.DataFrame(filled.get_paths()[0].vertices, columns=["x", "y"])
    return vertices.groupby("x")["y"].agg(["min", "max"]).to_numpy()


def get_data_points(ax):
    return np.vstack([artist.get_offsets() for artist in find_artists(ax, "Data")])


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_plot_band_matches_band_table(kind):
    fit = build_example_fit(kind)
    ax, band = fit.plot_band(), fit.band()
    name = "0.9 quantile" if kind == "quantile" else "mean"
    (line,) = find_artists(ax, name.capitalize())
    np.testing.assert_array_equal(line.get_xydata(), np.column_stack([band.index, band["mean"]]))
    np.testing.assert_array_equal(
        get_band_bounds(*find_artists(ax, f"94% HDI of the {name}")), band[["hdi_low", "hdi_high"]]
    )
    if kind != "bernoulli":
        np.testing.assert_array_equal(
            get_band_bounds(*find_artists(ax, PREDICTIVE_LABEL)), band[["pred_low", "pred_high"]]
        )
    assert_nothing_is_clipped(ax)


def test_band_equals_predict_at_held_values(multi_fit):
    data, band = simulate_data(), multi_fit.band("x", prob=0.8)
    assert band.attrs["held"] == {"g": "_hidden", "z": pytest.approx(data["z"].mean())}
    assert (band.index.min(), band.index.max()) == (data["x"].min(), data["x"].max())
    expected = multi_fit.predict(pd.DataFrame({"x": band.index, **band.attrs["held"]}), prob=0.8)
    np.testing.assert_allclose(band, expected)


def test_plot_band_has_data_legend_and_held_values(multi_fit):
    ax = multi_fit.plot_band("x", at={"z": 12.345}, prob=0.5)
    np.testing.assert_array_equal(get_data_points(ax), simulate_data()[["x", "y"]])
    assert "Held at z = 12.345, g = _hidden." in get_figure_text(ax)
    legend = [" ".join(artist.get_text().split()) for artist in ax.get_legend().get_texts()]
    assert legend == [
        "Data",
        "Mean",
        "50% HDI of the mean",
        "50% HDI of a new observation",
        "Posterior draws",
    ]


def test_by_draws_one_band_per_level_over_its_range(multi_fit):
    ax, band, data = multi_fit.plot_band("x", by="g"), multi_fit.band("x", by="g"), simulate_data()
    assert (
        len(find_artists(ax, MEAN_LABEL)) == len({line.get_color() for line in find_artists(ax, "Mean")}) == 3
    )
    for level, rows in data.groupby("g"):
        assert band.loc[level].index.max() == rows["x"].max()
    assert list(multi_fit.band("x", by="g", at={"g": ["$a$"]}).index.unique("g")) == ["$a$"]


def test_rows_at_other_levels_are_faded(multi_fit):
    (scatter,) = find_artists(multi_fit.plot_band("x"), "Data")
    np.testing.assert_array_equal(scatter.get_alpha() > 0.5, simulate_data()["g"] == "_hidden")
    assert (
        len(get_data_points(multi_fit.plot_band("x", at={"g": "$a$"})))
        == (simulate_data()["g"] == "$a$").sum()
    )


def test_numeric_by_uses_three_quantiles(multi_fit):
    levels = multi_fit.band("x", by="z").index.unique("z")
    np.testing.assert_allclose(
        [(simulate_data()["z"] <= level).mean() for level in levels], [0.1, 0.5, 0.9], atol=0.02
    )


def test_labels_escape_mathtext_and_leading_underscores():
    fit = build_fit("`$y^$` ~ `_$x_$` + g", simulate_data().rename(columns={"y": "$y^$", "x": "_$x_$"}), {})
    for ax in (fit.plot_band("_$x_$", by="g"), fit.plot_band("g", by="_$x_$")):
        assert_nothing_is_clipped(ax)  # as mathematics, these names would not even parse
        assert all(
            name.replace("$", r"\$") in get_figure_text(ax) for name in [*SPECIAL_NAMES, "$y^$", "_$x_$"]
        )


def test_factor_x_draws_one_bar_per_level(multi_fit):
    ax, band = multi_fit.plot_band("g"), multi_fit.band("g")
    predictive_bars, mean_bars = ax.containers
    assert list(band.index) == sorted(SPECIAL_NAMES)
    np.testing.assert_allclose([bar.get_y() for bar in mean_bars], band["hdi_low"])
    np.testing.assert_allclose([bar.get_y() + bar.get_height() for bar in predictive_bars], band["pred_high"])


def test_many_long_levels_are_truncated_without_clipping():
    data = simulate_data(600).assign(
        site=[f"The rather long name of site number {k % 60}" for k in range(600)]
    )
    fit = build_fit("y ~ x + site", data, {})
    for ax, limit in ((fit.plot_band("site"), 40), (fit.plot_band("x", by="site"), 12)):
        assert f"The {limit} most frequent of 60 levels" in get_figure_text(ax)
        assert_nothing_is_clipped(ax)


def test_dates_are_accepted_in_x_and_at():
    fit = build_fit("y ~ day + x", simulate_data(), {"coef": draw_around([0, 0.01, 0], 0.001)})
    band = fit.band("day", grid=("2023-12-22", "2024-01-11"))
    np.testing.assert_allclose(band["mean"].iloc[[0, -1]], [-0.1, 0.1], atol=0.002)
    ax = fit.plot_band("day")
    assert_nothing_is_clipped(ax)
    assert "2025" in get_figure_text(ax)
    assert "day = 2024-03-01." in get_figure_text(fit.plot_band("x", at={"day": "2024-03-01"}))


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=6))
def test_list_grid_is_sorted_and_deduplicated(grid):
    assert list(build_example_fit("normal").band(grid=grid).index) == sorted(set(grid))


def test_tuple_grid_is_a_range_and_integer_grid_is_a_count():
    np.testing.assert_allclose(build_example_fit("normal").band(grid=(-7, 7)).index, np.linspace(-7, 7, 101))
    assert len(build_example_fit("normal").band(grid=5)) == 5


def test_transformed_response_defaults_to_data_scale():
    fit, data = build_example_fit("transformed"), simulate_data()
    ax, formula_ax = fit.plot_band(), fit.plot_band(scale="formula")
    assert (ax.get_ylabel(), formula_ax.get_ylabel()) == ("positive", "log(positive)")
    np.testing.assert_allclose(get_data_points(ax)[:, 1], data["positive"])
    np.testing.assert_allclose(get_data_points(formula_ax)[:, 1], np.log(data["positive"]))
    assert fit.band(grid=[1.0])["mean"].item() == pytest.approx(np.exp(1 + 0.5**2 / 2), rel=0.01)


def test_non_invertible_transform_keeps_formula_scale():
    assert build_fit("abs(y) ~ x", simulate_data(), {}).plot_band().get_ylabel() == "abs(y)"


def test_band_includes_only_named_group_effects():
    effects = {"site_effect": draw_around(np.arange(6)[:, None]), "g_effect": draw_around([[10], [20], [30]])}
    fit = build_fit("y ~ x + (1 | site) + (1 | g)", simulate_data(), {"coef": draw_around([0, 0]), **effects})
    means = [
        fit.band("x", grid=[0], **arguments)["mean"]
        for arguments in ({}, {"by": "site"}, {"at": {"g": "$a$"}})
    ]
    np.testing.assert_allclose(np.hstack(means), [0, 0, 1, 2, 3, 4, 5, 10], atol=0.02)
    assert "The effects of g are left out" in get_figure_text(fit.plot_band("site"))


@pytest.mark.parametrize(("by", "group_variance"), [(None, [13, 22]), ("site", [4, 4]), ("g", [9, 18])])
def test_a_new_observation_comes_from_a_new_level_of_each_unnamed_group(by, group_variance):
    values = {"coef": draw_around([0, 0], 1e-9), "site_sd": [3, 1], "g_sd": [2], "sigma": 1}
    values |= {"site_effect": 0, "g_effect": 0}
    fit = build_fit("y ~ x + (x || site) + (1 | g)", simulate_data(), values)
    band, expected_sd = fit.band("x", by=by, grid=[0, 3]).head(2), np.sqrt(np.add(group_variance, 1))
    np.testing.assert_allclose(band[["mean", "hdi_low", "hdi_high"]], 0, atol=1e-7)
    np.testing.assert_allclose(band["pred_sd"], expected_sd, rtol=4 / np.sqrt(2 * 4000))
    np.testing.assert_allclose(band["pred_high"] - band["pred_low"], 2 * 1.881 * expected_sd, rtol=0.06)


@pytest.mark.parametrize("arguments", [{"x": "x"}, {"x": "x", "by": "z"}, {"x": "site"}])
def test_weights_give_the_same_grid_as_repeated_rows(arguments):
    data = simulate_data(150).assign(site=[f"s{k % 50}" for k in range(150)])
    data["w"] = np.where(data["z"] < 12, 30, 1) * np.where(data["x"] > 1.8, 0, 1)
    fields = {"likelihood": {"kind": "binomial", "trials": "n"}}
    weighted = build_fit("k ~ x + z + site", data, {}, weights="w", **fields).band(**arguments)
    repeated = build_fit("k ~ x + z + site", data.loc[data.index.repeat(data["w"])], {}, **fields).band(
        **arguments
    )
    pd.testing.assert_frame_equal(weighted, repeated)
    assert weighted.attrs["held"] == pytest.approx(repeated.attrs["held"])


def test_a_response_without_a_mean_is_drawn_at_its_median():
    fit = build_fit("log(positive) ~ x", simulate_data(), {}, likelihood={"kind": "student_t", "nu": 4})
    ax = fit.plot_band()
    np.testing.assert_array_equal(find_artists(ax, "Median")[0].get_ydata(), fit.band()["median"])
    assert "94% HDI of the median" in get_figure_text(ax)


def test_nested_group_requires_its_parent_factor():
    with pytest.raises(br.InputError, match="together with 'g'"):
        build_fit("y ~ x + (1 | g/site)", simulate_data(), {}).band("x", by="site")


def test_binomial_band_shows_proportions_unless_trials_are_given():
    fit, data = build_example_fit("binomial"), simulate_data()
    ax = fit.plot_band()
    assert ax.get_ylabel() == "k / n"
    np.testing.assert_allclose(get_data_points(ax)[:, 1], data["k"] / data["n"])
    assert fit.band(grid=[1.0])["mean"].item() == pytest.approx(expit(1), rel=0.01)
    assert fit.band(grid=[1.0], at={"n": 50})["mean"].item() == pytest.approx(50 * expit(1), rel=0.01)


def test_binary_response_has_success_label_and_no_predictive_band():
    ax = build_example_fit("bernoulli").plot_band()
    assert ax.get_ylabel() == "P(answer = yes)"
    assert "new observation" not in get_figure_text(ax)


def test_counts_are_adjusted_to_the_held_exposure():
    ax, data = build_example_fit("poisson").plot_band(at={"exposure": 10}), simulate_data()
    np.testing.assert_allclose(get_data_points(ax)[:, 1], 10 * data["events"] / data["exposure"])
    assert "adjusted to the held exposure" in get_figure_text(ax)


def test_rows_without_weight_are_not_drawn():
    assert len(get_data_points(build_example_fit("weights").plot_band())) == (simulate_data()["w"] > 0).sum()


def test_a_series_is_forecast_from_its_last_residual():
    data = simulate_data()
    fit = build_fit(
        "y ~ 1", data, {"coef": draw_around([0])}, noise={"kind": "ar1", "time": "day", "rho": 0.8}
    )
    last = data["day"].max()
    band = fit.band(grid=(last, last + pd.Timedelta(weeks=3)))
    np.testing.assert_allclose(band["mean"], data["y"].iloc[-1] * np.array([0, 0.8, 0.64, 0.512]), atol=0.01)


def test_a_column_of_a_matrix_is_a_predictor():
    rows = np.random.default_rng(0).normal(size=(40, 30))
    ax = build_fit("y ~ X", {"X": rows, "y": rows[::-1, 0]}, {}).plot_band("X[3]")
    np.testing.assert_array_equal(get_data_points(ax)[:, 0], rows[:, 3])
    assert "and 21 more" in get_figure_text(ax)


def test_large_data_is_subsampled_with_a_caption_note():
    x = np.random.default_rng(0).normal(size=1_000_000)
    ax = build_fit("y ~ x", {"x": x, "y": x + x[::-1]}, {}).plot_band()
    assert len(get_data_points(ax)) == 5000
    assert "5,000 of 1,000,000 rows" in get_figure_text(ax)


def test_exact_plot_band_matches_band_table():
    exact = br.exact("y ~ x", simulate_data())
    np.testing.assert_array_equal(
        get_band_bounds(*find_artists(exact.plot_band(), MEAN_LABEL)), exact.band()[["hdi_low", "hdi_high"]]
    )


def test_plot_band_uses_given_axes_and_keeps_rcparams(multi_fit):
    before, at = dict(mpl.rcParams), {"z": 15}
    ax = pyplot.subplots()[1]
    assert multi_fit.plot_band("x", by="g", at=at, ax=ax) is ax
    assert len(pyplot.get_fignums()) == 1
    assert (dict(mpl.rcParams), at) == (before, {"z": 15})
    assert_nothing_is_clipped(ax)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Name the predictor"),
        ({"x": "X"}, "Did you mean 'x'"),
        ({"x": "x", "by": "y"}, "Unknown predictor 'y'"),
        ({"x": "x", "by": "x"}, "on the x axis"),
        ({"x": "x", "at": ["z"]}, "must map names"),
        ({"x": "x", "at": {"z": [1, 2]}}, "add by='z'"),
        ({"x": "x", "at": {"z": "high"}}, "column 'z'"),
        ({"x": "x", "at": {"z": np.nan}}, "missing"),
        ({"x": "x", "at": {"g": "other"}}, "'other'"),
        ({"x": "x", "by": "z", "at": {"z": range(13)}}, "At most 12"),
        ({"x": "x", "grid": []}, "flat list"),
        ({"x": "x", "grid": 10**9}, "2 to 10,000"),
        ({"x": "x", "grid": (0, np.inf)}, "infinite"),
        ({"x": "x", "prob": 94}, "between 0 and 1"),
        ({"x": "x", "scale": "log"}, "`scale`"),
        ({"x": "x", "ax": "left"}, "one Matplotlib Axes"),
    ],
)
def test_invalid_arguments_raise_and_create_no_figure(multi_fit, arguments, message):
    with pytest.raises(br.InputError, match=message):
        multi_fit.plot_band(**arguments)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("response", ["y", "log(y)"])
@pytest.mark.parametrize("method", [partial(br.fit, seed=1), br.exact], ids=["fit", "exact"])
def test_bimodal_posterior_gives_disjoint_bands(method, response):
    modes = [{"kind": "normal", "mu": mu, "sigma": 0.02} for mu in (-0.5, 0.5)]
    prior = {"kind": "mixture", "weights": [0.5, 0.5], "components": modes}
    data, inverse = (
        {"x": [-0.01, 0.01] * 6, "y": np.repeat([0.9, 1.1], 6)},
        np.exp if "log" in response else abs,
    )
    fit = method(f"{response} ~ x", data, prior=prior)
    band, ax = fit.band(grid=[0, 2]), fit.plot_band(grid=(0, 2.2))
    assert band.loc[0, "hdi_gaps"] == band.loc[0, "pred_gaps"] == ()
    centre = 0.0 if "log" in response else 1.0
    below, middle, above = inverse(centre + np.array([-1.0, 0.0, 1.0]))
    for name, label, kind in [("hdi", MEAN_LABEL, "mean"), ("pred", PREDICTIVE_LABEL, "predictive")]:
        ((start, stop),), low, high = band.loc[2, [f"{name}_gaps", f"{name}_low", f"{name}_high"]]
        draws = fit.predict_draws({"x": [2]}, kind, scale="data").values
        mass = np.mean((draws > low) & (draws < start) | (draws > stop) & (draws < high))
        assert mass == pytest.approx(0.94, abs=4 * np.sqrt(2 * 0.94 * 0.06 / 4000))
        (shaded,) = (artist.get_path() for artist in ax.patches if artist.get_label() == label)
        assert shaded.contains_points([(2, below), (2, middle), (2, above)]).tolist() == [True, False, True]


def test_band_equals_predict_on_both_scales():
    fit = build_fit("log(y) ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 4, 9]}, {})
    for arguments, scale in [(None, "data"), ("formula", "formula")]:
        band = fit.band(scale=arguments)
        np.testing.assert_array_equal(band, fit.predict({"x": band.index}, scale=scale))
        drawn = get_band_bounds(*find_artists(fit.plot_band(scale=arguments), PREDICTIVE_LABEL))
        np.testing.assert_array_equal(drawn, band[["pred_low", "pred_high"]])
