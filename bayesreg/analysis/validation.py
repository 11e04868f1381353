"""Leave-one-out and K-fold cross-validation."""

from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.analysis import psis
from bayesreg.analysis.held_out import (
    compute_removed_weights,
    list_conditionings,
    map_left_out,
    score_held_out,
    score_in_sample,
)
from bayesreg.analysis.posterior import (
    Posterior,
    check_integer,
    check_names,
    create_rng,
    get_all_rows,
    get_row_weights,
    resolve_seed,
)
from bayesreg.design.encoder import Design
from bayesreg.errors import ConvergenceError, InputError, SamplingError
from bayesreg.noise import Conditioning
from bayesreg.resolve.propriety import check_posterior_is_proper
from bayesreg.resolve.targets import build_targets

type Scores = dict[str, np.ndarray]


def run_loo(posterior: Posterior, max_refits: int) -> list[Scores]:
    """Return the rows' `held_out`, `in_sample`, `pareto_k` and `refitted`, for each of `list_conditionings`.

    The rows where importance sampling is unreliable are refitted, unless there are more than `max_refits`.
    """
    indices = np.arange(len(get_all_rows(posterior, "Leave-one-out")))
    compute_exact, results = cache(partial(_compute_refitted_densities, posterior)), []
    for conditioning in list_conditionings(posterior):
        held_out, k, in_sample = map_left_out(posterior, indices, attrgetter("scores"), conditioning)
        unreliable, refitted = k > psis.compute_k_threshold(posterior.n_draws), np.zeros(len(k), dtype=bool)
        for row in np.flatnonzero(unreliable).tolist() if unreliable.sum() <= max_refits else ():
            if exact := compute_exact(row):
                held_out[row], refitted[row] = exact[conditioning], True
        results.append({"held_out": held_out, "in_sample": in_sample, "pareto_k": k, "refitted": refitted})
    return results


def run_kfold(posterior: Posterior, k: int, by: Any, seed: int) -> tuple[list[Scores], list[str]]:
    """Return K-fold scores for each of `list_conditionings`, and the refits' convergence warnings.

    The scores are each row's `held_out` and `in_sample` log densities, its `fold` and its `unit`.
    """
    design = get_all_rows(posterior, "K-fold cross-validation")
    k, seed = check_integer("k", k, minimum=2), check_integer("seed", seed, minimum=0)
    units, conditionings = assign_units(design, by), list_conditionings(posterior, by is not None)
    folds = (create_rng(seed, "folds").permutation(units.max() + 1) % k)[units]
    held_out, problems = np.empty((len(conditionings), len(design))), []
    for fold in range(folds.max() + 1):
        known = folds != fold
        try:
            refit = _refit_rows(posterior, design.take_rows(known), "fold", fold)
        except InputError as error:
            raise InputError(f"Without fold {fold}: {error}") from error
        messages = [f"Without fold {fold}: {problem}" for problem in refit.diagnostics.problems]
        if not refit.diagnostics.trusted:
            raise ConvergenceError(" ".join(messages))
        weights, unseen = get_row_weights(design) * known, np.flatnonzero(~known)
        held_out[:, unseen] = [score_held_out(refit, design, weights, unseen, on) for on in conditionings]
        problems += messages
    return [
        {"held_out": scores, "in_sample": score_in_sample(posterior, on), "fold": folds, "unit": units}
        for on, scores in zip(conditionings, held_out, strict=True)
    ], problems


def assign_units(design: Design, by: Any) -> np.ndarray:
    """Return the index of each row's unit: the rows that share a value of `by`, or else the row itself.

    `by` is a column's name, or has one label for each row before or after dropping rows.
    """
    if isinstance(by, str):
        check_names("column for `by` (pass its values if the model does not use it)", [by], design.frame)
        by = design.frame[by]
    labels = np.arange(len(design)) if by is None else np.asarray(by)
    if labels.shape == (len(design) + design.n_dropped,) and design.n_dropped:
        labels = labels[design.positions]
    if labels.shape != (len(design),) or pd.isna(labels).any():
        raise InputError(f"`by` must be a column's name, or one label for each of the {len(design)} rows.")
    if (units := pd.factorize(labels)[0]).max() < 1:
        raise InputError("K-fold cross-validation needs two rows or more, and two values or more of `by`.")
    return units


def _compute_refitted_densities(posterior: Posterior, row: int) -> dict[Conditioning, float] | None:
    """Return a row's exact leave-one-out densities, or None if the other rows give no trusted posterior."""
    design, weights = posterior.design, get_row_weights(posterior.design).copy()
    weights[row] -= compute_removed_weights(posterior)[row]
    if not weights.any():
        return None
    others = (
        replace(design, weights=weights) if weights[row] else design.take_rows(np.arange(len(design)) != row)
    )
    try:
        refit = _refit_rows(posterior, others, "row", row)
    except SamplingError, InputError:
        return None
    if not refit.diagnostics.trusted:
        return None
    conditionings, indices = list_conditionings(posterior), np.array([row])
    return {on: score_held_out(refit, design, weights, indices, on)[0] for on in conditionings}


def _refit_rows(posterior: Posterior, rows: Design, *seed_keys: object) -> Posterior:
    """Return the posterior given only `rows`, under the same priors. `seed_keys` select the seed."""
    from bayesreg.sampling import sample_regression

    check_posterior_is_proper(posterior.resolved, build_targets(posterior.resolved.model, rows))
    seed = create_rng(resolve_seed(posterior, None), *seed_keys).integers(2**31)
    settings = posterior.settings.replace(seed=seed, progress=False)
    result = sample_regression(posterior.resolved, rows, settings)
    return Posterior(posterior.resolved, rows, result.draws, result.diagnostics, result.settings)
