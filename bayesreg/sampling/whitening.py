"""Whitening: an affine map from a Laplace approximation, fitted by Newton's method from gradients alone."""

from dataclasses import dataclass

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.sampling.density import Density

_MAX_ITERATIONS = 40
_DIFFERENCE_STEP = 0.5  # in standard deviations: wide enough to smooth the kinks of a Laplace density


@dataclass(frozen=True)
class Whitening:
    """The map position = centre + S z. S is `scale_matrix` in `dense_indices`, and the identity elsewhere."""

    centre: np.ndarray  # (size,)
    dense_indices: np.ndarray  # (n_dense,)
    scale_matrix: (
        np.ndarray
    )  # (n_dense, n_dense): a square root of the covariance, not necessarily triangular
    log_density: float = -np.inf  # at the centre

    @property
    def log_volume(self) -> float:
        """log |det S|, the log Jacobian of the map."""
        return float(np.linalg.slogdet(self.scale_matrix)[1])

    def compute_positions(self, z: np.ndarray) -> np.ndarray:
        """Return the positions of the whitened points `z`. Both have shape (n_points, size)."""
        positions, dense = self.centre + z, self.dense_indices
        positions[:, dense] = self.centre[dense] + z[:, dense] @ self.scale_matrix.T
        return positions

    def whiten_positions(self, positions: np.ndarray) -> np.ndarray:
        """Return the inverse of `compute_positions`."""
        z, dense = positions - self.centre, self.dense_indices
        z[:, dense] = np.linalg.solve(self.scale_matrix, z[:, dense].T).T
        return z


def fit_whitening(density: Density, start: Whitening) -> Whitening:
    """Return the whitening at a mode, by saddle-free Newton's method with a finite-difference Hessian.

    With g the gradient of the log density, c the centre (size,), S the scale matrix (n_dense, n_dense) and
    h = `_DIFFERENCE_STEP`, each iteration computes

        H[j] = S' (g(c - h S[:, j]) - g(c + h S[:, j])) / (2 h)    the negative Hessian in z
        S <- S |H|^(-1/2)                                          eigenvalues of |H| clipped to [1/25, 1e6]
        c <- c + t S S' g(c)                                       t from a line search

    The coordinates outside `dense_indices` also move, and are assumed to have unit curvature. Iteration stops
    when the log density gains less than 0.1 and every eigenvalue is within a factor of 3 of 1.
    """
    centre, dense, scale = start.centre, start.dense_indices, start.scale_matrix
    (logp,), (gradient,) = density(centre[None])
    for _ in range(_MAX_ITERATIONS if np.isfinite(logp) else 0):
        check_deadline()
        points = np.tile(centre, (2 * len(dense), 1))
        points[:, dense] += _DIFFERENCE_STEP * np.vstack([scale.T, -scale.T])
        logps, gradients = density(points)
        if not np.isfinite(logps).all():  # shrink the directions that leave the support
            scale = scale * np.where(np.isfinite(logps.reshape(2, -1)).all(axis=0), 1.0, 0.1)
            continue
        forward, backward = gradients[: len(dense), dense], gradients[len(dense) :, dense]
        hessian = (backward - forward) @ scale / (2 * _DIFFERENCE_STEP)
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
        eigenvalues = np.clip(np.abs(eigenvalues), 1 / 25, 1e6)
        scale = scale @ (eigenvectors / np.sqrt(eigenvalues)) @ eigenvectors.T

        step, previous_logp = gradient.copy(), logp
        step[dense] = scale @ (gradient[dense] @ scale)
        centre, logp, gradient = _search_line(density, centre, logp, gradient, step)
        if logp - previous_logp < 0.1 and (np.abs(np.log(eigenvalues)) < np.log(3)).all():
            break
    return Whitening(centre, dense, scale, logp)


def _search_line(
    density: Density, centre: np.ndarray, logp: float, gradient: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the position, log density and gradient at the best point centre + 2**k * step.

    The step is doubled while that improves on `logp`. If the full step does not, it is halved until it does.
    """
    best, length = (centre, logp, gradient), 1.0
    while 1e-9 < length < 1e3:
        (trial_logp,), (trial_gradient,) = density((centre + length * step)[None])
        if improved := trial_logp > best[1]:
            best = centre + length * step, trial_logp, trial_gradient
        if (improved and length < 1) or (not improved and best[1] > logp):
            break
        length *= 2 if improved else 0.5
    return best
