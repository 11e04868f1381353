"""The test of a fit's draws, or another sampler's, against an independent computation of the posterior."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, cast
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from bayesreg.analysis.posterior import create_rng, resolve_seed
from bayesreg.design.encoder import Design
from bayesreg.draws import Draws
from bayesreg.errors import InputError, NoClosedFormError
from bayesreg.plots.description import Description, DisplayMixin
from bayesreg.resolve import Resolved
from bayesreg.results.agreement import Agreement, compare_exact
from bayesreg.results.external_draws import read_draws
from bayesreg.results.figures import PlotMixin
from bayesreg.results.parameter_data import select_draws
from bayesreg.verification import comparison
from bayesreg.verification.limits import UnreliableEstimateError
from bayesreg.verification.precision import find_unexcluded_faults
from bayesreg.verification.reference import Reference, list_named_sites, split_sites

if TYPE_CHECKING:
    import xarray as xr

type Status = Literal["ok", "failed", "inconclusive"]

CLOSED_FORM = "closed form"
_MAX_ROWS_SHOWN, _MAX_PANELS = 12, 8
_SANDWICH_NOTES = (
    "These are the sampler's own draws, before the sandwich adjustment.",
    "The fit has a sandwich adjustment, but `draws` are compared with the posterior before it.",
)
# The last reference of each design, with the priors and the seed that it is for.
_references: WeakKeyDictionary[Design, tuple[Resolved, int, Reference]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False)
class Verification(DisplayMixin):
    """The result of `verify_posterior`.

    Attributes:
        status: `"ok"`, `"failed"` if the draws differ from the reference, or `"inconclusive"`.
        verdict: The outcome in one line, with the largest difference or the reason that it is inconclusive.
        table: The columns `mcmc reference mcse gap limit`, by parameter and statistic. `mcse` combines the
            Monte Carlo standard errors of both sides, and `gap` is the difference in that unit. It is NaN
            for a moment whose tails are too heavy to test it. The draws fail if any `abs(gap)` exceeds its
            `limit`. The table is empty if there is no reference.
        method: How the reference was computed, or None if there is none.

    Examples:
        >>> import bayesreg as br
        >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
        >>> list(br.verify_posterior(fit).table)
        ['mcmc', 'reference', 'mcse', 'gap', 'limit']
    """

    status: Status
    verdict: str
    table: pd.DataFrame
    method: str | None
    _fit: PlotMixin = field(kw_only=True)  # with the draws that were tested
    _source: Agreement | Reference | None = field(default=None, kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether the draws passed. It is False if the test was inconclusive."""
        return self.status == "ok"

    def plot(self, names: str | Iterable[str] | None = None) -> np.ndarray:
        """Plot histograms of the draws under the reference's densities.

        Args:
            names: Rows of the summary or terms of the formula; by default, the 8 quantities that differ most.

        Returns:
            A flat array of Axes: one for each parameter or group effect.

        Raises:
            InputError: A name is unknown, or there is no reference.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> br.verify_posterior(fit).plot("income")[0].get_title()
            'income'
        """
        from bayesreg.plots.verification import draw_verification

        if self._source is None:
            raise InputError(f"There is no reference to plot. {self.verdict}")
        is_exact, notes = isinstance(self._source, Agreement), [self.verdict]
        source: Any = self._source
        marginals = source.exact.build_marginals() if is_exact else source.marginals
        by_name = self.table.assign(gap=self.table["gap"].abs(), ratio=_compute_ratios(self.table))
        largest = by_name.groupby(level=0).max().loc[list(marginals)]
        if names is None:
            selected = largest["ratio"].nlargest(_MAX_PANELS).index
            draws = _split_draws(self._fit)
            shown = {name: values for name, values in draws.items() if name in selected}
            if len(shown) < len(marginals):
                notes.append(f"Of {len(marginals):,} quantities, those that differ most are shown.")
        else:
            shown, _ = select_draws(self._fit, names, default=_MAX_PANELS)
        quantiles = {
            name: marginals[name].merge_components().compute_quantiles(comparison.GRID)[0]
            if is_exact
            else marginals[name].quantiles
            for name in shown
        }
        return draw_verification(shown, comparison.GRID, quantiles, largest, notes)

    def build_description(self) -> Description:
        shown, heading = self.table, "Differences, in Monte Carlo standard errors (MCSE)"
        if len(shown) > 2 * _MAX_ROWS_SHOWN:
            shown = shown.loc[_compute_ratios(shown).nlargest(_MAX_ROWS_SHOWN).index]
            heading = f"The {len(shown)} largest differences, in Monte Carlo standard errors (MCSE)"
        tables = {heading: shown.round({"gap": 1, "limit": 1})} if len(shown) else {}
        lines, warnings = ([], [self.verdict]) if self.status == "failed" else ([self.verdict], [])
        return Description(f"Verification of {self._fit.model.formula}", lines, tables, warnings)


def verify_posterior(
    fit: PlotMixin, draws: xr.DataTree | None = None, *, seed: int | None = None
) -> Verification:
    """Test a fit's draws against a computation of its posterior that is independent of the sampler.

    The reference is the closed form where there is one. Otherwise it is estimated from the density of the
    plain PyMC graph, by importance sampling or sequential Monte Carlo that never reads the draws. Correct
    draws fail less than once in 100 tests. The draws pass only if the test also rules out, for each
    parameter and group effect, a mean that is off by 0.2 sd and an sd that is scaled by 0.8. If it cannot, or
    if the estimate is unreliable or the model too large, the result is inconclusive. A fit with a sandwich
    adjustment is judged by the sampler's own draws.

    Args:
        fit: The result of `bayesreg.fit`, which supplies the model, the priors and the rows.
        draws: Draws to test instead of the fit's: a `DataTree` whose `posterior` has the variables of
            `fit.idata`, such as `pm.sample` returns for the graph from `build`. Mixture indicators are
            optional. Calls with the same fit and seed share one estimate.
        seed: The seed of the estimate; by default, one that is derived from the fit's.

    Returns:
        The verdict, and the differences in Monte Carlo standard errors.

    Raises:
        InputError: `fit` is not a `Fit`, or `draws` lacks a variable or has a wrong shape, label or value.

    Examples:
        >>> import bayesreg as br
        >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
        >>> br.verify_posterior(fit).status
        'ok'
        >>> shifted = fit.idata.copy(deep=True)
        >>> shifted["posterior"]["sigma"] = shifted["posterior"]["sigma"] + 2
        >>> br.verify_posterior(fit, shifted).status
        'failed'
    """
    if not isinstance(fit, PlotMixin):
        raise InputError(f"`verify_posterior` takes what `fit` returns, not {type(fit).__name__}.")
    return verify_draws(fit, draws, seed)


def verify_draws(
    fit: PlotMixin,
    draws: xr.DataTree | None,
    seed: int | None,
    before_estimate: Callable[[], None] = lambda: None,
) -> Verification:
    """Do as `verify_posterior`, and call `before_estimate` if there is no closed form. It may raise."""
    seed = resolve_seed(fit, seed)
    if not any(site.size for site in fit.variables):
        raise InputError("The model has no unknown parameter, so there is no posterior to verify.")
    if draws is None:
        fit.warn_if_unconverged()
    tested, notes = _select_draws(fit, draws)
    source: Agreement | Reference
    try:
        source = compare_exact(cast(Any, tested))
    except NoClosedFormError:
        before_estimate()
        try:
            source = _get_reference(fit, seed)
        except UnreliableEstimateError as error:
            verdict = f"The test is inconclusive: there is no closed form, and {error}."
            return Verification("inconclusive", verdict, comparison.build_table([], []), None, _fit=tested)
    if isinstance(source, Agreement):
        table = source.table.rename(columns={"exact": "reference"}).assign(limit=source.limit)
        method, problem = CLOSED_FORM, None
    else:
        table, method, problem = source.compare_draws(tested.draws.values), source.method, source.problem
    status, verdict = _decide_status(table, tested, method, problem)
    return Verification(status, " ".join([verdict, *notes]), table, method, _fit=tested, _source=source)


def _select_draws(fit: PlotMixin, tree: xr.DataTree | None) -> tuple[PlotMixin, list[str]]:
    """Return `fit` with the draws to test and no warnings, and a note on any sandwich adjustment."""
    own, unadjusted = fit.draws.values, fit.draws.unadjusted
    values = own if tree is None else read_draws(tree, fit.variables)
    is_own = all(np.array_equal(values[name], own[name]) for name in unadjusted)
    draws = Draws({**values, **unadjusted} if is_own else values, {})
    tested = replace(fit, draws=draws, diagnostics=replace(fit.diagnostics, problems=()))
    return tested, [_SANDWICH_NOTES[not is_own]] if unadjusted else []


def _get_reference(fit: PlotMixin, seed: int) -> Reference:
    cached = _references.get(fit.design)
    if not (cached and cached[0] is fit.resolved and cached[1] == seed):
        reference = Reference.estimate_model(fit.resolved, fit.design, create_rng(seed, "verification"))
        cached = _references[fit.design] = fit.resolved, seed, reference
    return cached[2]


def _decide_status(
    table: pd.DataFrame, fit: PlotMixin, method: str, problem: str | None
) -> tuple[Status, str]:
    if problem:
        return (
            "inconclusive",
            f"The test is inconclusive: the estimate by {method} is unreliable, as {problem}.",
        )
    ratios = _compute_ratios(table)
    (parameter, statistic), row = ratios.idxmax(), table.iloc[ratios.argmax()]
    reference = "the exact posterior" if method == CLOSED_FORM else f"an independent estimate by {method}"
    details = (
        f"{ratios.count():,} statistics compared; the largest difference is {abs(row['gap']):.1f} MCSE "
        f"(limit {row['limit']:.1f}), for {parameter}: {statistic}."
    )
    if ratios.max() > 1:
        return "failed", f"The draws DISAGREE with {reference}. {details}"
    if unexcluded := next(find_unexcluded_faults(table, _split_draws(fit)), None):
        name, fault = unexcluded
        return "inconclusive", (
            f"The test is inconclusive: the draws do not differ detectably from {reference}, but the Monte "
            f"Carlo error is too large to rule out {fault}, for {name}. More draws may settle it. {details}"
        )
    return "ok", f"The draws agree with {reference}. {details}"


def _compute_ratios(table: pd.DataFrame) -> pd.Series:
    return table["gap"].abs() / table["limit"]


def _split_draws(fit: PlotMixin) -> dict[str, np.ndarray]:
    return split_sites(list_named_sites(fit.resolved, fit.design.encoder), fit.draws.values)
