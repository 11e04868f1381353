from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesreg as br
from bayesreg.plots.density import compute_midpoints, estimate_density
from tests.factories import build_fit, draw_around
from tests.plots.helpers import (
    assert_nothing_is_clipped,
    build_bimodal_fit,
    build_example_fit,
    get_figure_text,
    simulate_data,
)

BIMODAL_PRIOR = {
    "kind": "mixture",
    "weights": [0.5, 0.5],
    "components": [{"kind": "normal", "mu": mu, "sigma": 0.2} for mu in (-2, 2)],
}


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_intervals(ax):
    return np.array(ax.collections[0].get_segments())[..., 0]


@pytest.fixture(scope="module")
def wide_fit():
    rows, slopes = np.random.default_rng(0).normal(size=(50, 200)), np.zeros(201)
    slopes[[8, 151]] = 1, -1
    return build_fit("y ~ X", {"X": rows, "y": rows[:, 0]}, {"coef": draw_around(slopes)})


def test_forest_matches_summary_slopes():
    fit = build_fit("y ~ x + g", simulate_data(), {"coef": draw_around([9, 1, 2, 3])})
    ax = fit.plot_coefficients(prob=0.8)
    assert get_row_labels(ax) == ["x", "g[T.<b>x</b>]", "g[T._hidden]"]
    np.testing.assert_allclose(get_intervals(ax), fit.summary(0.8)[["hdi_low", "hdi_high"]][1:4])
    assert get_row_labels(fit.plot_coefficients(["g", "sigma"])) == [*get_row_labels(ax)[1:], "sigma"]
    assert_nothing_is_clipped(ax)


def test_forest_standardises_slopes_of_very_different_scales():
    data = simulate_data().assign(z=lambda rows: rows["z"] * 1e6)
    fit = build_fit("y ~ x + z", data, {"coef": draw_around([0, 1, 1]) * [1, 1, 1e-6]})
    raw, ax = fit.summary()[["hdi_low", "hdi_high"]][1:3], fit.plot_coefficients()
    np.testing.assert_allclose(get_intervals(ax), raw.mul(data[["x", "z"]].std(ddof=0), axis=0))
    assert "per sd of the column" in get_figure_text(ax)
    np.testing.assert_allclose(get_intervals(fit.plot_coefficients(standardise=False)), raw)


def test_forest_caption_gives_unit_of_date_slope():
    assert "its slope is per day" in get_figure_text(
        build_fit("y ~ day", simulate_data(), {}).plot_coefficients()
    )


def test_default_selection_keeps_largest_z_scores(wide_fit):
    ax = wide_fit.plot_coefficients(top=5)
    assert len(get_row_labels(ax)) == 5
    assert {"X[7]", "X[150]"} < set(get_row_labels(ax))
    assert "Of 200 slopes" in get_figure_text(ax)
    assert len(get_row_labels(wide_fit.plot_coefficients(top=None))) == 200
    assert {"X[7]", "X[150]", "sigma"} < {ax.get_title() for ax in wide_fit.plot_posterior()}


def test_modes_are_drawn_separately_with_probabilities():
    fit = build_bimodal_fit(BIMODAL_PRIOR, (-2, 2), fraction=0.7)
    np.testing.assert_allclose(
        get_intervals(fit.plot_coefficients("x")), [[-2.1, -1.9], [1.9, 2.1]], atol=0.03
    )
    np.testing.assert_allclose(
        [bars[0].get_width() for bars in fit.plot_modes().containers], [0.3, 0.7], atol=0.02
    )
    (ax,) = fit.plot_prior_posterior("x")
    grid, height = ax.lines[0].get_data()
    assert height[np.abs(grid) < 1.5].max() < 1e-6
    assert np.trapezoid(height[grid > 0], grid[grid > 0]) == pytest.approx(0.7, abs=0.02)


def test_inclusion_is_sorted_in_descending_order():
    fit = build_bimodal_fit("spike_slab", (0, 1), fraction=0.3)
    ax = fit.plot_inclusion()
    assert get_row_labels(ax) == ["z", "x"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [1, 0.3], atol=0.02)
    assert "spikes are cut off" in get_figure_text(fit.plot_posterior("x"))


def test_prior_density_matches_given_prior():
    prior = br.priors.Normal(mu=0.4, sigma=0.1)
    (ax,) = build_fit(
        "y ~ x", simulate_data(), {"coef": draw_around([0, 0.5])}, prior=prior
    ).plot_prior_posterior("x")
    for line, (mean, sd) in zip(ax.lines, [(0.5, 0.05), (0.4, 0.1)], strict=True):
        grid, height = line.get_data()
        np.testing.assert_allclose(height, stats.norm(mean, sd).pdf(grid), atol=0.05 / sd)


def test_groups_are_drawn_in_order():
    fit = build_fit(
        "y ~ x + (1 | site)", simulate_data(), {"site_effect": draw_around([[2], [0], [5], [1], [4], [3]])}
    )
    (ax,) = fit.plot_groups()
    assert get_row_labels(ax) == ["s2", "s4", "s5", "s0", "s3", "s1"]
    np.testing.assert_allclose(get_intervals(ax).mean(axis=1), [5, 4, 3, 2, 1, 0], atol=0.02)
    assert [ax.get_title() for ax in build_example_fit("groups").plot_groups("site")] == [
        "Intercept | site",
        "x | site",
    ]


def test_many_groups_are_subsampled_and_partly_labelled():
    (ax,) = build_fit("y ~ (1 | site)", simulate_data(800).assign(site=np.arange(800) // 2), {}).plot_groups()
    assert (len(get_intervals(ax)), len(get_row_labels(ax))) == (300, 21)
    assert "300 of 400 levels" in get_figure_text(ax)


def test_trace_and_rank_plots_show_an_unmixed_chain(wide_fit):
    values = dict(wide_fit.draws.values, coef=wide_fit.draws.values["coef"].copy())
    values["coef"][0, :, 42] += 1
    fit = build_fit("y ~ X", wide_fit.design.frame, {"coef": values["coef"].reshape(-1, 201)})
    with pytest.warns(br.ConvergenceWarning):
        traces, (ranks,) = fit.plot_trace(), fit.plot_rank("X[41]")
    (ax,) = (ax for ax in traces if ax.get_title() == "X[41]")
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), values["coef"][0, :, 42])
    assert np.flatnonzero(ranks.patches[0].get_data().values).tolist() == [15, 16, 17, 18, 19]
    assert "Warning: Convergence checks failed" in get_figure_text(traces)


def test_divergences_are_marked():
    fit, diverging = build_example_fit("normal"), np.zeros((4, 1000), dtype=bool)
    diverging[2, 17] = True
    fit = replace(fit, draws=replace(fit.draws, stats={"diverging": diverging}))
    (ax,) = fit.plot_pairs(["Intercept", "x"])
    np.testing.assert_array_equal(ax.lines[1].get_xydata(), [fit.draws.values["coef"][2, 17]])
    assert fit.plot_trace("x")[0].lines[-1].get_xdata().tolist() == [17]


@pytest.mark.parametrize("method", ["coefficients", "groups", "posterior", "pairs", "trace", "rank"])
def test_long_names_with_special_characters_are_not_clipped(method):
    name = "$x^$ the household's annual income after tax and transfers in thousands of euros at 2019 prices"
    fit = build_fit(f"y ~ `{name}` + (1 | g)", simulate_data().rename(columns={"x": name}), {})
    assert_nothing_is_clipped(getattr(fit, f"plot_{method}")())


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit: fit.plot_trace("Sigma"), "Did you mean 'sigma'"),
        (lambda fit: fit.plot_posterior([]), "1 to 60"),
        (lambda fit: fit.plot_pairs("x"), "two parameters"),
        (lambda fit: fit.plot_coefficients(top=0), "`top`"),
        (lambda fit: fit.plot_coefficients("sigma", standardise=True), "cannot be standardised"),
        (lambda fit: fit.plot_inclusion(), "spike_slab"),
        (lambda fit: fit.plot_modes(), "mixture"),
        (lambda fit: fit.plot_groups(), "no group term"),
        (lambda fit: build_example_fit("groups").plot_groups("Site"), "Did you mean 'site'"),
        (
            lambda fit: build_fit("y ~ x", simulate_data(), {}, prior="flat").plot_prior_posterior(),
            "improper",
        ),
    ],
)
def test_invalid_arguments_raise(draw, message):
    with pytest.raises(br.InputError, match=message):
        draw(build_example_fit("normal"))


@given(st.lists(st.floats(-1, 1), min_size=1, max_size=200), st.sampled_from([None, 0.0, 0.3]))
def test_density_integrates_to_one(values, bandwidth):
    assert estimate_density(
        np.array(values), np.linspace(-2, 2, 101), bandwidth
    ).sum() * 0.04 == pytest.approx(1)


def test_density_has_no_boundary_bias():
    edges = np.linspace(-1, 5, 301)
    grid, height = (
        compute_midpoints(edges),
        estimate_density(stats.halfnorm.ppf(np.linspace(0, 0.9999, 4000)), edges),
    )
    np.testing.assert_allclose(
        height[np.abs(grid) > 0.03], stats.halfnorm.pdf(grid[np.abs(grid) > 0.03]), atol=0.02
    )
