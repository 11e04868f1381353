"""The posterior of one block and its scales given the other terms, in the block's whitened coordinates z.

Its logarithm is the *potential* less z'z / 2. The potential takes the priors and the likelihood from the
PyMC graph, and includes the Jacobian of z. So the surrogate sets the cost, and never the posterior.
Under Gaussian noise the potential does not depend on the tiers' z, which are thereby integrated out.
"""

import math
from typing import Any

import numpy as np

from bayesreg.jit import jit_entry, jit_inline, jit_inner, jit_noalloc
from bayesreg.sampling.collapsed import factor
from bayesreg.sampling.collapsed.records import Layout, State, Surrogate
from bayesreg.sampling.compile.ffi import copy_vector, evaluate_density, view_array
from bayesreg.sampling.loops import (
    add_matvec,
    add_scaled,
    add_vecmat,
    compute_dot,
    gather_products,
    scatter_products,
    solve_lower,
    solve_transposed,
)


@jit_inner
def _view_columns(columns: np.ndarray, block: Any) -> np.ndarray:
    return view_array(
        columns, block.coefficients * columns.shape[1], (block.coefficient_count, columns.shape[1])
    )


@jit_noalloc
def _add_terms(layout: Layout, effects: np.ndarray, first: int, end: int, out: np.ndarray) -> None:
    """Add the terms `first:end` to the linear predictor `out`."""
    for number in range(first, end):
        term = layout.terms[number]
        values = factor.view_term(effects, term.effects, term)
        for i in range(term.width):
            gather_products(
                out, 1.0, values[i], layout.indices[term.number], layout.varying[term.columns + i]
            )


@jit_noalloc
def _multiply_transposed(
    layout: Layout, columns: np.ndarray, block: Any, rows: np.ndarray, out: np.ndarray
) -> None:
    """Write Z' rows to `out`, where Z holds the block's columns."""
    first = block.root_start + block.root_size - block.coefficient_count
    for i in range(block.root_start + block.root_size):
        out[i] = 0.0
    for number in range(block.tiers, block.others):
        term = layout.terms[number]
        sums = factor.view_term(out, term.start, term)
        for i in range(term.width):
            scatter_products(
                sums[i], 1.0, rows, layout.indices[term.number], layout.varying[term.columns + i]
            )
    add_matvec(view_array(out, first, block.coefficient_count), 1.0, _view_columns(columns, block), rows)


@jit_noalloc
def _condition_block(layout: Layout, surrogate: Surrogate, state: State, block: Any) -> None:
    """Set `state.rest` and `state.right_side` from the terms outside `block`."""
    constants, starts, indices, values = surrogate.couplings
    out, end = state.right_side, block.root_start + block.root_size + 1
    for number in range(block.others, block.end):
        end += layout.terms[number].width * layout.terms[number].level_count
    for i in range(end):
        total = constants[block.couplings + i]
        for entry in range(starts[block.couplings + i], starts[block.couplings + i + 1]):
            total -= values[entry] * state.effects[indices[entry]]
        out[i] = total
    end = block.root_start + block.root_size
    for number in range(block.others, block.end):
        term = layout.terms[number]
        size = term.width * term.level_count
        products = view_array(out, term.start + block.coefficient_count + 1, size)
        out[end] -= compute_dot(view_array(state.effects, term.effects, size), products, size)
    if len(layout.likelihood):
        copy_vector(surrogate.offsets[block.predictor], state.rest)
        _add_terms(layout, state.effects, block.others, block.end, state.rest)


@jit_noalloc
def update_factor(layout: Layout, surrogate: Surrogate, state: State, block: Any) -> float:
    """Factorise at the scales in `state.position`. Return the part of the potential that is constant in z."""
    evaluate_density(layout.prior, state.position, state.gradient, state.reported)
    for i in range(2):
        tilts = surrogate.tilts[block.number, i]
        logarithm = tilts[-1]
        for j in range(len(state.coefficients), len(state.position)):
            if tilts[j]:
                logarithm += tilts[j] * math.log(
                    (1 + math.exp(2 * (state.position[j] - surrogate.tilt_origin[j]))) / 2
                )
        state.factors[i] = math.exp(logarithm)
    if not block.predictor:  # the noise's scale applies to the mean alone
        state.factors[0] /= state.reported[layout.noise_scale] ** 2
    constant, amplification = factor.factorise_block(layout, surrogate, state, block)
    if not len(layout.likelihood):
        constant -= layout.row_count * math.log(state.reported[layout.noise_scale])
    return constant if amplification < layout.max_amplification else -np.inf


@jit_noalloc
def _copy_root(layout: Layout, state: State, block: Any, to_root: bool) -> None:
    """Copy the root's values between `state.root` and the chain's effects and coefficients."""
    for number in range(block.crossed, block.others + 1):
        if number < block.others:
            term = layout.terms[number]
            values = view_array(state.effects, term.effects, term.width * term.level_count)
            root = view_array(state.root, term.start - block.root_start, len(values))
        else:
            values = view_array(state.coefficients, block.coefficients, block.coefficient_count)
            root = view_array(state.root, block.root_size - len(values), len(values))
        copy_vector(values if to_root else root, root if to_root else values)


@jit_inline
def _whiten_block(layout: Layout, state: State, block: Any) -> None:
    """Set `state.z` from the chain's coefficients and effects."""
    _copy_root(layout, state, block, np.bool_(True))
    z = view_array(state.z, block.root_start, block.root_size)
    for i in range(len(z)):
        z[i] = -state.root_mean[i]
        add_scaled(z, state.root[i], view_array(state.cholesky[i], 0, i + 1))
    factor.convert_tiers(layout, state, block, np.bool_(False))


@jit_noalloc
def evaluate_potential(layout: Layout, surrogate: Surrogate, state: State, block: Any) -> float:
    """Set the block's values from `state.z`, and return the potential less the constant of `update_factor`.

    Under Gaussian noise, the tiers' effects are not set.
    """
    size, root = block.root_size, state.root
    z, front = view_array(state.z, block.root_start, size), factor.view_root_front(state.fronts, block)
    for i in range(size):
        root[i] = state.root_mean[i] + z[i]
    solve_transposed(state.cholesky, root, size)
    _copy_root(layout, state, block, np.bool_(False))
    first, count = block.coefficients, block.coefficient_count
    coefficients = view_array(state.position, first, count)
    copy_vector(view_array(surrogate.origin, first, count), coefficients)
    for i in range(first, first + count):
        add_scaled(coefficients, state.coefficients[i], view_array(surrogate.basis[i], first, count))
    total = evaluate_density(layout.prior, state.position, state.gradient, state.reported)
    total += (compute_dot(z, z, size) - front[size, size]) / 2 + compute_dot(front[size], root, size)
    for i in range(size):
        total -= root[i] * (compute_dot(front[i], root, i) + front[i, i] * root[i] / 2)
    return total + evaluate_rows(layout, surrogate, state, block) if len(layout.likelihood) else total


@jit_noalloc
def evaluate_rows(layout: Layout, surrogate: Surrogate, state: State, block: Any) -> float:
    """Return the graph's log likelihood less the surrogate's. Its gradient is left in `state.scratch`."""
    factor.convert_tiers(layout, state, block, np.bool_(True))
    rows = view_array(state.rows, block.predictor * len(state.rest), len(state.rest))
    copy_vector(state.rest, rows)
    coefficients = view_array(state.coefficients, block.coefficients, block.coefficient_count)
    add_vecmat(rows, 1.0, _view_columns(surrogate.columns, block), coefficients)
    _add_terms(layout, state.effects, block.tiers, block.others, rows)
    start = surrogate.weights.size
    scales = view_array(state.position, len(state.coefficients), len(state.rows) - start)
    copy_vector(scales, view_array(state.rows, start, len(scales)))
    total = evaluate_density(layout.likelihood, state.rows, state.row_gradient, state.reported)
    gradient, difference = (
        view_array(state.row_gradient, block.predictor * len(rows), len(rows)),
        state.scratch,
    )
    responses, weights = surrogate.responses[block.predictor], surrogate.weights[block.predictor]
    weight, gain, rest, squares = state.factors[0], state.factors[1], state.rest, 0.0
    for row in range(len(rows)):
        residual = gain * (responses[row] - rest[row]) + rest[row] - rows[row]
        score = weight * weights[row] * residual
        squares += score * residual
        difference[row] = gradient[row] - score
    return total + squares / 2


@jit_noalloc
def compute_force(layout: Layout, surrogate: Surrogate, state: State, block: Any) -> None:
    """Set `state.force` to the gradient in z of the potential that was evaluated last."""
    size, root, front = block.root_size, state.root, factor.view_root_front(state.fronts, block)
    force = view_array(state.force, block.root_start, size)
    if len(layout.likelihood):
        differences = view_array(state.scratch, 0, len(state.rest))
        _multiply_transposed(layout, surrogate.columns, block, differences, state.force)
        factor.solve_tiers(layout, state, block)
    for i in range(size):
        force[i] = (
            front[size, i] - compute_dot(front[i], root, i + 1) + (force[i] if len(layout.likelihood) else 0)
        )
        add_scaled(force, -root[i], view_array(front[i], 0, i))
    first, count = block.coefficients, block.coefficient_count
    for i in range(count):
        basis = view_array(surrogate.basis[first + i], first, count)
        force[size - count + i] += compute_dot(basis, view_array(state.gradient, first, count), count)
    solve_lower(state.cholesky, force, size)
    add_scaled(force, 1.0, view_array(state.z, block.root_start, size))


@jit_inline
def enter_block(layout: Layout, surrogate: Surrogate, state: State, number: int) -> float:
    """Make `state` describe the block `number` at the chain's values. Return as `update_factor`."""
    block = layout.blocks[number]
    _condition_block(layout, surrogate, state, block)
    constant = update_factor(layout, surrogate, state, block)
    _whiten_block(layout, state, block)
    return constant


@jit_entry
def evaluate_scales(
    layout: Layout, surrogate: Surrogate, state: State, number: int, scales: np.ndarray, out: np.ndarray
) -> None:
    """Write to `out` the potential of the block `number` at `state.z`, for each row of its `scales`.

    The block is left at the last row. With no rows, `state.z` is set from the block's values instead.
    """
    block = layout.blocks[number]
    if not len(scales):
        enter_block(layout, surrogate, state, number)
        return
    _condition_block(layout, surrogate, state, block)
    for row in range(len(scales)):
        for i in range(block.scale_count):
            state.position[layout.scales[number, i]] = scales[row, i]
        out[row] = update_factor(layout, surrogate, state, block)
        out[row] += evaluate_potential(layout, surrogate, state, block)
    factor.convert_tiers(layout, state, block, np.bool_(True))
