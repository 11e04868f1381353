"""The sampler for a posterior with no mixture prior: nutpie's NUTS, in whitened coordinates."""

import math
from dataclasses import replace

import numpy as np

from bayesreg.draws import Draws
from bayesreg.sampling.density import Density
from bayesreg.sampling.executor import ChainExecutor
from bayesreg.sampling.frames import Frame, build_frame
from bayesreg.sampling.layout import JOINT, LOCAL
from bayesreg.sampling.modes import Mode, ModeSearch, expand_at_mode, locate_mode, search_modes, whiten_modes
from bayesreg.sampling.nuts import NutsChain, Tuning
from bayesreg.sampling.task import SamplingTask
from bayesreg.sampling.whitening import Whitening

_PILOT, _PILOT_DRAWS = Tuning(100, 0.8), 50
_PILOT_SEGMENT, _PILOT_SEGMENTS = Tuning(60, 0.9), 12
_STEP_THRESHOLD = 100  # for each draw: a sign of correlations that the coordinates have missed
_FEW_LEVELS, _FEW_SPARE_ROWS = 30, 15


class NutsSampler:
    """NUTS chains that continue, in each round, from their last positions."""

    def __init__(
        self, density: Density, modes: list[Whitening], default_tuning: Tuning, executor: ChainExecutor
    ) -> None:
        settings = executor.settings
        self.density, self.modes, self.executor = density, modes, executor
        self.search, self.step_cost = ModeSearch(), density.cost
        self.exceeds_step_threshold = False  # in the latest round
        # The largest of many R-hats is over the limit by chance alone unless the chains are a little longer.
        self.first_draws = max(1000, 100 * int(6.5 + math.log(density.n_reported)))
        self.tuning = replace(
            default_tuning,
            tune=settings.tune or default_tuning.tune,
            target_accept=settings.target_accept or default_tuning.target_accept,
        )
        # Overdispersed, so that R-hat can show chains that do not mix.
        self.starts = executor.rng.uniform(-2, 2, (settings.chains, density.size))

    def draw_samples(self, n_draws: int, stage: str, tuning: Tuning | None = None) -> Draws:
        tuning = tuning or self.tuning
        reported = np.empty((len(self.starts), n_draws, self.density.n_reported))
        by_chain = zip(self.starts, self.executor.rng.spawn(len(reported)), reported, strict=True)
        chains = [NutsChain(self.density, self.modes, tuning, *arguments) for arguments in by_chain]
        stats = self.executor.run_chains(chains, stage, tuning.tune + n_draws)
        self.starts = np.array([chain.context.last_z for chain in chains])
        self.exceeds_step_threshold = bool(stats["n_steps"].mean() > _STEP_THRESHOLD)
        return Draws(self.density.unpack_sites(reported), stats)

    def thin_chains(self, factor: float) -> bool:
        return False

    def retune_chains(self) -> None:
        """Take smaller steps, after a longer warm-up."""
        self.tuning = Tuning(
            tune=self.executor.settings.tune or 2 * self.tuning.tune,
            target_accept=increase_target_accept(self.tuning.target_accept),
            low_rank=self.tuning.low_rank or self.exceeds_step_threshold,
        )


class RegressionSampler(NutsSampler):
    """The sampler of a regression, which starts from its modes."""

    def __init__(self, task: SamplingTask, executor: ChainExecutor) -> None:
        search = search_modes(task)
        if task.has_local_blocks:
            self._start_with_pilot_runs(task, executor, search)
        else:
            modes = search.select_modes()
            whitenings = whiten_modes(modes)
            tuning = _choose_tuning(task, len(whitenings))
            super().__init__(modes[0].frame.density, whitenings, tuning, executor)
        self.search = search

    def _start_with_pilot_runs(self, task: SamplingTask, executor: ChainExecutor, search: ModeSearch) -> None:
        """Take the coordinates from short runs, since a sparse prior has no Laplace approximation."""
        modes = search.select_modes(search.log_mass_error)
        frame, start = expand_at_mode(task, modes[0] if modes else None)
        super().__init__(frame.density, [start], _choose_tuning(task, 1), executor)
        pilot = self.draw_samples(_PILOT_DRAWS, "Pilot run", _PILOT)
        medians = {name: np.median(values, axis=0) for name, values in pilot.pool_chains().items()}
        moved = build_frame(task, medians, frame)
        self._replace_frame(task, frame, moved)
        self.tuning = replace(self.tuning, low_rank=self.exceeds_step_threshold)
        if len(modes) > 1:
            self._add_modes(task, moved, modes[1:])

    def _replace_frame(self, task: SamplingTask, old: Frame, new: Frame) -> None:
        """Change frames, and keep each chain at about the same parameters."""
        positions = self.modes[0].compute_positions(self.starts)
        for predictor, block in task.iterate_local_blocks():
            before, after = (frame.expansions[predictor.name].laplace.information for frame in (old, new))
            ratios = np.divide(after, before, out=np.ones_like(after), where=before > 0)
            positions[:, new.density.find_slots(LOCAL.format(block.name))] *= np.sqrt(ratios[block.indices])
        mode = replace(self.modes[0], centre=positions.mean(axis=0))
        self.density, self.modes, self.starts = new.density, [mode], mode.whiten_positions(positions)

    def _add_modes(self, task: SamplingTask, frame: Frame, others: list[Mode]) -> None:
        """Sample the modes together, each centred and scaled by chains that ran in it alone."""
        local = (LOCAL.format(block.name) for _, block in task.iterate_local_blocks())
        transformed = frame.density.find_slots(*map(JOINT.format, task.plans), *local)
        dense = np.r_[self.modes[0].dense_indices, transformed]
        whitenings, size = [], self.starts.shape
        for start in [*self.modes, *(locate_mode(task, frame, mode) for mode in others)]:
            self.modes, self.starts = [start], self.executor.rng.uniform(-1, 1, size)
            ends = []
            for _ in range(_PILOT_SEGMENTS):  # only a chain's last position is kept
                self.draw_samples(1, "Pilot run", _PILOT_SEGMENT)
                ends.append(start.compute_positions(self.starts))
            positions = np.vstack(ends)
            sds = positions.std(axis=0)[dense] + np.finfo(float).eps
            whitenings.append(Whitening(positions.mean(axis=0), dense, np.diag(sds), -np.log(sds).sum()))
        self.modes, self.starts = whitenings, whitenings[-1].whiten_positions(ends[-1])


def increase_target_accept(target_accept: float) -> float:
    return next((rate for rate in (0.95, 0.99) if rate > target_accept + 0.02), max(0.998, target_accept))


def _choose_tuning(task: SamplingTask, n_modes: int) -> Tuning:
    problem = task.problem
    if task.has_local_blocks:
        return Tuning(400, 0.95)
    is_constrained = any(plan.constrained_blocks for plan in task.plans.values())
    if is_constrained or any(len(group.levels) < _FEW_LEVELS for group in problem.groups):
        return Tuning(300, 0.95)
    if task.n_rows < _FEW_SPARE_ROWS + 1.5 * len(problem.mean.centre) or problem.noise or n_modes > 1:
        return Tuning(250, 0.85)
    return Tuning(150, 0.8, nearly_normal=True)
