"""Parsing rules such as `0 <= top <= 0.8 * capacity` into trees. Text is never run as code."""

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import NoReturn

from pyoptprog.constraints import expressions as tree
from pyoptprog.constraints.expressions import Expression, Operands, Token, fail

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)"
    r"|`(?P<quoted>(?:[^`]|``)*)`|(?P<sign><=|>=|==|!=|=<|=>|\*\*|\S)|(?P<end>\Z)"
)
_COMPARISONS = ("<=", ">=", "==")
_POWER = "there are no powers: write a product"
_ADVICE = {
    "<": "write <=, since a strict inequality has no nearest point",
    ">": "write >=, since a strict inequality has no nearest point",
    "=": "write == for an equality",
    "=<": "write <=",
    "≤": "write <=",
    "=>": "write >=",
    "≥": "write >=",
    "!=": "!= is no constraint: use <=, >= or ==",
    "**": _POWER,
    "^": _POWER,
    "`": "this backtick is not closed",
    ",": "give each constraint as a text of its own, and write a decimal mark as a point",
    '"': "quote a name with backticks, as in `cash left`",
    "'": "quote a name with backticks, as in `cash left`",
}
_MAX_DEPTH = 50


def parse(text: str) -> tree.Comparisons:
    """The tree of one rule, or ValueError."""
    return _Parser(text).rule()


class _Parser:
    """Recursive descent, with a method for each level of precedence."""

    def __init__(self, text: str) -> None:
        self.tokens = list(_TOKEN.finditer(text))
        self.at = 0

    def rule(self) -> tree.Comparisons:
        rule = tree.Comparisons(*self.chain(_COMPARISONS, self.sum, 0))
        if self.tokens[self.at].lastgroup != "end":
            self.unexpected("an operator")
        if not rule.rest:
            self.unexpected("<=, >= or ==")
        for (first, _), (second, _) in itertools.pairwise(rule.rest):
            if {first[0], second[0]} == {"<=", ">="}:
                fail(second, "a chain must run one way, as in 0 <= y0 <= 1")
        return rule

    def sum(self, depth: int) -> Expression:
        return tree.Sum(*self.chain(("+", "-"), self.product, depth))

    def product(self, depth: int) -> Expression:
        return tree.Product(*self.chain(("*", "/"), self.factor, depth))

    def factor(self, depth: int) -> Expression:
        token = self.tokens[self.at]
        if depth > _MAX_DEPTH:
            fail(token, "this is nested too deeply")
        if self.take("+", "-"):
            return tree.Signed(float(f"{token[0]}1"), self.factor(depth + 1))
        if self.take("("):
            inner = self.sum(depth + 1)
            return inner if self.take(")") else self.unexpected("a closing bracket")
        if token.lastgroup in ("sign", "end"):
            self.unexpected("a number or a name")
        self.at += 1
        if not token["number"]:
            return tree.Name(token["name"] or token["quoted"].replace("``", "`"), token)
        if math.isinf(number := float(token["number"])):
            fail(token, "this number is too large")
        return tree.Number(number)

    def chain(
        self, operators: tuple[str, ...], operand: Callable[[int], Expression], depth: int
    ) -> tuple[Expression, Operands]:
        """One or more operands, joined by any of the `operators`."""
        first, rest = operand(depth), []
        while operator := self.take(*operators):
            rest.append((operator, operand(depth)))
        return first, rest

    def take(self, *signs: str) -> Token | None:
        """Consume the next token if it is one of `signs`."""
        token = self.tokens[self.at]
        if token["sign"] in _ADVICE:
            fail(token, _ADVICE[token["sign"]])
        if token["sign"] not in signs:
            return None
        self.at += 1
        return token

    def unexpected(self, expected: str) -> NoReturn:
        before, token = self.tokens[self.at - 1], self.tokens[self.at]
        if token.lastgroup == "end":
            fail(token, f"{expected} is missing")
        if before["name"] and token["sign"] == "(":
            fail(before, "there are no functions: a constraint has only + - * /")
        hint = ". Quote a name that has spaces or signs with backticks" if before["name"] else ""
        fail(token, f"expected {expected}, not {token[0]!r}{hint}")


class AmbiguousLineError(ValueError):
    """A line of a text could continue the rule above it, or begin another."""


@functools.lru_cache(maxsize=4096)
def separate(text: str) -> tuple[str, ...]:
    """The rules in `text`, with their syntax checked.

    A line begins a new rule if the one above is complete. A line that starts with `+` or `-`
    and has no comparison continues the one above. If it has a comparison, it begins a new one only
    if the sign is plainly that of its first term, as in `-1 <= y1`.
    """
    starts = [0]
    complete = continued = False
    for line in _lines(text):
        compares = any(token["sign"] in _COMPARISONS for token in line)
        signed = line[0]["sign"] in ("+", "-")
        if complete and signed and compares and (continued or line[1].start() > line[0].end()):
            raise AmbiguousLineError(
                f"in the constraint {text!r}, the line {text[line[0].start() : line[-1].end()]!r} "
                "could continue the line above or begin a new constraint. To continue, end the "
                "line above with the sign. To begin anew, give the line as a text of its own."
            )
        continued = complete and signed and not compares
        if complete and not continued:
            starts.append(line[0].start())
        complete = compares or continued
    parts = [text[start:stop] for start, stop in itertools.pairwise([*starts, len(text)])]
    constraints = tuple(part.strip() for part in parts) if len(parts) > 1 else (text,)
    for constraint in constraints:
        parse(constraint)
    return constraints


def _lines(text: str) -> list[list[Token]]:
    """The tokens of each line. Breaks inside brackets or next to an operator do not count."""
    lines: list[list[Token]] = []
    depth = 0
    for token in list(_TOKEN.finditer(text))[:-1]:
        if not lines or (depth == 0 and _is_line_break(lines[-1][-1], token)):
            lines.append([])
        lines[-1].append(token)
        depth += (token["sign"] == "(") - (token["sign"] == ")")
    return lines


def _is_line_break(before: Token, after: Token) -> bool:
    """Whether a line ends between two tokens that could end one rule and begin the next."""
    gap = before.string[before.end() : after.start()]
    breaks = "".join(gap.splitlines()) != gap
    return breaks and before["sign"] in (None, ")") and after["sign"] in (None, "(", "+", "-")
