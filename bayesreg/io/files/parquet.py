"""The reader of Parquet files, whose columns are already typed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bayesreg.io.conventions import store_facts
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.selection import ColumnSelection
from bayesreg.io.values.cells import MISSING_LABELS
from bayesreg.io.values.dtypes import convert_dtype
from bayesreg.io.values.evidence import get_stated_facts
from bayesreg.io.values.labels import to_labels
from bayesreg.io.values.missing import make_label_facts, mask_missing_codes
from bayesreg.io.values.names import fold_case
from bayesreg.io.values.zones import apply_zone


def read_parquet_blocks(
    path: Path, options: ReadOptions, selection: ColumnSelection, block_cells: int | None
) -> Iterator[pd.DataFrame]:
    """Yield the selected columns in blocks of about `block_cells` cells, or in one block if it is None."""
    import pyarrow.parquet as pq

    with path.open("rb") as stream, pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False) as file:
        names = file.schema_arrow.names
        # pandas stores a RangeIndex as metadata, so it is not part of any batch of rows.
        range_indexes = {
            index["name"]: pd.RangeIndex(index["start"], index["stop"], index["step"])
            for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
            if isinstance(index, dict) and index["name"] is not None
        }
        columns = list(filter(selection.has_column, names))
        if not columns or len(columns) < len(set(map(fold_case, selection.columns)) - {"pi"}):
            columns = names  # so that the error for an absent column lists those that exist
        if block_cells is None or not file.metadata.num_rows:
            yield _convert_batch(file.read(columns), options)
            return
        start, batch_size = 0, max(block_cells // len(columns), 1)
        for batch in file.iter_batches(batch_size, columns=columns, use_threads=False):
            frame = _convert_batch(batch, options)
            for name, index in range_indexes.items():
                if name not in frame.columns and len(index) == file.metadata.num_rows:
                    frame.insert(0, name, index[start : start + len(frame)])
            start += len(frame)
            yield frame


def decode_dictionary(raw: Any) -> Any:
    """Return an Arrow dictionary column as a Categorical in the same order, and any other unchanged."""
    if not isinstance(raw.dtype, pd.ArrowDtype) or not hasattr(raw.dtype.pyarrow_dtype, "index_type"):
        return raw
    return raw.__arrow_array__().to_pandas().array


def from_arrow(table: Any) -> pd.DataFrame:
    """Convert an Arrow table to pandas' default dtypes, or to nullable ones if floats would lose digits."""
    import pyarrow as pa

    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    with_nulls = (column for column in table.columns if column.null_count and column.type in nullable)
    is_inexact = any((abs(column.drop_null().to_numpy()) > 2**53).any() for column in with_nulls)
    frame = table.to_pandas(date_as_object=False, types_mapper=nullable.get if is_inexact else None)
    # Parquet keeps the dictionary only of text. Other categories are restored from pandas' metadata.
    for column in (table.schema.pandas_metadata or {}).get("columns", ()):
        name = column["name"]
        if column["pandas_type"] == "categorical" and name in frame and frame[name].dtype != "category":
            frame[name] = pd.Categorical(frame[name], ordered=column["metadata"]["ordered"])
    return frame


def _convert_batch(batch: Any, options: ReadOptions) -> pd.DataFrame:
    table = from_arrow(batch)
    named = [name for name in table.index.names if name is not None and name not in table.columns]
    table = (table.reset_index(named) if named else table).reset_index(drop=True)
    for name in table.columns:
        if fold_case(str(name)) in map(fold_case, options.text_columns) and table[name].dtype != "category":
            table[name] = to_labels(table[name]).astype("str")
        elif options.time_zone and table[name].dtype.kind == "M":
            table[name] = apply_zone(convert_dtype(table[name].array), options.time_zone)
        elif options.missing_values:
            table[name] = mask_missing_codes(name, table[name].array, options)
    label_facts = (make_label_facts(name, MISSING_LABELS) for name in options.text_columns)
    store_facts(table.attrs, get_stated_facts(options).union(*label_facts))
    return table
