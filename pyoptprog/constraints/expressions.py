"""The expression tree of a rule. Each node reduces itself to an `Envelope` of polynomials."""

import difflib
import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

from pyoptprog.constraints.columns import Columns, quoted
from pyoptprog.constraints.formulas import Value
from pyoptprog.constraints.terms import (
    DEGREE_TWO,
    NOT_CONVEX,
    Envelope,
    Polynomial,
    Scope,
    Token,
    fail,
)


class Expression(Protocol):
    def reduce(self, scope: Scope) -> Envelope: ...


class Number(NamedTuple):
    value: float

    def reduce(self, scope: Scope) -> Envelope:
        return Envelope.of(self.value)


class Name(NamedTuple):
    """A target or an input."""

    name: str
    token: Token

    def reduce(self, scope: Scope) -> Envelope:
        targets, inputs = scope.targets, scope.inputs
        for find in (Columns.find_exact, Columns.find_folded, Columns.find_numbered):
            among_targets, among_inputs = find(targets, self.name), find(inputs, self.name)
            if len(among_targets + among_inputs) > 1:
                fail(self.token, f"several columns are named {self.name!r}: rename one")
            if among_targets:
                return _target(among_targets[0])
            if among_inputs:
                return Envelope.of(scope.formulas.input(among_inputs[0]))
        names = (targets.names or ()) + (inputs.names or ())
        similar = difflib.get_close_matches(self.name, names, n=1)
        hint = f" (did you mean {quoted(similar[0])}?)" if similar else ""
        return fail(self.token, f"no column is named {self.name!r}{hint}. {_all_columns(scope)}")


class Pattern(NamedTuple):
    """The targets, or else the inputs, whose names match `text`."""

    text: str
    token: Token

    def columns(self, scope: Scope) -> list[tuple[tuple[str, ...], Envelope]]:
        """Each column that matches, after the parts of its name that the wildcards stand for."""
        targets = scope.targets.find_matching(self.text)
        inputs = [] if self.text == "*" else scope.inputs.find_matching(self.text)
        scope.count((scope.targets.count or 0) + (scope.inputs.count or 0), self.token)
        if targets and inputs:
            fail(
                self.token,
                f"this matches the target {scope.targets.name(targets[0][0])!r} and the input "
                f"{scope.inputs.name(inputs[0][0])!r}: narrow it, or name the columns one by one",
            )
        if not (targets or inputs):
            fail(self.token, f"no column matches {self.text!r}. {_all_columns(scope)}")
        found = [(parts, _target(place)) for place, parts in targets]
        return found or [(parts, Envelope.of(scope.formulas.input(at))) for at, parts in inputs]


class Each(NamedTuple):
    """One of the pattern's columns. The whole rule holds for each of them."""

    pattern: Pattern

    def reduce(self, scope: Scope) -> Envelope:
        assert scope.members is not None
        return scope.members[self.pattern.token]


class Signed(NamedTuple):
    token: Token
    operand: Expression

    def reduce(self, scope: Scope) -> Envelope:
        return scope.scale(self.operand.reduce(scope), "*", float(f"{self.token[0]}1"), self.token)


Operands = list[tuple[Token, Expression]]
"""The operands after the first, each with its operator. A list keeps a long rule's tree shallow."""


class Sum(NamedTuple):
    first: Expression
    rest: Operands

    def reduce(self, scope: Scope) -> Envelope:
        rest = ((operator, operator[0], term.reduce(scope)) for operator, term in self.rest)
        first = self.first.reduce(scope)
        return scope.add(first, rest) if self.rest else first


class Product(NamedTuple):
    first: Expression
    rest: Operands

    def reduce(self, scope: Scope) -> Envelope:
        left = self.first.reduce(scope)
        for operator, factor in self.rest:
            right = factor.reduce(scope)
            divides = operator[0] == "/"
            if divides and right.has_targets:
                fail(operator, "this divides by a target: multiply both sides by it instead")
            if divides and right.value == 0:
                fail(operator, "this divides by zero")
            if not right.has_targets:
                left = scope.scale(left, operator[0], right.value, operator)
            elif left.has_targets:
                left = scope.multiply(left, right, operator)
            else:
                left = scope.scale(right, "*", left.value, operator)
        return left


class Power(NamedTuple):
    token: Token
    base: Expression
    exponent: Expression

    def reduce(self, scope: Scope) -> Envelope:
        base, exponent = self.base.reduce(scope), self.exponent.reduce(scope)
        if base.has_targets and not exponent.has_targets and exponent.value in (1, 2):
            return base if exponent.value == 1 else scope.multiply(base, base, self.token)
        return _of_inputs(scope, self.token, [base, exponent])


class Call(NamedTuple):
    """One of the `FUNCTIONS`. A pattern among its arguments stands for all of its columns."""

    token: Token
    arguments: list[Expression | Pattern]

    def reduce(self, scope: Scope) -> Envelope:
        values: list[Envelope] = []
        for argument in self.arguments:
            if isinstance(argument, Pattern):
                values += [column for _, column in argument.columns(scope)]
            else:
                values.append(argument.reduce(scope))
        scope.count(len(values), self.token)
        return FUNCTIONS[self.token[0]].reduce(scope, self.token, values)


def _target(place: int) -> Envelope:
    return Envelope([Polynomial({(place,): 1.0}, 0.0)])


def _all_columns(scope: Scope) -> str:
    return f"The targets are {scope.targets}, and the inputs {scope.inputs}"


def _of_inputs(scope: Scope, token: Token, arguments: list[Envelope]) -> Envelope:
    """The operation that `token` names, on arguments that must be free of targets."""
    if any(argument.has_targets for argument in arguments):
        fail(token, f"this applies {token[0]} to a target, {DEGREE_TWO}")
    value: Value = scope.formulas.apply(token[0], *(argument.value for argument in arguments))
    if isinstance(value, float) and not math.isfinite(value):
        fail(token, "this has no finite value")
    return Envelope.of(value)


def _sum(scope: Scope, token: Token, arguments: list[Envelope]) -> Envelope:
    return scope.add(arguments[0], ((token, "+", argument) for argument in arguments[1:]))


def _extreme(sign: int, scope: Scope, token: Token, arguments: list[Envelope]) -> Envelope:
    """The largest of the `arguments` if `sign` is 1, and the least if it is -1."""
    if len(arguments) == 1 or not any(argument.has_targets for argument in arguments):
        return functools.reduce(lambda *pair: _of_inputs(scope, token, list(pair)), arguments)
    if any(argument.sign == -sign for argument in arguments):
        fail(token, f"this mixes a largest and a least value of targets, {NOT_CONVEX}")
    return Envelope([piece for argument in arguments for piece in argument.pieces], sign)


def _abs(scope: Scope, token: Token, arguments: list[Envelope]) -> Envelope:
    (argument,) = arguments
    if not argument.has_targets:
        return _of_inputs(scope, token, arguments)
    return _extreme(1, scope, token, [argument, scope.scale(argument, "*", -1.0, token)])


class Function(NamedTuple):
    """`takes_several` arguments, and patterns among them, or else just one expression."""

    reduce: Callable[[Scope, Token, list[Envelope]], Envelope]
    takes_several: bool = False


FUNCTIONS = {
    "sum": Function(_sum, True),
    "min": Function(functools.partial(_extreme, -1), True),
    "max": Function(functools.partial(_extreme, 1), True),
    "abs": Function(_abs),
    "sqrt": Function(_of_inputs),
    "log": Function(_of_inputs),
    "exp": Function(_of_inputs),
}
