"""`month`, `weekday` and `fourier`, against pandas' calendar and NumPy's trigonometry."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from bayesreg.design.learning import make_design
from bayesreg.design.request import Request
from bayesreg.formula.seasons import Fourier


def build_design(terms, frame, **options):
    return make_design(Request(formula=f"y ~ {terms}"), frame.assign(y=np.cos(range(len(frame)))), **options)


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_calendar_fields_follow_the_wall_clock(zone):
    seconds = np.random.default_rng(0).integers(-(10**9), 2 * 10**9, 500)  # also before 1970
    times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    frame = pd.DataFrame({"day": times})
    design = build_design("I(month(day)) + I(weekday(day))", frame)
    np.testing.assert_array_equal(design.X[:, 1:], np.c_[times.month, times.day_of_week + 1])
    if zone:
        converted = design.encoder.encode_table({"day": times.tz_convert("Pacific/Auckland")})
        np.testing.assert_array_equal(converted.X, design.X)


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%d %b %Y", "%Y%m%d"])
def test_a_calendar_field_alone_is_a_factor_in_any_spelling(date_format):
    days = pd.date_range("2023-03-01", periods=400)
    texts = days.strftime(date_format)
    frame = pd.DataFrame({"day": texts.astype(int) if texts[0].isdigit() else texts})
    design = build_design("month(day) + weekday(day)", frame)
    assert design.encoder.mean.names[1:3] == ("month(day)[T.2]", "month(day)[T.3]")
    dummies = [pd.get_dummies(field, drop_first=True) for field in (days.month, days.day_of_week)]
    np.testing.assert_array_equal(design.X[:, 1:], np.hstack(dummies))


def test_seasons_survive_streaming_and_saving(tmp_path):
    days = pd.date_range("2023-01-01", periods=400)
    frame = pd.DataFrame({"day": days, "y": days.month + np.random.default_rng(0).normal(size=400)})
    frame.to_csv(path := tmp_path / "days.csv", index=False)
    whole, streamed = (br.exact("y ~ month(day)", path, stream=stream) for stream in (False, True))
    pd.testing.assert_series_equal(whole.mean, streamed.mean)
    encoder, new = build_design("weekday(day) + fourier(day)", frame).encoder, {"day": ["2030-06-15"]}
    loaded = type(encoder).from_json(json.loads(json.dumps(encoder.to_json())))
    np.testing.assert_array_equal(loaded.encode_table(new).X, encoder.encode_table(new).X)


def test_fourier_matches_trigonometry_in_any_units():
    x = np.random.default_rng(0).uniform(-50, 50, 40)
    expected = np.column_stack([f(2 * np.pi * j * x / 7) for j in (1, 2) for f in (np.sin, np.cos)])
    for unit in (1, 1e-9, 1e9):
        design = build_design(f"fourier(x, period={7 * unit}, k=2)", pd.DataFrame({"x": x * unit}))
        np.testing.assert_allclose(design.X[:, 1:], expected, atol=1e-10)
    assert [name[-6:] for name in design.encoder.mean.names[1:3]] == ["[sin1]", "[cos1]"]


def test_the_derivative_of_a_cycle_matches_differences():
    x, term = np.random.default_rng(0).uniform(0, 30, 50), Fourier(period=12, k=2)
    state = term.learn_state(x, np.ones(50))
    expected = (term.build_basis(x + 1e-6, state) - term.build_basis(x - 1e-6, state)) / 2e-6
    np.testing.assert_allclose(term.differentiate_basis(x, state), expected, atol=1e-7)


def test_a_band_resolves_the_days_of_the_week():
    days = pd.date_range("2022-01-01", periods=1000)
    frame = {"day": days, "y": (days.day_of_week == 5) + np.random.default_rng(0).normal(size=1000)}
    assert len(br.exact("y ~ weekday(day)", frame).band("day")) == len(days)


def test_the_nyquist_harmonic_has_one_column():
    design = build_design("fourier(m, period=12, k=6)", pd.DataFrame({"m": np.arange(36)}))
    assert design.X.shape[1] == np.linalg.matrix_rank(design.X) == 12


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("month(x)", "'x' is a number column"),
        ("month(day + 1)", "takes the name of a column"),
        ("weekday(mixed)", "'mixed' has several UTC offsets"),
        ("fourier(x, period=4, k=3)", r"fourier\(x, period=4, k=3\): k=3 needs 6 distinct values"),
        ("fourier(day, period=0)", "period"),
        ("wday(day)", r"Write weekday\(day\)"),
    ],
)
def test_bad_input_is_refused(terms, message):
    mixed = ["2024-01-01T00:00+01:00", "2024-07-01T00:00+02:00"] * 10
    frame = pd.DataFrame({"x": range(20), "day": pd.date_range("2024-01-01", periods=20), "mixed": mixed})
    with pytest.raises(br.InputError, match=message):
        build_design(terms, frame)


def test_an_unseen_month_is_refused():
    design = build_design("month(day)", pd.DataFrame({"day": pd.date_range("2024-01-01", periods=60)}))
    with pytest.raises(br.InputError, match=r"month\(day\).*level '7'"):
        design.encoder.encode_table({"day": ["2024-07-01"]})
