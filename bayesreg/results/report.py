"""The HTML report of a fit, which is readable without the code or the data."""

import base64
import io
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from bayesreg.analysis import summary
from bayesreg.analysis.intervals import DEFAULT_PROB
from bayesreg.analysis.smooths import list_basis_rows
from bayesreg.errors import BayesregError, InputError
from bayesreg.plots import style
from bayesreg.plots.description import Description, format_percent
from bayesreg.plots.grid import list_predictors
from bayesreg.plots.pages import write_page
from bayesreg.results.figures import PlotMixin
from bayesreg.results.ranking import compute_loo
from bayesreg.results.smooth_figure import index_smooths
from bayesreg.results.verification import CLOSED_FORM, verify_draws
from bayesreg.sites import INDICATORS
from bayesreg.verification.limits import estimate_cost

_DPI = 130
_MAX_BANDS = 3
_MAX_VERIFIED_COEFFICIENTS = 300
_MAX_VERIFICATION_COST = 2_500  # about that many rows, which take seconds
_SKIPPED = "The report skips this check on a model of this size. Call `verify_posterior(fit)`."
_VERIFICATION = "MCMC against an independent estimate"
_MAX_CELLS = 12_000_000  # draws times rows, for the checks that visit every one
_SAMPLER_COLUMNS = {"mcse_mean", "ess_bulk", "ess_tail", "r_hat"}  # shown last, after any mixture columns
_LIBRARIES = ("pymc", "pytensor", "nutpie", "numba", "numpy", "scipy", "pandas", "formulaic", "matplotlib")


def write_report(fit: PlotMixin, path: str | os.PathLike[str]) -> Path:
    """Write the report of `fit` to `path`, and return the path."""
    # The page starts with any failed check, so the outputs below must not repeat the warning.
    silent_fit = replace(fit, diagnostics=replace(fit.diagnostics, problems=()))
    verification = _run_check(silent_fit, _VERIFICATION, _describe_verification)
    r2 = [] if fit.design.encoder.mean.category else [_run_check(silent_fit, "Bayesian R²", _describe_r2)]
    problems = [*fit.diagnostics.problems, *verification.warnings]
    estimates = summary.build_summary(fit, DEFAULT_PROB).dropna(axis="columns", how="all")
    return write_page(
        path,
        "bayesreg.plots",
        "report.html",
        fit=fit,
        status="failed" if not fit.diagnostics.trusted else "warning" if problems else "ok",
        problems=problems,
        prob=format_percent(DEFAULT_PROB),
        estimates=estimates[sorted(estimates, key=_SAMPLER_COLUMNS.__contains__)],
        figures=[_render_figure(*entry) for entry in _iter_result_figures(silent_fit)],
        checks=[*r2, _run_check(silent_fit, "Leave-one-out", _describe_loo), verification],
        check_figures=[_render_figure(*entry) for entry in _iter_check_figures(silent_fit)],
        priors=fit.prior_table.drop(columns="default"),
        model=fit.model.to_yaml(),
        shape=fit.draws.stats["diverging"].shape,
        versions={"Python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    )


def _iter_result_figures(fit: PlotMixin) -> Iterator[tuple[str, Callable[[], Any]]]:
    encoder, names = fit.design.encoder, list_predictors(fit.design)
    for name in names if len(names) <= _MAX_BANDS else ():
        yield f"{encoder.response.column} against {name}", partial(fit.plot_band, name)
    for label in index_smooths(fit):
        yield f"The smooth {label}", partial(fit.plot_band, label)
    if (
        len(set(encoder.mean_labels) - set(list_basis_rows(fit)))
        - encoder.mean.has_intercept * len(encoder.mean_predictors)
        > 1
    ):
        yield "Coefficients", fit.plot_coefficients
    if len(fit.inclusion):
        yield "Inclusion", fit.plot_inclusion
    elif INDICATORS in fit.draws.values:
        yield "Modes", fit.plot_modes
    if encoder.groups:
        yield "Group effects", fit.plot_groups
    if not names or INDICATORS in fit.draws.values:
        yield "Posterior densities", fit.plot_posterior


def _iter_check_figures(fit: PlotMixin) -> Iterator[tuple[str, Callable[[], Any]]]:
    yield "The data beside simulations from the fit", fit.plot_predictive
    has_order = not fit.design.encoder.mean.category
    if has_order:
        yield "Residuals", fit.plot_residuals
    if has_order and _is_small(fit):
        yield "Coverage of the predictive intervals", fit.plot_calibration
    yield "Traces of the chains", fit.plot_trace


def _render_figure(title: str, draw: Callable[[], Any]) -> dict[str, Any]:
    """Return a figure's `title` with its base64 `png` and `width` in CSS pixels, or with an `error`."""
    try:
        with style.OFFSCREEN.set(True):
            figure = np.ravel(draw())[0].figure
    except InputError as error:
        return {"title": title, "error": str(error)}
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, metadata={"Software": None})
    encoded = base64.b64encode(png.getvalue()).decode()
    return {"title": title, "png": encoded, "width": round(96 * figure.get_figwidth())}


def _run_check(fit: PlotMixin, title: str, check: Callable[[PlotMixin], Description]) -> Description:
    try:
        return check(fit)
    except BayesregError as error:
        return Description(title, [f"Not checked. {error}"])


def _is_small(fit: PlotMixin) -> bool:
    return fit.n_draws * len(fit.design) <= _MAX_CELLS


def _require_small(fit: PlotMixin, method: str) -> None:
    if not (_is_small(fit) or fit.design.streamed):
        raise InputError(f"The report skips this check on {fit.n_rows:,} rows. Call `{method}` to run it.")


def _describe_r2(fit: PlotMixin) -> Description:
    _require_small(fit, "fit.r2()")
    r2 = fit.r2()
    interval = f"{format_percent(DEFAULT_PROB)} HDI {r2['hdi_low']:.3f} to {r2['hdi_high']:.3f}"
    return Description("Bayesian R²", [f"{r2['mean']:.3f} ({interval})"])


def _describe_loo(fit: PlotMixin) -> Description:
    _require_small(fit, "fit.loo()")
    loo = compute_loo(fit, max_refits=0)
    unreliable = f"Rows with a Pareto k over {loo.good_k:.2g}: {loo.n_bad_k:,}. `fit.loo()` refits such rows."
    return replace(loo.build_description(), warnings=[unreliable] if loo.n_bad_k else [])


def _describe_verification(fit: PlotMixin) -> Description:
    def check_size() -> None:
        if not fit.design.streamed and estimate_cost(fit.resolved, fit.design) > _MAX_VERIFICATION_COST:
            raise InputError(_SKIPPED)

    size = sum(site.size for site in fit.variables if site.kind in ("coefficient", "effect"))
    if fit.design.X.size > _MAX_CELLS or size > _MAX_VERIFIED_COEFFICIENTS:
        raise InputError(_SKIPPED)
    verification = verify_draws(fit, None, None, check_size)
    title = "MCMC against the closed form" if verification.method == CLOSED_FORM else _VERIFICATION
    return replace(verification.build_description(), title=title)
