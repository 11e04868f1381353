"""Bases whose roughness penalty is the sum of the squared coefficients. Points are (rows, columns)."""

import numpy as np

_DECIMALS = 9  # of standardised values, so that rounding in other units does not break a tie differently


def choose_spline_knots(distinct: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` knots for the sorted `distinct` values, which span 0 to 1.

    They are quantiles of an equal mixture of the values and a uniform distribution, so that neither a dense
    cluster nor a sparse tail is without knots.
    """
    if count >= len(distinct):
        return distinct
    levels = (distinct + np.linspace(0, 1, len(distinct))) / 2
    return np.interp(np.linspace(0, 1, count), levels, distinct)


def build_cubic_basis(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return natural cubic splines (rows, knots - 2) whose second derivatives are orthonormal.

    The second derivative is piecewise linear, with values g at the inner knots. Its squared integral is
    g' B g with a tridiagonal B = L L', so g = L^-T z gives the penalty z'z (Green and Silverman 1994).
    """
    from scipy.interpolate import PPoly

    gaps = np.diff(knots)
    gram = np.diag(gaps[:-1] + gaps[1:]) / 3 + np.diag(gaps[1:-1], -1) / 6
    curvatures = np.pad(np.linalg.inv(np.linalg.cholesky(gram)).T, ((1, 1), (0, 0)))
    slopes = np.diff(curvatures, axis=0) / gaps[:, None]
    spline = PPoly(np.array([slopes, curvatures[:-1]]), knots).antiderivative(2)
    basis, above = spline(np.clip(x, knots[0], knots[-1])), x > knots[-1]
    basis[above] += np.outer(x[above] - knots[-1], spline(knots[-1], 1))  # below, value and slope are 0
    return basis


def build_periodic_basis(phase: np.ndarray, harmonic_count: int) -> np.ndarray:
    """Return the cosine and sine of 2 pi j `phase`, over j^2: the eigenbasis of the cubic spline penalty."""
    harmonics = np.arange(1, harmonic_count + 1)
    angles = np.outer(2 * np.pi * (phase % 1), harmonics)
    return np.hstack([np.cos(angles), np.sin(angles)]) / np.tile(harmonics**2, 2)


def choose_surface_knots(points: np.ndarray, count: int) -> np.ndarray:
    """Return at most `count` distinct `points` that cover the rest, by farthest-point sampling."""
    x, z = points.round(_DECIMALS).T
    candidates = np.unique(x + 1j * z)
    knots, distances = [candidates[0]], np.abs(candidates - candidates[0])
    while len(knots) < count and distances.max() > 1e-4:  # closer knots make the penalty singular
        knots.append(candidates[distances.round(_DECIMALS - 3).argmax()])
        distances = np.minimum(distances, np.abs(candidates - knots[-1]))
    return np.column_stack([np.real(knots), np.imag(knots)])


def build_thin_plate_basis(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return thin-plate splines (rows, knots - 3) of unit bending energy.

    With E(a, b) = r^2 log r at the distances r, and Z spanning the complement of the linear functions at the
    knots, the basis is E(points, knots) Z L^-T, where L L' = Z' E(knots, knots) Z (Wahba 1990).
    """
    from scipy.spatial.distance import cdist
    from scipy.special import xlogy

    def compute_kernel(rows: np.ndarray) -> np.ndarray:
        squares = cdist(rows, knots, "sqeuclidean")
        return xlogy(squares, squares) / 2

    complement = np.linalg.qr(np.column_stack([np.ones(len(knots)), knots]), mode="complete")[0][:, 3:]
    cholesky = np.linalg.cholesky(complement.T @ compute_kernel(knots) @ complement)
    return compute_kernel(points) @ np.linalg.solve(cholesky, complement.T).T


def list_cosine_orders(column_count: int, count: int) -> np.ndarray:
    """Return the orders (count, columns) of the cosine products of lowest frequency, without the constant."""
    side = int(2 * count ** (1 / column_count)) + 1
    orders = np.indices((side,) * column_count).reshape(column_count, -1).T
    return orders[np.argsort(np.square(orders).sum(axis=1), kind="stable")[1 : count + 1]]


def build_cosine_basis(points: np.ndarray, orders: np.ndarray, margin: float) -> np.ndarray:
    """Return the Laplacian's orthonormal eigenfunctions on the box from -`margin` to 1 + `margin`.

    The boundary conditions are Neumann's, under which a process's variance does not vanish at the boundary.
    A point outside the box takes the value at the nearest point of the box.
    """
    width, basis = 1 + 2 * margin, np.ones((len(points), len(orders)))
    for column, order in zip(points.T, orders.T, strict=True):
        levels, angles = np.arange(order.max() + 1), np.pi * np.clip((column + margin) / width, 0, 1)
        basis *= (np.cos(np.outer(angles, levels)) * np.sqrt((1 + (levels > 0)) / width))[:, order]
    return basis
