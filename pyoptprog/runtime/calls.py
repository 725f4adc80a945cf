"""Calls into Julia, one at a time, from any thread."""

import atexit
import faulthandler
import os
import sys
import threading
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from pyoptprog.runtime.errors import SetupError

if TYPE_CHECKING:
    from pyoptprog.runtime.embed import Entry
    from pyoptprog.runtime.installation import Installation

_lock = threading.RLock()
_requests: SimpleQueue[tuple[str, tuple[Any, ...], Future[Any]]] = SimpleQueue()
_installation: "Installation | None" = None
_starting: "Future[Entry] | None" = None
_entry: "Entry | None" = None


def call(name: str, *arguments: Any) -> Any:
    """Call `OptProg.<name>`, starting Julia if need be.

    None, bool, int, float and str convert both ways. Lists and tuples arrive as `Vector{Any}`,
    and dicts as `Dict{String,Any}`. A C-contiguous array arrives without a copy, with its
    dimensions reversed, and is valid during the call only. Returned arrays are copied.
    `ArgumentError` and `DimensionMismatch` become `ValueError`, and the rest `JuliaError`.
    """
    with _lock:
        entry = _entry or _start()
        # Julia stops its threads for a collection with a SIGSEGV, which this would make fatal.
        if faulthandler.is_enabled():
            faulthandler.disable()
        if threading.get_ident() == threading.main_thread().ident:
            return entry(name, arguments)
        outcome: Future[Any] = Future()
        _requests.put((name, arguments, outcome))
        return outcome.result()


def start() -> "Installation":
    """Set Julia up and start it, unless that is done."""
    with _lock:
        if _entry is None:
            _start()
        assert _installation is not None
        return _installation


def _start() -> "Entry":
    global _installation, _starting, _entry
    from pyoptprog.runtime import embed, precompile, ways

    # Julia starts only once, so after Ctrl-C the next call waits for the same attempt.
    if _starting is None:
        _installation = ways.prepare()
        precompile.ensure(_installation)
        faulthandler.disable()
        _starting = embed.launch(_installation)
    entry = _starting.result()
    threading.Thread(target=_relay, name="julia-calls", daemon=True).start()
    atexit.register(_close)
    _entry = entry
    return entry


def _relay() -> None:
    """Make other threads' calls: Julia never frees what it allocates for a visiting thread."""
    while True:
        _answer(*_requests.get())


def _answer(name: str, arguments: tuple[Any, ...], outcome: Future[Any]) -> None:
    assert _entry is not None
    try:
        outcome.set_result(_entry(name, arguments))
    except BaseException as error:
        outcome.set_exception(error)


def _refuse(reason: str) -> None:
    global _entry

    def entry(name: str, arguments: tuple[Any, ...]) -> Any:
        raise SetupError(reason)

    _entry = entry


def _close() -> None:
    """Let a running call finish before juliacall shuts Julia down."""
    with _lock:
        _refuse("Julia has shut down, because Python is exiting.")


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    if juliacall := sys.modules.get("juliacall"):
        juliacall.CONFIG["lib"].jl_atexit_hook = lambda status: None
        _refuse("Julia cannot run after a fork. Use multiprocessing's 'spawn' start method.")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
