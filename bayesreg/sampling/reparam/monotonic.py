"""The transform of a monotonic effect's total and shares."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from bayesreg.graph.problem import Predictor
from bayesreg.graph.variables import PredictorGraph
from bayesreg.predictors import shift_intercept
from bayesreg.priors import Monotonic
from bayesreg.priors.bounds import Bounds
from bayesreg.sampling.reparam.base import SlotAllocator, Substitution
from bayesreg.sampling.reparam.blocks import Quadratic
from bayesreg.sampling.reparam.bounded import ConstrainedReparam, choose_slot_name
from bayesreg.sampling.reparam.laplace import LaplaceApproximation
from bayesreg.sampling.reparam.truncated_normal import (
    add_normal_prior,
    approximate_truncated_normal,
    compute_cholesky,
    compute_marginal_likelihood,
)


@dataclass(frozen=True)
class MonotonicWhitening(ConstrainedReparam):
    """Whitens v = [the unconstrained total, log g], where steps = total * g / sum(g) and g is Gamma.

    With J the Jacobian of the steps in v and P their likelihood's precision, the Gauss-Newton precision of v
    is J' P J + diag([the total's prior precision, the Dirichlet's concentrations]).
    """

    def apply_to(self, predictor: Predictor, graph: PredictorGraph, allocator: SlotAllocator) -> Substitution:
        vector = graph.vectors[self.blocks[0]]
        assert vector.total is not None
        z = allocator.allocate_slot(self.slot_name, [1, allocator.lengths[vector.free.name]], (None,), True)
        v, log_jacobian = self.map_slot(z)
        total, summand = vector.total.to_free(v[:1]) if vector.total.to_free else (v[:1], 0.0)
        return {vector.total.free: total, vector.free: v[1:]}, log_jacobian + summand

    def compute_coordinates(self, predictor: Predictor, values: np.ndarray) -> np.ndarray:
        prior = cast(Monotonic, predictor.blocks[self.blocks[0]].prior)
        return _compute_coordinates(prior, values.sum(keepdims=True), values / values.sum())[0]


def fit_monotonic_transforms(laplace: LaplaceApproximation) -> Iterator[MonotonicWhitening]:
    """Yield each effect's transform, for the direction that the effect has at the expansion point."""
    for index in laplace.plan.monotonic_blocks:
        prior = cast(Monotonic, laplace.predictor.blocks[index].prior)
        steps, likelihood = compute_marginal_likelihood(laplace, (index,))
        size, precision = len(steps), likelihood.precision
        normal = prior.get_total().approximate_gaussian(1)
        assert normal is not None
        lower, upper = (prior.get_total().get_bounds() or Bounds()).to_arrays(1)
        is_rising = lower[0] >= 0 or (upper[0] > 0 and steps.sum() >= 0)

        orthant = (Bounds(lower=0.0) if is_rising else Bounds(upper=0.0)).to_arrays(size)
        weak = add_normal_prior(likelihood, -steps, np.full(size, 10 * (abs(normal.mean) + normal.cholesky)))
        signed = approximate_truncated_normal(weak, steps, *orthant)[0]
        shares = signed / signed.sum()

        score = shares @ (likelihood.score + precision @ steps)
        along_shares = Quadratic(np.array([[shares @ precision @ shares]]), np.array([score]))
        posterior = add_normal_prior(along_shares, normal.mean, normal.cholesky)
        total, variance = approximate_truncated_normal(posterior, np.zeros(1), lower, upper)

        centre, slope = _compute_coordinates(prior, total, shares)
        jacobian = np.column_stack([slope * shares, total * (np.diag(shares) - np.outer(shares, shares))])
        total_precision = max(1 / variance[0, 0] - along_shares.precision[0, 0], 0.0) * slope**2
        curvature = jacobian.T @ precision @ jacobian + np.diag(np.r_[total_precision, prior.concentration])
        cholesky = compute_cholesky(np.linalg.inv(curvature))
        variances = np.square(jacobian @ cholesky).sum(axis=1)
        yield MonotonicWhitening((index,), choose_slot_name(laplace), centre, cholesky, variances)


def iterate_reversed_effects(predictor: Predictor, coefficients: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `coefficients` with each monotonic effect negated, and the mean linear predictor held."""
    for block in predictor.blocks:
        if isinstance(block.prior, Monotonic):
            centred = np.array(shift_intercept(coefficients, predictor.centre))
            centred[block.indices] *= -1
            yield shift_intercept(centred, -predictor.centre)


def _compute_coordinates(prior: Monotonic, total: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return v, with sum(g) at its prior mean, and the derivative of the total in v[0]."""
    bounds = prior.get_total().get_bounds() or Bounds()
    unconstrained, slope = bounds.unconstrain_values(total)
    sign = -1 if bounds.lower is None and bounds.upper is not None else 1
    return np.r_[unconstrained, np.log(shares * np.sum(prior.concentration))], sign * slope
