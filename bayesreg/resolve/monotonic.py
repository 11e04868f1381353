"""The priors of `mo(...)` terms, whose steps keep one sign whatever prior is given."""

from collections.abc import Mapping

from bayesreg.design.terms.columns import Columns
from bayesreg.errors import InputError
from bayesreg.priors import CoefficientPrior, Monotonic


def merge_monotonic_priors(
    columns: Columns, term_priors: Mapping[str, CoefficientPrior], slope_prior: CoefficientPrior | None
) -> dict[str, CoefficientPrior]:
    """Return `term_priors`, in which any other prior on a monotonic term has become that of its total."""
    merged, given = dict(term_priors), filter(None, [*term_priors.values(), slope_prior])
    named = {name for prior in given for name in prior.get_coefficient_names() or ()}
    for label, default in columns.default_priors.items():
        if not isinstance(default, Monotonic):
            continue
        names = [columns.names[index] for index in columns.terms[label]]
        if len(names) != len(default.steps):
            raise InputError(
                f"{label} has {len(names)} columns for {len(default.steps)} steps. mo(...) can be multiplied "
                "by one column at a time. For one level of a factor, write mo(x):I(g == 'a')."
            )
        if single := next((name for name in names if name in term_priors or name in named), None):
            raise InputError(
                f"{single!r} is a step of a monotonic effect, so it cannot have a prior of its own. Give one "
                f"under {label!r} in term_priors."
            )
        if prior := term_priors.get(label):
            prior = prior if isinstance(prior, Monotonic) else Monotonic(total=prior)
            merged[label] = prior.replace(steps=default.steps)
    return merged
