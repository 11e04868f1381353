"""Refusals of a posterior in which the noise's scale diverges to zero or to infinity."""

from collections.abc import Iterator

import numpy as np

from bayesreg.design.arrays import GroupRows
from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.linalg import compute_r_factor, sum_by_group
from bayesreg.priors import PositivePrior
from bayesreg.resolve.moments import ROUNDING, DesignMoments, solve_least_squares
from bayesreg.resolve.resolved import Resolved
from bayesreg.sites import MEAN


class NoNoiseError(InputError):
    """Rows can be fitted exactly, and the prior lets the noise's scale vanish."""


def check_noise_is_bounded(resolved: Resolved, design: Design, moments: DesignMoments, n_flat: int) -> None:
    """Refuse data that leave the noise's scale free to vanish or grow faster than its prior falls off."""
    likelihood = resolved.likelihood
    field, power = likelihood.scale_field, likelihood.scale_power
    if not field:
        _check_precision_is_bounded(resolved, design, moments)
        return
    prior = getattr(likelihood, field)
    if isinstance(prior, float):
        return
    if field in resolved.predictors:
        _check_groups_have_noise(resolved, design, moments, field)
    # In the logarithm of the scale, the prior falls off at these rates toward small and large noise.
    toward_small, toward_large = 0.0, np.inf
    if isinstance(prior, PositivePrior):
        near_zero, at_infinity = prior.get_tail_powers()
        rates = (np.inf if prior.shift else near_zero + 1, at_infinity - 1)
        toward_small, toward_large = np.array(rates if power > 0 else rates[::-1]) / abs(power)
    if moments.n_rows - n_flat + toward_large <= 0:
        raise InputError(
            f"{moments.n_rows:g} rows are too few for flat priors on {n_flat} coefficients and on {field}: "
            "there is no posterior. Give a proper prior."
        )
    if np.isinf(toward_small):
        return
    for rate, cause in _iterate_exact_fits(resolved, design, moments):
        if rate > 0 and rate >= toward_small:
            raise NoNoiseError(
                f"{cause}, so the noise would shrink to zero and there is no posterior. Fix `{field}` at a "
                f"number, or give it a prior that rules out zero noise, such as "
                f"{'inverse_gamma' if power > 0 else 'gamma'}."
            )


def _check_groups_have_noise(resolved: Resolved, design: Design, moments: DesignMoments, field: str) -> None:
    """Refuse a learned sd of group-specific noise scales where the mean fits a group's rows exactly.

    If d more of its rows are tied than their design's rank, the marginal likelihood grows as
    exp(d**2 * sd**2 / 2), which is faster than the default prior on the sd falls.
    """
    weights = np.ones(len(design)) if design.weights is None else design.weights
    target, priors = moments.compute_target(), resolved.predictors[field].groups
    terms = zip(design.encoder.predictors[field].groups, design.predictors[field].groups, priors, strict=True)
    for term, rows, prior in terms:
        if not (term.varying.has_intercept and isinstance(prior.sds[0], PositivePrior)):
            continue
        counted = np.flatnonzero(weights)
        ends = np.cumsum(np.bincount(rows.index[counted]))
        for indices in np.split(counted[np.argsort(rows.index[counted])], ends[:-1]):
            if len(set(target[indices])) != 1:
                continue
            fit = solve_least_squares(design.X[indices], target[indices])
            if fit.exact and weights[indices].sum() > fit.rank:
                raise NoNoiseError(
                    f"{design.encoder.response.label!r} is constant in the group "
                    f"{term.levels[rows.index[indices[0]]]!r} of {term.factor!r}, so its `{field}` "
                    "would shrink to zero and there is no posterior. Leave out such groups, or fix the sd "
                    f"at a number, as in group_priors={{{term.label!r}: 0.5}}."
                )


def _check_precision_is_bounded(resolved: Resolved, design: Design, moments: DesignMoments) -> None:
    """Under a default prior, an exact fit drives a shape or precision beyond what floating point can hold."""
    for field, setting in resolved.likelihood.list_settings().items():
        flat = isinstance(setting, PositivePrior) and not setting.proper
        weak = flat or isinstance(setting, str) or resolved.get_parameter_source(field) == "default"
        is_positive = resolved.likelihood.get_link_name(field) == "log"
        if weak and is_positive and not resolved.likelihood.support.whole:
            for rate, cause in _iterate_exact_fits(resolved, design, moments):
                if rate >= 1:
                    raise InputError(
                        f"{cause}, so `{field}` would grow without limit. Fix it at a number, or give it a "
                        "prior with a light tail, such as gamma."
                    )


def _iterate_exact_fits(
    resolved: Resolved, design: Design, moments: DesignMoments
) -> Iterator[tuple[float, str]]:
    """Yield each exact fit of rows: the power of 1 / scale by which the likelihood grows, and its cause."""
    label, n_rows = design.encoder.response.label, moments.n_rows
    # Coefficients whose priors shrink with the noise are held at their centres.
    free, held = np.ones(resolved.mean.size, dtype=bool), np.zeros(resolved.mean.size)
    for block in resolved.mean.blocks:
        normal = block.prior.approximate_gaussian(len(block.columns))
        if normal and normal.times_noise:
            free[list(block.columns)], held[list(block.columns)] = False, normal.mean
    rows, target = moments.r_factor[:, 1:-1], moments.r_factor[:, -1]
    size = float(np.linalg.norm(target))
    residuals = target - rows @ held
    fit = moments.least_squares if free.all() else solve_least_squares(rows * free, residuals, size)
    if fit.exact:
        cause = f"The formula fits {label!r} exactly (it is constant, or an exact function of the predictors)"
        yield n_rows - fit.rank, cause
    for term, group in zip(design.encoder.mean.groups, design.predictors[MEAN].groups, strict=True):
        columns = np.vstack([design.X.T[free], moments.compute_target() - design.X @ held])
        within, rank = _regress_within_groups(columns, group, len(term.levels), design.weights)
        fit = solve_least_squares(within[:, :-1], within[:, -1], size)
        if fit.exact:
            yield n_rows - rank - fit.rank, f"{label!r} has no residual within the groups of {term.factor!r}"
    tail_index = resolved.likelihood.get_tail_index()
    if np.isfinite(tail_index) and design.encoder.mean.has_intercept and free[0] and not held.any():
        tied = np.bincount(np.unique(moments.compute_target(), return_inverse=True)[1], design.weights).max()
        cause = (
            f"{tied:g} of {n_rows:g} rows have the same {label!r}, and {resolved.likelihood.kind} would take "
            "all the others for outliers"
        )
        yield tied - 1 - tail_index * (n_rows - tied), cause


def _regress_within_groups(
    columns: np.ndarray, group: GroupRows, n_levels: int, weights: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """Return the R factor of the residuals of `columns` (columns, rows) on a group term, and its rank."""
    residuals = np.vstack([group.matrix.T, columns]) * (1.0 if weights is None else np.sqrt(weights))
    norms, rank = np.linalg.norm(residuals, axis=1), 0
    for total_squares in sum_by_group(residuals[: group.matrix.shape[1]] ** 2, group.index, n_levels):
        column, residuals = residuals[0], residuals[1:]
        squares = sum_by_group(column**2, group.index, n_levels)
        counts = squares > ROUNDING**2 * total_squares
        slopes = sum_by_group(residuals * column, group.index, n_levels) / np.where(counts, squares, np.inf)
        residuals -= slopes[:, group.index] * column
        rank += int(counts.sum())
    # Of a column that the term explains, only rounding error is left.
    residuals[np.linalg.norm(residuals, axis=1) <= ROUNDING / 100 * norms[-len(residuals) :]] = 0.0
    return compute_r_factor(residuals.T), rank
