"""Public functions whose keyword parameters are the fields of a record.

Such a function lists each field in its signature, so that `help` and editors show it. It is decorated with
`check_keywords`, and passes `locals()` to `select_fields`.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from pydantic import BaseModel

from bayesreg.errors import make_name_error


class _Unset:
    def __repr__(self) -> str:
        return "UNSET"


# The default of a keyword that overrides a field. None cannot be the default, since it is a valid override.
UNSET: Any = _Unset()


def check_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make an unknown keyword raise an `InputError` that suggests the nearest name, not a `TypeError`."""
    parameters = inspect.signature(function).parameters

    @wraps(function)
    def call_checked(*args: P.args, **kwargs: P.kwargs) -> R:
        if unknown := [name for name in kwargs if name not in parameters]:
            raise make_name_error("option", unknown[0], parameters)
        return function(*args, **kwargs)

    return call_checked


def select_fields(record_class: type[BaseModel], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `arguments` that are fields of `record_class`, without those that are `UNSET`."""
    return {name: arguments[name] for name in record_class.model_fields if arguments[name] is not UNSET}
