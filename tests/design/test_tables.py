"""In-memory tables and columns of every supported type."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from bayesreg.errors import InputError

PLAIN = pd.DataFrame(
    {
        "y": [1.5, 2.5, 0.25, 4.0],
        "n": [3, 1, 2, 5],
        "flag": [True, False, True, True],
        "g": ["b", "a", "b", "c"],
        "day": pd.to_datetime(["2024-01-03", "2024-01-01", "2024-01-11", "2024-03-01"]),
    }
)
MATRIX = [[1, 3, 1, 1, 0, 2], [1, 1, 0, 0, 0, 0], [1, 2, 1, 1, 0, 10], [1, 5, 1, 0, 1, 60]]
CONVERTERS = {
    "nullable": lambda t: t.convert_dtypes(),
    "arrow types": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dates": lambda t: t.astype({"day": "date32[pyarrow]"}),
    "objects": lambda t: t.astype(object),
    "text": lambda t: t.astype(str),
    "narrow": lambda t: t.astype({"y": "float32", "n": "uint8", "g": "category"}),
    "sparse": lambda t: t.astype({"n": "Sparse[int]"}),
    "decimals": lambda t: t.assign(y=t.y.map(Decimal), day=t.day.dt.date),
    "periods": lambda t: t.assign(day=t.day.dt.to_period("D")),
    "zoned": lambda t: t.assign(day=t.day.dt.tz_localize("UTC")),
    "repeated index": lambda t: t.set_axis([7, 7, 0, 0]),
    "date index": lambda t: t.set_index("day"),
    "other case": lambda t: t.rename(columns=lambda name: f" {name.upper()} "),
    "lists": lambda t: t.to_dict("list"),
    "series": dict,
    "records": lambda t: t.to_records(index=False),
    "polars": pl.from_pandas,
    "polars types": lambda t: (
        pl.from_pandas(t).cast({"g": pl.Categorical, "day": pl.Date, "y": pl.Decimal(9, 2)}).lazy()
    ),
    "arrow table": pa.Table.from_pandas,
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_every_container_gives_the_same_design(container, build_design):
    formula, data = "y ~ n + flag + g + day", CONVERTERS[container](PLAIN)
    design = build_design(formula, data)
    assert design.encoder.mean.names == ("Intercept", "n", "flag", "g[T.b]", "g[T.c]", "day")
    assert design.X.dtype == np.float64
    assert_array_equal(design.X, MATRIX)
    assert_array_equal(design.y, PLAIN.y)
    assert_array_equal(build_design(formula, PLAIN).encoder.encode_table(data).X, MATRIX)


@pytest.mark.parametrize("container", ["nullable", "arrow types", "objects", "lists", "polars", "text"])
@pytest.mark.parametrize("column", ["n", "flag", "g", "day"])
def test_missing_value_is_found_in_every_type(container, column, build_design):
    data = PLAIN.convert_dtypes()
    data.loc[2, column] = None
    assert build_design("y ~ .", CONVERTERS[container](data), missing="drop").positions.tolist() == [0, 1, 3]


def test_missing_values_are_named_or_dropped(build_design):
    data = pd.DataFrame(np.arange(1.0, 41).reshape(10, 4), columns=["y", "x", "s", "unused"])
    for row, name in zip([2, 5, 7, 8], data, strict=True):
        data.loc[row, name] = np.nan
    request = {"parameter_formulas": {"sigma": "~ s"}}
    with pytest.raises(
        InputError, match=r"3 of 10 rows: 'y' has 1, first in row 3 .*'x' has 1.*'s' has 1.*drop"
    ):
        build_design("y ~ scale(x)", data, **request)
    design = build_design("y ~ scale(x)", data, missing="drop", **request)
    assert (len(design), design.n_dropped) == (7, 3)
    assert design.X[:, 1].mean() == pytest.approx(0)
    assert design.encoder.encode_table(data, response=True).n_dropped == 3
    with pytest.raises(InputError, match=r"2 of 10 rows: 'x' has 1.*'s' has 1"):
        design.encoder.encode_table(data)


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize(
    ("rhs", "x", "message"),
    [
        ("x", np.inf, "Infinite values: 'x' has 1, first in row 2"),
        ("log(x)", 0, r"log\(x\) is infinite .* row 2"),
        ("scale(log(x))", 0, r"log\(x\) is infinite .* row 2"),
        ("x:I(x + 1)", 1e200, "infinite .* row 2"),
    ],
)
def test_infinities_are_never_dropped(rhs, x, message, missing, build_design):
    with pytest.raises(InputError, match=message):
        build_design(f"y ~ {rhs}", {"y": [1, 2, 3], "x": [1, x, 2]}, missing=missing)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, 2], "x": [None, None]}, "no rows.*'x'"),
        ({"y": [1, 2], "x": [1, 2, 3]}, "'y' has 2, 'x' has 3"),
        ({"y": [1, 2], "x": [1j, 2]}, "complex"),
        ({"y": [1, 2], "x": [[1], [1, 2]]}, "differ in length"),
        ({"y": [[1, 2], [3, 4]], "x": [1, 2]}, "one column"),
        ({"y": ["a", "b"], "x": [1, 2]}, "'y', row 1 .* not a number"),
        ({"y": PLAIN.day, "x": PLAIN.n}, "holds dates"),
        ({"y": PLAIN.y, "x": PLAIN.n[::-1]}, "different indexes"),
        (pd.DataFrame({"y": [1, 2], "x": [[1], [2]]}), "lists"),
        (pd.DataFrame([[1, 2, 3]], columns=["y", "x", "x"]), "several columns"),
        (np.ones((3, 2)), "not ndarray"),
        (None, "not NoneType"),
    ],
)
def test_invalid_table_is_rejected(data, message, build_design):
    with pytest.raises(InputError, match=message):
        build_design("y ~ x", data, missing="drop")


@pytest.mark.parametrize("order", "CF")
def test_matrix_gives_a_coefficient_for_each_column(order, build_design):
    X = np.array(np.arange(12.0).reshape(4, 3) ** 2, order=order)
    design = build_design("y ~ X", {"y": PLAIN.y, "X": X})
    mean = design.encoder.mean
    assert mean.names == ("Intercept", "X[0]", "X[1]", "X[2]")
    assert (mean.columns.terms, mean.columns.sources[2]) == ({"X": (1, 2, 3)}, {"X[1]"})
    assert_array_equal(design.encoder.encode_table(design.frame).X[:, 1:], X)
    assert_array_equal(build_design("y ~ 0 + X[2]", {"y": PLAIN.y, "X": X}).X, X[:, 2:])
    assert_allclose(build_design("y ~ 0 + scale(X)", {"y": PLAIN.y, "X": X}).X.std(axis=0, ddof=1), 1)
    with pytest.raises(InputError, match="matrix of 3 columns"):
        design.encoder.encode_table({"X": X[:, :2]})


def test_design_shares_no_memory_with_the_table(build_design):
    data = {name: np.arange(1.0, 5) for name in "yxzw"} | {"X": np.ones((4, 2))}
    design = build_design("y ~ x + log(z) + X + offset(z)", data, columns={"weights": "w"})
    design_arrays = [
        design.X,
        design.y,
        design.offset,
        design.weights,
        *(c.to_numpy() for _, c in design.frame.items()),
    ]
    assert not any(np.shares_memory(array, source) for array in design_arrays for source in data.values())


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "2", "-0,25"], [1.5, 2, -0.25]),
        (["$1,200", "$950", "($3,000)"], [1200, 950, -3000]),
        (["1.234,5 €", "12 €", "1.000 €"], [1234.5, 12, 1000]),
        (["1,234.5", "1,234,567", "12,34,567"], [1234.5, 1234567, 1234567]),
        (["1\xa0234,567", "1'000", "\u22125"], [1234.567, 1000, -5]),
        (["12%", "7.5 %", "100%"], [0.12, 0.075, 1]),
        ([" 1e-3", "+2.", ".5"], [0.001, 2, 0.5]),
        (["1.234", "2.345", "3.456"], [1.234, 2.345, 3.456]),
        (["\u0661\u0662", "\uff13", "4"], [12, 3, 4]),
        ([1.234, "2,5", 3], [1.234, 2.5, 3]),
        (["1.5", "n/a", "-", "", "2"], [1.5, 2]),
    ],
)
def test_numbers_in_text(cells, numbers, build_design):
    design = build_design("y ~ 0 + price", {"y": np.ones(len(cells)), "price": cells}, missing="drop")
    assert_allclose(design.X[:, 0], numbers)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["950", "1,200", "3,400"], "'price', row 2 .*'1,200' .*`decimal`"),
        (["1.5", "2.5", "about 3"], "'price', row 3 .*'about 3' is not a number"),
        (["1.5", "2.5", "3,5"], "row 3 .*'3,5'"),
        (["1.5", "low", "2.5", "high"], "row 2 .*write C"),
        (["$1", "$2", "€3"], "same unit"),
        (["1.5", "n/a", "2.5"], "Missing values .*'price' has 1, first in row 2"),
        (["12 kg", "13.5 kg", "9 kg"], "'price' has 3 different labels"),
        ([f"c{i}" for i in range(20)], "If it is an ID"),
        ([str(i % 20) for i in range(60)], r"C\(price\) .* I\(price\)"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024' .*`day_first`"),
        (["2024-01-05", "2024-02-30"], "'2024-02-30' is not a date"),
        (["AA", "Aa", "aa", "AA"], "`label_case`"),
    ],
)
def test_ambiguous_text_is_rejected(cells, message, build_design):
    with pytest.raises(InputError, match=message):
        build_design("y ~ price", {"y": np.ones(len(cells)), "price": cells})


def test_options_resolve_ambiguous_text(build_design):
    data = {"y": [1, 2], "x": ["1,200", "3,400"], "d": ["01/02/2024", "01/03/2024"], "g": ["Aa", "aa"]}
    first = build_design("y ~ 0 + x + d + g", data, {"decimal": ",", "day_first": True, "label_case": "keep"})
    assert_array_equal(first.X, [[1.2, 0, 1, 0], [3.4, 29, 0, 1]])
    second = build_design(
        "y ~ 0 + x + d + g", data, {"thousands": ",", "day_first": False, "label_case": "merge"}
    )
    assert_array_equal(second.X, [[1200, 0, 1], [3400, 1, 1]])


def test_spellings_of_a_label_are_one_level(build_design):
    labels = ["North", " north", "NORTH\xa0", "North", "S\xe3o  Paulo", "Sa\u0303o Paulo"]
    design = build_design("y ~ g", {"y": np.ones(6), "g": labels})
    assert design.encoder.variables["g"].levels == ("North", "S\xe3o Paulo")
    assert design.X[:, 1].tolist() == [0, 0, 0, 0, 1, 1]
    assert "'NORTH', 'North', 'north'" in design.encoder.notes[0]


def test_categories_keep_their_order_and_lose_unused_levels(build_design):
    g = pd.Categorical(["low", "high", "low"], ["none", "low", "high"])
    assert build_design("y ~ g", {"y": [1, 2, 3], "g": g}).encoder.mean.names == ("Intercept", "g[T.high]")


def test_digits_as_text(build_design):
    data = {"y": np.ones(4), "cylinders": ["10", "4", "10", "4"], "zip": ["01", "02", "10", "01"]}
    encoder = build_design("y ~ cylinders + zip", data).encoder
    assert encoder.mean.names[1:] == ("cylinders[T.10]", "zip[T.02]", "zip[T.10]")
    assert "I(cylinders)" in encoder.notes[0]
    assert build_design("y ~ 0 + I(cylinders)", data).X[:, 0].tolist() == [10, 4, 10, 4]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-05", "2024-1-25"],
        ["2024/01/05", "2024/01/25"],
        ["05/01/2024", "25/01/2024"],
        ["1/5/24", "1/25/24"],
        ["05.01.2024", "25.01.2024"],
        ["5 Jan 2024", "25-Jan-24"],
        ["January 5, 2024", "Thursday, January 25th, 2024"],
        ["1/5/2024 12:00 AM", "1/25/2024 0:00"],
        ["2024-01-05T00:00:00Z", "2024-01-25T00:00:00+00:00"],
        [datetime.date(2024, 1, 5), datetime.datetime(2024, 1, 25)],
    ],
    ids=lambda cells: str(cells[1]),
)
def test_date_is_days_since_the_first(cells, build_design):
    design = build_design("y ~ day", {"y": [1, 2], "day": cells})
    assert design.X[:, 1].tolist() == [0, 20]
    assert design.encoder.notes == ("'day' is in days since 2024-01-05, so its slope is per day.",)
    assert design.encoder.encode_table({"day": ["2024-01-04 12:00"]}).X[0, 1] == -0.5


@pytest.mark.parametrize("cells", [["2024-01", "2024-04"], ["2024Q1", "2024-Q2"], ["Jan 2024", "April 2024"]])
def test_months_and_quarters_are_their_first_days(cells, build_design):
    assert build_design("y ~ day", {"y": [1, 2], "day": cells}).X[:, 1].tolist() == [0, 91]


def test_dates_in_expressions(build_design):
    data = PLAIN.assign(end=PLAIN.day + pd.to_timedelta([1, 2, 3, 4], "D"))
    design = build_design("y ~ 0 + I(end - day) + I(day >= '2024-01-11')", data)
    assert design.X.T.tolist() == [[1, 2, 3, 4], [0, 0, 1, 1]]
    with pytest.raises(InputError, match="held dates in training"):
        design.encoder.encode_table({"day": [3], "end": [4]})


def test_column_broadcasts_over_a_matrix(build_design):
    X = np.array([[1.0, 3], [3, 5]])
    design = build_design(
        "y ~ 0 + I(X > x) + I(X * x)", {"y": np.ones((2, 1)), "x": [2, 4], "X": csr_array(X)}
    )
    assert design.X.tolist() == [[0, 1, 2, 6], [0, 1, 12, 20]]
    assert design.frame["y"].tolist() == [1, 1]


@pytest.mark.parametrize("terms", ["scale(date)", "poly(date, 2)", "bs(date, df=3)", "date + (1 | date)"])
def test_integer_dates_are_evenly_spaced_across_months(terms, build_design):
    dates = pd.date_range("2024-01-29", periods=6)
    actual, expected = (
        build_design(f"y ~ {terms}", {"y": np.arange(6), "date": column}, columns={"time": "date"})
        for column in (dates.strftime("%Y%m%d").astype(int), dates)
    )
    assert_allclose(actual.X, expected.X)
    assert actual.time.tolist() == list(range(6))


def test_long_ids_with_nulls_stay_distinct(build_design, tmp_path):
    frame = pl.DataFrame({"y": range(5), "id": [None, *[2**60, 2**60 + 1] * 2]})
    frame.write_parquet(tmp_path / "t.parquet")
    for data in frame, frame.cast({"id": pl.Int128}), frame.to_arrow(), tmp_path / "t.parquet":
        assert build_design("y ~ C(id)", data, missing="drop").X[:, 1].tolist() == [0, 1, 0, 1]
