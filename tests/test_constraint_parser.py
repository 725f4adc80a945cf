"""Random rules as text, against Python's own evaluation of the same text. No test needs Julia."""

import functools
import itertools
import random
import re

import numpy as np
import pytest

import pyoptprog as op
from pyoptprog.constraints import audit
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints

TARGETS = INPUTS = 3
SAMPLES = 4


def input_formula(rng, depth):
    """Arithmetic on inputs and numbers. Inputs are positive, and so is every divisor."""
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(["x0", "x1", "x2", "0", "1", "2", "0.5", ".25", "3.", "1e-1", "2E+0"])
    left, right = input_formula(rng, depth - 1), input_formula(rng, depth - 1)
    forms = ["({} + {})", "({}-{})", "{} * {}", "-{} * +{}", "{} / (x1 + 1) * {}", "({} / 4 - {})"]
    forms += [
        "min({}, {}, x1)",
        "max(x0, {}) * abs({})",
        "sqrt(x2 + abs({})) * log(x0 + 1 + ({})**2)",
    ]
    forms += ["exp(-abs({})) * -x0 ** -min(2, abs({}))", "sum({}, {})"]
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
    columns |= {"sqrt": np.sqrt, "log": np.log, "exp": np.exp, "sum": lambda *terms: sum(terms)}
    columns["min"] = lambda *terms: functools.reduce(np.minimum, terms)
    columns["max"] = lambda *terms: functools.reduce(np.maximum, terms)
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


def convex_formula(rng, depth):
    if depth == 0:
        return rng.choice(["abs({})", "{}", "max({}, x1)"]).format(linear_formula(rng, 1))
    forms = ["{} + {}", "max({}, {})", "2 * ({}) - min(y0, y1, -({}))", "({}) / 3 - -0.5 * ({})"]
    return rng.choice(forms).format(convex_formula(rng, depth - 1), convex_formula(rng, 0))


def test_abs_min_and_max_of_targets_mean_what_python_makes_of_them():
    rng, values = random.Random(5), np.random.default_rng(5)
    for _ in range(40):
        small, large = convex_formula(rng, rng.randrange(3)), f"x0 - ({convex_formula(rng, 0)})"
        rule = rng.choice([[small, "<=", large], [large, ">=", small]])
        X, Y = values.uniform(0.5, 2, (SAMPLES, INPUTS)), values.normal(size=(SAMPLES, TARGETS))
        found = audit.violations(bind(" ".join(rule), X), Y)[0].max(axis=1)
        np.testing.assert_allclose(found, violations(rule, X, Y), atol=1e-10, err_msg=str(rule))


def compiled(text):
    targets = "out_a", "Out_B", "out_c [kg]", "rest"
    inputs = "cap_b", "cap_c [kg]", "cap_a", "total", "max", "rested"
    return CompiledConstraints([text], Columns("y", 4, targets), Columns("x", 6, inputs))


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("sum('out_*') == total", ["out_a + out_b + `out_c [kg]` == total"]),
        (
            'sum("*") == sum("cap_?", 1)',
            ["out_a + out_b + `out_c [kg]` + rest == cap_b + cap_a + 1"],
        ),
        ("each('out_?') >= 0", ["out_a >= 0", "out_b >= 0"]),
        ("0 <= each('out_?') <= each('cap_?')", ["0 <= out_a <= cap_a", "0 <= out_b <= cap_b"]),
        ("each('o*[kg]') <= sum('o*_?') / 2", ["`out_c [kg]` <= (out_a + out_b) / 2"]),
        ("abs(out_a - rest) <= 100", ["out_a - rest <= 100", "rest - out_a <= 100"]),
        ("max('out_?') <= min(max, 2**-1)", ["out_a <= min(max, 0.5)", "out_b <= min(max, 0.5)"]),
    ],
)
def test_patterns_and_envelopes_are_their_rules_written_out(short, long):
    X, Y = np.random.default_rng(0).random((2, 5, 6))
    found = audit.violations(compiled(short).bind(X), Y[:, :4])[0]
    expected = [audit.violations(compiled(rule).bind(X), Y[:, :4])[0] for rule in long]
    np.testing.assert_allclose(found, np.hstack(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sum('share_*') == 1", "no column matches"),
        ("sum('rest*') == 1", "the target 'rest' and the input 'rested'"),
        ("each('out_*') <= each('cap_?')", "fits only one of"),
        ("each(out_a) >= 0", "a pattern in quotes"),
        ("'out_a' >= 0", "backticks"),
        ("sum('out_*) == 1", "not closed"),
        ("abs(out_a) >= 1", "not convex"),
        ("max(out_a, rest) == 1", "not convex"),
        ("abs(out_a) - abs(rest) <= 1", "not convex"),
        ("abs(max(out_a, rest)) <= 1", "not convex"),
        ("total * abs(out_a) <= 1", "scaled by a number"),
        ("sqrt(out_a) <= 1", "applies sqrt to a target"),
        ("rest <= log(total, 2)", "takes one argument"),
        ("rest <= 9**9**9", "no finite value"),
        ("rest <= sqrt(-1)", "no finite value"),
        ("rest <= total^2", r"write \*\*"),
        ("rest <= 0,5", "decimal mark"),
        ("rest <= " + "2**" * 60 + "1", "nested too deeply"),
        ("rest <= " + "abs(" * 60 + "1" + ")" * 60, "nested too deeply"),
        ("+".join(["abs(rest)"] * 30) + "<= 1", "over 4,096 constraints"),
    ],
    ids=lambda text: text[:30],
)
def test_a_rule_that_cannot_hold_as_written_says_why(text, message):
    with pytest.raises(ValueError, match=message):
        compiled(text)


def test_a_text_past_the_limit_is_refused_in_few_words():
    with pytest.raises(ValueError, match="above the limit of 500,000") as caught:
        bind("y0 + " * 10**6 + "y1 <= 1", np.ones((1, INPUTS)))
    assert len(str(caught.value)) < 300


def test_patterns_that_multiply_past_the_limit_are_refused():
    with pytest.raises(ValueError, match="over 1,000,000 terms"):
        CompiledConstraints(["max('*') <= min('*') + 1"], Columns("y", 1100), Columns("x", 0))


def test_a_function_without_a_real_value_makes_only_its_row_infeasible():
    X = np.array([[4.0], [-1], [np.nan]])
    model = op.Reconciler("y0 <= min(sqrt(x0), 3)").fit([[0]], [[1]])
    with pytest.warns(UserWarning, match="2 of 3 .* no real value"):
        np.testing.assert_array_equal(model.predict([[9]] * 3, X=X), [[2], [np.nan], [np.nan]])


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
        tokens = re.findall(r"[\w.]+|[<>=]=|\*\*|\S", " ".join(random_rule(rng)))
        for _ in range(rng.randint(1, 3)):
            tokens[rng.randrange(len(tokens))] = rng.choice(junk)
        # A message shows only the neighbourhood of a mistake in a longer text.
        text = " ".join(tokens)[:500]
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
