"""The sufficient statistics of a Gaussian linear model: the R factor of its whitened rows.

The sampler reduces its rows too. This module has its own whitening and its own QR, and must not call
`bayesreg.linalg` or a noise structure's `whiten`: a fault in shared code would pass `compare_exact`.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.linalg import lapack

from bayesreg.deadline import check_deadline
from bayesreg.design.arrays import Streamed
from bayesreg.design.encoder import Design
from bayesreg.design.terms.weights import check_weights_are_counts
from bayesreg.errors import InputError, NoClosedFormError
from bayesreg.model import Model
from bayesreg.noise import AR1, Covariance, KnownSE, Noise
from bayesreg.oracle.levels import EffectLayout, LevelRows, choose_layout, reduce_by_level
from bayesreg.resolve import Resolved, check_support
from bayesreg.sites import MEAN

_BLOCK_CELLS = 2**15  # a block of rows fits in the processor's cache
_PANEL_WIDTH = 32


@dataclass(frozen=True, eq=False)
class ReducedRows:
    """A few rows with independent noise of sd sigma, which have the same likelihood as the data."""

    matrix: np.ndarray  # (rows, coefficients); from `reduce_rows`, [matrix, response] is upper triangular
    response: np.ndarray
    n_rows: float  # the total weight of the data's rows
    log_jacobian: float  # of the map from the observed response to the whitened one

    def to_level_rows(self) -> LevelRows:
        """Return these rows as those of a model with no group term."""
        layout, table = EffectLayout(self.matrix.shape[1]), np.column_stack([self.matrix, self.response])
        zeros = np.zeros(len(table), dtype=int)
        arrays = reduce_by_level(layout, zeros, zeros, lambda rows: table[rows, :, None], 1)
        return LevelRows(layout, *arrays, np.zeros(1), np.zeros(1), self.n_rows, self.log_jacobian)


def find_non_gaussian_part(model: Model, design: Design) -> str | None:
    """Name the part of `model`, priors aside, that `ReducedRows` cannot represent, if any."""
    if part := _find_unsupported_part(model):
        return part
    if design.encoder.groups:
        return f"The group term on {design.encoder.groups[0].factor!r}"
    if (noise := model.effective_noise) and noise.list_learned_parameters():
        return f"The {noise.kind} noise with an unknown `{noise.list_learned_parameters()[0]}`"
    return None


def _find_unsupported_part(model: Model) -> str | None:
    likelihood, noise = model.likelihood, model.effective_noise
    if model.get_bounds():
        return "A censored or truncated response"
    if likelihood.transform_to_gaussian(np.ones(1)) is None:
        return f"The {likelihood.kind} likelihood with the {likelihood.link_name} link"
    if model.weight_kind == "survey":
        return "The design-based posterior under survey weights"
    if formulas := model.get_parameter_formulas():
        return f"The formula for `{next(iter(formulas))}`"
    if noise and not isinstance(noise, KnownSE | Covariance | AR1):
        return f"The {noise.kind} noise"
    return None


def reduce_rows(model: Model, design: Design) -> ReducedRows | LevelRows:
    """Return the sufficient statistics: `LevelRows` if the model has group terms or learns rho."""
    if part := _find_unsupported_part(model):
        raise NoClosedFormError(f"{part} has no closed form. Use `fit`.")
    return (_reduce_level_rows if find_non_gaussian_part(model, design) else reduce_dense_rows)(model, design)


def reduce_dense_rows(model: Model, design: Design) -> ReducedRows:
    """Apply the link, the offset, the weights and any known noise structure, and factorise the rows.

    `find_non_gaussian_part` must have found nothing in `model`.

    A streamed design keeps only the R factor that was accumulated while its file was read. The sampler starts
    from that factor too, so `compare_exact` cannot detect a fault in it.
    """
    if design.streamed:
        factor = np.linalg.qr(design.streamed.r_factor[:, 1:], mode="r")
        return ReducedRows(factor[:, :-1], factor[:, -1], design.streamed.total_weight, 0.0)
    weights, (response, log_jacobian) = _get_weights(design), _transform_response(model, design)
    matrix, response, sds = _decorrelate_rows(model.effective_noise, design, design.X, response)
    log_jacobian -= np.sum(weights * np.log(sds))
    factor = _update_r_factor(np.empty((0, matrix.shape[1] + 1)), matrix, response, np.sqrt(weights) / sds)
    return ReducedRows(factor[:, :-1], factor[:, -1], float(weights.sum()), float(log_jacobian))


def _reduce_level_rows(model: Model, design: Design) -> LevelRows:
    """Reduce the rows level by level. AR(1) noise is not whitened: each row is kept with its predecessor."""
    noise, predictor, weights = model.effective_noise, design.predictors[MEAN], _get_weights(design)
    response, log_jacobian = _transform_response(model, design)
    previous, lags = np.arange(len(design)), np.zeros(len(design))
    if isinstance(noise, AR1):
        previous, lags = _find_predecessors(design)
    layout = choose_layout(design, None if isinstance(noise, Covariance) else previous)
    whitened, sds = None, 1.0 if design.se is None else design.se
    if isinstance(noise, Covariance):
        whitened, response, sds = _decorrelate_rows(noise, design, layout.build_table(predictor), response)
    scale, copy_count = np.sqrt(weights) / sds, 1 + isinstance(noise, AR1)

    def build_rows(rows: np.ndarray) -> np.ndarray:
        copies = np.column_stack([rows, previous[rows]])[:, :copy_count].ravel()
        table = layout.build_table(predictor.take_rows(copies)) if whitened is None else whitened[copies]
        table = np.column_stack([table, response[copies]]) * scale[copies, None]
        return table.reshape(len(rows), copy_count, -1).mT

    distinct, lag_index, counts = np.unique(np.r_[0, lags], return_inverse=True, return_counts=True)
    counts[0] -= 1
    arrays = reduce_by_level(layout, layout.get_levels(predictor), lag_index[1:], build_rows, copy_count)
    log_jacobian -= float(np.sum(weights * np.log(sds)))
    return LevelRows(layout, *arrays, distinct, counts, float(weights.sum()), log_jacobian)


def compute_transitions(rho: np.ndarray | float, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation of AR(1) noise with that `lags` steps earlier, and its sd given it, over sigma.

    The stationary variance is 1 / (1 - rho**2) and the correlation is rho**lag. A lag of 0 starts a series.
    """
    correlation = (lags > 0) * rho**lags
    return correlation, np.sqrt((1 - correlation**2) / (1 - rho**2))


def _find_predecessors(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's predecessor in its time series and the steps from it; itself and 0 for the first."""
    assert design.time is not None
    series = np.zeros(len(design)) if design.series is None else design.series
    order = np.lexsort((design.time, series))
    previous = np.roll(order, 1)[np.argsort(order, kind="stable")]
    lags = (design.time - design.time[previous]).clip(min=0) * (series == series[previous])
    return np.where(lags > 0, previous, np.arange(len(design))), lags


def _transform_response(model: Model, design: Design) -> tuple[np.ndarray, float]:
    """Return the response on the link's scale less the offset, and the log Jacobian of that map."""
    assert design.y is not None
    link = model.likelihood.link_function
    linked = link.forward(design.y)
    log_jacobian = -np.sum(_get_weights(design) * np.log(link.derivative(linked)))
    return _subtract_offset(design, linked), float(log_jacobian)


def append_rows(resolved: Resolved, design: Design, more: Design) -> Design:
    """Return the rows of `design` followed by those of `more`, which have the same encoder."""
    encoder = design.encoder
    check_support(resolved.likelihood, more)
    if more.weights is not None and len(more):
        check_weights_are_counts(encoder.request, more.weights, more.weights.mean())
    if noise := resolved.model.effective_noise:
        noise.check_size(len(design) + design.n_dropped + len(more))
    if more.series is not None and (more.series >= len(encoder.series_levels)).any():
        raise InputError("`update` can extend the time series that the first rows had, but not add one.")
    n_dropped = design.n_dropped + more.n_dropped
    if old := design.streamed:
        assert more.y is not None
        matrix, weights = np.insert(more.X, 0, 1.0, axis=1), _get_weights(more)
        factor = _update_r_factor(old.r_factor, matrix, _subtract_offset(more, more.y), np.sqrt(weights))
        streamed = Streamed(factor, old.n_rows + len(more), old.total_weight + weights.sum())
        return replace(design, streamed=streamed, n_dropped=n_dropped)
    if len(more):
        design = encoder.encode_table(pd.concat([design.frame, more.frame]), response=True)
    return replace(design, n_dropped=n_dropped)


def _subtract_offset(design: Design, response: np.ndarray) -> np.ndarray:
    return response if design.offset is None else response - design.offset


def _get_weights(design: Design) -> np.ndarray:
    return np.ones(len(design)) if design.weights is None else design.weights


def _decorrelate_rows(
    noise: Noise | None, design: Design, matrix: np.ndarray, response: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """Return `inv(L) @ matrix`, `inv(L) @ response` and `sds`, for the covariance sigma**2 L diag(sds**2) L'.

    L is unit triangular, so it has determinant 1, and each new row is an old one less its prediction from
    earlier rows. The new rows have independent noise of sd `sigma * sds`.
    """
    if noise is None or isinstance(noise, KnownSE):
        return matrix, response, 1.0 if design.se is None else design.se
    if isinstance(noise, Covariance):
        covariance = noise.matrix.values[np.ix_(design.positions, design.positions)]
        cholesky = linalg.cholesky(covariance, lower=True)
        table = linalg.solve_triangular(cholesky, np.column_stack([matrix, response]), lower=True)
        sds = np.diag(cholesky)
        return table[:, :-1] * sds[:, None], table[:, -1] * sds, sds
    assert isinstance(noise, AR1) and noise.rho is not None
    previous, lags = _find_predecessors(design)
    correlation, sds = compute_transitions(noise.rho, lags)  # the Prais-Winsten transform
    matrix = matrix - correlation[:, None] * matrix[previous]
    return matrix, response - correlation * response[previous], sds


def _update_r_factor(
    factor: np.ndarray, matrix: np.ndarray, response: np.ndarray, scale: np.ndarray
) -> np.ndarray:
    """Return the R factor of `factor` stacked on the rows `scale * [matrix, response]`.

    This is a sequential tall-skinny QR: LAPACK factorises the current R on top of each block of rows, so the
    table is never copied whole and X'X is never formed.
    """
    width = factor.shape[1]
    step = max(_BLOCK_CELLS // width, 2 * width)
    for start in range(0, len(response), step):
        check_deadline()
        rows, top = slice(start, start + step), len(factor)
        stack = np.empty((top + len(response[rows]), width), order="F")
        stack[:top], stack[top:, :-1], stack[top:, -1] = factor, matrix[rows], response[rows]
        stack[top:] *= scale[rows, None]
        if top < width:  # as in the first block, the stack may have fewer rows than columns
            factor = np.linalg.qr(stack, mode="r")
        else:
            factor = np.triu(lapack.dgeqrt(min(_PANEL_WIDTH, width), stack, overwrite_a=True)[0][:width])
    return factor
