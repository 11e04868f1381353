"""The terms whose smoothness is learned: `s` and `gp`."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from bayesreg import limits
from bayesreg.formula import smooth_bases as bases
from bayesreg.formula.term import State, Term
from bayesreg.priors import GaussianProcess, Smooth

MIN_DISTINCT_VALUES = 4
_MIN_SIZE = 4
_MIN_KNOT_GAP = 1e-9  # as a fraction of the range
_MARGINS = {1: 0.5, 2: 0.25}  # of a Gaussian process's box on each side, in ranges, by the number of columns


class PenalisedTerm(Term):
    """A centred basis on one or two columns, repeated for each level of `by`.

    The functions of a level are its unpenalised ones and then its penalised ones, which are orthogonal to
    those on the training rows. The basis reads its size from the state and never from `k`, so that a larger
    one can replace it under the same formula.
    """

    column_counts: ClassVar[tuple[int, ...]] = (1, 2)
    factor_fields: ClassVar[tuple[str, ...]] = ("by",)
    default_sizes: ClassVar[dict[int, int]]  # by the number of columns

    k: int | None = Field(None, ge=_MIN_SIZE, le=limits.SMOOTH_COLUMNS)
    by: str | None = None

    def choose_basis(self, points: np.ndarray, size: int, state: State) -> State:
        """Return the state of a basis of about `size` functions, with the largest useful `max_size`."""
        raise NotImplementedError

    def build_penalised(self, points: np.ndarray, state: State) -> np.ndarray:
        """Return the penalised functions before they are centred."""
        raise NotImplementedError

    def count_unpenalised(self, state: State) -> int:
        """Return the number of columns whose linear function is not penalised."""
        return 0

    def count_penalised(self, state: State) -> int:
        return len(state["projection"][0])

    def split_columns(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the numeric columns (rows, columns) of `x`, and the index of each row's level."""
        x = x[:, None] if x.ndim == 1 else x
        return (x[:, :-1], x[:, -1].astype(int)) if self.by else (x, np.zeros(len(x), dtype=int))

    def normalise_points(self, values: np.ndarray, state: State) -> np.ndarray:
        """Return `values` with the training range of each column mapped to 0 to 1."""
        return (values - state["origins"]) / state["ranges"]

    def check_rows(self, x: np.ndarray, columns: Sequence[tuple[str, Any]]) -> None:
        values, codes = self.split_columns(x)
        for column, (name, _) in zip(values.T, columns, strict=False):
            if (count := len(np.unique(column))) < MIN_DISTINCT_VALUES:
                raise ValueError(
                    f"{name!r} has {count} distinct value(s), and a smooth needs {MIN_DISTINCT_VALUES} or "
                    f"more. Write {name} or C({name}) instead"
                )
            for code, level in enumerate(columns[-1][1].levels if self.by else ()):
                if len(np.unique(column[codes == code])) == 1:
                    raise ValueError(f"{name!r} has 1 distinct value where {self.by} = {level!r}")
        if values.shape[1] == 2 and abs(np.corrcoef(values.T)[0, 1]) > 1 - 1e-9:
            raise ValueError(f"{columns[0][0]!r} and {columns[1][0]!r} are collinear. Use one of them")

    def learn_columns(self, columns: Sequence[tuple[str, Any]]) -> State:
        names = [name for name, _ in (columns[:-1] if self.by else columns)]
        return {"columns": names, "by_levels": columns[-1][1].levels if self.by else [None]}

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        values, weights = self.split_columns(x)[0], weights / weights.sum()
        state: State = {"origins": values.min(axis=0), "ranges": np.ptp(values, axis=0), "norm": 1.0}
        points, size = self.normalise_points(values, state), self.k or self.default_sizes[values.shape[1]]
        state["means"] = weights @ points
        state["sds"] = np.sqrt(weights @ (points - state["means"]) ** 2)
        state |= self.choose_basis(points, size, state)
        state["size"] = min(size, state["max_size"])
        linear, penalised = self._build_linear(points, state), self.build_penalised(points, state)
        state["projection"] = np.linalg.solve(linear.T * weights @ linear, linear.T * weights @ penalised)
        if not isinstance(self.default_prior(state), GaussianProcess):  # whose prior has unit variance
            penalised -= linear @ state["projection"]
            state["norm"] = np.sqrt(weights @ np.einsum("ij,ij->i", penalised, penalised))
        return state

    def build_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        values, codes = self.split_columns(x)
        points, level_count = self.normalise_points(values, state), len(state["by_levels"])
        linear, penalised = self._build_linear(points, state), self.build_penalised(points, state)
        basis = np.hstack([linear[:, 1:], (penalised - linear @ state["projection"]) / state["norm"]])
        if not self.by:
            return basis
        if codes.max(initial=0) >= level_count:
            raise ValueError(f"{self.by!r} has a level for which the smooth has no curve")
        width = level_count * basis.shape[1]
        if width > limits.COLUMNS or width * len(x) > limits.CELLS:
            raise ValueError(f"the {level_count:,} levels of {self.by!r} need {width:,} columns, too many")
        by_level = np.zeros((len(x), level_count, basis.shape[1]))
        by_level[np.arange(len(x)), codes] = basis
        return by_level.reshape(len(x), width)

    def label_basis(self, state: State) -> list[str]:
        numbers = range(1, self.count_unpenalised(state) + self.count_penalised(state) + 1)
        return [f"{level}, {j}" if self.by else str(j) for level in state["by_levels"] for j in numbers]

    def _build_linear(self, points: np.ndarray, state: State) -> np.ndarray:
        """Return the constant and the unpenalised functions, which are standardised."""
        standardised = (points - state["means"]) / state["sds"]
        return np.column_stack([np.ones(len(points)), standardised[:, : self.count_unpenalised(state)]])


class PenalisedSpline(PenalisedTerm):
    """A natural cubic spline, a periodic one, or a thin-plate spline of two standardised columns."""

    kind: ClassVar[str] = "s"
    default_sizes: ClassVar[dict[int, int]] = {1: 20, 2: 50}

    period: float | None = Field(None, gt=0, allow_inf_nan=False)

    def check_rows(self, x: np.ndarray, columns: Sequence[tuple[str, Any]]) -> None:
        super().check_rows(x, columns)
        if not self.period:
            return
        if (values := self.split_columns(x)[0]).shape[1] > 1:
            raise ValueError("`period` applies to a smooth of one column")
        if (count := _count_phases(values / self.period)) < MIN_DISTINCT_VALUES:
            raise ValueError(
                f"{columns[0][0]!r} has {count} distinct value(s) within period={self.period:g}, and a "
                f"smooth needs {MIN_DISTINCT_VALUES} or more"
            )

    def normalise_points(self, values: np.ndarray, state: State) -> np.ndarray:
        """Return `values` as fractions of the range or, if there is one, of the period."""
        return values / self.period % 1 if self.period else super().normalise_points(values, state)

    def count_unpenalised(self, state: State) -> int:
        return 0 if self.period else len(state["ranges"])

    def choose_basis(self, points: np.ndarray, size: int, state: State) -> State:
        if self.period:
            count = _count_phases(points)
            return {"harmonic_count": min(size, count) // 2, "max_size": count}
        if points.shape[1] == 2:
            knots = bases.choose_surface_knots(points / state["sds"], size)
            return {"knots": knots, "max_size": len(knots) if len(knots) < size else len(points)}
        distinct = np.unique(points)
        distinct = distinct[np.diff(distinct, append=np.inf) > _MIN_KNOT_GAP]
        if len(distinct) < MIN_DISTINCT_VALUES:
            raise ValueError("nearly all values coincide, relative to their range. Transform the column")
        return {"knots": bases.choose_spline_knots(distinct, size), "max_size": len(distinct)}

    def build_penalised(self, points: np.ndarray, state: State) -> np.ndarray:
        if self.period:
            return bases.build_periodic_basis(points[:, 0], state["harmonic_count"])
        if points.shape[1] == 2:
            return bases.build_thin_plate_basis(points / state["sds"], np.asarray(state["knots"]))
        return bases.build_cubic_basis(points[:, 0], np.asarray(state["knots"]))

    def default_prior(self, state: State) -> Smooth:
        return Smooth()


class HilbertSpaceProcess(PenalisedTerm):
    """A Gaussian process in the Laplacian's eigenbasis on a box around the training rows."""

    kind: ClassVar[str] = "gp"
    default_sizes: ClassVar[dict[int, int]] = {1: 32, 2: 80}

    def choose_basis(self, points: np.ndarray, size: int, state: State) -> State:
        margin = _MARGINS[points.shape[1]]
        max_size = max(size, int(np.prod([(1 + 2 * margin) * len(np.unique(column)) for column in points.T])))
        return {
            "orders": bases.list_cosine_orders(points.shape[1], size),
            "margin": margin,
            "max_size": max_size,
        }

    def build_penalised(self, points: np.ndarray, state: State) -> np.ndarray:
        return bases.build_cosine_basis(points, np.asarray(state["orders"]), state["margin"])

    def default_prior(self, state: State) -> GaussianProcess:
        frequencies = np.pi * np.transpose(state["orders"]) / (1 + 2 * state["margin"])
        return GaussianProcess(frequencies=frequencies.tolist(), ranges=np.asarray(state["ranges"]).tolist())


def _count_phases(cycles: np.ndarray) -> int:
    return len(np.unique(np.round(cycles % 1, 9) % 1))
