"""Ordinal and categorical models, from the table to every output."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy import special
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from typer.testing import CliRunner

import bayesreg as br
from bayesreg.cli.commands import app
from bayesreg.graph.numbers import split_numbers
from bayesreg.graph.problem import build_problem
from bayesreg.resolve import prepare_model
from tests.batch.conftest import pool  # noqa: F401
from tests.factories import build_fit, draw_around

RATINGS, MODES = ["none", "mild", "moderate", "severe"], ["bus", "car", "train"]
THRESHOLDS = ["threshold[none|mild]", "threshold[mild|moderate]", "threshold[moderate|severe]"]
FORMULAS = {"ordinal": "rating ~ x + arm", "categorical": "mode ~ x + arm"}
every_kind = pytest.mark.parametrize("kind", FORMULAS)


def simulate_rows(count=400):
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=count), rng.integers(2, size=count)
    codes = np.digitize(x + treated + rng.logistic(size=count), [-1, 0.5, 2])
    utilities = np.column_stack([0 * x, x, treated - x]) + rng.gumbel(size=(count, 3))
    columns = {
        "x": x,
        "arm": np.array(["a", "b"])[treated],
        "site": np.arange(count) % 8,
        "score": 2 * codes + 8,
    }
    rating = pd.Categorical.from_codes(codes, RATINGS, ordered=True)
    return pd.DataFrame(columns | {"rating": rating, "mode": np.array(MODES)[utilities.argmax(axis=1)]})


ROWS = simulate_rows()


@pytest.fixture(scope="module")
def fits():
    return {kind: br.fit(formula, ROWS, likelihood=kind, seed=1) for kind, formula in FORMULAS.items()}


def compute_probabilities(fit, rows):
    """Return (draws, rows, categories) from the summary's parameters alone."""
    draws = {name: values.reshape(-1, 1) for name, values in fit.parameter_draws().items()}
    columns = {"x": rows["x"].to_numpy(), "arm[T.b]": (rows["arm"] == "b").to_numpy()}
    if fit.model.likelihood.kind == "ordinal":
        eta = sum(draws[name] * column for name, column in columns.items())
        cdf = np.stack([special.expit(draws[name] - eta) for name in THRESHOLDS], axis=-1)
        return np.diff(cdf, prepend=0, append=1)
    columns["Intercept"] = 1
    logits = [sum(draws[f"mu[{mode}, {name}]"] * x for name, x in columns.items()) for mode in MODES[1:]]
    return special.softmax(np.stack([0 * logits[0], *logits], axis=-1), axis=-1)


def test_ordinal_summary_agrees_with_maximum_likelihood(fits):
    model = OrderedModel(ROWS["rating"], np.column_stack([ROWS["x"], ROWS["arm"] == "b"]), distr="logit")
    result, summary = model.fit(method="bfgs", disp=False), fits["ordinal"].summary()
    expected = np.r_[result.params[:2], model.transform_threshold_params(result.params.to_numpy())[1:-1]]
    assert summary.index.tolist() == ["x", "arm[T.b]", *THRESHOLDS]
    assert (abs(summary["mean"] - expected) < 0.2 * summary["sd"]).all()
    np.testing.assert_allclose(summary["sd"][:3], result.bse[:3], rtol=0.08)
    mode = br.map_estimate(fits["ordinal"].model, ROWS)
    assert mode.index.equals(summary.index)
    assert (abs(mode - expected) < 0.2 * summary["sd"]).all()


def test_categorical_summary_agrees_with_maximum_likelihood(fits):
    X = np.column_stack([np.ones(len(ROWS)), ROWS["x"], ROWS["arm"] == "b"])
    result, summary = (
        MNLogit(ROWS["mode"].map(MODES.index).to_numpy(), X).fit(disp=False),
        fits["categorical"].summary(),
    )
    assert summary.index.tolist() == [
        f"mu[{mode}, {x}]" for mode in MODES[1:] for x in ("Intercept", "x", "arm[T.b]")
    ]
    assert (abs(summary["mean"] - result.params.T.ravel()) < 0.2 * summary["sd"]).all()
    np.testing.assert_allclose(summary["sd"], result.bse.T.ravel(), rtol=0.08)


def test_mixture_prior_in_every_category_agrees_with_an_independent_estimate():
    fit = br.fit("mode ~ arm", ROWS[:100], likelihood="categorical", prior="spike_slab", seed=1)
    assert fit.inclusion.index.tolist() == ["mu[car, arm[T.b]]", "mu[train, arm[T.b]]"]
    np.testing.assert_allclose(fit.summary()["inclusion"].dropna(), fit.inclusion)
    assert br.verify_posterior(fit).ok


@every_kind
def test_predictions_have_a_category_axis(fits, kind):
    fit, new = fits[kind], ROWS[5:8]
    expected, table = compute_probabilities(fit, new), fit.predict(new)
    categories = RATINGS if kind == "ordinal" else MODES
    assert table.index.tolist() == [(row, category) for row in (5, 6, 7) for category in categories]
    assert (table.index.names[-1], *table) == ("category", "mean", "sd", "hdi_low", "hdi_high")
    np.testing.assert_allclose(table["mean"], expected.mean(axis=0).ravel())
    np.testing.assert_allclose(fit.predict_draws(new).values.reshape(expected.shape), expected)
    shares = (fit.predict_draws(new, "predictive").values[..., None] == categories).mean(axis=(0, 1))
    np.testing.assert_allclose(shares, expected.mean(axis=0), atol=4 * 0.5 / np.sqrt(fit.n_draws))
    band = fit.band("x", grid=[-1.0, 0.0, 2.0], at={"arm": "b"})
    expected = compute_probabilities(fit, pd.DataFrame({"x": [-1.0, 0.0, 2.0], "arm": "b"}))
    np.testing.assert_allclose(band["mean"], expected.mean(axis=0).ravel())


def test_linear_predictors_follow_the_summary(fits):
    new = {"x": [2.0], "arm": ["a"]}
    ordinal, categorical = (fit.predict_draws(new, "linear").isel(row=0) for fit in fits.values())
    np.testing.assert_allclose(ordinal, 2 * fits["ordinal"].parameter_draws()["x"], atol=1e-12)
    draws = fits["categorical"].parameter_draws()
    expected = draws["mu[train, Intercept]"] + 2 * draws["mu[train, x]"]
    np.testing.assert_allclose(categorical.sel(category="train"), expected, atol=1e-12)
    assert not categorical.sel(category="bus").any()


@every_kind
def test_effects_are_changes_in_each_probability(fits, kind):
    fit, rows = fits[kind], ROWS[:30]

    def average_at(**columns):
        return compute_probabilities(fit, rows.assign(**columns)).mean(axis=(0, 1))

    np.testing.assert_allclose(
        fit.contrasts("arm", new=rows)["mean"], average_at(arm="b") - average_at(arm="a")
    )
    expected = (average_at(x=rows["x"] + 1e-5) - average_at(x=rows["x"] - 1e-5)) / 2e-5
    np.testing.assert_allclose(fit.slopes("x", new=rows)["mean"], expected, atol=1e-6)
    by_arm = fit.slopes("x", new=rows, by="arm")
    assert by_arm.index.names == ["predictor", "arm", "category"]
    expected = fit.slopes("x", new=rows[rows["arm"] == "b"])
    np.testing.assert_allclose(by_arm.xs("b", level="arm")["mean"], expected["mean"])


@every_kind
def test_loo_matches_plain_importance_sampling(fits, kind):
    fit = fits[kind]
    probabilities = compute_probabilities(fit, ROWS)[:, np.arange(len(ROWS)), fit.design.y.astype(int)]
    assert fit.loo().elpd == pytest.approx(-np.log((1 / probabilities).mean(axis=0)).sum(), abs=0.05)


def test_compare_pairs_rows_whatever_the_order_of_the_categories(fits):
    likelihood = {"kind": "ordinal", "levels": ["car", "bus", "train"]}
    ordered = br.fit(FORMULAS["categorical"], ROWS, likelihood=likelihood, seed=1)
    assert len(br.compare({"ordinal": ordered, "categorical": fits["categorical"]})) == 2
    with pytest.raises(br.InputError, match="different columns"):
        br.compare(fits)


@every_kind
def test_saved_fit_predicts_alike_on_the_command_line(fits, kind, tmp_path):
    fits[kind].save(tmp_path / "fit.nc")
    ROWS[["x", "arm"]][:2].to_csv(tmp_path / "new.csv", index=False)
    output = CliRunner().invoke(app, ["predict", str(tmp_path / "fit.nc"), str(tmp_path / "new.csv")]).stdout
    table, expected = (
        pd.read_csv(io.StringIO(output)),
        fits[kind].predict(ROWS[:2]).reset_index(names=["row", "category"]),
    )
    np.testing.assert_allclose(table["x"], ROWS["x"][expected["row"]])
    assert table["category"].tolist() == expected["category"].tolist()
    np.testing.assert_allclose(table["mean"], expected["mean"], rtol=1e-5)


@pytest.mark.usefixtures("pool")
def test_batch_predicts_each_category_of_each_group(tmp_path):
    models = {kind: {"formula": formula, "likelihood": kind} for kind, formula in FORMULAS.items()}
    data = ROWS.assign(site=ROWS["site"] % 2)
    result = br.run_batch(
        {
            "data": data,
            "by": "site",
            "models": models,
            "predict": data[["site", "x", "arm"]][:3],
            "output": tmp_path,
        }
    )
    assert (result.status["status"] == "ok").all(), result.status["message"].tolist()
    assert len(result.predictions) == 3 * (len(RATINGS) + len(MODES))
    np.testing.assert_allclose(result.predictions.groupby(["model", "site", "x"])["mean"].sum(), np.ones(6))


@every_kind
def test_figures_show_every_category(fits, kind):
    fit, categories = fits[kind], RATINGS if kind == "ordinal" else MODES
    lines = {line.get_label(): line.get_ydata() for line in fit.plot_band("x").lines}
    for category in categories:
        np.testing.assert_allclose(lines[category], fit.band("x")["mean"].xs(category, level="category"))
    assert fit.plot_band("arm").lines
    bars = [bar.get_height() for bar in fit.plot_predictive().patches]
    np.testing.assert_allclose(
        bars, ROWS[fit.design.encoder.response.column].value_counts(normalize=True)[categories]
    )
    pyplot.close("all")


def test_rows_of_negligible_survey_weight_do_not_narrow_the_intervals(fits):
    doubled = pd.concat([ROWS.assign(weight=1e6), ROWS.assign(weight=1e-6, x=-ROWS["x"])])
    weights = {"column": "weight", "kind": "survey"}
    actual = br.fit(fits["ordinal"].model, doubled, weights=weights, seed=1).summary()
    expected = fits["ordinal"].summary()
    np.testing.assert_allclose(actual["sd"], expected["sd"], rtol=0.12)
    assert (abs(actual["mean"] - expected["mean"]) < 0.2 * expected["sd"]).all()


def test_empty_categories_fit_and_get_little_probability():
    likelihood = {"kind": "ordinal", "levels": [6, 8, 10, 11, 12, 14]}
    fit = br.fit("score ~ x + arm", ROWS, likelihood=likelihood, seed=1)
    assert any("No row has score = '6', '11'" in note for note in fit.notes)
    shares = fit.predict(ROWS[:20])["mean"].groupby("category").mean()
    assert (shares[["6", "11"]] < 2 / len(ROWS)).all()
    assert set(np.unique(fit.predict_draws(ROWS[:2], "predictive"))) <= set(likelihood["levels"])


def test_group_effects_and_offsets_enter_each_category():
    values = {
        "coef": [0.5],
        "mu2_coef": [-0.5],
        "site_effect": draw_around(np.ones((8, 1))),
        "mu2_site_effect": 0.0,
    }
    fit = build_fit("mode ~ offset(x) + (1 | site)", ROWS, values, likelihood="categorical")
    assert "mu[train, sd(Intercept | site)]" in fit.summary().index
    table = fit.predict({"x": [2.0], "site": [3]})
    np.testing.assert_allclose(table["mean"], special.softmax([0, 3.5, 1.5]), atol=0.002)
    table = fit.predict({"x": [2.0]}, groups="population")
    np.testing.assert_allclose(table["mean"], special.softmax([0, 2.5, 1.5]))


def test_the_prior_table_names_the_anchor_threshold_instead_of_an_intercept():
    table = br.prior_table("y ~ 1", {"y": [1, 2, 2, 3, 3, 3, 3]}, likelihood="ordinal")
    assert table.index.tolist() == ["-threshold[2|3]", "gap"]


def test_a_prior_applies_to_every_category_unless_one_is_named():
    narrow, wide = br.priors.Normal(mu=0, sigma=1), br.priors.Normal(mu=0, sigma=9)
    priors = {
        "term_priors": {"mu[car, x]": narrow, "x": wide},
        "group_priors": {"site": 2, "mu[train, site]": 3},
    }
    table = br.prior_table("mode ~ x + (1 | site)", ROWS, likelihood="categorical", **priors)["prior"]
    assert table[["mu[car, x]", "mu[train, x]"]].tolist() == [
        "Normal(mu=0, sigma=1)",
        "Normal(mu=0, sigma=9)",
    ]
    assert table.filter(like="sd(").tolist() == ["fixed at 2", "fixed at 3"]


def test_labels_and_the_number_of_ordered_categories_share_one_compilation():
    tables = ROWS.assign(y=ROWS["rating"]), ROWS.assign(y=np.arange(len(ROWS)) % 7)
    problems = (
        build_problem(*prepare_model(br.Model("y ~ x", likelihood="ordinal"), table)) for table in tables
    )
    assert len({split_numbers(problem)[0] for problem in problems}) == 1


def test_numbers_are_ordered_by_value_even_as_text():
    _, design = prepare_model(br.Model("score ~ x", likelihood="ordinal"), ROWS.astype({"score": str}))
    assert design.encoder.response.categories == ("8", "10", "12", "14")


@every_kind
def test_separation_is_refused_only_under_a_flat_prior(kind):
    model, separated = (
        br.Model("score ~ x", likelihood=kind, prior="flat", intercept_prior="flat"),
        ROWS.assign(score=np.digitize(ROWS["x"], [-0.5, 0.5])),
    )
    prepare_model(model, ROWS)
    prepare_model(model.replace(prior=None, intercept_prior=None), separated)
    with pytest.raises(br.InputError, match="separation"):
        prepare_model(model, separated)


@pytest.mark.parametrize(
    ("formula", "likelihood", "message"),
    [
        ("mode ~ x", "ordinal", "text with no order"),
        ("unordered ~ x", "ordinal", "text with no order"),
        ("mode ~ x", {"kind": "ordinal", "levels": ["bus", "car"]}, "'train' in row"),
        ("constant ~ x", "categorical", "single category"),
        ("x ~ arm", "ordinal", "400 categories"),
        ("log(score) ~ x", "ordinal", "must be a column"),
        ("score ~ 0 + x", "ordinal", "intercept"),
    ],
)
def test_invalid_responses_are_refused(formula, likelihood, message):
    data = ROWS.assign(unordered=ROWS["mode"].astype("category"), constant="a")
    with pytest.raises(br.InputError, match=message):
        br.fit(formula, data, likelihood=likelihood)


@pytest.mark.parametrize("method", ["r2", "residuals", "coverage"])
def test_outputs_that_need_an_order_are_refused(fits, method):
    getattr(fits["ordinal"], method)()
    with pytest.raises(br.InputError, match="categorical likelihood the response has no order"):
        getattr(fits["categorical"], method)()
