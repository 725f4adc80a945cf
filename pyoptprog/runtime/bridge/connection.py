"""Loading OptProg and OptProgBridge into a running Julia."""

import ctypes
import json
import os
from collections.abc import Callable
from typing import Any

from pyoptprog.runtime import sources
from pyoptprog.runtime.bridge import conversion
from pyoptprog.runtime.setup import precompile, remedies
from pyoptprog.runtime.setup.installation import Installation

Entry = Callable[[str, tuple[Any, ...]], Any]


def connect(installation: Installation) -> Entry:
    """Return OptProgBridge's `call`, as a C function that takes and returns Python objects."""
    # Appending leaves the user's own packages and depots first, and nothing is bound in `Main`.
    answer = evaluate(
        f"""try
            push!(DEPOT_PATH, {_literal(precompile.depot(installation))})
            push!(LOAD_PATH, {_literal(sources.OPTPROG)})
            push!(LOAD_PATH, {_literal(sources.BRIDGE)})
            invokelatest(
                invokelatest(getglobal, Base.require(Main, :OptProgBridge), :connect),
                Base.require(Main, :OptProg),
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
