"""The local maxima of a smooth log density in a few dimensions, by Newton's method from many starts."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

type LogDensity = Callable[[np.ndarray], np.ndarray]  # (points, dimensions) to (points,)

_DIFFERENCE_STEP = 0.01
_MAX_ITERATIONS = 60
_MAX_STEP = 1.5
_STEP_MULTIPLES = np.array([3.0, 1.0, 0.3, 0.03])
_MIN_CURVATURE = 0.01
_MIN_GAIN = 0.003  # in log density
_MERGE_DISTANCE = 0.2


@dataclass(frozen=True, eq=False)
class LocalMaxima:
    points: np.ndarray  # (maxima, dimensions)
    log_density: np.ndarray
    precisions: np.ndarray  # minus the Hessians, made positive definite


def find_local_maxima(log_density: LogDensity, starts: np.ndarray, bounds: np.ndarray) -> LocalMaxima:
    """Ascend from all `starts` at once, within `bounds` (2, dimensions), and merge the paths that meet."""
    points = starts.clip(*bounds)
    if not points.shape[1]:
        return LocalMaxima(points[:1], log_density(points[:1]), np.empty((1, 0, 0)))
    values, is_active = log_density(points), np.ones(len(points), dtype=bool)
    for _ in range(_MAX_ITERATIONS):
        if not len(rows := np.flatnonzero(is_active)):
            break
        gradient, precision = _differentiate(log_density, points[rows], values[rows])
        step = np.linalg.solve(precision, gradient[..., None])[..., 0]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _MAX_STEP, 1)
        candidates = (points[rows, None] + _STEP_MULTIPLES[:, None] * step[:, None]).clip(*bounds)
        candidate_values = _evaluate_stack(log_density, candidates)
        best = np.arange(len(rows)), candidate_values.argmax(axis=1)
        gain = candidate_values[best] - values[rows]
        points[rows[gain > 0]] = candidates[best][gain > 0]
        values[rows[gain > 0]] = candidate_values[best][gain > 0]
        is_active[rows] = gain > _MIN_GAIN
        is_near = np.abs(points[:, None] - points).max(axis=2) < _MERGE_DISTANCE
        rank = np.argsort(np.argsort(-values))
        is_kept = ~(is_near & (rank < rank[:, None])).any(axis=1)
        points, values, is_active = points[is_kept], values[is_kept], is_active[is_kept]
    return LocalMaxima(points, values, _differentiate(log_density, points, values)[1])


def list_starts(brackets: np.ndarray, random_count: int) -> np.ndarray:
    """Return the centre and the corners of the box `brackets` (2, dimensions), and points inside it."""
    corners = np.unique(list(product(*brackets.T)), axis=0)
    low, high = brackets + np.array([[-1.0], [1.0]])
    inside = np.random.default_rng(0).uniform(low, high, (random_count, len(low)))
    return np.vstack([brackets.mean(axis=0), corners, inside])


def _evaluate_stack(log_density: LogDensity, points: np.ndarray) -> np.ndarray:
    return log_density(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])


def _differentiate(
    log_density: LogDensity, points: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients, and minus the Hessians with positive eigenvalues, by central differences."""
    size = points.shape[1]
    identity, (first, second) = np.eye(size), np.triu_indices(size, 1)
    offsets = _DIFFERENCE_STEP * np.vstack([identity, identity[first] + identity[second]])
    stencil = points[:, None] + np.stack([offsets, -offsets])[:, None]
    above, below = _evaluate_stack(log_density, stencil)
    curvature = (2 * values[:, None] - above - below) / _DIFFERENCE_STEP**2
    precision = curvature[:, :size, None] * identity
    mixed = (curvature[:, size:] - curvature[:, first] - curvature[:, second]) / 2
    precision[:, first, second] = precision[:, second, first] = mixed
    eigenvalues, vectors = np.linalg.eigh(precision)
    floor = np.maximum(1e-12 * np.abs(eigenvalues).max(axis=1, keepdims=True), _MIN_CURVATURE)
    precision = (vectors * np.maximum(np.abs(eigenvalues), floor)[:, None]) @ vectors.mT
    return (above - below)[:, :size] / (2 * _DIFFERENCE_STEP), precision
