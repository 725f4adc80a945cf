"""Compiling the Julia code that a run needs, in children that Ctrl-C can stop, and only once."""

import functools
import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pyoptprog.runtime import sources
from pyoptprog.runtime.setup import cache, jobs, processor
from pyoptprog.runtime.setup.children import Child
from pyoptprog.runtime.setup.installation import Installation

Part = tuple[str, ...]
"""A name that Julia's `Workloads` knows, such as `("Float32", "Reverse", "LogSumExp")`."""

_OPTPROG = uuid.UUID("714a8190-85dd-4ac5-b504-d65b9f0e69d3")
_FIRST = """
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
# Pkg compiles the packages that it needs side by side.
_WITH_PKG = "import Pkg; Pkg.precompile(name)"
_FLUX = "import Flux; pushfirst!(DEPOT_PATH, own); import OptProg"


class _Unit(NamedTuple):
    """A package to compile, with a stamp whose `name` begins with that of what it is built on."""

    name: str
    package: str
    subject: str
    after: str = ""
    script: str = _COMPILE
    part: Part = ()


def enabled() -> bool:
    return os.environ.get("OPTPROG_PRECOMPILE") != "no"


def package(part: Part) -> str:
    return "OptProg" + "".join(part)


def depot(installation: Installation) -> Path:
    """Where OptProg is compiled. No copy of the package, Julia or processor evicts another's."""
    copy = cache.digest(sources.OPTPROG, enabled())
    julia = cache.folder() / "compiled" / cache.digest(installation.julia)
    own = julia / cache.digest(processor.kind()) / copy
    if own.exists() or os.access(julia, os.W_OK):
        return own
    # An image that was prepared on another processor. Julia judges whether its code runs here.
    return min(julia.glob(f"*/{copy}"), default=own)


def shared_depot(installation: Installation) -> Path:
    """Where PythonCall.jl and Flux are compiled, for all copies of the package."""
    return depot(installation).with_name("shared")


def load_path(installation: Installation) -> list[Path]:
    return [sources.OPTPROG, sources.BRIDGE, depot(installation) / "parts"]


def variables(installation: Installation) -> dict[str, str]:
    """The installation's own, and where its PythonCall.jl is compiled."""
    found = dict(installation.variables)
    if installation.way != "own":
        found["JULIA_DEPOT_PATH"] += os.pathsep + str(shared_depot(installation))
    return found


def finished(installation: Installation) -> list[str]:
    """The packages of all parts that are compiled."""
    target = depot(installation)
    return [path.name for path in target.glob("parts/*") if _stamp(target, path.name).exists()]


def available(installation: Installation, parts: Sequence[Part]) -> list[str]:
    """`ensure` them and return their packages. A read-only cache gives those that it has."""
    packages, target = [package(part) for part in parts], depot(installation)
    if os.access(target, os.W_OK) or not _stamp(target, "OptProg").exists():
        ensure(installation, parts)
        return packages
    compiled = finished(installation)
    if not set(packages) <= set(compiled):
        cache.notify(f"{target} is read-only, so each run compiles. `pyoptprog setup` avoids that.")
    return [name for name in packages if name in compiled]


def ensure(
    installation: Installation,
    parts: Iterable[Part] = (),
    *,
    flux: bool = False,
    installing: jobs.Job | None = None,
) -> None:
    """Compile what is missing. If nothing is, write nothing and take no lock.

    What does not need the installation's packages runs beside the job that is `installing` them.
    """
    target, units = depot(installation), _units(installation, parts, flux)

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


def _units(installation: Installation, parts: Iterable[Part], flux: bool) -> list[_Unit]:
    """In the order in which they should start: the longest chains first."""
    units, project = [_Unit("OptProg", "OptProg", "OptProg")], cache.digest(installation)
    if installation.way != "own":
        script = _WITH_PKG if installation.way == "registry" else _COMPILE
        units += [_Unit(f"PythonCall{project}", "PythonCall", "PythonCall.jl", "packages", script)]
    needed = {part[:length] for part in parts for length in range(1, len(part) + 1)}
    for part in sorted(needed, key=lambda part: (len(part), part)):
        name = package(part)
        units += [_Unit(name, name, _subject(part), package(part[:-1]), part=part)]
    units += [_Unit("OptProgBridge", "OptProgBridge", "the bridge to Python")]
    if flux:
        name = f"OptProgFlux{project}{_sources('ext')}"
        units += [_Unit(name, "Flux", "Flux, which takes several minutes", "OptProg", _FLUX)]
    return units


def _subject(part: Part) -> str:
    if part[0].startswith("Float"):
        what = ("the layers and the trainer", "the reverse pass", part[-1])[len(part) - 1]
        return f"{what} in {part[0].lower()}"
    return f"the {part[0].lower()} programs"


def _job(installation: Installation, unit: _Unit) -> jobs.Job:
    target, failure = depot(installation), f"{unit.package} did not compile"
    if unit.part:
        _write_package(target / "parts" / unit.package, unit.part)
    # OptProg's code is compiled apart from any project, so that it serves with each.
    alone = unit.package.startswith("OptProg")
    options = [] if alone else [f"--project={installation.project}"]
    # Most of its time would go on compiling its own macros, which run once.
    options += ["--compile=min"] * (unit.package == "PythonCall")
    arguments = unit.package, target, shared_depot(installation), *load_path(installation)
    child = Child(
        [
            installation.julia.executable,
            *options,
            "--startup-file=no",
            "-e",
            _FIRST + unit.script,
            *arguments,
        ],
        failure,
        "Run `pyoptprog doctor`.",
        {"JULIA_LOAD_PATH": "@stdlib", "JULIA_DEPOT_PATH": str(target)}
        if alone
        else installation.variables,
    )
    stamp = _stamp(target, unit.name)
    return jobs.Job(unit.name, f"compiling {unit.subject}", child, unit.after, stamp.touch)


def _write_package(folder: Path, part: Part) -> None:
    """A package with no code of its own, whose image keeps what the part's workload compiles."""
    needs = {package(part[:length]): _uuid(part[:length]) for length in range(len(part))}
    words = ", ".join(f'"{word}"' for word in part)
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "Project.toml").write_text(
        f'name = "{folder.name}"\nuuid = "{_uuid(part)}"\n\n[deps]\n'
        + "".join(f'{name} = "{identity}"\n' for name, identity in needs.items())
    )
    body = f"import {', '.join(needs)}\nOptProg.Workloads.compile({words})"
    (folder / "src" / f"{folder.name}.jl").write_text(f"module {folder.name}\n{body}\nend\n")


def _uuid(part: Part) -> uuid.UUID:
    return uuid.uuid5(_OPTPROG, package(part)) if part else _OPTPROG


def _stamp(target: Path, name: str) -> Path:
    """It lies among the compiled code, and so is deleted with that."""
    return target / "compiled" / f"{name}-{_sources('src')}.stamp"


@functools.cache
def _sources(folder: str) -> str:
    packages = sources.OPTPROG, sources.BRIDGE
    return cache.digest([f.read_bytes() for p in packages for f in sources.files(p, folder)])
