"""Frozen, validated records. A tagged record can be given as an object, a mapping or the name of its kind."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from inspect import Parameter, Signature
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainValidator, TypeAdapter, ValidationError, WithJsonSchema
from pydantic_core import core_schema

from bayesreg.coercion import coerce_rejected_fields, match_keyword, parse_numeric_text
from bayesreg.errors import InputError, join_names, make_name_error

# The conventional order of a distribution's positional parameters.
_PARAMETER_ORDER = "nu mu sigma b alpha beta lam cov eta trials time column"


class FieldError(InputError):
    """An invalid field. `path` locates it in nested records, so that a file reader can report its line."""

    def __init__(self, reason: str, path: tuple[str | int, ...] = ()) -> None:
        super().__init__(f"{'.'.join(map(str, path))}: {reason}" if path else reason)
        self.reason = reason
        self.path = path


class Record(BaseModel):
    """An immutable value whose fields are validated on construction."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    positional_fields: ClassVar[tuple[str, ...]] = ()  # those that a subclass's `__init__` takes by position

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.__pydantic_on_complete__()  # `defer_build` delays pydantic's own call until the first instance

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        """Set the signature to the fields. Pydantic's has `*positional` and the repr of every validator."""
        parameters = []
        for name, info in cls.model_fields.items():
            kind = (
                Parameter.POSITIONAL_OR_KEYWORD if name in cls.positional_fields else Parameter.KEYWORD_ONLY
            )
            default = Parameter.empty if info.is_required() else info.get_default(call_default_factory=True)
            parameters.append(Parameter(name, kind, default=default))
        cls.__signature__ = Signature(parameters)

    def __init__(self, /, *positional: Any, **fields: Any) -> None:
        field_names = type(self).model_fields
        if positional:
            raise _build_positional_error(type(self), positional)
        for name in fields:
            if name not in field_names:
                raise FieldError(str(make_name_error("field", name, field_names)), (name,))
        try:
            super().__init__(**fields)
        except ValidationError as error:
            if not (coerced := coerce_rejected_fields(fields, error)):
                raise _convert_validation_error(error) from None
            Record.__init__(self, **fields | coerced)

    def get_non_defaults(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults."""
        parameters = self.__signature__.parameters
        return {name: value for name, value in self if value != parameters[name].default}

    def to_dict(self) -> dict[str, Any]:
        """Return YAML- and JSON-compatible data from which the constructor builds an equal record."""
        return {name: _serialize_value(value) for name, value in self.get_non_defaults().items()}

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied to its fields."""
        return type(self)(**dict(self) | changes)

    def __repr_args__(self) -> Any:
        return [item for item in self.get_non_defaults().items() if type(self).model_fields[item[0]].repr]

    def __str__(self) -> str:
        return repr(self)


class TaggedRecord(Record):
    """A member of a tagged union, whose tag is `kind`. Defining a subclass with a `kind` registers it."""

    kind: ClassVar[str]
    family: ClassVar[str]  # the name of this class of records in error messages
    # For each method that defines a density, the attributes that are true only of that density.
    derived_attributes: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    _registered: ClassVar[list[type[TaggedRecord]]] = []

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        super().__pydantic_init_subclass__(**kwargs)
        cls._reset_derived_attributes()
        if "kind" in vars(cls):
            TaggedRecord._registered.append(cls)

    @classmethod
    def _reset_derived_attributes(cls) -> None:
        """Keep a subclass that replaces its parent's density from inheriting that density's shortcuts.

        They revert to the base class's, which assume nothing. Nor is the parent's `kind` inherited, since a
        saved model would then load as the parent.
        """
        parent = next(base for base in cls.__mro__[1:] if issubclass(base, TaggedRecord))
        for base in parent.__mro__:
            for method, attributes in vars(base).get("derived_attributes", {}).items():
                inherited = getattr(parent, method)
                parent_has_density = hasattr(parent, "kind") or inherited is not getattr(base, method)
                if not parent_has_density or getattr(cls, method) is inherited:
                    continue
                for name in set(attributes) - vars(cls).keys():
                    setattr(cls, name, getattr(base, name))
                if hasattr(parent, "kind") and "kind" not in vars(cls):
                    cls.kind = cls.__name__

    @classmethod
    def is_built_in(cls) -> bool:
        """Return whether bayesreg defines this class. A user's class may change between two fits."""
        return cls.__module__.partition(".")[0] == "bayesreg"

    @classmethod
    def list_kinds(cls) -> dict[str, type[Self]]:
        """Return the registered subclasses, by kind."""
        return {record.kind: record for record in TaggedRecord._registered if issubclass(record, cls)}

    @classmethod
    def list_accepted_kinds(cls) -> Mapping[str, type[TaggedRecord]]:
        """Return the kinds that `parse_spec` accepts, which may include some that it converts."""
        return cls.list_kinds()

    @classmethod
    def parse_spec(cls, value: object) -> Self:
        """Return the record for `value`: a record, a mapping with a `kind`, or the name of a kind."""
        if isinstance(value, cls):
            return value
        if isinstance(value, TaggedRecord):
            raise FieldError(str(make_name_error(cls.family, value.kind, cls.list_kinds())))
        if isinstance(value, str):
            value = {"kind": value}
        if not isinstance(value, Mapping) or not isinstance(value.get("kind"), str):
            reason = f"Expected a {cls.family}: a kind, or a mapping with a `kind`."
            if cls.family.startswith("prior") and isinstance(value, Mapping):
                reason += " A mapping from terms to priors is the model's field `term_priors`."
            raise FieldError(reason)
        fields = {str(name): item for name, item in value.items()}
        kind = match_keyword(fields.pop("kind"), cls.list_kinds())
        if kind not in cls.list_kinds():
            reason = str(make_name_error(cls.family, kind, cls.list_kinds()))
            if "(" in kind:
                reason += " Parameters go in a mapping, as in {'kind': 'normal', 'sigma': 1}."
            raise FieldError(reason, ("kind",))
        return cls.list_kinds()[kind].parse_fields(fields)

    @classmethod
    def parse_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Return the record for the entries of a mapping, other than its `kind`."""
        return cls(**fields)

    @classmethod
    def list_mapping_schemas(cls) -> list[dict[str, Any]]:
        """Return the JSON Schema of each form of mapping that `parse_fields` accepts."""
        return [cls.model_json_schema()]

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind} | super().to_dict()


@dataclass(frozen=True, eq=False)
class AnyKind:
    """Annotates a field that takes any kind of `base`, in any form, or a value of the type `plain`."""

    base: type[TaggedRecord]
    plain: Any = None
    formula: bool = False  # whether a formula such as "~ x" is also allowed

    @cached_property
    def _plain_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.plain)

    def _parse_value(self, value: object) -> object:
        if self.formula and isinstance(value, str) and value.lstrip().startswith("~"):
            return value
        is_kind = isinstance(value, str) and isinstance(parse_numeric_text(value), str)
        if self.plain is None or is_kind or isinstance(value, Mapping | TaggedRecord):
            return self.base.parse_spec(value)
        return self._plain_adapter.validate_python(value)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(self._parse_value)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        kinds = self.base.list_accepted_kinds()
        options: list[dict[str, Any]] = [{"enum": list(kinds)}]
        for kind, record in kinds.items():
            for mapping in record.list_mapping_schemas():
                for field_schema in mapping["properties"].values():
                    field_schema.pop("title", None)  # it only repeats the field's name
                mapping["properties"] = {"kind": {"const": kind}} | mapping["properties"]
                mapping["required"] = ["kind", *mapping.get("required", [])]
                options.append(mapping)
        if self.plain is not None:
            options.append(self._plain_adapter.json_schema())
        if self.formula:
            options.append({"type": "string", "pattern": r"^\s*~"})
        return {"anyOf": options}


@dataclass(frozen=True, eq=False, repr=False)
class Matrix:
    """A matrix with a Cholesky factor. It compares by value, so that it can be a record's field."""

    values: np.ndarray = field(compare=False)  # as the user gave it; not an input of the compiled graph
    cholesky: np.ndarray  # the lower Cholesky factor of the covariance

    def to_list(self) -> list[list[float]]:
        """Return the rows as lists, for YAML or JSON."""
        return self.values.tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and np.array_equal(self.values, other.values)

    def __hash__(self) -> int:
        return hash(self.values.shape)

    def __repr__(self) -> str:
        return "<{} x {} matrix>".format(*self.values.shape)


def _parse_finite_array(value: object, allowed_ndims: tuple[int, ...], expected: str) -> np.ndarray:
    try:
        values = np.asarray(value)
        if values.dtype.kind == "U":
            values = np.asarray(parse_numeric_text(value))
    except ValueError:  # ragged
        values = np.asarray(None)
    if values.dtype.kind not in "iuf" or values.ndim not in allowed_ndims or not values.size:
        raise ValueError(f"Expected {expected}, not {value!r:.60}.")
    if not np.isfinite(values).all():
        raise ValueError("Must be finite.")
    return values.astype(float)


@dataclass(frozen=True)
class _Numeric:
    """Annotates a field that takes a finite number or, if `allow_list`, also a list of them."""

    allow_list: bool = False
    positive: bool = False

    def _parse_value(self, value: object) -> float | tuple[float, ...]:
        expected = "a number or a list of numbers" if self.allow_list else "a number"
        values = _parse_finite_array(value, (0, 1) if self.allow_list else (0,), expected)
        if self.positive and (values <= 0).any():
            raise ValueError(f"Must be above 0, not {values.min():g}.")
        return tuple(values.tolist()) if values.ndim else float(values)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return PlainValidator(self._parse_value).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        number: dict[str, Any] = {"type": "number"} | ({"exclusiveMinimum": 0} if self.positive else {})
        return {"anyOf": [number, {"type": "array", "items": number}] if self.allow_list else [number]}


def _parse_covariance(value: object) -> Matrix:
    if type(value) is Matrix:
        return value
    values = _parse_finite_array(value, (2,), "a square matrix of numbers")
    if values.shape[0] != values.shape[1]:
        raise ValueError("A covariance matrix must be square, not {} x {}.".format(*values.shape))
    sds = np.sqrt(np.abs(np.diag(values)))
    if (np.abs(values - values.T) > 1e-8 * np.outer(sds, sds)).any():
        raise ValueError("A covariance matrix must be symmetric.")
    try:
        cholesky = np.linalg.cholesky(values)
    except np.linalg.LinAlgError:
        raise ValueError("A covariance matrix must be positive definite.") from None
    values.flags.writeable = cholesky.flags.writeable = False
    return Matrix(values, cholesky)


ROWS_OF_NUMBERS = {"type": "array", "items": {"type": "array", "items": {"type": "number"}}}

Number = Annotated[float, _Numeric()]
Positive = Annotated[float, _Numeric(positive=True)]
# A scalar, or one number per coefficient or component.
Numbers = Annotated[float | tuple[float, ...], _Numeric(allow_list=True)]
Positives = Annotated[float | tuple[float, ...], _Numeric(allow_list=True, positive=True)]
CovarianceMatrix = Annotated[Matrix, PlainValidator(_parse_covariance), WithJsonSchema(ROWS_OF_NUMBERS)]


def _serialize_value(value: Any) -> Any:
    match value:
        case Record():
            return value.to_dict()
        case Matrix():
            return value.to_list()
        case Mapping():
            return {key: _serialize_value(item) for key, item in value.items()}
        case tuple() | list():
            return [_serialize_value(item) for item in value]
    return value


def _build_positional_error(record: type[Record], positional: tuple[Any, ...]) -> InputError:
    """Return the error for `Normal(0, 1)`, which shows the call with keywords."""
    parameters = [name for name in _PARAMETER_ORDER.split() if name in record.model_fields]
    is_complete = len(positional) == len(parameters)
    values = [f"{value!r:.30}" for value in positional] if is_complete else ["..."] * len(parameters)
    call = ", ".join(f"{name}={value}" for name, value in zip(parameters, values, strict=True))
    example = f", as in {record.__name__}({call})" if call else ""
    return InputError(
        f"{record.__name__} takes keyword arguments only{example}. Its fields: "
        f"{join_names(record.model_fields)}."
    )


def _convert_validation_error(error: ValidationError) -> FieldError:
    detail = error.errors()[0]
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        return FieldError(cause.reason, (*detail["loc"], *cause.path))
    if isinstance(cause, Exception):
        return FieldError(str(cause), detail["loc"])
    actual = "" if detail["type"] == "missing" else f", not {detail['input']!r:.60}"
    return FieldError(f"{detail['msg']}{actual}.", detail["loc"])
