"""The operators, elementwise functions and contrasts that a formula may use."""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

BINARY: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
}
UNARY: dict[type, Callable[..., Any]] = {
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Invert: np.logical_not,
    ast.Not: np.logical_not,
}
COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.In: np.isin,
    ast.NotIn: lambda values, members: np.isin(values, members, invert=True),
}

_UFUNCS = (
    *("log", "log1p", "log2", "log10", "exp", "expm1", "exp2", "sqrt", "cbrt", "square", "power"),
    *("sin", "cos", "tan", "tanh", "arcsin", "arctan", "arcsinh"),
    *("abs", "sign", "floor", "ceil", "minimum", "maximum"),
)
# Each function with its number of arguments.
ELEMENTWISE: dict[str, tuple[Callable[..., Any], int]] = {
    **{name: (getattr(np, name), getattr(np, name).nin) for name in _UFUNCS},
    "exp10": (lambda x: np.power(10.0, x), 1),
    "logit": (lambda p: np.log(p) - np.log1p(-p), 1),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
# Each arithmetic operator's type and each function's name, with its implementation.
OPERATIONS: dict[Any, Any] = BINARY | UNARY | {name: function for name, (function, _) in ELEMENTWISE.items()}
COMPLEX_STEP = 1e-100  # h in f'(x) = Im f(x + ih) / h, which is exact for an analytic f
# Functions of a datetime64 column. January and Monday are 1; day 0 of NumPy's epoch is a Thursday.
CALENDAR_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "month": lambda dates: dates.astype("datetime64[M]").astype(np.int64) % 12 + 1,
    "weekday": lambda dates: (dates.astype("datetime64[D]").astype(np.int64) + 3) % 7 + 1,
}
RESERVED_NAMES = (*ELEMENTWISE, *CALENDAR_FUNCTIONS, "I", "C", "Q", "offset")  # functions that are not terms

_KINDS = ("treatment", "sum", "helmert", "diff", "poly")
# Each spelling, patsy's included, with its name in formulaic's registry.
CONTRASTS = {f"contr.{kind}": kind for kind in (*_KINDS, "SAS")} | {kind.title(): kind for kind in _KINDS}
