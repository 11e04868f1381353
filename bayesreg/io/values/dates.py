"""Parsing of dates from text. Each function takes the distinct cells of one column."""

import datetime
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from bayesreg.io.conventions import DATE_FORMAT, DATE_ORDER, Conventions, Fact
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError

_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_YEAR_LAST = re.compile(rf"(\d{{1,2}})([-/.]) ?(\d{{1,2}})\2 ?(\d{{4}}|\d\d)({_TIME})")
_MONTH_YEAR = re.compile(
    r"(?i)(jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t(?:ember)?)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)(?:[-/]| ?')(\d\d)"
)
_DAY_FIRST, _MONTH_FIRST = "day first", "month first"
_MONTH_YEAR_FACT = (f"{DATE_ORDER} month name", "year last")
_MIN_MONTH_LENGTH = 28
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTH_NAMES)})[a-z]{{0,6}}\.?"
SERIAL_RANGE = (30_000, 60_000)
NAMED_AS_DATE = re.compile(
    r"(?i)(?!.*(?:[\W_]to[\W_]date|(?-i:.ToDate)|diff))"  # sales_to_date and date_diff are amounts
    r"(?:day|(?:.*[\W_])?(?:date|datum|fecha)|date[\W_].*|(?-i:.*[a-z]Date))"
)
_EXAMPLE_DATE = datetime.date(2024, 12, 25)
_MIN_CODED_DATE = np.datetime64("1800-01-01")
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}{_TIME}|[12]\d{{3}}[-/](?:0[1-9]|1[0-2])|[12]\d{{3}}[- ]?Q[1-4]"
    rf"|(?:[a-z]{{3,9}},? )?(?:{_DAY}\.?[- /]?{_MONTH}[- /,]*(?:\d\d){{1,2}}"
    rf"|{_MONTH} {_DAY},? \d{{4}}){_TIME}"
    rf"|{_MONTH}[- ]\d{{4}}|(?:0[1-9]|1[0-2])/[12]\d{{3}}|Q[1-4][- ]?[12]\d{{3}}"
    r"|\d{4}[年년] ?\d{1,2}[月월](?: ?\d{1,2}[日일])?",
    re.IGNORECASE,
)
_WEEK = re.compile(r"(?i)([12]\d{3})[- ]?W(\d\d?)(?:-([1-7]))?")
_YEAR_MONTH = re.compile(rf"(?i)([12]\d{{3}})(?:-?M(\d\d?)|-({'|'.join(_MONTH_NAMES)}))")


def is_date_like(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell)) or is_order_ambiguous(cell) or is_period_name(cell)


def is_period_name(cell: str) -> bool:
    """Return whether `cell` names a week or a month, as 2024-W01, 2024M01, 2024-Jan and Jan-24 do."""
    return any(pattern.fullmatch(cell) for pattern in (_WEEK, _YEAR_MONTH, _MONTH_YEAR))


def read_dates(cells: Sequence[str], options: ReadOptions) -> np.ndarray:
    """Parse `cells` as `datetime64[us]`. Times with a UTC offset are converted to UTC."""
    if date_format := options.date_format or options.conventions.get_value(DATE_FORMAT, scan=False):
        dates = _parse_format(cells, date_format)
        if not (failed := np.isnat(dates)).any():
            return dates
        if options.date_format and not (failed.all() and all(map(_DATE.fullmatch, cells))):
            raise CellError(cells[int(failed.argmax())], f"is not a date like {date_format}")
    texts = _rewrite_year_first(cells, options)
    dates = _parse_format(texts, "ISO8601")
    for i in np.flatnonzero(np.isnat(dates)):
        dates[i] = _parse_period(texts[i])
    remaining = [i for i in np.flatnonzero(np.isnat(dates)) if _DATE.fullmatch(texts[i])]
    dates[remaining] = _parse_format([_normalize_date(texts[i]) for i in remaining], "mixed")
    for cell, is_unparsed in zip(cells, np.isnat(dates), strict=True):
        if is_unparsed or not is_date_like(cell):
            raise CellError(cell, "is not a date; the option `date_format` states an unusual form")
    return dates


def _parse_period(text: str) -> datetime.date | None:
    """Return the first day of the ISO week or the month that `text` names, if it does."""
    with suppress(ValueError):
        if week := _WEEK.fullmatch(text):
            return datetime.date.fromisocalendar(int(week[1]), int(week[2]), int(week[3] or 1))
        if month := _YEAR_MONTH.fullmatch(text):
            return datetime.date(int(month[1]), int(month[2] or _MONTH_NAMES.index(month[3].lower()) + 1), 1)
    return None


def _normalize_date(date: str) -> str:
    """Rewrite a quarter, or a date with Chinese or Korean unit characters, in a form that pandas parses."""
    if quarter := re.search(r"(?i)Q\d", date):
        return date.replace(quarter[0], "").strip("- ") + quarter[0]
    return re.sub(r"[年月日년월일] ?", "-", date).rstrip("-")


def parse_numeric_dates(numbers: np.ndarray, date_format: str | None = None) -> np.ndarray | None:
    """Return the dates that `numbers` encode, or None.

    All must be in `date_format`, or be spreadsheet serials from 1982 to 2064, or be like 20240131.
    """
    if (dates := _parse_date_codes(numbers, date_format)) is not None:
        return dates
    low, high = np.fmin.reduce(numbers, initial=np.nan), np.fmax.reduce(numbers, initial=np.nan)
    if low >= SERIAL_RANGE[0] and high <= SERIAL_RANGE[1]:
        return np.datetime64("1899-12-30", "us") + np.round(numbers * 86_400).astype("timedelta64[s]")
    return _parse_date_codes(numbers, "%Y%m%d") if low >= 1900_00_00 and high <= 2200_00_00 else None


def infer_date_codes(numbers: np.ndarray, options: ReadOptions) -> np.ndarray | None:
    """Return the dates if `numbers` are in `options.date_format` and are not too short for it, or None."""
    date_format = options.date_format
    is_coded = date_format and matches_date_format([f"{np.fmax.reduce(numbers, initial=0):.0f}"], options)
    return _parse_date_codes(numbers, date_format) if is_coded else None


def _parse_date_codes(numbers: np.ndarray, date_format: str | None) -> np.ndarray | None:
    """Return the dates, if all `numbers` are whole and are written in `date_format`, as 202401 is in %Y%m."""
    is_known = ~np.isnan(numbers)
    if not date_format or not is_known.any() or not np.isfinite(numbers[is_known]).all():
        return None
    example = _EXAMPLE_DATE.strftime(date_format)
    if not example.isdecimal() or (numbers[is_known] % 1).any():
        return None
    distinct, codes = np.unique(numbers[is_known], return_inverse=True)
    distinct_dates = _parse_format([f"{number:0{len(example)}.0f}" for number in distinct], date_format)
    if np.isnat(distinct_dates).any() or ("%Y" in date_format and distinct_dates.min() < _MIN_CODED_DATE):
        return None
    dates = np.full(len(numbers), "NaT", "datetime64[us]")
    dates[is_known] = distinct_dates[codes]
    return dates


def matches_date_format(cells: Sequence[str], options: ReadOptions) -> bool:
    """Return whether `cells` match `options.date_format`. Short numbers, such as ages under %H%M, do not."""
    if not options.date_format:
        return False
    is_short = max(map(len, cells)) < len(_EXAMPLE_DATE.strftime(options.date_format)) - 1
    if is_short and all(map(str.isdecimal, cells)):
        return False
    return not np.isnat(_parse_format(cells[:100], options.date_format)).any()


def _parse_format(texts: Sequence[str], date_format: str) -> np.ndarray:
    if "%V" in date_format and not re.search("%[uwaA]", date_format):  # a week stands for its Monday
        return _parse_format([f"{text} 1" for text in texts], f"{date_format} %u")
    try:
        with warnings.catch_warnings(action="ignore"):
            dates = pd.to_datetime(list(texts), format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise CellError(texts[0], f"cannot be read with the `date_format` {date_format!r}: {error}") from None
    return np.array(dates.tz_localize(None), dtype="datetime64[us]")


def is_order_ambiguous(cell: str) -> bool:
    return bool(_YEAR_LAST.fullmatch(cell) or _MONTH_YEAR.fullmatch(cell))


def get_stated_date_facts(options: ReadOptions) -> set[Fact]:
    order = _DAY_FIRST if options.day_first else _MONTH_FIRST
    return set() if options.day_first is None else {(f"{DATE_ORDER} {mark}", order) for mark in "-/."}


def find_date_facts(cells: Sequence[str]) -> set[Fact]:
    """Return the order of dates that a column's distinct `cells` prove by themselves."""
    facts = set()
    with suppress(CellError):
        if month_years := list(filter(None, map(_MONTH_YEAR.fullmatch, cells))):
            _check_month_years(month_years, Conventions())
            facts.add(_MONTH_YEAR_FACT)
        dates = list(filter(None, map(_YEAR_LAST.fullmatch, cells)))
        if any(max(int(date[1]), int(date[3])) > 12 for date in dates):
            order = _DAY_FIRST if _is_day_first(dates, Conventions()) else _MONTH_FIRST
            facts.add((f"{DATE_ORDER} {dates[0][2]}", order))
    return facts


def _rewrite_year_first(cells: Sequence[str], options: ReadOptions) -> list[str]:
    """Return `cells` with 31/01/2024 or 01/31/2024 written as 2024-01-31, and Jan-24 as 2024-Jan."""
    matches = [_YEAR_LAST.fullmatch(cell) or _MONTH_YEAR.fullmatch(cell) for cell in cells]
    day_first = options.day_first
    if day_first is None and (dates := [match for match in matches if match and match.re is _YEAR_LAST]):
        day_first = _is_day_first(dates, options.conventions)
    if month_years := [match for match in matches if match and match.re is _MONTH_YEAR]:
        _check_month_years(month_years, options.conventions)

    def rewrite_date(match: re.Match[str]) -> str:
        if match.re is _MONTH_YEAR:
            return f"{_expand_year(match[2])}-{match[1][:3]}"
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return f"{_expand_year(match[4])}-{month:0>2}-{day:0>2}{match[5]}"

    return [rewrite_date(match) if match else cell for cell, match in zip(cells, matches, strict=True)]


def _expand_year(year: str) -> str:
    return year if len(year) == 4 else ("19" if year >= "69" else "20") + year


def _is_day_first(dates: Sequence[re.Match[str]], conventions: Conventions) -> bool:
    """Return whether the day precedes the month. Reject `dates` if they and `conventions` leave it open."""
    key = f"{DATE_ORDER} {dates[0][2]}"
    firsts, lasts = {int(date[1]) for date in dates}, {int(date[4]) for date in dates}
    # Years repeat more than days do, so 24-01-13, 24-01-14, ... may well be days of 2024.
    may_be_year_first = len(firsts) < len(lasts) and min(firsts) > 12 and min(lasts) > 0 and max(lasts) <= 31
    if may_be_year_first and conventions.get_value(key, scan=False) != _DAY_FIRST:
        raise CellError(dates[0][0], "could have the year or the day first: set `date_format` or `day_first`")
    if max(firsts) > 12:
        return True
    if any(date[2] == "." for date in dates):
        return conventions.get_value(key, scan=False) != _MONTH_FIRST
    unequal = [date[0] for date in dates if int(date[1]) != int(date[3])]
    if not unequal or any(int(date[3]) > 12 for date in dates):
        return False
    if (order := conventions.get_value(key)) is None:
        raise CellError(unequal[0], "could have the day or the month first: set the option `day_first`")
    return order == _DAY_FIRST


def _check_month_years(dates: Sequence[re.Match[str]], conventions: Conventions) -> None:
    """Reject cells such as Jan-22 if their numbers could be days: they vary more than the months do."""
    months, numbers = {date[1][:3].lower() for date in dates}, {int(date[2]) for date in dates}
    is_full_grid = len(months) == 12 and len(numbers) < _MIN_MONTH_LENGTH and len(dates) > 10 * len(numbers)
    if len(numbers) <= len(months) or is_full_grid or min(numbers) == 0 or max(numbers) > 31:
        return
    if conventions.get_value(_MONTH_YEAR_FACT[0]) is None:
        raise CellError(dates[0][0], "could end in a year or a day: for a year, set `date_format` to '%b-%y'")
