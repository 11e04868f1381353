"""The plotting methods of a fit. Matplotlib is imported when the first figure is drawn."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from bayesreg.analysis import adequacy
from bayesreg.analysis.intervals import DEFAULT_PROB, check_prob
from bayesreg.analysis.posterior import check_choice, resolve_seed
from bayesreg.plots.description import format_percent
from bayesreg.results import parameter_data
from bayesreg.results.checking import CheckMixin
from bayesreg.results.parameter_data import Names
from bayesreg.results.parameter_figures import ParameterPlotMixin
from bayesreg.results.result import require_mixture_prior

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Source = Literal["posterior", "prior"]


class PlotMixin(CheckMixin, ParameterPlotMixin):
    """The plotting methods of `Fit`. A single-panel figure takes `ax`; others return an array of Axes."""

    def plot_coefficients(
        self,
        names: Names = None,
        prob: float = DEFAULT_PROB,
        ax: Axes | None = None,
        *,
        top: int | None = 30,
        standardise: bool | None = None,
    ) -> Axes:
        """Draw a forest plot of means and HDIs, annotated with their values. An HDI may be disjoint.

        Args:
            names: Rows of the summary or terms of the formula; by default, the slopes.
            prob: The probability in each HDI, between 0 and 1.
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.
            top: The maximum number of default slopes, by largest |mean| / sd. None shows up to 1,000.
            standardise: Whether to draw each slope times its column's sd; by default, if the columns'
                units would otherwise make some intervals invisible. The annotations stay unscaled.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If a name is unknown, no selected coefficient is identified, `top` is below 1, or
                `standardise` is True for a parameter with no varying column.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_coefficients().get_xlabel()
            'Mean and 94% HDI'
        """
        from bayesreg.plots.forest import draw_forest

        forest, notes = parameter_data.build_forest(self, names, check_prob(prob), top, standardise)
        return draw_forest(*forest, self._build_caption(notes), ax)

    def plot_inclusion(self, ax: Axes | None = None, *, top: int | None = 30) -> Axes:
        """Draw the inclusion probabilities under a `spike_slab` prior, in descending order.

        Args:
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.
            top: The maximum number of coefficients. None shows up to 1,000.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If no coefficient has a `spike_slab` prior, or `top` is below 1.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), prior="spike_slab", seed=1)
            >>> fit.plot_inclusion().get_xlabel()
            'Probability of inclusion'
        """
        from bayesreg.plots.forest import draw_probabilities

        table, notes = parameter_data.select_inclusion(self, top)
        return draw_probabilities(table, "Probability of inclusion", self._build_caption(notes), ax)

    def plot_modes(self, ax: Axes | None = None, *, top: int | None = 30) -> Axes:
        """Draw each coefficient's component probabilities under a mixture prior, as stacked bars.

        Args:
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.
            top: The maximum number of coefficients; the least certain are kept. None shows up to 1,000.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If no coefficient has a `mixture` or `spike_slab` prior, or `top` is below 1.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), prior="spike_slab", seed=1)
            >>> fit.plot_modes().get_xlabel()
            'Posterior probability'
        """
        from bayesreg.plots.forest import draw_probabilities

        require_mixture_prior(self)
        table, notes = parameter_data.select_components(self, top)
        return draw_probabilities(table, "Posterior probability", self._build_caption(notes), ax)

    def plot_groups(
        self, factor: str | None = None, prob: float = DEFAULT_PROB, *, top: int = 40
    ) -> np.ndarray:
        """Draw a forest plot of each group's deviation from the population, sorted by its mean.

        Args:
            factor: The grouping factor, such as `"g"`, or `"sigma[g]"` in the formula of `sigma`; by
                default, all.
            prob: The probability in each HDI, between 0 and 1.
            top: The maximum number of levels that are all labelled. Of more, only some are.

        Returns:
            A flat array of Axes, one per varying term.

        Raises:
            InputError: If the formula has no group term, `factor` is unknown, or `top` is below 2.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("invest ~ value + (1 | firm)", br.datasets.load("grunfeld"), seed=1)
            >>> [ax.get_title() for ax in fit.plot_groups()]
            ['Intercept | firm']
        """
        from bayesreg.plots.forest import draw_groups

        effects, notes = parameter_data.summarise_group_effects(self, factor, check_prob(prob), top)
        x_label = f"Group effect: mean and {format_percent(prob)} HDI"
        return draw_groups(effects, top, x_label, self._build_caption(notes))

    def plot_posterior(self, names: Names = None, prob: float = DEFAULT_PROB) -> np.ndarray:
        """Draw each parameter's marginal density and HDI.

        Args:
            names: Rows of the summary or terms of the formula; by default, at most 12 parameters.
            prob: The probability in each HDI, between 0 and 1.

        Returns:
            A flat array of Axes, one per parameter.

        Raises:
            InputError: If `names` has an unknown name, or selects no parameter or more than 60.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> [ax.get_title() for ax in fit.plot_posterior()]
            ['Intercept', 'income', 'sigma']
        """
        return self._plot_marginals(names, prob, with_prior=False)

    def plot_trace(self, names: Names = None) -> np.ndarray:
        """Draw the trace of each chain, with divergences marked.

        Args:
            names: Rows of the summary or terms of the formula; by default, the 8 of the lowest ESS.

        Returns:
            A flat array of Axes, one per parameter.

        Raises:
            InputError: If `names` has an unknown name, or selects no parameter or more than 60.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_trace(["income", "sigma"]).shape
            (2,)
        """
        from bayesreg.plots.chains import draw_traces

        draws, notes = parameter_data.select_draws(self, names, default=8, worst=True)
        return draw_traces(draws, self.draws.stats["diverging"], self._build_caption(notes))

    def plot_rank(self, names: Names = None) -> np.ndarray:
        """Draw a histogram of each chain's ranks among the pooled draws. Mixed chains give uniform ones.

        Args:
            names: Rows of the summary or terms of the formula; by default, the 9 of the lowest ESS.

        Returns:
            A flat array of Axes, one per parameter.

        Raises:
            InputError: If `names` has an unknown name, or selects no parameter or more than 60.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_rank("income")[0].get_xlabel()
            'Rank'
        """
        from bayesreg.plots.chains import draw_ranks

        draws, notes = parameter_data.select_draws(self, names, default=9, worst=True)
        return draw_ranks(draws, self._build_caption(notes))

    def plot_predictive(
        self, kind: Source = "posterior", ax: Axes | None = None, *, seed: int | None = None
    ) -> Axes:
        """Draw a predictive check: the observed responses with replicated data sets.

        Args:
            kind: `"posterior"` draws densities, a rootogram for counts, or a reliability diagram for a
                binary response. `"prior"` draws ECDFs, or a binary response's success rate. Under censoring
                by `event` or `interval_end`, `"posterior"` draws `plot_survival`.
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.
            seed: The seed of the random draws; by default, the fit's.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If `kind` is unknown, or it is `"prior"` and a prior is improper or so wide that no
                data set can be simulated.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_predictive().get_ylabel()
            'Density'
        """
        from bayesreg.plots.categories import draw_category_shares
        from bayesreg.plots.predictive import draw_predictive
        from bayesreg.results.row_data import simulate_replicates

        check_choice("kind", kind, Source)
        censored = self.resolved.model.censored
        if kind == "posterior" and censored and (censored.event or censored.interval_end):
            # The model does not describe when rows are censored, so it cannot replicate them.
            return cast(Any, self).plot_survival(ax=ax)
        data, notes = simulate_replicates(self, kind == "prior", resolve_seed(self, seed))
        if self.design.encoder.response.categories:
            note = (
                "Each data set is simulated from the priors."
                if data.prior
                else "Nearly every bar should end inside its interval."
            )
            return draw_category_shares(
                self.design, data.observed, data.simulated, self._build_caption([*notes, note]), ax
            )
        return draw_predictive(data, self._build_caption(notes), ax)

    def plot_residuals(self, x: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw the standardised residuals and their binned means.

        Args:
            x: The column on the x axis; by default, the fitted values.
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If `x` is not a column of the model, or is a factor with more than 40 levels.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_residuals().get_xlabel()
            'Fitted foodexp'
        """
        from bayesreg.plots.residuals import draw_residuals
        from bayesreg.results.row_data import select_residuals

        rows, notes = select_residuals(self, x)
        return draw_residuals(rows, not self.resolved.likelihood.binary, self._build_caption(notes), ax)

    def plot_calibration(
        self, new: Any = None, ax: Axes | None = None, *, seed: int | None = None, read: Any = None
    ) -> Axes:
        """Draw the table of `coverage`: the empirical coverage of predictive intervals by nominal level.

        Args:
            new: Rows with their responses; by default, the training rows, each left out of its prediction.
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.
            seed: The seed of the random draws; by default, the fit's.
            read: Options for reading `new` from a file.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: As for `coverage`.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_calibration().get_xlabel()
            'Level of the predictive interval'
        """
        from bayesreg.plots.residuals import draw_calibration

        coverage = adequacy.compute_coverage(self, new, resolve_seed(self, seed), read)
        rows = "training rows, each left out of its own prediction" if new is None else "new rows"
        notes = [f"On {coverage['n_rows'].iloc[0]:,} {rows}."]
        return draw_calibration(coverage, self._build_caption(notes), ax)

    def _list_caption_warnings(self) -> list[str]:
        return [] if self.diagnostics.ok else [f"Warning: {self.diagnostics.verdict}"]

    def _build_caption(self, notes: Iterable[str]) -> list[str]:
        """Prefix `notes` with any convergence warning, and issue it. Every figure calls this once."""
        self.warn_if_unconverged()
        return [*self._list_caption_warnings(), *notes]
