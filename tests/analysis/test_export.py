"""ArviZ's plots work on the exported groups, and its statistics equal those of the fit's own methods."""

import arviz as az
import arviz_stats
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesreg as br
from bayesreg.analysis import prediction
from bayesreg.analysis.export import build_idata
from tests.analysis.test_integration import GaussianModel
from tests.factories import DRAW_COUNT, build_ar1_covariance, build_exact_fit, build_fit, simulate_line

pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")  # raised inside ArviZ


def assert_same_sensitivity(fit, tree):
    expected = fit.prior_sensitivity().likelihood.iloc[: fit.design.X.shape[1]]
    exported = arviz_stats.psense(tree, group="likelihood", var_names=["coef"])["coef"]
    np.testing.assert_allclose(exported, expected, rtol=0.05, atol=0.005)


@pytest.mark.parametrize("counts", [np.arange(30) % 7 + 1, np.arange(30) % 3])
def test_frequency_weights_are_exported_as_repeated_rows(counts):
    data = simulate_line().assign(w=counts)
    fit = build_exact_fit(data, np.diag(1 / np.maximum(counts, 1e-12)), weights="w")
    tree = fit.to_idata(log_likelihood=True, posterior_predictive=True, log_prior=True)
    loo, exported = fit.loo(), arviz_stats.loo(tree)
    np.testing.assert_allclose([exported.elpd, exported.se, exported.p], [loo.elpd, loo.se, loo.p], rtol=1e-6)
    np.testing.assert_array_equal(tree.constant_data["position"], data.index.repeat(counts))
    np.testing.assert_array_equal(tree.observed_data["y"], data.y.repeat(counts))
    means = tree.posterior_predictive["y"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, fit.predict()["mean"].repeat(counts), atol=5 / np.sqrt(DRAW_COUNT))
    assert arviz_stats.loo_pit(tree)["y"].shape == (counts.sum(),)
    assert_same_sensitivity(fit, tree)


@pytest.mark.parametrize("kind", ["survey", "frequency"])
def test_weights_that_are_not_counts_have_no_log_likelihood_group(kind):
    fit = build_fit("y ~ x", simulate_line().assign(w=1.5), {}, weights={"column": "w", "kind": kind})
    with pytest.raises(br.InputError, match=f"{kind} weights"):
        fit.to_idata(log_likelihood=True)
    assert "posterior_predictive" in fit.to_idata(posterior_predictive=True).children


@pytest.mark.parametrize("kind", ["ar1", "covariance"])
def test_correlated_noise_gives_the_same_sensitivity_and_score(kind):
    data = simulate_line(100).assign(t=np.arange(100))
    matrix = build_ar1_covariance(data.t, np.zeros(100), 0.8)
    data["y"] = np.linalg.cholesky(matrix) @ np.random.default_rng(1).normal(size=100)
    noise = {"kind": kind} | ({"time": "t", "rho": 0.8} if kind == "ar1" else {"matrix": matrix})
    variance = 1 / (1 + np.linalg.inv(matrix).sum())
    mean = variance * (3 + np.linalg.solve(matrix, data.y).sum())
    fit = build_fit(
        "y ~ 1",
        data,
        {"coef": np.random.default_rng(2).normal(mean, np.sqrt(variance), (DRAW_COUNT, 1))},
        noise=noise,
        likelihood={"kind": "normal", "sigma": 1},
        intercept_prior=br.priors.Normal(mu=3, sigma=1),
    )
    tree = fit.to_idata(log_likelihood=True, log_prior=True)
    assert_same_sensitivity(fit, tree)
    assert "conflict" in arviz_stats.psense_summary(tree).diagnosis.iloc[0]
    assert arviz_stats.loo(tree, var_name="y").elpd == pytest.approx(fit.loo().elpd)
    assert arviz_stats.loo(fit.to_idata(log_likelihood=True)).elpd == pytest.approx(fit.loo().elpd)


def test_integrated_effects_give_the_same_sensitivity_and_predictive_distribution():
    model = GaussianModel("singletons")
    fit = model.build_fit()
    tree = fit.to_idata(log_likelihood=True, posterior_predictive=True, log_prior=True)
    assert_same_sensitivity(fit, tree)
    np.testing.assert_allclose(
        tree.posterior_predictive["y"].std(("chain", "draw")), 1.025, rtol=4 / np.sqrt(2 * DRAW_COUNT)
    )


@pytest.fixture(scope="module")
def food():
    return br.datasets.load("engel")


@pytest.fixture(scope="module")
def food_idata(food):
    return build_idata(br.fit("foodexp ~ income", food, seed=1), 1, posterior_predictive=True, prior=True)


@pytest.fixture
def close_figures():
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize("group", ["posterior_predictive", "prior_predictive"])
def test_plot_lm_draws_the_data_and_the_regression_line(food, food_idata, group):
    (axes,) = az.plot_lm(food_idata, group=group, smooth=False).get_viz("figure").axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("income", "foodexp")
    np.testing.assert_array_equal(axes.collections[-1].get_offsets(), food[["income", "foodexp"]])
    means = food_idata[group]["foodexp"].mean(("chain", "draw")).values
    np.testing.assert_allclose(np.sort(axes.lines[0].get_ydata()), np.sort(means))


@pytest.mark.usefixtures("close_figures")
@pytest.mark.parametrize("plot", ["plot_lm", "plot_ppc_dist", "plot_ppc_interval", "plot_ppc_tstat"])
def test_prior_predictive_plots_work_before_and_after_fitting(food, food_idata, plot):
    for tree in (food_idata, br.prior_predictive("foodexp ~ income", food, draws=200, seed=1)):
        assert getattr(az, plot)(tree, group="prior_predictive").get_viz("figure").axes[0].has_data()


@pytest.mark.usefixtures("close_figures")
def test_discrete_responses_are_integers_unless_they_overflow():
    data, prior = simulate_line().assign(y=np.arange(30) % 4), br.priors.Normal(mu=0, sigma=0.1)
    fields = {"likelihood": "poisson", "prior": prior, "intercept_prior": prior}
    fit = build_fit("y ~ x", data, {"coef": np.zeros((DRAW_COUNT, 2))}, **fields)
    tree = build_idata(fit, 1, posterior_predictive=True, prior=True)
    for group in ("posterior_predictive", "prior_predictive"):
        assert az.plot_ppc_rootogram(tree, group=group).get_viz("figure").axes[0].has_data()
    fields["intercept_prior"] = br.priors.Normal(mu=60, sigma=1)
    tree = br.prior_predictive("y ~ x", data, draws=10, seed=1, **fields)
    assert tree.observed_data["y"].dtype == np.int64
    assert (tree.prior_predictive["y"] > 2.0**63).all()


def test_prior_responses_are_drawn_from_the_exported_prior_draws(food, food_idata):
    prior = food_idata.prior
    means = prior["coef"].values @ [np.ones(len(food)), food.income]
    noise = (food_idata.prior_predictive["foodexp"].values - means) / prior["sigma"].values[..., None]
    np.testing.assert_allclose([noise.mean(), noise.std()], [0, 1], atol=4 / np.sqrt(noise.size))


def test_constant_data_holds_the_predictors_with_numeric_ones_first(tmp_path):
    extra = {"g": ["a", "b", "c"] * 10, "day": pd.date_range("2024-01-01", periods=30), "unused": 0, "w": 2}
    data = simulate_line().assign(row=np.arange(30.0) ** 2, **extra, **{"km/h": np.arange(30.0) % 7})
    data.loc[3, "x"] = np.nan
    fit = build_fit("y ~ g + day + I(x**2) + row + `km/h`", data, {}, weights="w", missing="drop")
    tree = build_idata(fit, 1)
    constant, expected = tree.constant_data.to_dataset(), data.drop(index=3)
    assert list(constant) == ["x", "row_", "km_h", "g", "day", "w"]
    np.testing.assert_array_equal(constant["row"], expected.index)
    for name, column in zip(constant, ["x", "row", "km/h", "g", "day", "w"], strict=True):
        np.testing.assert_array_equal(constant[name], expected[column])
    tree.to_netcdf(tmp_path / "idata.nc", engine="h5netcdf")


@pytest.mark.parametrize(
    ("formula", "fields", "expected"),
    [
        ("y ~ x", {"likelihood": {"kind": "binomial", "trials": "n"}}, ["x", "n"]),
        ("y ~ x", {"weights": "n"}, ["x", "n"]),
        ("y ~ x", {"noise": {"kind": "ar1", "time": "t", "series": "g"}}, ["x", "t", "g"]),
        ("y ~ g + M + offset(t)", {}, ["M[0]", "M[1]", "t", "g"]),
    ],
)
def test_constant_data_has_all_input_columns_without_a_response(formula, fields, expected):
    x, prior = np.arange(6.0), br.priors.Normal(mu=0, sigma=1)
    data = {"x": x, "t": x, "n": [2] * 6, "g": [*"aaabbb"], "M": np.column_stack([x**2, x**3])}
    fields = {"likelihood": {"kind": "normal", "sigma": 1}, "prior": prior, "intercept_prior": prior} | fields
    assert list(br.prior_predictive(formula, data, draws=4, seed=1, **fields).constant_data) == expected


def test_model_without_predictors_has_no_constant_data():
    assert "constant_data" not in build_idata(build_fit("y ~ 1", simulate_line(), {}), 1).children


def test_all_groups_have_the_repeated_rows():
    data = simulate_line().assign(w=np.arange(30) % 4, position=np.arange(30.0) ** 2)
    fit = build_fit("y ~ position", data, {}, weights="w")
    tree = build_idata(fit, 1, log_likelihood=True, posterior_predictive=True, prior=True)
    assert {group.sizes.get("row") for group in tree.children.values()} == {None, data.w.sum()}
    np.testing.assert_array_equal(tree.constant_data["position_"], data.position.repeat(data.w))
    np.testing.assert_array_equal(tree.constant_data["position"], data.index.repeat(data.w))
    np.testing.assert_array_equal(tree.prior["coef"], build_idata(fit, 1, prior=True).prior["coef"])


def test_prior_predictive_is_omitted_above_the_size_limit(monkeypatch):
    monkeypatch.setattr(prediction, "_MAX_ARRAY_SIZE", 1000)
    with pytest.warns(UserWarning, match="`prior_predictive` is omitted"):
        tree = build_idata(build_fit("y ~ x", simulate_line(), {}), 1, prior=True)
    assert {"prior", "prior_predictive"} & set(tree.children) == {"prior"}
