"""The command line: argument parsing and printing."""

import sys
from collections.abc import Sequence

import typer

from pyoptprog.cli.commands import app
from pyoptprog.cli.messages import one_line, plain_messages
from pyoptprog.runtime import JuliaError, SetupError

_EXPECTED: tuple[type[Exception], ...] = (
    # Click's UsageError, which typer neither exports nor keeps in one place.
    *typer.BadParameter.__bases__,
    FloatingPointError,
    JuliaError,
    MemoryError,
    OSError,
    SetupError,
    ValueError,
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. A user's mistake gives one line and the code 2."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with plain_messages():
            return app(arguments or ["--help"], prog_name="pyoptprog", standalone_mode=False) or 0
    except _EXPECTED as error:
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 2
