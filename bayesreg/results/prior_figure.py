"""`plot_prior_predictive`: what a model's priors imply for its rows, before any fit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from bayesreg.analysis.posterior import (
    Posterior,
    check_integer,
    create_rng,
    resolve_seed,
    sample_prior,
    thin_draws,
)
from bayesreg.analysis.response import build_responses
from bayesreg.analysis.survival import choose_plotted_values
from bayesreg.design.encoder import Design
from bayesreg.draws import Draws
from bayesreg.errors import InputError
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.model import Model, Spec, coerce_model
from bayesreg.plots.band_data import format_response, format_value
from bayesreg.plots.grid import PredictionGrid, build_grid, list_predictors
from bayesreg.plots.subsample import subsample_indices
from bayesreg.resolve import prepare_priors
from bayesreg.settings import Settings

if TYPE_CHECKING:
    from bayesreg.plots.prior_predictive import PriorLines

_DEFAULT_DRAWS, _MAX_DRAWS = 1000, 10_000
_MAX_ROWS = 1000
_MAX_HELD_IN_CAPTION = 4


@check_keywords
def plot_prior_predictive(
    model: Model | str,
    data: Any,
    x: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    grid: Any = None,
    formula: str = UNSET,
    likelihood: Spec = UNSET,
    prior: Spec | None = UNSET,
    term_priors: dict[str, Any] | None = UNSET,
    intercept_prior: Spec | None = UNSET,
    group_priors: dict[str, Any] | None = UNSET,
    weights: Spec | None = UNSET,
    noise: Spec | None = UNSET,
    censored: Spec | None = UNSET,
    truncated: Spec | None = UNSET,
    missing: str = UNSET,
    draws: int = _DEFAULT_DRAWS,
    seed: int | None = None,
    read: Any = None,
) -> np.ndarray:
    """Draw what the priors imply for the rows of `data`. Nothing is fitted or compiled.

    The panels show simulated responses, regression lines along `x` and, under a link, each row's probability
    or rate. The figure states when the priors put most rows' probabilities near 0 or 1.

    Args:
        model: A `Model` or a formula.
        data: A pandas or Polars frame, a file's path or a mapping of arrays. The response's column is needed
            only if a default prior takes its scale from it. If it is there, it is drawn too.
        x: The predictor along which the lines run; by default, the first numeric one, or else the first.
        at, grid: The values of the other predictors and of `x`, as for `Fit.plot_band`.
        formula, likelihood, prior, term_priors, intercept_prior, group_priors, weights, noise, missing:
            Fields of `Model`. Each one that is given, even as None, overrides the field of `model`.
        censored, truncated: Fields of `Model`, likewise.
        draws: The number of draws from the priors, at most 10,000. Up to 50 are drawn as curves.
        seed: The random seed; 0 by default.
        read: Options for reading a file, as for `read_table`.

    Returns:
        A flat array of Axes, one per panel. A model with no predictor has no panel of lines.

    Raises:
        InputError: A prior is improper, or the model, the data or a keyword is invalid.

    Examples:
        >>> import bayesreg as br
        >>> doses, wide = {"dose": [0, 1, 2, 4]}, br.priors.Normal(mu=0, sigma=10)
        >>> model = br.Model("died ~ dose", likelihood="bernoulli", prior=wide, intercept_prior=wide)
        >>> [ax.get_title() for ax in br.plot_prior_predictive(model, doses)]
        ['Simulated responses', 'Regression lines', "Each row's probability"]
    """
    from bayesreg.plots.prior_predictive import CURVE_COUNT, PriorSimulation, draw_prior_predictive

    model, settings = coerce_model(model, **select_fields(Model, locals())), Settings(seed=seed)
    if check_integer("draws", draws, minimum=1) > _MAX_DRAWS:
        raise InputError(f"`draws` must be at most {_MAX_DRAWS:,}; got {draws:,}.")
    resolved, design = prepare_priors(model, data, read)
    unsampled = Posterior(resolved, design, Draws({}, {}), cast(Any, None), settings)
    layout, seed = _build_layout(unsampled, x, at, grid), resolve_seed(unsampled, seed)
    sampled, notes = sample_prior(unsampled, draws, seed), list[str]()
    rows, has_link = _select_rows(design, notes), resolved.likelihood.link_name != "identity"
    if design.encoder.response.categories:
        from bayesreg.plots.categories import draw_category_shares

        simulated = _simulate_responses(sampled, rows, seed, notes)
        notes.append("Each data set is simulated from the priors.")
        return np.array([draw_category_shares(design, rows.y, simulated, notes, None)])
    with np.errstate(all="ignore"):  # a wide prior overflows under a link
        simulation = PriorSimulation(
            likelihood=resolved.likelihood,
            label=format_response(design, resolved.likelihood),
            observed=None if rows.y is None else choose_plotted_values(resolved.likelihood, rows),
            responses=_simulate_responses(sampled, rows, seed, notes),
            lines=_compute_lines(thin_draws(sampled, CURVE_COUNT), layout, notes) if layout else None,
            linear_predictors=build_responses(sampled, rows).eta if has_link else None,
        )
    return draw_prior_predictive(simulation, notes)


def _build_layout(
    prior: Posterior, x: str | None, at: Mapping[str, Any] | None, grid: Any
) -> PredictionGrid | None:
    """Return the rows of the regression lines, or None if there is no predictor to put on their x axis."""
    frame, held = prior.design.frame, at if isinstance(at, Mapping) else {}
    if x is None and (free := [name for name in list_predictors(prior.design) if name not in held]):
        x = min(free, key=lambda name: frame[name].dtype == "category")
    return None if x is None and at is None and grid is None else build_grid(prior, x, None, at, grid)


def _select_rows(design: Design, notes: list[str]) -> Design:
    """Return at most `_MAX_ROWS` rows. Weighted rows are resampled in proportion to their weights."""
    if design.weights is not None:
        probabilities = design.weights / design.weights.sum()
        notes.append("Rows are sampled in proportion to their weights.")
        return design.take_rows(create_rng(0, "rows shown").choice(len(design), _MAX_ROWS, p=probabilities))
    if len(design) > _MAX_ROWS:
        notes.append(f"A sample of {_MAX_ROWS:,} of {len(design):,} rows is used.")
    return design.take_rows(subsample_indices(len(design), _MAX_ROWS))


def _simulate_responses(prior: Posterior, rows: Design, seed: int, notes: list[str]) -> np.ndarray:
    """Return a data set for each draw, as (data sets, rows). Omit those that overflow or are undefined."""
    from bayesreg.graph import simulate_response

    rng, support = create_rng(seed, "noise"), prior.resolved.likelihood.support

    def simulate_draws(draws: np.ndarray) -> np.ndarray:
        """Return the valid data sets. One invalid draw fails its whole batch, which is then bisected."""
        with suppress(ValueError):
            values = {name: array[draws] for name, array in prior.pooled.items()}
            simulated = simulate_response(prior.resolved, values, rows, rng)
            return simulated[np.isfinite(simulated).all(axis=1)]
        if len(draws) < 2:
            return np.empty((0, len(rows)))
        return np.vstack([simulate_draws(half) for half in np.array_split(draws, 2)])

    mu = build_responses(prior, rows).mu  # a failed batch is slow, so invalid means are removed first
    responses = simulate_draws(np.flatnonzero(((mu >= support.low) & (mu <= support.high)).all(axis=1)))
    if failed_count := prior.n_draws - len(responses):
        notes.append(
            f"{failed_count:,} of {prior.n_draws:,} draws are too extreme to simulate responses from."
        )
    return responses


def _compute_lines(prior: Posterior, layout: PredictionGrid, notes: list[str]) -> PriorLines:
    """Return each draw's regression function on the grid, and add what is held to `notes`."""
    from bayesreg.plots.prior_predictive import PriorLines

    groups = (
        replace(rows, matrix=0 * rows.matrix) if index in layout.population_terms else rows
        for index, rows in enumerate(layout.encoded.groups)
    )
    values = build_responses(prior, layout.encoded.replace_groups(groups)).compute_mean()
    if pairs := [f"{name} = {format_value(value)}" for name, value in layout.held.items()]:
        omitted_count = len(pairs) - _MAX_HELD_IN_CAPTION
        suffix = f", and {omitted_count:,} more" if omitted_count > 0 else ""
        notes.append(f"The lines are at {', '.join(pairs[:_MAX_HELD_IN_CAPTION])}{suffix}.")
    if layout.population_terms:
        notes.append("The lines are for an average group; the other panels include the groups' effects.")
    if layout.discrete:
        notes += [note for note in layout.notes if layout.x in note]
    label = format_response(prior.design, prior.resolved.likelihood)
    if layout.trials_divisor:
        label += f" / {prior.design.encoder.plan.roles['trials']}"
    return PriorLines(layout.rows[layout.x], layout.discrete, values / (layout.trials_divisor or 1.0), label)
