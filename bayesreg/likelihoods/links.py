"""Links between the linear predictor `eta` and a likelihood's location `mu`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesreg.lazy_imports import pt
from bayesreg.priors.base import Tensor

Elementwise = Callable[[Any], Any]


@dataclass(frozen=True)
class Link:
    forward: Elementwise  # mu -> eta
    inverse: Elementwise  # eta -> mu
    derivative: Elementwise  # d mu / d eta, at eta
    symbolic: Callable[[Tensor], Tensor]  # `inverse`, in a form whose logarithms PyTensor keeps finite
    large_effect: float | None = None  # on eta's scale; None where eta has the response's units
    bounded: bool = False  # whether mu is a probability

    def invert(self, eta: Any) -> Any:
        """Return mu, for an array or a PyTensor variable."""
        return self.inverse(eta) if isinstance(eta, np.ndarray | float) else self.symbolic(eta)


def _import_special() -> Any:
    from scipy import special  # slow to import, and checking a config file does not need it

    return special


def _invert_logit(eta: Tensor) -> Tensor:
    return pt.sigmoid(eta)


def _invert_probit(eta: Tensor) -> Tensor:
    sign = pt.switch(eta > 0, 1.0, -1.0)
    distance = sign * eta / np.sqrt(2)
    log_tail = pt.log(pt.erfcx(distance) / 2) - distance**2  # of the Normal, beyond eta
    return _invert_logit(sign * (pt.log1p(-pt.erfcx(distance) / 2 * pt.exp(-(distance**2))) - log_tail))


def _invert_cloglog(eta: Tensor) -> Tensor:
    hazard = pt.exp(pt.minimum(eta, 300))  # an overflow would truncate the posterior
    return _invert_logit(hazard + pt.log1mexp(-hazard))


def _apply_identity(value: Any) -> Any:
    return value


LINKS = {
    "identity": Link(_apply_identity, _apply_identity, np.ones_like, _apply_identity),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda eta: -(eta**-2), lambda eta: 1 / eta),
    "log": Link(np.log, np.exp, np.exp, np.exp, large_effect=1.0),
    "logit": Link(
        lambda mu: _import_special().logit(mu),
        lambda eta: _import_special().expit(eta),
        lambda eta: _import_special().expit(eta) * _import_special().expit(-eta),
        _invert_logit,
        large_effect=1.5,
        bounded=True,
    ),
    "probit": Link(
        lambda mu: _import_special().ndtri(mu),
        lambda eta: _import_special().ndtr(eta),
        lambda eta: np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi),
        _invert_probit,
        large_effect=1.0,
        bounded=True,
    ),
    "cloglog": Link(
        lambda mu: np.log(-np.log1p(-mu)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: np.exp(eta - np.exp(eta)),
        _invert_cloglog,
        large_effect=1.0,
        bounded=True,
    ),
}
