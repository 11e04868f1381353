"""Reading of one file by its suffix. Text becomes numbers or dates where that is unambiguous."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import InputError
from bayesreg.io.conventions import DECIMAL, Fact, store_facts
from bayesreg.io.files.delimited import DelimitedFile
from bayesreg.io.files.header_checks import check_first_row, check_header_not_repeated
from bayesreg.io.files.layout import strip_footer
from bayesreg.io.files.parquet import read_parquet_blocks
from bayesreg.io.files.totals import compress_rows, reject_totals
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.cells import CellError
from bayesreg.io.values.dates import is_period_name
from bayesreg.io.values.evidence import SAMPLE_ROW_COUNT, find_column_facts, get_stated_facts
from bayesreg.io.values.labels import make_factor
from bayesreg.io.values.missing import find_missing_labels, get_kept_markers, make_label_facts
from bayesreg.io.values.names import fold_case
from bayesreg.io.values.numbers import AMBIGUOUS_MARK, find_decimal_marks
from bayesreg.io.values.text_column import TextColumn

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_blocks(
    path: Path, options: ReadOptions, selection: ColumnSelection, block_cells: int | None
) -> Iterator[pd.DataFrame]:
    """Yield the table in blocks of about `block_cells` cells. A workbook, or None, gives one block."""
    try:
        if path.is_fifo() or path.is_char_device():
            raise InputError("A table is read more than once, so it must be a file and not a pipe.")
        if path.suffix.lower() in PARQUET_SUFFIXES:
            yield from read_parquet_blocks(path, options, selection, block_cells)
        elif path.suffix.lower() in WORKBOOK_SUFFIXES:
            from bayesreg.io.files.workbooks import read_sheet

            sheet = read_sheet(path, options, selection)
            yield from _convert_blocks(iter([sheet]), _ColumnTypes(options, selection))
        else:
            file = DelimitedFile(path, options, selection.columns)
            types = _ColumnTypes(options, selection, semicolons=file.separator == ";")
            yield from _convert_blocks(file.read_blocks(types.labels, block_cells), types)
    except InputError as error:
        raise InputError(f"In {path}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding} text. If it is a text file, set the option `encoding`: "
            "files from Windows are often 'cp1252' or 'utf-16'."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, NotImplementedError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error


def _convert_blocks(blocks: Iterator[pd.DataFrame], types: _ColumnTypes) -> Iterator[pd.DataFrame]:
    """Check, convert and yield `blocks` with a lookahead of one, since the last may end in a footer."""
    options, block, previous_rows = types.options, next(blocks), list[pd.DataFrame]()
    checks_totals = types.selection.observed and options.skip_footer is None
    if types.selection.observed:
        check_first_row(((name, column.array) for name, column in block.items()), options)
        check_header_not_repeated(block)
    for next_block in blocks:
        check_header_not_repeated(next_block)
        if len(next_block) < (options.skip_footer or 0):
            block = pd.concat([block, next_block], ignore_index=True)
        else:
            block = types.convert_block(block)
            if checks_totals:
                previous_rows = [compress_rows(pd.concat([*previous_rows, block]))]
            yield block
            block = next_block
    block = types.convert_block(strip_footer(block, options))
    if checks_totals:
        reject_totals(pd.concat([*previous_rows, block]), types.text_names)
    yield block


class _ColumnTypes:
    """Converts the blocks of one file. The notation that one column establishes applies to the others.

    `convert_block` stores those facts in each block's `attrs`.
    """

    def __init__(self, options: ReadOptions, selection: ColumnSelection, semicolons: bool = False) -> None:
        self.options, self.selection, self._has_semicolons = options, selection, semicolons
        self.text_names = set(map(fold_case, options.text_columns))
        self.labels = self.text_names | set(map(fold_case, selection.labels))  # case-folded names
        self._facts = get_stated_facts(options)

    def convert_block(self, block: pd.DataFrame) -> pd.DataFrame:
        """Return `block` with its selected text columns converted to their inferred types."""
        for name, raw in block.items():
            if fold_case(name) not in self.text_names:
                self._facts |= self._find_facts(raw, is_label=fold_case(name) in self.labels)
        options = self.options.with_conventions(self._facts)
        block = block.copy(deep=False)
        for i, (name, raw) in enumerate(block.items()):
            if raw.dtype.kind not in "fiub" and self.selection.has_column(name):
                block.isetitem(i, self._convert_column(name, TextColumn(raw.array, options)))
        store_facts(block.attrs, self._facts)
        return block

    def _find_facts(self, raw: pd.Series, is_label: bool) -> set[Fact]:
        if raw.dtype.kind not in "fiub":
            return find_column_facts(raw.array, self.options, is_label)
        values = raw.to_numpy()[:SAMPLE_ROW_COUNT].astype(float)
        return {(DECIMAL, ".")} if (np.floor(values) < values).any() else set()

    def _convert_column(self, name: str, column: TextColumn) -> Any:
        if fold_case(name) in self.text_names:
            return self._read_labels(name, column, missing=())
        is_label = fold_case(name) in self.labels
        # Dates and decimal commas are parsed even in labels: new rows may hold them as dates and numbers.
        if column.kind == "number":
            is_text = (is_label and "," not in "".join(column.present)) or column.is_identifier
        else:
            is_text = column.kind == "factor" or (is_label and any(map(is_period_name, column.present)))
        kept_markers = get_kept_markers(name, self.options)
        if is_text or kept_markers:
            missing = find_missing_labels(column.texts, column.options, is_file=True) - kept_markers
            return self._read_labels(name, column, missing)
        if self._has_semicolons and not column.options.decimal_mark and column.kind == "number":
            _reject_dotted_thousands(name, column)
        return _parse_column(column, is_label)

    def _read_labels(self, name: str, column: TextColumn, missing: Collection[str]) -> Any:
        """Return the column as text, and record the markers that it keeps as labels."""
        self._facts |= make_label_facts(name, set(column.texts).difference(missing))
        return _to_text(column, missing)


def _parse_column(column: TextColumn, is_label: bool) -> Any:
    try:
        if column.kind == "date":
            return column.parse_dates() if is_label else column.read_zoned_dates()
        values = column.parse_numbers()
    except CellError:
        return _to_text(column, missing=())
    if column.is_boolean:
        return pd.array(values, dtype="boolean") if np.isnan(values).any() else values.astype(bool)
    is_integer = (np.abs(values) < 2**53).all() and not (values % 1).any()
    return values.astype(np.int64) if is_integer else values


def _to_text(column: TextColumn, missing: Collection[str]) -> Any:
    return make_factor(column.codes, ["" if text in missing else text for text in column.texts]).astype("str")


def _reject_dotted_thousands(name: str, column: TextColumn) -> None:
    """Reject an ambiguous 1.234: in locales that separate cells with semicolons, it usually means 1234."""
    dotted = [cell for cell in column.present if "." in cell]
    is_ambiguous = dotted and len(find_decimal_marks(column.present)) == 2
    if is_ambiguous and not column.options.conventions.get_value(DECIMAL):
        raise InputError(f"Column {name!r}: {dotted[0]!r} {AMBIGUOUS_MARK}.")
