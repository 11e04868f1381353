"""The arrays of a model's terms on some rows. They hold no labels, apart from those of unseen groups."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class GroupRows:
    """One group term on some rows."""

    index: np.ndarray  # (rows,) into the term's levels, followed by `new_levels`
    matrix: np.ndarray  # (rows, varying columns)
    new_levels: tuple[str, ...] = ()  # labels that the training rows did not have, sorted

    @property
    def columns(self) -> np.ndarray:
        return self.matrix.T


@dataclass(frozen=True)
class PredictorRows:
    """One predictor's terms on some rows."""

    matrix: np.ndarray  # (rows, coefficients); the intercept's column, if any, comes first
    groups: tuple[GroupRows, ...] = ()
    offset: np.ndarray | None = None

    @property
    def columns(self) -> np.ndarray:
        return self.matrix.T

    def take_rows(self, rows: Any) -> Self:
        """Return the rows selected by a slice, a mask or indices."""
        groups = (replace(group, index=group.index[rows], matrix=group.matrix[rows]) for group in self.groups)
        offset = None if self.offset is None else self.offset[rows]
        return type(self)(self.matrix[rows], tuple(groups), offset)


@dataclass(frozen=True, eq=False)
class Streamed:
    """The sufficient statistics, under Gaussian noise, of a table that was read in blocks."""

    r_factor: np.ndarray  # of the QR decomposition of [1, X, y - offset], weighted by the row weights
    n_rows: int
    total_weight: float
