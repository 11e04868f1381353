"""One NUTS transition (Hoffman and Gelman 2014; multinomial, after Betancourt 2017), compiled.

nutpie runs a whole chain on one density and metric. Here the indicators change both between any two draws.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesreg.jit import jit_entry, jit_noalloc
from bayesreg.sampling.compile.ffi import copy_vector, evaluate_density
from bayesreg.sampling.loops import add_scaled, compute_dot, solve_lower, solve_transposed
from bayesreg.sampling.mixture.moves import ChainState

_MAX_DEPTH = 10
_MAX_ENERGY_ERROR = 1000.0  # a larger error is a divergence
STATISTICS = {
    "diverging": bool,
    "energy": float,
    "n_steps": int,
    "tree_depth": int,
    "step_size": float,
    "acceptance_rate": float,
    "lp": float,
}
ACCEPTANCE_COLUMN, LOGP_COLUMN = 5, 6


class Metric(NamedTuple):
    """The inverse mass matrix A A'. A is diag(scales), times L^-T in the jointly sampled coefficients."""

    scales: np.ndarray  # (size,): one for each continuous coordinate
    start: int  # the index of the first of those coefficients in the position
    cholesky: np.ndarray  # (n, n): L, the lower Cholesky factor of their precision


@jit_noalloc
def _compute_force(state: ChainState, metric: Metric, x: np.ndarray, force: np.ndarray) -> float:
    """Return the log density at the position `x`, and fill `force` with A' times its gradient."""
    logp = evaluate_density(state.target, x, state.gradient, state.reported)
    for i in range(len(force)):
        force[i] = state.gradient[i] * metric.scales[i]
    solve_lower(metric.cholesky, force[metric.start :], len(metric.cholesky))
    return logp


@jit_noalloc
def _run_leapfrog(
    state: ChainState, metric: Metric, step: float, x: np.ndarray, momentum: np.ndarray, force: np.ndarray
) -> float:
    """Advance `x`, `momentum` and `force` by one leapfrog step, and return the new log density.

    The step is r += step / 2 * force; x += step * A r; r += step / 2 * force(x), for the momentum r.
    """
    add_scaled(momentum, step / 2, force)
    for i in range(len(force)):
        force[i] = momentum[i] * metric.scales[i]  # `force` temporarily holds the velocity
    solve_transposed(metric.cholesky, force[metric.start :], len(metric.cholesky))
    add_scaled(x, step, force)
    logp = _compute_force(state, metric, x, force)
    add_scaled(momentum, step / 2, force)
    return logp


@jit_noalloc
def _is_turning(total: np.ndarray, prefix: np.ndarray, first: np.ndarray, last: np.ndarray) -> bool:
    """Return whether a subtree makes a U-turn: rho'first <= 0 or rho'last <= 0.

    rho = total - prefix is the sum of its momenta, and `first` and `last` are those at its ends.
    """
    turns_at_first = compute_dot(total, first, len(total)) <= compute_dot(prefix, first, len(total))
    return turns_at_first or compute_dot(total, last, len(total)) <= compute_dot(prefix, last, len(total))


@jit_entry
def run_nuts_transition(
    state: ChainState, metric: Metric, step: float, rng: Generator, stats: np.ndarray
) -> None:
    """Move `state.position` by one transition of multinomial NUTS, with the indicators fixed.

    The momentum r (size,) is standard normal, and the energy is E(x, r) = r'r / 2 - log p(x). The trajectory
    doubles in a random direction until it or a subtree makes a U-turn, a leaf diverges, or it reaches
    `_MAX_DEPTH`. Each leaf has the weight exp(E_0 - E). A candidate is sampled from each new subtree in
    proportion to those weights, and replaces the draw with probability min(1, subtree's weight / previous
    weight), which is biased progressive sampling. The tree is built iteratively, in O(depth) memory.

    `stats` receives the first six `STATISTICS`.
    """
    size = len(metric.scales)
    # Rows 0 and 1 are the backward and the forward end of the trajectory.
    positions, momenta, forces = np.empty((3, len(state.position))), np.empty((2, size)), np.empty((2, size))
    # For each open subtree of 2**level leaves: its first momentum, and the sum of the momenta before it.
    firsts, prefixes, sums = np.empty((_MAX_DEPTH, size)), np.empty((_MAX_DEPTH, size)), np.zeros((3, size))
    candidate, total, subtotal, zero = positions[2], sums[0], sums[1], sums[2]
    state.logp[0] = _compute_force(state, metric, state.position, forces[0])
    for i in range(size):
        total[i] = momenta[0, i] = momenta[1, i] = rng.standard_normal()
    copy_vector(forces[0], forces[1])
    for position in positions:
        copy_vector(state.position, position)
    energy = compute_dot(total, total, size) / 2 - state.logp[0]
    log_weight, acceptance_sum, n_steps, depth, error, candidate_logp = 0.0, 0.0, 0, 0, 0.0, 0.0
    is_valid = True
    while is_valid and depth < _MAX_DEPTH:
        side, subtree_log_weight = int(rng.random() < 0.5), -np.inf
        position, momentum = positions[side], momenta[side]
        copy_vector(zero, subtotal)
        for leaf in range(1 << depth):
            logp = _run_leapfrog(state, metric, step if side else -step, position, momentum, forces[side])
            error, n_steps = compute_dot(momentum, momentum, size) / 2 - logp - energy, n_steps + 1
            if not -np.inf < error < _MAX_ENERGY_ERROR:
                error, is_valid = np.inf, False
                break
            acceptance_sum += math.exp(min(-error, 0.0))
            subtree_log_weight = np.logaddexp(subtree_log_weight, -error)
            if math.log(rng.random()) <= -error - subtree_log_weight:
                copy_vector(position, candidate)
                candidate_logp = logp
            for level in range(1, depth + 1):
                if leaf % (1 << level) == 0:
                    copy_vector(momentum, firsts[level])
                    copy_vector(subtotal, prefixes[level])
            add_scaled(subtotal, 1.0, momentum)
            for level in range(1, depth + 1):
                if is_valid and (leaf + 1) % (1 << level) == 0:
                    is_valid = not _is_turning(subtotal, prefixes[level], firsts[level], momentum)
            if not is_valid:
                break
        if is_valid:
            if math.log(rng.random()) < subtree_log_weight - log_weight:
                copy_vector(candidate, state.position)
                state.logp[0] = candidate_logp
            log_weight, depth = np.logaddexp(log_weight, subtree_log_weight), depth + 1
            add_scaled(total, 1.0, subtotal)
            is_valid = not _is_turning(total, zero, momenta[0], momenta[1])
    stats[0], stats[1], stats[2] = error == np.inf, energy, n_steps
    stats[3], stats[4], stats[5] = depth, step, acceptance_sum / n_steps
