"""Field values that spell a value of the expected type in another way, such as "50.5" or NORMAL."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError


def match_keyword(text: str, keywords: Iterable[str]) -> str:
    """Return the keyword that equals `text` but for letter case and word separators, or else `text`."""
    by_key = {re.sub(r"[-_ ]", "", keyword).casefold(): keyword for keyword in keywords}
    return text if text in keywords else by_key.get(re.sub(r"[-_ ]", "", text).casefold(), text)


def parse_numeric_text(value: Any) -> Any:
    """Return `value` with each string that spells a number, such as "50.5", replaced by that number."""
    if isinstance(value, list | tuple):
        return [parse_numeric_text(item) for item in value]
    for parse in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return parse(value)
    return value


def _restore_source_text(value: Any) -> Any:
    """Return `value` with each number from a YAML file replaced by the text that it was parsed from."""
    if isinstance(value, list):
        return [_restore_source_text(item) for item in value]
    return getattr(value, "source_text", value)


def coerce_rejected_fields(fields: Mapping[str, Any], error: ValidationError) -> dict[str, Any]:
    """Return the rejected fields that spell a value of the expected type, converted to that value.

    These are `draws: "500"`, `output: 2024.10` and `missing: DROP`.
    """
    coerced = {}
    for detail in error.errors():
        if not detail["loc"] or (name := str(detail["loc"][0])) not in fields:
            continue
        value = candidate = fields[name]
        if detail["type"] == "int_type" and isinstance(value, str):
            candidate = parse_numeric_text(value)
        elif detail["type"] in ("string_type", "path_type") and hasattr(detail["input"], "source_text"):
            candidate = _restore_source_text(value)
        elif detail["type"] == "literal_error" and isinstance(value, str):
            candidate = match_keyword(value, re.findall(r"'(\w+)'", detail["ctx"]["expected"]))
        if candidate is not value and candidate != value:
            coerced[name] = candidate
    return coerced
