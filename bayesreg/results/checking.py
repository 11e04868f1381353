"""The methods of `Fit` for cross-validation, goodness of fit, prior sensitivity and export to ArviZ."""

import os
import warnings
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesreg.analysis import adequacy, export, sensitivity
from bayesreg.analysis.intervals import DEFAULT_PROB, check_prob, summarise_draws
from bayesreg.analysis.posterior import Posterior, check_integer, resolve_seed
from bayesreg.errors import ConvergenceWarning, InputError
from bayesreg.results.evidence import Evidence, estimate_fit_evidence
from bayesreg.results.ranking import KFold, Loo, compute_kfold, compute_loo

if TYPE_CHECKING:
    import xarray as xr

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


class CheckMixin(Posterior):
    """The model-checking methods of `Fit`."""

    def warn_if_unconverged(self) -> None:
        """Issue a `ConvergenceWarning` if a convergence check failed. Every output calls this.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.warn_if_unconverged()
        """
        _warn_of_problems(self.diagnostics.problems, ConvergenceWarning)

    def loo(self, max_refits: int = 20) -> Loo:
        """Run leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS-LOO).

        Group effects that a row dominates are integrated out. Under `ar1` with no group terms, a row is
        predicted from earlier rows. A row whose Pareto k is too high is scored by refitting without it.

        Args:
            max_refits: The maximum number of refits. If more rows need one, none is refitted, and a warning
                is issued.

        Returns:
            A `Loo`, with `.elpd`, `.se`, `.p` and `.pareto_k`.

        Raises:
            InputError: If `max_refits` is not a non-negative integer, or the fit was streamed.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> round(fit.loo().elpd, -2)
            -1500.0
        """
        self.warn_if_unconverged()
        if check_integer("max_refits", max_refits, minimum=0) not in self._loo_cache:
            self._loo_cache[max_refits] = compute_loo(self, max_refits)
        _warn_of_problems(self._loo_cache[max_refits].problems, UserWarning)
        return self._loo_cache[max_refits]

    def kfold(self, k: int = 10, by: Any = None, seed: int = 0) -> KFold:
        """Run K-fold cross-validation, refitting once per fold.

        Args:
            k: The number of folds.
            by: A column of the model, or one label per row. Rows with the same value share a fold.
            seed: The seed of the folds. They depend only on it and on the rows, so models are comparable.

        Returns:
            A `KFold`, with `.elpd`, `.se`, `.p` and `.folds`.

        Raises:
            InputError: If `k` or `by` is invalid, the fit was streamed, or a fold cannot be fitted.
            ConvergenceError: If a refit fails to converge.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.kfold(2).folds.nunique()
            2
        """
        result = compute_kfold(self, k, by, seed)
        _warn_of_problems(result.fit_problems, ConvergenceWarning)
        return result

    def estimate_evidence(self, *, seed: int | None = None) -> Evidence:
        """Estimate the evidence (marginal likelihood) by bridge sampling. See also `compare_evidence`.

        Under a prior with local scales that a fit does not store (`horseshoe`, `r2d2`), the model is sampled
        once more, with the fit's settings.

        Args:
            seed: The seed of the proposal's draws; by default, the fit's.

        Returns:
            An `Evidence`, with `.log_evidence` on the formula's scale, and its Monte Carlo error `.mcse`.

        Raises:
            InputError: If a prior is improper, the fit is a pseudo-posterior (survey weights, or a sandwich
                adjustment) or was streamed, or its chains have fewer than 100 draws.
            ConvergenceError: If the draws cannot be trusted, or `mcse` would exceed 0.2.

        Warns:
            UserWarning: If a prior's scale was chosen from the data.

        Examples:
            >>> import bayesreg as br
            >>> prior = br.priors.Normal(mu=0, sigma=100)
            >>> noise = br.likelihoods.Normal(sigma=br.priors.HalfStudentT(sigma=100))
            >>> model = br.Model("foodexp ~ income", prior=prior, intercept_prior=prior, likelihood=noise)
            >>> fit = br.fit(model, br.datasets.load("engel"), seed=1)
            >>> round(fit.estimate_evidence().log_evidence)
            -1461
        """
        return estimate_fit_evidence(self, seed)

    def r2(self, prob: float = DEFAULT_PROB) -> pd.Series:
        """Summarise Bayesian R^2, var(fitted) / (var(fitted) + var(residuals)).

        Under a binomial likelihood it is for one trial.

        Args:
            prob: The probability in each HDI, between 0 and 1.

        Returns:
            `mean sd hdi_low hdi_high`.

        Raises:
            InputError: If `prob` is not between 0 and 1, or the fit was streamed.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> print(round(fit.r2()["mean"], 1))
            0.8
        """
        check_prob(prob)
        self.warn_if_unconverged()
        return pd.Series(summarise_draws(adequacy.compute_r2_draws(self), prob), dtype=float, name="r2")

    def residuals(self, *, loo: bool | None = None) -> pd.DataFrame:
        """Return the residuals of the training rows.

        Args:
            loo: Whether to leave each row out of its own prediction. The default is True under partial
                pooling (group terms, or a prior with a learned scale), where in-sample residuals rise with
                `fitted`.

        Returns:
            `observed`, `fitted`, `residual` and `standardised` (the residual over its sd) for each row.

        Raises:
            InputError: If `loo` is not True, False or None.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> list(fit.residuals())
            ['observed', 'fitted', 'residual', 'standardised']
        """
        if loo not in (True, False, None):
            raise InputError(f"`loo` must be True, False or None, not {loo!r}.")
        self.warn_if_unconverged()
        loo = adequacy.has_partial_pooling(self) if loo is None else loo
        return adequacy.compute_residuals(self, np.arange(len(self.design)), loo)

    def coverage(self, new: Any = None, *, seed: int | None = None, read: Any = None) -> pd.DataFrame:
        """Return the empirical coverage of central predictive intervals, on at most 10,000 rows.

        Args:
            new: Rows with their responses; by default, the training rows, each left out of its prediction.
            seed: The seed of the random draws; by default, the fit's.
            read: Options for reading `new` from a file.

        Returns:
            By `nominal` level: the `observed` coverage, the range `low` to `high` that holds a calibrated
            model's coverage 94% of the time, and `n_rows`.

        Raises:
            InputError: If `new` is empty, or lacks the response or a predictor.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> fit.coverage().index.name
            'nominal'
        """
        self.warn_if_unconverged()
        return adequacy.compute_coverage(self, new, resolve_seed(self, seed), read)

    def prior_sensitivity(self) -> pd.DataFrame:
        """Measure each parameter's sensitivity to power-scaling of the prior and of the likelihood.

        Returns:
            `prior`, `likelihood` and a `diagnosis` for each parameter. The first two measure the change in
            the posterior when that factor is raised to a power. A value above 0.05 indicates sensitivity.

        Raises:
            InputError: If the fit was streamed.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> list(fit.prior_sensitivity())
            ['prior', 'likelihood', 'diagnosis']
        """
        self.warn_if_unconverged()
        return sensitivity.compute_prior_sensitivity(self)

    def to_idata(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
        log_prior: bool = False,
        seed: int | None = None,
    ) -> xr.DataTree:
        """Return a new `idata`, with the optional groups that some of ArviZ's functions need.

        Args:
            log_likelihood: Whether to add the log likelihood of every draw and training row. The pointwise
                groups then use the distributions that `loo` uses, and repeat a row by its frequency weight.
            posterior_predictive: Whether to add a replicated response for every draw and training row.
            prior: Whether to add 1,000 draws from the priors (`prior`), and their responses
                (`prior_predictive`).
            log_prior: Whether to add the log prior density of every draw.
            seed: The seed of the random draws; by default, the fit's.

        Returns:
            The groups `posterior`, `sample_stats`, `observed_data`, `constant_data` and those requested.

        Raises:
            InputError: If `prior` is requested under an improper prior, or `log_likelihood` of a streamed
                fit.

        Examples:
            >>> import bayesreg as br
            >>> fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
            >>> "log_likelihood" in fit.to_idata(log_likelihood=True).children
            True
        """
        self.warn_if_unconverged()
        return export.build_idata(
            self,
            resolve_seed(self, seed),
            log_likelihood=log_likelihood,
            posterior_predictive=posterior_predictive,
            prior=prior,
            log_prior=log_prior,
        )

    @cached_property
    def _loo_cache(self) -> dict[int, Loo]:
        return {}


def _warn_of_problems(problems: tuple[str, ...], category: type[Warning]) -> None:
    if problems:
        warnings.warn(" ".join(problems), category, skip_file_prefixes=(_PACKAGE_PREFIX,))
