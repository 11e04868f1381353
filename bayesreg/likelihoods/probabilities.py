"""The base class of likelihoods that have a probability among their parameters."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from bayesreg import priors
from bayesreg.likelihoods.base import NO_COLUMNS, Columns, Likelihood
from bayesreg.likelihoods.elementwise import compute_logit
from bayesreg.records import AnyKind, Positive

# A number that fixes the probability, a prior, or a formula such as "~ x" for its logit.
ProbabilityParameter = Annotated[
    float | priors.ProbabilityPrior | str,
    AnyKind(priors.ProbabilityPrior, Annotated[Positive, Field(lt=1)], formula=True),
]


class WithProbabilities(Likelihood):
    """A likelihood whose `probability_fields` have the type `ProbabilityParameter`, and a uniform default."""

    probability_fields: ClassVar[tuple[str, ...]] = ()

    def get_link_name(self, predictor: str) -> str:
        return "logit" if predictor in self.probability_fields else super().get_link_name(predictor)

    def suggest_value(self, field: str, noise_sd: float) -> float:
        return 0.5 if field in self.probability_fields else super().suggest_value(field, noise_sd)

    def default_prior(self, field: str, spread: float) -> priors.PositivePrior:
        return priors.Beta() if field in self.probability_fields else super().default_prior(field, spread)

    def build_arguments(
        self,
        values: Mapping[str, Any],
        columns: Columns = NO_COLUMNS,
        linear_predictors: Columns = NO_COLUMNS,
    ) -> dict[str, Any]:
        """Also pass the linear predictor of each probability, which rounds to 1 beyond a logit of 37."""
        fields = (field for field in self.probability_fields if field in linear_predictors)
        logits = {f"{field}_logit": linear_predictors[field] for field in fields}
        return super().build_arguments(values, columns, linear_predictors) | logits

    @staticmethod
    def compute_field_logit(field: str, parameters: Columns) -> Any:
        """Return the logit of the probability `field`, from the result of `build_arguments`."""
        logit = parameters.get(f"{field}_logit")
        return compute_logit(parameters[field] * np.float64(1)) if logit is None else logit
