"""The choice and the sequence of methods that estimate a posterior without the sampler."""

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.resolve import Resolved
from bayesreg.sites import INDICATORS
from bayesreg.verification import importance
from bayesreg.verification.estimate import Estimate, compute_batch_variance
from bayesreg.verification.hamiltonian import HamiltonianKernel, Population, concatenate_populations
from bayesreg.verification.importance import WeightedPoints
from bayesreg.verification.jumps import JumpKernel
from bayesreg.verification.limits import UnreliableEstimateError, estimate_cost
from bayesreg.verification.optimisation import build_initial_distribution, find_modes
from bayesreg.verification.target import Target
from bayesreg.verification.tempering import resample_indices, temper_population

_TARGET_ESS = 4_000
_TARGET_CHAIN_ESS = 2_500  # the lowest of many noisy estimates, so most sites have far more
_MAX_IMPORTANCE_SIZE = 30  # coordinates
_BATCH_COUNT, _BATCH_SIZES, _MAX_PARETO_K = 32, (512, 1024), 0.7
_MAX_WEIGHT_RATIO = 5.0
_START_COUNT = 64
_CHAIN_COUNT, _MIN_ESS_PER_CHAIN = 64, 8
_WARM_UP_WINDOWS, _ROUND_LENGTH, _MAX_LENGTH = (4, 4, 6, 8, 10), 25, 500
_MAX_STEPS = 12
_MAX_DIVERGENCE_RATE = 0.02
_WORK_BUDGET, _MIN_EVALUATIONS = 1.5e8, 50_000  # the chains' evaluations times their cost


def estimate_posterior(resolved: Resolved, design: Design, rng: np.random.Generator) -> Estimate:
    """Estimate the posterior from the plain graph's density alone.

    Tempered SMC explores it. In few dimensions, a search for modes and adaptive importance sampling follow.
    Where those are not efficient, the particles run on as Markov chains, all of whose states are kept, as in
    the last stage of waste-free SMC (Dau and Chopin 2022).

    Raises:
        UnreliableEstimateError: The density cannot be explored.
    """
    np.empty(2**21)  # freeing it raises glibc's mmap threshold, so that temporary arrays reuse heap memory
    try:
        with np.errstate(all="ignore"):
            return _Estimator(resolved, design, estimate_cost(resolved, design), rng).run_stages()
    except (FloatingPointError, NotImplementedError, np.linalg.LinAlgError) as error:
        raise UnreliableEstimateError(f"the estimate failed ({error})") from error


class _Estimator:
    def __init__(self, resolved: Resolved, design: Design, cost: float, rng: np.random.Generator) -> None:
        self.target, self.cost, self.rng = Target(resolved, design), cost, rng
        self.initial = build_initial_distribution(self.target, max(len(design), 10))
        self.kernel = HamiltonianKernel(self.initial.widths, rng)
        self.jumps = JumpKernel(self.target, resolved, rng)

    def run_stages(self) -> Estimate:
        target, rng = self.target, self.rng
        is_small = target.size <= _MAX_IMPORTANCE_SIZE
        count = int(np.clip(1e5 / self.cost, _CHAIN_COUNT, 256)) if is_small else _CHAIN_COUNT
        stages = temper_population(target, self.initial, self.kernel, count, rng)
        history = self._run_warm_up(
            rng.permutation(stages[-1])[:_CHAIN_COUNT], _WARM_UP_WINDOWS[: 3 if is_small else None]
        )
        points = history[-1].points
        if is_small:
            pools = stages[0], np.concatenate(stages)
            starts = np.vstack([rng.choice(pool, _START_COUNT // 2, replace=False) for pool in pools])
            sample = self._sample_importance(
                target.convert_from_plain(starts), concatenate_populations(history).points
            )
            if self._is_efficient(sample) and not self.jumps.is_needed:
                return self._build_estimate("quasi-Monte Carlo importance sampling", sample)
            # If the search found a mode that the particles lack, the chains now disagree.
            indices = resample_indices(sample.weights.ravel(), _CHAIN_COUNT // 2, rng)
            points = np.vstack([sample.points.reshape(-1, target.size)[indices], points[len(indices) :]])
            points = self._run_warm_up(target.convert_to_plain(points), _WARM_UP_WINDOWS[3:])[-1].points
        return self._run_chains(points)

    def _run_warm_up(self, plain_points: np.ndarray, windows: tuple[int, ...]) -> list[Population]:
        """Adapt the coordinates, the metric and the surrogate, and return the states of the last window."""
        target, kernel = self.target, self.kernel
        history = [Population.from_points(target.convert_from_plain(plain_points), target.compute_gradient)]
        for index, length in enumerate(windows):
            if index:
                self._adapt_kernel(history)
            self.jumps.fit_surrogate(history[-1].points, np.linalg.norm(kernel.factor, axis=1))
            for _ in range(length):
                history.append(self._move_population(history[-1], adapt=True))
            del history[:-length]
        return history

    def _adapt_kernel(self, history: list[Population]) -> None:
        """Update the coordinates and the metric, and leave in `history` its last state, converted."""
        target, sample = self.target, concatenate_populations(history)
        plain_points = target.convert_to_plain(sample.points)
        target.update_information(sample.points, sample.gradient)
        if not np.array_equal(points := target.convert_from_plain(plain_points), sample.points):
            previous, sample = sample, Population.from_points(points, target.compute_gradient)
            ratios = previous.gradient.std(axis=0) / sample.gradient.std(axis=0)
            self.kernel.rescale_metric(np.where(np.isfinite(np.log(ratios)), ratios, 1.0))
        self.kernel.update_metric(sample)
        # The jumps cross a mixture's components, so the trajectories need to suit only the narrowest.
        axes, ratios = self.jumps.axes, np.ones(target.size)
        ratios[axes] = np.fmin(np.linalg.norm(self.kernel.factor, axis=1) / sample.points.std(axis=0), 1)[
            axes
        ]
        self.kernel.rescale_metric(ratios)
        history[:] = [sample.select_points(np.arange(-_CHAIN_COUNT, 0))]

    def _move_population(self, population: Population, adapt: bool = False) -> Population:
        population = self.jumps.move_population(population)
        return self.kernel.move_population(population, self.target.compute_gradient, _MAX_STEPS, adapt)

    def _sample_importance(self, starts: np.ndarray, particles: np.ndarray) -> WeightedPoints:
        target, factor, rng = self.target, self.kernel.factor, self.rng
        proposal = importance.adapt_proposal(
            target, particles, factor, find_modes(target, starts, factor), rng
        )
        if self.jumps.is_needed:  # the sample only starts the chains
            return importance.sample_importance(target, proposal, 1, _BATCH_SIZES[-1], rng)
        for size in _BATCH_SIZES:
            sample = importance.sample_importance(target, proposal, _BATCH_COUNT, size, rng)
            if self._is_efficient(sample) or sample.effective_size < _TARGET_ESS / 2:
                break
        return sample

    @staticmethod
    def _is_efficient(sample: WeightedPoints) -> bool:
        # Pareto k ignores the scale of the tail, so it can be large where the weights are nearly equal.
        is_bounded = sample.weights.max() < _MAX_WEIGHT_RATIO * sample.weights.mean()
        return sample.effective_size > _TARGET_ESS and (is_bounded or sample.pareto_k < _MAX_PARETO_K)

    def _run_chains(self, points: np.ndarray) -> Estimate:
        target, states = self.target, []
        population = Population.from_points(points, target.compute_gradient)
        self.kernel.divergence_count = 0
        max_evaluations = target.evaluation_count + max(_WORK_BUDGET / self.cost, _MIN_EVALUATIONS)
        while True:
            for _ in range(_ROUND_LENGTH):
                states.append((population := self._move_population(population)).points)
            chains = np.stack(states, axis=1)
            sample = WeightedPoints(chains, np.full(chains.shape[:2], 1 / chains[..., 0].size))
            ess = self._compute_min_ess(sample)
            if (
                ess > _TARGET_CHAIN_ESS
                or target.evaluation_count > max_evaluations
                or len(states) >= _MAX_LENGTH
            ):
                break
        problem, rate = None, self.kernel.divergence_count / sample.weights.size
        if ess < _MIN_ESS_PER_CHAIN * _CHAIN_COUNT:
            problem = f"its {_CHAIN_COUNT} chains did not mix (an effective sample size of {ess:.0f})"
        elif rate > _MAX_DIVERGENCE_RATE:
            problem = f"{rate:.0%} of its trajectories diverged"
        return self._build_estimate("sequential Monte Carlo", sample, problem)

    def _compute_min_ess(self, sample: WeightedPoints) -> float:
        """Return the lowest ESS of any site's event of being below its median."""
        sites = self.target.compute_sites(sample.points.reshape(-1, self.target.size))
        columns = np.concatenate(
            [array.reshape(*sample.weights.shape, -1) for array in sites.values()], axis=-1
        )
        is_below = columns < np.median(columns, axis=(0, 1))
        return float(0.25 / compute_batch_variance(is_below, sample.weights).max())

    def _build_estimate(self, method: str, sample: WeightedPoints, problem: str | None = None) -> Estimate:
        weights, points = sample.weights, sample.points.reshape(-1, self.target.size)
        # A point without weight may have sites that overflow.
        points = np.where(weights.reshape(-1, 1) > 1e-30, points, points[weights.argmax()])
        values = self.target.compute_sites(points)
        if logits := self.target.compute_component_logits(points):
            labels = [(block + self.rng.gumbel(size=block.shape)).argmax(axis=-1) for block in logits]
            values[INDICATORS] = np.concatenate(labels, axis=1)
        values = {name: array.reshape(*weights.shape, *array.shape[1:]) for name, array in values.items()}
        return Estimate(method, values, weights, problem)
