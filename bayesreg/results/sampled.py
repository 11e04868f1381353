"""Sampling a resolved model into a result, and enforcing its convergence checks."""

import warnings
from functools import partial
from pathlib import Path

from bayesreg.analysis.basis_size import fit_with_adequate_bases
from bayesreg.analysis.posterior import Posterior
from bayesreg.analysis.sandwich import adjust_draws, needs_adjustment
from bayesreg.convergence import Diagnostics
from bayesreg.design.encoder import Design
from bayesreg.errors import ConvergenceError, ConvergenceWarning
from bayesreg.resolve import Resolved
from bayesreg.sampling import sample_regression
from bayesreg.settings import Settings

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def sample_result[R: Posterior](
    result_class: type[R], resolved: Resolved, design: Design, settings: Settings
) -> R:
    """Sample the posterior, and return it as a `result_class` if its draws can be trusted."""

    def sample_design(resolved: Resolved, design: Design) -> R:
        nonlocal settings  # a generated seed serves every refit, so that it reproduces the result
        adjust = partial(adjust_draws, resolved, design) if needs_adjustment(resolved) else None
        sampled = sample_regression(resolved, design, settings, adjust=adjust)
        settings = sampled.settings
        return result_class(resolved, design, sampled.draws, sampled.diagnostics, settings)

    result = fit_with_adequate_bases(sample_design, lambda posterior: posterior, resolved, design)
    enforce_convergence(result.diagnostics, result)
    return result


def enforce_convergence(diagnostics: Diagnostics, result: object) -> None:
    """Raise a `ConvergenceError` that holds `result` for untrusted draws, or warn of a near miss."""
    if not diagnostics.trusted:
        raise ConvergenceError(f"{diagnostics}\nThe draws are in this error's `fit`.", result)
    if not diagnostics.ok:
        warnings.warn(str(diagnostics), ConvergenceWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
