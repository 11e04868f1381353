"""What censoring, truncation and a Cox baseline take from the training rows, and their checks."""

from contextlib import nullcontext, suppress

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.lazy_imports import pt
from bayesreg.likelihoods import Cox, Likelihood
from bayesreg.likelihoods.bounds import TRUNCATED_LOWER
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.likelihoods.tails import compute_log_tails, has_stable_tails
from bayesreg.likelihoods.zero_mixture import ZeroMixture

_PENALTY = 0.1  # the precision of a Normal prior on the mean / sd and the log(sd) of a standardised target


def bind_likelihood(likelihood: Likelihood, design: Design, strict: bool = True) -> Likelihood:
    """Return the likelihood of the rows as they were observed, with a Cox baseline learned from them.

    Unless `strict`, too few events leave the baseline unset. A fold or a simulation may have that few.
    """
    latent = likelihood.latent if isinstance(likelihood, Incomplete) else likelihood
    observed = Incomplete.wrap_likelihood(latent)
    if isinstance(latent, Cox):
        y = np.empty(0) if design.y is None else design.y
        weights = np.ones(len(y)) if design.weights is None or not len(y) else design.weights
        is_event = observed.find_sides(y, design.columns) < 1
        times = observed.choose_inner_values(y, design.columns)
        with nullcontext() if strict else suppress(InputError):
            latent = latent.learn_baseline(times, weights * is_event)
    return Incomplete.wrap_likelihood(latent) if design.encoder.plan.bounds else latent


def impute_censored(target: np.ndarray, likelihood: Incomplete, design: Design) -> np.ndarray:
    """Return `target`, the response on the link's scale, with the mean and sd that it has before censoring.

    A Normal distribution is fitted to the censored target. Each censored row gets its expected value, and the
    result is scaled to the fitted sd. Otherwise default priors would be centred on the bounds, and be as
    narrow as the observed values.
    """
    from scipy.optimize import minimize
    from scipy.special import erfcx, log_ndtr

    assert design.y is not None
    is_decreasing = isinstance(likelihood.latent, Cox) or likelihood.link_name == "inverse"
    sides = likelihood.find_sides(design.y, design.columns) * (-1 if is_decreasing else 1)
    weights = np.ones(len(target)) if design.weights is None else design.weights
    if not sides.any() or not np.ptp(target[weights > 0]):
        return target
    centre = np.average(target, weights=weights)
    spread = np.sqrt(np.average((target - centre) ** 2, weights=weights))
    values, is_exact, total = (target - centre) / spread, sides == 0, weights.sum()

    def compute_expected_scores(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's z score and its expected latent one, at `point` = (mean / sd, log(sd))."""
        z = values * np.exp(-point[1]) - point[0]
        return z, np.where(is_exact, z, sides * np.sqrt(2 / np.pi) / erfcx(sides * z / np.sqrt(2)))

    def compute_cost(point: np.ndarray) -> tuple[float, np.ndarray]:
        z, expected = compute_expected_scores(point)
        cost = weights @ np.where(is_exact, z**2 / 2 + point[1], -log_ndtr(-sides * z))
        gradient = np.array([-weights @ expected, weights @ (is_exact - expected * (z + point[0]))])
        # The penalty gives a finite fit where the rows only bound the mean or the sd.
        return (cost + _PENALTY * point @ point / 2) / total, (gradient + _PENALTY * point) / total

    point = minimize(compute_cost, np.zeros(2), jac=True, method="BFGS", options={"gtol": 1e-8}).x
    scores = compute_expected_scores(point)[1]
    scores -= np.average(scores, weights=weights)
    scores /= np.sqrt(np.average(scores**2, weights=weights))
    return centre + spread * np.exp(point[1]) * (point[0] + scores)


def check_censoring(likelihood: Likelihood, design: Design) -> None:
    """Refuse rows that bound the response on one side only, and a user's distribution that has no CDF."""
    if not isinstance(likelihood, Incomplete) or design.y is None:
        return
    if not has_stable_tails(likelihood.latent):
        values = {field: likelihood.suggest_value(field, 1.0) for field in likelihood.list_settings()}
        arguments = likelihood.build_arguments(values, dict.fromkeys(likelihood.column_supports, 1.0))
        compute_log_tails(likelihood.latent, pt.dscalar(), pt.dscalar(), arguments, True)
    counted = np.ones(len(design), dtype=bool) if design.weights is None else design.weights > 0
    sides = np.unique(likelihood.find_sides(design.y, design.columns)[counted])
    if len(sides) == 1 and sides[0]:
        raise InputError(
            f"All {counted.sum():,} rows are {'right' if sides[0] > 0 else 'left'}-censored, so the data "
            f"bound {design.encoder.response.label!r} on one side only, and any estimate would come from the "
            "prior. Check `censored`: an event is coded 1, and a value at a bound is censored."
        )
    lower = design.columns.get(TRUNCATED_LOWER)
    if isinstance(latent := likelihood.latent, ZeroMixture) and lower is not None and np.all(lower > 0):
        raise InputError(
            f"`truncated` excludes 0 in every row, so the data do not determine the `zero_prob` of "
            f"{latent.kind}. Use likelihood={latent.base_class.kind!r} with the same `truncated`."
        )
    is_censored, start, end = likelihood.find_intervals(design.y, design.columns)
    if start is not None and end is not None and (is_empty := is_censored & (start >= end)).any():
        raise InputError(
            f"In {design.describe_row(int(is_empty.argmax()))}, the response is censored at its bound of "
            "truncation, which has probability 0. Use either `censored` or `truncated` for that bound."
        )
