"""Operator precedence, narrow floats, cyclic splines and foreign syntax in expressions."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg.design.request import Request
from bayesreg.design.streaming.reduction import stream_design
from bayesreg.errors import InputError


@pytest.mark.parametrize(
    ("condition", "bracketed"),
    [
        ("w == 1 & k == 2", "(w == 1) & (k == 2)"),
        ("(w == 1) & k == 2", "(w == 1) & (k == 2)"),
        ("w == 1 | (k > 2)", "(w == 1) | (k > 2)"),
        ("a == 'p' & x > 0 | z < 2", "(a == 'p') & (x > 0) | (z < 2)"),
        ("a in ['p', 'q'] & x > 0", "(a in ['p', 'q']) & (x > 0)"),
        ("~w == 2", "~(w == 2)"),
    ],
)
def test_condition_without_brackets_is_rejected_with_them(condition, bracketed, table, build_design):
    for formula in "y ~ I({})", "I({}) ~ y", "y ~ (0 + where({}, 1, 2) | c)":
        with pytest.raises(InputError, match=re.escape(f"Write {bracketed}.")):
            build_design(formula.format(condition), table)
    assert_array_equal(build_design(f"y ~ 0 + I({bracketed})", table).X[:, 0], table.eval(bracketed))


def test_logical_operand_in_brackets_is_compared(table, build_design):
    design = build_design("y ~ 0 + I(((x > 0) & (z > 2)) == 0)", table)
    assert_array_equal(design.X[:, 0], ~((table.x > 0) & (table.z > 2)))


@pytest.mark.parametrize("date", ["2024-10-15", "2024-03-01", "15/10/2024"])
def test_unquoted_date_is_rejected(date, build_design):
    with pytest.raises(InputError, match="in quotes"):
        build_design(f"y ~ I(t >= {date})", {"y": [1, 2], "t": ["2024-01-05", "2024-12-01"]})


DOSES = np.array([0.1, 0.2, 0.3, 0.7, 1 / 3] * 2)
NARROW_TABLES = {
    "numpy": lambda frame: frame,
    "nullable": lambda frame: frame.astype({"dose": "Float32"}),
    "arrow": lambda frame: frame.astype({"dose": "float32[pyarrow]"}),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("convert", NARROW_TABLES.values(), ids=NARROW_TABLES)
@pytest.mark.parametrize(
    "code",
    [
        *("dose > 0.1", "dose == 0.3", "0.7 <= dose", "dose > 1 / 3", "dose * 10 > 1", "np.floor(dose * 10)"),
        "dose >= 0.10000000149011612",
    ],
)
def test_float32_comparison_matches_numpy(code, convert, build_design, reload_design):
    doses = DOSES.astype("float32")
    data, expected = convert(pd.DataFrame({"y": DOSES, "dose": doses})), eval(code, {"dose": doses, "np": np})
    design = build_design(f"y ~ 0 + I({code})", data)
    for encoded in design, reload_design(design), design.encoder.encode_table(data):
        assert_array_equal(encoded.X[:, 0], expected)
    assert_array_equal(design.encoder.encode_table({"dose": DOSES[:4]}).X[:, 0], expected[:4])


@pytest.mark.parametrize("float_type", ["float32", "float16"])
def test_narrow_floats_give_the_true_effect(float_type, build_design, solve_least_squares, tmp_path):
    data = pd.DataFrame({"y": 5.0 * (DOSES > 0.1), "dose": DOSES.astype(float_type)})
    assert solve_least_squares(build_design("y ~ I(dose > 0.1)", data))[1] == pytest.approx(5)
    data.to_parquet(path := tmp_path / "doses.parquet")
    assert solve_least_squares(stream_design(Request("y ~ I(dose > 0.1)"), path))[1] == pytest.approx(5)


def test_float32_rows_match_a_float64_fit(build_design):
    encoder = build_design("y ~ 0 + I(dose in [0.1, 0.3]) + (1 | dose)", {"y": DOSES, "dose": DOSES}).encoder
    encoded = encoder.encode_table({"dose": DOSES[:3].astype("float32")})
    assert (encoded.X[:, 0].tolist(), encoded.groups[0].new_levels) == ([1, 0, 1], ())


def test_stated_missing_value_is_found_in_float32(build_design):
    data = {"y": [1, 2, 3], "x": np.array([1.5, -99.9, 2.5], "float32")}
    assert build_design("y ~ x", data, {"missing_values": [-99.9]}, missing="drop").n_dropped == 1


@pytest.mark.parametrize(
    ("values", "period"), [(np.arange(1, 13), 12), (np.arange(24), 24), (np.arange(0, 360, 22.5), 360)]
)
def test_cyclic_spline_of_discrete_values_needs_a_period(values, period, build_design):
    data = {"y": np.cos(2 * np.pi * values / period), "x": values}
    for arguments in "df=6", f"df=6, lower_bound={values[0]}":
        with pytest.raises(InputError, match=f"period={period} "):
            build_design(f"y ~ cc(x, {arguments})", data)
    design = build_design(f"y ~ cc(x, df=6, period={period})", data)
    assert_allclose(design.encoder.encode_table({"x": values + period}).X, design.X, atol=1e-12)
    assert_allclose(design.X @ np.linalg.lstsq(design.X, design.y)[0], data["y"], atol=0.02)
    bounded = build_design(
        f"y ~ cc(x, df=6, lower_bound={values[0]}, upper_bound={values[0] + period})", data
    )
    assert_allclose(bounded.X, design.X, atol=1e-9)


def test_period_wraps_several_cycles(build_design):
    design = build_design("y ~ cc(day, df=4, period=7)", {"y": np.ones(28), "day": np.arange(28)})
    assert_allclose(design.X[:7], design.X[21:], atol=1e-12)
    assert np.linalg.matrix_rank(design.X) == 4


@pytest.mark.parametrize(
    ("formula", "hint"),
    [
        ("y ~ factor(k)", "C(k)"),
        ("y ~ (1 | as.factor(k))", "C(k)"),
        ("y ~ ns(x, 3)", "cr(x, df=3"),
        ("y ~ te(x, z)", "s(x, z)"),
        ("y ~ relevel(a, ref='q')", "contr.treatment"),
        ("y ~ ifelse(x > 0, x, 0)", "where(x > 0, x, 0)"),
        ("cbind(w, k - w) ~ x", "`w ~ ...` with likelihood={'kind': 'binomial', 'trials': 'n'}"),
        ("p(w, k) ~ x", "'binomial'"),
        ("w | trials(k) ~ x", "'binomial'"),
        ("y ~ I(x > 0 && z > 0)", "(x > 0) & (z > 0)"),
        ("y ~ bs(x, knots=c(0, 1))", "[1, 2]"),
        ("b ~ x", "likelihood='bernoulli'"),
    ],
)
def test_foreign_syntax_error_suggests_the_equivalent(formula, hint, table, build_design):
    with pytest.raises(InputError, match=re.escape(hint)) as caught:
        build_design(formula, table)
    assert "other code" not in str(caught.value)


def test_factor_named_none_does_not_affect_other_expressions(build_design):
    data = {"y": [1, 2, 3, 4], "x": [-1, 1, 2, -2], "None": pd.Categorical([0, 1, 0, 1])}
    assert build_design("y ~ `None` + I(2 * x > 0)", data).X[:, 2].tolist() == [0, 1, 1, 0]
