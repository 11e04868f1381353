"""Conversion of columns whose dtype already holds numbers or dates.

Single- and half-precision floats can be widened to the decimals that they were written as. A plain cast turns
a float32 0.1 into 0.10000000149, which is on the wrong side of a step such as `x > 0.1`.
"""

from typing import Any

import numpy as np
import pandas as pd

NARROW_FLOAT_TYPES = ("float16", "float32")


def convert_dtype(raw: Any) -> Any:
    """Return a numeric or temporal column as floats or dates, and None for any other dtype.

    Durations are in days, and dates keep their zone.
    """
    if raw.dtype.kind in "fiub":
        is_numpy = isinstance(raw, np.ndarray)
        return raw.astype(float, copy=False) if is_numpy else raw.to_numpy(float, na_value=np.nan)
    if isinstance(raw.dtype, pd.PeriodDtype):
        raw = pd.PeriodIndex(raw).to_timestamp()
    if raw.dtype.kind == "M":
        dates = pd.DatetimeIndex(pd.to_datetime(raw))
        return dates.array if dates.tz else dates.to_numpy("datetime64[us]")
    return np.asarray(pd.TimedeltaIndex(raw) / pd.Timedelta(days=1)) if raw.dtype.kind == "m" else None


def get_float_type(raw: Any) -> str:
    """Return the name of the column's float type; "float64" for every type that is not a narrower float."""
    dtype = raw.dtype.categories.dtype if isinstance(raw.dtype, pd.CategoricalDtype) else raw.dtype
    name = str(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
    return name if name in NARROW_FLOAT_TYPES else "float64"


def convert_to_decimal(raw: Any) -> Any:
    """Return a column of narrow floats in float64, and any other column unchanged."""
    if (float_type := get_float_type(raw)) not in NARROW_FLOAT_TYPES:
        return raw
    if isinstance(raw.dtype, pd.CategoricalDtype):
        return pd.Categorical(raw).rename_categories(round_to_decimal(raw.dtype.categories, float_type))
    return round_to_decimal(raw, float_type)


def round_to_decimal(values: Any, float_type: str) -> np.ndarray:
    """Return the shortest decimals that identify `values` in `float_type`. Whole numbers stay exact."""
    import pyarrow as pa

    if isinstance(values, pd.api.extensions.ExtensionArray):
        values = values.to_numpy(float, na_value=np.nan)
    narrow = np.asarray(values, float_type)
    if float_type == "float32":  # Arrow formats ten times faster than NumPy, but widens float16 first
        decimals = pa.array(narrow.ravel()).cast(pa.string()).cast(pa.float64()).to_numpy()
    else:
        decimals = narrow.astype(str).astype(float)
    return np.where(narrow == np.floor(narrow), narrow, decimals.reshape(narrow.shape))
