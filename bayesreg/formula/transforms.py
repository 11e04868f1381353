"""The built-in terms: scaling, polynomials and splines.

Columns and labels are formulaic's. A row of weight 3 counts as three rows.
"""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from bayesreg import limits
from bayesreg.formula.functions import COMPLEX_STEP
from bayesreg.formula.term import State, Term

type TransformState = State

_GRID_TOLERANCE = 0.05  # in steps; allows for rounded fractions such as month / 12


class Center(Term):
    """x minus its weighted mean."""

    kind: ClassVar[str] = "center"
    elementwise: ClassVar[bool] = True
    first_label: ClassVar[int] = 0

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        return {"center": np.average(x, axis=0, weights=weights), "scale": 1.0}

    def build_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        return (x - np.asarray(state["center"])) / np.asarray(state["scale"])

    def differentiate_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        return np.ones_like(x) / state["scale"]


class Scale(Center):
    """(x - center) / scale. True selects the weighted mean, or the weighted RMS about `center`."""

    kind: ClassVar[str] = "scale"

    center: bool | float = True
    scale: bool | float = True
    ddof: float = 1

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        mean, total = np.average(x, axis=0, weights=weights), weights.sum()
        origin = mean if self.center is True else float(self.center)
        if self.scale is not True:
            return {"center": origin, "scale": 1.0 if self.scale is False else self.scale}
        # Weights that sum to about 1 would leave no degrees of freedom.
        divisor = np.sqrt(weights @ (x - origin) ** 2 / max(total - self.ddof, total / 2))
        if np.any(divisor <= 4 * np.finfo(float).eps * np.abs(mean)):
            raise ValueError("the column is constant, so it cannot be scaled")
        return {"center": origin, "scale": divisor}


class Polynomial(Term):
    """The polynomials of degrees 1 to `degree`, orthonormal under the weights: (rows, degree).

    The three-term (Stieltjes) recurrence is b[k+1] p[k+1] = (x - a[k]) p[k] - b[k] p[k-1], with the shifts
    a[k] = sum(w x p[k]^2) and the norms b. With `raw`, the columns are the powers of x.
    """

    kind: ClassVar[str] = "poly"
    first_label = property(lambda self: int(not self.raw))

    degree: int = Field(1, ge=1, le=limits.DEGREE)
    raw: bool = False

    def needs_rows(self) -> bool:
        return not self.raw

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        if self.raw:
            return {}
        if len(np.unique(x)) <= self.degree:
            raise ValueError(f"degree {self.degree} needs more than {self.degree} distinct values")
        state: State = {"shifts": [], "norms": [np.sqrt(weights.sum())]}
        self._run_recurrence(x, state["shifts"], state["norms"], weights)
        return state

    def build_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        if self.raw:
            return x[:, None] ** np.arange(1, self.degree + 1)
        return np.column_stack(self._run_recurrence(x, state["shifts"], state["norms"]))

    def differentiate_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        """Return the complex-step derivative Im p(x + ih) / h, which is exact for a polynomial."""
        return self.build_basis(x + 1j * COMPLEX_STEP, state).imag / COMPLEX_STEP

    def _run_recurrence(
        self, x: np.ndarray, shifts: Any, norms: Any, weights: Any = None
    ) -> list[np.ndarray]:
        """Return the polynomials at `x`. With `weights`, first append each degree's shift and norm."""
        columns = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
        for k in range(self.degree):
            if weights is not None:
                shifts.append(np.sum(weights * x * columns[-1] ** 2))
            column = (x - shifts[k]) * columns[-1] - norms[k] * columns[-2]
            if weights is not None:
                norms.append(np.sqrt(np.sum(weights * column**2)))
            columns.append(column / norms[k + 1])
        return columns[2:]


class _Spline(Term):
    """A spline basis with `df` columns, or with the inner `knots`."""

    df: int | None = Field(None, ge=1, le=limits.SPLINE_COLUMNS)
    knots: tuple[float, ...] | None = None

    def needs_rows(self) -> bool:
        given = self.get_non_defaults()
        return "constraints" in given or not {"knots", "lower_bound", "upper_bound"} <= given.keys()

    def differentiate_basis(self, x: np.ndarray, state: State) -> np.ndarray:
        return self.build_basis(x, state, order=1)  # type: ignore[call-arg]  # every subclass takes `order`

    def _find_bounds(self, x: np.ndarray) -> tuple[float, float]:
        """Return the bounds that are given, or else the extremes of `x`."""
        low, high = dict(self)["lower_bound"], dict(self)["upper_bound"]
        return float(x.min() if low is None else low), float(x.max() if high is None else high)

    def _choose_knots(self, x: np.ndarray, weights: np.ndarray, min_df: int) -> list[float]:
        """Return the bounds and the knots between them. A basis without inner knots has `min_df` columns."""
        (low, high), inner = self._find_bounds(x), sorted(self.knots or ())
        if self.df is not None:
            if self.knots is not None or self.df < min_df:
                raise ValueError(f"give either `knots` or a `df` of at least {max(min_df, 1)}")
            if not (inside := (x >= low) & (x <= high)).any():
                raise ValueError("no row lies between the bounds")
            inner = _compute_quantiles(x[inside], weights[inside], self.df - min_df + 1)
        knots = [low, *inner, high]
        if not (low < knots[1] and knots[-2] < high):
            raise ValueError(f"the knots must lie strictly between {low:g} and {high:g}; try fewer of them")
        return knots


class BSpline(_Spline):
    """A B-spline basis, with inner knots at weighted quantiles unless `knots` are given."""

    kind: ClassVar[str] = "bs"
    spans_intercept = property(lambda self: self.include_intercept)
    first_label = property(lambda self: int(not self.include_intercept))

    degree: int = Field(3, ge=0, le=limits.DEGREE)
    include_intercept: bool = False
    lower_bound: float | None = None
    upper_bound: float | None = None
    extrapolation: Literal["linear", "clip", "extend", "raise"] = "linear"

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        return {"knots": self._choose_knots(x, weights, self.degree + self.include_intercept)}

    def build_basis(self, x: np.ndarray, state: State, order: int = 0) -> np.ndarray:
        from scipy import interpolate

        padded = np.pad(state["knots"], self.degree, mode="edge")
        spline = interpolate.BSpline(
            padded, _make_identity(len(padded) - self.degree - 1, len(x)), self.degree
        )
        return _evaluate_spline(spline, x, state["knots"], self.extrapolation, order)[:, self.first_label :]


class NaturalSpline(_Spline):
    """The cardinal basis of natural cubic splines, each 1 at one knot and 0 at the rest.

    `constraints="center"` projects the basis onto the orthogonal complement of its weighted column means.
    """

    kind: ClassVar[str] = "cr"
    cyclic: ClassVar[bool] = False
    spans_intercept = property(lambda self: not self.constraints)

    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: Literal["center"] | None = None

    def learn_state(self, x: np.ndarray, weights: np.ndarray) -> State:
        if self.df is None and self.knots is None:
            raise ValueError("give `df` or `knots`")
        distinct, min_df = np.unique(x), 2 - self.cyclic - bool(self.constraints)
        state: State = {"knots": self._choose_knots(distinct, np.ones(len(distinct)), min_df)}
        if self.constraints:
            state["means"] = np.average(self.build_basis(x, state), axis=0, weights=weights)
        return state

    def build_basis(self, x: np.ndarray, state: State, order: int = 0) -> np.ndarray:
        from scipy.interpolate import CubicSpline

        knots, values = state["knots"], _make_identity(len(state["knots"]) - self.cyclic, len(x))
        if self.cyclic:
            matrix = CubicSpline(knots, [*values, values[0]], bc_type="periodic")(x, order)
        else:
            matrix = _evaluate_spline(
                CubicSpline(knots, values, bc_type="natural"), x, knots, "linear", order
            )
        if "means" not in state:
            return matrix
        return matrix @ np.linalg.qr(np.array(state["means"])[:, None], mode="complete")[0][:, 1:]


class NaturalSplineCs(NaturalSpline):
    """`cr` under formulaic's other name for it."""

    kind: ClassVar[str] = "cs"


class CyclicSpline(NaturalSpline):
    """The cardinal basis of cubic splines that repeat after `period`, or after the range of the bounds."""

    kind: ClassVar[str] = "cc"
    cyclic: ClassVar[bool] = True

    period: float | None = Field(None, gt=0)

    def _choose_knots(self, x: np.ndarray, weights: np.ndarray, min_df: int) -> list[float]:
        """Return the knots within one cycle, for the sorted distinct values `x`.

        The two bounds are the same point of the cycle. The range of a continuous variable can supply them,
        but that of a discrete one would equate its first and last values, such as January and December.
        """
        low, high = self._find_bounds(x)
        if period := self.period:
            if self.upper_bound is not None:
                raise ValueError("give `period` or `upper_bound`, not both")
            x = np.unique(np.round((x - low) / period % 1, 12) % 1) * period + low
            cycle = self.replace(lower_bound=low, upper_bound=low + period, period=None)
            return cycle._choose_knots(x, np.ones(len(x)), min_df)
        if None in (self.lower_bound, self.upper_bound) and low == x[0] < x[-1] == high:
            gaps = np.diff(x)
            step = gaps.min() if (gaps % 1).any() else np.gcd.reduce(gaps.astype(np.int64))
            if np.abs(gaps / step - np.rint(gaps / step)).max() < _GRID_TOLERANCE:
                raise ValueError(
                    f"without a period, {low:g} and {high:g} would be the same point of the cycle. State "
                    f"`period` (period={high - low + step:g} if the values cover exactly one cycle), or both "
                    "`lower_bound` and `upper_bound`"
                )
        return super()._choose_knots(x, weights, min_df)


def _compute_quantiles(x: np.ndarray, weights: np.ndarray, interval_count: int) -> list[float]:
    """Return the linear quantiles that split `x`, each value repeated by its weight, into equal parts."""
    order = np.argsort(x)
    ends = np.cumsum(weights[order] / min(weights.mean(), 1))
    rank = np.linspace(0, 1, interval_count + 1)[1:-1] * (ends[-1] - 1)
    ranks = np.searchsorted(ends, [np.floor(rank), np.ceil(rank)], side="right")
    below, above = x[order][np.minimum(ranks, len(x) - 1)]
    return (below + (above - below) * (rank % 1)).tolist()


def _evaluate_spline(spline: Any, x: np.ndarray, knots: list[float], mode: str, order: int) -> np.ndarray:
    """Evaluate `spline` (`order` 0) or its derivative (1), and extrapolate beyond the `knots` by `mode`."""
    inside = x if mode == "extend" else np.clip(x, knots[0], knots[-1])
    matrix, outside = spline(inside, order), np.flatnonzero(x != inside)
    if order:
        matrix[outside] *= mode != "clip"
    elif len(outside) and mode == "raise":
        raise ValueError(f"{x[outside[0]]:g} lies outside the bounds {knots[0]:g} and {knots[-1]:g}")
    elif len(outside) and mode == "linear":
        matrix[outside] += spline(inside[outside], 1) * (x - inside)[outside, None]
    return matrix


def _make_identity(width: int, n_rows: int) -> np.ndarray:
    """Return the identity coefficients under which a spline evaluates to its basis functions."""
    if width > (max_width := min(limits.SPLINE_COLUMNS + 1, limits.CELLS // max(n_rows, 1))):
        raise ValueError(f"the basis has {width:,} columns, and the limit on {n_rows:,} rows is {max_width}")
    return np.eye(width)
