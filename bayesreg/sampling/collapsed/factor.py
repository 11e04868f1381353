"""The sparse Cholesky factor of a block's precision, by the multifrontal method, and solves with it.

Under the surrogate, a block x has the precision Q = Z'WZ / noise**2 + its priors' precisions, and the mean
Q^-1 b. With U'U = Q, its whitened form is z = U x - U^-T b. A tier's rows of [U, U^-T b] are its *front*,
(width, front_width, levels), in which each diagonal entry is stored as its reciprocal.
"""

import math
from typing import Any

import numpy as np

from bayesreg.jit import jit_inner, jit_noalloc
from bayesreg.sampling.collapsed.records import Layout, State, Surrogate
from bayesreg.sampling.compile import vector_math
from bayesreg.sampling.compile.ffi import copy_vector, view_array
from bayesreg.sampling.loops import (
    add_matvec,
    add_products,
    add_scaled,
    add_vecmat,
    assign_scaled,
    compute_dot,
    gather_products,
    scatter_products,
    solve_lower,
    subtract_gram,
    subtract_level_sums,
)


@jit_inner
def view_front(fronts: np.ndarray, tier: Any) -> np.ndarray:
    return view_array(fronts, tier.front, (tier.width, tier.front_width, tier.level_count))


@jit_inner
def view_root_front(fronts: np.ndarray, block: Any) -> np.ndarray:
    """Return the lower triangle of [Q, b; b', r'W r], for the root with the tiers integrated out."""
    return view_array(fronts, block.root_front, (block.root_size + 1, block.root_size + 1))


@jit_inner
def view_term(vector: np.ndarray, start: int, term: Any) -> np.ndarray:
    return view_array(vector, start, (term.width, term.level_count))


@jit_inner
def _view_root_columns(row: np.ndarray, block: Any) -> np.ndarray:
    """Return the root's part of one row (front_width, levels) of a tier's front."""
    return view_array(row, (len(row) - 1 - block.root_size) * row.shape[1], (block.root_size, row.shape[1]))


@jit_inner
def _view_parents(parents: np.ndarray, tier: Any, distance: int) -> np.ndarray:
    """Return each level's level in the tier that is `distance` after `tier`."""
    return view_array(parents, tier.parents + (distance - 1) * tier.level_count, tier.level_count)


@jit_noalloc
def factorise_block(layout: Layout, surrogate: Surrogate, state: State, block: Any) -> tuple[float, float]:
    """Factorise at the scales in `state.reported`.

    Return -log det U plus the log normalising constants of the effects' priors, and the factor by which
    cancellation amplifies rounding errors.
    """
    size, weight, gain = block.root_size, state.factors[0], state.factors[0] * state.factors[1]
    fronts = view_array(surrogate.fronts, block.fronts, block.root_front + (size + 1) ** 2)
    assign_scaled(state.fronts, weight, fronts)
    root = view_root_front(state.fronts, block)
    assign_scaled(root[size], gain, view_array(state.right_side, block.root_start, size + 1))
    root[size, size] *= state.factors[1]
    total, condition = 0.0, 1.0
    sum_of_squares = weight * surrogate.couplings.constants[block.couplings + block.root_start + size]
    for number in range(block.tiers, block.others):
        term = layout.terms[number]
        cholesky = view_array(state.reported, term.cholesky, (term.width, term.width))
        precision = _invert_covariance(cholesky, state.scratch)
        for i in range(term.width):
            total -= term.level_count * math.log(cholesky[i, i])
            condition = max(condition, precision[i, i] * compute_dot(cholesky[i], cholesky[i], i + 1))
        if number < block.crossed:
            front = view_front(state.fronts, term)
            total += _eliminate_tier(front, precision, gain, view_term(state.right_side, term.start, term))
            _update_later_fronts(layout.terms, layout.parents, state.fronts, block, number)
        else:
            _add_root_precision(root, precision, term.start - block.root_start, term.level_count)
    return total + _factorise_root(surrogate, state, block), condition * sum_of_squares


@jit_inner
def _invert_covariance(cholesky: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Return the lower triangle of (cholesky @ cholesky.T)^-1, as a view of `scratch`."""
    size = len(cholesky)
    precision, columns = view_array(scratch, 0, (size, size)), view_array(scratch, size * size, (size, size))
    for i in range(size):
        for j in range(size):
            columns[i, j] = i == j
        solve_lower(cholesky, columns[i], size)
        for j in range(i + 1):
            precision[i, j] = compute_dot(columns[i], columns[j], size)
    return precision


@jit_noalloc
def _eliminate_tier(front: np.ndarray, precision: np.ndarray, gain: float, right_side: np.ndarray) -> float:
    """Replace a tier's rows of Q with those of U, for all levels at once. Return -log of U's diagonal."""
    width, front_width, level_count = front.shape
    total = 0.0
    for i in range(width):
        row, pivots = front[i], front[i, i]
        add_scaled(row[front_width - 1], gain, right_side[i])
        for column in range(i, width):
            entries, prior = row[column], precision[column, i]
            for level in range(level_count):
                entries[level] += prior
        for j in range(i):
            for column in range(i, front_width):
                add_products(row[column], -1.0, front[j, i], front[j, column])
        for level in range(level_count):
            pivots[level] = 1 / math.sqrt(pivots[level])
        total += _sum_logarithms(pivots)
        for column in range(i + 1, front_width):
            entries = row[column]
            for level in range(level_count):
                entries[level] *= pivots[level]
    return total


@jit_noalloc
def _sum_logarithms(values: np.ndarray) -> float:
    """Return the sum of the logarithms of `values`, taking one logarithm for each product of four."""
    parts, total = view_array(values, 0, (4, len(values) // 4)), 0.0
    for i in range(parts.shape[1]):
        total += vector_math.log(parts[0, i] * parts[1, i] * parts[2, i] * parts[3, i])
    for i in range(parts.size, len(values)):
        total += math.log(values[i])
    return total


@jit_noalloc
def _update_later_fronts(
    terms: np.ndarray, parents: np.ndarray, fronts: np.ndarray, block: Any, number: int
) -> None:
    """Subtract the Schur complement of the tier `number` from the later tiers' fronts and the root's."""
    tier, root = terms[number], view_root_front(fronts, block)
    front = view_front(fronts, tier)
    for i in range(tier.width):
        row = front[i]
        for later in range(number + 1, block.crossed):
            target, index = view_front(fronts, terms[later]), _view_parents(parents, tier, later - number)
            first = tier.front_width - terms[later].front_width
            for j in range(len(target)):
                subtract_level_sums(target[j][j:], row[first + j :], index, row[first + j])
        subtract_gram(root, row[tier.front_width - len(root) :])


@jit_noalloc
def _add_root_precision(root: np.ndarray, precision: np.ndarray, start: int, level_count: int) -> None:
    for i in range(len(precision)):
        for j in range(i + 1):
            for entry in range(start, start + level_count):
                root[entry + i * level_count, entry + j * level_count] += precision[i, j]


@jit_noalloc
def _factorise_root(surrogate: Surrogate, state: State, block: Any) -> float:
    """Factorise the root's front plus the coefficients' approximate prior. Return -log det of the factor."""
    size, root, cholesky = block.root_size, view_root_front(state.fronts, block), state.cholesky
    first, total = size - block.coefficient_count, 0.0
    copy_vector(root[size], state.root_mean)
    for i in range(size):
        row, index = cholesky[i], block.coefficients + i - first
        copy_vector(view_array(root[i], 0, i + 1), row)
        if i >= first:
            weight = 1 / state.reported[surrogate.prior_scales[index]] ** 2
            state.root_mean[i] += weight * surrogate.score[index]
            for j in range(i - first + 1):
                row[first + j] += weight * surrogate.precision[index, block.coefficients + j]
        solve_lower(cholesky, row, i)
        row[i] = math.sqrt(row[i] - compute_dot(row, row, i))
        total -= math.log(row[i])
    solve_lower(cholesky, state.root_mean, size)
    return total


@jit_noalloc
def convert_tiers(layout: Layout, state: State, block: Any, to_effects: bool) -> None:
    """Set the tiers' effects from `state.z` and `state.root` by back substitution, or z from them."""
    for number in range(block.crossed - 1, block.tiers - 1, -1):
        tier = layout.terms[number]
        front, effects = view_front(state.fronts, tier), view_term(state.effects, tier.effects, tier)
        means, z = view_array(state.scratch, 0, tier.level_count), view_term(state.z, tier.start, tier)
        for i in range(tier.width - 1, -1, -1):
            row = front[i]
            copy_vector(row[tier.front_width - 1], means)
            for j in range(i + 1, tier.width):
                add_products(means, -1.0, row[j], effects[j])
            for later in range(number + 1, block.crossed):
                parent, index = layout.terms[later], _view_parents(layout.parents, tier, later - number)
                given = view_term(state.effects, parent.effects, parent)
                for j in range(parent.width):
                    gather_products(
                        means, -1.0, given[j], index, row[tier.front_width - parent.front_width + j]
                    )
            add_vecmat(means, -1.0, _view_root_columns(row, block), state.root)
            _convert_levels(effects[i], z[i], means, row[i], to_effects)


@jit_noalloc
def _convert_levels(
    effects: np.ndarray, z: np.ndarray, means: np.ndarray, sds: np.ndarray, to_effects: bool
) -> None:
    if to_effects:
        for level in range(len(z)):
            effects[level] = (means[level] + z[level]) * sds[level]
    else:
        for level in range(len(z)):
            z[level] = effects[level] / sds[level] - means[level]


@jit_noalloc
def solve_tiers(layout: Layout, state: State, block: Any) -> None:
    """Apply the tiers' steps of the forward substitution that replaces `state.force` with U^-T times it."""
    root_force = view_array(state.force, block.root_start, block.root_size)
    for number in range(block.tiers, block.crossed):
        tier = layout.terms[number]
        front, force = view_front(state.fronts, tier), view_term(state.force, tier.start, tier)
        for i in range(tier.width):
            row, solution, sds = front[i], force[i], front[i, i]
            for level in range(tier.level_count):
                solution[level] *= sds[level]
            for j in range(i + 1, tier.width):
                add_products(force[j], -1.0, row[j], solution)
            for later in range(number + 1, block.crossed):
                parent, index = layout.terms[later], _view_parents(layout.parents, tier, later - number)
                target = view_term(state.force, parent.start, parent)
                for j in range(parent.width):
                    entries = row[tier.front_width - parent.front_width + j]
                    scatter_products(target[j], -1.0, solution, index, entries)
            add_matvec(root_force, -1.0, _view_root_columns(row, block), solution)
