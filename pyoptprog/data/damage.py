"""One message for whatever a library raises on a file that it cannot read."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever a reader raises: damage surfaces as a dozen exception types."""
    try:
        yield
    except (MemoryError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"{path} is truncated, damaged or not {kind} file: {error}") from error
