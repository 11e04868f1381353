"""The named columns of a design matrix, with formulaic's labels, order and full-rank coding."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from bayesreg import limits
from bayesreg.design.terms.scope import CodedFactor, Scope
from bayesreg.design.terms.smooths import SmoothBlock, iterate_smooth_blocks
from bayesreg.errors import InputError, make_name_error
from bayesreg.formula.expressions import Contrast, Expression
from bayesreg.formula.parser import Term, format_term
from bayesreg.io.values.labels import to_label
from bayesreg.priors import CoefficientPrior

# Factors, each with whether it has reduced rank because earlier terms span its intercept.
type Coding = tuple[tuple[Expression, bool], ...]


@dataclass(frozen=True, eq=False)
class FactorColumns:
    """The columns that one factor contributes to a product."""

    factor: Expression
    names: Sequence[str]
    kept: np.ndarray | slice | None = None  # which levels or basis columns
    contrasts: np.ndarray | None = None  # (levels, columns), where they are not plain indicators

    def evaluate_columns(self, scope: Scope) -> np.ndarray:
        values = scope.get_factor(self.factor)
        if isinstance(values, np.ndarray):
            return values[:, None] if values.ndim == 1 else values[:, self.kept]
        return values.codes[:, None] == self.kept if self.contrasts is None else self.contrasts[values.codes]


@dataclass(frozen=True)
class Columns:
    """The columns of one matrix."""

    names: tuple[str, ...]  # `Intercept` first, if there is one
    terms: Mapping[str, tuple[int, ...]]  # each term's column indices; the intercept is not a term
    sources: tuple[frozenset[str], ...]  # the data columns that each is computed from
    blocks: tuple[tuple[slice, tuple[FactorColumns, ...]], ...] = field(repr=False, compare=False)
    default_priors: Mapping[str, CoefficientPrior] = field(repr=False, compare=False)  # by term
    smooths: tuple[SmoothBlock, ...] = field(default=(), repr=False, compare=False)

    @property
    def has_intercept(self) -> bool:
        return self.names[:1] == ("Intercept",)

    def build_matrix(self, scope: Scope) -> np.ndarray:
        """Return the float64 matrix (rows, columns) on the scope's rows."""
        n_rows = len(scope.rows)
        _check_size(n_rows, len(self.names), "The model")
        # Copying a matrix into the other memory order is several times slower.
        by_row = any(v.ndim == 2 and not v.flags.f_contiguous for v in scope.rows.values.values())
        matrix = np.empty((n_rows, len(self.names)), order="C" if by_row else "F")
        for span, parts in self.blocks:
            block = parts[0].evaluate_columns(scope) if parts else np.ones((1, 1))
            for part in parts[1:]:
                with np.errstate(all="ignore"):
                    outer = part.evaluate_columns(scope)[:, :, None] * block[:, None, :]
                block = outer.reshape(n_rows, block.shape[1] * len(part.names))
            if len(parts) > 1:
                scope.rows.require_finite(format_term(tuple(part.factor for part in parts)), block)
            matrix[:, span] = block
        return matrix

    def list_copied_columns(self) -> Iterator[tuple[str, slice]]:
        """Yield each data column that is a term by itself, with its columns in the matrix."""
        for span, parts in self.blocks:
            if len(parts) == 1 and parts[0].factor.column is not None:
                yield parts[0].factor.column, span


def build_columns(terms: Sequence[Term], scope: Scope) -> Columns:
    """Name the columns of the terms. `Term` classes with no state yet learn it from `scope`."""
    names: list[str] = []
    sources: list[frozenset[str]] = []
    term_indices: dict[str, tuple[int, ...]] = {}
    blocks, default_priors, smooths = [], dict[str, CoefficientPrior](), list[SmoothBlock]()
    spanned: set[frozenset[tuple[Expression, bool]]] = set()
    for term in terms:
        first = len(names)
        codings = _list_codings(term, scope, spanned)
        smooths += (own_smooths := list(iterate_smooth_blocks(term, scope, first)))
        for coding in codings:
            parts = tuple(_build_part(factor, reduced, scope) for factor, reduced in coding)
            width = math.prod(len(part.names) for part in parts)
            subject = f"With the {width:,} columns of {format_term(term)!r}, the model"
            _check_size(len(scope.rows), len(names) + width, subject)
            blocks.append((slice(len(names), len(names) + width), parts))
            # The first factor varies fastest.
            for labels in product(*(part.names for part in reversed(parts))):
                names.append(":".join(reversed(labels)) if parts else "Intercept")
            source_sets = product(*(_list_sources(part, scope) for part in reversed(parts)))
            sources += [frozenset().union(*sets) for sets in source_sets]
        if term:
            term_indices[format_term(term)] = tuple(range(first, len(names)))
        for fitted in (scope.find_term(factor.tree) for factor in term if not own_smooths):
            if fitted is not None and (prior := fitted.build_default_prior()):
                default_priors.setdefault(format_term(term), prior)
    if len(set(names)) < len(names):
        raise InputError(f"Two coefficients would be named {Counter(names).most_common(1)[0][0]!r}.")
    return Columns(tuple(names), term_indices, tuple(sources), tuple(blocks), default_priors, tuple(smooths))


def _check_size(n_rows: int, width: int, subject: str) -> None:
    if width > limits.COLUMNS or n_rows * width > limits.CELLS:
        raise InputError(
            f"{subject} has {width:,} columns on {n_rows:,} rows. The limits are {limits.COLUMNS:,} columns "
            f"and {limits.CELLS:,} cells."
        )


def _list_codings(term: Term, scope: Scope, spanned: set[frozenset[tuple[Expression, bool]]]) -> list[Coding]:
    """Return a minimal set of products that spans what `term` adds to `spanned`, and extend `spanned`."""
    choices = []
    for factor in term:
        is_coded, fitted = isinstance(scope.get_factor(factor), CodedFactor), scope.find_term(factor.tree)
        spans_intercept = fitted.term.spans_intercept if fitted is not None and fitted.row_shape else is_coded
        choices.append([((factor, True),), ()] if spans_intercept else [((factor, False),)])
    codings = [sum(chosen, ()) for chosen in product(*choices)]
    codings = [coding for coding in codings if frozenset(coding) not in spanned]
    spanned.update(map(frozenset, codings))
    return _merge_codings(codings) if len(codings) > 1 else codings


def _merge_codings(codings: list[Coding]) -> list[Coding]:
    """Join `rest` and `rest:reduced` into `rest:full`, for as long as there is such a pair."""
    joined: list[Coding] = []
    for coding in sorted(codings, key=len):
        for other in joined:
            extra = set(coding) - set(other) if len(coding) == len(other) + 1 else set()
            if len(extra) == 1 and next(iter(extra))[1]:
                full = tuple((factor, reduced and (factor, True) not in extra) for factor, reduced in coding)
                joined = _merge_codings([*(kept for kept in joined if kept is not other), full])
                break
        else:
            joined.append(coding)
    return joined


def _build_part(factor: Expression, reduced: bool, scope: Scope) -> FactorColumns:
    values = scope.get_factor(factor)
    if isinstance(values, np.ndarray):
        if values.ndim == 1:
            return FactorColumns(factor, [factor.label])
        first = 0 if (fitted := scope.find_term(factor.tree)) is None else fitted.term.first_label
        labels = None if fitted is None else fitted.term.label_basis(fitted)
        kept = (labels or range(first, first + values.shape[1]))[reduced:]
        return FactorColumns(
            factor, [f"{factor.label}[{label}]" for label in kept], slice(int(reduced), None)
        )
    levels = list(values.matcher.levels)
    if reduced and len(levels) > 1 and factor.contrast != Contrast():
        return _build_contrast_part(factor, values)
    names = [f"{factor.label}[{'T.' * reduced}{level}]" for level in levels[reduced:]]
    return FactorColumns(factor, names, np.arange(int(reduced), len(levels)))


def _build_contrast_part(factor: Expression, coded: CodedFactor) -> FactorColumns:
    from formulaic.transforms.contrasts import ContrastsRegistry

    contrast = factor.contrast
    kind, positional, keywords = contrast.kind, list(contrast.args), dict(contrast.keywords)
    levels = list(coded.matcher.levels)
    if kind == "poly" and len(levels) > limits.DEGREE + 1:
        raise InputError(f"In {factor.label}: polynomial contrasts take at most {limits.DEGREE + 1} levels.")
    if kind in ("treatment", "SAS"):
        positional += [keywords.pop(key) for key in ("base", "reference") if key in keywords]
        positional = [coded.matcher.match_label(to_label(base)) for base in positional]
        if positional and positional[0] not in levels:
            raise make_name_error(f"reference level in {factor.label}:", positional[0], levels)
    try:
        contrasts = getattr(ContrastsRegistry, kind)(*positional, **keywords)
        coding = contrasts.get_coding_matrix(levels)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot compute {factor.label}: {error}") from None
    names = [contrasts.get_factor_format(levels).format(name=factor.label, field=c) for c in coding.columns]
    return FactorColumns(factor, names, contrasts=coding.to_numpy(float))


def _list_sources(part: FactorColumns, scope: Scope) -> list[set[str]]:
    columns = [name for name in part.factor.columns if name in scope.variables]
    is_matrix = {name: scope.variables[name].kind == "matrix" for name in columns}
    return [{f"{name}[{i}]" if is_matrix[name] else name for name in columns} for i in range(len(part.names))]
