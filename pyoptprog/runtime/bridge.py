"""Loading OptProg and OptProgBridge into a running Julia."""

import ctypes
import json
import os
from collections.abc import Callable
from typing import Any

from pyoptprog.runtime import conversion, precompile, sources
from pyoptprog.runtime.installation import Installation

Entry = Callable[[str, tuple[Any, ...]], Any]


def connect(installation: Installation) -> Entry:
    """Return OptProgBridge's `call`, as a C function that takes and returns Python objects."""
    import juliacall

    # Appending leaves the user's own packages and depots first, and nothing is bound in `Main`.
    address = juliacall.Base.seval(
        f"""begin
            push!(DEPOT_PATH, {_literal(precompile.depot(installation))})
            push!(LOAD_PATH, {_literal(sources.OPTPROG)})
            push!(LOAD_PATH, {_literal(sources.BRIDGE)})
            invokelatest(
                invokelatest(getglobal, require(Main, :OptProgBridge), :connect),
                require(Main, :OptProg),
                UInt({ctypes.pythonapi._handle}),
                UInt({id(conversion.OBJECTS)}),
            )
        end"""
    )
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)(address)


def _literal(path: os.PathLike[str]) -> str:
    return json.dumps(os.fspath(path), ensure_ascii=False).replace("$", "\\$")
