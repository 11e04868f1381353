"""The `Problem`: everything that a graph is built from, with no label in it.

Two fits whose problems differ only in their numbers share one graph, and so one compilation.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.likelihoods import Likelihood
from bayesreg.noise import Noise
from bayesreg.predictors import Array, evaluate_predictor
from bayesreg.priors import (
    CoefficientPrior,
    Elliptical,
    GaussianProcess,
    Monotonic,
    MvNormal,
    Normal,
    PositivePrior,
)
from bayesreg.resolve import BlockPrior, PredictorPrior, Resolved
from bayesreg.sites import MEAN, BlockSites, GroupSites, Values, format_coefficient_site, format_name

_MAX_SIZE_MERGED = 200  # above it, a dense factor would cost more than independent priors


@dataclass(frozen=True)
class DenseTerm(BlockSites):
    """Coefficients that share a prior."""

    name: str
    indices: Array  # among the predictor's coefficients
    prior: CoefficientPrior

    @property
    def has_vector_scale(self) -> bool:
        """Whether the prior is Normal given a few hyperparameters, which set a scale for each coefficient."""
        return isinstance(self.prior, GaussianProcess)

    @property
    def scale_count(self) -> int:
        """The length of the prior's `Built.scale`."""
        return len(self.indices) if self.has_vector_scale else 1


@dataclass(frozen=True)
class IndexedTerm(GroupSites):
    """A group term: for each level, a Normal vector of effects."""

    name: str
    sds: tuple[PositivePrior | Array, ...]
    lkj_shape: float | None
    levels: Array  # 0, 1, ...
    index: Array  # each row's level
    columns: tuple[Array, ...]  # one (rows,) array for each varying column, less any `centre`

    def format_sd_variable(self, column: int) -> str:
        """Return the name of the free variable of one learned sd."""
        return f"{self.name}_sd{column}"

    @property
    def correlation_prefix(self) -> str:
        """The start of the names of the free variables of the partial correlations."""
        return f"{self.name}_partial"

    def collect_sds(self, point: Values) -> np.ndarray:
        """Return each sd, fixed or learned, at one value of the sites."""
        learned = iter(point.get(self.sd_site, ()))
        return np.array([next(learned) if isinstance(sd, PositivePrior) else sd for sd in self.sds])


@dataclass(frozen=True)
class Predictor:
    """The sum of terms that sets one parameter of the likelihood, through its link."""

    name: str
    blocks: tuple[DenseTerm, ...]
    order: Array  # each coefficient's index in the concatenation of the blocks
    centre: Array  # as `PredictorPrior.centre_point`
    columns: Array  # (coefficients, rows), since products over long rows are faster; or `SparseColumns`
    groups: tuple[IndexedTerm, ...] = ()
    offset: Array = None

    @property
    def site(self) -> str:
        """The site of the coefficients."""
        return format_coefficient_site(self.name)

    def evaluate_at(self, point: Values) -> np.ndarray:
        """Return the linear predictor at one value of the sites."""
        return evaluate_predictor(self, point[self.site], (point[group.effect_site] for group in self.groups))


@dataclass(frozen=True)
class Problem:
    likelihood: Likelihood
    predictors: Mapping[str, Predictor]  # the mean's first
    y: Array
    columns: Mapping[str, Array] = field(default_factory=dict)  # that the likelihood reads, by role
    weights: Array = None
    noise: Noise | None = None
    noise_arrays: Mapping[str, Array] = field(default_factory=dict)
    # Rows that a sufficient statistic has replaced. Each adds the density of a residual of zero.
    rows_removed: float | None = None
    centred: bool = False  # whether priors are built with `build_centred`
    # 0, 1, ... over the entries of each of the likelihood's fields that is a vector.
    vector_indices: Mapping[str, Array] = field(default_factory=dict)

    @property
    def mean(self) -> Predictor:
        return self.predictors[MEAN]

    @property
    def groups(self) -> tuple[IndexedTerm, ...]:
        """The group terms of all predictors."""
        return tuple(group for predictor in self.predictors.values() for group in predictor.groups)

    @property
    def noise_parameters(self) -> tuple[str, ...]:
        """The sites that the noise structure learns."""
        return self.noise.list_learned_parameters() if self.noise else ()

    def map_rows(self, function: Callable[[np.ndarray], Any]) -> Self:
        """Return the problem with `function` applied to each array (..., rows) that a row's density reads."""

        def map_predictor(predictor: Predictor) -> Predictor:
            groups = (
                replace(group, index=function(group.index), columns=tuple(map(function, group.columns)))
                for group in predictor.groups
            )
            offset = None if predictor.offset is None else function(predictor.offset)
            columns = function(predictor.columns)
            return replace(predictor, columns=columns, groups=tuple(groups), offset=offset)

        predictors = {name: map_predictor(predictor) for name, predictor in self.predictors.items()}
        columns = {role: function(column) for role, column in self.columns.items()}
        return replace(self, predictors=predictors, columns=columns, y=function(self.y))


def build_problem(resolved: Resolved, design: Design) -> Problem:
    likelihood, noise = resolved.likelihood, resolved.model.effective_noise
    return Problem(
        likelihood=_remove_labels(likelihood.remove_labels(), likelihood.list_columns()),
        predictors={
            name: _build_predictor(name, priors, design) for name, priors in resolved.predictors.items()
        },
        y=np.zeros(len(design)) if design.y is None else design.y,
        columns=design.columns,
        weights=design.weights,
        noise=noise and _remove_labels(noise, noise.get_columns()),
        noise_arrays=noise.prepare_arrays(design) if noise else {},
        vector_indices={
            name: np.arange(len(labels)) for name, labels in likelihood.list_vector_labels().items()
        },
    )


def _build_predictor(name: str, priors: PredictorPrior, design: Design) -> Predictor:
    rows, groups = design.predictors[name], []
    for prior, term, group in zip(
        priors.groups, design.encoder.predictors[name].groups, rows.groups, strict=True
    ):
        # Fixed sds become arrays, or a tuple of them would be taken for one vector.
        sds = tuple(np.array(sd) if isinstance(sd, float) else sd for sd in prior.sds)
        levels, columns = np.arange(len(term.levels)), (group.matrix - np.array(prior.centre or 0.0)).T
        groups.append(IndexedTerm(prior.name, sds, prior.lkj_shape, levels, group.index, tuple(columns)))
    blocks = _build_dense_terms(name, priors)
    order = np.argsort(np.concatenate([np.arange(0), *(block.indices for block in blocks)]))
    return Predictor(name, blocks, order, priors.centre_point, rows.columns, tuple(groups), rows.offset)


def _build_dense_terms(predictor: str, priors: PredictorPrior) -> tuple[DenseTerm, ...]:
    """Join the blocks under one kind of fixed prior, so that new numbers for a term compile nothing."""
    by_structure: dict[object, list[BlockPrior]] = defaultdict(list)
    for block in priors.blocks:
        scalars = (... if isinstance(value, tuple) else value for _, value in block.prior)
        structure = type(block.prior), *scalars
        by_structure[structure if block.prior.is_elementwise() else block.name].append(block)
    terms = tuple(
        _join_blocks(blocks, format_name(predictor, f"{blocks[0].prior.kind}{number or ''}"))
        for number, blocks in enumerate(by_structure.values())
    )
    if 0 < priors.size <= _MAX_SIZE_MERGED and all(map(_is_fixed_normal, terms)):
        return (_merge_normals(terms, format_name(predictor, "normal")),)
    return terms


def _join_blocks(blocks: list[BlockPrior], name: str) -> DenseTerm:
    first = blocks[0]
    indices = np.array([column for block in blocks for column in block.columns])
    if not first.prior.is_elementwise():
        labels = {"coefficients": None, "encoding": None} if isinstance(first.prior, MvNormal) else {}
        labels |= {"steps": None} if isinstance(first.prior, Monotonic) else {}
        return DenseTerm(first.name, indices, first.prior.model_copy(update=labels))
    numbers = {
        key: tuple(number for block in blocks for number in getattr(block.prior, key))
        for key, value in first.prior
        if isinstance(value, tuple)
    }
    return DenseTerm(name, indices, first.prior.model_copy(update=numbers))


def _is_fixed_normal(term: DenseTerm) -> bool:
    normal = type(term.prior) in (Normal, Elliptical) and term.prior.to_gaussian(len(term.indices))
    return bool(normal and not (normal.scale_prior or normal.times_noise))


def _merge_normals(terms: tuple[DenseTerm, ...], name: str) -> DenseTerm:
    """Return one term for them all, so that given and default Normal priors share a compilation."""
    indices, prior = np.concatenate([term.indices for term in terms]), terms[0].prior
    if len(terms) > 1 or not isinstance(prior, Elliptical):
        from scipy.linalg import block_diag

        normals = [normal for term in terms if (normal := term.prior.to_gaussian(len(term.indices)))]
        factors = (n.cholesky if n.cholesky.ndim == 2 else np.diag(n.cholesky) for n in normals)
        prior = Elliptical(mu=np.concatenate([normal.mean for normal in normals]), chol=block_diag(*factors))
    return DenseTerm(name, indices, prior)


def _remove_labels[R: (Likelihood, Noise)](record: R, columns: Mapping[str, str]) -> R:
    """Return the record with its formulas and the names of its `columns` blanked."""
    labels = {
        name: "~"
        for name, value in record
        if name != "link" and isinstance(value, str) and (value in columns.values() or "~" in value)
    }
    nested = {name: _remove_labels(value, columns) for name, value in record if isinstance(value, Likelihood)}
    return record.model_copy(update=labels | nested)
