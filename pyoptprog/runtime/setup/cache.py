"""The folder that set-up writes to, and its locks."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from pyoptprog.runtime.errors import SetupError


def folder() -> Path:
    chosen = os.environ.get("PYOPTPROG_CACHE") or platformdirs.user_cache_dir("pyoptprog")
    return Path(chosen).expanduser().absolute()


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def notify(message: str) -> None:
    print(f"pyoptprog: {message}", file=sys.stderr, flush=True)


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Hold a lock shared by all processes. The system releases it if its holder is killed."""
    from filelock import FileLock, Timeout

    try:
        (folder() / "locks").mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder() / "locks" / name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            notify("waiting for another process that is setting Julia up")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise SetupError(
            f"Setting Julia up in {folder()} failed: {error}. "
            "Set PYOPTPROG_CACHE to a writable folder with 2 GB free."
        ) from error
