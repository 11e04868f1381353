"""Classification and parsing of a column of text or mixed objects."""

import re
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values import zones
from bayesreg.io.values.cells import MISSING_LABELS, CellError, is_missing_value
from bayesreg.io.values.dates import is_date_like, matches_date_format, parse_numeric_dates, read_dates
from bayesreg.io.values.labels import BIN, BOOLEANS, factorize_values, to_label
from bayesreg.io.values.numbers import is_number_like, read_numbers

_ZERO_PADDED = re.compile(r"0[0-9]+")
_EXACT_DIGITS = 15  # of a float
MAX_DIGIT_LEVELS = 12


class TextColumn:
    """A factorised column, so that each distinct cell is parsed once.

    Attributes:
        codes: Each row's index in `distinct`, or -1 for a null.
        distinct: The distinct values, with durations in days.
        texts: Those values as labels.
        filled: The indices of the `texts` that are not missing-value markers.
        present: The `texts` at those indices.
    """

    def __init__(self, raw: Any, options: ReadOptions) -> None:
        self.options = options
        self.codes, distinct = factorize_values(raw)
        self.distinct = [v / timedelta(days=1) if isinstance(v, timedelta) else v for v in distinct]
        self.texts = [to_label(value) for value in self.distinct]
        self.filled = [i for i, text in enumerate(self.texts) if not is_missing_value(text, options)]
        self.present = [self.texts[i] for i in self.filled]

    @cached_property
    def kind(self) -> Literal["number", "date", "factor"]:
        """The type of most cells. An invalid cell is then an error, and does not make the column a factor."""
        if not self.present:
            return "number" if set(self.texts) <= MISSING_LABELS | {""} else "factor"
        if self.is_boolean:
            return "number"
        if matches_date_format(self.present, self.options):
            return "date"
        if self.is_binned:
            return "factor"
        step = len(self.present) // 500 + 1
        sample = self.present[::step]
        counts = np.bincount(self.codes + 1, minlength=len(self.texts) + 1)[1:][self.filled][::step]
        for kind, test in (("date", is_date_like), ("number", is_number_like)):
            passed = np.array([test(cell) for cell in sample])
            is_majority = passed.all() or (passed.sum() > 1 and passed.mean() >= 0.5)
            if is_majority or (passed.any() and counts @ passed > 0.8 * counts.sum()):
                return "date" if kind == "date" else "number"
        return "factor"

    @property
    def is_boolean(self) -> bool:
        return bool(self.present) and all(cell.casefold() in BOOLEANS for cell in self.present)

    @property
    def is_binned(self) -> bool:
        """Whether the cells are a few integers and ranges, such as 0, 1, 2 and 3+."""
        cells = set(self.present)
        are_few = len(cells) <= MAX_DIGIT_LEVELS and all(map(BIN.fullmatch, cells))
        return are_few and not any(map(is_date_like, cells)) and not all(map(str.isdecimal, cells))

    @property
    def is_identifier(self) -> bool:
        """Whether the cells are zero-padded digits, such as postal codes, or IDs too long for a float."""
        cells, lengths = self.present, set(map(len, self.present))
        too_long = len(lengths) == 1 and min(lengths) > _EXACT_DIGITS
        return all(map(str.isdecimal, cells)) and (too_long or any(map(_ZERO_PADDED.fullmatch, cells)))

    def parse_numbers(self) -> np.ndarray:
        """Return the column as floats, with NaN for missing values."""
        values = np.full(len(self.texts) + 1, np.nan)
        if self.is_boolean:
            values[self.filled] = [BOOLEANS[cell.casefold()] for cell in self.present]
            return values[self.codes]
        # A cell that is already numeric, as in a spreadsheet, has no decimal mark to infer.
        typed = [i for i in self.filled if isinstance(self.distinct[i], int | float | np.floating | Decimal)]
        values[typed] = [self.distinct[i] for i in typed]
        untyped = sorted(set(self.filled) - set(typed))
        values[untyped] = read_numbers([self.texts[i] for i in untyped], self.options)
        return values[self.codes]

    def read_zoned_dates(self, default_zone: str | None = None) -> Any:
        """Return the dates, with a zone if a cell has a UTC offset or `time_zone` is stated.

        A cell without an offset is in `time_zone`, else in `default_zone`, else at the other cells' offset.
        """
        dates, cell_zones = self.parse_dates(), zones.parse_zones(self.present)
        zone = self.options.time_zone or default_zone or zones.merge_zones(cell_zones)
        naive_indices = [i for i, cell_zone in zip(self.filled, cell_zones, strict=True) if not cell_zone]
        if naive_indices and zone == zones.MIXED_OFFSETS:
            problem = "has no UTC offset, and the column has several: add one, or set the option `time_zone`"
            raise CellError(self.texts[naive_indices[0]], problem)
        if zone is None or not any(cell_zones):
            return zones.apply_zone(dates, self.options.time_zone)
        is_naive = np.isin(self.codes, naive_indices)
        dates[is_naive] = zones.to_instants(dates[is_naive], zone)
        return zones.attach_zone(dates, zone)

    def parse_dates(self) -> np.ndarray:
        """Return the dates without a zone; those with a UTC offset are converted to UTC."""
        values = np.full(len(self.texts) + 1, "NaT", dtype="datetime64[us]")
        # A date may be digits alone, as in a spreadsheet's cell that has lost its format.
        serials = [i for i in self.filled if len(self.texts[i]) in (5, 8) and self.texts[i].isdecimal()]
        if (dates := parse_numeric_dates(np.array([float(self.texts[i]) for i in serials]))) is not None:
            values[serials] = dates
        if text_indices := [i for i in self.filled if np.isnat(values[i])]:
            values[text_indices] = read_dates([self.texts[i] for i in text_indices], self.options)
        return values[self.codes]
