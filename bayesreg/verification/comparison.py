"""The differences between draws and a Monte Carlo estimate, in the standard errors of both."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.convergence import compute_ess
from bayesreg.verification.estimate import compute_batch_variance

type Quantities = Mapping[str, np.ndarray]  # scalars by name, as (chain or batch, draw)

LEVELS = np.array([0.03, 0.25, 0.5, 0.75, 0.97])
QUANTILES = tuple(f"quantile {level:.0%}" for level in LEVELS)
INTERVALS = ("in the central 94%", "in the central 50%")
COLUMNS = ("parameter", "statistic", "mcmc", "reference", "mcse", "gap")
# The levels at which a marginal's quantile function is kept. They include `LEVELS`.
GRID = np.array([0.0005, 0.002, *np.arange(1, 200) / 200, 0.998, 0.9995])
FALSE_ALARM_RATE = 0.002  # of each of the three families of statistics
_MCSE_DEGREES = 100  # an MCSE is itself estimated, about as precisely as an sd from this many values
# Above these kurtoses the error of a sample moment is far from Normal, so only probabilities are tested.
_MAX_KURTOSES = np.array([15.0, 5.0])
_MIN_ESS = 50  # otherwise chains that do not mix would have an MCSE too large to fail
_MAX_PAIRS, _MAX_PAIRED = 20, 200


@dataclass(frozen=True)
class Expectations:
    """The means (k,) of some functions of the draws, their variances and their effective sample sizes."""

    means: np.ndarray
    variances: np.ndarray
    sizes: np.ndarray

    @classmethod
    def from_batches(cls, features: np.ndarray, weights: np.ndarray) -> Self:
        """Summarise `features` (batch, draw, k) with `weights` (batch, draw)."""
        means = np.tensordot(weights, features, 2)
        variances = np.tensordot(weights, (features - means) ** 2, 2)
        errors = compute_batch_variance(features, weights)
        sizes = np.divide(variances, errors, out=np.full(len(means), np.inf), where=errors > 0)
        # An event that hardly occurs has no batch variance to speak for it.
        return cls(means, variances, np.where(variances > 0.01, sizes, sizes.clip(max=weights.size / 8)))

    def compare_draws(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the means of `features` (chain, draw, k), and the MCSE of their differences from `means`.

        Each variance is the larger of the two samples', so a rare value in only one raises no alarm. No
        effective sample size may exceed that of the first feature by much, since a tail's is overestimated
        by chains that have not yet been there.
        """
        sizes = compute_ess(features)
        sizes = np.maximum(np.minimum(sizes, 1.5 * sizes[0]), min(_MIN_ESS, features[..., 0].size / 4))
        variances = np.maximum(self.variances, features.var(axis=(0, 1))).clip(min=1e-12)
        return features.mean(axis=(0, 1)), np.sqrt(variances * (1 / sizes + 1 / self.sizes))


@dataclass(frozen=True)
class Marginal:
    """The estimated distribution of one scalar. `quantiles` are at `GRID`."""

    mean: float
    sd: float
    quantiles: np.ndarray
    expectations: Expectations

    @classmethod
    def from_batches(cls, values: np.ndarray, weights: np.ndarray) -> Self:
        mean = np.vdot(weights, values)
        sd = np.sqrt(np.vdot(weights, (values - mean) ** 2))
        quantiles = _compute_quantiles(values, weights, GRID)
        return cls(
            mean,
            sd,
            quantiles,
            Expectations.from_batches(_build_features(values, mean, sd, quantiles), weights),
        )

    def interpolate_quantiles(self, levels: np.ndarray) -> np.ndarray:
        return np.interp(levels, GRID, self.quantiles)

    def compare_draws(self, name: str, draws: np.ndarray) -> Iterator[tuple]:
        """Yield the rows of `COLUMNS` for the mean, the sd, the quantiles and the central intervals."""
        expected = self.expectations
        means, errors = expected.compare_draws(_build_features(draws, self.mean, self.sd, self.quantiles))
        errors[:2] = np.where(expected.variances[1] + 1 < _MAX_KURTOSES, errors[:2], np.nan)
        sd = draws.std(ddof=1)
        yield name, "mean", draws.mean(), self.mean, errors[0] * self.sd, means[0] / errors[0]
        # Between two narrow modes the sd has an error of second order, from the error of the mean.
        error = np.hypot(errors[1], 3 * errors[0] ** 2)
        yield name, "sd", sd, self.sd, error * self.sd / 2, ((sd / self.sd) ** 2 - 1) / error

        # A quantile is tested by the probability below it, which needs no estimate of the density.
        gaps = (means - expected.means) / errors
        low, high = self.interpolate_quantiles(np.add.outer([-0.02, 0.02], LEVELS))
        columns = (
            np.quantile(draws, LEVELS),
            self.interpolate_quantiles(LEVELS),
            errors[2:7] * (high - low) / 0.04,
        )
        yield from ((name, *row) for row in zip(QUANTILES, *columns, -gaps[2:7], strict=True))
        if np.isnan(error):
            columns = means[7:], expected.means[7:], errors[7:]
            yield from ((name, *row) for row in zip(INTERVALS, *columns, gaps[7:], strict=True))


@dataclass(frozen=True)
class Event:
    """The event that abs(sum of coefficient * quantity - centre) < radius, and its estimated probability."""

    label: tuple[str, str]
    coefficients: Mapping[str, float]
    centre: float
    radius: float
    expectations: Expectations

    def compare_draws(self, draws: Quantities) -> tuple:
        """Return the event's row of `COLUMNS`."""
        values = _combine_quantities(draws, self.coefficients)
        is_inside = np.abs(values - self.centre) < self.radius
        (mean,), (error,) = self.expectations.compare_draws(is_inside[..., None])
        (expected,) = self.expectations.means
        return *self.label, mean, expected, error, (mean - expected) / error


def build_component_event(
    label: tuple[str, str], name: str, index: int, labels: np.ndarray, weights: np.ndarray
) -> Event:
    """Return the event that the mixture indicator `name`, whose draws are `labels`, equals `index`."""
    return Event(
        label, {name: 1}, index, 0.5, Expectations.from_batches((labels == index)[..., None], weights)
    )


def build_pair_events(parameters: Quantities, weights: np.ndarray) -> Iterator[Event]:
    """Yield, for the most correlated pairs, the events of being near either diagonal, which test dependence.

    The rising diagonal is u = v, where u and v are in units of their interquartile ranges.
    """
    names = list(parameters)[:_MAX_PAIRED]
    low, median, high = np.array(
        [_compute_quantiles(parameters[name], weights, LEVELS[1:4]) for name in names]
    ).T
    scales = np.where(high > low, high - low, 1.0)
    scores = np.tanh((np.stack([parameters[name].ravel() for name in names], axis=1) - median) / scales)
    first, second = np.triu_indices(len(names), 1)
    strengths = np.abs((scores.T * weights.ravel()) @ scores)[first, second]
    for pair in np.sort(np.argsort(-strengths)[:_MAX_PAIRS]):
        j, k = first[pair], second[pair]
        for direction, sign in ("rising", -1), ("falling", 1):
            coefficients = {names[j]: 1 / scales[j], names[k]: sign / scales[k]}
            values = _combine_quantities(parameters, coefficients)
            start, end = _compute_quantiles(values, weights, LEVELS[[1, 3]])
            centre, radius = (start + end) / 2, (end - start) / 2
            if radius > 1e-9 * (1 + abs(median[j] / scales[j])):  # otherwise it is rounding error
                expectations = Expectations.from_batches(
                    (np.abs(values - centre) < radius)[..., None], weights
                )
                label = f"{names[j]}, {names[k]}", f"near the {direction} diagonal"
                yield Event(label, coefficients, centre, radius, expectations)


def build_table(parameter_rows: list[tuple], effect_rows: list[tuple]) -> pd.DataFrame:
    """Return the rows with a Bonferroni `limit` on abs(gap).

    The parameters' moments, their other statistics and the group effects are separate families, so that
    many effects do not raise the limit for a few parameters.
    """
    table = pd.DataFrame(parameter_rows + effect_rows, columns=COLUMNS)
    families = np.where(table.index < len(parameter_rows), table["statistic"].isin(["mean", "sd"]), 2)
    counts = table["gap"].groupby(families).transform("count").clip(lower=1)
    limits = -special.stdtrit(_MCSE_DEGREES, FALSE_ALARM_RATE / 2 / counts)
    return table.assign(limit=limits).set_index(["parameter", "statistic"])


def _build_features(values: np.ndarray, mean: float, sd: float, quantiles: np.ndarray) -> np.ndarray:
    """Return z, z**2, and the events of being below each quantile and in each central interval."""
    z, is_below = (values - mean) / sd, values[..., None] < np.interp(LEVELS, GRID, quantiles)
    return np.dstack([z, z**2, is_below, is_below[..., [-1, -2]] & ~is_below[..., :2]])


def _combine_quantities(quantities: Quantities, coefficients: Mapping[str, float]) -> np.ndarray:
    return np.sum([coefficient * quantities[name] for name, coefficient in coefficients.items()], axis=0)


def _compute_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return np.quantile(values.ravel(), levels, weights=weights.ravel(), method="inverted_cdf")
