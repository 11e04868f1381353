"""The search for modes, and the initial distribution of the tempering."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from bayesreg.verification.hamiltonian import Population
from bayesreg.verification.target import Target

_DEGREES = 5.0  # of the initial distribution
_STANDARD_WIDTH = 1.5  # of a coordinate that is standardised, or is a logarithm or a logit
_DROP_PER_ROW = 10.0  # in log density; a heavy-tailed likelihood loses this much far from its mode
_MAX_LOG_WIDTH = 46.0
_MAX_ITERATIONS = 120
_MAX_MODES = 12
_NEGLIGIBLE_LOG_MASS = 15.0


@dataclass(frozen=True)
class InitialDistribution:
    """Independent Student-t distributions, a few times as wide as the posterior given one row."""

    centre: np.ndarray
    widths: np.ndarray

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.centre + self.widths * rng.standard_t(_DEGREES, (count, len(self.centre)))

    def compute_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density, up to a constant, and its gradient."""
        z = (points - self.centre) / self.widths
        log_density = -(_DEGREES + 1) / 2 * np.log1p(z**2 / _DEGREES).sum(axis=1)
        return log_density, -(_DEGREES + 1) * z / (_DEGREES + z**2) / self.widths


def build_initial_distribution(target: Target, row_count: float) -> InitialDistribution:
    """Return a distribution around the mode given central values of the constrained variables."""
    centre, is_free = target.compute_support_point(), ~target.is_transformed
    scales = _measure_widths(target, centre, row_count) * is_free / np.sqrt(row_count)

    def compute_loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        log_density, gradient = target.compute_gradient((centre + scales * step)[None])
        return min(-log_density[0], 1e300), -gradient[0] * scales

    result = optimize.minimize(
        compute_loss, np.zeros(target.size), jac=True, method="L-BFGS-B", options={"maxfun": _MAX_ITERATIONS}
    )
    centre = centre + scales * result.x
    return InitialDistribution(centre, _measure_widths(target, centre, _DROP_PER_ROW * row_count))


def _measure_widths(target: Target, centre: np.ndarray, drop: float) -> np.ndarray:
    """Return the step along each axis at which the log density falls by about `drop`, by bisection."""
    peak = target.compute_log_density(centre[None])[0]

    def is_too_wide(axes: np.ndarray, log_widths: np.ndarray) -> np.ndarray:
        steps = np.eye(target.size)[axes] * np.exp(log_widths)[:, None]
        sides = target.compute_log_density(np.concatenate([centre + steps, centre - steps]))
        return ~(peak - sides.reshape(2, -1).mean(axis=0) < drop)

    high = np.where(target.is_coefficient, _MAX_LOG_WIDTH, np.log(_STANDARD_WIDTH))
    axes = np.flatnonzero(is_too_wide(np.arange(target.size), high) | target.is_coefficient)
    low = np.full(len(axes), -_MAX_LOG_WIDTH)
    for _ in range(8 if len(axes) else 0):
        middle = (low + high[axes]) / 2
        is_above = is_too_wide(axes, middle)
        low, high[axes] = np.where(is_above, low, middle), np.where(is_above, middle, high[axes])
    return np.exp(high)


def find_modes(target: Target, starts: np.ndarray, factor: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the mean and a covariance factor of the Laplace approximation at each mode that has mass.

    `starts` is (count, size), and `factor` is a square root of a guess at the covariance.
    """
    optima, log_masses = _maximise_density(target, starts, factor), []
    modes: list[tuple[np.ndarray, np.ndarray]] = []
    optima = optima.select_points(np.argsort(-optima.log_density))
    remaining = optima.points[np.isfinite(optima.log_density)]
    while len(remaining) and len(modes) < _MAX_MODES:
        mode, local = remaining[0], factor
        for step in 0.01, 0.5, 1.0:  # a step of one sd averages over kinks
            local = _refine_factor(target, mode, local, step)
        modes.append((mode, local))
        log_masses.append(target.compute_log_density(mode[None])[0] + np.linalg.slogdet(local)[1])
        remaining = remaining[np.linalg.norm(np.linalg.solve(local, (remaining - mode).T), axis=0) > 2]
    threshold = max(log_masses, default=0) - _NEGLIGIBLE_LOG_MASS
    return [mode for mode, log_mass in zip(modes, log_masses, strict=True) if log_mass > threshold]


def _refine_factor(target: Target, mode: np.ndarray, factor: np.ndarray, step: float) -> np.ndarray:
    """Return a root of the inverse Hessian, from central differences along the columns of `factor`."""
    gradients = target.compute_gradient(np.concatenate([mode - step * factor.T, mode + step * factor.T]))[1]
    hessian = np.nan_to_num(np.subtract(*np.split(gradients @ factor, 2)) / (2 * step))
    values, vectors = np.linalg.eigh(hessian / 2 + hessian.T / 2)
    return factor @ vectors / np.sqrt(np.abs(values).clip(0.1, 1e4))


def _maximise_density(target: Target, starts: np.ndarray, factor: np.ndarray) -> Population:
    """Run BFGS from all `starts` at once. Each iteration is one trial step, shortened if it fails."""
    current, identity = Population.from_points(starts, target.compute_gradient), np.eye(target.size)
    inverses = np.tile(identity, (len(starts), 1, 1))
    rates = 1 / np.maximum(np.linalg.norm(current.gradient @ factor, axis=1), 1)
    for _ in range(_MAX_ITERATIONS):
        slopes = current.gradient @ factor
        steps = rates[:, None] * np.matvec(inverses, slopes)
        gains = np.vecdot(steps, slopes)
        if not len(active := np.flatnonzero(gains > 1e-4)):
            break
        trial = Population.from_points(
            current.points[active] + steps[active] @ factor.T, target.compute_gradient
        )
        is_better = trial.log_density > current.log_density[active] + 1e-4 * gains[active]
        rates[active] = np.where(is_better, np.minimum(4 * rates[active], 4), rates[active] / 4)
        moved, trial = active[is_better], trial.select_points(is_better)
        for array, values in zip(current, trial, strict=True):
            array[moved] = values
        changes = slopes[moved] - trial.gradient @ factor
        curvatures = np.vecdot(steps[moved], changes)
        is_convex = curvatures > 1e-8 * gains[moved]
        moved, scaled = moved[is_convex], steps[moved[is_convex]] / curvatures[is_convex, None]
        projections = identity - scaled[:, :, None] * changes[is_convex, None]
        inverses[moved] = (
            projections @ inverses[moved] @ projections.mT + scaled[:, :, None] * steps[moved, None]
        )
        rates[moved] = np.minimum(rates[moved], 1)
    return current
