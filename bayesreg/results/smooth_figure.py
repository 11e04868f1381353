"""Selecting a smooth by its label, and evaluating it on a grid for `plot_band`."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesreg.analysis.intervals import check_prob, summarise_draws
from bayesreg.analysis.posterior import BoundModel, Posterior, build_scope, check_integer, thin_draws
from bayesreg.design.terms.smooths import SmoothBlock
from bayesreg.errors import InputError, join_names, make_name_error
from bayesreg.io.values.labels import to_label
from bayesreg.plots.grid import list_predictors
from bayesreg.plots.subsample import MAX_POINTS, subsample_indices
from bayesreg.sites import format_coefficient_site

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MIN_CURVE_POINTS, _POINTS_PER_FUNCTION, _SURFACE_POINTS = 101, 3, 50
_MAX_GRID_POINTS, _MAX_DRAWS = 40_000, 1000


def index_smooths(model: BoundModel) -> dict[str, tuple[str, SmoothBlock]]:
    """Return each smooth term's predictor and one of its blocks, by its label in outputs."""
    encoder = model.design.encoder
    return {
        encoder.predictors[name].format_label(smooth.term_label): (name, smooth)
        for name, smooth, _ in model.resolved.list_smooths(encoder)
    }


def find_smooth_label(model: BoundModel, x: Any, is_default: bool) -> str | None:
    """Return the label of the smooth that `x` names. If `is_default`, that of a surface that is the model."""
    smooths, predictors = index_smooths(model), list_predictors(model.design)
    if is_default:
        surfaces = (label for label, (_, smooth) in smooths.items() if smooth.fitted["columns"][1:])
        return next(surfaces, None) if len(predictors) == 2 else None
    if not isinstance(x, str) or x in predictors:
        return None
    return {label.replace(" ", ""): label for label in smooths}.get(x.replace(" ", ""))


def plot_smooth(
    posterior: Posterior, label: str, at: Any, grid: Any, prob: float, notes: list[str], ax: Axes | None
) -> Axes:
    """Draw the smooth `label`. `at` may select a level of its `by`, and `grid` is the points per axis."""
    from bayesreg.plots.band_smooth import SmoothData, draw_smooth

    predictor, smooth = index_smooths(posterior)[label]
    design, term, state = posterior.design, smooth.term, smooth.fitted
    values = term.split_columns(smooth.evaluate_arguments(build_scope(design)))[0]
    count = _choose_point_count(smooth, grid)
    axes = [np.linspace(column.min(), column.max(), count) for column in values.T]
    mesh = [coordinates.ravel() for coordinates in np.meshgrid(*axes)]
    draws = thin_draws(posterior, _MAX_DRAWS).pooled[format_coefficient_site(predictor)]
    coefficients, curves = draws[:, smooth.first_column :][:, : state.row_shape[0]], {}
    for level in _select_levels(smooth, dict(at or {})):
        codes = [np.full(len(mesh[0]), state["by_levels"].index(level))] if term.by else []
        basis = state.compute_basis(np.column_stack([*mesh, *codes]))
        curves[level] = dict(summarise_draws(coefficients @ basis.T, check_prob(prob)))
    points = list(values[subsample_indices(len(values), MAX_POINTS)].T)
    for index, name in enumerate(state["columns"]):
        if (variable := design.encoder.inputs.get(name)) and variable.kind == "date":
            axes[index], points[index] = map(variable.convert_to_dates, (axes[index], points[index]))
    is_mean = predictor in design.encoder.mean_predictors
    likelihood = posterior.resolved.likelihood
    link = likelihood.link_name if is_mean else likelihood.get_link_name(predictor)
    scale = "" if link == "identity" else f", on the {link} scale"
    notes = [*notes, f"The smooth alone, centred on the training rows{scale}."]
    if term.by and len(axes) == 2:
        notes.append(f"It is for {term.by} = {next(iter(curves))}.")
    return draw_smooth(SmoothData(label, state["columns"], axes, points, term.by, curves, prob), notes, ax)


def _choose_point_count(smooth: SmoothBlock, grid: Any) -> int:
    """Return the number of grid points along each axis."""
    column_count = len(smooth.fitted["columns"])
    if grid is None:
        curve_count = max(_MIN_CURVE_POINTS, _POINTS_PER_FUNCTION * smooth.fitted["size"])
        return curve_count if column_count == 1 else _SURFACE_POINTS
    if not isinstance(grid, Integral) or int(grid) ** column_count > _MAX_GRID_POINTS:
        raise InputError(f"For a smooth, `grid` is a count per axis, of {_MAX_GRID_POINTS:,} points in all.")
    return check_integer("grid", grid, minimum=2)


def _select_levels(smooth: SmoothBlock, at: dict[str, Any]) -> list[Any]:
    """Return the levels of `by` to draw: those in `at`, or else all; the first alone for a surface."""
    by, levels = smooth.term.by, smooth.fitted["by_levels"]
    if others := [name for name in at if name != by]:
        raise InputError(f"{smooth.term_label} is drawn alone, so `at` cannot hold {join_names(others)}.")
    selected = list(map(to_label, np.atleast_1d(at[by]).tolist())) if by in at else levels
    for level in selected:
        if level not in levels:
            raise make_name_error(f"level of {by!r}:", level, levels)
    return selected[:1] if smooth.fitted["columns"][1:] else selected
