"""Which threads call Julia directly, and the relay thread that calls it for all others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_MAX_DIRECT_THREADS = 256
_direct_threads: set[int] = set()


def admit() -> None:
    """Let this thread of a long-lived pool call Julia directly, which saves two thread switches."""
    if len(_direct_threads) < _MAX_DIRECT_THREADS:
        _direct_threads.add(threading.get_native_id())


def calls_directly() -> bool:
    main = threading.get_ident() == threading.main_thread().ident
    return main or threading.get_native_id() in _direct_threads


class Relay:
    """One thread that calls for others, since Julia never frees what it allocates for a thread.

    An executor would not do: it refuses work once the main thread has ended.
    """

    def __init__(self) -> None:
        self._requests: SimpleQueue[tuple[Future[Any], Callable[..., Any], tuple]] = SimpleQueue()
        threading.Thread(target=self._serve, name="julia-calls", daemon=True).start()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        self._requests.put((outcome, function, arguments))
        return outcome

    def _serve(self) -> None:
        while True:
            settle(*self._requests.get())


def settle(outcome: Future[Any], function: Callable[..., Any], arguments: tuple = ()) -> None:
    """Call the function, and set its result or its exception on `outcome`."""
    try:
        outcome.set_result(function(*arguments))
    except BaseException as error:
        outcome.set_exception(error)
