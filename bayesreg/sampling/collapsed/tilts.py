"""Fitting how the surrogate's likelihood follows the scales.

With z held, the scales' conditional posterior is narrower than their marginal one, by the variance over z of
the potential's slope. That is large for binary responses in tiny groups, whose effects grow in proportion to
their sd, while a fixed surrogate holds them back. Changing the surrogate only changes coordinates, so the
potential's slopes in such changes are control variates, and a regression on them minimises that variance.
"""

from collections.abc import Sequence

import numpy as np

from bayesreg.sampling.collapsed.ascent import Optimiser
from bayesreg.sampling.collapsed.records import Surrogate

_DIFFERENCE_STEP = 1e-4


def measure_slopes(optimiser: Optimiser) -> list[np.ndarray]:
    """Return, for each block, the potential's slopes in the two tilts and then in each scale, with z held."""
    slopes, surrogate, h = [], optimiser.surrogate, _DIFFERENCE_STEP
    for number in range(len(optimiser.layout.blocks)):
        trial = optimiser.copy()
        trial.whiten_block(number)
        scales = trial.state.position[trial.system.get_scale_indices(number)]
        *values, centre = trial.evaluate_block(number, scales + h * np.eye(len(scales) + 1)[:, :-1])
        for tilt in (1, 0):
            trial.surrogate = surrogate._replace(tilts=surrogate.tilts.copy())
            trial.surrogate.tilts[number, tilt, -1] += h
            values.insert(0, *trial.evaluate_block(number))
        slopes.append((np.array(values) - centre) / h)
    return slopes


def fit_tilts(optimiser: Optimiser, samples: Sequence[list[np.ndarray]], origin: np.ndarray) -> Surrogate:
    """Return the surrogate with the tilts that `samples` of `measure_slopes` suggest, around `origin`."""
    tilts = optimiser.surrogate.tilts.copy()
    for number, rows in enumerate(zip(*samples, strict=True)):
        slopes = np.nan_to_num(np.array(rows) - np.mean(rows, axis=0), posinf=0.0, neginf=0.0)
        controls, targets = slopes[:, :2], slopes[:, 2:]
        coefficients = np.linalg.lstsq(controls, targets)[0]
        explained = np.square(controls @ coefficients).sum(axis=0)
        noise = 4 * (np.square(targets).sum(axis=0) - explained) / len(slopes)  # twice what chance explains
        shrinkage = np.nan_to_num(1 - noise / explained).clip(0, 1)
        tilts[number][:, optimiser.system.get_scale_indices(number)] -= (shrinkage * coefficients).clip(-2, 2)
    return optimiser.surrogate._replace(tilts=tilts, tilt_origin=origin)
