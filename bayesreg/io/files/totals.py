"""Detection of rows of totals, which would otherwise be fitted as observations."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from bayesreg.errors import InputError, join_names
from bayesreg.io.values.names import fold_case

_TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|summe|gesamt|average|mean|合计|合計|итого)\W*")
_SUBTOTAL = r"\b(?:sub)?totals?\b"
_MAX_CANDIDATES = 10
_TAIL_ROW_COUNT = 3  # the rows in which a grand total is sought


def reject_totals(frame: pd.DataFrame, text_names: Collection[str]) -> None:
    """Reject a table that contains its own totals. In the columns `text_names`, only a final total counts."""
    _reject_final_totals(frame)
    numbers = frame.select_dtypes("number")
    for name, column in frame.items():
        if column.dtype.kind == "O" and fold_case(name) not in text_names:
            indices = _find_total_rows(column)
            if _has_subtotals(indices, numbers):
                raise InputError(
                    f"The row {column.iloc[indices[0]]!r} is the sum of the rows next to it. "
                    "Delete the rows of totals, or set the option `skip_footer` to 0 if they are data."
                )


def compress_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a few rows that `reject_totals` treats like `frame`: candidate totals, and the sums between."""
    kept = np.arange(len(frame)) >= len(frame) - _TAIL_ROW_COUNT
    for _, column in frame.items():
        if column.dtype.kind == "O":
            kept[_find_total_rows(column)[: _MAX_CANDIDATES + 1]] = True
    run = kept.cumsum() - kept  # a run is the rows up to and including a kept row
    kept |= np.bincount(run)[run] <= 4
    names, frame = frame.columns, frame.set_axis(range(frame.shape[1]), axis=1)  # names may repeat
    sums = frame.select_dtypes("number")[~kept].groupby(run[~kept]).sum()
    thirds = sums.loc[sums.index.repeat(3)] / 3  # fewer rows would not count as a sum
    rows = pd.concat([frame[:0], thirds, frame[kept].set_axis(run[kept])])
    return rows.sort_index(kind="stable").set_axis(names, axis=1)


def _find_total_rows(column: pd.Series) -> np.ndarray:
    return np.flatnonzero(column.astype("str").str.contains(_SUBTOTAL, case=False))


def _has_subtotals(indices: np.ndarray, numbers: pd.DataFrame) -> bool:
    """Return whether most of the first rows at `indices` are the sum of the rows just above or below them."""
    bounds = [-1, *indices[: _MAX_CANDIDATES + 1], len(numbers)]
    sums = [
        _count_sums(numbers.iloc[before + 1 : row], numbers.iloc[row], 2)
        or _count_sums(numbers.iloc[row + 1 : after], numbers.iloc[row], 2)
        for before, row, after in zip(bounds, indices[:_MAX_CANDIDATES], bounds[2:], strict=False)
    ]
    return 2 * sum(map(bool, sums)) > len(sums)


def _reject_final_totals(frame: pd.DataFrame) -> None:
    numbers = frame.select_dtypes("number")
    for from_end, row in enumerate(frame.tail(_TAIL_ROW_COUNT).to_numpy(object)[::-1], 1):
        texts = [(i, cell) for i, cell in enumerate(row) if isinstance(cell, str)]
        unique = [cell for i, cell in texts if (frame.iloc[:, i] == cell).sum() == 1]
        named = [cell for cell in unique if _TOTAL.fullmatch(fold_case(cell))]
        marked = unique or pd.isna(row).any()
        if named or (marked and _count_sums(numbers.iloc[:-from_end], numbers.iloc[-from_end], 3) > 1):
            raise InputError(
                f"The row with {join_names(named or unique or row)} near the end looks like a total. "
                f"Set the option `skip_footer` to {from_end} to leave it out, or to 0 if it is data."
            )


def _count_sums(rows: pd.DataFrame, totals: pd.Series, min_count: int) -> int:
    """Count the columns in which `totals` is the sum of `rows`, with at least `min_count` non-zero terms."""
    count = 0
    for total, (_, column) in zip(totals.to_numpy(float), rows.items(), strict=True):
        values = column.to_numpy(float)
        values = values[np.isfinite(values) & (values != 0)]
        if len(values) >= min_count and abs(total) > np.abs(values).max():
            count += abs(values.sum() / total - 1) < 1e-9
    return count
