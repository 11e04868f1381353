"""A table in blocks gives the encoder and the cross products of the table in memory."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg import limits
from bayesreg.design.learning import make_design
from bayesreg.design.request import Request
from bayesreg.design.streaming import blocks, reduction
from bayesreg.design.streaming.reduction import stream_design
from bayesreg.errors import InputError
from bayesreg.io.files.sources import should_stream

ROW_COUNT = 1200
REQUEST = Request(
    "scale(y) ~ scale(x)*g + C(k) + center(day) + poly(x, 2, raw=True):I(g == 'a') + offset(w)"
    " + bs(w, knots=[1], lower_bound=0, upper_bound=2)",
    columns={"weights": "w"},
    missing="drop",
    weight_kind="frequency",
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 2000)
    monkeypatch.setattr(reduction, "BLOCK_CELLS", 2000)
    monkeypatch.setattr(reduction, "SAMPLE_ROWS", 100)


@pytest.fixture(scope="module")
def frame():
    """Later blocks bring new levels, the reference level and the first date. The first has no whole row."""
    rng = np.random.default_rng(2)
    return pd.DataFrame(
        {
            "y": rng.normal(size=ROW_COUNT),
            "x": np.where(np.arange(ROW_COUNT) < 350, np.nan, rng.normal(3, size=ROW_COUNT)),
            "w": rng.uniform(0, 2, ROW_COUNT),
            "g": np.repeat(["c", "c", "b", "B", "b", "a"], ROW_COUNT // 6),
            "k": np.arange(ROW_COUNT) // 100,
            "day": pd.date_range("2020-01-01", periods=ROW_COUNT)[::-1],
        }
    )


def make_source(kind, frame, directory):
    if kind == "dask":
        return dd.from_pandas(frame, npartitions=10)
    if kind in ("csv", "parquet"):
        getattr(frame, f"to_{kind}")(directory / f"all.{kind}", index=False)
        return directory / f"all.{kind}"
    for i, rows in enumerate([slice(0), slice(500), slice(500, 501), slice(501, None)]):
        frame[rows].to_parquet(directory / f"{i}.parquet")
    return directory


@pytest.mark.parametrize("kind", ["csv", "parquet", "directory", "dask"])
def test_streamed_design_matches_the_in_memory_design(kind, frame, tmp_path):
    expected, design = make_design(REQUEST, frame), stream_design(REQUEST, make_source(kind, frame, tmp_path))
    assert (design.encoder.mean, design.encoder.notes) == (expected.encoder.mean, expected.encoder.notes)
    rows = np.column_stack([np.ones(len(expected)), expected.X, expected.y - expected.offset])
    factor = design.streamed.r_factor
    assert_allclose(factor.T @ factor, rows.T @ (rows * expected.weights[:, None]), atol=1e-7)
    assert (design.streamed.n_rows, design.n_dropped) == (850, 350)
    assert design.streamed.total_weight == pytest.approx(expected.weights.sum())

    assert len(design) == 100
    assert np.diff([350, *design.positions, ROW_COUNT]).max() < 4 * 850 / 100
    assert_allclose(design.X, expected.X[design.positions - 350], atol=1e-10)


def test_order_of_categories_is_kept(frame, tmp_path):
    frame = frame.assign(g=pd.Categorical(frame.g.str.lower(), ["b", "unused", "c", "a"]))
    for kind in "parquet", "dask":
        design = stream_design(Request("y ~ g"), make_source(kind, frame, tmp_path))
        assert design.encoder.mean.names == ("Intercept", "g[T.c]", "g[T.a]")


def test_column_of_labels_may_start_with_digits(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("y,g\n" + "1,7\n" * 1500 + "2,other\n" * 1500)
    assert stream_design(Request("y ~ C(g)"), path).encoder.mean.names == ("Intercept", "C(g)[T.other]")
    with pytest.raises(InputError, match="'other' is not a number"):
        stream_design(Request("y ~ g"), path)


def test_error_names_the_file_and_row(frame, tmp_path):
    path = make_source("csv", frame.assign(w=frame.w.mask(frame.index == 1000)), tmp_path)
    with pytest.raises(InputError, match=r"all\.csv.*'w' has 1, first in row 1001 \(counting from 1\)"):
        stream_design(Request("y ~ w"), path)


def test_footer_may_span_blocks(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("y,x\n" + "1,2\n" * 665 + "Total,\n" * 3)
    design = stream_design(Request("y ~ x"), path, {"skip_footer": 3})
    assert design.streamed.n_rows == 665
    assert_array_equal(design.y, 1)


@pytest.mark.parametrize(
    ("design_request", "message"),
    [
        (Request("y ~ (1 | g)"), "group terms"),
        (Request("y ~ w", {"sigma": "~ w"}), "formula for sigma"),
        (Request("y ~ 1", columns={"se": "w"}), "independent noise"),
        (Request("y ~ poly(w, 2)"), r"poly\(w, 2\) needs all the rows"),
        (Request("y ~ bs(w, df=4)"), "needs all the rows"),
        (Request("y ~ scale(center(w))"), "needs all the rows"),
    ],
)
def test_unstreamable_model_is_rejected(design_request, message, frame):
    with pytest.raises(InputError, match=message):
        stream_design(design_request, dd.from_pandas(frame, npartitions=2))


def test_only_large_files_and_dask_frames_are_streamed(frame, tmp_path, monkeypatch):
    path = make_source("parquet", frame, tmp_path)
    monkeypatch.setattr(limits, "CELLS_LOADED_WHOLE", frame.size)
    sources = [frame, path, tmp_path / "absent.csv", [path, path], dd.from_pandas(frame, npartitions=2)]
    assert [should_stream(source) for source in sources] == [False, False, False, True, True]


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(10, 70, 3), pd.Index(np.arange(20) ** 2)], ids=["range", "stored"]
)
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ ."])
def test_named_index_is_a_column_in_blocks(formula, index, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 6)
    frame = pd.DataFrame({"y": np.arange(20.0)}, index=index.rename("t"))
    frame.to_parquet(path := tmp_path / "indexed.parquet")
    for design in stream_design(Request(formula), path), make_design(Request(formula), path):
        assert design.X[:, 1].tolist() == index.tolist()
    partitioned = dd.from_pandas(frame, npartitions=3)
    for design in stream_design(Request("y ~ t"), partitioned), make_design(Request("y ~ t"), partitioned):
        assert design.X[:, 1].tolist() == index.tolist()
