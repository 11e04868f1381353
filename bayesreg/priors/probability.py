"""Priors on a probability."""

from typing import ClassVar

from bayesreg.priors.positive import PositivePrior
from bayesreg.records import Positive


class ProbabilityPrior(PositivePrior):
    """The base class of priors on a parameter between 0 and 1, such as `zero_prob`.

    To add a prior, define a subclass with a `kind`, its fields and `distribution`.

    Args:
        shift: Always None, since a shifted probability could exceed 1.

    Examples:
        >>> import bayesreg as br
        >>> isinstance(br.priors.Beta(), br.priors.ProbabilityPrior)
        True
    """

    family: ClassVar[str] = "prior for a probability"

    shift: None = None


class Beta(ProbabilityPrior):
    """The Beta prior, with mean `alpha` / (`alpha` + `beta`). By default it is uniform.

    Args:
        alpha: The first shape.
        beta: The second shape.
        shift: Always None.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.likelihoods.HurdlePoisson(zero_prob=br.priors.Beta(alpha=2, beta=8))
        HurdlePoisson(zero_prob=Beta(alpha=2.0, beta=8.0))
    """

    kind: ClassVar[str] = "beta"

    alpha: Positive = 1.0
    beta: Positive = 1.0

    def get_tail_powers(self) -> tuple[float, float]:
        return self.alpha - 1, float("inf")
