"""Missing-value markers in a column of labels, and the markers that `missing_values` states."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.io.conventions import LABEL, Fact
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import MISSING_LABELS, is_missing_value
from bayesreg.io.values.dates import is_date_like
from bayesreg.io.values.dtypes import convert_dtype, get_float_type
from bayesreg.io.values.labels import to_labels
from bayesreg.io.values.names import fold_case
from bayesreg.io.values.numbers import is_number_like

_COUNTRY = re.compile(r"[A-Z]{2}")
_REGIONS = {"EU", "APAC", "EMEA", "LATAM"}


def find_missing_labels(labels: Sequence[str], options: ReadOptions, is_file: bool) -> set[str]:
    """Return those of a column's distinct `labels` that mean a missing value.

    Among numbers or dates every marker does, whatever the model uses the column for. Among other labels,
    markers that could be levels are kept: words such as "None", and symbols beside other symbols ("+", "-").
    So is "NA", among region or country codes, and in a frame, which has its own missing values.
    """
    markers = {label for label in labels if label and is_missing_value(label, options)}
    if not markers or options.missing_values is not None:
        return markers
    others = {label for label in labels if label} - markers
    if others and all(is_number_like(label) or is_date_like(label) for label in others):
        return markers
    missing = markers & MISSING_LABELS
    if others and not any(map(_is_symbol, others)):
        missing |= set(filter(_is_symbol, markers))
    # NA is R's missing value, but among region or country codes it is North America or Namibia.
    is_geographic = others & _REGIONS or (others and all(map(_COUNTRY.fullmatch, others)))
    return missing - {"NA"} if is_geographic or not is_file else missing


def get_kept_markers(name: str, options: ReadOptions) -> set[str]:
    """Return the markers that the file reader or the training table kept as labels of the column `name`."""
    return options.conventions.get_all_values(f"{LABEL} {fold_case(name)}")


def make_label_facts(name: str, labels: Iterable[str]) -> set[Fact]:
    """Return the facts for `get_kept_markers` that keep the markers among `labels`."""
    key, defaults = f"{LABEL} {fold_case(name)}", ReadOptions.from_value(None)
    return {(key, label) for label in labels if label and is_missing_value(label, defaults)}


def read_labels(name: str, raw: Any, options: ReadOptions, levels: Collection[str] = ()) -> pd.Categorical:
    """Return the column as labels, with its markers made missing unless they are training `levels`."""
    column = to_labels(raw)
    labels = column.categories.tolist()
    is_kept = getattr(raw.dtype, "ordered", False) or fold_case(name) in map(fold_case, options.text_columns)
    if is_kept or not any(is_missing_value(label, options) for label in labels):
        return column
    missing = find_missing_labels([*labels, *levels], options, is_file=False).intersection(labels)
    missing -= get_kept_markers(name, options).union(levels)
    if isinstance(raw.dtype, pd.CategoricalDtype):  # a word among categories was chosen as a level
        return column.remove_categories([label for label in missing if not label[0].isalpha()])
    # The markers must not take part in the order of the levels: 2 precedes 10 only among numbers.
    return to_labels(column.remove_categories(list(missing)).astype("str")) if missing else column


def mask_missing_codes(name: str, raw: Any, options: ReadOptions) -> Any:
    """Return the column with the codes in `options.missing_values`, such as -999, made missing."""
    if not options.missing_values or name in options.text_columns:
        return raw
    if raw.dtype.kind in "fiu":
        codes = pd.to_numeric(list(options.missing_values), errors="coerce")
        with np.errstate(over="ignore"):
            codes = np.asarray(codes, get_float_type(raw))  # -99.9 differs between float32 and float64
        is_coded = np.isin(np.asarray(convert_dtype(raw)), codes)
    else:
        is_coded = to_labels(raw.ravel()).isin(options.missing_values).reshape(raw.shape)
    if not is_coded.any():
        return raw
    return np.where(is_coded, np.nan, raw) if raw.ndim == 2 else pd.Series(raw).mask(is_coded).array


def _is_symbol(label: str) -> bool:
    return not any(map(str.isalnum, label))
