"""The two C functions that nutpie calls: the log density of a whitened point z, and the storing of a draw.

With several modes this is a Warp-U transformation (Wang, Jones and Meng 2022). Mode k has a `Whitening`
x_k = centre_k + S_k z, and a Gaussian approximation g_k(x) = p(centre_k) exp(-|S_k^-1 (x - centre_k)|^2 / 2)
of the posterior p. NUTS samples

    q(z) = sum_k p(x_k) w_k(x_k) |det S_k|,    where w_k(x) = g_k(x) / sum_j g_j(x),

which superimposes the modes, and so is unimodal. A draw is then x_k, with k sampled in proportion to its term
of q(z). The responsibilities w_k sum to one, so the draws follow p exactly, whatever the centres and scales.

z and x have shape (size,). S_k is the identity except in the `n_dense` coordinates `dense_indices`, and g_k
depends on those alone.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba import carray, types

from bayesreg.jit import compile_c_function, jit_inner
from bayesreg.sampling.compile.ffi import (
    TABLE_WIDTH,
    build_array_table,
    copy_vector,
    evaluate_density,
    to_pointer,
)
from bayesreg.sampling.density import Density
from bayesreg.sampling.whitening import Whitening

# A draw is usually one of the last few points evaluated, so a ring buffer saves recomputing its values.
_BUFFER_SIZE = 8
_N_ARRAYS = 11
_ARRAYS = np.arange(_N_ARRAYS)  # NumPy integers, because numba specialises a function on each literal int
_TARGET, _DENSE, _CENTRES, _SCALES, _INVERSES, _LOG_TERMS, _WORK, _POINTS, _VALUES, _DRAWS, _COUNTS = _ARRAYS
_POSITION, _GRADIENT, _Z_GRADIENT, _LAST_Z = range(4)  # the rows of _WORK
_N_EVALUATIONS, _DRAW_INDEX = range(2)  # the entries of _COUNTS


class ChainContext:
    """The arrays that the callbacks of one chain use.

    Args:
        density: The posterior p.
        modes: The whitening of each mode. All have the same `dense_indices`.
        tune: The number of warm-up draws.
        draws: (n_draws, n_reported). Each draw after the warm-up replaces one row with its reported values.
            Until then, column 0 holds the uniform variate that selects the draw's mode.
    """

    def __init__(self, density: Density, modes: Sequence[Whitening], tune: int, draws: np.ndarray) -> None:
        self._counts, work = np.array([0, -tune], dtype=np.int64), np.zeros((4, density.size))
        self.last_z = work[_LAST_Z]  # a view of the last draw's z
        self._arrays = [
            density.target,
            modes[0].dense_indices,
            np.array([mode.centre for mode in modes]),
            np.array([column for mode in modes for column in mode.scale_matrix.T]),
            np.array([row for mode in modes for row in np.linalg.inv(mode.scale_matrix)]),
            np.array([(mode.log_density, mode.log_volume) for mode in modes]),
            work,
            np.full((_BUFFER_SIZE, density.size), np.nan),
            np.empty((_BUFFER_SIZE, density.n_reported)),
            draws,
            self._counts,
        ]
        self.table = build_array_table(self._arrays)

    @property
    def draw_index(self) -> int:
        """The index of the next draw, which is negative during the warm-up."""
        return int(self._counts[_DRAW_INDEX])


@cache
def compile_callbacks() -> tuple[Any, Any]:
    """Return `_evaluate_logp` and `_store_draw` as C functions. Both take a `ChainContext.table`."""
    size, floats, table = types.uint64, types.CPointer(types.float64), types.CPointer(types.int64)
    logp = compile_c_function(_evaluate_logp, types.int64(size, floats, floats, floats, table))
    return logp, compile_c_function(_store_draw, types.int64(size, size, floats, floats, table))


@jit_inner
def _get_floats(table: np.ndarray, index: int) -> np.ndarray:
    return carray(to_pointer(table[index, 0]), (table[index, 1], table[index, 2]), np.float64)


@jit_inner
def _get_ints(table: np.ndarray, index: int) -> np.ndarray:
    return carray(to_pointer(table[index, 0]), table[index, 1], np.int64)


@jit_inner
def _evaluate_term(table: np.ndarray, mode: int, z: np.ndarray, reported: np.ndarray) -> float:
    """Return the log of the term of `mode` in q(z). Fills `reported`, and the work row `_Z_GRADIENT`."""
    dense, centres, work = _get_ints(table, _DENSE), _get_floats(table, _CENTRES), _get_floats(table, _WORK)
    columns = _get_floats(table, _SCALES)[mode * len(dense) :]
    position, gradient = work[_POSITION], work[_GRADIENT]
    for i in range(len(z)):
        position[i] = centres[mode, i] + z[i]
    for i in dense:
        position[i] = centres[mode, i]
    for j in range(len(dense)):
        for i in range(len(dense)):
            position[dense[i]] += columns[j, i] * z[dense[j]]
    logp = evaluate_density(_get_ints(table, _TARGET), position, gradient, reported)
    if len(centres) > 1:
        logp += _compute_log_weight(table, mode, position, gradient)
    copy_vector(gradient, work[_Z_GRADIENT])
    for j in range(len(dense)):
        derivative = 0.0
        for i in range(len(dense)):
            derivative += columns[j, i] * gradient[dense[i]]
        work[_Z_GRADIENT, dense[j]] = derivative
    return logp + _get_floats(table, _LOG_TERMS)[mode, 1]


@jit_inner
def _compute_log_weight(table: np.ndarray, mode: int, x: np.ndarray, gradient: np.ndarray) -> float:
    """Return the log responsibility log w_mode(x), and add its gradient to `gradient`."""
    log_sum = -np.inf
    for other in range(table[_CENTRES, 1]):
        log_sum = _add_log_term(log_sum, _evaluate_gaussian(table, other, x, gradient, 0.0))[0]
    for other in range(table[_CENTRES, 1]):
        weight = math.exp(_evaluate_gaussian(table, other, x, gradient, 0.0) - log_sum)
        _evaluate_gaussian(table, other, x, gradient, -weight)
    return _evaluate_gaussian(table, mode, x, gradient, 1.0) - log_sum


@jit_inner
def _evaluate_gaussian(table: np.ndarray, mode: int, x: np.ndarray, out: np.ndarray, weight: float) -> float:
    """Return log g_mode(x), and add `weight` times its gradient to `out`."""
    dense, centre = _get_ints(table, _DENSE), _get_floats(table, _CENTRES)[mode]
    logp = _get_floats(table, _LOG_TERMS)[mode, 0]
    for row in _get_floats(table, _INVERSES)[mode * len(dense) : (mode + 1) * len(dense)]:
        z = 0.0
        for i in range(len(dense)):
            z += row[i] * (x[dense[i]] - centre[dense[i]])
        for i in range(len(dense)):
            out[dense[i]] -= weight * z * row[i]
        logp -= z * z / 2
    return logp


@jit_inner
def _add_log_term(log_sum: float, log_term: float) -> tuple[float, float]:
    """Return logaddexp(log_sum, log_term), and the new term's fraction of that sum."""
    if log_sum == -np.inf:
        return log_term, 1.0
    log_total = max(log_sum, log_term) + math.log1p(math.exp(-abs(log_sum - log_term)))
    return log_total, math.exp(log_term - log_total)


def _evaluate_logp(size: Any, z_pointer: Any, gradient_pointer: Any, logp_pointer: Any, context: Any) -> int:
    """Write log q(z) and its gradient. Return 0, or a positive code, which nutpie treats as a divergence."""
    table = carray(context, (_N_ARRAYS, TABLE_WIDTH))
    z, out = carray(z_pointer, size), carray(gradient_pointer, size)
    counts, gradient = _get_ints(table, _COUNTS), _get_floats(table, _WORK)[_Z_GRADIENT]
    slot, logp, gradient_sum = counts[_N_EVALUATIONS] % _BUFFER_SIZE, -np.inf, 0.0
    counts[_N_EVALUATIONS] += 1
    copy_vector(z, _get_floats(table, _POINTS)[slot])
    for mode in range(table[_CENTRES, 1]):
        log_term = _evaluate_term(table, mode, z, _get_floats(table, _VALUES)[slot])
        if log_term > -np.inf:
            logp, weight = _add_log_term(logp, log_term)
            for i in range(len(z)):
                out[i] = gradient[i] if weight == 1 else out[i] + weight * (gradient[i] - out[i])
                gradient_sum += gradient[i]
    logp_pointer[0] = logp
    return 0 if math.isfinite(logp + gradient_sum) else 4


def _store_draw(size: Any, _: Any, z_pointer: Any, unused: Any, context: Any) -> int:
    """Store the reported values of the draw z. Its mode is selected by weighted reservoir sampling."""
    table, z = carray(context, (_N_ARRAYS, TABLE_WIDTH)), carray(z_pointer, size)
    counts, draws, n_modes = _get_ints(table, _COUNTS), _get_floats(table, _DRAWS), table[_CENTRES, 1]
    points, values = _get_floats(table, _POINTS), _get_floats(table, _VALUES)
    unused[0], index = 0.0, counts[_DRAW_INDEX]
    counts[_DRAW_INDEX] += 1
    if not 0 <= index < len(draws):
        return 0
    copy_vector(z, _get_floats(table, _WORK)[_LAST_Z])
    for slot in range(_BUFFER_SIZE if n_modes == 1 else 0):
        n_equal = 0
        while n_equal < len(z) and points[slot, n_equal] == z[n_equal]:
            n_equal += 1
        if n_equal == len(z):
            copy_vector(values[slot], draws[index])
            return 0
    logp, uniform, points[0, 0] = -np.inf, draws[index, 0], np.nan  # slot 0 becomes a work array
    for mode in range(n_modes):
        log_term = _evaluate_term(table, mode, z, values[0])
        if log_term > -np.inf:
            logp, weight = _add_log_term(logp, log_term)
            if uniform <= weight:
                copy_vector(values[0], draws[index])
            # Rescaled, the variate is again uniform, and independent of the choice just made.
            uniform = uniform / weight if uniform <= weight else (uniform - weight) / (1 - weight)
    return 0
