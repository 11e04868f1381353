"""The response of a formula, and the inverse of its transform."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesreg.design.request import Request
from bayesreg.design.terms.categories import get_response_column
from bayesreg.design.terms.scope import Scope
from bayesreg.errors import InputError
from bayesreg.formula.expressions import Expression, get_column, get_function
from bayesreg.formula.functions import ELEMENTWISE


class _Bijection(NamedTuple):
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # the derivative of `forward`


@dataclass(frozen=True)
class Response:
    """The left side of a formula: a data column and the chain of bijections that is applied to it."""

    label: str  # as in "log(y)"
    column: str  # the data column; the first one where several are combined
    success: str | None  # the label that counts as 1, for a response of two labels
    transformed: bool
    steps: tuple[_Bijection, ...] | None = field(repr=False, compare=False)  # None where there is no inverse
    categories: tuple[str, ...] = ()  # of an ordinal or categorical response, which is encoded as an index

    @property
    def invertible(self) -> bool:
        return self.steps is not None

    def to_data_scale(self, values: ArrayLike) -> np.ndarray:
        """Map `values` of any shape from the formula's scale to the scale of the data column."""
        result = np.asarray(values, dtype=float)
        with np.errstate(over="ignore", divide="ignore"):
            for step in reversed(self._require_steps()):
                result = step.inverse(result)
        return result

    def compute_log_jacobian(self, values: ArrayLike) -> np.ndarray:
        """Return log |d label / d column| at each of the data column's `values`.

        Added to a row's log density on the formula's scale, it gives that on the data's scale.
        """
        current = np.asarray(values, dtype=float)
        total = np.zeros(current.shape)
        with np.errstate(divide="ignore"):
            for step in self._require_steps():
                total += np.log(np.abs(step.slope(current)))
                current = step.forward(current)
        return total

    def _require_steps(self) -> tuple[_Bijection, ...]:
        if self.steps is None:
            raise InputError(
                f"The response {self.label} cannot be turned back into {self.column!r}: it is not a "
                "one-to-one function of that column alone."
            )
        return self.steps


def make_response(expression: Expression, scope: Scope, request: Request) -> Response:
    if request.categories:
        name = get_response_column(expression)
        if not (levels := scope.variables[name].levels if name in scope.variables else request.levels):
            raise InputError(f"Without the response {name!r}, the likelihood needs its `levels`.")
        return Response(name, name, None, False, (), levels)
    columns = [name for name in expression.columns if name in scope.variables] or list(expression.columns)
    variable = scope.variables.get(columns[0])
    transformed = expression.column is None
    success = variable.levels[-1] if variable and variable.kind == "factor" and not transformed else None
    if variable and transformed:
        scope.compute_vector(expression)  # so that a transform learns its state
    steps = _find_steps(expression.tree, columns[0], scope) if len(columns) == 1 else None
    return Response(expression.column or expression.label, columns[0], success, transformed, steps)


def _find_steps(node: Any, column: str, scope: Scope) -> tuple[_Bijection, ...] | None:
    """Return the bijections from `column` to `node`, innermost first, or None if `node` is not invertible."""
    if get_column(node) == column:
        return ()
    operands = [child for child in ast.iter_child_nodes(node) if child is not getattr(node, "func", None)]
    inner = [child for child in operands if any(get_column(leaf) == column for leaf in ast.walk(child))]
    if len(inner) != 1:
        return None
    inner_steps, step = _find_steps(inner[0], column, scope), _make_step(node, inner[0], scope)
    return None if inner_steps is None or step is None else (*inner_steps, step)


def _make_step(node: Any, inner: ast.AST, scope: Scope) -> _Bijection | None:
    function = get_function(node)
    if function in _BIJECTIONS:
        return _BIJECTIONS[str(function)]
    if function in ("scale", "center") and (state := scope.states.get(ast.unparse(node))):
        return _make_affine(1 / np.asarray(state["scale"]), -np.asarray(state["center"]) / state["scale"])
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return _make_affine(-1, 0)
    if not isinstance(node, ast.BinOp):
        return None
    on_left = inner is node.left
    other = float(scope.to_floats(node.right if on_left else node.left))
    match node.op:
        case ast.Add():
            return _make_affine(1, other)
        case ast.Sub():
            return _make_affine(1, -other) if on_left else _make_affine(-1, other)
        case ast.Mult() if other:
            return _make_affine(other, 0)
        case ast.Div() if other and on_left:
            return _make_affine(1 / other, 0)
        case ast.Div() if other:
            return _Bijection(lambda y: other / y, lambda z: other / z, lambda y: other / y**2)
        case ast.Pow() if on_left and not other.is_integer():
            return _make_power(other)
    return None


def _make_affine(slope: Any, shift: Any) -> _Bijection:
    return _Bijection(lambda y: slope * y + shift, lambda z: (z - shift) / slope, lambda y: slope)


def _make_power(k: float) -> _Bijection:
    # A negative draw is outside the range of the power; clipping it to 0 preserves the quantiles.
    return _Bijection(lambda y: y**k, lambda z: np.maximum(z, 0) ** (1 / k), lambda y: k * y ** (k - 1))


_BIJECTIONS = {
    "I": _make_affine(1, 0),
    "sqrt": _make_power(0.5),
    "log": _Bijection(np.log, np.exp, lambda y: 1 / y),
    "log1p": _Bijection(np.log1p, np.expm1, lambda y: 1 / (1 + y)),
    "log2": _Bijection(np.log2, np.exp2, lambda y: 1 / (y * np.log(2))),
    "log10": _Bijection(np.log10, lambda z: 10.0**z, lambda y: 1 / (y * np.log(10))),
    "logit": _Bijection(ELEMENTWISE["logit"][0], lambda z: 1 / (1 + np.exp(-z)), lambda p: 1 / (p * (1 - p))),
    "cbrt": _Bijection(np.cbrt, lambda z: z**3, lambda y: 1 / (3 * np.cbrt(y) ** 2)),
    "arcsinh": _Bijection(np.arcsinh, np.sinh, lambda y: 1 / np.hypot(1, y)),
}
