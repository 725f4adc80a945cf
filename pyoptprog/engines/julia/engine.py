"""Solving a program in Julia, and pulling gradients back through the solution."""

import hashlib
import pickle
from collections.abc import Callable, Sequence

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import Regions
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.julia import requests
from pyoptprog.engines.julia.requests import Named, sample_bounds, statuses
from pyoptprog.engines.julia.states import state_widths
from pyoptprog.engines.protocol import Layer, Starts, Stopping
from pyoptprog.engines.solution import Solution
from pyoptprog.runtime.bridge import calls


class JuliaEngine:
    """An `Engine` with derivatives, on the kernels that `name` says: "native" or "flux"."""

    def __init__(self, layers: list[Layer], name: str) -> None:
        self.layers, self.name = layers, name
        self.state_widths = state_widths(layers)
        self.openmp: Callable[[], Named | None] = lambda: None
        """Gives a request's "openmp": the threads that it borrows, in place of Julia's own."""
        self._programs: list[Named] = []
        self._key = ""
        self._reverses = False

    def prepare(self, dtype: np.dtype, reverse: bool) -> None:
        """Do the set-up that the first call would otherwise wait for.

        `pullback`, the line search and Flux need `reverse`.
        """
        reverse = reverse or self.name == "flux"
        calls.require(*(requests.compiled_part(layer, dtype, reverse) for layer in self.layers))
        programs = [requests.program(layer, self.name) for layer in self.layers]
        # Julia reuses its workspaces between requests that have the same key.
        form = programs, [layer.shapes for layer in self.layers], dtype.char
        self._key = hashlib.blake2b(pickle.dumps(form), digest_size=16).hexdigest()
        self._programs, self._reverses = programs, reverse

    def request(
        self, params: Params, X: Inputs, bounds: Named | None, reverse: bool = False
    ) -> Named:
        """What all requests about the program share. `bounds` come from `sample_bounds`."""
        if not self._programs or (reverse and not self._reverses):
            self.prepare(X.dtype, reverse)
        layers = []
        for layer, program in zip(self.layers, self._programs, strict=True):
            arrays, by_rows = {}, False
            for name in layer.shapes:
                array = params[layer.prefix + name]
                # Julia packs `B` from either order, since it is too large to transpose here.
                if name == "B" and not array.flags.f_contiguous:
                    arrays[name] = np.ascontiguousarray(array, X.dtype)
                    by_rows = True
                else:
                    arrays[name] = np.asarray(array, X.dtype, order="F").T
            layers.append({"program": program, "params": arrays, "by_rows": by_rows})
        return {
            "key": self._key,
            "layers": layers,
            "openmp": self.openmp(),
            "x": requests.inputs(X),
            "constraints": bounds,
        }

    def solve(
        self, params: Params, X: Inputs, regions: Regions | None, stop: Stopping, y0: Starts = None
    ) -> Solution:
        states = [np.empty((X.shape[0], width), X.dtype) for width in self.state_widths]
        return self.solve_into(states, params, X, regions, stop, y0)

    def predict(self, params: Params, X: Inputs, stop: Stopping) -> Solution:
        no_states = [np.empty((X.shape[0], 0), X.dtype) for _ in self.layers]
        return self.solve_into(no_states, params, X, None, stop)

    def solve_into(
        self,
        states: Sequence[np.ndarray],
        params: Params,
        X: Inputs,
        regions: Regions | None,
        stop: Stopping,
        y0: Starts = None,
        check: bool = False,
    ) -> Solution:
        """`solve`, into the caller's `states`.

        With `check`, Julia checks the values, several times as fast as NumPy would. One that is not
        finite, or is wrongly negative, raises `FloatingPointError`.
        """
        request = self.request(params, X, sample_bounds(regions))
        starts: list[np.ndarray | None] = [None] * len(states)
        if isinstance(y0, Solution):
            starts = [np.nan_to_num(s.astype(X.dtype), posinf=0, neginf=0) for s in y0._states]
        elif y0 is not None:
            starts[-1] = np.ascontiguousarray(y0)
        for layer, start, state in zip(request["layers"], starts, states, strict=True):
            layer["start"], layer["state"] = start, state
        request.update(stop._asdict(), check=check, resume=isinstance(y0, Solution))
        answer = runtime.call("Calls.solve", request)
        if answer is None:
            raise FloatingPointError("Julia refused a value of the inputs or the parameters")
        names, solved = statuses()
        answer["converged"] = solved.take(answer["status"])
        answer["status"] = names.take(answer["status"])
        return Solution(**answer, _states=tuple(states), _engine=self.name, _regions=regions)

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
        """Fill `dX`, `d_known` and the `grads` that are given. Returns which samples failed.

        `d_raw` takes the gradient through the constraints, in the columns that they read.
        Without it, that is part of `dX`, unless they read a raw table.
        """
        bounds = sample_bounds(regions)
        request = self.request(params, X, bounds, reverse=True)
        request["dy"], request["dx"] = np.ascontiguousarray(dY), dX
        if bounds and dX is not None:
            request["d_constraints"] = {k: np.empty_like(bounds[k]) for k in SampleBounds._fields}
        buffered = []
        for layer, fields, state in zip(self.layers, request["layers"], states, strict=True):
            fields["state"] = np.ascontiguousarray(state, X.dtype)
            fields["gradients"] = {}
            for name in layer.shapes:
                if (grad := grads.get(layer.prefix + name)) is None:
                    continue
                buffer = view = grad if name == "B" and fields["by_rows"] else grad.T
                if not view.flags.c_contiguous:
                    buffer = np.empty(view.shape, X.dtype)
                    buffered.append((view, buffer))
                fields["gradients"][name] = buffer
        failed = runtime.call("Calls.pullback", request)
        for view, buffer in buffered:
            view[...] = buffer
        if regions and bounds and dX is not None:
            d_bounds = requests.rescaled(SampleBounds(**request["d_constraints"]), regions.compiled)
            d_inputs, d_known_values = regions.pullback(d_bounds)
            if d_raw is not None:
                d_raw[...] = d_inputs
            elif not regions.compiled.tabular:
                dX[:, regions.compiled.columns] += d_inputs
            if d_known is not None:
                d_known[...] = d_known_values
        return failed

    def saved(self, params: Params, X: Inputs, solution: Solution) -> list[Params]:
        """Each layer's state by its parts: "variables", and what its solver saved."""
        request = self.request(params, X, sample_bounds(solution.regions))
        parts = runtime.call("Calls.state_parts", request)
        return [
            {name: state[:, start:stop] for name, (start, stop) in ranges.items()}
            for state, ranges in zip(solution._states, parts, strict=True)
        ]
