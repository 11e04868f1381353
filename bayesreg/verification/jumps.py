"""Metropolis-Hastings jumps between the components of mixture priors."""

from itertools import product

import numpy as np

from bayesreg.resolve import Resolved
from bayesreg.verification.hamiltonian import Population
from bayesreg.verification.target import Target

_MAX_COMBINATIONS = 8  # of components in one block of coefficients, unless a pair has more


class JumpKernel:
    """Proposes a few correlated coefficients from their conditional distribution under a surrogate.

    The surrogate has a quadratic log likelihood and Gaussian components, so the conditional is a Gaussian
    mixture over every combination of components. The target's own density accepts or rejects.

    Attributes:
        axes: The coordinates of the coefficients that have a mixture prior.
    """

    def __init__(self, target: Target, resolved: Resolved, rng: np.random.Generator) -> None:
        self._target, self._resolved, self._rng = target, resolved, rng
        self._blocks = [block for block in resolved.blocks if block.prior.to_mixture()]
        indices = [np.arange(target.size)[target.plain.slices[block.name]] for block in self._blocks]
        self.axes = np.concatenate([np.zeros(0, dtype=int), *indices])
        self._steps = np.zeros(0)

    @property
    def is_needed(self) -> bool:
        return bool(self._blocks)

    def fit_surrogate(self, points: np.ndarray, widths: np.ndarray) -> None:
        """Expand the log likelihood at the median of `points`. `widths` (size,) are the first trial steps."""
        if not self.is_needed:
            return
        target, axes = self._target, self.axes
        distances = np.abs((points - np.median(points, axis=0)) / points.std(axis=0).clip(min=1e-300))
        self._centre = centre = points[distances.sum(axis=1).argmin()]
        steps = self._steps if len(self._steps) else widths[axes]
        for _ in range(2):  # a step of one sd averages over kinks
            offsets = np.eye(target.size)[axes] * steps[:, None]
            gradients = target.compute_likelihood_gradient(
                np.vstack([centre - offsets, centre + offsets, centre])
            )
            self._hessian = np.subtract(*np.split(gradients[:-1], 2)) / (2 * steps[:, None])
            curvatures = self._hessian[np.arange(len(axes)), axes]
            steps = np.where(curvatures > 0, curvatures**-0.5, steps)
        self._steps, self._slope = steps, gradients[-1, axes]
        scaled = self._hessian[:, axes] * np.outer(steps, steps)
        values, vectors = np.linalg.eigh(scaled / 2 + scaled.T / 2)
        self._correlations = (vectors * values.clip(min=0)) @ vectors.T
        self._hessian[:, axes] = self._correlations / np.outer(steps, steps)

    def move_population(self, start: Population) -> Population:
        """Return the population after about one proposal for each coefficient."""
        if not self.is_needed:
            return start
        rng, points, log_density = self._rng, start.points.copy(), start.log_density.copy()
        components = self._approximate_components(points)
        block_size = max(int(np.log(_MAX_COMBINATIONS + 0.5) / np.log(components.shape[-1])), 2)
        is_pending = np.ones(len(self.axes), dtype=bool)
        for first in rng.permutation(len(self.axes)):
            if not is_pending[first]:
                continue
            affinity = (np.abs(self._correlations[first]) + 0.2 * is_pending) * rng.uniform(
                0.5, 1, len(is_pending)
            )
            affinity[first] = np.inf
            is_pending[block := np.argsort(-affinity)[:block_size]] = False
            proposed, log_correction = self._propose_block(points, block, components[:, :, block])
            proposed_density = self._target.compute_log_density(proposed)
            is_accepted = proposed_density - log_density + log_correction > -rng.exponential(size=len(points))
            points[is_accepted], log_density[is_accepted] = (
                proposed[is_accepted],
                proposed_density[is_accepted],
            )
        return Population.from_points(points, self._target.compute_gradient)

    def _approximate_components(self, points: np.ndarray) -> np.ndarray:
        """Return the weights, means and sds, stacked as (3, point count, coefficient, component)."""
        sites, blocks = self._target.compute_sites(points), []
        noise = self._resolved.compute_noise_scale(sites)
        component_count = max(len(block.list_components()) for block in self._blocks)
        for block in self._blocks:
            mixture, size = block.prior.to_mixture(), len(block.columns)
            assert mixture is not None
            weights = np.asarray(sites.get(block.weights_site, mixture.get_fixed_weights()))
            array = np.ones((3, len(points), size, component_count))
            array[0] = 0
            for index, (scale_site, part) in enumerate(block.list_components().items()):
                normal = part.approximate_gaussian(size)
                assert normal is not None
                multiplier = sites.get(scale_site, 1.0) * (noise if normal.times_noise else 1.0)
                array[0, ..., index], array[1, ..., index] = weights[..., index, None], normal.mean
                array[2, ..., index] = np.reshape(multiplier, (-1, 1)) * normal.cholesky
            blocks.append(array)
        return np.concatenate(blocks, axis=2)

    def _propose_block(
        self, points: np.ndarray, block: np.ndarray, components: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the proposed points, and the log ratio of the reverse to the forward proposal density."""
        axes, rows, steps = self.axes[block], np.arange(len(points)), self._steps[block]
        labels = np.array(list(product(range(components.shape[-1]), repeat=len(block))))
        # Shapes are (point, combination, coefficient), in units of `steps` from the expansion point.
        weights, means, sds = components[:, :, np.arange(len(block)), labels]
        means, sds, offsets = (means - self._centre[axes]) / steps, sds / steps, points - self._centre
        current, curvature = offsets[:, axes] / steps, self._correlations[np.ix_(block, block)]
        slope = (self._slope[block] - offsets @ self._hessian[block].T) * steps + current @ curvature

        # With values = means + sds * u, the precision of u is the identity plus a positive semidefinite part.
        lower = np.linalg.cholesky(np.eye(len(block)) + sds[..., None] * curvature * sds[..., None, :])
        inverse = np.linalg.inv(lower)
        projected = np.matvec(inverse, sds * (slope[:, None] - means @ curvature))
        log_masses = np.log(weights / lower.diagonal(0, -2, -1)) + projected**2 / 2
        log_masses = (log_masses + means * (slope[:, None] - means @ curvature / 2)).sum(axis=-1)
        chosen = rows, (log_masses + self._rng.gumbel(size=log_masses.shape)).argmax(axis=1)
        noise = self._rng.standard_normal(current.shape)
        values = means[chosen] + sds[chosen] * np.vecmat(projected[chosen] + noise, inverse[chosen])

        def compute_surrogate(x: np.ndarray) -> np.ndarray:
            log_priors = (np.log(weights / sds) - ((x[:, None] - means) / sds) ** 2 / 2).sum(axis=-1)
            return np.logaddexp.reduce(log_priors, axis=1) + np.vecdot(x, slope - x @ curvature / 2)

        proposed = points.copy()
        proposed[:, axes] = self._centre[axes] + values * steps
        return proposed, compute_surrogate(current) - compute_surrogate(values)
