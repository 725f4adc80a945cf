"""A Julia that can load PythonCall.jl, and the record that lets later processes start from it."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache
from pyoptprog.runtime.setup.children import PYTHON, Child

SUPPORTED = "1.10 (from 1.10.3) or 1.12"
"""The versions of Julia that the tests are run on. Set-up chooses no other."""

_RECORD_VERSION = 1
_DESCRIBE = """
library = abspath(Libc.Libdl.dlpath("libjulia"))
join(stdout, [VERSION, Sys.BINDIR, Base.julia_exename(), library], '\\0')
"""
# The imports load OpenSSL and libstdc++ before Julia does, as a user's program would.
_EMBED = """
import ctypes, os, ssl, sys, scipy.sparse
library = ctypes.PyDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
library.jl_init_with_image(os.fsencode(sys.argv[2]), None)
os._exit(0)
"""


@dataclass(frozen=True)
class Julia:
    version: str
    executable: str
    library: str
    bindir: str

    @classmethod
    def at(cls, executable: str | Path) -> "Julia":
        """Ask a Julia where it lives, which sees through launchers such as juliaup."""
        version, bindir, name, library = evaluate(executable, _DESCRIBE).split("\0")
        return cls(version, os.path.join(bindir, name), library, bindir)

    @classmethod
    def usable_at(cls, executable: str) -> "Julia":
        """`at`, or `SetupError` unless that Julia is supported and runs inside this Python."""
        julia = cls.at(executable)
        if not julia.is_supported:
            raise SetupError(f"Julia {julia.version} in {julia.bindir} is not {SUPPORTED}.")
        # In a child, since a clash of libraries ends the process.
        Child(
            [*PYTHON, "-c", _EMBED, julia.library, julia.bindir],
            failure=f"Julia {julia.version} in {julia.bindir} cannot run inside this Python",
            remedy="Put another Julia first on PATH.",
            variables={"PATH": os.pathsep.join([julia.bindir, *os.get_exec_path()])},
        ).run()
        return julia

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    @property
    def is_supported(self) -> bool:
        return self.release >= (1, 10, 3) and self.release[:2] in ((1, 10), (1, 12))


def evaluate(executable: str | Path, code: str) -> str:
    """Run a short piece of Julia code in a child process, and return what it prints."""
    return Child(
        [executable, "--startup-file=no", "--compile=min", "-O0", "-e", code],
        failure=f"{executable} does not run",
        remedy="Repair that Julia, or choose another.",
    ).run()


@dataclass(frozen=True)
class Installation:
    way: str
    julia: Julia
    project: str
    variables: dict[str, str] = field(default_factory=dict)
    """Environment variables that Julia needs in order to find this installation's packages."""
    needs: list[str] = field(default_factory=list, repr=False)
    """The files and folders without which it must be set up again."""

    def save(self, name: str) -> None:
        from pyoptprog.files import atomic_write

        _record(name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(_record(name)) as file:
            file.write(json.dumps(asdict(self), indent=2).encode())

    @classmethod
    def recorded(cls, name: str) -> "Installation | None":
        """The installation saved under `name`, or None if missing, damaged or not supported."""
        try:
            fields = json.loads(_record(name).read_bytes())
            found = cls(**{**fields, "julia": Julia(**fields["julia"])})
        except (OSError, ValueError, TypeError, KeyError):
            return None
        needed = (found.julia.executable, found.julia.library, found.project, *found.needs)
        return found if found.julia.is_supported and all(map(os.path.exists, needed)) else None


def _record(name: str) -> Path:
    return cache.folder() / f"records-{_RECORD_VERSION}" / f"{name}.json"
