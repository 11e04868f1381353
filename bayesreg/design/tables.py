"""One interface to frames, mappings and files, and selection of the complete rows of the used columns."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from bayesreg import limits
from bayesreg.design.variables import DataVariable, Values
from bayesreg.errors import InputError
from bayesreg.io.conventions import load_facts
from bayesreg.io.files.parquet import decode_dictionary, from_arrow
from bayesreg.io.files.sources import is_dask, is_file_source, read_files
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.cells import CellError
from bayesreg.io.values.labels import to_labels
from bayesreg.io.values.names import MATRIX_COLUMN, Header, describe_row


@dataclass(frozen=True, eq=False)
class CleanRows:
    """Cleaned columns, with the index labels and positions of their rows in the source table."""

    values: Mapping[str, Values]
    index: pd.Index
    positions: np.ndarray
    n_dropped: int = 0
    incomplete: tuple[str, ...] = ()  # the columns that rows were dropped for

    @classmethod
    def create_empty(cls, variables: Mapping[str, DataVariable]) -> CleanRows:
        values = {name: variable.create_empty() for name, variable in variables.items()}
        return cls(values, pd.RangeIndex(0), np.arange(0))

    def take_rows(self, rows: slice | np.ndarray) -> CleanRows:
        values = {name: column[rows] for name, column in self.values.items()}
        return CleanRows(values, self.index[rows], self.positions[rows], self.n_dropped)

    def match_levels(self, variables: Mapping[str, DataVariable]) -> CleanRows:
        """Return the rows with each factor's levels as its categories, followed by its unseen labels."""
        factors = {name: column for name, column in self.values.items() if isinstance(column, pd.Categorical)}
        matched = {name: variables[name].matcher.match_column(column) for name, column in factors.items()}
        matched |= {name: column.as_ordered() for name, column in matched.items() if variables[name].ordered}
        return replace(self, values={**self.values, **matched})

    def __len__(self) -> int:
        return len(self.positions)

    def describe_row(self, row: Any) -> str:
        """Return the description of row number `row` for an error message."""
        return describe_row(self.positions[row], self.index[row])

    def require_finite(self, label: str, values: np.ndarray) -> None:
        if len(invalid := np.flatnonzero(_reduce_rows(~np.isfinite(values)))):
            raise InputError(
                f"{label} is infinite or undefined in {len(invalid)} of {len(self)} rows, first in "
                f"{self.describe_row(invalid[0])}."
            )


class InputTable:
    """Access by name to the columns of a pandas, Polars or Arrow table, or of a mapping."""

    def __init__(self, data: Any, start: int = 0, from_file: bool = False) -> None:
        """Wrap `data`. For a block of a larger table, `start` is the number of preceding rows."""
        data = unwrap_table(data)
        keys = list(data if isinstance(data, Mapping) else data.columns)
        self._data, self.start, self.is_from_file = data, start, from_file
        self.facts = load_facts(data.attrs) if isinstance(data, pd.DataFrame) else frozenset()
        self._fetched: dict[str, Any] = {}
        self._keys = {str(key): key for key in keys}
        self.header = Header(keys)

    def read_rows(
        self, names: Iterable[str], clean: Callable[[str, Any], Values], drop: bool | None
    ) -> CleanRows:
        """Return the complete rows of the columns `names`, each converted by `clean`.

        Incomplete rows are dropped if `drop` is true, and are otherwise an error. If `drop` is None, that
        error does not suggest dropping them.
        """
        return _select_complete(self.clean_columns(names, clean), drop)

    def clean_columns(self, names: Iterable[str], clean: Callable[[str, Any], Values]) -> CleanRows:
        """Return all rows, complete or not, of the columns `names`, each converted by `clean`."""
        arrays, index = self._read_columns(list(names))
        positions = np.arange(self.start, self.start + len(index))
        values = {}
        for name, raw in arrays.items():
            try:
                values[name] = clean(name, raw)
            except CellError as error:
                row = int(np.argmax(np.asarray(to_labels(raw) == error.cell)))
                where = describe_row(positions[row], index[row])
                raise InputError(f"Column {name!r}, {where}: {error.cell!r} {error.problem}.") from None
        return CleanRows(values, index, positions)

    def get_text_column(self, name: str) -> Any | None:
        """Return the column if the table has it and it holds text or other objects."""
        if (spelling := self.header.find_column(name)) is None:
            return None
        raw = self._get_column(spelling)
        return raw if raw.ndim == 1 and pd.api.types.is_string_dtype(raw.dtype) else None

    def iterate_columns(self, names: Iterable[str]) -> Iterator[tuple[Any, Any]]:
        """Yield the name and the array of each column of a pandas frame, or else of each of `names`."""
        if isinstance(self._data, pd.DataFrame):
            return ((name, column.array) for name, column in self._data.items())
        return iter(self._read_columns(list(names))[0].items())

    def find_categoricals(self, names: Iterable[str]) -> set[str]:
        """Return those of `names` whose dtype is categorical, and so defines the order of their levels."""
        arrays = self._read_columns(list(names))[0]
        return {name for name, raw in arrays.items() if isinstance(raw.dtype, pd.CategoricalDtype)}

    def _read_columns(self, names: list[str]) -> tuple[dict[str, Any], pd.Index]:
        self.header.require_columns(*names)
        spellings: dict[str, str] = {}
        arrays = {}
        for name in names:
            key = self.header.find_column(name)
            if key is not None and spellings.setdefault(key, name) != name:
                raise InputError(f"The table has only {key!r} for both {spellings[key]!r} and {name!r}.")
            arrays[name] = self._read_matrix(name) if key is None else self._get_column(key)
        if not isinstance(self._data, Mapping):
            is_pandas = isinstance(self._data, pd.DataFrame)
            return arrays, self._data.index if is_pandas else pd.RangeIndex(len(self._data))
        index = self._get_shared_index(list(spellings) or self.header.names[:1], arrays)
        return {name: raw if raw.ndim else np.full(len(index), raw) for name, raw in arrays.items()}, index

    def _get_column(self, name: str) -> Any:
        """Return a column as a NumPy array, or as a pandas array if NumPy has no such dtype."""
        if name not in self._fetched:
            self._fetched[name] = decode_dictionary(self._fetch_column(name))
        return self._fetched[name]

    def _fetch_column(self, name: str) -> Any:
        column = self._data[self._keys[name]]
        if type(column).__module__.startswith("polars"):
            nested = column.dtype.is_nested() or hasattr(column, "columns")
            column = column.to_numpy() if nested else from_polars(column)
        elif type(column).__module__.startswith("pyarrow") and hasattr(column, "null_count"):
            column = column.to_pandas()
        if isinstance(column, pd.Series | pd.Index):
            return column.values if isinstance(column.dtype, np.dtype) else column.array
        if isinstance(column, pd.api.extensions.ExtensionArray):
            return column
        if hasattr(column, "toarray"):  # SciPy's sparse matrices
            if math.prod(column.shape) > limits.CELLS:
                raise InputError(f"{name!r} is past the limit of {limits.CELLS:,} cells once it is dense.")
            return column.toarray()
        if np.ma.isMaskedArray(column):
            return np.where(np.ma.getmaskarray(column), None, column.data)  # type: ignore[call-overload]
        try:
            array = np.asarray(column)
        except ValueError:
            raise InputError(f"The rows of {name!r} differ in length.") from None
        if array.ndim > 2:
            raise InputError(f"{name!r} has {array.ndim} dimensions; a column has one and a matrix two.")
        # NumPy would turn a NaN among labels into the label "nan".
        return np.asarray(column, dtype=object) if array.dtype.kind in "US" else array

    def _read_matrix(self, name: str) -> np.ndarray:
        if columns := self.header.find_matrix_columns(name):
            return np.array([np.asarray(self._get_column(column)) for column in columns]).T
        matrix_name, position = MATRIX_COLUMN.findall(name)[0]
        matrix = self._get_column(matrix_name)
        if matrix.ndim != 2 or int(position) >= matrix.shape[1]:
            raise InputError(f"There is no column {name!r}: {matrix_name!r} has the shape {matrix.shape}.")
        return matrix[:, int(position)]

    def _get_shared_index(self, names: list[str], arrays: Mapping[str, Any]) -> pd.Index:
        columns = arrays or {name: self._get_column(name) for name in names}
        lengths = {len(raw): name for name, raw in columns.items() if raw.ndim}
        if len(lengths) > 1:
            sizes = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise InputError(f"The columns differ in their number of rows: {sizes}.")
        originals = [self._data[self._keys[name]] for name in names]
        indexes = [column.index for column in originals if isinstance(column, pd.Series | pd.DataFrame)]
        if not all(index.equals(indexes[0]) for index in indexes):
            raise InputError("The columns have different indexes. Put them in one frame to align them.")
        return indexes[0] if indexes else pd.RangeIndex(next(iter(lengths), min(len(columns), 1)))


def from_polars(column: Any) -> pd.Series:
    # A Polars Categorical is in order of appearance; only an Enum has a declared order.
    if str(column.dtype).startswith("Categorical"):
        column = column.cast(str)
    if str(column.dtype).endswith("Int128"):  # which Arrow does not have
        return pd.Series(column.to_list(), dtype=object)
    # Integers with nulls would become floats, in which long IDs collide.
    return column.to_pandas(use_pyarrow_extension_array=column.dtype.is_integer() and column.has_nulls())


def open_table(data: Any, options: ReadOptions, selection: ColumnSelection) -> InputTable:
    if is_file_source(data):
        return InputTable(read_files(data, options, selection), from_file=True)
    data = unwrap_table(data)
    return InputTable(with_index_columns(data, selection.columns) if isinstance(data, pd.DataFrame) else data)


def with_index_columns(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Return `frame` with a column for each of `names` that is only a level of its index."""
    levels = [name for name in frame.index.names if name in names and name not in frame.columns]
    return frame.assign(**{name: frame.index.get_level_values(name) for name in levels}) if levels else frame


def unwrap_table(data: Any) -> Any:
    """Convert any in-memory table to a pandas frame, a Polars frame or a mapping of columns."""
    library = type(data).__module__.partition(".")[0]
    if library == "polars" and hasattr(data, "lazy"):
        return data.lazy().collect()
    if library == "pyarrow" and hasattr(data, "column_names"):
        data = from_arrow(data)
    elif is_dask(data):
        data = data.compute()
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    elif isinstance(data, pd.Series) and data.index.inferred_type == "string":  # one row of a frame
        data = pd.DataFrame([data])
    elif isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        data = pd.DataFrame(data)
    if not isinstance(data, Mapping | pd.DataFrame):
        raise InputError(
            "The data must be a pandas or Polars frame, a file path or a mapping of arrays, "
            f"not {type(data).__name__}."
        )
    return data


def _reduce_rows(flags: np.ndarray) -> np.ndarray:
    return flags if flags.ndim == 1 else flags.any(axis=1)


def _select_complete(rows: CleanRows, drop: bool | None) -> CleanRows:
    """Return the rows without missing values; see `InputTable.read_rows`. Infinite values are an error."""
    with np.errstate(all="ignore"):
        # A finite sum proves that a float column has no NaN or infinity.
        suspect = {k: v for k, v in rows.values.items() if v.dtype.kind != "f" or not abs(v.sum()) < np.inf}
    missing = _find_flagged(suspect, pd.isna)
    is_missing = reduce(np.logical_or, missing.values(), np.zeros(len(rows), dtype=bool))
    count, problems = int(is_missing.sum()), []
    if missing and not drop:
        advice = "" if drop is None else ' Fill them in, or set missing="drop" to leave those rows out.'
        if any(isinstance(rows.values[name], pd.Categorical) for name in missing):
            advice += " If a cell such as NA is a label, list its column in the option `text_columns`."
        details = _format_flags(rows, missing)
        problems.append(f"Missing values in {count} of {len(rows)} rows: {details}.{advice}")
    floats = {name: values for name, values in suspect.items() if values.dtype.kind == "f"}
    if infinite := _find_flagged(floats, lambda values: _reduce_rows(np.isinf(values)) & ~is_missing):
        problems.append(f"Infinite values: {_format_flags(rows, infinite)}.")
    if problems:
        raise InputError(" ".join(problems))
    return (
        replace(rows.take_rows(~is_missing), n_dropped=count, incomplete=tuple(missing)) if missing else rows
    )


def _find_flagged(columns: Mapping[str, Values], test: Callable[[Values], Any]) -> dict[str, np.ndarray]:
    """Return the mask of the rows that pass `test`, for each column that has any."""
    return {name: mask for name in columns if (mask := _reduce_rows(np.asarray(test(columns[name])))).any()}


def _format_flags(rows: CleanRows, masks: Mapping[str, np.ndarray]) -> str:
    first_rows = {name: rows.describe_row(mask.argmax()) for name, mask in masks.items()}
    parts = [f"{name!r} has {mask.sum()}, first in {first_rows[name]}" for name, mask in masks.items()]
    return "; ".join(parts[:20]) + (f"; and {len(parts) - 20} more columns" if parts[20:] else "")
