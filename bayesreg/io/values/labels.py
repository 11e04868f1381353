"""Labels: one spelling for each level, whatever the type of the values."""

import datetime
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import InputError, join_names
from bayesreg.io.values.names import fold_case, group_by, normalize_text

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?")
# A whole number or a range of them: 2, 3+, <5, 1-2, "5 or more".
BIN = re.compile(r"(?:[<>≤≥]=? ?)?[0-9]+|[0-9]+ ?(?:\+|[-\u2013] ?[0-9]+|or (?:more|less|fewer))")
_ZERO_FRACTION = re.compile(r"^(-?[0-9]+)\.0+$")
BOOLEANS = {"true": 1, "false": 0}
# Case carries meaning in genotypes (Aa) and in generated keys (xKq), unlike in north, North and NORTH.
_CASE_MATTERS = re.compile(r"^(?:([A-Za-z])(?i:\1))+$|[a-z][0-9]*[A-Z]")
# A space between digits is significant ("1 12" is not "11 2"), and so is the period after an initial.
_IGNORED_CHARACTERS = re.compile(r"(?<!\d) | (?!\d)|(?<=[^\W\d]{2})\.$")


def normalize_label(label: str) -> str:
    """Return the key that ignores the case, character width, spaces and final period of `label`."""
    return _IGNORED_CHARACTERS.sub("", fold_case(label))


def to_label(value: Any) -> str:
    """Return `value` as a label: 308, 308.0 and " 308" all give "308"."""
    if isinstance(value, str):
        return normalize_text(value)
    if isinstance(value, bytes):
        return normalize_text(value.decode(errors="backslashreplace"))
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.date | np.datetime64):
        return pd.Timestamp(value).isoformat(sep=" ").removesuffix(" 00:00:00")
    return str(value)


def to_labels(values: Any) -> pd.Categorical:
    """Return a column as labels, in its own category order or else sorted. Blank cells are missing."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        return make_factor(categorical.codes, list(map(to_label, categorical.categories.tolist())))
    codes, distinct = factorize_values(values)
    labels = [to_label(value) for value in distinct]
    return make_factor(codes, labels, sort_labels(set(labels) - {""}))


def factorize_values(values: Any) -> tuple[np.ndarray, list[Any]]:
    """Return each row's index among the distinct values (-1 if it is missing), and those values."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError, NotImplementedError:
        raise InputError("A column holds lists or other containers, but must hold single values.") from None
    exact = distinct.dtype.kind in "mM" or distinct.dtype == np.float32
    return codes, list(np.asarray(distinct)) if exact else distinct.tolist()


def make_factor(
    codes: np.ndarray, labels: Sequence[str], order: Sequence[str] | None = None
) -> pd.Categorical:
    """Return the column with `labels[codes[i]]` in row i. Equal labels merge; any not in `order` is null."""
    order = [label for label in dict.fromkeys(labels) if label] if order is None else order
    indices = {label: i for i, label in enumerate(order)}
    recoded = np.array([*(indices.get(label, -1) for label in labels), -1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(order, dtype="str"), validate=False)


def sort_labels(labels: Any) -> list[str]:
    """Sort numbers and bins (2, 3+) by value, and other labels alphabetically, whatever their letter case."""
    ordered = sorted(labels)
    if all(map(_NUMBER.fullmatch, ordered)):
        return sorted(ordered, key=Decimal)
    return sorted(ordered, key=_get_bin_bound if all(map(BIN.fullmatch, ordered)) else str.casefold)


def _get_bin_bound(label: str) -> tuple[Decimal, int]:
    return Decimal(re.findall("[0-9]+", label)[0]), (label[0] in ">≥") - (label[0] in "<≤")


def merge_level_orders(orders: Sequence[Sequence[str]]) -> list[str]:
    """Return all labels in an order that agrees with each of `orders`; sorted where they leave it open."""
    labels = list(dict.fromkeys(chain(*orders)))
    if all(list(order) == labels for order in orders):
        return labels
    ranks = {label: rank for rank, label in enumerate(sort_labels(labels))}
    graph = TopologicalSorter(dict.fromkeys(labels, ()))
    for earlier, later in chain(*map(pairwise, orders)):
        graph.add(later, earlier)
    try:
        graph.prepare()
    except CycleError:  # the orders conflict, so the first takes precedence
        return labels
    merged: list[str] = []
    ready: list[tuple[int, str]] = []
    while graph.is_active():
        for label in graph.get_ready():
            heappush(ready, (ranks[label], label))
        merged.append(heappop(ready)[1])
        graph.done(merged[-1])
    return merged


def merge_spellings(
    name: str, labels: Sequence[str], counts: Sequence[int], label_case: str | None
) -> tuple[tuple[str, ...], list[str]]:
    """Return the levels among the used `labels`, in their most frequent spellings, and notes on merging."""
    count_by_label = {label: count for label, count in zip(labels, counts, strict=True) if count}
    key = str if label_case == "keep" else lambda label: normalize_label(_ZERO_FRACTION.sub(r"\1", label))
    spellings = group_by(count_by_label, key).values()
    clashes = [variants for variants in spellings if len(variants) > 1]
    for clash in clashes:
        if label_case is None and (len(spellings) == 1 or any(map(_CASE_MATTERS.search, clash))):
            raise InputError(
                f"Column {name!r} has labels that differ only in case or spacing: {join_names(clash)}. "
                "Set the reading option `label_case` to 'merge' if they are one level, or else to 'keep'."
            )
    is_lower = 2 * sum(map(str.islower, labels)) > len(labels)

    def rank_spelling(label: str) -> tuple[int, ...]:
        # A tie goes to the spelling whose case matches the other labels, so that the sort order is kept.
        return count_by_label[label], label.islower() == is_lower, not label.isupper(), label.isascii()

    levels = {max(variants, key=rank_spelling) for variants in spellings}
    merged = "; ".join(join_names(clash) for clash in clashes[:3]) + ("; ..." if clashes[3:] else "")
    note = f"In {name!r}, spellings that differ only in case or spacing are one level: {merged}."
    return tuple(label for label in labels if label in levels), [note] if clashes else []


class LevelMatcher:
    """Maps a label to the level with the same text, or else to the only one with the same key or value."""

    def __init__(self, levels: Sequence[str], label_case: str | None) -> None:
        self.levels, self.label_case = levels, label_case
        self.indices = {level: i for i, level in enumerate(levels)}

    def _fold_label(self, label: str) -> str:
        keep = self.label_case == "keep" or (self.label_case is None and _CASE_MATTERS.search(label))
        return f" {label}" if keep else normalize_label(label)  # no label starts with a space

    def _make_key(self, label: str) -> str | int | Decimal:
        if _NUMBER.fullmatch(label):
            return Decimal(label)
        return BOOLEANS.get(label.casefold(), self._fold_label(label))

    @cached_property
    def _by_key(self) -> dict[object, list[str]]:
        return group_by(self.levels, self._make_key)

    def match_label(self, label: str) -> str:
        """Return the level that matches `label`, or `label` itself if there is none."""
        if label in self.indices:
            return label
        matches = self._by_key.get(self._make_key(label), [label])
        if len(matches) > 1:
            raise InputError(f"The label {label!r} could be any of the levels {join_names(matches)}.")
        return matches[0]

    def match_column(self, column: pd.Categorical) -> pd.Categorical:
        """Return `column` with the levels as its categories, followed by the sorted unmatched labels."""
        labels = column.categories.tolist()
        occurs = np.bincount(column.codes + 1, minlength=len(labels) + 1)[1:] > 0
        labels = [self.match_label(label) if used else "" for label, used in zip(labels, occurs, strict=True)]
        unseen = sort_labels({label for label in labels if label and label not in self.indices})
        if unseen:
            first = {self._fold_label(label): label for label in reversed(unseen)}
            labels = [first.get(self._fold_label(label), label) for label in labels]
            unseen = [label for label in unseen if first[self._fold_label(label)] == label]
        return make_factor(column.codes, labels, [*self.levels, *unseen])
