"""Vector operations for compiled code. None allocates: on short vectors, a call to BLAS would cost more."""

import numpy as np

from bayesreg.jit import jit_noalloc


@jit_noalloc
def compute_dot(x: np.ndarray, y: np.ndarray, size: int) -> float:
    """Return x[:size] @ y[:size]."""
    total = 0.0
    for i in range(size):
        total += x[i] * y[i]
    return total


@jit_noalloc
def add_scaled(y: np.ndarray, factor: float, x: np.ndarray) -> None:
    """Add factor * x to the start of `y` (BLAS's axpy)."""
    for i in range(len(x)):
        y[i] += factor * x[i]


@jit_noalloc
def solve_lower(cholesky: np.ndarray, x: np.ndarray, size: int) -> None:
    """Replace x[:size] with L^-1 x, by forward substitution."""
    for i in range(size):
        x[i] = (x[i] - compute_dot(cholesky[i], x, i)) / cholesky[i, i]


@jit_noalloc
def solve_transposed(cholesky: np.ndarray, x: np.ndarray, size: int) -> None:
    """Replace x[:size] with L^-T x, by back substitution."""
    for i in range(size - 1, -1, -1):
        solution = x[i] = x[i] / cholesky[i, i]
        for j in range(i):
            x[j] -= cholesky[i, j] * solution


@jit_noalloc
def add_products(y: np.ndarray, factor: float, first: np.ndarray, second: np.ndarray) -> None:
    """Add factor * first * second to the start of `y`."""
    for i in range(len(first)):
        y[i] += factor * first[i] * second[i]


@jit_noalloc
def assign_scaled(y: np.ndarray, factor: float, x: np.ndarray) -> None:
    """Write factor * x to the start of `y`."""
    for i in range(len(x)):
        y[i] = factor * x[i]


@jit_noalloc
def gather_products(
    y: np.ndarray, factor: float, x: np.ndarray, index: np.ndarray, weights: np.ndarray
) -> None:
    """Add factor * x[index] * weights to the start of `y`."""
    for i in range(len(index)):
        y[i] += factor * x[index[i]] * weights[i]


@jit_noalloc
def scatter_products(
    y: np.ndarray, factor: float, x: np.ndarray, index: np.ndarray, weights: np.ndarray
) -> None:
    """Add factor * x[i] * weights[i] to y[index[i]], for each i. It is the transpose of `gather_products`.

    Four distant entries are taken at a time. Neighbours often share an index, and would wait for each other.
    """
    stride = np.uint64(len(index) // 4)
    for first in range(stride):
        for part in range(4):
            i = first + np.uint64(part) * stride
            y[index[i]] += factor * x[i] * weights[i]
    for last in range(len(index) // 4 * 4, len(index)):
        y[index[last]] += factor * x[last] * weights[last]


# The matrix products are unrolled over four rows, so that the long vector is read a quarter as often.


@jit_noalloc
def add_matvec(y: np.ndarray, factor: float, matrix: np.ndarray, vector: np.ndarray) -> None:
    """Add factor * matrix @ vector to the start of `y`."""
    unrolled_count = len(matrix) // 4 * 4
    for i in range(0, unrolled_count, 4):
        sum0 = sum1 = sum2 = sum3 = 0.0
        for j in range(len(vector)):
            sum0 += matrix[i, j] * vector[j]
            sum1 += matrix[i + 1, j] * vector[j]
            sum2 += matrix[i + 2, j] * vector[j]
            sum3 += matrix[i + 3, j] * vector[j]
        y[i] += factor * sum0
        y[i + 1] += factor * sum1
        y[i + 2] += factor * sum2
        y[i + 3] += factor * sum3
    for i in range(unrolled_count, len(matrix)):
        y[i] += factor * compute_dot(matrix[i], vector, len(vector))


@jit_noalloc
def add_vecmat(y: np.ndarray, factor: float, matrix: np.ndarray, vector: np.ndarray) -> None:
    """Add factor * vector[: len(matrix)] @ matrix to the start of `y`."""
    unrolled_count = len(matrix) // 4 * 4
    for i in range(0, unrolled_count, 4):
        a, b, c, d = (
            factor * vector[i],
            factor * vector[i + 1],
            factor * vector[i + 2],
            factor * vector[i + 3],
        )
        for j in range(matrix.shape[1]):
            y[j] += a * matrix[i, j] + b * matrix[i + 1, j] + c * matrix[i + 2, j] + d * matrix[i + 3, j]
    for i in range(unrolled_count, len(matrix)):
        add_scaled(y, factor * vector[i], matrix[i])


@jit_noalloc
def subtract_level_sums(sums: np.ndarray, matrix: np.ndarray, index: np.ndarray, weights: np.ndarray) -> None:
    """Subtract matrix[:, j] * weights[j] from sums[:, index[j]], for each j, a run of one index at once."""
    unrolled_count = len(matrix) // 4 * 4
    for i in range(0, unrolled_count, 4):
        sum0 = sum1 = sum2 = sum3 = 0.0
        for j in range(len(index)):
            sum0 += matrix[i, j] * weights[j]
            sum1 += matrix[i + 1, j] * weights[j]
            sum2 += matrix[i + 2, j] * weights[j]
            sum3 += matrix[i + 3, j] * weights[j]
            if j + 1 == len(index) or index[j + 1] != index[j]:
                sums[i, index[j]] -= sum0
                sums[i + 1, index[j]] -= sum1
                sums[i + 2, index[j]] -= sum2
                sums[i + 3, index[j]] -= sum3
                sum0 = sum1 = sum2 = sum3 = 0.0
    for i in range(unrolled_count, len(matrix)):
        scatter_products(sums[i], -1.0, matrix[i], index, weights)


@jit_noalloc
def subtract_gram(lower: np.ndarray, matrix: np.ndarray) -> None:
    """Subtract matrix @ matrix.T from the triangle `lower`, in 3 x 3 tiles that cross the diagonal."""
    unrolled_count = len(matrix) // 3 * 3
    for i in range(0, unrolled_count, 3):
        for j in range(0, i + 1, 3):
            ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
            for k in range(matrix.shape[1]):
                a, b, c = matrix[i, k], matrix[i + 1, k], matrix[i + 2, k]
                x, y, z = matrix[j, k], matrix[j + 1, k], matrix[j + 2, k]
                ax, ay, az = ax + a * x, ay + a * y, az + a * z
                bx, by, bz = bx + b * x, by + b * y, bz + b * z
                cx, cy, cz = cx + c * x, cy + c * y, cz + c * z
            for entry, total in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
                lower[i + entry // 3, j + entry % 3] -= total
    for i in range(unrolled_count, len(matrix)):
        add_matvec(lower[i], -1.0, matrix[: i + 1], matrix[i])
