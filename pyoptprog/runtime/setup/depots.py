"""Where compiled code is kept, separately for each Julia, processor and copy of the package."""

import os
import platform
from contextlib import suppress
from pathlib import Path

from pyoptprog.runtime import sources
from pyoptprog.runtime.errors import SetupError
from pyoptprog.runtime.setup import cache, parts
from pyoptprog.runtime.setup.installation import Installation


def own(installation: Installation) -> Path:
    """The depot of OptProg and its parts."""
    copy = cache.digest(sources.OPTPROG, parts.enabled(), *forced_width())
    julia = cache.folder() / "compiled" / cache.digest(installation.julia)
    depot = julia / cache.digest(processor()) / copy
    if depot.exists() or os.access(julia, os.W_OK):
        return depot
    # A read-only cache from another processor. Julia checks whether its code runs here.
    return min(julia.glob(f"*/{copy}"), default=depot)


def shared(installation: Installation) -> Path:
    """The depot of PythonCall.jl and Flux, for all copies of the package."""
    return own(installation).with_name("shared")


def load_path(installation: Installation) -> list[Path]:
    return [sources.OPTPROG, sources.BRIDGE, own(installation) / "parts"]


def variables(installation: Installation) -> dict[str, str]:
    """The installation's environment variables, plus the depot of the compiled PythonCall.jl."""
    found = dict(installation.variables)
    if installation.way != "own":
        found["JULIA_DEPOT_PATH"] += os.pathsep + str(shared(installation))
    return found


def forced_width() -> list[str]:
    """The register width that OptProg is told to compile for, if any."""
    bits = os.environ.get("PYOPTPROG_REGISTER_BITS", "")
    if bits not in ("", "128", "256", "512"):
        raise SetupError(f"PYOPTPROG_REGISTER_BITS must be 128, 256 or 512, not {bits!r}.")
    return [bits] if bits else []


def processor() -> str:
    """The target that Julia is told to compile for, or else this processor's instructions."""
    if (target := os.environ.get("JULIA_CPU_TARGET", "native")) != "native":
        return target
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.machine() + platform.processor()
