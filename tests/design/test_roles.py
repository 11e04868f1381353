import numpy as np
import pandas as pd
import pytest

from bayesreg.design.encoder import Encoder
from bayesreg.errors import InputError
from bayesreg.likelihoods import Binomial
from bayesreg.resolve import check_support


@pytest.mark.parametrize(
    ("role", "values", "message"),
    [
        ("weights", [1, -1], "zero or more, but row 2"),
        ("weights", [0, 0], "positive"),
        ("weights", [1, np.inf], "Infinite"),
        ("se", [1, 0], "above zero, but row 2"),
        ("time", [1, 1], "repeated.*row 2.*`series`"),
        ("time", ["a", "b"], "not a number"),
    ],
)
def test_role_is_checked(role, values, message, build_design):
    with pytest.raises(InputError, match=message):
        build_design("y ~ 1", {"y": [1, 2], "v": values}, columns={role: "v"})


def test_trials_are_checked_by_the_likelihood(build_design):
    design = build_design("y ~ 1", {"y": [1, 2], "v": [3, 2.5]}, columns={"trials": "v"})
    with pytest.raises(InputError, match=r"'v' must be a whole number.*row 2"):
        check_support(Binomial(trials="v"), design)


def test_new_rows_need_no_role_columns(table, build_design):
    roles = {"weights": "w", "trials": "k", "se": "z", "time": "t"}
    encoder = build_design("y ~ x", table.assign(t=range(48)), columns=roles).encoder
    without_roles = encoder.encode_table({"x": [1]})
    assert (without_roles.weights, without_roles.se, without_roles.time) == (None, None, None)
    assert not without_roles.columns
    with_roles = encoder.encode_table({"x": [1], "k": [7], "z": [2], "t": [50]})
    assert (with_roles.columns["trials"][0], with_roles.se[0], with_roles.time[0]) == (7, 2, 50)


STEPS = np.array([5, 0, 1, 2, 9, 3, 30, 31, 200])


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (np.arange(1990, 2400), "1"),
        (np.arange(300) * 0.1, "0.1"),
        (np.round(2000 + np.arange(300) / 12, 3), "0.0833"),
        *(
            (pd.date_range("2001-01-01", periods=201, freq=freq), unit)
            for freq, unit in {
                "15min": "15 minutes",
                "h": "1 hour",
                "D": "1 day",
                "W": "7 days",
                "28D": "28 days",
                "30D": "30 days",
                "MS": "1 month",
                "ME": "1 month",
                "BME": "1 month",
                "QE": "3 months",
                "YS": "12 months",
            }.items()
        ),
        (pd.date_range("2001-03-22", periods=201, tz="Europe/London"), "1 day"),
        (pd.period_range("2001", periods=201, freq="Q"), "3 months"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_times_are_converted_to_integer_steps(times, unit, build_design):
    design = build_design("y ~ 1", {"y": STEPS[:-1], "t": times[STEPS[:-1]]}, columns={"time": "t"})
    assert design.time.tolist() == STEPS[:-1].tolist()
    assert f"One time step is {unit}" in design.encoder.notes[0]
    assert Encoder.from_json(design.encoder.to_json()).encode_table({"t": times[[60]]}).time.tolist() == [60]


def test_step_may_be_shorter_than_every_gap(build_design):
    assert build_design("y ~ 1", {"y": [1, 2, 3], "t": [0, 2, 5]}, columns={"time": "t"}).time.tolist() == [
        0,
        2,
        5,
    ]


@pytest.mark.parametrize(
    "times",
    [
        [0, 1, 2, 3.3, 4],
        [0, 10, 20, 31, 40],
        pd.Timestamp("2024-01-01") + pd.to_timedelta([0, 7, 14, 22, 28], "D"),
    ],
)
def test_time_off_the_grid_is_rejected(times, build_design):
    with pytest.raises(InputError, match=r"whole steps .* row 4"):
        build_design("y ~ 1", {"y": np.ones(5), "t": times}, columns={"time": "t"})


def test_series_may_share_times(build_design):
    data = {"y": np.ones(4), "t": [1, 2, 2, 1], "s": ["b", "b", "a", "a"]}
    design = build_design("y ~ 1", data, columns={"time": "t", "series": "s"})
    assert (design.time.tolist(), design.series.tolist()) == ([0, 1, 1, 0], [1, 1, 0, 0])
    assert design.encoder.encode_table({"t": 3, "s": ["c", "b"]}).series.tolist() == [2, 1]
    with pytest.raises(InputError, match="also need the series 's'"):
        design.encoder.encode_table({"t": [3]})
