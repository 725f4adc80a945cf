"""Random rules as text, against Python's own evaluation of the same text. No test needs Julia."""

import itertools
import random
import re

import numpy as np
import pytest

import pyoptprog as op
from pyoptprog.constraints import audit

TARGETS = INPUTS = 3
SAMPLES = 4


def input_formula(rng, depth):
    """Arithmetic on inputs and numbers. Inputs are positive, and so is every divisor."""
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(["x0", "x1", "x2", "0", "1", "2", "0.5", ".25", "3.", "1e-1", "2E+0"])
    left, right = input_formula(rng, depth - 1), input_formula(rng, depth - 1)
    forms = ["({} + {})", "({}-{})", "{} * {}", "-{} * +{}", "{} / (x1 + 1) * {}", "({} / 4 - {})"]
    return rng.choice(forms).format(left, right)


def linear_formula(rng, depth):
    """An expression that is linear in the targets, and names at least one."""
    if depth == 0:
        return f"y{rng.randrange(TARGETS)}"
    forms = ["{a} + {b}", "{a} - {b}", "{c} - ({a})", "{c} * ({a})", "({a}) * {c} + {b}"]
    forms += ["-({a}) - {c}", "({a}) / x2 / 2", "{a} - -{c}"]
    a, b = linear_formula(rng, depth - 1), linear_formula(rng, rng.randrange(depth))
    return rng.choice(forms).format(a=a, b=b, c=input_formula(rng, 2))


def random_rule(rng):
    """The sides and comparisons of a chain. Each comparison has a target and an input."""
    linear = [linear_formula(rng, rng.randrange(4)) for _ in range(2)]
    low, high = (f"{input_formula(rng, 2)} + x0" for _ in range(2))
    sign = rng.choice(["<=", ">=", "=="])
    return rng.choice(
        [
            [linear[0], sign, high],
            [low, sign, linear[0]],
            [linear[0], sign, f"{linear[1]} + x0"],
            [low, sign, linear[0], sign, high],
        ]
    )


def violations(rule, X, Y):
    """By how much each sample breaks the rule, as Python evaluates it."""
    columns = {f"{name}{j}": M[:, j] for name, M in (("x", X), ("y", Y)) for j in range(3)}
    sides = [eval(side, columns) for side in rule[::2]]
    gaps = [left - right for left, right in itertools.pairwise(sides)]
    return np.max({"<=": gaps, ">=": np.negative(gaps), "==": np.abs(gaps)}[rule[1]], axis=0)


def bind(text, X):
    program = op.TermSum(2, constraints=text)
    program.check()
    return program.regions({"A": np.zeros((2, TARGETS)), "B": np.zeros((2, INPUTS))}, X)


@pytest.mark.parametrize("seed", range(3))
def test_a_rule_means_what_python_makes_of_it(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    for _ in range(60):
        rule = random_rule(rng)
        X, Y = values.uniform(0.5, 2, (SAMPLES, INPUTS)), values.normal(size=(SAMPLES, TARGETS))
        found = audit.violations(bind(" ".join(rule), X), Y)[0].max(axis=1)
        np.testing.assert_allclose(found, violations(rule, X, Y), atol=1e-10, err_msg=str(rule))


def test_gradients_in_the_inputs_match_central_differences():
    rng, values = random.Random(3), np.random.default_rng(3)
    for _ in range(60):
        text, X = " ".join(random_rule(rng)), values.uniform(0.5, 2, (SAMPLES, INPUTS))
        regions = bind(text, X)
        bounds = regions.bounds()
        cotangent = bounds._make(values.normal(size=a.shape) * np.isfinite(a) for a in bounds)
        direction = values.normal(size=X.shape)
        losses = []
        for step in (1e-6, -1e-6):
            moved = np.nan_to_num(np.hstack(bind(text, X + step * direction).bounds()))
            losses.append(np.vdot(moved, np.hstack(cotangent)))
        slope = np.vdot(regions.pullback(cotangent)[0], direction[:, regions.compiled.columns])
        assert slope == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5, abs=1e-6), text


def test_a_damaged_rule_is_accepted_or_gets_a_message_that_points_into_it():
    rng, X = random.Random(4), np.ones((1, INPUTS))
    junk = [*"()+-*/<>=^,`'\"≤.é$", "**", "<=", ">=", "!=", "y0", "y7", "abs(", "1e999", "0", ""]
    refused = 0
    for _ in range(600):
        tokens = re.findall(r"[\w.]+|[<>=]=|\S", " ".join(random_rule(rng)))
        for _ in range(rng.randint(1, 3)):
            tokens[rng.randrange(len(tokens))] = rng.choice(junk)
        text = " ".join(tokens)
        try:
            bind(text, X)
        except ValueError as error:
            refused += 1
            first, shown, marker = str(error).split("\n")
            place = int(re.match(r"in the constraint .*, at character (\d+): \S", first)[1])
            assert shown == f"    {text}" and marker.index("^") == 3 + place <= 4 + len(text)
    assert 400 < refused < 600


def test_a_long_rule_needs_no_deep_recursion():
    text = " + ".join(["x0 * y0"] * 3000) + " <= " + " - ".join(["x1"] * 3000)
    excess = audit.violations(bind(text, np.ones((1, INPUTS))), np.ones((1, TARGETS)))[0]
    assert excess.item() == 3000 + 2998
    with pytest.raises(ValueError, match="nested too deeply"):
        bind("(" * 3000 + "y0" + ")" * 3000 + " <= 1", np.ones((1, INPUTS)))
