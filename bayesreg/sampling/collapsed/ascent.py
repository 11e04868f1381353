"""Local optimisation of the scales, with the coefficients and effects at their conditional mean."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from bayesreg.deadline import check_deadline
from bayesreg.sampling.collapsed.records import Layout, State, Surrogate, omit_likelihood
from bayesreg.sampling.collapsed.surrogate import build_surrogate
from bayesreg.sampling.collapsed.system import BlockSystem
from bayesreg.sampling.collapsed.target import evaluate_scales
from bayesreg.sampling.reparam.irls import compute_working_data
from bayesreg.sites import Values

_MAX_ITERATIONS, _MAX_SWEEPS, _MAX_PASSES, _MAX_EXPANSIONS = 30, 25, 10, 12
_DIFFERENCE_STEP, _MAX_STEP, _MIN_CURVATURE = 2e-3, 2.0, 0.25  # in the scales' unconstrained units
_STEP_LENGTHS = np.array([0.0, 1 / 64, 1 / 8, 1 / 2, 1.0, 1.5, 2.5])
_MIN_GAIN = 0.2  # in log density, below which an iteration is the last


@dataclass
class Optimiser:
    """A state that the methods move uphill, for which its z must be 0."""

    system: BlockSystem
    layout: Layout  # without its likelihood, if the surrogate is to stand for that
    surrogate: Surrogate
    state: State
    covariances: dict[int, np.ndarray] = field(default_factory=dict)  # of each block's scales

    @property
    def is_coupled(self) -> bool:
        """Whether some predictor has several blocks."""
        return len(self.layout.blocks) > len(self.surrogate.weights)

    def copy(self) -> Self:
        return replace(self, state=State(*map(np.copy, self.state)), covariances=dict(self.covariances))

    def is_finite(self) -> bool:
        return all(self.evaluate_block(number)[0] > -np.inf for number in range(len(self.layout.blocks)))

    def whiten_block(self, number: int) -> None:
        """Set z from the values of the block `number`, at which `evaluate_block` then holds it."""
        self.evaluate_block(number, np.empty((0, 0)))

    def bind_block(self, number: int) -> Callable[[np.ndarray], np.ndarray]:
        return partial(self.evaluate_block, number)

    def evaluate_block(self, number: int, scales: np.ndarray | None = None) -> np.ndarray:
        """Return a block's potential at each row of `scales`, or at its own. It stays at the last row."""
        check_deadline()
        if scales is None:
            scales = self.state.position[None, self.system.get_scale_indices(number)]
        values = np.empty(len(scales))
        evaluate_scales(self.layout, self.surrogate, self.state, number, np.ascontiguousarray(scales), values)
        return np.where(np.isfinite(values), values, -np.inf)

    def solve_effects(self) -> None:
        """Move all blocks to their joint mean given the scales, by Gauss-Seidel with Anderson acceleration.

        Plain sweeps hardly move a coefficient whose column is the sum of parts that two blocks explain.
        """
        state, size, outputs, changes = self.state, len(self.state.coefficients), [], []
        current = np.r_[state.coefficients, state.effects]
        for _ in range(_MAX_SWEEPS):
            self._sweep_blocks()
            outputs.append(np.r_[state.coefficients, state.effects])
            changes.append(outputs[-1] - current)
            if not self.is_coupled or not np.isfinite(changes[-1]).all():
                return
            differences = np.diff(changes, axis=0)
            shares = np.linalg.lstsq(differences @ differences.T, differences @ changes[-1])[0]
            previous, current = current, outputs[-1] - shares @ np.diff(outputs, axis=0)
            if len(outputs) > 3 and np.abs(current - previous)[:size].max(initial=0) < 0.2:
                return
            state.coefficients[:], state.effects[:] = current[:size], current[size:]

    def estimate_sweep_rate(self, rng: np.random.Generator) -> float:
        """Return the spectral radius of a Gauss-Seidel sweep over the blocks, by the power method."""
        first, second, rate = self.copy(), self.copy(), 0.0
        if not self.is_coupled:
            return rate
        first.layout = second.layout = omit_likelihood(self.layout, 0.0)
        point = self.system.read_point(self.state)
        groups = self.system.problem.groups
        sds = np.concatenate([np.repeat(group.collect_sds(point), len(group.levels)) for group in groups])
        second.state.effects[:] += sds * rng.standard_normal(len(sds))
        norm = np.inf
        for _ in range(_MAX_SWEEPS):
            first._sweep_blocks()
            second._sweep_blocks()
            previous, norm = norm, np.linalg.norm((first.state.effects - second.state.effects) / sds)
            rate = norm / previous
            if not norm > 1e-3:
                break
        return float(np.clip(np.nan_to_num(rate), 0, 1 - 1e-6))

    def _sweep_blocks(self) -> None:
        for number in reversed(range(len(self.layout.blocks))):
            self.evaluate_block(number)

    def maximise_scales(self) -> bool:
        """Move each block's scales to their mode given the other blocks. Return whether they moved far."""
        before, distance = self.state.position.copy(), 0.0
        for number in reversed(range(len(self.layout.blocks))):
            start = self.state.position[self.system.get_scale_indices(number)]
            end, self.covariances[number] = _maximise_function(self.bind_block(number), start)
            self.evaluate_block(number, end[None])
        for number in self.covariances:
            distance = max(distance, self.measure_distance(number, before))
        return distance > 2

    def measure_distance(self, number: int, position: np.ndarray) -> float:
        """Return the Mahalanobis distance from a block's scales to those of `position`."""
        shift = (position - self.state.position)[self.system.get_scale_indices(number)]
        return np.sqrt(shift @ np.linalg.solve(self.covariances[number], shift))

    def find_surrogate_mode(self) -> None:
        """Move to the nearest mode under this surrogate."""
        for _ in range(_MAX_PASSES):
            if not self.maximise_scales() or len(self.layout.blocks) == 1:
                break
            self.solve_effects()

    def update_surrogate(self) -> float:
        """Expand the surrogate at the state (Fisher scoring). Return the relative change in its weights."""
        system, before = self.system, self.surrogate.weights
        point, variances = system.read_point(self.state), self.compute_variances()
        moved = create_optimiser(system, point, self.state.position, variances)
        self.layout, self.surrogate, self.state = moved.layout, moved.surrogate, moved.state
        after = self.surrogate.weights
        return (np.abs(after - before).sum(axis=1) / (after + before).sum(axis=1)).max()

    def find_posterior_mode(self) -> None:
        """Move to the nearest mode of the posterior's Laplace approximation."""
        for _ in range(_MAX_EXPANSIONS):
            change = self.update_surrogate()
            self.solve_effects()
            if not change > 0.1 and not self.maximise_scales():
                break

    def compute_variances(self) -> np.ndarray:
        """Return the coefficients' variances given the scales, in the order of the prior's position."""
        variances, blocks = np.zeros(len(self.state.coefficients)), self.layout.blocks
        for number in np.unique(blocks["predictor"], return_index=True)[1]:
            self.evaluate_block(number)
            block = blocks[number]
            span = slice(block["root_size"] - block["coefficient_count"], block["root_size"])
            basis = self.surrogate.basis[block["coefficients"] :][: block["coefficient_count"]]
            variances += np.square(np.linalg.solve(self.state.cholesky[span, span], basis)).sum(axis=0)
        return variances


def create_optimiser(
    system: BlockSystem, point: Values, position: np.ndarray, variances: np.ndarray | float = 0.0
) -> Optimiser:
    """Return an optimiser at `point` and the scales of `position`, under the surrogate there."""
    if not all(np.isfinite(values).all() for values in point.values()):
        raise np.linalg.LinAlgError("The expansion point is not finite.")
    working = compute_working_data(system.problem, point, point is system.task.initial_point)
    surrogate = build_surrogate(system, point, working, variances + np.zeros(system.coefficient_starts[-1]))
    return Optimiser(system, system.layout, surrogate, system.create_state(point, position))


def _maximise_function(
    evaluate: Callable[[np.ndarray], np.ndarray], x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest maximum and the covariance there, by saddle-free Newton's method.

    `evaluate` gives the function at each row of an array. Its derivatives are finite differences.
    """
    size, h = len(x), _DIFFERENCE_STEP
    identity, (first, second) = np.eye(size), np.tril_indices(size, -1)
    offsets = h * np.vstack([np.zeros(size), identity, -identity, identity[first] + identity[second]])
    covariance = identity
    for _ in range(_MAX_ITERATIONS if size else 0):
        values = evaluate(x + offsets)
        if not np.isfinite(values).all():
            break
        forward, backward, pairs = np.split(values[1:] - values[0], [size, 2 * size])
        hessian = np.diag(forward + backward)
        hessian[first, second] = pairs - forward[first] - forward[second]
        eigenvalues, eigenvectors = np.linalg.eigh(hessian / h**2)
        curvatures = np.maximum(np.abs(eigenvalues), _MIN_CURVATURE)
        covariance = (eigenvectors / curvatures) @ eigenvectors.T
        slopes = (forward - backward) / (2 * h) @ eigenvectors
        step = eigenvectors @ np.clip(slopes / curvatures, -_MAX_STEP, _MAX_STEP)
        line = np.r_[values[0], evaluate(x + _STEP_LENGTHS[1:, None] * step), -np.inf]
        best = np.argmax(line[1:] <= line[:-1])  # the first peak, so as to stay in this mode's basin
        x = x + _STEP_LENGTHS[best] * step
        if line[best] - line[0] < _MIN_GAIN:
            break
    return x, covariance
