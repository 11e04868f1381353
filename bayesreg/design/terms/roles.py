"""Columns with a role outside the formulas, such as weights, standard errors and time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesreg.design.tables import CleanRows
from bayesreg.design.terms.time_codes import check_not_calendar_code
from bayesreg.design.variables import DataVariable, get_kind
from bayesreg.errors import InputError
from bayesreg.io.values.labels import to_label

_RULES = {
    "weights": ("zero or more", lambda values: values >= 0),
    "se": ("above zero", lambda values: values > 0),
    "precision weights": ("above zero", lambda values: values > 0),
}
_MONTH = 365.2425 / 12
_MONTH_TOLERANCE = 5.5  # days: months differ in length, and a month's last working day is not always its last
_TOLERANCE = 0.05  # of a step: rounded decimal years, and the hour that clocks change by
_MAX_STEPS = 2.0**52


def read_role(role: str, name: str | None, rows: CleanRows) -> np.ndarray | None:
    """Return the validated numeric column `name`, or None if `rows` lacks it."""
    if name is None or name not in rows.values:
        return None
    values = rows.values[name]
    rule, is_valid = _RULES.get(role, ("finite", np.isfinite))
    if get_kind(values) != "number":
        raise InputError(f"The {role} column {name!r} must be one column of numbers.")
    invalid = np.flatnonzero(~is_valid(values))
    if len(invalid):
        raise InputError(
            f"The {role} in {name!r} must be {rule}, but {rows.describe_row(invalid[0])} has "
            f"{values[invalid[0]]:g}."
        )
    return np.array(values)


@dataclass(frozen=True)
class TimeGrid:
    """Evenly spaced times, in the column's own numbers or in days."""

    start: float
    step: float
    slack: float  # how far from the grid a time may lie

    def count_steps(
        self, name: str, variable: DataVariable, rows: CleanRows, series: np.ndarray | None, repeats: bool
    ) -> np.ndarray:
        """Return each row's number of steps since the start. Only rows to predict may have `repeats`."""
        times = _read_times(name, variable, rows)
        off_grid = np.flatnonzero(self._is_off_grid(times))
        if len(off_grid):
            raise InputError(
                f"The times in {name!r} must be whole steps of {self.describe_step(variable)} apart, but "
                f"{rows.describe_row(off_grid[0])} has {to_label(rows.values[name][off_grid[0]])}."
            )
        steps = np.rint((times - self.start) / self.step).astype(np.int64)
        repeated = np.flatnonzero(pd.DataFrame({"step": steps, "series": series}).duplicated())
        if len(repeated) and not repeats:
            advice = (
                "If the rows are several series, name their column as `series`." if series is None else ""
            )
            raise InputError(
                f"The time {to_label(rows.values[name][repeated[0]])} in {name!r} is repeated within one "
                f"series, in {rows.describe_row(repeated[0])}. {advice}".strip()
            )
        return steps

    def describe_step(self, variable: DataVariable) -> str:
        if variable.kind != "date":
            return f"{self.step:g}"
        units = {"month": _MONTH, "day": 1, "hour": 1 / 24, "minute": 1 / 1440, "second": 1 / 86400}
        if self.slack != _MONTH_TOLERANCE:
            del units["month"]
        unit = next((unit for unit, days in units.items() if self.step > 0.99 * days), "second")
        count = f"{self.step / units[unit]:.3g}"
        return f"{count} {unit}{'' if count == '1' else 's'}"

    def _is_off_grid(self, times: np.ndarray) -> np.ndarray:
        steps = (times - self.start) / self.step
        return (np.abs(steps - np.rint(steps)) * self.step > self.slack) | (np.abs(steps) > _MAX_STEPS)


def infer_time_grid(name: str, variable: DataVariable, rows: CleanRows) -> TimeGrid:
    """Return the widest grid of the training times. If none fits, `count_steps` raises an error."""
    times = np.unique(_read_times(name, variable, rows))
    if variable.kind == "number":
        check_not_calendar_code(name, times)
    start, gaps = float(times[0]), np.diff(times)
    # Times computed in two ways may differ in their last digits.
    gaps = gaps[gaps > 8 * np.spacing(np.abs(times).max())]
    if not len(gaps):
        return TimeGrid(start, 1.0, _TOLERANCE)
    if variable.kind == "date" and gaps.min() > _MONTH - _MONTH_TOLERANCE:
        months = TimeGrid(
            start, _MONTH * int(np.gcd.reduce(np.rint(gaps / _MONTH).astype(int))), _MONTH_TOLERANCE
        )
        dates = pd.DatetimeIndex(rows.values[name])
        by_calendar = dates.day.nunique() == 1 or dates.is_month_end.all() or (gaps % gaps.min()).any()
        if by_calendar and not months._is_off_grid(times).any():
            return months
    # The shortest gap is one step or, among whole numbers with no two neighbours, a few.
    for parts in (1, 2, 3):
        counts = np.rint(gaps / gaps.min() * parts)
        # Rounded numbers are right on average; dates are exact but for a change of the clocks.
        step = float(np.median(gaps / counts) if variable.kind == "date" else gaps.sum() / counts.sum())
        is_integer = not (gaps % 1).any()
        grid = TimeGrid(start, step, min(_TOLERANCE * step, 0.25) if is_integer else _TOLERANCE * step)
        if (parts == 1 or is_integer) and not grid._is_off_grid(times).any():
            return grid
    median_gap = float(np.quantile(gaps, 0.5, method="lower"))
    return TimeGrid(start, median_gap, min(_TOLERANCE * median_gap, 0.25))


def _read_times(name: str, variable: DataVariable, rows: CleanRows) -> np.ndarray:
    if variable.kind not in ("number", "date"):
        raise InputError(f"The time column {name!r} must hold numbers or dates.")
    return variable.to_days(rows.values[name]) if variable.kind == "date" else rows.values[name]
