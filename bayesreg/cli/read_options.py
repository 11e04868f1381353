"""The fields of `ReadOptions` as options of a command."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from bayesreg.io.read_options import ReadOptions

_OPTION_TYPES: dict[str, Any] = {"day_first": bool, "missing_values": list[str], "text_columns": list[str]}
_OPTION_TYPES |= dict.fromkeys(("header_row", "skip_rows", "skip_footer"), int)  # all others are `str`


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each field of `ReadOptions`, and pass those that are set to `command` as `read`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in ReadOptions.model_fields}
        command(**arguments, read={name: value for name, value in given.items() if value is not None})

    parameters = [param for param in signature(command).parameters.values() if param.name != "read"]
    for name, field in ReadOptions.model_fields.items():
        option_type = _OPTION_TYPES.get(name, str)
        help_text = f"{field.description}{' May be repeated.' if option_type == list[str] else ''}"
        option = Annotated[option_type | None, typer.Option(help=help_text)]  # type: ignore[valid-type]
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))
    run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {param.name: param.annotation for param in parameters}
    return run_command
