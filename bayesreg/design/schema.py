"""The stored form of an encoder, which is part of a saved fit and of a prior from `to_prior`."""

from typing import Any, Literal

from pydantic import BaseModel


class Schema(BaseModel, extra="forbid", from_attributes=True, validate_by_name=True, defer_build=True):
    """The stored keys of one record, with their types and the defaults that a file may omit.

    Changing a key or a default needs a new format version. A field has the name of the record's attribute;
    if that is renamed, rename the field and keep its stored key as the field's `alias`.
    """

    @classmethod
    def dump_record(cls, record: object, **values: Any) -> dict[str, Any]:
        """Return the JSON data of `record`. `values` supplies the fields that are not its attributes."""
        values |= {name: getattr(record, name) for name in cls.model_fields if name not in values}
        return cls(**values).model_dump(by_alias=True, exclude_defaults=True)

    @classmethod
    def parse_fields(cls, data: object) -> dict[str, Any]:
        """Validate the JSON `data`, and return every field by the name of the record's attribute."""
        return cls.model_validate(data).model_dump()


class RequestSchema(Schema):
    formula: str
    parameter_formulas: dict[str, str] = {}
    columns: dict[str, str] = {}
    binary: bool = False
    missing: Literal["error", "drop"] = "error"
    weight_kind: str | None = None
    categories: Literal["ordered", "unordered"] | None = None
    levels: tuple[str, ...] = ()
    bounds: dict[str, float | str] = {}


class VariableSchema(Schema):
    kind: Literal["number", "factor", "date", "matrix"]
    levels: tuple[str, ...] = ()
    width: int = 1
    origin: str | None = None
    label_case: str | None = None
    zone: str | None = "UTC"
    origin_zone: str | None = None
    float_type: str | None = None
    ordered: bool = False


class TimeGridSchema(Schema):
    start: float
    step: float
    slack: float


class EncodingSchema(Schema):
    """What gives a formula's coefficients their meaning: the columns' kinds, and the transforms' states."""

    inputs: dict[str, VariableSchema]
    states: dict[str, dict[str, Any]]


class EncoderSchema(EncodingSchema):
    request: RequestSchema
    names: tuple[str, ...]  # of the mean's coefficients, to check that the formula still gives them
    dot: tuple[str, ...] = ()
    group_levels: tuple[tuple[str, ...], ...] = ()
    series_levels: tuple[str, ...] = ()
    time_grid: TimeGridSchema | None = None
    notes: tuple[str, ...] = ()
    missing_values: tuple[str, ...] | None = None
    conventions: dict[str, str] = {}
