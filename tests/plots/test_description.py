import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesreg.plots.description import Description, format_cells, format_estimate

MARKUP = "<b>x</b>"


def test_every_part_of_a_description_is_escaped_in_html_and_literal_in_text():
    table = pd.DataFrame({MARKUP: [MARKUP]}, index=[MARKUP])
    description = Description(MARKUP, [MARKUP], {MARKUP: table}, [MARKUP])
    assert MARKUP not in description.to_html()
    assert description.to_html().count("&lt;b&gt;x&lt;/b&gt;") == description.to_text().count(MARKUP) == 7


def test_long_table_is_truncated_but_long_cell_is_not():
    description = Description("", tables={"": pd.DataFrame({"prior": ["long " * 40 + "end"] * 100})})
    for output in (description.to_text(), description.to_html()):
        assert output.count("end") == 60
        assert "40 more rows" in output


def test_estimates_are_rounded_relative_to_sd():
    table = pd.DataFrame({"mean": [2010.123456, 3.21e-9, np.nan], "sd": [0.05, 1e-10, np.inf]})
    assert format_cells(table).to_numpy().tolist() == [
        ["2010.1235", "0.0500"],
        ["3.210e-09", "1.00e-10"],
        ["", "inf"],
    ]


@given(st.floats(-1e6, 1e6), st.floats(1e-3, 1e3), st.integers(-30, 30))
def test_rounding_error_is_below_one_percent_of_sd(value, sd, power):
    value, sd = value * 10.0**power, sd * 10.0**power
    assert float(format_estimate(value, sd)) == pytest.approx(value, abs=sd / 100, rel=0)
