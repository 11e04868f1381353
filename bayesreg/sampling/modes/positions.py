"""The positions of modes in one frame, so that one sampler can visit them all."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from bayesreg.sampling.density import Density
from bayesreg.sampling.frames import Frame, build_frame, initialize_whitening
from bayesreg.sampling.layout import JOINT
from bayesreg.sampling.modes.ascent import Mode, has_valley
from bayesreg.sampling.task import SamplingTask
from bayesreg.sampling.whitening import Whitening, fit_whitening


def solve_position(
    density: Density, position: np.ndarray, indices: np.ndarray, name: str, values: np.ndarray
) -> np.ndarray:
    """Return `position` with the coordinates `indices` moved until the site `name` has these `values`.

    The site must be linear in those coordinates.
    """
    current, slopes = density.evaluate_sites(position)[name], np.empty((len(values), len(indices)))
    for column, index in enumerate(indices):
        moved = position.copy()
        moved[index] += 1.0
        slopes[:, column] = density.evaluate_sites(moved)[name] - current
    sizes, solved = np.linalg.norm(slopes, axis=1), position.copy()
    movable = np.isfinite(sizes) & (sizes > 0)
    matrix, targets = slopes / sizes[:, None], (values - current) / sizes
    solved[indices] += np.linalg.lstsq(matrix[movable], targets[movable])[0]
    return solved


def locate_mode(task: SamplingTask, frame: Frame, mode: Mode) -> Whitening:
    """Return `mode`, which may be that of another prior on the coefficients, in a frame of `task`.

    The whitening covers the scale coordinates that the two tasks share.
    """
    density, source = frame.density, mode.frame.density
    centre = initialize_whitening(task, replace(frame, point={**frame.point, **mode.values})).centre
    shared = (slot.name for slot, _ in source.slots if not slot.is_transformed)
    indices = np.concatenate([np.arange(0), *map(density.find_slots, shared)])
    centre[indices] = mode.whitening.centre[source.untransformed_indices]
    for name, predictor in task.problem.predictors.items():
        joint = density.find_slots(JOINT.format(name))
        centre = solve_position(density, centre, joint, predictor.site, mode.values[predictor.site])
    rows = mode.whitening.scale_matrix[: len(indices)]
    return Whitening(centre, indices, np.linalg.qr(rows.T, mode="r").T)


def expand_at_mode(task: SamplingTask, mode: Mode | None) -> tuple[Frame, Whitening]:
    """Return a frame of `task` built at `mode`, or else at least squares, and that point's position in it."""
    frame = build_frame(task, {**task.initial_point, **mode.values} if mode else task.initial_point)
    return frame, locate_mode(task, frame, mode) if mode else initialize_whitening(task, frame)


def whiten_modes(modes: Sequence[Mode]) -> list[Whitening]:
    """Return a whitening for each distinct mode, in the frame of the first."""
    first, density = modes[0], modes[0].frame.density
    if len(modes) == 1:
        return [first.whitening]
    # The sampler tells modes apart by their dense coordinates, so those must include the coefficients.
    joint = density.find_slots(*map(JOINT.format, first.task.plans))
    whitenings: list[Whitening] = []
    for mode in modes:
        start = locate_mode(first.task, first.frame, mode)
        cholesky = linalg.block_diag(start.scale_matrix, np.eye(len(joint)))
        start = Whitening(start.centre, np.r_[start.dense_indices, joint], cholesky)
        whitening = fit_whitening(density, start)
        is_new = all(
            has_valley(density.evaluate_values, other.centre, whitening.centre) for other in whitenings
        )
        if is_new and np.isfinite(whitening.log_density):
            whitenings.append(whitening)
    return whitenings or [first.whitening]
