"""The linear predictor. Every function here takes NumPy arrays and PyTensor variables alike.

linear predictor = coefficients @ columns + offset + sum over group terms of effects[index] . columns
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

type Array = Any  # a NumPy array, or the PyTensor variable that replaces it while a graph is built


@dataclass(frozen=True)
class SparseColumns:
    """Columns of which many are mostly zeros, such as a factor's. Each row lists its entries in those."""

    dense_indices: Array  # the coefficients of the other columns
    dense: Array  # (len(dense_indices), rows)
    indices: tuple[Array, ...]  # (rows,) each: the coefficient of a row's first entry, of its second, ...
    entries: tuple[Array, ...]


class IndexedBasis(Protocol):
    """A group term on some rows."""

    @property
    def index(self) -> Array:
        """Each row's level."""

    @property
    def columns(self) -> Any:
        """One array (rows,) for each varying column."""


class PredictorBasis(Protocol):
    """The terms of one predictor on some rows."""

    @property
    def columns(self) -> Array | SparseColumns:
        """The dense terms' columns, (coefficients, rows)."""

    @property
    def groups(self) -> Sequence[IndexedBasis]: ...

    @property
    def offset(self) -> Array | None: ...


def evaluate_predictor(basis: PredictorBasis, coefficients: Array, effects: Iterable[Any]) -> Array:
    """Return the linear predictor (draws..., rows).

    `coefficients` is (draws..., coefficients). `effects` has an item for each group term, as in
    `evaluate_group_term`; it is not read beyond the terms that `basis` has.
    """
    total = _multiply_columns(coefficients, basis.columns)
    if basis.offset is not None:
        total += basis.offset
    for group, group_effects in zip(basis.groups, effects, strict=False):
        total += evaluate_group_term(group, group_effects)
    return total


def evaluate_group_term(group: IndexedBasis, effects: Array | list[Array]) -> Array:
    """Return a term's summand. `effects` is (draws..., levels, columns), or a list with each column's."""
    by_column = effects if isinstance(effects, list) else np.moveaxis(effects, -1, 0)
    return sum_products([column[..., group.index] for column in by_column], group.columns)


def sum_products(first: Iterable[Any], second: Iterable[Any]) -> Array:
    """Return the dot product of two sequences, over the length of the shorter. None counts as zero."""
    products = [a * b for a, b in zip(first, second, strict=False) if a is not None and b is not None]
    return sum(products[1:], products[0]) if products else None


def shift_intercept(coefficients: Array, centre: Array) -> Array:
    """Return `coefficients` with the intercept, coefficient 0, moved from the origin to the point `centre`.

    `centre[0]` is 0, so `-centre` moves it back.
    """
    shift = (coefficients * centre).sum(axis=-1)
    if not isinstance(coefficients, np.ndarray):
        return coefficients[:1].inc(shift)
    return np.concatenate([coefficients[..., :1] + shift[..., None], coefficients[..., 1:]], axis=-1)


def centre_columns(columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return the columns (coefficients, rows) that go with `shift_intercept(coefficients, centre)`."""
    return columns - centre[:, None] * columns[:1]


def _multiply_columns(coefficients: Array, columns: Array | SparseColumns) -> Array:
    if isinstance(columns, SparseColumns):
        listed = sum_products([coefficients[indices] for indices in columns.indices], columns.entries)
        return coefficients[columns.dense_indices] @ columns.dense + listed
    if coefficients.ndim == 1:
        return coefficients @ columns
    is_used = columns.any(axis=1)
    if is_used.sum() < len(is_used) / 3:  # a few rows have few of a factor's levels
        coefficients, columns = coefficients[..., is_used], columns[is_used]
    # Each row's draws are adjacent in memory, which sorting them needs.
    return np.moveaxis(np.tensordot(columns, coefficients, (0, -1)), 0, -1)
