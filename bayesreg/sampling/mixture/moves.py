"""Metropolis-Hastings jumps between assignments of coefficients to mixture components.

A jump has three steps: `run_jumps` proposes new indicators, `_transport_block` maps a block of coefficients
to the new mode, and `_try_jump` accepts or rejects both. The notation is that of `algebra`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from bayesreg.jit import jit_entry, jit_noalloc
from bayesreg.sampling.compile.ffi import copy_vector, evaluate_density
from bayesreg.sampling.loops import add_scaled, compute_dot, solve_transposed
from bayesreg.sampling.mixture import algebra
from bayesreg.sampling.mixture.algebra import Gaussian, Subset, estimate_noise, fit_gaussian
from bayesreg.sampling.mixture.surrogate import Surrogate

# The move types, which `_transport_block` describes. Types 1 to 4 rescale the noise.
_FIXED_NOISE, _PRIOR_TRANSPORT, _FIXED_VALUES = 0, 5, 6
# By move type, where `estimate_noise` starts under the old and the new indicators. A prior that conflicts
# with the data gives two fixed points, so each estimate starts from below or from above.
_OLD_STARTS = (1.0, 1e-3, 1e3, 1e-3, 1e3)
_NEW_STARTS = (1.0, 1e-3, 1e3, 1e3, 1e-3)
_N_GLOBAL_JUMPS = 4  # per draw


class ChainState(NamedTuple):
    """The state of one chain, and its work arrays. n is the number of jointly sampled coefficients."""

    target: np.ndarray  # the density, as `evaluate_density` takes it
    position: np.ndarray  # the continuous coordinates, and then the indicators in one-hot form
    indicators: np.ndarray  # (n,): each coefficient's component
    logp: np.ndarray  # (1,): the log density at `position`
    rss: np.ndarray  # (1,): the surrogate's residual sum of squares at `position`
    score: np.ndarray  # (n,): the surrogate's score - Hd at `position`
    proposal: np.ndarray  # like `position`
    proposed: np.ndarray  # (n,): the proposed indicators
    gradient: np.ndarray
    reported: np.ndarray
    indices: np.ndarray  # (n,): starts with the coefficients that a local jump moves
    work: np.ndarray  # (3, n): a block's old offsets, new offsets and score
    counts: np.ndarray  # (n_mixtures, n_components)
    old: Gaussian  # a block's conditional distribution under `indicators`
    new: Gaussian  # and under `proposed`


def create_state(
    surrogate: Surrogate, target: np.ndarray, position: np.ndarray, indicators: np.ndarray, n_reported: int
) -> ChainState:
    """Return the state of a chain at `position` and `indicators`, which it modifies in place."""
    size = len(indicators)
    return ChainState(
        target,
        position,
        indicators,
        logp=np.zeros(1),
        rss=np.zeros(1),
        score=np.zeros(size),
        proposal=position.copy(),
        proposed=indicators.copy(),
        gradient=np.zeros_like(position),
        reported=np.zeros(n_reported),
        indices=np.zeros(size, dtype=np.int64),
        work=np.zeros((3, size)),
        counts=np.zeros_like(surrogate.concentration),
        old=Gaussian(np.zeros(size), np.zeros((size, size))),
        new=Gaussian(np.zeros(size), np.zeros((size, size))),
    )


@jit_noalloc
def _set_block(surrogate: Surrogate, block: Subset, c: np.ndarray, d: np.ndarray, x: np.ndarray) -> None:
    """Write the block's indicators `c` (n,), in one-hot form, and its offsets `d` (k,) to position `x`."""
    for i, index in enumerate(block.indices):
        x[surrogate.start + index] = surrogate.origin[index] + d[i]
        if surrogate.one_hot_index[index, 0] >= 0:
            for component in range(surrogate.n_components[index]):
                x[surrogate.one_hot_index[index, component]] = component == c[index]


@jit_noalloc
def _decode_assignment(surrogate: Surrogate, code: int, indicators: np.ndarray) -> None:
    """Fill `indicators` with the digits of the mixed-radix integer `code`."""
    for index in surrogate.mixed_indices:
        code, indicators[index] = divmod(code, surrogate.n_components[index])


@jit_noalloc
def _encode_assignment(surrogate: Surrogate, indicators: np.ndarray) -> int:
    """Return the inverse of `_decode_assignment`."""
    code = 0
    for index in surrogate.mixed_indices[::-1]:
        code = code * surrogate.n_components[index] + indicators[index]
    return code


@jit_entry
def move_to_mode(
    surrogate: Surrogate, state: ChainState, c: np.ndarray, move_type: int, x: np.ndarray
) -> float:
    """Move the position `x` to the surrogate's mode under the indicators `c`, and return the mode's log mass.

    The mass is the Laplace approximation log p(x) - log det L, up to a constant. `move_type` 0 keeps the
    noise of the expansion point; 1 and 2 estimate it from below and from above.
    """
    block, noise = Subset(surrogate.all_indices, surrogate.score, surrogate.rss), 1.0
    if surrogate.noise_index >= 0:
        if move_type != _FIXED_NOISE:
            noise = estimate_noise(surrogate, block, c, _OLD_STARTS[move_type], state.new)
        x[surrogate.noise_index] = surrogate.noise_origin + math.log(noise) / surrogate.noise_power
    fit_gaussian(surrogate, block, c, noise, state.new)
    _set_block(surrogate, block, c, state.new.mean, x)
    algebra.shift_weights(surrogate, c, 1.0, state.counts, x)
    logp = evaluate_density(state.target, x, state.gradient, state.reported)
    algebra.shift_weights(surrogate, c, -1.0, state.counts, x)
    return logp - algebra.compute_logdet(state.new, len(c)) if math.isfinite(logp) else -np.inf


@jit_entry
def score_assignments(surrogate: Surrogate, state: ChainState, log_masses: np.ndarray) -> None:
    """Raise `log_masses[code]` to the approximate log mass of the assignment with each code."""
    for code in range(len(log_masses)):
        _decode_assignment(surrogate, code, state.proposed)
        for move_type in range(3 if surrogate.noise_index >= 0 else 1):
            log_mass = move_to_mode(surrogate, state, state.proposed, move_type, state.proposal)
            log_masses[code] = max(log_masses[code], log_mass)


@jit_noalloc
def run_jumps(surrogate: Surrogate, state: ChainState, cdf: np.ndarray, rng: Generator) -> None:
    """Run the jumps of one draw. There are two kinds of proposal for the indicators.

    Global jumps are independence proposals: c' is drawn from q, whatever c is, so the Hastings ratio is
    q(c) / q(c'), and all coefficients move. `cdf` (n_assignments + 1,) is the distribution function of q over
    the assignments' codes. It is empty, and there are no global jumps, if they are too many to enumerate.

    Local jumps are one sweep of `_propose_flips` over the coefficients with a mixture prior. They are skipped
    if there are global jumps and the surrogate is exact. If it is not exact, half of them use a move type
    that ignores its likelihood.
    """
    size, offsets = len(state.indicators), state.work[0]
    for i in range(size):
        offsets[i] = state.position[surrogate.start + i] - surrogate.origin[i]
    for i in range(size):
        state.score[i] = surrogate.score[i] - compute_dot(surrogate.information[i], offsets, size)
    state.rss[0] = surrogate.rss - compute_dot(surrogate.score, offsets, size)
    state.rss[0] -= compute_dot(state.score, offsets, size)
    copy_vector(state.indicators, state.proposed)
    n_types = _PRIOR_TRANSPORT if surrogate.noise_index >= 0 else 1

    for _ in range(_N_GLOBAL_JUMPS if len(cdf) else 0):
        old, new = (
            _encode_assignment(surrogate, state.indicators),
            np.searchsorted(cdf, rng.random(), "right") - 1,
        )
        _decode_assignment(surrogate, new, state.proposed)
        log_hastings = math.log((cdf[old + 1] - cdf[old]) / (cdf[new + 1] - cdf[new]))
        _try_jump(surrogate, state, surrogate.all_indices, int(rng.random() * n_types), log_hastings, rng)
    if surrogate.exact and len(cdf):
        return
    for index in surrogate.mixed_indices:
        informed = surrogate.exact or rng.random() < 0.5
        move_type = int(rng.random() * n_types) if informed else _PRIOR_TRANSPORT + (rng.random() < 0.25)
        block_size = _propose_flips(surrogate, state, index, informed, rng)
        _try_jump(surrogate, state, state.indices[:block_size], move_type, 0.0, rng)


@jit_noalloc
def _propose_flips(
    surrogate: Surrogate, state: ChainState, index: int, informed: bool, rng: Generator
) -> int:
    """Propose a local jump in `state.proposed`, and return the size of its block in `state.indices`.

    Coefficient `index` flips to another component, chosen uniformly. So does its neighbour of rank k, with
    probability 0.6 u^2 / (1 + k / 2), for one uniform u. The proposal is symmetric. The block holds the
    flipped coefficients and, if `informed`, the three nearest neighbours and those without a mixture prior.
    """
    probability, size = rng.random() ** 2 * 0.6, 0
    for rank in range(-1, surrogate.neighbours.shape[1]):
        other = index if rank < 0 else surrogate.neighbours[index, rank]
        n_choices = surrogate.n_components[other]
        flipped = n_choices > 1 and (rank < 0 or rng.random() < probability / (1 + rank / 2))
        if flipped:
            state.proposed[other] = (
                state.indicators[other] + 1 + int(rng.random() * (n_choices - 1))
            ) % n_choices
        if flipped or (informed and (rank < 3 or n_choices == 1)):
            state.indices[size] = other
            size += 1
    return size


@jit_noalloc
def _try_jump(
    surrogate: Surrogate, state: ChainState, indices: np.ndarray, move_type: int, log_q: float, rng: Generator
) -> None:
    """Accept or reject `state.proposed`, with the block `indices` (k,), by delayed acceptance.

    `log_q` is the log Hastings ratio: the reverse proposal against the forward. Most jumps fail the first
    stage, which needs only the surrogate; the second corrects for it with the graph's density p:

        stage 1: min(1, exp(a)),    a = clip(surrogate log ratio + log_q, -bound, bound)
        stage 2: min(1, exp(log p(x') - log p(x) + log Jacobian + log_q - a))

    The move types that ignore the surrogate's likelihood have a = 0. Learned mixture weights are translated
    by the change in their typical coordinates, which has unit Jacobian.
    """
    size, old, new, score = len(indices), state.work[0], state.work[1], state.work[2]
    for i in range(size):
        old[i] = new[i] = state.position[surrogate.start + indices[i]] - surrogate.origin[indices[i]]
    for i in range(size):
        score[i] = state.score[indices[i]]
        for j in range(size):
            score[i] += surrogate.information[indices[i], indices[j]] * old[j]
    rss_change = algebra.compute_rss(surrogate, Subset(indices, score, 0.0), old)
    block = Subset(indices, score, state.rss[0] - rss_change)

    noise_shift, log_jacobian, surrogate_log_ratio = _transport_block(surrogate, state, block, move_type)
    bound = 8.0 if surrogate.exact else 2.5
    stage1 = min(max(surrogate_log_ratio + log_q, -bound), bound) if move_type < _PRIOR_TRANSPORT else 0.0
    if math.log(rng.random()) < stage1:
        copy_vector(state.position, state.proposal)
        _set_block(surrogate, block, state.proposed, new, state.proposal)
        algebra.shift_weights(surrogate, state.indicators, -1.0, state.counts, state.proposal)
        algebra.shift_weights(surrogate, state.proposed, 1.0, state.counts, state.proposal)
        if noise_shift:
            state.proposal[surrogate.noise_index] += noise_shift / surrogate.noise_power
        logp = evaluate_density(state.target, state.proposal, state.gradient, state.reported)
        if math.log(rng.random()) < logp - state.logp[0] + log_jacobian + log_q - stage1 and logp < np.inf:
            copy_vector(state.proposal, state.position)
            state.logp[0], state.rss[0] = logp, algebra.compute_rss(surrogate, block, new)
            for i, index in enumerate(indices):
                state.indicators[index] = state.proposed[index]
                add_scaled(state.score, old[i] - new[i], surrogate.information[index])
    for index in indices:
        state.proposed[index] = state.indicators[index]


@jit_noalloc
def _transport_block(
    surrogate: Surrogate, state: ChainState, block: Subset, move_type: int
) -> tuple[float, ...]:
    """Map the block's offsets d in `state.work[0]` to d' in `state.work[1]`, by an affine transport map.

    With m, L and m', L' from `fit_gaussian` under the old and the new indicators, the map is

        d' = m' + L'^-T L^T (d - m),    log Jacobian = log det L - log det L',

    which preserves the standardised residual. d and m have shape (k,), and L (k, k). By `move_type`:

    - `_FIXED_NOISE`: the noise scale s stays.
    - 1 to 4: s is multiplied by the ratio of `estimate_noise` under the new and the old indicators. Types 1
      and 2 are their own inverses, and 3 and 4 are each other's.
    - `_PRIOR_TRANSPORT`: m and L are the prior's, so each coefficient keeps its z-score in its component.
    - `_FIXED_VALUES`: d' = d. This and the previous type serve where the surrogate's likelihood is poor.

    Returns:
        The change in log(s), the log Jacobian, and the log acceptance ratio under the surrogate.
    """
    if move_type == _FIXED_VALUES:
        return 0.0, 0.0, 0.0
    size, old, new = len(block.indices), state.work[0], state.work[1]
    noise, shift = np.inf if move_type == _PRIOR_TRANSPORT else 1.0, 0.0
    if move_type != _PRIOR_TRANSPORT and surrogate.noise_index >= 0:
        noise = math.exp(
            surrogate.noise_power * (state.position[surrogate.noise_index] - surrogate.noise_origin)
        )
    if _FIXED_NOISE < move_type < _PRIOR_TRANSPORT:
        old_estimate = estimate_noise(surrogate, block, state.indicators, _OLD_STARTS[move_type], state.new)
        new_estimate = estimate_noise(surrogate, block, state.proposed, _NEW_STARTS[move_type], state.new)
        shift = math.log(new_estimate / old_estimate)
    new_noise = noise * math.exp(shift)
    fit_gaussian(surrogate, block, state.indicators, noise, state.old)
    fit_gaussian(surrogate, block, state.proposed, new_noise, state.new)
    for i in range(size):
        new[i] = 0.0
        for j in range(i + 1):
            new[j] += state.old.cholesky[i, j] * (old[i] - state.old.mean[i])
    solve_transposed(state.new.cholesky, new, size)
    add_scaled(new, 1.0, state.new.mean[:size])
    log_ratio = algebra.compute_evidence(surrogate, block, state.proposed, new_noise, state.new)
    log_ratio -= algebra.compute_evidence(surrogate, block, state.indicators, noise, state.old)
    log_ratio += algebra.compute_log_prior(surrogate, state.proposed, state.counts)
    log_ratio -= algebra.compute_log_prior(surrogate, state.indicators, state.counts)
    return shift, algebra.compute_logdet(state.old, size) - algebra.compute_logdet(state.new, size), log_ratio
