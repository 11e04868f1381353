"""Smooths and Gaussian processes: bases and posteriors against independent answers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, interpolate, stats

import bayesreg as br
from bayesreg.formula import smooth_bases
from bayesreg.resolve import prepare_model

NOISE_SD = 0.3


def simulate_rows(cycles=1.0, row_count=300, seed=1):
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(size=(2, row_count))
    mu = np.sin(2 * np.pi * cycles * x)
    columns = {"x": x, "z": z, "g": rng.choice(["a", "b"], row_count), "mu": mu}
    return pd.DataFrame(columns | {"y": mu + rng.normal(0, NOISE_SD, row_count)})


@pytest.fixture(scope="module")
def rows():
    return simulate_rows()


@pytest.fixture(scope="module")
def spline_fit(rows):
    return br.fit("y ~ s(x)", rows, seed=1)


@pytest.fixture(scope="module")
def process_fit(rows):
    return br.fit("y ~ gp(x)", rows, seed=1)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), count=st.integers(4, 30))
def test_the_cubic_basis_gives_the_natural_spline_and_its_roughness(seed, count):
    rng = np.random.default_rng(seed)
    knots, coefficients = np.cumsum(rng.uniform(0.1, 1, count)), rng.normal(size=count - 2)
    values = smooth_bases.build_cubic_basis(knots, knots) @ coefficients
    expected, x = (
        interpolate.CubicSpline(knots, values, bc_type="natural"),
        np.linspace(*knots[[0, -1]], 20001),
    )
    assert_allclose(smooth_bases.build_cubic_basis(x, knots) @ coefficients, expected(x), atol=1e-8)
    assert integrate.trapezoid(expected(x, 2) ** 2, x) == pytest.approx(coefficients @ coefficients, rel=1e-3)


def test_the_thin_plate_basis_gives_the_thin_plate_smoothing_spline(rows):
    points, y, penalty = rows[["x", "z"]].to_numpy()[:40], rows["y"].to_numpy()[:40], 0.01
    X = np.column_stack([np.ones(40), points, smooth_bases.build_thin_plate_basis(points, points)])
    fitted = X @ np.linalg.solve(X.T @ X + penalty * np.diag(np.arange(40) > 2), X.T @ y)
    assert_allclose(fitted, interpolate.RBFInterpolator(points, y, smoothing=penalty)(points), atol=1e-7)


@pytest.mark.parametrize("lengths", [(0.2,), (0.15, 0.25)])
def test_the_cosine_basis_gives_the_matern_covariance(lengths):
    points = np.random.default_rng(1).uniform(0.3, 0.7, (20, len(lengths)))
    orders = smooth_bases.list_cosine_orders(len(lengths), 2000)
    frequencies = (np.pi * orders.T / 3).tolist()
    prior = br.priors.GaussianProcess(frequencies=frequencies, ranges=[1.0] * len(lengths))
    sds = prior.compute_relative_sds(dict(zip(prior.get_typical_lengths(), lengths, strict=True)), 2000)
    factor = smooth_bases.build_cosine_basis(points, orders, 1.0) * sds
    r = np.sqrt(5) * np.linalg.norm((points[:, None] - points) / lengths, axis=2)
    expected, actual = (1 + r + r**2 / 3) * np.exp(-r), factor @ factor.T
    assert_allclose(actual - actual.mean(), expected - expected.mean(), atol=2e-3)  # less the constant


def test_spline_draws_agree_with_the_closed_form(spline_fit):
    assert spline_fit.diagnostics.ok
    assert spline_fit.diagnostics.divergences == 0
    assert br.compare_exact(spline_fit).ok


def test_process_draws_agree_with_quadrature_over_the_hyperparameters(process_fit, rows):
    default, block = process_fit.resolved.mean.blocks
    basis, y, prior = process_fit.design.X[:, 1:], rows["y"].to_numpy(), block.prior
    sds, fractions = np.geomspace(0.1, 60, 70), np.geomspace(0.03, 4, 50)
    sigmas, log_density = np.linspace(0.22, 0.4, 30), []
    y = y - y.mean()  # the basis is centred, so the intercept absorbs one row
    for fraction in fractions:
        relative = prior.compute_relative_sds({"length_scale0": fraction * prior.ranges[0]}, basis.shape[1])
        directions, singular_values, _ = np.linalg.svd(basis * relative, full_matrices=False)
        squares, variances = (
            (y @ directions) ** 2,
            (sds[:, None, None] * singular_values) ** 2 + sigmas[:, None] ** 2,
        )
        total = -(squares / variances + np.log(variances)).sum(axis=-1) / 2
        total -= (y @ y - squares.sum()) / sigmas**2 / 2 + (len(y) - 1 - len(squares)) * np.log(sigmas)
        total += (stats.t.logpdf(sds, prior.sigma.nu, scale=prior.sigma.sigma) + np.log(sds))[:, None]
        total += stats.t.logpdf(sigmas, 4, scale=process_fit.resolved.likelihood.sigma.sigma)
        log_density.append(total + stats.norm.logpdf(np.log(fraction), np.log(0.3)))
    weights = np.exp(log_density - np.max(log_density))
    weights, summary = weights / weights.sum(), process_fit.summary()
    expected = {
        "length_scale(gp(x))": weights.sum(axis=(1, 2)) @ fractions * prior.ranges[0],
        "sd(gp(x))": weights.sum(axis=(0, 2)) @ sds,
        "sigma": weights.sum(axis=(0, 1)) @ sigmas,
    }
    assert default.columns == (0,)
    for name, mean in expected.items():
        assert abs(summary.loc[name, "mean"] - mean) < 4 * summary.loc[name, "mcse_mean"], name


def test_the_summary_has_the_sd_and_the_trace_of_the_smoother_matrix(spline_fit):
    summary, X = spline_fit.summary(), spline_fit.design.X
    assert list(summary.index) == ["Intercept", "sigma", "sd(s(x))", "edf(s(x))"]
    assert summary.notna().all(axis=None)
    ratios = (spline_fit.pooled["sigma"] / spline_fit.pooled["smooth0_scale"]) ** 2
    matrices = X.T @ X + ratios[:, None, None] * np.diag(np.arange(X.shape[1]) > 1)
    expected = np.trace(np.linalg.solve(matrices, X.T @ X), axis1=1, axis2=2) - 1
    assert summary.loc["edf(s(x))", "mean"] == pytest.approx(expected.mean(), rel=1e-3)
    assert spline_fit.probability("edf(s(x))", low=3) == np.mean(expected > 3)


@pytest.mark.parametrize(
    ("formula", "cycles"), [("y ~ s(x)", 15), ("y ~ gp(x)", 15), ("y ~ s(x, period=1)", 14)]
)
def test_a_default_basis_grows_for_many_cycles(formula, cycles):
    rows = simulate_rows(cycles, row_count=500)
    fit = br.fit(formula, rows, seed=1)
    assert np.std(fit.predict(rows)["mean"] - rows["mu"]) < NOISE_SD / 2


def test_repeated_rows_act_as_weights_and_do_not_enlarge_the_basis(rows):
    counts = np.arange(len(rows)) % 4
    weighted = br.exact("y ~ s(x)", rows.assign(count=counts), weights="count")
    repeated = br.exact("y ~ s(x)", rows.loc[rows.index.repeat(counts)])
    assert repeated.design.X.shape[1] == 20
    assert_allclose(weighted.predict(rows[:10]), repeated.predict(rows[:10]), atol=1e-6)


def test_a_given_basis_that_is_too_small_warns():
    with pytest.warns(UserWarning, match=r"along s\(x, k=10\).*Raise `k`"):
        exact = br.exact("y ~ s(x, k=10)", simulate_rows(cycles=15))
    assert exact.design.X.shape[1] == 10
    assert "Raise `k`" in exact.design.encoder.notes[-1]


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ s(x, z)"])
def test_predictions_do_not_depend_on_units(formula, rows):
    rescaled = rows.assign(x=1e6 * rows["x"] + 3e7, z=rows["z"] / 1e4, y=1e5 * rows["y"])
    expected, actual = (br.exact(formula, table).predict(table[:10]) for table in (rows, rescaled))
    assert_allclose(actual[["mean", "sd"]] / 1e5, expected[["mean", "sd"]], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["spline_fit", "process_fit"])
def test_the_band_widens_beyond_the_range_and_survives_saving(name, request, tmp_path):
    fit, new = request.getfixturevalue(name), {"x": [0.9, 1.0, 1.1, 1.25, 1.5]}
    fit.save(tmp_path / "fit.nc")
    loaded = br.load_fit(tmp_path / "fit.nc")
    assert (np.diff(loaded.predict(new)["sd"]) > 0).all()
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())


def test_each_level_has_its_own_curve_mean_and_smoothness(rows):
    mu = np.where(rows["g"] == "a", rows["mu"], 3.0)
    table = rows.assign(y=rows["y"] - rows["mu"] + mu)
    fit = br.fit("y ~ s(x, by=g)", table, seed=1)
    predicted, means = fit.predict(table), fit.summary()["mean"]
    assert (abs(predicted["mean"] - mu) < 4 * predicted["sd"]).all()
    assert means["edf(s(x, by=g)[b])"] < 4 < means["edf(s(x, by=g)[a])"]


def test_a_periodic_smooth_repeats(rows):
    means = br.exact("y ~ s(x, period=1)", rows).predict({"x": [0.2, 1.2, -3.8]})["mean"]
    assert_allclose(means, means[0])


def test_a_given_prior_replaces_only_its_fields(rows):
    prior = br.priors.GaussianProcess(length_scale=br.priors.Gamma(alpha=4, beta=20))
    table = br.prior_table("y ~ gp(x)", rows, term_priors={"gp(x)": prior})
    assert list(table.index) == ["Intercept", "sd(gp(x))", "length_scale(gp(x))", "sigma"]
    assert table.loc["length_scale(gp(x))", "prior"] == "Gamma(alpha=4, beta=20)"


def test_a_surface_is_drawn_as_contours_and_a_curve_as_a_line(rows, spline_fit):
    from matplotlib import contour, pyplot

    ax = br.exact("y ~ s(x, z)", rows).plot_band()
    assert any(isinstance(artist, contour.ContourSet) for artist in ax.collections)
    x, y = spline_fit.plot_band("s(x)").lines[0].get_data()
    assert_allclose(y, np.sin(2 * np.pi * x) - rows["mu"].mean(), atol=NOISE_SD)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ s(few)", "'few' has 3 distinct"),
        ("y ~ gp(x, few)", "'few' has 3 distinct"),
        ("y ~ s(x, x)", "collinear"),
        ("y ~ s(x, z, period=1)", "one column"),
        ("y ~ s(x):g", r"write s\(x, by=g\)"),
        ("y ~ (s(x) | g)", "cannot be inside"),
        ("y ~ s(x, k=401)", "400"),
    ],
)
def test_an_invalid_smooth_is_refused(formula, message, rows):
    with pytest.raises(br.InputError, match=message):
        prepare_model(br.Model(formula), rows.assign(few=np.arange(len(rows)) % 3))
