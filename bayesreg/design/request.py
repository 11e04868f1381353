"""What a model asks of a table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Request:
    """The part of a model that decides how a table is encoded."""

    formula: str
    parameter_formulas: Mapping[str, str] = field(default_factory=dict)  # as in {"sigma": "~ x"}
    columns: Mapping[str, str] = field(default_factory=dict)  # those read outside the formulas, by role
    binary: bool = False  # the response may be labels: two, unless `categories` is set
    missing: Literal["error", "drop"] = "error"
    weight_kind: str | None = None  # None where it is not stated; precision weights have the role `se`
    categories: Literal["ordered", "unordered"] | None = None  # set where the response is a category
    levels: tuple[str, ...] = ()  # the response's categories, if the model states them
    # The numbers and column names of censoring and truncation, by role.
    bounds: Mapping[str, float | str] = field(default_factory=dict)
