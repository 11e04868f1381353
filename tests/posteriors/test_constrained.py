"""Bounded coefficients and monotonic effects, against quadrature, importance sampling and least squares."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg import priors

LEVELS = ["low", "medium", "high"]
KNOWN_NOISE = {"kind": "normal", "sigma": 1.0}


def simulate_slopes(slopes, row_count=200):
    rng = np.random.default_rng(0)
    x, z = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], row_count).T
    return pd.DataFrame({"x": x, "z": z, "y": np.c_[x, z] @ slopes + rng.normal(size=row_count)})


def simulate_levels(means, row_count=150):
    codes, noise = np.arange(row_count) % 3, np.random.default_rng(0).normal(size=(row_count // 3, 3))
    level = pd.Categorical.from_codes(codes, LEVELS, ordered=True)
    return pd.DataFrame({"level": level, "y": np.take(means, codes) + (noise - noise.mean(axis=0)).ravel()})


def build_monotonic_model(unit=1.0):
    prior = priors.Monotonic(total=priors.Normal(sigma=2 * unit), concentration=[1, 2])
    likelihood = {"kind": "normal", "sigma": unit}
    return br.Model(
        "y ~ mo(level)", likelihood=likelihood, term_priors={"mo(level)": prior}, intercept_prior="flat"
    )


def compute_midpoints(low, high, count=800):
    return low + (np.arange(count) + 0.5) * (high - low) / count


def compute_log_likelihood(columns, y, points):
    """Return the log likelihood of `points` (..., columns) under unit noise."""
    squares = y @ y - 2 * points @ (y @ columns) + (points @ (columns.T @ columns) * points).sum(axis=-1)
    return -(squares + len(y) * np.log(2 * np.pi)) / 2


def assert_moments_match(draws, values, log_weights):
    """Compare the mean and the variance of `draws` (chain, draw) with those of weighted `values`."""
    weights = special.softmax(log_weights)
    mean = (weights * values).sum()
    for statistic, expected in (draws, mean), ((draws - mean) ** 2, (weights * (values - mean) ** 2).sum()):
        assert abs(statistic.mean() - expected) < 4 * az.mcse(statistic)


def fit_without_divergences(model, frame):
    fit = br.fit(model, frame, seed=1)
    assert not fit.to_idata().sample_stats["diverging"].any()
    return fit, fit.to_idata().posterior


@pytest.mark.parametrize("slopes", [(0.5, 0.5), (0, 0), (-1, 2), (-3, -3), (6, 0)])
def test_bounded_and_positive_priors_match_quadrature(slopes):
    frame = simulate_slopes(slopes)
    term_priors = {
        "x": priors.StudentT(nu=3, sigma=1, lower=-0.1, upper=1),
        "z": priors.Gamma(alpha=2, beta=1),
    }
    model = br.Model("y ~ 0 + x + z", likelihood=KNOWN_NOISE, term_priors=term_priors)
    fit, posterior = fit_without_divergences(model, frame)
    draws = posterior["coef"].values
    assert (draws > [-0.1, 0]).all()
    assert draws[..., 0].max() < 1

    low = np.maximum(draws.mean((0, 1)) - 14 * draws.std((0, 1)), [-0.1, 0])
    high = np.minimum(draws.mean((0, 1)) + 14 * draws.std((0, 1)), [1, np.inf])
    x, z = np.meshgrid(*map(compute_midpoints, low, high, strict=True), sparse=True)
    points = np.stack(np.broadcast_arrays(x, z), axis=-1)
    log_joint = compute_log_likelihood(frame[["x", "z"]].to_numpy(), frame["y"].to_numpy(), points)
    log_joint += stats.t.logpdf(x, 3) - np.log(np.diff(stats.t.cdf([-0.1, 1], 3))) + stats.gamma.logpdf(z, 2)
    for index in range(2):
        assert_moments_match(draws[..., index], points[..., index], log_joint)
    if slopes == (-1, 2):
        evidence = fit.estimate_evidence(seed=1)
        expected = special.logsumexp(log_joint) + np.log(np.prod(high - low) / log_joint.size)
        assert abs(evidence.log_evidence - expected) < 4 * evidence.mcse + 1e-3


@pytest.mark.parametrize("slope", [-1.0, 0.6])
def test_a_learned_scale_accounts_for_the_truncated_mass(slope):
    frame = simulate_slopes((slope, 0), 30)
    prior = priors.Normal(mu=1, sigma=priors.LogNormal(mu=0, sigma=1), upper=0.5)
    _, posterior = fit_without_divergences(br.Model("y ~ 0 + x", likelihood=KNOWN_NOISE, prior=prior), frame)
    x, log_scale = np.meshgrid(compute_midpoints(-3, 0.5), compute_midpoints(-5, 6))
    log_joint = compute_log_likelihood(frame[["x"]].to_numpy(), frame["y"].to_numpy(), x[..., None])
    conditional = stats.norm(1, np.exp(log_scale))
    log_joint += stats.norm.logpdf(log_scale) + conditional.logpdf(x) - conditional.logcdf(0.5)
    assert_moments_match(posterior["coef"].values[..., 0], x, log_joint)
    assert_moments_match(np.log(posterior["slopes_scale"].values), log_scale, log_joint)


@pytest.mark.parametrize("slopes", [(0.5, 0.5), (-1, 2), (3, 0), (-1, -1)])
def test_the_mode_is_bounded_least_squares(slopes):
    frame = simulate_slopes(slopes)
    term_priors = {"x": priors.Normal(sigma=1, lower=0, upper=1), "z": priors.HalfNormal(sigma=1)}
    mode = br.map_estimate("y ~ 0 + x + z", frame, likelihood=KNOWN_NOISE, term_priors=term_priors)
    rows, targets = np.vstack([frame[["x", "z"]], np.eye(2)]), np.r_[frame["y"], 0, 0]
    expected = optimize.lsq_linear(rows, targets, ([0, 0], [1, np.inf]), method="bvls").x
    np.testing.assert_allclose(mode, expected, rtol=1e-6)


def test_prior_draws_are_truncated_and_the_closed_form_refuses():
    model, frame = br.Model("y ~ x", prior=priors.Normal(sigma=2, lower=1)), simulate_slopes((1, 1))
    draws = br.prior_predictive(model, frame, seed=1).prior["coef"].values[0, :, 1]
    assert stats.kstest(draws, stats.truncnorm(0.5, np.inf, scale=2).cdf).pvalue > 1e-3
    assert "lower=1" in br.prior_table(model, frame).loc["x", "prior"]
    with pytest.raises(br.InputError, match="bounded normal prior on slopes has no closed form"):
        br.exact(model, frame)


@pytest.mark.parametrize("means", [(0, 0.3, 1), (0, 0, 0), (0, -1.5, -1), (1.5, 0, 1.55)], ids=str)
def test_a_monotonic_effect_matches_quadrature(means):
    """The last trend is U-shaped, so its posterior has a mode in each direction."""
    frame = simulate_levels(means)
    _, posterior = fit_without_divergences(build_monotonic_model(), frame)
    total, share = np.meshgrid(compute_midpoints(-3, 3), compute_midpoints(0, 1))
    steps = np.stack([total * share, total * (1 - share)], axis=-1)
    columns = 1.0 * (frame["level"].cat.codes.to_numpy()[:, None] >= [1, 2])
    log_joint = compute_log_likelihood(columns - columns.mean(axis=0), frame["y"].to_numpy(), steps)
    log_joint += stats.norm.logpdf(total, scale=2) + stats.beta.logpdf(share, 1, 2)
    assert_moments_match(posterior["term1_total"].values, total, log_joint)
    assert_moments_match(posterior["term1_share"].values[..., 0], share, log_joint)
    assert_moments_match(posterior["coef"].values[..., 2], steps[..., 1], log_joint)


def test_a_monotonic_effect_is_summarised_saved_and_independent_of_units(tmp_path):
    frame = simulate_levels((0, 1, 3))
    fit, scaled = (
        br.fit(build_monotonic_model(unit), frame.assign(y=frame["y"] * unit), seed=1) for unit in (1, 1e-9)
    )
    summary, row = fit.summary(), "total(mo(level))"
    assert list(summary.index[-3:]) == [row, "share(mo(level))[medium]", "share(mo(level))[high]"]
    difference = 1e9 * scaled.summary().loc[row, "mean"] - summary.loc[row, "mean"]
    assert abs(difference) < 6 * summary.loc[row, "sd"] / np.sqrt(summary.loc[row, "ess_bulk"])
    fit.save(tmp_path / "fit.zip")
    loaded = br.load_fit(tmp_path / "fit.zip")
    means = loaded.predict({"level": LEVELS})["mean"]
    assert means.iloc[2] - means.iloc[0] == pytest.approx(summary.loc[row, "mean"])


def test_levels_are_ordered_by_dtype_by_value_or_by_a_list():
    codes, y = np.arange(9) % 3, np.cos(range(9))
    cases = [
        ("mo(level)", pd.Categorical.from_codes(codes, LEVELS, ordered=True), LEVELS),
        ("mo(level)", np.take([2, 10, 33.5], codes), ["2", "10", "33.5"]),
        (f"mo(level, levels={['none', *LEVELS]})", np.take(LEVELS, codes), LEVELS),
    ]
    for term, column, order in cases:
        table = br.prior_table(f"y ~ {term}", {"y": y, "level": column})
        assert list(table.index[1:3]) == [f"{term}[{level}]" for level in order[1:]]


@pytest.mark.parametrize(
    ("terms", "term_priors", "message"),
    [
        ("mo(text)", {}, "'text' is unordered"),
        ("mo(text, levels=['low', 'high'])", {}, "`levels` lacks 'medium'"),
        ("mo(pair)", {}, "'pair' has only"),
        ("(mo(level) | pair)", {}, "cannot be in a group term"),
        ("I(2 * mo(level))", {}, "cannot be inside an expression"),
        ("mo(level):C(pair)", {}, "4 columns for 2 steps"),
        ("mo(level)", {"mo(level)[high]": "normal"}, "is a step of a monotonic effect"),
        ("mo(level)", {"mo(level)": "horseshoe"}, "proper location-scale or positive prior"),
        ("pair", {"pair": "monotonic"}, r"is for a mo\(...\) term"),
        ("pair", {"pair": {"kind": "normal", "lower": 1, "upper": 1}}, "`lower` must be below `upper`"),
        ("pair", {"pair": {"kind": "normal", "lower": [0, 1]}}, "`lower` has 2 numbers for 1"),
        ("pair", {"pair": {"kind": "mixture", "components": ["normal", priors.Normal(lower=0)]}}, "`lower`"),
    ],
)
def test_bad_input_is_refused(terms, term_priors, message):
    frame = simulate_levels((0, 1, 2)).assign(text=lambda rows: rows["level"].astype(str), pair=[0, 1] * 75)
    with pytest.raises(br.InputError, match=message):
        br.prior_table(f"y ~ {terms}", frame, term_priors=term_priors)


def test_a_sandwich_adjustment_stays_in_the_support():
    values = np.random.default_rng(0).normal(0.5, 1, (100, 3))
    bounded = priors.Normal(lower=0, upper=1).project_draws(values)[0]
    inside = (values > 0) & (values < 1)
    assert ((bounded >= 0) & (bounded <= 1)).all()
    np.testing.assert_allclose(bounded[inside], values[inside])
    steps, derived = priors.Monotonic(total="normal").project_draws(values)
    assert (steps * derived["total"][:, None] > 0).all()
    np.testing.assert_allclose(steps.sum(axis=1), values.sum(axis=1))
