"""The functions of `incomplete_integrals` as PyTensor ops with gradients. Importing this is slow."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from bayesreg.cache import compute_digest
from bayesreg.likelihoods import incomplete_integrals
from bayesreg.priors.base import Tensor

_RELATIVE_STEP = np.float64(1e-5)  # gives a shape's derivative about nine digits


class _LogOdds(ps.ScalarOp):
    """The log odds L of (a, log x, is_needed) for the gamma, or of (a, b, logit x, is_needed) for the beta.

    With f the density of log x or logit x, dL/dx = f / (F (1 - F)). The derivative in a shape has no closed
    form, and is a central difference.
    """

    __props__ = ("nin",)

    def __init__(self, nin: int) -> None:
        self.name = f"log_odds{nin}"
        self.nin, self.nfunc_spec = nin, (f"{incomplete_integrals.__name__}.compute_log_odds", nin, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LogOdds, (self.nin,)

    def resolve_dtypes(self, input_dtypes: Any) -> tuple[Any, ...]:
        return input_dtypes, ("float64",)

    def impl(self, *arguments: Any) -> float:
        return float(incomplete_integrals.compute_log_odds(*arguments))

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Tensor]:
        (*shapes, x, _), (log_odds,), (gradient,) = inputs, outputs, gradients

        def differentiate_shape(index: int) -> Tensor:
            step = _RELATIVE_STEP * inputs[index]
            above, below = (
                self(*inputs[:index], inputs[index] + h, *inputs[index + 1 :]) for h in (step, -step)
            )
            return (above - below) / (2 * step)

        if len(shapes) == 1:
            log_density = shapes[0] * x - ps.exp(x) - ps.gammaln(shapes[0])
        else:
            a, b = shapes
            log_beta = ps.gammaln(a) + ps.gammaln(b) - ps.gammaln(a + b)
            log_density = -a * ps.softplus(-x) - b * ps.softplus(x) - log_beta
        slope = ps.exp(log_density + ps.softplus(log_odds) + ps.softplus(-log_odds))
        derivatives = [*map(differentiate_shape, range(len(shapes))), slope]
        return [*(gradient * value for value in derivatives), inputs[-1].zeros_like(dtype="float64")]


@register_funcify_and_cache_key(_LogOdds)
def _get_numba_function(op: _LogOdds, **_: Any) -> tuple[Any, str]:
    functions = incomplete_integrals.compute_gamma_log_odds, incomplete_integrals.compute_beta_log_odds
    return functions[op.nin - 3], compute_digest(str(op))


def build_log_odds(*arguments: Tensor) -> Tensor:
    """Return the graph of `incomplete_integrals.compute_log_odds`."""
    return Elemwise(_LogOdds(len(arguments)))(*arguments)
