"""Propriety checks: refusals of a posterior that does not exist."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.errors import InputError, join_names
from bayesreg.likelihoods import Cox, Ordinal
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.predictors import centre_columns
from bayesreg.priors import PositivePrior
from bayesreg.resolve.moments import ROUNDING, remove_atoms
from bayesreg.resolve.noise_propriety import check_noise_is_bounded
from bayesreg.resolve.resolved import PredictorPrior, Resolved
from bayesreg.resolve.targets import Target
from bayesreg.sites import MEAN

_SUBSAMPLE_ROWS = 500


def check_posterior_is_proper(resolved: Resolved, targets: Mapping[str, Target]) -> None:
    """Refuse an improper posterior, on which a sampler would diverge or stall."""
    design, flat = targets[MEAN].design, _list_flat_columns(resolved.mean)
    if remove_atoms(design, resolved.likelihood) is None:
        atoms = " or ".join(f"{atom:g}" for atom in resolved.likelihood.support.atoms)
        raise InputError(
            f"{design.encoder.response.label!r} is {atoms} in every row, so under {resolved.likelihood.kind} "
            "the data do not determine `mu`. To model only whether it is 0, use likelihood='bernoulli'."
        )
    for name, priors in resolved.predictors.items():
        _check_identified(targets[name], priors)
    if isinstance(resolved.model.likelihood, Cox) and targets[MEAN].columns.constant_residual > 1e-6:
        raise InputError("The cox likelihood needs an intercept, which is the level of its baseline hazard.")
    if design.encoder.response.categories:
        _check_categories_not_separated(resolved, design)
    elif flat:
        _check_not_separated(resolved, design, flat)
    check_noise_is_bounded(resolved, design, targets[MEAN].moments, len(flat))
    for field in resolved.likelihood.plateau_parameters:
        if isinstance(prior := getattr(resolved.likelihood, field), PositivePrior) and not prior.proper:
            raise InputError(
                f"Under {resolved.likelihood.kind}, all large values of `{field}` fit about equally well, so "
                f"under {prior.kind} there is no posterior. Give it a proper prior, or leave it out."
            )
    for term, group in zip(design.encoder.groups, resolved.groups, strict=True):
        if len(term.levels) < 3 and any(isinstance(sd, PositivePrior) and not sd.proper for sd in group.sds):
            raise InputError(f"A flat prior on the sd of {term.label!r} needs 3 groups or more.")


def _list_flat_columns(priors: PredictorPrior) -> list[int]:
    return [column for block in priors.blocks if not block.prior.proper for column in block.columns]


def _check_identified(target: Target, priors: PredictorPrior) -> None:
    """Refuse collinear columns under a flat prior."""
    if not (flat := _list_flat_columns(priors)):
        return
    names = target.terms.labels
    r_factor = target.columns.r_factor
    # A prior on the intercept at the columns' means leaves the slopes to the centred columns.
    rows = r_factor[int(bool(priors.centre)) :, 1:] / target.columns.rms / abs(r_factor[0, 0])
    _, sizes, directions = np.linalg.svd(np.vstack([rows[:, flat], np.zeros(len(flat))]))
    free_directions = directions[(sizes > ROUNDING).sum() :].T
    if free_directions.size:
        involved = np.abs(free_directions).max(axis=1) > 1e-6
        raise InputError(
            f"The data cannot tell apart the coefficients of {join_names(np.array(names)[flat][involved])}: "
            "the columns are collinear, constant, or more than the rows. Under a flat prior there is then no "
            "posterior. Remove a column, or give them a proper prior."
        )


def _check_not_separated(resolved: Resolved, design: Design, flat: list[int]) -> None:
    """Refuse flat coefficients that can grow without bound while making no row less likely."""
    likelihood = resolved.likelihood
    if design.y is None or not (likelihood.counts_events or isinstance(likelihood, Incomplete)):
        return

    counted = np.ones(len(design), dtype=bool) if design.weights is None else design.weights > 0
    trials = likelihood.count_trials(design.columns)
    upper_bound = likelihood.support.high if trials is None else trials
    counted &= upper_bound > 0
    side = ((design.y == upper_bound).astype(int) - (design.y == 0)) * likelihood.counts_events
    if isinstance(likelihood, Incomplete):  # a censored row also becomes certain in the limit
        censored = likelihood.find_sides(design.y, design.columns)
        side = np.where(likelihood.find_intervals(design.y, design.columns)[0], censored, side)
    side = side[counted]
    # The default intercept's prior bounds the linear predictor at the columns' means.
    columns = centre_columns(design.X[counted].T, resolved.mean.centre_point)[flat].T
    _check_no_separating_direction(columns, side, [design.encoder.mean.names[index] for index in flat])


def _check_categories_not_separated(resolved: Resolved, design: Design) -> None:
    """As `_check_not_separated`, with one constraint for each row and each alternative to its category."""
    flat = {name: _list_flat_columns(priors) for name, priors in resolved.predictors.items()}
    if design.y is None or not any(flat.values()):
        return
    rows = design if design.weights is None else design.take_rows(design.weights > 0)
    y, encoder = np.asarray(rows.y).astype(int), design.encoder
    count = len(encoder.response.categories)
    matrices = [
        centre_columns(rows.X.T, resolved.predictors[name].centre_point)[flat[name]].T for name in flat
    ]
    names = [encoder.predictors[name].labels[index] for name in flat for index in flat[name]]
    if isinstance(likelihood := resolved.likelihood, Ordinal):
        # Each threshold's derivative in the gaps that have rows on both sides, which may grow too.
        inner, anchor = np.arange(y.min() + 1, y.max()), likelihood.anchor or 0
        slopes = 1.0 * (np.arange(count - 1)[:, None] >= inner) - (anchor >= inner)
        below, above = y < count - 1, y > 0
        constraints = [
            np.hstack([-matrices[0][below], slopes[y[below]]]),
            np.hstack([matrices[0][above], -slopes[y[above] - 1]]),
            np.eye(len(names) + len(inner))[len(names) :],
        ]
    else:
        identity = np.eye(count)[:, 1:]
        signs = (identity[y] - identity[(y + shift) % count] for shift in range(1, count))
        constraints = [np.hstack([x * sign[:, [k]] for k, x in enumerate(matrices)]) for sign in signs]
    columns = np.vstack(constraints)
    _check_no_separating_direction(columns, np.ones(len(columns)), names)


def _check_no_separating_direction(columns: np.ndarray, side: np.ndarray, names: list[str]) -> None:
    """Refuse a direction d in which each row of `columns @ d` is 0 or has the sign of `side`.

    `names` has the coefficients of the first columns.
    """
    from scipy.optimize import linprog

    basis, to_basis = np.linalg.qr(columns)
    for step in (len(basis) // _SUBSAMPLE_ROWS + 1, 1):  # a few rows are usually enough to rule it out
        rows, sides = basis[::step] * np.sqrt(len(basis)), side[::step]
        edge, inner = rows[sides != 0] * sides[sides != 0, None], rows[sides == 0]
        best = linprog(-edge.sum(axis=0), -edge, np.zeros(len(edge)), inner, np.zeros(len(inner)), (-1, 1))
        if -best.fun < 1e-5 and np.linalg.matrix_rank(rows) == columns.shape[1]:
            return
    moves = np.abs(np.linalg.lstsq(to_basis, best.x)[0]) * np.linalg.norm(columns, axis=0)
    involved = list(compress(names, moves > 1e-6 * moves.max()))
    raise InputError(
        f"{join_names(involved)} can predict some rows perfectly (separation), so under a flat prior there "
        "is no posterior. The default prior fits such data."
    )
