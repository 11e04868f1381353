"""The values of `month(...)` and `weekday(...)`, and the grid step that resolves a formula's seasons."""

import ast
import math
from collections.abc import Iterable

import numpy as np

from bayesreg.design.variables import DataVariable
from bayesreg.errors import InputError
from bayesreg.formula.expressions import Expression, get_column, get_function, parse_term
from bayesreg.formula.functions import CALENDAR_FUNCTIONS
from bayesreg.formula.seasons import Fourier
from bayesreg.io.values.zones import MIXED_OFFSETS

_GRID_STEPS = {"weekday": 1.0, "month": 7.0}  # in days
_POINTS_PER_CYCLE = 8


def compute_calendar_field(function: str, name: str, variable: DataVariable, dates: np.ndarray) -> np.ndarray:
    """Return `function` of each of `dates`, which are the wall-clock times in the column `name`."""
    if variable.kind != "date":
        raise InputError(
            f"{function}({name}) needs dates, but {name!r} is a {variable.kind} column. If it holds dates, "
            f"set the reading option `date_format`. If it already holds the {function}, write C({name})."
        )
    if variable.zone == MIXED_OFFSETS:
        raise InputError(
            f"{function}({name}) needs the local date, but {name!r} has several UTC offsets and no zone. "
            "Set the reading option `time_zone`, such as 'Europe/Berlin'."
        )
    return CALENDAR_FUNCTIONS[function](dates).astype(float)


def find_grid_step(expressions: Iterable[Expression], name: str) -> float:
    """Return the largest step in the column `name` that aliases no season; infinite if there is none."""
    step, nodes = math.inf, (node for expression in expressions for node in ast.walk(expression.tree))
    for node in nodes:
        if isinstance(node, ast.Call) and node.args and get_column(node.args[0]) == name:
            step = min(step, _GRID_STEPS.get(function := str(get_function(node)), math.inf))
            if function == Fourier.kind and isinstance(term := parse_term(node), Fourier):
                step = min(step, term.period / term.k / _POINTS_PER_CYCLE)
    return step
