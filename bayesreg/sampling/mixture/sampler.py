"""The sampler under mixture priors: initialising its chains, and running them in rounds."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from bayesreg.convergence.checks import FEW_INDICATORS
from bayesreg.draws import Draws
from bayesreg.errors import SamplingError
from bayesreg.sampling.executor import ChainExecutor
from bayesreg.sampling.frames import Frame, build_frame
from bayesreg.sampling.layout import ONE_HOT
from bayesreg.sampling.mixture.chain import Adaptation, JumpChain, RoundSettings
from bayesreg.sampling.mixture.moves import ChainState, create_state, move_to_mode, score_assignments
from bayesreg.sampling.mixture.surrogate import build_surrogate
from bayesreg.sampling.modes import NO_START, Mode, expand_at_mode, search_modes
from bayesreg.sampling.nuts_sampler import increase_target_accept
from bayesreg.sampling.task import SamplingTask
from bayesreg.sites import INDICATORS

_MAX_ENUMERATED_LABELLINGS, _MAX_ENUMERATED_COEFFICIENTS = 4096, 40
_COST_PER_BATCH = 5e6
_PILOT_TUNE, _PILOT_DRAWS = 120, 30
_MAX_LOG_MASS_GAP = 6.0
_STUCK_LOG_MASS_GAP = 50.0  # a gap in log mass


class JumpSampler:
    def __init__(self, task: SamplingTask, executor: ChainExecutor) -> None:
        self._task, self._executor, settings = task, executor, executor.settings
        self.search, self._rngs = search_modes(task), executor.rng.spawn(settings.chains)
        # No jump leads between these modes, so chains start in each, and R-hat reports it if both have mass.
        modes: Sequence[Mode | None] = self.search.select_modes(_MAX_LOG_MASS_GAP)[: settings.chains]
        modes = modes or [None]
        starts: dict[int, ChainState] = {}
        for first, mode in reversed(list(enumerate(modes))):
            frame, whitening = expand_at_mode(task, mode)
            self._set_frame(frame, whitening.centre)
            for chain in range(first, settings.chains, len(modes)):
                starts[chain] = self._initialize_state(chain, self._rngs[chain])
        self._states = [self._build_state(starts[k].position, starts[k].indicators) for k in sorted(starts)]
        self.step_cost = self.density.cost
        scales = np.ones(self.density.size - len(self.density.find_slots(ONE_HOT)))
        scales[self.density.find_slots(task.problem.likelihood.scale_field)] = (1 + 2 * task.n_rows) ** -0.5
        self._tuned = [Adaptation(scales.copy(), np.full(2, np.log(0.1))) for _ in self._rngs]
        self.first_draws = 3000 if len(self._surrogate.mixed_indices) <= FEW_INDICATORS else 1000
        self._tune, self._target_accept = _PILOT_TUNE, 0.8
        self._restart_stuck_chains(self.draw_samples(_PILOT_DRAWS, "Pilot run").stats["lp"])
        for tuned in self._tuned:  # huge initial gradients can leave a scale too small to recover
            np.maximum(tuned.scales, scales / 100, out=tuned.scales)
        self._update_expansion_point()
        self._tune, self._target_accept = settings.tune or 300, settings.target_accept or 0.9

    def draw_samples(self, n_draws: int, stage: str) -> Draws:
        shape = len(self._states), n_draws
        reported = np.empty((*shape, self.density.n_reported))
        labels = np.empty((*shape, len(self._surrogate.mixed_indices)), dtype=np.int8)
        draws_at_once = 1 + int(_COST_PER_BATCH / self.density.cost)
        plan = RoundSettings(self._surrogate, self._table, self._tune, self._target_accept, draws_at_once)
        by_chain = zip(self._states, self._tuned, self._rngs, reported, labels, strict=True)
        chains = [JumpChain(plan, *arguments) for arguments in by_chain]
        stats = self._executor.run_chains(chains, stage, plan.tune + n_draws)
        self._tune = 0  # later rounds need no warm-up
        self._latest = Draws(self.density.unpack_sites(reported) | {INDICATORS: labels}, stats)
        return self._latest

    def thin_chains(self, factor: float) -> bool:
        return False

    def retune_chains(self) -> None:
        self._update_expansion_point()
        self._tune = self._executor.settings.tune or 600
        self._target_accept = increase_target_accept(self._target_accept)

    def _restart_stuck_chains(self, densities: np.ndarray) -> None:
        """Restart stuck chains from the best one. A chain sticks if a huge effect starts in a spike."""
        masses = densities.mean(axis=1) + [self._compute_log_volume(state) for state in self._states]
        all_labellings, best = np.log(self._surrogate.n_components).sum(), self._states[masses.argmax()]
        for k in np.flatnonzero(masses + all_labellings < masses.max() - _STUCK_LOG_MASS_GAP):
            self._states[k] = self._build_state(best.position.copy(), best.indicators.copy())

    def _compute_log_volume(self, state: ChainState) -> float:
        """Return the log volume of a chain's mode. A wide mode has mass even where its density is low."""
        surrogate, precision = self._surrogate, self._surrogate.information
        if surrogate.noise_index >= 0:
            moved = state.position[surrogate.noise_index] - surrogate.noise_origin
            precision = precision * np.exp(-2 * surrogate.noise_power * moved)
        prior = np.diag(surrogate.precisions[surrogate.all_indices, state.indicators])
        return -np.linalg.slogdet(precision + prior)[1] / 2

    def _update_expansion_point(self) -> None:
        pooled = self._latest.pool_chains()
        point = {name: np.median(values, axis=0) for name, values in pooled.items()}
        if (
            not self._task.is_gaussian
        ):  # the approximation is then local, and the median may lie between modes
            ranks = pooled["coef"].argsort(axis=0).argsort(axis=0)
            nearest = np.abs(ranks - len(ranks) / 2).sum(axis=1).argmin()
            point = {name: values[nearest] for name, values in pooled.items()}
        frame = build_frame(self._task, point)
        self._set_frame(frame, self._states[0].position)
        self._states = [self._build_state(state.position, state.indicators) for state in self._states]

    def _set_frame(self, frame: Frame, typical: np.ndarray) -> None:
        self.density, self._surrogate = frame.density, build_surrogate(self._task, frame)
        self._typical = typical.copy()
        # No labelling should be favoured by one chain's current weights.
        for block in (block for terms in self._task.problem.predictors.values() for block in terms.blocks):
            self._typical[self.density.find_slots(f"{block.name}_shares")] = 0.0
        self._table = self._build_proposal_table()

    def _build_state(self, position: np.ndarray, labels: np.ndarray) -> ChainState:
        return create_state(self._surrogate, self.density.target, position, labels, self.density.n_reported)

    def _build_proposal_table(self) -> np.ndarray:
        """Return the cumulative probability of proposing each labelling, if they can be enumerated."""
        choices = self._surrogate.n_components
        if (
            np.log(choices).sum() > np.log(_MAX_ENUMERATED_LABELLINGS + 1)
            or len(choices) > _MAX_ENUMERATED_COEFFICIENTS
        ):
            return np.zeros(0)
        scores = np.full(np.prod(choices), -np.inf)
        state = self._build_state(self._typical.copy(), np.zeros_like(choices))
        score_assignments(self._surrogate, state, scores)
        scores = np.nan_to_num(scores)
        # The scores are rough, so flatter versions are mixed in and no labelling is out of reach.
        probabilities = 0.75 * softmax(scores) + 0.15 * softmax(scores / 4) + 0.1 / len(scores)
        return np.r_[0.0, np.cumsum(probabilities)[:-1], 1.0]

    def _initialize_state(self, number: int, rng: np.random.Generator) -> ChainState:
        """Return the mode of a random labelling, so that R-hat can show chains that do not mix."""
        surrogate, density = self._surrogate, self.density
        # Narrow components are favoured: jumps cannot thin out more free coefficients than rows.
        probabilities = surrogate.concentration[surrogate.mixture_index] * np.sqrt(surrogate.precisions)
        labels = np.argmax(np.log(probabilities) + rng.gumbel(size=probabilities.shape), axis=1)
        state = self._build_state(self._typical.copy(), labels)
        move_to_mode(surrogate, state, state.indicators, number % 3, state.position)
        if not np.isfinite(density(state.position[None])[0]).all():
            raise SamplingError(NO_START)
        return state
