"""The observations that a cross-validation score refers to, and the alignment of two scores' rows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bayesreg.analysis.held_out import list_conditionings
from bayesreg.analysis.posterior import Posterior, get_correlated_noise, get_row_weights
from bayesreg.analysis.survival import get_incomplete_likelihood, list_intervals
from bayesreg.errors import InputError
from bayesreg.noise import Conditioning

_CONDITIONING_DESCRIPTIONS: Mapping[Conditioning, str] = {
    "earlier": "the responses of earlier rows",
    "earlier_retained": "the responses of earlier rows outside its fold",
    "retained": "the responses of earlier and later rows",
}
_MIN_LAG_MATCH_COUNT = 5


@dataclass(frozen=True, eq=False)
class Observations:
    """The rows and response of a score. Two scores can be compared only where these agree."""

    label: str
    y: np.ndarray  # on the data's scale, if the response's transform is invertible
    log_jacobian: np.ndarray  # takes a log density to that scale
    discrete: float  # the share of the weight whose score is a probability, and not a density
    weights: np.ndarray
    index: pd.Index
    columns: Mapping[str, np.ndarray]  # those that the model uses, as numbers
    units: np.ndarray | None = None  # each row's sampling unit; None where each copy of a row is one
    # The sets of other responses that a row's density can be conditioned on, the reported one first.
    conditionings: Sequence[Conditioning] = ()
    grouped: bool = False  # whether the model has group terms
    censoring: np.ndarray | None = None  # from `_measure_censoring`


def build_observations(posterior: Posterior, by_block: bool = False) -> Observations:
    """Return the `Observations` of a score that leaves out single rows, or with `by_block` sets of rows."""
    design, response = posterior.design, posterior.design.encoder.response
    support = posterior.resolved.likelihood.support
    has_mass = support.whole | np.isin(np.asarray(design.y), support.atoms)
    discrete = float(np.average(has_mass, weights=design.weights))
    y, log_jacobian = np.asarray(design.y), np.zeros(len(design))
    if response.transformed and response.invertible:
        y = design.frame[response.column].to_numpy()
        log_jacobian = (
            log_jacobian if support.whole else np.where(has_mass, 0, response.compute_log_jacobian(y))
        )
    if response.categories:  # an index depends on the order of the categories
        y = _convert_to_numbers(design.frame[response.column])
    censoring = _measure_censoring(posterior, y) if posterior.resolved.model.censored else None
    if censoring is not None:  # the probability of an interval is the same on every scale
        log_jacobian = np.where(censoring == 0, log_jacobian, 0.0)
    columns = {str(name): _convert_to_numbers(column) for name, column in design.frame.items()}
    conditionings = list_conditionings(posterior, by_block) if get_correlated_noise(posterior) else ()
    if not conditionings and _contains_lag(columns.values(), y):
        conditionings = ("earlier",)
    units = np.arange(len(design)) if posterior.resolved.model.weight_kind == "survey" else None
    weights, index, grouped = get_row_weights(design), design.frame.index, bool(design.groups)
    return Observations(
        response.label,
        y,
        log_jacobian,
        discrete,
        weights,
        index,
        columns,
        units,
        conditionings,
        grouped,
        censoring,
    )


def _measure_censoring(posterior: Posterior, y: np.ndarray) -> np.ndarray:
    """Return the distance from each `y` to the other bound of its interval: finite, and 0 if it is exact."""
    design = posterior.design
    is_censored, start, end = list_intervals(get_incomplete_likelihood(posterior), design)
    bound = np.where(end == design.y, start, end)
    bound = np.where(np.isinf(bound), bound, design.encoder.response.to_data_scale(bound))
    return np.where(is_censored, np.clip(bound - y, -1e300, 1e300), 0.0)


def align_observations(observed: Mapping[str, Observations]) -> dict[str, np.ndarray]:
    """Return, by name, the indices that put each score's rows in the first one's order.

    Raises:
        InputError: The scores cannot be compared. The message gives the reason.
    """
    (first_name, first), *_ = observed.items()
    orders = {}
    for name, other in observed.items():
        try:
            orders[name] = np.arange(len(first.y)) if other is first else _align_rows(first, other)
        except InputError as error:
            raise InputError(f"{first_name!r} and {name!r} cannot be compared: {error}.") from None
        if not np.isfinite(other.log_jacobian).all():
            raise InputError(
                f"{name!r} cannot be compared: {other.label} is infinitely steep at some rows, which "
                "therefore have no density on the data's scale."
            )
    choose_conditioning(observed)
    return orders


def choose_conditioning(observed: Mapping[str, Observations]) -> Conditioning | None:
    """Return the conditioning under which all scores use the same rows, or None if no score has any.

    Given a choice, later rows are used only where some model's group effects already use them.
    """
    options = {name: other.conditionings for name, other in observed.items() if other.conditionings}
    if not options:
        return None
    for (name, first), (other_name, other) in combinations(options.items(), 2):
        if not set(first) & set(other):
            raise InputError(
                f"{name!r} and {other_name!r} cannot be compared: the first conditions each row on "
                f"{_CONDITIONING_DESCRIPTIONS[first[0]]}, and the second on "
                f"{_CONDITIONING_DESCRIPTIONS[other[0]]}."
            )
    grouped = any(other.grouped for other in observed.values())
    shared = min(options.values(), key=len)
    return min(shared, key=lambda option: (option == "retained") != grouped)


def _align_rows(first: Observations, other: Observations) -> np.ndarray:
    if len(first.y) != len(other.y):
        raise InputError(
            f"they were fitted to different rows ({len(first.y):,} and {len(other.y):,}). Where rows "
            "are dropped for missing values, drop the same ones for every model"
        )
    order = _find_order(first, other)
    if not _is_close(first.weights, other.weights[order]):
        raise InputError("they weight the rows differently")
    widths, other_widths = (
        np.zeros(len(order)) if x.censoring is None else x.censoring for x in (first, other)
    )
    if not np.allclose(widths, other_widths[order], rtol=1e-6, atol=0):
        raise InputError(
            "they censor the rows differently, and a probability is not comparable with a density"
        )
    if not np.isclose(first.discrete, other.discrete, rtol=1e-9, atol=0):
        raise InputError(
            "one gives the probability of a whole number and the other a density, which have different units"
        )
    return order


def _find_order(first: Observations, other: Observations) -> np.ndarray:
    """Pair rows by index or position where the shared columns confirm it, and else by those columns."""
    shared = [name for name in first.columns if name in other.columns]
    order = _find_order_by_index(first, other)
    same_response = _is_close(first.y, other.y[order])
    changed = [name for name in shared if not _is_close(first.columns[name], other.columns[name][order])]
    if same_response and not changed:
        return order

    keys, other_keys = ([side.y, *(side.columns[name] for name in shared)] for side in (first, other))
    by_content = np.lexsort(other_keys)[np.argsort(np.lexsort(keys))]
    # Rows that tie on `keys` are interchangeable only for a model that uses no other column.
    nested = len(shared) == min(len(first.columns), len(other.columns))
    same_rows = all(_is_close(key, other_keys[k][by_content]) for k, key in enumerate(keys))
    if same_rows and (nested or _is_unique_key(keys)):
        return by_content
    if not same_rows and not same_response:
        raise InputError(
            f"their responses, {first.label} and {other.label}, come from different rows or different columns"
        )
    if not same_rows and not first.index.equals(other.index[order]):
        raise InputError("they were fitted to different rows")

    # A column may hold other values under the same name, but not the same values in another order.
    reordered = [name for name in changed if _is_reordered(first.columns[name], other.columns[name][order])]
    unchanged = [first.y, *(first.columns[name] for name in shared if name not in changed)]
    if not same_response or (reordered and not _is_unique_key(unchanged)):
        raise InputError(
            f"their rows are in different orders (see {(reordered or [first.label])[0]!r}), and neither the "
            "index nor the shared columns pair them. Keep the original index when sorting"
        )
    return order


def _find_order_by_index(first: Observations, other: Observations) -> np.ndarray:
    if first.index.is_unique and other.index.is_unique:
        order = pd.Index(other.index.to_numpy(), tupleize_cols=False).get_indexer(first.index.to_numpy())
        if (order >= 0).all() and _is_close(first.y, other.y[order]):
            return order
    return np.arange(len(other.y))


def _is_close(first: np.ndarray, other: np.ndarray) -> bool:
    return np.allclose(first, other, rtol=1e-9, atol=0)


def _is_unique_key(columns: list[np.ndarray]) -> bool:
    """Return whether no two rows agree in all of `columns`."""
    return not pd.DataFrame(dict(enumerate(columns))).duplicated().any()


def _is_reordered(first: np.ndarray, other: np.ndarray) -> bool:
    """Return whether two columns hold the same values in different orders, up to their origin and unit."""
    first, other = ((column - column.mean()) / (column.std() or 1.0) for column in (first, other))
    return np.allclose(np.sort(first), np.sort(other), atol=1e-5) and not np.allclose(first, other, atol=1e-5)


def _convert_to_numbers(column: pd.Series) -> np.ndarray:
    """Return a float for each cell, equal for equal cells. A numeric label gives its number."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        values = np.asarray(column.values)
        # Times are hashed, because a relative tolerance would make near times equal.
        return pd.util.hash_array(values).astype(float) if values.dtype.kind == "M" else values
    labels = column.cat.categories.to_numpy(object)
    numbers = pd.to_numeric(labels, errors="coerce").astype(float)
    return np.where(np.isfinite(numbers), numbers, pd.util.hash_array(labels))[column.cat.codes]


def _contains_lag(columns: Iterable[np.ndarray], y: np.ndarray) -> bool:
    """Return whether a column holds a third of the untied values of `y`, shifted by a fixed row count."""
    untied = np.flatnonzero(~pd.Index(y).duplicated(keep=False))
    values = pd.Index(y[untied])
    for column in columns:
        matches = values.get_indexer(column)
        shifts = np.flatnonzero(matches >= 0) - untied[matches[matches >= 0]]
        counts = np.unique_counts(shifts[shifts != 0]).counts
        if counts.max(initial=0) >= max(len(untied) / 3, _MIN_LAG_MATCH_COUNT):
            return True
    return False
