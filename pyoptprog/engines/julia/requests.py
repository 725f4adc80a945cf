"""The parts of requests to Julia. An object goes as its type's name, in "kind", and its fields."""

import functools
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.blocks import SampleBounds
from pyoptprog.constraints.compiled import CompiledConstraints, Regions
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.protocol import Layer
from pyoptprog.engines.solution import SOLVED, Status
from pyoptprog.runtime.sources import DEFAULTS

Named = dict[str, Any]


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


def program(layer: Layer, engine: str) -> Named:
    """`layer` as Julia's `Program`. This loads whatever defines its type."""
    family, constraints = layer.family, layer.constraints
    if family.julia_file:
        _include(family.julia_file, cast(Hashable, family))
    if not family.native:
        runtime.require_flux()
    free = {"kind": family.julia_type, **layer.options}
    if constraints is None:
        with_flux = engine == "flux" and family.has_flux_model
        return {"kind": "WithFlux", "program": free} if with_flux else free
    feasible_set = {
        "kind": "FeasibleSet",
        "A": inputs(constraints.scaled),
        "lower": constraints.lower,
        "upper": constraints.upper,
        "lower_error": constraints.errors.lower,
        "upper_error": constraints.errors.upper,
        "varying": constraints.varying,
        "origin": constraints.origin,
    }
    fields = {"program": free, "set": feasible_set, "barrier": layer.barrier, "nonlinear": []}
    return {"kind": "Constrained", "products": constraints.products, **fields}


@functools.cache
def _include(path: Path, family: Hashable) -> None:
    """Load the source once for each definition of its class, since both may have been edited."""
    runtime.call("Calls.include_file", str(path.resolve()))


def compiled_part(layer: Layer, dtype: np.dtype, reverse: bool) -> tuple[str, ...]:
    """The name of a layer's machine code in Julia's `Workloads`."""
    precision = f"Float{8 * dtype.itemsize}"
    part = layer.family.julia_type if layer.constraints is None else "Constrained"
    many = layer.n_variables > DEFAULTS["TermSum"]["most_newton_variables"]
    if part == "TermSum" and many and layer.options["linear_solver"] == "auto":
        part = "ManyVariables"
    if layer.constraints is not None and len(layer.constraints.products):
        return precision, "Reverse", part, "Products"
    if layer.family.native and not layer.family.julia_file and part != "TermSum":
        return precision, "Reverse", part
    return (precision, "Reverse") if reverse else (precision,)


def sample_bounds(regions: Regions | None) -> Named | None:
    """A request's "constraints": what differs between the samples' regions, if anything does."""
    if regions is None or not regions.compiled.varies_by_sample:
        return None
    return _own_bounds(regions)


def _own_bounds(regions: Regions) -> Named:
    """Each sample's bounds, their errors and its coefficients, in new arrays."""
    bounds, errors = rescaled(regions.bounds(), regions.compiled), regions.errors()
    return {**bounds._asdict(), "lower_error": errors.lower, "upper_error": errors.upper}


def without_curved_equalities(regions: Regions) -> tuple[Regions, Named] | None:
    """Regions and sample bounds for an engine that is to ignore those equalities, if there are any.

    If no other constraint has products, the products go too, and the quicker solver serves.
    """
    compiled = regions.compiled
    if not compiled.curved.any():
        return None
    bounds = _own_bounds(regions)
    freed = compiled.curved & ~(bounds["lower"] < bounds["upper"]).any(axis=0)
    if not freed.any():
        return None
    bounds["lower"][:, freed], bounds["upper"][:, freed] = -np.inf, np.inf
    if (freed == compiled.curved).all():
        compiled, kept = compiled.linear_terms()
        bounds["coefficients"] = np.ascontiguousarray(bounds["coefficients"][:, kept])
    return replace(regions, compiled=compiled), bounds


def rescaled(bounds: SampleBounds, constraints: CompiledConstraints) -> SampleBounds:
    """Coefficients of the targets as those of the program's outputs, or their gradients back."""
    units = constraints.lifted(constraints.scale)[constraints.varying_columns]
    return bounds._replace(coefficients=bounds.coefficients * units)


def flux_params(options: Named, n_inputs: int, n_outputs: int, seed: int) -> Params:
    """The arrays of a `FluxProgram` with these `options`, from its model's own initialisers."""
    runtime.require_flux()
    described = {"kind": "FluxProgram", **options}
    request = {"program": described, "inputs": n_inputs, "outputs": n_outputs, "seed": seed}
    arrays = runtime.call("Calls.flux_params", request)
    return {name: arrays[name].T for name in sorted(arrays)}


@functools.cache
def statuses() -> tuple[np.ndarray, np.ndarray]:
    """For each of Julia's codes, the `Status` of its name, and whether that counts as solved."""
    codes = runtime.call("Calls.statuses")
    names = np.empty(max(codes.values()) + 1, object)
    for name, code in codes.items():
        names[code] = Status[name]
    return names, np.array([status in SOLVED for status in names])
