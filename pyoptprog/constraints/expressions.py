"""The expression tree of a rule, and its reduction to constraints that are linear in the targets.

Each node reduces itself to an `Affine` function of the targets. The coefficients may depend on the
inputs, and the arithmetic that computes them is recorded in the scope's `Formulas`.
"""

import difflib
import itertools
import math
import re
from typing import NamedTuple, NoReturn, Protocol

from pyoptprog.constraints.columns import Columns, quoted
from pyoptprog.constraints.formulas import Formulas, Value

Token = re.Match[str]


def fail(token: Token, problem: str) -> NoReturn:
    """Raise ValueError, with the rule's text and a mark under `token`."""
    start, stop = token.span()
    shown = re.sub(r"\s", " ", token.string)
    raise ValueError(
        f"in the constraint {token.string!r}, at character {start + 1}: {problem}\n"
        f"    {shown}\n    {' ' * start}{'^' * max(stop - start, 1)}"
    )


class Affine(NamedTuple):
    """`Σ weights[j] y[j] + constant`"""

    weights: dict[int, Value]
    constant: Value


class Linear(NamedTuple):
    """`lower <= Σ weights[j] y[j] <= upper`"""

    weights: dict[int, Value]
    lower: Value
    upper: Value


class Scope(NamedTuple):
    """The columns that a rule may name, and the formulas of its coefficients and bounds."""

    targets: Columns
    inputs: Columns
    formulas: Formulas

    def add(self, left: Affine, operator: str, right: Affine) -> Affine:
        """`left + right` or `left - right`"""
        apply = self.formulas.apply
        weights = dict(left.weights)
        for target, weight in right.weights.items():
            weights[target] = apply(operator, weights.get(target, 0.0), weight)
        return Affine(weights, apply(operator, left.constant, right.constant))

    def scale(self, term: Affine, operator: str, factor: Value) -> Affine:
        """`term * factor` or `term / factor`"""
        apply = self.formulas.apply
        weights = {j: apply(operator, weight, factor) for j, weight in term.weights.items()}
        constant = 0.0 if term.constant == 0 else apply(operator, term.constant, factor)
        return Affine(weights, constant)


class Expression(Protocol):
    def reduce(self, scope: Scope) -> Affine: ...


class Number(NamedTuple):
    value: float

    def reduce(self, scope: Scope) -> Affine:
        return Affine({}, self.value)


class Name(NamedTuple):
    """A target or an input."""

    name: str
    token: Token

    def reduce(self, scope: Scope) -> Affine:
        targets, inputs, formulas = scope
        for find in (Columns.find_exact, Columns.find_folded, Columns.find_numbered):
            among_targets, among_inputs = find(targets, self.name), find(inputs, self.name)
            if len(among_targets + among_inputs) > 1:
                fail(self.token, f"several columns are named {self.name!r}: rename one")
            if among_targets:
                return Affine({among_targets[0]: 1.0}, 0.0)
            if among_inputs:
                return Affine({}, formulas.input(among_inputs[0]))
        names = (targets.names or ()) + (inputs.names or ())
        similar = difflib.get_close_matches(self.name, names, n=1)
        hint = f" (did you mean {quoted(similar[0])}?)" if similar else ""
        known = f"The targets are {targets}, and the inputs {inputs}"
        fail(self.token, f"no column is named {self.name!r}{hint}. {known}")


class Signed(NamedTuple):
    sign: float
    operand: Expression

    def reduce(self, scope: Scope) -> Affine:
        return scope.scale(self.operand.reduce(scope), "*", self.sign)


Operands = list[tuple[Token, Expression]]
"""The operands after the first, each with its operator. A list keeps a long rule's tree shallow."""


class Sum(NamedTuple):
    first: Expression
    rest: Operands

    def reduce(self, scope: Scope) -> Affine:
        total = self.first.reduce(scope)
        for operator, term in self.rest:
            total = scope.add(total, operator[0], term.reduce(scope))
        return total


class Product(NamedTuple):
    first: Expression
    rest: Operands

    def reduce(self, scope: Scope) -> Affine:
        left = self.first.reduce(scope)
        for operator, factor in self.rest:
            right = factor.reduce(scope)
            divides = operator[0] == "/"
            if right.weights and (divides or left.weights):
                what = "divides by a target" if divides else "multiplies two targets"
                fail(operator, f"this {what}, and a constraint must be linear in the targets")
            if divides and right.constant == 0:
                fail(operator, "this divides by zero")
            if right.weights:
                left, right = right, left
            left = scope.scale(left, operator[0], right.constant)
        return left


class Comparisons(NamedTuple):
    """A whole rule: a chain such as `a <= b <= c`."""

    first: Expression
    rest: Operands

    def constraints(self, scope: Scope) -> list[Linear]:
        """One for each comparison, except that the two halves of `a <= y <= b` make one."""
        sides = [self.first.reduce(scope), *(side.reduce(scope) for _, side in self.rest)]
        found: list[Linear] = []
        for (token, _), (left, right) in zip(self.rest, itertools.pairwise(sides), strict=True):
            sign = token[0]
            if not left.weights:
                left, right = right, left
                sign = {"<=": ">=", ">=": "<=", "==": "=="}[sign]
            if not left.weights:
                fail(token, f"this compares no target. The targets are {scope.targets}")
            weights = scope.add(left, "-", right).weights if right.weights else left.weights
            bound = scope.formulas.apply("-", right.constant, left.constant)
            continues = found and found[-1].weights is weights
            if continues and sign == "<=" and found[-1].upper == math.inf:
                found[-1] = found[-1]._replace(upper=bound)
            elif continues and sign == ">=" and found[-1].lower == -math.inf:
                found[-1] = found[-1]._replace(lower=bound)
            else:
                lower = -math.inf if sign == "<=" else bound
                upper = math.inf if sign == ">=" else bound
                found.append(Linear(weights, lower, upper))
        return found
