"""A regression as the sampler sees it: reduced rows, reparameterisation plans and an initial point."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import cast

import numpy as np

from bayesreg.deadline import pause_deadline
from bayesreg.design.encoder import Design
from bayesreg.draws import list_sites
from bayesreg.graph.numbers import uses_custom_classes
from bayesreg.graph.problem import DenseTerm, IndexedTerm, Predictor, Problem, build_problem
from bayesreg.likelihoods import Ordinal
from bayesreg.priors import PositivePrior, Smooth
from bayesreg.resolve import Resolved, resolve_priors
from bayesreg.resolve.targets import Target, build_targets, count_categories, estimate_noise_scale
from bayesreg.sampling.compress import compress_rows
from bayesreg.sampling.layout import FREE
from bayesreg.sampling.reparam.plan import ReparamPlan, plan_transforms
from bayesreg.sampling.smooth_start import initialise_smooths
from bayesreg.sampling.sparse import sparsify_columns
from bayesreg.sites import MEAN, Site, Values

_MIN_EIGENVALUE = 1e-11  # of a correlation matrix whose columns are not collinear


@dataclass(frozen=True)
class SamplingTask:
    resolved: Resolved  # with the problem's own names for group terms
    problem: Problem
    plans: Mapping[str, ReparamPlan]  # by predictor
    sites: Sequence[Site]  # with the problem's own names for group terms
    n_rows: float
    initial_point: Values
    on_compile: Callable[[], None]
    relax_priors: Callable[[], SamplingTask]  # returns the task under the default priors on coefficients

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the graph if a user-defined class builds part of it, since its code may change."""
        if not uses_custom_classes(self.problem):
            return ""
        with pause_deadline():
            from bayesreg.graph.fingerprint import hash_problem

            return hash_problem(self.problem)

    @cached_property
    def sparse_problem(self) -> Problem:
        return sparsify_columns(self.problem)

    @property
    def has_mixture(self) -> bool:
        return any(plan.has_mixture for plan in self.plans.values())

    @property
    def has_variance_components(self) -> bool:
        """Whether the collapsed sampler is to be tried before NUTS."""
        return bool(self.problem.groups) or self.has_smooths

    @property
    def has_smooths(self) -> bool:
        return any(isinstance(block.prior, Smooth) for block in self.resolved.blocks)

    @property
    def has_local_blocks(self) -> bool:
        return any(plan.local_blocks for plan in self.plans.values())

    @property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is exactly weighted least squares."""
        return self.problem.rows_removed is not None and self.problem.noise is None

    @property
    def is_conjugate(self) -> bool:
        """Whether the transforms make all but the scales exactly standard Normal, at any expansion point."""
        normals = (block.prior.to_gaussian(len(block.indices)) for block in self.problem.mean.blocks)
        return self.is_gaussian and all(normals) and not self.problem.groups

    def iterate_local_blocks(self) -> Iterator[tuple[Predictor, DenseTerm]]:
        for name, predictor in self.problem.predictors.items():
            yield from ((predictor, predictor.blocks[index]) for index in self.plans[name].local_blocks)


def build_task(
    resolved: Resolved, design: Design, on_compile: Callable[[], None], free: Sequence[Site] = ()
) -> SamplingTask:
    """Return the task. `free` describes the PyMC model's free variables, if they are to be reported too."""
    relax_priors = partial(_build_relaxed_task, resolved, design, on_compile)
    resolved, targets = rename_groups(resolved), build_targets(resolved.model, design)
    uncompressed = build_problem(resolved, design)
    problem = replace(compress_rows(uncompressed, targets[MEAN].moments), centred=not free)
    sites = [site for site in list_sites(resolved, design.encoder) if site.kind != "indicator"]
    point = _build_initial_point(uncompressed, targets, sites)
    sites += [Site(FREE.format(number), site.coords) for number, site in enumerate(free)]
    plans = {
        name: plan_transforms(predictor, targets[name].estimate_standard_errors())
        for name, predictor in problem.predictors.items()
    }
    return SamplingTask(
        resolved, problem, plans, sites, targets[MEAN].moments.n_rows, point, on_compile, relax_priors
    )


def compute_isotropic_cholesky(group: IndexedTerm) -> np.ndarray:
    """Return the Cholesky factor of (Z'Z / rows)^-1, under which effects vary equally in all directions.

    For a column far from zero, such as a year, its correlation with the intercept is nearly -1.
    """
    columns = np.array(group.columns)
    gram = columns @ columns.T / columns.shape[1]
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1.0))
    correlation = gram / np.outer(norms, norms)
    if group.lkj_shape is None or np.linalg.eigvalsh(correlation)[0] < _MIN_EIGENVALUE:
        correlation = np.eye(len(gram))
    return np.linalg.cholesky(np.linalg.inv(correlation)) / norms[:, None]


def rename_groups(resolved: Resolved) -> Resolved:
    """Number the group terms, so that models that differ only in their factors' names share a compilation."""
    numbers, predictors = count(), {}
    for name, priors in resolved.predictors.items():
        groups = tuple(group.model_copy(update={"name": f"group{next(numbers)}"}) for group in priors.groups)
        predictors[name] = priors.model_copy(update={"groups": groups})
    return resolved.model_copy(update={"predictors": predictors})


def _build_relaxed_task(resolved: Resolved, design: Design, on_compile: Callable[[], None]) -> SamplingTask:
    model = resolved.model.replace(prior=None, intercept_prior=None, term_priors={})
    model = model.replace(likelihood=resolved.likelihood) if design.encoder.response.categories else model
    predictors = resolve_priors(model, design, for_posterior=False).predictors
    return build_task(resolved.model_copy(update={"predictors": predictors}), design, on_compile)


def _build_initial_point(problem: Problem, targets: Mapping[str, Target], sites: Sequence[Site]) -> Values:
    """Return least squares for the coefficients, zero for effects and correlations, and plausible scales."""
    likelihood, mean = problem.likelihood, targets[MEAN]
    point = {site.name: np.ones(site.shape) * (site.kind not in ("effect", "correlation")) for site in sites}
    noise_scale = estimate_noise_scale(mean.model, mean.design) if likelihood.noise_scale else 1.0
    for name, setting in likelihood.list_settings().items():
        if name in problem.vector_indices:
            point[name] = cast(Ordinal, likelihood).estimate_gaps(count_categories(mean.design))
        elif isinstance(setting, PositivePrior):
            point[name] = np.array(likelihood.suggest_value(name, noise_scale))
    for name, predictor in problem.predictors.items():
        point[predictor.site], residual_sd = targets[name].estimate_coefficients()
        point |= initialise_smooths(predictor, targets[name], point[predictor.site])
        for group in predictor.groups:
            if learned := [column for column, sd in enumerate(group.sds) if isinstance(sd, PositivePrior)]:
                sds = np.linalg.norm(compute_isotropic_cholesky(group), axis=1)
                point[group.sd_site] = residual_sd / 2 * sds[learned]
    return point
