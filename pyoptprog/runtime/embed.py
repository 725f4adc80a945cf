"""Starting Julia inside this process.

Julia starts on a thread of its own, which then runs Julia's event loop for ever. So it does not
matter which Python thread calls first, and Python's threads keep their signals. They enter Julia
through a C function pointer, and outside it Julia's collector never waits for them.
"""

import ctypes
import json
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from pyoptprog.runtime import conversion, precompile, sources, threads
from pyoptprog.runtime.installation import Installation

Entry = Callable[[str, tuple[Any, ...]], Any]

# Julia sets these behind `os.environ`. Left there, they would limit a BLAS that loads later.
_SET_BY_JULIA = (
    "OPENBLAS_DEFAULT_NUM_THREADS",
    "OPENBLAS_MAIN_FREE",
    "GOTOBLAS_MAIN_FREE",
    "PYTHON",
)

get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


def launch(installation: Installation) -> "Future[Entry]":
    variables = {
        **installation.variables,
        "PYTHON_JULIACALL_EXE": installation.julia.executable,
        "PYTHON_JULIACALL_PROJECT": installation.project,
        "PYTHON_JULIACALL_LIB": installation.julia.library,
        "PYTHON_JULIACALL_BINDIR": installation.julia.bindir,
        "PYTHON_JULIACALL_THREADS": f"{threads.count()},0",
        "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes",
        "PYTHON_JULIACALL_AUTOLOAD_IPYTHON_EXTENSION": "no",
    }
    started: Future[Entry] = Future()
    arguments = (installation, variables, started)
    threading.Thread(target=_host, args=arguments, name="julia", daemon=True).start()
    return started


def _host(installation: Installation, variables: dict[str, str], started: "Future[Entry]") -> None:
    try:
        with _environment(variables), _python_keeps_ctrl_c(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch was imported before juliacall")
            import juliacall
        entry = connect(installation)
        entry(".single_threaded_blas", ())
    except BaseException as error:
        started.set_exception(error)
        return
    del juliacall
    started.set_result(entry)
    entry(".serve", ())


def connect(installation: Installation) -> Entry:
    """Load OptProg and the bridge into the running Julia."""
    import juliacall

    address = juliacall.Base.seval(
        f"""
        Core.eval(Module(), :(begin
            push!(DEPOT_PATH, {_literal(precompile.depot(installation))})
            push!(LOAD_PATH, {_literal(sources.OPTPROG)})
            push!(LOAD_PATH, {_literal(sources.BRIDGE)})
            Base.invokelatest(
                Base.invokelatest(getglobal, Base.require(Main, :OptProgBridge), :connect),
                Base.require(Main, :OptProg),
                UInt({ctypes.pythonapi._handle}),
                UInt({id(conversion.OBJECTS)}),
            )
        end))
        """.strip()
    )
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.py_object)(address)


def _literal(path: os.PathLike[str]) -> str:
    return json.dumps(os.fspath(path), ensure_ascii=False).replace("$", "\\$")


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    names = [*variables, *_SET_BY_JULIA, "JULIA_PYTHONCALL_EXE"]
    before = {name: os.environ.get(name) for name in names}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ[name] = value or ""
            if value is None:
                del os.environ[name]


@contextmanager
def _python_keeps_ctrl_c() -> Iterator[None]:
    # `signal.signal` would refuse to run outside the main thread.
    handler = get_handler(signal.SIGINT)
    try:
        yield
    finally:
        set_handler(signal.SIGINT, handler)
