"""Expansion of a path, glob pattern, directory or list into files, which are read as one table."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from bayesreg import limits
from bayesreg.errors import InputError
from bayesreg.io.conventions import Fact, load_facts, store_facts
from bayesreg.io.files.reading import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES, read_blocks
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.labels import merge_level_orders, to_label, to_labels
from bayesreg.io.values.names import Header
from bayesreg.io.values.zones import apply_zone, get_zone, merge_zones
from bayesreg.keywords import check_keywords, select_fields

_TABLE_SUFFIXES = (*PARQUET_SUFFIXES, ".csv", ".tsv", ".csv.gz", ".tsv.gz")
_SCAN_BLOCK_CELLS = 2_000_000

type SourceFile = tuple[Path, dict[str, str | None]]  # with its Hive partition's columns (year=2024/)


def is_file_source(data: Any) -> bool:
    """Return whether `data` is a path or a non-empty sequence of paths."""
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask") and hasattr(data, "to_delayed")


def should_stream(data: Any) -> bool:
    """Return whether `data` is a Dask DataFrame, or files that are too large to load at once."""
    if not is_file_source(data):
        return is_dask(data)
    return sum(_estimate_cell_count(path) for path, _ in list_files(data)) > limits.CELLS_LOADED_WHOLE


def _estimate_cell_count(path: Path) -> float:
    """Estimate the number of cells in a file; 0 if it is unreadable, which its reader later reports."""
    suffix = path.suffix.lower()
    with suppress(OSError, ValueError):
        if suffix in PARQUET_SUFFIXES:
            import pyarrow.parquet as pq

            with path.open("rb") as stream:
                metadata = pq.read_metadata(stream)
            return metadata.num_rows * metadata.num_columns
        if suffix not in WORKBOOK_SUFFIXES:
            return path.stat().st_size / (3 if suffix == ".gz" else 10)
    return 0


def list_files(source: Any) -> list[SourceFile]:
    """Return the files of `source`, in the order of a list, and otherwise sorted."""
    if isinstance(source, list | tuple):
        return [file for item in source for file in list_files(item)]
    path = Path(source).expanduser()
    if os.path.isdir(path):  # noqa: PTH112  Path.is_dir raises on a name that is too long.
        members = [member.relative_to(path) for member in sorted(path.rglob("*")) if member.is_file()]
        tables = [member for member in members if member.name.lower().endswith(_TABLE_SUFFIXES)]
        visible = [member for member in tables if not any(part[0] in "._" for part in member.parts)]
        files = [(path / member, _parse_partition(member)) for member in visible]
    elif not os.path.lexists(path) and any(wildcard in str(path) for wildcard in "*?["):
        files = [(Path(name), {}) for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    else:
        return [(path, {})]
    if not files:
        raise InputError(f"There are no CSV or Parquet files at {path}.")
    return files


def read_file_blocks(
    file: SourceFile, options: ReadOptions, selection: ColumnSelection, block_cells: int | None
) -> Iterator[pd.DataFrame]:
    """Yield the blocks of `file`, with its partition columns added."""
    path, constants = file
    stored = replace(selection, columns=[name for name in selection.columns if name not in constants])
    for block in read_blocks(path, options, stored, block_cells):
        for name, text in constants.items():
            is_number = text is not None and text.isdecimal() and text == str(int(text))
            block[name] = int(str(text)) if is_number and name not in options.text_columns else text
        yield block


def read_files(source: Any, options: ReadOptions, selection: ColumnSelection) -> pd.DataFrame:
    """Return all rows of the files of `source` as one frame."""
    if not is_file_source(source):
        raise InputError(f"Expected the path of a file, not {type(source).__name__}.")
    files = list_files(source)
    if len(files) > 1:
        options = with_file_scan(files, options, selection)
    frames = [block for file in files for block in read_file_blocks(file, options, selection, None)]
    if len(frames) == 1:
        return frames[0]
    if any(frame.columns.has_duplicates for frame in frames):
        raise InputError("The files cannot be joined, because one of them repeats a column name.")
    return _concatenate_frames([_match_names(frame, Header(frames[0].columns)) for frame in frames])


def with_file_scan(
    files: Sequence[SourceFile], options: ReadOptions, selection: ColumnSelection
) -> ReadOptions:
    """Return `options` under which an ambiguous column takes the notation of the other `files`."""

    @cache
    def scan_files() -> frozenset[Fact]:
        facts = set[Fact]()
        for file in files:
            with suppress(InputError):  # raised again when the file itself is read
                for block in read_file_blocks(file, options, selection, _SCAN_BLOCK_CELLS):
                    facts |= load_facts(block.attrs)
        return frozenset(facts)

    return options.with_conventions((), scan_files)


def _concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Stack `frames`. A column that is categorical or zoned in all of them stays so."""
    table = pd.concat(frames, ignore_index=True)
    for name, dtype in frames[0].dtypes.items():
        if not isinstance(dtype, pd.CategoricalDtype | pd.DatetimeTZDtype) or table[name].dtype == dtype:
            continue
        parts = [frame[name].array for frame in frames if name in frame]
        if all(isinstance(part, pd.Categorical) for part in parts):
            categories = {to_label(value): value for part in parts for value in part.categories}
            order = merge_level_orders([list(to_labels(part).categories) for part in parts])
            table[name] = pd.Categorical(table[name], [categories[label] for label in order], dtype.ordered)
        elif all(zones := list(map(get_zone, parts))):
            table[name] = apply_zone(pd.to_datetime(table[name], utc=True).array, merge_zones(zones))
    store_facts(table.attrs, frozenset().union(*(load_facts(frame.attrs) for frame in frames)))
    return table


def _match_names(frame: pd.DataFrame, header: Header) -> pd.DataFrame:
    """Return `frame` with the spelling in `header` of each name that differs only in case or spacing."""
    renamed = frame.rename(columns=lambda name: header.find_column(str(name)) or name)
    return frame if renamed.columns.has_duplicates else renamed


@check_keywords
def read_table(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    header_row: int | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    sheet: str | int | None = None,
    date_format: str | None = None,
    day_first: bool | None = None,
    date_origin: str | None = None,
    time_zone: str | None = None,
    missing_values: str | float | Sequence[str | float] | None = None,
    text_columns: str | Sequence[str] = (),
    label_case: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file, and parse its numbers, dates and missing values.

    An option that is None is inferred from the table. A column with an ambiguous cell stays text, and a model
    that uses it raises an error that names the cell and the option that resolves it.

    Args:
        path: A file, or a directory, glob pattern or list whose files are concatenated.
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark, "." or ",".
        thousands: The thousands separator: ",", ".", " " or "'".
        encoding: The text encoding, such as "cp1252" or "utf-16".
        header_row: The line of the column names, counting from 1.
        skip_rows: The number of rows below the header that are not data.
        skip_footer: The number of rows at the end that are not data.
        sheet: The name of a workbook's sheet, or its number counting from 1.
        date_format: The `strptime` format of dates, such as "%d/%m/%Y".
        day_first: Whether 01/02/2024 is the first of February.
        date_origin: The date that is day 0. It has an effect only in the `read` options of a fit.
        time_zone: The IANA zone of the times, such as "Europe/Berlin".
        missing_values: The cells, besides empty ones, that mean a missing value. They replace the defaults.
        text_columns: The columns to keep as text, without parsing.
        label_case: "merge" or "keep", for labels that differ only in letter case or spacing. It has an effect
            only in the `read` options of a fit.

    Returns:
        The table. Its `attrs` record the notation of numbers and dates, which a fit applies to new rows.

    Raises:
        InputError: An option is unknown or invalid, a file cannot be read, the header does not match the
            rows, or the table contains rows of totals.

    Examples:
        >>> import bayesreg as br
        >>> br.read_table(br.datasets.path("engel")).shape
        (235, 2)
    """
    return read_files(
        path, ReadOptions(**select_fields(ReadOptions, locals())), ColumnSelection((), whole=True)
    )


def _parse_partition(path: Path) -> dict[str, str | None]:
    """Return the columns that the directories of `path` define, as in year=2024/part.csv."""
    pairs = (part.split("=", 1) for part in map(unquote, path.parts[:-1]) if "=" in part)
    return {name: None if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in pairs}
