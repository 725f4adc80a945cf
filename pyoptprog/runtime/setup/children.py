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
from pyoptprog.runtime.process import streams_preserved
from pyoptprog.runtime.setup import remedies


@dataclass
class Child:
    command: Sequence[str | Path]
    failure: str
    remedy: str
    variables: Mapping[str, str] = field(default_factory=dict)
    shows_progress: bool = False
    """Whether its standard error reaches the user. It must then print why it failed."""

    def run(self) -> str:
        """Wait for the program, and return its standard output."""
        with self.alongside() as output:
            pass
        return output[0]

    @contextmanager
    def alongside(self) -> Iterator[list[str]]:
        """Run the program during a block, and wait for it. The list then holds its output."""
        output: list[str] = []
        with (
            streams_preserved(),
            tempfile.TemporaryFile() as stdout,
            tempfile.TemporaryFile() as stderr,
        ):
            process = self._start(stdout, None if self.shows_progress else stderr)
            try:
                yield output
                process.wait()
            finally:
                process.kill()
                process.wait()
            output.append(_text(stdout))
            if process.returncode != 0:
                said = _text(stderr) or output[0] or f"exit code {process.returncode}"
                raise remedies.explain(self.failure, said, self.remedy)

    def _start(self, stdout: IO[bytes], stderr: IO[bytes] | None) -> subprocess.Popen[bytes]:
        environment = {**os.environ, **self.variables}
        try:
            return subprocess.Popen(
                self.command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        except OSError as cause:
            raise SetupError(f"{self.failure} ({cause}). {self.remedy}") from cause


def same_imports() -> dict[str, str]:
    """The variables that let a child Python import what this one does."""
    return {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
