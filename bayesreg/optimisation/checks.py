"""Checks that a posterior's density is bounded, and that its mode is within the search's limits."""

import math

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.linalg import compute_r_factor
from bayesreg.priors import Monotonic, PositiveCoefficient, PositivePrior
from bayesreg.resolve import BlockPrior, Resolved
from bayesreg.resolve.moments import DesignMoments, get_design_moments, solve_least_squares
from bayesreg.sites import MEAN

MAX_EFFECTS, MAX_LABELLINGS = 1000, 256


def check_model(resolved: Resolved, design: Design) -> None:
    """Raise an `InputError` if the posterior has no mode, or has too many effects or labellings."""
    for term, group in zip(design.encoder.groups, resolved.groups, strict=True):
        if any(_is_unbounded_at_zero(sd, 1, len(term.levels)) for sd in group.sds):
            raise make_unbounded_error(
                f"the effects of {term.factor!r} and their sd shrink to zero", "Use `fit`."
            )
        if group.lkj_shape:
            raise InputError(
                f"The effects of {term.factor!r} are correlated, and the density can then grow without bound "
                "as a correlation nears 1 or -1, which leaves no mode. Write `||` for `|`, or use `fit`."
            )
    for block in resolved.blocks:
        _check_block(block)
    _check_likelihood(resolved, design)
    if (count := sum(len(term.levels) * len(term.columns) for term in design.encoder.groups)) > MAX_EFFECTS:
        raise InputError(
            f"`map_estimate` takes up to {MAX_EFFECTS:,} group effects, not {count:,}. Use `fit`."
        )
    if (
        math.prod(len(block.list_components()) ** len(block.columns) for block in resolved.blocks)
        > MAX_LABELLINGS
    ):
        raise InputError(
            f"The mixture prior has more than {MAX_LABELLINGS} labellings, each of which may be a mode. "
            "`modes()` on a fit gives the likeliest labellings."
        )


def make_unbounded_error(limit: str, remedy: str) -> InputError:
    return InputError(f"The posterior has no mode: its density keeps rising as {limit}. {remedy}")


def _check_block(block: BlockPrior) -> None:
    size = len(block.columns)
    if isinstance(block.prior, Monotonic):
        raise InputError(
            f"`map_estimate` does not take the monotonic effect {block.label}: the density of its steps is "
            "unbounded as their total shrinks to zero. Use `fit`."
        )
    if isinstance(block.prior, PositiveCoefficient) and block.prior.prior.get_tail_powers()[0] < 0:
        raise make_unbounded_error(f"{block.label} nears its prior's bound", "Use a shape of 1 or more.")
    if block.prior.has_local_scales():
        limit = f"a coefficient and its own scale under the {block.prior.kind} prior shrink to zero"
        raise make_unbounded_error(limit, f"Change the prior on {block.label}, or use `fit`.")
    for part in block.list_components().values():
        if (normal := part.approximate_gaussian(size)) and _is_unbounded_at_zero(
            normal.scale_prior, normal.power, size
        ):
            limit = f"the learned scale of the prior on {block.label} shrinks to zero"
            raise make_unbounded_error(limit, "Fix the scale at a number, or use `fit`.")
    if (concentration := block.get_concentration()) is not None and concentration.min() < 1:
        raise make_unbounded_error(
            "a mixture's weight shrinks to zero", "Use a `concentration` of 1 or more."
        )


def _check_likelihood(resolved: Resolved, design: Design) -> None:
    likelihood, moments = resolved.likelihood, get_design_moments(design, resolved.likelihood)
    for field, prior in likelihood.list_settings().items():
        if isinstance(prior, PositivePrior) and prior.shift and _is_unbounded_at_zero(prior, 1, 0):
            raise make_unbounded_error(f"`{field}` nears its prior's `shift`", "Use a shape of 1 or more.")
    normals = (block.prior.approximate_gaussian(len(block.columns)) for block in resolved.mean.blocks)
    if likelihood.scale_field and not any(normal and normal.times_noise for normal in normals):
        field, power = likelihood.scale_field, likelihood.scale_power
        diverges = _is_unbounded_at_zero(getattr(likelihood, field), power, moments.n_rows)
        if diverges and _has_exact_fit(design, moments):
            raise make_unbounded_error(
                "the coefficients fit every row exactly and the noise shrinks to zero",
                f"Fix `{field}` at a number, or give it a prior such as log_normal.",
            )


def _has_exact_fit(design: Design, moments: DesignMoments) -> bool:
    """Return whether least squares on the mean's columns and group effects leaves no residual."""
    fit, terms, groups = moments.least_squares, design.encoder.mean.groups, design.predictors[MEAN].groups
    if (is_exact := fit.exact or fit.rank >= moments.n_rows) or not groups:
        return is_exact
    target, blocks = moments.compute_target(), list[np.ndarray]()
    retained = np.arange(len(design)) if design.weights is None else np.flatnonzero(design.weights)
    stride = 1 + len(retained) // (2 * MAX_EFFECTS)
    for rows in (retained[start::stride] for start in range(stride)):  # the first subset usually decides
        effects = (
            np.eye(len(term.levels))[group.index[rows]] * column[rows, None]
            for term, group in zip(terms, groups, strict=True)
            for column in group.columns
        )
        blocks = [compute_r_factor(np.vstack([*blocks, np.c_[design.X[rows], *effects, target[rows]]]))]
        if not solve_least_squares(blocks[0][:, :-1], blocks[0][:, -1]).exact:
            return False
    return True


def _is_unbounded_at_zero(prior: object, power: float, count: float) -> bool:
    """Return whether scale**-count times the prior's density is unbounded, where scale = field**power."""
    if not isinstance(prior, PositivePrior):
        return False
    near_zero, near_infinity = prior.get_tail_powers()
    return near_infinity < -count * power if power < 0 else near_zero < (0 if prior.shift else count * power)
