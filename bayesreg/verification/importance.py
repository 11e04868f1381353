"""Adaptive importance sampling from a mixture, as a quasi-Monte Carlo quadrature rule."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import qmc

from bayesreg.analysis import psis
from bayesreg.verification.target import Target

# Each component is itself a mixture of two Student-t distributions. The heavy tail bounds the weights.
_DEGREES, _SHARES = np.array([30.0, 3.0]), np.array([0.8, 0.2])
_ADAPTATION_ROUNDS, _ADAPTATION_SIZE = 3, 2048
_SPLIT_COUNT = 4
_UNIFORM_SHARE = 0.1  # of the proposal's weights, so that every component is tried


@dataclass(frozen=True)
class WeightedPoints:
    """Points (batch, draw, size) and weights (batch, draw) that sum to 1. The batches are independent."""

    points: np.ndarray
    weights: np.ndarray
    pareto_k: float = 0.0

    @property
    def effective_size(self) -> float:
        return float(1 / np.square(self.weights).sum())


@dataclass(frozen=True)
class Proposal:
    """A mixture with `weights` (k,), `means` (k, size) and scale `factors` (k, size, size)."""

    weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the images of `count` scrambled Sobol points. `count` is a power of 2."""
        uniform = qmc.Sobol(self.means.shape[1] + 2, rng=rng).random(count).clip(1e-12, 1 - 1e-12)
        cells = np.searchsorted(np.cumsum(np.outer(self.weights, _SHARES))[:-1], uniform[:, 0])
        components, degrees = cells // len(_SHARES), _DEGREES[cells % len(_SHARES)]
        radii = np.sqrt(degrees / special.chdtri(degrees, uniform[:, 1]))
        standard = special.ndtri(uniform[:, 2:]) * radii[:, None]
        return self.means[components] + np.matvec(self.factors[components], standard)

    def compute_log_terms(self, points: np.ndarray) -> np.ndarray:
        """Return each component's log weight plus its log density, (k, point count)."""
        size, degrees = points.shape[1], _DEGREES[:, None, None]
        distances = np.square((points - self.means[:, None]) @ np.linalg.inv(self.factors).mT).sum(axis=-1)
        constants = special.gammaln((degrees + size) / 2) - special.gammaln(degrees / 2)
        constants += np.log(_SHARES)[:, None, None] - size / 2 * np.log(np.pi * degrees)
        kernels = np.logaddexp(*(constants - (degrees + size) / 2 * np.log1p(distances / degrees)))
        return kernels + (np.log(self.weights) - np.linalg.slogdet(self.factors)[1])[:, None]

    def refit_components(self, points: np.ndarray, weights: np.ndarray) -> Proposal:
        """Return the mixture after one EM step, in which the current values count as a few points."""
        shares = special.softmax(self.compute_log_terms(points), axis=0) * weights
        size, masses, means, factors = points.shape[1], shares.sum(axis=1), [], []
        for share, mean, factor in zip(shares / masses[:, None], self.means, self.factors, strict=True):
            trust = np.nan_to_num(1 / (1 + 3 * size * share @ share))
            share, whitened = np.nan_to_num(share), np.linalg.solve(factor, (points - mean).T).T
            whitened -= (shift := trust * share @ whitened)
            covariance = trust * (whitened.T * share) @ whitened + (1 - trust) * np.eye(size)
            means.append(mean + factor @ shift)
            factors.append(factor @ np.linalg.cholesky(covariance))
        masses = (1 - _UNIFORM_SHARE) * masses + _UNIFORM_SHARE / len(masses)
        return Proposal(masses / masses.sum(), np.array(means), np.array(factors))


def adapt_proposal(
    target: Target,
    particles: np.ndarray,
    factor: np.ndarray,
    modes: list[tuple[np.ndarray, np.ndarray]],
    rng: np.random.Generator,
) -> Proposal:
    """Return a mixture fitted to the target by population Monte Carlo (Cappé et al. 2008).

    It starts with a component at each of `modes`, and with several that are fitted to `particles`, whose
    covariance is about `factor @ factor.T`.
    """
    seeds = rng.choice(particles, _SPLIT_COUNT, replace=False)
    seeds = (seeds + particles.mean(axis=0)) / 2
    proposal = Proposal(np.full(_SPLIT_COUNT, 1 / _SPLIT_COUNT), seeds, np.tile(factor, (_SPLIT_COUNT, 1, 1)))
    for _ in range(3):
        proposal = proposal.refit_components(particles, np.full(len(particles), 1 / len(particles)))
    means, factors = map(
        np.array, zip(*modes, *zip(proposal.means, proposal.factors, strict=True), strict=True)
    )
    proposal = Proposal(np.full(len(means), 1 / len(means)), means, factors)
    for _ in range(_ADAPTATION_ROUNDS):
        sample = sample_importance(target, proposal, 1, _ADAPTATION_SIZE, rng)
        for _ in range(2):
            proposal = proposal.refit_components(sample.points[0], sample.weights[0])
    return proposal


def sample_importance(
    target: Target, proposal: Proposal, batch_count: int, batch_size: int, rng: np.random.Generator
) -> WeightedPoints:
    """Return points from `proposal`, with self-normalised weights and their Pareto tail index."""
    points = np.array([proposal.draw_points(batch_size, rng) for _ in range(batch_count)])
    flat = points.reshape(-1, target.size)
    log_ratios = target.compute_log_density(flat) - special.logsumexp(
        proposal.compute_log_terms(flat), axis=0
    )
    pareto_k = psis.compute_weights(log_ratios[None], psis.compute_tail_length(len(flat), 1.0))[1][0]
    return WeightedPoints(points, special.softmax(log_ratios).reshape(batch_count, -1), pareto_k)
