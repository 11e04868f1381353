"""Priors under which each coefficient comes from one of several components."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from bayesreg.errors import InputError
from bayesreg.priors.base import broadcast_field
from bayesreg.priors.coefficients import DataScales, Labelled, LocationScale
from bayesreg.priors.location_scale import Normal, Scale
from bayesreg.records import AnyKind, Positive, Positives

MAX_COMPONENTS = 16
_SPIKE_TO_SLAB = 1e-3
_SPIKE_TO_ERROR = 0.2


class Mixture(Labelled):
    """A finite mixture, from whose components the coefficients are drawn independently.

    Args:
        components: 2 to 16 location-scale priors, such as Normal, Laplace, Student-t or Cauchy.
        weights: The components' probabilities, which sum to 1. If None, they are learned.
        concentration: The parameter of the Dirichlet prior on learned weights: a number, or one per
            component.

    Raises:
        InputError: A field is invalid, a length does not match, or a component has `shared=False`.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.Mixture(components=["normal", "laplace"], weights=[0.9, 0.1])
        Mixture(components=(Normal(), Laplace()), weights=(0.9, 0.1))
    """

    kind: ClassVar[str] = "mixture"

    components: tuple[Annotated[LocationScale, AnyKind(LocationScale)], ...] = ()
    weights: Positives | None = None
    concentration: Positives = 1.0

    @model_validator(mode="after")
    def _check_components(self) -> Self:
        count = len(self.components)
        if not 2 <= count <= MAX_COMPONENTS:
            raise ValueError(
                f"A mixture needs 2 to {MAX_COMPONENTS} `components`, such as "
                "[{kind: normal, mu: -2, sigma: 0.2}, {kind: normal, mu: 2, sigma: 0.2}]."
            )
        if not all(part.shared for part in self.components):
            raise ValueError("A mixture's components cannot have a scale for each coefficient.")
        if any(part.get_bounds() for part in self.components):
            raise ValueError("A mixture's components cannot have `lower` or `upper`.")
        if np.size(self.concentration) not in (1, count):
            raise ValueError(f"`concentration` needs one number, or one for each of {count} components.")
        if self.weights and (np.size(self.weights) != count or abs(np.sum(self.weights) - 1) > 1e-2):
            raise ValueError(f"`weights` needs one number for each of {count} components, adding up to 1.")
        return self

    def filled(self, scales: DataScales) -> Self:
        return self.replace(
            components=[part.filled(scales) for part in self.components],
            weights=None if self.weights is None else np.divide(self.weights, np.sum(self.weights)),
            concentration=np.broadcast_to(self.concentration, len(self.components)),
        )

    def get_components(self) -> tuple[LocationScale, ...]:
        return self.components

    def get_fixed_weights(self) -> Any:
        return self.weights

    def get_concentration(self) -> Any:
        return self.concentration


class SpikeSlab(Labelled):
    """The spike-and-slab prior: a mixture of a narrow and a wide Normal, both centred on zero.

    Args:
        spike: The narrow sd. By default, at most a thousandth of the slab and, unless `slab` is a number, at
            most a fifth of a coefficient's standard error.
        slab: The wide sd, or a prior for it. By default, the coefficient that would explain all of the
            response's variation, given the other columns.
        inclusion: The slab's weight. If None, it is learned under a uniform prior.
        unit: A factor of a learned `slab`.

    Raises:
        InputError: A field is unknown or invalid.

    Examples:
        >>> import bayesreg as br
        >>> br.priors.SpikeSlab(inclusion=0.2)
        SpikeSlab(inclusion=0.2)
    """

    kind: ClassVar[str] = "spike_slab"

    spike: Positives | None = None
    slab: Scale | None = None
    inclusion: Annotated[Positive, Field(lt=1)] | None = None
    unit: Positives | None = None

    def filled(self, scales: DataScales) -> Self:
        size, slab_scale = scales.size, scales.conditional_unit if self.slab is None else self.slab
        slab = Normal(mu=0, sigma=slab_scale, unit=self.unit).filled(scales)
        spike: Any = self.spike
        if spike is None and (
            self.slab is None or slab.scale_prior
        ):  # a wider one could absorb clear effects
            relative_error = scales.noise / scales.response / np.sqrt(scales.n_rows)
            spike = scales.unit * min(_SPIKE_TO_SLAB, _SPIKE_TO_ERROR * relative_error)
        spike = np.asarray(slab.sigma) * _SPIKE_TO_SLAB if spike is None else spike
        spike = broadcast_field(spike, size, "spike")
        if not slab.scale_prior and (spike >= slab.sigma).any():
            raise InputError("spike_slab needs a `spike` that is narrower than its `slab`.")
        return self.replace(spike=spike, slab=slab.sigma, unit=slab.unit)

    def get_components(self) -> tuple[LocationScale, ...]:
        # Not validated, because the numbers are symbolic while a graph is built.
        return (
            Normal.model_construct(mu=0.0, sigma=self.spike),
            Normal.model_construct(mu=0.0, sigma=self.slab, unit=self.unit),
        )

    def get_component_names(self) -> tuple[str, ...]:
        return "spike", "slab"

    def get_fixed_weights(self) -> Any:
        return None if self.inclusion is None else [1 - self.inclusion, self.inclusion]

    def get_concentration(self) -> Any:
        return 1.0, 1.0
