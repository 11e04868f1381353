import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from tests.factories import DRAW_COUNT, build_fit, draw_around
from tests.plots.helpers import (
    MODEL_KINDS,
    assert_nothing_is_clipped,
    build_example_fit,
    get_figure_text,
    simulate_data,
)

Y_LABELS = {"bernoulli": "Proportion of successes"} | dict.fromkeys(
    ["binomial", "poisson", "negative_binomial"], "Rows (square-root scale)"
)


@pytest.mark.parametrize("kind", MODEL_KINDS)
def test_check_figures_match_the_likelihood(kind):
    fit = build_example_fit(kind)
    posterior, prior, residuals = fit.plot_predictive(), fit.plot_predictive("prior"), fit.plot_residuals()
    assert posterior.get_ylabel() == Y_LABELS.get(kind, "Density")
    assert "from the priors" in get_figure_text(prior)
    for ax in (posterior, prior, residuals):
        assert_nothing_is_clipped(ax)


def test_replicated_densities_follow_the_posterior():
    fit = build_fit("y ~ 1", simulate_data(), {"coef": draw_around([5])})
    *simulated, observed = (
        np.average(line.get_xdata(), weights=line.get_ydata()) for line in fit.plot_predictive().lines
    )
    assert np.mean(simulated) == pytest.approx(5, abs=0.05)
    assert observed == pytest.approx(simulate_data()["y"].mean(), abs=0.02)


def test_prior_simulations_come_from_the_prior():
    fit = build_fit("y ~ 1", simulate_data(), {}, intercept_prior=br.priors.Normal(mu=100, sigma=1))
    medians = [np.median(line.get_xdata()) for line in fit.plot_predictive("prior").lines[:-1]]
    assert np.mean(medians) == pytest.approx(100, abs=0.5)


@pytest.mark.parametrize(("response", "kind"), [("events", "poisson"), ("positive", "gamma")])
def test_prior_draws_too_extreme_to_simulate_are_counted(response, kind):
    fit = build_fit(
        f"{response} ~ z", simulate_data(), {}, likelihood=kind, prior=br.priors.Normal(mu=0, sigma=100)
    )
    ax = fit.plot_predictive("prior")
    assert 0 < (failed := 51 - len(ax.lines)) < 50
    assert f"{failed} of 50 draws of the priors" in get_figure_text(ax)
    assert_nothing_is_clipped(ax)


def test_rootogram_repeats_rows_by_weight():
    data = pd.DataFrame({"y": [0, 1, 2, 4], "w": [30, 50, 0, 20]})
    fit = build_fit("y ~ 1", data, {"coef": draw_around([0], 0.001)}, likelihood="poisson", weights="w")
    ax = fit.plot_predictive()
    assert [bar.get_height() for bar in ax.patches][:5] == [30, 50, 0, 0, 20]
    np.testing.assert_allclose(ax.lines[0].get_ydata()[:4], 100 * stats.poisson(1).pmf(range(4)), atol=1)


def test_binary_rows_are_binned_by_their_fitted_probability():
    data = pd.DataFrame({"x": np.repeat([-1, 1], 100), "y": np.repeat([0, 1, 0, 1], [90, 10, 40, 60])})
    fit = build_fit("y ~ x", data, {"coef": draw_around([0, np.log(3)], 0.001)}, likelihood="bernoulli")
    simulated, observed = (line.get_xydata() for line in fit.plot_predictive().lines[:2])
    np.testing.assert_allclose(observed, [[0.25, 0.1], [0.75, 0.6]], atol=0.001)
    np.testing.assert_allclose(simulated[:, 1], [0.25, 0.75], atol=0.01)


def test_plot_residuals_matches_residuals_table():
    fit = build_example_fit("groups")
    expected = fit.residuals()
    np.testing.assert_allclose(
        fit.plot_residuals().collections[0].get_offsets(), expected[["fitted", "standardised"]]
    )
    by_level = fit.plot_residuals("g").containers[0].lines[0].get_ydata()
    np.testing.assert_allclose(
        by_level.astype(float), expected.groupby(simulate_data()["g"])["standardised"].mean()
    )


def test_correlated_residuals_are_whitened():
    data, noise = simulate_data(), {"kind": "ar1", "time": "day", "rho": 0.6}
    fit = build_fit(
        "y ~ 1",
        data,
        {"coef": draw_around([0], 1e-6)},
        noise=noise,
        likelihood={"kind": "normal", "sigma": 2},
    )
    drawn = fit.plot_residuals("day").collections[0].get_offsets()[1:, 1]
    np.testing.assert_allclose(drawn, (data["y"] - 0.6 * data["y"].shift())[1:] / 2, atol=1e-5)


def test_plot_calibration_matches_coverage_table():
    fit, new = build_example_fit("normal"), simulate_data(200, seed=1)
    for rows, note in ((None, "90 training rows"), (new, "200 new rows")):
        ax = fit.plot_calibration(rows)
        np.testing.assert_array_equal(ax.lines[-1].get_ydata(), fit.coverage(rows)["observed"])
        assert note in get_figure_text(ax)
        assert_nothing_is_clipped(ax)


def test_large_data_is_subsampled_with_a_caption_note():
    fit = build_fit("y ~ x", simulate_data(12_000)[["x", "y"]], {})
    assert all(
        "5,000 of 12,000 rows" in get_figure_text(ax) for ax in (fit.plot_predictive(), fit.plot_residuals())
    )


def test_invalid_arguments_raise():
    with pytest.raises(br.InputError, match="'posterior', 'prior'"):
        build_example_fit("normal").plot_predictive("both")
    with pytest.raises(br.InputError, match="Did you mean 'x'"):
        build_example_fit("normal").plot_residuals("X")


def build_subject_fit(subject_count, row_count, slope):
    """Return a Bernoulli fit from exact draws of each subject's effect, given the true parameters."""
    rng, grid = np.random.default_rng(5), np.linspace(-8, 8, 801)
    x = rng.normal(size=(subject_count, row_count)) * (slope != 0)
    y = rng.binomial(1, special.expit(slope * x + rng.normal(0, 1.2, (subject_count, 1))))
    likelihood = special.expit((2 * y - 1)[..., None] * (slope * x[..., None] + grid)).prod(axis=1)
    effects = [
        rng.choice(grid, DRAW_COUNT, p=row / row.sum())
        for row in likelihood * stats.norm.pdf(grid, scale=1.2)
    ]
    data = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "subject": np.arange(y.size) // row_count})
    values = {
        "coef": [0, slope] if slope else [0],
        "subject_sd": 1.2,
        "subject_effect": np.transpose(effects)[..., None],
    }
    return build_fit(f"y ~ {'x' if slope else 1} + (1 | subject)", data, values, likelihood="bernoulli")


@pytest.mark.parametrize(
    ("subject_count", "row_count", "slope"), [(200, 4, 1.0), (200, 4, 0), (30, 20, 0), (5, 100, 0)]
)
def test_a_correct_model_with_group_effects_shows_no_pattern(subject_count, row_count, slope):
    fit = build_subject_fit(subject_count, row_count, slope)
    standard_error = 1 / np.sqrt(fit.n_rows)
    assert abs(fit.residuals().corr().fitted.residual) < 3 * standard_error
    if row_count == 4:
        assert fit.residuals(loo=False).corr().fitted.residual > 6 * standard_error
    residuals, predictive = fit.plot_residuals(), fit.plot_predictive()
    # Each bar spans about two standard errors on either side.
    bars = np.array(residuals.containers[0].lines[2][0].get_segments())[..., 1]
    assert (abs(bars.mean(axis=1)) < 3 * np.ptp(bars, axis=1) / 4).all()
    bars = np.array(predictive.collections[0].get_segments())[..., 1]
    assert (abs(predictive.lines[1].get_ydata() - bars.mean(axis=1)) < 3 * np.ptp(bars, axis=1) / 3.76).all()
    assert all("left out of its own prediction" in get_figure_text(ax) for ax in (residuals, predictive))


def test_survey_weights_give_design_based_error_bars():
    data = simulate_data().assign(
        w=np.where(simulate_data()["g"] == "$a$", 2000.0, 100.0) * simulate_data()["exposure"]
    )
    fit = build_fit("y ~ g", data, {}, weights={"column": "w", "kind": "survey"})
    bars = np.array(fit.plot_residuals("g").containers[0].lines[2][0].get_segments())[..., 1]
    expected = data.groupby("g")["w"].agg(lambda weights: np.linalg.norm(weights) / weights.sum())
    np.testing.assert_allclose(np.ptp(bars, axis=1) / 4, expected[fit.design.frame["g"].cat.categories])
