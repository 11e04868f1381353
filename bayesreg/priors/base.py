"""The base class of all priors, and helpers for building their graphs."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from bayesreg.errors import InputError, join_names
from bayesreg.lazy_imports import pm
from bayesreg.priors.intervals import DEFAULT_INTERVAL_PROB, CentralInterval
from bayesreg.records import FieldError, TaggedRecord

# A PyTensor variable or a number. While a graph is built, a record's numbers may be either.
Tensor = Any


class Prior(TaggedRecord):
    """The base class of all priors. Subclass `CoefficientPrior`, `LocationScale` or `PositivePrior` instead.

    Examples:
        >>> import bayesreg as br
        >>> isinstance(br.priors.HalfNormal(sigma=2), br.priors.Prior)
        True
    """

    family: ClassVar[str] = "prior"
    proper: ClassVar[bool] = True

    @classmethod
    def from_interval(cls, low: float, high: float, prob: float = DEFAULT_INTERVAL_PROB) -> Self:
        """Return the prior whose central interval of probability `prob` is from `low` to `high`.

        `Normal`, `Laplace`, `StudentT`, `LogNormal` and `Gamma` support it. In a file or a mapping, write
        `{kind: normal, interval: [1, 3], prob: 0.9}`.

        Args:
            low: The quantile at (1 - `prob`) / 2. For a prior on a positive parameter, it must be above 0.
            high: The quantile at (1 + `prob`) / 2.
            prob: The probability between `low` and `high`.

        Returns:
            An ordinary prior, with its location and scale, or its shape and rate, as numbers.

        Raises:
            InputError: The class has no interval form, `low` is not below `high`, or `prob` is not between
                0 and 1.

        Examples:
            >>> import bayesreg as br
            >>> prior = br.priors.Normal.from_interval(1, 3, prob=0.95)
            >>> prior.mu, round(prior.sigma, 2)
            (2.0, 0.51)
        """
        return cls.parse_fields({"interval": (low, high), "prob": prob})

    @classmethod
    def get_interval_form(cls) -> type[CentralInterval] | None:
        """Return the record that converts an interval to this class's fields, if there is one.

        It is not inherited: a subclass may have another density, or a learned scale.
        """
        return vars(cls).get("interval_form")

    @classmethod
    def parse_fields(cls, fields: Mapping[str, Any]) -> Self:
        if "interval" not in fields or "interval" in cls.model_fields:
            return super().parse_fields(fields)
        if not (form := cls.get_interval_form()):
            kinds = [kind for kind, prior in Prior.list_kinds().items() if prior.get_interval_form()]
            reason = f"{cls.__name__} cannot be set by an interval. The kinds that can: {join_names(kinds)}."
            raise FieldError(reason, ("interval",))
        for name in fields:
            if name in cls.model_fields and name not in form.model_fields:
                raise FieldError(f"Give `interval` or `{name}`, not both.", (name,))
        return cls(**form(**fields).compute_prior_fields())

    @classmethod
    def list_mapping_schemas(cls) -> list[dict[str, Any]]:
        form = cls.get_interval_form()
        return [*super().list_mapping_schemas(), *([form.model_json_schema()] if form else [])]


def register_variable(name: str, distribution: Tensor) -> Tensor:
    """Add an unnamed PyMC distribution to the model being built, as a free variable."""
    return pm.modelcontext(None).register_rv(distribution, name)


def broadcast_field(numbers: Any, size: int, field_name: str) -> np.ndarray:
    """Broadcast the value of the field `field_name` to one number for each of `size` coefficients."""
    values = np.asarray(numbers, dtype=float)
    if values.ndim and len(values) != size:
        raise InputError(f"The prior's `{field_name}` has {len(values)} numbers for {size} coefficients.")
    return np.broadcast_to(values, size)
