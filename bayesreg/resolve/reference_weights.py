"""The row weights under which a default prior measures how much the linear predictor varies."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesreg.design.encoder import Design

_HALF_WEIGHT_DISTANCE = 2.0  # from the median, in interquartile ranges


def compute_reference_weights(design: Design, column_names: Iterable[str]) -> np.ndarray:
    """Return weights (rows,) that balance rare values and discount outlying ones.

    The rows share a total weight of 1, and each of `column_names` adds 1 more, divided equally among its
    distinct values. So a rare level counts as much as a common one. Each row's weight is then divided by
    1 + (d / 2)**4, where d is its largest distance from a numeric column's median, in interquartile ranges
    of the distinct values. The weights depend on the data columns alone, not on how a formula codes them.
    """
    counts = np.ones(len(design)) if design.weights is None else design.weights
    counted = counts > 0
    counts = counts[counted]
    shares, distances = counts / counts.sum(), np.zeros(len(counts))
    for name in sorted(column_names):
        values, is_numeric = _get_values(design, name)
        distinct = np.unique(values := values[counted])
        if len(distinct) == len(values):
            shares += 1 / len(distinct)
        else:
            codes = np.searchsorted(distinct, values)
            shares += counts / np.bincount(codes, counts)[codes] / len(distinct)
        if is_numeric and len(distinct) > 1:
            ranks = np.array([0.25, 0.5, 0.75]) * (len(distinct) - 1)
            low, median, high = np.interp(ranks, np.arange(len(distinct)), distinct)
            np.maximum(distances, np.abs(values - median) / (high - low), out=distances)
    weights = np.zeros(len(design))
    with np.errstate(over="ignore"):
        weights[counted] = shares / (1 + np.square(np.square(distances / _HALF_WEIGHT_DISTANCE)))
    return weights


def _get_values(design: Design, name: str) -> tuple[np.ndarray, bool]:
    """Return a data column as floats, and whether their differences have a meaning."""
    column = design.frame[name]
    if isinstance(column.dtype, pd.CategoricalDtype) or "label" in design.encoder.plan.uses.get(name, ()):
        return column.factorize()[0], False
    if column.dtype.kind == "M":
        column = (column - column.min()).dt.total_seconds()
    return column.to_numpy(float), True
