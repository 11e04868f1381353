"""The default prior on coefficients, and the scales of priors whose numbers are left out.

The default is a prior on the linear predictor, not on each coefficient: its scale matrix is a multiple of
(X'X)^-1, as in Zellner's g-prior. So it does not depend on units, origins or the coding of factors, and
nearly collinear columns may have large coefficients. Least squares cannot move the predictor further than
the response varies, so under Gaussian noise a Normal never conflicts with the data. Other likelihoods can,
and get the multivariate Student-t.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.priors import CoefficientPrior, Elliptical, Normal, StudentT
from bayesreg.resolve.moments import ColumnMoments, compute_column_moments
from bayesreg.resolve.reference_weights import compute_reference_weights
from bayesreg.resolve.targets import Target
from bayesreg.resolve.whitening import (
    iterate_event_rows,
    iterate_whitened_rows,
    iterate_within_group_rows,
    whiten_columns,
    widen_basis,
)
from bayesreg.sites import MEAN

TAIL_DEGREES = 4.0
_WIDE, _WIDE_FOR_PROBABILITY = 2.5, 1.4  # a weak prior's scale, as a multiple of the response's scale
_ROUNDING = 1e-7  # a coefficient that moves the predictor by less than this share is taken for zero


@dataclass(frozen=True, eq=False)
class PredictorScales:
    """Default scales for the columns of one linear predictor.

    Where there is an intercept, coefficient 0 is the predictor at `centre`, unless a name says otherwise.
    """

    target: Target
    matrix: np.ndarray
    has_intercept: bool
    sources: Sequence[frozenset[str]] = ()  # the data columns that each column is computed from
    is_dense: bool = False  # whether `matrix` is that of the predictor's dense terms, not of a group term
    parent: PredictorScales | None = None  # if set, these scales are for the columns `selected` alone
    selected: Any = slice(None)

    def select_columns(self, indices: list[int]) -> PredictorScales:
        """Return the scales of a predictor that has only the columns at `indices`."""
        return self if len(indices) == self.size else replace(self, parent=self, selected=indices)

    @property
    def size(self) -> int:
        """The number of columns."""
        return len(self.selected) if self.parent else self.matrix.shape[1]

    @cached_property
    def moments(self) -> ColumnMoments:
        if self.parent:
            return ColumnMoments(self.parent.moments.r_factor[:, [0, *(k + 1 for k in self.selected)]])
        if self.is_dense and self.target.is_gaussian:
            return self.target.columns
        return compute_column_moments(self.matrix, self._weights)

    @cached_property
    def centre(self) -> np.ndarray:
        """The columns' means, with 0 for the intercept; all zero if there is no intercept."""
        return self.moments.mean * (np.arange(self.size) > 0) * self.has_intercept

    @cached_property
    def unit(self) -> np.ndarray:
        """The coefficient with which each column alone would span the response."""
        if self.has_intercept:
            return self.target.scale / self.moments.sd
        return np.hypot(self.target.scale, self.target.centre) / self.moments.rms

    @cached_property
    def intercept_shift(self) -> float:
        """The change in the intercept between `centre` and zero, under slopes of one `unit`."""
        return float(np.linalg.norm(self.centre * self.unit))

    def compute_conditional_unit(self, at_means: bool) -> np.ndarray:
        """Return each coefficient's `unit` given the other columns, for a prior that is centred on zero."""
        if self._has_more_columns_than_rows:
            return self.compute_unit(at_means)
        basis, mean = self.target.scale * self._basis, self._prior_mean.copy()
        if at_means:
            mean[0] = 0.0
        else:
            basis[0] -= self.centre @ basis
        return np.maximum(np.hypot(np.linalg.norm(basis, axis=1), mean), self.unit)

    def compute_unit(self, at_means: bool) -> np.ndarray:
        """Return `unit`. An intercept at zero, not at the means, needs a wider scale."""
        unit = self.unit.copy()
        if self.has_intercept and not at_means:
            unit[0] = np.linalg.norm([unit[0], self.target.centre, self.intercept_shift])
        return unit

    def build_default_prior(self, indices: list[int]) -> CoefficientPrior:
        """Return the default prior of the coefficients at `indices`: the marginal of the joint default."""
        target = self.target
        width = _WIDE if target.is_linear else _WIDE_FOR_PROBABILITY if target.is_probability else 1.0
        if self._has_more_columns_than_rows:
            mean = np.eye(1, len(self.unit))[0] * self.has_intercept * target.centre
            return Normal(mu=mean[indices], sigma=width * self.unit[indices])
        if indices == [0] and self.has_intercept:  # other priors decide how much the slopes vary
            basis, mean, size = np.full((1, 1), self._level_scale), np.full(1, target.centre), 1
        else:
            basis, mean, size = self._scale_slopes()[indices], self._prior_mean[indices], len(self._basis)
        # The Student-t has the curvature of the Normal at its centre, whatever the dimension.
        nu = None if target.is_gaussian else TAIL_DEGREES
        basis = basis * width * target.scale * (np.sqrt(1 + size / nu) if nu else 1.0)
        if len(indices) > 1:
            upper = np.linalg.qr(basis.T, mode="r")
            return Elliptical(mu=mean, chol=upper.T * np.sign(upper.diagonal()), nu=nu)
        scale = np.linalg.norm(basis, axis=1)
        return StudentT(mu=mean, sigma=scale, nu=[nu]) if nu else Normal(mu=mean, sigma=scale)

    def find_null_space(self, indices: list[int]) -> np.ndarray:
        """Return the changes (columns, count) to the coefficients at `indices` that move no row."""
        null_space = np.zeros((len(self.centre), 0))
        informative = self.target.informative_columns
        if self._has_more_columns_than_rows or not (informative or self._whitening[1].size):
            return null_space
        r_factor, scales = (informative or self.moments).r_factor, self.moments.rms[indices]
        _, directions = whiten_columns(r_factor[:, 1:][:, indices] / r_factor[0, 0], scales)
        null_space = np.zeros((len(self.centre), directions.shape[1]))
        null_space[indices] = directions * (np.abs(directions) * scales[:, None] > _ROUNDING)
        return null_space

    @property
    def _has_more_columns_than_rows(self) -> bool:
        """Whether only independent priors can regularise the coefficients."""
        return self.size > self.target.moments.n_rows

    @cached_property
    def _weights(self) -> np.ndarray | None:
        """Under least squares a row's influence grows with its leverage. Otherwise it need not."""
        design, names = self.target.design, frozenset[str]().union(*self.sources)
        is_robust = names and not self.target.is_gaussian
        return compute_reference_weights(design, names) if is_robust else design.weights

    @cached_property
    def _rows(self) -> np.ndarray:
        """The R factor of the centred columns, for each unit of weight. Its first row holds their means."""
        rows = self.moments.r_factor[:, 1:] / self.moments.r_factor[0, 0]
        rows[0] -= self.centre
        return rows

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        return whiten_columns(self._rows, self.moments.rms)

    @cached_property
    def _level(self) -> np.ndarray:
        """The direction among the columns of `_basis` that raises every row, of length 1 if one does."""
        basis, null_space = self._whitening
        return np.r_[self._rows[0] @ basis, np.zeros(null_space.shape[1])]

    @cached_property
    def _prior_mean(self) -> np.ndarray:
        """The coefficients that come closest to giving every row the response's mean."""
        if self.has_intercept:
            return np.eye(1, len(self.centre))[0] * self.target.centre
        mean = np.hstack(self._whitening) @ self._level
        return mean * (np.abs(mean) * self.moments.rms > _ROUNDING) * self.target.centre

    @cached_property
    def _basis(self) -> np.ndarray:
        """Directions (columns, columns) that each move the predictor by 1, however the noise is weighted."""
        basis, null_space = self._whitening
        for rows in self._iterate_residual_rows():
            basis = widen_basis(basis, rows[:, self.selected])
        return np.hstack([basis, null_space])

    def _iterate_residual_rows(self) -> Iterator[np.ndarray]:
        """Yield each part of the rows' variation that may be all that informs the coefficients."""
        target, design, model = self.target, self.target.design, self.target.model
        if not self.is_dense:
            return
        if target.name == MEAN and model.likelihood.support.whole and model.likelihood.link_name == "log":
            yield from iterate_event_rows(design, self._weights)
        yield from iterate_within_group_rows(target.terms, target.rows, self._weights)
        if target.name == MEAN and (noise := model.effective_noise):
            for rows in iterate_whitened_rows(design, noise, target.moments.compute_target()):
                yield rows * target.scale

    @cached_property
    def _level_scale(self) -> float:
        """The factor on the intercept's scale: it must offset what widened slopes add to the rows."""
        return float(np.sqrt(1 + max(np.square(self._rows @ self._basis).sum() - self._rank, 0.0)))

    @property
    def _rank(self) -> int:
        return self._whitening[0].shape[1]

    def _scale_slopes(self) -> np.ndarray:
        """Return `_basis` with the slopes and the intercept at their own relative scales.

        For a probability, the prior holds about one row's information for each slope, as Firth's penalty
        does. That cancels the inflation of logistic coefficients that comes with fitting many of them.
        """
        slope_count = max(self._rank - self._level @ self._level, 1.0)
        shrink = slope_count**-0.5 if self.target.is_probability else 1.0
        along_level = np.outer(self._basis @ self._level, self._level)
        return shrink * self._basis + (self._level_scale - shrink) * along_level


class BlockScales:
    """`priors.DataScales` for some of a predictor's columns.

    It records whether a prior took a number from it, so that the prior table can say so.
    """

    def __init__(self, predictor: PredictorScales, indices: list[int], at_means: bool) -> None:
        self._predictor, self._indices, self.at_means = predictor, indices, at_means
        self._target = predictor.target
        self.size, self.n_rows = len(indices), predictor.target.moments.n_rows
        self.was_used = at_means

    @property
    def centre(self) -> np.ndarray:
        return np.full(self.size, self._target.centre if self.at_means else 0.0)

    @property
    def unit(self) -> np.ndarray:
        self.was_used = True
        return self._predictor.compute_unit(self.at_means)[self._indices]

    @property
    def conditional_unit(self) -> np.ndarray:
        self.was_used = True
        return self._predictor.compute_conditional_unit(self.at_means)[self._indices]

    @property
    def wide(self) -> np.ndarray:
        return _WIDE * self.conditional_unit

    @property
    def response(self) -> float:
        return self._target.scale

    @property
    def noise(self) -> float:
        self.was_used = True
        return self._target.noise_sd

    @property
    def sigma(self) -> float | None:
        return self._target.sigma
