"""The reader of CSV and TSV files."""

import csv
import gzip
import re
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, compress, islice
from pathlib import Path
from typing import IO

import pandas as pd

from bayesreg import limits
from bayesreg.errors import InputError, join_names
from bayesreg.io.conventions import DECIMAL
from bayesreg.io.files import layout
from bayesreg.io.files.header_checks import locate_data
from bayesreg.io.files.layout import END_MARKS, count_matches, count_sampled_lines, get_modal_width
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import MISSING_LABELS
from bayesreg.io.values.dates import is_date_like, matches_date_format
from bayesreg.io.values.names import fold_case
from bayesreg.io.values.numbers import find_decimal_marks, is_number_like

_SAMPLE_CELL_COUNT = 10_000
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_COMMENT_MARKER = re.compile(r"^(?:#+|%+|//) ?")
_EMPTY_CELLS = MISSING_LABELS | {""}
_SEPARATORS = "\t;,| "  # in order of preference


class DelimitedFile:
    """A CSV or TSV file, whose separator and header are detected from its first lines."""

    def __init__(self, path: Path, options: ReadOptions, expected: Collection[str]) -> None:
        self.path, self.options = path, options
        with self._open_text() as stream:
            head = list(islice(stream, count_sampled_lines(options)))
        for number, line in enumerate(head, 1):
            if "\0" in line:  # pandas would silently end the cell there
                raise InputError(
                    f"Line {number} has a NUL character. Remove it or, if the file is UTF-16, "
                    "set the option `encoding`."
                )
        self.separator = options.separator or _detect_separator(head, options, expected)
        lines, line_numbers = _split_lines(head, self.separator)
        row, names = layout.find_header(lines, options, expected)
        lines[row] = self.names = self._strip_comment_marker(names, lines[row + 1 :], expected)
        start = locate_data(lines, row, options, expected)
        self.sample, self._skip_count = lines[start:], line_numbers[start - 1]
        self._width = _count_columns(self.names)
        if self.separator != " ":
            self._check_any_row_is_full()

    def _strip_comment_marker(
        self, names: list[str], rows: list[list[str]], expected: Collection[str]
    ) -> list[str]:
        """Return `names` without the marker of a header that is a comment, as `numpy.savetxt` writes it."""
        first_name = _COMMENT_MARKER.sub("", names[0])
        if names[0] and not first_name and self.separator == " ":
            return names[1:] if get_modal_width(rows) < sum(map(bool, names)) else names
        is_expected = count_matches([first_name], expected) > count_matches(names[:1], expected)
        return [first_name, *names[1:]] if is_expected else names

    def _iterate_rows(self) -> Iterator[list[str]]:
        """Yield the cells of each row of data that is not empty."""
        with self._open_text() as stream:
            lines = (line.rstrip(" \n") + "\n" for line in islice(stream, self._skip_count, None))
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.separator != "\t")
            pending = deque[list[str]]()
            try:
                for row in filter(any, reader):
                    pending.append(row)
                    if len(pending) > (self.options.skip_footer or 0) and row[0] not in END_MARKS:
                        yield pending.popleft()
            except csv.Error as error:
                raise InputError(f"A row cannot be read: {error}. Check its quotes.") from None

    def _check_any_row_is_full(self) -> None:
        """Reject a file whose rows are all shorter than the header, since its names may be shifted.

        A single row may omit its trailing empty cells.
        """
        rows = chain(filter(any, self.sample), self._iterate_rows())
        if all(len(row) < self._width for row in rows) and (first_row := next(self._iterate_rows(), None)):
            advice = "No row is complete. Remove the extra name, or quote one that has a separator"
            raise self._build_short_row_error(first_row, advice)

    def _check_every_row_is_full(self) -> None:
        """Reject any short row of a space-separated file, where an empty cell would shift the later cells."""
        if row := next((row for row in self._iterate_rows() if len(row) < self._width), None):
            raise self._build_short_row_error(row, "Write NA for an empty cell, and quote a name with spaces")

    def _build_short_row_error(self, row: list[str], advice: str) -> InputError:
        return InputError(
            f"The header has {self._width} names ({join_names(self.names)}), but the row {join_names(row)} "
            f"has {len(row)} cells. {advice}; or check `separator`, `header_row` and `skip_footer`."
        )

    def _open_text(self) -> IO[str]:
        encoding = "utf-8-sig" if self.options.encoding == "utf-8" else self.options.encoding
        return (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rt", encoding=encoding)

    def read_blocks(self, labels: set[str], block_cells: int | None) -> Iterator[pd.DataFrame]:
        """Yield the rows below the header. pandas parses only the columns that start with plain numbers."""
        widths = sorted(len(line) for line in [self.names, *self.sample] if line)
        width, median = widths[-1] + 1, widths[len(widths) // 2]
        if width > limits.FILE_COLUMNS or (width > median + 1_000 and len(self.sample) > 2):
            raise InputError(
                f"A line has {width - 1:,} cells, and most have {median:,}. The limits are "
                f"{limits.FILE_COLUMNS:,} cells, and 1,000 more than most."
            )
        plain = [
            i for i, name in enumerate(self.names) if fold_case(name) not in labels and self._is_plain(i)
        ]
        stated = self.options.missing_values
        missing = {i: ["", *(MISSING_LABELS if stated is None else stated)] for i in plain}
        if plain and stated is None:
            missing[plain[0]] = [""]  # otherwise a row of NAs is dropped as blank, and is not counted
        with self._open_text() as stream:
            list(islice(stream, self._skip_count))
            try:
                chunks = pd.read_csv(
                    stream,
                    sep=self.separator,
                    header=None,
                    names=range(width),
                    index_col=False,
                    dtype=dict.fromkeys(set(range(width)) - set(plain), "str"),
                    keep_default_na=False,
                    na_values=missing,
                    skipinitialspace=self.separator != "\t",
                    low_memory=False,
                    chunksize=block_cells and max(block_cells // width, 1),
                )
                may_have_short_rows = self.separator == " "
                for block in chunks if block_cells else [chunks]:
                    if may_have_short_rows and (block[self._width - 1].fillna("") == "").any():
                        self._check_every_row_is_full()
                        may_have_short_rows = False
                    if not self.options.separator and len(self.names) > 1:
                        self._reject_quoted_rows(block)
                    yield layout.apply_header(block, self.names)
            except pd.errors.ParserError as error:
                problem = str(error).rpartition(": ")[2].strip()
                problem = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + self._skip_count), problem)
                raise InputError(f"A row does not fit the header: {problem}. Check its quotes.") from None

    def _reject_quoted_rows(self, block: pd.DataFrame) -> None:
        """Reject a cell in which two stray quotes, such as ditto marks, enclose whole rows."""
        width = len(self.names)
        numeric = [dtype.kind in "fiu" for dtype in block.dtypes]
        for index, column in block.select_dtypes("str").items():
            for cell in column[column.str.contains("\n", regex=False)]:
                rows = [line.split(self.separator) for line in cell.split("\n")]
                row_widths = [width - index, *[width] * (len(rows) - 2), index + 1]
                if list(map(len, rows)) != row_widths or not any(map(is_number_like, chain(*rows))):
                    continue
                rows[0] = [""] * index + rows[0]
                fields = (field.strip() for row in rows for field in compress(row, numeric))
                if all(is_number_like(field) or field in _EMPTY_CELLS for field in fields):
                    raise InputError(
                        f"The cell {cell!r:.80} seems to hold whole rows, between two stray quotes. Remove "
                        "them or, if it is one cell, state the option `separator`."
                    )

    def _is_plain(self, index: int) -> bool:
        """Return whether the sampled cells of column `index` are numbers that pandas parses correctly."""
        rows = self.sample[: _SAMPLE_CELL_COUNT // len(self.names) + 5]
        column = [row[index] for row in rows if index < len(row) and row[index] not in _EMPTY_CELLS]
        if self.options.decimal_mark == "," or not column or not all(map(_PLAIN_NUMBER.fullmatch, column)):
            return False
        if matches_date_format(column, self.options):
            return False
        # Where 1.234 could mean 1234, the decision is left to the type inference, which sees all columns.
        if find_decimal_marks(column) == {"."}:
            return True
        has_decimal_commas = self.options.conventions.get_value(DECIMAL, scan=False) == ","
        return self.separator == "," and "." not in "".join(column) and not has_decimal_commas


def _split_lines(head: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the cells of each row, and the number of the line on which each row ends."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=separator != "\t")
    rows, ends = [], []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} cannot be read: {error}. Check its quotes.") from None
    return rows, ends


def _detect_separator(head: list[str], options: ReadOptions, expected: Collection[str]) -> str:
    """Return the separator under which the rows best fit a header; a tab for a file of one column."""
    # Quotes are not recognised under a wrong separator, so quoted text could be mistaken for a table.
    text = re.sub(r'"[^"]*"', lambda quoted: re.sub("[\t;,|\n]", "", quoted[0]), "".join(head))
    scores = {}
    for separator in filter(text.__contains__, _SEPARATORS):
        with suppress(InputError):
            lines = _split_lines(text.split("\n"), separator)[0]
            row, names = layout.find_header(lines, options, expected)
            rows = list(filter(any, lines[row + 1 :]))
            if _is_table(names, rows, is_spaced=separator == " "):
                scores[separator] = count_matches(names, expected), _score_widths(names, rows)
    return max(scores, key=scores.__getitem__, default="\t")


def _is_table(names: list[str], rows: list[list[str]], is_spaced: bool) -> bool:
    """Return whether `names` and `rows` form a table.

    Spaces also occur inside names, labels and dates, so `is_spaced` requires words above numbers.
    """
    split = [row for row in rows if len(row) > 1]
    if not is_spaced:
        return len(names) > 1 and bool(split or not rows)
    numbers = (any(map(is_number_like, row)) and not is_date_like(" ".join(row)) for row in split[:3])
    return len(names) > 1 and bool(split) and all(numbers) and not any(map(is_number_like, names))


def _score_widths(names: list[str], rows: list[list[str]]) -> int:
    """Sum 1 for each row that is as wide as `names`, ignoring trailing separators, and -2 for any other."""
    width = _count_columns(names)
    return sum(1 if len(row) >= width and not any(row[width:]) else -2 for row in rows)


def _count_columns(names: list[str]) -> int:
    return max((i for i, name in enumerate(names, 1) if name), default=0)
