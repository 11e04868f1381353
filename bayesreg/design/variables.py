"""Inference of a training column's kind, and coercion of the columns of new rows to that kind."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesreg.errors import InputError
from bayesreg.io.conventions import DATE_FORMAT
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError
from bayesreg.io.values.dates import NAMED_AS_DATE, infer_date_codes, is_date_like, parse_numeric_dates
from bayesreg.io.values.dtypes import convert_dtype, convert_to_decimal
from bayesreg.io.values.labels import LevelMatcher, to_labels
from bayesreg.io.values.missing import get_kept_markers, mask_missing_codes, read_labels
from bayesreg.io.values.text_column import MAX_DIGIT_LEVELS, TextColumn
from bayesreg.io.values.zones import apply_zone, get_zone, strip_zone, to_instants, to_wall_clock

type Kind = Literal["number", "factor", "date", "matrix"]
type Values = Any  # float64 (a vector or a matrix), datetime64[us], or a pandas Categorical of text

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class DataVariable:
    """The kind and encoding of a column in the training rows."""

    kind: Kind
    levels: tuple[str, ...] = ()  # of a factor
    width: int = 1  # of a matrix
    origin: str | None = None  # of a date, which enters a formula as days since this one
    label_case: str | None = None  # the reading option that a factor was learned under
    zone: str | None = "UTC"  # of a date's wall-clock values; None if the training column had no zone
    origin_zone: str | None = None  # whose midnight the origin is, if not UTC's
    float_type: str | None = None  # set for a column in a step function, whose floats are read as decimals
    ordered: bool = False  # whether the training column's dtype declares the order of a factor's levels

    @cached_property
    def matcher(self) -> LevelMatcher:
        return LevelMatcher(self.levels, self.label_case)

    def to_days(self, dates: Any) -> np.ndarray:
        """Return the days that have elapsed between the origin and the wall-clock times `dates`."""
        return (to_instants(dates, self.zone) - self._origin_instant) / np.timedelta64(1, "D")

    def convert_to_dates(self, days: Any) -> np.ndarray:
        """Return the wall-clock times that are `days` after the origin: the inverse of `to_days`."""
        elapsed = np.rint(np.asarray(days) * 86_400e6).astype("timedelta64[us]")
        return to_wall_clock(self._origin_instant + elapsed, self.zone)

    @cached_property
    def _origin_instant(self) -> np.datetime64:
        return to_instants([self.origin], self.origin_zone)[0]

    def create_empty(self) -> Values:
        if self.kind == "factor":
            return pd.Categorical([], pd.Index(self.levels, dtype="str"))
        shape = (0, self.width) if self.kind == "matrix" else 0
        return np.empty(shape, "datetime64[us]" if self.kind == "date" else float)


NUMBER = DataVariable("number")


def get_kind(values: Values) -> Kind:
    if isinstance(values, pd.Categorical):
        return "factor"
    return "date" if values.dtype.kind == "M" else "matrix" if values.ndim == 2 else "number"


def infer_values(
    name: str,
    raw: Any,
    uses: set[Any],
    options: ReadOptions,
    notes: list[str],
    digit_labels: bool = True,
    levels: Collection[str] = (),
) -> Values:
    """Convert a training column to its inferred kind, given its `uses` and any fixed `levels`."""
    raw = mask_missing_codes(name, raw, options)
    if raw.ndim == 2:
        if "label" in uses:
            raise InputError(f"{name!r} is a matrix, so it cannot be used as labels.")
        return _to_matrix(name, raw)
    categorical = isinstance(raw.dtype, pd.CategoricalDtype)
    numeric = bool(uses & {"number", "axis"})
    if not numeric and (uses == {"label"} or categorical or name in options.text_columns):
        return read_labels(name, raw, options, levels)
    if (values := convert_dtype(_require_real(name, raw))) is not None:
        notes += [f"The duration {name!r} is in days."] if raw.dtype.kind == "m" else []
        if "number" in uses or raw.dtype.kind not in "fiu":
            return values
        dates = infer_date_codes(values, options)
        if dates is None and NAMED_AS_DATE.fullmatch(name):
            dates = parse_numeric_dates(values)
        return values if dates is None else dates
    column = TextColumn(raw, options)
    if not numeric:
        is_code = column.kind == "number" and column.is_identifier
        if column.kind == "factor" or is_code or get_kept_markers(name, options):
            return read_labels(name, raw, options)
        if digit_labels and column.kind == "number" and _has_digit_labels(name, column):
            notes.append(f"{name!r} holds digits as text, and is a factor. For a slope, write I({name}).")
            return to_labels(raw)
    try:
        return column.read_zoned_dates() if column.kind == "date" else column.parse_numbers()
    except CellError as error:
        error.problem += "" if numeric else f". If it holds labels, write C({name})"
        raise


def coerce_values(name: str, raw: Any, variable: DataVariable, options: ReadOptions) -> Values:
    """Convert a column of new rows to the kind and encoding of the training `variable`."""
    raw = mask_missing_codes(name, convert_to_decimal(raw) if variable.float_type else raw, options)
    if variable.kind != "matrix" and raw.shape[1:] == (1,):
        raw = raw[:, 0]
    if (raw.shape[1:] or None) != ((variable.width,) if variable.kind == "matrix" else None):
        expected = f"a matrix of {variable.width} columns" if variable.kind == "matrix" else "one column"
        raise InputError(f"{name!r} must be {expected}, as in the training rows; its shape is {raw.shape}.")
    if variable.kind == "matrix":
        return _to_matrix(name, raw)
    if variable.kind == "factor":
        return _coerce_labels(name, raw, variable, options)
    if variable.kind == "date":
        return _coerce_zone(name, read_date_column(name, raw, options, variable.zone), variable, options)
    values = convert_dtype(_require_real(name, raw))
    if values is None:
        return TextColumn(raw, options).parse_numbers()
    if get_kind(values) == "number":
        return values
    if pd.isna(values).all():
        return np.full(len(values), np.nan)
    raise InputError(f"Column {name!r} held numbers in training, but now holds dates.")


def read_date_column(name: str, raw: Any, options: ReadOptions, default_zone: str | None = None) -> Any:
    """Return a column that must hold dates, with its zone if it has one or `time_zone` is stated."""
    values = convert_dtype(_require_real(name, raw))
    if values is None:
        return TextColumn(raw, options).read_zoned_dates(default_zone)
    if get_kind(values) != "date":
        date_format = options.date_format or options.conventions.get_value(DATE_FORMAT, scan=False)
        dates = parse_numeric_dates(values, date_format)
        if dates is None and not np.isnan(values).all():
            raise InputError(f"Column {name!r} held dates in training, but now holds numbers.")
        values = np.full(len(values), "NaT", "datetime64[us]") if dates is None else dates
    return apply_zone(values, options.time_zone)


def _coerce_zone(name: str, dates: Any, variable: DataVariable, options: ReadOptions) -> np.ndarray:
    """Return `dates` as wall-clock times in the zone of `variable`."""
    zone, new_zone = variable.zone or options.time_zone, get_zone(dates)
    times = strip_zone(dates, zone)  # in UTC if `zone` is None
    if zone is None and new_zone and not np.array_equal(strip_zone(dates, new_zone), times, equal_nan=True):
        raise InputError(
            f"Column {name!r} had no time zone in training, but now has the zone {new_zone}. Remove "
            "the zone, or set the reading option `time_zone` to that of the training rows."
        )
    return times


def _coerce_labels(name: str, raw: Any, variable: DataVariable, options: ReadOptions) -> pd.Categorical:
    """Return the column under the levels of `variable`. Levels that are dates match in any notation."""
    column = variable.matcher.match_column(read_labels(name, raw, options, variable.levels))
    unseen = column.categories[len(variable.levels) :]
    has_dates = all(map(is_date_like, unseen)) and not all(map(_ISO_DAY.fullmatch, unseen))
    if not has_dates or not all(map(_ISO_DAY.fullmatch, variable.levels)):
        return column
    return variable.matcher.match_column(to_labels(TextColumn(column, options).parse_dates()))


def _has_digit_labels(name: str, column: TextColumn) -> bool:
    """Return whether `column` holds repeated integers that were converted to text, as by `astype(str)`."""
    texts = column.texts
    digits = all(isinstance(value, str) for value in column.distinct) and all(map(str.isdecimal, texts))
    if not texts or not digits or 2 * len(texts) > len(column.codes):
        return False
    if len(texts) > MAX_DIGIT_LEVELS:
        raise InputError(
            f"Column {name!r} holds whole numbers as text, such as {texts[0]!r}. "
            f"Write C({name}) if they are labels, or I({name}) if they are numbers."
        )
    return True


def _require_real(name: str, raw: Any) -> Any:
    if raw.dtype.kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers.")
    return raw


def _to_matrix(name: str, raw: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(_require_real(name, raw), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The matrix {name!r} must hold numbers: {error}") from None
