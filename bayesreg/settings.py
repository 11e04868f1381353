"""The sampler's settings."""

from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, StrictBool, StrictInt

from bayesreg.records import Positive, Record


def _convert_numpy_integer(value: Any) -> Any:
    return int(value) if isinstance(value, np.integer) else value


StrictInteger = Annotated[StrictInt, BeforeValidator(_convert_numpy_integer)]


class Settings(Record):
    """The sampler's settings. Those that are None are chosen from the model.

    Attributes:
        draws: Draws kept in each chain. If given, the sampler runs once, without extending or retuning.
        tune: Warm-up draws in each chain.
        chains: Independent chains.
        cores: Chains that run at once; by default, as many as the process may use. Draws do not depend on it.
        seed: Makes the draws reproducible. If None, one is generated and stored in the fit.
        max_seconds: Sampling stops after this long; a fit with no finished round of draws is an error.
        progress: Whether to show progress; by default, in a terminal or a notebook.
        target_accept: The target acceptance rate of NUTS, or of the HMC move of group effects.
    """

    draws: Annotated[StrictInteger, Field(ge=4, le=1_000_000)] | None = None
    tune: Annotated[StrictInteger, Field(ge=1, le=1_000_000)] | None = None
    chains: Annotated[StrictInteger, Field(ge=1, le=256)] = 4
    cores: Annotated[StrictInteger, Field(ge=1)] | None = None
    seed: Annotated[StrictInteger, Field(ge=0)] | None = None
    max_seconds: Positive | None = None
    progress: StrictBool | None = None
    target_accept: Annotated[Positive, Field(lt=1)] | None = None
