import csv
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

pytestmark = pytest.mark.usefixtures("pool")
ROOT = Path(__file__).parents[2]


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream))


def test_each_group_gets_the_posterior_of_its_own_rows_and_default_priors(batch):
    data = batch["data"]
    data.loc[data.store == "b", "y"] *= 1000
    result = br.run_batch(batch)
    assert result.ok
    for store, rows in data.groupby("store"):
        actual = result.summary[result.summary.store == store].set_index("parameter")
        exact = br.exact("y ~ x", rows).summary()
        assert ((actual["mean"] - exact["mean"]).abs() < 4 * actual["mcse_mean"]).all()
    fit = br.load_fit(result.output / result.status.fit[0])
    assert result.summary["mean"][:3].tolist() == fit.summary()["mean"].tolist()
    assert read_cells(result.output / "summary.csv")[0] == ["model", "store", "parameter", *fit.summary()]
    status_header = read_cells(result.output / "status.csv")[0]
    assert status_header == ["model", "store", "status", "message", "n_rows", "reused", "fit"]


def test_a_result_depends_on_the_seed_and_not_on_the_other_groups(batch, tmp_path):
    def fit_store_b(directory, **changes):
        summary = br.run_batch(batch | changes | {"output": tmp_path / directory}).summary
        return summary[summary.store == "b"]["mean"].tolist()

    data = batch["data"]
    assert fit_store_b("all") == fit_store_b("some", data=pd.concat([data[60:], data[30:60]]))
    assert fit_store_b("all") != fit_store_b("reseeded", sampler={"seed": 2})


def test_predict_rows_match_groups_across_number_formats(batch, sales, tmp_path):
    (tmp_path / "d.csv").write_text(sales(["1", "2.0", "Total"]).to_csv(index=False) + "Source: us,,\n")
    (tmp_path / "new.csv").write_text("store,x\n1.0,1\n2,1\nTotal,1\n")
    files = {"data": tmp_path / "d.csv", "predict": tmp_path / "new.csv", "read": {"skip_footer": 1}}
    result = br.run_batch(batch | files)
    assert result.ok
    assert result.predictions.store.tolist() == ["1", "2.0", "Total"]
    assert result.predictions["mean"].round().tolist() == [1, 2, 3]
    assert len(br.load_fit(result.output / result.status.fit[0]).predict(tmp_path / "new.csv")) == 3


def test_list_column_is_passed_through_to_predictions(batch):
    result = br.run_batch(batch | {"predict": pd.DataFrame({"store": "a", "x": [1], "tags": [["u", "v"]]})})
    assert result.ok
    assert "['u', 'v']" in read_cells(result.output / "predictions.csv")[1]


def test_groups_with_the_same_rows_get_different_draws(batch, sales):
    result = br.run_batch(batch | {"data": pd.concat([sales(["a"]), sales(["b"])])})
    assert result.summary["mean"].is_unique


def test_labels_are_verbatim_and_escaped_in_paths_csv_and_html(batch, sales, tmp_path):
    labels = ["007", "7", "1.10", "-1", "NA", "a/b", "A/B", "../x", "=1+1", "<b>x</b>", "é" * 300]
    sales(labels, n=12).to_csv(tmp_path / "d.csv", index=False)
    result = br.run_batch(batch | {"data": tmp_path / "d.csv", "models": {"../@m": "y ~ x"}})
    assert sorted(result.status.store) == sorted(labels)
    assert {row[1] for row in read_cells(result.output / "status.csv")[1:]} == {*labels, "'=1+1"} - {"=1+1"}
    assert {file.parent for file in tmp_path.rglob("*.nc")} == {result.output / "fits"}
    assert len({name.lower() for name in result.status.fit}) == len(labels)
    page = (result.output / "index.html").read_text(encoding="utf-8")
    assert "<b>x</b>" not in page
    assert "&lt;b&gt;x&lt;/b&gt;" in page


def test_by_accepts_several_columns_and_renames_conflicts(batch):
    data = batch["data"].rename(columns={"store": "model"}).assign(mean=[1, 2] * 45)
    result = br.run_batch(batch | {"data": data, "by": ["model", "mean"], "models": {"all": "y ~ ."}})
    assert list(result.status)[:3] == list(result.summary)[:3] == ["model", "by_model", "by_mean"]
    assert result.status[["by_model", "by_mean"]].to_numpy().tolist() == [[a, b] for a in "abc" for b in "12"]
    assert set(result.summary.parameter) == {"Intercept", "x", "sigma"}


def test_invalid_rows_fail_only_their_group_and_are_listed_first(batch):
    batch["data"].loc[3, "y"] = np.nan
    result = br.run_batch(batch)
    assert not result.ok
    assert result.status.status.tolist() == ["failed", "ok", "ok"]
    assert "Missing values" in result.status.message[0] in repr(result)
    assert set(result.summary.store) == {"b", "c"}
    page = (result.output / "index.html").read_text(encoding="utf-8")
    assert page.index("Missing values") < page.index("Intercept")
    dropped = br.run_batch(batch | {"models": {"m": {"formula": "y ~ x", "missing": "drop"}}}).status
    assert dropped.n_rows.tolist() == [29, 30, 30]
    assert "1 " in dropped.message[0]


def test_a_cell_that_is_not_a_number_fails_only_its_group(batch, tmp_path):
    data = batch["data"].astype({"x": str})
    data.loc[40, "x"] = "about 3"
    data.to_csv(tmp_path / "d.csv", index=False)
    result = br.run_batch(batch | {"data": tmp_path / "d.csv"})
    assert result.status.status.tolist() == ["ok", "failed", "ok"]
    assert "'about 3' is not a number" in result.status.message[1]
    assert result.summary.parameter.tolist() == ["Intercept", "x", "sigma"] * 2


def test_a_run_in_which_every_job_fails_still_writes_its_tables(batch):
    models = {
        "a": {"formula": "y ~ x", "likelihood": "poisson"},
        "b": {"formula": "y ~ x", "likelihood": "gamma"},
    }
    result = br.run_batch(batch | {"models": models, "predict": {"x": [1]}, "compare_exact": True})
    assert set(result.status.status) == {"failed"}
    assert read_cells(result.output / "predictions.csv") == [list(result.predictions)]


def test_marginal_convergence_warns_and_unconverged_draws_are_excluded(batch):
    assert set(br.run_batch(batch | {"sampler": {"draws": 100}}).status.status) == {"warning"}
    result = br.run_batch(batch | {"sampler": {"draws": 6, "tune": 1}})
    assert set(result.status.status) == {"failed"}
    assert result.summary.empty
    assert not br.load_fit(result.output / result.status.fit[0]).diagnostics.trusted


def test_rows_without_a_label_are_refused_or_counted(batch):
    batch["data"].loc[[4, 5], "store"] = None
    with pytest.raises(br.InputError, match="2 of 90 rows have no label in `by`, first row 5"):
        br.run_batch(batch)
    result = br.run_batch(batch | {"models": {"m": br.Model("y ~ x", missing="drop")}}, dry_run=True)
    assert "2 of 90" in result.notes[0]


def test_new_rows_go_to_their_own_group(batch):
    new = pd.DataFrame({"x": [1.0, 2, 3, 4], "store": ["c", "a", "c", "z"], "mean": list("pqrs")})
    result = br.run_batch(batch | {"predict": new})
    actual = result.predictions
    assert list(actual)[:5] == ["model", "store", "x", "new_mean", "mean"]
    assert actual.new_mean.tolist() == ["q", "p", "r"]
    assert actual["mean"].to_numpy() == pytest.approx([2, 3, 9], abs=0.5)
    assert result.status.set_index("store").status.to_dict() == {
        "a": "ok",
        "b": "ok",
        "c": "ok",
        "z": "failed",
    }


def test_new_rows_without_the_by_column_go_to_every_group(batch):
    actual = br.run_batch(batch | {"predict": {"x": [0, 1]}}).predictions
    assert actual["mean"].to_numpy() == pytest.approx([0, 1, 0, 2, 0, 3], abs=0.25)


def test_failed_prediction_preserves_the_summary(batch):
    result = br.run_batch(batch | {"predict": {"store": ["a", "b"], "x": [np.nan, 1]}})
    assert result.status.status.tolist() == ["failed", "ok", "ok"]
    assert set(result.summary.store) == {"a", "b", "c"}
    assert result.predictions.store.tolist() == ["b"]


def test_models_that_share_rows_are_ranked_as_compare_ranks_them(batch, sales):
    data = sales(["a"]).assign(z=lambda d: np.cos(d.index), w=lambda d: np.sin(d.index).where(d.index > 0))
    models = {"noise": "y ~ z", "line": "y ~ x", "fewer": {"formula": "y ~ x + w", "missing": "drop"}}
    result = br.run_batch(batch | {"data": data, "models": models})
    fits = {row.model: br.load_fit(result.output / row.fit) for row in result.status[:2].itertuples()}
    expected = br.compare(fits)
    actual = result.comparison.set_index("model")
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    assert actual.best.tolist() == ["line", "line"]
    assert "'fewer'" in result.notes[0]


def test_files_read_in_blocks_give_the_posterior_of_all_their_rows(batch, sales, tmp_path):
    data = sales(["a"], n=3000)
    data[:1000].to_parquet(tmp_path / "part1.parquet")
    data[1000:].to_parquet(tmp_path / "part2.parquet")
    batch |= {"data": tmp_path / "part*.parquet", "by": None, "stream": True}
    result = br.run_batch(batch)
    actual, exact = result.summary.set_index("parameter"), br.exact("y ~ x", data).summary()
    assert ((actual["mean"] - exact["mean"]).abs() < 4 * actual["mcse_mean"]).all()
    assert br.load_fit(result.output / result.status.fit[0]).design.streamed.n_rows == 3000
    assert br.run_batch(batch).status.reused.all()
    data[1001:].to_parquet(tmp_path / "part2.parquet")
    assert br.run_batch(batch).status.n_rows.tolist() == [2999]


def test_index_page_shows_a_disjoint_hdi(batch):
    bimodal = br.load_model(ROOT / "models" / "mixture.yaml")
    data = batch["data"].assign(x=lambda d: d.x / 1000)
    result = br.run_batch(batch | {"data": data, "by": None, "models": {"m": bimodal}})
    page = (result.output / "index.html").read_text(encoding="utf-8")
    assert re.search(r">-2\.\d+ to -1\.\d+, 1\.\d+ to 2\.\d+<", page)


def test_frames_of_other_libraries_give_the_same_results(batch):
    import dask.dataframe as dd
    import polars as pl

    first = br.run_batch(batch).summary
    for data in (
        pl.from_pandas(batch["data"]),
        dd.from_pandas(batch["data"], 2),
        batch["data"].set_index("store"),
    ):
        pd.testing.assert_frame_equal(br.run_batch(batch | {"data": data}, force=True).summary, first)


@pytest.fixture
def run_example(tmp_path):
    for directory in ("configs", "models"):
        shutil.copytree(ROOT / directory, tmp_path / directory, ignore=shutil.ignore_patterns("runs"))
    return lambda name: br.run_batch(tmp_path / "configs" / f"{name}.yaml")


def test_the_forecast_example(run_example):
    result = run_example("forecast")
    assert set(result.status.status) == {"ok"}
    assert len(result.predictions) == 2 * 6 * 4
    assert result.summary.query("parameter == 'price'")["mean"].between(-70, -20).all()
    assert len(result.comparison) == 12


def test_the_prior_sweep_example(run_example):
    result = run_example("prior_sweep")
    assert set(result.status.status) == {"ok"}
    assert set(result.exact.model) == set(result.status.model)
    slopes = result.summary.query("parameter == 'x'").set_index("model")["mean"]
    assert slopes["sceptical"] < 1 < slopes["flat"]


def test_groups_share_one_date_origin(batch, sales):
    data = sales(("early", "late")).assign(x=pd.date_range("2024-01-01", periods=60))
    data["y"] = 5 + 2 * np.arange(60) + 0.01 * (-1) ** np.arange(60)
    result = br.run_batch(batch | {"data": data})
    intercepts = result.summary.query("parameter == 'Intercept'")
    assert (abs(intercepts["mean"] - 5) < intercepts["sd"]).all()
    assert result.status.message.str.contains("since 2024-01-01").all()


def test_notes_report_similar_labels_and_stateful_transforms(batch, sales):
    batch |= {
        "data": sales(("north", "North")),
        "models": {"m": "y ~ scale(x)", "raw": "y ~ poly(x, 2, raw=True)"},
    }
    labels, transform = br.run_batch(batch, dry_run=True).notes
    assert "separate groups: 'North', 'north'" in labels
    assert "In 'm', each group learns 'scale(x)'" in transform


def test_a_bad_cell_does_not_change_how_another_group_reads_its_column(batch, sales):
    data = sales(n=10)
    numbers = [*map(str, data.x[:10]), *["01", "02"] * 5, *["tbd", "n.d."] * 5]
    result = br.run_batch(batch | {"data": data.assign(x=numbers)})
    assert result.status.status.tolist() == ["ok", "ok", "failed"]
    assert set(result.summary.parameter) == {"Intercept", "x", "sigma"}
    dates = [*(f"2024-01-{day:02}" for day in range(1, 30)), "soon"]
    status = br.run_batch(batch | {"data": data.assign(x=dates)}).status
    assert status.message.str.contains("since 2024-01-01").tolist() == [True, True, False]


def test_groups_may_be_in_the_index(batch):
    result = br.run_batch(batch | {"data": batch["data"].set_index("store")})
    assert result.status.store.tolist() == ["a", "b", "c"]
    assert result.ok


def test_passthrough_columns_are_verbatim(batch, tmp_path):
    (tmp_path / "new.csv").write_text("store,x,id,actual\na,1,1.10,2.5\na,2,NA,3\nb,3,007,\n")
    predictions = br.run_batch(batch | {"predict": tmp_path / "new.csv"}).predictions
    assert predictions.id.tolist() == ["1.10", "NA", "007"]
    assert predictions.actual.sum() == 5.5


def test_unidentified_rows_are_marked_in_every_table(batch, pool):
    batch["data"]["promotion"] = (batch["data"].store == "a") * (np.arange(90) % 2)
    batch |= {"models": {"line": "y ~ x + promotion"}, "predict": pd.DataFrame({"x": [0], "promotion": [1]})}
    result = br.run_batch(batch)
    assert result.status.status.tolist() == ["ok", "warning", "warning"]
    assert result.predictions.identified.tolist() == [True, False, False]
    assert result.summary.identified.equals(result.summary["mean"].notna())


def test_predict_rows_use_the_decimal_mark_inferred_from_the_data(batch, pool, tmp_path):
    batch["data"].to_csv(tmp_path / "data.csv", sep=";", decimal=",", index=False)
    (tmp_path / "new.csv").write_text("x\n1.200\n")
    result = br.run_batch(batch | {"data": tmp_path / "data.csv", "predict": tmp_path / "new.csv"})
    assert result.predictions["mean"].tolist() == pytest.approx([1200, 2400, 3600], rel=0.15)


def test_verification_reuses_saved_fits_and_has_its_own_table(batch, pool):
    assert br.run_batch(batch).verification is None
    result = br.run_batch(batch | {"verify": True})
    assert all(task.saved for task in pool.tasks[3:])
    assert result.verification[["store", "result"]].to_numpy().tolist() == [[store, "ok"] for store in "abc"]
    assert read_cells(result.output / "verification.csv")[0] == list(result.verification)
    assert "<h2>Verification</h2>" in (result.output / "index.html").read_text()
