"""Joining a Julia that the user started by importing juliacall.

Julia's collector waits for the thread that imported juliacall, which never answers while it runs
Python. So calls from any other thread run with the collector paused.
"""

import ctypes
import sys
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from pyoptprog.runtime import bridge
from pyoptprog.runtime.bridge import Entry
from pyoptprog.runtime.installation import Installation
from pyoptprog.runtime.relay import Relay, settle


def join(installation: Installation) -> Future[Entry]:
    library = sys.modules["juliacall"].CONFIG["lib"]
    current_task = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("jl_get_pgcstack", library))
    relay = Relay()

    def paused(function: Callable[..., Any], *arguments: Any) -> Any:
        if not current_task():
            library.jl_adopt_thread()
            library.jl_gc_safe_enter()
        library.jl_gc_enable(0)
        try:
            return function(*arguments)
        finally:
            library.jl_gc_enable(1)

    def enter(function: Callable[..., Any], *arguments: Any) -> Any:
        if current_task():
            return function(*arguments)
        return relay.submit(paused, function, *arguments).result()

    joined: Future[Entry] = Future()
    settle(joined, lambda: partial(enter, enter(bridge.connect, installation)))
    return joined
