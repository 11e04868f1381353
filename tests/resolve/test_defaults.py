import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import bayesreg as br
from bayesreg import likelihoods, priors
from bayesreg.graph.list_numbers import split_numbers
from bayesreg.resolve import prepare_model

SEEDS = st.integers(0, 1000)
MODELS = [
    br.Model("y ~ x * z + (x | g)"),
    br.Model("y ~ 0 + x + z", likelihood="student_t", prior="horseshoe"),
    br.Model("y ~ x + z", likelihood=likelihoods.Normal(sigma="~ x"), prior="spike_slab"),
    br.Model("y ~ x + z", prior=priors.Normal(times_noise=True), likelihood=likelihoods.Normal(tau="gamma")),
    br.Model("count ~ x + z + offset(log(n))", likelihood="poisson", prior="r2d2"),
    br.Model("count ~ x + z", likelihood=likelihoods.Binomial(trials="n"), prior="lasso"),
    br.Model("n ~ x + z", likelihood="gamma"),
    br.Model("y ~ x", noise={"kind": "known_se", "column": "n"}),
    br.Model(
        "y ~ x", noise={"kind": "known_se", "column": "n"}, likelihood=likelihoods.Normal(sigma="gamma")
    ),
]


def table(seed=0, n=24):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(3, 2, n), "z": rng.exponential(size=n), "y": rng.normal(10, 4, n)}
    counts = {"n": rng.integers(5, 50, n), "count": rng.integers(0, 5, n), "w": rng.integers(1, 4, n)}
    return pd.DataFrame(columns | counts | {"g": np.arange(n) % 4})


def list_numbers(model, data):
    return np.hstack([array.ravel() for array in split_numbers(prepare_model(model, data)[0])[1]])


def get_scale_matrix(resolved):
    (block,) = resolved.mean.blocks
    return block.prior.chol.cholesky @ block.prior.chol.cholesky.T


def test_the_defaults_are_as_documented():
    data = table()
    resolved, spread = prepare_model(br.Model("y ~ x + z"), data)[0], data.y.std(ddof=0)
    assert resolved.mean.blocks[0].prior.mu == pytest.approx((data.y.mean(), 0, 0))
    assert resolved.mean.centre == pytest.approx((0, data.x.mean(), data.z.mean()))
    expected = (2.5 * spread) ** 2 * linalg.block_diag(1, np.linalg.inv(data[["x", "z"]].cov(ddof=0)))
    np.testing.assert_allclose(get_scale_matrix(resolved), expected, atol=1e-9)
    assert (resolved.likelihood.sigma.nu, resolved.likelihood.sigma.sigma) == pytest.approx((4, spread))


def test_a_slope_that_varies_within_groups_is_scaled_by_that_variation():
    data = table().assign(x=lambda rows: rows.x + 100 * rows.g, z=lambda rows: rows.g**2)
    resolved = prepare_model(br.Model("y ~ x + (1 | g)"), data)[0]
    within = (data.x - data.groupby("g").x.transform("mean")).std(ddof=0)
    assert get_scale_matrix(resolved)[1, 1] ** 0.5 == pytest.approx(2.5 * data.y.std(ddof=0) / within)
    assert resolved.groups[0].sds[0].beta == pytest.approx(data.y.std(ddof=0))
    crossed = data.assign(h=np.arange(24) % 5)
    between = prepare_model(br.Model("y ~ z + (1 | g) + (1 | h)"), crossed)[0]
    assert get_scale_matrix(between)[1, 1] ** 0.5 == pytest.approx(
        2.5 * data.y.std() / data.z.std(), rel=0.05
    )


def compute_predictor_prior(formula, data, **fields):
    """Return the prior mean and scale matrix of the linear predictor in the training rows."""
    resolved, design = prepare_model(br.Model(formula, **fields), data)
    X = design.X - np.array(resolved.mean.centre or 0.0)
    return X @ resolved.mean.blocks[0].prior.mu, X @ get_scale_matrix(resolved) @ X.T


@pytest.mark.parametrize("likelihood", ["normal", "student_t", "poisson", "bernoulli"])
@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
@settings(max_examples=5)
@given(seed=SEEDS)
def test_the_prior_is_the_same_in_any_coding_units_and_origin(seed, groups, likelihood):
    data = table(seed, 60).assign(f=[*"aaabbc"] * 10, count=np.random.default_rng(seed).permutation(60) % 2)
    expected = compute_predictor_prior(f"count ~ f * x + I(x**2){groups}", data, likelihood=likelihood)
    moved = data.assign(x=(50 - data.x) * 1e3, f=data.f.map({"a": "z", "b": "y", "c": "x"}))
    for terms, rows in [
        ("f * x + I(x**2)", moved),
        ("C(f, contr.sum) * x + I(x**2)", data),
        ("0 + f + f:x + I(x**2)", data),
    ]:
        actual = compute_predictor_prior(f"count ~ {terms}{groups}", rows, likelihood=likelihood)
        for first, second in zip(actual, expected, strict=True):
            np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize("likelihood", ["normal", "poisson", "bernoulli"])
def test_the_prior_changes_little_with_each_added_row(likelihood):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 0.5, 200)
    data = pd.DataFrame({"x": x, "y": (rng.logistic(size=200) < 6 * (x - 1)) * 1})
    model = br.Model("y ~ x", likelihood=likelihood)
    sds = [get_scale_matrix(prepare_model(model, data[:count])[0])[1, 1] ** 0.5 for count in range(30, 200)]
    assert np.abs(np.diff(np.log(sds))).max() < 0.25


@pytest.mark.parametrize("model", MODELS, ids=range(len(MODELS)))
@settings(max_examples=8)
@given(seed=SEEDS)
def test_weights_are_repeated_rows_in_any_order(seed, model):
    data = table(seed).assign(w=lambda rows: rows.w * (rows.index > 0))
    repeated = data.loc[data.index.repeat(data.w)].sample(frac=1, random_state=seed)
    np.testing.assert_allclose(
        list_numbers(model.replace(weights="w"), data), list_numbers(model, repeated), atol=1e-10
    )


@given(SEEDS, st.integers(-8, 8), st.integers(-8, 8), st.floats(-1e4, 1e4))
def test_the_posterior_follows_units_and_origins(seed, y_power, x_power, origin):
    data, y_unit, x_unit = table(seed), 10.0**y_power, 10.0**x_power
    moved = data.assign(y=(data.y + origin) * y_unit, x=(data.x - origin) * x_unit)
    plain, other = (br.exact("y ~ x + z", table) for table in (data, moved))
    factors = np.array([y_unit / x_unit, y_unit])
    np.testing.assert_allclose(other.mean.iloc[1:] / factors, plain.mean.iloc[1:], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(
        other.cov.iloc[1:, 1:] / np.outer(factors, factors), plain.cov.iloc[1:, 1:], rtol=1e-5
    )


@pytest.mark.parametrize(
    "fields", [{"noise": {"kind": "known_se", "column": "se"}}, {"likelihood": likelihoods.Normal(tau=0.01)}]
)
def test_rows_that_agree_by_chance_do_not_override_a_known_noise(fields):
    result = br.exact("y ~ 1", {"y": [3.0, 3.01, 2.99], "se": [10.0] * 3}, **fields).summary()
    assert result.loc["Intercept", "sd"] == pytest.approx(10 / np.sqrt(3), rel=0.03)


def test_the_narrowest_name_wins_and_the_table_says_where_each_prior_came_from():
    result = br.prior_table(
        "y ~ x + C(g) + (x | g)",
        table(),
        likelihood=likelihoods.StudentT(sigma="~ z", nu=5),
        prior="laplace",
        term_priors={"C(g)": priors.Normal(sigma=2), "C(g)[T.2]": "flat", "sigma[z]": priors.Normal(sigma=3)},
        group_priors={"g": "exponential", "sd(x | g)": 0.5, "cor(g)": priors.LKJ(eta=4)},
    )
    written = {
        "C(g)[T.1]": "Normal(mu=0, sigma=2)",
        "C(g)[T.2]": "Flat()",
        "C(g)[T.3]": "Normal(mu=0, sigma=2)",
        "sigma[z]": "Normal(mu=0, sigma=3)",
        "nu": "fixed at 5",
        "sd(x | g)": "fixed at 0.5",
        "cor(g)": "LKJ(eta=4)",
    }
    assert result.prior[result.source == "given"].to_dict() == written
    assert list(result.index[result.source == "given, scale from data"]) == ["x", "sd(Intercept | g)"]
    assert list(result.index[result.default]) == ["Intercept", "sigma[Intercept]"]
    assert result.note["Intercept"] == "at the predictors' means"


def test_a_joint_prior_takes_the_coefficients_that_it_names_in_its_own_order():
    prior = priors.MvNormal(mu=[7, -3], cov=1e-10 * np.eye(2), coefficients=["z", "Intercept"])
    mean = br.exact("y ~ x + z", table(), prior=prior).mean
    assert (mean["z"], mean["Intercept"]) == pytest.approx((7, -3), abs=1e-4)


def test_a_written_intercept_prior_is_on_the_reported_intercept():
    fields = {"intercept_prior": priors.Normal(mu=0, sigma=1), "prior": priors.Normal(mu=5, sigma=1)}
    data = {"x": np.arange(2000.0, 2021), "y": np.arange(21.0) ** 2}
    drawn = br.prior_predictive("y ~ x", data, draws=500, seed=0, **fields)["prior"]["coef"].values[0]
    np.testing.assert_allclose(
        [drawn.mean(axis=0), drawn.std(axis=0)], [[0, 5], [1, 1]], atol=4 / np.sqrt(500)
    )


@pytest.mark.parametrize("likelihood", ["poisson", "negative_binomial", "bernoulli"])
def test_prior_draws_are_plausible_with_rare_events_rare_dummies_and_offsets(likelihood):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(5e4, 1e4, 2000), "exposure": rng.lognormal(10, 3, 2000)})
    data["y"] = (rng.random(2000) < 0.01 * data.exposure / data.exposure.mean()).astype(int)
    data["rare"] = (data.index < 2).astype(int)
    tree = br.prior_predictive(
        "y ~ x + rare + offset(log(exposure))", data, likelihood=likelihood, draws=200, seed=0
    )
    totals = tree["prior_predictive"]["y"].sum("row").values / data.y.sum()
    # The prior's tails are heavy, so it is judged by quantiles.
    assert 0.2 < np.median(totals) < 5
    assert np.quantile(totals, 0.75) < 100
    assert np.median(np.abs(tree["prior"]["coef"].sel(coefficient="rare"))) < 6  # by its sd, about 30


def test_the_response_is_needed_only_for_a_scale_that_is_left_out():
    scaled, data = priors.Normal(mu=0, sigma=1, times_noise=True), table()[["x"]]
    model = br.Model("y ~ x", prior=scaled, intercept_prior=scaled, likelihood=likelihoods.Normal(sigma=2))
    assert set(br.prior_table(model, data).source) == {"given"}
    with pytest.raises(br.InputError, match="from the response"):
        br.prior_table(model, data, prior=scaled.replace(sigma=None))


def test_heavy_tailed_priors_give_finite_counts():
    tree = br.prior_predictive(
        "count ~ x + z", table(), likelihood="poisson", prior="cauchy", draws=300, seed=0
    )
    assert np.isfinite(tree["prior_predictive"]["count"]).all()


def assert_is_least_squares(exact, X, y):
    """The coefficients' means lie within a fifth of a standard error, and their sds near it."""
    theirs = sm.OLS(y, X).fit()
    np.testing.assert_allclose((exact.mean.values - theirs.params) / theirs.bse, 0, atol=0.2)
    np.testing.assert_allclose(np.sqrt(np.diag(exact.cov)), theirs.bse, rtol=0.1)


@pytest.mark.parametrize("prior", [None, "ridge", "spike_slab"])
def test_a_response_that_is_the_difference_of_two_similar_columns(prior):
    rng = np.random.default_rng(0)
    X = rng.normal(1000, 300, (50, 1)) + rng.normal(0, 4, (50, 2))
    y = X[:, 0] - X[:, 1] + rng.normal(size=50)
    assert_is_least_squares(br.exact("y ~ X", {"X": X, "y": y}, prior=prior), sm.add_constant(X), y)


def test_columns_that_add_up_to_a_constant_reach_as_far_as_an_intercept():
    rng = np.random.default_rng(0)
    year, second = np.arange(2000.0, 2040), np.arange(40) % 2
    data = {"year": year, "g": second, "y": 0.03 * (year - 2020) + rng.normal(size=40)}
    X = np.column_stack([1 - second, second, year])
    assert_is_least_squares(br.exact("y ~ 0 + C(g) + year", data), X, data["y"])


def test_a_sparse_prior_on_the_intercept_reaches_a_response_far_from_zero():
    data = table().assign(y=lambda rows: rows.y + 1e4)
    exact = br.exact("y ~ x", data, intercept_prior="spike_slab")
    assert_is_least_squares(exact, sm.add_constant(data.x.values), data.y.values)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_formula_for_sigma_with_no_intercept_reaches_the_noise_in_any_units(unit):
    data, likelihood = table().assign(y=lambda rows: rows.y * unit), likelihoods.Normal(sigma="~ 0 + C(g)")
    mode = br.map_estimate("y ~ C(g)", data, likelihood=likelihood)
    np.testing.assert_allclose(np.exp(mode.iloc[4:]), data.groupby("g").y.std(ddof=0), rtol=0.02)


def simulate_strong_effect(kind, n=400):
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 2, n) if kind == "skewed" else rng.normal(size=n)
    y = (rng.logistic(size=n) < {"strong": 8 * x, "skewed": 1.5 * x - 2, "outlier": 1.5 * x}[kind]) * 1
    if kind == "outlier":
        x[0], y[0] = 999, 1
    return pd.DataFrame({"x": x, "y": y, "w": rng.integers(0, 3, n)})


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")  # in statsmodels
@pytest.mark.parametrize("kind", ["strong", "skewed", "outlier"])
def test_a_clear_effect_on_a_yes_or_no_is_not_shrunk_away(kind):
    data = simulate_strong_effect(kind)
    theirs = sm.Logit(data.y, sm.add_constant(data.x)).fit(disp=False)
    ours = br.fit("y ~ x", data, likelihood="bernoulli", seed=1).summary()
    np.testing.assert_allclose((ours["mean"].values - theirs.params) / theirs.bse, 0, atol=0.4)
    np.testing.assert_allclose(ours["sd"], theirs.bse, rtol=0.1)


@pytest.mark.parametrize("kind", ["strong", "skewed", "outlier"])
def test_priors_under_a_link_follow_weights_units_and_origins(kind):
    data, model = simulate_strong_effect(kind), br.Model("y ~ x", likelihood="bernoulli")

    def compute_sds(model, data):
        return np.diag(get_scale_matrix(prepare_model(model, data)[0])) ** 0.5

    repeated, moved = data.loc[data.index.repeat(data.w)], data.assign(x=(data.x + 2000) * 1e6)
    np.testing.assert_allclose(compute_sds(model.replace(weights="w"), data), compute_sds(model, repeated))
    np.testing.assert_allclose(compute_sds(model, moved) * [1, 1e6], compute_sds(model, data), rtol=1e-6)
