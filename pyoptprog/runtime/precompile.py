"""Compiling the bundled Julia code in a child process, where Ctrl-C can stop it."""

import os
from pathlib import Path

from pyoptprog.runtime import cache, sources
from pyoptprog.runtime.installation import Installation

_PACKAGES = (sources.OPTPROG, sources.BRIDGE)
_SCRIPT = """
pushfirst!(DEPOT_PATH, ARGS[1])
append!(LOAD_PATH, ARGS[2:end])
import OptProgBridge, OptProg
"""


def depot(installation: Installation) -> Path:
    """Each copy of the package compiles into its own depot, so copies never evict each other."""
    workload = os.environ.get("OPTPROG_PRECOMPILE") != "no"
    return cache.folder() / "compiled" / cache.digest(installation, sources.OPTPROG, workload)


def ensure(installation: Installation) -> None:
    """Compile if a source file has changed. Otherwise write nothing and take no lock."""
    target = depot(installation)
    states = [(file, file.stat()) for package in _PACKAGES for file in sources.files(package)]
    state = cache.digest([(file, stat.st_size, stat.st_mtime_ns) for file, stat in states])
    stamp = target / f"{state}.stamp"
    if stamp.exists():
        return
    with cache.locked(target.name):
        if stamp.exists():
            return
        cache.notify("compiling OptProg (once for each version)")
        target.mkdir(parents=True, exist_ok=True)
        for old in target.glob("*.stamp"):
            old.unlink()
        julia = [installation.julia.executable, f"--project={installation.project}"]
        cache.run(
            [*julia, "--startup-file=no", "-e", _SCRIPT, target, *_PACKAGES],
            failure="OptProg did not compile",
            remedy="Run `pyoptprog doctor`.",
            variables=installation.variables,
        )
        stamp.touch()
