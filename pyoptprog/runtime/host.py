"""Starting Julia inside this process.

Julia starts on a thread of its own, which then runs Julia's tasks and event loop for ever. So it
does not matter which Python thread calls first, and Python's threads keep their signals. They enter
Julia through a C function pointer, and outside it Julia's collector never waits for them.
"""

import ctypes
import faulthandler
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from pyoptprog.runtime import bridge, remedies
from pyoptprog.runtime.bridge import Entry
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.installation import Installation
from pyoptprog.runtime.relay import Relay

# Starting sets these. Left there, they would limit a BLAS that loads later, or mislead a child.
_SET_BY_STARTING = (
    "GOTOBLAS_MAIN_FREE",
    "JULIA_PYTHONCALL_EXE",
    "OPENBLAS_DEFAULT_NUM_THREADS",
    "OPENBLAS_MAIN_FREE",
    "PYTHON",
    "__JULIA_PYTHONCALL_EMBEDDED_LIBPTR__",
)
# Julia takes these over and can do without them. Job schedulers warn with SIGUSR1.
_PYTHONS_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGUSR1") if hasattr(signal, name)
]

# `signal.signal` would refuse to run outside the main thread.
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(
    ("PyOS_setsig", ctypes.pythonapi)
)


def launch(installation: Installation, threads: int) -> Future[Entry]:
    # Julia 1.12 adds an interactive thread unless given 0, which older versions reject.
    pools = f"{threads},0" if installation.julia.release >= (1, 12) else str(threads)
    variables = {
        **installation.variables,
        "PYTHON_JULIACALL_EXE": installation.julia.executable,
        "PYTHON_JULIACALL_PROJECT": installation.project,
        "PYTHON_JULIACALL_LIB": installation.julia.library,
        "PYTHON_JULIACALL_BINDIR": installation.julia.bindir,
        "PYTHON_JULIACALL_THREADS": pools,
        "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes",
        "PYTHON_JULIACALL_AUTOLOAD_IPYTHON_EXTENSION": "no",
    }
    faulthandler.disable()
    started: Future[Entry] = Future()
    arguments = (installation, variables, started)
    threading.Thread(target=_host, args=arguments, name="julia", daemon=True).start()
    return started


def _host(installation: Installation, variables: dict[str, str], started: Future[Entry]) -> None:
    try:
        with _environment(variables), _python_keeps_signals(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch was imported before juliacall")
            entry = bridge.connect(installation)
        entry(".single_threaded_blas", ())
        started.set_result(partial(_enter, entry, Relay()))
    except SetupError as error:
        started.set_exception(error)
    except BaseException as cause:
        started.set_exception(remedies.explain("Julia did not start", str(cause)))
    else:
        entry(".serve", ())


def _enter(entry: Entry, relay: Relay, name: str, arguments: tuple[Any, ...]) -> Any:
    # Julia stops its threads for a collection with a SIGSEGV, which this would make fatal.
    if faulthandler.is_enabled():
        faulthandler.disable()
    if threading.get_ident() == threading.main_thread().ident:
        return entry(name, arguments)
    return relay.submit(entry, name, arguments).result()


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in (*variables, *_SET_BY_STARTING)}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            # Setting it first also removes a value that Julia set behind `os.environ`.
            os.environ[name] = value or ""
            if value is None:
                del os.environ[name]


@contextmanager
def _python_keeps_signals() -> Iterator[None]:
    handlers = {number: _get_handler(number) for number in _PYTHONS_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            _set_handler(number, handler)
