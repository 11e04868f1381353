"""The mode search, against quadrature of the same posteriors."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.convergence import summarise_chains
from bayesreg.resolve import prepare_model
from bayesreg.sampling import nuts_sampler
from bayesreg.sampling.collapsed.search import find_only_mode
from bayesreg.sampling.collapsed.system import BlockSystem
from bayesreg.sampling.modes import search_modes
from bayesreg.sampling.task import SamplingTask, build_task

SLOPE_SD, SCALE = 10.0, 50.0
GIVEN = {"prior": priors.Normal(mu=0, sigma=SLOPE_SD)}


def assert_mean(draws, expected):
    statistics = summarise_chains(np.asarray(draws, dtype=float))
    assert abs(statistics["mean"] - expected) < 4 * statistics["mcse_mean"]


def integrate_slope(log_density, slopes):
    """Return the probability of each of `slopes`, which run along the first axis of `log_density`."""
    return special.softmax(special.logsumexp(log_density.reshape(len(slopes), -1), axis=1))


def simulate_panel(between_sd, noise_sd, group_count=30, group_size=10, seed=0):
    rng = np.random.default_rng(seed)
    g, within = np.repeat(np.arange(group_count), group_size), rng.normal(size=group_count * group_size)
    columns = {"g": g, "x": rng.normal(0, between_sd, group_count)[g] + within, "z": rng.normal(size=len(g))}
    return pd.DataFrame(columns | {"y": within + rng.normal(0, noise_sd, len(g))})


def integrate_panel(table, slopes):
    """Return the slope's posterior in `y ~ 0 + x + (1 | g)`, with half-Normal priors on both sds."""
    size, group_count = table.groupby("g").size().max(), table.g.nunique()
    residuals = (table.y.values - slopes[:, None] * table.x.values).reshape(len(slopes), -1, size)
    within = (residuals.var(axis=2).sum(axis=1) * size)[:, None, None]
    between = np.square(residuals.mean(axis=2)).sum(axis=1)[:, None, None]
    sigma, sd = np.geomspace(0.1, 3, 150)[:, None], np.geomspace(1e-4, 200, 150)
    variance = sd**2 + sigma**2 / size
    log_density = -within / sigma**2 / 2 - group_count * (size - 1) * np.log(sigma) - between / variance / 2
    log_density += np.log(sigma * sd) - group_count * np.log(variance) / 2 - (sigma**2 + sd**2) / SCALE**2 / 2
    return integrate_slope(log_density + stats.norm(0, SLOPE_SD).logpdf(slopes)[:, None, None], slopes)


def find_modes(formula, table):
    with np.errstate(all="ignore"):
        return search_modes(build_task(*prepare_model(br.Model(formula), table), lambda: None)).select_modes()


def fit_panel(table):
    half_normal = priors.HalfNormal(sigma=SCALE)
    fields = {"likelihood": likelihoods.Normal(sigma=half_normal), "group_priors": {"g": half_normal}}
    return br.fit("y ~ 0 + x + (1 | g)", table, seed=1, **GIVEN, **fields)


def test_a_slope_within_groups_that_differs_from_the_pooled_one_is_found():
    table, slopes = simulate_panel(15, 0.3), np.linspace(-0.1, 1.2, 400)
    expected = integrate_panel(table, slopes) @ slopes
    assert expected > 0.95
    assert_mean(fit_panel(table).parameter_draws()["x"], expected)


def test_the_within_and_pooled_modes_are_weighted_by_their_mass():
    table, slopes = simulate_panel(15, 0.97, seed=2), np.linspace(-0.1, 1.3, 700)
    expected = integrate_panel(table, slopes)[slopes > 0.4].sum()
    assert 0.1 < expected < 0.9
    assert_mean(fit_panel(table).parameter_draws()["x"] > 0.4, expected)


@pytest.mark.parametrize("prior", [None, "ridge", "horseshoe", "spike_slab"])
def test_the_slope_within_groups_is_found_under_any_prior(prior):
    row = br.fit("y ~ x + z + (1 | g)", simulate_panel(15, 0.3), prior=prior, seed=1).summary().loc["x"]
    assert abs(row["mean"] - 1) < 3 * row["sd"] < 0.1


def test_a_slope_within_two_large_crossed_factors_is_found():
    table = simulate_panel(15, 0.2, group_count=400)
    rng = np.random.default_rng(1)
    table["h"] = rng.integers(300, size=len(table))
    table["x"] += rng.normal(0, 15, 300)[table.h]
    heaviest = find_modes("y ~ x + (1 | g) + (1 | h)", table)[0]
    assert heaviest.values["coef"][1] == pytest.approx(1, abs=0.02)


def test_weakly_determined_correlations_make_no_further_modes():
    table = simulate_panel(0, 0.3)
    table[["a", "b", "c"]] = np.random.default_rng(1).normal(size=(len(table), 3))
    with np.errstate(all="ignore"):
        task = build_task(*prepare_model(br.Model("y ~ x + (a + b + c | g)"), table), lambda: None)
        assert find_only_mode(BlockSystem(task))


def test_a_mode_at_a_correlation_near_one_matches_a_grid():
    rng, time = np.random.default_rng(0), np.arange(300)
    shocks = rng.normal(size=300)
    x, y = time / 6 + shocks, shocks + rng.normal(0, 0.3, 300)
    slopes, rho = np.linspace(-0.1, 1.2, 400), np.tanh(np.linspace(-0.5, 8, 300))[:, None]
    residuals = (y - slopes[:, None] * x)[:, None]
    squares = np.square(residuals[..., 1:] - rho * residuals[..., :-1]).sum(axis=-1)
    squares += (1 - rho.T**2) * residuals[..., 0] ** 2
    # Under a flat prior, sigma integrates out. The last factor of 1 - rho**2 is the grid's Jacobian.
    log_density = (
        -299 / 2 * np.log(squares) + 1.5 * np.log(1 - rho.T**2) - (slopes[:, None] / SLOPE_SD) ** 2 / 2
    )
    expected = integrate_slope(log_density, slopes) @ slopes
    fields = {"noise": {"kind": "ar1", "time": "t"}, "likelihood": likelihoods.Normal(sigma="half_flat")}
    fit = br.fit("y ~ 0 + x", {"t": time, "x": x, "y": y}, seed=1, **GIVEN, **fields)
    assert expected > 0.95
    assert_mean(fit.parameter_draws()["x"], expected)


def simulate_leverage_cluster(column_count=0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    y = 2 * x + rng.normal(0, 0.3, 300)
    x[:25], y[:25] = 8, -10
    return {"x": x, "y": y, "z": rng.normal(size=300), "X": rng.normal(size=(300, column_count or 1))}


@pytest.mark.parametrize(
    ("column_count", "fields"),
    [
        (1, {"likelihood": likelihoods.StudentT(sigma="~ z")}),
        (23, {}),
        (70, {}),
        (4, {"prior": "horseshoe"}),
        (4, {"prior": "spike_slab"}),
    ],
    ids=["a formula for sigma", "24 columns", "71 columns", "horseshoe", "spike_slab"],
)
def test_a_cluster_of_outliers_does_not_hold_a_robust_fit(column_count, fields):
    fit = br.fit(
        "y ~ x + X", simulate_leverage_cluster(column_count), seed=1, **{"likelihood": "student_t"} | fields
    )
    row = fit.summary().loc["x"]
    assert abs(row["mean"] - 2) < 3 * row["sd"] < 0.1


def test_a_cluster_that_no_single_column_shows_is_found():
    rng = np.random.default_rng(0)
    direction = np.ones(30) / np.sqrt(30)
    X = rng.normal(size=(400, 30))
    y = 2 * X @ direction + rng.normal(0, 0.3, 400)
    X[:30], y[:30] = 8 * direction + rng.normal(0, 0.3, (30, 30)), -10
    coefficients = br.fit("y ~ X", {"X": X, "y": y}, likelihood="student_t", seed=1).pooled["coef"]
    along = coefficients[:, 1:] @ direction
    assert abs(along.mean() - 2) < 3 * along.std() < 0.1


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (priors.Normal(mu=0, sigma=2), stats.norm(0, 2).logpdf),
        (priors.Cauchy(mu=0, beta=1e-3), stats.cauchy(0, 1e-3).logpdf),
    ],
    ids=["Laplace approximations", "pilot runs"],
)
def test_two_lines_through_outliers_are_weighted_by_their_mass(prior, density):
    rng, slopes = np.random.default_rng(0), np.linspace(-3, 3, 6000)
    x, noise = np.tile(rng.normal(size=30), 2), np.tile(rng.normal(0, 0.1, 30), 2)
    y = x * np.repeat([2.0, -1.0], 30) + noise * np.repeat([1, 1.005], 30)
    log_density = stats.t(2, scale=0.1).logpdf(y - slopes[:, None] * x).sum(axis=1) + density(slopes)
    expected = special.softmax(log_density)[slopes > 0.5].sum()
    assert 0.05 < expected < 0.95
    likelihood = likelihoods.StudentT(sigma=0.1, nu=2)
    fit = br.fit("y ~ 0 + x", {"x": x, "y": y}, likelihood=likelihood, prior=prior, seed=1)
    assert_mean(fit.parameter_draws()["x"] > 0.5, expected)


def test_chains_that_miss_the_heaviest_mode_never_pass(monkeypatch):
    monkeypatch.setattr(nuts_sampler.ModeSearch, "select_modes", lambda search: [search.modes[-1]])
    monkeypatch.setattr(SamplingTask, "has_variance_components", False)  # so that NUTS samples it
    with pytest.raises(br.ConvergenceError, match="a mode that the chains did not visit"):
        fit_panel(simulate_panel(15, 0.3))
