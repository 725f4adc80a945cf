"""The engine that computes in Julia: every request to its `Calls`, and every answer.

Julia sees a C-ordered array with its axes reversed, and without a copy. So a row of `X` is a column
there, and a parameter goes as its transpose in Fortran order, to arrive in its documented shape.
"""

import functools
import hashlib
import pickle
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.rows import RowLimits
from pyoptprog.constraints.rules import Rules
from pyoptprog.engines.arrays import Inputs, Params, under
from pyoptprog.engines.solution import SOLVED, Solution, Status
from pyoptprog.runtime.bridge import calls

if TYPE_CHECKING:
    from pyoptprog.programs.base import Program

Named = dict[str, Any]
Starts = Solution | np.ndarray | None
"""An earlier solution, or the last layer's starting points."""


class OpenMP(NamedTuple):
    """The address of a runtime's `GOMP_parallel`, and the size of the calling thread's team."""

    launch: int
    threads: int


class JuliaEngine:
    """`program` on the kernels that `name` says, "native" or "flux".

    An engine serves parameters of one set of shapes and one precision, and reads the program's
    options once. Its arguments have been checked. If the last layer has constraints or known
    outputs, every call takes the rows' `regions`, always under the same rules.
    """

    def __init__(self, program: "Program", name: str) -> None:
        self.program, self.name = program, name
        self._layers: list[tuple[Named, list[tuple[str, str]]]] = []
        self._key, self._reverses = "", False
        self.openmp: Callable[[], OpenMP | None] = lambda: None
        """Gives the threads that a call borrows, in place of Julia's own."""

    def solve(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        tol: float,
        max_iter: int,
        y0: Starts = None,
    ) -> Solution:
        known = regions is not None and regions.rules.known
        states = _room(X, self.program.state_widths(params, known))
        found = self._solve(params, X, regions, tol, max_iter, y0, states)
        return self._solution(found, states, regions)

    def solve_if_valid(
        self,
        params: Params,
        X: np.ndarray,
        regions: Regions | None,
        tol: float,
        max_iter: int,
        states: Sequence[np.ndarray],
    ) -> Solution | None:
        """`solve` for unchecked values, or None if one is not finite or wrongly negative.

        Julia checks them several times as fast as NumPy. It fills `states`, and where one has room
        for `B x` at its end, that spares `pullback` the product.
        """
        found = self._solve(params, X, regions, tol, max_iter, None, states, check=True)
        return self._solution(found, states, regions) if found else None

    def _solution(
        self, found: Named, states: Sequence[np.ndarray], regions: Regions | None
    ) -> Solution:
        names, solved = statuses()
        return Solution(
            y=found["y"],
            objective=found["objective"],
            iterations=found["iterations"],
            status=names.take(found["status"]),
            converged=solved.take(found["status"]),
            error_bound=found["error_bound"],
            _states=tuple(states),
            _engine=self.name,
            multipliers=found["multipliers"],
            _regions=regions,
        )

    def predict(
        self, params: Params, X: Inputs, tol: float, max_iter: int
    ) -> tuple[np.ndarray, int]:
        """Only the outputs, and how many rows did not converge, for a program without regions."""
        none = _room(X, [0] * len(self.program.layers()))
        found = self._solve(params, X, None, tol, max_iter, None, none)
        return found["y"], X.shape[0] - int(np.count_nonzero(statuses()[1][found["status"]]))

    def _solve(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        tol: float,
        max_iter: int,
        y0: Starts,
        states: Sequence[np.ndarray],
        check: bool = False,
    ) -> Named:
        request = self.request(params, X, regions)
        starts: list[Any] = [None] * len(states)
        if resume := isinstance(y0, Solution):
            starts = [np.nan_to_num(s.astype(X.dtype), posinf=0, neginf=0) for s in y0._states]
        elif y0 is not None:
            starts[-1] = np.ascontiguousarray(y0)
        for layer, start, state in zip(request["layers"], starts, states, strict=True):
            layer["start"], layer["state"] = start, state
        request.update(tol=tol, max_iter=max_iter, check=check, resume=resume)
        return runtime.call("Calls.solve", request)

    def pullback(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        states: Sequence[np.ndarray],
        dY: np.ndarray,
        grads: Params,
        dX: np.ndarray | None,
        d_known: np.ndarray | None = None,
        d_raw: np.ndarray | None = None,
    ) -> np.ndarray:
        """Fill `dX`, `d_known` and the `grads` that are there. Returns which rows failed.

        `d_raw` is for the columns that constraints read from a raw table, and not from `X`.
        """
        request, turned = self.request(params, X, regions, reverse=True), []
        if request["limits"] and dX is not None:
            request["d_limits"] = {
                k: np.empty_like(request["limits"][k]) for k in RowLimits._fields
            }
        for layer, (_, names), state in zip(request["layers"], self._layers, states, strict=True):
            layer["state"], layer["gradients"] = np.ascontiguousarray(state, X.dtype), {}
            for name, own in names:
                if (grad := grads.get(name)) is not None:
                    room = grad if own == "B" and layer["by_rows"] else grad.T
                    if not room.flags.c_contiguous:
                        turned.append((room, room := np.empty(room.shape, X.dtype)))
                    layer["gradients"][own] = room
        request["dy"], request["dx"] = np.ascontiguousarray(dY), dX
        failed = runtime.call("Calls.pullback", request)
        for grad, room in turned:
            grad[...] = room
        if regions and dX is not None and "d_limits" in request:
            d_limits = _rescaled(RowLimits(**request["d_limits"]), regions.rules)
            d_inputs, by_known = regions.pull(d_limits)
            if not regions.rules.tabular:
                dX[:, regions.rules.columns] += d_inputs
            elif d_raw is not None:
                d_raw[...] = d_inputs
            if d_known is not None:
                d_known[...] = by_known
        return failed

    def saved(self, params: Params, X: Inputs, solution: Solution) -> list[Params]:
        """Each layer's state by its parts: "variables", and what its solver saved."""
        parts = runtime.call("Calls.state_parts", self.request(params, X, solution._regions))
        return [
            {name: state[:, start:stop] for name, (start, stop) in ranges.items()}
            for state, ranges in zip(solution._states, parts, strict=True)
        ]

    def request(
        self,
        params: Params,
        X: Inputs,
        regions: Regions | None,
        limits: Named | None = None,
        reverse: bool = False,
    ) -> Named:
        if not self._layers or (reverse and not self._reverses):
            self.prepare(params, X.dtype, None if regions is None else regions.rules, reverse)
        layers = []
        for program, names in self._layers:
            arrays, by_rows = {}, False
            for name, own in names:
                array = params[name]
                # Julia packs `B` from either order. It is the one parameter too large to turn here.
                if own == "B" and not array.flags.f_contiguous:
                    arrays[own], by_rows = np.ascontiguousarray(array, X.dtype), True
                else:
                    arrays[own] = np.asarray(array, X.dtype, order="F").T
            layers.append({"program": program, "params": arrays, "by_rows": by_rows})
        openmp = (lent := self.openmp()) and lent._asdict()
        rows = {"x": inputs(X), "limits": limits or limits_request(regions)}
        return {"key": self._key, "layers": layers, "openmp": openmp, **rows}

    def prepare(self, params: Params, dtype: np.dtype, rules: Rules | None, reverse: bool) -> None:
        """Do the set-up that the first call would wait for, with the last layer's `rules`.

        `pullback`, the line search and Flux need `reverse`. This keeps each layer's Julia object,
        its parameters' names in and outside it, and their key.
        """
        found, last = [], self.program.layers()[-1][0]
        for prefix, layer in self.program.layers():
            own = under(prefix, params)
            n = layer.sizes(own)[1]
            held = rules if rules is not None and prefix == last else layer.rules(n)
            found.append((layer, n, held, [(prefix + name, name) for name in own]))
        reverse = reverse or self.name == "flux"
        calls.require(*(_part(layer, n, held, dtype, reverse) for layer, n, held, _ in found))
        layers = [(_program(layer, n, self.name, held), names) for layer, n, held, names in found]
        form = layers, [array.shape for array in params.values()], dtype.char
        self._key = hashlib.blake2b(pickle.dumps(form), digest_size=16).hexdigest()
        self._layers, self._reverses = layers, reverse


def _room(X: Inputs, widths: list[int]) -> list[np.ndarray]:
    return [np.empty((X.shape[0], width), X.dtype) for width in widths]


def inputs(X: Inputs) -> Any:
    """`X` as Julia's `Inputs`."""
    if isinstance(X, np.ndarray):
        return X if X.flags.aligned else X.copy()
    return {
        "kind": "SparseRows",
        "features": X.shape[1],
        "offsets": np.ascontiguousarray(X.indptr, np.int64),
        "indices": np.ascontiguousarray(X.indices, np.int32),
        "values": np.ascontiguousarray(X.data),
    }


def flux_params(program: "Program", n_inputs: int, n_outputs: int, seed: int) -> Params:
    """The arrays of a new Flux model, from its own initialisers."""
    request = {"inputs": n_inputs, "outputs": n_outputs, "seed": seed}
    described = _program(program, n_outputs, "flux")
    arrays = runtime.call("Calls.flux_params", {"program": described, **request})
    return {name: arrays[name].T for name in sorted(arrays)}


def _part(
    layer: "Program", n_outputs: int, rules: Rules | None, dtype: np.dtype, reverse: bool
) -> tuple[str, ...]:
    """The name of a layer's code in Julia's `Workloads`."""
    precision = dtype.name.title()
    family = layer.julia_part(n_outputs) if rules is None else "Constrained"
    if layer.native and not layer.julia_file and family != "TermSum":
        return precision, "Reverse", family
    return (precision, "Reverse") if reverse else (precision,)


def _program(layer: "Program", n_outputs: int, engine: str, rules: Rules | None = None) -> Named:
    if layer.julia_file:
        _include(layer.julia_file, cast(Hashable, type(layer)))
    if not layer.native:
        runtime.require_flux()
    program = {"kind": layer.julia_type, **layer.julia_fields(n_outputs)}
    if rules is None:
        with_flux = engine == "flux" and layer.has_flux_model
        return {"kind": "WithFlux", "program": program} if with_flux else program
    allowed = {
        "kind": "FeasibleSet",
        "A": inputs(rules.scaled),
        "lower": rules.lower,
        "upper": rules.upper,
        "lower_error": rules.errors.lower,
        "upper_error": rules.errors.upper,
        "varying": rules.varying,
        "origin": rules.origin,
    }
    barrier = float(layer.barrier)
    return {"kind": "Constrained", "program": program, "set": allowed, "barrier": barrier}


def limits_request(regions: Regions | None) -> Named | None:
    if regions is None or not regions.rules.follow_rows:
        return None
    limits, errors = _rescaled(regions.limits(), regions.rules), regions.errors()
    return {**limits._asdict(), "lower_error": errors.lower, "upper_error": errors.upper}


def _rescaled(limits: RowLimits, rules: Rules) -> RowLimits:
    """Julia's coefficients multiply the program's outputs, and the stated ones the targets."""
    units = rules.scale[rules.matrix.indices[rules.varying]]
    return limits._replace(coefficients=limits.coefficients * units)


@functools.cache
def _include(path: Path, owner: Hashable) -> None:
    """Load the source once for each definition of its class, since both may have been edited."""
    runtime.call("Calls.include_file", str(path.resolve()))


@functools.cache
def statuses() -> tuple[np.ndarray, np.ndarray]:
    """For each of Julia's codes, the `Status` of its name, and whether that counts as converged."""
    codes = runtime.call("Calls.statuses")
    names = np.empty(max(codes.values()) + 1, object)
    for name, code in codes.items():
        names[code] = Status[name]
    return names, np.array([status in SOLVED for status in names])
