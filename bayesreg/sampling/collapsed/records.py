"""The arrays that compiled code reads. Their types are the same for every model, so it is compiled once.

A *scale* is any unconstrained free variable that is neither a coefficient nor a group effect. A block's
vector holds its tiers' effects and then its root: the crossed terms' effects and the coefficients. A term's
effects are (varying columns, levels), so that the algebra of its levels is elementwise.
"""

from typing import NamedTuple

import numpy as np

# One group term, as one block sees it.
TERM = np.dtype(
    [
        ("number", np.int64),  # among all group terms: its row of `Layout.indices`
        ("width", np.int64),  # the number of varying columns
        ("level_count", np.int64),
        ("columns", np.int64),  # its first row of `Layout.varying`
        ("effects", np.int64),  # its start in `State.effects`
        ("cholesky", np.int64),  # the start of its covariance's Cholesky factor in `State.reported`
        ("start", np.int64),  # in the block's vector
        ("front", np.int64),  # the start of a tier's front among the block's fronts
        ("front_width", np.int64),  # its own columns, each later tier's, the root's and the right-hand side
        ("parents", np.int64),  # the start, in `Layout.parents`, of its levels' levels in each later tier
    ]
)
BLOCK = np.dtype(
    [
        ("number", np.int64),
        ("predictor", np.int64),
        # In `Layout.terms`: the starts of its tiers, its crossed terms and the other terms, and the end.
        *((name, np.int64) for name in ("tiers", "crossed", "others", "end")),
        ("coefficients", np.int64),  # the start of its predictor's coefficients among all
        ("coefficient_count", np.int64),
        ("root_start", np.int64),  # in its vector
        ("root_size", np.int64),
        ("fronts", np.int64),  # the start of its fronts in `Surrogate.fronts`
        ("root_front", np.int64),  # the start of the root's front among them
        ("couplings", np.int64),  # its first row of `Surrogate.couplings`
        ("scale_count", np.int64),
    ]
)


class Layout(NamedTuple):
    """What is fixed for a fit."""

    blocks: np.ndarray  # of `BLOCK`
    terms: np.ndarray  # of `TERM`
    indices: np.ndarray  # (group terms, rows): each row's level
    varying: np.ndarray  # (varying columns of all terms, rows)
    parents: np.ndarray
    scales: np.ndarray  # (blocks, scales): the indices in `State.position` of those that each block moves
    prior: np.ndarray  # the `target` of the graph's density of the coefficients and scales
    likelihood: np.ndarray  # that of its log likelihood; empty if the surrogate is exact
    noise_scale: int  # its index in `State.reported`
    row_count: float  # before any reduction
    max_amplification: float  # of rounding errors, above which scales are given no density


def omit_likelihood(layout: Layout, row_count: float) -> Layout:
    """Return the layout under which the surrogate stands for the likelihood of `row_count` Gaussian rows."""
    return layout._replace(likelihood=layout.likelihood[:0], row_count=row_count)


class Couplings(NamedTuple):
    """For each block, the rows of A'W r = constants - matrix @ effects.

    Here r = responses - offsets - the terms outside the block. The columns of A are the block's, then
    responses - offsets, and then those of the terms outside it.
    """

    constants: np.ndarray
    # The matrix, in compressed sparse row format.
    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class Surrogate(NamedTuple):
    """A Gaussian approximation of the coefficients' priors and of the likelihood, at a noise scale of 1.

    The log likelihood is about -sum(weights * (responses - linear predictor)**2) / 2. The coefficients are
    origin + u @ basis, where u is well conditioned. Its log prior is about score @ u - u' precision u / 2,
    divided by the square of any learned scale.
    """

    weights: np.ndarray  # (predictors, rows)
    responses: np.ndarray  # (predictors, rows)
    offsets: np.ndarray  # (predictors, rows): the linear predictor where u and all effects are 0
    columns: np.ndarray  # (coefficients, rows): those of u
    origin: np.ndarray  # (coefficients,)
    basis: np.ndarray  # (coefficients, coefficients)
    precision: np.ndarray  # (coefficients, coefficients)
    score: np.ndarray  # (coefficients,)
    prior_scales: np.ndarray  # (coefficients,): the index of each one's learned scale in `State.reported`
    fronts: np.ndarray  # the nonzero parts of Z'WZ: (width, front_width, levels) for a tier, then the root's
    couplings: Couplings
    # (blocks, 2, position + 1). With r = exp(position - tilt_origin), tilts @ [log((1 + r**2) / 2), 1] has
    # the logarithms of two factors: on the weights, and on the responses less the terms outside the block.
    tilts: np.ndarray
    tilt_origin: np.ndarray


class State(NamedTuple):
    """One chain's values, and its work arrays. Those from `rest` on describe the block that is moving."""

    coefficients: np.ndarray  # u
    effects: np.ndarray
    position: np.ndarray  # of the prior: the coefficients, and then the scales
    gradient: np.ndarray
    reported: np.ndarray
    rows: np.ndarray  # the position of the likelihood: the linear predictors, and then its own scales
    row_gradient: np.ndarray
    rest: np.ndarray  # (rows,): the linear predictor less the block's terms
    right_side: np.ndarray  # Z'W r, where r = responses - rest; then r'W r; then work space
    factors: (
        np.ndarray
    )  # (2,): on the surrogate's weights and responses, from the noise's scale and the tilts
    fronts: np.ndarray  # as `factorise_block` leaves them
    cholesky: np.ndarray  # (root, root): the lower Cholesky factor of the root's marginal precision
    root_mean: np.ndarray  # whitened
    root: np.ndarray  # its values
    z: np.ndarray  # the whitened block
    force: np.ndarray
    scratch: np.ndarray


class Reference(NamedTuple):
    """An approximation of the posterior of each block's scales x, in Box-Cox form.

    (exp(powers * (x - origins)) - 1) / powers = centres + roots @ t, for independent Student-t entries t.
    """

    origins: np.ndarray  # (blocks, scales)
    powers: np.ndarray
    centres: np.ndarray
    roots: np.ndarray  # (blocks, scales, scales)
    inverses: np.ndarray  # of the roots
