"""The approximation of the scales' posterior from which the slice sampler proposes."""

import numpy as np
from scipy.special import exprel

from bayesreg.sampling.collapsed.ascent import Optimiser
from bayesreg.sampling.collapsed.records import Reference

_NORMAL_SPREAD = 0.85  # the scale of the Student-t with 4 degrees of freedom that is nearest to N(0, 1)
_POWERS, _POWER_PASSES = np.array([0.0, -0.5, -0.25, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0]), 2
_PRIOR_DRAWS = 3  # the weight of the Laplace approximation's covariance, for each scale


def fit_reference(mode: Optimiser, positions: np.ndarray | None = None) -> Reference:
    """Return the reference that matches `positions` (draws, size), or else the Laplace approximation."""
    shape = mode.layout.scales.shape
    reference = Reference(*np.zeros((3, *shape)), *np.zeros((2, *shape, shape[1])))
    for number, covariance in mode.covariances.items():
        indices, size = mode.system.get_scale_indices(number), len(covariance)
        origins = mode.state.position[indices]
        if positions is not None and size:
            origins = np.median(draws := positions[:, indices], axis=0)
            reference.powers[number, :size], values = _fit_box_cox(draws - origins)
            reference.centres[number, :size] = centre = values.mean(axis=0)
            squares, weight = (values - centre).T @ (values - centre), _PRIOR_DRAWS * size
            covariance = (squares + weight * covariance) / (len(draws) + weight)
        root = _NORMAL_SPREAD * np.linalg.cholesky(covariance)
        reference.origins[number, :size] = origins
        reference.roots[number, :size, :size] = root
        reference.inverses[number, :size, :size] = np.linalg.inv(root)
    return reference


def _fit_box_cox(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the powers under which exp(`deviations`) is most nearly Normal, and the transformed values.

    The method is maximum likelihood, one column at a time. A log sd that may be near zero has a long lower
    tail, which a power of about 1 removes; a power of 2 straightens a ridge along which two variances trade.
    """
    values, powers = deviations.copy(), np.zeros(deviations.shape[1])
    for column in [*range(len(powers))] * _POWER_PASSES:
        logarithms, values[:, column] = deviations[:, [column]], 1.0
        candidates = logarithms * exprel(logarithms * _POWERS)
        basis = np.linalg.qr(values)[0]
        variances = np.square(candidates - basis @ (basis.T @ candidates)).sum(axis=0)
        best = np.argmin(np.log(variances) / 2 - _POWERS * logarithms.mean())
        powers[column], values[:, column] = _POWERS[best], candidates[:, best]
    return powers, values
