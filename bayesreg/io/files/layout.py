"""Detection of the table in a text file or a sheet, between any titles and any footer."""

from collections import Counter
from collections.abc import Collection, Sequence

import pandas as pd

from bayesreg import limits
from bayesreg.errors import InputError, join_names
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import is_missing_value
from bayesreg.io.values.dates import is_date_like
from bayesreg.io.values.names import fold_case, normalize_text
from bayesreg.io.values.numbers import is_number_like

type Lines = Sequence[Sequence[str]]

SAMPLE_LINE_COUNT = 2 * limits.LINES_ABOVE_HEADER

END_MARKS = ("```", "\x1a")  # of a Markdown block, and of a DOS file


def count_sampled_lines(options: ReadOptions) -> int:
    """Return how many lines must be read to find the header and sample the rows under it."""
    return (options.header_row or 0) + (options.skip_rows or 0) + SAMPLE_LINE_COUNT


def count_matches(line: Sequence[str], expected: Collection[str]) -> int:
    """Return the number of `expected` names in `line`, ignoring case and spacing."""
    return len(set(map(fold_case, line)) & set(map(fold_case, expected)))


def get_modal_width(lines: Lines) -> int:
    """Return the number of non-empty cells per line that accounts for the most cells; the larger in a tie."""
    counts = Counter(sum(map(bool, line)) for line in lines if any(line))
    return max(counts, key=lambda width: (counts[width] * width, width), default=0)


def find_header_index(lines: Lines, options: ReadOptions, expected: Collection[str]) -> int:
    """Return the index of the line with the most `expected` names, or else of the first full-width line."""
    if options.header_row:
        return options.header_row - 1
    width, head = get_modal_width(lines), lines[: limits.LINES_ABOVE_HEADER + 1]
    counts = [sum(map(bool, line)) for line in head]
    matches = [count_matches(line, expected) for line in head] if expected else []
    if any(matches):
        return max(range(len(head)), key=lambda i: (matches[i], counts[i] >= width - 1, counts[i] > 1))
    nonempty = [i for i, count in enumerate(counts) if count]
    first_row = next((i for i in nonempty if not head[i][0].startswith("#")), 0)
    if first_row and all(map(is_number_like, filter(None, head[first_row]))):
        return max((i for i in nonempty if i < first_row), default=first_row)  # as `numpy.savetxt` writes it
    # A written index has no name, so a header may be one cell short.
    wide = [i for i in nonempty if counts[i] >= max(width - (not head[i][0]), min(width, 2))]
    # Titles can be as wide as a narrow table. Then they end in an empty line, or hold a date or a number.
    has_value = [any(classify_cell(cell, options) != "text" for cell in head[i] if cell) for i in wide]
    for k, i in enumerate(wide[1 : len(wide) // 2], 1):
        starts_table = not counts[i - 1] and counts[i + 1] and not has_value[k] and all(has_value[k + 1 :])
        if starts_table and 2 * sum(has_value[:k]) < k and _is_unrepeated(head[i], lines[i + 1 :]):
            return i
    for k, i in enumerate(wide[:3]):
        if not has_value[k] and (k == 0 or any(has_value[k:]) or i > wide[k - 1] + 1):
            return i
    if wide and not all(map(is_number_like, head[wide[0]])):
        return wide[0]
    return nonempty[0] if nonempty else 0


def _is_unrepeated(names: Sequence[str], below: Lines) -> bool:
    return not any(name and name == cell for line in below for name, cell in zip(names, line, strict=False))


def classify_cell(cell: str, options: ReadOptions) -> str | None:
    """Return "date", "number" or "text", or None for a missing value."""
    if is_missing_value(cell, options):
        return None
    return "date" if is_date_like(cell) else "number" if is_number_like(cell) else "text"


def find_header(lines: Lines, options: ReadOptions, expected: Collection[str]) -> tuple[int, list[str]]:
    """Return the index of the header in `lines`, and its normalised names."""
    index = find_header_index(lines, options, expected)
    if not lines[index:] or not any(lines[index]):
        raise InputError("There is no header. Add a line of column names, or check the option `header_row`.")
    return index, [normalize_text(name) for name in lines[index]]


def _is_blank(cells: pd.Series) -> pd.Series:
    return cells.isna() if cells.dtype.kind in "fiub" else cells.astype("str").str.strip().fillna("") == ""


def apply_header(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Return `frame` with the column `names`, without blank rows and cells after a trailing separator."""
    blank = pd.DataFrame({i: _is_blank(column) for i, column in frame.items()})
    filled = [i for i in frame.columns if not blank[i].all()]
    if extra_columns := [i for i in filled if i >= len(names)]:
        row = frame[~blank[extra_columns[0]]].iloc[0].dropna()
        raise InputError(
            f"The row {join_names(cell for cell in row if cell != '')} has more cells than the header "
            f"({join_names(names)}). Check the options `separator` and `header_row`, and the file's quotes."
        )
    kept = [i for i, name in enumerate(names) if name or i in filled]
    frame = frame.loc[~blank.all(axis=1), kept].reset_index(drop=True)
    return frame.set_axis([names[i] or f"Unnamed: {i}" for i in kept], axis=1)


def strip_footer(frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return the last block of a table without its `skip_footer` rows, or without an end-of-text mark."""
    if options.skip_footer is not None:
        return frame.iloc[: max(len(frame) - options.skip_footer, 0)]
    return frame.iloc[:-1] if frame.size and str(frame.iat[-1, 0]) in END_MARKS else frame
