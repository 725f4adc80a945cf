"""Loading OptProg and OptProgBridge into a running Julia."""

import ctypes
import json
import os
from collections.abc import Callable
from typing import Any

from pyoptprog.runtime.bridge import conversion
from pyoptprog.runtime.setup import depots, remedies
from pyoptprog.runtime.setup.installation import Installation

Entry = Callable[[str, tuple[Any, ...]], Any]


def connect(installation: Installation) -> Entry:
    """Return OptProgBridge's `call`, as a C function that takes and returns Python objects."""
    # The user's own packages and depots stay first, and nothing is bound in `Main`. Only OptProg
    # must come from this depot, since its parts were compiled on that copy.
    depot = _literal(depots.own(installation))
    folders = ", ".join(map(_literal, depots.load_path(installation)))
    answer = evaluate(
        f"""try
            append!(LOAD_PATH, [{folders}])
            pushfirst!(DEPOT_PATH, {depot})
            local bridge, package = Base.require(Main, :OptProgBridge), Base.require(Main, :OptProg)
            deleteat!(DEPOT_PATH, 1)
            push!(DEPOT_PATH, {depot}, {_literal(depots.shared(installation))})
            invokelatest(
                invokelatest(getglobal, bridge, :connect),
                package,
                UInt({ctypes.pythonapi._handle}),
                UInt({id(conversion.OBJECTS)}),
            )
        catch exception
            "ERROR: " * sprint(showerror, exception)
        end"""
    )
    if not answer.isdecimal():
        raise remedies.explain("OptProg did not load", answer)
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)(int(answer))


def evaluate(code: str) -> str:
    """Run code that gives a string. juliacall's `seval` would take seconds to compile itself."""
    import juliacall

    library = juliacall.CONFIG["lib"]
    run = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)(("jl_eval_string", library))
    read = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)(("jl_string_ptr", library))
    result = run(os.fsencode(code))
    return read(result).decode(errors="replace") if result else ""


def _literal(path: os.PathLike[str]) -> str:
    return json.dumps(os.fspath(path), ensure_ascii=False).replace("$", "\\$")
