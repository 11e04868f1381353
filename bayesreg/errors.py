"""The exception classes, and helpers that format their messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

_MAX_LISTED_NAMES = 30
# For a bayesreg name: its spellings in Bambi, brms, PyMC, SciPy, scikit-learn and pandas, and a usage hint.
_FOREIGN_NAMES = {
    "likelihood": ("family distribution", ", as in likelihood='bernoulli'"),
    "prior": (
        "priors",
        " (for all slopes) or 'term_priors', as in term_priors={'x': priors.Normal(sigma=1)}",
    ),
    "missing": ("dropna na_action", ", as in missing='drop'"),
    "weights": ("sample_weight freq_weights var_weights", ""),
    "seed": ("random_seed random_state", ""),
    "draws": ("iter samples n_samples num_samples", ""),
    "tune": ("warmup num_warmup burnin", ""),
    "cores": ("n_jobs", ""),
    "target_accept": ("adapt_delta", ""),
    "progress": ("progressbar verbose", ""),
    "normal": ("gaussian", ""),
    "student_t": ("t student", ""),
    "bernoulli": ("logistic logit binary", ""),
    "negative_binomial": ("negbinomial nbinom nb", ""),
    "asymmetric_laplace": ("quantile asym_laplace", ""),
    "mu": ("mean loc location", ""),
    "sigma": ("sd std scale", ""),
    "nu": ("df", ""),
    "separator": ("sep delimiter", ""),
    "header_row": ("header skiprows skip", ", the line number of the column names"),
    "missing_values": ("na_values na", ""),
    "sheet": ("sheet_name", ""),
    "time_zone": ("tz", ""),
}


class BayesregError(Exception):
    """The base class of every error that bayesreg raises deliberately.

    Examples:
        >>> import bayesreg as br
        >>> try:
        ...     br.datasets.load("unknown")
        ... except br.BayesregError as error:
        ...     print(type(error).__name__)
        InputError
    """


class InputError(BayesregError, ValueError):
    """The model, the data or a setting is invalid. It is also a `ValueError`.

    Examples:
        >>> import bayesreg as br
        >>> try:
        ...     br.fit("foodexp ~ incom", br.datasets.load("engel"))
        ... except br.InputError as error:
        ...     print(error)
        Unknown column 'incom'. Did you mean 'income'? The names that exist: 'income', 'foodexp'.
    """


class NoClosedFormError(InputError):
    """The model has no analytic posterior. The message names the part that has none.

    Examples:
        >>> import bayesreg as br
        >>> model = br.Model("foodexp ~ income", likelihood="student_t")
        >>> try:
        ...     br.exact(model, br.datasets.load("engel"))
        ... except br.NoClosedFormError:
        ...     print("This model must be sampled.")
        This model must be sampled.
    """


class SamplingError(BayesregError):
    """The sampler produced no draws: it found no starting point, it failed, or `max_seconds` elapsed.

    Examples:
        >>> import bayesreg as br
        >>> try:
        ...     fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1, max_seconds=600)
        ... except br.SamplingError:
        ...     fit = None
    """


class ConvergenceError(BayesregError):
    """The result failed a convergence check.

    Args:
        message: The checks that failed.
        fit: The `Fit` with the rejected draws, or None if the model was not sampled. It is kept as the
            attribute `fit`.

    Examples:
        >>> import bayesreg as br
        >>> try:
        ...     fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
        ... except br.ConvergenceError as error:
        ...     fit = error.fit  # for inspection only
    """

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class ConvergenceWarning(UserWarning):
    """The draws narrowly fail a convergence check.

    Examples:
        >>> import warnings
        >>> import bayesreg as br
        >>> with warnings.catch_warnings(action="error", category=br.ConvergenceWarning):
        ...     fit = br.fit("foodexp ~ income", br.datasets.load("engel"), seed=1)
    """


def make_name_error(what: str, name: object, known: Iterable[object]) -> InputError:
    """Return the error for an unknown `name`, with the nearest of the `known` names and a list of them."""
    names = [str(item) for item in known]
    by_folded_case = {item.casefold(): item for item in names}
    nearest = get_close_matches(str(name).casefold(), by_folded_case, n=1)
    hint = f" Did you mean {by_folded_case[nearest[0]]!r}?" if nearest else ""
    if what.startswith(("option", "field", "likelihood", "prior")):  # not the user's own names
        hint = _format_foreign_name_hint(str(name).casefold(), names) or hint
    return InputError(f"Unknown {what} {name!r}.{hint} The names that exist: {join_names(names) or 'none'}.")


def _format_foreign_name_hint(name: str, known_names: list[str]) -> str | None:
    """Return the hint for `name` if it is another library's spelling of one of `known_names`."""
    for own_name, (foreign_names, usage) in _FOREIGN_NAMES.items():
        if own_name in known_names and name in foreign_names.split():
            return f" Did you mean {own_name!r}{usage}?"
    if name == "link" and "likelihood" in known_names:
        return " The link is part of the likelihood: likelihood={'kind': 'bernoulli', 'link': 'probit'}."
    return None


def join_names(names: Iterable[object]) -> str:
    """Return `names` quoted and joined for a message, truncated after `_MAX_LISTED_NAMES`."""
    quoted = [repr(str(name)) for name in names]
    omitted_count = len(quoted) - _MAX_LISTED_NAMES
    return ", ".join(quoted[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
