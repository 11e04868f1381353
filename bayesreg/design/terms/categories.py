"""The categories of an ordinal or categorical response."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bayesreg import limits
from bayesreg.design.request import Request
from bayesreg.design.tables import CleanRows
from bayesreg.design.variables import DataVariable, get_kind
from bayesreg.errors import InputError, join_names
from bayesreg.formula.expressions import Expression
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.labels import LevelMatcher, merge_spellings, to_labels


def get_response_column(response: Expression) -> str:
    """Return the column that holds the categories. Raise `InputError` if `response` is an expression."""
    if response.column is None:
        raise InputError(
            f"An ordinal or categorical response must be a column, not {response.label}. Compute it in the "
            "table, and name that column."
        )
    return response.column


def infer_categories(
    request: Request, name: str, rows: CleanRows, dtype: Any, options: ReadOptions, notes: list[str]
) -> DataVariable:
    """Return the variable of the response `name`, whose `levels` are its categories, and add to `notes`.

    `dtype` is that of the table's own column, which may state an order.
    """
    values, is_ordinal = rows.values[name], request.categories == "ordered"
    if (kind := get_kind(values)) not in ("number", "factor"):
        raise InputError(f"The response {name!r} must be one column of labels or numbers, not a {kind}.")
    column = values if kind == "factor" else to_labels(values)
    if request.levels:
        levels = request.levels
    elif is_ordinal and getattr(dtype, "ordered", False):
        levels = tuple(to_labels(pd.Categorical([], dtype=dtype)).categories)
    else:
        counts = np.bincount(column.codes, minlength=len(column.categories))
        _check_count(name, int(np.count_nonzero(counts)), limits.ORDINAL_CATEGORIES)
        levels, merged = merge_spellings(
            name, column.categories.tolist(), counts.tolist(), options.label_case
        )
        levels = _sort_numbers(name, levels) if is_ordinal else levels
        notes += merged
    _check_count(name, len(levels), limits.ORDINAL_CATEGORIES if is_ordinal else limits.UNORDERED_CATEGORIES)
    matched = LevelMatcher(levels, options.label_case).match_column(column)
    check_categories(name, matched, levels, rows)
    if len(levels) < 2:
        raise InputError(
            f"The response {name!r} has the single category {levels[0]!r}. If others could have occurred, "
            "list them all in the likelihood's `levels`."
        )
    if is_ordinal:
        notes.append(f"The categories of {name!r}, from the lowest, are {join_names(levels)}.")
    else:
        notes.append(f"Coefficients are log odds against the reference category, {name} = {levels[0]!r}.")
    if empty := [levels[index] for index in np.setdiff1d(range(len(levels)), matched.codes)]:
        notes.append(f"No row has {name} = {join_names(empty)}, so its probability rests on the priors.")
    return DataVariable(kind, levels, label_case=options.label_case)


def check_categories(name: str, matched: pd.Categorical, levels: tuple[str, ...], rows: CleanRows) -> None:
    """Raise `InputError` if `matched`, whose categories start with `levels`, has any other label."""
    if len(unknown := np.flatnonzero(matched.codes >= len(levels))):
        raise InputError(
            f"The response {name!r} is {matched[unknown[0]]!r} in {rows.describe_row(unknown[0])}, "
            f"which is not among {join_names(levels)}. List every category in the likelihood's `levels`."
        )


def _check_count(name: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"The response {name!r} has {count:,} categories. The limit is {limits.ORDINAL_CATEGORIES} for "
            f"ordinal and {limits.UNORDERED_CATEGORIES} for categorical. Merge some, or use a likelihood for "
            "numbers."
        )


def _sort_numbers(name: str, labels: tuple[str, ...]) -> tuple[str, ...]:
    with suppress(ValueError):
        return tuple(sorted(labels, key=float))
    raise InputError(
        f"The ordinal response {name!r} holds text with no order: {join_names(labels)}. List the "
        "categories from lowest to highest, as in likelihood={'kind': 'ordinal', 'levels': [...]}, or make "
        "the column an ordered pandas Categorical."
    )
