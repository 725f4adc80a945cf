"""The commands that look after Julia: `setup` and `doctor`."""

import io
import sys
from typing import Annotated

import typer


def setup(
    flux: Annotated[
        bool, typer.Option("--flux", help="Install Flux too, from Julia's package server.")
    ] = False,
) -> None:
    """Set Julia up now instead of on first use."""
    from pyoptprog.runtime.provision import set_up

    print(set_up(flux=flux))


def doctor() -> None:
    """Print versions, threads, BLAS and the set-up in use, and a remedy for each problem."""
    from pyoptprog.runtime.diagnosis import diagnose

    diagnosis = diagnose()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, a pipe's code page may lack a letter of a path.
        sys.stdout.reconfigure(errors="backslashreplace")
    for name, value in diagnosis.facts.items():
        print(f"{name:<14}{value}")
    print()
    for note in diagnosis.notes:
        print(f"Note: {note}")
    for problem in diagnosis.problems:
        print(f"Problem: {problem}")
    if diagnosis.problems:
        raise typer.Exit(1)
    print("No problems found.")
