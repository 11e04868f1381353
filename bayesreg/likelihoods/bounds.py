"""The fields `censored` and `truncated` of a model, and the roles of their columns."""

from typing import Self

from pydantic import model_validator

from bayesreg.records import Number, Record

# The keys in `Design.columns`, which only rows with a response have. All but `EVENT` hold values of the
# response, on the formula's scale, and may be infinite.
EVENT, INTERVAL_END = "censored.event", "censored.interval_end"
CENSORED_LOWER, CENSORED_UPPER = "censored.lower", "censored.upper"
TRUNCATED_LOWER, TRUNCATED_UPPER = "truncated.lower", "truncated.upper"
BOUND_ROLES = (EVENT, INTERVAL_END, CENSORED_LOWER, CENSORED_UPPER, TRUNCATED_LOWER, TRUNCATED_UPPER)


class Truncation(Record):
    """Rows below `lower` or above `upper` were never observed. Each is a number or a column."""

    lower: Number | str | None = None
    upper: Number | str | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not self.get_non_defaults():
            raise ValueError(f"Give at least one of {', '.join(type(self).model_fields)}.")
        if isinstance(self.lower, float) and isinstance(self.upper, float) and self.lower >= self.upper:
            raise ValueError(f"`lower` ({self.lower:g}) must be below `upper` ({self.upper:g}).")
        return self


class Censoring(Truncation):
    """A response at or past `lower` or `upper` is censored there. Each is a number or a column.

    The value exceeds the response where the column `event` is 0, and otherwise lies between the response and
    the column `interval_end`.
    """

    event: str | None = None
    interval_end: str | None = None

    @model_validator(mode="after")
    def _validate_interval(self) -> Self:
        if self.interval_end is not None and (self.lower, self.upper) != (None, None):
            raise ValueError("Give `interval_end`, or `lower` and `upper`, but not both.")
        return self
