"""Checks that the header is not a row of data, and that the first row is not a second header."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import islice, pairwise, zip_longest
from typing import Any

import pandas as pd

from bayesreg.errors import InputError, join_names
from bayesreg.io.files.layout import SAMPLE_LINE_COUNT, Lines, classify_cell, count_matches
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import MISSING_LABELS, is_missing_value
from bayesreg.io.values.dates import is_date_like
from bayesreg.io.values.labels import to_label
from bayesreg.io.values.names import fold_case, normalize_text
from bayesreg.io.values.numbers import is_number_like

_MAX_LABEL_ROWS = 3
_MIN_ROW_PROBABILITY = 0.05
_TYPE_SAMPLE_SIZE = 20


def locate_data(lines: Lines, header_index: int, options: ReadOptions, expected: Collection[str]) -> int:
    """Return the index of the line after the header and the `skip_rows`. Reject a header that is data."""
    filled_indices = [i for i in range(header_index + 1, len(lines)) if any(lines[i])]
    skipped_indices = filled_indices[: options.skip_rows or 0]
    start = skipped_indices[-1] + 1 if skipped_indices else header_index + 1
    if options.header_row:
        return start
    if header_index and skipped_indices and any(map(is_number_like, lines[start - 1])):
        raise InputError(
            f"`skip_rows` counts rows under the header, and would skip {join_names(lines[start - 1])}. "
            "Titles above the header need no option. To skip that row, also set `header_row` to "
            f"{header_index + 1}."
        )
    rows = list(filter(any, lines[start:]))
    if rows and not count_matches(lines[header_index], expected):
        _check_header(lines[header_index], lines[:header_index], rows, options)
    return start


def _check_header(names: Sequence[str], lines_above: Lines, rows: Lines, options: ReadOptions) -> None:
    """Reject `names` if they have the types of the cells in `rows`."""
    line_above = next(filter(any, reversed(lines_above)), [])
    above_count, name_count = sum(map(bool, line_above)), sum(map(bool, names))
    is_under_names = 1 < above_count < name_count
    if not is_under_names and not any(is_number_like(name) or is_date_like(name) for name in names):
        return
    value_names, has_contrast, is_repeated = [], False, False
    for name, cells in zip(names, zip_longest(*rows, fillvalue=""), strict=False):
        name_type, column_type = _infer_type([name], options), _infer_type(cells, options)
        if name_type is None or column_type is None:
            continue
        has_contrast |= name_type != column_type
        is_repeated |= name in cells
        if name_type == column_type != "text":
            value_names.append(name)
    if is_under_names and not (len(value_names) > 1 and _is_year_range(value_names)):
        has_unique_cells = all(len(set(cells)) == len(rows) for cells in zip(*rows, strict=False))
        if value_names or (not has_contrast and (is_repeated or (has_unique_cells and any(lines_above[-1])))):
            raise InputError(
                f"The line {join_names(line_above)} has {above_count} names, but the row "
                f"{join_names(names)} has {name_count} cells. Give every column a name or, if the second "
                "line is the header, set the option `header_row`."
            )
    is_regular = _is_year_range(value_names) or _is_evenly_spaced(value_names)
    if value_names and not has_contrast and not is_regular:
        raise InputError(
            f"The line {join_names(names)} looks like a row of data, not a header. Add a line of column "
            "names or, if these are the names, set the option `header_row`."
        )


def _infer_type(cells: Iterable[str], options: ReadOptions) -> str | None:
    """Return the most common type among the first `cells` that are not missing."""
    types = list(islice(filter(None, (classify_cell(cell, options) for cell in cells)), _TYPE_SAMPLE_SIZE))
    return Counter(types).most_common(1)[0][0] if types else None


def _is_year_range(names: Sequence[str]) -> bool:
    return all(len(name) == 4 and name.isdecimal() and "1800" <= name <= "2200" for name in names)


def _is_evenly_spaced(names: Sequence[str]) -> bool:
    """Return whether `names` number the columns, as pandas does, or form a grid such as wavelengths."""
    numbers = pd.to_numeric(list(names), errors="coerce")
    gaps = {round(float(second - first), 6) for first, second in pairwise(numbers)}
    return list(numbers) in ([0], [0, 1]) or (len(names) > 2 and len(gaps) == 1 and gaps.pop() > 0)


def check_first_row(columns: Iterable[tuple[Any, Any]], options: ReadOptions) -> None:
    """Reject a first row of labels or units, given each column's name and array.

    Such a row has no number, no date and no cell that recurs in its column. The chance that a row of data
    is like that is the product of the columns' Good-Turing estimates for an unseen label.
    """
    if options.skip_rows == 0:
        return
    first_row, probability = [], 1.0
    for name, raw in columns:
        if raw.ndim > 1 or not len(raw) or pd.isna(raw[:1])[0]:
            continue
        if raw.dtype.kind not in "OU":
            return
        head = raw[:SAMPLE_LINE_COUNT]
        cells = ["" if is_null else to_label(cell) for cell, is_null in zip(head, pd.isna(head), strict=True)]
        if cells[0] not in MISSING_LABELS and is_missing_value(cells[0], options):  # "-" may mean no unit
            continue
        if _infer_type(cells[:1], options) != "text" or cells[0] in cells[1:]:
            return
        first_row.append(cells[0])
        counts = Counter(filter(None, cells[_MAX_LABEL_ROWS:]))
        is_text = _infer_type(counts, options) == "text"
        singleton_count = sum(count == 1 for count in counts.values()) if is_text else 0
        is_name = fold_case(cells[0]) == fold_case(str(name))
        probability *= 0 if is_name else (singleton_count + 1) / (counts.total() + 1)
    if probability < _MIN_ROW_PROBABILITY:
        raise InputError(
            f"The first row, {join_names(first_row)}, looks like labels of the columns and not like data. "
            f"To leave it out of a file, set the option `skip_rows` to {(options.skip_rows or 0) + 1}; from "
            "a frame, drop it. If it is data, set `skip_rows` to 0."
        )


def check_header_not_repeated(block: pd.DataFrame) -> None:
    """Reject a row that equals the header, as in files that were concatenated."""
    if block.shape[1] < 2 or any(dtype.kind != "O" for dtype in block.dtypes):
        return
    names = list(block.columns)
    for row in block[block.iloc[:, -1] == names[-1]].drop_duplicates().itertuples(index=False):
        if [normalize_text(str(cell)) for cell in row] == names:
            raise InputError(f"The header {join_names(names)} is repeated among the rows. Delete that row.")
