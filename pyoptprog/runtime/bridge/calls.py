"""Calls into Julia, one at a time, from any thread."""

import atexit
import ctypes
import os
import sys
import threading
from typing import TYPE_CHECKING, Any

from pyoptprog.runtime.errors import SetupError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from pyoptprog.runtime.bridge.connection import Entry
    from pyoptprog.runtime.setup.installation import Installation

_lock = threading.RLock()
_attempt: "tuple[Installation, Future[Entry]] | None" = None
_entry: "Entry | None" = None


def call(name: str, *arguments: Any) -> Any:
    """Call `OptProg.<name>`, starting Julia if need be.

    None, bool, int, float and str convert both ways. Lists and tuples arrive as `Vector{Any}`,
    and dicts as `Dict{String,Any}`. A C-contiguous array arrives without a copy, with its
    dimensions reversed, and is valid during the call only. Returned arrays are copied.
    `ArgumentError` and `DimensionMismatch` become `ValueError`, and the rest `JuliaError`.
    Signal handlers run during a long call, and an exception that one raises ends it.
    """
    with _lock:
        return (_entry or _start())(name, arguments)


def start() -> None:
    """Set Julia up and start it, unless that is done."""
    call(".ready")


def installation() -> "Installation":
    """What the running Julia was started from."""
    start()
    assert _attempt is not None
    return _attempt[0]


def _start() -> "Entry":
    global _attempt, _entry
    from pyoptprog.runtime import threads
    from pyoptprog.runtime.bridge import guest, host
    from pyoptprog.runtime.setup import precompile, ways

    # Julia starts only once, so after Ctrl-C the next call waits for the same attempt.
    if _attempt is None:
        count = threads.count()
        found = ways.prepare()
        precompile.ensure(found)
        running = "juliacall" in sys.modules
        _attempt = found, guest.join(found) if running else host.launch(found, count)
    _entry = _attempt[1].result()
    atexit.register(_close)
    _release_visitors_at_exit(sys.modules["juliacall"].CONFIG["lib"])
    return _entry


def _release_visitors_at_exit(library: Any) -> None:
    """From 1.11 on, Julia's exit freezes the threads that it has seen. Their pool may join them."""
    shut_down = library.jl_atexit_hook

    def hook(status: int) -> None:
        shut_down(status)
        for thread in range(ctypes.c_int.in_dll(library, "jl_n_threads").value):
            if ctypes.c_int8(library.jl_threadpoolid(thread)).value < 0:
                library.jl_safepoint_resume_thread(thread)

    if hasattr(library, "jl_safepoint_resume_thread"):
        library.jl_atexit_hook = hook


def _refuse(reason: str) -> None:
    global _entry

    def entry(name: str, arguments: tuple[Any, ...]) -> Any:
        raise SetupError(reason)

    _entry = entry


def _close() -> None:
    """End a running call before juliacall shuts Julia down."""
    from pyoptprog.runtime.bridge import conversion

    conversion.refusal = "Julia has shut down, because Python is exiting."
    with _lock:
        _refuse(conversion.refusal)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    juliacall = sys.modules.get("juliacall")
    if juliacall or _attempt:
        _refuse("Julia cannot run after a fork. Use multiprocessing's 'spawn' start method.")
    if library := getattr(juliacall, "CONFIG", {}).get("lib"):
        # juliacall's exit handler would wait for Julia's threads, which a fork does not copy.
        library.jl_atexit_hook = lambda status: None
        # So would LLVM's destructors, for a lock that such a thread held. This runs before them.
        if hasattr(libc := ctypes.CDLL(None), "on_exit"):
            libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
