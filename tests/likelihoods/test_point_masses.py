"""Default priors, outputs and refusals under likelihoods whose support has a point mass."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from tests.factories import build_fit, draw_around
from tests.likelihoods.references import build_ordered_beta
from tests.plots.helpers import get_figure_text


@pytest.fixture(scope="module")
def amounts():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    return pd.DataFrame({"x": x, "y": rng.lognormal(1 + 0.5 * x, 0.4) * (rng.uniform(size=300) > 0.6)})


def test_a_hurdle_posterior_factors_into_its_two_exact_parts(amounts):
    actual = br.fit(
        "y ~ x", amounts, likelihood="hurdle_log_normal", prior="flat", intercept_prior="flat", seed=1
    ).summary()
    positive = amounts[amounts.y > 0]
    exact = br.exact(
        "y ~ x", positive, likelihood="log_normal", prior="flat", intercept_prior="flat"
    ).summary()
    share = stats.beta(1 + len(amounts) - len(positive), 1 + len(positive))
    assert actual.index.tolist() == ["Intercept", "x", "sigma", "zero_prob"]
    assert (abs(actual["mean"] - [*exact["mean"], share.mean()]) < 4 * actual["mcse_mean"]).all()
    assert (
        abs(actual["sd"] - [*exact["sd"], share.std()]) < 4 * actual["sd"] / np.sqrt(actual["ess_tail"])
    ).all()


def test_default_priors_follow_the_units_of_the_positive_rows(amounts):
    tables = [
        br.prior_table("y ~ 1", rows, likelihood="hurdle_log_normal")
        for rows in (amounts, amounts[amounts.y > 0])
    ]
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        ("zero_inflated_poisson", [0, 0, 0], "'y' is 0 in every row"),
        ("hurdle_gamma", [0, 0, 0], "'y' is 0 in every row"),
        ("hurdle_gamma", [0, 1, -1], "must be 0 or more"),
        ("ordered_beta", [0, 1, 1], "'y' is 0 or 1 in every row"),
    ],
)
def test_refusals_name_the_cause(kind, y, message):
    with pytest.raises(br.InputError, match=message):
        br.fit("y ~ 1", {"y": y}, likelihood=kind)


def test_a_flat_prior_needs_positive_rows_in_every_level(amounts):
    rows = amounts.assign(g=(amounts.y == 0) & (amounts.x > 1))
    with pytest.raises(br.InputError, match="cannot tell apart"):
        br.fit("y ~ g", rows, likelihood="hurdle_gamma", prior="flat")


def test_a_level_with_only_zeros_is_unidentified_under_a_hurdle(amounts):
    rows = amounts.assign(g=1.0 * ((amounts.y == 0) & (amounts.x > 1)))
    values = {"coef": draw_around([1, 0.5, 0]), "alpha": 2.0, "zero_prob": 0.6}
    fit = build_fit("y ~ x + g", rows, values, likelihood="hurdle_gamma")
    assert fit.list_unidentified() == ["g"]
    assert fit.predict({"x": [0, 0], "g": [0, 1]})["mean"].isna().tolist() == [False, True]
    assert "where the response is positive" in fit.notes[0]


def test_truncation_that_excludes_zero_is_refused(amounts):
    with pytest.raises(br.InputError, match="Use likelihood='gamma'"):
        br.fit("y ~ x", amounts[amounts.y > 1], likelihood="hurdle_gamma", truncated={"lower": 1})


def test_the_prediction_combines_both_formulas(amounts):
    values = {"coef": draw_around([1, 0.5], 1e-7), "zero_prob_coef": [0, 2], "sigma": 0.4}
    fit = build_fit("y ~ x", amounts, values, likelihood={"kind": "hurdle_log_normal", "zero_prob": "~ x"})
    table = fit.predict({"x": [1.0]}, seed=1).iloc[0]
    assert table["mean"] == pytest.approx(special.expit(-2) * np.exp(1.5 + 0.4**2 / 2))
    assert table["pred_low"] == 0


@pytest.mark.parametrize("kind", ["hurdle_gamma", "zero_inflated_poisson", "ordered_beta"])
def test_the_mean_of_a_transformed_response_counts_the_point_masses(kind):
    proportion = build_ordered_beta(0.5, 8, 0.3, 0.2)
    values, mean_square = {
        "hurdle_gamma": ({"coef": draw_around([0.0], 1e-7), "alpha": 200.0}, 0.7 * (1 + 1 / 200)),
        "zero_inflated_poisson": ({"coef": draw_around([np.log(400)], 1e-7)}, 0.7 * (400 + 400**2)),
        "ordered_beta": (
            {"coef": draw_around([0.0], 1e-7), "nu": 8.0, "one_prob": 0.2},
            proportion.var() + proportion.mean() ** 2,
        ),
    }[kind]
    rows = {"y": [0, 1, 0.25 if kind == "ordered_beta" else 4]}
    fit = build_fit("sqrt(y) ~ 1", rows, values | {"zero_prob": 0.3}, likelihood=kind)
    assert fit.predict({"y": [1]}, scale="data")["mean"].item() == pytest.approx(mean_square, rel=1e-3)


def test_a_probability_of_zero_is_not_compared_with_a_density(amounts):
    values = {"coef": draw_around([1, 0.5], 0.01)}
    kinds = ("hurdle_gamma", "hurdle_log_normal", "normal")
    fits = {
        kind: build_fit(
            "y ~ x", amounts, values | {"alpha" if kind == "hurdle_gamma" else "sigma": 2.0}, likelihood=kind
        )
        for kind in kinds
    }
    with pytest.raises(br.InputError, match="different units"):
        br.compare(fits)
    assert len(br.compare({kind: fits[kind] for kind in kinds[:2]})) == 2


def test_the_rootogram_counts_zeros_apart_from_small_values():
    y = np.r_[[0] * 30, [1] * 5, 100:165]
    fit = build_fit(
        "y ~ 1", {"y": y}, {"coef": draw_around([4.9], 1e-7), "zero_prob": 0.3}, likelihood="hurdle_poisson"
    )
    heights = [bar.get_height() for bar in fit.plot_predictive().patches]
    assert heights[:2] == [30, 5]
    assert sum(heights) == len(y)


def test_the_density_check_reports_the_share_of_zeros(amounts):
    fit = build_fit("y ~ x", amounts, {"coef": [1, 0.5], "zero_prob": 0.6}, likelihood="hurdle_log_normal")
    assert f"{(amounts.y == 0).mean():.1%} of rows are 0" in get_figure_text(fit.plot_predictive())
