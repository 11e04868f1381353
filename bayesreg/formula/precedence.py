"""Rejection of conditions whose meaning under Python's operator precedence is not the apparent one.

`&`, `|` and `~` bind more tightly than comparisons, so `a == 1 & b == 0` parses as `a == (1 & b) == 0`.
"""

import ast
import re

from bayesreg.errors import InputError

_LOGICAL_SYMBOLS = {ast.BitAnd: "&", ast.BitOr: "|"}
_SEPARATOR, _COMPARED = "\0", "\1"  # they mark the logical operators and the comparisons in a text


def check_precedence(tree: ast.expr, source: str) -> None:
    """Reject a comparison in `tree` that has a logical operation without brackets as an operand."""
    encoded_source = source.encode()  # node offsets count bytes
    for node in ast.walk(tree):
        if not isinstance(node, ast.Compare):
            continue
        operands = [node.left, *node.comparators]
        if any(_is_logical(operand) and not _has_brackets(operand, encoded_source) for operand in operands):
            raise InputError(
                "In a formula, &, | and ~ bind more tightly than comparisons, so each comparison needs its "
                f"own brackets. Write {_format_with_brackets(node, encoded_source)}."
            )


def _is_logical(node: ast.expr) -> bool:
    return isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)


def _has_brackets(node: ast.expr, source: bytes) -> bool:
    before, after = source[: node.col_offset].rstrip(), source[node.end_col_offset :].lstrip()
    return before.endswith(b"(") and after.startswith(b")")


def _format_operand(node: ast.expr, source: bytes) -> str:
    """Return `node` as it was written, with `_SEPARATOR` around each logical operator outside brackets."""
    if isinstance(node, ast.BinOp) and _is_logical(node) and not _has_brackets(node, source):
        left, right = (_format_operand(side, source) for side in (node.left, node.right))
        return _SEPARATOR.join([left, _LOGICAL_SYMBOLS[type(node.op)], right])
    needs_brackets = isinstance(node, ast.Compare) or _has_brackets(node, source)
    return f"({ast.unparse(node)})" if needs_brackets else ast.unparse(node)


def _format_with_brackets(node: ast.Compare, source: bytes) -> str:
    """Return the comparison `node` as it reads, with brackets around each condition."""
    right: list[ast.expr] = [ast.Name(_COMPARED + _format_operand(side, source)) for side in node.comparators]
    text = ast.unparse(ast.Compare(ast.Name(_format_operand(node.left, source)), node.ops, right))
    parts = (re.sub("^(~?)(.*)", r"\1(\2)", p) if _COMPARED in p else p for p in text.split(_SEPARATOR))
    return " ".join(parts).replace(_COMPARED, "")
