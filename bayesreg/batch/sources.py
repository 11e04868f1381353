"""Reading and hashing of a batch's tables."""

import hashlib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.tables import from_polars, unwrap_table, with_index_columns
from bayesreg.errors import InputError
from bayesreg.io.files.reading import PARQUET_SUFFIXES
from bayesreg.io.files.sources import is_dask, is_file_source, list_files, read_file_blocks, read_files
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.labels import to_label
from bayesreg.io.values.names import Header

_SAMPLE_CELL_COUNT = 200_000

type Label = tuple[str, ...]  # a group's value in each `by` column


def read_rows(source: Any, options: ReadOptions, by: Label, required: ColumnSelection) -> pd.DataFrame:
    """Return files, a frame or a mapping of arrays as a pandas frame. Files keep `by` as verbatim text."""
    required = replace(required, columns=(*by, *required.columns))
    if is_file_source(source):
        options = options.replace(text_columns=(*options.text_columns, *by))
        return read_files(source, options, required).rename(columns=str)
    return with_index_columns(_to_frame(source), required.columns).rename(columns=str)


def read_new_rows(source: Any, options: ReadOptions, by: Label, required: ColumnSelection) -> pd.DataFrame:
    """Return the rows to predict. Pass-through columns, such as IDs, stay text if parsing changes them."""
    required = replace(required, observed=False)
    frame = read_rows(source, options, by, required)
    if frame.columns.has_duplicates:
        raise InputError(f"The column {frame.columns[frame.columns.duplicated()][0]!r} is there twice.")
    passthrough = frame.columns.difference(find_columns(frame, (*by, *required.columns)))
    if len(passthrough) and any(
        path.suffix.lower() not in PARQUET_SUFFIXES for path in list_input_files(source)
    ):
        text_frame = read_rows(source, options, (*by, *passthrough), required)
        for name in passthrough if len(text_frame) == len(frame) else ():
            pairs = zip(frame[name].tolist(), text_frame[name].fillna("").tolist(), strict=True)
            if any(text and text != str(value) and text != to_label(value) for value, text in pairs):
                frame[name] = text_frame[name]
    return frame


def _to_frame(source: Any) -> pd.DataFrame:
    source = unwrap_table(source)
    if isinstance(source, pd.DataFrame):
        return source
    if not isinstance(source, Mapping):
        return pd.DataFrame({column.name: from_polars(column) for column in source})
    columns: dict[str, Any] = {}
    try:
        for name, values in source.items():
            if np.ndim(values) == 2:
                columns |= {f"{name}[{k}]": column for k, column in enumerate(np.transpose(values))}
            else:
                columns[name] = values
        return pd.DataFrame(columns)
    except (ValueError, TypeError) as error:
        raise InputError(f"The columns do not make a table: {error}.") from None


def read_first_rows(source: Any, options: ReadOptions, required: ColumnSelection) -> pd.DataFrame:
    """Return the first block of a streamed table."""
    if not is_file_source(source):
        return source.partitions[0].compute() if is_dask(source) else _to_frame(source)
    return next(read_file_blocks(list_files(source)[0], options, required, _SAMPLE_CELL_COUNT))


def list_input_files(*sources: Any) -> list[Path]:
    """Return the files that the paths, globs and directories in `sources` expand to."""
    return [path for source in sources if is_file_source(source) for path, _ in list_files(source)]


def find_columns(frame: pd.DataFrame, names: Label) -> list[str]:
    """Return the columns of `frame` that match `names`, in the frame's spelling, skipping absent ones."""
    header = Header(frame.columns)
    return [column for name in names if (column := header.find_column(name)) is not None]


def make_row_hasher(frame: pd.DataFrame) -> Callable[[np.ndarray], str]:
    """Return a function from row indices to a digest of those rows' values and the column dtypes."""
    header = repr([(name, str(dtype)) for name, dtype in frame.dtypes.items()]).encode()
    try:
        hashes = pd.util.hash_pandas_object(frame.assign(_=0) if frame.empty else frame, index=False)
    except TypeError:  # the rows to predict may have a column of lists
        hashes = pd.util.hash_pandas_object(frame.map(str), index=False)
    return lambda rows: hashlib.sha256(header + hashes.to_numpy()[rows].tobytes()).hexdigest()


def hash_source(source: Any) -> str:
    """Return a digest of the files of `source`, or a unique key for a frame, whose content is not read."""
    if not is_file_source(source):
        return uuid.uuid4().hex
    digest = hashlib.sha256()
    for path, constants in list_files(source):
        try:
            with path.open("rb") as stream:
                digest.update(repr(constants).encode() + hashlib.file_digest(stream, "sha256").digest())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()
