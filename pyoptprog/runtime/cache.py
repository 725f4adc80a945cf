"""The folder that set-up writes to, its locks, and the programs that set-up runs."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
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


def run(
    command: Sequence[str | Path],
    *,
    failure: str,
    remedy: str,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Run a program and return its output. If it fails, the error's note has all that it said."""
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as cause:
        raise SetupError(f"{failure} ({cause}). {remedy}") from cause
    if done.returncode == 0:
        return done.stdout
    lines = done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]
    reason = next((line for line in lines if line.startswith("ERROR")), lines[-1])
    error = SetupError(f"{failure} ({reason.strip()}). {remedy}")
    error.add_note(done.stderr)
    raise error
