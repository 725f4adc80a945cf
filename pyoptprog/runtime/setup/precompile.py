"""Compiling the Julia code that a run needs, in children that Ctrl-C can stop, and only once."""

import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pyoptprog.runtime import sources
from pyoptprog.runtime.setup import cache, depots, jobs, parts
from pyoptprog.runtime.setup.children import Child
from pyoptprog.runtime.setup.installation import Installation
from pyoptprog.runtime.setup.parts import Part

_PRELUDE = """
get!(ENV, "JULIA_IMAGE_THREADS", string(min(Sys.CPU_THREADS, 4)))
name, own, shared, folders... = ARGS
pushfirst!(DEPOT_PATH, startswith(name, "OptProg") ? own : shared)
append!(LOAD_PATH, folders)
"""
# Not by importing: outside Python, PythonCall.jl would look for an interpreter.
_COMPILE = """
package = Base.identify_package(name)
Base.isprecompiled(package) || Base.compilecache(package)
"""
# Pkg compiles a package's dependencies in parallel.
_WITH_PKG = "import Pkg; Pkg.precompile(name)"
_FLUX = "import Flux; pushfirst!(DEPOT_PATH, own); import OptProg"


class _Unit(NamedTuple):
    """A package to compile. Its stamp's `name` begins with the name of what it is built on."""

    name: str
    package: str
    subject: str
    after: str = ""
    script: str = _COMPILE
    part: Part = ()


def finished(installation: Installation) -> list[str]:
    """The packages of all parts that are compiled."""
    target = depots.own(installation)
    return [path.name for path in target.glob("parts/*") if _stamp(target, path.name).exists()]


def has_flux(installation: Installation) -> bool:
    return _stamp(depots.own(installation), _flux(installation).name).exists()


def available(installation: Installation, wanted: Sequence[Part]) -> list[str]:
    """Compile the `wanted` parts and return their packages. A read-only cache may lack some."""
    packages = [parts.package(part) for part in wanted]
    target = depots.own(installation)
    if os.access(target, os.W_OK) or not _stamp(target, "OptProg").exists():
        ensure(installation, wanted)
        return packages
    compiled = finished(installation)
    if not set(packages) <= set(compiled):
        cache.notify(f"{target} is read-only, so each run compiles. `pyoptprog setup` avoids that.")
    return [name for name in packages if name in compiled]


def ensure(
    installation: Installation,
    wanted: Iterable[Part] = (),
    *,
    flux: bool = False,
    installing: jobs.Job | None = None,
) -> None:
    """Compile what is missing. If nothing is, write nothing and take no lock.

    Units that do not need the installation's packages compile while `installing` installs those.
    """
    target = depots.own(installation)
    units = _units(installation, wanted, flux)

    def missing() -> list[_Unit]:
        return [
            unit
            for unit in units
            if not _stamp(target, unit.name).exists() or (installing and unit.after == "packages")
        ]

    if not missing():
        return
    with cache.locked(cache.digest(target.parent)):
        (target / "compiled").mkdir(parents=True, exist_ok=True)
        # Whatever was built on a package is out of date once that is compiled again.
        for unit in missing():
            for stamp in target.glob(f"compiled/{unit.name}*.stamp"):
                stamp.unlink()
        first = [installing._replace(name="packages")] if installing else []
        if steps := first + [_job(installation, unit) for unit in missing()]:
            cache.notify("preparing Julia code that later runs will reuse")
            jobs.run(steps)


def _units(installation: Installation, wanted: Iterable[Part], flux: bool) -> list[_Unit]:
    """The units in the order in which they should start: the longest chains first."""
    units = [_Unit("OptProg", "OptProg", "OptProg")]
    if installation.way != "own":
        name = f"PythonCall{cache.digest(installation)}"
        script = _WITH_PKG if installation.way == "registry" else _COMPILE
        units.append(_Unit(name, "PythonCall", "PythonCall.jl", "packages", script))
    for part in parts.with_bases(wanted):
        name = parts.package(part)
        units.append(_Unit(name, name, parts.subject(part), parts.package(part[:-1]), part=part))
    units.append(_Unit("OptProgBridge", "OptProgBridge", "the bridge to Python"))
    return [*units, _flux(installation)] if flux else units


def _flux(installation: Installation) -> _Unit:
    name = f"OptProgFlux{cache.digest(installation, _sources('ext'))}"
    return _Unit(name, "Flux", "Flux, which takes several minutes", "OptProg", _FLUX)


def _job(installation: Installation, unit: _Unit) -> jobs.Job:
    target = depots.own(installation)
    if unit.part:
        parts.write(unit.part, target / "parts")
    command: list[str | Path] = [installation.julia.executable, "--startup-file=no"]
    if unit.package.startswith("OptProg"):
        # Compiled outside any project, so that every project can use it.
        variables = {"JULIA_LOAD_PATH": "@stdlib", "JULIA_DEPOT_PATH": str(target)}
    else:
        variables = installation.variables
        command.append(f"--project={installation.project}")
    if unit.package == "PythonCall":
        # A quarter of its time would go on compiling code that runs once, as it loads.
        command.append("--compile=min")
    command += ["-e", _PRELUDE + unit.script, unit.package, target, depots.shared(installation)]
    command += depots.load_path(installation)
    child = Child(command, f"{unit.package} did not compile", "Run `pyoptprog doctor`.", variables)
    stamp = _stamp(target, unit.name)
    return jobs.Job(unit.name, f"compiling {unit.subject}", child, unit.after, stamp.touch)


def _stamp(target: Path, name: str) -> Path:
    """The file that marks a unit as compiled. It is beside the code, and deleted with it."""
    return target / "compiled" / f"{name}-{_sources('src')}.stamp"


@functools.cache
def _sources(folder: str) -> str:
    packages = sources.OPTPROG, sources.BRIDGE
    return cache.digest([f.read_bytes() for p in packages for f in sources.files(p, folder)])
