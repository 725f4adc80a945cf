"""Starting Julia inside this process.

Julia starts on a thread of its own, which then runs Julia's tasks and event loop for ever. So it
does not matter which Python thread calls first, and on Linux Python's threads keep their signals.
They enter Julia through a C function pointer. Outside it, Julia's collector never waits for them.
"""

import faulthandler
import importlib.util
import sys
import threading
import warnings
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from pyoptprog.runtime import process
from pyoptprog.runtime.bridge import connection
from pyoptprog.runtime.bridge.connection import Entry
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.relay import Relay, calls_directly
from pyoptprog.runtime.setup import depots, remedies
from pyoptprog.runtime.setup.installation import Installation

_EXIT_SECONDS = 5


def juliacall_variables(installation: Installation, threads: int) -> dict[str, str]:
    """The environment in which importing juliacall starts that installation's Julia."""
    # Julia 1.12 adds an interactive thread unless given 0, which older versions reject.
    pools = f"{threads},0" if installation.julia.release >= (1, 12) else str(threads)
    return {
        **depots.variables(installation),
        "PYTHON_JULIACALL_EXE": installation.julia.executable,
        "PYTHON_JULIACALL_PROJECT": installation.project,
        "PYTHON_JULIACALL_LIB": installation.julia.library,
        "PYTHON_JULIACALL_BINDIR": installation.julia.bindir,
        "PYTHON_JULIACALL_THREADS": pools,
        "PYTHON_JULIACALL_HANDLE_SIGNALS": "yes",
        "PYTHON_JULIACALL_AUTOLOAD_IPYTHON_EXTENSION": "no",
    }


def launch(installation: Installation, threads: int) -> Future[Entry]:
    faulthandler.disable()
    started: Future[Entry] = Future()
    arguments = (installation, juliacall_variables(installation, threads), started)
    threading.Thread(target=_host, args=arguments, name="julia", daemon=True).start()
    return started


def _host(installation: Installation, variables: dict[str, str], started: Future[Entry]) -> None:
    try:
        with process.environment(variables):
            with process.preserved(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "torch was imported before juliacall")
                _import_juliacall()
            entry = connection.connect(installation)
        entry(".single_threaded_blas", ())
        started.set_result(partial(_enter, entry, Relay()))
    except SetupError as error:
        started.set_exception(error)
    except BaseException as cause:
        # juliacall's own error message lacks a final newline.
        print(file=sys.stderr)
        started.set_exception(remedies.explain("Julia did not start", str(cause)))
    else:
        entry(".serve", ())


def _import_juliacall() -> None:
    """Import juliacall and disable its exit handler.

    The handler tears Julia down and waits for its threads. That races with this thread's event
    loop, and never ends if this thread has failed.
    """
    spec = importlib.util.find_spec("juliacall")
    assert spec and spec.loader
    juliacall = sys.modules["juliacall"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(juliacall)
    finally:
        # A failed import would have hidden the module, and with it the library.
        if library := getattr(juliacall, "CONFIG", {}).get("lib"):
            library.jl_atexit_hook = lambda status: None


def _enter(entry: Entry, relay: Relay, name: str, arguments: tuple[Any, ...]) -> Any:
    # Julia stops its threads for a collection with a SIGSEGV, which faulthandler would make fatal.
    if faulthandler.is_enabled():
        faulthandler.disable()
    if name == ".finish":
        # Julia's own exit hooks wait for its event loop, and that wait is not sure to end.
        return wait([relay.submit(entry, name, arguments)], _EXIT_SECONDS)
    if calls_directly():
        return entry(name, arguments)
    return relay.submit(entry, name, arguments).result()
