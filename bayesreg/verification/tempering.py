"""Sequential Monte Carlo (SMC) from a wide initial distribution to the posterior."""

from functools import partial

import numpy as np
from scipy import optimize, special

from bayesreg.verification.hamiltonian import HamiltonianKernel, Population, concatenate_populations
from bayesreg.verification.optimisation import InitialDistribution
from bayesreg.verification.target import Target

_RELATIVE_ESS = 0.5
_MIN_GROWTH = 1.6  # of the inverse temperature, which bounds the number of stages in many dimensions
_MOVES_PER_STAGE, _MAX_STEPS = 2, 3


def temper_population(
    target: Target,
    initial: InitialDistribution,
    kernel: HamiltonianKernel,
    count: int,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return the `count` particles of each stage of SMC on initial**(1 - beta) * target**beta.

    Each stage raises beta until the weights' effective sample size halves, resamples, and moves the
    particles with `kernel`, which it adapts. The first stage has beta = 0 and the last has beta = 1.
    """

    def compute_gradient(beta: float, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (start, start_gradient), (end, end_gradient) = (d.compute_gradient(points) for d in (initial, target))
        return (1 - beta) * start + beta * end, (1 - beta) * start_gradient + beta * end_gradient

    stages, beta = [initial.draw_points(count, rng)], 0.0
    while beta < 1:
        log_ratios = target.compute_log_density(stages[-1]) - initial.compute_gradient(stages[-1])[0]
        if not np.isfinite(log_ratios).any():
            raise FloatingPointError("the density is not finite at any particle")
        previous, beta = beta, min(max(beta + _choose_increment(log_ratios), _MIN_GROWTH * beta), 1.0)
        indices = resample_indices(special.softmax((beta - previous) * log_ratios), count, rng)
        tempered = partial(compute_gradient, beta)
        history = [Population.from_points(stages[-1][indices], tempered)]
        for _ in range(_MOVES_PER_STAGE):
            history.append(kernel.move_population(history[-1], tempered, _MAX_STEPS, adapt=True))
        kernel.update_metric(concatenate_populations(history))
        stages.append(history[-1].points)
    return stages


def resample_indices(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` indices by systematic resampling. `weights` sum to 1."""
    return np.searchsorted(np.cumsum(weights), (np.arange(count) + rng.random()) / count).clip(
        max=len(weights) - 1
    )


def _choose_increment(log_ratios: np.ndarray) -> float:
    finite = log_ratios[np.isfinite(log_ratios)]

    def compute_excess_ess(log_increment: float) -> float:
        weights = special.softmax(np.exp(log_increment) * (finite - finite.max()))
        return 1 / (weights @ weights) - _RELATIVE_ESS * len(finite)

    low = -50.0
    if compute_excess_ess(0) >= 0:
        return 1.0
    return np.exp(
        low if compute_excess_ess(low) <= 0 else optimize.brentq(compute_excess_ess, low, 0, xtol=0.01)
    )
