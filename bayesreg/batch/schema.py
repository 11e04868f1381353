"""JSON Schemas of the batch file and the model file, for editors. They are generated from the records."""

from itertools import count
from textwrap import dedent
from typing import Any, Literal

from bayesreg.batch.config import Batch
from bayesreg.model import MATRIX_FIELDS, Model

_MAX_INLINE_OPTIONS = 5
_STRING = {"type": "string"}
_STRINGS = {"anyOf": [_STRING, {"type": "array", "items": _STRING, "minItems": 1}]}


def build_json_schema(file_kind: Literal["batch", "model"]) -> dict[str, Any]:
    """Return the JSON Schema of a batch file or a model file."""
    definitions: dict[str, Any] = {}
    schema = _extract_definitions(Model.model_json_schema(), definitions)
    definitions |= schema.pop("$defs", {})
    del schema["required"]  # a model file may leave the formula to the batch or the command line
    if file_kind == "batch":
        schema["properties"]["use"] = _STRING | {"description": "A model file; other fields override it."}
        schema, model = Batch.model_json_schema(), schema
        definitions |= schema.pop("$defs")
        fields = schema["properties"]
        fields["models"]["additionalProperties"] = {"anyOf": [_STRING, model]}
        for name in ("data", "predict", "by"):
            fields[name] = _STRINGS | {"description": fields[name]["description"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "$defs": definitions}


def _extract_definitions(schema: Any, definitions: dict[str, Any]) -> Any:
    """Return `schema` with each kind's definition moved to `definitions` and replaced by a `$ref`."""
    if isinstance(schema, list):
        return [_extract_definitions(item, definitions) for item in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {
        key: _extract_definitions(item, definitions) for key, item in schema.items() if key != "default"
    }
    if isinstance(description := schema.get("description"), str):
        schema["description"] = _shorten_docstring(description)
    match schema.get("anyOf"):
        case [option]:
            del schema["anyOf"]
            schema = option | schema
        case [{"type": str(name)} as option, {"type": "null"}] if not option.keys() & {"enum", "const"}:
            del schema["anyOf"]
            schema = option | schema | {"type": [name, "null"]}
    if len(schema.get("anyOf", ())) > _MAX_INLINE_OPTIONS:  # such as all priors, which many fields repeat
        return _add_definition("Choice", {"anyOf": schema.pop("anyOf")}, definitions) | schema
    fields = schema.get("properties", {})
    if "kind" not in fields:
        return schema
    for field in fields.values():
        field.pop("title", None)  # it only repeats the field's name
    for name in fields.keys() & set(MATRIX_FIELDS):
        fields[name] = {"anyOf": [fields[name], _STRING | {"description": "The path of a CSV file."}]}
    return _add_definition(schema.pop("title"), schema, definitions)


def _shorten_docstring(docstring: str) -> str:
    """Return the summary and the fields' descriptions. The rest is for Python's users."""
    summary, *sections = docstring.split("\n\n")
    fields = (text.partition("\n")[2] for text in sections if text.startswith(("Args:", "Attributes:")))
    return "\n\n".join([summary, *map(dedent, fields)])


def _add_definition(title: str, schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Return a `$ref` to `schema`. Different schemas with one title, such as two Normals, are numbered."""
    names = (f"{title}{number or ''}" for number in count())
    name = next(name for name in names if definitions.setdefault(name, schema) == schema)
    return {"$ref": f"#/$defs/{name}"}
