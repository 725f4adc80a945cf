"""The folder of a run. Its files change so that a kill at any moment loses no earlier result.

A run is unfinished exactly while `checkpoint.toml` exists. That file is written before
anything else and removed after everything else.
"""

import hashlib
import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from pyoptprog.files import write_text

RESULTS = ("model.npz", "config.toml", "report.html", "metrics.json")


class RunFolder:
    """`request` is the config that an unfinished run was started with."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint = path / "checkpoint.npz"
        self.request = path / "checkpoint.toml"

    @classmethod
    def default(cls, source: str, *, reuse: bool) -> "RunFolder":
        """The first free folder of runs/NAME, runs/NAME-2, ..., or with `reuse` the last used."""
        name = Path(source).stem or "run"
        last = None
        for number in itertools.count(1):
            folder = cls(Path("runs", name if number == 1 else f"{name}-{number}"))
            if not folder.path.exists():
                break
            last = folder
        return last if reuse and last else folder

    def refuse_to_overwrite(self) -> None:
        if self.checkpoint.exists():
            raise ValueError(
                f"{self.path} holds an unfinished run: continue it with --resume, "
                "start again with --overwrite, or choose another --out"
            )
        if results := [name for name in RESULTS if (self.path / name).exists()]:
            raise ValueError(
                f"{self.path} holds a finished run ({', '.join(results)}): "
                "choose another --out, or replace it with --overwrite"
            )

    def locked(self) -> AcquireReturnProxy:
        """Keep other runs out of the folder."""
        if self.path.exists() and not self.path.is_dir():
            raise ValueError(f"{self.path} is a file, and --out takes a folder")
        # The lock lies elsewhere, so that a refused run leaves the folder as it was.
        key = hashlib.sha256(bytes(self.path.resolve())).hexdigest()[:24]
        lock = FileLock(Path(tempfile.gettempdir(), f"pyoptprog-{key}.lock"), mode=0o666)
        try:
            return lock.acquire(blocking=False)
        except Timeout:
            raise ValueError(
                f"another run is writing to {self.path}: choose another --out"
            ) from None

    @contextmanager
    def started(self, request: str) -> Iterator[None]:
        """Begin a new run. If it fails before its first checkpoint, put everything back."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        earlier = {
            file: file.replace(self._hidden(file.name, "old"))
            for file in (self.checkpoint, self.request)
            if file.exists()
        }
        try:
            write_text(self.request, request)
            yield
        except BaseException as error:
            # A checkpoint of diverging steps would only diverge again.
            if isinstance(error, FloatingPointError):
                self.checkpoint.unlink(missing_ok=True)
            if not self.checkpoint.exists():
                self.request.unlink(missing_ok=True)
                for file, kept in reversed(earlier.items()):
                    kept.replace(file)
                with suppress(OSError):
                    for folder in made:
                        folder.rmdir()
            raise

    def finish(self, writers: Mapping[str, Callable[[Path], object]]) -> None:
        """Write all results beside the old ones, and only then let them take their place."""
        try:
            for name, write in writers.items():
                write(self._hidden(name, "new"))
            for name in writers:
                self._hidden(name, "new").replace(self.path / name)
        finally:
            self.sweep()
        self.checkpoint.unlink(missing_ok=True)
        self.request.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove the half-written files that a killed run leaves."""
        for name in (*RESULTS, self.checkpoint.name, self.request.name):
            for file in self.path.glob(f".*{name}.*.partial"):
                file.unlink()

    def _hidden(self, name: str, role: str) -> Path:
        return self.path / f".{name}.{role}.partial"
