"""The rules of docs/architecture.md that the code can be held to."""

import ast
import graphlib
import os
import re
from collections import Counter
from pathlib import Path

import pytest
from formulas import problem
from naming import steady_repr
from scipy.optimize import Bounds, LinearConstraint

import pyoptprog as op
from pyoptprog.programs import registry

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pyoptprog"


def levels():
    """The row of each package in the page's table, counted from the top."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = page.split("| in `pyoptprog/` |")[1].split("\n\n")[0].splitlines()[2:]
    names = (re.findall(r"`(\w+)", row.split("|")[1]) for row in rows)
    return {name: level for level, row in enumerate(names) for name in row}


def test_each_step_of_a_path_names_files_and_what_is_in_them():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    steps = re.findall(r"^\| \d+ \|(.*?)\|", page, re.MULTILINE)
    assert len(steps) > 10
    for step in steps:
        names = re.findall(r"`(.*?)`", step)
        files = [name for name in names if name.endswith((".py", ".jl"))]
        paths = [(PACKAGE if f.endswith(".py") else ROOT / "julia/src") / f for f in files]
        code = "".join(path.read_text(encoding="utf-8") for path in paths)
        for name in set(names) - set(files):
            assert re.search(rf"(def|function) {name.split('.')[-1]}\(", code), name


def module_of(path):
    """The parts of a file's dotted name below the package, as in ("torch", "__init__")."""
    return path.relative_to(PACKAGE).with_suffix("").parts


MODULES = {module_of(path): path for path in PACKAGE.rglob("*.py")}


def imported(code):
    """The modules of the package that `code` imports anywhere: also late, or only for types."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import would escape this test"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, *parts = (prefix + alias.name).split(".")
                if top == "pyoptprog":
                    owners = parts, parts[:-1]
                    names = [name for own in owners for name in ((*own,), (*own, "__init__"))]
                    found = [name for name in names if name in MODULES]
                    assert found, f"{prefix}{alias.name} is in no module"
                    yield found[0]


@pytest.fixture(scope="module")
def imports():
    texts = {module: path.read_text(encoding="utf-8") for module, path in MODULES.items()}
    return [(module, other) for module, text in texts.items() for other in imported(text)]


def test_imports_run_downwards(imports):
    level = levels()
    crossing = {(own[0], other[0]) for own, other in imports if own[0] != other[0]}
    upward = [
        (own, other)
        for own, other in crossing
        if own in level and level.get(other, -1) <= level[own]
    ]
    assert not upward
    assert {module[0] for module in MODULES} - {"__init__", "__main__"} == level.keys()


def refuse_circles(imports):
    """In each folder, the files and the subfolders must have an order in which they import."""
    order = graphlib.TopologicalSorter()
    for own, other in imports:
        depth = len(os.path.commonprefix([own, other])) + 1
        order.add(".".join(own[:depth]), ".".join(other[:depth]))
    order.prepare()


def test_there_is_no_circle_of_imports(imports):
    refuse_circles(imports)


@pytest.mark.parametrize(
    "code",
    [
        "from pyoptprog.engines.julia import engine",
        "if TYPE_CHECKING:\n    from pyoptprog.programs.base import Program",
        "def late():\n    import pyoptprog.engines.numpy.energies",
    ],
)
def test_a_circle_is_found_however_it_is_closed(imports, code):
    added = [(("engines", "arrays"), other) for other in imported(code)]
    with pytest.raises(graphlib.CycleError):
        refuse_circles(imports + added)


def programs_in(code):
    """The Julia types that `code` declares as subtypes of `Program`."""
    declaration = r"\b(?:struct|type)\s+(\w+)(?:\{.*\})?\s*<:\s*(?:OptProg\.)?Program\b"
    return re.findall(declaration, code)


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("struct X <: Program end", ["X"]),
        ("Base.@kwdef struct X{T <: Real} <: Program\n    a::T\nend", ["X"]),
        ("mutable struct X<:OptProg.Program; end", ["X"]),
        ("abstract type X <: Program end", ["X"]),
        ("struct X{P <: Program} <: Solver end", []),
    ],
)
def test_a_program_is_recognised_however_it_is_declared(code, found):
    assert programs_in(code) == found


def test_no_solver_defines_a_program():
    files = {path: path.read_text(encoding="utf-8") for path in ROOT.glob("julia/src/**/*.jl")}
    defining = {path.parent.name for path, code in files.items() if programs_in(code)}
    assert "programs" in defining and "solvers" not in defining


FAMILIES = [
    op.TermSum(4, quadratic_rows=2, hidden=1),
    op.LogSumExp(4, constraints=[Bounds(0, 1), LinearConstraint([1, 1, 1], 1, 1)]),
    op.UnrolledDescent(4, 3),
    op.CoordinateCycling(4, 2),
    op.LinearProgram(4),
    op.QuadraticProgram(4),
    op.Dense(),
    op.Stack([op.Dense(), op.UnrolledDescent(4, 3)], [5]),
]


def test_every_family_is_registered_and_public():
    assert {type(program).__name__ for program in FAMILIES} | {"FluxProgram"} == set(
        registry.built_in()
    )
    assert all(getattr(op, name) is family for name, family in registry.built_in().items())


@pytest.mark.parametrize("program", FAMILIES, ids=steady_repr)
def test_python_foresees_the_size_of_each_state(program):
    params, X = problem(program)
    states = program.solve(params, X)._states
    assert [state.shape[1] for state in states] == program.engine(params).state_widths


def test_no_julia_constant_is_defined_twice():
    """Julia 1.12 lets the later definition win, without a warning."""
    source = Path(__file__).parents[1] / "julia" / "src"
    own_modules = ("bridge", "linear", "logic")
    files = [file for file in source.rglob("*.jl") if file.parent.name not in own_modules]
    texts = (file.read_text(encoding="utf-8") for file in files)
    names = Counter(re.findall(r"^const (\w+)", "\n".join(texts), re.MULTILINE))
    assert len(names) > 50 and [name for name, count in names.items() if count > 1] == []
