"""Summary tables of the parameters and group effects."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from numbers import Real

import numpy as np
import pandas as pd

from bayesreg.analysis.blocks import concatenate_blocks
from bayesreg.analysis.intervals import compute_hdi
from bayesreg.analysis.modes import HdiInterval, compute_component_table, split_hdi
from bayesreg.analysis.posterior import BoundModel, Posterior, list_effect_names
from bayesreg.analysis.smooths import get_smooth_fits, list_basis_rows
from bayesreg.design.terms.groups import GroupTerm
from bayesreg.draws import Draws
from bayesreg.errors import InputError, make_name_error
from bayesreg.sites import INDICATORS, Site

_ESTIMATES = ("mean", "sd", "hdi_low", "hdi_high", "mcse_mean")
_COLUMNS = (*_ESTIMATES, "ess_bulk", "ess_tail", "r_hat")
_EFFECT_INDEX = ("factor", "term", "level")


def list_hidden_rows(model: BoundModel) -> list[str]:
    """Return the coefficients that have no row in the summary: internal ones, and those of smooths."""
    return [*model.resolved.likelihood.internal_coefficients, *list_basis_rows(model)]


def get_parameter_draws(posterior: Posterior) -> dict[str, np.ndarray]:
    """Return the draws (chain, draw) of each parameter, keyed by its row in the summary."""
    hidden = set(list_hidden_rows(posterior))
    return {
        row: np.atleast_3d(posterior.draws.values[variable.name])[..., k]
        for variable in posterior.variables
        for k, row in enumerate(variable.rows)
        if row not in hidden
    }


def look_up_parameter[T](entries: Mapping[str, T], name: str) -> T:
    """Return the entry of the parameter `name`, or else of `coef[name]`."""
    for key in (name, f"coef[{name}]"):
        if isinstance(key, str) and key in entries:
            return entries[key]
    raise make_name_error("parameter", name, entries)


def get_pooled_draws(posterior: Posterior, name: str) -> np.ndarray:
    """Return the pooled draws of the parameter `name`, which must be identified."""
    check_identified(posterior, name)
    derived = {fit.row: fit.edf for fit in get_smooth_fits(posterior)} if "edf(" in str(name) else {}
    return look_up_parameter(get_parameter_draws(posterior) | derived, name).ravel()


def build_summary(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Return the table of each parameter's estimates, HDI of probability `prob`, and diagnostics."""
    names = [variable.name for variable in posterior.variables if len(variable.rows) == variable.size]
    index = pd.Index([row for variable in posterior.variables for row in variable.rows], name="parameter")
    draws = np.column_stack([posterior.pooled[name] for name in names])
    tables = [posterior.diagnostics.statistics[name] for name in names]
    bounds = dict(zip(("hdi_low", "hdi_high"), compute_hdi(draws, prob), strict=True))
    columns = [bounds[key] if key in bounds else np.hstack([row[key] for row in tables]) for key in _COLUMNS]
    table = pd.DataFrame(np.column_stack(columns), index=index, columns=_COLUMNS)
    if INDICATORS in posterior.pooled:
        hdis, components = split_hdi(posterior, draws, prob), compute_component_table(posterior)
        table = table.assign(**build_mode_columns(hdis, components, posterior.design.encoder.mean_labels))
    return mark_unidentified(posterior, replace_basis_rows(posterior, table, prob))


def replace_basis_rows(posterior: Posterior, table: pd.DataFrame, prob: float) -> pd.DataFrame:
    """Return `table` without the hidden rows, and with each smooth's effective degrees of freedom."""
    if hidden := list_hidden_rows(posterior):
        table = table.drop(hidden)
    if not (fits := get_smooth_fits(posterior)):
        return table
    from bayesreg.convergence import check_convergence  # slow to import, and `exact` rarely needs it

    rows, edf = tuple(fit.row for fit in fits), np.stack([fit.edf for fit in fits], axis=-1)
    draws = Draws({"edf": edf}, {"diverging": np.zeros(edf.shape[:2], dtype=bool)})
    statistics = check_convergence([Site("edf", {"smooth": rows}, rows)], draws).statistics["edf"]
    low, high = compute_hdi(edf.reshape(-1, len(rows)), prob)
    added = pd.DataFrame({**statistics, "hdi_low": low, "hdi_high": high, "hdi_pieces": 1}, index=rows)
    return pd.concat([table, added.filter(table.columns)]).rename_axis(table.index.name)


def mark_unidentified(model: BoundModel, table: pd.DataFrame) -> pd.DataFrame:
    """Set the estimates that only the default prior determines to NaN, and add the column `identified`."""
    if not (names := [name for name in model.list_unidentified() if name in table.index]):
        return table
    table.loc[names, table.columns.intersection(_ESTIMATES)] = np.nan
    return table.assign(identified=~table.index.isin(names))


def check_identified(model: BoundModel, name: str) -> None:
    """Raise `InputError` if only the default prior determines the parameter `name`."""
    if name in model.list_unidentified():
        raise InputError(
            f"The rows do not identify {name!r}: its column is constant, or collinear with others. Remove a "
            "term, or give the coefficient a prior."
        )


def compute_probability(posterior: Posterior, name: str, low: float | None, high: float | None) -> float:
    """Return the posterior probability that the parameter `name` is in [`low`, `high`]."""
    draws = get_pooled_draws(posterior, name)
    low, high = check_range(low, high)
    return float(np.mean((draws >= low) & (draws <= high)))


def check_range(low: float | None, high: float | None) -> tuple[float, float]:
    """Return `low` and `high` as floats, with None as infinite. Raise `InputError` if `low` > `high`."""
    start, stop = -np.inf if low is None else low, np.inf if high is None else high
    if not (isinstance(start, Real) and isinstance(stop, Real) and start <= stop):
        raise InputError(f"`low` and `high` must be numbers in that order, not {low!r} and {high!r}.")
    return float(start), float(stop)


def build_interval_table(intervals: Sequence[HdiInterval] | np.ndarray) -> pd.DataFrame:
    """Return the disjoint intervals of an HDI as a table."""
    return pd.DataFrame(intervals, columns=["low", "high", "probability"]).rename_axis("piece")


def list_effect_draws(posterior: Posterior) -> list[tuple[GroupTerm, np.ndarray]]:
    """Return each group term with its effects (draws, levels, columns)."""
    if not posterior.resolved.groups:
        raise InputError("The formula has no group term such as (1 | site).")
    effects = (posterior.pooled[name] for name in list_effect_names(posterior.resolved))
    return list(zip(posterior.design.encoder.groups, effects, strict=True))


def summarise_group_effects(posterior: Posterior, prob: float) -> pd.DataFrame:
    """Return the mean, sd and HDI of every group effect."""
    tables, sites = [], list_effect_names(posterior.resolved)
    for (term, effects), site in zip(list_effect_draws(posterior), sites, strict=True):
        statistics = posterior.diagnostics.statistics[site]
        low, high = _compute_effect_hdis(posterior, effects, prob)
        columns = {"mean": statistics["mean"].T, "sd": statistics["sd"].T, "hdi_low": low, "hdi_high": high}
        index = pd.MultiIndex.from_product([[term.label], term.columns, term.levels], names=_EFFECT_INDEX)
        tables.append(pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index))
    return pd.concat(tables).sort_index(level=["factor", "term"], sort_remaining=False)


def _compute_effect_hdis(posterior: Posterior, effects: np.ndarray, prob: float) -> np.ndarray:
    """Return the bounds (2, columns, levels) of the HDIs of `effects` (draws, levels, columns)."""
    return concatenate_blocks(
        posterior, effects.shape[1], lambda block: compute_hdi(effects[:, block].mT, prob)
    )


def build_mode_columns(
    hdis: Sequence[Sequence[HdiInterval]], components: pd.DataFrame, coefficients: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return the summary's columns for a multimodal posterior: HDI gaps and component probabilities.

    `hdis` has the intervals of each row of the summary, starting with those of `coefficients`.
    """
    gaps = np.array([_find_widest_gap(intervals) for intervals in hdis])
    columns = {
        "hdi_low": np.array([intervals[0][0] for intervals in hdis]),
        "hdi_high": np.array([intervals[-1][1] for intervals in hdis]),
        "hdi_pieces": np.array([len(intervals) for intervals in hdis]),
        "gap_low": gaps[:, 0],
        "gap_high": gaps[:, 1],
    }
    table = components.reindex(coefficients).drop(columns="spike", errors="ignore")
    for component, probabilities in table.items():
        name = "inclusion" if component == "slab" else f"p_{component}".replace(" ", "_")
        columns[name] = np.pad(probabilities, (0, len(hdis) - len(coefficients)), constant_values=np.nan)
    return columns


def _find_widest_gap(intervals: Sequence[HdiInterval]) -> tuple[float, float]:
    gaps = ((before[1], after[0]) for before, after in pairwise(intervals))
    return max(gaps, key=lambda gap: gap[1] - gap[0], default=(np.nan, np.nan))
