"""Hamiltonian Monte Carlo on a population of points, with a dense metric that the population estimates."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

type GradientFunction = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

_TARGET_ACCEPTANCE = 0.8
_TRAJECTORY_LENGTH = 1.7  # in posterior sds; pi / 2 gives independent draws from a Gaussian
_STEP_JITTER = 0.5, 1.3  # short steps reach the regions of high curvature
_DIVERGENCE_ENERGY = 100.0


class Population(NamedTuple):
    """Points (count, size), with the log density and its gradient at each."""

    points: np.ndarray
    log_density: np.ndarray
    gradient: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, compute_gradient: GradientFunction) -> Self:
        return cls(points, *compute_gradient(points))

    def select_points(self, indices: np.ndarray) -> Population:
        return Population(*(array[indices] for array in self))

    def accept_points(self, proposed: Population, mask: np.ndarray) -> Population:
        """Return the population with the points of `proposed` where `mask` is true."""
        return Population(*(np.where(mask, new.T, old.T).T for new, old in zip(proposed, self, strict=True)))


def concatenate_populations(populations: list[Population]) -> Population:
    return Population(*map(np.concatenate, zip(*populations, strict=True)))


class HamiltonianKernel:
    """A Metropolis-adjusted leapfrog trajectory from each point.

    Attributes:
        factor: A square root (size, size) of the inverse metric: points = whitened @ factor.T.
        step_size: The leapfrog step in whitened coordinates.
        divergence_count: The number of trajectories whose energy error was very large.
    """

    def __init__(self, widths: np.ndarray, rng: np.random.Generator) -> None:
        self.factor, self._inverse = np.diag(widths), np.diag(1 / widths)
        self.step_size, self.divergence_count, self._rng = len(widths) ** -0.25, 0, rng

    def move_population(
        self, start: Population, compute_gradient: GradientFunction, max_steps: int, adapt: bool = False
    ) -> Population:
        """Return the population after one transition. With `adapt`, tune `step_size` for the next one."""
        rng, count = self._rng, len(start.points)
        steps = self.step_size * rng.uniform(*_STEP_JITTER, (count, 1))
        initial = rng.standard_normal(start.points.shape)
        end, momentum = start, initial + steps / 2 * (start.gradient @ self.factor)
        for _ in range(min(int(np.ceil(_TRAJECTORY_LENGTH / self.step_size)), max_steps)):
            end = Population.from_points(end.points + (steps * momentum) @ self.factor.T, compute_gradient)
            momentum += (impulse := steps * (end.gradient @ self.factor))
        momentum -= impulse / 2
        log_ratio = end.log_density - start.log_density + (initial**2 - momentum**2).sum(axis=1) / 2
        log_ratio[np.isnan(log_ratio)] = -np.inf
        self.divergence_count += int((log_ratio < -_DIVERGENCE_ENERGY).sum())
        if adapt:
            acceptance = np.exp(log_ratio.clip(max=0)).mean()
            self.step_size = min(self.step_size * np.exp(1.5 * (acceptance - _TARGET_ACCEPTANCE)), 1.5)
        return start.accept_points(end, log_ratio > -rng.exponential(size=count))

    def update_metric(self, sample: Population) -> None:
        """Set the inverse metric S to the solution of S Cov(gradient) S = Cov(points).

        This minimises the Fisher divergence from a Gaussian. It is exact for a Gaussian target from any
        points that span the space, and needs no second derivatives. Both covariances are shrunk towards the
        current metric, which therefore stays as it is in directions that `sample` does not span.
        """
        count, size = sample.points.shape
        points = (sample.points - sample.points.mean(axis=0)) @ self._inverse.T
        gradients = (sample.gradient - sample.gradient.mean(axis=0)) @ self.factor
        # One factor for each pair leaves a Gaussian's solution unchanged, and bounds an outlier's influence.
        norms = np.linalg.norm(gradients, axis=1, keepdims=True)
        weights = np.nan_to_num(np.minimum(3 * np.median(norms) / norms, 1))
        ridge = 0.3 * size * np.eye(size)
        point_covariance, gradient_covariance = (
            (array.T @ array + ridge) / count
            for array in (weights * points, np.nan_to_num(weights * gradients))
        )
        lower = np.linalg.cholesky(gradient_covariance + 1e-12 * np.diag(np.diag(gradient_covariance)))
        values, vectors = np.linalg.eigh(lower.T @ point_covariance @ lower)
        roots = values.clip(min=1e-14 * values[-1]) ** 0.25
        self.factor = self.factor @ np.linalg.solve(lower.T, vectors * roots)
        self._inverse = (vectors / roots).T @ lower.T @ self._inverse

    def rescale_metric(self, ratios: np.ndarray) -> None:
        """Multiply the scale of each coordinate by `ratios` (size,)."""
        self.factor, self._inverse = ratios[:, None] * self.factor, self._inverse / ratios
