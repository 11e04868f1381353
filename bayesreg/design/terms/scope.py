"""Evaluation of a formula's factors on a set of rows."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayesreg import limits
from bayesreg.design.tables import CleanRows
from bayesreg.design.variables import NUMBER, DataVariable, coerce_values
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.formula.expressions import Expression, get_column, parse_literal, parse_term, split_operation
from bayesreg.formula.functions import COMPARISONS, OPERATIONS
from bayesreg.formula.term import FittedTerm, State
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.values.cells import CellError
from bayesreg.io.values.dates import is_date_like
from bayesreg.io.values.dtypes import NARROW_FLOAT_TYPES, round_to_decimal
from bayesreg.io.values.labels import LevelMatcher, to_label, to_labels


@dataclass(frozen=True)
class CodedFactor:
    """A categorical factor: the index of each row's level in `matcher.levels`."""

    codes: np.ndarray
    matcher: LevelMatcher


type Factor = np.ndarray | CodedFactor  # an array has the shape (rows,) or (rows, columns)


@dataclass(frozen=True, eq=False)
class Scope:
    """The rows to evaluate on, and the training state. A term without a state is fitted to `rows`."""

    rows: CleanRows
    variables: Mapping[str, DataVariable]
    states: dict[str, State]
    weights: np.ndarray | None = None
    _cache: dict[Expression, Factor] = field(default_factory=dict)

    def get_factor(self, expression: Expression) -> Factor:
        """Return the values of `expression`, which are cached."""
        if expression.column is not None and self.variables[expression.column].kind in ("number", "matrix"):
            return self.rows.values[expression.column]
        if expression not in self._cache:
            self._cache[expression] = self._evaluate_factor(expression)
        return self._cache[expression]

    def compute_vector(self, expression: Expression) -> np.ndarray:
        """Return a copy of the values of a response or an offset, with shape (rows,)."""
        values = self.get_factor(expression)
        if not isinstance(values, np.ndarray) or values.shape[1:] not in ((), (1,)):
            raise InputError(f"{expression.label} must be one column of numbers.")
        return values.flatten()

    def find_term(self, node: Any) -> FittedTerm | None:
        """Return the term that `node` calls, directly or inside I(...), once it has been evaluated."""
        if isinstance(node, ast.Call) and split_operation(node)[0] == "I":
            return self.find_term(node.args[0])
        fitted = self.states.get(ast.unparse(node)) if isinstance(node, ast.Call) else None
        return fitted if isinstance(fitted, FittedTerm) else None

    def _evaluate_factor(self, expression: Expression) -> Factor:
        is_factor = self._get_variable(expression.operand).kind == "factor"
        try:
            with np.errstate(all="ignore"):
                if expression.function == "C" or is_factor:
                    return self.encode_factor(expression)
                values = self.to_floats(expression.operand)
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise InputError(f"Cannot compute {expression.label}: {str(error).rstrip('.')}.") from None
        values = np.full(len(self.rows), values) if values.ndim == 0 else values
        self.rows.require_finite(expression.label, values)
        return values

    def encode_factor(self, expression: Expression) -> CodedFactor:
        """Return the codes of a categorical factor. An unseen level is an error."""
        name, (column, matcher) = get_column(expression.operand), self.match_levels(expression)
        if len(matcher.levels) > limits.LEVELS:
            raise make_level_error(name or expression.label, len(matcher.levels), len(self.rows))
        self._require_known(name or expression.label, column, matcher)
        return CodedFactor(column.codes, matcher)

    def match_levels(self, expression: Expression) -> tuple[pd.Categorical, LevelMatcher]:
        """Return a categorical factor's labels, with the unseen ones after its levels, and its matcher."""
        name = get_column(expression.operand)
        if name in self.rows.values:
            values = self.rows.values[str(name)]
        else:
            values = self._evaluate_node(expression.operand)
            if not isinstance(values, np.ndarray) or values.ndim != 1:
                raise ValueError("C takes one column")
            self.rows.require_finite(expression.label, values)
        variable = self._get_variable(expression.operand)
        column = values if isinstance(values, pd.Categorical) else to_labels(values)
        if expression.levels or variable.kind != "factor":
            labels = map(to_label, expression.levels or variable.levels or column.categories)
            state = self.states.setdefault(expression.label, {"levels": list(dict.fromkeys(labels))})
            matcher = LevelMatcher(state["levels"], variable.label_case)
            return matcher.match_column(column), matcher
        return column, variable.matcher

    def _get_variable(self, node: ast.expr) -> DataVariable:
        """Return the variable that `node` names; a numeric one for any other expression."""
        return NUMBER if (name := get_column(node)) is None else self.variables.get(name, NUMBER)

    def _require_known(self, name: str, column: pd.Categorical, matcher: LevelMatcher) -> None:
        if len(unseen := np.flatnonzero(column.codes >= len(matcher.levels))):
            raise InputError(
                f"{name!r} has the level {column[unseen[0]]!r} in {self.rows.describe_row(unseen[0])}, which "
                f"the model has no coefficient for. Its levels: {join_names(matcher.levels)}."
            )

    def _evaluate_node(self, node: Any) -> Any:
        if (name := get_column(node)) is not None:
            if name not in self.variables:
                return np.pi
            variable, values = self.variables[name], self.rows.values[name]
            if variable.kind == "factor":
                raise InputError(f"Column {name!r} holds labels, where the formula needs numbers.")
            return variable.to_days(values) if variable.kind == "date" else values
        match node:
            case ast.Constant():
                return float(parse_literal(node))
            case ast.Attribute():
                return {"pi": np.pi, "e": np.e}[node.attr]
            case ast.Compare():
                sides = pairwise([node.left, *node.comparators])
                tests = [self._compare_nodes(op, *pair) for op, pair in zip(node.ops, sides, strict=True)]
                return reduce(np.logical_and, tests)
        function, operands = split_operation(node)
        if function == "I":
            return self._evaluate_node(operands[0])
        if function == "C":
            return self._encode_term_factor(node).codes
        columns = [self.to_floats(operand) for operand in operands]
        if function in OPERATIONS:
            return OPERATIONS[function](*_align_rows(*columns))
        return self._evaluate_term(node, columns)

    def _evaluate_term(self, call: ast.Call, columns: list[np.ndarray]) -> np.ndarray:
        label, fitted = ast.unparse(call), self.find_term(call)
        term = parse_term(call) if fitted is None else fitted.term
        operands = split_operation(call)[1]
        for operand, column in zip(map(ast.unparse, operands), columns, strict=True):
            if column.ndim not in (1, 1 + term.elementwise):
                raise ValueError(f"{operand} must be one column")
            self.rows.require_finite(operand, column)
        x = stack_columns(columns)
        if fitted is None:
            weights = np.ones(len(x)) if self.weights is None else self.weights.copy()
            described = [self._describe_operand(operand) for operand in operands]
            fitted = self.states[label] = FittedTerm(term, x, weights, self.states.get(label), described)
        basis = fitted.compute_basis(x)
        self.rows.require_finite(f"The basis of {type(term).__name__} in {label}", basis)
        return basis

    def _encode_term_factor(self, call: ast.Call) -> CodedFactor:
        """Return the factor `C(column)` that is an operand of a term."""
        return self.encode_factor(Expression(ast.unparse(call), None, call, ()))

    def _describe_operand(self, node: Any) -> tuple[str, DataVariable]:
        """Return the name and the variable of a term's operand."""
        if split_operation(node)[0] != "C":
            return get_column(node) or ast.unparse(node), self._get_variable(node)
        levels, variable = self._encode_term_factor(node).matcher.levels, self._get_variable(node.args[0])
        return str(get_column(node.args[0])), replace(variable, kind="factor", levels=tuple(levels))

    def to_floats(self, node: ast.expr) -> np.ndarray:
        """Evaluate `node` as floats: a scalar, (rows,) or (rows, columns)."""
        return np.asarray(self._evaluate_node(node), dtype=float)

    def _compare_nodes(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> np.ndarray:
        compare, kinds = COMPARISONS[type(op)], [self._get_variable(side).kind for side in (left, right)]
        if kinds == ["factor", "factor"] and isinstance(op, ast.Eq | ast.NotEq):
            return compare(*(np.asarray(self.rows.values[str(get_column(side))]) for side in (left, right)))
        sides = [self._encode_operand(left, right), self._encode_operand(right, left)]
        return compare(*(sides if isinstance(op, ast.In | ast.NotIn) else _align_rows(*sides)))

    def _encode_operand(self, node: ast.expr, other: ast.expr) -> Any:
        """Return `node` as numbers to compare with `other`: a label as its level index, a date in days."""
        name, other_name = str(get_column(node)), str(get_column(other))
        literal = ast.Constant | ast.List | ast.Tuple
        if self._get_variable(node).kind == "factor" and isinstance(other, literal):
            self._require_known(name, self.rows.values[name], self.variables[name].matcher)
            return self.rows.values[name].codes
        variable = self._get_variable(other)
        if isinstance(node, literal):
            items = np.array(parse_literal(node), dtype=object)
            values = np.reshape([_encode_literal(other_name, variable, v) for v in items.flat], items.shape)
        elif (values := self.to_floats(node)).ndim:
            return values
        # As in NumPy, a constant takes the precision of the column that it is compared with.
        is_narrow = variable.kind != "factor" and variable.float_type in NARROW_FLOAT_TYPES
        return round_to_decimal(values, str(variable.float_type)) if is_narrow else values


def stack_columns(columns: list[np.ndarray]) -> np.ndarray:
    """Return the `x` that a term's methods take for its `columns`."""
    return np.column_stack(columns) if len(columns) > 1 else columns[0]


def _align_rows(*operands: np.ndarray) -> list[np.ndarray]:
    """Reshape the vectors among `operands` so that they broadcast over the columns of any matrix."""
    has_matrix = any(operand.ndim == 2 for operand in operands)
    return [operand[:, None] if has_matrix and operand.ndim == 1 else operand for operand in operands]


def _encode_literal(name: str, variable: DataVariable, value: Any) -> float:
    if variable.kind == "factor":
        level = variable.matcher.match_label(to_label(value))
        if level not in variable.matcher.indices:
            raise make_name_error(f"level of {name!r}:", value, variable.levels)
        return variable.matcher.indices[level]
    if variable.kind != "date":
        return float(value)
    if not is_date_like(str(value)):
        raise ValueError(f"compare {name!r} with a date such as '2024-01-31'")
    try:
        dates = coerce_values(name, np.array([str(value)], object), variable, ReadOptions.from_value(None))
        return float(variable.to_days(dates)[0])
    except CellError as error:
        advice = "write a date year first, as '2024-01-31'"
        raise ValueError(f"{error.cell!r} {error.problem}; {advice}") from None


def make_level_error(name: str, n_levels: int, n_rows: int) -> InputError:
    return InputError(
        f"{name!r} has {n_levels:,} levels in {n_rows:,} rows, too many for a factor (the limit is "
        f"{limits.LEVELS:,}). If it is an ID, leave it out or use it as a group, as in (1 | {name})."
    )
