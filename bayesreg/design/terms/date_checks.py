"""Rejection of expressions on dates that do not mean what they appear to."""

import ast
from collections.abc import Mapping

from bayesreg.design.plan import Plan
from bayesreg.design.variables import DataVariable
from bayesreg.errors import InputError, join_names
from bayesreg.formula.expressions import get_column


def check_date_expressions(plan: Plan, variables: Mapping[str, DataVariable]) -> None:
    """Reject an unquoted date in a comparison, and naive times in one expression with zoned times."""
    zones = {name: variable.zone for name, variable in variables.items() if variable.kind == "date"}
    for expression in plan.expressions if zones else ():
        names = [name for name in expression.columns if name in zones]
        naive_names = [name for name in names if zones[name] is None]
        zoned_names = [name for name in names if zones[name] not in (None, "UTC")]
        if naive_names and zoned_names:
            raise InputError(
                f"In {expression.label}, {join_names(zoned_names)} has a time zone and "
                f"{join_names(naive_names)} has none. Set the reading option `time_zone` to its zone."
            )
        for node in ast.walk(expression.tree):
            operands = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            for operand in operands if any(get_column(operand) in zones for operand in operands) else ():
                if isinstance(operand, ast.BinOp) and not any(map(get_column, ast.walk(operand))):
                    raise InputError(
                        f"In {expression.label}, {ast.unparse(operand)} is arithmetic, not a date. "
                        "Put the date in quotes, as in '2024-01-31'."
                    )
