"""A thread that enters Julia for other threads."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

_MOST_RESIDENTS = 256
_residents: set[int] = set()


def admit() -> None:
    """Let this thread, of a pool that lasts, enter in person. That spares two threads' waking."""
    if len(_residents) < _MOST_RESIDENTS:
        _residents.add(threading.get_native_id())


def is_resident() -> bool:
    main = threading.get_ident() == threading.main_thread().ident
    return main or threading.get_native_id() in _residents


class Relay:
    """Julia never frees what it allocates for a visiting thread, so one visits for all.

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
    """Give `outcome` the result of the function, or its exception."""
    try:
        outcome.set_result(function(*arguments))
    except BaseException as error:
        outcome.set_exception(error)
