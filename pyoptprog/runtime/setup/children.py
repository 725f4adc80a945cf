"""The programs that set-up runs. Ctrl-C stops them, and a failure is a `SetupError`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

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
        """Wait for the program, for at most `seconds`, and return its standard output."""
        with self.started() as running:
            try:
                running.process.wait(seconds)
            except subprocess.TimeoutExpired:
                message = f"no answer in {seconds:g} seconds"
                raise remedies.explain(self.failure, message, self.remedy) from None
            return running.result()

    @contextmanager
    def started(self) -> Iterator["Running"]:
        """Start the program, and kill it at the end of the block if it still runs."""
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
            try:
                process = subprocess.Popen(
                    self.command,
                    # Julia writes UTF-8, and Python would write the system's code page.
                    env={**os.environ, "PYTHONIOENCODING": "utf-8", **self.variables},
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                )
            except OSError as cause:
                raise SetupError(f"{self.failure} ({cause}). {self.remedy}") from cause
            try:
                yield Running(self, process, stdout, stderr)
            finally:
                process.kill()
                process.wait()


class Running(NamedTuple):
    child: Child
    process: subprocess.Popen[bytes]
    stdout: IO[bytes]
    stderr: IO[bytes]

    def result(self) -> str:
        """Wait for the program, and return its standard output."""
        if (code := self.process.wait()) != 0:
            message = _text(self.stderr) or _text(self.stdout) or f"exit code {code}"
            raise remedies.explain(self.child.failure, message, self.child.remedy)
        return _text(self.stdout)


def same_imports() -> dict[str, str]:
    """The variables that let a child Python import what this one does."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
