"""The fields of a batch file, and the validation that needs no data."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, StrictBool, field_validator

from bayesreg.errors import InputError, make_name_error
from bayesreg.io.read_options import ReadOptions
from bayesreg.io.yaml_text import Document, read_yaml
from bayesreg.model import FieldLocation, Model, locate_field, parse_model
from bayesreg.records import FieldError, Positive, Record
from bayesreg.settings import Settings


class Batch(Record):
    """Fits each model to the data, once for each group. Paths are relative to the file."""

    data: Any = Field(description="The table to fit: a file, a directory, a glob or a list of files.")
    output: Path = Field(description="The directory for the results.")
    models: dict[str, Any] = Field(min_length=1, description="The models, by name.")
    by: tuple[str, ...] = Field((), description="The column, or columns, whose labels define the groups.")
    predict: Any = Field(None, description="A table of new rows to predict.")
    compare_exact: StrictBool = Field(False, description="Whether to compare each fit with its closed form.")
    verify: StrictBool = Field(False, description="Whether to test each fit with `verify_posterior`.")
    loo: StrictBool = Field(True, description="Whether to rank the models that share rows by LOO.")
    prob: Annotated[Positive, Field(lt=1)] = Field(0.94, description="The probability inside each interval.")
    timeout: Annotated[Positive, Field(le=1e6)] | None = Field(None, description="Maximum seconds per job.")
    stream: StrictBool | None = Field(None, description="Whether to read the data in blocks.")
    sampler: Settings = Field(Settings(), description="The sampler's settings.")
    read: ReadOptions = Field(ReadOptions(), description="The reading options of the tables.")
    predict_read: ReadOptions = Field(ReadOptions(), description="Overrides of `read` for `predict`.")
    allow_overlap: StrictBool = Field(False, description="Whether the files of `data` may share rows.")

    @field_validator("by", mode="before")
    @classmethod
    def _coerce_to_sequence(cls, by: Any) -> Any:
        return () if by is None else by if isinstance(by, list | tuple) else (by,)

    @field_validator("sampler", "read", "predict_read", mode="before")
    @classmethod
    def _fill_empty_section(cls, section: Any) -> Any:
        return {} if section is None else section


@dataclass(frozen=True)
class NamedModel:
    name: str
    model: Model
    locations: tuple[FieldLocation, ...]  # the model file of `use`, if any, then the entry in the batch file

    def build_error(self, reason: str, *keys: str) -> InputError:
        """Return an `InputError` with the file and line that set the model's field at `keys`."""
        document, start = locate_field(keys[0], self.locations)
        return document.make_error(reason, (*start, *keys))


@dataclass(frozen=True)
class Config:
    """A validated batch, whose paths are absolute or relative to the working directory."""

    batch: Batch
    models: tuple[NamedModel, ...]
    document: Document


def read_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> Config:
    """Read and validate a batch from a YAML file, or from a mapping of the same fields."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise InputError(f"Expected the path of a batch file or a mapping, not {type(source).__name__}.")
    document = Document(source) if isinstance(source, Mapping) else read_yaml(source)
    if not isinstance(document.data, Mapping):
        raise document.make_error("Expected a batch's fields: `data`, `output` and `models`.")
    if "formula" in document.data and "models" not in document.data:
        raise document.make_error("This is a model file. A batch file lists it under `models`, with `use`.")
    try:
        batch = Batch(**{str(name): value for name, value in document.data.items()})
    except FieldError as error:
        raise document.make_error(error.reason, error.path) from None
    if batch.stream and batch.by:
        raise document.make_error("A table that is split `by` groups cannot be read in blocks.", ("stream",))
    models = tuple(_parse_model(document, name) for name in batch.models)
    tables = {name: _resolve_paths(document, getattr(batch, name), name) for name in ("data", "predict")}
    output = _resolve_path(document, batch.output, "output")
    return Config(batch.replace(output=output, **tables), models, document)


def _resolve_paths(document: Document, source: Any, field: str) -> Any:
    """Return a path, a glob or a list of them as a tuple of paths, and an in-memory table unchanged."""
    if source is None and field == "data":
        raise document.make_error("Expected the path of a table.", (field,))
    if not isinstance(source, str | os.PathLike | list | tuple):
        return source
    paths = []
    for value in source if isinstance(source, list | tuple) and source else [source]:
        path = _resolve_path(document, value, field)
        if not os.path.exists(path):  # noqa: PTH110 (Path.exists can raise)
            if not set("*?[") & set(str(value)):
                raise document.make_error(f"There is no file {path}.", (field,))
            path = glob.escape(str(document.directory)) / Path(str(value))
        paths.append(path)
    return tuple(paths)


def _resolve_path(document: Document, value: Any, *keys: str) -> Path:
    if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
        raise document.make_error(f"Expected a path, not {value!r:.60}.", keys)
    return document.directory / os.path.expanduser(value)  # noqa: PTH111 (Path's raises for an unknown user)


def _parse_model(document: Document, name: str) -> NamedModel:
    keys = ("models", name)
    entry = document.get_value(keys)
    if isinstance(entry, Model | str):
        entry = {"formula": entry} if isinstance(entry, str) else dict(entry)
    if not isinstance(entry, Mapping):
        raise document.make_error("Expected a formula, or a model's fields such as `formula: y ~ x`.", keys)
    known_fields = ("use", *Model.model_fields)
    for field in entry:
        if field not in known_fields:
            raise document.make_error(str(make_name_error("field", field, known_fields)), (*keys, field))
    overrides = {field: value for field, value in entry.items() if field != "use"}
    locations: list[FieldLocation] = [
        (Document({"models": {name: overrides}}, document.path, document.root), keys)
    ]
    if "use" in entry:
        file = _resolve_path(document, entry["use"], *keys, "use")
        if not os.path.isfile(file):  # noqa: PTH113
            raise document.make_error(f"There is no file {file}.", (*keys, "use"))
        locations.insert(0, (read_yaml(file), ()))
    return NamedModel(name, parse_model(*locations), tuple(locations))
