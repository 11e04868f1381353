"""The notation that a table has established, which resolves cells that are ambiguous by themselves.

A convention never overrides a reading option or what a column itself proves.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

type Fact = tuple[str, str]  # a key and its value

DECIMAL = "decimal"
DATE_FORMAT = "date_format"
DATE_ORDER = "date_order"  # followed by the kind of date, as in "date_order /"
LABEL = "label"  # followed by a folded column name; the value is a missing-value marker kept as a label
_ATTRS_KEY = "bayesreg_conventions"


@dataclass(frozen=True)
class Conventions:
    """The facts of one table, followed in precedence by those of its sibling files and of `parent`."""

    facts: frozenset[Fact] = frozenset()
    parent: Conventions | None = None
    scan_files: Callable[[], frozenset[Fact]] | None = None  # reads every file, so it is called on demand

    def get_values(self, key: str, scan: bool = True) -> set[str]:
        """Return the values of `key` in the first source that has any. Several values are a conflict."""
        facts = self.facts | self.scan_files() if scan and self.scan_files else self.facts
        values = {value for fact_key, value in facts if fact_key == key}
        return values if values or self.parent is None else self.parent.get_values(key, scan)

    def get_all_values(self, key: str) -> set[str]:
        """Return the values of `key` here and in every ancestor, without scanning files."""
        values = {value for fact_key, value in self.facts if fact_key == key}
        return values | self.parent.get_all_values(key) if self.parent else values

    def get_value(self, key: str, scan: bool = True) -> str | None:
        """Return the value of `key`, or None if it has none or conflicting ones."""
        values = self.get_values(key, scan)
        return values.pop() if len(values) == 1 else None

    def to_dict(self) -> dict[str, str]:
        """Return the conventions of numbers and dates that have one value, without scanning files."""
        keys = {key for key, _ in self.facts if not key.startswith(LABEL)}
        resolved = self.parent.to_dict() if self.parent else {}
        resolved |= {key: self.get_value(key, scan=False) or "" for key in sorted(keys)}
        return {key: value for key, value in resolved.items() if value}


def store_facts(attrs: dict[Any, Any], facts: Iterable[Fact]) -> None:
    """Put `facts` in a frame's `attrs`, as one string: pandas deep-copies `attrs` in every operation."""
    if ordered_facts := sorted(facts):
        attrs[_ATTRS_KEY] = json.dumps(ordered_facts)


def load_facts(attrs: Mapping[Any, Any]) -> frozenset[Fact]:
    """Return the facts that `store_facts` put in `attrs`."""
    return frozenset((key, value) for key, value in json.loads(attrs.get(_ATTRS_KEY, "[]")))
