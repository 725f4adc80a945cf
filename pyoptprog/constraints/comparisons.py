"""A whole rule in text, and its reduction to bounds on polynomials in the targets."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from pyoptprog.constraints.expressions import Expression, Operands, Pattern
from pyoptprog.constraints.formulas import Value
from pyoptprog.constraints.terms import (
    NOT_CONVEX,
    Envelope,
    Monomial,
    Polynomial,
    Scope,
    Token,
    fail,
)

_REVERSED = {"<=": ">=", ">=": "<=", "==": "=="}


class Bounded(NamedTuple):
    """Bounds on the sum of the targets' monomials, each times its weight."""

    weights: dict[Monomial, Value]
    lower: Value
    upper: Value


class Comparisons(NamedTuple):
    """A chain such as `a <= b <= c`, and the `patterns` of any `each` in it."""

    first: Expression
    rest: Operands
    patterns: list[Pattern]

    def constraints(self, scope: Scope) -> list[Bounded]:
        """Those of each member in turn."""
        found: list[Bounded] = []
        for members in self._members(scope):
            scope.members = members
            found += self._chain(scope)
        return found

    def _members(self, scope: Scope) -> list[dict[Token, Envelope]]:
        """Patterns are paired by what their wildcards stand for, in the first one's order."""
        members: dict[tuple[str, ...], dict[Token, Envelope]] = {}
        for pattern in self.patterns:
            columns = pattern.columns(scope)
            own = dict(columns)
            if len(own) < len(columns):
                fail(pattern.token, "several of these columns have one name: rename one")
            if members and (unpaired := own.keys() ^ members.keys()):
                fail(
                    pattern.token,
                    f"each pairs columns by what * and ? stand for, and {''.join(min(unpaired))!r} "
                    f"fits only one of {self.patterns[0].text!r} and {pattern.text!r}",
                )
            for parts, column in own.items():
                members.setdefault(parts, {})[pattern.token] = column
        return list(members.values()) or [{}]

    def _chain(self, scope: Scope) -> list[Bounded]:
        """One for each comparison of two pieces, but the two halves of `a <= y <= b` make one."""
        sides = [self.first.reduce(scope), *(side.reduce(scope) for _, side in self.rest)]
        found: list[Bounded] = []
        for (token, _), pair in zip(self.rest, itertools.pairwise(sides), strict=True):
            scope.count(len(pair[0].pieces) * len(pair[1].pieces), token)
            for left, sign, right in _pieces(scope, token, *pair):
                scope.count(len(left.weights) or 1, token)
                weights = left.weights
                if right.weights:
                    subtracted = token, "-", Envelope([right])
                    weights = scope.add(Envelope([left]), [subtracted]).pieces[0].weights
                bound = scope.formulas.apply("-", right.constant, left.constant)
                continues = found and found[-1].weights is weights
                if continues and sign == "<=" and found[-1].upper == math.inf:
                    found[-1] = found[-1]._replace(upper=bound)
                elif continues and sign == ">=" and found[-1].lower == -math.inf:
                    found[-1] = found[-1]._replace(lower=bound)
                else:
                    lower = -math.inf if sign == "<=" else bound
                    upper = math.inf if sign == ">=" else bound
                    found.append(Bounded(weights, lower, upper))
        return found


def _pieces(
    scope: Scope, token: Token, left: Envelope, right: Envelope
) -> Iterator[tuple[Polynomial, str, Polynomial]]:
    """The comparisons of pieces that together say what `token` does. Targets come on the left."""
    sign = token[0]
    if not (left.has_targets or right.has_targets):
        fail(token, f"this compares no target. The targets are {scope.targets}")
    allowed = {"<=": 1, ">=": -1, "==": 0}[sign]
    if left.sign not in (0, allowed) or right.sign not in (0, -allowed):
        fail(
            token,
            f"this bounds abs or max of targets from below, or min from above, {NOT_CONVEX}",
        )
    for one, other in itertools.product(left.pieces, right.pieces):
        yield (one, sign, other) if one.weights else (other, _REVERSED[sign], one)
