"""Local optimisation: Newton's method, with the coordinates rebuilt at each new expansion point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.predictors import shift_intercept
from bayesreg.sampling.frames import Frame, build_frame, initialize_whitening
from bayesreg.sampling.reparam.group_whitening import GroupWhitening
from bayesreg.sampling.reparam.irls import compute_working_data
from bayesreg.sampling.task import SamplingTask
from bayesreg.sampling.whitening import Whitening, fit_whitening
from bayesreg.sites import Values

NO_START = (
    "No starting point has a finite density. Look for a prior or a fixed number in the wrong units, "
    "or a link under which the mean leaves the likelihood's range."
)
MIN_SEPARATION = 3.0  # between the coefficients of distinct modes, in posterior sds
_MIN_VALLEY_DEPTH, _PATH_POINTS = 1.0, 17
_MAX_EXPANSIONS = 8


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum of the posterior in `frame`'s coordinates, with its Laplace approximation.

    Those coordinates standardise the coefficients and the effects given the scales. So this is a mode of the
    scales' approximate marginal posterior, not of the joint density, which is unbounded as an sd nears zero.
    """

    task: SamplingTask
    frame: Frame
    whitening: Whitening

    @cached_property
    def values(self) -> Values:
        """The values of the sites."""
        return self.frame.density.evaluate_sites(self.whitening.centre)

    @cached_property
    def log_mass(self) -> float:
        """Up to a constant that all modes of one task share."""
        mass = self.whitening.log_density + self.whitening.log_volume + self.frame.compute_log_jacobian()
        return float(np.nan_to_num(mass, nan=-np.inf, neginf=-np.inf))

    @cached_property
    def _marginal_variances(self) -> list[np.ndarray]:
        return [expansion.compute_variances(marginal=True) for expansion in self.frame.expansions.values()]

    @cached_property
    def _integrated_scale_indices(self) -> np.ndarray:
        """The scale coordinates along which the frame integrates out what they scale.

        Correlated effects that are standardised one column at a time give false peaks along their scales.
        """
        density, prefixes = self.frame.density, []
        for expansion in self.frame.expansions.values():
            integrated = {transform.group for transform in expansion.select_transforms(GroupWhitening)}
            groups = enumerate(expansion.laplace.predictor.groups)
            correlated = (group for index, group in groups if group.lkj_shape and index not in integrated)
            prefixes += [f"{group.name}_" for group in correlated]
        names = (slot.name for slot, _ in density.slots if slot.name.startswith(tuple(prefixes)))
        excluded = density.find_slots(*names)
        return np.setdiff1d(density.untransformed_indices, excluded)

    def contains_point(self, position: np.ndarray, values: Values) -> bool:
        """Return whether a point of any frame has this mode's coefficients, and scales in its basin."""
        for predictor, variances in zip(
            self.task.problem.predictors.values(), self._marginal_variances, strict=True
        ):
            shift = shift_intercept(values[predictor.site] - self.values[predictor.site], predictor.centre)
            if (shift**2 > MIN_SEPARATION**2 * variances)[variances > 0].any():
                return False
        end = self.whitening.centre.copy()
        end[self._integrated_scale_indices] = position[self._integrated_scale_indices]
        return not has_valley(self.frame.density.evaluate_values, self.whitening.centre, end)


def has_valley(evaluate: Callable[[np.ndarray], np.ndarray], start: np.ndarray, end: np.ndarray) -> bool:
    """Return whether the log density has a dip between two points that NUTS would not cross easily."""
    log_densities = evaluate(np.linspace(start, end, _PATH_POINTS))
    forward, backward = np.maximum.accumulate([log_densities, log_densities[::-1]], axis=1)
    envelope = np.minimum(forward, backward[::-1])
    return bool((log_densities < envelope - _MIN_VALLEY_DEPTH).any())


def find_local_mode(
    task: SamplingTask, frame: Frame, start: Whitening, known: Sequence[Mode] = ()
) -> Mode | None:
    """Return the mode uphill from `start`, or None if that is one of `known` or has no finite density."""
    mode = Mode(task, frame, fit_whitening(frame.density, start))
    for _ in range(_MAX_EXPANSIONS):
        if not all(np.isfinite(array).all() for array in mode.values.values()):
            break
        if any(other.contains_point(mode.whitening.centre, mode.values) for other in known):
            return None
        if task.is_conjugate or _has_converged(mode):
            break
        moved = build_frame(task, mode.values, mode.frame)
        whitening = fit_whitening(moved.density, initialize_whitening(task, moved, mode.whitening))
        if not np.isfinite(whitening.log_density):
            break
        mode = replace(mode, frame=moved, whitening=whitening)
    return mode if np.isfinite(mode.whitening.log_density) else None


def _has_converged(mode: Mode) -> bool:
    """Return whether coordinates built at the mode would be much like those of its frame."""
    task, frame, values = mode.task, mode.frame, mode.values
    if frame.point is task.initial_point:
        return False
    scales = (site.name for site in task.sites if site.kind == "scale")
    changes = [np.abs(np.log(values[name] / frame.point[name])).max() for name in scales]
    correlations = task.problem.noise_parameters
    changes += [abs(np.arctanh(values[name]) - np.arctanh(frame.point[name])) for name in correlations]
    for name, working in compute_working_data(task.problem, values).items():
        laplace, variances = frame.expansions[name].laplace, frame.expansions[name].compute_variances()
        before, site = laplace.working.weights, laplace.predictor.site
        changes.append(np.abs(working.weights - before).sum() / (working.weights + before).sum())
        shift = (values[site] - frame.point[site])[variances > 0] / np.sqrt(variances[variances > 0])
        if not (shift[1:] ** 2).sum() <= len(shift):
            return False
    return max(changes) < 0.2
