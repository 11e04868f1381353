"""First-order autoregressive noise."""

from itertools import pairwise
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from bayesreg.lazy_imports import pm
from bayesreg.linalg import compute_r_factor
from bayesreg.noise.base import Arrays, Conditioning, Moments, Noise, NoiseConditional, NoiseRows, Residuals
from bayesreg.priors.base import Tensor
from bayesreg.records import Number


class AR1(Noise):
    """AR(1) noise: noise[t] = rho * noise[t - 1] + a Normal innovation whose sd is the likelihood's `sigma`.

    Args:
        time: The data column of times, which may have gaps and be in any order.
        series: A data column that identifies independent series.
        rho: The autocorrelation, between -1 and 1. If None, it is learned under a uniform prior.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.noise.AR1(time="week", series="store")
        AR1(time='week', series='store')
    """

    kind: ClassVar[str] = "ar1"
    sequential: ClassVar[bool] = True

    time: str
    series: str | None = None
    rho: Annotated[Number, Field(gt=-1, lt=1)] | None = None

    def get_columns(self) -> dict[str, str]:
        return {"time": self.time} | ({"series": self.series} if self.series else {})

    def list_learned_parameters(self) -> tuple[str, ...]:
        return ("rho",) if self.rho is None else ()

    def build_parameters(self) -> dict[str, Tensor]:
        return {name: pm.Uniform(name, -1.0, 1.0) for name in self.list_learned_parameters()}

    def prepare_arrays(self, rows: NoiseRows) -> dict[str, np.ndarray]:
        series, order = _get_series(rows), _sort_by_time(rows)
        previous = np.empty_like(order)
        previous[order] = np.roll(order, 1)
        elapsed = rows.time - rows.time[previous]
        follows = (series == series[previous]) & (elapsed > 0)
        # Few gaps are distinct, so powers of rho are computed once per gap. A gap of 0 starts a series.
        row_gaps = np.where(follows, elapsed, 0.0)
        gaps, index, counts = np.unique(row_gaps, return_inverse=True, return_counts=True)
        return {"order": order, "previous": previous, "gaps": gaps, "gap_index": index, "counts": counts}

    def _compute_transitions(self, arrays: Arrays, **learned: Any) -> tuple[Any, Any]:
        """Return the decay and the innovation sd for each distinct gap, with shape (..., gaps).

        decay = rho**gap, or 0 at the start of a series, and sd = sqrt((1 - decay**2) / (1 - rho**2)).
        """
        rho: Any = learned.get("rho", self.rho)
        gaps = arrays["gaps"]
        decay = (gaps > 0) * rho ** (gaps + (gaps < 1))
        return decay, np.sqrt((1 - decay**2) / (1 - rho**2))

    def _compute_row_transitions(self, arrays: Arrays, **learned: Any) -> list[Any]:
        return [array[..., arrays["gap_index"]] for array in self._compute_transitions(arrays, **learned)]

    def whiten_values(self, values: Any, arrays: Arrays, **learned: Any) -> Any:
        decay, innovation_sd = self._compute_row_transitions(arrays, **learned)
        previous = arrays["previous"]
        return (values[..., : previous.shape[0]] - decay * values[..., previous]) / innovation_sd

    def compress_rows(self, table: np.ndarray, arrays: Arrays) -> tuple[np.ndarray, Arrays]:
        """Replace the pairs (row, previous row) at each gap by the R factor of their QR decomposition."""
        by_gap = np.argsort(arrays["gap_index"], kind="stable")
        pairs = np.hstack([table.T[by_gap], table.T[arrays["previous"][by_gap]]])
        blocks = np.split(pairs, np.cumsum(arrays["counts"])[:-1])
        reduced = [compute_r_factor(block) if len(block) > pairs.shape[1] else block for block in blocks]
        index = np.repeat(np.arange(len(reduced)), [len(block) for block in reduced])
        rows = np.vstack(np.hsplit(np.vstack(reduced), 2))  # the previous rows come after all the others
        updated = {"previous": len(index) + np.arange(len(index)), "gap_index": index}
        return rows.T, {**arrays, **updated}

    def apply_cholesky(self, white: np.ndarray, arrays: Arrays, **learned: Any) -> np.ndarray:
        decay, innovation_sd = self._compute_row_transitions(arrays, **learned)
        noise = white * innovation_sd
        for row in arrays["order"]:
            noise[..., row] += decay[..., row] * noise[..., arrays["previous"][row]]
        return noise

    def compute_log_determinant(self, arrays: Arrays, **learned: Any) -> Any:
        return 2 * (np.log(self._compute_transitions(arrays, **learned)[1]) * arrays["counts"]).sum(axis=-1)

    def build_conditional(
        self, rows: NoiseRows, known: np.ndarray, conditioning: Conditioning, **learned: Any
    ) -> NoiseConditional:
        order = _sort_by_time(rows)
        sides = [_find_previous_known(rows, order, known)]
        if conditioning == "retained":
            sides.append(_find_previous_known(rows, order[::-1], known))
        elif conditioning == "earlier":
            sides = [tuple(np.where(known, sides[0], _find_previous_known(rows, order, np.ones_like(known))))]
        return lambda residuals: self._build_moments(sides, residuals, learned.get("rho", self.rho))

    def find_successors(self, rows: NoiseRows, known: np.ndarray) -> np.ndarray:
        following, steps = _find_previous_known(rows, _sort_by_time(rows)[::-1], known)
        return np.where(steps > 0, following, np.arange(len(known)))

    def predict_moments(
        self, rows: NoiseRows, new: NoiseRows, residuals: Residuals, **learned: Any
    ) -> Moments:
        sides = [] if new.time is None else [_find_last_observed(rows, new)]
        return self._build_moments(sides, residuals, learned.get("rho", self.rho))

    def apply_correlation(
        self, rows: NoiseRows, new: NoiseRows, white: np.ndarray, **learned: Any
    ) -> np.ndarray:
        if new.time is None:
            return white
        rho, horizon = np.asarray(learned.get("rho", self.rho)), _find_last_observed(rows, new)[1]
        paths = 2 * _get_series(new) + (
            horizon > 0
        )  # given its last residual, a series' future is its own path
        conditional_sd = np.sqrt(1 - _compute_correlation(rho, horizon) ** 2)
        noise = np.asfortranarray(white * conditional_sd)
        for previous, row in pairwise(np.lexsort((new.time, paths))):
            if paths[previous] == paths[row]:
                decay = np.ravel(rho ** (new.time[row] - new.time[previous]))
                noise[:, row] = decay * noise[:, previous] + np.sqrt(1 - decay**2) * white[:, row]
        return noise / conditional_sd

    @staticmethod
    def _build_moments(sides: list[tuple[np.ndarray, np.ndarray]], residuals: Residuals, rho: Any) -> Moments:
        """Return the noise's moments given a training row on each side.

        A side holds each row's neighbour and its distance in steps. With c = rho**steps, the relative
        precision is 1 + sum(c**2 / (1 - c**2)), and the mean is sum(c / (1 - c**2) * residual) / precision.
        """

        def compute_moments(block: Any) -> tuple[Any, Any]:
            weighted_sum, precision = 0.0, 1.0
            for neighbours, steps in sides:
                if steps[block].any():
                    decay = _compute_correlation(rho, steps[block])
                    distinct, inverse = np.unique(neighbours[block], return_inverse=True)
                    weighted_sum = weighted_sum + decay / (1 - decay**2) * residuals(distinct)[:, inverse]
                    precision = precision + decay**2 / (1 - decay**2)
            return weighted_sum / precision, 1 / np.sqrt(precision * (1 - rho**2))

        return compute_moments


def _get_series(rows: NoiseRows) -> np.ndarray:
    return np.zeros(len(rows.time), dtype=int) if rows.series is None else rows.series


def _sort_by_time(rows: NoiseRows) -> np.ndarray:
    """Return the row indices in order of series, then time."""
    return np.lexsort((rows.time, _get_series(rows)))


def _compute_correlation(rho: Any, steps: np.ndarray) -> np.ndarray:
    """Return rho**steps, or 0 where `steps` is 0, which means that there is no neighbour."""
    distinct, inverse = np.unique(steps, return_inverse=True)
    # A plain power is far slower, especially where it underflows.
    magnitude = np.exp(np.maximum(distinct * np.log(np.abs(rho) + 1e-300), -300))
    return ((distinct > 0) * magnitude * np.where(distinct % 2, np.sign(rho), 1))[..., inverse]


def _find_previous_known(
    rows: NoiseRows, order: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's last `known` predecessor in `order` within its series, and the steps to it."""
    latest = np.maximum.accumulate(np.where(known[order], np.arange(len(order)), -1))
    index = np.append(-1, latest[:-1])[np.argsort(order)]
    neighbours, series = order[index], _get_series(rows)
    exists = (index >= 0) & (series[neighbours] == series)
    return neighbours, np.abs(rows.time - rows.time[neighbours]) * exists


def _find_last_observed(rows: NoiseRows, new: NoiseRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the last training row of each new row's series, and the steps from it to the new row."""
    series, new_series, order = _get_series(rows), _get_series(new), _sort_by_time(rows)
    last = order[np.searchsorted(series[order], new_series, side="right") - 1]
    return last, np.maximum(new.time - rows.time[last], 0) * (series[last] == new_series)
