"""The checks. Each takes `(program, params, X)` or `(model, X)`, and raises AssertionError."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.constraints.audit import term_sizes, violations
from pyoptprog.constraints.columns import Columns
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.constraints.stated import Constraint
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Params, check_inputs, under
from pyoptprog.engines.solution import Solution, Status
from pyoptprog.estimators.base import ProgramEstimator
from pyoptprog.estimators.inputs import bind_samples, input_names, read_inputs, target_names
from pyoptprog.programs import validation
from pyoptprog.programs.base import Program

Subject = Program | ProgramEstimator

# A short step suffers from rounding, and a long one from curvature or a kink. One must agree.
_STEPS = (1e-5, 1e-6, 1e-4, 1e-7)
_EXACT = 1e-13
_RANDOM_DIRECTIONS = 3
_RADII = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
_AXES = 16


@dataclass
class _Case:
    """A program with dense float64 arguments, and the tolerance at which its owner solves it.

    Its bounds follow `X`, unless it has `regions` that were read from a raw table.
    """

    program: Program
    params: Params
    X: np.ndarray
    tol: float | None = None
    regions: Regions | None = None

    def solve(self, tol: float | None) -> Solution:
        if self.regions:
            return self.run_solver(tol)
        return solve_quietly(self.program, self.params, self.X, tol=tol)

    def run_solver(
        self, tol: float | None, max_iter: int | None = None, y0: Any = None
    ) -> Solution:
        """The solver's own result, whatever a subclass's `solve` makes of it."""
        regions = self.regions or self.program.regions(self.params, self.X)
        return self.program.solve_checked(self.params, self.X, regions, tol, max_iter, y0)

    def solve_to_convergence(self) -> Solution:
        __tracebackhide__ = True
        solution = self.solve(self.tol)
        if len(failed := np.flatnonzero(~solution.converged)):
            raise AssertionError(
                f"{len(failed)} of {len(self.X)} rows did not converge: row {failed[0]} stopped "
                f"with {solution.status[failed[0]].name}"
            )
        return solution


def solve_quietly(subject: Subject, *arguments: Any, **options: Any) -> Solution:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.filterwarnings("ignore", ".* rows are infeasible")
        return subject.solve(*arguments, **options)


def _case(subject: Subject, arguments: tuple[Any, ...]) -> _Case:
    if is_model(subject, arguments):
        X, regions = subject.program_inputs(arguments[0])
        program, params = subject.program_, subject.params_
        tol = subject.loss_.solver_tol(subject.tol)
    else:
        program, params, X = subject, arguments[0], check_inputs(arguments[1])
        tol = regions = None
    X = np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)
    regions = regions if regions and regions.compiled.tabular else None
    return _Case(program, program.check_params(params, X.shape[1], X.dtype), X, tol, regions)


def is_model(subject: Subject, arguments: tuple[Any, ...]) -> bool:
    model = isinstance(subject, ProgramEstimator)
    if not (model or isinstance(subject, Program)) or len(arguments) != (1 if model else 2):
        raise TypeError("a check takes (program, params, X), or (model, X) for a fitted model")
    return model


def check_gradients(
    subject: Subject, *arguments: Any, rtol: float = 1e-5, random_state: int = 0
) -> None:
    """Require `backward` to match central differences, for each parameter and for `X`.

    Call it as `check_gradients(program, params, X)` or `check_gradients(model, X)`. Each array is
    moved in float64 along its claimed gradient and along random directions. `rtol` is relative
    to that gradient's norm. Degenerate samples have no derivative, and are left out.
    """
    __tracebackhide__ = True
    validation.check_number("rtol", rtol)
    case = _case(subject, arguments)
    rng = np.random.default_rng(random_state)
    case.solve_to_convergence()
    solution = case.solve(_EXACT)
    dY = rng.normal(size=solution.y.shape)
    dY[solution.status == Status.DEGENERATE] = 0
    if not dY.any():
        raise AssertionError("every row is degenerate, so there is no derivative to check")
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        grads, dX = case.program.backward(case.params, case.X, solution, dY)
    if grads.keys() != case.params.keys():
        raise AssertionError(f"backward gave the keys {list(grads)}, not {list(case.params)}")

    def loss(name: str | None, value: np.ndarray) -> float:
        params, X = (case.params | {name: value}, case.X) if name else (case.params, value)
        return float(np.vdot(dY, replace(case, params=params, X=X).solve(_EXACT).y))

    positive = case.program.positive_names()
    # What the solver's own error adds to a difference, where the true gradient is zero.
    floor = 1e-9 * np.linalg.norm(dY) * max(1, abs(solution.y).max())
    errors = []
    for name, gradient in [*grads.items(), (None, dX)]:
        label, value = (f"params[{name!r}]", case.params[name]) if name else ("X", case.X)
        if gradient.shape != value.shape or not np.isfinite(gradient).all():
            errors.append(f"the gradient of {label} must be finite, with shape {value.shape}")
            continue
        unit = value if name in positive else 1.0  # a weight must not step below zero
        directions = list(rng.normal(size=(_RANDOM_DIRECTIONS, *value.shape)))
        if size := np.linalg.norm(gradient * unit):
            directions.append(gradient * unit / size)
        for direction in directions:
            move, measured = direction * unit, []
            claimed = float(np.vdot(gradient, move))
            for step in _STEPS:
                rise = loss(name, value + step * move) - loss(name, value - step * move)
                measured.append(rise / (2 * step))
                if abs(measured[-1] - claimed) <= rtol * size + floor:
                    break
            else:
                errors.append(
                    f"the gradient of {label} gives a slope of {claimed:.8g}, where central "
                    f"differences give {measured[0]:.8g}"
                )
                break
    if errors:
        raise AssertionError("\n".join(errors))


def check_optimal(
    subject: Subject, *arguments: Any, rtol: float = 1e-9, random_state: int = 0
) -> None:
    """Require every sample to converge, at a point with no lower objective nearby.

    Call it as `check_optimal(program, params, X)` or `check_optimal(model, X)`. The objective is
    evaluated in float64 around each solution, and the solver is run on from it. Neither may gain
    more than `rtol * (1 + |objective|)`. Each layer of a stack is checked on its own inputs. A
    program of fixed steps passes only if they reach a local minimiser.
    """
    __tracebackhide__ = True
    validation.check_number("rtol", rtol)
    case = _case(subject, arguments)
    rng = np.random.default_rng(random_state)
    solution, X = case.solve_to_convergence(), case.X
    layers = case.program.layers()
    states = case.program.engine(case.params, solution.regions).saved(case.params, X, solution)
    for (prefix, layer), state in zip(layers, states, strict=True):
        params = under(prefix, case.params)
        outputs = layer.sizes(params)[1]
        point = state["variables"].copy()
        own = _Case(layer, params, X, case.tol)
        if prefix == layers[-1][0]:
            point[:, :outputs] = solution.y
            own.regions = solution.regions
        objective = _objective(own, point)
        lowest = np.fmin.reduce([rival.objective for rival in _rivals(own, point, rng)])
        optimal = objective - lowest <= rtol * (1 + abs(objective))
        if len(failed := np.flatnonzero(~optimal)):
            where = f" in layer {prefix[:-1]}" if prefix else ""
            first = failed[0]
            raise AssertionError(
                f"{len(failed)} of {len(X)} rows are not minimisers{where}: row {first} has the "
                f"objective {objective[first]:.12g}, and a point nearby {lowest[first]:.12g}"
            )
        X = np.ascontiguousarray(point[:, :outputs])


def _objective(case: _Case, point: np.ndarray) -> np.ndarray:
    """The objective at `point`, or the layer's own figure where its solver will not stay there."""
    still = case.run_solver(None, 0, point)
    stayed = np.isclose(still.y, point[:, : still.y.shape[1]], rtol=1e-12, atol=1e-12).all(axis=1)
    return np.where(stayed, still.objective, case.run_solver(case.tol).objective)


def _rivals(case: _Case, point: np.ndarray, rng: np.random.Generator) -> Iterator[Solution]:
    """Other points, with their objectives. With no iterations, a solver only evaluates."""
    yield case.run_solver(_EXACT, None, point)
    n = point.shape[1]
    axes = np.arange(n) == rng.permutation(n)[:_AXES, None]
    directions = np.vstack([axes, rng.normal(size=(_RANDOM_DIRECTIONS, n)) / np.sqrt(n)])
    for radius in _RADII:
        for direction in (*directions, *-directions):
            yield case.run_solver(None, 0, point + radius * direction)


def check_feasible(
    subject: Subject,
    *arguments: Any,
    constraints: Constraint | Sequence[Constraint] | None = None,
    rtol: float | None = None,
) -> None:
    """Require finite outputs that meet `constraints`, by default the program's own.

    Call it as `check_feasible(program, params, X)` or `check_feasible(model, X)`. The outputs are
    those of `solve`, in the precision of `X` and a regressor's own units. A constraint may be
    missed by `rtol` times one plus the sizes of its terms. `rtol` is 1e-9, or 1e-5 for float32.
    """
    __tracebackhide__ = True
    is_model(subject, arguments)
    solution = solve_quietly(subject, *arguments)
    y = solution.y.astype(np.float64)
    if rtol is None:
        rtol = 1e-5 if solution.objective.dtype == np.float32 else 1e-9
    validation.check_number("rtol", rtol, zero=True)
    if len(failed := np.flatnonzero(~np.isfinite(y).all(axis=1))):
        raise AssertionError(
            f"{len(failed)} of {len(y)} rows are not finite, first row {failed[0]}"
        )
    if constraints is None:
        program = subject.program if isinstance(subject, ProgramEstimator) else subject
        constraints = getattr(program and program.layers()[-1][1], "constraints", None) or []
    listed = [constraints] if isinstance(constraints, Constraint) else constraints
    # Each of a list of quantiles must meet the constraints on their one target.
    n_targets = subject.loss_.n_targets if is_regressor(subject) else y.shape[1]
    parts = np.hsplit(y, y.shape[1] // n_targets)
    for index, constraint in enumerate(listed):
        regions = _regions(subject, arguments[-1], n_targets, constraint, index)
        excess = np.hstack([violations(regions, part)[0] for part in parts])
        sizes = np.hstack([term_sizes(regions, part) for part in parts])
        if len(misses := np.argwhere(~(excess <= rtol * (1 + sizes)))):
            sample, entry = misses[0]
            raise AssertionError(
                f"{len(set(misses[:, 0]))} of {len(y)} rows break constraint {index}: row {sample} "
                f"misses its entry {entry % len(regions.compiled)} by {excess[sample, entry]:.3g}"
            )


def _regions(subject: Subject, X: Any, n: int, constraint: Any, index: int) -> Regions:
    """The feasible region that one `constraint` gives each sample in `X`, for `n` outputs."""
    if not isinstance(constraint, Constraint):
        raise TypeError(
            "a constraint is text, an InputConstraint, a hierarchy, Bounds or a LinearConstraint, "
            f"not {constraint!r}"
        )
    if isinstance(subject, ProgramEstimator):
        samples = read_inputs(subject, X)
        targets, inputs = target_names(subject), input_names(subject, samples)
    else:
        samples, targets, inputs = Samples(check_inputs(X)), None, None
    columns = Columns("y", n, targets), Columns("x", len(inputs or ()) or samples.shape[1], inputs)
    try:
        compiled = CompiledConstraints([constraint], *columns, tabular=samples.encoding is not None)
    except ValueError as error:
        raise ValueError(f"constraint {index} does not fit the {n} outputs: {error}") from None
    return bind_samples(compiled, samples)
