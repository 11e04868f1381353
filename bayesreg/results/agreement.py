"""The comparison of a sampled fit with the closed form of the same model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.analysis import modes, summary
from bayesreg.errors import InputError
from bayesreg.oracle.rows import reduce_rows
from bayesreg.oracle.solution import solve_posterior
from bayesreg.plots.description import Description, DisplayMixin
from bayesreg.results import gaps
from bayesreg.results.exact import Exact
from bayesreg.results.figures import PlotMixin
from bayesreg.results.parameter_data import select_draws
from bayesreg.sites import INDICATORS

FALSE_ALARM_RATE = 0.001
_MCSE_DEGREES = 100  # an MCSE is itself estimated, about as precisely as an sd from this many values
_MAX_ROWS_SHOWN, _MAX_PANELS = 12, 8


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(DisplayMixin):
    """The result of `compare_exact`.

    Attributes:
        table: The columns `mcmc exact mcse gap`, by parameter and statistic. `gap` is the difference in Monte
            Carlo standard errors (MCSE), and is NaN for a moment whose tails are too heavy to test it. At
            most 300 correlations are listed: those that differ most.
        n_comparisons: The number of statistics tested, including the correlations that are not listed.
        fit: The sampled posterior.
        exact: The closed form, under the same priors and on the same rows.

    Examples:
        >>> import bayesreg as br
        >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
        >>> list(br.compare_exact(fit).table)
        ['mcmc', 'exact', 'mcse', 'gap']
    """

    table: pd.DataFrame
    n_comparisons: int
    fit: PlotMixin
    exact: Exact

    @property
    def limit(self) -> float:
        """The Bonferroni threshold on `abs(gap)`, which a correct fit exceeds about once in 1,000 fits."""
        return float(-special.stdtrit(_MCSE_DEGREES, FALSE_ALARM_RATE / 2 / self.n_comparisons))

    @property
    def ok(self) -> bool:
        """Whether every `gap` in `table` is within `limit`."""
        return not (self.table["gap"].abs() > self.limit).any()

    @property
    def verdict(self) -> str:
        """The outcome in one line, with the largest difference."""
        sizes = self.table["gap"].abs()
        parameter, statistic = sizes.idxmax()
        return (
            f"The draws {'agree' if self.ok else 'DISAGREE'} with the exact posterior. "
            f"{self.n_comparisons:,} statistics compared; the largest difference is {sizes.max():.1f} MCSE "
            f"(limit {self.limit:.1f}), for {parameter}: {statistic}."
        )

    def plot(self, names: str | Iterable[str] | None = None) -> np.ndarray:
        """Plot the draws over the exact densities, and the sampled band over the exact one.

        Args:
            names: Rows of the summary or terms of the formula; by default, the 8 rows that differ most.

        Returns:
            A flat array of Axes: one for each parameter, then one for the bands if there is a predictor.

        Raises:
            InputError: A name is unknown.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> len(br.compare_exact(fit).plot("income"))
            2
        """
        from bayesreg.plots.agreement import AgreementPanel, draw_agreement

        marginals, sizes = self.exact.build_marginals(), self.table["gap"].abs().groupby(level=0).max()
        panels, notes = [], [self.verdict]
        if names is None:
            largest = sizes[list(marginals)].nlargest(_MAX_PANELS).index
            shown = {
                name: row for name, row in summary.get_parameter_draws(self.fit).items() if name in largest
            }
            if len(shown) < len(marginals):
                notes.append(f"Of {len(marginals):,} parameters, those that differ most are shown.")
        else:
            shown, _ = select_draws(self.fit, names, default=_MAX_PANELS)
        for name, draws in shown.items():
            exact = marginals[name].merge_components()
            panels.append(
                AgreementPanel(name, draws.ravel(), exact.compute_cdf, exact.compute_quantiles, sizes[name])
            )
        x = _choose_band_predictor(self.fit)
        bands = None if x is None else [result.band(x, scale="formula") for result in (self.fit, self.exact)]
        return draw_agreement(panels, self.limit, bands, self.fit.design.encoder.response.label, notes)

    def build_description(self) -> Description:
        shown, heading = self.table, "Differences, in Monte Carlo standard errors (MCSE)"
        if len(shown) > 2 * _MAX_ROWS_SHOWN:
            shown = shown.loc[shown["gap"].abs().nlargest(_MAX_ROWS_SHOWN).index]
            heading = f"The {len(shown)} largest differences, in Monte Carlo standard errors (MCSE)"
        lines, warnings = ([self.verdict], []) if self.ok else ([], [self.verdict])
        tables = {heading: shown.round({"gap": 1})}
        title = f"MCMC against the closed form: {self.fit.model.formula}"
        return Description(title, lines, tables, [*warnings, *self.fit.diagnostics.problems])


def compare_exact(fit: PlotMixin) -> Agreement:
    """Test a fit's draws against the closed-form posterior under the same priors and on the same rows.

    It compares the means, sds and quantiles of all parameters and group effects, the correlations of the
    coefficients, and the probabilities of mixture components. The closed form reduces the rows independently
    of the sampler, except in a streamed fit, which keeps only their R factor.

    Args:
        fit: The result of `bayesreg.fit`.

    Returns:
        The differences in Monte Carlo standard errors, and the verdict.

    Raises:
        InputError: `fit` is not a `Fit`.
        NoClosedFormError: The model has no closed form. `calibrate` checks the sampler on any model.

    Examples:
        >>> import bayesreg as br
        >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
        >>> agreement = br.compare_exact(fit)
        >>> agreement.ok, agreement.n_comparisons
        (True, 22)
    """
    if not isinstance(fit, PlotMixin):
        raise InputError(f"`compare_exact` takes what `fit` returns, not {type(fit).__name__}.")
    exact = Exact(fit.resolved, fit.design, solve_posterior(fit.resolved, reduce_rows(fit.model, fit.design)))
    fit.warn_if_unconverged()
    marginals, rows = exact.build_marginals(), list[gaps.Gap]()
    for name, draws in summary.get_parameter_draws(fit).items():
        rows += gaps.compare_marginal(name, draws, marginals[name])
    rows += _compare_effects(fit, exact)
    if INDICATORS in fit.draws.values:
        rows += _compare_indicators(fit, exact)
    pairs, unlisted = gaps.compare_pairs(fit.variables[0].rows, fit.draws.values["coef"], exact.solution)
    table = pd.DataFrame(rows + pairs).set_index(["parameter", "statistic"])
    return Agreement(table, int(table["gap"].notna().sum()) + unlisted, fit, exact)


def _compare_effects(fit: PlotMixin, exact: Exact) -> Iterator[gaps.Gap]:
    """Compare the marginal of every group effect, under a name such as `effect(x | site)[north]`."""
    terms = fit.design.encoder.groups
    batches = exact.solution.iter_effects(terms)
    marginals = (batch.take_row(k) for batch in batches for k in range(batch.row_count))
    for term, group in zip(terms, fit.resolved.groups, strict=True):
        for (j, column), (k, level) in product(enumerate(term.columns), enumerate(term.levels)):
            draws = fit.draws.values[group.effect_site][..., k, j]
            yield from gaps.compare_marginal(
                f"effect({column} | {term.factor})[{level}]", draws, next(marginals)
            )


def _compare_indicators(fit: PlotMixin, exact: Exact) -> Iterator[gaps.Gap]:
    labels, components = fit.draws.values[INDICATORS], exact.modes().components
    rows = dict(zip(fit.design.encoder.mean.names, fit.variables[0].rows, strict=True))
    names, events, probabilities = [], [], []
    for k, (name, parts) in enumerate(modes.list_component_names(fit).items()):
        for label, part in list(enumerate(parts))[len(parts) == 2 :]:  # of two, one is redundant
            names.append((rows[name], f"P({part})"))
            events.append(labels[..., k] == label)
            probabilities.append(components.loc[name, part])
    return gaps.compare_events(names, np.stack(events, axis=-1), np.array(probabilities))


def _choose_band_predictor(fit: PlotMixin) -> str | None:
    """Choose the column to draw the bands along: numbers or dates in preference to a factor."""
    frame = fit.design.frame
    names = [name for sources in fit.design.encoder.mean.columns.sources for name in sources if name in frame]
    return min(names, key=lambda name: frame[name].dtype == "category", default=None)
