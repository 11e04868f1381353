"""The rows of a model with group terms or AR(1) noise, reduced to a few for each level of one factor.

The *block* terms are those on the factor with the most effects. A row involves only one of its levels, so
they can be eliminated level by level. The coefficients and all other effects are the *dense* columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.design.arrays import PredictorRows
from bayesreg.design.encoder import Design
from bayesreg.errors import NoClosedFormError

MAX_DENSE_COLUMNS = 500
_MAX_CELLS = 2**24
_CHUNK_ROWS = 2048


@dataclass(frozen=True)
class EffectLayout:
    """Which group terms are block terms, and where the other terms' effects are among the dense columns."""

    coefficient_count: int
    shapes: tuple[tuple[int, int], ...] = ()  # the (levels, varying columns) of each group term
    block_terms: tuple[int, ...] = ()

    @cached_property
    def dense_terms(self) -> dict[int, slice]:
        """The dense columns of each other term, level by level. They follow the coefficients."""
        columns, start = {}, self.coefficient_count
        for term, (level_count, width) in enumerate(self.shapes):
            if term not in self.block_terms:
                columns[term] = slice(start, start := start + level_count * width)
        return columns

    @cached_property
    def block_columns(self) -> dict[int, slice]:
        """The varying columns of each block term, among those of all of them."""
        ends = np.cumsum([0, *(self.shapes[term][1] for term in self.block_terms)]).tolist()
        return dict(zip(self.block_terms, starmap(slice, pairwise(ends)), strict=True))

    @property
    def dense_count(self) -> int:
        return max((columns.stop for columns in self.dense_terms.values()), default=self.coefficient_count)

    @property
    def block_width(self) -> int:
        return sum(self.shapes[term][1] for term in self.block_terms)

    @property
    def level_count(self) -> int:
        return self.shapes[self.block_terms[0]][0] if self.block_terms else 0

    def build_table(self, rows: PredictorRows) -> np.ndarray:
        """Return (rows, block columns + dense columns). The effects of unseen levels have no entries."""
        table = np.zeros((len(rows.matrix), self.block_width + self.dense_count))
        dense = table[:, self.block_width :]
        dense[:, : self.coefficient_count] = rows.matrix
        for term, group in enumerate(rows.groups):
            level_count, width = self.shapes[term]
            seen = np.flatnonzero(group.index < level_count)
            if term in self.block_columns:
                table[seen, self.block_columns[term]] = group.matrix[seen]
            else:
                columns = self.dense_terms[term].start + group.index[seen, None] * width + np.arange(width)
                dense[seen[:, None], columns] = group.matrix[seen]
        return table

    def get_levels(self, rows: PredictorRows) -> np.ndarray:
        """Return each row's level in the block terms, or 0 if it has none."""
        if not (self.block_terms and rows.groups):
            return np.zeros(len(rows.matrix), dtype=int)
        index = rows.groups[self.block_terms[0]].index
        return np.where(index < self.level_count, index, 0)


def choose_layout(design: Design, previous: np.ndarray | None) -> EffectLayout:
    """Choose as block terms those of the factor with the most effects, among those that the noise allows.

    A row's noise may depend on that of the row `previous`, which must have the same level. None means that it
    depends on all rows.
    """
    terms = design.encoder.groups
    shapes = tuple((len(term.levels), len(term.columns)) for term in terms)
    candidates = [
        tuple(k for k, other in enumerate(terms) if other.by == term.by)
        for term, rows in zip(terms, design.groups, strict=True)
        if previous is not None and term.levels and np.array_equal(rows.index, rows.index[previous])
    ]
    layouts = [EffectLayout(design.X.shape[1], shapes, block_terms) for block_terms in [(), *candidates]]
    layout = min(layouts, key=lambda layout: layout.dense_count)
    if terms and layout.dense_count > MAX_DENSE_COLUMNS:
        raise NoClosedFormError(
            f"The model has {layout.dense_count:,} coefficients and group effects that must be solved "
            f"jointly, and the limit of a closed form is {MAX_DENSE_COLUMNS}. Use `fit`."
        )
    return layout


@dataclass(frozen=True, eq=False)
class LevelRows:
    """Rows that have the likelihood of the data, at any scales and any rho. The last column is the response.

    The first axis of `block` and `shared` holds a row and, under AR(1) noise, its predecessor in time.
    """

    layout: EffectLayout
    block: np.ndarray  # (1 or 2, rows of a level, block columns + dense columns + 1, levels), zero-padded
    block_lags: np.ndarray  # (rows of a level, levels), as indices into `lags`
    shared: np.ndarray  # (1 or 2, dense columns + 1, rows): the rows that involve no block term
    shared_lags: np.ndarray
    lags: np.ndarray  # the distinct time steps from a predecessor; 0 where there is none
    lag_counts: np.ndarray  # the number of the data's rows at each
    n_rows: float
    log_jacobian: float  # without the part that depends on rho

    def extract_varying_columns(self, term: int) -> np.ndarray:
        """Return (varying columns, entries) with the cross products of a group term's columns in the data."""
        layout, (_, width) = self.layout, self.layout.shapes[term]
        if term in layout.block_terms:
            return self.block[0, :, layout.block_columns[term]].swapaxes(0, 1).reshape(width, -1)
        dense = np.hstack([self.shared[0], *self.block[0, :, layout.block_width :]])[layout.dense_terms[term]]
        return np.stack([dense[column::width].ravel() for column in range(width)])


def reduce_by_level(
    layout: EffectLayout,
    levels: np.ndarray,
    lag_index: np.ndarray,
    build_rows: Callable[[np.ndarray], np.ndarray],
    copy_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the first four arrays of `LevelRows`, by a QR of the rows of each level and lag.

    `build_rows(indices)` returns (rows, columns, `copy_count`). The block columns come first, so only the
    first rows of each R factor involve them, and the others merge across levels.
    """
    width, pivot_count = layout.block_width + layout.dense_count + 1, layout.block_width * copy_count
    _check_cells(layout.level_count * pivot_count * width)
    block: list[list[tuple[np.ndarray, int]]] = [[] for _ in range(layout.level_count)]
    shared: dict[int, np.ndarray] = {}
    pending: list[np.ndarray] = []

    def merge_pending(lag: int) -> None:
        earlier = [shared[lag]] if lag in shared else []
        shared[lag] = np.linalg.qr(np.vstack([*earlier, *pending]), mode="r")
        pending.clear()

    for lag, rows in _iter_classes(lag_index, np.arange(len(levels))):
        pending_count = 0
        for level, indices in _iter_classes(levels, rows):
            check_deadline()
            factor = np.empty((0, width * copy_count))
            for start in range(0, len(indices), _CHUNK_ROWS):
                chunk = build_rows(indices[start : start + _CHUNK_ROWS])
                factor = np.linalg.qr(np.vstack([factor, chunk.reshape(len(chunk), -1)]), mode="r")
            if pivot_count:
                block[level] += [(row, lag) for row in factor[:pivot_count].copy()]
            if pending_count > _CHUNK_ROWS:
                merge_pending(lag)
                pending_count = 0
            pending.append(factor[pivot_count:, pivot_count:])
            pending_count += len(factor)
        merge_pending(lag)

    row_count = max(map(len, block), default=0)
    _check_cells(len(block) * row_count * width * copy_count)
    padded = np.zeros((len(block), row_count, width, copy_count))
    block_lags = np.zeros((row_count, len(block)), dtype=int)
    for level, entries in enumerate(block):
        for k, (row, lag) in enumerate(entries):
            padded[level, k], block_lags[k, level] = row.reshape(width, copy_count), lag
    stacked = np.vstack([np.empty((0, width * copy_count - pivot_count)), *shared.values()])
    return (
        np.ascontiguousarray(padded.transpose(3, 1, 2, 0)),
        block_lags,
        np.ascontiguousarray(stacked.reshape(len(stacked), layout.dense_count + 1, copy_count).T),
        np.repeat(np.array(list(shared), dtype=int), [len(factor) for factor in shared.values()]),
    )


def _iter_classes(labels: np.ndarray, rows: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct value of `labels[rows]` with its rows."""
    rows = rows[np.argsort(labels[rows], kind="stable")]
    distinct, starts = np.unique(labels[rows], return_index=True)
    return zip(distinct.tolist(), np.split(rows, starts[1:]), strict=False)


def _check_cells(cell_count: int) -> None:
    if cell_count > _MAX_CELLS:
        raise NoClosedFormError(
            f"The group effects need an array of over {_MAX_CELLS:,} numbers in a closed form. Use `fit`."
        )
