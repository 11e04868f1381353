from dataclasses import replace

import arviz_base
import arviz_stats
import numpy as np
import pytest
from scipy import optimize, stats

import bayesreg as br
from tests.factories import DRAW_COUNT, build_fit, draw_around, simulate_line

BIMODAL_PRIOR = {
    "kind": "mixture",
    "weights": [0.5, 0.5],
    "components": [{"kind": "normal", "mu": mu, "sigma": 0.2} for mu in (-2, 2)],
}


def test_summary_equals_arviz_and_ignores_its_rc_params():
    fit = build_fit(
        "y ~ x", simulate_line(), {"coef": draw_around([1, 2]), "sigma": np.exp(draw_around(0, 0.5))}
    )
    expected = arviz_stats.summary(fit.idata, ci_kind="hdi", ci_prob=0.94, round_to="none")
    expected = expected.rename(columns={"hdi94_lb": "hdi_low", "hdi94_ub": "hdi_high"}).drop(
        columns=["ess_tail", "mcse_sd"]
    )
    with arviz_base.rc_context({"stats.ci_prob": 0.5, "stats.ci_kind": "eti"}):
        table = fit.summary()
    assert list(table) == ["mean", "sd", "hdi_low", "hdi_high", "mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
    assert list(table.index) == ["Intercept", "x", "sigma"]
    np.testing.assert_allclose(table[expected.columns], expected, rtol=1e-6)


def test_probability_of_a_range():
    fit = build_fit("y ~ x", simulate_line(), {"coef": draw_around([0, 2.5], 0.1)})
    error = 4 * 0.5 / np.sqrt(DRAW_COUNT)
    assert fit.probability("x", low=2.4, high=2.6) == pytest.approx(0.6827, abs=error)
    assert fit.probability("x", low=2.5) + fit.probability("x", high=2.5) == fit.probability("x") == 1
    assert fit.probability("Intercept", high=0) == pytest.approx(0.5, abs=error)
    with pytest.raises(br.InputError, match="Did you mean 'x'"):
        fit.probability("X")
    for arguments in ({"low": 2, "high": 1}, {"low": np.nan}, {"high": "1"}):
        with pytest.raises(br.InputError, match="in that order"):
            fit.probability("x", **arguments)


def test_a_coefficient_named_like_a_parameter_is_disambiguated():
    fit = build_fit(
        "y ~ sigma", simulate_line().rename(columns={"x": "sigma"}), {"coef": draw_around([0, -3])}
    )
    assert list(fit.summary().index) == ["Intercept", "coef[sigma]", "sigma"]
    assert (fit.probability("coef[sigma]", low=0), fit.probability("sigma", low=0)) == (0, 1)


def test_group_effects_are_labelled():
    effects = np.arange(600.0).reshape(300, 2)
    data = simulate_line(600).assign(g=np.arange(600) % 300)
    fit = build_fit("y ~ x + (x | g)", data, {"g_effect": draw_around(effects)})
    table = fit.group_effects()
    assert list(table) == ["mean", "sd", "hdi_low", "hdi_high"]
    np.testing.assert_allclose(table.loc[("g", "x"), "mean"], effects[:, 1], atol=0.01)
    assert table.loc[("g", "Intercept", "299"), "mean"] == pytest.approx(598, abs=0.01)
    assert list(fit.summary().index[3:]) == ["sd(Intercept | g)", "sd(x | g)", "cor(Intercept, x | g)"]
    with pytest.raises(br.InputError, match="no group term"):
        build_fit("y ~ x", data, {}).group_effects()


def build_bimodal_fit(weight, means, sds, prior=BIMODAL_PRIOR):
    """Return a fit whose slope is in its second mode with probability `weight`, with intercept = -slope."""
    rng = np.random.default_rng(4)
    labels = rng.permutation(np.arange(DRAW_COUNT) < weight * DRAW_COUNT).astype(int)
    slope = rng.normal(np.take(means, labels), np.take(sds, labels))
    coef = np.column_stack([rng.normal(-slope, 0.1), slope])
    fit = build_fit(
        "y ~ x",
        simulate_line(),
        {"coef": coef, "component": labels[:, None], "sigma": np.exp(draw_around(0, 1))},
        prior=prior,
    )
    # The diagnostics ask for more draws, but here the component frequencies are exact.
    return replace(fit, diagnostics=replace(fit.diagnostics, problems=()))


def test_hdi_is_split_at_a_gap():
    fit, weights = build_bimodal_fit(0.3, [-2, 2], [0.2, 0.2]), np.array([0.7, 0.3])

    def compute_radius(level):  # the distance in sds from each mode to the density `level`
        return np.sqrt(2 * np.log(weights / level))

    z = compute_radius(
        optimize.brentq(
            lambda level: weights @ (2 * stats.norm.cdf(compute_radius(level)) - 1) - 0.94, 1e-6, 0.29
        )
    )
    intervals = fit.hdi("x")
    np.testing.assert_allclose(
        intervals[["low", "high"]].T, [[-2, 2] - 0.2 * z, [-2, 2] + 0.2 * z], atol=0.05
    )
    np.testing.assert_allclose(intervals.probability, weights * (2 * stats.norm.cdf(z) - 1), atol=0.01)
    assert sum(
        fit.probability("x", *bounds) for bounds in intervals[["low", "high"]].values
    ) == pytest.approx(0.94, abs=1e-3)

    table = fit.summary()
    assert list(table.hdi_pieces) == [2, 2, 1]
    assert list(table.loc["x", ["hdi_low", "gap_low", "gap_high", "hdi_high"]]) == list(
        intervals[["low", "high"]].values.ravel()
    )
    assert list(table.loc["x", ["p_component_0", "p_component_1"]]) == [0.7, 0.3]
    assert fit.modes().components.loc["x"].tolist() == fit.modes().labellings.tolist() == [0.7, 0.3]
    assert fit.inclusion.empty
    assert "gap_low" in repr(fit)


@pytest.mark.parametrize(("weight", "means"), [(0.5, [0, 0.5]), (0.01, [-2, 2]), (0.0, [-2, 2])])
def test_hdi_is_not_split_without_a_gap(weight, means):
    assert len(build_bimodal_fit(weight, means, [0.2, 0.2]).hdi("x")) == 1


def test_a_spike_has_its_own_interval():
    fit = build_bimodal_fit(0.6, [0, 1], [1e-3, 0.2], prior={"kind": "spike_slab", "inclusion": 0.5})
    spike, slab = fit.hdi("x").values
    np.testing.assert_allclose(spike, [0, 0, 0.4], atol=0.005)
    np.testing.assert_allclose(slab, [1 - 0.329, 1 + 0.329, 0.54], atol=0.04)
    assert fit.inclusion.to_dict() == fit.summary().inclusion.dropna().to_dict() == {"x": 0.6}
    assert "x: spike" in repr(fit.modes())


def test_a_spike_of_low_probability_does_not_widen_the_hdi():
    fit = build_bimodal_fit(0.995, [0, 1], [1e-3, 0.2], prior={"kind": "spike_slab", "inclusion": 0.5})
    assert fit.summary().hdi_low["x"] > 0.5


def test_split_hdi_matches_the_exact_posterior():
    data, prior = (
        simulate_line().assign(y=lambda rows: rows.y - 1.7 * rows.x),
        {"kind": "spike_slab", "inclusion": 0.5},
    )
    fit, exact = br.fit("y ~ x", data, prior=prior, seed=1), br.exact("y ~ x", data, prior=prior)
    assert len(exact.hdi("x")) == 2
    np.testing.assert_allclose(fit.hdi("x"), exact.hdi("x"), atol=0.03)
    assert fit.inclusion["x"] == pytest.approx(exact.inclusion["x"], abs=0.02)


def test_only_labelled_modes_split_an_hdi():
    fit = build_fit(
        "y ~ x", simulate_line(), {"coef": build_bimodal_fit(0.5, [-2, 2], [0.2, 0.2]).pooled["coef"]}
    )
    assert len(fit.hdi("x")) == 1
    with pytest.raises(br.InputError, match="no labelled modes"):
        fit.modes()
