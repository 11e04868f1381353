"""Multi-start optimisation over the scales and the choice of outliers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import numpy as np

from bayesreg.sampling.collapsed.ascent import Optimiser, create_optimiser
from bayesreg.sampling.collapsed.records import omit_likelihood
from bayesreg.sampling.collapsed.system import BlockSystem
from bayesreg.sampling.modes.ascent import MIN_SEPARATION, has_valley
from bayesreg.sampling.modes.search import iterate_outlier_points
from bayesreg.sampling.reparam.laplace import compute_level_information
from bayesreg.sampling.scales import locate_scales, set_covariance

_EXTREME = 8.0  # an offset along the logarithm of a scale
_MIN_LOG_MASS_GAP = 40.0  # by which a mode is negligible, with an allowance for the approximation
_ROUNDING_MARGIN = 1e4  # between the amplification at the mode and the largest that is evaluated


def find_only_mode(system: BlockSystem) -> Optimiser | None:
    """Return an optimiser at the posterior's mode; None if several have mass, or rounding would blur it.

    All starts share one surrogate, which costs no pass over the rows. Only distinct peaks are refined.
    """
    peaks = _collect_modes([], _propose_scale_starts(system), Optimiser.find_surrogate_mode)
    modes = _collect_modes([], peaks, Optimiser.find_posterior_mode)
    if modes:
        modes = _collect_modes(modes, _propose_outlier_starts(modes[0]), Optimiser.find_posterior_mode)
    if len(modes) > 1:
        masses = np.array([_estimate_log_mass(mode) for mode in modes])
        modes = [
            mode
            for mode, mass in zip(modes, masses, strict=True)
            if not mass < masses.max() - _MIN_LOG_MASS_GAP
        ]
    if len(modes) != 1:
        return None
    strict = modes[0].copy()
    strict.layout = system.layout._replace(
        max_amplification=system.layout.max_amplification / _ROUNDING_MARGIN
    )
    return modes[0] if strict.is_finite() else None


def _collect_modes(
    known: list[Optimiser], starts: Iterable[Optimiser], ascend: Callable[[Optimiser], None]
) -> list[Optimiser]:
    """Return `known` and the other modes to which `ascend` moves the starts."""
    modes = list(known)
    for start in starts:
        with suppress(np.linalg.LinAlgError):  # a start may be too extreme to have a surrogate
            ascend(start)
            if start.is_finite() and not any(_contains_point(mode, start.state.position) for mode in modes):
                modes.append(start)
    return modes


def _contains_point(mode: Optimiser, position: np.ndarray) -> bool:
    """Return whether a position of the prior has this mode's coefficients, and scales in its basin."""
    variances, centre = mode.compute_variances(), mode.state.position
    if ((position - centre)[: len(variances)] ** 2 > MIN_SEPARATION**2 * variances).any():
        return False
    for number in mode.covariances:
        indices, is_far = mode.system.get_scale_indices(number), mode.measure_distance(number, position) > 1
        if is_far and has_valley(mode.copy().bind_block(number), centre[indices], position[indices]):
            return False
    return True


def _propose_scale_starts(system: BlockSystem) -> Iterator[Optimiser]:
    """Yield least squares, and then fits with the group sds and prior scales at their extremes.

    Where two sources of information conflict, such as the slopes within and between groups, or the rows and
    a prior, there is a mode for believing each. At a scale's extremes, one of them is ignored.
    """
    problem, prior, point = system.problem, system.prior, system.task.initial_point
    origin = create_optimiser(system, point, locate_scales(problem, prior, point))
    origin.layout = omit_likelihood(system.layout, system.layout.row_count)
    origin.solve_effects()
    yield origin.copy()
    directions = _list_scale_directions(system, origin.state.position)
    together = [sign * np.sum(directions, axis=0) for sign in (1, -1) if directions]
    for direction in together + directions * (len(directions) > 1):
        start = origin.copy()
        start.state.position[:] += _EXTREME * direction
        start.solve_effects()
        fitted = system.read_point(start.state)
        for group in problem.groups:  # independent effects, with the spread of those that were not shrunk
            if direction[system.find_scales(group)].sum() > 0:
                sds = np.sqrt(np.square(fitted[group.effect_site]).mean(axis=0))
                start.state.position[:] = set_covariance(prior, start.state.position, group, np.diag(sds))
        yield start


def _list_scale_directions(system: BlockSystem, position: np.ndarray) -> list[np.ndarray]:
    """Return a direction that widens each group term's sds, and one that widens the coefficients' priors."""
    prior, groups = system.prior, system.problem.groups
    directions = np.zeros((len(groups) + 1, prior.size))
    for direction, group in zip(directions, groups, strict=False):
        direction[prior.find_slots(*map(group.format_sd_variable, range(len(group.sds))))] = 1.0
    scales = system.compute_prior_scales(position)
    for index in prior.untransformed_indices:
        ratios = system.compute_prior_scales(position + np.eye(1, prior.size, index)[0]) / scales
        directions[-1, index] = np.sign(np.log(ratios).sum()) * (ratios[0] == 1)
    return [direction for direction in directions if direction.any()]


def _propose_outlier_starts(mode: Optimiser) -> Iterator[Optimiser]:
    system = mode.system
    point = system.read_point(mode.state)
    for position, values in iterate_outlier_points(system.problem, system.prior, mode.state.position, point):
        with suppress(np.linalg.LinAlgError):
            start = create_optimiser(system, {**point, **values}, position)
            start.solve_effects()
            yield start


def _estimate_log_mass(mode: Optimiser) -> float:
    """Return the Laplace approximation, in which the terms outside the first block are independent."""
    system, (total,) = mode.system, mode.evaluate_block(0)
    total += np.linalg.slogdet(mode.surrogate.basis)[1]
    total += sum(np.linalg.slogdet(covariance)[1] / 2 for covariance in mode.covariances.values())
    point, terms, first = system.read_point(mode.state), mode.layout.terms, mode.layout.blocks[0]
    noise_scale, included = (
        mode.state.reported[mode.layout.noise_scale],
        {*terms["number"][: first["others"]]},
    )
    for block in mode.layout.blocks:
        weights = mode.surrogate.weights[block["predictor"]] / (1.0 if block["predictor"] else noise_scale**2)
        for term in terms[block["tiers"] : block["others"]]:
            if term["number"] not in included:
                included.add(term["number"])
                group, width = system.problem.groups[term["number"]], term["width"]
                cholesky = mode.state.reported[term["cholesky"] :][: width**2].reshape(width, width)
                precisions = cholesky.T @ compute_level_information(group, weights).T @ cholesky + np.eye(
                    width
                )
                total -= np.square(np.linalg.solve(cholesky, point[group.effect_site].T)).sum() / 2
                total -= np.linalg.slogdet(precisions)[1].sum() / 2
    return total
