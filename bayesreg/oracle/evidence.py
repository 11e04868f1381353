"""Type-II maximum likelihood for ridge regression, by the fixed-point updates of MacKay (1992).

With the eigenvalues e of X'X, the posterior mean m, and the Gamma hyperpriors left out, an update is

    gamma = sum(noise * e / (coef + noise * e)),  coef = gamma / |m|**2,  noise = (n - gamma) / |y - X m|**2,

where `coef` and `noise` are the two precisions and `gamma` is the effective number of slopes.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from bayesreg.errors import ConvergenceError
from bayesreg.oracle.rows import ReducedRows
from bayesreg.records import Number, Positive, Record
from bayesreg.settings import StrictInteger

NonNegative = Annotated[Number, Field(ge=0)]
_NEGLIGIBLE = 0.01  # as an effective number of slopes, or as a gain in log evidence


class EvidenceOptions(Record):
    """The Gamma hyperpriors on the two precisions, their initial values and the stopping rule."""

    noise_shape: NonNegative = 1e-6
    noise_rate: NonNegative = 1e-6
    coef_shape: NonNegative = 1e-6
    coef_rate: NonNegative = 1e-6
    noise_precision_start: Positive | None = None
    coef_precision_start: Positive | None = None
    tolerance: Positive = 1e-3
    max_iterations: Annotated[StrictInteger, Field(ge=2, le=1_000_000)] = 300


@dataclass(frozen=True)
class EvidenceMaximum:
    noise_precision: float
    coef_precision: float
    effective_slopes: float
    trace: tuple[float, ...]  # the objective at the start and after each update


def maximise_evidence(rows: ReducedRows, has_intercept: bool, options: EvidenceOptions) -> EvidenceMaximum:
    """Maximise from scikit-learn's initial values, and again in the data's units if the first run stalls."""
    # Dropping the intercept's row of the R factor centres the other columns and the response.
    matrix, response = rows.matrix[has_intercept:, has_intercept:], rows.response[has_intercept:]
    run = partial(_run_updates, np.linalg.svd(matrix, full_matrices=False), response, rows.n_rows, options)
    best = run(options.coef_precision_start or 1.0)
    # At a precision of 1, slopes far above 1 are shrunk to zero, where the evidence has a plateau.
    stalled = best.effective_slopes < _NEGLIGIBLE and matrix.any() and response.any()
    if stalled and options.coef_precision_start is None:
        with suppress(ConvergenceError):
            restarted = run(np.sum(matrix**2) / np.sum(response**2))
            if restarted.trace[-1] > best.trace[-1] + _NEGLIGIBLE:
                return restarted
    return best


def _run_updates(
    svd: Any, response: np.ndarray, n_rows: float, options: EvidenceOptions, coef: float
) -> EvidenceMaximum:
    """Iterate from the slopes' precision `coef` until the slopes change by less than the tolerance."""
    left, singular, right = svd
    projection, eigenvalues = response @ left, singular**2
    min_rss = np.sum((response - left @ projection) ** 2)
    noise = options.noise_precision_start or 1 / (response @ response / n_rows + np.finfo(float).eps)
    trace, last_slopes = [], [np.inf, np.inf]
    with np.errstate(all="ignore"):
        for _ in range(options.max_iterations + 1):
            precisions = coef + noise * eigenvalues
            rotated = noise * singular * projection / precisions
            squares, residual = rotated @ rotated, min_rss + np.sum((projection * coef / precisions) ** 2)
            fit = n_rows * np.log(noise / (2 * np.pi)) - noise * residual - coef * squares
            hyperpriors = options.noise_shape * np.log(noise) - options.noise_rate * noise
            hyperpriors += options.coef_shape * np.log(coef) - options.coef_rate * coef
            trace.append(float((fit - np.log(precisions / coef).sum()) / 2 + hyperpriors))
            if not np.isfinite(trace[-1]):
                raise ConvergenceError("A precision diverges. Set `noise_rate` and `coef_rate` above 0.")
            gamma = np.sum(noise * eigenvalues / precisions)
            if len(trace) > 2 and np.abs(last_slopes[1] - last_slopes[0]).sum() < options.tolerance:
                return EvidenceMaximum(float(noise), float(coef), float(gamma), tuple(trace))
            last_slopes = [last_slopes[1], rotated @ right]
            coef = (gamma + 2 * options.coef_shape) / (squares + 2 * options.coef_rate)
            noise = (n_rows - gamma + 2 * options.noise_shape) / (residual + 2 * options.noise_rate)
    raise ConvergenceError(
        f"The evidence had not converged after {options.max_iterations} iterations. Raise `max_iterations` "
        "or `tolerance`, or integrate over both scales with `exact(..., prior='ridge')`."
    )
