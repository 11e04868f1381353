"""The partition of rows into groups, and each group's factor levels."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.usefixtures("pool")


@pytest.fixture
def list_jobs(batch, tmp_path):
    """Return a function that writes each frame to its own file, and returns the status of a dry run."""

    def list_jobs(*frames, **fields):
        for index, frame in enumerate(frames):
            frame.to_csv(tmp_path / f"week{index}.csv", index=False)
        return br.run_batch(batch | {"data": tmp_path / "week*"} | fields, dry_run=True).status

    return list_jobs


@pytest.mark.parametrize("spellings", [["1.0", "2.0"], ["1.00", "2"]])
def test_whole_numbers_are_one_group_however_a_file_writes_them(list_jobs, sales, spellings):
    files = sales(["1", "2"]), sales(spellings).assign(x=lambda data: data.x + 1)
    assert list_jobs(*files)[["store", "n_rows"]].to_numpy().tolist() == [["1", 60], ["2", 60]]
    assert set(list_jobs(*files, read={"text_columns": ["store"]}).store) == {"1", "2", *spellings}


@pytest.mark.parametrize("spellings", [("007", "7"), ("1.5", "1.50")])
def test_files_that_spell_a_number_differently_are_refused(list_jobs, sales, spellings):
    files = sales(spellings[:1]), sales(spellings[1:]).assign(x=lambda data: data.x + 1)
    with pytest.raises(br.InputError, match=r"week0\.csv and .*week1\.csv.*`text_columns`"):
        list_jobs(*files)
    assert len(list_jobs(*files, read={"text_columns": ["store"]})) == 2


@pytest.mark.parametrize("shared_count", [50, 1])
@pytest.mark.parametrize("fields", [{}, {"by": None}, {"by": None, "stream": True}], ids=str)
def test_overlapping_files_are_refused(list_jobs, sales, shared_count, fields):
    data = sales([1, 2], n=150).sample(frac=1, random_state=0)
    files = data[:100], data[100:200], data[200 - shared_count :].astype({"store": float}).assign(extra=1)
    message = rf"week1\.csv and .*week2\.csv have {shared_count} identical rows.*allow_overlap"
    with pytest.raises(br.InputError, match=message):
        list_jobs(*files, **fields)
    assert len(list_jobs(*files, **fields, allow_overlap=True))


def test_an_overlap_is_found_across_formats_and_in_discrete_data(list_jobs, tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60).repeat(3), "store": list("abc") * 60})
    data = data.assign(x=rng.integers(2, size=180), y=rng.integers(3, size=180))
    with pytest.raises(br.InputError, match="180 identical rows"):
        list_jobs(data.drop(columns="day"), data.drop(columns="day"))
    (tmp_path / "week1.csv").unlink()
    data[90:].to_parquet(tmp_path / "week1.parquet")
    with pytest.raises(br.InputError, match="21 identical rows"):
        list_jobs(data[:111])


@pytest.mark.parametrize("value_count", [2, 10, 100, 1000])
@pytest.mark.parametrize("is_grid", [False, True])
def test_chance_duplicates_are_not_reported_as_overlap(list_jobs, value_count, is_grid):
    rng = np.random.default_rng(0)

    def simulate_week():
        x = np.arange(200) if is_grid else rng.integers(value_count, size=200)
        return pd.DataFrame({"store": "a", "x": x, "y": x * (not is_grid) + rng.integers(3, size=200)})

    assert list_jobs(*(simulate_week() for _ in range(5))).n_rows.tolist() == [1000]


@pytest.fixture
def factor_batch(batch):
    data = batch["data"].assign(g=["p", "q", "r"] * 10 + ["q", "r"] * 15 + ["p", "r"] * 15)
    return batch | {"data": data, "models": {"m": "y ~ x + g"}}


def select_group(result, store):
    return result.summary[result.summary.store == store].set_index("parameter")


@pytest.mark.parametrize(
    ("term", "levels", "new_level"),
    [("g", ["L", "M", "H"], "A"), ("C(g, Sum)", ["2", "10", "30"], "none"), ("C(g)", [1, 2, 3], 0)],
)
def test_a_level_in_another_group_changes_nothing(batch, term, levels, new_level):
    data = batch["data"][:60].assign(g=levels * 20)
    batch |= {"data": data, "models": {"m": f"y ~ x + {term}"}}
    before = select_group(br.run_batch(batch), "b")
    batch["data"] = pd.concat([data, data[:1].assign(g=new_level)])
    assert br.run_batch(batch, dry_run=True).status.reused.tolist() == [False, True]
    pd.testing.assert_frame_equal(select_group(br.run_batch(batch, force=True), "b"), before)


def test_a_group_that_lacks_a_level_gets_the_posterior_of_its_rows_alone(factor_batch):
    result = br.run_batch(factor_batch)
    for store, rows in factor_batch["data"].groupby("store"):
        summary, exact = select_group(result, store), br.exact("y ~ x + g", rows).summary()
        assert ((summary["mean"] - exact["mean"]).abs() < 4 * summary["mcse_mean"]).all()
    assert [text[:18] for text in result.status.message] == ["", "No row has g = 'p'", "No row has g = 'q'"]
    assert result.notes[0].endswith("another reference level: 'b'.")


@pytest.mark.parametrize("fields", [{"missing": "drop"}, {"weights": "w"}], ids=str)
def test_levels_of_dropped_or_zero_weight_rows_are_omitted(factor_batch, fields):
    data = factor_batch["data"][:30].assign(w=lambda data: 1 * (data.g != "p"))
    data["y"] = data.y.where(data.g != "p") if "missing" in fields else data.y
    result = br.run_batch(factor_batch | {"data": data, "models": {"m": br.Model("y ~ x + g", **fields)}})
    assert result.summary.parameter.tolist() == ["Intercept", "x", "g[T.r]", "sigma"]


def test_a_prior_on_a_level_applies_in_the_groups_that_have_it(factor_batch):
    model = br.Model("y ~ x + g", term_priors={"g[T.q]": {"kind": "normal", "mu": 0.5, "sigma": 1e-3}})
    result = br.run_batch(factor_batch | {"models": {"m": model}})
    assert result.ok
    assert result.summary.query("parameter == 'g[T.q]'")["mean"].tolist() == pytest.approx([0.5], abs=1e-3)


def test_a_group_with_one_level_fits(factor_batch):
    factor_batch["data"].loc[60:, "g"] = "r"
    assert list(select_group(br.run_batch(factor_batch), "c").index) == ["Intercept", "x", "sigma"]


def test_a_new_row_with_a_level_that_its_group_lacks_gets_no_prediction(factor_batch):
    result = br.run_batch(factor_batch | {"predict": {"x": [1, 1], "g": ["q", "r"]}})
    np.testing.assert_allclose(result.predictions["mean"], [1, 1, 2, 2, np.nan, 3], atol=0.3)
    assert result.status.status.tolist() == ["ok", "ok", "failed"]
    assert "No prediction where g = 'q'" in result.status.message[2]
