"""The reader of Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
import zlib
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from bayesreg import limits
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.io.files import layout
from bayesreg.io.files.header_checks import locate_data
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.cells import is_missing_value
from bayesreg.io.values.dates import NAMED_AS_DATE, SERIAL_RANGE, is_date_like
from bayesreg.io.values.labels import to_label
from bayesreg.io.values.names import fold_case

type Sheet = list[list[Any]]

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_VALUE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,10})"[^<>/]*>(?!</)')
# For unformatted dates in a workbook that counts days from 1904, and not from 1900:
_EPOCH_1904 = datetime.datetime(1904, 1, 1)
_SERIAL_RANGE = (SERIAL_RANGE[0] - 1462, SERIAL_RANGE[1])  # the two epochs are 1,462 days apart
_SERIAL = re.compile(r"[0-9]{5}(?:\.[0-9]+)?")
# The workbook reader does not expose the date system. By archive member, the setting that selects 1904:
_SETTINGS = {
    "xl/workbook.xml": rb"""date1904\s*=\s*["'](?:1|true)""",
    "content.xml": rb"""null-date[^>]*date-value=["']1904""",
}
_XLSB_FLAGS = re.compile(rb"\x99\x01.(.)", re.DOTALL)  # the record BrtWbProp
_XLS_FLAGS = re.compile(rb"\x22\x00\x02\x00([\x00\x01])\x00")  # the record Date1904


def read_sheet(path: Path, options: ReadOptions, selection: ColumnSelection) -> pd.DataFrame:
    """Return the table in the sheet `options.sheet`, or else in the only one with the selected columns."""
    try:
        _check_size(path)
        sheets = _load_sheets(path, options.sheet)
    except (CalamineError, zipfile.BadZipFile, zlib.error, ElementTree.ParseError, RuntimeError) as error:
        advice = "If it is really a text file, give it the suffix .csv."
        raise InputError(f"The file is not a readable workbook: {error}. {advice}") from None
    expected, heads, scores = selection.columns, {}, {}
    for name, rows in sheets.items():
        lines = [list(map(to_label, row)) for row in rows[: layout.count_sampled_lines(options)]]
        table, heads[name] = lines[layout.find_header_index(lines, options, expected) :], lines
        is_table = sum(map(any, table)) > 1 and layout.get_modal_width(table) > 1
        scores[name] = layout.count_matches(table[0], expected) if table else 0, is_table, bool(rows)
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and sheets[best[0]]:
        raise InputError(f"The sheets {join_names(best)} could each hold the table. Set the option `sheet`.")
    start, names = layout.find_header(heads[best[0]], options, expected)
    rows = sheets[best[0]][locate_data(heads[best[0]], start, options, expected) :]
    sheet = layout.apply_header(pd.DataFrame(rows, columns=range(len(names)), dtype=object), names)
    return _convert_serials(sheet, options, selection) if _uses_1904_epoch(path) else sheet


def _load_sheets(path: Path, sheet: str | int | None) -> dict[str, Sheet]:
    with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
        names = book.sheet_names
        if sheet is not None:
            numbered = {str(i): name for i, name in enumerate(names, 1)} | {name: name for name in names}
            if str(sheet) not in numbered:
                raise make_name_error("sheet", sheet, names)
            names = [numbered[str(sheet)]]
        loaded = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        return {worksheet.name: worksheet.to_python(skip_empty_area=False) for worksheet in loaded}


def _check_size(path: Path) -> None:
    """Reject a workbook that exceeds the limits.

    A sheet is loaded as a dense rectangle, so a small file with one distant cell could exhaust the memory.
    """
    size, cell_count = path.stat().st_size, 0
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            for name in archive.namelist():
                if size <= limits.WORKBOOK_BYTES and (name == "content.xml" or "worksheets/" in name):
                    count_cells = _count_ods_cells if name == "content.xml" else _count_xlsx_cells
                    with archive.open(name) as part:
                        cell_count += count_cells(part)
    if size > limits.WORKBOOK_BYTES or cell_count > limits.WORKBOOK_CELLS:
        raise InputError(
            f"The workbook is past the limits of {limits.WORKBOOK_BYTES:,} bytes unpacked and "
            f"{limits.WORKBOOK_CELLS:,} cells up to its last rows and columns. Delete any stray cells "
            "far from the table, or save the table as CSV."
        )


def _count_xlsx_cells(stream: IO[bytes]) -> int:
    """Count the cells of an XLSX sheet up to its last non-empty row and column."""
    n_rows, letters, text = 0, set[bytes](), b""
    while chunk := stream.read(2**22):
        text = text[-500:] + chunk  # a tag may lie across two reads
        if references := _FILLED_CELL.findall(text):
            columns, rows = zip(*references, strict=True)
            n_rows = max(n_rows, *map(int, set(rows)))
            letters.update(columns)
    numbers = (sum((letter - 64) * 26**k for k, letter in enumerate(column[::-1])) for column in letters)
    return n_rows * max(numbers, default=0)


def _count_ods_cells(stream: IO[bytes]) -> int:
    """Count the same cells over all sheets of an OpenDocument file, which is run-length encoded."""
    cell_count = row = n_rows = n_columns = 0
    for _, element in ElementTree.iterparse(stream):
        if element.tag == f"{_ODS}table-row":
            row += int(element.get(f"{_ODS}number-rows-repeated", 1))
            ends = accumulate(int(cell.get(f"{_ODS}number-columns-repeated", 1)) for cell in element)
            if filled := [end for cell, end in zip(element, ends, strict=True) if _ODS_VALUE in cell.attrib]:
                n_rows, n_columns = row, max(n_columns, filled[-1])
            element.clear()
        elif element.tag == f"{_ODS}table":
            cell_count += n_rows * n_columns
            row = n_rows = n_columns = 0
    return cell_count


def _convert_serials(sheet: pd.DataFrame, options: ReadOptions, selection: ColumnSelection) -> pd.DataFrame:
    """Return `sheet` with the serial numbers in its date columns converted to dates counted from 1904."""
    date_names, text_names = set(map(fold_case, selection.dates)), set(map(fold_case, options.text_columns))
    for index, (name, column) in enumerate(sheet.items()):
        cells = {cell for cell in map(to_label, column.unique()) if not is_missing_value(cell, options)}
        others = [cell for cell in cells if _parse_serial(cell) is cell]
        is_date_column = others or NAMED_AS_DATE.fullmatch(name) or fold_case(name) in date_names
        is_date_column = is_date_column and 2 * sum(map(is_date_like, others)) >= len(others)
        if is_date_column and len(others) < len(cells) and fold_case(name) not in text_names:
            sheet.isetitem(index, pd.Series(map(_parse_serial, column), dtype=object))
    return sheet


def _parse_serial(cell: Any) -> Any:
    """Return the date that `cell` is the serial number of, or else `cell`."""
    text = to_label(cell)
    if not _SERIAL.fullmatch(text) or not _SERIAL_RANGE[0] <= float(text) <= _SERIAL_RANGE[1]:
        return cell
    return _EPOCH_1904 + datetime.timedelta(seconds=round(float(text) * 86_400))


def _uses_1904_epoch(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        flags = _XLS_FLAGS.search(path.read_bytes())
    else:
        with zipfile.ZipFile(path) as archive:
            if "xl/workbook.bin" not in (members := archive.namelist()):
                names = _SETTINGS.keys() & members
                return any(re.search(_SETTINGS[name], archive.read(name)) for name in names)
            flags = _XLSB_FLAGS.search(archive.read("xl/workbook.bin"))
    return bool(flags and flags[1][0] & 1)
