"""The factors of a formula, such as `x` or `log(x + 1)`, as validated syntax trees, never executed."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from bayesreg import limits
from bayesreg.errors import InputError, make_name_error
from bayesreg.formula.foreign_syntax import format_function_hint, format_syntax_hint
from bayesreg.formula.functions import COMPARISONS, CONTRASTS, ELEMENTWISE, OPERATIONS, RESERVED_NAMES
from bayesreg.formula.precedence import check_precedence
from bayesreg.formula.term import Term

# An "axis" is numeric, but may be a coded date such as 20240131.
type Use = Literal["number", "axis", "label", "any"]

QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# Beyond ASCII, everything but a space may be part of a name: many scripts have marks that are not \w.
_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
NAME = rf"{_LETTER}(?:{_LETTER}|[0-9.])*(?:\[[0-9]+\])?"
_TOKEN = re.compile(rf"{QUOTED}|\s|[0-9][\w.]*|(?P<name>{NAME})(?P<called>\s*(?:\(|=(?!=)))?")
_NOT_COLUMNS = re.compile(r"True|False|None|in|not|and|or|(?:np|numpy|contr)\..*")


@dataclass(frozen=True)
class Contrast:
    """How `C(...)` codes a factor, by its name and arguments in formulaic."""

    kind: str = "treatment"
    args: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True)
class Expression:
    """One factor of a term."""

    label: str
    column: str | None  # set where the factor is a column and nothing more
    tree: ast.expr = field(compare=False, repr=False)
    uses: tuple[tuple[str, Use], ...] = field(compare=False, repr=False)  # the columns that it reads
    contrast: Contrast = field(default_factory=Contrast, compare=False, repr=False)
    levels: tuple[Any, ...] = field(default=(), compare=False, repr=False)  # as in C(g, levels=[...])

    @classmethod
    def from_column(cls, column: str) -> Expression:
        """Return the factor that consists of `column` alone."""
        label = "`Intercept`" if column == "Intercept" else column
        return cls(label, column, ast.Name(f"`{column}`"), ((column, "any"),))

    @cached_property
    def function(self) -> str | None:
        return get_function(self.tree)

    @property
    def operand(self) -> ast.expr:
        """The argument of `C(...)` or `offset(...)`; otherwise the whole tree."""
        if isinstance(self.tree, ast.Call) and self.function in ("C", "offset"):
            return self.tree.args[0]
        return self.tree

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name, _ in self.uses))


def parse_expression(text: str, allow_ambiguous: bool = False) -> Expression:
    """Parse one factor. Anything but arithmetic on columns and known functions is rejected.

    With `allow_ambiguous`, a condition that lacks brackets has Python's operator precedence.
    """
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise InputError(f"A term of a formula may have at most {limits.EXPRESSION_CHARACTERS:,} characters.")
    tree, source = _parse_tree(text)
    if not allow_ambiguous:
        check_precedence(tree, source)
    uses, label = tuple(_iter_factor_uses(tree)), ast.unparse(tree)
    if not uses:
        raise InputError(f"The term {label} uses no column.")
    coding = _parse_coding(tree) if get_function(tree) == "C" else ()
    return Expression(label, get_column(tree), tree, uses, *coding)


def get_column(node: ast.AST) -> str | None:
    """Return the name of the column that `node` refers to, or None."""
    if isinstance(node, ast.Name):
        return node.id[1:-1] if node.id.startswith("`") else node.id
    if isinstance(node, ast.Call) and get_function(node) == "Q" and len(node.args) == 1:
        return str(parse_literal(node.args[0]))
    return None


def get_function(node: ast.AST) -> str | None:
    """Return the name of the function that `node` calls, without any `np.` prefix, or None."""
    return re.sub(r"^(np|numpy)\.", "", ast.unparse(node.func)) if isinstance(node, ast.Call) else None


def parse_literal(node: ast.expr) -> Any:
    """Return the value of a literal: a number, a string, or a list of them."""
    try:
        return ast.literal_eval(node)
    except ValueError, TypeError, OverflowError:
        text = ast.unparse(node)
        hint = format_syntax_hint(text)
        raise InputError(f"In a formula, {text} must be a constant. {hint}".strip()) from None


def parse_terms(trees: Iterable[ast.AST]) -> dict[ast.Call, Term]:
    """Return each call of a `Term` class anywhere in `trees`, with its term."""
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    return {call: parse_term(call) for call in calls if get_function(call) in Term.list_kinds()}


def split_operation(node: ast.expr) -> tuple[Any, list[ast.expr]]:
    """Return the function name or operator type of `node`, and the operands that are evaluated on the rows.

    A term's factors are wrapped in `C(...)`, and its other fields are not operands. A comparison, a column
    and a constant give (None, []).
    """
    match node:
        case ast.BinOp():
            return type(node.op), [node.left, node.right]
        case ast.UnaryOp():
            return type(node.op), [node.operand]
        case ast.Call():
            term_class = Term.list_kinds().get(name := str(get_function(node)))
            return name, _list_term_operands(node, term_class) if term_class else node.args
    return None, []


def _list_term_operands(call: ast.Call, term_class: type[Term]) -> list[ast.expr]:
    """Return the columns that `call` passes by position, and then those in its `factor_fields`."""
    columns = call.args[: max(term_class.column_counts)]
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    factors = [keywords[name] for name in term_class.factor_fields if name in keywords]
    if term_class.reads_factors:
        columns, factors = [], [*columns, *factors]
    for node in factors:
        if get_column(node) is None:
            raise InputError(
                f"In {ast.unparse(call)}: {ast.unparse(node)} must be a column's name, unquoted."
            )
    return [*columns, *(ast.Call(ast.Name("C"), [node], []) for node in factors)]


def parse_term(call: ast.Call) -> Term:
    """Return the term that `call` names. Its fields are the literal arguments that follow its columns."""
    term_class = Term.list_kinds()[str(get_function(call))]
    count = min(len(call.args), max(term_class.column_counts))
    fields = dict(zip(term_class.model_fields, map(parse_literal, call.args[count:]), strict=False))
    if positional := fields.keys() & term_class.factor_fields:
        raise InputError(f"In {ast.unparse(call)}: give `{positional.pop()}` by keyword.")
    for keyword in call.keywords:
        is_factor = keyword.arg in term_class.factor_fields
        fields[str(keyword.arg)] = (get_column if is_factor else parse_literal)(keyword.value)
    try:
        if count not in term_class.column_counts:
            raise InputError(f"it needs {' or '.join(map(str, term_class.column_counts))} column(s) first.")
        if count + len(fields) < len(call.args) + len(call.keywords):
            raise InputError("it has too many arguments, or two for one field.")
        return term_class(**fields)
    except InputError as error:
        raise InputError(f"In {ast.unparse(call)}: {error}") from None


def _parse_coding(call: Any) -> tuple[Contrast, tuple[Any, ...]]:
    """Return the contrast and the levels that the call `C(...)` states."""
    options = {"contrasts": call.args[1]} if call.args[1:] else {}
    options |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if len(call.args) > 2 or options.keys() - {"contrasts", "levels"}:
        raise InputError(
            f"In {ast.unparse(call)}: C takes a column, a contrast and `levels=[...]`. "
            "To set the reference level, write C(g, contr.treatment('b'))."
        )
    levels = parse_literal(options["levels"]) if "levels" in options else ()
    if not isinstance(levels, list | tuple):
        raise InputError(f"In {ast.unparse(call)}: `levels` must be a list.")
    node = options.get("contrasts", ast.Name("contr.treatment"))
    contrast = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
    name = ast.unparse(contrast.func)
    if name not in CONTRASTS:
        raise make_name_error("contrast", name, CONTRASTS)
    keywords = tuple((str(k.arg), parse_literal(k.value)) for k in contrast.keywords)
    return Contrast(CONTRASTS[name], tuple(map(parse_literal, contrast.args)), keywords), tuple(levels)


def _parse_tree(text: str) -> tuple[ast.expr, str]:
    """Return the tree and its source, which has an alias for each column: a name need not be legal Python."""
    names: dict[str, str] = {}

    def replace_name(token: re.Match[str]) -> str:
        if token[0].startswith("`"):
            name = token[0][1:-1] if token[0][1:-1].isidentifier() else token[0]
        elif token["name"] and not token["called"] and not _NOT_COLUMNS.fullmatch(token[0]):
            name = token[0]
        elif token[0].startswith("as."):  # as.factor(g) gets its hint, although `as` is a Python keyword
            return token[0].replace(".", "_")
        else:
            return " " if token[0].isspace() else token[0]  # Python takes no non-breaking space
        names[alias := f"_column{len(names)}"] = name
        return f" {alias} "

    source = f"({_TOKEN.sub(replace_name, text)}\n)"
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        hint = format_syntax_hint(text) or "Put unusual column names in `backquotes`."
        raise InputError(f"Cannot read {text!r} in the formula. {hint}") from None
    level: list[ast.AST] = [tree]
    for _ in range(2 * limits.NESTING):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree, source
    raise InputError(f"A term of the formula has more than {2 * limits.NESTING} operations in a chain.")


def _iter_factor_uses(tree: Any) -> Iterator[tuple[str, Use]]:
    """Yield the uses of a whole factor, which unlike a subexpression may be `offset(...)` or `C(...)`."""
    if (function := get_function(tree)) == "offset":
        _require_arguments(tree, 1)
        return _iter_uses(tree.args[0], "number")
    if function == "C" and not tree.args:
        raise InputError("C(...) needs a column.")
    return _iter_uses(tree.args[0], "label") if function == "C" else _iter_uses(tree, "any")


def _iter_uses(node: ast.expr, use: Use) -> Iterator[tuple[str, Use]]:
    """Yield each column under `node` with its use. This is the allowlist of the syntax of a formula."""
    match node:
        case _ if (column := get_column(node)) is not None:
            yield column, use
            return
        case ast.Constant(int() | float()) | ast.Attribute(ast.Name("np" | "numpy"), "pi" | "e"):
            pass
        case ast.BinOp(op=ast.BitXor()):
            power = ast.unparse(ast.BinOp(node.left, ast.Pow(), node.right)).replace(" ** ", "**")
            raise InputError(f"Write a power with **, as in I({power}), not with ^.")
        case ast.Compare() if all(type(op) in COMPARISONS for op in node.ops):
            yield from _iter_comparison_uses(node)
        case ast.BoolOp():
            raise InputError("Join conditions with & or |, each in brackets, as in I((x > 0) & (z > 0)).")
        case ast.Call():
            _check_call(node)
        case _ if split_operation(node)[0] not in OPERATIONS:
            raise InputError(f"A formula cannot contain {ast.unparse(node)}: only arithmetic on columns.")
    function, operands = split_operation(node)
    for operand in operands:
        if isinstance(node, ast.Call) and operand not in node.args:  # a term's factor
            yield from _iter_factor_uses(operand)
        else:
            yield from _iter_uses(operand, "number" if function in OPERATIONS or function == "I" else "axis")


def _iter_comparison_uses(node: ast.Compare) -> Iterator[tuple[str, Use]]:
    sides = [node.left, *node.comparators]
    if any(isinstance(op, ast.In | ast.NotIn) for op in node.ops):
        if len(sides) != 2 or not isinstance(sides[1], ast.List | ast.Tuple):
            raise InputError(f"In {ast.unparse(node)}: `in` takes a list, as in I(g in ['a', 'b']).")
        parse_literal(sides.pop())
    for side in sides:
        if not isinstance(side, ast.Constant):
            yield from _iter_uses(side, "number" if get_column(side) == "pi" else "any")


def _check_call(call: ast.Call) -> None:
    """Reject a call of anything but a term or an elementwise function, with valid arguments."""
    name = str(get_function(call))
    if name in Term.list_kinds():
        split_operation(call)  # validates the factors
        parse_term(call)
    elif name in (*ELEMENTWISE, "I", "Q"):
        _require_arguments(call, ELEMENTWISE[name][1] if name in ELEMENTWISE else 1)
    elif name in ("C", "offset"):
        raise InputError(f"{name}(...) cannot be an argument of another function.")
    elif name.rpartition(".")[2] in ("mean", "std", "sd", "var", "median", "min", "max", "sum"):
        raise InputError(
            f"{ast.unparse(call)} would change with the rows being predicted. Use center(x) or scale(x), "
            "which remember the training rows, or write the number itself."
        )
    elif hint := format_function_hint(name, call):
        raise InputError(f"A formula has no function {name!r}. {hint}")
    else:
        error = make_name_error("function", name, [*Term.list_kinds(), *RESERVED_NAMES])
        raise InputError(f"A formula cannot run other code. Define a term's class before its use. {error}")


def _require_arguments(call: ast.Call, count: int) -> None:
    if len(call.args) != count or call.keywords:
        raise InputError(f"In {ast.unparse(call)}: {get_function(call)} takes {count} argument(s).")
