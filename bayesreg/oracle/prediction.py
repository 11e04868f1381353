"""The exact bands of the regression function and of a new observation."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from scipy import special

from bayesreg.design.encoder import Design
from bayesreg.noise import AR1
from bayesreg.oracle.intervals import Monotone
from bayesreg.oracle.marginals import Marginals, NormalMixtures
from bayesreg.oracle.mixture import Solution
from bayesreg.oracle.quadrature import QuadratureWeights
from bayesreg.oracle.rows import compute_transitions
from bayesreg.sites import MEAN

_BAND_COLUMNS = ("mean", "sd", "hdi_low", "hdi_high", "pred_sd", "pred_low", "pred_high")  # as on a `Fit`
COLUMNS = (*_BAND_COLUMNS, "parameter_var", "noise_var")
_HERMITE_ORDER = 24
_PROBE_COUNT = 8
# A standard Normal is a mixture of narrow Normals, whose sd is the spacing of their centres.
_SPLIT_SD = 0.25
_SPLIT_GRID = np.arange(-20, 21) * _SPLIT_SD  # the centres, and one more point at each end
_MAX_VALUE = 1e100  # its square is finite

# The group terms that the regression function leaves out, by index, each with its varying columns (rows,
# columns). A new observation draws their effects from the population.
type Population = Mapping[int, np.ndarray]


class BackTransform(Protocol):
    """The map from the formula's scale to the data's."""

    def __call__(self, values: np.ndarray, /) -> np.ndarray: ...

    @property
    def rate(self) -> float | None:
        """`rate` where the map is a + b * exp(rate * z); 0 where it is affine; otherwise None."""

    @property
    def has_mean(self) -> bool: ...


def compute_bands(
    solution: Solution,
    design: Design,
    new: Design,
    prob: float,
    transform: BackTransform | None,
    population: Population,
) -> np.ndarray:
    """Return (rows, `COLUMNS`) for the rows `new`, given the training rows `design`, after any `transform`.

    Where the transformed response has no mean, the first column is its median.
    """
    table = np.empty((len(new), len(COLUMNS)))
    for rows, line, observed, noise in _iter_distributions(solution, design, new, transform, population):
        (mean, variance), (observed_mean, total) = line.compute_moments(), observed.compute_moments()
        interval = line.compute_hdi(prob)
        if transform and not transform.has_mean:
            mean = line.compute_quantiles(np.array([0.5]))[:, 0]
        elif transform and not line.transform and observed.transform:  # `line` is from `_integrate_noise`
            mean, variance = line.base.compute_moments(np.asarray)
            mean = mean if population else observed_mean
            interval = interval.clip(*np.sort(observed.transform(np.array([-np.inf, np.inf]))))
        with np.errstate(invalid="ignore"):
            noise = total - variance if noise is None else noise
        predictive = np.sqrt(total), observed.compute_hdi(prob)
        table[rows] = np.column_stack([mean, np.sqrt(variance), interval, *predictive, variance, noise])
    return table


def has_finite_mean(solution: Solution, design: Design, transform: Monotone) -> bool:
    """Return whether a transformed new observation has a mean, at evenly spaced training rows.

    With few rows, the posterior of sigma has too heavy a tail for exp(y) to have one.
    """
    probes = design.take_rows(slice(0, None, len(design) // _PROBE_COUNT + 1))
    to_response = _compose_with_link(solution, transform)
    batches = _iter_linear_predictors(solution, design, probes, {}, 1)
    return all(np.isfinite(observed.compute_moments(to_response)[0]).all() for *_, observed in batches)


def compute_band_segments(
    solution: Solution,
    design: Design,
    new: Design,
    prob: float,
    transform: BackTransform | None,
    population: Population,
) -> dict[str, list[Any]]:
    """Return each row's HDI segments, for the regression function ("hdi") and a new observation ("pred")."""
    segments: dict[str, list[Any]] = {"hdi": [], "pred": []}
    for rows, line, observed, _ in _iter_distributions(solution, design, new, transform, population):
        for k in range(len(new.X[rows])):
            segments["hdi"].append(line.take_row(k).compute_segments(prob).tolist())
            segments["pred"].append(observed.take_row(k).compute_segments(prob).tolist())
    return segments


def _iter_distributions(
    solution: Solution, design: Design, new: Design, transform: BackTransform | None, population: Population
) -> Iterator[tuple[slice, Marginals, Marginals, np.ndarray | None]]:
    """Yield batches of rows, with the regression function, a new observation, and any additive variance."""
    to_response = _compose_with_link(solution, transform)
    rate = _find_rate(solution.resolved.likelihood.gaussian_noise, transform)
    split_count, expect = len(_SPLIT_GRID) if rate is None else 1, solution.weights.compute_expectation
    batches = _iter_linear_predictors(solution, design, new, population, split_count)
    for rows, eta, scales, added_variance, observed in batches:
        if rate:  # the mean of exp(rate * noise) moves the regression function off the median
            with np.errstate(over="ignore"):
                eta = replace(eta, means=eta.means + ((rate * scales) ** 2 / 2).clip(max=700) / rate)
        line = Marginals(eta, to_response)
        if rate is None and to_response:
            line = Marginals(_integrate_noise(eta, scales, to_response))
        with np.errstate(invalid="ignore"):
            noise = None if to_response else expect(added_variance.dot)
        yield rows, line, Marginals(observed, to_response), noise


def _find_rate(is_identity_link: bool, transform: BackTransform | None) -> float | None:
    """Return the `rate` of the link's inverse followed by `transform`; 0 where the line is a median."""
    if transform and not transform.has_mean:
        return 0.0
    rate = transform.rate if transform else 0.0
    return rate if is_identity_link else 1.0 if rate == 0 else None


def _integrate_noise(eta: NormalMixtures, scales: np.ndarray, transform: Monotone) -> NormalMixtures:
    """Return the distribution of E[transform(eta + noise)], where the noise is Normal with the sds `scales`.

    That function of eta is smooth, so each component is split into narrow Normals and linearised on them.
    """
    nodes, weights = special.roots_hermitenorm(_HERMITE_ORDER)
    points = eta.means[..., None] + eta.sds[..., None] * _SPLIT_GRID
    values = np.zeros_like(points)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        values += weight * transform(points + scales[..., None] * node).clip(-_MAX_VALUE, _MAX_VALUE)
    split_weights = special.softmax(-(_SPLIT_GRID[1:-1] ** 2) / (1 - _SPLIT_SD**2) / 2)
    mass = np.outer(eta.weights.mass, split_weights).ravel()
    below, above = (part.reshape(len(points), len(mass)) for part in (values[..., :-2], values[..., 2:]))
    sds = np.abs(above - below) / 2 + 1 / _MAX_VALUE
    return NormalMixtures(QuadratureWeights(mass), (below + above) / 2, sds)


def _compose_with_link(solution: Solution, transform: Monotone | None) -> Monotone | None:
    """Return the link's inverse followed by `transform`, or None if both are the identity."""
    likelihood = solution.resolved.likelihood
    inverse = None if likelihood.gaussian_noise else likelihood.link_function.inverse
    return (lambda values: transform(inverse(values))) if inverse and transform else inverse or transform


def _iter_linear_predictors(
    solution: Solution, design: Design, new: Design, population: Population, split_count: int
) -> Iterator[tuple[slice, NormalMixtures, np.ndarray, np.ndarray, NormalMixtures]]:
    """Yield batches of the rows `new`: eta, the noise's sd, the variance that is added to eta, and the sum.

    eta is the linear predictor plus any forecast of correlated noise. The added variance is that of the noise
    and of the `population` terms. Arrays are (rows, components). A batch leaves room for splitting each
    component into `split_count`.
    """
    noise, sigmas = solution.resolved.model.effective_noise, solution.component_sigmas
    origins, steps = _find_forecast_origins(design, new)
    moments = (
        noise.predict_moments(design, new, np.zeros_like) if noise and not isinstance(noise, AR1) else None
    )
    for start in range(0, len(new), solution.batch_size):
        rows = slice(start, start + solution.batch_size)
        predictor = new.predictors[MEAN].take_rows(rows)
        groups = (replace(g, matrix=g.matrix * (k not in population)) for k, g in enumerate(predictor.groups))
        offset, subtracted = 0.0 if predictor.offset is None else predictor.offset[:, None], None
        noise_sd = np.broadcast_to(moments(rows)[1] if moments else 1.0, len(predictor.matrix))[:, None]
        if isinstance(noise, AR1):
            decay, noise_sd = compute_transitions(solution.component_rhos, steps[rows, None])
            if steps[rows].any():  # the forecast is `decay` times the residual of the origin
                assert design.y is not None
                origin = design.predictors[MEAN].take_rows(origins[rows])
                response = design.y[origins[rows]] - (0.0 if origin.offset is None else origin.offset)
                offset, subtracted = offset + decay * response[:, None], (origin, decay)
        projected = solution.project_rows(replace(predictor, groups=tuple(groups)), subtracted)
        projected = replace(projected, means=projected.means + offset)
        for batch in projected.iter_row_batches(split_count):
            eta, scales = projected.take_rows(batch), noise_sd[batch] * sigmas
            part, added = slice(start + batch.start, start + batch.start + len(scales)), scales**2
            for term, matrix in population.items():
                added += solution.compute_effect_variance(term, matrix[part])
            yield part, eta, scales, added, replace(eta, sds=np.sqrt(eta.sds**2 + added))


def _find_forecast_origins(design: Design, new: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the last training row in each new row's time series, and the steps from it; 0 if not ahead."""
    origins, steps = np.zeros(len(new), dtype=int), np.zeros(len(new))
    if new.time is None or design.time is None or not len(design):
        return origins, steps
    series, new_series = (
        np.zeros(len(d), dtype=int) if d.series is None else d.series for d in (design, new)
    )
    latest_first = np.argsort(-design.time)
    known, first = np.unique(series[latest_first], return_index=True)
    origins = latest_first[first][np.searchsorted(known[:-1], new_series)]
    return origins, (new.time - design.time[origins]).clip(min=0) * (series[origins] == new_series)
