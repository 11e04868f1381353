"""The parser that splits a formula into its response, terms, offsets and group terms.

The grammar and the order of terms are formulaic's, which the tests verify. Its own parser has no group terms,
reads `x**2` as `x`, and does not limit the expansion of interactions.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NoReturn

from bayesreg import limits
from bayesreg.errors import InputError
from bayesreg.formula.expressions import (
    NAME,
    QUOTED,
    Expression,
    get_column,
    parse_expression,
    require_no_monotonic_effect,
)
from bayesreg.formula.foreign_syntax import format_syntax_hint

type Term = tuple[Expression, ...]  # a product of factors; the intercept has none

_TOKEN = re.compile(
    rf"\s*(?:(?P<quoted>`[^`]+`)|(?P<call>{NAME}\s*\(|\{{)|(?P<name>{NAME})|(?P<number>[0-9][\w.]*)"
    r"|(?P<operator>\*\*|\|\||%in%|[-+*/:^~|().]))"
)
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")
_EXTRACTED: list[Term] = []  # stands, by identity, for an offset or a group term; those are kept apart
_MAX_PRODUCTS = 50 * limits.COLUMNS


@dataclass(frozen=True)
class Grouping:
    """`(terms | columns)`: the terms vary between the combinations of the columns' labels."""

    terms: tuple[Term, ...]
    columns: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    response: Expression | None
    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...]
    groupings: tuple[Grouping, ...]
    has_dot: bool
    removed: tuple[str, ...]  # the columns of the terms after a minus


@lru_cache(maxsize=128)
def parse_formula(text: str, dot: tuple[str, ...] = (), allow_ambiguous: bool = False) -> Formula:
    """Parse `text`, in which `.` means the columns `dot`. See `parse_expression` for `allow_ambiguous`."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(f"A formula may have at most {limits.FORMULA_CHARACTERS:,} characters.")
    return _Parser(text, dot, allow_ambiguous).parse_all()


def format_term(term: Term) -> str:
    return ":".join(factor.label for factor in term)


def _tokenize_formula(text: str, allow_ambiguous: bool) -> Iterator[str | Expression]:
    position, end = 0, len(text.rstrip())
    while position < end:
        token = _TOKEN.match(text, position)
        if token is None:
            rest = text[position : position + 30].strip()
            raise InputError(
                f"Cannot read the formula from {rest!r}. Put arithmetic and comparisons inside I(...), and "
                f"unusual column names in `backquotes`. {format_syntax_hint(rest[:1])}".strip()
            )
        position = token.end()
        if token["call"]:
            position = _find_closing_bracket(text, position)
            code = text[token.start("call") : position]
            yield parse_expression(code[1:-1] if token["call"] == "{" else code, allow_ambiguous)
        elif token["name"] or token["quoted"]:
            yield Expression.from_column(token["name"] or token["quoted"][1:-1])
        else:
            yield token["number"] or token["operator"]


def _find_closing_bracket(text: str, start: int) -> int:
    depth = 1
    for bracket in _BRACKET.finditer(text, start, start + limits.EXPRESSION_CHARACTERS):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(bracket[0], 0)
        if depth == 0:
            return bracket.end()
    raise InputError(
        f"A bracket in the formula is not closed within {limits.EXPRESSION_CHARACTERS:,} characters, "
        f"before {text[start : start + 30]!r}."
    )


def _deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    unique: dict[frozenset[Expression], Term] = {}
    for term in terms:
        unique.setdefault(frozenset(term), term)
    return list(unique.values())


class _Parser:
    """A recursive-descent parser. The operators, from lowest to highest precedence: ~, |, + -, * /, :, **."""

    def __init__(self, text: str, dot: tuple[str, ...], allow_ambiguous: bool) -> None:
        self.text = text if len(text) < 200 else text[:200] + "..."
        self.tokens = list(_tokenize_formula(text, allow_ambiguous))[::-1]
        self.has_dot = "." in self.tokens
        self.dot: list[Term] = [(Expression.from_column(name),) for name in dot]
        self.groupings: list[Grouping] = []
        self.offsets: list[Expression] = []
        self.removed: list[str] = []
        self.cost = 0

    def parse_all(self) -> Formula:
        if "~" not in self.tokens:
            self.raise_error("it needs a ~, as in 'y ~ x'")
        response = None if self.tokens[-1] == "~" else self.tokens.pop()
        if isinstance(response, str) or not self.accept_token("~"):
            self.raise_error("the left of ~ must be one column, or one function such as log(y) or I(y / 10)")
        terms = self.parse_sum(0)
        if self.tokens:
            self.reject_token()
        self.add_cost(sum(2 ** len(term) for term in terms), len(terms))  # the cost of coding their factors
        ordered = tuple(sorted(terms, key=len))
        offsets, groupings = tuple(self.offsets), tuple(self.groupings)
        return Formula(response, ordered, offsets, groupings, self.has_dot, tuple(self.removed))

    def parse_sum(self, depth: int) -> list[Term]:
        """Parse a sum. The whole right side and the left of a `|` have an intercept by default."""
        terms, has_intercept = dict[frozenset[Expression], Term](), True
        while True:
            adding = True
            while sign := self.accept_token("+", "-"):
                adding ^= sign == "-"
            operand: list[Term]
            if self.accept_token("0"):
                adding, operand = not adding, [()]
            else:
                operand = self.parse_product(depth)
                if depth or not adding:
                    self.check_not_extracted(operand)
            has_intercept = adding if () in operand else has_intercept
            for term in operand:
                if adding:
                    terms.setdefault(frozenset(term), term)
                    continue
                absent = terms.pop(frozenset(term), None) is None
                if absent and term and not self.has_dot and len(operand) == 1:
                    self.raise_error(
                        f"a minus removes a term, and {format_term(term)!r} is not one. "
                        "Write a difference inside I(...)"
                    )
                self.removed += [factor.column for factor in term if factor.column]
            self.add_cost(len(operand), len(terms))
            if not self.tokens or self.tokens[-1] not in ("+", "-"):
                is_implied = has_intercept and (not depth or self.tokens[-1:] in (["|"], ["||"]))
                return list(({frozenset[Expression](): ()} | terms if is_implied else terms).values())

    def parse_product(self, depth: int) -> list[Term]:
        left = self.parse_interaction(depth)
        while operator := self.accept_token("*", "/", "%in%"):
            self.check_not_extracted(left, right := self.parse_interaction(depth))
            if [()] in (left, right):
                self.raise_error(f"outside I(...), {operator} is not arithmetic. Write, say, I(1 / x)")
            if operator == "*":
                left = _deduplicate_terms([*left, *right, *self.expand_interaction(left, right)])
            else:
                outer, inner = (left, right) if operator == "/" else (right, left)
                left = _deduplicate_terms([*outer, *self.multiply_terms([tuple(chain(*outer))], inner)])
        return left

    def parse_interaction(self, depth: int) -> list[Term]:
        left = self.parse_power(depth)
        while self.accept_token(":"):
            self.check_not_extracted(left, right := self.parse_power(depth))
            left = self.expand_interaction(left, right)
        return left

    def parse_power(self, depth: int) -> list[Term]:
        has_dot = self.tokens[-1:] == ["."] or (self.has_dot and self.tokens[-1:] == ["("])
        base = self.parse_atom(depth)
        if not self.accept_token("**", "^"):
            return base
        self.check_not_extracted(base)
        order = self.tokens.pop() if self.tokens else ""
        base_terms = [term for term in base if term]
        if len(base_terms) < 2 and not has_dot:
            name = format_term(base_terms[0]) if base_terms else "x"
            shown = order if isinstance(order, str) and order[:1].isdigit() else "2"
            self.raise_error(f"outside I(...), a power only crosses terms. Write I({name}**{shown})")
        if order not in [str(k) for k in range(1, limits.FACTORS_IN_A_TERM + 1)]:
            self.raise_error(f"the power of a sum must be an integer from 1 to {limits.FACTORS_IN_A_TERM}")
        terms = base
        for _ in range(int(str(order)) - 1):
            terms = self.multiply_terms(terms, base)
        return terms

    def parse_atom(self, depth: int) -> list[Term]:
        if self.tokens and isinstance(factor := self.tokens[-1], Expression):
            self.tokens.pop()
            if factor.function != "offset":
                return [(factor,)]
            self.offsets.append(factor)
            return _EXTRACTED
        if self.accept_token("1"):
            return [()]
        if self.accept_token("."):
            return self.dot
        if not self.accept_token("("):
            self.reject_token()
        if depth >= limits.NESTING:
            self.raise_error(f"brackets may nest at most {limits.NESTING} deep")
        terms = self.parse_sum(depth + 1)
        if bar := self.accept_token("|", "||"):
            self.add_groupings(terms, self.parse_sum(depth + 1), correlated=bar == "|")
            terms = _EXTRACTED
        if not self.accept_token(")"):
            self.reject_token()
        return terms

    def add_groupings(self, terms: list[Term], factors: list[Term], correlated: bool) -> None:
        if not terms:
            self.raise_error("a group term has nothing that varies")
        for part in (part for term in terms for part in term):
            require_no_monotonic_effect(part.tree, "in a group term")
        self.add_cost(sum(2 ** len(term) for term in terms) * len(factors), len(self.groupings))
        for factor in factors or [()]:
            names = [get_column(part.operand) for part in factor]
            if not names or None in names:
                self.raise_error("the right of | must name columns, as in (1 | g), (1 | a:b) or (1 | a/b)")
            self.groupings.append(Grouping(tuple(sorted(terms, key=len)), tuple(map(str, names)), correlated))

    def expand_interaction(self, left: list[Term], right: list[Term]) -> list[Term]:
        if left == right and len(left) == 1 and len(left[0]) == 1:
            self.raise_error(f"a term crossed with itself is not squared. Write I({format_term(left[0])}**2)")
        return self.multiply_terms(left, right)

    def multiply_terms(self, left: list[Term], right: list[Term]) -> list[Term]:
        self.add_cost(len(left) * len(right), 0)
        terms = _deduplicate_terms(tuple(dict.fromkeys(a + b)) for a in left for b in right)
        self.add_cost(0, len(terms))
        if any(len(term) > limits.FACTORS_IN_A_TERM for term in terms):
            self.raise_error(f"an interaction may have at most {limits.FACTORS_IN_A_TERM} factors")
        return terms

    def add_cost(self, cost: int, term_count: int) -> None:
        """Add `cost` to the work done so far, and enforce the limits on it and on `term_count`."""
        self.cost += cost
        if term_count > limits.COLUMNS or self.cost > _MAX_PRODUCTS:
            self.raise_error(f"it expands to too many terms (the limit is {limits.COLUMNS:,})")

    def accept_token(self, *operators: str) -> str | None:
        """Consume and return the next token if it is one of `operators`."""
        if self.tokens and isinstance(self.tokens[-1], str) and self.tokens[-1] in operators:
            return str(self.tokens.pop())
        return None

    def check_not_extracted(self, *operands: list[Term]) -> None:
        if any(operand is _EXTRACTED for operand in operands):
            self.raise_error("an offset or a group term can only be added with +, outside other brackets")

    def reject_token(self) -> NoReturn:
        if not self.tokens:
            self.raise_error("it ends too soon")
        if isinstance(token := self.tokens[-1], Expression):
            self.raise_error(f"no operator before {token.label!r}. Put a name with spaces in `backquotes`")
        if token in ("|", "||"):
            self.raise_error("a group term needs its own brackets, as in (1 | g)")
        if token[0].isdigit():
            self.raise_error(f"{token} is not a term. Put arithmetic inside I(...) or a name in `backquotes`")
        self.raise_error(f"unexpected {token!r}")

    def raise_error(self, problem: str) -> NoReturn:
        raise InputError(f"In the formula {self.text!r}: {problem}.")
