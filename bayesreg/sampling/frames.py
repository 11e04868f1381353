"""Frames: the density in coordinates that make the posterior nearly standard Normal at an expansion point."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.predictors import shift_intercept
from bayesreg.sampling.density import Density, build_density
from bayesreg.sampling.layout import JOINT, LOCAL
from bayesreg.sampling.reparam import fit_transforms
from bayesreg.sampling.reparam.base import Transform
from bayesreg.sampling.reparam.blocks import list_coefficients
from bayesreg.sampling.reparam.bounded import ConstrainedReparam
from bayesreg.sampling.reparam.conditional_whitening import ConditionalWhitening
from bayesreg.sampling.reparam.group_whitening import GroupPartialCentring, GroupWhitening
from bayesreg.sampling.reparam.irls import compute_working_data
from bayesreg.sampling.reparam.laplace import LaplaceApproximation, compute_laplace_approximation
from bayesreg.sampling.scales import locate_scales
from bayesreg.sampling.task import SamplingTask
from bayesreg.sampling.whitening import Whitening
from bayesreg.sites import Values

_MAX_REFINED = 64  # the most joint coordinates whose whitening is refined from gradients, at two for each


@dataclass(frozen=True)
class Expansion:
    """One predictor's approximation at an expansion point, and the transforms made from it."""

    laplace: LaplaceApproximation
    transforms: tuple[Transform, ...]

    def select_transforms[T](self, kind: type[T]) -> list[T]:
        return [transform for transform in self.transforms if isinstance(transform, kind)]

    def compute_variances(self, marginal: bool = False) -> np.ndarray:
        """Return each coefficient's approximate posterior variance; 0 if it is not whitened.

        Unless `marginal`, a block's variances are conditional on the blocks after it.
        """
        variances, blocks = np.zeros(len(self.laplace.predictor.centre)), self.laplace.blocks
        whitenings = self.select_transforms(ConditionalWhitening)
        by_block = [np.square(whitening.directions).sum(axis=0) for whitening in whitenings]
        if marginal and len(blocks) > 1:
            by_block = self.laplace.compute_marginal_variances()
        for block, values in zip(blocks, by_block, strict=False):
            if block.prior_sds is not None:  # the rows say little about any one coefficient
                values = np.square(block.prior_sds * (block.scale or 1.0))
            variances[list_coefficients(self.laplace.predictor, block.vectors)] = values
        for transform in self.select_transforms(ConstrainedReparam):
            variances[list_coefficients(self.laplace.predictor, transform.blocks)] = transform.variances
        return variances


@dataclass(frozen=True)
class Frame:
    """The density under the transforms that were fitted at one expansion point."""

    point: Values
    expansions: Mapping[str, Expansion]  # by predictor
    density: Density

    def compute_log_jacobian(self) -> float:
        """Return the constant that `density` leaves out of its log Jacobian, which differs between frames."""
        whitenings = (
            expansion.select_transforms(ConditionalWhitening) for expansion in self.expansions.values()
        )
        return sum(whitening.compute_constant_log_jacobian() for part in whitenings for whitening in part)

    def is_origin_optimal(self) -> bool:
        """Return whether the origin is the mode of the coefficients and all effects, given the scales."""
        return all(
            len(expansion.select_transforms(GroupWhitening)) <= 1
            and not expansion.select_transforms(GroupPartialCentring)
            for expansion in self.expansions.values()
        )


def expand_predictors(
    task: SamplingTask, point: Values, previous: Frame | None = None
) -> dict[str, Expansion]:
    """Return each predictor's expansion at `point`. `previous` gives the variances for non-Normal priors."""
    expansions = {}
    for name, working in compute_working_data(task.problem, point, point is task.initial_point).items():
        predictor, plan = task.problem.predictors[name], task.plans[name]
        variances = previous.expansions[name].compute_variances() if previous else 0 * predictor.centre
        laplace = compute_laplace_approximation(predictor, plan, point, working, variances)
        check_deadline()
        expansions[name] = Expansion(laplace, fit_transforms(laplace))
    return expansions


def build_frame(task: SamplingTask, point: Values, previous: Frame | None = None) -> Frame:
    expansions = expand_predictors(task, point, previous)
    transforms = {name: expansion.transforms for name, expansion in expansions.items()}
    return Frame(point, expansions, build_density(task, transforms))


def initialize_whitening(task: SamplingTask, frame: Frame, previous: Whitening | None = None) -> Whitening:
    """Return a whitening centred on the expansion point. Scales that are not sites come from `previous`."""
    density, problem, point = frame.density, task.problem, frame.point
    scales = density.untransformed_indices
    centre = locate_scales(problem, density, point, previous.centre[scales] if previous else None)
    for name in (name for name, plan in task.plans.items() if plan.has_mixture):
        centre[density.find_slots(JOINT.format(name))] = frame.expansions[name].laplace.blocks[0].origin
    for expansion in frame.expansions.values():
        predictor = expansion.laplace.predictor
        if point is not expansion.laplace.point:  # at that point, a transform's own centre is a better start
            for transform in expansion.select_transforms(ConstrainedReparam):
                centre[_find_constrained_slots(density, expansion, transform)] = np.nan_to_num(
                    transform.invert_values(predictor, point), nan=0.0, posinf=0.0, neginf=0.0
                )
    for predictor, block in task.iterate_local_blocks():
        prior = block.prior.approximate_gaussian(len(block.indices))
        values = shift_intercept(point[predictor.site], predictor.centre)[block.indices]
        deviations = values - (prior.mean if prior else 0.0)
        information = frame.expansions[predictor.name].laplace.information[block.indices]
        centre[density.find_slots(LOCAL.format(block.name))] = deviations * np.sqrt(information)
    if task.has_local_blocks or task.has_mixture:
        return Whitening(centre, np.arange(0), np.eye(0))

    joint = [density.find_slots(JOINT.format(name)) for name in problem.predictors if not task.is_conjugate]
    dense = np.concatenate([scales, *(indices for indices in joint if len(indices) <= _MAX_REFINED)])
    sds = np.r_[np.full(len(scales), (1 + task.n_rows) ** -0.5), np.ones(len(dense) - len(scales))]
    if previous is not None:
        sds[: len(scales)] = np.linalg.norm(previous.scale_matrix[: len(scales)], axis=1)
    return Whitening(centre, dense, np.diag(sds))


def _find_constrained_slots(
    density: Density, expansion: Expansion, transform: ConstrainedReparam
) -> np.ndarray:
    """Return the coordinates of `transform`. Those of a predictor's constrained transforms share one name."""
    transforms = expansion.select_transforms(ConstrainedReparam)
    spans = [span for slot, span in density.slots if slot.name == transform.slot_name]
    return spans[[other is transform for other in transforms].index(True) - len(transforms)]
