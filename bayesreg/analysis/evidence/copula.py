"""The proposal of bridge sampling: a Gaussian copula, fitted to draws that are roughly standardised."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtr

_SCORES = np.array([-2.5, -1.9, -1.3, -0.65, 0.0, 0.65, 1.3, 1.9, 2.5])  # of the marginals' knots
_TAIL_WIDENING = 1.2  # of the slope beyond the outer knots, where the draws say little
_MIN_GAIN = 2.0 * len(_SCORES)  # in log likelihood; four times that of fitting the knots to noise
_MIN_EIGENVALUE = 1e-3


@dataclass(frozen=True)
class GaussianCopula:
    """The distribution of x[j] = g[j](z[j]), for standard Normal z and increasing, piecewise linear g[j].

    Attributes:
        size: The number of coordinates.
        knots: For each coordinate whose g is not the identity, its values at `_SCORES`.
        correlated: The coordinates whose z are correlated. The others are independent.
        cholesky: The Cholesky factor of their covariance.
    """

    size: int
    knots: dict[int, np.ndarray]
    correlated: np.ndarray
    cholesky: np.ndarray

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return independent draws (count, size)."""
        points = rng.standard_normal((count, self.size))
        points[:, self.correlated] = points[:, self.correlated] @ self.cholesky.T
        for index, knots in self.knots.items():
            points[:, index] = _interpolate_knots(points[:, index], _SCORES, knots, _TAIL_WIDENING)[0]
        return points

    def compute_log_density(self, points: np.ndarray) -> np.ndarray:
        """Return the normalised log density (count,) at `points` (count, size)."""
        scores, total = points.copy(), np.zeros(len(points))
        for index, knots in self.knots.items():
            scores[:, index], log_slopes = _compute_scores(points[:, index], knots)
            total += log_slopes
        whitened = solve_triangular(self.cholesky, scores[:, self.correlated].T, lower=True)
        scores[:, self.correlated] = whitened.T
        constant = np.log(self.cholesky.diagonal()).sum() + self.size * np.log(2 * np.pi) / 2
        return total - np.vecdot(scores, scores) / 2 - constant


def fit_copula(points: np.ndarray, correlated: np.ndarray) -> GaussianCopula:
    """Fit a `GaussianCopula` to `points` (count, size), with correlations among `correlated` coordinates.

    Each estimated number adds noise to the proposal, and there can be more of them than draws. So a marginal
    stays standard Normal, and a correlation zero, unless the draws clearly contradict that.
    """
    count, size = points.shape
    scores, fitted = points.copy(), {}
    for index, knots in enumerate(np.quantile(points, ndtr(_SCORES), axis=0).T):
        if (np.diff(knots) > 0).all():
            candidate, log_slopes = _compute_scores(points[:, index], knots)
            if np.sum(log_slopes + (points[:, index] ** 2 - candidate**2) / 2) > _MIN_GAIN:
                scores[:, index], fitted[index] = candidate, knots
    normalised = scores[:, correlated] / np.linalg.norm(scores[:, correlated], axis=0)
    sample = normalised.T @ normalised
    # The non-negative garrote, at the largest correlation that sampling noise is expected to give.
    squared_threshold = 4 * np.log(len(sample) + 1) * (1 - sample**2) ** 2 / count
    shrunk = sample * (1 - squared_threshold / np.maximum(sample**2, squared_threshold))
    eigenvalues, vectors = np.linalg.eigh(shrunk)
    floor = np.maximum(np.linalg.eigvalsh(sample), _MIN_EIGENVALUE)  # shrinking only reduces their spread
    covariance = vectors * np.maximum(eigenvalues, floor[:1]) @ vectors.T
    return GaussianCopula(size, fitted, correlated, np.linalg.cholesky(covariance))


def _compute_scores(values: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _interpolate_knots(values, knots, _SCORES, 1 / _TAIL_WIDENING)


def _interpolate_knots(
    values: np.ndarray, inputs: np.ndarray, outputs: np.ndarray, tail_factor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the piecewise linear map through (`inputs`, `outputs`) at `values`, and its log slopes."""
    inner = np.diff(outputs) / np.diff(inputs)
    segments = np.searchsorted(inputs, values)
    slopes = np.r_[inner[0] * tail_factor, inner, inner[-1] * tail_factor][segments]
    start = np.maximum(segments - 1, 0)
    return outputs[start] + slopes * (values - inputs[start]), np.log(slopes)
