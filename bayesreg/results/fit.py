"""`Fit`, the result of sampling a model's posterior."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesreg.analysis import effects, modes, prediction, summary, survival
from bayesreg.analysis.intervals import DEFAULT_PROB, check_prob
from bayesreg.analysis.posterior import Posterior, resolve_seed, thin_draws
from bayesreg.analysis.prediction import Groups, PopulationTerms
from bayesreg.analysis.scales import Scale
from bayesreg.deadline import limit_time
from bayesreg.design.encoder import Design
from bayesreg.io.atomic import write_atomically
from bayesreg.keywords import UNSET, check_keywords, select_fields
from bayesreg.plots.description import Description, format_percent
from bayesreg.results.figures import PlotMixin
from bayesreg.settings import Settings

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Fit(PlotMixin):
    """A model's posterior, as MCMC draws. `bayesreg.fit` creates one, and `bayesreg.load_fit` reads one.

    Every interval is a highest-density interval (HDI) of probability `prob`, which is 0.94 by default. Every
    output issues a `ConvergenceWarning` if a convergence check failed.

    Attributes:
        resolved: The model with every default prior resolved.
        design: The encoded training rows.
        draws: The draws, as NumPy arrays.
        diagnostics: The convergence checks: `.ok`, and a message for each failure in `.problems`.
        settings: The sampler's settings, with the seed that was used.

    Examples:
        >>> import bayesreg as br
        >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
        >>> fit.diagnostics.ok, fit.settings.seed
        (True, 1)
    """

    @cached_property
    def idata(self) -> xr.DataTree:
        """The groups `posterior`, `sample_stats`, `observed_data` and `constant_data`. `to_idata` adds more.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.idata.posterior["coef"].dims
            ('chain', 'draw', 'coefficient')
        """
        return self.to_idata()

    def parameter_draws(self) -> dict[str, np.ndarray]:
        """Return a copy of the draws of each parameter.

        Returns:
            An array (chain, draw) for each row of the summary, by name.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.parameter_draws()["income"].shape
            (4, 1000)
        """
        return {name: values.copy() for name, values in summary.get_parameter_draws(self).items()}

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Summarise each parameter's posterior and convergence diagnostics.

        Args:
            prob: The probability in each HDI, between 0 and 1.

        Returns:
            One unrounded row per parameter: `mean sd hdi_low hdi_high mcse_mean ess_bulk ess_tail r_hat`.
            Under a mixture prior, `hdi_pieces` counts an HDI's disjoint segments, `hdi_low` and `hdi_high`
            are its outer bounds, and it excludes `gap_low` to `gap_high`. Further columns give each
            component's probability.

        Raises:
            InputError: If `prob` is not between 0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.summary().index.tolist()
            ['Intercept', 'income', 'sigma']
        """
        self.warn_if_unconverged()
        return summary.build_summary(self, prob)

    def probability(self, name: str, low: float | None = None, high: float | None = None) -> float:
        """Return the posterior probability that a parameter lies between `low` and `high`.

        Args:
            name: A row of the summary.
            low: The lower bound; by default, none.
            high: The upper bound; by default, none.

        Returns:
            The fraction of draws in the range.

        Raises:
            InputError: If `name` is unknown or unidentified, or the bounds are not numbers in order.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.probability("income", low=0)
            1.0
        """
        self.warn_if_unconverged()
        return summary.compute_probability(self, name, low, high)

    def hdi(self, name: str, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Return the highest-density interval of a parameter, which may be disjoint under a mixture prior.

        Args:
            name: A row of the summary.
            prob: The probability in the HDI, between 0 and 1.

        Returns:
            `low high probability` for each segment.

        Raises:
            InputError: If `name` is unknown or unidentified, or `prob` is not between 0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.hdi("income")[["low", "high"]].round(1).to_numpy().tolist()
            [[0.5, 0.5]]
        """
        self.warn_if_unconverged()
        return summary.build_interval_table(
            modes.split_hdi(self, summary.get_pooled_draws(self, name)[:, None], prob)[0]
        )

    def group_effects(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Summarise each group's deviation from the population coefficients.

        Args:
            prob: The probability in each HDI, between 0 and 1.

        Returns:
            `mean sd hdi_low hdi_high`, indexed by factor, term and level. In the formula of a parameter
            such as `sigma`, the factor `g` is `sigma[g]`, and the effects are on the scale of its link.

        Raises:
            InputError: If the formula has no group term, or `prob` is not between 0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("invest ~ value + (1 | firm)", br.datasets.load("grunfeld"), seed=1)
            >>> fit.group_effects().shape
            (11, 4)
        """
        self.warn_if_unconverged()
        return summary.summarise_group_effects(self, prob)

    def slopes(
        self,
        predictors: str | Iterable[str] | None = None,
        *,
        new: Any = None,
        by: str | Sequence[str] | None = None,
        prob: float = DEFAULT_PROB,
        scale: Scale = "formula",
        groups: Groups = "fitted",
        seed: int | None = None,
        read: Any = None,
    ) -> pd.DataFrame:
        """Return average marginal effects: the regression function's mean slope in each numeric predictor.

        A slope includes every term and the link. That of a 0/1 predictor is the change from 0 to 1. A
        binomial effect is for one trial.

        Args:
            predictors: Columns of the data; by default, all that hold numbers or dates (per day).
            new: The rows to average over; by default, the training rows.
            by: A column of the model, or a list of them. Each combination of values is averaged separately.
            prob: The probability in each HDI, between 0 and 1.
            scale: `"formula"` or `"data"`, as for `predict`.
            groups: `"fitted"` or `"population"`, as for `predict`.
            seed: The seed for the effects of unseen groups; by default, the fit's.
            read: Options for reading `new` from a file.

        Returns:
            `mean sd hdi_low hdi_high p_positive` for each predictor.

        Raises:
            InputError: If a column is unknown, a predictor is not numeric, or `new` is empty or is omitted
                for a streamed fit.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.slopes()["mean"].round(1).tolist()
            [0.5]
        """
        average = effects.prepare_average(self, new, by, scale, groups, resolve_seed(self, seed), read)
        self.warn_if_unconverged()
        return effects.compute_slopes(average, predictors, check_prob(prob))

    def contrasts(
        self,
        predictor: str,
        values: Sequence[Any] | None = None,
        *,
        new: Any = None,
        by: str | Sequence[str] | None = None,
        prob: float = DEFAULT_PROB,
        scale: Scale = "formula",
        groups: Groups = "fitted",
        seed: int | None = None,
        read: Any = None,
    ) -> pd.DataFrame:
        """Return the regression function's average change from a predictor's first value to each other one.

        Args:
            predictor: A column of the data.
            values: Two or more values, the reference first; by default, a factor's levels or a number's
                quartiles.
            new: The rows to average over; by default, the training rows.
            by: A column of the model, or a list of them. Each combination of values is averaged separately.
            prob: The probability in each HDI, between 0 and 1.
            scale: `"formula"` or `"data"`, as for `predict`.
            groups: `"fitted"` or `"population"`, as for `predict`.
            seed: The seed for the effects of unseen groups; by default, the fit's.
            read: Options for reading `new` from a file.

        Returns:
            `mean sd hdi_low hdi_high p_positive` for each contrast.

        Raises:
            InputError: If a column is unknown, `values` has an invalid value or fewer than two, or `new` is
                empty or is omitted for a streamed fit.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.contrasts("income", [500, 600])["mean"].round(-1).tolist()
            [50.0]
        """
        average = effects.prepare_average(self, new, by, scale, groups, resolve_seed(self, seed), read)
        self.warn_if_unconverged()
        return effects.compute_contrasts(average, predictor, values, check_prob(prob))

    def predict_survival(
        self,
        new: Any,
        times: Any,
        *,
        prob: float = DEFAULT_PROB,
        groups: Groups = "fitted",
        seed: int | None = None,
        read: Any = None,
    ) -> pd.DataFrame:
        """Return the probability that the response exceeds each time, before any censoring or truncation.

        Args:
            new: A frame, a path or a mapping of arrays with the predictors; None for the training rows.
            times: A number or a list of them, in the units of the response's column.
            prob: The probability in each HDI, between 0 and 1.
            groups: `"fitted"` or `"population"`, as for `predict`.
            seed: The seed for the effects of unseen groups; by default, the fit's.
            read: Options for reading `new` from a file.

        Returns:
            `mean sd hdi_low hdi_high` for each row and time. The index of `new` gains the level `time`.

        Raises:
            InputError: If the likelihood has no CDF, `times` are not finite numbers, or `new` is invalid.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.predict_survival({"income": [1000]}, [200, 1100])["mean"].round(1).tolist()
            [1.0, 0.0]
        """
        rows, terms = (
            prediction.encode_new_rows(self, new, groups, read),
            prediction.list_population_terms(self, groups),
        )
        self.warn_if_unconverged()
        return survival.predict_survival(self, rows, times, prob, resolve_seed(self, seed), terms)

    def plot_survival(
        self, by: str | None = None, *, prob: float = DEFAULT_PROB, ax: Axes | None = None
    ) -> Axes:
        """Draw the training rows' average survival curve over their Kaplan-Meier estimate.

        Left- and interval-censored rows get Turnbull's estimate instead.

        Args:
            by: A column of the model, with a curve for each value. One with over five numbers is split at its
                terciles.
            prob: The probability in each HDI, between 0 and 1.
            ax: The Matplotlib Axes to draw on; by default, that of a new figure.

        Returns:
            The Axes that was drawn on.

        Raises:
            InputError: If the likelihood has no CDF, or `by` is unknown or has more than 12 levels.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.plot_survival().get_ylabel()
            'Survival probability'
        """
        from bayesreg.plots.survival import draw_survival
        from bayesreg.results.survival_figure import compute_survival_curves

        curves = compute_survival_curves(self, by, prob, resolve_seed(self, None))
        return draw_survival(curves, self.design.encoder.response.column, prob, self._build_caption([]), ax)

    @check_keywords
    def update(
        self,
        more_rows: Any,
        *,
        draws: int | None = UNSET,
        tune: int | None = UNSET,
        chains: int = UNSET,
        cores: int | None = UNSET,
        seed: int | None = UNSET,
        max_seconds: float | None = UNSET,
        progress: bool | None = UNSET,
        target_accept: float | None = UNSET,
        read: Any = None,
    ) -> Self:
        """Sample the posterior of the training rows together with more rows.

        Given priors and the encoding are kept. Default priors are computed again from all the rows, so the
        result is one fit to all of them. The rows may have new groups, but no new level of a factor.

        Args:
            more_rows: A frame, a path or a mapping of arrays, with the response.
            draws, tune, chains, cores, seed, max_seconds, progress, target_accept: As for `bayesreg.fit`.
                Each one that is omitted keeps its value in this fit's `settings`.
            read: Options for reading a file.

        Returns:
            A new fit. This one is unchanged.

        Raises:
            InputError: If a setting is invalid, or the rows are invalid for the model, start a new time
                series, or exceed the size of a `covariance` noise matrix.
            ConvergenceError: If the draws fail the convergence checks. The error's `fit` holds them.
            SamplingError: If the sampler produced no draws.

        Examples:
            >>> import bayesreg as br
            >>> engel = br.datasets.load("engel")
            >>> br.fit("foodexp ~ income", engel[:100], seed=1).update(engel[100:]).n_rows
            235
        """
        from bayesreg.results.sampled import sample_result
        from bayesreg.results.updating import prepare_update

        settings = self.settings.replace(**select_fields(Settings, locals()))
        resolved, design = prepare_update(self, more_rows, read)
        with limit_time(settings.max_seconds):
            return sample_result(type(self), resolved, design, settings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, with the columns that the model uses, to one NetCDF file for `load_fit` or ArviZ.

        Args:
            path: The file to write. An existing file is replaced.

        Raises:
            BayesregError: If `path` cannot be written.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.save("engel.nc")
            >>> br.load_fit("engel.nc").summary().equals(fit.summary())
            True
        """
        from bayesreg.results.storage import iterate_file_chunks

        chunks = iterate_file_chunks(self)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
            stream.writelines(chunks)

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write a self-contained HTML report: the verdict, estimates, figures, checks, priors and seed.

        Args:
            path: The file to write. An existing file is replaced.

        Returns:
            `path`, as a `Path`.

        Raises:
            BayesregError: If `path` cannot be written.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.report("engel.html").name
            'engel.html'
        """
        from bayesreg.results.report import write_report

        self.warn_if_unconverged()
        return write_report(self, path)

    def build_description(self) -> Description:
        """Return the content of the text and HTML displays."""
        lines = [
            f"{self.resolved.likelihood.kind} likelihood, {self.resolved.likelihood.link_name} link, "
            f"{self.n_rows:,} rows, seed {self.settings.seed}",
            self.diagnostics.verdict,
            *survival.describe_censoring(self),
            *self.notes,
        ]
        table = summary.build_summary(self, DEFAULT_PROB)
        tables = {
            f"Posterior, with {format_percent(DEFAULT_PROB)} HDIs": table.dropna(axis="columns", how="all")
        }
        return Description(f"Fit of {self.model.formula}", lines, tables, self.diagnostics.problems)

    def _sample_posterior(self, draws: int | None, seed: int | None) -> Posterior:
        self.warn_if_unconverged()
        return self if draws is None else thin_draws(self, draws)

    def _compute_bands(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, groups: PopulationTerms
    ) -> pd.DataFrame:
        self.warn_if_unconverged()
        return prediction.compute_bands(self, rows, prob, resolve_seed(self, seed), scale, groups)

    def _compute_band_segments(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, groups: PopulationTerms
    ) -> modes.BandIntervals:
        return prediction.split_bands(self, rows, prob, resolve_seed(self, seed), scale, groups)

    def _compute_labellings(self) -> tuple[np.ndarray, np.ndarray]:
        self.warn_if_unconverged()
        return modes.count_labellings(self)
