"""`plot_comparison`: the coefficients or the bands of several results in one figure."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.analysis.intervals import DEFAULT_PROB, check_prob
from bayesreg.analysis.posterior import check_integer, list_coefficients
from bayesreg.analysis.scales import Scale
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.plots.description import format_percent
from bayesreg.results.band_comparison import compare_bands, sort_by_row_count
from bayesreg.results.exact import Exact
from bayesreg.results.fit import Fit
from bayesreg.results.parameter_data import Names

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Results = Mapping[str, Fit | Exact]

_MAX_RESULTS = 12
_MAX_PARAMETERS = 200
_MAX_EXTENT_RATIO = 10  # between the longest and the shortest row, before standardising


def plot_comparison(
    results: Results,
    names: Names = None,
    prob: float = DEFAULT_PROB,
    ax: Axes | None = None,
    *,
    top: int | None = 20,
    standardise: bool | None = None,
    x: str | None = None,
    at: Mapping[str, Any] | None = None,
    grid: Any = None,
    scale: Scale | None = None,
    seed: int | None = None,
) -> Axes:
    """Draw the coefficients of several results side by side or, with `x`, their bands.

    The models may have different terms. An HDI may be disjoint, as under a mixture prior.

    Args:
        results: 1 to 12 results of `fit`, `exact` or `empirical_bayes`, by the name to show in the legend.
        names: Rows of a summary or terms of a formula; by default, the slopes of all the models.
        prob: The probability in each HDI, between 0 and 1.
        ax: The Matplotlib Axes to draw on; by default, that of a new figure.
        top: The maximum number of default slopes, by largest |mean| / sd in any result. None shows up to 200.
        standardise: Whether to draw each slope times its column's sd; by default, if the columns' units
            would otherwise make some intervals invisible.
        x: A predictor. If given, the figure shows each regression function along it, with its HDI. That of a
            model without `x` is constant.
        at, grid, scale, seed: With `x`, as for `Fit.plot_band`. The default values of other predictors, and
            the data that are drawn, come from the result with the most rows.

    Returns:
        The Axes that was drawn on.

    Raises:
        InputError: `results` is not such a mapping, no result has a given name or predictor, the bands are
            of different responses, or an argument belongs to the other form of the figure.

    Examples:
        >>> import bayesreg as br
        >>> engel = br.datasets.load("engel")
        >>> results = {f"{n} rows": br.exact("foodexp ~ income", engel[:n]) for n in (10, 200)}
        >>> br.plot_comparison(results).get_xlabel()
        'Mean and 94% HDI'
        >>> br.plot_comparison(results, x="income").get_ylabel()
        'foodexp'
    """
    from bayesreg.plots.comparison import draw_band_comparison

    results, prob = _check_results(results), check_prob(prob)
    unused = (
        {"at": at, "grid": grid, "scale": scale}
        if x is None
        else {"names": names, "standardise": standardise}
    )
    if given := [name for name, value in unused.items() if value is not None]:
        raise InputError(f"`{given[0]}` applies only {'with' if x is None else 'without'} `x`.")
    warnings = [
        f"Warning: {name}: {result.diagnostics.verdict}"
        for name, result in results.items()
        if isinstance(result, Fit) and not result.diagnostics.ok
    ]
    if x is None:
        return _plot_coefficients(results, names, prob, top, standardise, warnings, ax)
    return draw_band_comparison(compare_bands(results, x, at, grid, prob, scale, seed), warnings, ax)


def _check_results(results: object) -> Results:
    if not isinstance(results, Mapping):
        raise InputError(
            f"`results` must map names to results, as in {{'a': fit}}, not {type(results).__name__}."
        )
    if not 0 < len(results) <= _MAX_RESULTS:
        raise InputError(f"`results` must have 1 to {_MAX_RESULTS} entries; got {len(results):,}.")
    for name, result in results.items():
        if not isinstance(result, Fit | Exact):
            raise InputError(f"results[{name!r}] must be a `Fit` or an `Exact`, not {type(result).__name__}.")
    by_label = {str(name): result for name, result in results.items()}
    if len(by_label) < len(results):
        raise InputError(f"The names in `results` must differ as text; got {list(results)!r}.")
    return by_label


def _plot_coefficients(
    results: Results,
    names: Names,
    prob: float,
    top: int | None,
    standardise: bool | None,
    notes: list[str],
    ax: Axes | None,
) -> Axes:
    from bayesreg.plots.comparison import draw_coefficient_comparison

    summaries = {name: result.summary(prob) for name, result in results.items()}
    if names is None:
        parameters = _select_slopes(results, summaries, top, notes)
    else:
        parameters = _select_named(results, summaries, names)
    table = _tabulate_intervals(results, summaries, parameters, prob, notes)
    x_label = f"Mean and {format_percent(prob)} HDI"
    column_sds = [_compute_column_sds(results[name]) for name in sort_by_row_count(results)]
    sds = table["parameter"].map(pd.concat(column_sds).groupby(level=0).first())
    if standardise and sds.isna().any():
        parameter = table["parameter"][sds.isna()].iloc[0]
        raise InputError(f"{parameter!r} has no column that varies, so it cannot be standardised.")
    if standardise or (standardise is None and sds.notna().all() and _needs_standardising(table, sds)):
        table[["low", "mean", "high"]] = table[["low", "mean", "high"]].mul(sds, axis=0)
        x_label += ", per sd of the column"
    scales = {name: _describe_scale(result) for name, result in results.items()}
    if len(set(scales.values())) > 1:
        notes.append(f"The scales differ: {'; '.join(f'{name}: {scale}' for name, scale in scales.items())}.")
    elif (link := next(iter(results.values())).resolved.likelihood.link_name) != "identity":
        notes.append(f"Coefficients are on the {link} scale.")
    return draw_coefficient_comparison(table, list(results), x_label, notes, ax)


def _describe_scale(result: Fit | Exact) -> str:
    """Return the quantity in which the model is linear, such as "log(y)"."""
    label, link = result.design.encoder.response.label, result.resolved.likelihood.link_name
    return label if link == "identity" else f"{link}({label})"


def _select_slopes(
    results: Results, summaries: Mapping[str, pd.DataFrame], top: int | None, notes: list[str]
) -> list[str]:
    """Return the `top` slopes of the largest |mean| / sd in formula order, or else the intercept."""
    limit = _MAX_PARAMETERS if top is None else min(check_integer("top", top, minimum=1), _MAX_PARAMETERS)
    table = pd.concat(
        summaries[name].filter(_list_coefficient_rows(result), axis=0) for name, result in results.items()
    )
    if table.empty:
        table = pd.concat(summaries.values())
    z_scores = (table["mean"].abs() / table["sd"]).fillna(0).groupby(level=0, sort=False).max()
    if len(z_scores) > 1:
        encoders = (result.design.encoder for result in results.values())
        intercepts = {
            terms.format_label("Intercept") for e in encoders for terms in e.mean_predictors.values()
        }
        z_scores = (
            z_scores
            if intercepts.issuperset(z_scores.index)
            else z_scores.drop(list(intercepts), errors="ignore")
        )
    if len(z_scores) > limit:
        notes.append(f"Of {len(z_scores):,} slopes, the {limit} furthest from zero for their sd are shown.")
    return z_scores.index[z_scores.rank(method="first", ascending=False) <= limit].tolist()


def _list_coefficient_rows(result: Fit | Exact) -> list[str]:
    """Return the rows of the coefficients of the model's formula, for each category in turn if it has any."""
    rows = list_coefficients(result)
    return [row for name in result.design.encoder.mean_predictors for row in rows[name]]


def _select_named(results: Results, summaries: Mapping[str, pd.DataFrame], names: Any) -> list[str]:
    known: dict[str, list[str]] = {}
    for name, result in results.items():
        rows, coefficients = summaries[name].index, _list_coefficient_rows(result)
        terms = {
            term: [row for column in columns for row in coefficients[column :: result.resolved.mean.size]]
            for term, columns in result.design.encoder.mean.columns.terms.items()
        }
        for key, members in (terms | {row: [row] for row in rows}).items():
            known.setdefault(key, []).extend(members)
    selected: dict[str, None] = {}
    for name in [names] if isinstance(names, str) or not isinstance(names, Iterable) else names:
        if not isinstance(name, str) or name not in known:
            raise make_name_error("parameter", name, known)
        selected |= dict.fromkeys(known[name])
    if not 0 < len(selected) <= _MAX_PARAMETERS:
        raise InputError(f"`names` must select 1 to {_MAX_PARAMETERS} parameters; got {len(selected):,}.")
    return list(selected)


def _tabulate_intervals(
    results: Results,
    summaries: Mapping[str, pd.DataFrame],
    parameters: list[str],
    prob: float,
    notes: list[str],
) -> pd.DataFrame:
    """Return `parameter result low mean high probability` for each interval of each HDI.

    `mean` is NaN for the intervals of a disjoint HDI, and `probability` is NaN for the others.
    """
    records, absent_count, unidentified_count = [], 0, 0
    for parameter in parameters:
        for name, summary in summaries.items():
            if parameter not in summary.index:
                absent_count += 1
            elif not (row := summary.loc[parameter]).get("identified", True):
                unidentified_count += 1
            elif row.get("hdi_pieces", 1) > 1:
                intervals = results[name].hdi(parameter, prob).to_numpy()
                records += [(parameter, name, low, np.nan, high, mass) for low, high, mass in intervals]
            else:
                records.append((parameter, name, row["hdi_low"], row["mean"], row["hdi_high"], np.nan))
    if not records:
        raise InputError(f"The rows do not identify {join_names(parameters)} in any of the results.")
    if absent_count:
        notes.append("A result has no interval for a parameter that its model lacks.")
    if unidentified_count:
        notes.append(f"Coefficients that the rows do not identify are left out: {unidentified_count:,}.")
    return pd.DataFrame(records, columns=["parameter", "result", "low", "mean", "high", "probability"])


def _compute_column_sds(result: Fit | Exact) -> pd.Series:
    """Return the sd of each non-constant column of the design matrix, by row of the summary."""
    design, rows = result.design, _list_coefficient_rows(result)
    if not len(design):
        return pd.Series(dtype=float)
    deviations = design.X - np.average(design.X, axis=0, weights=design.weights)
    sds = np.sqrt(np.average(deviations**2, axis=0, weights=design.weights))
    return pd.Series(np.resize(sds, len(rows)), rows)[np.resize(np.ptp(design.X, axis=0) > 0, len(rows))]


def _needs_standardising(table: pd.DataFrame, sds: pd.Series) -> bool:
    """Return whether the rows' extents differ widely, and scaling by `sds` would reduce that threefold."""
    extents = table[["low", "high"]].abs().max(axis=1).groupby(table["parameter"]).transform("max")
    raw, scaled = (values.max() / values.min() for values in (extents, extents * sds))
    return bool(raw > _MAX_EXTENT_RATIO and raw > 3 * scaled)
