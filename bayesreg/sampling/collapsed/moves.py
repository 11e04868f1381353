"""The two moves of a block: its scales given z, by slice sampling, and z given the scales, by HMC."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from bayesreg.jit import jit_inline, jit_noalloc
from bayesreg.sampling.collapsed.records import Layout, Reference, State, Surrogate
from bayesreg.sampling.collapsed.target import compute_force, evaluate_potential, update_factor
from bayesreg.sampling.compile.ffi import copy_vector, view_array
from bayesreg.sampling.loops import add_scaled, compute_dot

MAX_SLICE_DIMENSION, _MAX_SHRINKS = 8, 60
_MAX_ENERGY_ERROR = 1000.0  # a larger error is a divergence
MAX_STEPS = 128


@jit_noalloc
def _compute_rank(t: float) -> float:
    """Return 2 F(t) - 1, where F is the CDF of the Student-t with 4 degrees of freedom."""
    sine = t / math.sqrt(4 + t * t)
    return sine * (3 - sine * sine) / 2


@jit_noalloc
def _compute_quantile(rank: float) -> float:
    """Return the inverse of `_compute_rank`."""
    sine = 2 * math.sin(math.asin(rank) / 3)
    return 2 * sine / math.sqrt(1 - sine * sine)


@jit_noalloc
def _set_scales(
    position: np.ndarray, indices: np.ndarray, reference: Reference, number: int, t: np.ndarray
) -> float:
    """Set the scales from `t`, and return their log density under the reference; NaN out of range."""
    total = 0.0
    for i in range(len(t)):
        power = reference.powers[number, i]
        value = reference.centres[number, i] + compute_dot(reference.roots[number, i], t, i + 1)
        deviation = math.log1p(power * value) / power if power else value
        position[indices[i]] = reference.origins[number, i] + deviation
        total += power * deviation - 2.5 * math.log1p(t[i] ** 2 / 4)
    return total


@jit_inline
def move_scales(
    layout: Layout,
    surrogate: Surrogate,
    state: State,
    number: int,
    reference: Reference,
    potential: float,
    rng: Generator,
    work: np.ndarray,
) -> tuple[float, float]:
    """Move the scales of the block `number` by quantile slice sampling (Heiner et al. 2024), with z held.

    The reference's CDF maps the scales to a cube, in which their posterior is nearly uniform. The first
    proposal is an independent draw, and each rejection shrinks the cube towards the current point. So a poor
    reference costs evaluations, and never stalls the chain. `work` has at least five rows of scales.

    Return the constant of `update_factor` and the whole potential at the new scales.
    """
    block, indices, constant = layout.blocks[number], layout.scales[number], 0.0
    size = block.scale_count
    t, ranks, lower, upper, previous = view_array(work[0], 0, size), work[1], work[2], work[3], work[4]
    for i in range(size):
        power, deviation = (
            reference.powers[number, i],
            state.position[indices[i]] - reference.origins[number, i],
        )
        previous[i] = (math.expm1(power * deviation) / power if power else deviation) - reference.centres[
            number, i
        ]
        t[i] = compute_dot(reference.inverses[number, i], previous, i + 1)
    stride, log_reference = (
        -(-size // MAX_SLICE_DIMENSION),
        _set_scales(state.position, indices, reference, number, t),
    )
    for first in range(stride):
        level = potential - log_reference + math.log(rng.random())
        for i in range(first, size, stride):
            previous[i], ranks[i], lower[i], upper[i] = t[i], _compute_rank(t[i]), -1.0, 1.0
        for attempt in range(_MAX_SHRINKS + 1):
            for i in range(first, size, stride):
                rank = lower[i] + (upper[i] - lower[i]) * rng.random()
                t[i] = _compute_quantile(rank) if attempt < _MAX_SHRINKS else previous[i]
                lower[i], upper[i] = (rank, upper[i]) if rank < ranks[i] else (lower[i], rank)
            log_reference = _set_scales(state.position, indices, reference, number, t)
            if math.isfinite(log_reference):
                constant = update_factor(layout, surrogate, state, block)
                potential = constant + evaluate_potential(layout, surrogate, state, block)
                if level < potential - log_reference < np.inf:
                    break
    return constant, potential


@jit_inline
def move_effects(
    layout: Layout,
    surrogate: Surrogate,
    state: State,
    block: Any,
    potential: float,
    step: float,
    relaxation: float,
    rng: Generator,
    work: np.ndarray,
) -> tuple[float, float, float, int]:
    """Move z by split HMC (Shahbaba et al. 2014), which integrates the standard Normal part exactly.

    The trajectory rotates (z, momentum) in steps of at most `step`, between which the potential's gradient
    changes the momentum. Where the potential is flat, the new z has a correlation of about -`relaxation` with
    the old: at 0 it is an independent draw, and above 0 it is over-relaxed (Adler 1981).
    `potential` is from the latest `evaluate_potential`. `work` has at least two rows as long as z.

    Return the new potential, the energy, its error (infinite for a divergence) and the number of steps.
    """
    first = 0 if len(layout.likelihood) else block.root_start
    size = block.root_start + block.root_size - first
    z, force = view_array(state.z, first, size), view_array(state.force, first, size)
    momentum, start = work[0], view_array(work[1], 0, size)
    spread = math.sqrt(1 - relaxation**2)
    for i in range(first):
        state.z[i] = spread * rng.standard_normal() - relaxation * state.z[i]
    for i in range(size):
        momentum[i] = rng.standard_normal()
    copy_vector(z, start)
    energy = (compute_dot(z, z, size) + compute_dot(momentum, momentum, size)) / 2 - potential
    angle = math.pi - math.acos(relaxation) * (0.9 + 0.3 * rng.random())
    step_count = min(math.ceil(angle / step), MAX_STEPS)
    step = min(step, angle / step_count)
    sine, cosine, kick, proposed = math.sin(step), math.cos(step), math.tan(step / 2), potential
    compute_force(layout, surrogate, state, block)
    for _ in range(step_count):
        for i in range(size):
            kicked = momentum[i] + kick * force[i]
            z[i], momentum[i] = cosine * z[i] + sine * kicked, cosine * kicked - sine * z[i]
        proposed = evaluate_potential(layout, surrogate, state, block)
        compute_force(layout, surrogate, state, block)
        add_scaled(momentum, kick, force)
    error = (compute_dot(z, z, size) + compute_dot(momentum, momentum, size)) / 2 - proposed - energy
    error = error if -np.inf < error < _MAX_ENERGY_ERROR else np.inf
    if math.log(rng.random()) > -error:
        copy_vector(start, z)
        proposed = evaluate_potential(layout, surrogate, state, block)
    return proposed, energy, error, step_count
