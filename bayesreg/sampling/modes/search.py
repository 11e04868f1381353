"""Multi-start optimisation over the scales, the correlations and the choice of outliers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.errors import SamplingError
from bayesreg.graph.problem import Problem
from bayesreg.predictors import evaluate_group_term
from bayesreg.sampling.density import Density
from bayesreg.sampling.frames import Frame, build_frame, initialize_whitening
from bayesreg.sampling.layout import JOINT
from bayesreg.sampling.modes.ascent import NO_START, Mode, find_local_mode, has_valley
from bayesreg.sampling.modes.outliers import propose_robust_fits
from bayesreg.sampling.modes.positions import solve_position
from bayesreg.sampling.reparam.monotonic import iterate_reversed_effects
from bayesreg.sampling.scales import set_covariance
from bayesreg.sampling.task import SamplingTask, compute_isotropic_cholesky
from bayesreg.sampling.whitening import Whitening, fit_whitening
from bayesreg.sites import MEAN, Values

# Offsets from the first start, along the logarithm of a scale or the logit of a correlation.
_EXTREMES, _GRID = (-8.0, 8.0), np.arange(-10.0, 20.0, 0.5)
_MAX_ROUNDS, _MAX_LBFGS_ITERATIONS = 3, 150
_MAX_LOG_MASS_GAP = 12.0  # a mode that is further below the heaviest has a negligible share
_RELAXED_LOG_MASS_ERROR = 20.0  # what another prior on the coefficients may change a gap by

type Start = tuple[Frame, Whitening]


@dataclass(frozen=True)
class ModeSearch:
    """The modes that were found, the heaviest first, and the error allowed for in their log masses."""

    modes: Sequence[Mode] = ()
    log_mass_error: float = 0.0

    def select_modes(self, max_gap: float = _MAX_LOG_MASS_GAP) -> list[Mode]:
        """Return the modes whose log mass is within `max_gap` of the heaviest's."""
        others = (mode for mode in self.modes[1:] if mode.log_mass > self.modes[0].log_mass - max_gap)
        return [*self.modes[:1], *others]


def search_modes(task: SamplingTask) -> ModeSearch:
    """Find the posterior's modes.

    Sparse and mixture priors have no Laplace approximation, and their own samplers move between the modes
    that they cause. Under them, the other modes are sought under the default prior.
    """
    if not (task.has_local_blocks or task.has_mixture):
        return ModeSearch(_search_from_all_starts(task))
    problem = task.problem
    has_scales = bool(problem.groups or len(problem.predictors) > 1 or problem.noise_parameters)
    has_scales = has_scales or any(plan.monotonic_blocks for plan in task.plans.values())
    if len(problem.mean.centre) < task.n_rows and (has_scales or problem.likelihood.may_reject_outliers):
        with suppress(_NoStartError):
            return ModeSearch(_search_from_all_starts(task.relax_priors()), _RELAXED_LOG_MASS_ERROR)
    return ModeSearch()


class _NoStartError(SamplingError):
    """The first start has no finite density."""


def _search_from_all_starts(task: SamplingTask) -> list[Mode]:
    frame, start = _build_first_start(task)
    if (first := find_local_mode(task, frame, start)) is None:
        raise _NoStartError(NO_START)
    modes = [first]
    for _ in range(_MAX_ROUNDS):
        heaviest = modes[0]
        scale_starts = _propose_scale_starts(heaviest, start.centre, modes)
        proposals = chain(scale_starts, _propose_outlier_starts(heaviest), _propose_sign_starts(heaviest))
        for proposed in proposals:
            with suppress(np.linalg.LinAlgError):  # a start may be too extreme to have coordinates
                modes += filter(None, [find_local_mode(task, *proposed, modes)])
        modes += _search_from_covariances(heaviest)
        if len(modes) > 1:
            modes.sort(key=lambda mode: -mode.log_mass)
        if modes[0] is heaviest:
            break
    return modes


def _build_first_start(task: SamplingTask) -> Start:
    """Return least squares or, where the link lets a row's mean leave its range there, a constant."""
    frame = build_frame(task, task.initial_point)
    density, start = frame.density, initialize_whitening(task, frame)
    if density(start.centre[None])[0] == -np.inf:
        constant = np.zeros(len(task.problem.mean.centre))
        constant[:1] = (task.initial_point["coef"] @ task.problem.mean.columns).mean()
        joint = density.find_slots(JOINT.format(MEAN))
        centre = solve_position(density, start.centre, joint, "coef", constant)
        start = replace(start, centre=centre)
    return frame, start


def _propose_scale_starts(mode: Mode, origin: np.ndarray, known: Sequence[Mode]) -> Iterator[Start]:
    """Yield the peaks along each learned scale or correlation, with the coefficients fitted at its extremes.

    Where two sources of information conflict, such as the slopes within and between groups, or the rows and
    a prior, there is a mode for believing each. At a scale's extremes, one of them is ignored.
    """
    density = mode.frame.density
    for direction in _list_scale_directions(mode):
        base = np.where(direction, origin, mode.whitening.centre)
        for extreme in _EXTREMES[: 1 if mode.task.is_conjugate else None]:
            position = base + extreme * direction
            for frame, start in _expand_at(mode, position, density.evaluate_sites(position)):
                grid = np.where(direction, origin, start.centre) + _GRID[:, None] * direction
                log_densities = np.r_[-np.inf, frame.density.evaluate_values(grid), np.inf]
                for peak in grid[
                    (log_densities[1:-1] > log_densities[:-2]) & (log_densities[1:-1] >= log_densities[2:])
                ]:
                    values = frame.density.evaluate_sites(peak)
                    if not any(other.contains_point(peak, values) for other in known):
                        yield frame, replace(start, centre=peak)


def _list_scale_directions(mode: Mode) -> list[np.ndarray]:
    """Return a unit vector for each scalar coordinate, and a direction that widens all priors at once."""
    density = mode.frame.density
    names = [site.name for site in mode.task.sites if site.kind == "scale"]
    directions, widening = [], np.zeros(density.size)
    for index in (span[0] for slot, span in density.slots if slot.fixed == len(span) == 1):
        directions.append(np.eye(1, density.size, index)[0])
        moved = density.evaluate_sites(mode.whitening.centre + directions[-1]) if names else {}
        log_ratios = (np.log(moved[name] / mode.values[name]).sum().round(6) for name in names)
        widening[index] = np.sign(sum(log_ratios))
    return directions + [widening] * bool(np.count_nonzero(widening) > 1)


def _search_from_covariances(mode: Mode) -> Iterator[Mode]:
    """Yield other modes from correlated effects made independent at the columns' means, and at zero."""
    density = mode.frame.density
    for group in mode.task.problem.groups:
        factors = [compute_isotropic_cholesky(term) for term in (group, replace(group, lkj_shape=None))]
        if not np.allclose(factors[0], factors[1], rtol=0.5, atol=0.5 * factors[1].diagonal()[:, None]):
            size = np.sqrt(np.square(evaluate_group_term(group, mode.values[group.effect_site])).mean())
            for cholesky in factors:
                centre = set_covariance(density, mode.whitening.centre, group, size * cholesky)
                whitening = fit_whitening(density, replace(mode.whitening, centre=centre))
                if has_valley(density.evaluate_values, mode.whitening.centre, whitening.centre):
                    yield replace(mode, whitening=whitening)


def _propose_sign_starts(mode: Mode) -> Iterator[Start]:
    """Yield a start with each monotonic effect reversed. A U-shaped trend has a mode in each direction."""
    for predictor in mode.task.problem.predictors.values():
        for coefficients in iterate_reversed_effects(predictor, mode.values[predictor.site]):
            yield from _expand_at(mode, mode.whitening.centre, {**mode.values, predictor.site: coefficients})


def _propose_outlier_starts(mode: Mode) -> Iterator[Start]:
    for start in iterate_outlier_points(
        mode.task.problem, mode.frame.density, mode.whitening.centre, mode.values
    ):
        yield from _expand_at(mode, *start)


def iterate_outlier_points(
    problem: Problem, density: Density, centre: np.ndarray, point: Values
) -> Iterator[tuple[np.ndarray, Values]]:
    """Yield fits to other majorities of the rows than `point`'s, if the likelihood can discount the rest.

    Each is a position of `density` (`centre`, with other scales of the likelihood) and the sites' values.
    """
    likelihood = problem.likelihood
    if not (likelihood.may_reject_outliers or len(problem.predictors) > 1):
        return
    for coefficients, scale in propose_robust_fits(problem, point):
        position, values = centre.copy(), {"coef": coefficients}
        for name in likelihood.list_settings():  # 0 is a heavy tail; a light one would undo the robust fit
            logarithm = np.log(scale) / likelihood.scale_power if name == likelihood.scale_field else 0.0
            position[density.find_slots(name, f"{name}_excess")] = logarithm
            if predictor := problem.predictors.get(name):
                offset = 0.0 if predictor.offset is None else predictor.offset
                target = np.full(len(problem.y), logarithm) - offset
                values[predictor.site] = np.linalg.lstsq(predictor.columns.T, target)[0]
        yield position, density.evaluate_sites(position) | values


def _expand_at(mode: Mode, position: np.ndarray, values: Values) -> Iterator[Start]:
    """Yield a start with the scales of `position`, in coordinates built at `values`, if those exist."""
    task, whitening = mode.task, replace(mode.whitening, centre=position)
    if task.is_conjugate:  # one frame serves every point
        yield mode.frame, whitening
    elif all(np.isfinite(array).all() for array in values.values()):
        try:
            frame = build_frame(task, values, mode.frame)
            if not frame.is_origin_optimal():
                values = _maximise_given_scales(frame, initialize_whitening(task, frame, whitening))
                frame = build_frame(task, values, mode.frame)
        except np.linalg.LinAlgError:
            return
        yield frame, initialize_whitening(task, frame, whitening)


def _maximise_given_scales(frame: Frame, start: Whitening) -> Values:
    """Return the sites' values where the coefficients and all effects are optimal, by L-BFGS."""
    from scipy.optimize import minimize

    def compute_loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        check_deadline()
        (value,), (gradient,) = frame.density(position[None])
        gradient[frame.density.untransformed_indices] = 0.0
        return -value, -gradient

    options = {"maxiter": _MAX_LBFGS_ITERATIONS, "ftol": 1e-12, "gtol": 1e-3}
    result = minimize(compute_loss, start.centre, jac=True, method="L-BFGS-B", options=options)
    return frame.density.evaluate_sites(result.x)
