"""Building blocks of distributions that PyMC lacks, or whose PyMC log density underflows in the tails."""

from collections.abc import Callable, Mapping

from bayesreg.lazy_imports import pm, pt
from bayesreg.likelihoods.base import Likelihood
from bayesreg.priors.base import Tensor

_MIN_STIRLING_ARGUMENT = 1e6  # from here, a difference of log-gammas loses more than Stirling's formula does


def build_distribution(
    likelihood: Likelihood,
    draw: Callable[..., Tensor],
    log_density: Callable[..., Tensor],
    parameters: Mapping[str, Tensor],
) -> Tensor:
    """Return an unnamed PyMC distribution on the support of `likelihood`.

    Args:
        likelihood: Gives the distribution its name and support.
        draw: Returns a random variable from `parameters`, which it takes by keyword, with equal shapes.
        log_density: Takes a value in the support, and then `parameters` by keyword.
        parameters: Scalars or arrays that broadcast together.
    """
    support, names = likelihood.support, tuple(parameters)

    def draw_values(*arguments: Tensor) -> Tensor:
        *values, size = arguments
        has_size = not pm.distributions.shape_utils.rv_size_is_none(size)
        values = [pt.broadcast_to(x, size) for x in values] if has_size else pt.broadcast_arrays(*values)
        return draw(**dict(zip(names, values, strict=True))).astype("int64" if support.whole else "float64")

    def compute_log_density(y: Tensor, *values: Tensor) -> Tensor:
        y = y.astype("float64")
        inside = log_density(y, **dict(zip(names, values, strict=True)))
        return pt.switch((y < support.low) | (y > support.high), -float("inf"), inside)

    tensors = (pt.as_tensor(value).astype("float64") for value in parameters.values())
    name = type(likelihood).__name__
    return pm.CustomDist.dist(*tensors, dist=draw_values, logp=compute_log_density, class_name=name)


def compute_log_rising_factorial(x: Tensor, count: Tensor) -> Tensor:
    """Return log(x (x + 1) ... (x + count - 1)) = lgamma(x + count) - lgamma(x), for x > 0.

    For a large x it is the difference of Stirling's approximations, which does not cancel.
    """
    stirling = (x + count - 0.5) * pt.log1p(count / x) + count * (pt.log(x) - 1)
    return pt.switch(x > _MIN_STIRLING_ARGUMENT, stirling, pt.gammaln(x + count) - pt.gammaln(x))


def draw_beta(log_odds: Tensor, nu: Tensor) -> Tensor:
    """Return a Beta variable whose mean has the logit `log_odds`, and whose shapes sum to `nu`."""
    return pm.Beta.dist(*(pt.maximum(nu * pt.sigmoid(sign * log_odds), 1e-300) for sign in (1, -1)))
