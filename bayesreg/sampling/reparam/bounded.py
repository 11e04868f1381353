"""The transform of coefficients whose priors have bounds."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from bayesreg.graph.problem import DenseTerm, Predictor
from bayesreg.graph.variables import PredictorGraph
from bayesreg.lazy_imports import pt
from bayesreg.predictors import Array
from bayesreg.priors.base import Tensor
from bayesreg.priors.bounds import Bounds
from bayesreg.sampling.layout import JOINT, LOCAL
from bayesreg.sampling.reparam.base import SlotAllocator, Substitution, split_vector
from bayesreg.sampling.reparam.blocks import list_coefficients
from bayesreg.sampling.reparam.laplace import LaplaceApproximation
from bayesreg.sampling.reparam.truncated_normal import (
    add_normal_prior,
    approximate_truncated_normal,
    compute_cholesky,
    compute_marginal_likelihood,
)
from bayesreg.sites import Values

_WEAK_PRIOR_RATIO = 10.0


@dataclass(frozen=True)
class ConstrainedReparam:
    """A transform of `blocks` that starts with the affine map v = centre + cholesky @ z."""

    blocks: tuple[int, ...]
    slot_name: str
    centre: Array
    cholesky: Array
    variances: np.ndarray = field(compare=False)  # of the coefficients, approximately; not a graph input

    def invert_values(self, predictor: Predictor, point: Values) -> np.ndarray:
        """Return z at `point`. It is not finite where `point` is outside the support."""
        values = point[predictor.site][list_coefficients(predictor, self.blocks)]
        offsets = self.compute_coordinates(predictor, values) - self.centre
        return linalg.solve_triangular(self.cholesky, offsets, lower=True, check_finite=False)

    def compute_coordinates(self, predictor: Predictor, values: np.ndarray) -> np.ndarray:
        """Return v for the coefficients `values`."""
        raise NotImplementedError

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        raise NotImplementedError

    def map_slot(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return v, and the log Jacobian of the map from `z` to it."""
        return self.centre + self.cholesky @ z, pt.log(pt.diagonal(self.cholesky)).sum()


def choose_slot_name(laplace: LaplaceApproximation) -> str:
    """Return the joint slots' name, under which z is whitened with them, unless mixture jumps move those."""
    return (LOCAL if laplace.plan.has_mixture else JOINT).format(laplace.predictor.name)


@dataclass(frozen=True)
class SoftplusReparam(ConstrainedReparam):
    """Maps v to each coefficient's distance from its bound, width * softplus(v).

    The width is about the posterior sd. Inside the bounds the map is linear, so that `cholesky` removes the
    correlations. Where the data push against a bound, the distance is exponential, and so v is logistic.
    Between two bounds, the odds of the position are softplus(v) / softplus(range / width - v).

    A learned scale s is partially centred, by the factor c = (1 + (reach / s)**2)**-0.5, where `reach` is the
    s at which the prior is as wide as the likelihood. If the prior peaks at a bound, the distance or the odds
    are multiplied by c**power. Otherwise the power is 0, and v contracts by c towards the peak's `pivot`.
    """

    widths: tuple[Array, ...]  # by block, as are the others
    reaches: tuple[Array, ...]
    powers: tuple[Array, ...]
    pivots: tuple[Array, ...]

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        vectors = [graph.vectors[index] for index in self.blocks]
        v, log_jacobian = self.map_slot(allocator.allocate_for(self.slot_name, [x.free for x in vectors]))
        segments, replacements = split_vector(v, [allocator.lengths[x.free.name] for x in vectors]), {}
        for number, (vector, segment, width) in enumerate(zip(vectors, segments, self.widths, strict=True)):
            bounds = _get_bounds(predictor, self.blocks[number])
            shift = 0.0
            if vector.scale is not None:
                log_factor = -pt.log1p((self.reaches[number] / vector.scale) ** 2) / 2
                shift, pivot = self.powers[number] * log_factor, self.pivots[number]
                log_contraction = (1 - self.powers[number] ** 2) * log_factor
                segment = pivot + pt.exp(log_contraction) * (segment - pivot)
                log_jacobian += log_contraction.sum()
            near = pt.softplus(segment)
            slope = pt.sigmoid(segment) / near
            if bounds.lower is None or bounds.upper is None:
                u = pt.log(near * width / bounds.unit)
            else:
                mirrored = (bounds.upper - bounds.lower) / width - segment
                u, slope = pt.log(near / (far := pt.softplus(mirrored))), slope + pt.sigmoid(mirrored) / far
            replacements[vector.free] = u + shift
            log_jacobian += pt.log(slope).sum()
        return replacements, log_jacobian

    def compute_coordinates(self, predictor: Predictor, values: np.ndarray) -> np.ndarray:
        lower, upper = _collect_bounds(predictor, self.blocks)
        return _invert_softplus(values, lower, upper, np.concatenate(self.widths))[0]  # as if c were 1


def fit_bounded_transforms(laplace: LaplaceApproximation) -> Iterator[SoftplusReparam]:
    """Yield one transform for all bounded blocks, if there are any."""
    predictor, blocks = laplace.predictor, laplace.plan.bounded_blocks
    if not blocks:
        return
    values, likelihood = compute_marginal_likelihood(laplace, blocks)
    lower, upper = _collect_bounds(predictor, blocks)
    terms = [predictor.blocks[index] for index in blocks]
    means, sds, scales = np.hstack([_approximate_prior(laplace, term) for term in terms])
    offsets = means - values

    # A width that a narrow prior has set would leave that prior's tails, or its learned scale, a funnel.
    information = laplace.information[list_coefficients(predictor, blocks)]
    standard_errors = np.where(information > 0, information**-0.5, 0.0)
    weak = add_normal_prior(likelihood, offsets, _WEAK_PRIOR_RATIO * np.maximum(sds, standard_errors))
    widths = np.sqrt(approximate_truncated_normal(weak, values, lower, upper)[1].diagonal())
    posterior = add_normal_prior(likelihood, offsets, sds)
    centre, covariance = approximate_truncated_normal(posterior, values, lower, upper)

    reaches = widths * scales / sds
    powers = 1.0 * ((means <= lower) | (means >= upper))
    powers[(means >= upper) & np.isfinite(lower)] = -1.0
    pivots = np.where(powers, 0.0, _invert_softplus(means, lower, upper, widths)[0])
    # The partial centring is undone at the expansion point.
    factors = np.where(scales > 0, 1 / np.hypot(1, widths / sds), 1.0)
    odds_ratios, contractions = factors**-powers, np.where(powers, 1.0, factors)
    bound = np.where(np.isfinite(lower), lower, upper)
    divisors = 1 + (centre - bound) * (odds_ratios - 1) / (upper - lower)
    v, slopes = _invert_softplus(bound + (centre - bound) * odds_ratios / divisors, lower, upper, widths)
    gradients = odds_ratios / divisors**2 / slopes / contractions
    cholesky = compute_cholesky(covariance * np.outer(gradients, gradients))

    ends = np.cumsum([len(term.indices) for term in terms])[:-1]
    by_block = (tuple(np.split(array, ends)) for array in (widths, reaches, powers, pivots))
    v = pivots + (v - pivots) / contractions
    yield SoftplusReparam(blocks, choose_slot_name(laplace), v, cholesky, covariance.diagonal(), *by_block)


def _approximate_prior(laplace: LaplaceApproximation, term: DenseTerm) -> np.ndarray:
    """Return the means, the sds and any learned scale (or 0) of the untruncated prior, as (3, size)."""
    normal, point = term.prior.approximate_gaussian(len(term.indices)), laplace.point
    assert normal is not None
    scale = point.get(term.scale_site, 1.0) * ((normal.times_noise and laplace.working.noise_scale) or 1.0)
    deviations = (point[laplace.predictor.site][term.indices] - normal.mean) / scale
    sds = scale * (term.prior.approximate_near(deviations, 0 * deviations) or normal).cholesky
    return np.array(
        np.broadcast_arrays(normal.mean, sds, scale * bool(normal.scale_prior or normal.times_noise))
    )


def _get_bounds(predictor: Predictor, block: int) -> Bounds:
    return predictor.blocks[block].prior.get_bounds() or Bounds()


def _collect_bounds(predictor: Predictor, blocks: tuple[int, ...]) -> np.ndarray:
    """Return the lower and the upper bounds of all `blocks`, as (2, coefficients)."""
    return np.hstack([_get_bounds(predictor, k).to_arrays(len(predictor.blocks[k].indices)) for k in blocks])


def _invert_softplus(
    values: np.ndarray, lower: np.ndarray, upper: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return v, and the derivative of `values` in it. Between two bounds, both are approximate."""
    below, above = (values - lower) / widths, (upper - values) / widths
    near, far = np.where(np.isfinite(lower), [below, above], [above, below])
    v = near + np.log(-np.expm1(-near)) - np.log(-np.expm1(-far))
    return v, np.where(np.isfinite(lower), widths, -widths) / (1 / -np.expm1(-near) + 1 / np.expm1(far))
