"""Ordinary inputs that regression packages get wrong, from the public names to the posterior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayesreg as br


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=12), rng.uniform(1, 2, 12)
    return pd.DataFrame({"x": x, "z": z, "g": ["1", "2", "3"] * 4, "y": 2 * x + rng.normal(0, 0.3, 12)})


@pytest.fixture(scope="module")
def fit(data):
    return br.fit("y ~ scale(x) + poly(z, 2) + g", data, seed=1)


@pytest.fixture
def write_model_file(tmp_path):
    def write_text(text):
        (tmp_path / "model.yaml").write_text(text)
        return tmp_path / "model.yaml"

    return write_text


def test_prior_for_a_name_in_another_case_lists_the_names(data, write_model_file):
    from_file = br.load_model(write_model_file("formula: y ~ x\nterm_priors: {X: normal}"))
    for model in from_file, br.Model("y ~ x", term_priors={"X": "normal"}):
        with pytest.raises(ValueError, match=r"'X'.*exist: 'x'"):
            br.fit(model, data)


def test_only_rows_that_lack_a_used_value_are_dropped(data):
    incomplete = data.assign(unused=1.0)
    for row, name in (2, "y"), (5, "x"), (7, "z"), (8, "unused"):
        incomplete.loc[row, name] = np.nan
    model = br.Model("y ~ x", likelihood={"kind": "normal", "sigma": "~ z"})
    with pytest.raises(ValueError, match=r"3 of 12 rows: 'y' has 1.*'x' has 1.*'z' has 1"):
        br.fit(model, incomplete)
    kept = br.prior_table(model, data.drop(index=[2, 5, 7]))
    assert_frame_equal(br.prior_table(model, incomplete, missing="drop"), kept)
    dropped = br.fit("y ~ x + z", incomplete, missing="drop", seed=1)
    assert_frame_equal(dropped.summary(), br.fit("y ~ x + z", data.drop(index=[2, 5, 7]), seed=1).summary())
    assert any("3" in note and "missing" in note for note in dropped.notes)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ big", "Infinite values: 'big'"),
        ("y ~ log(count)", r"log\(count\) is infinite"),
        ("y ~ x**2", r"I\(x\*\*2\)"),
        ("y ~ x + x^2", r"I\(x\*\*2\)"),
        ("y ~ 1/x", r"I\(1 / x\)"),
        ("y ~ id", "'id' has 12 different labels"),
        ("y ~ price", "'price', row 2.*'ask'"),
        ("y ~ clock", "'clock' has 12 different labels"),
    ],
)
def test_misleading_input_is_rejected(data, formula, message):
    columns = {
        "big": [np.inf, *range(11)],
        "count": range(12),
        "id": [f"u{k}" for k in range(12)],
        "price": ["$1,200", "ask", *(f"${k}" for k in range(10))],
        "clock": [f"{k}:30" for k in range(12)],
    }
    with pytest.raises(ValueError, match=message):
        br.fit(formula, data.assign(**columns), missing="drop")


def test_rows_prediction_does_not_depend_on_the_others_or_on_saving(fit, data, tmp_path):
    before, whole = fit.summary(), fit.predict_draws(data, kind="mean").to_numpy()
    fit.save(tmp_path / "fit.nc")
    for result in fit, br.load_fit(tmp_path / "fit.nc"):
        for rows in [], [3], [0, 3, 6, 9], list(range(11, -1, -1)), [k % 12 for k in range(30)]:
            new = data.iloc[rows][["g", "z", "x"]].astype({"g": int})
            assert_allclose(result.predict_draws(new, kind="mean"), whole[..., rows], atol=1e-12)
            assert result.predict(new).index.equals(new.index)
    assert_frame_equal(fit.summary(), before)


def test_row_may_be_a_series_or_a_dict(fit, data):
    for new in data.iloc[3], data.iloc[3].to_dict(), [data.iloc[3].to_dict()]:
        assert_allclose(fit.predict(new)["mean"], fit.predict(data)["mean"][3])


@pytest.mark.parametrize("format_price", [lambda v: f"{v:.1f}".replace(".", ","), lambda v: f"${v:,.2f}"])
def test_formatted_prices_give_the_same_posterior(data, format_price, tmp_path):
    clean = data.assign(x=(1200 + 400 * data.x).round(1))
    clean.assign(x=["n/a", *map(format_price, clean.x[1:])]).to_csv(tmp_path / "prices.csv", index=False)
    actual = br.fit("y ~ x", tmp_path / "prices.csv", missing="drop", seed=1)
    assert_frame_equal(actual.summary(), br.fit("y ~ x", clean[1:], seed=1).summary())


def test_date_has_a_slope_per_day_from_a_stated_origin(data):
    dated = data.assign(x=pd.date_range("2024-01-11", periods=12))
    actual = br.fit("y ~ x", dated, read={"date_origin": "2024-01-01"}, seed=1)
    assert_frame_equal(actual.summary(), br.fit("y ~ x", data.assign(x=range(10, 22)), seed=1).summary())
    assert "per day" in str(actual)
    assert_allclose(actual.predict({"x": [45302]})["mean"], actual.predict(dated)["mean"][0])


def test_model_file_follows_yaml_1_2_and_reports_line_numbers(data, write_model_file):
    text = "formula: y ~ 0 + g\nprior:\nterm_priors:\n  g[no]: {kind: normal, mu: 7, sigma: 1e-3}\n"
    actual = br.fit(br.load_model(write_model_file(text)), data.assign(g=["no", "yes"] * 6), seed=1)
    assert_allclose(actual.summary().loc["g[no]", ["mean", "sd"]].astype(float), [7, 1e-3], rtol=0.1)
    with pytest.raises(ValueError, match=r"model\.yaml, line 5.*repeated"):
        br.load_model(write_model_file(text + "formula: y ~ x"))
    with pytest.raises(ValueError, match=r"model\.yaml, line 5.*Did you mean 'likelihood'"):
        br.load_model(write_model_file(text + "liklihood: normal"))


def test_formula_in_a_file_cannot_execute_code(data, write_model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="cannot run other code"):
        br.fit(br.load_model(write_model_file("formula: y ~ x + open('made', 'w')")), data)
    assert not (tmp_path / "made").exists()


def test_correlated_group_term_has_a_limit():
    table = {"y": np.arange(400.0), "a": np.arange(400) % 200, "g": np.arange(400) % 7}
    with pytest.raises(ValueError, match=r"200 correlated effects.*\|\|"):
        br.fit("y ~ (C(a) | g)", table)


def test_id_is_rejected_as_a_factor_and_encoded_as_a_group():
    table = {"y": np.arange(60_000.0) % 7, "id": np.arange(60_000) // 3}
    with pytest.raises(ValueError, match="'id' has 20,000 levels"):
        br.fit("y ~ C(id)", table)
    assert "sd(Intercept | id)" in br.prior_table("y ~ (1 | id)", table).to_string()
