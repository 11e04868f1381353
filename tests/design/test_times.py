"""Time zones, names of weeks and months, and calendar codes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesreg.design.request import Request
from bayesreg.design.streaming import blocks
from bayesreg.design.streaming.reduction import stream_design
from bayesreg.errors import InputError
from bayesreg.io.files.sources import read_table

STEP = "y ~ I(t >= '2024-03-01') + t"


def build_daily_table(zone, end="2024-03-08"):
    times = pd.date_range("2024-02-22", end, tz=zone)
    return pd.DataFrame({"y": 5.0 * (times.month >= 3), "t": times})


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Los_Angeles", "dateutil/Asia/Kolkata", "+09:30"])
def test_time_without_a_zone_is_in_the_columns_zone(zone, write_file, build_design, reload_design, tmp_path):
    frame = build_daily_table(zone)
    path, expected = write_file(frame.to_csv(index=False)), build_design(STEP, build_daily_table(None)).X
    designs = [build_design(STEP, data) for data in (frame, path, read_table(path), pd.read_csv(path))]
    for design in *designs, reload_design(designs[0]), stream_design(Request(STEP), path):
        assert_array_equal(design.X, expected)
        for new in "2024-03-01", pd.Timestamp("2024-03-01"), frame.t[8].tz_convert("UTC"), str(frame.t[8]):
            assert design.encoder.encode_table({"t": [new]}).X.tolist() == [[1, 1, 8]]


def test_zone_is_kept_by_every_container(build_design, tmp_path, solve_least_squares):
    frame = build_daily_table("Asia/Tokyo")
    frame.to_parquet(path := tmp_path / "times.parquet")
    for data in (
        path,
        pl.from_pandas(frame),
        pd.read_parquet(path, dtype_backend="pyarrow"),
        frame.astype(object),
    ):
        assert solve_least_squares(build_design(STEP, data))[1] == pytest.approx(5)


@pytest.mark.parametrize("start", ["2024-03-30 22:00", "2024-10-26 22:00"])
def test_hours_stay_evenly_spaced_across_dst_transitions(start, build_design, reload_design):
    times = pd.date_range(start, periods=12, freq="30min", tz="Europe/Berlin")
    design = build_design("y ~ t", {"y": np.ones(12), "t": times}, columns={"time": "t"})
    for encoded in design, reload_design(design):
        assert encoded.time.tolist() == list(range(12))
        assert_allclose(encoded.X[:, 1], 22 / 24 + np.arange(12) / 48, rtol=1e-14)
    assert_array_equal(design.encoder.inputs["t"].convert_to_dates(design.X[:, 1]), design.frame.t)


def test_columns_in_different_zones_subtract_as_instants(build_design):
    start = pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo")
    data = {"y": [1, 2], "start": start, "end": (start + pd.Timedelta(hours=12)).tz_convert("Europe/Paris")}
    assert_allclose(build_design("y ~ 0 + I(end - start)", data).X, 0.5)
    data["end"] = data["end"].tz_localize(None)
    with pytest.raises(InputError, match="`time_zone`"):
        build_design("y ~ 0 + I(end - start)", data)
    assert_allclose(build_design("y ~ 0 + I(end - start)", data, {"time_zone": "Europe/Paris"}).X, 0.5)


def test_mixed_offsets_need_the_zone_for_a_time_without_one(
    write_file, build_design, reload_design, monkeypatch
):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 30)
    frame = build_daily_table("Europe/Berlin", end="2024-04-20")
    path = write_file(frame.to_csv(index=False))
    parts = [write_file(part.to_csv(index=False), f"{len(part)}.csv") for part in (frame[:39], frame[39:])]
    for source in path, parts:
        for build in build_design, lambda formula, *data: stream_design(Request(formula), *data):
            with pytest.raises(InputError, match="`time_zone`"):
                build(STEP, source)
            assert_array_equal(
                build(STEP, source, {"time_zone": "Europe/Berlin"}).X, build_design(STEP, frame).X
            )
            design = build("y ~ t", source)
            assert_array_equal(reload_design(design).X, design.encoder.encode_table(path).X)
            with pytest.raises(InputError, match="`time_zone`"):
                design.encoder.encode_table(write_file("t\n2024-05-01\n", "new.csv"))


def test_zoned_rows_for_a_naive_fit_need_the_zone(build_design):
    encoder, zoned = build_design(STEP, build_daily_table(None)).encoder, build_daily_table("Asia/Tokyo")
    with pytest.raises(InputError, match="`time_zone`"):
        encoder.encode_table(zoned)
    assert encoder.encode_table(zoned, read={"time_zone": "Asia/Tokyo"}).X[:, 2].tolist() == list(range(16))


MONTHS = pd.date_range("2020-01-01", "2024-01-01", freq="MS")
WEEKS = pd.date_range("2020-11-02", periods=20, freq="7D")


@pytest.mark.parametrize(
    ("dates", "date_format"),
    [(MONTHS, form) for form in ("%b-%y", "%B-%y", "%YM%m", "%Y-%b")]
    + [(WEEKS, form) for form in ("%G-W%V", "%GW%V")],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_named_months_and_weeks_are_dates(dates, date_format, write_file, build_design):
    frame = pd.DataFrame({"y": 1.0, "t": dates.repeat(3).strftime(date_format)})
    path = write_file(frame.to_csv(index=False))
    for data in frame, path:
        assert_array_equal(build_design("y ~ t", data).X[:, 1], (dates.repeat(3) - dates[0]).days)
        assert set(build_design("y ~ (1 | t)", data).encoder.groups[0].levels) == set(frame.t)
    assert not build_design("y ~ (1 | t)", read_table(path)).encoder.encode_table(path).groups[0].new_levels


def test_month_and_day_is_not_read_as_month_and_year(build_design):
    with pytest.raises(InputError, match=r"'Jan-01' .*`date_format`"):
        build_design(
            "y ~ t", {"y": np.ones(45), "t": pd.date_range("2024-01-01", periods=45).strftime("%b-%d")}
        )


@pytest.mark.parametrize(
    ("dates", "date_format"),
    [
        (MONTHS, "%Y%m"),
        (MONTHS[-13:], "%Y%m"),
        (MONTHS[::3], "%Y%m"),
        (MONTHS, "%y%m"),
        (WEEKS, "%G%V"),
        *((pd.date_range("2023-12-20", "2024-01-01"), form) for form in ("%Y%m%d", "%Y%j")),
        (pd.date_range("2023-12-30", "2024-01-01", freq="h"), "%Y%m%d%H"),
        (pd.date_range("2024-01-01 09:00", "2024-01-01 12:00", freq="15min"), "%H%M"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_calendar_code_as_time_needs_its_format(dates, date_format, write_file, build_design):
    codes, request = dates.strftime(date_format).astype(int), {"columns": {"time": "t"}}
    frame = pd.DataFrame({"y": 0.5, "t": codes[:-1]})
    for data in frame, write_file(frame.to_csv(index=False)):
        with pytest.raises(InputError, match=f"`date_format` to '{date_format}'"):
            build_design("y ~ 1", data, **request)
        design = build_design("y ~ 1", data, {"date_format": date_format}, **request)
        assert design.time.tolist() == list(range(len(frame)))
        assert design.encoder.encode_table({"t": codes[-1:]}).time.tolist() == [len(frame)]


@pytest.mark.parametrize(
    "times", [[20231, 20232, 20233, 20234, 20241], [2023.11, 2023.12, 2024.01], [2023.3, 2023.4, 2024.1]]
)
def test_calendar_code_without_a_format_is_rejected(times, build_design):
    with pytest.raises(InputError, match="write them as dates"):
        build_design("y ~ 1", {"y": np.ones(len(times)), "t": times}, columns={"time": "t"})


@pytest.mark.parametrize(
    "times",
    [np.arange(2001, 2013), np.arange(201990, 202020), 2000 + np.arange(9) / 4, 1.7e9 + 60 * np.arange(9)],
)
def test_plain_numbers_are_not_calendar_codes(times, build_design):
    design = build_design("y ~ 1", {"y": np.ones(len(times)), "t": times}, columns={"time": "t"})
    assert design.time.tolist() == list(range(len(times)))


@pytest.mark.parametrize("date_format", ["%H%M", "%y%m"])
def test_short_numbers_are_not_dates_under_a_format_of_digits(date_format, write_file, build_design):
    frame = pd.DataFrame({"y": 0.5, "age": [11, 12, 10], "t": [1001, 1002, 1003]})
    for data in frame, write_file(frame.to_csv(index=False)):
        inputs = build_design("y ~ age + t", data, {"date_format": date_format}).encoder.inputs
        assert (inputs["age"].kind, inputs["t"].kind) == ("number", "date")
