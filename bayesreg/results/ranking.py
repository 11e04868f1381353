"""Cross-validation results, and model comparison by expected log predictive density (ELPD)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg.analysis import psis, validation
from bayesreg.analysis.comparison import build_comparison_table, compute_total_and_se
from bayesreg.analysis.pairing import (
    Observations,
    align_observations,
    build_observations,
    choose_conditioning,
)
from bayesreg.analysis.posterior import Posterior
from bayesreg.errors import InputError
from bayesreg.noise import Conditioning
from bayesreg.plots.description import Description, DisplayMixin


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation(DisplayMixin):
    """A model's out-of-sample predictive scores, on the scale of the formula's response.

    It holds no draws, so it is cheap to keep or to send to another process.
    """

    variants: Sequence[Mapping[str, np.ndarray]]  # scores by conditioning, the reported ones first
    observed: Observations
    fit_problems: tuple[str, ...]  # the convergence checks that failed in the fit or its refits

    @property
    def scores(self) -> Mapping[str, np.ndarray]:
        """The reported scores, as an array over the rows for each name."""
        return self.variants[0]

    def select_conditioning(self, conditioning: Conditioning | None) -> Self:
        """Return this result under one of `observed.conditionings`, or unchanged if it has none."""
        if not (conditioning and self.observed.conditionings):
            return self
        variant = self.variants[self.observed.conditionings.index(conditioning)]
        observed = replace(self.observed, conditionings=[conditioning])
        return replace(self, variants=[variant], observed=observed)

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the rows. Higher is better."""
        return compute_total_and_se(self.scores["held_out"], self.observed)[0]

    @property
    def se(self) -> float:
        """The standard error of `elpd`, over the units that were left out."""
        return compute_total_and_se(self.scores["held_out"], self.observed)[1]

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return compute_total_and_se(self.scores["in_sample"] - self.scores["held_out"], self.observed)[0]

    @property
    def elpd_i(self) -> pd.Series:
        """Each row's term of `elpd`, before it is multiplied by the row's weight."""
        return self._get_row_scores("held_out", "elpd_i")

    @property
    def n_bad_k(self) -> int:
        """The number of rows whose term is unreliable."""
        return 0

    def _format_scores(self, method: str, *details: str, warnings: tuple[str, ...] = ()) -> Description:
        title = f"{method} of {self.observed.label}, {len(self.observed.y):,} rows"
        totals = f"elpd {self.elpd:.1f} (standard error {self.se:.1f}), effective parameters {self.p:.1f}"
        return Description(title, [totals, *details], warnings=(*self.fit_problems, *warnings))

    def _get_row_scores(self, score: str, name: str | None = None) -> pd.Series:
        return pd.Series(self.scores[score], self.observed.index, name=name or score, copy=True)


@dataclass(frozen=True, eq=False, repr=False)
class Loo(CrossValidation):
    """Leave-one-out cross-validation. `good_k` is the largest Pareto k that is reliable."""

    good_k: float

    @property
    def pareto_k(self) -> pd.Series:
        """Each row's Pareto k, a measure of its influence. A refitted row keeps its k."""
        return self._get_row_scores("pareto_k")

    @property
    def refitted(self) -> pd.Series:
        """Whether each row's term came from a refit without that row."""
        return self._get_row_scores("refitted")

    @property
    def n_bad_k(self) -> int:
        """The number of rows whose k is too high and which were not refitted."""
        return int(np.sum((self.scores["pareto_k"] > self.good_k) & ~self.scores["refitted"]))

    @property
    def problems(self) -> tuple[str, ...]:
        """A message if the estimate is unreliable, with remedies; otherwise empty."""
        if not self.n_bad_k:
            return ()
        return (
            f"Leave-one-out is unreliable for {self.n_bad_k:,} of {len(self.observed.y):,} rows, whose "
            f"Pareto k is over {self.good_k:.2g} with no refit. Use `kfold`, or raise `max_refits`.",
        )

    def build_description(self) -> Description:
        details = f"Largest Pareto k {self.pareto_k.max():.2f}; rows refitted: {self.refitted.sum()}"
        return self._format_scores("Leave-one-out cross-validation", details, warnings=self.problems)


@dataclass(frozen=True, eq=False, repr=False)
class KFold(CrossValidation):
    """K-fold cross-validation."""

    @property
    def folds(self) -> pd.Series:
        """Each row's fold, counting from 0."""
        return self._get_row_scores("fold")

    def build_description(self) -> Description:
        return self._format_scores(f"{self.folds.max() + 1}-fold cross-validation")


def compute_loo(posterior: Posterior, max_refits: int) -> Loo:
    """Run PSIS-LOO, refitting at most `max_refits` rows. Issue no warnings."""
    scores, good_k = validation.run_loo(posterior, max_refits), psis.compute_k_threshold(posterior.n_draws)
    return Loo(scores, build_observations(posterior), posterior.diagnostics.problems, good_k)


def compute_kfold(posterior: Posterior, k: int, by: Any, seed: int) -> KFold:
    """Run `k`-fold cross-validation, as `Fit.kfold` documents. Issue no warnings."""
    scores, refit_problems = validation.run_kfold(posterior, k, by, seed)
    observed = build_observations(posterior, by_block=by is not None)
    problems = (*posterior.diagnostics.problems, *refit_problems)
    return KFold(scores, replace(observed, units=scores[0]["unit"]), problems)


def compare(fits: Mapping[str, Any]) -> pd.DataFrame:
    """Rank models of the same rows by their expected log predictive density (ELPD).

    Under `ar1` noise, rows are conditioned on later ones only if some model has group terms or covariance
    noise.

    Args:
        fits: By name: fits, which are scored by `loo()`, or results of `loo()` or of `kfold()`.

    Returns:
        One row per model, the best first. `elpd` and its `se` are on the data's scale, even for a response
        such as `log(y)`. `elpd_diff` is the difference from the best model and `dse` its standard error.
        `weight` is the stacking weight. `n_bad_k` counts the rows whose score is unreliable.

    Raises:
        InputError: If `fits` is not such a mapping, or the models differ in their rows, response, weights
            or folds, or their scores are not comparable, as a density and a probability are not.

    Examples:
        >>> import bayesreg as br
        >>> data = br.datasets.load("engel")
        >>> plain = br.fit("foodexp ~ income", data, seed=1)
        >>> logged = br.fit("log(foodexp) ~ log(income)", data, seed=1)
        >>> list(br.compare({"plain": plain, "logged": logged}).index)
        ['logged', 'plain']
    """
    values = fits.values() if isinstance(fits, Mapping) else ()
    if not values or not all(isinstance(fit, Posterior | CrossValidation) for fit in values):
        raise InputError('`fits` must hold sampled fits by name, as in {"plain": fit, "robust": other_fit}.')
    observed = {
        name: fit.observed if isinstance(fit, CrossValidation) else build_observations(fit)
        for name, fit in fits.items()
    }
    orders = align_observations(observed)
    scores = {name: fit if isinstance(fit, CrossValidation) else fit.loo() for name, fit in fits.items()}
    conditioning, pointwise = choose_conditioning(observed), {}
    scores = {name: score.select_conditioning(conditioning) for name, score in scores.items()}
    first = next(iter(scores.values()))
    for name, score in scores.items():
        if not _has_same_folds(first, score, orders[name]):
            raise InputError("All of `fits` must be scored by `loo`, or all by `kfold` with the same folds.")
        pointwise[name] = (score.scores["held_out"] + score.observed.log_jacobian)[orders[name]]
    table = build_comparison_table(pointwise, first.observed)
    return table.assign(n_bad_k=[scores[name].n_bad_k for name in table.index])


def _has_same_folds(first: CrossValidation, other: CrossValidation, order: np.ndarray) -> bool:
    """Return whether both scores partition the rows into the same folds and units, however numbered."""
    if not (isinstance(first, KFold) and isinstance(other, KFold)):
        return isinstance(first, KFold) == isinstance(other, KFold)
    return all(
        np.array_equal(pd.factorize(first.scores[key])[0], pd.factorize(other.scores[key][order])[0])
        for key in ("fold", "unit")
    )
