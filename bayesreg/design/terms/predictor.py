"""A formula's right-hand side as fitted: dense terms, group terms and offsets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesreg.design.arrays import PredictorRows
from bayesreg.design.terms.columns import Columns, build_columns
from bayesreg.design.terms.groups import GroupTerm, build_group_terms
from bayesreg.design.terms.scope import Scope
from bayesreg.design.terms.smooths import add_level_terms, check_smooth_positions
from bayesreg.formula.expressions import Expression
from bayesreg.formula.parser import Formula
from bayesreg.sites import format_label


@dataclass(frozen=True)
class PredictorEncoder:
    """The terms of one predictor, with what they learned from the training rows."""

    columns: Columns  # of all dense terms
    groups: tuple[GroupTerm, ...]
    offsets: tuple[Expression, ...]
    name: str
    category: str | None = None  # under a categorical likelihood, the one whose log odds this predictor is

    def format_label(self, label: str) -> str:
        """Return `label` as outputs show it in this predictor."""
        return format_label(self.name, label, self.category)

    @property
    def labels(self) -> tuple[str, ...]:
        """The coefficients' names in outputs."""
        return tuple(map(self.format_label, self.names))

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return self.columns.names

    @property
    def has_intercept(self) -> bool:
        return self.columns.has_intercept

    def encode_rows(self, scope: Scope, groups: bool = True) -> PredictorRows:
        """Return the terms' arrays on the rows of `scope`. Without `groups`, group terms are left out."""
        matrix = self.columns.build_matrix(scope)
        offsets = [scope.compute_vector(offset) for offset in self.offsets]
        group_rows = tuple(term.encode_rows(scope) for term in self.groups) if groups else ()
        return PredictorRows(matrix, group_rows, np.sum(offsets, axis=0) if offsets else None)


def build_predictor_encoder(
    name: str,
    formula: Formula,
    scope: Scope,
    group_levels: Iterator[Sequence[str]] | None,
    category: str | None = None,
) -> PredictorEncoder:
    """Return the encoder of the predictor `name`. Levels that are not given are learned from `scope`."""
    check_smooth_positions(formula)
    columns = build_columns(add_level_terms(formula, scope), scope)
    groups = build_group_terms(name, formula.groupings, scope, group_levels)
    groups = tuple(replace(term, category=category) for term in groups)
    return PredictorEncoder(columns, groups, formula.offsets, name, category)
