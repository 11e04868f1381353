"""A chain that alternates NUTS with jumps, and adapts its step size and scales during the warm-up."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesreg.jit import jit_entry, jit_noalloc
from bayesreg.sampling.compile.ffi import evaluate_density
from bayesreg.sampling.mixture import trajectory
from bayesreg.sampling.mixture.algebra import Subset, estimate_noise, fit_gaussian
from bayesreg.sampling.mixture.moves import ChainState, run_jumps
from bayesreg.sampling.mixture.surrogate import Surrogate

_MAX_NOISE_ESTIMATE_SIZE = 32  # up to this many coefficients, the metric uses each assignment's own noise


class Adaptation(NamedTuple):
    """The parameters that a chain adapts during the warm-up."""

    scales: np.ndarray  # of each continuous coordinate; 1 for the coefficients, which have a dense metric
    log_step: np.ndarray  # (2,): the log step size, and its mean over the last quarter of the warm-up


class RoundSettings(NamedTuple):
    """The settings that all chains share in one round of sampling."""

    surrogate: Surrogate
    proposal_cdf: np.ndarray  # of the global jumps; see `run_jumps`
    tune: int
    target_accept: float
    batch_size: int  # the number of draws between checks for an interrupt


@dataclass
class JumpChain:
    """One chain in one round. It modifies `state` and `adaptation`, and fills `draws` and `indicators`."""

    settings: RoundSettings
    state: ChainState
    adaptation: Adaptation
    rng: Generator
    draws: np.ndarray  # (n_draws, n_reported)
    indicators: np.ndarray  # (n_draws, the number of coefficients with a mixture prior)
    n_completed: int = 0  # warm-up included

    def run(self, check_interrupt: Callable[[], None]) -> dict[str, np.ndarray]:
        """Run the chain, and return each sampler statistic with shape (n_draws,)."""
        stats = np.empty((len(self.draws), len(trajectory.STATISTICS)))
        trace, total = (self.draws, self.indicators, stats), self.settings.tune + len(self.draws)
        while self.n_completed < total:
            check_interrupt()
            span = self.n_completed, min(self.n_completed + self.settings.batch_size, total)
            _run_draws(self.settings, self.state, self.adaptation, self.rng, span, trace)
            self.n_completed = span[1]
        columns = zip(trajectory.STATISTICS.items(), stats.T, strict=True)
        return {name: column.astype(dtype) for (name, dtype), column in columns}


@jit_entry
def _run_draws(
    settings: RoundSettings,
    state: ChainState,
    adaptation: Adaptation,
    rng: Generator,
    span: tuple,
    trace: tuple,
) -> None:
    """Run the iterations `range(*span)`, and store them in `trace`, which is (draws, indicators, stats)."""
    surrogate, (draws, indicators, stats) = settings.surrogate, trace
    for iteration in range(span[0], span[1]):
        row = max(iteration - settings.tune, 0)  # warm-up draws overwrite the first row
        # The metric may depend on the indicators, which NUTS leaves fixed, but not on the sampled noise.
        block, noise = Subset(surrogate.all_indices, surrogate.score, surrogate.rss), 1.0
        if surrogate.noise_index >= 0 and len(state.indicators) <= _MAX_NOISE_ESTIMATE_SIZE:
            noise = estimate_noise(surrogate, block, state.indicators, 1.0, state.old)
        fit_gaussian(surrogate, block, state.indicators, noise, state.old)
        metric = trajectory.Metric(adaptation.scales, surrogate.start, state.old.cholesky)
        step = math.exp(adaptation.log_step[int(iteration >= settings.tune)]) * (0.8 + 0.4 * rng.random())
        trajectory.run_nuts_transition(state, metric, step, rng, stats[row])
        run_jumps(surrogate, state, settings.proposal_cdf, rng)

        stats[row, trajectory.LOGP_COLUMN] = evaluate_density(
            state.target, state.position, state.gradient, draws[row]
        )
        for i, index in enumerate(surrogate.mixed_indices):
            indicators[row, i] = state.indicators[index]
        if iteration < settings.tune:
            acceptance = stats[row, trajectory.ACCEPTANCE_COLUMN]
            _update_adaptation(settings, adaptation, iteration, acceptance, state.gradient)


@jit_noalloc
def _update_adaptation(
    settings: RoundSettings, adaptation: Adaptation, iteration: int, acceptance: float, gradient: np.ndarray
) -> None:
    """Update the step size and the scales by Robbins-Monro stochastic approximation.

    At iteration t, log(step) += 2 (acceptance - target_accept) / (1 + t / 4)^0.6. For the first 70% of the
    warm-up, scale^-2 tracks the mean squared gradient. That measures the width within a mode, whereas the
    variance of the draws would span several modes.
    """
    log_step, scales, start = adaptation.log_step, adaptation.scales, settings.surrogate.start
    log_step[0] += (acceptance - settings.target_accept) * 2 / (1 + iteration / 4) ** 0.6
    log_step[1] += (log_step[0] - log_step[1]) / max(iteration - 0.75 * settings.tune, 1.0)
    for i in range(len(scales) if iteration < 0.7 * settings.tune else 0):
        if not start <= i < start + len(settings.surrogate.origin):
            information = scales[i] ** -2
            information += (min(gradient[i] ** 2, 20 * information) - information) / (3 + iteration / 4)
            scales[i] = min(information**-0.5, 2.0)
