"""The convergence checks and their verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import product

import numpy as np

from bayesreg.convergence.statistics import summarise_chains
from bayesreg.draws import Draws
from bayesreg.errors import join_names
from bayesreg.sites import INDICATORS, Site

MAX_R_HAT, UNTRUSTED_R_HAT = 1.01, 1.05
MIN_ESS = 400
MAX_DIVERGENCE_RATE, UNTRUSTED_DIVERGENCE_RATE = 0.001, 0.01
# The maximum MCSE of a component's probability: for a few mixture coefficients, and for more than that.
MAX_INDICATOR_MCSE, MAX_INDICATOR_MCSE_OF_MANY, FEW_INDICATORS = 0.005, 0.0125, 16
_REMEDY = "Try more draws, or leave `draws` out."


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """The result of the convergence checks, which is a fit's `diagnostics`.

    Attributes:
        problems: A message for each check that failed, with a remedy.
        trusted: False if a check failed by so much that the draws should not be used.
        n_draws: The number of draws in all chains.
        divergences: The number of divergent draws.
        max_r_hat: The largest rank-normalised split R-hat; NaN if no parameter has one.
        min_ess: The smallest bulk or tail effective sample size (ESS).
        draws_multiplier: The estimated factor on the number of draws that would pass the R-hat, ESS and MCSE
            checks.
        statistics: By variable, the arrays `mean sd mcse_mean mcse_sd ess_bulk ess_tail r_hat`.

    Examples:
        >>> import bayesreg as br
        >>> diagnostics = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1).diagnostics
        >>> diagnostics.ok, diagnostics.problems
        (True, ())
    """

    problems: tuple[str, ...]
    trusted: bool
    n_draws: int
    divergences: int
    max_r_hat: float
    min_ess: float
    draws_multiplier: float
    statistics: Mapping[str, Mapping[str, np.ndarray]]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    @property
    def verdict(self) -> str:
        """The outcome in one line, with the largest R-hat, the smallest ESS and the divergences."""
        outcome = "passed" if self.ok else "narrowly missed" if self.trusted else "failed"
        return (
            f"Convergence checks {outcome}: largest R-hat {self.max_r_hat:.3f}, smallest ESS "
            f"{self.min_ess:,.0f}, {self.divergences:,} of {self.n_draws:,} draws divergent."
        )

    def __repr__(self) -> str:
        return "\n- ".join((self.verdict, *self.problems))

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{escape(problem)}</li>" for problem in self.problems)
        return f"<p>{escape(self.verdict)}</p>" + (f"<ul>{items}</ul>" if items else "")


def check_convergence(variables: Sequence[Site], draws: Draws, cores: int = 1) -> Diagnostics:
    """Apply every check to every variable, including group effects and component indicators."""
    statistics = {site.name: summarise_chains(draws.values[site.name], cores) for site in variables}
    tables = [(site, statistics[site.name]) for site in variables if site.size and site.name != INDICATORS]
    if not tables:  # a model with no unknowns
        return Diagnostics((), True, draws.stats["diverging"].size, 0, np.nan, np.inf, 0.0, statistics)
    r_hat, r_hat_name = _find_maximum([(variable, table["r_hat"]) for variable, table in tables])
    negated = [(variable, -np.minimum(table["ess_bulk"], table["ess_tail"])) for variable, table in tables]
    negated_ess, ess_name = _find_maximum(negated)
    ess, diverging = -negated_ess, draws.stats["diverging"]
    n_draws, divergences, rate = diverging.size, int(diverging.sum()), diverging.mean()
    problems, multiplier = [], max((r_hat - 1) / (MAX_R_HAT - 1), MIN_ESS / ess)

    if indicators := next((variable for variable in variables if variable.name == INDICATORS), None):
        mcse, name, indicator_r_hat = _find_max_indicator_mcse(indicators, draws.values[INDICATORS])
        max_mcse = MAX_INDICATOR_MCSE if indicators.shape[0] <= FEW_INDICATORS else MAX_INDICATOR_MCSE_OF_MANY
        multiplier = max(multiplier, (mcse / max_mcse) ** 2)
        if mcse > max_mcse:
            if indicator_r_hat > r_hat:
                r_hat, r_hat_name = indicator_r_hat, name
            problems.append(
                f"The probabilities of {name} have an MCSE of {mcse:.3f} (limit {max_mcse}). {_REMEDY}"
            )
    if r_hat > MAX_R_HAT:
        problems.append(
            f"The chains disagree about {r_hat_name}: R-hat is {r_hat:.3f} (limit {MAX_R_HAT}). Try more "
            "draws, then check for a prior that conflicts with the data, or a weakly identified term."
        )
    if ess < MIN_ESS:
        problems.append(f"{ess_name} has only {ess:.0f} effective draws (minimum {MIN_ESS}). {_REMEDY}")
    if rate > MAX_DIVERGENCE_RATE:
        problems.append(
            f"{divergences:,} of {n_draws:,} draws diverged, so part of the posterior may be missed. Try "
            "`target_accept=0.99`, or priors that rule out scales near zero."
        )
    # Constant chains have no R-hat, so they need a check of their own.
    if stuck := not any(np.any(table["sd"] > 0) for _, table in tables):
        problems.append("The chains never moved. Check for a prior or a fixed value in the wrong units.")
    if non_finite := [variable.name for variable, table in tables if not np.isfinite(table["mean"]).all()]:
        problems.append(
            f"Some draws of {join_names(non_finite)} are not finite. Try a prior with lighter tails."
        )
    failed = r_hat > UNTRUSTED_R_HAT or rate > UNTRUSTED_DIVERGENCE_RATE or stuck or non_finite
    r_hat = r_hat if r_hat > 0 else np.nan
    return Diagnostics(tuple(problems), not failed, n_draws, divergences, r_hat, ess, multiplier, statistics)


def _find_maximum(arrays: Sequence[tuple[Site, np.ndarray]]) -> tuple[float, str]:
    """Return the largest entry of the variables' `arrays`, and its name. A constant's NaN is ignored."""
    filled = [(variable, np.fmax(values, -np.inf)) for variable, values in arrays]
    variable, values = max(filled, key=lambda pair: pair[1].max(initial=-np.inf))
    return float(values.max()), _format_entry_name(variable, int(values.argmax()))


def _format_entry_name(variable: Site, index: int) -> str:
    if variable.rows:
        return variable.rows[index]
    labels = list(product(*variable.coords.values()))[index]
    return f"{variable.name}[{', '.join(map(str, labels))}]" if labels else variable.name


def _find_max_indicator_mcse(variable: Site, labels: np.ndarray) -> tuple[float, str, float]:
    """Return the largest MCSE of a component's probability, and that indicator's name and R-hat."""
    components = [*range(1, labels.max() + 1), 0] if labels.max() > 1 else [1]  # of two, one is redundant
    tables = (summarise_chains(labels == component) for component in components)
    table = max(tables, key=lambda table: table["mcse_mean"].max())
    index = int(table["mcse_mean"].argmax())
    return float(table["mcse_mean"][index]), _format_entry_name(variable, index), float(table["r_hat"][index])
