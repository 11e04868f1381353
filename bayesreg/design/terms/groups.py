"""Group terms, held as an index for each row and never as dummy columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg import limits
from bayesreg.design.arrays import GroupRows
from bayesreg.design.terms.columns import Columns, build_columns
from bayesreg.design.terms.scope import Scope
from bayesreg.errors import InputError
from bayesreg.formula.parser import Grouping
from bayesreg.io.values.labels import to_labels
from bayesreg.sites import format_label


@dataclass(frozen=True)
class GroupTerm:
    """Coefficients that vary between the levels of one factor."""

    by: tuple[str, ...]  # the data columns whose labels make a level
    varying: Columns = field(repr=False)
    levels: tuple[str, ...] = field(repr=False)
    correlated: bool
    predictor: str
    category: str | None = None  # as on `PredictorEncoder`

    @property
    def factor(self) -> str:
        return ":".join(self.by)

    @property
    def label(self) -> str:
        """The factor's name in outputs: `site`, or `sigma[site]` in the formula of `sigma`."""
        return self.format_label(self.factor)

    def format_label(self, label: str) -> str:
        """Return `label` as outputs show it in this term's predictor."""
        return format_label(self.predictor, label, self.category)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.varying.names

    @cached_property
    def _level_indices(self) -> dict[str, int]:
        return {level: i for i, level in enumerate(self.levels)}

    def encode_rows(self, scope: Scope) -> GroupRows:
        codes, labels = factorize_groups(self.by, scope)
        index, new_levels = index_labels(self._level_indices, labels)
        return GroupRows(index[codes], self.varying.build_matrix(scope), new_levels)


def build_group_terms(
    predictor: str, groupings: Sequence[Grouping], scope: Scope, levels: Iterator[Sequence[str]] | None
) -> tuple[GroupTerm, ...]:
    """Return a predictor's group terms. Each takes the next of `levels`, or else those of `scope`."""
    terms = []
    seen = set()
    for grouping in groupings:
        labels = factorize_groups(grouping.columns, scope)[1] if levels is None else next(levels)
        varying = build_columns(grouping.terms, scope)
        term = GroupTerm(grouping.columns, varying, tuple(labels), grouping.correlated, predictor)
        if not term.columns:
            raise InputError(f"The group term on {term.label!r} has no varying column.")
        if term.correlated and len(term.columns) > limits.CORRELATED_EFFECTS:
            raise InputError(
                f"A group term on {term.factor!r} has {len(term.columns):,} correlated effects, and the "
                f"limit is {limits.CORRELATED_EFFECTS}. Write || to make them independent."
            )
        for column in term.columns:
            if (key := (frozenset(term.by), column)) in seen:
                raise InputError(
                    f"{column!r} varies by {term.factor!r} in two group terms. A term such as (x | g) has "
                    "an intercept unless it is written (0 + x | g)."
                )
            seen.add(key)
        terms.append(term)
    return tuple(terms)


def factorize_groups(names: Sequence[str], scope: Scope) -> tuple[np.ndarray, list[str]]:
    """Return each row's index among the combinations of labels that occur, and their labels ("a:b")."""
    columns = [scope.rows.values[name] for name in names]
    columns = [column if isinstance(column, pd.Categorical) else to_labels(column) for column in columns]
    codes = first = np.zeros(len(scope.rows), dtype=np.int64)
    for column in columns:
        joint = codes * len(column.categories) + column.codes
        _, first, codes = np.unique(joint, return_index=True, return_inverse=True)
    parts = [column.categories.take(column.codes[first]).tolist() for column in columns]
    if len(parts) == 1:
        return codes, parts[0]
    return codes, [":".join(map(_quote_label, labels)) for labels in zip(*parts, strict=True)]


def index_labels(known: dict[str, int], labels: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each label's index, with unseen labels numbered after `known`; and those labels, sorted."""
    unseen = sorted(label for label in labels if label not in known)
    unseen_indices = {label: len(known) + i for i, label in enumerate(unseen)}
    indices = [known[label] if label in known else unseen_indices[label] for label in labels]
    return np.array(indices, dtype=np.int64), tuple(unseen)


def _quote_label(label: str) -> str:
    """Quote a label where needed, so that ("a:b", "c") differs from ("a", "b:c")."""
    return repr(label) if ":" in label or label.startswith(("'", '"')) else label
