"""Constraints as text, such as `0 <= top <= 0.8 * capacity`. They are parsed, never run as code."""

import difflib
import functools
import itertools
import math
import re
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from pyoptprog.constraints.formulas import Formulas, Value
from pyoptprog.names import fold, listed

_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>[^\W\d][\w.]*)"
    r"|`(?P<quoted>(?:[^`]|``)*)`|(?P<sign><=|>=|==|!=|=<|=>|\*\*|\S)"
)
_COMPARISONS = ("<=", ">=", "==")
_POWER = "there are no powers: write a product"
_ADVICE = {
    "<": "write <=, since a strict limit has no nearest point",
    ">": "write >=, since a strict limit has no nearest point",
    "=": "write == for an equality",
    "=<": "write <=",
    "≤": "write <=",
    "=>": "write >=",
    "≥": "write >=",
    "!=": "!= is no limit: use <=, >= or ==",
    "**": _POWER,
    "^": _POWER,
    "`": "this backtick is not closed",
    ",": "give each constraint as a text of its own, and write a decimal mark as a point",
    '"': "quote a name with backticks, as in `cash left`",
    "'": "quote a name with backticks, as in `cash left`",
}
_DEEPEST = 50


@dataclass(frozen=True)
class Columns:
    """The targets or the inputs. Those without `names` go by `prefix` and their position."""

    prefix: str
    count: int | None
    names: tuple[str, ...] | None = None

    def name(self, place: int) -> str:
        return self.names[place] if self.names else f"{self.prefix}{place}"

    def spelled(self, name: str) -> list[int]:
        return [place for place in self.alike(name) if self.name(place) == name]

    def alike(self, name: str) -> list[int]:
        return self._places.get(fold(name), [])

    def numbered(self, name: str) -> list[int]:
        found = re.fullmatch(f"{self.prefix}(0|[1-9][0-9]{{0,9}})", name)
        return [int(found[1])] if found and int(found[1]) < (self.count or math.inf) else []

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(self.names or ()):
            places.setdefault(fold(name), []).append(place)
        return places

    def __str__(self) -> str:
        if self.names or self.count == 1:
            return listed(self.names or [self.name(0)])
        last = f"to {self.name(self.count - 1)}" if self.count else "and so on"
        return f"{self.name(0)} {last}"


class Limit(NamedTuple):
    """`lower <= Σ weights[j] y[j] <= upper`"""

    weights: dict[int, Value]
    lower: Value
    upper: Value


class _Sum(NamedTuple):
    weights: dict[int, Value]
    constant: Value


def parse(text: str, targets: Columns, inputs: Columns) -> tuple[list[Limit], Formulas]:
    """The limits that the one constraint `text` states, and the formulas of their values."""
    parser = _Parser(text, targets, inputs)
    return parser.limits(), parser.formulas


class AmbiguousLineError(ValueError):
    """A line of a text could continue the constraint above it, or begin another."""


@functools.lru_cache(maxsize=4096)
def separate(text: str) -> tuple[str, ...]:
    """The constraints in `text`, checked for the mistakes that show before the columns are known.

    A line begins a new constraint if the one above is complete. A line that starts with `+` or `-`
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
        _Parser(constraint).comparisons()
    return constraints


def _lines(text: str) -> list[list[re.Match[str]]]:
    """The tokens of each line. Breaks inside brackets or next to an operator do not count."""
    lines: list[list[re.Match[str]]] = []
    depth = 0
    for token in _TOKEN.finditer(text):
        if not lines or (depth == 0 and _may_part(lines[-1][-1], token)):
            lines.append([])
        lines[-1].append(token)
        depth += (token["sign"] == "(") - (token["sign"] == ")")
    return lines


def _may_part(before: re.Match[str], after: re.Match[str]) -> bool:
    """Whether a line ends between two tokens that could end and begin a constraint."""
    gap = before.string[before.end() : after.start()]
    breaks = "".join(gap.splitlines()) != gap
    return breaks and before["sign"] in (None, ")") and after["sign"] in (None, "(", "+", "-")


def quoted(name: str) -> str:
    return name if name.isidentifier() else f"`{name.replace('`', '``')}`"


class _Parser:
    def __init__(self, text: str, *columns: Columns) -> None:
        self.text, self.columns, self.formulas = text, columns, Formulas()
        self.tokens, self.at = list(_TOKEN.finditer(text)), 0

    def fail(self, problem: str, at: int | None = None) -> NoReturn:
        at = self.at if at is None else at
        start, stop = self.tokens[at].span() if at < len(self.tokens) else (len(self.text),) * 2
        shown = re.sub(r"\s", " ", self.text)
        raise ValueError(
            f"in the constraint {self.text!r}, at character {start + 1}: {problem}\n"
            f"    {shown}\n    {' ' * start}{'^' * max(stop - start, 1)}"
        )

    def take(self, *signs: str) -> str | None:
        """The next token, if it is one of `signs`."""
        sign = self.tokens[self.at]["sign"] if self.at < len(self.tokens) else None
        if sign in _ADVICE:
            self.fail(_ADVICE[sign])
        self.at += sign in signs
        return sign if sign in signs else None

    def unexpected(self, expected: str) -> NoReturn:
        if self.at == len(self.tokens):
            self.fail(f"{expected} is missing")
        before, token = self.tokens[self.at - 1], self.tokens[self.at]
        if self.at and before["name"] and token["sign"] == "(":
            self.fail("there are no functions: a constraint has only + - * /", self.at - 1)
        hint = ". Quote a name that has spaces or signs with backticks" * bool(before["name"])
        self.fail(f"expected {expected}, not {token[0]!r}{hint}")

    def comparisons(self) -> list[tuple[_Sum, str, _Sum, int]]:
        """Each comparison of a chain, with the place of its sign."""
        left, found = self.sum(0), []
        while sign := self.take(*_COMPARISONS):
            at = self.at - 1
            found.append((left, sign, left := self.sum(0), at))
        if self.at < len(self.tokens) or not found:
            self.unexpected("an operator" if self.at < len(self.tokens) else "<=, >= or ==")
        for (_, first, _, _), (_, second, _, at) in itertools.pairwise(found):
            if {first, second} == {"<=", ">="}:
                self.fail("a chain must run one way, as in 0 <= y0 <= 1", at)
        return found

    def limits(self) -> list[Limit]:
        limits: list[Limit] = []
        for left, sign, right, at in self.comparisons():
            if not left.weights:
                left, sign, right = right, {"<=": ">=", ">=": "<="}.get(sign, sign), left
            if not left.weights:
                self.fail(f"this compares no target. The targets are {self.columns[0]}", at)
            weights = self.add(left, "-", right).weights if right.weights else left.weights
            edge = self.formulas.apply("-", right.constant, left.constant)
            if limits and limits[-1].weights is weights and sign != "==":
                before = limits[-1]
                if sign == "<=" and before.upper == math.inf:
                    limits[-1] = before._replace(upper=edge)
                    continue
                if sign == ">=" and before.lower == -math.inf:
                    limits[-1] = before._replace(lower=edge)
                    continue
            lower, upper = -math.inf if sign == "<=" else edge, math.inf if sign == ">=" else edge
            limits.append(Limit(weights, lower, upper))
        return limits

    def add(self, left: _Sum, sign: str, right: _Sum) -> _Sum:
        apply, weights = self.formulas.apply, dict(left.weights)
        for target, weight in right.weights.items():
            weights[target] = apply(sign, weights.get(target, 0.0), weight)
        return _Sum(weights, apply(sign, left.constant, right.constant))

    def scale(self, term: _Sum, sign: str, factor: Value) -> _Sum:
        apply = self.formulas.apply
        weights = {target: apply(sign, weight, factor) for target, weight in term.weights.items()}
        return _Sum(weights, 0.0 if term.constant == 0 else apply(sign, term.constant, factor))

    def sum(self, depth: int) -> _Sum:
        total = self.product(depth)
        while sign := self.take("+", "-"):
            total = self.add(total, sign, self.product(depth))
        return total

    def product(self, depth: int) -> _Sum:
        left = self.factor(depth)
        while sign := self.take("*", "/"):
            at, right = self.at - 1, self.factor(depth)
            if right.weights and (sign == "/" or left.weights):
                what = "divides by a target" if sign == "/" else "multiplies two targets"
                self.fail(f"this {what}, and a constraint must be linear in the targets", at)
            if sign == "/" and right.constant == 0:
                self.fail("this divides by zero", at)
            left, right = (right, left) if right.weights else (left, right)
            left = self.scale(left, sign, right.constant)
        return left

    def factor(self, depth: int) -> _Sum:
        if depth > _DEEPEST:
            self.fail("this is nested too deeply")
        if sign := self.take("+", "-"):
            return self.scale(self.factor(depth + 1), "*", float(f"{sign}1"))
        if self.take("("):
            inner = self.sum(depth + 1)
            return inner if self.take(")") else self.unexpected("a closing bracket")
        if self.at == len(self.tokens) or self.tokens[self.at]["sign"]:
            self.unexpected("a number or a name")
        token, self.at = self.tokens[self.at], self.at + 1
        if not token["number"]:
            return self.column(token["name"] or token["quoted"].replace("``", "`"))
        if math.isinf(number := float(token["number"])):
            self.fail("this number is too large", self.at - 1)
        return _Sum({}, number)

    def column(self, name: str) -> _Sum:
        if not self.columns:
            return _Sum({}, self.formulas.input(0))
        targets, inputs = self.columns
        for find in (Columns.spelled, Columns.alike, Columns.numbered):
            among_targets, among_inputs = find(targets, name), find(inputs, name)
            if len(among_targets + among_inputs) > 1:
                self.fail(f"several columns are named {name!r}: rename one", self.at - 1)
            if among_targets:
                return _Sum({among_targets[0]: 1.0}, 0.0)
            if among_inputs:
                return _Sum({}, self.formulas.input(among_inputs[0]))
        near = difflib.get_close_matches(name, (targets.names or ()) + (inputs.names or ()), n=1)
        hint = f" (did you mean {quoted(near[0])}?)" if near else ""
        known = f"The targets are {targets}, and the inputs {inputs}"
        return self.fail(f"no column is named {name!r}{hint}. {known}", self.at - 1)
