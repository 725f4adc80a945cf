"""Where the bundled Julia code is, in a wheel and in a checkout."""

import tomllib
from pathlib import Path

_PYTHON_PACKAGE = Path(__file__).resolve().parents[1]
_IN_WHEEL = _PYTHON_PACKAGE / "julia"

OPTPROG = _IN_WHEEL if _IN_WHEEL.is_dir() else _PYTHON_PACKAGE.parent / "julia"
BRIDGE = _PYTHON_PACKAGE / "runtime" / "OptProgBridge"
STANDINS = OPTPROG / "standins"

DEFAULTS = tomllib.loads((OPTPROG / "src/programs/defaults.toml").read_text(encoding="utf-8"))
"""The constants that Python and Julia share."""


def files(package: Path, folder: str = "src") -> list[Path]:
    """The files that a Julia package is compiled from."""
    code = [file for file in (package / folder).rglob("*") if file.suffix in (".jl", ".toml")]
    return [package / "Project.toml", *sorted(code)]
