"""The summands of the linear predictors that depend on one data column, and their derivatives.

An effect changes only these, so it never encodes the whole design matrix again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis.derivatives import Differentiator
from bayesreg.analysis.posterior import Posterior, build_scope, expand_columns, get_row_weights
from bayesreg.analysis.response import draw_group_effects
from bayesreg.design.encoder import Design
from bayesreg.design.tables import CleanRows
from bayesreg.design.terms.groups import factorize_groups, index_labels
from bayesreg.design.terms.scope import Scope
from bayesreg.errors import InputError
from bayesreg.formula.expressions import Expression
from bayesreg.sites import format_coefficient_site

type Submatrix = tuple[np.ndarray, np.ndarray]  # column indices, and their values (rows or 1, columns)


@dataclass(frozen=True, eq=False)
class Summand:
    """Some columns of a design matrix, times their coefficients. A first axis of 1 holds for every row."""

    predictor: str
    draws: np.ndarray  # (draws, coefficients), or (draws, levels, coefficients) for a group term
    columns: np.ndarray  # indices on the last axis of `draws`
    matrix: np.ndarray  # (rows or 1, columns)
    levels: np.ndarray | None = None  # (rows or 1,) for a group term

    @property
    def is_constant(self) -> bool:
        return len(self.matrix) == 1 and (self.levels is None or len(self.levels) == 1)

    def take_matrix(self, indices: np.ndarray) -> np.ndarray:
        return self.matrix if len(self.matrix) == 1 else self.matrix[indices]

    def evaluate_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the values (draws, rows or 1) at the rows `indices`."""
        matrix = self.take_matrix(indices)
        if self.levels is None or len(self.levels) == 1:
            return np.dot(matrix, self._get_shared_draws().T).T
        return np.vecdot(self.draws[:, self.levels[indices, None], self.columns], matrix)

    def sum_rows(self, indices: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return draws of the sum over the rows `indices`, under `weights` (rows,) or (draws, rows)."""
        matrix = self.take_matrix(indices)
        if self.levels is None or len(self.levels) == 1:
            totals = weights.sum(axis=-1)[..., None] * matrix if len(matrix) == 1 else weights @ matrix
            return np.vecdot(self._get_shared_draws(), totals)
        if weights.ndim == 2:
            return np.vecdot(self.evaluate_rows(indices), weights)
        levels, inverse = np.unique(self.levels[indices], return_inverse=True)
        totals = np.zeros((len(levels), len(self.columns)))
        np.add.at(totals, inverse, weights[:, None] * matrix)
        return np.tensordot(self.draws[:, levels[:, None], self.columns], totals)

    def _get_shared_draws(self) -> np.ndarray:
        return (self.draws if self.levels is None else self.draws[:, self.levels[0]])[:, self.columns]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """The summands that use one column: as observed, and at each of the values to compare."""

    observed: list[Summand]
    values: list[list[Summand]]  # the first is the reference


type Slope = list[Summand]  # the derivative of the linear predictors in one column
type Effect = Slope | Contrasts


@dataclass(frozen=True, eq=False)
class _Offset:
    """An offset, with the interface of a factor in a `_Product`."""

    factor: Expression
    names: Sequence[str] = ("offset",)
    kept: None = None

    def evaluate_columns(self, scope: Scope) -> np.ndarray:
        return scope.compute_vector(self.factor)[:, None]


@dataclass(frozen=True, eq=False)
class _Product:
    """Adjacent columns of a design matrix that are the row-wise Kronecker product of `parts`."""

    predictor: str
    draws: np.ndarray
    start: int
    parts: tuple[Any, ...]
    levels: np.ndarray | None = None
    term_index: int | None = None

    def build_summand(self, submatrices: Sequence[Submatrix]) -> Summand:
        """Return the summand in which each part has the columns and values in `submatrices`."""
        columns, matrix, stride = np.array([self.start]), np.ones((1, 1)), 1
        for part, (indices, values) in zip(self.parts, submatrices, strict=True):
            columns = (indices[:, None] * stride + columns).ravel()
            with np.errstate(invalid="ignore"):
                product = values[:, :, None] * matrix[:, None, :]
            matrix, stride = product.reshape(len(product), len(columns)), stride * len(part.names)
        return Summand(self.predictor, self.draws, columns, matrix, self.levels)


class SummandBuilder:
    """Builds summands on `rows`, for the predictors named in `predictors`."""

    def __init__(self, posterior: Posterior, rows: Design, seed: int, predictors: Collection[str]) -> None:
        self._posterior, self._rows, self._seed = posterior, rows, seed
        self._scope, encoder = build_scope(rows), rows.encoder
        self._products: dict[str, list[_Product]] = defaultdict(list)  # by variable
        for product in self._list_products(predictors):
            labels = () if product.term_index is None else encoder.groups[product.term_index].by
            for variable in {*labels, *(name for part in product.parts for name in part.factor.columns)}:
                self._products[variable].append(product)
        # `X[0]` can be both a column of the matrix variable `X` and a variable of its own.
        self._sources: dict[str, dict[str, int | None]] = defaultdict(dict)
        for variable in self._scope.rows.values:
            for index, name in enumerate(expand_columns(rows, [variable])):
                self._sources[name][variable] = None if name == variable else index
        self._evaluate_part = cache(lambda part: _drop_zero_columns(part.evaluate_columns(self._scope)))
        self._differentiate_part = cache(self._compute_derivative)

    def build_slope(self, name: str) -> Slope | None:
        """Return the summands of the derivative in the column `name`, or None if it has only steps."""
        summands, is_used = [], False
        for variable, column in self._sources[name].items():
            for product in self._products[variable]:
                summands += self._apply_product_rule(product, variable, column)
                is_used = True
        for summand in summands:
            if not np.isfinite(summand.matrix).all():
                row = int(np.isfinite(summand.matrix).all(axis=1).argmin())
                raise InputError(
                    f"The derivative of the formula in {name!r} is infinite at "
                    f"{self._rows.describe_row(row)}, where {name} is {self._rows.frame[name].iloc[row]}, so "
                    f"there is no average slope. Use `contrasts({name!r}, values)`, or pass other rows as "
                    "`new`."
                )
        return None if is_used and not summands else summands

    def build_contrasts(self, name: str, values: Any) -> Contrasts:
        """Return the summands that use the column `name`: as observed, and with it at each of `values`."""
        sources, inputs = self._sources[name], self._scope.variables
        columns = {
            variable: values if column is None else np.tile(values[:, None], inputs[variable].width)
            for variable, column in sources.items()
        }
        value_rows = CleanRows(columns, pd.RangeIndex(len(values)), np.arange(len(values)))
        value_scope = Scope(value_rows, inputs, self._scope.states)
        observed, substituted = [], [list[Summand]() for _ in range(len(values))]
        for product in dict.fromkeys(product for variable in sources for product in self._products[variable]):
            plans = [self._plan_part(part, product, sources, value_scope) for part in product.parts]
            observed.append(product.build_summand([submatrix for submatrix, _ in plans]))
            relabel = self._plan_labels(product, sources, value_scope)
            for index, summands in enumerate(substituted):
                summands.append(relabel(index).build_summand([evaluate(index) for _, evaluate in plans]))
        return Contrasts(observed, substituted)

    def _list_products(self, predictors: Collection[str]) -> Iterator[_Product]:
        encoder, pooled = self._rows.encoder, self._posterior.pooled
        for name in predictors:
            for span, parts in encoder.predictors[name].columns.blocks:
                yield _Product(name, pooled[format_coefficient_site(name)], span.start, parts)
            for offset in encoder.predictors[name].offsets:
                yield _Product(name, np.ones((self._posterior.n_draws, 1)), 0, (_Offset(offset),))
        for term_index, (term, rows) in enumerate(zip(encoder.groups, self._rows.groups, strict=False)):
            draws, levels = draw_group_effects(self._posterior, term_index, rows, self._seed)
            for span, parts in term.varying.blocks if term.predictor in predictors else ():
                yield _Product(term.predictor, draws, span.start, parts, levels, term_index)

    def _compute_derivative(self, part: Any, variable: str) -> np.ndarray | None:
        """Return the mean of a part's two one-sided derivatives; at an end of the data, the inner one.

        The columns of a matrix variable move together, since each affects only its own column of a part.
        """
        if variable not in part.factor.columns:
            return None
        if part.factor.column == variable:
            return np.ones((1, len(part.names)))
        values, design = self._scope.rows.values[variable], self._posterior.design
        training = build_scope(design, [variable]).rows.values[variable][get_row_weights(design) > 0]
        combined = np.concatenate([values, training])
        derivatives = []
        for sign, is_inward in ((1.0, values < combined.max(axis=0)), (-1.0, values > combined.min(axis=0))):
            direction = np.where(is_inward, sign, -sign)
            tangent = Differentiator(self._scope, variable, direction).compute_tangent(part.factor.tree)
            if tangent is None:
                return None
            derivatives.append(tangent[:, part.kept or slice(None)] * direction.reshape(len(values), -1))
        with np.errstate(invalid="ignore"):
            derivative = (derivatives[0] + derivatives[1]) / 2
        return np.where(np.isfinite(derivative), derivative, np.inf)

    def _apply_product_rule(self, product: _Product, variable: str, column: int | None) -> list[Summand]:
        derivatives: dict[Any, Submatrix] = {}
        for part in product.parts:
            if (derivative := self._differentiate_part(part, variable)) is not None:
                is_wide = self._scope.variables[variable].width > 1
                derivatives[part] = _select_column(derivative, column if is_wide else None)
        singular_count = sum(np.isinf(matrix).any(1, keepdims=True) for _, matrix in derivatives.values())
        summands = []
        for part, submatrix in derivatives.items():
            factors = [submatrix if other is part else self._evaluate_part(other) for other in product.parts]
            summand = product.build_summand(factors)
            # A factor of 0 cancels one infinite derivative, as in sqrt(x):z where x and z are 0.
            summand.matrix[np.isnan(summand.matrix) & (singular_count == 1)] = 0
            summands.append(summand)
        return summands

    def _plan_part(
        self, part: Any, product: _Product, sources: Mapping[str, int | None], value_scope: Scope
    ) -> tuple[Submatrix, Callable[[int], Submatrix]]:
        """Return a part as observed, and a function that gives it at each row of `value_scope`."""
        variables = [name for name in part.factor.columns if name in self._scope.variables]
        if sources.keys().isdisjoint(variables):
            return self._evaluate_part(part), lambda _: self._evaluate_part(part)
        column = sources.get(variables[0])
        dependent_count = sum(not sources.keys().isdisjoint(other.factor.columns) for other in product.parts)
        if len(variables) == 1 and (column is None or dependent_count == 1):  # the same in every row
            table = part.evaluate_columns(value_scope)
            observed = _select_column(part.evaluate_columns(self._scope), column)
            return observed, lambda index: _select_column(table[index : index + 1], column)
        assign = partial(self._assign_value, sources, value_scope)
        return self._evaluate_part(part), lambda k: _drop_zero_columns(part.evaluate_columns(assign(k)))

    def _plan_labels(
        self, product: _Product, sources: Mapping[str, int | None], value_scope: Scope
    ) -> Callable[[int], _Product]:
        """Return a function that gives `product` with the group levels of each row of `value_scope`."""
        term_index, terms = product.term_index, self._rows.encoder.groups
        if term_index is None or sources.keys().isdisjoint((term := terms[term_index]).by):
            return lambda _: product
        known_levels = {level: index for index, level in enumerate(term.levels)}

        def assign_levels(scope: Scope) -> Any:
            codes, labels = factorize_groups(term.by, scope)
            levels, new_levels = index_labels(known_levels, labels)
            group_rows = replace(self._rows.groups[term_index], index=levels[codes], new_levels=new_levels)
            draws, levels = draw_group_effects(self._posterior, term_index, group_rows, self._seed)
            return replace(product, draws=draws, levels=levels)

        if len(term.by) > 1:
            return lambda index: assign_levels(self._assign_value(sources, value_scope, index))
        by_value = assign_levels(value_scope)
        return lambda index: replace(by_value, levels=by_value.levels[index : index + 1])

    def _assign_value(self, sources: Mapping[str, int | None], value_scope: Scope, index: int) -> Scope:
        """Return the scope in which every row has the value in row `index` of `value_scope`."""
        rows, values = self._scope.rows, dict(self._scope.rows.values)
        for variable, column in sources.items():
            repeated = value_scope.rows.values[variable][np.full(len(rows), index)]
            mask = np.arange(self._scope.variables[variable].width) == column
            values[variable] = repeated if column is None else np.where(mask, repeated, values[variable])
        return Scope(replace(rows, values=values), self._scope.variables, self._scope.states)


def _drop_zero_columns(matrix: np.ndarray) -> Submatrix:
    indices = np.flatnonzero(matrix.any(axis=0))
    return indices, matrix if len(indices) == matrix.shape[1] else matrix[:, indices]


def _select_column(matrix: np.ndarray, column: int | None) -> Submatrix:
    """Return one `column` of `matrix`, or all its nonzero columns if that is None."""
    return _drop_zero_columns(matrix) if column is None else (np.array([column]), matrix[:, [column]])
