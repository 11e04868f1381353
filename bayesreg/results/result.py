"""The methods that a sampled and an exact posterior share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.analysis import modes, prediction, trees
from bayesreg.analysis.categories import CATEGORY, decode_categories, expand_index, get_categories
from bayesreg.analysis.intervals import DEFAULT_PROB
from bayesreg.analysis.modes import BandIntervals
from bayesreg.analysis.posterior import BoundModel, Posterior, check_integer, resolve_seed
from bayesreg.analysis.prediction import Groups, Kind, PopulationTerms
from bayesreg.analysis.scales import Scale, build_back_transform, get_statistic
from bayesreg.design.encoder import Design
from bayesreg.draws import list_mixture_columns
from bayesreg.errors import InputError, join_names
from bayesreg.likelihoods.zero_mixture import Hurdle
from bayesreg.model import Model
from bayesreg.plots.description import Description, DisplayMixin
from bayesreg.resolve import prior_table

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Modes(DisplayMixin):
    """The posterior probabilities of the components of mixture priors. `Fit.modes` returns one.

    Attributes:
        components: Each coefficient's probability of each component.
        labellings: The probabilities of the likeliest combinations, indexed by each coefficient's component.
    """

    components: pd.DataFrame
    labellings: pd.Series

    def build_description(self) -> Description:
        best, *others = self.labellings.index
        triples = (zip(self.components.index, labelling, best, strict=True) for labelling in others)
        rows = [", ".join(f"{name}: {new}" for name, new, old in row if new != old) for row in triples]
        joint = self.labellings.set_axis(["the likeliest", *rows]).to_frame()
        tables = {
            "Components": self.components.assign(likeliest=best),
            "Combinations, by how they differ from the likeliest": joint,
        }
        return Description("Posterior modes", tables=tables)


def require_mixture_prior(result: BoundModel) -> None:
    """Raise `InputError` unless some coefficient has a prior with component indicators."""
    if not list_mixture_columns(result.resolved):
        raise InputError("No coefficient has a mixture or spike_slab prior, so there are no labelled modes.")


class Result(BoundModel, DisplayMixin):
    """The base class of `Fit` and `Exact`: a model's posterior given its training rows."""

    @property
    def model(self) -> Model:
        """The `Model` as the user specified it, without resolved defaults.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.model.formula
            'foodexp ~ income'
        """
        return self.resolved.model

    @property
    def n_rows(self) -> int:
        """The number of rows that were fitted.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.n_rows
            235
        """
        return self.design.streamed.n_rows if self.design.streamed else len(self.design)

    @property
    def n_dropped(self) -> int:
        """The number of rows that were dropped for missing values.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.n_dropped
            0
        """
        return self.design.n_dropped

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats on the encoding, the likelihood, weights, unidentified coefficients and omitted rows.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.notes
            ()
        """
        notes = [*self.design.encoder.notes, *self.resolved.likelihood.list_notes()]
        if weights := self.model.stated_weights:
            notes.append(weights.format_note())
        if unidentified := self.list_unidentified():
            scope = " where the response is positive" * isinstance(self.model.likelihood, Hurdle)
            notes.append(
                f"The rows do not identify {join_names(unidentified)}: their columns are constant or "
                f"collinear{scope}. Remove a term, or give them a prior."
            )
        if self.n_dropped:
            n_total = self.n_dropped + self.n_rows
            notes.append(f"Rows dropped for missing values: {self.n_dropped:,} of {n_total:,}.")
        if self.design.streamed:
            notes.append(
                f"All {self.n_rows:,} rows were fitted, but the training rows that are shown or predicted "
                f"are a sample of {len(self.design):,}."
            )
        return tuple(notes)

    @property
    def prior_table(self) -> pd.DataFrame:
        """A table of the priors that were used, with the defaults marked.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> bool(fit.prior_table["default"].all())
            True
        """
        return prior_table(self.resolved, self.design.encoder)

    def modes(self, top: int = 10) -> Modes:
        """Return the posterior probabilities of the components of mixture priors.

        Args:
            top: The number of combinations of components to list, in descending order of probability.

        Returns:
            `.components`, by coefficient and component, and `.labellings`, by combination.

        Raises:
            InputError: If no coefficient has a `mixture` or `spike_slab` prior, or `top` is below 1.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), prior="spike_slab", seed=1)
            >>> list(fit.modes().components)
            ['spike', 'slab']
        """
        require_mixture_prior(self)
        labellings = self._compute_labellings()
        likeliest = modes.rank_labellings(self, *labellings, check_integer("top", top, minimum=1))
        return Modes(modes.build_component_table(self, *labellings), likeliest)

    @property
    def inclusion(self) -> pd.Series:
        """The posterior inclusion probability of each coefficient under `spike_slab`; otherwise empty.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), prior="spike_slab", seed=1)
            >>> fit.inclusion.round(1).to_dict()
            {'income': 1.0}
        """
        components = self.modes(1).components if list_mixture_columns(self.resolved) else pd.DataFrame()
        return components.reindex(columns=["slab"])["slab"].dropna().rename("inclusion")

    def predict(
        self,
        new: Any = None,
        prob: float = DEFAULT_PROB,
        seed: int | None = None,
        *,
        scale: Scale = "formula",
        groups: Groups = "fitted",
        read: Any = None,
    ) -> pd.DataFrame:
        """Summarise the regression function and a new observation at each row of `new`.

        Args:
            new: A frame, a path or a mapping of arrays; by default, the training rows.
            prob: The probability in each HDI, between 0 and 1.
            seed: The seed for the noise and for unseen groups; by default, the fit's. An `Exact` needs none.
            scale: `"data"` describes `y` itself where the response is a function of it, such as `log(y)`.
                If `y` then has no mean, the first column is `median`.
            groups: `"population"` excludes group effects from the regression function. A new observation
                then comes from a new group.
            read: Options for reading `new` from a file.

        Returns:
            A table on the index of `new`, with `mean sd hdi_low hdi_high` for the regression function and
            `pred_sd pred_low pred_high` for a new observation. With group terms, `new_group` marks the rows
            of unseen groups. An `Exact` adds `parameter_var` and `noise_var`, which sum to `pred_sd ** 2`.
            If the training rows do not identify some row, it is NaN and a column `identified` is added.
            Under `ordinal` and `categorical`, the index gains the level `category`, and the only numbers are
            `mean sd hdi_low hdi_high` of its probability.

        Raises:
            InputError: If an argument is invalid, or `new` lacks a predictor or has an invalid value.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.predict({"income": [500, 1000]})["mean"].round(-1).tolist()
            [390.0, 630.0]
        """
        rows = prediction.encode_new_rows(self, new, groups, read)
        table = self._build_table(rows, prob, seed, scale, prediction.list_population_terms(self, groups))
        if self.resolved.groups and groups == "fitted":
            table["new_group"] = prediction.find_new_groups(rows).repeat(len(get_categories(self)) or 1)
        return table

    def predict_draws(
        self,
        new: Any = None,
        kind: Kind = "mean",
        seed: int | None = None,
        *,
        draws: int | None = None,
        scale: Scale = "formula",
        groups: Groups = "fitted",
        read: Any = None,
    ) -> xr.DataArray:
        """Return posterior draws of a prediction at each row of `new`.

        Args:
            new: A frame, a path or a mapping of arrays; by default, the training rows.
            kind: `"linear"` for the linear predictor, `"mean"` for the regression function, or
                `"predictive"` for a new observation.
            seed: The seed of the random draws; by default, the fit's, or 0 for an `Exact`.
            draws: The number of draws, as one chain. By default, all of a fit's draws, or 4 chains of 1,000
                independent draws for an `Exact`.
            scale: `"formula"` or `"data"`, as for `predict`.
            groups: `"fitted"` or `"population"`, as for `predict`.
            read: Options for reading `new` from a file.

        Returns:
            An array with the dimensions (chain, draw, row). Probabilities and log odds of categories have
            the further dimension `category`.

        Raises:
            InputError: As for `predict`, or if `kind="linear"` is combined with a back-transform.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.predict_draws({"income": [500, 1000]}, "predictive", draws=100).shape
            (1, 100, 2)
        """
        rows, source = (
            prediction.encode_new_rows(self, new, groups, read),
            self._sample_posterior(draws, seed),
        )
        transform, terms = build_back_transform(self, scale), prediction.list_population_terms(self, groups)
        values = prediction.draw_predictions(source, rows, kind, resolve_seed(source, seed), transform, terms)
        name = get_statistic(transform) if kind == "mean" else kind
        if kind == "predictive" and get_categories(self):
            values = decode_categories(self, values)
        trailing = {CATEGORY: get_categories(self)} if values.ndim > 3 else {}
        return trees.label_draws(name, values, rows.frame.index, **trailing)

    def _build_table(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, terms: PopulationTerms
    ) -> pd.DataFrame:
        """Return `_compute_bands` with its first column named by its statistic, and unidentified rows NaN."""
        identified_rows, is_identified = prediction.select_identified(self, rows)
        table = self._compute_bands(identified_rows, prob, seed, scale, terms)
        table = table.rename(columns={"mean": get_statistic(build_back_transform(self, scale))})
        if is_identified.all():
            return table
        is_identified = is_identified.repeat(len(categories := get_categories(self)) or 1)
        table = table.set_axis(np.flatnonzero(is_identified)).reindex(range(len(is_identified)))
        return table.set_axis(expand_index(rows.frame.index, categories)).assign(identified=is_identified)

    def _compute_bands(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, groups: PopulationTerms
    ) -> pd.DataFrame:
        """Return the numeric columns of `predict`."""
        raise NotImplementedError

    def _compute_band_segments(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, groups: PopulationTerms
    ) -> BandIntervals:
        """Return the disjoint segments of the HDIs of `_compute_bands`."""
        raise NotImplementedError

    def _sample_posterior(self, draws: int | None, seed: int | None) -> Posterior:
        """Return the default draws of the parameters or, if `draws` is given, one chain of that length."""
        raise NotImplementedError

    def _compute_labellings(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct joint component indicators (combination, coefficient), with probabilities."""
        raise NotImplementedError
