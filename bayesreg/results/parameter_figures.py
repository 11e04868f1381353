"""The figures of parameters that a sampled and an exact posterior share."""

import numpy as np

from bayesreg.analysis import summary
from bayesreg.analysis.intervals import DEFAULT_PROB, check_prob
from bayesreg.analysis.posterior import Posterior, resolve_seed, sample_prior
from bayesreg.errors import InputError
from bayesreg.results import parameter_data
from bayesreg.results.band_figure import BandMixin
from bayesreg.results.parameter_data import Names

_PRIOR_DRAWS = 2000
_EXACT_DRAWS = 20_000  # independent draws are cheap, and this many give a smooth density


class ParameterPlotMixin(BandMixin):
    """The methods of `Fit` and `Exact` that plot parameters. An `Exact` plots independent draws."""

    def plot_prior_posterior(
        self, names: Names = None, prob: float = DEFAULT_PROB, *, seed: int | None = None
    ) -> np.ndarray:
        """Draw each parameter's marginal density and HDI, with the density of its prior.

        Args:
            names: Rows of the summary or terms of the formula; by default, at most 12 parameters.
            prob: The probability in each HDI, between 0 and 1.
            seed: The seed of the prior draws; by default, the fit's, or 0 for an `Exact`.

        Returns:
            A flat array of Axes, one per parameter.

        Raises:
            InputError: If any prior of the model is improper, or as for `plot_posterior`.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_prior_posterior("income").shape
            (1,)
        """
        return self._plot_marginals(names, prob, with_prior=True, seed=seed)

    def plot_pairs(self, names: Names = None) -> np.ndarray:
        """Draw a scatter plot of the draws of each pair of parameters, with divergences marked.

        Args:
            names: Rows of the summary or terms of the formula; by default, at most 5 parameters.

        Returns:
            A flat array of Axes, one per pair.

        Raises:
            InputError: If `names` has an unknown name, or does not select 2 to 12 parameters.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_pairs().shape
            (3,)
        """
        from bayesreg.plots.marginals import draw_pairs

        posterior = self._sample_posterior(None, None)
        draws, notes = parameter_data.select_draws(posterior, names, default=5, max_count=12)
        if len(draws) < 2:
            raise InputError("`names` must select two parameters or more for a pair plot; got 1.")
        diverging = posterior.draws.stats.get("diverging", np.zeros(posterior.n_draws, dtype=bool))
        return draw_pairs(draws, diverging, [*self._list_caption_warnings(), *notes])

    def _plot_marginals(
        self, names: Names, prob: float, with_prior: bool, seed: int | None = None
    ) -> np.ndarray:
        """Draw the marginal posteriors and, if `with_prior`, their priors."""
        from bayesreg.plots.marginals import draw_marginals

        posterior = self._sample_posterior(None if isinstance(self, Posterior) else _EXACT_DRAWS, seed)
        draws, notes = parameter_data.select_draws(posterior, names, default=12)
        segments, prior = parameter_data.compute_segments(posterior, draws, check_prob(prob)), None
        if with_prior:
            prior = summary.get_parameter_draws(
                sample_prior(posterior, _PRIOR_DRAWS, resolve_seed(posterior, seed))
            )
        return draw_marginals(draws, segments, prior, prob, [*self._list_caption_warnings(), *notes])
