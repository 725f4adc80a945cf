"""Calls into Julia, one at a time, from any thread."""

import atexit
import ctypes
import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from pyoptprog.runtime.errors import SetupError

if TYPE_CHECKING:
    from collections.abc import Sequence
    from concurrent.futures import Future

    from pyoptprog.runtime.bridge.connection import Entry
    from pyoptprog.runtime.setup.installation import Installation
    from pyoptprog.runtime.setup.parts import Part

_lock = threading.RLock()
_attempt: "tuple[Installation, Future[Entry]] | None" = None
_entry: "Entry | None" = None
_hosted = False
_loaded: "set[Part]" = set()
# The precompiled part that a call needs, by the prefix of the call's name.
_PARTS = {"Linear.": "Linear", "Logic.": "Logic", "Calls.solve_qp": "Quadratic"}
_called: set[str] = set()


def call(name: str, *arguments: Any) -> Any:
    """Call `OptProg.<name>`, starting Julia if need be.

    None, bool, int, float and str convert both ways. Lists and tuples arrive as `Vector{Any}`,
    and dicts as `Dict{String,Any}`. A C-contiguous array arrives without a copy, with its
    dimensions reversed, and is valid during the call only. Returned arrays are copied.
    `ArgumentError` and `DimensionMismatch` become `ValueError`, and the rest `JuliaError`.
    Signal handlers run during a long call, and an exception that one raises ends it.
    """
    with _lock:
        if name not in _called:
            require(*((part,) for prefix, part in _PARTS.items() if name.startswith(prefix)))
            _called.add(name)
        return (_entry or _start())(name, arguments)


def require(*parts: "Part") -> None:
    """Start Julia with the machine code of `parts`, which is compiled now if it never was."""
    with _lock:
        new = [part for part in dict.fromkeys(parts) if part not in _loaded]
        if not new:
            return
        from pyoptprog.runtime.setup import precompile
        from pyoptprog.runtime.setup.parts import enabled

        new = new if enabled() else []
        entry = _entry or _start(new)
        for package in precompile.available(installation(), new):
            entry(".load", (package,))
        _loaded.update(parts)


def is_loaded(part: "Part") -> bool:
    return part in _loaded


def require_all() -> None:
    """Start Julia with every part compiled."""
    # These take longest to compile, so a first set-up begins them before Julia can list the rest.
    require(("Float32", "Reverse"), ("Float64", "Reverse"), ("Linear",), ("Quadratic",))
    require(*map(tuple, call("Workloads.parts")))


def start() -> None:
    """Set Julia up and start it, unless that is done."""
    call(".ready")


def start_from(chosen: "Installation") -> None:
    """Start Julia from `chosen`, recorded or not, unless Julia has started already."""
    with _lock:
        if _entry is None:
            _start(chosen=chosen)


def installation() -> "Installation":
    """The installation that the running Julia was started from."""
    start()
    assert _attempt is not None
    return _attempt[0]


def _start(parts: "Sequence[Part]" = (), chosen: "Installation | None" = None) -> "Entry":
    global _attempt, _entry, _hosted
    from pyoptprog.runtime import threads
    from pyoptprog.runtime.bridge import guest, host
    from pyoptprog.runtime.setup import precompile, ways

    # Julia starts only once, so after Ctrl-C the next call waits for the same attempt.
    if _attempt is None:
        count = threads.count()
        found = chosen or ways.prepare(parts)
        precompile.available(found, parts)
        _hosted = "juliacall" not in sys.modules
        _attempt = found, host.launch(found, count) if _hosted else guest.join(found)
    _entry = _attempt[1].result()
    atexit.register(_close)
    return _entry


def _refuse(reason: str) -> None:
    global _entry

    def entry(name: str, arguments: tuple[Any, ...]) -> Any:
        raise SetupError(reason)

    _entry = entry


def _end_threads_quietly(reason: str) -> None:
    """Print no traceback for a daemon thread that dies because its call is refused for `reason`."""
    report = threading.excepthook

    def excepthook(failure: threading.ExceptHookArgs) -> None:
        # Matched by its text, because JAX wraps a callback's exception in one of its own.
        if reason not in str(failure.exc_value):
            report(failure)

    threading.excepthook = excepthook


def _close() -> None:
    """End a running call before Julia shuts down."""
    from pyoptprog.runtime.bridge import conversion

    reason = "Julia has shut down, because Python is exiting."
    _end_threads_quietly(reason)
    conversion.refusal = reason
    with _lock:
        if _hosted:
            call(".finish")
        _refuse(reason)


def _after_fork() -> None:
    global _lock, _hosted
    _lock, _hosted = threading.RLock(), False
    juliacall = sys.modules.get("juliacall")
    if juliacall or _attempt:
        _refuse("Julia cannot run after a fork. Use multiprocessing's 'spawn' start method.")
    if library := getattr(juliacall, "CONFIG", {}).get("lib"):
        # juliacall's exit handler would wait for Julia's threads, which a fork does not copy.
        library.jl_atexit_hook = lambda status: None
        # LLVM's destructors would wait for a lock that such a thread held, so exit before them.
        if hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
