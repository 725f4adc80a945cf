"""Parsing rules such as `0 <= top <= 0.8 * capacity` into trees. Text is never run as code."""

import functools
import itertools
import math
import re
from collections.abc import Callable
from typing import NoReturn

from pyoptprog.constraints import expressions as tree
from pyoptprog.constraints.comparisons import Comparisons
from pyoptprog.constraints.expressions import FUNCTIONS, Expression, Operands, Pattern
from pyoptprog.constraints.terms import Token, fail

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)"
    r"|`(?P<quoted>(?:[^`]|``)*)`|(?P<pattern>'[^'\n]*'|\"[^\"\n]*\")"
    r"|(?P<sign><=|>=|==|!=|=<|=>|\*\*|\S)|(?P<end>\Z)"
)
_COMPARISONS = ("<=", ">=", "==")
_BACKTICKS = "quote a name with backticks, as in `cash left`"
_ADVICE = {
    "<": "write <=, since a strict inequality has no nearest point",
    ">": "write >=, since a strict inequality has no nearest point",
    "=": "write == for an equality",
    "=<": "write <=",
    "≤": "write <=",
    "=>": "write >=",
    "≥": "write >=",
    "!=": "!= is no constraint: use <=, >= or ==",
    "^": "write ** for a power",
    "`": "this backtick is not closed",
    '"': "this quote is not closed",
    "'": "this quote is not closed",
}
_MAX_DEPTH = 50
MAX_LENGTH = 500_000


def parse(text: str) -> Comparisons:
    """The tree of one rule, or ValueError. `separate` has bounded its length."""
    return _Parser(text).rule()


class _Parser:
    """Recursive descent, with a method for each level of precedence."""

    def __init__(self, text: str) -> None:
        self.tokens = list(_TOKEN.finditer(text))
        self.at = 0
        self.patterns: list[Pattern] = []

    def rule(self) -> Comparisons:
        rule = Comparisons(*self.chain(_COMPARISONS, self.sum, 0), self.patterns)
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
            fail(token, f"this is nested too deeply: the limit is {_MAX_DEPTH} levels")
        if self.take("+", "-"):
            return tree.Signed(token, self.factor(depth + 1))
        base = self.atom(depth)
        if operator := self.take("**"):
            return tree.Power(operator, base, self.factor(depth + 1))
        return base

    def atom(self, depth: int) -> Expression:
        token = self.tokens[self.at]
        if self.take("("):
            return self.closed(self.sum(depth + 1))
        if token.lastgroup in ("sign", "pattern", "end"):
            self.unexpected("a number or a name")
        self.at += 1
        if token["name"] and self.take("("):
            return self.closed(self.call(token, depth + 1))
        if not token["number"]:
            return tree.Name(token["name"] or token["quoted"].replace("``", "`"), token)
        if math.isinf(number := float(token["number"])):
            fail(token, "this number is too large")
        return tree.Number(number)

    def call(self, name: Token, depth: int) -> Expression:
        if name[0] == "each":
            if not (pattern := self.pattern()):
                fail(name, "each takes a pattern in quotes, as in each('share_*')")
            self.patterns.append(pattern)
            return tree.Each(pattern)
        if name[0] not in FUNCTIONS:
            fail(name, f"there is no such function, only each, {', '.join(FUNCTIONS)}")
        if not FUNCTIONS[name[0]].takes_several:
            argument = self.sum(depth)
            if self.take(","):
                fail(name, f"{name[0]} takes one argument")
            return tree.Call(name, [argument])
        arguments = [self.pattern() or self.sum(depth)]
        while self.take(","):
            arguments.append(self.pattern() or self.sum(depth))
        return tree.Call(name, arguments)

    def pattern(self) -> Pattern | None:
        """Consume the next token if it is a pattern."""
        if not (token := self.tokens[self.at])["pattern"]:
            return None
        self.at += 1
        return Pattern(token[0][1:-1], token)

    def closed(self, inner: Expression) -> Expression:
        return inner if self.take(")") else self.unexpected("a closing bracket")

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
        if token["sign"] == ",":
            fail(
                token,
                "give each constraint as a text of its own, and write a decimal mark as a point",
            )
        if token["pattern"]:
            fail(token, f"{_BACKTICKS}. A pattern is a whole argument of each, sum, min or max")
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
    if len(text) > MAX_LENGTH:
        raise ValueError(
            f"the constraint {text[:40]!r}... has {len(text):,} characters, above the limit of "
            f"{MAX_LENGTH:,}: use a pattern, as in sum('share_*'), a list of texts, or a matrix"
        )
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
