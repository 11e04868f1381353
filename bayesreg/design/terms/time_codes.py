"""Rejection of calendar codes, such as 202312, as the time of a series: 202401 is not 89 steps later."""

import numpy as np

from bayesreg.errors import InputError

_YEARS = (1800, 2200)
_MONTH, _DAY, _HOUR, _MINUTE = (100, 1, 12), (100, 1, 31), (100, 0, 24), (100, 0, 59)
# For each code: the radix and range of each field after the year, the longest usual gap, and `date_format`.
_YEAR_CODES = {
    "years and months": ([_MONTH], 6, "%Y%m"),
    "years and weeks": ([(100, 1, 53)], 4, "%G%V"),
    "years and quarters": ([(10, 1, 4)], 2, None),
    "years and days": ([(1000, 1, 366)], 31, "%Y%j"),
    "dates": ([_MONTH, _DAY], np.inf, "%Y%m%d"),
    "dates and hours": ([_MONTH, _DAY, _HOUR], np.inf, "%Y%m%d%H"),
    "dates and minutes": ([_MONTH, _DAY, _HOUR, _MINUTE], np.inf, "%Y%m%d%H%M"),
    "dates and seconds": ([_MONTH, _DAY, _HOUR, _MINUTE, _MINUTE], np.inf, "%Y%m%d%H%M%S"),
}
# Codes without a four-digit year: the range of their last two digits, and `date_format`.
_SHORT_CODES = {"years and months": (1, 12, "%y%m"), "hours and minutes": (0, 59, "%H%M")}


def check_not_calendar_code(name: str, times: np.ndarray) -> None:
    """Reject the sorted distinct numbers `times` of the column `name` if they are calendar codes."""
    if len(times) < 2:
        return
    # The scales turn 202312, 2023.4 and 2023.12 into integers.
    scale = next((k for k in (1, 10, 100) if np.abs(times * k - np.rint(times * k)).max() < 1e-6), None)
    if scale is None:
        return
    codes = np.rint(times * scale)
    if not (match := _match_year_code(codes, is_scaled=scale > 1) or _match_short_code(codes)):
        return
    description, date_format = match
    remedy = "write them as dates, such as 2024-01 or 2024Q1"
    if date_format and scale == 1:
        remedy = f"set the reading option `date_format` to {date_format!r}"
    raise InputError(
        f"The times in {name!r}, such as {times[-1]:.15g}, look like {description}, which are not evenly "
        f"spaced as numbers. To count calendar steps, {remedy}. If they are plain numbers, subtract the "
        "first one from them."
    )


def _match_year_code(codes: np.ndarray, is_scaled: bool) -> tuple[str, str | None] | None:
    for description, (fields, max_gap, date_format) in _YEAR_CODES.items():
        years, is_in_range = codes, True
        for radix, low, high in reversed(fields):
            years, field = np.divmod(years, radix)
            is_in_range &= bool(low <= field.min() and field.max() <= high)
        # A fraction is a code only if the digits before the point are the year.
        is_year = _YEARS[0] <= years[0] and years[-1] <= _YEARS[1] and (len(fields) == 1 or not is_scaled)
        if is_in_range and is_year and np.diff(codes).min() <= max_gap:
            return description, date_format
    return None


def _match_short_code(codes: np.ndarray) -> tuple[str, str] | None:
    """Match codes that are evenly spaced across a carry only once they are decoded."""
    leading, trailing = np.divmod(codes, 100)
    for description, (low, high, date_format) in _SHORT_CODES.items():
        if codes[0] < 100 * low or leading[-1] > 99 or trailing.min() < low or trailing.max() > high:
            continue
        gaps = np.diff(leading * (high - low + 1) + trailing)
        is_step, is_carry = gaps == gaps.min(), np.diff(leading) == 1
        if is_step.mean() > 0.75 and (is_step & is_carry).any() and (is_step & ~is_carry).any():
            return description, date_format
    return None
