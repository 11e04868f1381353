"""The collapsed sampler's starts, warm-up and rounds of draws."""

import math
from dataclasses import replace

import numpy as np

from bayesreg.convergence import compute_ess
from bayesreg.draws import Draws
from bayesreg.sampling.collapsed.ascent import Optimiser
from bayesreg.sampling.collapsed.chain import STATISTICS, CollapsedChain, Schedule, Trace
from bayesreg.sampling.collapsed.moves import MAX_SLICE_DIMENSION
from bayesreg.sampling.collapsed.records import omit_likelihood
from bayesreg.sampling.collapsed.reference import fit_reference
from bayesreg.sampling.collapsed.search import find_only_mode
from bayesreg.sampling.collapsed.surrogate import replace_likelihood
from bayesreg.sampling.collapsed.system import BlockSystem
from bayesreg.sampling.collapsed.tilts import fit_tilts, measure_slopes
from bayesreg.sampling.executor import ChainExecutor
from bayesreg.sampling.modes import ModeSearch
from bayesreg.sampling.nuts_sampler import increase_target_accept
from bayesreg.sampling.reparam.plan import MAX_WHITENED_COLUMNS
from bayesreg.sampling.task import SamplingTask

# A factorisation costs the number of coefficients squared, for each effect. NUTS is faster sooner where its
# transforms whiten the only group term.
_MAX_COEFFICIENTS, _MAX_COEFFICIENTS_IF_WHITENED = 200, 64
_BASE_TUNE, _TUNE_PER_SCALE, _TARGET_ACCEPT = 120, 10, 0.8
_MIN_STAGE_LENGTH, _MAX_SWEEPS = 10, 100  # in draws; for each draw
# Autocorrelation times, in draws, above which chains are thinned. That of the effects is shorter, since the
# largest of many R-hats must pass.
_MAX_AUTOCORRELATION_TIME, _MAX_EFFECT_TIME = 12.0, 2.5
_TILT_THRESHOLD, _TILT_SAMPLES, _MAX_TILTS = 6.0, 48, 2  # an autocorrelation time, and two counts
_TRIAL_DRAWS = 60
_BATCH_COST = 1e8  # between checks for an interrupt
_MAX_FLOAT64_EFFECTS = 30_000  # 1 GB of default draws


class CollapsedSampler:
    """Chains that continue, in each round, from their last states."""

    first_draws = 1000

    def __init__(self, mode: Optimiser, executor: ChainExecutor) -> None:
        self.mode, self.executor, self.search = mode, executor, ModeSearch()
        self.system, self.surrogate, self.reference = mode.system, mode.surrogate, fit_reference(mode)
        layout, settings = mode.layout, executor.settings
        row_cost = 4 * (layout.varying.size + self.surrogate.columns.size) if len(layout.likelihood) else 0
        self.step_cost = 4e3 + 10 * mode.surrogate.fronts.size + row_cost
        self.step_cost += mode.surrogate.couplings.values.size
        self.tune = settings.tune or _BASE_TUNE + _TUNE_PER_SCALE * int(layout.blocks["scale_count"].max())
        # Optimal over-relaxation takes the square root of the sweeps' autocorrelation time (Young 1950).
        time = (1 - mode.estimate_sweep_rate(executor.rng)) ** -0.5
        self.relaxation = (time - 1) / (time + 1)
        self.sweep_count = self._min_sweep_count = min(math.ceil(time / _MAX_EFFECT_TIME), _MAX_SWEEPS)
        self.target_accept = settings.target_accept or min(max(_TARGET_ACCEPT, self.relaxation), 0.95)
        seeds = executor.rng.integers(2**63, size=settings.chains)
        self.rngs = [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]
        self.states = [_disperse_start(mode, rng).state for rng in self.rngs]
        self.log_steps = np.full((settings.chains, len(layout.blocks)), -0.5 if row_cost else 0.7)
        self._adapt_chains()
        self._try_surrogate_transitions()

    def draw_samples(self, n_draws: int, stage: str) -> Draws:
        system = self.system
        trace, stats = self._run_stage(n_draws, stage, target_accept=0.0)
        values = system.prior.unpack_sites(trace.reported)
        for group, effects in zip(system.problem.groups, system.split_effects(trace.effects), strict=True):
            values[group.effect_site] = effects.reshape(*effects.shape[:2], -1, len(group.sds))
        return Draws({site.name: values[site.name] for site in system.task.sites}, stats)

    def retune_chains(self) -> None:
        """Take smaller steps, after a longer warm-up."""
        self.tune = self.executor.settings.tune or 2 * self.tune
        self.target_accept = increase_target_accept(self.target_accept)
        self._adapt_chains()

    def thin_chains(self, factor: float) -> bool:
        """Make `factor` times as many sweeps for each draw, and warm up again at that length."""
        if self.sweep_count == _MAX_SWEEPS:
            return False
        self.sweep_count = self._min_sweep_count = min(math.ceil(factor * self.sweep_count), _MAX_SWEEPS)
        self._adapt_chains()
        return True

    def _adapt_chains(self) -> None:
        """Fit the reference, the surrogate's likelihood, the step sizes and the thinning to the chains."""
        self.proposal = self.system.layout
        has_rows, length = bool(len(self.system.layout.likelihood)), 2 * self.tune // 5
        self._run_warm_up(self.tune - 2 * length * (length >= _MIN_STAGE_LENGTH))
        if length < _MIN_STAGE_LENGTH:
            return
        # A chain that needs a tilt may not have reached the typical set without it, so it is fitted again.
        for _ in range(_MAX_TILTS):
            first = self._run_warm_up(length, with_secants=has_rows)
            self.reference = fit_reference(self.mode, np.concatenate(first.positions))
            if has_rows:
                self._match_moments(first.secants.mean(axis=0) / length)
            if not has_rows or _estimate_autocorrelation_time(first.positions) < _TILT_THRESHOLD:
                break
            self._tilt_surrogate(np.median(first.positions, axis=(0, 1)))
        positions = self._run_warm_up(length).positions
        self.reference = fit_reference(self.mode, np.concatenate([*first.positions, *positions]))
        # Without a fixed number of draws, the runner adds to them, which is cheaper than a margin here.
        max_time = _MAX_AUTOCORRELATION_TIME / (3 if self.executor.settings.draws else 1)
        count = self.sweep_count * _estimate_autocorrelation_time(positions) / max_time
        self.sweep_count = min(max(math.ceil(count), self._min_sweep_count), _MAX_SWEEPS)

    def _try_surrogate_transitions(self) -> None:
        """Make the moves without the likelihood, if the surrogate is so close that most are then accepted."""
        layout = self.system.layout
        is_reversible = layout.blocks["scale_count"].max() <= MAX_SLICE_DIMENSION
        takes_one_step = self.log_steps.mean() > math.log(math.pi / 2)
        if len(layout.likelihood) and is_reversible and takes_one_step:
            self.proposal = omit_likelihood(layout, 0.0)
            _, stats = self._run_stage(_TRIAL_DRAWS // len(self.states) + 1, "Warming up", 0.0)
            if stats["acceptance_rate"].mean() < self.target_accept:
                self.proposal = layout

    def _match_moments(self, secants: np.ndarray) -> None:
        """Give the surrogate each row's posterior mean score and curvature (statistical linearisation)."""
        centres, scores, squares, products, _ = secants.reshape(-1, *self.surrogate.weights.shape)
        weights = np.where(squares > 0, products / squares, self.surrogate.weights)
        if np.isfinite(weights + scores).all():
            self.surrogate = replace_likelihood(self.system, self.surrogate, weights, centres, scores)

    def _tilt_surrogate(self, origin: np.ndarray) -> None:
        samples, optimiser = list[list[np.ndarray]](), replace(self.mode, surrogate=self.surrogate)
        while len(samples) < _TILT_SAMPLES:
            self._run_stage(1, "Warming up", 0.0)
            samples += (measure_slopes(replace(optimiser, state=state)) for state in self.states)
        self.surrogate = fit_tilts(optimiser, samples, origin)

    def _run_warm_up(self, n_draws: int, with_secants: bool = False) -> Trace:
        return self._run_stage(n_draws, "Warming up", self.target_accept, with_secants)[0]

    def _run_stage(
        self, n_draws: int, stage: str, target_accept: float, with_secants: bool = False
    ) -> tuple[Trace, dict[str, np.ndarray]]:
        """Return the chains' traces and statistics, stacked. A stage that adapts stores no effects."""
        system, shape = self.system, (len(self.states), n_draws)
        effect_count = 0 if target_accept else system.effect_starts[-1]
        dtype = np.float64 if effect_count <= _MAX_FLOAT64_EFFECTS else np.float32
        trace = Trace(
            reported=np.empty((*shape, system.prior.n_reported)),
            positions=np.empty((*shape, system.prior.size)),
            statistics=np.zeros((*shape, len(STATISTICS))),
            # Each effect's draws are adjacent in memory, which the checks and the predictions need.
            effects=np.empty((effect_count, *shape), dtype).transpose(1, 2, 0),
            secants=np.zeros((shape[0], 5 * with_secants, self.surrogate.weights.size)),
        )
        relaxations = self.relaxation * (system.layout.blocks["others"] < system.layout.blocks["end"])
        schedule = Schedule(self.reference, self.proposal, relaxations, self.sweep_count, target_accept)
        batch_size = math.ceil(_BATCH_COST / self.step_cost / self.sweep_count)
        by_chain = zip(self.states, self.log_steps, self.rngs, map(Trace, *trace, strict=True), strict=True)
        chains = [
            CollapsedChain(system.layout, self.surrogate, schedule, state, steps, rng, part, batch_size)
            for state, steps, rng, part in by_chain
        ]
        return trace, self.executor.run_chains(chains, stage, n_draws)


def create_collapsed_sampler(task: SamplingTask, executor: ChainExecutor) -> CollapsedSampler | None:
    """Return the sampler, or None if the task needs NUTS, or NUTS is faster."""
    problem = task.problem
    has_normal_priors = not task.has_mixture and all(
        index in task.plans[name].joint_blocks or block.has_vector_scale
        for name, predictor in problem.predictors.items()
        for index, block in enumerate(predictor.blocks)
    )
    is_whitened = [len(group.sds) <= MAX_WHITENED_COLUMNS for group in problem.groups] == [True]
    max_size = _MAX_COEFFICIENTS_IF_WHITENED if is_whitened and not task.has_smooths else _MAX_COEFFICIENTS
    is_small = all(len(predictor.centre) <= max_size for predictor in problem.predictors.values())
    is_independent = not problem.noise or problem.noise.independent
    if not (problem.centred and has_normal_priors and is_small and is_independent):
        return None
    mode = find_only_mode(BlockSystem(task))
    return CollapsedSampler(mode, executor) if mode else None


def _estimate_autocorrelation_time(positions: np.ndarray) -> float:
    """Return the longest of any coordinate of `positions` (chain, draw, coordinate)."""
    return math.prod(positions.shape[:2]) / np.nanmin(compute_ess(positions), initial=np.inf)


def _disperse_start(mode: Optimiser, rng: np.random.Generator) -> Optimiser:
    """Return a copy of `mode` with overdispersed scales and a draw of z, for R-hat to show poor mixing."""
    for size in 0.5 ** np.arange(30):
        start, total = mode.copy(), 0.0
        for number, covariance in mode.covariances.items():
            scales = mode.state.position[mode.system.get_scale_indices(number)]
            scales += np.linalg.cholesky(covariance) @ rng.uniform(-2 * size, 2 * size, len(scales))
            start.state.z[:] = rng.normal(0, size, len(start.state.z))
            total += start.evaluate_block(number, scales[None])[0]
        if np.isfinite(total):
            break
    return start
