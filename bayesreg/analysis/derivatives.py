"""Forward-mode differentiation of a formula's factors with respect to one data column.

A tangent is a one-sided directional derivative, as an array (rows, columns). It is None where an expression
is constant or piecewise constant in the data column, so a step adds nothing, even at its threshold.
"""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.design.terms.scope import Scope, stack_columns
from bayesreg.formula.expressions import get_column, split_operation
from bayesreg.formula.functions import CALENDAR_FUNCTIONS, COMPLEX_STEP, OPERATIONS
from bayesreg.formula.term import FittedTerm

type Tangent = np.ndarray | None

_MIN_STEP, _MAX_STEP, _STEP_RATIO = 2.0**-36, 2.0**-10, 2.0**6  # relative to the magnitude of a column

# The partial derivatives of the operations that are not analytic wherever they are finite.
PARTIALS: dict[Any, Callable[..., tuple[Any, ...]]] = {
    ast.Mod: lambda u, v: (1.0, -(u // v)),
    "sqrt": lambda u: (0.5 / np.sqrt(u),),
    "cbrt": lambda u: (1 / (3 * np.cbrt(u) ** 2),),
    "arcsin": lambda u: ((1 - u**2) ** -0.5,),
    "power": lambda u, v: (v * u ** (v - 1), u**v * np.log(u + (u == 0))),
}
PARTIALS[ast.Pow] = PARTIALS["power"]

STEP_FUNCTIONS = {ast.FloorDiv, ast.BitAnd, ast.BitOr, ast.Invert, ast.Not, "sign", "floor", "ceil", "C"}
STEP_FUNCTIONS.update(CALENDAR_FUNCTIONS)


@dataclass(frozen=True, eq=False)
class Differentiator:
    """Differentiates expressions on the rows of `scope`, as the column `name` moves in `direction`."""

    scope: Scope
    name: str
    direction: np.ndarray  # 1 or -1 for each cell of the column

    def compute_tangent(self, node: ast.expr) -> Tangent:
        """Return the tangent of `node`. It is infinite or NaN in the rows where there is no derivative."""
        if (column := get_column(node)) is not None:
            return _to_matrix(self.direction) if column == self.name else None
        function, children = split_operation(node)
        if function in STEP_FUNCTIONS:
            return None
        tangents = [self.compute_tangent(child) for child in children]
        if all(tangent is None for tangent in tangents):
            return None
        if function in ("I", "offset"):
            return tangents[0]
        with np.errstate(all="ignore"):
            operands = [self.scope.to_floats(child) for child in children]
            if (fitted := self.scope.find_term(node)) is not None:
                moving = ((index, tangent) for index, tangent in enumerate(tangents) if tangent is not None)
                return np.asarray(sum(_differentiate_term(fitted, operands, *pair) for pair in moving))
            filled = [np.zeros((1, 1)) if tangent is None else tangent for tangent in tangents]
            return _apply_chain_rule(function, [_to_matrix(operand) for operand in operands], filled)


def _apply_chain_rule(function: Any, operands: list[np.ndarray], tangents: list[np.ndarray]) -> np.ndarray:
    if function is ast.Mult:
        (u, v), (du, dv) = operands, tangents
        # A zero factor with a finite tangent cancels the other factor's infinite one, as in x * sqrt(x).
        left = np.where((v == 0) & np.isfinite(dv), 0, du * v)
        return left + np.where((u == 0) & np.isfinite(du), 0, u * dv)
    match function, operands, tangents:
        case "where", [condition, _, _], [_, du, dv]:
            return np.where(condition, du, dv)
        case "abs", [u], [du]:
            return _differentiate_maximum(u, -u, du, -du)
        case "maximum", [u, v], [du, dv]:
            return _differentiate_maximum(u, v, du, dv)
        case "minimum", [u, v], [du, dv]:
            return -_differentiate_maximum(-u, -v, -du, -dv)
        case "clip", [u, low, high], [du, dlow, dhigh]:
            inner = _differentiate_maximum(u, low, du, dlow)
            return -_differentiate_maximum(-np.maximum(u, low), -high, -inner, -dhigh)
    partials = PARTIALS[function](*operands) if function in PARTIALS else _iter_partials(function, operands)
    pairs = zip(partials, tangents, strict=True)
    return np.asarray(sum(np.where(tangent == 0, 0, partial * tangent) for partial, tangent in pairs))


def _iter_partials(function: Any, operands: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield an analytic operation's complex-step derivative in each operand; NaN where it is not finite."""
    is_finite = np.isfinite(OPERATIONS[function](*operands))
    for index in range(len(operands)):
        shifted = (operand + 1j * COMPLEX_STEP * (i == index) for i, operand in enumerate(operands))
        yield np.where(is_finite, OPERATIONS[function](*shifted).imag / COMPLEX_STEP, np.nan)


def _differentiate_maximum(u: np.ndarray, v: np.ndarray, du: np.ndarray, dv: np.ndarray) -> np.ndarray:
    return np.where(u == v, np.maximum(du, dv), np.where(u > v, du, dv))


def _differentiate_term(fitted: FittedTerm, columns: list[Any], index: int, tangent: Any) -> np.ndarray:
    """Return the tangent of a term's basis, where the column at `index` has `tangent`."""
    x, sign = _to_matrix(columns[index]), np.sign(tangent)

    def shift_column(step: Any) -> np.ndarray:
        shifted = (x + sign * step).reshape(columns[index].shape)
        return stack_columns([*columns[:index], shifted, *columns[index + 1 :]])

    # At a knot, the adjacent float selects the side that the column moves to.
    partial = fitted.compute_partial(shift_column(np.spacing(np.abs(x))), index if columns[1:] else None)
    if partial is not None:
        return _to_matrix(partial) * tangent
    return abs(tangent) * _differentiate_numerically(lambda h: fitted.compute_basis(shift_column(h)), x)


def _differentiate_numerically(evaluate: Callable[[float], np.ndarray], x: np.ndarray) -> np.ndarray:
    """Return the derivative (rows, functions) at 0 of `evaluate`, which is a basis at `x` plus a step.

    The second-order forward difference (5 (f(2h) - f(h)) - 3 (f(3h) - f(2h))) / 2h omits f(0), so a jump
    there adds nothing. The basis's length scale is unknown, so h grows geometrically, and each row takes the
    h at which its second difference and rounding error are smallest relative to its first difference.
    """
    magnitude = np.abs(x).max(initial=0.0) or _MIN_STEP
    step, best, min_error = _MIN_STEP * np.exp2(np.floor(np.log2(magnitude))), None, 1e-2
    while step < _MAX_STEP * max(magnitude, 1) and np.any(min_error > 1e-6):
        values = np.array([_to_matrix(evaluate(multiple * step)) for multiple in (1, 2, 3)])
        first, second = np.diff(values, axis=0)
        noise = np.abs(second - first) + np.spacing(np.abs(values[0]))
        error, estimate = noise.max(axis=1) / np.abs(first).max(axis=1), (5 * first - 3 * second) / (2 * step)
        best = estimate if best is None else np.where((error < min_error)[:, None], estimate, best)
        step, min_error = step * _STEP_RATIO, np.fmin(error, min_error)
    return np.asarray(best)


def _to_matrix(values: np.ndarray) -> np.ndarray:
    return values if values.ndim == 2 else values.reshape(-1, 1)
