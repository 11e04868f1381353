"""The frame of a design's cleaned columns, and its serialisation to plain arrays."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.design.tables import CleanRows


def make_frame(rows: CleanRows, owned: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Return `rows` as a frame, with a matrix `X` split into the columns `X[0]`, `X[1]`, ...

    The frame must not share memory with the user's table, so columns that are not in `owned` are copied.
    """
    columns: dict[str, Any] = {}
    for name, values in rows.values.items():
        values = owned[name] if name in owned else values.copy()
        columns |= {name: values} if values.ndim == 1 else {f"{name}[{i}]": v for i, v in enumerate(values.T)}
    return pd.DataFrame(columns, index=rows.index, copy=False)


def serialize_frame(frame: pd.DataFrame) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return `frame` as up to two matrices (columns, rows), "floats" and "integers", and JSON metadata.

    The matrices hold the columns and then the levels of the index, in the order of the metadata.
    """
    stacks: dict[str, list[np.ndarray]] = {}

    def store_column(name: Any, values: pd.Series | pd.Index) -> dict[str, Any]:
        array, schema = _to_array(values)
        key, dtype = ("floats", np.float64) if array.dtype.kind == "f" else ("integers", np.int64)
        stacks.setdefault(key, []).append(array.astype(dtype, copy=False))
        return {"name": _to_json_scalar(name), "array": key, **schema}

    columns = [store_column(name, column) for name, column in frame.items()]
    index = [store_column(name, frame.index.get_level_values(i)) for i, name in enumerate(frame.index.names)]
    return {key: np.stack(stack) for key, stack in stacks.items()}, {"columns": columns, "index": index}


def deserialize_frame(arrays: Mapping[str, Any], metadata: Mapping[str, Any]) -> pd.DataFrame:
    """Invert `serialize_frame`. Index labels of a type that JSON lacks are restored as text."""
    matrices = {key: iter(np.asarray(array)) for key, array in arrays.items()}
    columns = [_from_array(next(matrices[schema["array"]]), schema) for schema in metadata["columns"]]
    levels = [_from_array(next(matrices[schema["array"]]), schema) for schema in metadata["index"]]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    return pd.DataFrame({column.name: column.array for column in columns}, index=index)


def _to_array(values: Any) -> tuple[np.ndarray, dict[str, Any]]:
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return values.to_numpy(), {"type": "number", "dtype": dtype.name}
    values = pd.Index(values, tupleize_cols=False)
    if isinstance(values, pd.PeriodIndex):
        return values.asi8, {"type": "period", "freq": values.freqstr}
    if isinstance(values, pd.DatetimeIndex | pd.TimedeltaIndex):
        zone, name = getattr(values, "tz", None), f"{dtype.kind}8[{values.unit}]"
        return values.asi8, {"type": "time", "dtype": name, "zone": zone and str(zone)}
    categorical = isinstance(values, pd.CategoricalIndex)
    if categorical:
        codes, labels = values.codes, values.categories
    elif values.dtype == object:  # pandas cannot factorize lists, and merges strings with lone surrogates
        codes, labels = np.where(values.isna(), -1, np.arange(len(values))), values
    else:
        codes, labels = values.factorize()
    # Labels that differ as objects may be equal as plain values, and categories must be unique.
    indices: dict[Any, int] = {}
    plain_codes = [indices.setdefault(_to_json_scalar(label), len(indices)) for label in labels.tolist()]
    schema = {"type": "category" if categorical else "labels", "labels": list(indices)}
    return np.array([*plain_codes, -1])[codes], schema


def _from_array(array: np.ndarray, schema: Mapping[str, Any]) -> pd.Index:
    match schema["type"]:
        case "number":
            values = pd.Index(array.astype(schema["dtype"]))
        case "period":
            values = pd.PeriodIndex.from_ordinals(array, freq=schema["freq"])
        case "time":
            values = pd.Index(array.astype(np.int64).view(schema["dtype"]))
            if schema["zone"]:
                values = values.tz_localize("UTC")
                with suppress(KeyError, ValueError):  # a zone that is not known here by name stays UTC
                    values = values.tz_convert(schema["zone"])
        case "category":
            labels = _build_index(schema["labels"]) if schema["labels"] else pd.Index([], dtype="str")
            values = pd.Index(pd.Categorical.from_codes(array, labels))
        case _:
            values = _build_index(np.array([*schema["labels"], None], dtype=object)[array].tolist())
    return values.rename(schema["name"])


def _build_index(labels: list[Any]) -> pd.Index:
    try:
        return pd.Index(labels)
    except UnicodeEncodeError, OverflowError:  # a lone surrogate, or an integer beyond the range of floats
        return pd.Index(labels, dtype=object)


def _to_json_scalar(value: Any) -> Any:
    if isinstance(value, np.integer | np.float64):
        value = value.item()
    return value if value is None or isinstance(value, str | int | float) else str(value)
