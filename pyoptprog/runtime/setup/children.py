"""The programs that set-up runs. Ctrl-C stops them, and a failure is a `SetupError`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import remedies

PYTHON = (sys.executable, "-P")
"""Without `-P`, a clone in the working folder would shadow the installed package."""


@dataclass
class Child:
    command: Sequence[str | Path]
    failure: str
    remedy: str
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, seconds: float | None = None) -> str:
        with self.started():
            return self.result(seconds)

    @contextmanager
    def started(self) -> Iterator[None]:
        """Start the program, and kill it at the end of the block if it still runs."""
        with tempfile.TemporaryFile() as self._stdout, tempfile.TemporaryFile() as self._stderr:
            try:
                self.process = subprocess.Popen(
                    self.command,
                    # Julia writes UTF-8, and Python would write the system's code page.
                    env={**os.environ, "PYTHONIOENCODING": "utf-8", **self.variables},
                    stdin=subprocess.DEVNULL,
                    stdout=self._stdout,
                    stderr=self._stderr,
                )
            except OSError as cause:
                raise SetupError(f"{self.failure} ({cause}). {self.remedy}") from cause
            try:
                yield
            finally:
                self.process.kill()
                self.process.wait()

    def result(self, seconds: float | None = None) -> str:
        """Wait for the started program, for at most `seconds`, and return its standard output."""
        try:
            if (code := self.process.wait(seconds)) == 0:
                return _text(self._stdout)
            message = _text(self._stderr) or _text(self._stdout) or f"exit code {code}"
        except subprocess.TimeoutExpired:
            message = f"no answer in {seconds:g} seconds"
        raise remedies.explain(self.failure, message, self.remedy)


def same_imports() -> dict[str, str]:
    """The variables that let a child Python import what this one does."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
