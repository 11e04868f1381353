"""Flattening of nested records into a structure and numbers, which become a compiled graph's inputs."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from bayesreg.records import Record, TaggedRecord


def split_numbers(value: object) -> tuple[tuple[object, ...], list[np.ndarray]]:
    """Return the hashable structure of `value`, and its floats and arrays. Integers count as structure."""
    structure: list[object] = []
    numbers: list[np.ndarray] = []

    def visit_node(node: object) -> None:
        if (array := _to_array(node)) is not None:
            structure.append((array.dtype.kind, array.ndim))
            numbers.append(array)
        elif (children := _get_children(node)) is None:
            structure.append(node)
        else:
            structure.append((type(node), *children))
            for child in children.values():
                visit_node(child)

    visit_node(value)
    return tuple(structure), numbers


def uses_custom_classes(value: object) -> bool:
    """Return whether `value`, or a structure from `split_numbers`, holds a user's `Kinded` subclass."""
    if isinstance(value, type):
        return issubclass(value, TaggedRecord) and not value.is_built_in()
    children = (_to_array(value) is None and _get_children(value)) or {}
    return uses_custom_classes(type(value)) or any(map(uses_custom_classes, children.values()))


def map_numbers[T](function: Callable[[np.ndarray], Any], value: T) -> T:
    """Return an unvalidated copy of `value` with `function` applied to the numbers of `split_numbers`."""
    if (array := _to_array(value)) is not None:
        return function(array)
    if (children := _get_children(value)) is None:
        return value
    mapped = {key: map_numbers(function, child) for key, child in children.items()}
    copy: Any = mapped
    if isinstance(value, Record):
        copy = value.model_copy(update=mapped)
    elif is_dataclass(value) and not isinstance(value, type):
        copy = replace(value, **mapped)
    elif isinstance(value, tuple):
        copy = tuple(mapped.values())
    return copy


def _to_array(value: object) -> np.ndarray | None:
    """Return a float, a tuple of floats or an array as a C-contiguous 64-bit array; otherwise None."""
    is_float_tuple = isinstance(value, tuple) and value and type(value[0]) is float
    if is_float_tuple or isinstance(value, float | np.ndarray):
        array = np.asarray(value)
        return np.asarray(array, dtype=np.float64 if array.dtype.kind == "f" else np.int64, order="C")
    return None


def _get_children(value: object) -> Mapping[Any, object] | None:
    """Return the fields or items of a container by their keys, or None if `value` is a leaf."""
    if isinstance(value, Record):
        return dict(value)
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, tuple):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else None
