"""Default priors are weakly informative, and unidentified quantities are marked."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import bayesreg as br

FLAT = {"prior": "flat", "intercept_prior": "flat"}


@pytest.mark.parametrize(
    ("terms", "fields", "outlier"),
    [
        (" + (1 | g)", {}, 0),
        ("", {"noise": {"kind": "ar1", "time": "t"}}, 0),
        (" + (1 | g)", {"likelihood": "student_t"}, 999),
    ],
    ids=["groups", "ar1", "student_t"],
)
def test_a_difference_of_similar_columns_is_as_under_flat_priors(terms, fields, outlier):
    rng, g = np.random.default_rng(0), np.arange(200) // 10
    revenue = rng.normal(10_000, 3000, 200)
    table = pd.DataFrame({"revenue": revenue, "cost": rng.normal(revenue, 5), "g": g, "t": np.arange(200)})
    table["y"] = rng.normal(table.revenue - table.cost + rng.normal(0, 50, 20)[g])
    table.loc[7, "y"] += outlier
    default, flat = (
        br.fit(f"y ~ revenue + cost{terms}", table, seed=1, **fields, **priors).summary().loc["revenue"]
        for priors in ({}, FLAT)
    )
    assert abs(default["mean"] - flat["mean"]) < 4 * np.hypot(default.mcse_mean, flat.mcse_mean)
    assert default["sd"] == pytest.approx(flat["sd"], rel=0.1)


def test_a_levels_prediction_does_not_depend_on_its_name():
    levels = np.repeat(np.arange(1, 51), 20)
    successes = np.tile(np.arange(20), 50) < np.where(levels == 1, 10, 1)
    means = []
    for name in (0, 99):
        table = {"g": [f"g{level:02}" for level in np.where(levels == 1, name, levels)], "y": successes}
        fit = br.fit("y ~ g", table, likelihood="bernoulli", seed=1)
        means.append(fit.predict({"g": [f"g{name:02}"]})["mean"].item())
    assert means[0] == pytest.approx(means[1], abs=4 * 0.11 * np.sqrt(2 / 2000))
    assert 0.4 < means[0] < 0.5


@pytest.mark.parametrize(("row_count", "column_count"), [(30, 1), (40, 5), (40, 20)])
def test_separable_data_fit_with_finite_coefficients(row_count, column_count):
    X = np.random.default_rng(0).normal(size=(row_count, column_count))
    fit = br.fit("y ~ X", {"X": X, "y": X[:, 0] > 0}, likelihood="bernoulli", seed=1)
    assert fit.diagnostics.ok
    assert 0 < fit.summary().hdi_low["X[0]"] < fit.summary().hdi_high["X[0]"] < 40


def test_a_rare_level_without_events_gets_a_moderate_effect():
    rng = np.random.default_rng(0)
    table = {"rare": (np.arange(2000) < 4) * 1, "y": rng.poisson(2, 2000) * (np.arange(2000) >= 4)}
    assert -12 < br.fit("y ~ rare", table, likelihood="poisson", seed=1).summary().loc["rare", "mean"] < -2


def test_a_narrow_peak_in_counts_is_not_flattened():
    rng = np.random.default_rng(0)
    x = rng.uniform(-20, 20, 400)
    table = {"x": x, "y": rng.poisson(np.exp(2 - x**2))}
    default, flat = (
        br.fit("y ~ x + I(x**2)", table, likelihood="poisson", seed=1, **priors).summary().iloc[2]
        for priors in ({}, FLAT)
    )
    monte_carlo_error = np.hypot(default.mcse_mean, flat.mcse_mean)
    assert default["mean"] == pytest.approx(flat["mean"], abs=0.25 * flat["sd"] + 4 * monte_carlo_error)


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    cells = [("placebo", "none"), ("P", "low"), ("P", "high"), ("Q", "low"), ("Q", "high")]
    table = pd.DataFrame(cells * 12, columns=["arm", "dose"])
    return table.assign(
        time=rng.normal(size=60), y=rng.normal(size=60), subject=np.arange(60) % 10, batch=500.0
    )


@pytest.mark.parametrize("solve", [br.fit, br.exact])
@pytest.mark.parametrize(
    ("terms", "identified"), [("time + batch", ["time"]), ("time + arm + C(subject)", ["time"])]
)
def test_coefficients_that_the_rows_do_not_identify_are_marked(trial, terms, identified, solve):
    result = solve(f"y ~ {terms}", trial)
    summary = result.summary()
    assert set(summary.index[summary.identified]) >= {*identified, "sigma"}
    marked = [name for name in summary.index if name.startswith(("batch", "arm"))]
    assert not summary.identified[marked].any()
    assert summary["mean"].isna().equals(~summary.identified)
    assert "do not identify" in str(result)
    assert "identified" not in result.predict()
    with pytest.raises(br.InputError, match="do not identify"):
        result.probability(marked[0], low=0)
    assert br.map_estimate(f"y ~ {terms}", trial).isna().equals(~summary.identified)


def test_contrasts_and_predictions_in_empty_cells_are_marked(trial, tmp_path):
    br.fit("y ~ arm * dose + time", trial, seed=1).save(tmp_path / "fit.nc")
    fit = br.load_fit(tmp_path / "fit.nc")
    by_dose = fit.contrasts("arm", ["P", "Q"], by="dose").droplevel(0)
    assert by_dose.identified.to_dict() == {"high": True, "low": True, "none": False}
    assert fit.contrasts("arm", ["P", "Q"])["mean"].isna().all()
    predicted = fit.predict({"arm": ["P", "P"], "dose": ["low", "none"], "time": [0, 0]})
    assert predicted["mean"].notna().tolist() == predicted.identified.tolist() == [True, False]
    assert "identify" in fit.report(tmp_path / "report.html").read_text()
    pyplot.close(fit.plot_coefficients().figure)


def test_given_priors_and_more_columns_than_rows_are_not_marked(trial):
    assert "identified" not in br.exact("y ~ time + batch", trial, prior=br.priors.Normal(sigma=1)).summary()
    X = np.random.default_rng(0).normal(size=(10, 30))
    assert np.isfinite(br.exact("y ~ X", {"X": X, "y": X[:, 0]}).summary()).all(axis=None)
