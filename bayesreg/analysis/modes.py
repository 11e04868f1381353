"""Multimodal posteriors under mixture priors: component probabilities, and HDIs of disjoint intervals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesreg.analysis.intervals import compute_hdi
from bayesreg.analysis.posterior import BoundModel, Posterior
from bayesreg.draws import list_mixture_priors
from bayesreg.sites import INDICATORS

type HdiInterval = tuple[float, float, float]  # low, high, probability
type BandIntervals = dict[str, list[list[HdiInterval]]]  # for "hdi" and "pred", each row's intervals

_MIN_DRAWS = 10  # in a mode
_MAX_INDICATORS = 3  # component indicators that define one parameter's modes
_MIN_CORRELATION = 0.2  # between a parameter and such an indicator
_MIN_INTERVAL_MASS = 0.01  # a less probable interval would only widen the HDI's outer bounds
_MAX_GAP_DENSITY = 0.9  # the density in a gap, relative to that at the HDI's bounds


def list_component_names(model: BoundModel) -> dict[str, tuple[str, ...]]:
    """Return the component names of each coefficient with a mixture prior, in the indicators' order."""
    labels = model.design.encoder.mean_labels
    return {
        labels[column]: prior.get_component_names() for column, prior in list_mixture_priors(model.resolved)
    }


def build_component_table(model: BoundModel, labels: np.ndarray, probabilities: np.ndarray) -> pd.DataFrame:
    """Return the probabilities (coefficients, components), with NaN where a prior lacks the component.

    `labels` is (labellings, coefficients), and `probabilities` has one entry for each labelling.
    """
    names = list_component_names(model)
    rows = [
        dict(zip(parts, np.bincount(codes, probabilities, len(parts)), strict=True))
        for parts, codes in zip(names.values(), labels.T, strict=True)
    ]
    return pd.DataFrame(rows, index=pd.Index(list(names), name="coefficient")).clip(upper=1)


def rank_labellings(model: BoundModel, labels: np.ndarray, probabilities: np.ndarray, top: int) -> pd.Series:
    """Return the probabilities of the `top` most probable labellings, indexed by their components."""
    best, names = np.argsort(-probabilities, kind="stable")[:top], list_component_names(model)
    levels = [np.array(parts)[codes] for parts, codes in zip(names.values(), labels[best].T, strict=True)]
    index = pd.MultiIndex.from_arrays(levels, names=list(names))
    return pd.Series(probabilities[best], index=index, name="probability")


def count_labellings(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct vectors of component indicators in the draws, and their relative frequencies."""
    labels = np.ascontiguousarray(posterior.pooled[INDICATORS], dtype=np.int8)
    _, first, counts = np.unique(labels.view(f"V{labels.shape[1]}"), return_index=True, return_counts=True)
    return labels[first], counts / len(labels)


def compute_component_table(posterior: Posterior) -> pd.DataFrame:
    """Return `build_component_table` of the draws, or an empty table without a mixture prior."""
    if INDICATORS not in posterior.pooled:
        return pd.DataFrame()
    return build_component_table(posterior, *count_labellings(posterior))


def split_hdi(posterior: Posterior, draws: np.ndarray, prob: float) -> list[list[HdiInterval]]:
    """Return the HDI of each column of `draws`, split at the gaps between the mixture prior's modes."""
    unsplit = [[(float(low), float(high), prob)] for low, high in zip(*compute_hdi(draws, prob), strict=True)]
    if INDICATORS not in posterior.pooled:
        return unsplit
    modes = _assign_modes(posterior.pooled[INDICATORS], draws)
    return [_split_at_gaps(draws[:, k], mode, prob) or unsplit[k] for k, mode in enumerate(modes)]


def _assign_modes(labels: np.ndarray, draws: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each column's mode indices (draws,): a code of the indicators most correlated with it."""
    count = int(labels.max()) + 1
    z_scores, correlations = _standardise_columns(draws), np.zeros((draws.shape[1], labels.shape[1]))
    for component in range(count):
        indicators = _standardise_columns(labels == component)
        correlations = np.maximum(correlations, np.abs(z_scores.T @ indicators) / len(draws))
    for row in correlations:
        strongest = np.argsort(-row)[:_MAX_INDICATORS]
        strongest = strongest[row[strongest] > _MIN_CORRELATION]
        yield labels[:, strongest] @ count ** np.arange(len(strongest))


def _standardise_columns(values: np.ndarray) -> np.ndarray:
    sds = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(sds > 0, sds, 1)


def _split_at_gaps(values: np.ndarray, mode: np.ndarray, prob: float) -> list[HdiInterval] | None:
    """Return the HDI as disjoint intervals, or None if it has no gap.

    A mixture of one Normal for each mode locates the gaps and gives each interval's probability. The bounds
    then come from the draws `values`.
    """
    members = [values[mode == k] for k in np.flatnonzero(np.bincount(mode) >= _MIN_DRAWS)]
    normals = [(len(subset), subset.mean(), subset.std()) for subset in members if np.ptp(subset) > 0]
    if len(normals) < 2:
        return None
    sizes, means, sds = np.array(normals).T[..., None]

    def compute_density(points: np.ndarray) -> np.ndarray:
        return (sizes / sds * np.exp(-(((points - means) / sds) ** 2) / 2)).sum(axis=0)

    density = compute_density(values)
    level = np.quantile(density, 1 - prob)
    inside = np.sort(values[density >= level])
    midpoints = (inside[1:] + inside[:-1]) / 2
    cuts = midpoints[compute_density(midpoints) < level * _MAX_GAP_DENSITY]
    edges = np.array([-np.inf, *cuts, np.inf])
    masses = np.diff(np.searchsorted(inside, edges)) / len(values)
    kept = np.flatnonzero(masses >= _MIN_INTERVAL_MASS)
    if len(kept) < 2:
        return None
    masses *= prob / masses[kept].sum()
    return [_find_interval(values, edges[k], edges[k + 1], masses[k]) for k in kept]


def _find_interval(values: np.ndarray, start: float, stop: float, mass: float) -> HdiInterval:
    """Return the shortest interval in [`start`, `stop`) that contains the fraction `mass` of `values`."""
    segment = values[(values >= start) & (values < stop)]
    count = min(round(mass * len(values)), len(segment))
    low, high = compute_hdi(segment, (count - 0.5) / len(segment))
    return float(low), float(high), count / len(values)
