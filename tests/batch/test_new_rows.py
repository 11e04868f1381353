import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import bayesreg as br
from bayesreg.cli.commands import app

pytestmark = pytest.mark.usefixtures("pool")


def test_predictions_are_on_the_scale_of_the_data(batch, sales):
    data = sales(["a"]).assign(y=lambda data: 180 + data.y)
    responses = {
        "plain": "y",
        "log": "log(y)",
        "root": "sqrt(y)",
        "scaled": "I(y / 100)",
        "square": "I(y**2)",
    }
    models = {name: f"{response} ~ x" for name, response in responses.items()}
    result = br.run_batch(batch | {"data": data, "models": models, "predict": {"x": [1]}, "loo": False})
    np.testing.assert_allclose(
        result.predictions[["pred_low", "pred_high"]][:4], [[180.4, 181.6]] * 4, atol=0.3
    )
    assert "no inverse" in result.status.message[4]


@pytest.mark.parametrize(
    "new",
    [
        {"store_id": [1, 2, 3], "x": 1},
        {"store_id": [2.0, 3.0, 4.0], "x": 1},
        pd.DataFrame({"store_id": [3], "x": 1}).set_index("store_id"),
    ],
)
def test_the_by_column_under_another_name_is_refused(batch, sales, new):
    with pytest.raises(br.InputError, match="lack the `by` column 'store', but their column 'store_id'"):
        br.run_batch(batch | {"data": sales([1, 2, 3]), "predict": new}, dry_run=True)


def test_predictors_and_row_numbers_are_not_detected_as_the_by_column(batch, sales):
    new = {"x": [1, 2] * 5, "row": range(10)}
    assert len(br.run_batch(batch | {"data": sales([1, 2, 3]), "predict": new}, dry_run=True).status) == 3


def test_a_group_with_no_rows_to_predict_is_named(batch):
    result = br.run_batch(batch | {"predict": {"store": ["a", "c"], "x": [1, 1]}})
    assert result.notes == ("`predict` has no rows for these groups: 'b'.",)
    assert result.status.message.tolist() == ["", "`predict` has no rows for this group.", ""]


@pytest.fixture
def region_batch(batch, tmp_path):
    regions = ["Zürich", "Genève", "Bern", "Uri", "Zug", "Jura"] * 10
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    data = pd.DataFrame({"region": regions, "x": x, "y": np.arange(60) % 6 + x + 0.2 * noise})
    data.to_csv(tmp_path / "data.csv", index=False, encoding="cp1252")
    files = {"data": tmp_path / "data.csv", "predict": tmp_path / "new.csv", "read": {"encoding": "cp1252"}}
    return batch | files | {"by": None, "models": {"m": "y ~ x + (1 | region)"}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_the_rows_to_predict_may_be_utf_8_or_in_the_encoding_of_the_data(region_batch, encoding):
    region_batch["predict"].write_text("region,x\nZürich,1\nGenève,1\n", encoding)
    result = br.run_batch(region_batch)
    assert result.predictions.region.tolist() == ["Zürich", "Genève"]
    assert result.predictions["mean"].tolist() == pytest.approx([1, 2], abs=0.2)


def test_the_rows_to_predict_take_their_own_reading_options(region_batch):
    region_batch["predict"].write_text("region;x\nZürich;1,500\n", "utf-16")
    with pytest.raises(br.InputError, match="predict_read"):
        br.run_batch(region_batch)
    result = br.run_batch(region_batch | {"predict_read": {"encoding": "utf-16", "decimal": ","}})
    assert result.predictions["mean"].tolist() == pytest.approx([1.5], abs=0.2)


def test_unseen_groups_are_named(region_batch):
    region_batch["predict"].write_text("region,x\nBern,1\nBasel,1\n")
    result = br.run_batch(region_batch)
    assert result.status.status[0] == "warning"
    assert "No fitted row has region = 'Basel'" in result.status.message[0]
    arguments = ["predict", str(result.output / result.status.fit[0]), str(region_batch["predict"])]
    assert "region = 'Basel'" in CliRunner().invoke(app, arguments).stderr
