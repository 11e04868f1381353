"""Likelihoods for a response with more zeros, or fewer, than a base likelihood gives."""

from typing import ClassVar

from bayesreg.likelihoods.base import Likelihood, Parameter
from bayesreg.likelihoods.bounded import Gamma, LogNormal
from bayesreg.likelihoods.counts import Binomial, NegativeBinomial, Poisson
from bayesreg.likelihoods.zero_mixture import Hurdle, ZeroInflated


class ZeroInflatedPoisson(ZeroInflated):
    """A Poisson count with extra zeros.

    Attributes:
        zero_prob: The probability of an extra zero. A number fixes it; a prior or a formula for its logit
            learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.ZeroInflatedPoisson(zero_prob='~ x')
        ZeroInflatedPoisson(zero_prob='~ x')
    """

    kind: ClassVar[str] = "zero_inflated_poisson"
    base_class: ClassVar[type[Likelihood]] = Poisson


class ZeroInflatedNegativeBinomial(ZeroInflated):
    """A negative binomial count with extra zeros.

    Attributes:
        zero_prob: The probability of an extra zero. A number fixes it; a prior or a formula for its logit
            learns it.
        alpha: The shape. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.ZeroInflatedNegativeBinomial(zero_prob=0.2)
        ZeroInflatedNegativeBinomial(zero_prob=0.2)
    """

    kind: ClassVar[str] = "zero_inflated_negative_binomial"
    base_class: ClassVar[type[Likelihood]] = NegativeBinomial

    alpha: Parameter | None = None


class ZeroInflatedBinomial(ZeroInflated):
    """A count of successes out of a number of trials, with extra zeros.

    Attributes:
        zero_prob: The probability of an extra zero. A number fixes it; a prior or a formula for its logit
            learns it.
        trials: The name of the column that holds each row's number of trials.
        link: `"logit"` (the default), `"probit"` or `"cloglog"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.ZeroInflatedBinomial(trials='n')
        ZeroInflatedBinomial(trials='n')
    """

    kind: ClassVar[str] = "zero_inflated_binomial"
    base_class: ClassVar[type[Likelihood]] = Binomial
    links: ClassVar[tuple[str, ...]] = Binomial.links

    trials: str


class HurdlePoisson(Hurdle):
    """Zero, or a Poisson count that is truncated at zero.

    Attributes:
        zero_prob: The probability of zero. A number fixes it; a prior or a formula for its logit learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.HurdlePoisson(zero_prob='~ x')
        HurdlePoisson(zero_prob='~ x')
    """

    kind: ClassVar[str] = "hurdle_poisson"
    base_class: ClassVar[type[Likelihood]] = Poisson


class HurdleNegativeBinomial(Hurdle):
    """Zero, or a negative binomial count that is truncated at zero.

    Attributes:
        zero_prob: The probability of zero. A number fixes it; a prior or a formula for its logit learns it.
        alpha: The shape. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.HurdleNegativeBinomial(alpha=2.0)
        HurdleNegativeBinomial(alpha=2.0)
    """

    kind: ClassVar[str] = "hurdle_negative_binomial"
    base_class: ClassVar[type[Likelihood]] = NegativeBinomial

    alpha: Parameter | None = None


class HurdleGamma(Hurdle):
    """Zero, or a Gamma variable with mean `mu`.

    Attributes:
        zero_prob: The probability of zero. A number fixes it; a prior or a formula for its logit learns it.
        alpha: The shape. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.HurdleGamma(zero_prob='~ x')
        HurdleGamma(zero_prob='~ x')
    """

    kind: ClassVar[str] = "hurdle_gamma"
    base_class: ClassVar[type[Likelihood]] = Gamma

    alpha: Parameter | None = None


class HurdleLogNormal(Hurdle):
    """Zero, or a positive value whose logarithm is Normal around the linear predictor.

    Attributes:
        zero_prob: The probability of zero. A number fixes it; a prior or a formula for its logit learns it.
        sigma: The sd of the logarithm. A number fixes it; a prior or a formula for its logarithm learns it.
        link: `"log"`.

    Examples:
        >>> from bayesreg import likelihoods
        >>> likelihoods.HurdleLogNormal(sigma=0.5)
        HurdleLogNormal(sigma=0.5)
    """

    kind: ClassVar[str] = "hurdle_log_normal"
    base_class: ClassVar[type[Likelihood]] = LogNormal

    sigma: Parameter | None = None
