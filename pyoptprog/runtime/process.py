"""The state of this process that starting Julia changes, and putting it back."""

import ctypes
import locale
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# Starting Julia sets these. They would limit a BLAS that loads later, or mislead a child process.
_VARIABLES = (
    "GOTOBLAS_MAIN_FREE",
    "JULIA_PYTHONCALL_EXE",
    "OPENBLAS_DEFAULT_NUM_THREADS",
    "OPENBLAS_MAIN_FREE",
    "PYTHON",
    "__JULIA_PYTHONCALL_EMBEDDED_LIBPTR__",
)
# Julia takes these over and can do without them. Its collector needs SIGSEGV and SIGBUS.
_SIGNALS = ("ABRT", "FPE", "ILL", "INFO", "INT", "PIPE", "SYS", "TRAP", "USR1", "USR2")


@contextmanager
def preserved() -> Iterator[None]:
    """Restore the signals, the locale and the standard streams' mode at the end of the block."""
    with ExitStack() as undo:
        undo.callback(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL))
        for name in _SIGNALS:
            number = getattr(signal, f"SIG{name}", None)
            # Julia's threads signal each other with SIGUSR2, whose default would end the process.
            if number and not (name == "USR2" and signal.getsignal(number) == signal.SIG_DFL):
                _keep_handler(undo, number)
        undo.enter_context(streams_preserved())
        yield


@contextmanager
def streams_preserved(*, blocking: bool = False) -> Iterator[None]:
    """Restore the standard streams' mode after the block, and with `blocking` set it meanwhile.

    Julia makes pipes non-blocking. Python then drops what does not fit.
    """
    with ExitStack() as undo:
        for descriptor in range(3):
            # A stream may be closed, and Windows has this mode for pipes only.
            with suppress(OSError, AttributeError):
                undo.callback(os.set_blocking, descriptor, os.get_blocking(descriptor))
                if blocking:
                    os.set_blocking(descriptor, True)
        yield


@contextmanager
def environment(variables: dict[str, str]) -> Iterator[None]:
    """Set `variables` for the length of the block, and remove what Julia sets in it."""
    before = {name: os.environ.get(name) for name in (*variables, *_VARIABLES)}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            # Setting it first also removes a value that Julia set behind `os.environ`.
            os.environ[name] = value or ""
            if value is None:
                del os.environ[name]


def _keep_handler(undo: ExitStack, number: int) -> None:
    """Restore a handler in C: `signal.signal` needs the main thread, and misses C's handlers."""
    if os.name == "posix":
        sigaction = ctypes.CDLL(None).sigaction
        action = ctypes.create_string_buffer(256)
        sigaction(number, None, action)
        undo.callback(sigaction, number, action, None)
    else:
        pointer, python = ctypes.c_void_p, ctypes.pythonapi
        get = ctypes.PYFUNCTYPE(pointer, ctypes.c_int)(("PyOS_getsig", python))
        put = ctypes.PYFUNCTYPE(pointer, ctypes.c_int, pointer)(("PyOS_setsig", python))
        undo.callback(put, number, get(number))
