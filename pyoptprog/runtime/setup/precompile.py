"""Compiling the bundled Julia code in a child process, where Ctrl-C can stop it."""

import os
from pathlib import Path

from pyoptprog.runtime import sources
from pyoptprog.runtime.setup import cache
from pyoptprog.runtime.setup.installation import Installation

_PACKAGES = (sources.OPTPROG, sources.BRIDGE)
_SCRIPT = """
get!(ENV, "JULIA_IMAGE_THREADS", string(min(Sys.CPU_THREADS, 4)))
pushfirst!(DEPOT_PATH, ARGS[1])
append!(LOAD_PATH, ARGS[2:end])
import OptProgBridge, OptProg
"""


def depot(installation: Installation) -> Path:
    """Each copy of the package compiles into its own depot, so copies never evict each other."""
    workload = os.environ.get("OPTPROG_PRECOMPILE") != "no"
    name = cache.digest(installation.julia, installation.project, sources.OPTPROG, workload)
    return cache.folder() / "compiled" / name


def ensure(installation: Installation, *, flux: bool = False) -> None:
    """Compile if a source file has changed. Otherwise write nothing and take no lock."""
    target = depot(installation)
    kind, subject = ("flux", "OptProg's Flux extension") if flux else ("core", "OptProg")
    folders = ("src", "ext") if flux else ("src",)
    files = [file for package in _PACKAGES for file in sources.files(package, folders)]
    stamp = target / f"{kind}-{cache.digest([file.read_bytes() for file in files])}.stamp"
    if stamp.exists():
        return
    with cache.locked(target.name):
        if stamp.exists():
            return
        cache.notify(f"compiling {subject} (once for each version)")
        target.mkdir(parents=True, exist_ok=True)
        for old in target.glob("flux-*.stamp" if flux else "*.stamp"):
            old.unlink()
        installation.script(
            _SCRIPT + ("import Flux" if flux else ""),
            target,
            *_PACKAGES,
            failure=f"{subject} did not compile",
            remedy="Run `pyoptprog doctor`.",
        ).run()
        stamp.touch()
