"""A model's evidence (marginal likelihood), and the comparison of models by Bayes factors."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from bayesreg.analysis.evidence.comparability import (
    check_evidence_exists,
    check_priors_are_shared,
    list_shared_priors,
)
from bayesreg.analysis.pairing import align_observations, build_observations
from bayesreg.analysis.posterior import Posterior, check_integer, resolve_seed
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.plots.description import Description, DisplayMixin
from bayesreg.results.exact import EmpiricalBayes, Exact


@dataclass(frozen=True, repr=False)
class Evidence(DisplayMixin):
    """An estimate of a model's evidence, as returned by `Fit.estimate_evidence`.

    Attributes:
        log_evidence: The log marginal likelihood of the response, on the formula's scale.
        mcse: Its Monte Carlo standard error.
    """

    log_evidence: float
    mcse: float

    def build_description(self) -> Description:
        line = f"{self.log_evidence:.3f} (Monte Carlo standard error {self.mcse:.2g})"
        return Description("Log evidence by bridge sampling", [line])


def estimate_fit_evidence(posterior: Posterior, seed: int | None) -> Evidence:
    """Estimate one model's evidence, as `Fit.estimate_evidence` documents."""
    check_evidence_exists(posterior)
    priors = list_shared_priors(posterior)
    if improper := next((shared for shared in priors if not shared.prior.proper), None):
        raise InputError(
            f"The {improper.prior.kind} prior on {improper.format_labels()} is improper, so the evidence is "
            f"defined only up to a constant. Give {improper.remedy}, or use `compare_evidence`, in which an "
            "improper prior that all models share cancels."
        )
    evidence = _estimate_evidence(posterior, seed)
    if priors:
        warnings.warn(
            f"The data chose the scale of the prior on {priors[0].format_labels()} (see `prior_table`), so "
            "this evidence uses them twice. For a Bayes factor, use `compare_evidence`, which checks that "
            "the models share such priors.",
            skip_file_prefixes=(str(Path(__file__).parent),),
        )
    return evidence


def compare_evidence(fits: Mapping[str, Any], *, seed: int | None = None) -> pd.DataFrame:
    """Rank models of the same rows by their evidence (marginal likelihood), and give Bayes factors.

    A prior that is improper, or whose scale was chosen from the data, must be shared by all the models: the
    same prior on the same parameter, in the same units. An improper prior's constant then cancels.

    Args:
        fits: By name: results of `fit`, whose evidence is estimated by bridge sampling, or of `exact`.
        seed: The seed of bridge sampling; by default, each fit's own.

    Returns:
        One row per model, the best first. `log_evidence` is on the data's scale, even for a response such as
        `log(y)`, and is up to a common constant under an improper prior. `mcse` is its Monte Carlo standard
        error, 0 for a closed form. `log_bayes_factor` is the difference from the best model. `probability`
        is the model's posterior probability, if all are equally probable a priori.

    Raises:
        InputError: If `fits` is not such a mapping; the models differ in their rows, response or weights;
            a prior that must be shared is not; or a model is a pseudo-posterior, streamed, or from
            `empirical_bayes`.
        ConvergenceError: If a fit's draws, or the estimate of its evidence, are unreliable.

    Examples:
        >>> import bayesreg as br
        >>> data = br.datasets.load("stackloss")
        >>> null = br.exact("stackloss ~ 1", data)
        >>> slope = br.exact("stackloss ~ airflow", data, prior=br.priors.Normal(mu=0, sigma=1))
        >>> br.compare_evidence({"null": null, "slope": slope})["probability"].round(3).to_dict()
        {'slope': 1.0, 'null': 0.0}
    """
    values = fits.values() if isinstance(fits, Mapping) else ()
    if not values or not all(isinstance(fit, Posterior | Exact) for fit in values):
        raise InputError(
            '`fits` must hold results of `fit` or `exact` by name, as in {"null": a, "full": b}.'
        )
    if seed is not None:
        check_integer("seed", seed, minimum=0)
    for name, fit in fits.items():
        with _prefix_errors(name):
            if isinstance(fit, EmpiricalBayes):
                raise InputError(
                    "`empirical_bayes` chose both precisions from the data to maximise the evidence, which "
                    "overstates it. Use `exact`, and give `prior` and `likelihood`."
                )
            check_evidence_exists(fit)
    # The evidence is a joint density, so it does not matter which rows a pointwise score is conditioned on.
    observed = {name: replace(build_observations(fit), conditionings=()) for name, fit in fits.items()}
    check_priors_are_shared(fits, align_observations(observed))

    rows = []
    for name, fit in fits.items():
        with _prefix_errors(name):
            evidence = _get_exact_evidence(fit) if isinstance(fit, Exact) else _estimate_evidence(fit, seed)
        log_jacobian = observed[name].weights @ observed[name].log_jacobian
        rows.append((evidence.log_evidence + log_jacobian, evidence.mcse))
    table = pd.DataFrame(rows, pd.Index(list(fits), name="model"), ["log_evidence", "mcse"])
    table["log_bayes_factor"] = table["log_evidence"] - table["log_evidence"].max()
    table["probability"] = np.exp(table["log_bayes_factor"]) / np.exp(table["log_bayes_factor"]).sum()
    return table.sort_values("log_evidence", ascending=False, kind="stable")


def _get_exact_evidence(exact: Exact) -> Evidence:
    """Return the evidence with a flat prior's density as 1, where the closed form has 1 / sqrt(2 pi)."""
    flat_count = sum(len(block.columns) for block in exact.resolved.blocks if not block.prior.proper)
    return Evidence(exact.solution.log_evidence + flat_count * np.log(2 * np.pi) / 2, 0.0)


def _estimate_evidence(posterior: Posterior, seed: int | None) -> Evidence:
    from bayesreg.analysis.evidence.estimation import estimate_log_evidence  # imports PyMC

    evidence = Evidence(*estimate_log_evidence(posterior, resolve_seed(posterior, seed)))
    cast(Any, posterior).warn_if_unconverged()
    return evidence


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    """Prefix the message of an error with the name of the model that caused it."""
    try:
        yield
    except ConvergenceError as error:
        raise ConvergenceError(f"{name!r}: {error}", error.fit) from None
    except InputError as error:
        raise InputError(f"{name!r}: {error}") from None
