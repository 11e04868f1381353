"""Selection and order of the levels of a factor."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg.design.learning import infer_shared_encoding
from bayesreg.design.request import Request
from bayesreg.design.streaming import blocks
from bayesreg.design.streaming.reduction import stream_design
from bayesreg.errors import InputError
from bayesreg.io.files.sources import read_table
from bayesreg.io.read_options import ReadOptions


@pytest.mark.parametrize("term", ["(1 | g)", "C(g)"])
@pytest.mark.parametrize(
    ("prefix", "marker"),
    [("", marker) for marker in (".", "#NULL!", "-", "None", ".a", "NA")]
    + [("site ", marker) for marker in (".", "#NULL!", "?", "#DIV/0!")],
)
def test_missing_marker_is_not_a_level(prefix, marker, term, write_file, build_design):
    labels = [marker if i % 4 == 3 else f"{prefix}{i // 4}" for i in range(48)]
    frame = pd.DataFrame({"y": np.arange(48.0), "g": labels})
    path, expected = (
        write_file(frame.to_csv(index=False)),
        build_design(f"y ~ {term}", frame[frame.g != marker]),
    )
    for data in path, frame, read_table(path):
        design = build_design(f"y ~ {term}", data, missing="drop")
        assert (design.n_dropped, design.encoder.inputs["g"].levels) == (
            12,
            expected.encoder.inputs["g"].levels,
        )
        assert_array_equal(design.y, expected.y)
    with pytest.raises(InputError, match="'g' has 12, first in row 4"):
        build_design(f"y ~ {term}", path)
    with pytest.raises(InputError, match="Missing values"):
        expected.encoder.encode_table({"g": [marker]})


@pytest.mark.parametrize(
    ("labels", "read"),
    [
        (["+", "-"], {}),
        (["None", "drug"], {}),
        ([".", "1"], {"text_columns": "g"}),
        (["?", "a"], {"missing_values": "x"}),
    ],
)
def test_marker_that_is_a_level_is_kept(labels, read, write_file, build_design, reload_design):
    path = write_file("y,g\n" + "".join(f"1,{label}\n" for label in labels * 2))
    for design in build_design("y ~ 0 + g", path, read), build_design("y ~ 0 + g", read_table(path, **read)):
        assert set(design.encoder.inputs["g"].levels) == set(labels)
        assert_array_equal(reload_design(design).X, design.X)
        for row, label in enumerate(labels):
            assert_array_equal(
                design.encoder.encode_table(write_file(f"g\n{label}\n", "new.csv")).X[0], design.X[row]
            )


def test_other_markers_stay_missing_beside_one_that_is_a_level(write_file, build_design):
    encoder = build_design("y ~ (1 | g)", {"y": [1, 2], "g": ["None", "drug"]}).encoder
    with pytest.raises(InputError, match="Missing values"):
        encoder.encode_table(write_file("g\nNone\nNULL\n"))


def test_integer_with_zero_fraction_is_the_same_group(write_file, build_design):
    paths = [write_file("y,g\n1,1\n2,2\n", "old.csv"), write_file("y,g\n1,1.0\n2,2.0\n", "new.csv")]
    assert build_design("y ~ (1 | g)", paths).groups[0].index.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("labels", [("no", "Yes"), ("No", "yes"), ("alive", "Dead")])
def test_letter_case_does_not_set_the_order(labels, build_design):
    data = {"y": [*labels, labels[1]], "g": [*labels, labels[0]]}
    design = build_design("y ~ g", data, binary=True)
    assert (design.y.tolist(), design.X[:, 1].tolist()) == ([0, 1, 1], [0, 1, 0])


@pytest.mark.parametrize(
    "levels", [["0", "1", "2", "3+"], ["<2", "2", "9", "10+"], ["0", "1", "2-4", "5", "6 or more"]], ids=str
)
def test_binned_counts_are_a_factor_in_numeric_order(levels, write_file, build_design):
    frame = pd.DataFrame({"y": 1.0, "children": levels[::-1] * 5})
    for data in frame, write_file(frame.to_csv(index=False)):
        assert list(build_design("y ~ children", data).encoder.inputs["children"].levels) == levels


def test_detection_limit_among_measurements_is_rejected(build_design):
    with pytest.raises(InputError, match="'<5' is not a number"):
        build_design("y ~ x", {"y": np.ones(20), "x": [*map(str, range(5, 24)), "<5"]})


def test_arrow_dictionary_keeps_its_order(tmp_path, build_design):
    grade = pd.Categorical(["high", "low", "high"], ["low", "high"], ordered=True)
    pd.DataFrame({"y": grade, "g": grade}).to_parquet(path := tmp_path / "grades.parquet")
    for data in pd.read_parquet(path, dtype_backend="pyarrow"), {"y": pa.array(grade), "g": pa.array(grade)}:
        design = build_design("y ~ g", data, binary=True)
        assert (design.y.tolist(), design.X[:, 1].tolist()) == ([1, 0, 1], [1, 0, 1])


@pytest.mark.parametrize("levels", [[4, 8, 10], [0.5, 1.5, 2.0], ["low", "mid", "high"]], ids=str)
def test_categorical_round_trips_through_parquet(levels, tmp_path, build_design, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 4)
    frame = pd.DataFrame(
        {"y": np.arange(8.0), "g": pd.Categorical.from_codes([2, 2, 1, 1, 1, 0, 1, 0], levels)}
    )
    expected = build_design("y ~ g", frame)
    frame.to_parquet(path := tmp_path / "whole.parquet")
    (directory := tmp_path / "parts").mkdir()
    for number, part in enumerate([frame[:4], frame[4:]]):
        part.assign(g=part.g.cat.remove_unused_categories()).to_parquet(directory / f"{number}.parquet")
    for source in path, directory:
        for design in build_design("y ~ g", source), stream_design(Request("y ~ g"), source):
            assert design.encoder.mean.names == expected.encoder.mean.names
            assert_array_equal(design.X, expected.X)


@pytest.fixture(scope="module")
def weighted_table(table):
    """A table whose first levels, first dates and largest `k` occur only in rows of weight 0."""
    weighted = table.assign(t=pd.date_range("2024-01-01", periods=48))
    weighted.loc[:3, ["a", "c", "k", "w"]] = ["absent", "absent", 99, 0]
    weighted.loc[4, "w"] = 0
    return weighted


@pytest.mark.parametrize(
    "rhs", ["a + t", "a * b + scale(x)", "C(k, contr.sum)", "C(k > 50) + x", "(x | c)", "(1 | b:k)"]
)
def test_level_with_only_zero_weights_is_absent(rhs, weighted_table, build_design, reload_design):
    request = {"columns": {"weights": "w"}}
    design = build_design(f"y ~ {rhs}", weighted_table, **request)
    expected = build_design(f"y ~ {rhs}", weighted_table[5:], **request)
    assert (design.encoder.mean, design.encoder.groups) == (expected.encoder.mean, expected.encoder.groups)
    assert (design.positions[0], design.n_dropped) == (4, 0)  # a row of weight 0 stays if it can be predicted
    assert "weight 0" in design.encoder.notes[-1]
    for encoded in (
        design,
        reload_design(design),
        expected.encoder.encode_table(weighted_table, response=True),
    ):
        assert_allclose(encoded.X[1:], expected.X)
        for group, expected_group in zip(encoded.groups, expected.groups, strict=True):
            assert_array_equal(group.index[1:], expected_group.index)


def test_zero_weight_levels_are_absent_in_blocks_and_batches(weighted_table, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 20)
    request = Request("y ~ a + C(k) + t", columns={"weights": "w"})
    weighted_table.to_parquet(tmp_path / "all.parquet")
    weighted_table[5:].to_parquet(tmp_path / "weighted.parquet")
    design, expected = (stream_design(request, tmp_path / f"{name}.parquet") for name in ("all", "weighted"))
    assert (design.encoder.mean.names, design.n_dropped) == (expected.encoder.mean.names, 0)
    factor, expected_factor = design.streamed.r_factor, expected.streamed.r_factor
    assert_allclose(factor.T @ factor, expected_factor.T @ expected_factor, atol=1e-9)
    shared = [
        infer_shared_encoding(request, rows, ReadOptions()) for rows in (weighted_table, weighted_table[5:])
    ]
    assert shared[0] == shared[1]
