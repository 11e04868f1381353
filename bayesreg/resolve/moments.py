"""The data's moments, from which default priors take their locations and scales.

All come from one R factor of the weighted rows, so weights act as repeated rows and a table
read in blocks gets the same priors as one in memory. Nothing is computed until a default needs it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from bayesreg.design.encoder import Design
from bayesreg.errors import InputError
from bayesreg.likelihoods import Likelihood
from bayesreg.likelihoods.incomplete import Incomplete
from bayesreg.linalg import compute_r_factor
from bayesreg.resolve.censoring import bind_likelihood, impute_censored

ROUNDING = 1e-12  # a relative size below which an sd is taken for rounding error
_MIN_RESIDUAL_DEGREES = 3


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """The weighted moments of a matrix's columns. `r_factor` is the R factor of [1, matrix]."""

    r_factor: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        return self.r_factor[0, 1:] / self.r_factor[0, 0]

    @cached_property
    def rms(self) -> np.ndarray:
        """The root mean square; 1 for a column of zeros, which has no units to follow."""
        rms = _compute_norms(self.r_factor[:, 1:]) / abs(self.r_factor[0, 0])
        return np.where(rms > 0, rms, 1.0)

    @cached_property
    def sd(self) -> np.ndarray:
        """The sd; the root mean square for a constant column."""
        sd = _compute_norms(self.r_factor[1:, 1:]) / abs(self.r_factor[0, 0])
        return np.where(sd > ROUNDING * self.rms, sd, self.rms)

    @cached_property
    def constant_residual(self) -> float:
        """The root mean square residual of a column of ones: 0 if the columns span it, and at most 1."""
        return self.constant_fit.residual_norm / abs(self.r_factor[0, 0])

    @cached_property
    def constant_fit(self) -> LeastSquares:
        """The regression of a column of ones on the columns."""
        return solve_least_squares(self.r_factor[:, 1:], self.r_factor[:, 0])


@dataclass(frozen=True)
class LeastSquares:
    coefficients: np.ndarray
    rank: int
    residual_norm: float
    exact: bool


def solve_least_squares(rows: np.ndarray, target: np.ndarray, size: float = 0.0) -> LeastSquares:
    """Return the fit of `target` on `rows`. `size` is the norm of what was subtracted from `target`."""
    from scipy.linalg import lstsq  # slow to import, and a dry run does not need it

    norms = _compute_norms(rows)
    norms[norms == 0] = 1.0
    scaled, _, rank, _ = lstsq(rows / norms, target, cond=ROUNDING, lapack_driver="gelsy")
    coefficients = scaled / norms
    residual = float(np.linalg.norm(target - rows @ coefficients))
    rounding = ROUNDING / 100 * (size + np.linalg.norm(np.abs(rows) @ np.abs(coefficients)))
    return LeastSquares(coefficients, rank, residual, exact=residual <= rounding)


def remove_atoms(design: Design, likelihood: Likelihood) -> Design | None:
    """Return `design` with weight 0 where the response is an atom, which does not locate the mean.

    Return None if no weight is left.
    """
    if design.y is None or not likelihood.support.atoms:
        return design
    weights = ~np.isin(design.y, likelihood.support.atoms) * (
        1.0 if design.weights is None else design.weights
    )
    return replace(design, weights=weights) if weights.any() else None


class DesignMoments:
    """A design's columns, and its response on the link's scale, less any offset."""

    def __init__(self, design: Design, likelihood: Likelihood) -> None:
        design = remove_atoms(design, likelihood) or design
        self._rows = replace(design)  # a shallow copy: the design itself must not be kept alive in `_cache`
        self._likelihood = bind_likelihood(likelihood, design, strict=False)
        self.centred = design.encoder.mean.has_intercept
        weight = len(design) if design.weights is None else design.weights.sum()
        self.n_rows = float(design.streamed.total_weight if design.streamed else weight)

    @cached_property
    def r_factor(self) -> np.ndarray:
        """The R factor of [1, X, response]."""
        rows = self._rows
        if rows.streamed:
            return rows.streamed.r_factor
        return compute_r_factor(np.ones(len(rows)), rows.X, self.compute_target(), weights=rows.weights)

    def compute_target(self) -> np.ndarray:
        """Return each row's response on the link's scale, less any offset."""
        rows = self._rows
        if rows.y is None:
            return np.zeros(len(rows))
        mu = self._likelihood.initialize_mu(rows.y, rows.columns)
        response = self._likelihood.link_function.forward(mu)
        target = response if rows.offset is None else response - rows.offset
        likelihood = self._likelihood
        return impute_censored(target, likelihood, rows) if isinstance(likelihood, Incomplete) else target

    @cached_property
    def columns(self) -> ColumnMoments:
        return ColumnMoments(self.r_factor[:, :-1])

    @cached_property
    def _response_moments(self) -> ColumnMoments:
        if self._rows.y is None:
            raise InputError(
                "Default priors take their scale from the response: add it, or give every scale."
            )
        return ColumnMoments(self.r_factor[:, [0, -1]])

    @cached_property
    def centre(self) -> float:
        """The linear predictor of the average row."""
        if not self._likelihood.counts_events:
            return float(self._response_moments.mean[0])
        rows, link = self._rows, self._likelihood.link_function
        y, offset, trials = rows.y, rows.offset, self._likelihood.count_trials(rows.columns)
        if y is None:
            return 0.0
        # Events are pooled before the link is taken: a rare one is absent from nearly every row.
        weights = np.ones(len(y)) if rows.weights is None else rows.weights
        if self._likelihood.link_name == "log":
            shift = 0.0 if offset is None else np.average(offset, weights=weights)
            exposure = weights.sum() if offset is None else weights @ np.exp(offset - shift)
            return float(np.log((weights @ y + 0.5) / exposure) - shift)
        trial_weights = weights if trials is None else weights * trials
        rate = (weights @ y + 0.5) / (trial_weights.sum() + 1)
        level = float(link.forward(rate))
        if offset is None or not trial_weights.any():
            return level
        from scipy.optimize import brentq

        def compute_excess(centre: float) -> float:
            with np.errstate(over="ignore"):
                return np.average(link.inverse(centre + offset), weights=trial_weights) - rate

        return brentq(compute_excess, level - offset.max() - 1, level - offset.min() + 1)

    @cached_property
    def response_scale(self) -> float:
        """The response's sd on the link's scale, plus the part of its mean that the columns cannot fit."""
        large = self._likelihood.link_function.large_effect
        sd = self._response_moments.sd[0] if large is None else max(large, self._compute_link_scale_sd())
        return float(sd if self.centred else np.hypot(sd, self.centre * self.columns.constant_residual))

    def _compute_link_scale_sd(self) -> float:
        likelihood, link, r_factor = self._likelihood, self._likelihood.link_function, self.r_factor
        y, offset, columns = self._rows.y, self._rows.offset, self._rows.columns
        if y is None:
            return 0.0
        if offset is not None and likelihood.support.whole:
            # A count of zero where few were expected is no outlier, however small the exposure.
            trials = likelihood.count_trials(columns)
            expected = link.inverse(self.centre + offset) * (1.0 if trials is None else trials)
            observed, fitted = (link.forward(likelihood.initialize_mu(x, columns)) for x in (y, expected))
            r_factor = compute_r_factor(np.ones(len(y)), observed - fitted, weights=self._rows.weights)
        return float(np.linalg.norm(r_factor[1:, -1]) / np.sqrt(self.n_rows))

    @cached_property
    def least_squares(self) -> LeastSquares:
        return solve_least_squares(self.r_factor[:, 1:-1], self.r_factor[:, -1])

    @cached_property
    def residual_sd(self) -> float:
        """The least-squares residual sd, or the response's sd where too few rows are left for one."""
        fit = self.least_squares
        degrees = self.n_rows - fit.rank
        if fit.exact or degrees < _MIN_RESIDUAL_DEGREES:
            return float(self._response_moments.sd[0])
        return fit.residual_norm / np.sqrt(degrees)

    @cached_property
    def noise_sd(self) -> float:
        """One row's noise sd on the link's scale; for counts, that which carries the same information."""
        if not self._likelihood.counts_events:
            return self.residual_sd
        rows, likelihood = self._rows, self._likelihood
        typical = {field: likelihood.suggest_value(field, 1.0) for field in likelihood.list_settings()}
        linear_predictor = np.full(len(rows), self.centre) + (0.0 if rows.offset is None else rows.offset)
        information, _ = likelihood.compute_irls_terms(
            np.ones(len(rows)), linear_predictor, **likelihood.build_arguments(typical, rows.columns)
        )
        return float(np.average(information, weights=rows.weights) ** -0.5)


_cache: WeakKeyDictionary[Design, dict[tuple[type, str], DesignMoments]] = WeakKeyDictionary()


def get_design_moments(design: Design, likelihood: Likelihood) -> DesignMoments:
    """Return the design's moments. They are cached while it lives, so the sampler reuses their R factor."""
    known = _cache.setdefault(design, {})
    key = (type(getattr(likelihood, "latent", likelihood)), likelihood.link_name)
    return known.get(key) or known.setdefault(key, DesignMoments(design, likelihood))


def compute_column_moments(matrix: np.ndarray, weights: np.ndarray | None) -> ColumnMoments:
    return ColumnMoments(compute_r_factor(np.ones(len(matrix)), matrix, weights=weights))


def _compute_norms(columns: np.ndarray) -> np.ndarray:
    return np.linalg.norm(columns, axis=0)
