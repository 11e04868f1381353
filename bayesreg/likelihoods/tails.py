"""The logarithms of P(response <= y) and P(response > y), with finite values and gradients in both tails."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg.errors import InputError
from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import Columns, Likelihood
from bayesreg.likelihoods.bounded import Beta, Gamma, LogNormal
from bayesreg.likelihoods.counts import Binomial, NegativeBinomial, Poisson
from bayesreg.likelihoods.elementwise import (
    compute_logit,
    erfcx,
    is_symbolic,
    log1mexp,
    minimum,
    softplus,
    where,
)
from bayesreg.likelihoods.real import AsymmetricLaplace, Laplace, Normal, StudentT
from bayesreg.likelihoods.skew_normal import SkewNormal, convert_skew
from bayesreg.likelihoods.survival import EventTime
from bayesreg.likelihoods.zero_mixture import Hurdle, ZeroMixture

type Tails = tuple[Any, Any]

_NODE_COUNT, _LOG_DECAY = 20, 25.0  # of the skew-normal quadrature, whose relative error is below 1e-9


def _order_tails(is_upper: Any, log_tail: Any) -> Tails:
    """Return both tails, given the upper one where `is_upper` and the lower one elsewhere."""
    log_complement = np.log1p(-np.exp(log_tail))
    return where(is_upper, log_complement, log_tail), where(is_upper, log_tail, log_complement)


def _compute_normal_tails(z: Any) -> Tails:
    distance = where(z > 0, z, -z) * np.sqrt(0.5)
    return _order_tails(z > 0, np.log(erfcx(distance) / 2) - distance**2)


def _compute_laplace_tails(z: Any, q: Any) -> Tails:
    """Return the tails of the asymmetric Laplace distribution with the quantile `q` at 0."""
    kappa = (q / (1 - q)) ** 0.5
    return _order_tails(z > 0, where(z > 0, np.log1p(-q) - z * kappa, np.log(q) + z / kappa))


def _compute_skew_normal_tails(residual: Any, skew: Any) -> Tails:
    """Return the tails of skew-normal noise with mean 0 and sd 1, by Gauss-Legendre quadrature.

    With the shape a > 0 and h > 0, the mass below -h is the integral from h of exp(-(1 + a**2) t**2 / 2)
    erfcx(a t / sqrt(2)) / sqrt(2 pi). The mass above h is 2 Phi(-h) less that, and at least Phi(-h).
    """
    is_graph = is_symbolic(residual, skew)
    offset, scale, shape = convert_skew(skew, pt if is_graph else np)
    z = (residual + offset) / scale
    distance, slant = where(z > 0, z, -z), where(shape > 0, shape, -shape)
    precision = 1 + slant**2
    reach = 2 * _LOG_DECAY / precision
    width = reach / (distance + np.sqrt(distance**2 + reach))

    def evaluate_integrand(node: Any) -> Any:
        step = width * (node + 1) / 2
        return np.exp(-precision * step * (distance + step / 2)) * erfcx(slant * (distance + step) / 2**0.5)

    nodes, weights = np.polynomial.legendre.leggauss(_NODE_COUNT)
    if is_graph:  # an axis compiles faster than a sum of terms, which takes less memory
        nodes, weights = (x.reshape(-1, *[1] * width.ndim) for x in (nodes, weights))
        total = (weights * evaluate_integrand(nodes)).sum(axis=0)
    else:
        total = sum(weight * evaluate_integrand(node) for node, weight in zip(nodes, weights, strict=True))
    short = np.log(total * width / np.sqrt(8 * np.pi)) - (slant * distance) ** 2 / 2
    long = np.log(erfcx(distance / 2**0.5) - np.exp(short))
    is_long = where(z > 0, shape, -shape) > 0
    return _order_tails(z > 0, where(is_long, long, short) - distance**2 / 2)


def _compute_mixture_tails(
    likelihood: ZeroMixture, y: Any, mu: Any, arguments: Columns, is_needed: Any
) -> Tails:
    """Return the tails from P(response > y), which is w times that of the base likelihood."""
    base, selected = likelihood.base, likelihood.select_base_arguments(arguments)
    if likelihood.support.whole:
        upper = compute_log_tails(base, y, mu, selected, is_needed)[1]
        if isinstance(likelihood, Hurdle):
            upper = where(y > 0, upper - log1mexp(base.compute_log_zero_prob(mu, **selected)), 0.0)
    else:
        upper = where(y > 0, compute_log_tails(base, where(y > 0, y, 1.0), mu, selected, is_needed)[1], 0.0)
    upper = minimum(upper - softplus(likelihood.compute_field_logit("zero_prob", arguments)), -1e-100)
    return log1mexp(upper), upper


def _compute_student_arguments(z: Any, nu: Any) -> tuple[Any, ...]:
    """Return the arguments of I_x(nu / 2, nu / 2), which is the CDF and is smooth at z = 0."""
    return nu / 2, nu / 2, 2 * np.arcsinh(z / nu**0.5)


# These are keyed by the method `distribution`, so a subclass that overrides it does not inherit a CDF.
_CLOSED_FORMS: dict[object, Callable[..., Tails]] = {
    Normal.distribution: lambda _, y, mu, sigma: _compute_normal_tails((y - mu) / sigma),
    LogNormal.distribution: lambda _, y, mu, sigma: _compute_normal_tails((np.log(y) - np.log(mu)) / sigma),
    Laplace.distribution: lambda _, y, mu, b: _compute_laplace_tails((y - mu) / b, 0.5),
    AsymmetricLaplace.distribution: lambda self, y, mu, b: _compute_laplace_tails((y - mu) * b, self.q),
    SkewNormal.distribution: lambda _, y, mu, sigma, skew: _compute_skew_normal_tails((y - mu) / sigma, skew),
    EventTime.distribution: lambda self, y, mu, **parameters: self.compute_log_tails(y, mu, **parameters),
}
# The arguments of `compute_log_odds`, and the sign that makes its result the log odds of the CDF.
_INTEGRALS: dict[object, tuple[Callable[..., tuple[Any, ...]], int]] = {
    StudentT.distribution: (lambda y, mu, sigma, nu: _compute_student_arguments((y - mu) / sigma, nu), 1),
    Gamma.distribution: (lambda y, mu, alpha: (alpha, np.log(alpha) + np.log(y) - np.log(mu)), 1),
    Beta.distribution: (lambda y, mu, nu: (mu * nu, (1 - mu) * nu, compute_logit(y)), 1),
    Poisson.distribution: (lambda y, mu: (y + 1, np.log(mu)), -1),
    NegativeBinomial.distribution: (lambda y, mu, alpha: (alpha, y + 1, np.log(alpha) - np.log(mu)), 1),
    # A row with y = trials is never needed, and its shape must not be 0.
    Binomial.distribution: (
        lambda y, mu, trials: (y + 1, trials - y + (y >= trials), compute_logit(mu)),
        -1,
    ),
}


def has_stable_tails(likelihood: Likelihood) -> bool:
    """Return whether this module has the likelihood's CDF. Otherwise it comes from PyMC."""
    return type(likelihood).distribution in {*_CLOSED_FORMS, *_INTEGRALS, ZeroMixture.distribution}


def has_cdf(likelihood: Likelihood) -> bool:
    """Return whether the likelihood can be censored. A user's class is taken to have a CDF in PyMC."""
    return not likelihood.binary and (has_stable_tails(likelihood) or not likelihood.is_built_in())


def compute_log_tails(likelihood: Likelihood, y: Any, mu: Any, arguments: Columns, is_needed: Any) -> Tails:
    """Return log P(response <= y) and log P(response > y), for arrays or PyTensor variables.

    Every `y` must be in the support. Where `is_needed` is false, the results may be any finite numbers.
    """
    key, is_graph = type(likelihood).distribution, is_symbolic(y, mu, *arguments.values())
    if key in _CLOSED_FORMS:
        return _CLOSED_FORMS[key](likelihood, y, mu, **arguments)
    if isinstance(likelihood, ZeroMixture) and key is ZeroMixture.distribution:
        return _compute_mixture_tails(likelihood, y, mu, arguments, is_needed)
    if key not in _INTEGRALS:
        tensors = {name: pt.as_tensor(value) for name, value in arguments.items()}
        distribution = likelihood.distribution(pt.as_tensor(mu), **tensors)
        try:
            lower, upper = pm.logcdf(distribution, y), pm.logccdf(distribution, y)
        except NotImplementedError:
            raise InputError(
                "Censoring, truncation and survival need a CDF, and PyMC has none for the distribution of "
                f"likelihood={likelihood.kind!r}."
            ) from None
        return (
            (lower, upper) if is_graph else (lower.eval(mode="FAST_COMPILE"), upper.eval(mode="FAST_COMPILE"))
        )
    list_arguments, sign = _INTEGRALS[key]
    values = list_arguments(y, mu, **arguments)
    if is_graph:
        from bayesreg.likelihoods.incomplete_ops import build_log_odds

        log_odds = build_log_odds(*(pt.as_tensor(value).astype("float64") for value in values), is_needed)
    else:
        from bayesreg.likelihoods.incomplete_integrals import compute_log_odds

        log_odds = compute_log_odds(*values, is_needed)
    return -softplus(-sign * log_odds), -softplus(sign * log_odds)
