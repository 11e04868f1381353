"""The results of `exact` and `empirical_bayes`: posteriors in closed form."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from bayesreg.analysis import summary, trees
from bayesreg.analysis.basis_size import fit_with_adequate_bases
from bayesreg.analysis.intervals import DEFAULT_PROB, check_prob
from bayesreg.analysis.modes import BandIntervals
from bayesreg.analysis.posterior import Posterior, build_scope, check_integer, create_rng
from bayesreg.analysis.prediction import PopulationTerms
from bayesreg.analysis.scales import Scale, build_back_transform
from bayesreg.design.encoder import Design
from bayesreg.draws import Draws, list_mixture_columns, list_sites
from bayesreg.errors import InputError
from bayesreg.oracle.marginals import Marginals
from bayesreg.oracle.mixture import Solution
from bayesreg.oracle.prediction import COLUMNS, Population, compute_band_segments, compute_bands
from bayesreg.oracle.rows import reduce_rows
from bayesreg.oracle.solution import solve_posterior
from bayesreg.plots.description import Description, format_percent
from bayesreg.priors import MvNormal, Prior
from bayesreg.resolve import Resolved
from bayesreg.resolve.carried_encoding import export_encoding
from bayesreg.results.parameter_figures import ParameterPlotMixin
from bayesreg.results.updating import prepare_update
from bayesreg.settings import Settings

if TYPE_CHECKING:
    import xarray as xr

_CHAINS, _DRAWS = 4, 1000


@dataclass(frozen=True, eq=False, repr=False)
class Exact(ParameterPlotMixin):
    """A model's posterior with no Monte Carlo error, as returned by `bayesreg.exact`.

    Every interval is a highest-density interval (HDI) of mass `prob`, which is 0.94 by default. Where the
    tails are too heavy for a moment to exist, a mean is NaN (infinite for a scale) and an sd is infinite.

    Attributes:
        resolved: The model with every prior filled in.
        design: The training rows, encoded.
        solution: The posterior, as a mixture of Normals.

    Examples:
        >>> import bayesreg as br
        >>> exact = br.exact("foodexp ~ income", br.datasets.load("engel"))
        >>> exact.mean.round(1)["income"].item(), exact.cov.shape
        (0.5, (2, 2))
    """

    solution: Solution

    @property
    def mean(self) -> pd.Series:
        """The coefficients' posterior means; NaN for those that only the default prior determines."""
        means = self.solution.coefficients.compute_moments()[0] * self._build_identified_mask()
        return pd.Series(means, self._coefficient_index, name="mean")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' posterior covariance, with NaN where `mean` has it."""
        mask = self._build_identified_mask()
        covariance = self.solution.compute_covariance() * mask * mask[:, None]
        return pd.DataFrame(covariance, self._coefficient_index, self._coefficient_index)

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood of the response, on the formula's scale.

        It comes with a `UserWarning` where a prior's scale was computed from the data, as every default is.

        Raises:
            InputError: A prior is improper.

        Examples:
            >>> import bayesreg as br
            >>> prior, noise = br.priors.Normal(mu=0, sigma=1), br.likelihoods.Normal(sigma=1)
            >>> exact = br.exact("y ~ 0 + x", {"x": [1.0], "y": [0.0]}, prior=prior, likelihood=noise)
            >>> round(exact.log_evidence, 3)  # the log density of Normal(0, sqrt(2)) at 0
            -1.266
        """
        blocks, settings = self.resolved.mean.blocks, self.resolved.likelihood.list_settings()
        group_sds = (sd for group in self.resolved.groups for sd in group.sds)
        priors = [*(block.prior for block in blocks), *settings.values(), *group_sds]
        if improper := [prior.kind for prior in priors if isinstance(prior, Prior) and not prior.proper]:
            raise InputError(
                f"The {improper[0]} prior is improper, so the evidence is defined only up to a constant. "
                "Give every parameter a proper prior."
            )
        if self.resolved.has_data_dependent_prior():
            warnings.warn(
                "The data chose the scale of a prior (see `prior_table`), so this evidence uses them twice. "
                "For a Bayes factor, give every prior's numbers yourself.",
                stacklevel=2,
            )
        return self.solution.log_evidence

    @cached_property
    def _seeded_draws(self) -> Posterior:
        """The draws from which a smooth's effective degrees of freedom and residuals are computed."""
        return self._sample_posterior(None, 0)

    def build_marginals(self) -> dict[str, Marginals]:
        """Return the marginal distribution of each row of the summary, by name."""
        coef, *others = list_sites(self.resolved, self.design.encoder)
        coefficients = Marginals(self.solution.coefficients)
        marginals = {row: coefficients.take_row(k) for k, row in enumerate(coef.rows)}
        for other in others:
            marginals.update(zip(other.rows, self.solution.hyperparameters.get(other.name, ()), strict=True))
        return marginals

    def summary(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Summarise the marginal posterior of each parameter.

        Args:
            prob: The probability of each HDI.

        Returns:
            One row for each parameter, with the columns `mean sd hdi_low hdi_high`. Under a mixture prior it
            also has the columns that `Fit.summary` adds.

        Raises:
            InputError: `prob` is not between 0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> exact = br.exact("foodexp ~ income", br.datasets.load("engel"))
            >>> list(exact.summary().index)
            ['Intercept', 'income', 'sigma']
        """
        prob, marginals = check_prob(prob), self.build_marginals()
        batches = [Marginals(self.solution.coefficients), *[*marginals.values()][self.resolved.mean.size :]]
        means, variances = np.hstack([batch.compute_moments() for batch in batches])
        columns = {"mean": means, "sd": np.sqrt(variances)}
        if list_mixture_columns(self.resolved):
            hdis = [marginal.compute_segments(prob).tolist() for marginal in marginals.values()]
            columns |= summary.build_mode_columns(
                hdis, self.modes(1).components, self.design.encoder.mean.names
            )
        else:
            ends = np.vstack([batch.compute_hdi(prob) for batch in batches])
            columns["hdi_low"], columns["hdi_high"] = ends.T
        table = pd.DataFrame(columns, index=pd.Index(list(marginals), name="parameter"))
        if self.resolved.list_smooths(self.design.encoder):
            table = summary.replace_basis_rows(self._seeded_draws, table, prob)
        return summary.mark_unidentified(self, table)

    def probability(self, name: str, low: float | None = None, high: float | None = None) -> float:
        """Compute the posterior probability that a parameter lies in a range.

        Args:
            name: A row of the summary.
            low: The lower end; unbounded by default.
            high: The upper end; unbounded by default.

        Returns:
            The probability that the parameter is between `low` and `high`.

        Raises:
            InputError: `name` is unknown or not identified, or `low` and `high` are not ordered numbers.

        Examples:
            >>> import bayesreg as br
            >>> exact = br.exact("foodexp ~ income", br.datasets.load("engel"))
            >>> round(exact.probability("income", low=0.45, high=0.5), 1)
            0.8
        """
        return float(self._get_marginal(name).compute_probability(*summary.check_range(low, high))[0])

    def hdi(self, name: str, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Compute a parameter's HDI, which is a union of intervals if its posterior is multimodal.

        Args:
            name: A row of the summary.
            prob: The total probability of the intervals.

        Returns:
            One row for each interval, with the columns `low high probability`.

        Raises:
            InputError: `name` is unknown or not identified, or `prob` is not between 0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> exact = br.exact("foodexp ~ income", br.datasets.load("engel"))
            >>> exact.hdi("income").round(2).to_numpy().tolist()
            [[0.46, 0.51, 0.94]]
        """
        return summary.build_interval_table(self._get_marginal(name).compute_segments(check_prob(prob)))

    def group_effects(self, prob: float = DEFAULT_PROB) -> pd.DataFrame:
        """Summarise each group's deviation from the population coefficients.

        Args:
            prob: The probability of each HDI.

        Returns:
            `mean sd hdi_low hdi_high`, indexed by factor, term and level.

        Raises:
            InputError: The formula has no group term, or `prob` is not between 0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> exact = br.exact("invest ~ value + (1 | firm)", br.datasets.load("grunfeld"))
            >>> exact.group_effects().shape
            (11, 4)
        """
        prob, terms, parts = check_prob(prob), self.design.encoder.groups, []
        if not terms:
            raise InputError("The formula has no group term such as (1 | site).")
        for effects in self.solution.iter_effects(terms):
            means, variances = effects.compute_moments()
            parts.append(np.column_stack([means, np.sqrt(variances), effects.compute_hdi(prob)]))
        keys = [key for term in terms for key in product([term.factor], term.columns, term.levels)]
        index = pd.MultiIndex.from_tuples(keys, names=["factor", "term", "level"])
        table = pd.DataFrame(np.vstack(parts), index, ["mean", "sd", "hdi_low", "hdi_high"])
        return table.sort_index(level=["factor", "term"], sort_remaining=False)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The result of `to_idata()` with its default arguments."""
        return self.to_idata()

    def to_idata(self, draws: int = _DRAWS, chains: int = _CHAINS, seed: int | None = None) -> xr.DataTree:
        """Draw independent samples from the posterior, for ArviZ.

        Args:
            draws: The number of draws in each chain.
            chains: The number of chains.
            seed: The random seed; 0 by default.

        Returns:
            A tree with the group `posterior`, whose variables are named as on a `Fit`.

        Raises:
            InputError: `draws` or `chains` is not a positive integer, or `seed` is not a valid seed.

        Examples:
            >>> import bayesreg as br
            >>> exact = br.exact("foodexp ~ income", br.datasets.load("engel"))
            >>> exact.to_idata(draws=100, chains=2)["posterior"]["coef"].shape
            (2, 100, 2)
        """
        posterior = self._draw_posterior(chains, draws, seed)
        return trees.build_data_tree({"posterior": trees.build_parameter_group(posterior)})

    def update(self, more_rows: Any, *, read: Any = None) -> Exact:
        """Condition the posterior on more rows.

        Given priors and the encoding are kept. Default priors are computed again from all the rows, so the
        result equals one fit to all of them. The rows may have new groups, but no new level of a factor.

        Args:
            more_rows: A frame, a path or a mapping of arrays, with the response.
            read: Options for reading a file.

        Returns:
            A new posterior. This one is unchanged.

        Raises:
            InputError: The rows are invalid for the model, start a new time series, or exceed the size of a
                `covariance` noise matrix.

        Examples:
            >>> import bayesreg as br
            >>> engel = br.datasets.load("engel")
            >>> br.exact("foodexp ~ income", engel[:100]).update(engel[100:]).n_rows
            235
        """
        resolved, design = prepare_update(self, more_rows, read)
        return solve_exact(resolved, design)

    def to_prior(self) -> MvNormal:
        """Convert the coefficients' posterior to a prior for another model.

        With known noise and fixed scales the prior equals the posterior. Otherwise it matches only the mean
        and the covariance, whereas `update` loses nothing.

        Returns:
            An `mv_normal` prior. It carries this model's encoding (centres, knots, levels and date origins),
            under which the next rows are then encoded.

        Raises:
            InputError: The model has a mixture prior, or the posterior has no finite covariance.

        Examples:
            >>> import bayesreg as br
            >>> exact = br.exact("foodexp ~ income", br.datasets.load("engel"))
            >>> list(exact.to_prior().coefficients)
            ['Intercept', 'income']
        """
        if list_mixture_columns(self.resolved):
            raise InputError("One Normal cannot represent the modes of a mixture's posterior. Use `update`.")
        if not np.isfinite(cov := self.solution.compute_covariance()).all():
            raise InputError("The posterior's tails are too heavy for it to have a covariance. Use `update`.")
        encoder, mu = self.design.encoder, self.solution.coefficients.compute_moments()[0]
        return MvNormal(mu=mu, cov=cov, coefficients=encoder.mean.names, encoding=export_encoding(encoder))

    def build_description(self) -> Description:
        lines = [f"{self.resolved.likelihood.kind} likelihood, {self.n_rows:,} rows", *self.notes]
        heading = f"Posterior, with {format_percent(DEFAULT_PROB)} HDIs"
        tables = {heading: self.summary().dropna(axis="columns", how="all")}
        return Description(f"Exact posterior of {self.model.formula}", lines, tables)

    def _build_identified_mask(self) -> np.ndarray:
        """Return 1 for each coefficient that is identified, and NaN for the others."""
        return np.where(self.resolved.mean.find_unidentified_coefficients(), np.nan, 1.0)

    def _get_marginal(self, name: str) -> Marginals:
        summary.check_identified(self, name)
        return summary.look_up_parameter(self.build_marginals(), name)

    @property
    def _coefficient_index(self) -> pd.Index:
        return pd.Index(self.design.encoder.mean.names, name="coefficient")

    def _sample_posterior(self, draws: int | None, seed: int | None) -> Posterior:
        return self._draw_posterior(*((_CHAINS, _DRAWS) if draws is None else (1, draws)), seed)

    def _compute_bands(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, groups: PopulationTerms
    ) -> pd.DataFrame:
        transform, population = build_back_transform(self, scale), _build_population(rows, groups)
        table = compute_bands(self.solution, self.design, rows, check_prob(prob), transform, population)
        return pd.DataFrame(table, index=rows.frame.index, columns=COLUMNS, copy=False)

    def _compute_band_segments(
        self, rows: Design, prob: float, seed: int | None, scale: Scale, groups: PopulationTerms
    ) -> BandIntervals:
        transform, population = build_back_transform(self, scale), _build_population(rows, groups)
        return compute_band_segments(self.solution, self.design, rows, prob, transform, population)

    def _compute_labellings(self) -> tuple[np.ndarray, np.ndarray]:
        return self.solution.labellings

    def _draw_posterior(self, chains: int, draws: int, seed: int | None) -> Posterior:
        """Return draws as a `Posterior`, for a fit's analyses. Independent draws need no diagnostics."""
        settings = Settings(chains=chains, seed=seed)
        count = settings.chains * check_integer("draws", draws, minimum=1)
        pooled = self.solution.draw_variables(count, create_rng(settings.seed or 0, "exact"))
        values = {name: array.reshape(chains, draws, *array.shape[1:]) for name, array in pooled.items()}
        return Posterior(self.resolved, self.design, Draws(values, {}), cast(Any, None), settings)


def _build_population(rows: Design, terms: PopulationTerms) -> Population:
    """Return the varying columns of the group terms `terms`, which need no group labels in `rows`."""
    return {term: rows.encoder.groups[term].varying.build_matrix(build_scope(rows)) for term in terms}


@dataclass(frozen=True, eq=False, repr=False)
class EmpiricalBayes(Exact):
    """The posterior at the two precisions that maximise the evidence, as returned by `empirical_bayes`.

    Attributes:
        noise_precision: The reciprocal of the noise's variance; scikit-learn's `alpha_`.
        coef_precision: The reciprocal of each slope's prior variance; scikit-learn's `lambda_`.
        evidence_trace: The objective at the start and after each iteration; scikit-learn's `scores_`.

    Examples:
        >>> import bayesreg as br
        >>> ridge = br.empirical_bayes("foodexp ~ income", br.datasets.load("engel"))
        >>> round(ridge.noise_precision**-0.5)  # the noise's sd
        114
    """

    noise_precision: float
    coef_precision: float
    evidence_trace: tuple[float, ...]

    @property
    def n_iterations(self) -> int:
        """The number of fixed-point updates; scikit-learn's `n_iter_`."""
        return len(self.evidence_trace) - 1

    @property
    def prior_table(self) -> pd.DataFrame:
        """The priors in effect, with the source of each."""
        table = super().prior_table
        table.iloc[-1, table.columns.get_loc("source")] = self.resolved.mean.blocks[-1].source
        return table

    def build_description(self) -> Description:
        description = super().build_description()
        line = (
            f"The evidence is maximised at noise precision {self.noise_precision:.5g} and coefficient "
            f"precision {self.coef_precision:.5g}. The intervals take both as known."
        )
        return replace(description, lines=[*description.lines, line])


def solve_exact(resolved: Resolved, design: Design) -> Exact:
    """Return the posterior of a resolved model, after enlarging any smooth's basis that is too small."""

    def solve_design(resolved: Resolved, design: Design) -> Exact:
        return Exact(resolved, design, solve_posterior(resolved, reduce_rows(resolved.model, design)))

    return fit_with_adequate_bases(solve_design, lambda exact: exact._seeded_draws, resolved, design)
