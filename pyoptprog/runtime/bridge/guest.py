"""Joining a Julia that the user started by importing juliacall.

To collect garbage or to load a package, Julia waits for the thread that imported juliacall, which
never answers while it runs Python. So that thread must do the loading, and calls from any other
run with the collector paused.
"""

import ctypes
import sys
from concurrent.futures import Future
from typing import Any

from pyoptprog.runtime.bridge import connection
from pyoptprog.runtime.bridge.connection import Entry
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.relay import Relay, settle
from pyoptprog.runtime.setup import precompile
from pyoptprog.runtime.setup.installation import Installation


def join(installation: Installation) -> Future[Entry]:
    guest = _Guest()
    guest.require_owner("start")
    joined: Future[Entry] = Future()
    settle(joined, guest.connect, (installation,))
    return joined


class _Guest:
    def __init__(self) -> None:
        self._julia = sys.modules["juliacall"].CONFIG["lib"]
        pointer_getter = ctypes.PYFUNCTYPE(ctypes.c_void_p)
        self._is_julia_thread = pointer_getter(("jl_get_pgcstack", self._julia))

    def require_owner(self, function: str) -> None:
        if not self._is_julia_thread():
            raise SetupError(
                "juliacall was imported first, so only the thread that imported it can load Julia "
                f"packages. Call `pyoptprog.runtime.{function}()` once from that thread."
            )

    def connect(self, installation: Installation) -> Entry:
        self._entry = connection.connect(installation)
        # libjulia does not export this one.
        address = connection.evaluate("string(UInt(cglobal(:jl_gc_safe_enter)))")
        self._enter_gc_safe = ctypes.PYFUNCTYPE(ctypes.c_int8)(int(address))
        self._relay = Relay()
        self._resume_foreign_threads_at_exit()
        # Later, the call that needs a part may come from a thread that cannot load it.
        for package in precompile.finished(installation):
            self._entry(".load", (package,))
        return self._enter

    def _resume_foreign_threads_at_exit(self) -> None:
        """From 1.11 on, Julia's exit suspends foreign threads. Resume them, so a join can end."""
        library, shut_down = self._julia, self._julia.jl_atexit_hook

        def hook(status: int) -> None:
            shut_down(status)
            for thread in range(ctypes.c_int.in_dll(library, "jl_n_threads").value):
                if ctypes.c_int8(library.jl_threadpoolid(thread)).value < 0:
                    library.jl_safepoint_resume_thread(thread)

        if hasattr(library, "jl_safepoint_resume_thread"):
            library.jl_atexit_hook = hook

    def _enter(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if name == ".load_flux":
            self.require_owner("require_flux")
        if self._is_julia_thread():
            return self._entry(name, arguments)
        if name == ".load":
            return None
        return self._relay.submit(self._enter_without_gc, name, arguments).result()

    def _enter_without_gc(self, name: str, arguments: tuple[Any, ...]) -> Any:
        if not self._is_julia_thread():
            self._julia.jl_adopt_thread()
            # Otherwise the owner's collections would wait for this thread between calls.
            self._enter_gc_safe()
        self._julia.jl_gc_enable(0)
        try:
            return self._entry(name, arguments)
        finally:
            self._julia.jl_gc_enable(1)
